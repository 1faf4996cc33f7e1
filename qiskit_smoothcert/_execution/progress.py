"""Warns, once a call, of work that will take more than ten minutes.

Certifying, predicting, fitting and `SmoothedSampler` each make a `Forecast` before their first
draw. It only warns: no result may depend on an estimate or on the clock.

Progress bars that appear only on long work, and move while a chunk is being scored.
"""

import sys
import threading
import time
from collections import deque
from typing import Any

from .._engines.base import Pace
from .._notes import call_site, warn

_LONG = 600.0
_BRIEF = 120.0
"""A call that may stop early is not warned of while it could still end within this time."""
_SECONDS_TO_MEASURE, _MEASUREMENTS = 4.0, 3
"""The clock goes by the fastest of the latest measurements, since a compiler may hold one up."""

_UNITS = {"years": 365 * 86400, "days": 86400, "hours": 3600, "minutes": 60, "s": 1, "ms": 1e-3}


class Forecast:
    """The time that a call has yet to take. With `pace` None, as on a device, it says nothing."""

    def __init__(self, pace: Pace | None, advice: str) -> None:
        self._pace, self._advice = pace, advice
        self._certain = self._most = self._timed = 0
        self._may_stop = False
        self._start = time.monotonic()
        self._measured = deque([0.0] * _MEASUREMENTS, _MEASUREMENTS)
        # Noted now, since a kernel's thread has no line of the user's.
        self._call_site = call_site()

    def expect(self, certain: int, most: int) -> None:
        """Note that `certain` more draws will be taken, and that `most` may be."""
        self._certain, self._most = self._certain + certain, most
        self._may_stop = certain < most
        self._warn_if_long(self._pace and self._pace.seconds)

    def advance(self, draws: int) -> None:
        """Count draws that are done. The clock catches what the estimate has missed."""
        self._most -= draws
        self._timed, now = self._timed + draws, time.monotonic()
        if self._timed and now - self._start > _SECONDS_TO_MEASURE:
            self._measured.append((now - self._start) / self._timed)
            self._start, self._timed = now, 0
            self._warn_if_long(min(self._measured))

    def _warn_if_long(self, each: float | None) -> None:
        if self._pace is None or each is None:
            return
        if each * self._most <= _LONG or each * self._certain <= _BRIEF:
            return
        reason, self._pace = self._pace.reason, None
        up_to = "up to " if self._may_stop else ""
        warn(
            f"this call will take {up_to}about {_spoken(each * self._most)}, at "
            f"{_spoken(each)} a draw: {up_to}{self._most:,} draws run {reason}; {self._advice}",
            self._call_site,
        )


def _spoken(seconds: float) -> str:
    unit = next((unit for unit, size in _UNITS.items() if seconds >= 2 * size), "ms")
    return f"{float(f'{seconds / _UNITS[unit]:.2g}'):,g} {unit}"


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
