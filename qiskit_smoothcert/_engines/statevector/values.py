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
    single = lowered.error / 2  # That bound is for the difference of two expectations.
    least_spread = single * cast(ObservableReadout, model.readout).scales / _SHARE_OF_SPREAD
    values, coarse = [], []
    for piece in pieces:
        owners = piece.draws.owners
        scores = np.empty((len(owners), piece.classes))
        counts = np.bincount(owners)
        trial = np.arange(len(owners)) < np.repeat(np.cumsum(counts) - counts + _TRIAL_ROWS, counts)
        _fill(scores, piece, trial, np.float32)
        spread = _spreads(scores[trial], np.minimum(counts, _TRIAL_ROWS))
        suffices = np.repeat((spread >= least_spread).all(axis=1), counts)
        _fill(scores, piece, suffices & ~trial, np.float32)
        _fill(scores, piece, ~suffices, np.float64)  # Last, so that nothing overwrites it.
        values.append(scores)
        coarse.append(suffices)
        advance(len(scores))
    rounding = double_rounding(single) + single * np.concatenate(coarse)
    return Scores(np.concatenate(values), rounding=rounding)


def double_rounding(single: float) -> float:
    """The bound in double precision, given that in single precision."""
    return single * _DOUBLE_TO_SINGLE + _LEAST_ROUNDING


def _fill(scores: Floats, call: "KernelCall", chosen: Bools, precision: type) -> None:
    """Score the chosen rows, and the others too if they are so few that picking costs more."""
    if not chosen.any():
        return
    if chosen.mean() > _NEARLY_ALL:
        scores[:], leads = call.run(precision).results
    else:
        scores[chosen], leads = call.take(np.flatnonzero(chosen)).run(precision).results
    if np.isnan(leads).any():
        raise ValueError(NOT_FINITE)


def _spreads(scores: Floats, counts: Ints) -> Floats:
    """The standard deviation of each column, within each run of `counts` rows."""
    starts, sizes = np.cumsum(counts) - counts, counts[:, None]
    centered = scores - np.repeat(np.add.reduceat(scores, starts) / sizes, counts, axis=0)
    return np.asarray(np.sqrt(np.add.reduceat(centered**2, starts) / sizes))
