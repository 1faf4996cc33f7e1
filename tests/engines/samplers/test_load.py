"""Short jobs give the shots of whole ones, and faster methods the distribution of slower ones."""

import numpy as np
import pytest
from qiskit import QuantumCircuit
from qiskit.circuit import Parameter
from qiskit.circuit.library import real_amplitudes
from qiskit.primitives import BackendSamplerV2, StatevectorSampler
from qiskit.providers.basic_provider import BasicSimulator
from qiskit.providers.fake_provider import GenericBackendV2
from qiskit.quantum_info import DensityMatrix, Kraus, Statevector, random_statevector
from qiskit.transpiler import CouplingMap
from qiskit_aer import AerSimulator
from qiskit_aer.noise import NoiseModel, ReadoutError, amplitude_damping_error, pauli_error
from qiskit_aer.primitives import SamplerV2 as AerSampler
from qiskit_ibm_runtime import Sampler
from qiskit_ibm_runtime.fake_provider import FakeFez, FakeManilaV2
from qiskit_machine_learning.algorithms import VQC
from qiskit_machine_learning.circuit.library import raw_feature_vector
from qiskit_machine_learning.primitives import QMLSampler
from scipy import stats

from qiskit_smoothcert import SmoothedClassifier, SmoothedSampler
from qiskit_smoothcert._engines.device import adapter as base
from qiskit_smoothcert._engines.samplers.choose import adapt
from tests.engines.device.support import Opaque, Wrapper, coin, engine_for, scores, tuned_aer
from tests.engines.samplers.test_guards import measured_coin, noisy, tosses


@pytest.fixture
def jobs(monkeypatch):
    """The metadata of each of Aer's jobs, a dictionary for each row."""
    seen, format_results = [], AerSimulator._format_results

    def record(output):
        seen.append([result["metadata"] for result in output["results"]])
        return format_results(output)

    monkeypatch.setattr(AerSimulator, "_format_results", staticmethod(record))
    return seen


def cut_into(monkeypatch, rows):
    monkeypatch.setattr(base, "_rows_in_time", lambda work, speed: rows)


def layered(qubits):
    circuit = real_amplitudes(qubits, reps=2)
    return circuit.assign_parameters(np.random.default_rng(0).uniform(0, 3, 3 * qubits))


def dynamic(kind, qubits=9):
    """A circuit that collapses qubit 0, and its outcomes' probabilities on the first 3 qubits."""
    circuit, after = QuantumCircuit(qubits, qubits), layered(qubits)
    circuit.ry(Parameter("t"), 1)
    circuit.compose(layered(qubits), inplace=True)
    state, expected = Statevector(circuit.assign_parameters([1.0])).data, np.zeros(8)
    for outcome in (0, 1):
        branch, then = state * (np.arange(2**qubits) % 2 == outcome), QuantumCircuit(qubits)
        if outcome and kind not in ("measure", "store"):
            then.x(2 if kind == "if" else 0)
        if kind == "initialize":
            then.h(0)
        expected += Statevector(branch).evolve(then).evolve(after).probabilities([0, 1, 2])
    if kind in ("measure", "if", "store"):
        circuit.measure(0, 0)
    if kind == "store":
        circuit.store(circuit.clbits[1], circuit.clbits[0])
    if kind == "if":
        with circuit.if_test((0, 1)):
            circuit.x(2)
    if kind == "reset":
        circuit.reset(0)
    if kind == "initialize":
        circuit.initialize(np.ones(2) / np.sqrt(2), 0)
    circuit.compose(after, inplace=True)
    circuit.measure(range(qubits), range(qubits))
    return circuit, expected


LOW_BITS = {"interpret": lambda outcome: outcome % 8}
CONTINUING = {
    "late binding": (coin, lambda: None),
    "branching": (lambda: dynamic("measure")[0], lambda: None),
    "shot by shot": (lambda: dynamic("reset", 3)[0], tuned_aer),
    "noise": (measured_coin, lambda: AerSimulator(noise_model=noisy())),
    "fake": (coin, FakeManilaV2),
    "statevector": (coin, StatevectorSampler),
    "smoothed": (coin, lambda: SmoothedSampler(AerSampler(), 0.1, shots_per_draw=150)),
}


@pytest.mark.parametrize(("circuit", "make"), CONTINUING.values(), ids=CONTINUING)
def test_the_clock_cuts_only_jobs_whose_shots_do_not_depend_on_it(circuit, make, monkeypatch):
    engine, found = engine_for(circuit(), make(), 300), []
    for rows in (100, 1, 2):
        cut_into(monkeypatch, rows)
        found.append(scores(engine, [[0], [1], [1], [np.pi / 2], [2]]))
    np.testing.assert_array_equal(found[1:], found[:1] * 2)


@pytest.mark.parametrize(
    "make",
    [
        lambda: Wrapper(AerSampler(seed=1)),
        lambda: Sampler(AerSimulator()),
        lambda: BackendSamplerV2(backend=AerSimulator()),
        BasicSimulator,
    ],
)
def test_other_jobs_are_cut_by_the_circuit_alone_and_get_fresh_shots(make, monkeypatch):
    speeds = set()
    monkeypatch.setattr(base, "_rows_in_time", lambda _, speed: speeds.add(speed) or 1)
    first, again = (tosses(adapt(make()), measured_coin(), 4, 64, 1) for _ in range(2))
    assert speeds == {base.NOMINAL_SPEED}
    assert len(np.unique(first, axis=0)) == 4
    np.testing.assert_array_equal(first, again)


def test_slow_rows_go_in_short_jobs_unless_the_sampler_may_charge_for_each():
    circuit, sizes = dynamic("measure", 14)[0], []

    class Counting(AerSampler):
        def run(self, pubs, *, shots=None):
            if pubs[0][0].name == "replay_probe":
                return super().run(pubs, shots=shots)
            sizes.append(len(pubs[0][1]))
            raise KeyboardInterrupt

    for sampler in (Counting(), Opaque(Counting().run)):
        with pytest.raises(KeyboardInterrupt):
            scores(engine_for(circuit, sampler, 1024, **LOW_BITS), [[1]] * 50)
    assert sizes == [1, 50]


@pytest.mark.parametrize("kind", ["measure", "reset", "if", "initialize", "store"])
def test_shot_branching_gives_the_distribution_and_independent_rows(kind, jobs):
    circuit, expected = dynamic(kind)
    counts = 400 * scores(engine_for(circuit, None, 400, **LOW_BITS), [[1.0]] * 6)
    assert {row.get("shot_branching_enabled", False) for job in jobs for row in job} == {
        kind not in ("initialize", "store")
    }
    assert stats.chisquare(counts.sum(axis=0), 2400 * expected).pvalue > 1e-4
    assert 1e-4 < stats.chi2_contingency(counts).pvalue < 1 - 1e-4


def test_shot_branching_starts_from_an_input_state(jobs):
    circuit, state = QuantumCircuit(9, 9), random_statevector(2**9, seed=0)
    circuit.ry(Parameter("t"), 0)
    circuit.compose(layered(9), inplace=True)
    before = state.evolve(circuit.assign_parameters([1.0]))
    circuit.measure(0, 0)
    circuit.x(0)
    circuit.measure(range(9), range(9))
    found = scores(engine_for(circuit, None, 2000, **LOW_BITS), [1.0], states=[state])[0]
    assert jobs[0][0]["shot_branching_enabled"]
    expected = before.probabilities([0, 1, 2])[np.arange(8) ^ 1]
    assert stats.chisquare(2000 * found, 2000 * expected).pvalue > 1e-4


def test_branched_shots_do_not_run_into_the_next_rows(jobs):
    engine = engine_for(dynamic("measure")[0], None, 2500, **LOW_BITS)
    scores(engine, [[1.0]] * 2)
    assert all(row["shot_branching_enabled"] for job in jobs for row in job)
    assert sum(map(len, jobs)) == 4, "each row in two shares, of at most 2113 shots"


@pytest.mark.parametrize("kind", ["initialize", "store"])
def test_the_users_own_shot_branching_is_refused_where_aer_gets_it_wrong(kind):
    circuit, expected = dynamic(kind, 3)
    with pytest.raises(ValueError, match=r"shot_branching_enable=True.*turn that option off"):
        engine_for(circuit, AerSimulator(shot_branching_enable=True))
    found = scores(engine_for(circuit, AerSimulator(shot_branching_enable=False)), [1.0])[0]
    assert stats.chisquare(1000 * found, 1000 * expected).pvalue > 1e-4


def damping():
    noise = NoiseModel()
    noise.add_all_qubit_quantum_error(DAMPING, "cx")
    return noise


DAMPING = amplitude_damping_error(0.2).tensor(amplitude_damping_error(0.1))


@pytest.mark.parametrize(
    ("make", "qubits", "shots", "method"),
    [
        (FakeManilaV2, 5, 32, "density_matrix"),
        (FakeManilaV2, 5, 1, "statevector"),
        (lambda: BackendSamplerV2(backend=FakeManilaV2()), 5, 32, "density_matrix"),
        (lambda: AerSimulator(noise_model=damping()), 5, 32, "density_matrix"),
        (lambda: AerSimulator(noise_model=damping()), 11, 32, "statevector"),
        (lambda: AerSimulator(noise_model=damping(), method="statevector"), 5, 32, "statevector"),
    ],
)
def test_few_shots_take_a_density_matrix_where_it_is_faster(make, qubits, shots, method, jobs):
    circuit = real_amplitudes(qubits, reps=2)
    scores(engine_for(circuit, make(), shots, **LOW_BITS), np.ones(3 * qubits))
    assert [row["method"] for job in jobs for row in job] == [method]


def test_a_density_matrix_gives_the_noisy_distribution(jobs):
    circuit, state = QuantumCircuit(3), DensityMatrix.from_int(0, 8)
    circuit.ry(Parameter("t"), range(3))
    state = state.evolve(circuit.assign_parameters([2.0]))
    for pair in ([0, 1], [1, 2]):
        circuit.cx(*pair)
        state = state.evolve(circuit.data[-1].operation, pair).evolve(Kraus(DAMPING), pair)
    found = scores(engine_for(circuit, AerSimulator(noise_model=damping()), 8), [[2.0]] * 300)
    assert {row["method"] for job in jobs for row in job} == {"density_matrix"}
    assert stats.chisquare(8 * found.sum(axis=0), 2400 * state.probabilities()).pvalue > 1e-4


def test_a_large_noise_model_keeps_the_errors_of_the_qubits_in_use():
    noise, circuit = NoiseModel(["ry", "x", "cx"]), QuantumCircuit(60, 3)
    for qubit in range(60):
        noise.add_quantum_error(pauli_error([("X", 1.0)]), "x", [qubit])
    noise.add_quantum_error(pauli_error([("XI", 1.0)]), "cx", [40, 50])
    noise.add_readout_error(ReadoutError([[0, 1], [1, 0]]), [55])
    circuit.ry(Parameter("t"), 55)
    circuit.x(40)
    circuit.cx(40, 50)
    circuit.measure([40, 50, 55], range(3))
    sampler = SmoothedSampler(AerSimulator(noise_model=noise), 0)
    assert sampler.run([(circuit, [0])], shots=4).result()[0].data.c.get_counts() == {"110": 4}


def chain(qubits, sampler, measured=None):
    circuit = QuantumCircuit(qubits, 1)
    circuit.ry(Parameter("t"), 0)
    circuit.cx(range(qubits - 1), range(1, qubits))
    circuit.measure(qubits - 1 if measured is None else measured, 0)
    return SmoothedClassifier(circuit, theta=[3.0], shots=4, sampler=sampler, seed=0)


def test_a_hundred_qubits_on_a_fake_backend_are_planned_but_not_simulated(jobs, tmp_path):
    classifier = chain(100, FakeFez())
    assert classifier.plan(None, num_samples=100).executions == 400
    for call in (
        lambda: classifier.certify(None, journal=tmp_path / "j"),
        lambda: classifier.run([(None,)]),
        lambda: classifier.fit([QuantumCircuit(100)] * 2, [0, 1]),
    ):
        with pytest.raises(ValueError, match=r"fake_fez.*its 100 qubits.*matrix_product_state"):
            call()
    assert not jobs
    assert not (tmp_path / "j").exists()


@pytest.mark.filterwarnings("ignore:.*has no QubitProperties")
def test_the_advice_for_a_circuit_that_is_too_wide_works():
    backend = GenericBackendV2(45, coupling_map=CouplingMap.from_line(45), noise_info=False)
    for sampler in (backend, AerSimulator(noise_model=damping())):
        with pytest.raises(ValueError, match=r"does not fit in memory.*matrix_product_state"):
            chain(45, sampler).probabilities(None)
    for sampler in (AerSimulator.from_backend(backend, method="matrix_product_state"), None):
        assert chain(45, sampler).predict(None, num_samples=12).tolist() == [1]
    # Aer drops what cannot reach the measurement.
    assert chain(45, backend, measured=1).predict(None, num_samples=12).tolist() == [1]


def test_an_exact_qml_sampler_is_refused_with_advice_that_works():
    exact = VQC(2).neural_network.sampler
    for build in (lambda s: chain(2, s), lambda s: SmoothedSampler(s, 0.1)):
        with pytest.raises(ValueError, match=r"QMLSampler\(shots=1024\).*sampler=None"):
            build(exact)
    for sampler in (QMLSampler(shots=1024), None):
        assert chain(2, sampler).predict(None).tolist() == [1]


def raw_network(inner):
    sampler = SmoothedSampler(inner, 1e-6, shots_per_draw=1024, seed=0)
    parts = {"feature_map": raw_feature_vector(4), "ansatz": real_amplitudes(2, reps=1)}
    return VQC(**parts, sampler=sampler).neural_network


def test_a_vqc_with_raw_features_is_smoothed():
    x, weights = np.array([1.0, 2, 3, 4]), np.ones(4)
    state = Statevector(x / np.linalg.norm(x))
    odd = state.evolve(real_amplitudes(2, reps=1).assign_parameters(weights)).probabilities([0])[1]
    found = raw_network(StatevectorSampler()).forward([x], weights)
    assert found[0, 1] == pytest.approx(odd, abs=0.05)
    with pytest.raises(ValueError, match=r"cannot run raw_feature_vector.*StatevectorSampler"):
        raw_network(AerSampler()).forward([x], weights)


@pytest.mark.parametrize("resets", [False, True])
def test_a_composite_instruction_is_judged_by_what_it_holds(resets):
    part, circuit = QuantumCircuit(1), QuantumCircuit(1)
    part.ry(Parameter("t"), 0)
    if resets:
        part.reset(0)
    circuit.append(part.to_instruction(), [0])
    circuit.measure_all()
    sampler = SmoothedSampler(StatevectorSampler(), 0)
    if resets:
        with pytest.raises(ValueError, match="reset"):
            sampler.run([(circuit, [np.pi])])
    else:
        result = sampler.run([(circuit, [np.pi])], shots=3).result()
        assert result[0].data.meas.get_counts() == {"1": 3}
