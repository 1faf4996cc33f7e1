"""Sizes a batch, and runs it in short pieces and in the precision that each draw's vote needs.

Both simulators work in single precision. A draw whose top two scores lie within their bound on the
rounding error is computed again in double precision.
"""

import math
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any, Protocol, Self, TypeVar

import numpy as np

from ..._numbers import Floats, Ints
from ..base import Advance
from .angles import NOT_FINITE
from .arrays import AngleRows, Array

BYTES_PER_BATCH = 16 << 20  # So that several threads' batches fit in memory with ease.
MULTIPLY_ADDS_PER_BATCH = 2_500_000_000  # Some tens of milliseconds on one core.
SECONDS_A_STEP = 0.5  # Between two chances to show progress or to cancel.
SECONDS_A_FAST_DRAW = 3e-4  # Up to here, an engine declares itself fast.
_MIN_ROWS = 64  # A multiple of any number of lanes.

DRAWING_COST = 400  # The time of drawing or voting on one number, in multiply-adds.
_SPEED_IN_CACHE = 4e10  # In multiply-adds a second, on one core.
_SPEED_FROM_MEMORY = 1.5e10  # The same, for a state that does not fit in the cache.

ROUNDOFF = 2.0**-24  # Of single precision.
_DOUBLE_TO_SINGLE = 4 * 2.0**-29
"""The ratio of the roundoffs, times four because sines are good to fewer of them in double."""
_MIN_ROUNDING = 1e-12
"""It allows for the angles' own rounding, and that of the coefficients."""


def rows_per_batch(multiply_adds: int, numbers: int) -> int:
    """A round number of rows, given the time and the numbers that each takes."""
    rows = min(MULTIPLY_ADDS_PER_BATCH // multiply_adds, BYTES_PER_BATCH // (8 * numbers))
    unit = 1024 if rows > 1024 else _MIN_ROWS
    return max(_MIN_ROWS, rows - rows % unit)


def seconds_for(multiply_adds: int, *, in_cache: bool) -> float:
    return multiply_adds / (_SPEED_IN_CACHE if in_cache else _SPEED_FROM_MEMORY)


def double_rounding(single: float) -> float:
    """The bound in double precision, given that in single precision."""
    return single * _DOUBLE_TO_SINGLE + _MIN_ROUNDING


class Call(Protocol):
    """Draws that a kernel is to simulate. No row's scores depend on its company."""

    @property
    def draws(self) -> AngleRows: ...

    def take(self, rows: Ints | slice) -> Self:
        """Some of the rows, in rising order."""

    def scores(self, precision: Any) -> tuple[Floats, Floats]:
        """Each row's scores, and by how much its top score leads; NaN if an angle is not finite."""


AnyCall = TypeVar("AnyCall", bound=Call)
Piece = TypeVar("Piece")


def cut_into_pieces(call: AnyCall, max_rows: float, threads: int = 1) -> Iterator[AnyCall]:
    """The call in whole vectors, at most about `max_rows` a piece and a piece for each thread."""
    from .kernels.compiling import VECTOR_BYTES

    rows, lanes = len(call.draws.owners), VECTOR_BYTES // 4
    vectors_per_thread = math.ceil(rows / (threads * lanes))
    size = lanes * max(1, min(int(max_rows) // lanes, vectors_per_thread))
    for first in range(0, rows, size):
        yield call if rows <= size else call.take(slice(first, first + size))


def score_in_pieces(
    call: Call, max_rows: float, error: float, advance: Advance, threads: int = 1
) -> Floats:
    """Each row's scores. An infinite `error` asks for double precision throughout."""

    def score(piece: Call) -> Floats:
        if not len(call.draws.varying) or error == np.inf:
            # Without noise there is one row for each input, so double precision costs little.
            return _exact_scores(piece)
        return redo_close_votes(piece, *piece.scores(np.float32), error)

    parts = run_pieces(score, cut_into_pieces(call, max_rows, threads), advance, threads)
    return parts[0] if len(parts) == 1 else np.concatenate(parts)


def run_pieces(
    run: Callable[[Piece], Array], pieces: Iterable[Piece], advance: Advance, threads: int
) -> list[Array]:
    """The rows that each piece gives, in order."""
    pool = ThreadPoolExecutor(threads, "smoothcert") if threads > 1 else None
    parts = []
    try:
        for part in pool.map(run, pieces) if pool else map(run, pieces):
            parts.append(part)
            advance(len(part))
    finally:
        if pool:
            pool.shutdown(wait=False, cancel_futures=True)
    return parts


def redo_close_votes(call: Call, scores: Floats, leads: Floats, error: float) -> Floats:
    """Single-precision scores, with the rows that rounding could have decided done again.

    A top probability near zero is among them, since it cannot lead by more than itself.
    """
    if (rows := np.flatnonzero(~(leads > error))).size:
        scores[rows] = _exact_scores(call.take(rows))
    return scores


def _exact_scores(call: Call) -> Floats:
    scores, leads = call.scores(np.float64)
    if np.isnan(leads).any():
        raise ValueError(NOT_FINITE)
    return scores
