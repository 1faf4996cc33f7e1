"""Finds the composite gates whose definitions, which are what runs, do not do what they stand for.

The model asks about the user's circuit and about each input's preparation, before flattening has
erased those gates. A gate whose definition is exact must not be named. One that is not exact is
refused, unless it is a product formula that the user chose.
"""

import re
from collections.abc import Iterator
from typing import Any

import numpy as np
from qiskit import QuantumCircuit
from qiskit.circuit import (
    AnnotatedOperation,
    CircuitInstruction,
    ControlFlowOp,
    ControlledGate,
    Gate,
    Instruction,
)
from qiskit.circuit.library import (
    Initialize,
    PauliEvolutionGate,
    PermutationGate,
    StatePreparation,
    UnitaryGate,
)
from qiskit.exceptions import QiskitError
from qiskit.quantum_info import SparseObservable, SparsePauliOp, random_statevector
from qiskit.synthesis import LieTrotter, MatrixExponential, SuzukiTrotter
from scipy.linalg import expm

from .._notes import Note
from .state_preparation import check_own_definition

MAX_COMPARED_QUBITS = 8  # A wider gate's matrix takes too long to build.
MAX_COMPARED_CUSTOM_QUBITS = 10  # A gate of another maker is worth more time.


def approximated_gates(circuit: QuantumCircuit) -> list[Gate]:
    """The gates whose definitions may differ from their matrices, at any depth.

    A wrong state preparation is refused if it is under a modifier, where flattening cannot mend it.
    """
    found = []
    for operation, modified in _nested_operations(circuit):
        if isinstance(operation, StatePreparation):
            if modified:
                check_own_definition(operation)
        elif _is_approximated(operation, modified):
            found.append(operation)
    return found


def composite_names(circuit: QuantumCircuit) -> frozenset[str]:
    """The names, labels and classes that flattening erases, by which noise may know a gate."""
    names: set[str] = set()
    for operation, _ in _nested_operations(circuit):
        if isinstance(operation, StatePreparation | ControlFlowOp):
            continue
        is_synthesized = not isinstance(operation, Instruction) or isinstance(
            operation, PermutationGate
        )
        if is_synthesized or operation.definition is not None:
            names.update(filter(None, (operation.name, getattr(operation, "label", None))))
            names.update(map(class_name, type(operation).__mro__))
    # Qiskit numbers unnamed circuits, differently in each process.
    return frozenset(name for name in names if not re.search(r"circuit-\d", name))


def class_name(kind: type) -> str:
    return f"class {kind.__name__}"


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
    if not has_matrix:
        return False
    if _is_too_wide(operation):
        return _is_custom(operation) and operation.definition is not None
    return _matches_matrix(operation, phase_matters) is False


def _is_custom(gate: Gate) -> bool:
    return not gate.base_class.__module__.startswith("qiskit.")


def _is_too_wide(gate: Gate) -> bool:
    limit = MAX_COMPARED_CUSTOM_QUBITS if _is_custom(gate) else MAX_COMPARED_QUBITS
    return bool(gate.num_qubits > limit)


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
    if _is_too_wide(gate) or gate.definition is None:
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
    """Note the product formulas that the user chose, and refuse any other inexact definition."""
    gates = approximated_gates(circuit)
    for gate in gates:
        _refuse_unless_chosen(gate, where)
    if gates:
        yield Note(
            "product-formula",
            f"A PauliEvolutionGate in {where} runs as its product formula, not as the "
            "exp(-itH) that Statevector applies, and the two differ when terms do not commute.",
            "for a finer formula, raise the order or the reps of its SuzukiTrotter; to accept "
            "this one, compose gate.definition in the gate's place",
        )


def _refuse_unless_chosen(gate: Gate, where: str) -> None:
    if not isinstance(gate, PauliEvolutionGate):
        relation = "is too wide to be compared with" if _is_too_wide(gate) else "differs from"
        raise ValueError(
            f"the gate {gate.name!r} in {where} would run as its definition, which {relation} the "
            "matrix that Statevector applies; put the one that you mean in its place, as "
            "gate.definition or UnitaryGate(gate.to_matrix())"
        )
    formula = gate.synthesis
    if type(formula) is LieTrotter and formula.reps == 1 and formula.atomic_evolution is None:
        raise ValueError(
            f"a PauliEvolutionGate in {where} has terms that do not commute, so Qiskit's default "
            "of one Trotter step is not the exp(-itH) that Statevector applies; give the gate "
            "synthesis=SuzukiTrotter(order=4, reps=4), or an ansatz evolution= the same; if you "
            "mean the one step, pass circuit.decompose(), with reps= if the gate is nested"
        )
