"""Circuits from Qiskit's library agree with `Statevector`, or a warning says that they may not."""

import warnings

import numpy as np
import pytest
from qiskit import QuantumCircuit, transpile
from qiskit.circuit import Parameter
from qiskit.circuit import library as lib
from qiskit.circuit.library.data_preparation import UniformSuperpositionGate
from qiskit.circuit.random import random_circuit
from qiskit.quantum_info import (
    Pauli,
    SparseObservable,
    SparsePauliOp,
    Statevector,
    random_clifford,
    random_statevector,
    random_unitary,
)
from qiskit.synthesis import QDrift, SuzukiTrotter

from qiskit_smoothcert import SmoothCertWarning, SmoothedClassifier

ISING = SparsePauliOp(["ZZI", "IZZ", "XII", "IXI"], [1, 0.6, 0.8, -0.5])
COST = SparsePauliOp(["ZZI", "IZZ"], [1, 0.6])
TIME = Parameter("time")

EXACT = {
    "real_amplitudes": lambda: lib.real_amplitudes(3, reps=1),
    "efficient_su2": lambda: lib.efficient_su2(3, reps=1),
    "excitation_preserving": lambda: lib.excitation_preserving(3, "fsim", reps=1),
    "pauli_two_design": lambda: lib.pauli_two_design(3, reps=1, seed=0),
    "n_local": lambda: lib.n_local(3, ["u", "r"], ["crx", "ecr"], reps=1),
    "zz_feature_map": lambda: lib.zz_feature_map(3, reps=1),
    "pauli_feature_map": lambda: lib.pauli_feature_map(3, reps=1, paulis=["Y", "XZ"]),
    "qaoa": lambda: lib.qaoa_ansatz(COST, flatten=False),
    "flat evolution": lambda: lib.evolved_operator_ansatz(ISING),
    "hamiltonian_variational": lambda: lib.hamiltonian_variational_ansatz(ISING),
    "projectors": lambda: lib.PauliEvolutionGate(SparseObservable("+1Y"), TIME),
    "quantum_volume": lambda: lib.quantum_volume(3, seed=0),
    "iqp": lambda: lib.iqp([[6, 5, 3], [5, 4, 5], [3, 5, 1]]),
    "grover": lambda: lib.grover_operator(lib.PhaseOracleGate("a & (b | ~c)").definition),
    "phase_estimation": lambda: lib.phase_estimation(2, lib.iqp([[1]])),
    "random": lambda: random_circuit(4, 4, seed=0),
    "qft": lambda: lib.QFTGate(3),
    "permutation": lambda: lib.PermutationGate([1, 2, 0]),
    "linear": lambda: lib.LinearFunction([[1, 1, 0], [0, 1, 0], [1, 0, 1]]),
    "clifford": lambda: random_clifford(3, seed=0),
    "diagonal": lambda: lib.DiagonalGate(np.exp(1j * np.arange(4) ** 2)),
    "unitary": lambda: lib.UnitaryGate(random_unitary(4, seed=0)),
    "multiplexer": lambda: lib.UCGate([random_unitary(2, seed=s).data for s in range(2)]),
    "ucry": lambda: lib.UCRYGate([0.3, 1.1, 2.0, -0.4]),
    "preparation": lambda: lib.StatePreparation(random_statevector(4, seed=0)),
    "uniform": lambda: UniformSuperpositionGate(5, 3),
    "hamiltonian": lambda: lib.HamiltonianGate(SparsePauliOp(["XZ", "ZZ"]), 1.7),
    "pauli": lambda: lib.PauliGate("XYZ"),
    "pauli operator": lambda: Pauli("-iXY"),
    "rv": lambda: lib.RVGate(0.3, 1.0, -0.6),
    "mcmt": lambda: lib.MCMTGate(lib.HGate(), 2, 2),
    "mcx": lambda: lib.MCXGate(3, ctrl_state=2),
    "mcphase": lambda: lib.MCPhaseGate(TIME, 2),
    "graph": lambda: lib.GraphStateGate([[0, 1, 1], [1, 0, 0], [1, 0, 0]]),
    "adder": lambda: lib.ModularAdderGate(2),
    "half adder": lambda: lib.HalfAdderGate(1),
    "comparator": lambda: lib.IntegerComparatorGate(2, 2),
    "or": lambda: lib.OrGate(2),
    "linear rotations": lambda: lib.LinearPauliRotationsGate(2, 0.7, 0.2),
}
APPROXIMATE = {
    "evolution": lambda: lib.PauliEvolutionGate(ISING, TIME),
    "suzuki": lambda: lib.PauliEvolutionGate(ISING, 1.7, synthesis=SuzukiTrotter()),
    "qdrift": lambda: lib.PauliEvolutionGate(COST, 1.1, synthesis=QDrift(seed=0)),
    "evolved_operator": lambda: lib.evolved_operator_ansatz(ISING, flatten=False),
    "qaoa with a field": lambda: lib.qaoa_ansatz(ISING, flatten=False),
}


def holding(part):
    return QuantumCircuit(part.num_qubits).compose(part, range(part.num_qubits))


def as_gate(part):
    """A Clifford or a Pauli is no gate, and cannot be part of one as it is."""
    is_operator = not isinstance(part, QuantumCircuit) and hasattr(part, "to_instruction")
    return holding(part.to_instruction().definition if is_operator else part).to_gate()


def on_a_line(circuit):
    width = circuit.num_qubits
    return transpile(
        circuit,
        basis_gates=["rz", "sx", "cx"],
        coupling_map=[[q, q + 1] for q in range(width)],
        initial_layout=list(range(width, 0, -1)),
        seed_transpiler=0,
    )


FORMS = {
    "plain": lambda part: part,
    "nested": lambda part: holding(as_gate(part)).to_instruction(),
    "annotated": lambda part: as_gate(part).inverse(annotated=True).control(1),
    "transpiled": lambda part: part,
}


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("name", [*EXACT, *APPROXIMATE])
def test_agreement_a_refusal_or_a_warning(name, form):
    rng, part = np.random.default_rng(0), FORMS[form]({**EXACT, **APPROXIMATE}[name]())
    circuit = QuantumCircuit(part.num_qubits)
    circuit.ry(Parameter("a"), 0)
    for qubit in circuit.qubits:
        circuit.u(*rng.uniform(0, 3, 3), qubit)
    circuit.compose(part, rng.permutation(part.num_qubits).tolist(), inplace=True)
    circuit.rx(1.0, circuit.qubits)
    theta = {parameter.name: rng.uniform(0.5, 2) for parameter in circuit.parameters}
    given, read = circuit, None
    if form == "transpiled":
        given = on_a_line(circuit)
        if name in APPROXIMATE:  # The user's own transpile has chosen the formula.
            circuit, read = given, given.layout.final_index_layout()
    with warnings.catch_warnings(action="ignore"):
        expected = Statevector(circuit.assign_parameters(theta)).probabilities(read)
    if name in APPROXIMATE and name not in ("suzuki", "qdrift") and form != "transpiled":
        with pytest.raises(ValueError, match="one Trotter step"):
            SmoothedClassifier(given, theta=theta)
        return
    with warnings.catch_warnings(record=True, action="always") as caught:
        (found,) = SmoothedClassifier(given, theta=theta).probabilities(None)
    warned = any(warning.category is SmoothCertWarning for warning in caught)
    assert warned == (name in APPROXIMATE and form != "transpiled")
    assert warned != np.allclose(found, expected, atol=1e-6)
