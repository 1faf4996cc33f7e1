import numpy as np
import pytest
from scipy.special import ndtr, ndtri
from scipy.stats import binom, chi2, norm

from qiskit_smoothcert._model.noise import Noise
from qiskit_smoothcert.stats import _ellipsoid
from qiskit_smoothcert.stats._over_rotation import covers_over_rotation
from tests.stats.exact import reference


@pytest.mark.parametrize("row", reference("ellipsoid"))
def test_sizes_match_the_reference(row):
    radius, sigma = row["R"], np.linspace(row["sigma_first"], row["sigma_last"], row["D"])
    for function, name in [
        (_ellipsoid.log_volume, "log_volume"),
        (_ellipsoid.volume_root, "volume_root"),
        (_ellipsoid.largest_uniform_error, "linf"),
    ]:
        assert function(radius, sigma) == pytest.approx(row[name], rel=1e-9)


def test_the_boundary_is_inside_and_radius_0_covers_nothing():
    deltas = [[0, 0], [-0.5, 0], [0.5 + 1e-12, 0], [0.4, 0.8], [np.nan, 0], [1e300, 0]]
    inside = Noise(np.array([0.25, 0.5])).covers([[2], [0]], deltas)
    assert inside.tolist() == [[True, True, False, False, False, False], [False] * 6]


def test_an_unsmoothed_site_adds_no_dimension_and_covers_no_error():
    sigma = [0.1, 0, 0.3]
    assert Noise(np.array(sigma)).covers(1, [[0.05, 0, 0], [0, 1e-200, 0]]).tolist() == [
        True,
        False,
    ]
    assert _ellipsoid.volume_root([2, 0], sigma) == pytest.approx([np.sqrt(np.pi * 0.2 * 0.6), 0])
    assert _ellipsoid.largest_uniform_error(2, sigma) == 0
    assert _ellipsoid.gaussian_coverage(2, sigma, 1e-6, 0.001) == 0
    assert _ellipsoid.volume_root(2, [0, 0]) == 0
    assert _ellipsoid.log_volume(0, sigma) == -np.inf


def test_gaussian_coverage_is_exact_for_a_ball_and_a_bound_otherwise():
    coverage = _ellipsoid.gaussian_coverage([0, 2], [0.1] * 5, 0.08, 0.01)
    assert coverage == pytest.approx([0, chi2.cdf(2.5**2, 5) - 0.01])
    assert _ellipsoid.gaussian_coverage([0, 2], [0.1], 0, 0.01).tolist() == [0, 0.99]
    sigma, errors = [0.1, 0.12, 0.15], np.random.default_rng(0).normal(0, 0.1, (20_000, 3))
    inside = Noise(sigma).covers(2, errors).mean()
    assert 0.7 < _ellipsoid.gaussian_coverage(2, sigma, 0.1, 0) < inside


def test_population_accuracy_allows_for_false_certificates():
    counted, share = np.arange(101), np.linspace(0, 1, 2_001)[:, None]
    bound = _ellipsoid.population_accuracy(counted, 100, 0.2, 0.05)
    missed = (binom.pmf(counted, 100, share + (1 - share) * 0.2) * (bound > share)).sum(axis=1)
    assert 0.045 < missed.max() <= 0.05


def worst_case_margin(top, rival, mean, factor):
    """Apply the Neyman-Pearson lemma to cells of the plane, with no chi-square formula."""
    edges = [centre + np.linspace(-9, 9, 501) for centre in mean]

    def cells(scale):
        sides = [np.diff(norm.cdf(e, scale * m, scale)) for e, m in zip(edges, mean, strict=True)]
        return np.outer(*sides).ravel()

    before, after = cells(1), cells(factor)
    before, after = before[before > 1e-15], after[before > 1e-15]
    order = np.argsort(after / before)
    kept = np.interp([top, 1 - rival], before[order].cumsum(), after[order].cumsum())
    return kept.sum() - 1


def largest_fraction(top, rival, angles):
    low, high = 0.0, 1.0
    for _ in range(4):
        fractions = np.linspace(low, high, 65)
        covered = covers_over_rotation(top, rival, np.linalg.norm(angles), len(angles), fractions)
        assert covered[: covered.sum()].all()
        low, high = fractions[covered.sum() - 1 :][:2]
    return low


@pytest.mark.parametrize(
    ("top", "rival", "mean"),
    [(0.9, 0.1, [3, -4]), (0.6, 0.02, [1, 0.5]), (0.98, 0.01, [0, 0]), (0.45, 0.3, [20, 1])],
)
def test_over_rotation_matches_a_direct_worst_case(top, rival, mean):
    fraction = largest_fraction(top, rival, mean)
    for k in np.array([-0.995, -0.5, 0.5, 0.995]) * fraction:
        assert worst_case_margin(top, rival, mean, 1 + k) > 0
    beyond = [worst_case_margin(top, rival, mean, 1 + k * fraction) for k in (-1.005, 1.005)]
    assert min(beyond) < 0


def test_over_rotation_is_not_just_a_shift():
    angles = np.ones(100)
    assert Noise(np.ones(1)).covers(2, 0.19 * angles)
    assert 0.1 < largest_fraction(ndtr(2), ndtr(-2), angles) < 0.115


@pytest.mark.parametrize("length", [1e3, 1e4, 1e8, 1e200])
@pytest.mark.parametrize("rival", [0.3, 1e-7])
def test_huge_angles_approach_the_shift_from_below(length, rival):
    shift = -ndtri(rival) / length
    covered = covers_over_rotation(1 - rival, rival, length, 2, [0.99 * shift, 1.0001 * shift])
    assert covered.tolist() == [True, False]


def test_over_rotation_is_never_covered_on_bad_or_empty_evidence():
    assert not covers_over_rotation([0.5, 0, np.nan, 0.9], [0.5, 1, 0, np.nan], 1, 1, 0).any()
    assert not covers_over_rotation(0.9, 0.1, [np.nan, np.inf], 1, 1e-9).any()
    assert not covers_over_rotation(1, 0, 30, 1, [0.9, 1, 2, np.nan]).any()
    assert covers_over_rotation([[0.9]], 0.1, [1, 2], 1, 0).tolist() == [[True, True]]
