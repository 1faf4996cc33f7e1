"""Finds the composite gates whose definitions, which are what runs, do not do what they stand for.

The model asks about the user's circuit and about each input's preparation, before flattening has
erased those gates. A gate whose definition is exact must not be named.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np
from qiskit import QuantumCircuit
from qiskit.circuit import AnnotatedOperation, CircuitInstruction, ControlledGate, Gate
from qiskit.circuit.library import Initialize, PauliEvolutionGate, StatePreparation, UnitaryGate
from qiskit.exceptions import QiskitError
from qiskit.quantum_info import SparseObservable, SparsePauliOp, random_statevector
from qiskit.synthesis import MatrixExponential, SuzukiTrotter
from scipy.linalg import expm

from .._notes import Note
from .state_preparation import check_own_definition

MAX_COMPARED_QUBITS = 8  # A wider gate's matrix takes too long to build.


def approximated_gates(circuit: QuantumCircuit) -> list[Gate]:
    """One gate of each name whose definition differs from its matrix, at any depth.

    A wrong state preparation is refused if it is under a modifier, where flattening cannot mend it.
    """
    found: dict[str, Gate] = {}
    for operation, modified in _nested_operations(circuit):
        if isinstance(operation, StatePreparation):
            if modified:
                check_own_definition(operation)
        elif operation.name not in found and _is_approximated(operation, modified):
            found[operation.name] = operation
    return list(found.values())


def _nested_operations(circuit: QuantumCircuit) -> Iterator[tuple[Any, bool]]:
    """Each composite operation, and whether it is under a control or an annotation."""
    pending = [(instruction, False) for instruction in circuit.data]
    while pending:
        instruction, modified = pending.pop()
        if instruction.is_standard_gate() or isinstance(
            instruction.operation, UnitaryGate | Initialize
        ):
            continue
        operation = instruction.operation
        yield operation, modified
        if isinstance(operation, AnnotatedOperation):
            pending.append((CircuitInstruction(operation.base_op), True))
        elif isinstance(operation, ControlledGate) and operation.base_gate is not None:
            pending.append((CircuitInstruction(operation.base_gate), True))
        elif instruction.is_control_flow():
            pending += [(inner, modified) for block in operation.blocks for inner in block.data]
        elif not isinstance(operation, StatePreparation | PauliEvolutionGate):
            pending += [(inner, modified) for inner in getattr(operation, "definition", None) or ()]


def _is_approximated(operation: Any, phase_matters: bool) -> bool:
    if isinstance(operation, PauliEvolutionGate):
        formula = operation.synthesis
        if isinstance(formula, MatrixExponential):
            return False
        is_product = isinstance(formula, SuzukiTrotter) and formula.atomic_evolution is None
        if is_product and _terms_commute(operation):
            return False
        return _matches_matrix(operation, phase_matters) is not True
    has_matrix = isinstance(operation, Gate) and (
        hasattr(operation, "__array__") or type(operation).to_matrix is not Gate.to_matrix
    )
    return has_matrix and _matches_matrix(operation, phase_matters) is False


def _terms(gate: PauliEvolutionGate) -> list[tuple[str, list[int], complex]]:
    operators = gate.operator if isinstance(gate.operator, list) else [gate.operator]
    return [term for operator in operators for term in operator.to_sparse_list() if term[2]]


def _terms_commute(gate: PauliEvolutionGate) -> bool:
    """Whether all terms commute in pairs; a term may hold projectors, as under a control."""
    terms = _terms(gate)
    # Qiskit's code for a factor has its basis in two bits, and above them the projector's sign.
    codes = np.zeros((len(terms), gate.num_qubits), dtype=np.uint8)
    for row, (label, qubits, _) in zip(codes, terms, strict=True):
        row[qubits] = [SparseObservable.BitTerm[letter] for letter in label]
    bases, signs = codes & 3, codes >> 2
    mixed = ((bases > 0) & (bases != bases.max(axis=0, initial=0))).any(axis=0)
    for row in np.flatnonzero(bases[:, mixed].any(axis=1)):
        clash = (bases[:row] != bases[row]) & (bases[:row] > 0) & (bases[row] > 0)
        orthogonal = (bases[:row] == bases[row]) & (signs[:row] * signs[row] == 2)
        projected = clash & (signs[:row] + signs[row] > 0)
        may_not_commute = projected.any(axis=1) | (clash.sum(axis=1) % 2 == 1)
        if (may_not_commute & ~orthogonal.any(axis=1)).any():
            return False
    return True


def _matches_matrix(gate: Gate, phase_matters: bool) -> bool | None:
    """Compares the two on a random state, at generic angles; None if that cannot be done."""
    if gate.num_qubits > MAX_COMPARED_QUBITS or gate.definition is None:
        return None
    start = random_statevector(2**gate.num_qubits, seed=0)
    alone = QuantumCircuit(gate.num_qubits)
    alone.append(gate, alone.qubits)
    try:
        angles = np.random.default_rng(0).uniform(0.5, 1, alone.num_parameters)
        bound = alone.assign_parameters(angles).data[0].operation
        meant = _matrix(bound) @ start.data
        run = start.evolve(bound.definition).data
    except (QiskitError, TypeError, ValueError):
        return None
    phase = 1 if phase_matters else np.exp(1j * np.angle(np.vdot(run, meant)))
    return bool(np.linalg.norm(meant - phase * run) < 1e-7)


def _matrix(gate: Gate) -> Any:
    if not isinstance(gate, PauliEvolutionGate):
        return gate.to_matrix()
    # The gate's own to_matrix lets SciPy's warnings about sparse formats through to the user.
    hamiltonian = SparseObservable.from_sparse_list(_terms(gate), gate.num_qubits)
    return expm(
        -1j * float(gate.time) * SparsePauliOp.from_sparse_observable(hamiltonian).to_matrix()
    )


def approximations(circuit: QuantumCircuit, where: str) -> Iterator[Note]:
    """The gates that run as something else than their matrices."""
    for gate in approximated_gates(circuit):
        if isinstance(gate, PauliEvolutionGate):
            yield Note(
                "product-formula",
                f"A PauliEvolutionGate in {where} runs as its product formula, not as the "
                "exp(-itH) that Statevector applies, and the two differ when terms do not commute.",
                "for a finer formula, give the gate synthesis=SuzukiTrotter(order=4, reps=4), or "
                "an ansatz evolution= the same; to accept a formula, compose gate.definition in "
                "the gate's place",
            )
        else:
            yield Note(
                "definition-differs",
                f"The gate {gate.name!r} in {where} runs as its definition, which differs from "
                "the matrix that Statevector applies.",
                "correct its definition, or use UnitaryGate(gate.to_matrix()) in its place",
            )
