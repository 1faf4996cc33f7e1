"""Certificates against truths in closed form."""

import numpy as np
import pytest
from qiskit import QuantumCircuit
from qiskit.circuit import Parameter
from scipy import stats

from qiskit_smoothcert import SmoothedClassifier
from tests.classifiers import ROWS, at_radius, rotation, three_classes, threshold

METHODS = ["clopper-pearson", "randomized-clopper-pearson", "union-bound", "betting"]


@pytest.mark.parametrize("method", METHODS)
def test_radius_is_just_under_the_distance_to_the_boundary(method):
    truth = np.array([-2, -0.5, 1, 1.5])
    data = threshold().certify(at_radius(*truth), num_samples=50_000, method=method).data
    assert data.label.tolist() == [0, 0, 1, 1]
    assert np.all((abs(truth) - 0.12 < data.radius) & (data.radius <= abs(truth)))
    np.testing.assert_array_equal(data.semi_axes, 0.1 * data.radius[:, None])


@pytest.mark.parametrize("method", METHODS)
def test_false_certificates_are_no_more_frequent_than_alpha(method):
    data = (
        threshold().certify(at_radius(*[1] * 2000), num_samples=100, alpha=0.1, method=method).data
    )
    false = np.count_nonzero((data.radius > 1) | (~data.abstained & (data.label == 0)))
    assert stats.binomtest(false, 2000, 0.1, alternative="greater").pvalue > 1e-3
    assert len(np.unique(data.counts, axis=0)) > 10, "equal inputs must get their own draws"


def test_unanimous_votes_give_a_finite_radius():
    data = rotation(np.pi).certify(None, num_samples=1000).data
    assert data.counts.tolist() == [[0, 1000]]
    assert data.radius[0] == pytest.approx(2.46, abs=0.005)


def test_too_few_draws_name_the_least_that_can_certify():
    with pytest.raises(ValueError, match="num_samples=11 or more"):
        rotation(np.pi).certify(None, num_samples=5)
    assert rotation(np.pi).certify(None, num_samples=11).data.radius[0] > 0


@pytest.mark.parametrize(("noise_on", "limit"), [("parameters", 0.1), ("angles", 0.2)])
def test_a_semi_axis_is_in_the_units_of_its_site(noise_on, limit):
    circuit = QuantumCircuit(1)
    circuit.ry(2 * Parameter("t"), 0)
    classifier = SmoothedClassifier(circuit, theta=[np.pi / 4 + 0.1], noise_on=noise_on, seed=0)
    assert 0.9 * limit < classifier.certify(None).data.semi_axes[0, 0] <= limit


def test_the_multiclass_bound_certifies_below_one_half():
    circuit = QuantumCircuit(2)
    circuit.prepare_state(np.sqrt([0.45, 0.28, 0.27, 0]))
    circuit.rz(Parameter("t"), 0)
    classifier = SmoothedClassifier(circuit, theta=[0], shots=1, interpret=lambda b: b % 3, seed=0)
    truth = (stats.norm.ppf(0.45) - stats.norm.ppf(0.28)) / 2
    assert 0 < classifier.certify(None).data.radius[0] <= truth
    assert classifier.certify(None, bound="binary").data.abstained[0]
    assert classifier.predict(None, return_abstained=True) == ([0], [False])


def test_outcomes_of_no_class_stay_among_the_draws():
    circuit = QuantumCircuit(2)
    circuit.ry(Parameter("t"), 1)
    with pytest.raises(ValueError, match="interpret=lambda b: b if b < 2 else None"):
        SmoothedClassifier(circuit, num_classes=2)
    classifier = SmoothedClassifier(
        circuit, theta=[2.5], shots=1, interpret=lambda b: b if b < 2 else None, seed=0
    )
    data = classifier.certify(None, num_samples=2000).data
    assert data.num_samples[0] == 2000
    assert data.counts[0, 1] == 0 < data.counts[0, 0] < 300
    assert data.abstained[0]


def test_the_mean_rule_bounds_the_averaged_probability():
    mean = (1 - np.cos(2.2) * np.exp(-(0.4**2) / 2)) / 2
    data = rotation(2.2, sigma=0.4).certify(None, rule="mean").data
    assert mean - 0.02 < data.p_top_lower[0] <= mean
    assert 0 < data.radius[0] <= stats.norm.ppf(mean)
    with pytest.raises(ValueError, match="observables"):
        rotation(2.2, observables="Z").certify(None, rule="mean")


def test_a_simultaneous_alpha_is_shared_among_all_inputs_of_the_call():
    X = at_radius(1, 2)
    first, _ = threshold().run([(X,), (X,)], alpha=0.04, simultaneous=True).result()
    np.testing.assert_array_equal(first.data.radius, threshold().certify(X, alpha=0.01).data.radius)
    assert (first.metadata["alpha"], first.metadata["simultaneous_inputs"]) == (0.04, 4)


@pytest.mark.parametrize("method", [None, "betting", "union-bound"])
def test_a_target_is_decided_with_few_draws(method):
    data = threshold().certify(at_radius(3, -1.5, 0.3, 1), target_radius=1, method=method).data
    assert data.status.tolist() == ["certified", "certified", "refuted", "undecided"]
    np.testing.assert_array_equal(data.radius >= 1, data.status == "certified")
    np.testing.assert_array_equal(data.counts.sum(axis=1), data.num_samples)
    assert data.num_samples[:3].max() < 1000


def test_decided_inputs_stop_costing(monkeypatch):
    classifier, rows = threshold(), []
    engine = type(classifier._runner.engine)
    score = engine.score
    monkeypatch.setattr(
        engine, "score", lambda e, b, a: rows.append(len(b.offsets)) or score(e, b, a)
    )
    data = classifier.certify(at_radius(3, 0.2, 1.2), target_radius=1).data
    assert sum(rows) == data.num_samples.sum()
    assert data.num_samples[:2].max() < data.num_samples[2] / 10


def test_a_precision_stops_once_the_radius_is_known():
    data = threshold().certify(at_radius(1), precision=0.2, num_samples=100_000).data
    assert 0.8 < data.radius[0] <= 1
    assert data.num_samples[0] < 20_000


def test_early_stopping_with_clopper_pearson_is_refused():
    with pytest.raises(ValueError, match="clopper-pearson"):
        rotation(2.0).certify(None, method="clopper-pearson", target_radius=1)


def test_an_input_has_the_same_draws_however_they_are_cut():
    whole = threshold().certify(at_radius(1, 0.9), num_samples=9000).data
    cut = threshold(draws_per_job=700).certify(at_radius(1, 0.9), num_samples=9000).data
    staged = threshold().certify(at_radius(1, 0.9), num_samples=9000, precision=1e-3).data
    assert whole.counts.tolist() == cut.counts.tolist() == staged.counts.tolist()


def test_predict_broadcasts_errors_against_inputs():
    assert rotation(1.5).predict(None, error=[[-0.5], [0.5]]).tolist() == [0, 1]
    labels = threshold().predict(at_radius(-3, 3), error=[[[-1]], [[0]], [[1]]])
    assert labels.tolist() == [[0, 0], [0, 1], [1, 1]]
    with pytest.raises(ValueError, match="does not broadcast"):
        threshold().predict(at_radius(-3, 3), error=np.zeros((3, 1)))


def test_predict_abstains_only_where_no_winner_is_clear():
    labels, abstained = threshold().predict(at_radius(-2, 0, 0.5), return_abstained=True)
    assert abstained.tolist() == [False, True, False]
    assert labels[[0, 2]].tolist() == [0, 1]


@pytest.mark.parametrize("noise_on", ["parameters", "angles"])
def test_the_worst_error_inside_the_ellipsoid_never_changes_the_prediction(noise_on):
    classifier = three_classes(noise_on=noise_on, sigma=0.08)
    result = classifier.certify(ROWS)
    data, sigma, rng = result.data, classifier.sigma, np.random.default_rng(1)
    checker = classifier.with_options(seed=99)
    worst = []
    for row, label in zip(ROWS, data.label, strict=True):
        # The mean of the noise that loses the vote points at the nearest boundary.
        noise = rng.standard_normal((2000, len(sigma))) * 1.5
        bare = checker.with_options(sigma=0).predict(
            [row] * 2000, error=noise * sigma, num_samples=1
        )
        direction = noise[bare != label].mean(axis=0)
        worst.append(direction / np.linalg.norm(direction) * sigma)
    edge = np.array(worst) * data.radius[:, None]
    certified = ~data.abstained
    assert certified.sum() >= 4
    np.testing.assert_array_equal(result.contains(0.999 * edge), certified)
    options = {"num_samples": 20_000, "return_abstained": True}
    inside, abstained = checker.predict(ROWS, error=0.999 * edge, **options)
    assert np.all((inside == data.label) | abstained | ~certified)
    assert (~abstained).sum() >= 4
    outside, abstained = checker.predict(ROWS, error=2 * edge, **options)
    assert np.any((outside != data.label) & ~abstained), "the directions must be harmful"


def test_noise_that_rounding_would_swallow_is_refused():
    with pytest.raises(ValueError, match="lost in the rounding of t"):
        rotation(1e16, sigma=0.5).certify(None)
    data = rotation(2 + 2e6 * np.pi).certify(None, num_samples=100).data
    assert (data.label[0], data.abstained[0]) == (1, False)
