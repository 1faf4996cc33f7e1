"""Progress bars that appear only on long work."""

import sys
from typing import Any


def progress_bar(wanted: bool | None, description: str, total: int, unit: str) -> Any:
    """A tqdm bar. With `wanted` None it shows after two seconds, in a terminal or a notebook."""
    from tqdm import tqdm

    watched = "ipykernel" in sys.modules or getattr(sys.stderr, "isatty", bool)()
    # Left unsaid, it falls to tqdm's own switch, the variable TQDM_DISABLE.
    visibility: dict[str, Any] = {} if wanted is None and watched else {"disable": not wanted}
    return tqdm(
        desc=description,
        total=total,
        unit=unit,
        unit_scale=total >= 10_000,
        leave=False,
        delay=0 if wanted else 2,
        **visibility,
    )
