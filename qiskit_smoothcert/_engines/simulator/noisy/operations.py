"""A compiled circuit and its noise, as transfer matrices and rotations about Z or ZZ.

The engine reads the model's circuit here, and `starts` each input's preparation. What is not
exactly what Aer would run raises `UnsupportedError`, and then goes to Aer.
"""

from collections.abc import Iterable, Iterator
from typing import NamedTuple, TypeAlias

import numpy as np
from qiskit import QuantumCircuit

from ...._circuits.light_cone import light_cone, noisy_action
from ...._circuits.wires import walk
from ...._numbers import Floats
from ..statevector.angles import Affine, AngleTable
from ..statevector.gates import Factor, factors_of
from ..statevector.light_cone import PlacedGate, UnsupportedError
from .channels import WIDEST_GATE, Channels, channel_matrix, pauli_strings, transfer_matrix

_CHANNELS = ("kraus", "quantum_channel")

# For X and Y, a rotation that takes it to Z.
_ONTO_Z = {1: np.eye(4)[[0, 2, 3, 1]], 2: np.eye(4)[[0, 3, 1, 2]]}


class Fixed(NamedTuple):
    """A transfer matrix that is the same in every draw."""

    qubits: tuple[int, ...]
    matrix: Floats


class Rotation(NamedTuple):
    """An ``rz`` or an ``rzz``."""

    qubits: tuple[int, ...]
    angle: Affine


Operation: TypeAlias = Fixed | Rotation


def operations_of(
    circuit: QuantumCircuit, table: AngleTable, channels: Channels
) -> tuple[list[Operation], dict[int, int]]:
    """All that precedes the measurements, and the qubit that each clbit is measured from."""
    operations: list[Operation] = []
    measured: set[int] = set()
    qubit_of = {}
    for position, (step, on, clbits) in enumerate(walk(circuit)):
        qubits = tuple(on)
        if step.is_control_flow() or step.name == "store":
            raise UnsupportedError(f"the circuit is dynamic (it has {step.name})")
        if step.name == "barrier" or (step.name == "delay" and qubits[0] in measured):
            continue
        if measured.intersection(qubits):
            raise UnsupportedError("the circuit is dynamic (it has a mid-circuit measurement)")
        if step.name == "measure":
            measured.add(qubits[0])
            qubit_of[clbits[0]] = qubits[0]
        elif step.name in _CHANNELS:
            operations.append(Fixed(qubits, channel_matrix(step.operation)))
        else:
            operations += _noisy(PlacedGate(step, qubits, position), table, channels)
    return operations, qubit_of


def _noisy(gate: PlacedGate, table: AngleTable, channels: Channels) -> Iterator[Operation]:
    """An instruction, and then its errors."""
    step, qubits, _ = gate
    key = step.name
    if len(qubits) > WIDEST_GATE:
        raise UnsupportedError(f"the circuit's {key} acts on more than {WIDEST_GATE} qubits")
    if key == "reset":
        yield Fixed(qubits, channel_matrix(step.operation))
    elif key == "delay" or key == "unitary" or step.is_standard_gate():
        for factor in [] if key == "delay" else factors_of([gate], table, set()):
            yield from _from_factor(factor)
        key = step.label or key
    else:
        raise UnsupportedError(f"the circuit's {key!r} is not a standard gate")
    if (error := channels.error(key, qubits)) is not None:
        yield Fixed(qubits, error)
    if step.name == "delay":
        yield from (Fixed(qubits, each) for each in channels.relaxation(step.operation, qubits[0]))


def _from_factor(factor: Factor) -> Iterator[Operation]:
    if factor.angle is None:
        yield Fixed(factor.qubits, transfer_matrix(factor.matrix))
        return
    # The Pauli terms of a factor's generator commute, so each is a rotation of its own.
    strings = pauli_strings(len(factor.qubits))
    weights = np.einsum("sij,ji->s", strings, factor.matrix).real / len(factor.matrix)
    for index in (1 + np.flatnonzero(np.abs(weights[1:]) > 1e-9)).tolist():
        letters = {q: index >> 2 * place & 3 for place, q in enumerate(factor.qubits)}
        turns = [Fixed((q,), _ONTO_Z[letter]) for q, letter in letters.items() if letter in _ONTO_Z]
        yield from turns
        support = tuple(q for q, letter in letters.items() if letter)
        yield Rotation(support, factor.angle.times(2 * float(weights[index])))
        yield from (Fixed(turn.qubits, turn.matrix.T) for turn in turns)


def reaching(operations: list[Operation], read: Iterable[int]) -> tuple[list[Operation], set[int]]:
    """The operations that can change the state of the `read` qubits, and all their qubits."""
    cone = light_cone([noisy_action(operation.qubits) for operation in operations], read)
    return [operations[position] for position in cone.positions], cone.qubits
