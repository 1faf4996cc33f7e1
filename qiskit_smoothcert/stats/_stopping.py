"""When an input stops drawing: the looks at which it may, and the rule that decides at each.

A `Procedure` has one rule, which its tracker consults at each look. A rule sees only the look and
the tallies summed up to it, never the path that led there, and says what they prove. The choice of
looks affects how many draws are taken, never whether a result is sound.
"""

import math
from bisect import bisect_left
from collections.abc import Callable
from dataclasses import replace
from functools import cached_property, lru_cache
from itertools import count, takewhile
from typing import NamedTuple, TypeVar

import numpy as np

from .._numbers import Bools, Floats, Ints
from . import _clopper_pearson, _sequential
from ._ellipsoid import probability_for, radius_from, two_largest
from ._settings import FIXED_METHODS, MAX_SPENDING_TRIALS, MAX_TRIALS, Settings

_S = TypeVar("_S", bound=Settings)

_GROWTH = 1.25  # Of the draws from look to look, so that an input overshoots by at most a quarter.
_QUEUED_PREDICTION_GROWTH = 4  # Few inputs outlast the first look, so later jobs are all overhead.
_EARLIEST_LOOK = 8  # Fewer draws seldom refute anything.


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

    def leader_and_runner_up(self, look: Ints, totals: Ints) -> tuple[Ints, Ints]:
        """Return the two largest counts of votes. Spoiled ones count for the second."""
        first, second = two_largest(totals)
        if self.settings.pessimistic:
            second = second + self.looks[look] - totals.sum(axis=1)
        return first, second

    def bounds(self, look: Ints, totals: Ints, w: Floats | float = 1.0) -> Bounds:
        """Return what each input's totals prove at its look (an index into the looks)."""
        raise NotImplementedError

    def refuted(self, look: Ints, totals: Ints) -> Bools:
        """Return which inputs are shown, at level alpha, to fall short of the target radius."""
        return np.zeros(len(totals), dtype=bool)

    def stops(self, look: Ints, totals: Ints) -> Bools:
        """Return which inputs need no more draws."""
        return np.zeros(len(totals), dtype=bool)

    def holds_for_a_mixture(self, look: Ints, totals: Ints) -> Bools:
        """Return which bounds hold for the draws' mean probabilities, if those differ among them.

        By Hoeffding's theorem, the tails of a sum of unequal trials are within those of the
        binomial with their mean. That covers bounds which rest on one count at a time.
        """
        return np.full(len(totals), self.settings.method in (*FIXED_METHODS, "union-bound"))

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
        settings = self.settings
        if settings.predicting:
            return self.bounds(look, totals).radius > 0
        if settings.target_radius is not None:
            certified = self.bounds(look, totals).radius >= settings.target_radius
            return certified | self.refuted(look, totals)
        if settings.precision is not None:
            # Unanimous votes have no finite ceiling, but the budget of draws sets one.
            ceiling = np.minimum(self.ceiling(look, totals), self.largest_radius)
            radius = self.bounds(look, totals).radius
            nothing_known = (radius == 0) & (ceiling == self.largest_radius)
            stops: Bools = (ceiling - radius < settings.precision) & ~nothing_known
            return stops
        return super().stops(look, totals)


class VoteSequence(Anytime):
    """The betting or the union-bound sequence on each class's votes."""

    def __init__(self, settings: Settings) -> None:
        super().__init__(settings)
        # If two classes share all the votes, an interval for one is an interval for the other.
        complements = settings.num_classes == 2 and settings.exhaustive
        self.level = settings.alpha / (1 if complements else settings.num_classes)
        if settings.pessimistic and not self.binary:
            self.level /= 2  # Each class has a second count: its votes plus the spoiled ones.

    def lower(self, look: Ints, counts: Ints) -> Floats:
        # Many inputs have the same count, which is then solved once.
        keys, inverse = np.unique(counts * len(self.looks) + look, return_inverse=True)
        counts, look = np.divmod(keys, len(self.looks))
        if self.settings.method == "betting":
            return _sequential.betting_lower(counts, self.looks[look], self.level)[inverse]
        levels = np.array(self.settings.shares)[look] * self.level / 2
        return _clopper_pearson.lower(counts, self.looks[look], levels)[inverse]

    def upper(self, look: Ints, counts: Ints) -> Floats:
        return 1 - self.lower(look, self.looks[look] - counts)

    def leader_and_rivals(self, look: Ints, totals: Ints) -> tuple[Floats, Floats]:
        first, second = self.leader_and_runner_up(look, totals)
        rival = np.ones(len(look)) if self.binary else self.upper(look, second)
        return self.lower(look, first), rival

    def first_and_second(self, look: Ints, totals: Ints) -> tuple[Floats, Floats]:
        first, second = self.leader_and_runner_up(look, totals)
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
        low = np.full_like(self.looks, -1)
        high = self.looks + 1
        while len(look := np.flatnonzero(high - low > 1)):
            middle = (low[look] + high[look]) // 2
            held = holds(look, np.stack([middle, 0 * middle], axis=1))
            high[look[held]] = middle[held]
            low[look[~held]] = middle[~held]
        return high


class MeanSequence(Anytime):
    """The bounded-mean sequence on each class's scores, on both sides.

    A class's totals are its votes and then the histogram of its scores.
    """

    def __init__(self, settings: Settings) -> None:
        super().__init__(settings)
        assert settings.grid is not None
        assert settings.num_bets is not None
        self.steps = np.arange(settings.grid + 1)
        self.values = self.steps / settings.grid
        self.num_bets = settings.num_bets
        self.level = settings.alpha / (2 * settings.num_classes)

    def lower(self, totals: Ints) -> Floats:
        return _sequential.mean_lower(self.values, totals[..., 1:], self.level, self.num_bets)

    def upper(self, totals: Ints) -> Floats:
        return _sequential.mean_upper(self.values, totals[..., 1:], self.level, self.num_bets)

    def label(self, totals: Ints) -> Ints:
        return super().label(totals[..., 1:] @ self.steps)

    def leader_and_rivals(self, look: Ints, totals: Ints) -> tuple[Floats, Floats]:
        leads = self.label(totals)[:, None] == np.arange(totals.shape[1])
        top = self.lower(totals[leads])
        if self.binary:
            return top, np.ones(len(look))
        rivals = self.upper(totals[~leads]).reshape(-1, totals.shape[1] - 1)
        return top, rivals.max(axis=1)

    def first_and_second(self, look: Ints, totals: Ints) -> tuple[Floats, Floats]:
        first = self.upper(totals).max(axis=1)
        if self.binary:
            return first, np.zeros(len(look))
        # The smaller mean of any two classes is at most the second largest of all.
        leaders = np.argsort(totals[..., 1:] @ self.steps, axis=1, kind="stable")[:, -2:]
        leading_totals = np.take_along_axis(totals, leaders[..., None], 1)
        return first, self.lower(leading_totals).min(axis=1)

    def stops(self, look: Ints, totals: Ints) -> Bools:
        target = self.settings.target_radius
        if target is None:
            return super().stops(look, totals)
        # These bounds are slow to solve, and the sample means show which one could decide.
        first, second = two_largest(totals[..., 1:] @ self.steps)
        scale = self.looks[look] * self.steps[-1]
        rival = 1 - first / scale
        if not self.binary:
            rival = np.minimum(rival, second / scale)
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
        first, second = self.leader_and_runner_up(look, totals)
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
        """At each look, the least count that is certified."""
        settings = self.settings
        return _sequential.selected_thresholds(
            settings.looks, settings.shares, self.needed, settings.alpha
        )

    @cached_property
    def refute_at(self) -> Ints:
        """At each look, the largest count that is refuted."""
        settings = self.settings
        return _sequential.lower_thresholds(
            settings.looks, settings.shares, self.needed, settings.alpha
        )

    @cached_property
    def quit_at(self) -> Ints:
        """At each look, the largest count that is refuted or given up."""
        settings = self.settings
        assert settings.give_up_from is not None
        assert settings.give_up_below is not None
        assert settings.give_up_level is not None
        hopeless = _sequential.lower_thresholds(
            settings.looks, settings.shares, settings.give_up_below, settings.give_up_level
        )
        given_up = np.where(self.looks >= settings.give_up_from, hopeless, -1)
        return np.maximum(self.refute_at, given_up)

    def bounds(self, look: Ints, totals: Ints, w: Floats | float = 1.0) -> Bounds:
        certified = totals.max(axis=1) >= self.certify_at[look]
        top = np.where(certified, self.needed, 0.0)
        return Bounds(top, 1 - top, np.where(certified, self.target, 0.0))

    def holds_for_a_mixture(self, look: Ints, totals: Ints) -> Bools:
        """A look's count must then pass by itself, at just that look's share of alpha."""
        holds = np.zeros(len(look), dtype=bool)
        for each in np.unique(look):
            level = self.settings.alpha * self.settings.shares[each]
            first, second = two_largest(totals[look == each])
            trials = np.full_like(first, self.looks[each])
            top, _ = _clopper_pearson.top_and_rival(first, second, trials, level, binary=True)
            holds[look == each] = top >= self.needed
        return holds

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
    if settings.method == "spending":
        return Spending(settings)
    return VoteSequence(settings)


cached_stopping_rule = lru_cache(maxsize=64)(new_stopping_rule)


def schedule_looks(settings: _S, *, queued: bool, least_round: int = 1) -> _S:
    """Return `settings`, which have one look, with the looks that suit their purpose."""
    if settings.method in FIXED_METHODS:
        return settings
    if settings.method == "union-bound":
        return _with_union_schedule(settings, queued=queued)
    looks = _geometric_looks(settings, queued=queued, least_round=least_round)
    if settings.method != "spending":
        return replace(settings, looks=looks)
    assert settings.target_radius is not None
    needed = probability_for(settings.target_radius)
    margin = min(5 * math.sqrt(needed * (1 - needed) / settings.num_samples), (1 - needed) / 2)
    return replace(
        settings,
        looks=looks,
        shares=_sequential.shares_for(looks),
        give_up_below=needed + margin,
        # Giving up comes sooner than refuting, so at once it would leave clear cases undecided.
        give_up_from=max(200, settings.num_samples // 32),
    )


def _geometric_looks(settings: Settings, *, queued: bool, least_round: int) -> tuple[int, ...]:
    total = settings.num_samples

    def suffices(draws: int) -> bool:
        share = (draws / total) ** 0.25
        return reaches_goal(_one_look(settings, draws, share))

    # Unanimous inputs are common, so one look falls just where they are certified.
    first = _find_least(suffices, total) or total
    stops_early = settings.target_radius or settings.precision or settings.predicting
    growth = _GROWTH if stops_early and not queued else 2
    if settings.predicting and queued:
        growth = _QUEUED_PREDICTION_GROWTH
    looks = [min(total, max(first, least_round))]
    while looks[-1] < total:
        looks.append(min(total, math.ceil(looks[-1] * growth)))
    if len(looks) > 1 and total - looks[-2] < least_round:
        del looks[-2]
    if settings.target_radius and not queued:
        while looks[0] >= 2 * _EARLIEST_LOOK:  # These looks can only refute.
            looks.insert(0, looks[0] // 2)
    return tuple(looks)


def reaches_goal(settings: Settings) -> bool:
    """Return whether unanimous draws would certify the target, or anything if there is none."""
    radius = new_stopping_rule(settings).largest_radius
    return radius > 0 and radius >= (settings.target_radius or 0)


def least_num_samples(settings: Settings, *, queued: bool) -> int | None:
    """Return the least `num_samples` that reaches the goal, or None if no allowed one does."""

    def suffices(draws: int) -> bool:
        trial = _one_look(settings, draws, 1.0)
        if settings.method == "union-bound":
            trial = _with_union_schedule(trial, queued=queued)
        return reaches_goal(trial)

    max_trials = MAX_SPENDING_TRIALS if settings.method == "spending" else MAX_TRIALS
    return _find_least(suffices, max_trials)


def union_schedule(total: int, *, basic: bool) -> tuple[tuple[int, ...], tuple[float, ...]]:
    """Return the union bound's looks and shares of alpha, which would sum to 1 without end."""
    if basic:
        looks = list(takewhile(lambda draws: draws < total, (2**j for j in count(1))))
    else:
        looks = []
        draws = 3
        while draws < total:
            looks.append(draws)
            draws = max(draws + 1, math.floor(1.1 ** (len(looks) + 11)) + 1)
    looks.append(total)
    delay = 1 if basic else 5
    shares = tuple(delay / ((j + delay) * (j + delay + 1)) for j in range(len(looks)))
    return tuple(looks), shares


def _with_union_schedule(settings: _S, *, queued: bool) -> _S:
    looks, shares = union_schedule(settings.num_samples, basic=queued)
    skipped = 0
    while queued and skipped < len(looks) - 1:
        if reaches_goal(_one_look(settings, looks[skipped], shares[skipped])):
            break
        skipped += 1
    return replace(settings, looks=looks[skipped:], shares=shares[skipped:])


def _one_look(settings: _S, draws: int, share: float) -> _S:
    shares = (share,) if settings.shares else ()
    return replace(settings, num_samples=draws, looks=(draws,), shares=shares)


def _find_least(holds: Callable[[int], bool], maximum: int) -> int | None:
    """Return the least number from 1 to `maximum` at which a monotone condition holds."""
    low = 1
    high = min(16, maximum)
    while not holds(high):
        if high == maximum:
            return None
        low = high + 1
        high = min(4 * high, maximum)
    return low + bisect_left(range(low, high), True, key=holds)
