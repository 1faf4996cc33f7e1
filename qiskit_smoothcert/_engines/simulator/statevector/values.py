"""Computes scores that are wanted as values, and bounds their rounding.

The engine calls `values_of` for the estimator's models. A band is widened by the bound that is
reported here, so the choice of precision changes how tight a band is, and never whether it holds.
"""

from collections.abc import Iterable
from typing import TYPE_CHECKING

import numpy as np

from ...base import Advance, Scores
from .angles import NOT_FINITE
from .lowering import LoweredModel

if TYPE_CHECKING:
    from .kernels.launch import KernelCall


def values_of(
    lowered: LoweredModel, pieces: Iterable["KernelCall"], advance: Advance, *, double: bool
) -> Scores:
    """Each row's values, in single or in `double` precision."""
    values, bounds, precision = [], [], np.float64 if double else np.float32
    for piece in pieces:
        scores, leads, variances = piece.run(precision, by_series=True).results
        if np.isnan(leads).any():
            raise ValueError(NOT_FINITE)
        values.append(scores)
        bounds.append(np.zeros(len(scores)) if double else lowered.value_error(variances))
        advance(len(scores))
    rounding = lowered.value_error_in_double + np.concatenate(bounds)
    return Scores(np.concatenate(values), rounding=rounding)
