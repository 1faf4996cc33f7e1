"""Imports from the real qiskit-machine-learning, checked against its own outputs."""

import numpy as np
import pytest
from qiskit import ClassicalRegister, generate_preset_pass_manager
from qiskit.circuit.library import real_amplitudes, zz_feature_map
from qiskit.quantum_info import SparsePauliOp
from qiskit_machine_learning.algorithms import VQC, NeuralNetworkClassifier, NeuralNetworkRegressor
from qiskit_machine_learning.neural_networks import EstimatorQNN, SamplerQNN
from qiskit_machine_learning.optimizers import OptimizerResult

from qiskit_smoothcert.integrations import from_machine_learning

X = np.random.default_rng(0).uniform(0, 3, (6, 2))
WEIGHTS = np.array([0.3, 1.2, 2.6, -0.8])
FEATURE_MAP, ANSATZ = zz_feature_map(2, reps=1), real_amplitudes(2, reps=1)
CIRCUIT = FEATURE_MAP.compose(ANSATZ)
# Reversed, since the order of a network's weights need not be that of circuit.parameters.
ROLES = {"input_params": FEATURE_MAP.parameters, "weight_params": list(ANSATZ.parameters)[::-1]}
PASS_MANAGER = generate_preset_pass_manager(
    1, basis_gates=["rz", "sx", "cx"], coupling_map=[[0, 1], [1, 2], [2, 1]], initial_layout=[2, 1]
)

pytestmark = pytest.mark.filterwarnings("error:SamplerQNN|NeuralNetworkClassifier|no outcome")


def fixed_weights(fun, x0, jac=None, bounds=None):
    result = OptimizerResult()
    result.x = WEIGHTS
    return result


def vqc(**options):
    return VQC(feature_map=FEATURE_MAP, ansatz=ANSATZ, optimizer=fixed_weights, **options)


def assert_same_predictions(model):
    bare = from_machine_learning(model, sigma=1e-6, seed=0)
    np.testing.assert_array_equal(bare.predict(X), np.squeeze(model.predict(X)))


@pytest.mark.parametrize(
    "y", [np.array(["c", "a", "b"] * 2), np.array([7, 3, 5] * 2), np.eye(3)[[0, 1, 2] * 2]]
)
def test_a_vqc_keeps_its_weights_and_labels(y):
    model = vqc(output_shape=3).fit(X, y)
    np.testing.assert_allclose(
        from_machine_learning(model).probabilities(X), model.predict_proba(X), atol=1e-6
    )
    assert_same_predictions(model)


def test_a_classifier_with_one_observable_decides_by_sign():
    network = EstimatorQNN(circuit=CIRCUIT, default_precision=0, **ROLES)
    model = NeuralNetworkClassifier(network, optimizer=fixed_weights)
    assert_same_predictions(model.fit(X, np.array([-1, 1] * 3)))


def test_a_classifier_on_a_sampler_network_keeps_text_labels():
    network = SamplerQNN(circuit=CIRCUIT, interpret=lambda b: b // 2, output_shape=2, **ROLES)
    model = NeuralNetworkClassifier(network, optimizer=fixed_weights)
    assert_same_predictions(model.fit(X, np.array(["no", "yes"] * 3)))


def measured_after_transpiling():
    circuit = PASS_MANAGER.run(CIRCUIT)
    circuit.measure_all()
    return SamplerQNN(circuit=circuit, **ROLES)


NETWORKS = {
    "outcomes": lambda: SamplerQNN(circuit=CIRCUIT, **ROLES),
    "tuples": lambda: SamplerQNN(
        circuit=CIRCUIT, interpret=lambda b: (b % 2, b // 2), output_shape=(2, 2), **ROLES
    ),
    "transpiled": lambda: SamplerQNN(circuit=CIRCUIT, pass_manager=PASS_MANAGER, **ROLES),
    "measured after transpiling": measured_after_transpiling,
    "observables": lambda: EstimatorQNN(
        circuit=CIRCUIT,
        observables=[SparsePauliOp("ZX"), SparsePauliOp("IZ")],
        default_precision=0,
        **ROLES,
    ),
}


@pytest.mark.parametrize("name", NETWORKS)
def test_a_bare_network_gives_the_same_outputs(name):
    network = NETWORKS[name]()
    ours = from_machine_learning(network, weights=WEIGHTS).probabilities(X)
    np.testing.assert_allclose(ours, network.forward(X, WEIGHTS).reshape(6, -1), atol=1e-6)


def test_it_warns_of_a_class_that_is_never_predicted():
    model = vqc().fit(X, np.array(["a", "b", "c"] * 2))
    with pytest.warns(UserWarning, match=r"class 2 \('c'\).*output_shape=3"):
        assert_same_predictions(model)


def test_it_warns_of_a_layout_that_is_applied_twice():
    y = np.array([0, 1] * 3)
    model, intended = vqc(pass_manager=PASS_MANAGER).fit(X, y), vqc().fit(X, y).predict_proba(X)
    with pytest.warns(UserWarning, match="layout a second time"):
        ours = from_machine_learning(model).probabilities(X)
    np.testing.assert_allclose(ours, intended, atol=1e-6)


def test_it_warns_of_counts_that_are_pooled():
    circuit = CIRCUIT.copy()
    circuit.add_register(ClassicalRegister(2, "out"))
    circuit.measure([0, 1], [0, 1])
    with pytest.warns(UserWarning, match="pools"):
        from_machine_learning(SamplerQNN(circuit=circuit, **ROLES))


def test_what_cannot_be_imported_is_named():
    network = EstimatorQNN(circuit=CIRCUIT, **ROLES)
    with pytest.raises(ValueError, match="not fitted"):
        from_machine_learning(vqc())
    with pytest.raises(TypeError, match="got NeuralNetworkRegressor"):
        from_machine_learning(NeuralNetworkRegressor(network))
    with pytest.raises(ValueError, match="weights has 1 entries"):
        from_machine_learning(network, weights=[1])
