"""The search for errors, and its use against our own certificates."""

from dataclasses import replace

import numpy as np
import pytest
from qiskit import QuantumCircuit
from qiskit.circuit import Parameter, ParameterVector
from qiskit.primitives import StatevectorSampler
from qiskit.quantum_info import Statevector

from qiskit_smoothcert import Certificates, SmoothedClassifier
from qiskit_smoothcert._methods import search
from tests.classifiers import ROWS, at_radius, rotation, three_classes, threshold
from tests.methods import faulty


def tight(noise_on):
    """All sites turn one qubit about one axis, so a corner of the box meets a flat boundary."""
    circuit, x = QuantumCircuit(1), Parameter("x")
    if noise_on in ("parameters", "angles"):
        for weight in ParameterVector("w", 3):
            circuit.ry(x / 3 + weight, 0)
        return SmoothedClassifier(
            circuit, input_params=[x], theta=[0] * 3, noise_on=noise_on, seed=0
        ), at_radius(-3, 2.5, 4)
    circuit.sx(0)
    circuit.x(0)
    states = [Statevector([np.cos(a / 2), -1j * np.sin(a / 2)]) for a in (-0.3, 0.25, 0.35)]
    sigma = 0.1 if noise_on == "pulses" else 0.03
    return SmoothedClassifier(circuit, noise_on=noise_on, sigma=sigma, seed=0), states


def flips_inside(certificates, found):
    return (
        found.found & (found.label == certificates.data.label) & certificates.contains(found.error)
    )


@pytest.mark.parametrize("noise_on", faulty.NOISE_ON)
def test_no_error_inside_a_certificate_changes_the_answer(noise_on):
    attacked = 0
    for seed, readout in enumerate(["four classes", "one observable"]):
        _, clf = faulty.random_case(noise_on, readout, seed)
        x = np.random.default_rng(seed).uniform(-3, 3, (3, 1))
        certificates, found = clf.certify(x, num_samples=4000), clf.find_error(x, smoothed=True)
        attacked += (found.found & ~certificates.data.abstained).sum()
        assert not flips_inside(certificates, found).any()
    assert attacked >= 3


@pytest.mark.parametrize("noise_on", faulty.NOISE_ON)
def test_a_radius_that_is_doubled_is_caught(noise_on):
    clf, X = tight(noise_on)
    certificates, found = clf.certify(X), clf.find_error(X, smoothed=True)
    assert not flips_inside(certificates, found).any()
    record = certificates._record
    doubled = replace(record.decision, radius=2 * record.decision.radius)
    assert flips_inside(Certificates(replace(record, decision=doubled)), found).all()


def test_the_bare_search_finds_a_known_boundary():
    clf, X = tight("parameters")
    found = clf.find_error(X)
    np.testing.assert_allclose(found.error, np.tile((np.pi / 2 - X) / 3, 3), rtol=1e-4)
    assert (found.label.tolist(), found.new_label.tolist()) == ([0, 1, 1], [1, 0, 0])
    # At the top of a wave there is no slope to follow, and a scaled weight has a finer one.
    assert rotation(0.0).find_error(None).size == pytest.approx(np.pi / 2, rel=1e-4)
    circuit = QuantumCircuit(1)
    circuit.ry(300 * Parameter("w"), 0)
    found = SmoothedClassifier(circuit, theta=[1 / 300], seed=0).find_error(None)
    assert found.size == pytest.approx((np.pi / 2 - 1) / 300, rel=1e-4)


@pytest.mark.parametrize("noise_on", faulty.NOISE_ON)
def test_qiskit_agrees_that_each_error_changes_the_answer(noise_on):
    circuit, clf = faulty.random_case(noise_on, "four classes", 7)
    x = np.array([-2.0, 0.4, 1.1])
    found = clf.find_error(x[:, None])
    errors = faulty.as_tolerance(clf, found.error)
    np.testing.assert_allclose(found.size, np.abs(errors).max(axis=1))
    for index, error in enumerate(errors):
        before, after = (
            faulty.true_scores(circuit, clf, "four classes", x[index], share * error).argmax()
            for share in (0.99, 1)
        )
        assert found.label[index] == before != after == found.new_label[index]


def test_it_is_as_good_as_a_fine_grid():
    grid = np.stack(np.meshgrid(*[np.linspace(-1, 1, 31)] * 2), axis=-1).reshape(-1, 1, 2)
    for seed, readout in enumerate(faulty.READOUTS):
        _, clf = faulty.random_case("parameters", readout, seed)
        x = np.random.default_rng(seed).uniform(-3, 3, (4, 1))
        found = clf.find_error(x)
        smaller = clf.probabilities(x, error=0.97 * grid * found.size[:, None])
        assert (smaller.argmax(axis=-1) == found.label).all()


@pytest.mark.parametrize(("shots", "rule"), [(None, "votes"), (5, "votes"), (None, "mean")])
def test_fresh_draws_confirm_a_smoothed_error(shots, rule):
    clf = three_classes(shots=shots)
    found = clf.find_error(ROWS, smoothed=True, rule=rule)
    assert found.found.sum() >= 4
    other, X = clf.with_options(seed=1), ROWS[found.found]
    for error, expected in [(0, found.label), (found.error[found.found], found.new_label)]:
        labels = other.predict(X, error=error, rule=rule, num_samples=20_000)
        np.testing.assert_array_equal(labels, expected[found.found])


def test_a_guess_that_changes_nothing_is_never_reported(monkeypatch):
    monkeypatch.setattr(search._Descent, "perform", lambda *_: np.array([[0.1, -0.1, 0]]))
    clf, X = tight("parameters")
    for smoothed in (False, True):
        assert not clf.find_error(X, smoothed).found.any()


def test_not_found_is_not_shown_as_safe():
    clf = threshold()
    found = clf.find_error([[0.2], [1.5]], max_size=0.5)
    assert found.found.tolist() == [False, True]
    assert np.isnan(found.size[0])
    assert not found.error[0].any()
    assert "none was found up to a size of 0.5. That does not show" in repr(found)
    unclear = clf.find_error([[np.pi / 2]], smoothed=True)
    assert not unclear.found.any()
    assert "were not searched" in repr(unclear)


def test_an_inputs_error_does_not_depend_on_its_neighbours_or_the_batches():
    together = three_classes().find_error(ROWS[:4].reshape(2, 2, 3))
    alone = three_classes(draws_per_job=7).find_error(ROWS[3])
    np.testing.assert_allclose(alone.error[0], together.error[1, 1], rtol=1e-6)


def test_bad_requests_are_refused():
    with pytest.raises(ValueError, match=r"with_options\(sampler=None\)"):
        threshold(sampler=StatevectorSampler()).find_error([[0]])
    with pytest.raises(ValueError, match="max_size must be above 0"):
        threshold().find_error([[0]], max_size=0)
    with pytest.raises(ValueError, match="error has 2 entries"):
        threshold().probabilities([[0]], error=[0.1, 0.2])


def test_a_nonlinear_angle_is_searched_within_its_domain():
    circuit = QuantumCircuit(1)
    circuit.ry(Parameter("w").log(), 0)
    clf = SmoothedClassifier(circuit, theta=[1.5], seed=0)
    with pytest.raises(ValueError, match="lower max_size"):
        clf.find_error(None)
    assert clf.find_error(None, max_size=1.4).size == pytest.approx(1.5 - np.exp(-np.pi / 2))


def test_a_head_is_searched_through_but_has_no_bare_bound():
    clf = threshold(head=lambda p: np.column_stack([p[:, 0] ** 2, p[:, 1] * 9 / 4, 0 * p[:, 0]]))
    boundary = np.pi / 3  # There p0 = 3 / 4, so that the first two scores are equal.
    assert clf.find_error([[0.5]]).size == pytest.approx(boundary - 0.5, rel=1e-4)
    assert 0 < clf.find_error([[0.5]], smoothed=True).size - (boundary - 0.5) < 0.05
    for call in (clf.certify_bare, lambda X: clf.plan(X, bare=True)):
        with pytest.raises(ValueError, match="has a head"):
            call([[0.5]])


@pytest.mark.parametrize("smoothed", [False, True])
def test_idle_sites_are_not_tried_and_change_no_find(smoothed):
    def find(width):
        circuit, weights = QuantumCircuit(width, 1), ParameterVector("w", width)
        for qubit, weight in enumerate(weights):
            circuit.ry(weight, width - 1 - qubit)
        circuit.measure(0, 0)
        clf = SmoothedClassifier(circuit, theta=[1.0] * width, sigma=0.05, seed=0)
        return clf.find_error(None, smoothed, num_samples=200)

    narrow, wide = find(1), find(30)
    assert not wide.error[..., :-1].any()
    assert wide.size == pytest.approx(np.pi / 2 - 1, abs=0.05 if smoothed else 1e-4)
    assert smoothed or wide.size == narrow.size


@pytest.mark.parametrize("unit", [1e-3, 1e3])
def test_the_search_reaches_as_far_in_any_unit_of_a_feature(unit):
    circuit, x = QuantumCircuit(1), Parameter("x")
    circuit.ry(x / unit, 0)
    clf = SmoothedClassifier(circuit, input_params=[x], noise_on="inputs", seed=0)
    found = clf.find_error([[0.5 * unit]])
    assert found.metadata["max_size"] == pytest.approx(np.pi * unit)
    assert found.size == pytest.approx((np.pi / 2 - 0.5) * unit, rel=0.02)
