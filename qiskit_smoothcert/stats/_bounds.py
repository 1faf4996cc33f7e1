"""The public functions of `stats`: bounds on a probability or a mean, radii and decisions.

They check their arguments, which the modules behind them do not. Scalars give scalars, and arrays
broadcast.
"""

from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from .._numbers import Floats, Ints, one_of, real_number
from . import _clopper_pearson, _sequential
from ._ellipsoid import radius_from, two_largest
from ._settings import MAX_SPENDING_TRIALS, MAX_TRIALS, METHODS, checked_alpha, checked_looks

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

    Raises:
        TypeError: If a count, ``alpha`` or ``w`` is not made of real numbers.
        ValueError: If one is out of range, ``successes`` exceeds ``trials``, the method is none of
            the three, or ``w`` is given for a method that is not randomized.

    Example:
        >>> round(float(lower_bound(91, 100, alpha=0.001)), 4)
        0.7885
    """
    k, n, level, uniform = _read_counts(successes, trials, alpha, method, w)
    if method == "betting":
        return _sequential.betting_lower(k, n, level)[()]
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

    It is 1 minus the :func:`lower_bound` on the failures.

    Args:
        successes: How many trials succeeded.
        trials: How many independent trials there were.
        alpha: The one-sided error probability.
        method: As for :func:`lower_bound`.
        w: As for :func:`lower_bound`.

    Returns:
        A float, or an array of the arguments' broadcast shape.

    Raises:
        TypeError: If a count, ``alpha`` or ``w`` is not made of real numbers.
        ValueError: As for :func:`lower_bound`.
    """
    k, n, level, uniform = _read_counts(successes, trials, alpha, method, w)
    if method == "betting":
        return _sequential.betting_upper(k, n, level)[()]
    return _clopper_pearson.upper(k, n, level, uniform)[()]


def mean_lower_bound(observations: ArrayLike, *, alpha: float) -> Any:
    """Return a bound that is ever above the true mean with probability at most ``alpha``.

    It holds after every number of observations at once, so they may stop at any time.

    Args:
        observations: Independent, identically distributed numbers from 0 to 1, on the last axis.
        alpha: The one-sided error probability.

    Returns:
        A float, or an array with the leading axes of ``observations``.

    Raises:
        TypeError: If an argument is not made of real numbers.
        ValueError: If there are no observations, or one of them or ``alpha`` is out of range.
    """
    values = _read_probabilities("observations", observations)
    if values.ndim == 0 or values.shape[-1] == 0:
        raise ValueError(f"observations must have a nonempty last axis, got shape {values.shape}")
    level = float(_read_levels(real_number("alpha", alpha, below=1)))
    return _sequential.mean_lower(values, np.ones(values.shape, dtype=np.int64), level)[()]


def mean_upper_bound(observations: ArrayLike, *, alpha: float) -> Any:
    """Return a bound that is ever below the true mean with probability at most ``alpha``.

    It is the mirror image of :func:`mean_lower_bound`.

    Args:
        observations: Independent, identically distributed numbers from 0 to 1, on the last axis.
        alpha: The one-sided error probability.

    Returns:
        A float, or an array with the leading axes of ``observations``.

    Raises:
        TypeError: If an argument is not made of real numbers.
        ValueError: If there are no observations, or one of them or ``alpha`` is out of range.
    """
    values = _read_probabilities("observations", observations)
    return 1 - mean_lower_bound(1 - values, alpha=alpha)


def _read_counts(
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
        _read_whole_numbers("successes", successes),
        _read_whole_numbers("trials", trials),
        _read_levels(alpha),
        _read_probabilities("w", 1.0 if w is None else w),
    )
    if (k > n).any():
        raise ValueError(f"successes must be at most trials, got {k[k > n][0]} of {n[k > n][0]}")
    if randomized and w is None:
        uniform = np.maximum(np.random.default_rng().random(k.shape), np.sqrt(level))
    return k, n, level, uniform


def certified_radius(p_top_lower: ArrayLike, p_rival_upper: ArrayLike) -> Any:
    """Return ``(Phi^-1(p_top_lower) - Phi^-1(p_rival_upper)) / 2``, in units of sigma.

    The smoothed classifier keeps its answer under every angle error ``delta`` with
    ``||delta / sigma|| < radius``. The radius is 0 where the bounds overlap, and always finite: a
    bound of exactly 0 or 1 counts as 2^-53 away from it.

    Args:
        p_top_lower: A lower bound on the probability of the answer.
        p_rival_upper: An upper bound on the probability of every other class.

    Returns:
        A float, or an array of the arguments' broadcast shape.

    Raises:
        TypeError: If a bound is not made of real numbers.
        ValueError: If a bound is not from 0 to 1.
    """
    top = _read_probabilities("p_top_lower", p_top_lower)
    rival = _read_probabilities("p_rival_upper", p_rival_upper)
    return radius_from(top, rival)[()]


def top_class_bounds(
    counts: ArrayLike, *, alpha: float, trials: ArrayLike | None = None, bound: str | None = None
) -> tuple[Any, Any]:
    """Bound the class with the most votes from below, and all its rivals from above.

    The two bounds hold together with probability ``1 - alpha``, although the same votes chose the
    class. The number of draws must have been fixed beforehand.

    Args:
        counts: The votes for each class, on the last axis.
        alpha: The error probability.
        trials: The number of draws, if some voted for no class. By default the sum of ``counts``.
        bound: ``"binary"`` takes all other votes for one rival's, and is the default for two
            classes. ``"multiclass"`` can certify a class that has under half of the votes.
            Choose before seeing the votes.

    Returns:
        ``p_top_lower`` and ``p_rival_upper``, the arguments of :func:`certified_radius`.

    Raises:
        TypeError: If ``counts``, ``trials`` or ``alpha`` is not made of real numbers.
        ValueError: If the counts are not whole numbers for two or more classes, ``trials`` is
            below their sum, ``alpha`` is not from 1e-30 to 0.5, or ``bound`` is unknown.

    Example:
        >>> round(float(certified_radius(*top_class_bounds([1000, 0], alpha=0.001))), 2)
        2.46
    """
    votes = _read_whole_numbers("counts", counts)
    if votes.ndim == 0 or votes.shape[-1] < 2:
        raise ValueError(
            f"counts must have at least two classes on its last axis, got shape {votes.shape}"
        )
    draws = _read_whole_numbers("trials", votes.sum(axis=-1) if trials is None else trials)
    if (draws < votes.sum(axis=-1)).any():
        raise ValueError(f"trials must be at least the sum of counts, got {trials!r:.80}")
    if bound is None:
        bound = "binary" if votes.shape[-1] == 2 else "multiclass"
    binary = one_of("bound", bound, ("binary", "multiclass")) == "binary"
    top, rival = _clopper_pearson.top_and_rival(
        *two_largest(votes), draws, checked_alpha(alpha), binary=binary
    )
    return top[()], rival[()]


def spending_thresholds(looks: Iterable[int], p: float, *, alpha: float) -> tuple[Ints, Ints]:
    """Return the thresholds of an exact sequential test of a probability against ``p``.

    Count the successes so far at each look, and stop at the first threshold reached. Each of the
    two conclusions is drawn wrongly with probability at most ``alpha``, of which
    ``(t / looks[-1]) ** 0.25`` may be spent by trial t. What counts as a success must be chosen
    before the trials.

    Args:
        looks: The increasing numbers of trials at which to look, fixed beforehand.
        p: The probability to decide.
        alpha: The error probability of each conclusion.

    Returns:
        For each look, the least count that shows the probability to be above ``p``, and the
        largest that shows it to be below.

    Raises:
        TypeError: If a look, ``p`` or ``alpha`` is not a number.
        ValueError: If the looks are not 1 to 256 increasing whole numbers up to 100,000,000, ``p``
            is not between 0 and 1, or ``alpha`` is not from 1e-30 to 0.5.

    Example:
        >>> spending_thresholds([100, 200, 400, 800], 0.91, alpha=0.001)[0].tolist()
        [100, 195, 382, 755]
    """
    trials = checked_looks(tuple(looks))
    if trials[-1] > MAX_SPENDING_TRIALS:
        raise ValueError(
            f"looks must be at most {MAX_SPENDING_TRIALS:,}, got {trials[-1]:,}; "
            "for more trials use lower_bound with method='betting'"
        )
    if 1 - real_number("p", p, below=1) == 1:
        raise ValueError(f"p must be at least 1e-16, got {p!r}")
    shares = _sequential.shares_for(trials)
    level = checked_alpha(alpha)
    above = _sequential.upper_thresholds(trials, shares, float(p), level)
    below = _sequential.lower_thresholds(trials, shares, float(p), level)
    return above, below


def _read_numbers(name: str, value: ArrayLike) -> Floats:
    """Return `value` as an array of floats."""
    try:
        array = np.asarray(value)
        if array.dtype.kind in "biufO" and value is not None:
            return array.astype(np.float64)
    except (TypeError, ValueError, OverflowError):
        pass
    raise TypeError(f"{name} must be a real number or an array of them, got {value!r:.80}")


def _read_whole_numbers(name: str, value: ArrayLike) -> Ints:
    """Return `value` as an array of counts."""
    array = _read_numbers(name, value)
    wrong = ~((array >= 0) & (array <= MAX_TRIALS) & (array == np.floor(array)))
    if wrong.any():
        raise ValueError(
            f"{name} must be whole numbers from 0 to {MAX_TRIALS:,}, got {array[wrong][0]:g}"
        )
    return array.astype(np.int64)


def _read_probabilities(name: str, value: ArrayLike) -> Floats:
    """Return `value` as an array of numbers from 0 to 1."""
    array = _read_numbers(name, value)
    wrong = ~((array >= 0) & (array <= 1))
    if wrong.any():
        raise ValueError(f"{name} must be from 0 to 1, got {array[wrong][0]}")
    return array


def _read_levels(value: ArrayLike) -> Floats:
    """Return `value` as an array of error probabilities."""
    array = _read_numbers("alpha", value)
    wrong = ~((array >= 1e-30) & (array < 1))
    if wrong.any():
        raise ValueError(f"alpha must be at least 1e-30 and below 1, got {array[wrong][0]}")
    return array
