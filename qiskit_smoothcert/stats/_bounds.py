"""The public bounds on a probability or a mean. Scalars give scalars, and arrays broadcast."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from .._arrays import Floats, Ints
from .._checks import one_of, real_number
from . import _arguments, _betting, _bounded_mean, _clopper_pearson
from ._settings import METHODS

_NO_SINGLE_BOUND = {
    "union-bound": "its level depends on which look this is; at look j pass "
    "method='clopper-pearson' and alpha / (j * (j + 1)), or use method='betting'",
    "spending": "it decides one probability at looks fixed beforehand; use spending_thresholds",
}


def lower_bound(
    successes: ArrayLike,
    trials: ArrayLike,
    *,
    alpha: ArrayLike,
    method: str = "clopper-pearson",
    w: ArrayLike | None = None,
) -> Any:
    """Return a bound that is above the probability of success with probability at most ``alpha``.

    What counts as a success must be chosen before the trials. For the class that won a sample,
    use :func:`top_class_bounds`.

    Args:
        successes: How many trials succeeded.
        trials: How many independent trials there were.
        alpha: The one-sided error probability.
        method: ``"clopper-pearson"`` needs ``trials`` to be fixed beforehand. So does
            ``"randomized-clopper-pearson"``, which is tighter: its error is exactly ``alpha``.
            ``"betting"`` holds at every number of trials at once, and together with
            :func:`upper_bound` at the same ``alpha``, so the trials may stop at any time.
        w: For the randomized method, a uniform number from 0 to 1 that is drawn once; trying
            another voids the guarantee. It is used as given. ``None`` draws a fresh one and
            raises it to at least ``sqrt(alpha)``, which keeps the bound below 1.

    Returns:
        A float, or an array of the arguments' broadcast shape.

    Example:
        >>> round(float(lower_bound(91, 100, alpha=0.001)), 4)
        0.7885
    """
    k, n, level, uniform = _checked(successes, trials, alpha, method, w)
    if method == "betting":
        return _betting.lower(k, n, level)[()]
    return _clopper_pearson.lower(k, n, level, uniform)[()]


def upper_bound(
    successes: ArrayLike,
    trials: ArrayLike,
    *,
    alpha: ArrayLike,
    method: str = "clopper-pearson",
    w: ArrayLike | None = None,
) -> Any:
    """Return a bound that is below the probability of success with probability at most ``alpha``.

    It is 1 minus the :func:`lower_bound` on the failures, and takes the same arguments.
    """
    k, n, level, uniform = _checked(successes, trials, alpha, method, w)
    if method == "betting":
        return _betting.upper(k, n, level)[()]
    return _clopper_pearson.upper(k, n, level, uniform)[()]


def mean_lower_bound(observations: ArrayLike, *, alpha: float) -> Any:
    """Return a bound that is ever above the true mean with probability at most ``alpha``.

    It holds after every number of observations at once, so they may stop at any time.

    Args:
        observations: Independent, identically distributed numbers from 0 to 1, on the last axis.
        alpha: The one-sided error probability.

    Returns:
        A float, or an array with the leading axes of ``observations``.
    """
    values = _arguments.probabilities("observations", observations)
    if values.ndim == 0 or values.shape[-1] == 0:
        raise ValueError(f"observations must have a nonempty last axis, got shape {values.shape}")
    level = float(_arguments.levels(real_number("alpha", alpha, below=1)))
    return _bounded_mean.lower(values, np.ones(values.shape, dtype=np.int64), level)[()]


def mean_upper_bound(observations: ArrayLike, *, alpha: float) -> Any:
    """Return a bound that is ever below the true mean with probability at most ``alpha``.

    It is the mirror image of :func:`mean_lower_bound`, and takes the same arguments.
    """
    values = _arguments.probabilities("observations", observations)
    return 1 - mean_lower_bound(1 - values, alpha=alpha)


def _checked(
    successes: ArrayLike, trials: ArrayLike, alpha: ArrayLike, method: str, w: ArrayLike | None
) -> tuple[Ints, Ints, Floats, Floats]:
    if one_of("method", method, METHODS) in _NO_SINGLE_BOUND:
        raise ValueError(
            f"method={method!r} gives no bound from a single count: {_NO_SINGLE_BOUND[method]}"
        )
    randomized = method == "randomized-clopper-pearson"
    if w is not None and not randomized:
        raise ValueError(
            f"w is only for method='randomized-clopper-pearson', got method={method!r}; leave w out"
        )
    k, n, level, uniform = np.broadcast_arrays(
        _arguments.whole_numbers("successes", successes),
        _arguments.whole_numbers("trials", trials),
        _arguments.levels(alpha),
        _arguments.probabilities("w", 1.0 if w is None else w),
    )
    if (k > n).any():
        raise ValueError(f"successes must be at most trials, got {k[k > n][0]} of {n[k > n][0]}")
    if randomized and w is None:
        uniform = np.maximum(np.random.default_rng().random(k.shape), np.sqrt(level))
    return k, n, level, uniform
