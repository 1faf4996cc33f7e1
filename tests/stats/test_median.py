"""The band's miss rate, by exact sums over the number of draws beyond each quantile."""

from fractions import Fraction
from math import comb

import numpy as np
import pytest
from scipy import stats

from qiskit_smoothcert.stats._median import MedianBand


def fewer_than(rank, draws, chance):
    """P(Bin(draws, chance) < rank), in rational arithmetic."""
    p, whole = Fraction(chance).limit_denominator(10**9).as_integer_ratio()
    terms = (comb(draws, k) * p**k * (whole - p) ** (draws - k) for k in range(rank))
    return Fraction(sum(terms), whole**draws)


def ranks_taken(band):
    """Which order statistics the band is made of, counted from 1."""
    shuffled = np.random.default_rng(0).permutation(band.num_samples) + 1.0
    return band.measure(shuffled)[2:].astype(int).tolist()


@pytest.mark.parametrize(
    ("draws", "alpha", "radius"),
    [(44, 0.001, 1), (45, 0.05, 0), (300, 0.05, 0.3), (500, 1e-6, 1), (2000, 0.001, 1.96)],
)
def test_a_band_misses_within_alpha_and_no_narrower_one_would(draws, alpha, radius):
    low, high = ranks_taken(MedianBand.of(draws, alpha, radius))
    chance = stats.norm.cdf(-radius)
    misses = fewer_than(low, draws, chance) + fewer_than(draws + 1 - high, draws, chance)
    assert misses <= alpha < 2 * fewer_than(low + 1, draws, chance)


@pytest.mark.parametrize("share_of_ones", [0.1, 0.158, 0.159, 0.5, 0.841, 0.842])
def test_the_miss_rate_holds_for_a_value_with_atoms(share_of_ones):
    """The value is 1 past a threshold, so an error of one sigma moves its median in closed form."""
    band, margin = MedianBand.of(100, 0.05, 1), stats.norm.ppf(share_of_ones)
    lowest, highest, misses = margin - 1 > 0, margin + 1 > 0, 0.0
    for ones in range(101):
        lower, upper = band.measure(1.0 * (np.arange(100) < ones))[2:]
        misses += stats.binom.pmf(ones, 100, share_of_ones) * (lower > lowest or upper < highest)
    assert misses <= 0.05
    assert misses > 0.005 or share_of_ones not in (0.159, 0.841)


@pytest.mark.parametrize(("alpha", "radius"), [(0.001, 1), (0.01, 3), (0.5, 0)])
def test_too_few_draws_are_refused_with_the_number_needed(alpha, radius):
    least = int(np.ceil(np.log(alpha / 2) / stats.norm.logcdf(radius)))
    with pytest.raises(ValueError, match=f"pass num_samples={least} or more"):
        MedianBand.of(least - 1, alpha, radius)
    assert ranks_taken(MedianBand.of(least, alpha, radius)) == [1, least]


def test_a_radius_that_no_number_of_draws_reaches_is_refused():
    with pytest.raises(ValueError, match=r"over 10,000,000 draws.*larger sigma"):
        MedianBand.of(2000, 0.001, 40)


@pytest.mark.parametrize("draws", [101, 2000])
def test_the_standard_error_is_that_of_the_median(draws):
    values = np.random.default_rng(0).exponential(size=(draws, 400))
    median, error, _, _ = MedianBand.of(draws, 0.05, 1).measure(values)
    assert np.array_equal(median, np.median(values, axis=0))
    assert error.mean() == pytest.approx(draws**-0.5, rel=0.05)  # 1 / (2 f(median) sqrt(n))
