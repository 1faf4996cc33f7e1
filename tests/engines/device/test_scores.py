"""Scores from shots agree with exact simulation, whatever the sampler, circuit and readout."""

import pickle

import numpy as np
import pytest
from qiskit import ClassicalRegister, QuantumCircuit, QuantumRegister, transpile
from qiskit.circuit import Clbit, Parameter, ParameterVector
from qiskit.primitives import BackendSamplerV2, StatevectorSampler
from qiskit.providers.basic_provider import BasicSimulator
from qiskit.quantum_info import (
    Operator,
    SparsePauliOp,
    Statevector,
    random_statevector,
    random_unitary,
)
from qiskit.transpiler import generate_preset_pass_manager
from qiskit_aer import AerSimulator
from qiskit_aer.noise import NoiseModel, pauli_error
from qiskit_aer.primitives import SamplerV2 as AerSampler
from qiskit_ibm_runtime import Sampler
from qiskit_ibm_runtime.fake_provider import FakeManilaV2

from qiskit_smoothcert._engines.device.binding import MergedRotations
from qiskit_smoothcert.library import qcnn
from tests.engines.device.support import (
    FRACTIONAL,
    Opaque,
    Wrapper,
    batch_of,
    coin,
    engine_for,
    exact,
    line,
    scores,
    tuned_aer,
)

pytestmark = pytest.mark.filterwarnings("ignore:.*has no QubitProperties")

SHOTS, CLOSE = 2000, 0.05


def unseen_aer():
    seeds = iter(range(10**9, 10**15, 10**9))
    return Opaque(lambda pubs, shots: AerSampler(seed=next(seeds)).run(pubs, shots=shots))


SAMPLERS = {
    "none": lambda: None,
    "aer": tuned_aer,
    "density matrix": lambda: AerSimulator(method="density_matrix"),
    "matrix product state": lambda: AerSimulator(method="matrix_product_state"),
    "statevector": StatevectorSampler,
    "basic": BasicSimulator,
    "backend sampler": lambda: BackendSamplerV2(backend=line()),
    "device": line,
    "fractional device": lambda: line(gates=FRACTIONAL),
    "runtime on aer": lambda: Sampler(AerSimulator()),
    "runtime on a device": lambda: Sampler(line()),
    "wrapper": lambda: Wrapper(AerSampler(seed=1)),
    "opaque": unseen_aer,
}
every_sampler = pytest.mark.parametrize("make", SAMPLERS.values(), ids=SAMPLERS)


def triangle():
    """Needs routing on a chain, and ends with a weight that compiling drops."""
    w = ParameterVector("w", 12)
    circuit = QuantumCircuit(3)
    circuit.ry(w[11], 0)
    circuit.rx(2 * w[2] + w[10], 1)
    circuit.cry(w[1], 0, 2)
    circuit.rzz(w[3] * w[4], 1, 2)
    circuit.crx(w[5].sin(), 1, 0)
    circuit.u(w[6], 0.3, w[7], 2)
    circuit.rxx(w[8], 0, 2)
    circuit.cp(w[9], 0, 1)
    circuit.h(1)
    circuit.rz(w[0], 0)
    return circuit


ROWS = np.random.default_rng(0).uniform(-3, 3, (2, 12))


def inputs():
    bell = QuantumCircuit(3)
    bell.initialize([0.6, 0.8j], 2)
    bell.cx(2, 0)
    bell.unitary(random_unitary(2, seed=2), 1)
    return [random_statevector(8, seed=1), bell]


@every_sampler
def test_probabilities(make):
    found = scores(engine_for(triangle(), make(), SHOTS), ROWS)
    expected = [exact(triangle(), row).probabilities() for row in ROWS]
    np.testing.assert_allclose(found, expected, atol=CLOSE)


@every_sampler
def test_observables_on_input_states(make):
    observables = [
        SparsePauliOp(["XYZ", "ZII", "III"], [0.5, -0.4, 2]),
        SparsePauliOp(["IYZ", "IIX"], [0.7, 0.3]),
    ]
    engine = engine_for(triangle(), make(), SHOTS, observables=observables)
    found = scores(engine, ROWS, states=inputs(), repeats=[1, 2])
    finals = [exact(triangle(), row, state) for row, state in zip(ROWS, inputs(), strict=True)]
    expected = [[final.expectation_value(o).real for o in observables] for final in finals]
    np.testing.assert_allclose(found, np.repeat(expected, [1, 2], axis=0), atol=CLOSE + 0.02)
    assert len(engine.compiled.measurements) == 2
    assert "basis-change" in [note.code for note in engine.info.notes]


@pytest.mark.parametrize("make", [lambda: None, StatevectorSampler, line, unseen_aer])
@pytest.mark.parametrize("compiled", ["already", "by pass_manager"])
def test_input_states_follow_the_layout(make, compiled):
    manager = generate_preset_pass_manager(1, line(), initial_layout=[4, 0, 2], seed_transpiler=1)
    circuit = manager.run(triangle()) if compiled == "already" else triangle()
    found = scores(engine_for(circuit, make(), SHOTS, pass_manager=manager), ROWS, states=inputs())
    finals = [exact(triangle(), row, state) for row, state in zip(ROWS, inputs(), strict=True)]
    np.testing.assert_allclose(found, [final.probabilities() for final in finals], atol=CLOSE)


@pytest.mark.parametrize("noise_on", ["angles", "pulses"])
def test_each_site_keeps_its_meaning_on_a_device(noise_on):
    backend = line(3, FRACTIONAL)
    circuit = transpile(triangle(), line(3, ["rz", "sx", "cz"]), seed_transpiler=0)
    engine = engine_for(circuit if noise_on == "pulses" else triangle(), backend, noise_on=noise_on)
    model = engine.compiled.model
    rows = np.random.default_rng(1).uniform(-1, 1, (2, len(model.columns)))
    bare = model.template.remove_final_measurements(inplace=False)
    measured = [model.template.find_bit(s.qubits[0]).index for s in model.template.data[-3:]]
    for row, found in zip(rows, scores(engine, rows), strict=True):
        final = exact(bare, {p: row[model.column_of[p]] for p in bare.parameters})
        np.testing.assert_allclose(found, final.probabilities(measured), atol=CLOSE)


@pytest.mark.parametrize("make", [lambda: None, StatevectorSampler, line])
def test_loose_aliased_and_scattered_clbits(make):
    bits = [Clbit() for _ in range(10)]
    circuit = QuantumCircuit(QuantumRegister(3), bits)
    circuit.add_register(ClassicalRegister(name="shape", bits=[bits[9], bits[1]]))
    circuit.add_register(ClassicalRegister(name="again", bits=[bits[1], bits[2]]))
    circuit.ry(Parameter("t"), 0)
    circuit.x(1)
    circuit.measure([0, 1, 2], [9, 4, 1])
    engine = engine_for(circuit, make(), 10, interpret={16: 1, 528: 2, 0: 0}.get)
    assert scores(engine, [[0], [np.pi]]).tolist() == [[0, 1, 0], [0, 0, 1]]


@pytest.mark.parametrize("make", [lambda: None, tuned_aer, lambda: line(control_flow=True)])
def test_mid_circuit_measurement_reset_and_control_flow(make):
    bits = [Clbit() for _ in range(3)]
    scattered = ClassicalRegister(name="pair", bits=[bits[2], bits[0]])
    circuit = QuantumCircuit(QuantumRegister(2), bits, scattered)
    circuit.ry(Parameter("a"), 0)
    circuit.measure(0, 0)
    circuit.reset(0)
    with circuit.if_test((scattered, 2)):
        circuit.x(0)
        circuit.cry(2 * Parameter("b"), 0, 1)
    circuit.measure([0, 1], [2, 1])
    expected = np.zeros(8)
    expected[[0, 5, 7]] = 0.25, 0.75 * np.cos(1) ** 2, 0.75 * np.sin(1) ** 2
    found = scores(engine_for(circuit, make(), SHOTS), [2 * np.pi / 3, 1])
    np.testing.assert_allclose(found[0], expected, atol=CLOSE)


def test_a_loop_variable_in_an_angle():
    circuit, weight = QuantumCircuit(1), Parameter("t")
    with circuit.for_loop(range(3)) as index:
        circuit.rx(weight * index, 0)
    if circuit.num_parameters == 1:
        assert scores(engine_for(circuit, None, 50), [np.pi / 3]).tolist() == [[0, 1]]
    else:
        with pytest.raises(ValueError, match="unroll the loop, or upgrade Qiskit"):
            engine_for(circuit, None, 50)


def chain(num_qubits):
    circuit = QuantumCircuit(num_qubits)
    circuit.ry(Parameter("t"), 0)
    circuit.cx(range(num_qubits - 1), range(1, num_qubits))
    circuit.crx(Parameter("u"), 0, num_qubits - 1)
    return circuit


def test_a_hundred_qubits():
    outcomes = {0: 0, 2**100 - 1: 1, 2**99 - 1: 2}
    engine = engine_for(chain(100), None, 400, interpret=outcomes.get, num_classes=3)
    found = scores(engine, [[0, 1], [np.pi, np.pi], [np.pi / 2, np.pi / 2]])
    np.testing.assert_allclose(found, [[1, 0, 0], [0, 0, 1], [0.5, 0.25, 0.25]], atol=0.08)


def test_a_wide_circuit_with_long_gates_as_a_matrix_product_state():
    circuit = triangle()
    wide = QuantumCircuit(60, 3)
    wide.h(range(1, 59))
    wide.compose(circuit, [59, 0, 30], inplace=True)
    wide.measure([59, 0, 30], range(3))
    engine = engine_for(wide, None, 500)
    start = Statevector.from_label("+00")
    expected = exact(circuit, ROWS[0], start).probabilities()
    np.testing.assert_allclose(scores(engine, ROWS[0])[0], expected, atol=0.08)


def test_input_states_on_twelve_qubits():
    engine = engine_for(chain(12), None, SHOTS, interpret=lambda outcome: outcome >> 10)
    states = [random_statevector(2**12, seed=0), Statevector.from_label("+" * 11 + "1")]
    found = scores(engine, [[1, 2], [2, 1]], states=states)
    expected = [exact(chain(12), row, s) for row, s in zip([[1, 2], [2, 1]], states, strict=True)]
    np.testing.assert_allclose(found, [e.probabilities([10, 11]) for e in expected], atol=CLOSE)


@pytest.mark.parametrize("prepared", [False, True])
def test_merged_and_fused_gates_of_the_qcnn(prepared):
    circuit = qcnn(12)
    engine = engine_for(circuit, AerSimulator(), 20_000)
    (bindable,) = engine.compiled.circuits(None).bindables
    assert bindable.profile.gates < len(circuit.data) / 2
    assert (
        engine.compiled.adapter.seed_sampler(bindable, 1, 0).options.run_options["fusion_max_qubit"]
        == 2
    )
    rows = np.random.default_rng(0).uniform(-0.6, 0.6, (2, circuit.num_parameters))
    state = Statevector.from_label("01r0+0010l00" if prepared else "0" * 12)
    found = scores(engine, rows, states=[state] * 2 if prepared else None)
    kept = [circuit.find_bit(step.qubits[0]).index for step in circuit.data[-2:]]
    bare = circuit.remove_final_measurements(inplace=False)
    expected = [exact(bare, row, state).probabilities(kept) for row in rows]
    np.testing.assert_allclose(found, expected, atol=0.015)


@pytest.mark.parametrize("seed", range(5))
def test_merging_rotations_keeps_the_unitary(seed):
    rng, weights = np.random.default_rng(seed), ParameterVector("w", 4)
    circuit = QuantumCircuit(3)
    for _ in range(25):
        qubits = rng.permutation(3)[: rng.integers(1, 3)].tolist()
        for axis in rng.choice(list("xyzp"), rng.integers(1, 4)):
            name = "c" * (len(qubits) - 1) + ("p" if axis == "p" else f"r{axis}")
            angle = [*weights, np.pi, 0.0, weights[0] * weights[1]][rng.integers(7)]
            getattr(circuit, name)(angle, *qubits)
    merged, row = MergedRotations(circuit), rng.uniform(-7, 7, circuit.num_parameters)
    bound = merged.circuit.assign_parameters(merged.values(row[None])[0])
    assert len(bound.data) < len(circuit.data)
    assert Operator(bound).equiv(Operator(circuit.assign_parameters(row)))


def test_outcomes_of_no_class_have_no_share():
    circuit = QuantumCircuit(2)
    circuit.ry(Parameter("t"), 1)
    engine = engine_for(circuit, None, 20, interpret={0: 0, 1: 1}.get)
    assert scores(engine, [[0], [np.pi]]).tolist() == [[1, 0], [0, 0]]


def flipping(gate, qubits=1):
    noise = NoiseModel()
    noise.add_all_qubit_quantum_error(pauli_error([("X" * qubits, 1)]), gate)
    return noise


def test_noise_on_a_controlled_rotation_is_kept():
    circuit = QuantumCircuit(2)
    circuit.initialize("01")
    circuit.cry(Parameter("t"), 0, 1)
    engine = engine_for(circuit, AerSimulator(noise_model=flipping("cry", 2)), 10)
    assert scores(engine, [[np.pi], [0]]).argmax(axis=1).tolist() == [0, 2]


def test_gates_are_translated_into_those_that_have_noise():
    circuit = QuantumCircuit(2)
    circuit.rz(Parameter("t"), 0)
    circuit.cz(0, 1)
    sampler = AerSampler(options={"run_options": {"noise_model": flipping("cx", 2)}})
    assert scores(engine_for(circuit, sampler, 10), [0]).tolist() == [[0, 1, 0, 0]]


def test_a_pulse_keeps_the_noise_of_the_gate_that_it_stands_for():
    circuit = QuantumCircuit(1)
    circuit.x(0)
    engine = engine_for(circuit, AerSimulator(noise_model=flipping("x")), 10, noise_on="pulses")
    assert scores(engine, [[0], [np.pi]]).tolist() == [[1, 0], [0, 1]]


@pytest.mark.parametrize("wrap", [lambda backend: backend, Sampler, AerSimulator.from_backend])
def test_a_fake_backend_has_its_noise(wrap):
    circuit = transpile(coin(), FakeManilaV2(), initial_layout=[2])
    misread = FakeManilaV2().target["measure"][2,].error
    found = scores(engine_for(circuit, wrap(FakeManilaV2()), SHOTS), [[0], [np.pi]])
    assert (found[0, 1] + found[1, 0]) / 2 == pytest.approx(misread, abs=0.02)
    assert misread > 0.05


@pytest.mark.parametrize("name", ["none", "aer", "statevector", "fractional device", "wrapper"])
def test_an_engine_can_be_sent_to_a_worker(name):
    engine = engine_for(triangle(), SAMPLERS[name](), 50)
    batch = batch_of(ROWS, states=inputs())
    before = engine.score(batch).values
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(engine)).score(batch).values, before)
