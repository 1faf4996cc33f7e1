"""The public steps from votes to a radius or a decision."""

from collections.abc import Iterable
from typing import Any

from numpy.typing import ArrayLike

from .._arrays import Ints
from .._checks import one_of, real_number
from . import _arguments, _clopper_pearson, _spending
from ._radius import radius_from, two_largest
from ._settings import checked_alpha, checked_looks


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
    """
    top = _arguments.probabilities("p_top_lower", p_top_lower)
    return radius_from(top, _arguments.probabilities("p_rival_upper", p_rival_upper))[()]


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

    Example:
        >>> round(float(certified_radius(*top_class_bounds([1000, 0], alpha=0.001))), 2)
        2.46
    """
    votes = _arguments.whole_numbers("counts", counts)
    if votes.ndim == 0 or votes.shape[-1] < 2:
        raise ValueError(
            f"counts must have at least two classes on its last axis, got shape {votes.shape}"
        )
    draws = _arguments.whole_numbers("trials", votes.sum(axis=-1) if trials is None else trials)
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

    Example:
        >>> spending_thresholds([100, 200, 400, 800], 0.91, alpha=0.001)[0].tolist()
        [100, 195, 382, 755]
    """
    trials = checked_looks(tuple(looks))
    if trials[-1] > _spending.MAX_TRIALS:
        raise ValueError(
            f"looks must be at most {_spending.MAX_TRIALS:,}, got {trials[-1]:,}; "
            "for more trials use lower_bound with method='betting'"
        )
    if 1 - real_number("p", p, below=1) == 1:
        raise ValueError(f"p must be at least 1e-16, got {p!r}")
    arguments = trials, _spending.shares_for(trials), float(p), checked_alpha(alpha)
    return _spending.upper_thresholds(*arguments), _spending.lower_thresholds(*arguments)
