"""The judges for a fixed size and for one target, and the choice among all judges."""

from functools import cached_property, lru_cache

import numpy as np

from .._arrays import Bools, Floats, Ints
from . import _clopper_pearson, _spending
from ._judge import Judge, Verdict
from ._radius import probability_for, radius_from, two_largest
from ._sequences import MeanSequence, VoteSequence
from ._settings import FIXED_METHODS, Settings


class FixedSize(Judge):
    """Clopper-Pearson, plain or randomized, for the class that won the sample."""

    def verdict(self, look: Ints, totals: Ints, w: Floats | float = 1.0) -> Verdict:
        first, second = two_largest(totals)
        top, rival = _clopper_pearson.top_and_rival(
            first, second, self.looks[look], self.settings.alpha, binary=self.binary, w=w
        )
        return Verdict(top, rival, radius_from(top, rival))


class Spending(Judge):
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

    def verdict(self, look: Ints, totals: Ints, w: Floats | float = 1.0) -> Verdict:
        certified = totals.max(axis=1) >= self.certify_at[look]
        top = np.where(certified, self.needed, 0.0)
        return Verdict(top, 1 - top, np.where(certified, self.target, 0.0))

    def refuted(self, look: Ints, totals: Ints) -> Bools:
        refuted: Bools = totals.max(axis=1) <= self.refute_at[look]
        return refuted

    def stops(self, look: Ints, totals: Ints) -> Bools:
        first = totals.max(axis=1)
        stops: Bools = (first >= self.certify_at[look]) | (first <= self.quit_at[look])
        return stops


def new_judge(settings: Settings) -> Judge:
    """Return the judge that `settings` call for."""
    if settings.rule == "mean":
        return MeanSequence(settings)
    if settings.method in FIXED_METHODS:
        return FixedSize(settings)
    return Spending(settings) if settings.method == "spending" else VoteSequence(settings)


cached_judge = lru_cache(maxsize=64)(new_judge)
