"""Training for a tolerance, and the weights that it returns."""

import numpy as np
import pytest
from qiskit import QuantumCircuit, transpile
from qiskit.circuit import Parameter, ParameterVector
from qiskit.quantum_info import Operator

from qiskit_smoothcert import SmoothedClassifier
from qiskit_smoothcert._model.noise import Noise
from qiskit_smoothcert._model.periods import smallest_equivalent
from qiskit_smoothcert._model.tolerance import Tolerance
from qiskit_smoothcert.training import SNES
from qiskit_smoothcert.training._objectives import CoverageLoss
from tests.devices import encoded_ansatz

X, Y = np.pi / 2 + np.array([-1.0, -0.8, -0.6, 0.6, 0.8, 1.0]), [0, 0, 0, 1, 1, 1]


def lopsided(**options):
    """The margin is 0.6, so an error of 0.05 in both weights is safe; but sigma must fit them."""
    x, circuit = Parameter("x"), QuantumCircuit(1)
    circuit.ry(x + Parameter("a") + 9 * Parameter("b"), 0)
    return SmoothedClassifier(circuit, input_params=[x], theta=[0.3, 0], seed=0, **options)


@pytest.mark.parametrize("optimizer", ["snes", "gradient"])
def test_sigma_takes_the_shape_that_covers_the_most(optimizer):
    """By Cauchy and Schwarz, the best sigma squared is the tolerance over the slope."""
    classifier = lopsided(sigma=0.03).fit(
        X, Y, tolerance=0.05, optimizer=optimizer, iterations=1000
    )
    assert classifier.sigma[0] / classifier.sigma[1] == pytest.approx(3, rel=0.25)
    assert classifier.certify(X).certified_accuracy(Y, tolerance=0.05) == 1
    uniform = classifier.with_options(sigma=0.05)
    assert uniform.certify(X).certified_accuracy(Y, tolerance=0.05) < 1


@pytest.mark.parametrize("is_cautious", [False, True])
def test_the_slopes_are_those_of_the_loss(is_cautious):
    sigma = np.array([0.2, 0.3])
    loss = CoverageLoss(Tolerance(np.array([[0.1, 0.2]])), Noise(sigma), None, 0.01)
    loss = loss.cautious(np.ones(2)) if is_cautious else loss
    leads, weights = np.random.default_rng(0).normal(0.5, 0.3, (3, 8)), np.array([0.2, 0.5, 0.3])
    found, step = loss.assess(leads, sigma, 1.0, weights), 1e-6
    moved = leads.copy()
    moved[1, 2] += step
    by_lead = (loss.assess(moved, sigma, 1.0, weights).loss - found.loss) / step
    assert by_lead == pytest.approx(found.slopes[1, 2] * weights[1] / 8, rel=1e-3)
    by_sigma = (loss.assess(leads, sigma * [1, 1 + step], 1.0, weights).loss - found.loss) / step
    assert by_sigma == pytest.approx(-found.pull[1], rel=1e-3)


def test_weights_come_back_at_their_smallest_unless_frozen():
    circuit, readout = encoded_ansatz(2, reps=1)
    theta = np.array([7.0, -7.0, 13.0, 20.0])
    classifier = SmoothedClassifier(circuit, theta=theta, seed=0, **readout)
    frozen, still = [False, False, False, True], SNES(eta_theta=1e-9)
    classifier.fit([[0, 0]], [0], tolerance=0.01, iterations=1, frozen=frozen, optimizer=still)
    np.testing.assert_allclose(classifier.theta, theta - 2 * np.pi * np.array([1, -1, 2, 0]))


def test_a_weight_is_reduced_only_by_a_period_of_all_its_gates():
    w, x, circuit = ParameterVector("w", 6), Parameter("x"), QuantumCircuit(2)
    circuit.crx(w[0], 0, 1)
    circuit.ry(w[1] / 3 + x, 0)
    circuit.ry(w[2] * x, 0)
    circuit.rx(w[3].sin(), 1)
    circuit.rz(2 * w[4], 1)
    circuit.ry(3 * w[4], 0)
    circuit.rz(w[5], 1)
    circuit.ry(np.sqrt(2) * w[5], 0)
    theta = np.full(6, 10.0)
    reduced = smallest_equivalent(SmoothedClassifier(circuit, input_params=[x])._model, theta)
    np.testing.assert_allclose((theta - reduced) / np.pi, [4, 6, 0, 0, 4, 0], atol=1e-12)
    before, after = (Operator(circuit.assign_parameters([*t, 0.37])) for t in (theta, reduced))
    assert before.equiv(after)


@pytest.mark.parametrize("optimizer", ["snes", "gradient"])
def test_calibration_sites_train_within_a_devices_limits_and_resume(optimizer, tmp_path):
    circuit, readout = encoded_ansatz(2, reps=1)
    native = transpile(circuit, basis_gates=["rz", "sx", "x", "cz"], seed_transpiler=0)
    features = np.column_stack([X, np.zeros(6)])

    def fitted(**options):
        classifier = SmoothedClassifier(native, noise_on="calibration", shots=64, seed=0, **readout)
        settings = {"tolerance": 0.02, "optimizer": optimizer, "iterations": 150} | options
        return classifier.fit(features, Y, **settings)

    def interrupt(record):
        if record["iteration"] == 70:
            raise KeyboardInterrupt

    whole, checkpoint = fitted(), tmp_path / "fit.json"
    assert (whole.sigma[:3] <= [np.log(2) / 8, np.log(2) / 8, np.pi / 16]).all()
    assert whole.certify(features, tolerance=0.02).certified_accuracy(Y, tolerance=0.02) == 1
    with pytest.raises(KeyboardInterrupt):
        fitted(checkpoint=checkpoint, callback=interrupt)
    with pytest.raises(ValueError, match="tolerance"):
        fitted(checkpoint=checkpoint, tolerance=0.03)
    resumed = fitted(checkpoint=checkpoint)
    np.testing.assert_array_equal(resumed.theta, whole.theta)
    np.testing.assert_array_equal(resumed.sigma, whole.sigma)


def test_a_devices_idle_qubits_do_not_change_a_fit_of_calibration_sites():
    def fitted(width):
        x, circuit = Parameter("x"), QuantumCircuit(width, 1)
        circuit.ry(x + Parameter("w"), 0)
        circuit.measure(0, 0)
        native = transpile(circuit, basis_gates=["rz", "sx"])
        classifier = SmoothedClassifier(native, input_params=[x], noise_on="calibration", seed=0)
        return classifier.fit(np.tile(X, 6), Y * 6, optimizer="gradient", iterations=5)

    np.testing.assert_array_equal(fitted(40).theta, fitted(1).theta)
