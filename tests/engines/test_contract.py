"""What every engine must do, checked against closed forms and Statevector."""

import numpy as np
import pytest
from qiskit import ClassicalRegister, QuantumCircuit, QuantumRegister, transpile
from qiskit.circuit import Parameter
from qiskit.primitives import BackendSamplerV2, StatevectorSampler
from qiskit.quantum_info import SparsePauliOp, Statevector, random_statevector
from qiskit_aer import AerSimulator
from qiskit_aer.noise import NoiseModel
from qiskit_aer.primitives import SamplerV2 as AerSampler
from scipy import integrate, stats

from qiskit_smoothcert import NoisySimulator, SmoothedClassifier, SmoothedEstimator
from qiskit_smoothcert.training import SNES
from tests.classifiers import assert_same, at_radius, rotation, threshold

ENGINES = {
    "built-in": lambda: None,
    "noisy": lambda: NoisySimulator(NoiseModel()),
    "aer": lambda: AerSampler(seed=1),
    "aer-backend": lambda: AerSimulator(seed_simulator=1),
    "statevector": lambda: StatevectorSampler(seed=1),
    "backend-sampler": lambda: BackendSamplerV2(
        backend=AerSimulator(), options={"seed_simulator": 1}
    ),
}


@pytest.fixture(params=ENGINES)
def sampler(request):
    return ENGINES[request.param]()


def test_votes_follow_the_exact_law_of_a_plurality_of_shots(sampler):
    angle, sigma, shots, draws = 2.0, 0.3, 11, 400

    def density(s):
        return stats.norm.pdf(s) * stats.binom.sf(5, shots, np.sin((angle + sigma * s) / 2) ** 2)

    p_top = integrate.quad(density, -8, 8)[0]
    data = (
        rotation(angle, sigma=sigma, shots=shots, sampler=sampler)
        .certify(None, num_samples=draws)
        .data
    )
    assert data.counts.sum() == draws
    assert stats.binomtest(data.counts[0, 1], draws, p_top).pvalue > 1e-3
    assert data.label[0] == 1
    assert 0 < data.radius[0] <= stats.norm.ppf(p_top)


@pytest.mark.parametrize("shots", [101, 2])
def test_a_fair_coin_is_never_certified(sampler, shots):
    coin = rotation(np.pi / 2, sigma=0.01, shots=shots, sampler=sampler, draws_per_job=40)
    data = coin.certify(None, num_samples=200).data
    assert data.abstained[0]
    assert data.radius[0] == 0
    assert data.label[0] == data.counts[0].argmax()


def test_an_exact_tie_abstains(sampler):
    circuit = QuantumCircuit(1)
    circuit.h(0)
    circuit.rz(Parameter("t"), 0)
    circuit.rx(0.0, 0)
    classifier = SmoothedClassifier(circuit, theta=[0.3], sampler=sampler, seed=0)
    data = classifier.certify(None, num_samples=100).data
    assert data.abstained[0]
    assert data.counts.min() > 30


def test_an_exact_engine_resolves_heads_and_values_beyond_single_precision(sampler):
    circuit, t = QuantumCircuit(1), np.pi / 3 + 1e-9
    circuit.ry(Parameter("t"), 0)
    where = {"sigma": 1e-9, "sampler": sampler, "shots": None, "seed": 0}
    try:
        clf = SmoothedClassifier(
            circuit, observables="Z", theta=[t], head=lambda z: (z - 0.5) * [1e3, -1e3], **where
        )
    except ValueError as error:
        assert "exact votes" in str(error)  # noqa: PT017
        return
    share = clf.certify(None, num_samples=2000).data.counts[0, 1] / 2000
    assert share == pytest.approx(stats.norm.cdf(1), abs=0.03)
    band = SmoothedEstimator(**where).run([(circuit, "Z", [t])]).result()[0].data
    assert np.cos(t + 2e-9) < band.lower <= np.cos(t + 1e-9)
    assert np.cos(t - 2e-9) > band.upper >= np.cos(t - 1e-9)


def test_controlled_rotations_are_bound(sampler):
    circuit = QuantumCircuit(2)
    circuit.x(0)
    circuit.cry(Parameter("t"), 0, 1)
    classifier = SmoothedClassifier(circuit, theta=[np.pi], sampler=sampler, shots=9, seed=0)
    assert classifier.certify(None, num_samples=20).data.counts.tolist() == [[0, 0, 0, 20]]


def test_parameters_are_matched_by_role_and_not_by_name_order(sampler):
    circuit, z = QuantumCircuit(2), Parameter("z")
    circuit.ry(z, 0)
    circuit.ry(Parameter("a"), 1)
    classifier = SmoothedClassifier(circuit, input_params=[z], theta=[0], sampler=sampler, seed=0)
    assert classifier.predict([[np.pi], [0]]).tolist() == [1, 0]


def test_clbit_zero_is_the_low_bit_across_registers(sampler):
    low, high = ClassicalRegister(1, "z"), ClassicalRegister(2, "a")
    circuit = QuantumCircuit(QuantumRegister(3), low, high)
    circuit.rx(Parameter("t"), 0)
    circuit.x(2)
    circuit.measure([2, 1, 0], [0, 1, 2])
    classifier = SmoothedClassifier(circuit, sampler=sampler, seed=0)
    assert classifier.probabilities(None, [[0], [np.pi]]).argmax(axis=1).tolist() == [1, 5]


@pytest.mark.parametrize("measured", [True, False])
def test_a_layout_keeps_the_original_qubit_order(sampler, measured):
    circuit = QuantumCircuit(2)
    circuit.rx(Parameter("t"), 0)
    if measured:
        circuit.measure_all()
    line = [[i, i + 1] for i in range(4)]
    laid_out = transpile(
        circuit, coupling_map=line, initial_layout=[4, 2], basis_gates=["rx", "cz"]
    )
    classifier = SmoothedClassifier(laid_out, theta=[np.pi], sampler=sampler, shots=9, seed=0)
    assert classifier.predict(None).tolist() == [1]
    assert classifier.predict([Statevector.from_label("10")]).tolist() == [3]


def entangler():
    circuit = QuantumCircuit(2)
    circuit.ry(Parameter("a"), 0)
    circuit.crx(Parameter("b") * 2, 0, 1)
    return circuit


def test_states_and_their_preparations_match_statevector(sampler):
    preparation = QuantumCircuit(2)
    preparation.h(1)
    preparation.t(1)
    states = [random_statevector(4, seed=3), preparation]
    bound = entangler().assign_parameters([0.7, 0.9])
    expected = [Statevector(state).evolve(bound).probabilities() for state in states]
    classifier = SmoothedClassifier(entangler(), theta=[0.7, 0.9], sampler=sampler, seed=0)
    tolerance = 1e-6 if isinstance(sampler, NoisySimulator | None) else 0.06
    np.testing.assert_allclose(classifier.probabilities(states), expected, atol=tolerance)


def test_observables_match_statevector(sampler):
    observables = [
        SparsePauliOp(["YZ", "II"], [0.5, 0.2]),
        SparsePauliOp("IX"),
        SparsePauliOp("ZI"),
    ]
    state = Statevector(entangler().assign_parameters([1.7, 0.9]))
    classifier = SmoothedClassifier(
        entangler(), observables=observables, theta=[1.7, 0.9], sampler=sampler, seed=0
    )
    expected = [[state.expectation_value(observable).real for observable in observables]]
    tolerance = 1e-6 if isinstance(sampler, NoisySimulator | None) else 0.11
    np.testing.assert_allclose(classifier.probabilities(None), expected, atol=tolerance)


@pytest.mark.parametrize(("angle", "label"), [(0.3, 1), (3.0, 0)])
def test_a_single_observable_decides_by_its_sign(sampler, angle, label):
    data = rotation(angle, observables="Z", sampler=sampler).certify(None, num_samples=20).data
    assert (data.label[0], data.status[0]) == (label, "certified")


@pytest.mark.parametrize("noise_on", ["angles", "pulses"])
def test_noise_on_a_fixed_gate_has_its_own_law(sampler, noise_on):
    circuit = QuantumCircuit(1)
    circuit.rx(0.3, 0)
    circuit.sx(0)
    classifier = SmoothedClassifier(circuit, noise_on=noise_on, sigma=0.3, sampler=sampler, seed=0)
    spread = 0.3 * np.sqrt(len(classifier.sites))
    votes = classifier.certify(None, num_samples=200).data.counts[0, 1]
    assert len(classifier.sites) == (2 if noise_on == "pulses" else 1)
    assert stats.binomtest(votes, 200, stats.norm.cdf(0.3 / spread)).pvalue > 1e-3


def test_a_seed_repeats_the_run_and_the_circuit_is_left_alone(sampler):
    circuit = entangler()
    before = circuit.copy()
    first, second = (
        SmoothedClassifier(circuit, theta=[1.5, 0.2], sampler=sampler, shots=3, seed=5).certify(
            None, num_samples=60
        )
        for _ in range(2)
    )
    assert_same(first, second)
    assert circuit == before


def test_training_moves_the_boundary(sampler):
    X = at_radius(2, 4, 12, 14)
    optimizer = SNES(population=6)
    classifier = threshold(sampler=sampler, shots=256)
    assert classifier.fit(X, [0, 0, 1, 1], optimizer=optimizer, iterations=8).theta[0] < -0.05
