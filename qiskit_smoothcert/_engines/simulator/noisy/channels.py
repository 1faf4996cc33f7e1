"""A compiled circuit and Aer's errors for it, as transfer matrices and rotations about Z or ZZ.

Errors must attach as they do in Aer, and one is built only when it is first needed. What is not
exactly what Aer would run raises `UnsupportedError`, and then goes to Aer.
"""

import math
import warnings
from collections.abc import Iterable, Iterator
from functools import cache, lru_cache
from typing import Any, NamedTuple, TypeAlias, TypeVar

import numpy as np
from qiskit import QuantumCircuit
from qiskit.circuit import Gate, Instruction, Measure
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
_READOUT_ERRORS = ("prob_meas1_prep0", "prob_meas0_prep1")  # Aer takes them if a target has them.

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


def calibrated_error(target: Target, name: str, qubits: tuple[int, ...]) -> Floats | None:
    """The error that ``NoiseModel.from_backend`` gives an instruction, in a thousandth of its time.

    The qubits relax for the gate's duration. Before that they depolarize, by as much as makes the
    average infidelity the reported one.
    """
    found = target[name].get(qubits) if name in target else None
    if found is None or isinstance(operation := target.operation_from_name(name), Measure):
        return None
    relaxation: Floats = np.ones((1, 1))
    for qubit in qubits:
        own = np.eye(4)
        if found.duration:
            times = target.qubit_properties[qubit]
            t1 = times.t1 or math.inf
            own[1, 1] = own[2, 2] = math.exp(-found.duration / min(times.t2 or math.inf, 2 * t1))
            own[3, 3] = math.exp(-found.duration / t1)
            own[3, 0] = 1 - own[3, 3]
        relaxation = np.kron(own, relaxation).astype(float)
    size = 2 ** len(qubits)
    fidelity = (np.trace(relaxation) / size + 1) / (size + 1)
    if isinstance(operation, Gate) and (found.error or 0) > 1 - fidelity:
        excess = min(found.error, size / (size + 1)) - (1 - fidelity)
        relaxation[:, 1:] *= 1 - min(size * excess / (size * fidelity - 1), 1 / (1 - size**-2))
    return None if np.array_equal(relaxation, np.eye(size**2)) else relaxation


class Channels:
    """The errors of a ``NoiseModel``, of the one that Aer builds from a ``Target``, or none."""

    def __init__(self, source: Any = None) -> None:
        self._source = source
        self._errors: dict[tuple[str, tuple[int, ...]], Floats | None] = {}
        self._by_id: dict[Any, Floats] = {}

    def error(self, key: str, qubits: tuple[int, ...]) -> Floats | None:
        """The error of the instruction with this label or, if it has none, this name."""
        if self._source is not None and (key, qubits) not in self._errors:
            self._errors[key, qubits] = self._build_error(key, qubits)
        return self._errors.get((key, qubits))

    def _build_error(self, key: str, qubits: tuple[int, ...]) -> Floats | None:
        if isinstance(self._source, Target):
            return calibrated_error(self._source, key, qubits)
        if (error := gate_error(self._source, key, qubits)) is None:
            return None
        if error.num_qubits != len(qubits):
            raise UnsupportedError(f"the error of {key!r} is not as wide as that gate")
        if error.id not in self._by_id:  # An error on all qubits is converted once.
            self._by_id[error.id] = channel_matrix(error)
        return self._by_id[error.id]

    def relaxation(self, delay: Instruction, qubit: int) -> list[Floats]:
        """What a device's model does to a qubit during a delay."""
        if (passes := self._delay_passes(qubit)) is None:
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
        if isinstance(self._source, Target | None) or delay_passes(self._source) is None:
            return
        others = [step.operation for step in circuit.data if step.name != "delay"]
        # The measurements of observables are not in the circuit.
        if passes_may_act(self._source, [*others, Measure()]):
            raise UnsupportedError("a noise pass acts on other instructions than delays")

    def measured_sign(self, qubit: int) -> Floats:
        """The mean of -1 to the power of the bit that is read, as weights on I, X, Y and Z."""
        chances = self._readout_chances(qubit)
        zero, one = chances[:, 0] - chances[:, 1]
        weights: Floats = np.array([zero + one, 0, 0, zero - one]) / 2
        # The error of a measurement comes before it.
        return weights if (before := self.error("measure", (qubit,))) is None else weights @ before

    def _readout_chances(self, qubit: int) -> Floats:
        """A row for each bit that the qubit has, and a column for each bit that is read."""
        chances, source = np.eye(2), self._source
        if isinstance(source, Target):
            found = source["measure"].get((qubit,)) if "measure" in source else None
            both = getattr(found, "error", None) or 0
            up, down = (getattr(found, name, both) for name in _READOUT_ERRORS)
            return np.array([[1 - up, up], [down, 1 - down]])
        for error in () if source is None else readout_errors(source, qubit):
            if error.number_of_qubits > 1:
                raise UnsupportedError("the noise model has a readout error on several qubits")
            chances = error.probabilities
        return chances

    def _delay_passes(self, qubit: int) -> Any:
        """They relax a qubit during a delay; None if nothing does."""
        if not isinstance(whole := self._source, Target):
            return None if whole is None else delay_passes(whole)
        from qiskit_aer.noise import NoiseModel

        part = Target(
            num_qubits=whole.num_qubits, dt=whole.dt, qubit_properties=whole.qubit_properties
        )
        if "delay" in whole and (qubit,) in whole["delay"]:
            delay = whole.operation_from_name("delay")
            part.add_instruction(delay, {(qubit,): whole["delay"][qubit,]})
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", ".*has no QubitProperties")
            return delay_passes(NoiseModel.from_backend(Calibration("part", part)))


class Transfer(NamedTuple):
    """A transfer matrix that is the same in every draw."""

    qubits: tuple[int, ...]
    matrix: Floats


class ZRotation(NamedTuple):
    """An ``rz`` or an ``rzz``."""

    qubits: tuple[int, ...]
    angle: Affine


Operation: TypeAlias = Transfer | ZRotation


def gates_of(
    circuit: QuantumCircuit, channels: Channels
) -> tuple[list[PlacedGate], dict[int, int]]:
    """All that precedes the measurements, and the qubit that each clbit is measured from."""
    channels.check_passes(circuit)
    gates = []
    measured: set[int] = set()
    qubit_of = {}
    for position, (instruction, qubits, clbits) in enumerate(walk(circuit)):
        if instruction.is_control_flow() or instruction.name == "store":
            raise UnsupportedError(f"the circuit is dynamic (it has {instruction.name})")
        if instruction.name == "barrier" or (instruction.name == "delay" and qubits[0] in measured):
            continue
        if measured.intersection(qubits):
            raise UnsupportedError("the circuit is dynamic (it has a mid-circuit measurement)")
        if instruction.name == "measure":
            measured.add(qubits[0])
            qubit_of[clbits[0]] = qubits[0]
        else:
            gates.append(PlacedGate(instruction, tuple(qubits), position))
    return gates, qubit_of


def operations_of(
    gates: Iterable[PlacedGate], table: AngleTable, channels: Channels
) -> list[Operation]:
    return [operation for gate in gates for operation in _with_errors(gate, table, channels)]


def fixed_operations(circuit: QuantumCircuit, channels: Channels) -> list[Operation]:
    """Those of a circuit without parameters."""
    return operations_of(gates_of(circuit, channels)[0], AngleTable(circuit, {}, 0), channels)


def _with_errors(gate: PlacedGate, table: AngleTable, channels: Channels) -> Iterator[Operation]:
    """An instruction, and then its errors."""
    instruction, qubits, _ = gate
    key = instruction.name
    if key in _CHANNELS:
        yield Transfer(qubits, channel_matrix(instruction.operation))
        return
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
    entries = np.asarray(factor.matrix, complex).tobytes()
    if factor.angle is None:
        yield Transfer(factor.qubits, _constant_matrix(entries, len(factor.matrix)))
        return
    # The Pauli terms of a factor's generator commute, so each is a rotation of its own.
    for index, weight in _pauli_terms(entries, len(factor.qubits)):
        letters = {q: index >> 2 * place & 3 for place, q in enumerate(factor.qubits)}
        turns = [
            Transfer((q,), _ONTO_Z[letter]) for q, letter in letters.items() if letter in _ONTO_Z
        ]
        yield from turns
        support = tuple(q for q, letter in letters.items() if letter)
        yield ZRotation(support, factor.angle.times(2 * weight))
        yield from (Transfer(turn.qubits, turn.matrix.T) for turn in turns)


@lru_cache(256)
def _constant_matrix(entries: bytes, size: int) -> Floats:
    return transfer_matrix(np.frombuffer(entries, complex).reshape(size, size))


@cache
def _pauli_terms(entries: bytes, num_qubits: int) -> list[tuple[int, float]]:
    """The index and the weight of each string in a generator, without the identity."""
    generator = np.frombuffer(entries, complex).reshape(2**num_qubits, -1)
    weights = np.einsum("sij,ji->s", pauli_strings(num_qubits), generator).real / len(generator)
    return [(i, weight) for i, weight in enumerate(weights.tolist()) if i and abs(weight) > 1e-9]


OnQubits = TypeVar("OnQubits", bound=Any)


def keep_reaching(steps: list[OnQubits], read: Iterable[int]) -> tuple[list[OnQubits], set[int]]:
    """The gates, operations or blocks that can change the `read` qubits, and all their qubits."""
    cone = light_cone([noisy_action(step.qubits) for step in steps], read)
    return [steps[position] for position in cone.positions], cone.qubits
