"""Runs a kernel in short steps, and in the precision that each draw's vote needs.

Both built-in simulators score through it. They work in single precision, and a draw whose top two
scores lie within their bound on the rounding error is computed again in double precision.
"""

import math
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any, Protocol, Self, TypeVar

import numpy as np

from ...._numbers import Floats, Ints
from ...base import Advance
from .angles import NOT_FINITE
from .arrays import AngleRows


class Call(Protocol):
    """Draws that a kernel is to simulate. No row's scores depend on its company."""

    @property
    def draws(self) -> AngleRows: ...

    def take(self, rows: Ints | slice) -> Self:
        """Some of the rows, in rising order."""

    def scores(self, precision: Any) -> tuple[Floats, Floats]:
        """Each row's scores, and by how much its top score leads; NaN if an angle is not finite."""


AnyCall = TypeVar("AnyCall", bound=Call)


def steps(call: AnyCall, step: float, threads: int = 1) -> Iterator[AnyCall]:
    """The call in whole vectors, at most about `step` rows a piece and a piece for each thread."""
    from .kernels.compiling import VECTOR_BYTES

    rows, lanes = len(call.draws.owners), VECTOR_BYTES // 4
    size = lanes * max(1, min(int(step) // lanes, math.ceil(rows / (threads * lanes))))
    for first in range(0, rows, size):
        yield call if rows <= size else call.take(slice(first, first + size))


def scores_in_steps(
    call: Call, step: float, error: float, advance: Advance, threads: int = 1
) -> Floats:
    """Each row's scores. An infinite `error` asks for double precision throughout."""

    def scored(piece: Call) -> Floats:
        if not len(call.draws.varying) or error == np.inf:
            # Without noise there is one row for each input, so double precision costs little.
            return _exact_scores(piece)
        return settled(piece, *piece.scores(np.float32), error)

    parts, pool = [], ThreadPoolExecutor(threads, "smoothcert") if threads > 1 else None
    try:
        for part in (pool.map if pool else map)(scored, steps(call, step, threads)):
            parts.append(part)
            advance(len(part))
    finally:
        if pool:
            pool.shutdown(wait=False, cancel_futures=True)
    return parts[0] if len(parts) == 1 else np.concatenate(parts)


def settled(call: Call, scores: Floats, leads: Floats, error: float) -> Floats:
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
