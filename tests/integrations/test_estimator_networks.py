"""`SmoothedEstimator` inside qiskit-machine-learning, which is not changed for it."""

import numpy as np
import pytest
from qiskit import QuantumCircuit
from qiskit.circuit import Parameter
from qiskit.circuit.library import real_amplitudes, z_feature_map
from qiskit.primitives import StatevectorEstimator
from qiskit.quantum_info import SparsePauliOp
from qiskit_machine_learning.algorithms import VQR
from qiskit_machine_learning.neural_networks import EstimatorQNN
from qiskit_machine_learning.optimizers import L_BFGS_B

from qiskit_smoothcert import SmoothedEstimator
from qiskit_smoothcert.integrations import SmoothedGradient


def rotation(name):
    circuit = QuantumCircuit(1)
    circuit.ry(Parameter(name), 0)
    return circuit


def test_a_network_has_the_values_and_gradients_of_the_exact_one():
    features, ansatz = z_feature_map(2, reps=1), real_amplitudes(2, reps=1)
    X, weights = np.random.default_rng(0).random((3, 2)), [0.3, -0.8, 1.1, 0.4]
    smoothed, plain = (
        EstimatorQNN(
            circuit=features.compose(ansatz),
            observables=[SparsePauliOp("ZZ"), SparsePauliOp("IX")],
            input_params=features.parameters,
            weight_params=ansatz.parameters,
            input_gradients=True,
            estimator=estimator,
            default_precision=0.0,
        )
        for estimator in (SmoothedEstimator(0.01, num_samples=200, seed=0), StatevectorEstimator())
    )
    assert smoothed.forward(X, weights) == pytest.approx(plain.forward(X, weights), abs=0.01)
    for ours, theirs in zip(smoothed.backward(X, weights), plain.backward(X, weights), strict=True):
        assert ours == pytest.approx(theirs, abs=0.01)


def test_the_weights_of_a_network_can_be_smoothed_alone():
    circuit = rotation("x").compose(rotation("w"))
    w, x = circuit.parameters
    estimator = SmoothedEstimator(0.3, parameters="weights", num_samples=1000, seed=0)
    network = {
        "circuit": circuit,
        "input_params": [x],
        "weight_params": [w],
        "estimator": estimator,
    }
    qnn = EstimatorQNN(**network, gradient=SmoothedGradient(estimator))
    # At the top of the cosine the median is that of |noise|, which is 0.6745 sigma.
    assert qnn.forward([0.5], [-0.5]) == pytest.approx(np.cos(0.6745 * 0.3), abs=0.004)
    assert qnn.backward([0.5], [1.0])[1] == pytest.approx(-np.sin(1.5), abs=0.005)
    with pytest.raises(Exception, match="SmoothedGradient"):
        EstimatorQNN(**network).backward([0.5], [1.0])


def test_a_regressor_learns_through_it():
    X = np.linspace(-2, 2, 12)[:, None]
    regressor = VQR(
        feature_map=rotation("x"),
        ansatz=rotation("w"),
        estimator=SmoothedEstimator(0.02, num_samples=100, seed=0),
        optimizer=L_BFGS_B(maxiter=6),
        initial_point=np.array([0.0]),
    )
    regressor.fit(X, np.cos(X[:, 0] + 0.8))
    assert regressor.weights == pytest.approx([0.8], abs=0.02)
    assert regressor.score(X, np.cos(X[:, 0] + 0.8)) > 0.999
