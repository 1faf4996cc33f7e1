"""Error probabilities of whole procedures, summed exactly."""

import numpy as np
import pytest
from scipy.special import ndtr, ndtri

from qiskit_smoothcert.stats import _clopper_pearson, _sequential, _stopping
from qiskit_smoothcert.stats._procedure import Procedure
from tests.stats.exact import Endings, compositions

ALPHA, TARGET = 0.05, 0.4
NEEDED = ndtr(TARGET)
REQUESTS = {
    "fixed": {},
    "fixed binary": {"bound": "binary"},
    "fixed multiclass": {"bound": "multiclass"},
    "spending": {"target_radius": TARGET},
    "spending near a tie": {"target_radius": 1e-3},
    "spending queued": {"target_radius": TARGET, "queued": True},
    "betting": {"method": "betting"},
    "betting target": {"method": "betting", "target_radius": TARGET},
    "betting binary": {"method": "betting", "target_radius": TARGET, "bound": "binary"},
    "precision": {"precision": 0.9},
    "union target": {"method": "union-bound", "target_radius": TARGET},
    "union queued": {"method": "union-bound", "precision": 0.9, "queued": True},
}
# Classes, whether each draw votes, and as many draws as can be summed quickly.
SHAPES = [(2, True, 250), (2, False, 45), (3, True, 45), (3, False, 26), (4, True, 26)]


def choose(classes, exhaustive, draws, **request):
    return Procedure.choose(
        num_classes=classes, exhaustive=exhaustive, num_samples=draws, alpha=ALPHA, **request
    )


def distributions(endings):
    """A grid with ties, 0 and 1, and the hardest points: just under the bounds that occur."""
    kinds = endings.counts.shape[1]
    steps = {2: 40, 3: 12, 4: 6}[kinds]
    grid = list(compositions(steps, kinds) / steps)
    bounds = np.unique(endings.top[endings.radius > 0])
    for top in [*bounds[:: len(bounds) // 40 + 1], NEEDED, 0.5 + 2e-10]:
        top -= 1e-10
        grid.append([top, *[(1 - top) / (kinds - 1)] * (kinds - 1)])
        grid.append([top, 1 - top, *[0] * (kinds - 2)])
        grid.append([top, *[0] * (kinds - 2), 1 - top])
    return np.array(grid)


def worst_false_certificate(procedure):
    endings = Endings(procedure)
    return max(endings.false_certificate(p) for p in distributions(endings))


def true_radius(procedure, p):
    second, first = np.clip(np.sort(p[: procedure.num_classes])[-2:], 1e-300, 1 - 1e-16)
    return ndtri(first) if procedure.bound == "binary" else (ndtri(first) - ndtri(second)) / 2


def worst_false_refutation(procedure, endings):
    kinds, above = endings.counts.shape[1], ndtr(procedure.target_radius) + 1e-10
    edge = [above, 1 - above, *[0] * (kinds - 2)]
    grid = [*distributions(endings), np.array(edge)]
    robust = [p for p in grid if true_radius(procedure, p) >= procedure.target_radius]
    return max(endings.share(p, "refuted") for p in robust)


@pytest.mark.parametrize("shape", SHAPES, ids=str)
@pytest.mark.parametrize("name", REQUESTS)
def test_errors_are_at_most_alpha(name, shape):
    procedure = choose(*shape, **REQUESTS[name])
    endings = Endings(procedure)
    assert 0 < max(endings.false_certificate(p) for p in distributions(endings)) <= ALPHA
    assert endings.share(np.eye(endings.counts.shape[1])[1], "certified") == pytest.approx(1)
    if procedure.target_radius:
        assert worst_false_refutation(procedure, endings) <= ALPHA


@pytest.mark.parametrize("shape", SHAPES, ids=str)
def test_predictions_are_wrong_with_probability_at_most_alpha(shape):
    classes, exhaustive, draws = shape
    endings = Endings(
        Procedure.for_prediction(
            num_classes=classes, exhaustive=exhaustive, num_samples=draws, alpha=ALPHA
        )
    )
    assert 0 < max(endings.false_certificate(p) for p in distributions(endings)) <= ALPHA


@pytest.mark.parametrize("shape", [(2, True, 40), (2, False, 14), (3, True, 14)], ids=str)
def test_the_randomized_method_errs_at_most_alpha(shape):
    procedure = choose(*shape, method="randomized-clopper-pearson")
    # The error falls as w grows, so the left end of each step bounds its integral from above.
    steps = [Endings(procedure, w=w) for w in np.arange(40) / 40]
    errors = np.array(
        [[step.false_certificate(p) for step in steps] for p in distributions(steps[20])[::3]]
    )
    assert (np.diff(errors, axis=1) <= 1e-15).all()
    assert worst_false_certificate(choose(*shape)) < errors.mean(axis=1).max() <= ALPHA


def test_spending_uses_most_of_alpha():
    procedure = choose(2, True, 400, target_radius=1.5)
    endings, needed = Endings(procedure), ndtr(1.5)
    assert 0.7 * ALPHA < endings.false_certificate([needed - 1e-10, 1e-10 + 1 - needed]) <= ALPHA
    assert 0.7 * ALPHA < worst_false_refutation(procedure, endings) <= ALPHA


def test_giving_up_is_undecided():
    procedure = Procedure.choose(num_classes=2, num_samples=800, alpha=1e-3, target_radius=TARGET)
    endings = Endings(procedure)
    gave_up = (endings.status == "undecided") & (endings.counts.sum(axis=1) < 800)
    assert endings.chance([NEEDED, 1 - NEEDED])[gave_up].sum() > 0.5
    assert worst_false_refutation(procedure, endings) <= 1e-3
    promising = procedure.give_up_below
    assert endings.chance([promising, 1 - promising])[gave_up].sum() <= 0.01


def mean_errors(**request):
    """Return the worst errors of the averaging rule, over three kinds of score on its grid."""
    procedure = Procedure.choose(num_samples=40, alpha=0.3, rule="mean", **request)
    scores = np.array([[1, 0, 0], [0.125, 0.75, 0.125], [0, 0.5, 0.5]])[:, : procedure.num_classes]
    rng = np.random.default_rng(0)
    kinds = np.array([procedure.tally(row.argmax()[None], row[None], rng) for row in scores])
    endings, grid = Endings(procedure, kinds), compositions(15, 3) / 15
    robust = [p for p in grid if true_radius(procedure, p @ scores) >= TARGET]
    return (
        max(endings.false_certificate(p, p @ scores) for p in grid),
        max(endings.share(p, "refuted") for p in robust),
    )


@pytest.mark.parametrize("classes", [2, 3])
@pytest.mark.parametrize("goal", [{}, {"target_radius": TARGET}, {"precision": 0.8}], ids=str)
def test_the_averaging_rule_errs_at_most_alpha(classes, goal):
    false_certificate, false_refutation = mean_errors(num_classes=classes, **goal)
    assert 0 < false_certificate <= 0.3
    assert false_refutation <= 0.3


class TestShortcutsAreCaught:
    """The same sums expose each tempting shortcut, so passing them means something."""

    @pytest.fixture(autouse=True)
    def _fresh_tables(self):
        _stopping.cached_stopping_rule.cache_clear()
        yield
        _stopping.cached_stopping_rule.cache_clear()

    def test_bounding_the_winner_as_if_it_were_known(self, monkeypatch):
        monkeypatch.setattr(_clopper_pearson, "lower_selected", _clopper_pearson.lower)
        assert worst_false_certificate(choose(2, True, 250)) > 1.7 * ALPHA

    def test_spending_as_if_the_winner_were_known(self, monkeypatch):
        monkeypatch.setattr(_sequential, "selected_thresholds", _sequential.upper_thresholds)
        assert worst_false_certificate(choose(2, True, 250, target_radius=1e-3)) > 1.7 * ALPHA

    def test_repeating_clopper_pearson(self, monkeypatch):
        monkeypatch.setattr(_sequential, "betting_lower", _clopper_pearson.lower)
        procedure = choose(2, True, 250, method="betting", target_radius=TARGET)
        assert worst_false_certificate(procedure) > 2 * ALPHA
        assert worst_false_refutation(procedure, Endings(procedure)) > 2 * ALPHA

    def test_calling_it_refuted_to_give_up(self, monkeypatch):
        def refuted(stopping_rule, look, totals):
            return totals.max(axis=1) <= stopping_rule.quit_at[look]

        monkeypatch.setattr(_stopping.Spending, "refuted", refuted)
        procedure = choose(2, True, 400, target_radius=TARGET)
        assert worst_false_refutation(procedure, Endings(procedure)) > 10 * ALPHA

    def test_taking_the_sample_mean_for_a_bound(self, monkeypatch):
        def lower(values, counts, *_):
            return 0.99 * (counts @ values) / counts.sum(axis=-1)

        monkeypatch.setattr(_sequential, "mean_lower", lower)
        assert mean_errors(num_classes=2, target_radius=TARGET)[0] > 0.3
