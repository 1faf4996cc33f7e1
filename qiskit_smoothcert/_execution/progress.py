"""Tells the user how long a call will take, and how far it has come.

A `Forecast` warns once of work that will take more than ten minutes, and a bar appears only on long
work. Both only inform: no result may depend on an estimate or on the clock.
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
_SECONDS_TO_MEASURE = 4.0
_MEASUREMENTS = 3
"""The clock goes by the fastest of the latest measurements, since a compiler may hold one up."""

_UNITS = {"years": 365 * 86400, "days": 86400, "hours": 3600, "minutes": 60, "s": 1, "ms": 1e-3}


class Forecast:
    """The time that a call has yet to take. With `pace` None, as on a device, it says nothing."""

    def __init__(self, pace: Pace | None, advice: str) -> None:
        self._pace, self._advice = pace, advice
        self._certain = self._at_most = self._timed = 0
        self._may_stop = False
        self._start = time.monotonic()
        self._measured = deque([0.0] * _MEASUREMENTS, _MEASUREMENTS)
        # Noted now, since a kernel's thread has no line of the user's.
        self._call_site = call_site()

    def expect(self, certain: int, at_most: int) -> None:
        """Note that `certain` more draws will be taken, and that `at_most` may be."""
        self._certain, self._at_most = self._certain + certain, at_most
        self._may_stop = certain < at_most
        self._warn_if_long(self._pace and self._pace.seconds)

    def advance(self, draws: int) -> None:
        """Count draws that are done. The clock catches what the estimate has missed."""
        self._at_most -= draws
        self._timed, now = self._timed + draws, time.monotonic()
        if self._timed and now - self._start > _SECONDS_TO_MEASURE:
            self._measured.append((now - self._start) / self._timed)
            self._start, self._timed = now, 0
            self._warn_if_long(min(self._measured))

    def _warn_if_long(self, each: float | None) -> None:
        if self._pace is None or each is None:
            return
        if each * self._at_most <= _LONG or each * self._certain <= _BRIEF:
            return
        reason, self._pace = self._pace.reason, None
        up_to = "up to " if self._may_stop else ""
        warn(
            f"this call will take {up_to}about {_spoken(each * self._at_most)}, at "
            f"{_spoken(each)} a draw: {up_to}{self._at_most:,} draws run {reason}; {self._advice}",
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


class Progress:
    """Counts each draw once, whether the engine reports it or only its finished chunk does.

    With `steps`, the bar counts those, and shows the draws beside them: one step can take minutes.
    """

    def __init__(
        self, forecast: Forecast, wanted: bool | None, title: str, draws: int, steps: int | None
    ) -> None:
        self._forecast, self._title, self._counts_steps = forecast, title, steps is not None
        unit = " draws" if steps is None else " iterations"
        self.bar = progress_bar(wanted, title, draws if steps is None else steps, unit)
        self._lock = threading.Lock()
        self._counted = self._ahead = 0
        self._next_description = time.monotonic() + _DELAY

    def expect(self, certain: int, at_most: int) -> None:
        """Note that `certain` more draws will be taken, and that `at_most` may be."""
        self._forecast.expect(certain, at_most)
        self.bar.total = self.bar.n + at_most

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

    def _count(self, draws: int) -> None:
        self._counted += draws
        self._forecast.advance(draws)
        if not self._counts_steps:
            self.bar.update(draws)
        elif (now := time.monotonic()) > self._next_description:
            self._next_description = now + _DELAY / 4
            self.bar.set_description_str(f"{self._title}, {self._counted:,} draws")
