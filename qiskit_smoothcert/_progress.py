"""Progress bars that appear only on long work."""

import sys
from typing import Any


def progress_bar(wanted: bool | None, description: str, total: int, unit: str) -> Any:
    """A tqdm bar. With `wanted` None it shows after two seconds, in a terminal or a notebook."""
    from tqdm import tqdm

    watched = "ipykernel" in sys.modules or getattr(sys.stderr, "isatty", bool)()
    return tqdm(
        desc=description,
        total=total,
        unit=unit,
        unit_scale=total >= 10_000,
        leave=False,
        delay=0 if wanted else 2,
        disable=not (watched if wanted is None else wanted),
    )
