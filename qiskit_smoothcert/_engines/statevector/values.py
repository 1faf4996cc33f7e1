"""Chooses the precision for scores that are wanted as values, and bounds their rounding.

The engine calls `values_of` for the estimator's models. A band is widened by the bound that is
reported here, so the choice of precision changes how tight a band is, and never whether it holds.
"""

from collections.abc import Iterable
from typing import TYPE_CHECKING, cast

import numpy as np

from ..._arrays import Bools, Floats, Ints
from ..._model.model import Model
from ..._model.readout import ObservableReadout
from ..base import Advance, Scores
from .angles import NOT_FINITE
from .lowering import LoweredModel

if TYPE_CHECKING:
    from .kernels.launch import KernelCall

_TRIAL_ROWS = 16
_NEARLY_ALL = 0.98
_SHARE_OF_SPREAD = 0.05
"""Single precision must round by less than this share of the draws' standard deviation."""
_DOUBLE_TO_SINGLE = 4 * 2.0**-29
"""The ratio of the roundoffs, times four because sines are good to fewer of them in double."""
_LEAST_ROUNDING = 1e-12
"""It allows for the angles' own rounding, and that of the coefficients."""


def values_of(
    model: Model, lowered: LoweredModel, pieces: Iterable["KernelCall"], advance: Advance
) -> Scores:
    """Each input is run in single precision if a few of its draws show that this is enough."""
    scales, parts = cast(ObservableReadout, model.readout).scales, []
    for piece in pieces:
        rows, counts = len(piece.draws.owners), np.bincount(piece.draws.owners)
        found = np.empty((rows, piece.classes)), np.empty(rows)
        trial = np.arange(rows) < np.repeat(np.cumsum(counts) - counts + _TRIAL_ROWS, counts)
        _fill(*found, lowered, piece, trial, np.float32)
        tried = np.minimum(counts, _TRIAL_ROWS)
        rounding = np.maximum.reduceat(found[1][trial], np.cumsum(tried) - tried)
        allowed = _SHARE_OF_SPREAD * _spreads(found[0][trial], tried)
        suffices = np.repeat((np.outer(rounding, scales) <= allowed).all(axis=1), counts)
        _fill(*found, lowered, piece, suffices & ~trial, np.float32)
        _fill(*found, lowered, piece, ~suffices, np.float64)  # Last, so that nothing overwrites it.
        parts.append(found)
        advance(rows)
    values, rounding = map(np.concatenate, zip(*parts, strict=True))
    return Scores(values, rounding=rounding)


def double_rounding(single: float) -> float:
    """The bound in double precision, given that in single precision."""
    return single * _DOUBLE_TO_SINGLE + _LEAST_ROUNDING


def _fill(
    values: Floats,
    rounding: Floats,
    lowered: LoweredModel,
    call: "KernelCall",
    chosen: Bools,
    precision: type,
) -> None:
    """Score the chosen rows, and the others too if they are so few that picking costs more."""
    if not chosen.any():
        return
    rows: Ints | slice = slice(None)
    if chosen.mean() <= _NEARLY_ALL:
        call = call.take(rows := np.flatnonzero(chosen))
    values[rows], leads, variances = call.run(precision).results
    if np.isnan(leads).any():
        raise ValueError(NOT_FINITE)
    rounding[rows] = double_rounding(lowered.error / 2)  # That is for a difference of two values.
    if precision is np.float32:
        rounding[rows] += lowered.value_error(variances)


def _spreads(scores: Floats, counts: Ints) -> Floats:
    """The standard deviation of each column, within each run of `counts` rows."""
    starts, sizes = np.cumsum(counts) - counts, counts[:, None]
    centered = scores - np.repeat(np.add.reduceat(scores, starts) / sizes, counts, axis=0)
    return np.asarray(np.sqrt(np.add.reduceat(centered**2, starts) / sizes))
