"""The gates that can reach a model's readout, and any gate as a product of factors.

A *factor* is a constant matrix, or a rotation by one angle. What the simulators cannot run raises
`UnsupportedError`.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cache, cached_property
from typing import NamedTuple, cast

import numpy as np
from qiskit import QuantumCircuit
from qiskit.circuit import CircuitInstruction, Instruction, ParameterVector
from qiskit.circuit.library import (
    Initialize,
    StatePreparation,
    SwapGate,
    UnitaryGate,
    get_standard_gate_name_mapping,
)

from ..._circuits.light_cone import ideal_action, light_cone
from ..._circuits.state_preparation import checked_definition
from ..._circuits.vendor import as_standard
from ..._circuits.wires import walk
from ..._model.inert import SeenQubits
from ..._model.model import Model
from ..._model.readout import OutcomeReadout
from ..._numbers import Amplitudes, Ints
from .angles import Affine, AngleTable, affine_form
from .arrays import subset_sums

MAX_QUBITS = 22  # A group of draws then takes up to 512 MiB.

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


class UnsupportedError(ValueError):
    """The circuit needs another engine; the message is a clause that says why."""


class PlacedGate(NamedTuple):
    instruction: CircuitInstruction
    qubits: tuple[int, ...]
    position: int
    """Its place among the template's instructions."""


@dataclass(frozen=True, eq=False)
class ReachingGates:
    """The gates that can change the scores, and the qubits that the scores are read from."""

    gates: list[PlacedGate]
    read: tuple[int, ...]
    classes: Ints
    """The class of each outcome of the `read` qubits, low bit first; empty without a table."""
    qubit_of: dict[int, int]
    """The qubit that each clbit is measured from."""

    @cached_property
    def qubits(self) -> set[int]:
        return {*self.read, *(qubit for gate in self.gates for qubit in gate.qubits)}


def reaching_gates(model: Model) -> ReachingGates:
    """Drop all that cannot reach the readout, or raise `UnsupportedError`."""
    gates, qubit_of = _gates_and_measurements(model)
    seen = SeenQubits(model.readout)
    if isinstance(model.readout, OutcomeReadout):
        read, classes = deciding_qubits(model.readout, qubit_of)
    elif qubit_of:
        raise UnsupportedError("the circuit has a mid-circuit measurement")
    else:
        read, classes = tuple(sorted(seen.read)), np.empty(0, int)
    actions = [ideal_action(gate.instruction, gate.qubits) for gate in gates]
    positions = light_cone(actions, read, seen.coherent).positions
    return ReachingGates([gates[position] for position in positions], read, classes, qubit_of)


def _gates_and_measurements(model: Model) -> tuple[list[PlacedGate], dict[int, int]]:
    """The gates, any ``initialize`` of unused qubits among them, and each clbit's last qubit."""
    gates = []
    measured: set[int] = set()
    used: set[int] = set()
    qubit_of = {}
    for position, (given, qubits, clbits) in enumerate(walk(model.template)):
        instruction = as_standard(given)
        if instruction.is_control_flow():
            raise UnsupportedError(f"the circuit has control flow ({instruction.name})")
        if instruction.name in ("barrier", "delay", "id"):
            continue
        if instruction.name == "measure":
            measured.add(qubits[0])
            qubit_of[clbits[0]] = qubits[0]
        elif instruction.name == "reset":
            raise UnsupportedError("the circuit has a reset")
        elif instruction.name == "initialize" and used.intersection(qubits):
            raise UnsupportedError("the circuit has an initialize, which resets qubits in use")
        elif not (
            instruction.is_standard_gate()
            or isinstance(instruction.operation, UnitaryGate | StatePreparation | Initialize)
        ):
            raise UnsupportedError(
                f"the circuit's {instruction.name!r} is not a known unitary gate"
            )
        elif measured.intersection(qubits):
            raise UnsupportedError("the circuit has a mid-circuit measurement")
        else:
            gates.append(PlacedGate(instruction, tuple(qubits), position))
        used.update(qubits)
    return gates, qubit_of


def deciding_qubits(
    readout: OutcomeReadout, qubit_of: dict[int, int]
) -> tuple[tuple[int, ...], Ints]:
    """The measured qubits that the class depends on, and the class of each of their outcomes."""
    if readout.table is None:
        return tuple(dict.fromkeys(qubit_of.values())), np.empty(0, int)
    pattern_of: dict[int, int] = {}
    for clbit in readout.deciding_clbits:
        qubit = qubit_of[clbit]
        pattern_of[qubit] = pattern_of.get(qubit, 0) | 1 << readout.clbits.index(clbit)
    return tuple(pattern_of), readout.table[subset_sums(list(pattern_of.values()))]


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
        for instruction, inner, _ in walk(checked_definition(operation)):
            yield from _constants(instruction.operation, tuple(qubits[q] for q in inner))
    else:
        yield Factor(qubits, np.asarray(operation.to_matrix(), dtype=complex))


def _rotations(name: str, qubits: Sequence[int], forms: list[Affine]) -> Iterator[Factor]:
    """A standard gate that has angles; those that are mere numbers give constant factors."""
    for on, matrix, angle in _pattern(name):
        angle = angle and _substitute(angle, forms)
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
    for instruction, qubits, _ in walk(_definition(gate.base_class(*arguments))):
        if instruction.params:
            # Every angle in a standard gate's definition is affine in the gate's arguments.
            forms = [cast(Affine, affine_form(angle, column_of)) for angle in instruction.params]
            factors += _rotations(instruction.name, qubits, forms)
        else:
            factors += _constants(instruction.operation, tuple(qubits))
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


def _substitute(outer: Affine, forms: list[Affine]) -> Affine:
    parts = [forms[argument].times(coefficient) for argument, coefficient in outer.terms]
    constant = outer.constant + sum(part.constant for part in parts)
    return Affine(constant, tuple(term for part in parts for term in part.terms))
