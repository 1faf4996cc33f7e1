"""Imports from the real qiskit-machine-learning, checked against its own outputs."""

import warnings

import numpy as np
import pytest
from qiskit import ClassicalRegister, QuantumCircuit, generate_preset_pass_manager
from qiskit.circuit import Parameter
from qiskit.circuit.library import PauliEvolutionGate, real_amplitudes, zz_feature_map
from qiskit.primitives import BaseSamplerV2, StatevectorEstimator, StatevectorSampler
from qiskit.quantum_info import SparsePauliOp, Statevector
from qiskit.synthesis import LieTrotter, SuzukiTrotter
from qiskit.transpiler import CouplingMap
from qiskit_ibm_runtime.fake_provider import FakeManilaV2
from qiskit_machine_learning.algorithms import VQC, NeuralNetworkClassifier, NeuralNetworkRegressor
from qiskit_machine_learning.circuit.library import raw_feature_vector
from qiskit_machine_learning.neural_networks import EstimatorQNN, SamplerQNN
from qiskit_machine_learning.optimizers import OptimizerResult

from qiskit_smoothcert import SmoothedClassifier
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

pytestmark = pytest.mark.filterwarnings("error::UserWarning")


def fixed_weights(fun, x0, jac=None, bounds=None):
    result = OptimizerResult()
    result.x = WEIGHTS
    return result


def vqc(**options):
    return VQC(**{"feature_map": FEATURE_MAP, "ansatz": ANSATZ, **options}, optimizer=fixed_weights)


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


def test_a_layout_that_is_applied_twice_needs_a_readout():
    y = np.array([0, 1] * 3)
    model, intended = vqc(pass_manager=PASS_MANAGER).fit(X, y), vqc().fit(X, y).predict_proba(X)
    for options in ({}, {"num_classes": 2}, {"head": lambda scores: scores}):
        with pytest.raises(ValueError, match=r"scores differ.*interpret=.*layout a second time"):
            from_machine_learning(model, **options)
    with pytest.warns(UserWarning, match="layout a second time"):
        ours = from_machine_learning(model, interpret=lambda b: b % 2).probabilities(X)
    np.testing.assert_allclose(ours, intended, atol=1e-6)


def test_it_warns_of_counts_that_are_pooled_and_every_certificate_repeats_that(tmp_path):
    circuit = CIRCUIT.copy()
    circuit.add_register(ClassicalRegister(2, "out"))
    circuit.measure([0, 1], [0, 1])
    with pytest.warns(UserWarning, match="pools"):
        classifier = from_machine_learning(
            SamplerQNN(circuit=circuit, **ROLES),
            weights=WEIGHTS, interpret=int, noise_on="pulses", pass_manager=PASS_MANAGER,
        )  # fmt: skip
    classifier.save(tmp_path / "model.json")
    loaded = SmoothedClassifier.load(tmp_path / "model.json")
    for later in (classifier, loaded, loaded.with_options(noise_on="angles")):
        printed = repr(later.certify(X, num_samples=20))
        assert "On import: SamplerQNN reads only" in printed
        assert "train again" not in printed


def test_what_cannot_be_imported_is_named():
    network = EstimatorQNN(circuit=CIRCUIT, **ROLES)
    with pytest.raises(ValueError, match="not fitted"):
        from_machine_learning(vqc())
    with pytest.raises(TypeError, match="got NeuralNetworkRegressor"):
        from_machine_learning(NeuralNetworkRegressor(network))
    with pytest.raises(ValueError, match="weights has 1 entries"):
        from_machine_learning(network, weights=[1])


def evolving(synthesis):
    circuit = QuantumCircuit(2)
    for qubit, time in enumerate(FEATURE_MAP.parameters):
        gate = PauliEvolutionGate(SparsePauliOp(["X", "Z"]), time, synthesis=synthesis)
        circuit.append(gate, [qubit])
    return circuit


class Device(BaseSamplerV2):
    def run(self, pubs, *, shots=None):
        raise AssertionError("a job was submitted")


def test_scores_that_differ_from_the_models_are_refused_until_the_cause_is_removed():
    warnings.filterwarnings("ignore", "a PauliEvolutionGate")
    y, formulas = np.array([0, 1] * 3), (LieTrotter(reps=2), SuzukiTrotter(4, 30))
    coarse, fine = (vqc(feature_map=evolving(formula)).fit(X, y) for formula in formulas)
    with pytest.raises(ValueError, match=r"scores differ.*PauliEvolutionGate"):
        from_machine_learning(coarse)
    regardless = from_machine_learning(coarse, interpret=lambda b: b % 2)
    assert abs(regardless.probabilities(X) - coarse.predict_proba(X)).max() > 0.1
    ours = from_machine_learning(fine).probabilities(X)
    np.testing.assert_allclose(ours, fine.predict_proba(X), atol=1e-3)


@pytest.mark.parametrize("kind", [SamplerQNN, EstimatorQNN])
def test_an_untrained_network_is_compared_too(kind):
    warnings.filterwarnings("ignore", "a PauliEvolutionGate")
    with pytest.raises(ValueError, match="scores differ"):
        from_machine_learning(kind(circuit=evolving(LieTrotter(reps=2)).compose(ANSATZ), **ROLES))


def test_a_network_that_is_too_wide_to_compare_needs_a_readout():
    circuit, observable = QuantumCircuit(13).compose(CIRCUIT, [0, 1]), SparsePauliOp("I" * 12 + "Z")
    circuit.h(range(2, 13))
    network = EstimatorQNN(circuit=circuit, observables=observable, **ROLES)
    with pytest.raises(ValueError, match=r"more than 12 qubits.*observables="):
        from_machine_learning(network)
    ours = from_machine_learning(network, weights=WEIGHTS, observables=observable)
    narrow = EstimatorQNN(
        circuit=CIRCUIT, observables=SparsePauliOp("IZ"), default_precision=0, **ROLES
    )
    np.testing.assert_allclose(ours.probabilities(X)[:, 1:], narrow.forward(X, WEIGHTS), atol=1e-6)


def test_a_classifier_with_its_own_predict_is_refused():
    class Contrary(VQC):
        def predict(self, X):
            return 1 - super().predict(X)

    model = Contrary(feature_map=FEATURE_MAP, ansatz=ANSATZ, optimizer=fixed_weights)
    with pytest.raises(ValueError, match="Contrary predicts in its own way"):
        from_machine_learning(model.fit(X, np.array([0, 1] * 3)))


def test_the_comparison_submits_nothing_and_sees_past_idle_qubits():
    compiler = generate_preset_pass_manager(
        1, basis_gates=["rz", "sx", "cx"], coupling_map=CouplingMap.from_line(40),
        initial_layout=[31, 30],
    )  # fmt: skip
    right = SamplerQNN(circuit=CIRCUIT, sampler=Device(), pass_manager=compiler, **ROLES)
    from_machine_learning(right, sampler=Device())
    wrong = vqc(sampler=Device(), pass_manager=compiler).neural_network
    with pytest.raises(ValueError, match=r"scores differ.*layout a second time"):
        from_machine_learning(wrong, sampler=Device())
    circuit = compiler.run(CIRCUIT)
    observable = SparsePauliOp(["YX", "ZI"], [2e3, -1e3]).apply_layout(circuit.layout)
    from_machine_learning(EstimatorQNN(circuit=circuit, observables=observable, **ROLES))


def test_the_comparison_has_no_noise_and_moves_no_generator():
    rng, circuit = np.random.default_rng(0), CIRCUIT.copy()
    before, sampler = rng.bit_generator.state, StatevectorSampler(default_shots=1, seed=rng)
    circuit.add_register(ClassicalRegister(2, "meas"))
    circuit.measure(0, 1)
    network = SamplerQNN(circuit=circuit, sampler=sampler, **ROLES)
    from_machine_learning(network)
    estimator = StatevectorEstimator(seed=rng)
    from_machine_learning(
        EstimatorQNN(circuit=CIRCUIT, estimator=estimator, default_precision=1, **ROLES)
    )
    assert rng.bit_generator.state == before
    assert network.sampler is sampler


def test_a_feature_map_need_not_be_defined_everywhere():
    circuit, x, t = QuantumCircuit(1), Parameter("x"), Parameter("t")
    circuit.ry(x.arcsin() + t, 0)
    from_machine_learning(SamplerQNN(circuit=circuit, input_params=[x], weight_params=[t]))


def test_a_forward_pass_of_the_users_own_is_named_and_never_run():
    class Shifted(EstimatorQNN):
        def _forward(self, input_data, weights):
            raise AssertionError("it may submit a job")

    with pytest.raises(ValueError, match="Shifted computes its outputs in its own way"):
        from_machine_learning(Shifted(circuit=CIRCUIT, **ROLES))


@pytest.mark.parametrize("layout", [[4, 3], [1, 2]])
def test_it_warns_of_observables_that_the_layout_left_behind(layout):
    compiler = generate_preset_pass_manager(1, FakeManilaV2(), initial_layout=layout)
    with pytest.warns(UserWarning) as caught:  # noqa: PT030
        from_machine_learning(EstimatorQNN(circuit=CIRCUIT, pass_manager=compiler, **ROLES))
    assert "apply_layout(circuit.layout)" in str(caught[-1].message)
    circuit = compiler.run(CIRCUIT)
    observable = SparsePauliOp("ZZ").apply_layout(circuit.layout)
    mended = EstimatorQNN(circuit=circuit, observables=observable, **ROLES)
    np.testing.assert_allclose(
        from_machine_learning(mended, weights=WEIGHTS).probabilities(X)[:, 1:],
        EstimatorQNN(circuit=CIRCUIT, **ROLES).forward(X, WEIGHTS),
        atol=1e-6,
    )


def measuring_one_of(width, register):
    circuit = QuantumCircuit(width).compose(CIRCUIT, [0, 1])
    circuit.add_register(ClassicalRegister(1, register))
    circuit.measure(1, 0)
    return SamplerQNN(circuit=circuit, **ROLES)


@pytest.mark.parametrize("width", [8, 11])
def test_a_network_that_measures_one_qubit_of_many_gives_at_most_one_warning(width):
    with pytest.warns(UserWarning, match="pools") as caught:
        from_machine_learning(measuring_one_of(width, "c"), interpret=int)
    assert len(caught) == 1
    network = measuring_one_of(width, "meas")
    ours = from_machine_learning(network, weights=WEIGHTS).probabilities(X)
    np.testing.assert_allclose(ours[:, :2], network.forward(X, WEIGHTS)[:, :2], atol=1e-6)


def test_a_model_may_have_more_outputs_than_labels_if_it_never_gives_them():
    def fitted(network):
        model = NeuralNetworkClassifier(network, optimizer=fixed_weights)
        return model.fit(X, np.array(["no", "yes"] * 3))

    assert_same_predictions(fitted(measuring_one_of(3, "meas")))
    with pytest.raises(ValueError, match=r"none for its output 2.*output_shape=2"):
        from_machine_learning(fitted(SamplerQNN(circuit=CIRCUIT, **ROLES)))


def test_many_classes_that_are_never_predicted_share_one_warning():
    with pytest.warns(UserWarning, match=r"class 2 \('c'\) or to 3 more") as caught:
        from_machine_learning(vqc().fit(X, np.array(list("abcdef"))))
    assert len(caught) == 1


def test_only_the_register_that_the_network_reads_decides():
    circuit = QuantumCircuit(2, 2).compose(CIRCUIT)
    circuit.measure_all()
    network = SamplerQNN(circuit=circuit, **ROLES)
    ours = from_machine_learning(network, weights=WEIGHTS).probabilities(X)
    np.testing.assert_allclose(ours, network.forward(X, WEIGHTS), atol=1e-6)


AMPLITUDES = np.array([[0.5, -0.5, 0.5, 0.5], [0, 0, 7, 0], [0.06, 0, 0, -0.08]] * 2)


def test_a_vqc_with_amplitude_encoding_keeps_its_probabilities(tmp_path):
    model = vqc(feature_map=raw_feature_vector(4)).fit(AMPLITUDES, np.array([0, 1] * 3))
    from_machine_learning(model).save(tmp_path / "model.json")
    ours = SmoothedClassifier.load(tmp_path / "model.json").probabilities(AMPLITUDES)
    np.testing.assert_allclose(ours, model.predict_proba(AMPLITUDES), atol=1e-6)


def test_rows_for_amplitude_encoding_are_never_taken_for_a_density_matrix():
    encoding, rows = raw_feature_vector(4), np.diag([0.1, 0.2, 0.3, 0.4])
    classifier = SmoothedClassifier(
        encoding.compose(ANSATZ), input_params=encoding.parameters, theta=WEIGHTS
    )
    states = [Statevector(row) for row in np.eye(4)]
    expected = [s.evolve(ANSATZ.assign_parameters(WEIGHTS)).probabilities() for s in states]
    for X in (rows, states):
        np.testing.assert_allclose(classifier.probabilities(X), expected, atol=1e-9)
    with pytest.raises(ValueError, match="input 1 is all zeros"):
        classifier.probabilities([[1, 2, 3, 4], [0, 0, 0, 0]])


def test_amplitude_encoding_may_be_appended_but_not_repeated():
    encoding, circuit = raw_feature_vector(4), QuantumCircuit(2)
    circuit.append(encoding, [0, 1])
    circuit.compose(ANSATZ, inplace=True)
    roles = ROLES | {"input_params": encoding.parameters}
    network = EstimatorQNN(circuit=circuit, **roles)
    ours = from_machine_learning(network, weights=WEIGHTS).probabilities(AMPLITUDES)
    np.testing.assert_allclose(ours[:, 1:], network.forward(AMPLITUDES, WEIGHTS), atol=1e-6)
    circuit.rx(encoding.parameters[0], 0)
    with pytest.raises(ValueError, match="amplitude encoding"):
        from_machine_learning(EstimatorQNN(circuit=circuit, **roles))
