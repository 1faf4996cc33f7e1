"""A compiled circuit and Aer's errors for it, as transfer matrices and rotations about Z or ZZ.

No channel is derived here, and errors must attach as they do in Aer. One is built when it is first
needed, since the model of a whole device takes seconds to build. What is not exactly what Aer would
run raises `UnsupportedError`, and then goes to Aer.
"""

import warnings
from collections.abc import Iterable, Iterator
from functools import cache
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from qiskit import QuantumCircuit
from qiskit.circuit import Instruction, Measure
from qiskit.quantum_info import PTM
from qiskit.transpiler import Target

from ...._circuits.light_cone import light_cone, noisy_action
from ...._circuits.wires import walk
from ...._internals.aer import delay_passes, gate_error, passes_may_act, readout_errors
from ...._numbers import Amplitudes, Floats
from ...samplers.aer import Calibration
from ..angles import Affine, AngleTable
from ..arrays import WIDEST_GATE
from ..gates import Factor, PlacedGate, UnsupportedError, factors_of

PAULIS = np.array([[[1, 0], [0, 1]], [[0, 1], [1, 0]], [[0, -1j], [1j, 0]], [[1, 0], [0, -1]]])
"""I, X, Y and Z. A Pauli string's index has one such digit for each qubit, the first lowest."""


_CHANNELS = ("kraus", "quantum_channel")

# For X and Y, a rotation that takes it to Z.
_ONTO_Z = {1: np.eye(4)[[0, 2, 3, 1]], 2: np.eye(4)[[0, 3, 1, 2]]}


@cache
def pauli_strings(num_qubits: int) -> Amplitudes:
    """The matrices of all Pauli strings, in the order of their indices."""
    return PAULIS if num_qubits == 1 else np.kron(PAULIS, pauli_strings(num_qubits - 1))


def transfer_matrix(unitary: Amplitudes) -> Floats:
    """What a gate does to the expectations of the Pauli strings."""
    strings = pauli_strings(len(unitary).bit_length() - 1)
    images = (unitary @ strings @ unitary.conj().T).reshape(len(strings), -1)
    matrix: Floats = (strings.reshape(len(strings), -1).conj() @ images.T).real / len(unitary)
    return matrix


def channel_matrix(channel: Any) -> Floats:
    """The transfer matrix of an Aer error, or of an instruction that is a channel."""
    if channel.num_qubits > WIDEST_GATE:
        raise UnsupportedError(f"the noise has a channel on {channel.num_qubits} qubits")
    if hasattr(channel, "to_quantumchannel"):
        channel = channel.to_quantumchannel()
    return np.ascontiguousarray(PTM(channel).data.real)


class Channels:
    """The errors of a ``NoiseModel``, or of the one that Aer would build from a ``Target``."""

    def __init__(self, source: Any) -> None:
        self._source = source
        self._errors: dict[tuple[str, tuple[int, ...]], Floats | None] = {}

    def error(self, key: str, qubits: tuple[int, ...]) -> Floats | None:
        """The error of the instruction with this label or, if it has none, this name."""
        if (key, qubits) not in self._errors:
            error = gate_error(self._model(key, qubits), key, qubits)
            if error is not None and error.num_qubits != len(qubits):
                raise UnsupportedError(f"the error of {key!r} is not as wide as that gate")
            self._errors[key, qubits] = None if error is None else channel_matrix(error)
        return self._errors[key, qubits]

    def relaxation(self, delay: Instruction, qubit: int) -> list[Floats]:
        """What a device's model does to a qubit during a delay."""
        if (passes := delay_passes(self._model("delay", (qubit,)))) is None:
            return []
        if delay.is_parameterized():
            raise UnsupportedError("the length of a delay is a parameter")
        alone = QuantumCircuit(qubit + 1)
        alone.append(delay, [qubit])
        steps = passes.run(alone).data
        if steps[:1] != alone.data[:] or any(step.name not in _CHANNELS for step in steps[1:]):
            raise UnsupportedError("a noise pass does more to a delay than to append channels")
        return [channel_matrix(step.operation) for step in steps[1:]]

    def check_passes(self, circuit: QuantumCircuit) -> None:
        """Only Aer applies a noise pass to anything but a delay. A device's model has none such."""
        if isinstance(self._source, Target) or delay_passes(self._source) is None:
            return
        others = [step.operation for step in circuit.data if step.name != "delay"]
        # The measurements of observables are not in the circuit.
        if passes_may_act(self._source, [*others, Measure()]):
            raise UnsupportedError("a noise pass acts on other instructions than delays")

    def measured_sign(self, qubit: int) -> Floats:
        """The mean of -1 to the power of the bit that is read, as weights on I, X, Y and Z."""
        chances = np.eye(2)
        for error in readout_errors(self._model("measure", (qubit,)), qubit):
            if error.number_of_qubits > 1:
                raise UnsupportedError("the noise model has a readout error on several qubits")
            chances = error.probabilities
        zero, one = chances[:, 0] - chances[:, 1]
        weights: Floats = np.array([zero + one, 0, 0, zero - one]) / 2
        # The error of a measurement comes before it.
        return weights if (before := self.error("measure", (qubit,))) is None else weights @ before

    def _model(self, name: str, qubits: tuple[int, ...]) -> Any:
        """A noise model that has at least the errors of one instruction."""
        from qiskit_aer.noise import NoiseModel

        if not isinstance(whole := self._source, Target):
            return whole
        part = Target(
            num_qubits=whole.num_qubits, dt=whole.dt, qubit_properties=whole.qubit_properties
        )
        if name in whole and qubits in whole[name]:
            operation = whole.operation_from_name(name)
            part.add_instruction(operation, {qubits: whole[name][qubits]}, name=name)
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", ".*has no QubitProperties")
            return NoiseModel.from_backend(Calibration("part", part))


class Transfer(NamedTuple):
    """A transfer matrix that is the same in every draw."""

    qubits: tuple[int, ...]
    matrix: Floats


class ZRotation(NamedTuple):
    """An ``rz`` or an ``rzz``."""

    qubits: tuple[int, ...]
    angle: Affine


Operation: TypeAlias = Transfer | ZRotation


def operations_of(
    circuit: QuantumCircuit, table: AngleTable, channels: Channels
) -> tuple[list[Operation], dict[int, int]]:
    """All that precedes the measurements, and the qubit that each clbit is measured from."""
    channels.check_passes(circuit)
    operations: list[Operation] = []
    measured: set[int] = set()
    qubit_of = {}
    for position, (instruction, on, clbits) in enumerate(walk(circuit)):
        qubits = tuple(on)
        if instruction.is_control_flow() or instruction.name == "store":
            raise UnsupportedError(f"the circuit is dynamic (it has {instruction.name})")
        if instruction.name == "barrier" or (instruction.name == "delay" and qubits[0] in measured):
            continue
        if measured.intersection(qubits):
            raise UnsupportedError("the circuit is dynamic (it has a mid-circuit measurement)")
        if instruction.name == "measure":
            measured.add(qubits[0])
            qubit_of[clbits[0]] = qubits[0]
        elif instruction.name in _CHANNELS:
            operations.append(Transfer(qubits, channel_matrix(instruction.operation)))
        else:
            operations += _with_errors(PlacedGate(instruction, qubits, position), table, channels)
    return operations, qubit_of


def _with_errors(gate: PlacedGate, table: AngleTable, channels: Channels) -> Iterator[Operation]:
    """An instruction, and then its errors."""
    instruction, qubits, _ = gate
    key = instruction.name
    if len(qubits) > WIDEST_GATE:
        raise UnsupportedError(f"the circuit's {key} acts on more than {WIDEST_GATE} qubits")
    if key == "reset":
        yield Transfer(qubits, channel_matrix(instruction.operation))
    elif key == "delay":
        key = instruction.label or key
    elif key == "unitary" or instruction.is_standard_gate():
        for factor in factors_of([gate], table, set()):
            yield from _from_factor(factor)
        key = instruction.label or key
    else:
        raise UnsupportedError(f"the circuit's {key!r} is not a standard gate")
    if (error := channels.error(key, qubits)) is not None:
        yield Transfer(qubits, error)
    if instruction.name == "delay":
        yield from (
            Transfer(qubits, each) for each in channels.relaxation(instruction.operation, qubits[0])
        )


def _from_factor(factor: Factor) -> Iterator[Operation]:
    if factor.angle is None:
        yield Transfer(factor.qubits, transfer_matrix(factor.matrix))
        return
    # The Pauli terms of a factor's generator commute, so each is a rotation of its own.
    strings = pauli_strings(len(factor.qubits))
    weights = np.einsum("sij,ji->s", strings, factor.matrix).real / len(factor.matrix)
    for index in (1 + np.flatnonzero(np.abs(weights[1:]) > 1e-9)).tolist():
        letters = {q: index >> 2 * place & 3 for place, q in enumerate(factor.qubits)}
        turns = [
            Transfer((q,), _ONTO_Z[letter]) for q, letter in letters.items() if letter in _ONTO_Z
        ]
        yield from turns
        support = tuple(q for q, letter in letters.items() if letter)
        yield ZRotation(support, factor.angle.times(2 * float(weights[index])))
        yield from (Transfer(turn.qubits, turn.matrix.T) for turn in turns)


def keep_reaching(
    operations: list[Operation], read: Iterable[int]
) -> tuple[list[Operation], set[int]]:
    """The operations that can change the state of the `read` qubits, and all their qubits."""
    cone = light_cone([noisy_action(operation.qubits) for operation in operations], read)
    return [operations[position] for position in cone.positions], cone.qubits
