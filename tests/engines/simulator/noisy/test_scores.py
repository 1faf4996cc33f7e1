"""The noisy simulator's scores, against Aer's density-matrix method."""

from dataclasses import replace
from functools import cache

import numpy as np
import pytest
from qiskit import QuantumCircuit, transpile
from qiskit.circuit import ParameterVector
from qiskit.circuit.library import get_standard_gate_name_mapping, real_amplitudes
from qiskit.quantum_info import (
    Kraus,
    SparsePauliOp,
    random_quantum_channel,
    random_statevector,
    random_unitary,
)
from qiskit.transpiler import generate_preset_pass_manager
from qiskit_aer import AerSimulator
from qiskit_aer import noise as errors
from qiskit_ibm_runtime.fake_provider import FakeFez, FakeManilaV2, FakeSherbrooke
from scipy import stats

from qiskit_smoothcert import NoisySimulator, SmoothedClassifier
from qiskit_smoothcert._engines.simulator import NoisyEngine
from qiskit_smoothcert._engines.simulator.kernels.launch import NoisyCall
from tests.devices import encoded_ansatz, fractional
from tests.engines.simulator.noisy.oracle import on_aer, random_batch

GATES = {
    1: ["h", "sx", "t", "id", "rx", "ry", "rz", "p", "u", "r"],
    2: ["cx", "cz", "ecr", "swap", "rzz", "rxx", "rzx", "cp", "cry"],
    3: ["ccx"],
}
BACKENDS = {
    "cz": FakeFez,
    "ecr": FakeSherbrooke,
    "cx": FakeManilaV2,
    "fractional": lambda: fractional([(0, 1), (1, 2), (2, 3)], noise_info=True),
}


@cache
def device(kind):
    backend = BACKENDS[kind]()
    return backend, NoisySimulator(backend)


def random_circuit(rng, width, length, widest=3):
    circuit, weights = QuantumCircuit(width), ParameterVector("w", 4)
    circuit.ry(weights[0], range(width))
    for _ in range(length):
        size = min(rng.choice([1, 2, 3], p=[0.5, 0.45, 0.05]), width, widest)
        gate = get_standard_gate_name_mapping()[rng.choice(GATES[size])]
        a, b = (weights[index] for index in rng.integers(4, size=2))
        forms = [a, 0.4 - 2 * a + b, a * b, rng.uniform(-3, 3)]
        angles = [forms[rng.integers(4)] for _ in gate.params]
        circuit.append(gate.base_class(*angles), rng.permutation(width)[:size].tolist())
    return circuit


def random_error(rng, width):
    seed, relaxing = int(rng.integers(1000)), errors.thermal_relaxation_error(50, 70, 1, 0.1)
    for _ in range(width - 1):
        relaxing = relaxing.expand(errors.amplitude_damping_error(0.03))
    kind = rng.integers(4) if width < 3 else 0
    if kind == 0:
        return errors.pauli_error([("I" * width, 0.9), ("XYZ"[:width], 0.1)])
    if kind == 1:
        return errors.depolarizing_error(0.05, width).compose(relaxing)
    if kind == 2:
        return errors.coherent_unitary_error(random_unitary(2**width, seed).power(0.1))
    identity = Kraus(np.eye(2**width))
    return errors.QuantumError(0.9 * identity + 0.1 * random_quantum_channel(2**width, seed=seed))


def random_noise(rng, circuit):
    noise = errors.NoiseModel(sorted({*circuit.count_ops(), "u", "cx"} - {"cry", "measure"}))
    for name in sorted(set(circuit.count_ops()) - {"cry", "measure"}):
        step = next(step for step in circuit.data if step.name == name)
        qubits = [circuit.find_bit(qubit).index for qubit in step.qubits]
        noise.add_all_qubit_quantum_error(random_error(rng, len(qubits)), name)
        if len(qubits) == 1:
            noise.add_quantum_error(random_error(rng, 1), name, qubits, warnings=False)
    noise.add_all_qubit_readout_error([[0.97, 0.03], [0.08, 0.92]])
    noise.add_readout_error([[0.9, 0.1], [0.2, 0.8]], [0], warnings=False)
    noise.add_all_qubit_quantum_error(random_error(rng, 1), "measure")
    return noise


def random_readout(rng, width):
    if (kind := rng.integers(3)) == 0:
        labels = ["".join(rng.choice([*"IXYZ"], width)) for _ in range(3)]
        return {"observables": SparsePauliOp([*labels, "Z" * width], [*rng.normal(0, 0.2, 3), 1])}
    classes = [0, 2, *rng.choice([0, 1, 2, None], 2**width - 2)]
    return {"interpret": classes.__getitem__ if kind == 1 else lambda b: b.bit_count() % 2}


def assert_matches_aer(clf, batch, noise=None):
    engine = clf._runner.engine
    assert isinstance(engine, NoisyEngine)
    found = engine.score(replace(batch, bare=True)).values
    np.testing.assert_allclose(found, on_aer(clf, batch, noise), rtol=0, atol=1e-5)


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("seed", range(10))
def test_random_circuits_under_random_noise_models(seed):
    rng = np.random.default_rng(seed)
    circuit = random_circuit(rng, width := 1 + seed % 5, 10)
    if seed % 3 == 2:
        circuit.reset(0)
        circuit.unitary(random_unitary(4, seed) if width > 1 else np.eye(2), range(min(2, width)))
    noise = random_noise(rng, circuit)
    clf = SmoothedClassifier(
        circuit,
        noise_on=["parameters", "angles"][seed // 5 % 2],
        sampler=NoisySimulator(noise),
        **random_readout(rng, width),
    )
    states = [random_statevector(2**width, seed)] if seed % 2 else None
    assert_matches_aer(clf, random_batch(clf, rng, states), noise)


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize(
    ("seed", "kind", "noise_on", "with_states"),
    [
        (0, "cz", "calibration", False),
        (1, "cz", "parameters", True),
        (2, "ecr", "calibration", False),
        (3, "cx", "pulses", False),
        (4, "cx", "angles", True),
        (5, "fractional", "parameters", True),
        (6, "fractional", "calibration", False),
    ],
)
def test_random_circuits_on_devices(seed, kind, noise_on, with_states):
    rng, (backend, simulator) = np.random.default_rng(seed), device(kind)
    circuit = random_circuit(rng, 3, 6, widest=2)
    circuit.rzz(circuit.parameters[0], 0, 1)
    passes = generate_preset_pass_manager(
        1, backend, seed_transpiler=0, qubits_initially_zero=False
    )
    clf = SmoothedClassifier(
        circuit,
        noise_on=noise_on,
        sampler=simulator,
        pass_manager=passes if noise_on == "pulses" else None,
        **random_readout(rng, 3),
    )
    states = [random_statevector(8, seed)] if with_states else None
    assert_matches_aer(clf, random_batch(clf, rng, states))


def test_gates_that_aers_density_matrix_lacks_match_the_ideal_simulator():
    names, angles = ["crx", "crz", "cu", "csx", "cswap", "ryy"], ParameterVector("w", 4)
    circuit = QuantumCircuit(3)
    for turn, gate in enumerate(map(get_standard_gate_name_mapping().get, names)):
        qubits = np.roll(range(3), turn)[: gate.num_qubits].tolist()
        circuit.append(gate.base_class(*angles[: len(gate.params)]), qubits)
    ideal, X = SmoothedClassifier(circuit, theta=[1, 2, 3, 4]), [random_statevector(8, 0)]
    noisy = ideal.with_options(sampler=NoisySimulator(errors.NoiseModel(names)))
    assert set(noisy._runner.engine.compiled.base.circuit.count_ops()) == {*names, "measure"}
    np.testing.assert_allclose(noisy.probabilities(X), ideal.probabilities(X), atol=1e-12)


def test_labels_channels_and_preparations_are_as_on_aer():
    noise, damping = errors.NoiseModel(["ry", "cx", "x"]), errors.amplitude_damping_error(0.3)
    noise.add_all_qubit_quantum_error(damping, ["delay", "ry", "mine", "reset"])
    noise.add_all_qubit_quantum_error(errors.PauliLindbladError(["XY"], [0.1]), "cx")
    circuit, start = QuantumCircuit(3, 4), QuantumCircuit(3)
    circuit.ry(ParameterVector("w", 1)[0], 0, label="spared")
    circuit.delay(10, 0)
    circuit.x(2, label="mine")
    circuit.cx(0, 2)
    circuit.append(damping, [2])
    circuit.ry(0.4, 1)
    circuit.measure([2, 0], [0, 3])
    start.initialize(random_statevector(4, 1), [2, 0])
    start.ry(1, 1)
    start.cx(1, 2)
    clf = SmoothedClassifier(circuit, interpret=lambda b: b % 3, sampler=NoisySimulator(noise))
    states = [start, random_statevector(8, 2), QuantumCircuit(3)]
    assert_matches_aer(clf, random_batch(clf, np.random.default_rng(0), states), noise)


def test_a_scheduled_circuit_relaxes_as_in_the_model_of_the_whole_device():
    backend, simulator = device("cx")
    circuit = real_amplitudes(3, reps=1)
    circuit.delay(20, 1, "us")
    circuit.measure_all()
    scheduled = transpile(circuit, backend, scheduling_method="asap", seed_transpiler=0)
    noise = errors.NoiseModel.from_backend(backend)
    for sampler in (simulator, NoisySimulator(noise)):
        clf = SmoothedClassifier(scheduled, sampler=sampler)
        assert_matches_aer(clf, random_batch(clf, np.random.default_rng(0)), noise)


def test_pulses_keep_the_errors_of_the_gates_that_they_stand_for():
    circuit, options = encoded_ansatz(2, 1)
    circuit = transpile(circuit, basis_gates=["sx", "rz", "cz"], seed_transpiler=0)
    noise = random_noise(rng := np.random.default_rng(0), circuit)
    sampler = NoisySimulator(noise)
    clf = SmoothedClassifier(circuit, noise_on="calibration", sampler=sampler, **options)
    assert_matches_aer(clf, random_batch(clf, rng, repeats=2), noise)


def test_the_errors_of_measuring_are_those_of_aers_shots():
    circuit, noise = real_amplitudes(2, reps=1), errors.NoiseModel(["ry", "cx"])
    noise.add_all_qubit_quantum_error(errors.amplitude_damping_error(0.3), "measure")
    noise.add_readout_error([[0.9, 0.1], [0.3, 0.7]], [1])
    clf = SmoothedClassifier(circuit, theta=[2, 1, 0.3, 1], sampler=NoisySimulator(noise), seed=0)
    shares = clf.with_options(sampler=AerSimulator(noise_model=noise), shots=8000).probabilities(
        None
    )
    assert stats.chisquare(8000 * shares[0], 8000 * clf.probabilities(None)[0]).pvalue > 1e-3


def test_observables_are_estimated_from_shots_with_the_law_that_they_have_on_aer():
    circuit, noise = real_amplitudes(2, reps=1), errors.NoiseModel(["ry", "cx", "h"])
    noise.add_all_qubit_quantum_error(errors.amplitude_damping_error(0.3), "h")
    noise.add_all_qubit_readout_error([[0.9, 0.1], [0.2, 0.8]])
    observable = SparsePauliOp(["ZI", "IZ", "ZZ", "XX"], [1, 2, 4, 8])
    clf = SmoothedClassifier(
        circuit, observables=observable, sampler=NoisySimulator(noise), shots=1
    )
    batch = random_batch(clf, np.random.default_rng(1), repeats=600)
    ours, theirs = (
        np.unique(each._runner.engine.score(batch).values[:, 1].round(6), return_counts=True)
        for each in (clf, clf.with_options(sampler=AerSimulator(noise_model=noise)))
    )
    assert ours[0].tolist() == theirs[0].tolist()
    assert stats.chi2_contingency([ours[1], theirs[1]]).pvalue > 1e-3


def test_rounding_stays_within_its_bound_and_no_row_depends_on_its_company():
    circuit, options = encoded_ansatz(4, 3)
    clf = SmoothedClassifier(circuit, noise_on="calibration", sampler=device("cz")[1], **options)
    engine = clf._runner.engine
    lowered = engine.kernel.plan(has_states=False).exact
    draws = engine.kernel.table.draws(random_batch(clf, np.random.default_rng(0), repeats=70))
    call = NoisyCall(lowered.program, draws, None)
    single, double = call.scores(np.float32)[0], call.scores(np.float64)[0]
    assert 0 < 2 * np.abs(single - double).max() < lowered.error < 0.01
    assert np.array_equal(call.take(slice(5, 9)).scores(np.float32)[0], single[5:9])


@pytest.mark.parametrize("side", [-1, 1])
def test_rounding_settles_no_vote(side):
    circuit, noise = real_amplitudes(1, reps=0), errors.NoiseModel()
    noise.add_all_qubit_quantum_error(errors.amplitude_damping_error(0.2), "ry")
    tie = 2 * np.arcsin(np.sqrt(0.5 / 0.8))
    clf = SmoothedClassifier(
        circuit, theta=[tie + side * 5e-9], sigma=2e-10, sampler=NoisySimulator(noise), shots=None
    )
    assert clf.certify(None, num_samples=50).data.counts[0, int(side > 0)] == 50
