"""`SmoothedSampler` on the built-in simulators, against closed forms, Qiskit's sampler and Aer."""

import pickle

import numpy as np
import pytest
from qiskit import ClassicalRegister, QuantumCircuit, QuantumRegister
from qiskit.circuit import Parameter
from qiskit.circuit.library import real_amplitudes, z_feature_map
from qiskit.primitives import StatevectorSampler
from qiskit.quantum_info import Statevector
from qiskit_aer import AerSimulator
from qiskit_aer.noise import NoiseModel
from qiskit_ibm_runtime.fake_provider import FakeManilaV2
from qiskit_machine_learning.algorithms import VQC
from qiskit_machine_learning.optimizers import L_BFGS_B
from scipy.stats import chisquare, norm

from qiskit_smoothcert import NoisySimulator, SmoothedClassifier, SmoothedSampler
from qiskit_smoothcert._engines.samplers.aer import AerAdapter, FakeBackendAdapter
from qiskit_smoothcert.integrations import SmoothedGradient
from tests.devices import fractional
from tests.engines.device.support import coin
from tests.test_sampler import A, B, bits, chance_of_one, pair


@pytest.fixture
def no_aer(monkeypatch):
    for kind in (AerAdapter, FakeBackendAdapter):
        monkeypatch.setattr(kind, "seed_sampler", lambda *_: pytest.fail("it ran on Aer"))


def shares(sampler, pub, shots):
    found = sampler.run([pub], shots=shots).result()[0].join_data()
    counts = found.get_int_counts()
    return np.array([counts.get(outcome, 0) for outcome in range(2**found.num_bits)]) / shots


@pytest.mark.usefixtures("no_aer")
def test_each_shot_has_noise_of_its_own_on_the_chosen_parameters():
    sampler = SmoothedSampler(None, {A: 1.5}, seed=0)
    found = bits(sampler, pair(), [0.3, 0.9], 100_000)
    assert found.mean(axis=0) == pytest.approx(chance_of_one([0.3, 0.9], [1.5, 0]), abs=0.006)
    assert abs(np.corrcoef(found[1:, 0], found[:-1, 0])[0, 1]) < 0.013
    grouped = bits(SmoothedSampler(None, 9.0, shots_per_draw=50, seed=0), pair(), [0, 0], 50_000)
    assert grouped[:, 0].reshape(-1, 50).mean(axis=1).var() == pytest.approx(1 / 8, abs=0.015)


@pytest.mark.usefixtures("no_aer")
def test_the_shots_follow_the_state():
    ansatz, theta = real_amplitudes(4, reps=1), np.linspace(0.5, 2, 8)
    circuit = QuantumCircuit(4)
    circuit.append(ansatz, range(4))
    circuit.measure_all()
    found = shares(SmoothedSampler(None, 1e-9, seed=0), (circuit, theta), 200_000)
    exact = Statevector(ansatz.assign_parameters(theta)).probabilities()
    assert chisquare(200_000 * found, 200_000 * exact).pvalue > 1e-4


@pytest.mark.usefixtures("no_aer")
def test_results_are_those_of_the_reference_sampler():
    long, short = ClassicalRegister(11, "long"), ClassicalRegister(2, "short")
    circuit = QuantumCircuit(QuantumRegister(3), long, short, metadata={"by": "me"})
    circuit.global_phase = Parameter("_phase")
    circuit.ry(A, 2)
    circuit.rx(B, 0)
    circuit.x(1)
    moved = circuit.copy()
    circuit.measure([2, 0, 1, 2], [9, 0, 12, 3])
    moved.measure([2, 0, 1, 2], [0, 9, 11, 3])
    grid = np.pi * np.indices((1, 2, 2)).T
    pubs = [(circuit, grid), (moved, grid[0, 1], 3), circuit.assign_parameters([0, np.pi, 0])]
    sampler, reference = SmoothedSampler(None, 1e-9, seed=4), StatevectorSampler()
    assert (sampler.seed, sampler.default_shots) == (4, reference.default_shots)
    job = sampler.run(pubs, shots=5)
    copy = pickle.loads(pickle.dumps(job))
    assert (copy.job_id(), copy.done()) == (job.job_id(), True)
    for ours, theirs in zip(copy.result(), reference.run(pubs, shots=5).result(), strict=True):
        assert ours.data.shape == theirs.data.shape
        assert dict(ours.data.items()) == dict(theirs.data.items())
        assert ours.metadata.items() >= theirs.metadata.items()


@pytest.mark.usefixtures("no_aer")
def test_a_noisy_simulator_has_the_errors_of_the_very_qubits():
    backend, circuit = FakeManilaV2(), QuantumCircuit(3, 2)
    circuit.sx(2)
    circuit.rz(A, 2)
    circuit.sx(2)
    circuit.cx(2, 1)
    circuit.measure([2, 1], [0, 1])
    aer = AerSimulator(noise_model=NoiseModel.from_backend(backend), seed_simulator=0)
    counts = aer.run(circuit.assign_parameters([0.6]), shots=50_000).result().get_counts()
    sampler = SmoothedSampler(NoisySimulator(backend), 1e-9, seed=0)
    found = shares(pickle.loads(pickle.dumps(sampler)), (circuit, [0.6]), 200_000)
    assert found == pytest.approx([counts[f"{i:02b}"] / 50_000 for i in range(4)], abs=0.007)


@pytest.mark.usefixtures("no_aer")
@pytest.mark.filterwarnings("ignore:.*reports no gate or readout errors")
def test_an_rzz_beyond_a_devices_range_is_folded_after_the_noise():
    circuit = QuantumCircuit(2)
    circuit.sx(0)
    circuit.rzz(A, 0, 1)
    circuit.sx(0)
    circuit.measure_all()
    sampler = SmoothedSampler(NoisySimulator(fractional([(0, 1)])), 1.0, seed=0)
    found = bits(sampler, circuit, [0.0], 20_000)
    assert 1 - found[:, 0].mean() == pytest.approx(chance_of_one(0, 1), abs=0.02)


@pytest.mark.usefixtures("no_aer")
@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_a_vqc_learns_by_gradients():
    X, y = np.array([[0.0, 0], [0.1, 0.1], [1.5, 0], [1.6, 0.1]]), np.array([0, 0, 1, 1])
    sampler = SmoothedSampler(None, 0.05, seed=0)
    parts = {"feature_map": z_feature_map(2, reps=1), "ansatz": real_amplitudes(2, reps=1)}
    model = VQC(**parts, sampler=sampler, optimizer=L_BFGS_B(maxiter=4), initial_point=np.ones(4))
    model.neural_network.gradient = SmoothedGradient(sampler)
    assert model.fit(X, y).score(X, y) == 1


def test_a_dynamic_circuit_goes_to_aer():
    circuit = QuantumCircuit(2, 2)
    circuit.append(real_amplitudes(1, reps=0).to_gate(), [0])
    circuit.measure(0, 0)
    with circuit.if_test((0, 1)):
        circuit.x(1)
    circuit.measure(1, 1)
    one = chance_of_one(0, 1)
    found = shares(SmoothedSampler(None, 1.0, shots_per_draw=2, seed=0), (circuit, [0]), 600)
    assert found == pytest.approx([1 - one, 0, 0, one], abs=0.07)


@pytest.mark.usefixtures("no_aer")
def test_as_the_device_of_a_classifier():
    device = SmoothedSampler(None, 0.4, shots_per_draw=101)
    options = {"theta": [np.pi / 2 + 0.5], "sigma": 0.3, "shots": 101, "seed": 0}
    clf = SmoothedClassifier(coin(), sampler=device, **options)
    counts = pickle.loads(pickle.dumps(clf)).certify(None, num_samples=5000).data.counts
    expected = norm.cdf(0.5 / np.sqrt(0.4**2 + 0.3**2 + 1 / 101))
    assert counts[0, 1] / 5000 == pytest.approx(expected, abs=0.02)
