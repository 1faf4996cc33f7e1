"""What the light cone leaves out changes no score, with measurements and resets anywhere."""

from collections import defaultdict

import numpy as np
import pytest
from qiskit import QuantumCircuit
from qiskit.circuit import Parameter, ParameterVector
from qiskit.circuit.library import get_standard_gate_name_mapping
from qiskit.quantum_info import DensityMatrix, Operator, random_statevector, random_unitary
from qiskit_aer.noise import ReadoutError

from qiskit_smoothcert._circuits.light_cone import ideal_action, light_cone, noisy_action
from qiskit_smoothcert._circuits.wires import walk
from qiskit_smoothcert._model.building import build_model

pytestmark = pytest.mark.filterwarnings("ignore:.*affect the readout")

GATES = {
    name: gate
    for name, gate in get_standard_gate_name_mapping().items()
    if 1 <= gate.num_qubits <= 3 and name not in ("measure", "reset", "delay")
}
ROTATIONS = [name for name, gate in GATES.items() if gate.params]
READOUTS = [
    {"interpret": lambda bits: bits & 1, "num_classes": 2},
    {"interpret": lambda bits: bits.bit_count() % 2, "num_classes": 2},
    {"observables": "IIZ"},
    {"observables": "IZX"},
]


def random_circuit(rng, measures):
    circuit, weights = QuantumCircuit(3, 2), iter(ParameterVector("w", 60))
    others = ["measure"] * 8 + ["reset"] * 6 + ["initialize", "unitary", "barrier"] * 2
    for name in rng.choice([*GATES, *ROTATIONS, *others], rng.integers(3, 12)):
        qubits = rng.permutation(3).tolist()
        if name in GATES:
            gate = GATES[name].base_class(*(next(weights) for _ in GATES[name].params))
            circuit.append(gate, qubits[: gate.num_qubits])
        elif name == "measure":
            circuit.measure(qubits[0], int(rng.integers(2)))
            circuit.id(qubits[0])  # So that it is no final measurement.
        elif name == "initialize":
            circuit.initialize(random_statevector(4, rng), qubits[:2])
        elif name == "unitary":
            circuit.unitary(random_unitary(4, rng), qubits[:2])
        else:
            getattr(circuit, name)(qubits[0])
    if measures:
        circuit.measure(0, 0)
    return circuit


def true_scores(model, values, start):
    """From one density matrix for each value of the clbits."""
    branches = {0: DensityMatrix(start)}
    for instruction, qubits, clbits in walk(model.circuit.assign_parameters(values)):
        if instruction.name != "measure":
            branches = {b: rho.evolve(instruction.operation, qubits) for b, rho in branches.items()}
            continue
        after = defaultdict(lambda: np.zeros((8, 8), complex))
        for bits, rho in branches.items():
            for bit in range(2):
                projected = rho.evolve(Operator(np.diag([1 - bit, bit])), qubits)
                after[bits & ~(1 << clbits[0]) | bit << clbits[0]] += projected.data
        branches = {bits: DensityMatrix(rho) for bits, rho in after.items()}
    if hasattr(model.readout, "operators"):
        return sum(rho.expectation_value(model.readout.operators[1]) for rho in branches.values())
    rows = np.array([[bits >> clbit & 1 for clbit in model.readout.clbits] for bits in branches])
    return model.readout.classes_of(rows) @ [rho.trace() for rho in branches.values()]


@pytest.mark.parametrize("starts_in_zero", [False, True])
@pytest.mark.parametrize("readout", READOUTS)
def test_an_inert_weight_changes_no_score(readout, starts_in_zero):
    rng, found = np.random.default_rng(starts_in_zero), 0
    for _ in range(100):
        circuit = random_circuit(rng, "interpret" in readout)
        model = build_model(circuit, **readout)
        inert = model.inert_columns(starts_in_zero=starts_in_zero)
        start = np.eye(8)[0] if starts_in_zero else random_statevector(8, rng)
        theta, shift = rng.uniform(0, 6, (2, len(inert)))
        moved, kept = (true_scores(model, t, start) for t in (theta + inert * shift, theta))
        assert moved == pytest.approx(kept, abs=1e-9), circuit
        found += inert.sum()
    assert found > 100


def test_what_is_reset_or_measured_in_vain_is_inert():
    circuit, w = QuantumCircuit(2, 2), ParameterVector("w", 3)
    circuit.ry(w[0], 0)
    circuit.reset(0)
    circuit.ry(w[1], 0)
    circuit.ry(w[2], 1)
    circuit.measure([0, 1], [0, 1])
    model = build_model(circuit, **READOUTS[0])
    assert model.inert_columns(starts_in_zero=False).tolist() == [True, False, True]
    circuit.append(ReadoutError(np.eye(4)[[0, 2, 1, 3]]), [], [0, 1])  # It swaps the clbits.
    assert not build_model(circuit, **READOUTS[0]).inert_columns(starts_in_zero=False)[2]


def test_a_last_diagonal_gate_counts_only_under_noise():
    circuit = QuantumCircuit(2)
    circuit.rzz(Parameter("t"), 0, 1)
    assert light_cone([ideal_action(circuit.data[0], [0, 1])], [0]).qubits == {0}
    assert light_cone([noisy_action([0, 1])], [0]).qubits == {0, 1}
