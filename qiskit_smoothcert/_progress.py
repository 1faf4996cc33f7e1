"""Progress bars that appear only on long work, and move while a chunk is being scored."""

import sys
import threading
import time
from typing import Any

from ._forecast import Forecast

_DELAY = 2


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
        delay=0 if wanted else _DELAY,
        **visibility,
    )


class DrawCounter:
    """Counts each draw once, whether the engine reports it or only its finished chunk does."""

    def __init__(self, bar: Any, forecast: Forecast) -> None:
        self._bar, self._forecast = bar, forecast
        self._ahead, self._lock = 0, threading.Lock()

    def scored(self, draws: int) -> None:
        """The engine, on any thread, has scored draws of a chunk that is not finished."""
        with self._lock:
            self._ahead += draws
            self._count(draws)

    def finished(self, draws: int) -> None:
        with self._lock:
            known = min(self._ahead, draws)
            self._ahead -= known
            if draws > known:
                self._count(draws - known)

    def recorded(self, draws: int) -> None:
        """A journal had these draws, so they took no time."""
        with self._lock:
            self._bar.update(draws)

    def _count(self, draws: int) -> None:
        self._bar.update(draws)
        self._forecast.advance(draws)


class IterationCounter:
    """Shows the draws of a fit on its bar of iterations, one of which can take minutes."""

    def __init__(self, forecast: Forecast) -> None:
        self._forecast, self._lock = forecast, threading.Lock()
        self._bar: Any = None
        self._draws, self._due = 0, 0.0

    def bar(self, wanted: bool | None, iterations: int) -> Any:
        self._bar = progress_bar(wanted, "Training", iterations, " iterations")
        self._due = time.monotonic() + _DELAY
        return self._bar

    def scored(self, draws: int) -> None:
        with self._lock:
            self._draws += draws
            self._forecast.advance(draws)
            if (now := time.monotonic()) > self._due:
                self._due = now + _DELAY / 4
                self._bar.set_description_str(f"Training, {self._draws:,} draws")
