"""The stopping rules: when an input stops drawing, and what its tallies then prove.

A `Procedure` has one rule, which its tracker consults at each look. A rule sees only the look and
the tallies summed up to it, never the path that led there.
"""

from collections.abc import Callable
from functools import cached_property, lru_cache
from typing import NamedTuple

import numpy as np

from .._numbers import Bools, Floats, Ints
from . import _betting, _bounded_mean, _clopper_pearson, _spending
from ._ellipsoid import probability_for, radius_from, two_largest
from ._settings import FIXED_METHODS, Settings


class Bounds(NamedTuple):
    """For each input, the bounds on its leading class and the radius that they give."""

    top: Floats
    rival: Floats
    radius: Floats


class StoppingRule:
    """The base of all methods: votes are counted, and nothing stops or is refuted."""

    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.looks = np.array(settings.looks, dtype=np.int64)
        self.binary = settings.bound == "binary"

    def label(self, totals: Ints) -> Ints:
        """Return the class that the bounds are about."""
        labels: Ints = totals.argmax(axis=1)
        return labels

    def bounds(self, look: Ints, totals: Ints, w: Floats | float = 1.0) -> Bounds:
        """Return what each input's totals prove at its look (an index into the looks)."""
        raise NotImplementedError

    def refuted(self, look: Ints, totals: Ints) -> Bools:
        """Return which inputs are shown, at level alpha, to fall short of the target radius."""
        return np.zeros(len(totals), dtype=bool)

    def stops(self, look: Ints, totals: Ints) -> Bools:
        """Return which inputs need no more draws."""
        return np.zeros(len(totals), dtype=bool)

    def unanimous(self) -> Ints:
        """Return the totals, at each look, of draws that all favour one class."""
        return np.stack([self.looks, 0 * self.looks], axis=1)

    @cached_property
    def largest_radius(self) -> float:
        """The radius of unanimous draws at their best look, with the luckiest uniform."""
        w = 0.0 if self.settings.method == "randomized-clopper-pearson" else 1.0
        return float(self.bounds(np.arange(len(self.looks)), self.unanimous(), w).radius.max())


class Anytime(StoppingRule):
    """Intervals that hold for all classes at all looks together, with probability 1 - alpha.

    Whatever is concluded from them is then true, whichever class leads and whenever it stops.
    """

    def leader_and_rivals(self, look: Ints, totals: Ints) -> tuple[Floats, Floats]:
        """Bound the leading class from below, and (unless binary) all others from above."""
        raise NotImplementedError

    def first_and_second(self, look: Ints, totals: Ints) -> tuple[Floats, Floats]:
        """Bound the largest probability from above, and (unless binary) the next from below."""
        raise NotImplementedError

    def bounds(self, look: Ints, totals: Ints, w: Floats | float = 1.0) -> Bounds:
        top, rival = self.leader_and_rivals(look, totals)
        rival = np.minimum(1 - top, rival)
        return Bounds(top, rival, radius_from(top, rival))

    def ceiling(self, look: Ints, totals: Ints) -> Floats:
        """Return an upper bound on the radius that unlimited draws would certify."""
        first, second = self.first_and_second(look, totals)
        if self.binary:
            return radius_from(first, 1 - first)
        if self.settings.exhaustive:
            second = np.maximum(second, (1 - first) / (self.settings.num_classes - 1))
        return np.where(second > 0, radius_from(first, second), np.inf)

    def refuted(self, look: Ints, totals: Ints) -> Bools:
        if self.settings.target_radius is None:
            return super().refuted(look, totals)
        return self.ceiling(look, totals) < self.settings.target_radius

    def stops(self, look: Ints, totals: Ints) -> Bools:
        s = self.settings
        if s.predicting:
            return self.bounds(look, totals).radius > 0
        if s.target_radius is not None:
            certified = self.bounds(look, totals).radius >= s.target_radius
            return certified | self.refuted(look, totals)
        if s.precision is not None:
            # Unanimous votes have no finite ceiling, but the budget of draws sets one.
            ceiling = np.minimum(self.ceiling(look, totals), self.largest_radius)
            radius = self.bounds(look, totals).radius
            nothing_known = (radius == 0) & (ceiling == self.largest_radius)
            stops: Bools = (ceiling - radius < s.precision) & ~nothing_known
            return stops
        return super().stops(look, totals)


class VoteSequence(Anytime):
    """The betting or the union-bound sequence on each class's votes."""

    def __init__(self, settings: Settings) -> None:
        super().__init__(settings)
        # If two classes share all the votes, an interval for one is an interval for the other.
        complements = settings.num_classes == 2 and settings.exhaustive
        self.level = settings.alpha / (1 if complements else settings.num_classes)

    def lower(self, look: Ints, counts: Ints) -> Floats:
        # Many inputs have the same count, which is then solved once.
        keys, inverse = np.unique(counts * len(self.looks) + look, return_inverse=True)
        counts, look = np.divmod(keys, len(self.looks))
        if self.settings.method == "betting":
            return _betting.lower(counts, self.looks[look], self.level)[inverse]
        levels = np.array(self.settings.shares)[look] * self.level / 2
        return _clopper_pearson.lower(counts, self.looks[look], levels)[inverse]

    def upper(self, look: Ints, counts: Ints) -> Floats:
        return 1 - self.lower(look, self.looks[look] - counts)

    def leader_and_rivals(self, look: Ints, totals: Ints) -> tuple[Floats, Floats]:
        first, second = two_largest(totals)
        rival = np.ones(len(look)) if self.binary else self.upper(look, second)
        return self.lower(look, first), rival

    def first_and_second(self, look: Ints, totals: Ints) -> tuple[Floats, Floats]:
        first, second = two_largest(totals)
        runner_up = np.zeros(len(look)) if self.binary else self.lower(look, second)
        return self.upper(look, first), runner_up

    def stops(self, look: Ints, totals: Ints) -> Bools:
        if not self.binary or self.settings.target_radius is None:
            return super().stops(look, totals)
        first = totals.max(axis=1)
        stops: Bools = (first >= self.certify_at[look]) | (first <= self.quit_at[look])
        return stops

    @cached_property
    def certify_at(self) -> Ints:
        """At each look, the least count whose binary bound reaches the target."""
        target = self.settings.target_radius
        assert target is not None
        return self._least_count(lambda look, totals: self.bounds(look, totals).radius >= target)

    @cached_property
    def quit_at(self) -> Ints:
        """At each look, the largest count that refutes the target in the binary bound."""
        return self._least_count(lambda look, totals: ~self.refuted(look, totals)) - 1

    def _least_count(self, holds: Callable[[Ints, Ints], Bools]) -> Ints:
        low, high = np.full_like(self.looks, -1), self.looks + 1
        while len(look := np.flatnonzero(high - low > 1)):
            middle = (low[look] + high[look]) // 2
            held = holds(look, np.stack([middle, 0 * middle], axis=1))
            high[look[held]], low[look[~held]] = middle[held], middle[~held]
        return high


class MeanSequence(Anytime):
    """The bounded-mean sequence on each class's scores, on both sides.

    A class's totals are its votes and then the histogram of its scores.
    """

    def __init__(self, settings: Settings) -> None:
        super().__init__(settings)
        assert settings.grid and settings.num_bets  # noqa: PT018
        self.steps = np.arange(settings.grid + 1)
        self.values = self.steps / settings.grid
        self.num_bets = settings.num_bets
        self.level = settings.alpha / (2 * settings.num_classes)

    def lower(self, totals: Ints) -> Floats:
        return _bounded_mean.lower(self.values, totals[..., 1:], self.level, self.num_bets)

    def upper(self, totals: Ints) -> Floats:
        return _bounded_mean.upper(self.values, totals[..., 1:], self.level, self.num_bets)

    def label(self, totals: Ints) -> Ints:
        return super().label(totals[..., 1:] @ self.steps)

    def leader_and_rivals(self, look: Ints, totals: Ints) -> tuple[Floats, Floats]:
        leads = self.label(totals)[:, None] == np.arange(totals.shape[1])
        top = self.lower(totals[leads])
        if self.binary:
            return top, np.ones(len(look))
        return top, self.upper(totals[~leads]).reshape(-1, totals.shape[1] - 1).max(axis=1)

    def first_and_second(self, look: Ints, totals: Ints) -> tuple[Floats, Floats]:
        first = self.upper(totals).max(axis=1)
        if self.binary:
            return first, np.zeros(len(look))
        # The smaller mean of any two classes is at most the second largest of all.
        leaders = np.argsort(totals[..., 1:] @ self.steps, axis=1, kind="stable")[:, -2:]
        return first, self.lower(np.take_along_axis(totals, leaders[..., None], 1)).min(axis=1)

    def stops(self, look: Ints, totals: Ints) -> Bools:
        target = self.settings.target_radius
        if target is None:
            return super().stops(look, totals)
        # These bounds are slow to solve, and the sample means show which one could decide.
        first, second = two_largest(totals[..., 1:] @ self.steps)
        scale = self.looks[look] * self.steps[-1]
        rival = 1 - first / scale if self.binary else np.minimum(1 - first / scale, second / scale)
        high = radius_from(first / scale, rival) >= target
        stops = np.empty(len(look), dtype=bool)
        stops[high] = self.bounds(look[high], totals[high]).radius >= target
        stops[~high] = self.refuted(look[~high], totals[~high])
        return stops

    def unanimous(self) -> Ints:
        totals = np.zeros((len(self.looks), 2, len(self.steps) + 1), dtype=np.int64)
        totals[:, 0, 0] = totals[:, 0, -1] = totals[:, 1, 1] = self.looks
        return totals


class FixedSize(StoppingRule):
    """Clopper-Pearson, plain or randomized, for the class that won the sample."""

    def bounds(self, look: Ints, totals: Ints, w: Floats | float = 1.0) -> Bounds:
        first, second = two_largest(totals)
        top, rival = _clopper_pearson.top_and_rival(
            first, second, self.looks[look], self.settings.alpha, binary=self.binary, w=w
        )
        return Bounds(top, rival, radius_from(top, rival))


class Spending(StoppingRule):
    """Exact thresholds on the largest count, for one target radius.

    Refuting needs no correction for the choice of class: if the most probable class reaches the
    target, the largest count is under a threshold only when that class's count is too.
    """

    def __init__(self, settings: Settings) -> None:
        super().__init__(settings)
        assert settings.target_radius is not None
        self.target = settings.target_radius
        self.needed = probability_for(self.target)

    @cached_property
    def certify_at(self) -> Ints:
        s = self.settings
        return _spending.selected_thresholds(s.looks, s.shares, self.needed, s.alpha)

    @cached_property
    def refute_at(self) -> Ints:
        s = self.settings
        return _spending.lower_thresholds(s.looks, s.shares, self.needed, s.alpha)

    @cached_property
    def quit_at(self) -> Ints:
        """The largest count that is refuted or given up."""
        s = self.settings
        assert s.give_up_from and s.give_up_below and s.give_up_level  # noqa: PT018
        hopeless = _spending.lower_thresholds(s.looks, s.shares, s.give_up_below, s.give_up_level)
        return np.maximum(self.refute_at, np.where(self.looks >= s.give_up_from, hopeless, -1))

    def bounds(self, look: Ints, totals: Ints, w: Floats | float = 1.0) -> Bounds:
        certified = totals.max(axis=1) >= self.certify_at[look]
        top = np.where(certified, self.needed, 0.0)
        return Bounds(top, 1 - top, np.where(certified, self.target, 0.0))

    def refuted(self, look: Ints, totals: Ints) -> Bools:
        refuted: Bools = totals.max(axis=1) <= self.refute_at[look]
        return refuted

    def stops(self, look: Ints, totals: Ints) -> Bools:
        first = totals.max(axis=1)
        stops: Bools = (first >= self.certify_at[look]) | (first <= self.quit_at[look])
        return stops


def new_stopping_rule(settings: Settings) -> StoppingRule:
    """Return the stopping rule that `settings` call for."""
    if settings.rule == "mean":
        return MeanSequence(settings)
    if settings.method in FIXED_METHODS:
        return FixedSize(settings)
    return Spending(settings) if settings.method == "spending" else VoteSequence(settings)


cached_stopping_rule = lru_cache(maxsize=64)(new_stopping_rule)
