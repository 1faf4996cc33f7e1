"""The procedure for a value: the median of its draws, and a band that the median stays in.

If the angles move by at most r sigmas, the median of a value under Gaussian noise stays between
that value's Phi(-r) and Phi(r) quantiles at the old angles (Chiang et al., NeurIPS 2020). Order
statistics bound those quantiles whatever the distribution is, also if it has atoms.
"""

import math
from bisect import bisect_right
from dataclasses import asdict, dataclass
from functools import cached_property, lru_cache
from typing import Any, Self

import numpy as np
from scipy.special import betainc, ndtr

from .._numbers import Floats, real_number, whole_number
from ._settings import checked_alpha

MAX_DRAWS = 10_000_000  # All the draws of a value are held in memory, to be sorted.


@dataclass(frozen=True, kw_only=True)
class MedianBand:
    """Takes a fixed number of draws, and bounds two quantiles of each value.

    If the draws are independent and identically distributed, the lower end is above the
    Phi(-radius) quantile with probability at most ``alpha / 2``, and likewise for the upper end.
    """

    num_samples: int
    alpha: float
    radius: float

    @classmethod
    def of(cls, num_samples: int, alpha: float, radius: float, goal: str | None = None) -> Self:
        """Check a request. `goal` is what the user asked for, if that was not the radius."""
        band = cls(
            num_samples=whole_number("num_samples", num_samples, most=MAX_DRAWS),
            alpha=checked_alpha(alpha),
            radius=real_number("radius", radius, zero=True),
        )
        if band.rank:
            return band
        least = band._least_num_samples()
        if least <= MAX_DRAWS:
            needed = f"at least {least:,}"
            remedy = f"pass num_samples={least} or more, or "
        else:
            needed = f"over {MAX_DRAWS:,}"
            remedy = ""
        raise ValueError(
            f"a band for {goal or f'radius={band.radius:g}'} at alpha={band.alpha:g} needs "
            f"{needed} draws, got num_samples={band.num_samples}; {remedy}cover the same error "
            "with a larger sigma and so a smaller radius"
        )

    def _miss_probability(self, rank: int, draws: int) -> float:
        """The chance that fewer than `rank` of `draws` fall below the lower quantile."""
        return float(betainc(draws - rank + 1, rank, ndtr(self.radius)))

    def _least_num_samples(self) -> int:
        def suffices(draws: int) -> bool:
            return self._miss_probability(1, draws) <= self.alpha / 2

        return 1 + bisect_right(range(1, MAX_DRAWS + 1), False, key=suffices)

    @cached_property
    def rank(self) -> int:
        """The band runs from the `rank`-th smallest draw to the `rank`-th largest; 0 if none do."""
        ranks = range(1, self.num_samples + 1)
        return bisect_right(
            ranks, self.alpha / 2, key=lambda j: self._miss_probability(j, self.num_samples)
        )

    def to_dict(self) -> dict[str, Any]:
        return asdict(self)

    def measure(self, values: Floats) -> Floats:
        """The median, its standard error, and the band's ends, for draws along the first axis."""
        ordered = np.sort(values.T).T
        if len(ordered) != self.num_samples:
            raise ValueError(f"the band needs all {self.num_samples} draws, got {len(ordered)}")
        return np.array([*_middle(ordered), ordered[self.rank - 1], ordered[-self.rank]])


def plain_median(values: Floats) -> tuple[Floats, Floats]:
    """The median of the draws along the first axis, and its standard error."""
    return _middle(np.sort(values.T).T)


def _middle(ordered: Floats) -> tuple[Floats, Floats]:
    count = len(ordered)
    return (ordered[(count - 1) // 2] + ordered[count // 2]) / 2, _standard_error(ordered)


@lru_cache(maxsize=8)
def central_weights(count: int) -> tuple[slice, Floats]:
    """The ranks that a smooth median averages, and their weights.

    The plain median follows one draw at a time, and so has that draw's slope. These weights fall
    smoothly to 0 at the quantiles 1/2 +- count**(-1/3). The bias, which goes with the square of
    that width, then shrinks faster than the standard error.
    """
    distance = ((np.arange(count) + 0.5) / count - 0.5) * count ** (1 / 3)
    inside = np.flatnonzero(np.abs(distance) < 1)
    weights = (1 - distance[inside] ** 2) ** 2
    return slice(inside[0], inside[-1] + 1), weights / weights.sum()


def smooth_median(values: Floats) -> tuple[Floats, Floats]:
    """A median that is smooth in the draws along the first axis, and its standard error."""
    ordered = np.sort(values.T).T
    ranks, weights = central_weights(len(ordered))
    middle = ordered[len(ordered) // 2]  # If the draws are equal, this leaves no rounding.
    return middle + weights @ (ordered[ranks] - middle), _standard_error(ordered)


def _standard_error(ordered: Floats) -> Floats:
    # The number of draws below the median has a deviation of sqrt(n) / 2. So the draws about
    # two such deviations to either side of the middle are four standard errors apart.
    count = len(ordered)
    below = max(0, round((count - 1) / 2 - math.sqrt(count)))
    deviations = (count - 1 - 2 * below) / (math.sqrt(count) / 2)
    return np.asarray((ordered[-1 - below] - ordered[below]) / deviations)
