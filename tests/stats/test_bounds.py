import doctest
import subprocess
import sys

import numpy as np
import pytest
from scipy.optimize import brentq
from scipy.special import betaln, logsumexp, ndtr
from scipy.stats import binom

from qiskit_smoothcert import stats
from qiskit_smoothcert.stats import _bounds, _sequential
from tests.stats.exact import compositions, reference

RANDOMIZED = "randomized-clopper-pearson"


def close(expected):
    return pytest.approx(expected, rel=1e-9, abs=0)


@pytest.mark.parametrize("row", reference("binomial"))
def test_clopper_pearson_matches_the_reference(row):
    k, n, alpha, w = row["k"], row["n"], row["alpha"], row["w"]
    lower = stats.lower_bound(k, n, alpha=alpha)
    assert lower == close(row["cp_lower"])
    assert stats.upper_bound(k, n, alpha=alpha) == close(row["cp_upper"])
    assert stats.lower_bound(k, n, alpha=alpha, method=RANDOMIZED, w=w) == close(row["rcp_lower"])
    assert stats.upper_bound(k, n, alpha=alpha, method=RANDOMIZED, w=w) == close(row["rcp_upper"])
    assert stats.top_class_bounds([k, 0], trials=n, alpha=alpha)[0] == close(row["select_lower"])
    assert stats.certified_radius(lower, 1 - lower) == close(max(0, float(row["z_cp_lower"])))


@pytest.mark.parametrize("row", reference("betting"))
def test_betting_matches_the_reference(row):
    for bound, name in ((stats.lower_bound, "lower"), (stats.upper_bound, "upper")):
        assert bound(row["heads"], row["t"], alpha=row["alpha"], method="betting") == close(
            row[name]
        )


@pytest.mark.parametrize("row", reference("bounded_mean"))
def test_the_bounded_mean_matches_the_reference(row):
    scores = np.repeat(row["values"], row["counts"])
    assert stats.mean_lower_bound(scores, alpha=row["alpha"]) == close(row["lower"])
    assert stats.mean_upper_bound(1 - scores, alpha=row["alpha"]) == close(1 - row["lower"])


def crossing(looks, thresholds, p):
    """The probability of ever reaching a threshold, with no mass dropped."""
    mass, crossed = np.ones(1), 0.0
    for draws, threshold in zip(np.diff([0, *looks]), thresholds, strict=True):
        mass = np.convolve(mass, binom.pmf(np.arange(draws + 1), draws, p))
        mass, crossed = mass[:threshold], crossed + mass[threshold:].sum()
    return crossed


@pytest.mark.parametrize("row", reference("spending"))
def test_spending_matches_the_reference(row):
    looks, p = row["looks"], row["p0"]
    yes, no = stats.spending_thresholds(looks, p, alpha=row["alpha"])
    assert (yes.tolist(), no.tolist()) == (row["yes_at"], row["no_at"])
    assert crossing(looks, yes, p) == close(row["size_yes"])
    assert crossing(looks, looks - no, 1 - p) == close(row["size_no"])


@pytest.mark.parametrize("alpha", [0.3, 1e-9, 1e-30])
def test_spending_keeps_to_tiny_levels(alpha):
    looks = [10, 500, 2_000, 10_000]
    yes, _ = stats.spending_thresholds(looks, 0.7, alpha=alpha)
    assert crossing(looks, yes, 0.7) <= alpha < crossing(looks, yes - [0, 0, 0, 1], 0.7)


def test_binomial_masses_keep_their_digits_at_the_largest_size():
    mass, first = _sequential._binomial_masses(10**8, 0.84, 1e-19)
    expected = binom.pmf(first + np.arange(0, len(mass), 100), 10**8, 0.84)
    np.testing.assert_allclose(mass[::100], expected, rtol=1e-8)


@pytest.mark.parametrize("n", [1, 7, 60])
def test_clopper_pearson_errs_at_most_alpha_on_each_side(n):
    k = np.arange(n + 1)
    lower, upper = stats.lower_bound(k, n, alpha=0.05), stats.upper_bound(k, n, alpha=0.05)
    p = np.clip([0, 1, 0.5, *(lower - 1e-10), *(upper + 1e-10)], 0, 1)[:, None]
    for missed in (lower > p, upper < p):
        assert 0.0499 < (binom.pmf(k, n, p) * missed).sum(axis=1).max() <= 0.05


def test_the_randomized_bound_errs_exactly_alpha():
    k, p = np.arange(13), np.array([1e-3, 0.2, 0.5, 0.77, 0.999])[:, None]
    low, high = np.zeros((5, 13)), np.ones((5, 13))
    for _ in range(40):  # The share of w for which each count misses.
        w = (low + high) / 2
        missed = stats.lower_bound(k, 12, alpha=0.05, method=RANDOMIZED, w=w) > p
        low, high = np.where(missed, w, low), np.where(missed, high, w)
    assert (binom.pmf(k, 12, p) * low).sum(axis=1) == close([0.05] * 5)


def test_a_fresh_uniform_never_gives_certainty():
    bounds = stats.lower_bound([20] * 500, 20, alpha=0.2, method=RANDOMIZED)
    assert len(np.unique(bounds)) > 1
    assert stats.lower_bound(20, 20, alpha=0.2) <= bounds.min()
    assert bounds.max() <= 0.2 ** (1 / 40) + 1e-12


def extreme_counts():
    rng = np.random.default_rng(0)
    n = (10 ** rng.uniform(0, 9, 600)).astype(int)
    k = np.ceil(n ** rng.random(600)).astype(int).clip(1, n)
    k[::2] = (n + 1 - k)[::2]
    return k, n, 10 ** rng.uniform(-30, -0.05, 600)


def test_extreme_counts_solve_the_clopper_pearson_equation():
    k, n, alpha = extreme_counts()
    tail = binom.sf(k - 1, n, stats.lower_bound(k, n, alpha=alpha))
    np.testing.assert_allclose(tail, alpha, rtol=1e-6)


def test_extreme_counts_solve_the_betting_equation():
    k, n, alpha = extreme_counts()
    p = stats.lower_bound(k, n, alpha=alpha, method="betting")
    wealth = betaln(k + 0.5, n - k + 0.5) - np.log(np.pi) - k * np.log(p) - (n - k) * np.log1p(-p)
    assert (p < k / n).all()
    np.testing.assert_allclose(wealth, -np.log(alpha), atol=1e-5)


@pytest.mark.parametrize("alpha", [0.9, 1e-3, 1e-30])
@pytest.mark.parametrize("size", [1, 3, 400])
def test_the_bounded_mean_solves_its_equation(size, alpha):
    rng = np.random.default_rng(size)
    samples = np.array([rng.beta(a, b, size) for a, b in [(0.05, 1), (1, 1), (90, 1), (1, 90)]])
    samples[:2, 1:2] = 0
    bets = 2.0 ** (-np.arange(20) / 2)[:, None]

    def excess(log_mean, y):
        with np.errstate(divide="ignore"):
            logs = np.log(1 - bets + bets * y / np.exp(log_mean))
        return logsumexp(logs.sum(axis=1)) + np.log(alpha / 20)

    expected = [np.exp(brentq(excess, -400, 0, args=(y,), xtol=1e-13)) for y in samples]
    assert stats.mean_lower_bound(samples, alpha=alpha) == pytest.approx(expected, rel=1e-8, abs=0)


@pytest.mark.parametrize("method", ["clopper-pearson", "betting"])
def test_bounds_broadcast_and_grow_with_the_count(method):
    k, alpha = np.arange(301), [[0.1], [1e-6]]
    lower = stats.lower_bound(k, 300, alpha=alpha, method=method)
    upper = stats.upper_bound(k.tolist(), 3e2, alpha=alpha, method=method)
    assert (np.diff(lower) > 0).all()
    np.testing.assert_allclose(upper, 1 - lower[:, ::-1], atol=1e-15)
    single = stats.lower_bound(17, 300, alpha=1e-6, method=method)
    assert isinstance(single, float)
    assert single == close(lower[1, 17])
    assert stats.lower_bound(0, 0, alpha=0.1, method=method) == 0
    assert stats.upper_bound(0, 0, alpha=0.1, method=method) == 1
    assert stats.lower_bound([], 5, alpha=0.1, method=method).shape == (0,)


def test_radii():
    assert stats.certified_radius(ndtr(1.5), ndtr(-0.5)) == close(1.0)
    assert stats.certified_radius([0.4, 0.5, 0, 1, 0], [0.6, 0.5, 0, 1, 1]).tolist() == [0] * 5
    assert 8 < stats.certified_radius(1, 0) < 9


def test_only_the_multiclass_bound_certifies_a_minority_class():
    def radius(**options):
        return stats.certified_radius(*stats.top_class_bounds([450, 280, 270], **options))

    assert radius(alpha=0.001, bound="binary") == 0 < radius(alpha=0.001)


def test_top_class_bounds_hold_at_a_three_way_tie():
    counts = compositions(60, 3)
    top, rival = stats.top_class_bounds(counts, alpha=0.05)
    chance = binom.pmf(counts[:, 0], 60, 1 / 3) * binom.pmf(counts[:, 1], 60 - counts[:, 0], 0.5)
    assert 0 < chance[(top > 1 / 3) | (rival < 1 / 3)].sum() <= 0.05


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: stats.lower_bound(6, 5, alpha=0.1), "at most trials, got 6 of 5"),
        (lambda: stats.lower_bound(-1, 5, alpha=0.1), "successes must be whole"),
        (lambda: stats.upper_bound(1, 5.5, alpha=0.1), "trials must be whole"),
        (lambda: stats.lower_bound(np.nan, 5, alpha=0.1), "got nan"),
        (lambda: stats.lower_bound("1", 5, alpha=0.1), "must be a real number"),
        (lambda: stats.lower_bound(1, 5, alpha=0), "alpha must be"),
        (lambda: stats.lower_bound(1, 5, alpha=0.1, w=0.5), "leave w out"),
        (lambda: stats.lower_bound(1, 5, alpha=0.1, method=RANDOMIZED, w=2), "w must be from 0"),
        (lambda: stats.lower_bound(1, 5, alpha=0.1, method="wald"), "must be one of"),
        (lambda: stats.lower_bound(1, 5, alpha=0.1, method="spending"), "spending_thresholds"),
        (lambda: stats.upper_bound(1, 5, alpha=0.1, method="union-bound"), "which look"),
        (lambda: stats.mean_lower_bound([0.5, 1.2], alpha=0.1), "from 0 to 1, got 1.2"),
        (lambda: stats.mean_upper_bound([], alpha=0.1), "nonempty"),
        (lambda: stats.certified_radius(np.nan, 0.1), "p_top_lower must be"),
        (lambda: stats.top_class_bounds([5], alpha=0.1), "at least two classes"),
        (lambda: stats.top_class_bounds([5, 5], trials=9, alpha=0.1), "at least the sum"),
        (lambda: stats.spending_thresholds([5, 5], 0.5, alpha=0.1), "must increase"),
        (lambda: stats.spending_thresholds([10**9], 0.5, alpha=0.1), "at most 100,000,000"),
        (lambda: stats.spending_thresholds([5], 1, alpha=0.1), "p must be"),
    ],
)
def test_bad_arguments_are_named(call, message):
    with pytest.raises((TypeError, ValueError), match=message):
        call()


def test_docstring_examples():
    failed, attempted = doctest.testmod(_bounds)
    assert attempted > failed == 0


def test_importing_loads_no_heavy_scipy_module():
    code = (
        "import sys, qiskit_smoothcert.stats._procedure, qiskit_smoothcert.stats._over_rotation;"
        "sys.exit('scipy.stats' in sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0
