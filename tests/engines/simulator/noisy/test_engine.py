"""`NoisySimulator` as a user meets it: plans, notes, limits, journals and pools."""

import pickle
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from qiskit import QuantumCircuit
from qiskit.circuit import Parameter
from qiskit.circuit.library import real_amplitudes
from qiskit.providers.basic_provider import BasicSimulator
from qiskit.providers.fake_provider import GenericBackendV2
from qiskit.quantum_info import random_statevector
from qiskit_aer import AerSimulator
from qiskit_aer.noise import NoiseModel, depolarizing_error, pauli_error
from qiskit_ibm_runtime.fake_provider import FakeManilaV2

from qiskit_smoothcert import NoisySimulator, SmoothedClassifier
from qiskit_smoothcert._engines.simulator.noisy import engine
from qiskit_smoothcert.training import SNES
from tests.classifiers import assert_same
from tests.devices import encoded_ansatz, fractional
from tests.engines.runtime.client import TOKEN, backend_at
from tests.engines.runtime.server import Server
from tests.engines.simulator.noisy.test_scores import device

X = np.random.default_rng(0).normal(size=(3, 2))


def classifier(sampler, width=2, **options):
    circuit, readout = encoded_ansatz(width, 1)
    theta = np.linspace(0, 1, 2 * width)
    return SmoothedClassifier(circuit, theta=theta, sampler=sampler, seed=0, **readout | options)


def bit_flips(chance=0.1):
    noise = NoiseModel(["ry", "cx", "rx"])
    noise.add_all_qubit_readout_error([[1 - chance, chance], [chance, 1 - chance]])
    return noise


@pytest.mark.parametrize("options", [{"target_radius": 1.0}, {"num_samples": 25_000}])
def test_it_compiles_and_plans_as_its_backend_does(options):
    backend, simulator = device("cz")
    ours, theirs = classifier(simulator), classifier(backend)
    assert ours.plan(X, **options) == theirs.plan(X, **options)
    assert ours.plan_fit(X, iterations=5) == theirs.plan_fit(X, iterations=5)
    settings = (clf._runner.engine.settings() for clf in (ours, theirs))
    assert len({(each["compiled_circuit"], each["noise"]) for each in settings}) == 1


def test_a_budget_runs_out_as_it_would_on_the_device():
    clf = classifier(device("cx")[1], draws_per_job=100)
    whole = clf.plan(X, num_samples=100).seconds
    with pytest.warns(UserWarning, match="budget"):
        result = clf.certify(X, num_samples=100, budget=0.7 * whole)
    assert result.data.num_samples.tolist() == [100, 100, 0]


def test_certificates_name_the_calibration_and_the_gates_that_stand_in():
    clf = classifier(device("cz")[1], noise_on="calibration", sigma=0.05)
    metadata = clf.certify(X, num_samples=50).metadata
    notes = " ".join(metadata["notes"])
    assert metadata["engine"] == "noisy simulator of fake_fez"
    assert "a model of the device, built from fake_fez's calibration of 2025-02-26" in notes
    assert "rx" not in device("cz")[0].target
    target, published = (
        clf._runner.engine.compiled.adapter.device.target,
        device("cz")[0].properties(),
    )
    assert target["rzz"][0, 1].error == published.gate_error("rzz", (0, 1)) > 0
    assert target["rx"][5,].duration == target["sx"][5,].duration > 0
    assert "has the errors of" not in notes
    without = NoisySimulator(GenericBackendV2(4, ["rz", "sx", "x", "cz"], seed=0))
    result = classifier(without, noise_on="calibration", sigma=0.05).certify(X, num_samples=50)
    assert "rx has the errors of sx, and rzz has the errors of cz" in " ".join(
        result.metadata["notes"]
    )


def test_later_changes_to_the_noise_have_no_effect():
    noise, backend = bit_flips(), FakeManilaV2()
    simulators = NoisySimulator(noise), NoisySimulator(backend)
    noise.add_all_qubit_quantum_error(depolarizing_error(0.5, 1), "ry")
    for properties in backend.target["measure"].values():
        properties.error = 0.4
    for changed, fresh in zip(
        simulators, (NoisySimulator(bit_flips()), device("cx")[1]), strict=True
    ):
        assert (classifier(changed).probabilities(X) == classifier(fresh).probabilities(X)).all()


def test_a_wide_but_shallow_circuit_has_few_live_qubits():
    def parity(outcome):
        return outcome.bit_count() % 2

    features = np.random.default_rng(0).normal(0, 0.3, (2, 14))
    noisy = classifier(NoisySimulator(bit_flips(0.02)), 14, interpret=parity, shots=None)
    ideal = noisy.with_options(sampler=None).probabilities(features)
    np.testing.assert_allclose(noisy.probabilities(features) - 0.5, 0.96**14 * (ideal - 0.5))


def dynamic():
    circuit = QuantumCircuit(1, 1)
    circuit.ry(Parameter("t"), 0)
    circuit.measure(0, 0)
    with circuit.if_test((0, 1)):
        circuit.ry(np.pi, 0)
    circuit.measure(0, 0)
    return circuit


@pytest.mark.parametrize(
    ("circuit", "reason", "chance"),
    [
        (dynamic(), "is dynamic", 0.18),
        (real_amplitudes(11, "full", reps=1), "11 live qubits", 0.5 - 0.5 * 0.8**11),
    ],
)
def test_aer_gets_the_same_noise_for_what_it_cannot_run(circuit, reason, chance):
    options = {"interpret": lambda b: b.bit_count() % 2, "theta": np.zeros(circuit.num_parameters)}
    with pytest.warns(UserWarning, match=f"hands this circuit to Aer, since .*{reason}"):
        clf = SmoothedClassifier(circuit, sampler=NoisySimulator(bit_flips()), seed=0, **options)
    assert clf.probabilities(None)[0, 1] == pytest.approx(chance, abs=0.05)
    assert reason in " ".join(clf.certify(None, num_samples=12).metadata["notes"])
    with pytest.raises(ValueError, match=f"shots=None .*{reason}"):
        clf.with_options(shots=None)


def test_aer_gets_a_devices_noise_too():
    backend, simulator = device("cx")
    with pytest.warns(UserWarning, match="to Aer"):
        clf = SmoothedClassifier(dynamic(), theta=[1], sampler=simulator, seed=0)
    found = clf.probabilities(None)
    assert found[0, 1] > 0
    assert (found == clf.with_options(sampler=backend).probabilities(None)).all()


@pytest.mark.parametrize(
    ("given", "error"),
    [(None, TypeError), (FakeManilaV2, TypeError), (AerSimulator(), TypeError),
     (BasicSimulator(), ValueError)],
)  # fmt: skip
def test_what_has_no_noise_to_take_is_refused(given, error):
    with pytest.raises(error, match="NoiseModel"):
        NoisySimulator(given)


def test_a_backend_without_errors_is_pointed_out():
    with pytest.warns(UserWarning, match="reports no gate or readout errors"):
        simulator = NoisySimulator(fractional([(0, 1)]))
    ideal = classifier(None).probabilities(X)
    np.testing.assert_allclose(classifier(simulator).probabilities(X), ideal, atol=1e-12)


def test_a_journal_resumes_under_the_same_noise_only(tmp_path):
    clf, journal = classifier(NoisySimulator(bit_flips())), tmp_path / "run.journal"
    first = clf.certify(X, num_samples=100, journal=journal)
    again = clf.with_options(sampler=NoisySimulator(bit_flips()))
    assert_same(first, again.certify(X, num_samples=100, journal=journal))
    other = clf.with_options(sampler=NoisySimulator(bit_flips(0.2)))
    with pytest.raises(ValueError, match="engine settings"):
        other.certify(X, num_samples=100, journal=journal)


class PicklingPool(ThreadPoolExecutor):
    def submit(self, *call):
        return super().submit(*pickle.loads(pickle.dumps(call)))


def test_a_pool_gives_the_same_votes():
    circuit, states = real_amplitudes(2, reps=1), [random_statevector(4, seed) for seed in range(3)]
    options = {"theta": [1, 2, 3, 4], "sigma": 0.5, "shots": 5, "draws_per_job": 70, "seed": 0}
    clf = SmoothedClassifier(circuit, sampler=device("cx")[1], **options)
    with PicklingPool(2) as pool:
        pooled = clf.with_options(pool=pool).certify(states, num_samples=100)
    assert_same(pooled, clf.certify(states, num_samples=100))


def test_a_slow_job_gives_the_same_votes_on_one_thread_and_on_three(monkeypatch):
    monkeypatch.setattr(engine, "_SECONDS_WORTH_THREADS", 0)
    clf, results = classifier(device("cx")[1], sigma=1.0), []
    assert not clf._runner.engine.info.threaded
    for threads in "13":
        monkeypatch.setenv("NUMBA_NUM_THREADS", threads)
        results.append(clf.certify(X, num_samples=100))
    assert_same(*results)


def test_a_real_backend_gives_its_calibration_and_nothing_else(monkeypatch):
    monkeypatch.setenv("USAGE_DATA_OPT_OUT", "True")
    with Server() as server:
        backend = backend_at(server.server_port)
        clf = classifier(NoisySimulator(backend))
        assert clf.plan(X) == classifier(backend).plan(X)
        assert not server.jobs
    assert TOKEN.encode() not in pickle.dumps(clf._runner.engine)
    np.testing.assert_allclose(clf.probabilities(X), classifier(device("cx")[1]).probabilities(X))


def test_exact_votes_are_saved_and_loaded(tmp_path):
    clf = classifier(simulator := device("cx")[1], shots=None)
    clf.save(tmp_path / "clf.json")
    loaded = SmoothedClassifier.load(tmp_path / "clf.json", sampler=simulator)
    assert loaded.shots is None
    assert_same(loaded.certify(X, num_samples=100), clf.certify(X, num_samples=100))


def test_training_takes_as_many_iterations_as_on_the_built_in_simulator():
    backend, simulator = device("cx")
    ours, theirs = (classifier(each).plan_fit(X, optimizer=SNES()) for each in (simulator, backend))
    assert (ours.jobs, theirs.jobs) == (500, 200)


def test_memory_is_flat_in_the_draws(monkeypatch):
    monkeypatch.setenv("NUMBA_NUM_THREADS", "1")
    clf, peaks = classifier(device("cx")[1], shots=64), []
    for draws in (3000, 20_000, 200_000):
        tracemalloc.start()
        clf.certify(X[:1], num_samples=draws)
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[2] < 1.2 * peaks[1]


def test_an_angle_that_is_not_finite_is_refused():
    circuit = QuantumCircuit(1)
    circuit.ry(Parameter("t").log(), 0)
    clf = SmoothedClassifier(circuit, theta=[0.01], sampler=NoisySimulator(bit_flips()), seed=0)
    with pytest.raises(ValueError, match="not finite"):
        clf.certify(None, num_samples=100)


@pytest.mark.parametrize("gate", ["x", "reset"])
def test_an_initialize_by_integer_is_refused_where_aer_would_give_it_errors(gate):
    noise, state = NoiseModel(), QuantumCircuit(2)
    noise.add_all_qubit_quantum_error(pauli_error([("X", 0.3), ("I", 0.7)]), gate)
    state.initialize(1)
    clf = SmoothedClassifier(real_amplitudes(2, reps=0), theta=[0, 0], shots=4000, seed=0)
    on_aer = clf.with_options(sampler=AerSimulator(noise_model=noise)).probabilities([state])
    assert on_aer[0, 1] < 0.75
    with pytest.raises(ValueError, match=f"an error for {gate}.*AerSimulator"):
        clf.with_options(sampler=NoisySimulator(noise)).certify([state], num_samples=20)
