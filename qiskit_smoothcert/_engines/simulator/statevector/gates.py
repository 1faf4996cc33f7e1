"""Every gate as a product of factors: constant matrices, and rotations by one angle."""

import math
from collections.abc import Iterator, Sequence
from functools import cache
from typing import NamedTuple, cast

import numpy as np
from qiskit import QuantumCircuit
from qiskit.circuit import Instruction, ParameterVector
from qiskit.circuit.library import (
    Initialize,
    StatePreparation,
    SwapGate,
    get_standard_gate_name_mapping,
)

from ...._circuits.state_preparation import checked_definition
from ...._circuits.wires import walk
from ...._numbers import Amplitudes
from .angles import Affine, AngleTable, affine_form
from .light_cone import MAX_QUBITS, PlacedGate

_X = np.array([[0, 1], [1, 0]], dtype=complex)
_Y = np.array([[0, -1j], [1j, 0]])
_Z = np.array([[1, 0], [0, -1]], dtype=complex)
_ONE = np.array([[0, 0], [0, 1]], dtype=complex)

# A gate is exp(-i t H / 2) for its H here, up to a global phase; its first qubit is the low bit.
GENERATORS = {
    "rx": _X, "ry": _Y, "rz": _Z, "p": _Z, "u1": _Z,
    "rxx": np.kron(_X, _X), "ryy": np.kron(_Y, _Y), "rzz": np.kron(_Z, _Z), "rzx": np.kron(_X, _Z),
    "crx": np.kron(_X, _ONE), "cry": np.kron(_Y, _ONE), "crz": np.kron(_Z, _ONE),
}  # fmt: skip


class Factor(NamedTuple):
    """The `matrix` itself or, given an angle a, exp(-i a matrix) with eigenvalues 0 and +-1."""

    qubits: tuple[int, ...]
    matrix: Amplitudes
    """Only the first column, if it prepares a state on qubits that are still 0."""
    angle: Affine | None = None


def factors_of(gates: list[PlacedGate], table: AngleTable, occupied: set[int]) -> list[Factor]:
    """Lower gates; all qubits but the `occupied` ones start in 0."""
    occupied = set(occupied)
    factors: list[Factor] = []
    for instruction, qubits, position in gates:
        operation, forms = instruction.operation, table.forms[position]
        if isinstance(operation, Initialize):
            # An input state is reset by moving it to a spare qubit, which nothing reads.
            for qubit in sorted(occupied.intersection(qubits)):
                factors += _constants(SwapGate(), (qubit, -1 - qubit))
                occupied ^= {qubit, -1 - qubit}
            operation = operation.definition.data[-1].operation
        if _lists_amplitudes(operation) and occupied.isdisjoint(qubits):
            column = np.array(operation.params, dtype=complex)[:, None]
            factors.append(Factor(qubits, column / np.linalg.norm(column)))
        elif forms:
            factors += _rotations(operation.name, qubits, forms)
        else:
            factors += _constants(operation, qubits)
        occupied.update(qubits)
    if len(occupied) > MAX_QUBITS:
        raise ValueError(
            f"to reset input states, initialize needs {len(occupied)} qubits but the built-in "
            f"simulator's limit is {MAX_QUBITS}; pass a sampler, such as sampler=AerSimulator()"
        )
    return factors


def _lists_amplitudes(operation: Instruction) -> bool:
    return (
        isinstance(operation, StatePreparation)
        and operation.name == "state_preparation"
        and len(operation.params) == 2**operation.num_qubits
    )


def _constants(operation: Instruction, qubits: tuple[int, ...]) -> Iterator[Factor]:
    if isinstance(operation, StatePreparation):
        for step, inner, _ in walk(checked_definition(operation)):
            yield from _constants(step.operation, tuple(qubits[q] for q in inner))
    else:
        yield Factor(qubits, np.asarray(operation.to_matrix(), dtype=complex))


def _rotations(name: str, qubits: Sequence[int], forms: list[Affine]) -> Iterator[Factor]:
    """A standard gate that has angles; those that are mere numbers give constant factors."""
    for on, matrix, angle in _pattern(name):
        angle = angle and _substituted(angle, forms)
        if angle and not angle.terms:
            cosine, sine = math.cos(angle.constant), math.sin(angle.constant)
            matrix = np.eye(len(matrix)) + (cosine - 1) * matrix @ matrix - 1j * sine * matrix
            angle = None
        yield Factor(tuple(qubits[q] for q in on), matrix, angle)


@cache
def _pattern(name: str) -> list[Factor]:
    """A standard gate's factors, with its arguments standing as columns 0, 1 and so on."""
    if name in GENERATORS:
        on = (0,) if len(GENERATORS[name]) == 2 else (0, 1)
        return [Factor(on, GENERATORS[name], Affine(0.0, ((0, 0.5),)))]
    if name in ("cp", "cu1"):
        return [Factor((0, 1), np.kron(_ONE, _ONE), Affine(0.0, ((0, -1.0),)))]
    gate = get_standard_gate_name_mapping()[name]
    arguments = ParameterVector("argument", len(gate.params))
    column_of = {argument: column for column, argument in enumerate(arguments)}
    factors: list[Factor] = []
    for step, qubits, _ in walk(_definition(gate.base_class(*arguments))):
        if step.params:
            # Every angle in a standard gate's definition is affine in the gate's arguments.
            forms = [cast(Affine, affine_form(angle, column_of)) for angle in step.params]
            factors += _rotations(step.name, qubits, forms)
        else:
            factors += _constants(step.operation, tuple(qubits))
    return factors


def _definition(gate: Instruction) -> QuantumCircuit:
    if gate.name != "u":
        return gate.definition
    theta, phi, lam = gate.params
    euler = QuantumCircuit(1)
    euler.rz(lam, 0)
    euler.ry(theta, 0)
    euler.rz(phi, 0)
    return euler


def _substituted(outer: Affine, forms: list[Affine]) -> Affine:
    parts = [forms[argument].times(coefficient) for argument, coefficient in outer.terms]
    constant = outer.constant + sum(part.constant for part in parts)
    return Affine(constant, tuple(term for part in parts for term in part.terms))
