"""Warns, once a call, of work that will take more than ten minutes.

Certifying, predicting, fitting and `SmoothedSampler` each make a `Forecast` before their first
draw. It only warns: no result may depend on an estimate or on the clock.
"""

import sys
import time
import warnings
from collections import deque
from pathlib import Path
from typing import NamedTuple

_LONG = 600.0
_BRIEF = 120.0
"""A call that may stop early is not warned of while it could still end within this time."""
_SECONDS_TO_MEASURE, _MEASUREMENTS = 4.0, 3
"""The clock goes by the fastest of the latest measurements, since a compiler may hold one up."""

_PACKAGE = Path(__file__).parent
_UNITS = {"years": 365 * 86400, "days": 86400, "hours": 3600, "minutes": 60, "s": 1, "ms": 1e-3}


class Pace(NamedTuple):
    """How fast draws are taken in this process."""

    seconds: float | None
    """For one draw; None if only running some can tell."""
    reason: str
    """Where they run and what takes the time, to follow the words "10 draws run"."""


class Forecast:
    """The time that a call has yet to take. With `pace` None, as on a device, it says nothing."""

    def __init__(self, pace: Pace | None, advice: str) -> None:
        self._pace, self._advice = pace, advice
        self._certain = self._most = self._timed = 0
        self._may_stop = False
        self._start = time.monotonic()
        self._measured = deque([0.0] * _MEASUREMENTS, _MEASUREMENTS)
        # Noted now, since a job's thread has no line of the user's.
        frame = sys._getframe()
        while frame.f_back and Path(frame.f_code.co_filename).is_relative_to(_PACKAGE):
            frame = frame.f_back
        self._line, self._globals = (frame.f_code.co_filename, frame.f_lineno), frame.f_globals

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
        warnings.warn_explicit(
            f"this call will take {up_to}about {_spoken(each * self._most)}, at "
            f"{_spoken(each)} a draw: {up_to}{self._most:,} draws run {reason}; {self._advice}",
            UserWarning,
            *self._line,
            self._globals.get("__name__"),
            self._globals.setdefault("__warningregistry__", {}),
        )


def _spoken(seconds: float) -> str:
    unit = next((unit for unit, size in _UNITS.items() if seconds >= 2 * size), "ms")
    return f"{float(f'{seconds / _UNITS[unit]:.2g}'):,g} {unit}"
