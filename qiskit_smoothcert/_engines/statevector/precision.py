"""Runs a kernel in short steps, and in the precision that each draw's vote needs.

Both built-in simulators score through it. They work in single precision, and a draw whose top two
scores lie within their bound on the rounding error is computed again in double precision.
"""

from collections.abc import Iterator
from typing import Any, Protocol, Self, TypeVar

import numpy as np

from ..._arrays import Floats, Ints
from ..base import Advance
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


def steps(call: AnyCall, step: float) -> Iterator[AnyCall]:
    """The call in pieces of about `step` rows, in whole vectors."""
    from .kernels.compiling import VECTOR_BYTES

    rows, lanes = len(call.draws.owners), VECTOR_BYTES // 4
    size = lanes * max(1, int(step) // lanes)
    for first in range(0, rows, size):
        yield call if rows <= size else call.take(slice(first, first + size))


def scores_in_steps(call: Call, step: float, error: float, advance: Advance) -> Floats:
    """Each row's scores. An infinite `error` asks for double precision throughout."""
    parts = []
    for piece in steps(call, step):
        if len(call.draws.varying) and error < np.inf:
            parts.append(settled(piece, *piece.scores(np.float32), error))
        else:
            # Without noise there is one row for each input, so double precision costs little.
            parts.append(_exact_scores(piece))
        advance(len(parts[-1]))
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
