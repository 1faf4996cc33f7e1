"""The part of a circuit that can reach its readout, and whether the simulator can run it."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from qiskit.circuit import CircuitInstruction
from qiskit.circuit.library import Initialize, StatePreparation, UnitaryGate

from ...._circuits.light_cone import ideal_action, light_cone
from ...._circuits.wires import walk
from ...._model.inert import SeenQubits
from ...._model.model import Model
from ...._model.readout import MAX_TABULATED_BITS, OutcomeReadout
from ...._numbers import Ints

MAX_QUBITS = 22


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
    """The class of each outcome of the `read` qubits, low bit first; empty for observables."""

    @property
    def qubits(self) -> set[int]:
        return {*self.read, *(qubit for gate in self.gates for qubit in gate.qubits)}


def unsupported_reason(model: Model) -> str | None:
    """Why the built-in simulator cannot run the model, as a clause; None if it can."""
    try:
        reaching_gates(model)
    except UnsupportedError as reason:
        return str(reason)
    return None


def reaching_gates(model: Model) -> ReachingGates:
    """Drop all that cannot reach the readout, or raise `UnsupportedError`."""
    gates, qubit_of = _gates_and_measurements(model)
    seen = SeenQubits(model.readout)
    if isinstance(model.readout, OutcomeReadout):
        read, classes = _deciding_qubits(model.readout, qubit_of)
    elif qubit_of:
        raise UnsupportedError("the circuit has a mid-circuit measurement")
    else:
        read, classes = tuple(sorted(seen.read)), np.empty(0, int)
    actions = [ideal_action(gate.instruction, gate.qubits) for gate in gates]
    positions = light_cone(actions, read, seen.coherent).positions
    cone = ReachingGates([gates[position] for position in positions], read, classes)
    if (width := len(cone.qubits)) > MAX_QUBITS:
        raise UnsupportedError(
            f"{width} qubits can affect the readout and the limit is {MAX_QUBITS} qubits"
        )
    return cone


def _gates_and_measurements(model: Model) -> tuple[list[PlacedGate], dict[int, int]]:
    """The gates, any ``initialize`` of unused qubits among them, and each clbit's last qubit."""
    gates = []
    measured: set[int] = set()
    used: set[int] = set()
    qubit_of = {}
    for position, (step, qubits, clbits) in enumerate(walk(model.template)):
        if step.is_control_flow():
            raise UnsupportedError(f"the circuit has control flow ({step.name})")
        if step.name in ("barrier", "delay", "id"):
            continue
        if step.name == "measure":
            measured.add(qubits[0])
            qubit_of[clbits[0]] = qubits[0]
        elif step.name == "reset":
            raise UnsupportedError("the circuit has a reset")
        elif step.name == "initialize" and used.intersection(qubits):
            raise UnsupportedError("the circuit has an initialize, which resets qubits in use")
        elif not (
            step.is_standard_gate()
            or isinstance(step.operation, UnitaryGate | StatePreparation | Initialize)
        ):
            raise UnsupportedError(f"the circuit's {step.name!r} is not a known unitary gate")
        elif measured.intersection(qubits):
            raise UnsupportedError("the circuit has a mid-circuit measurement")
        else:
            gates.append(PlacedGate(step, tuple(qubits), position))
        used.update(qubits)
    return gates, qubit_of


def _deciding_qubits(
    readout: OutcomeReadout, qubit_of: dict[int, int]
) -> tuple[tuple[int, ...], Ints]:
    """The measured qubits that the class depends on, and the class of each of their outcomes."""
    if readout.table is None:
        raise UnsupportedError(
            f"the circuit measures {len(readout.clbits)} bits and the limit is {MAX_TABULATED_BITS}"
        )
    pattern_of: dict[int, int] = {}
    for clbit in readout.deciding_clbits:
        qubit = qubit_of[clbit]
        pattern_of[qubit] = pattern_of.get(qubit, 0) | 1 << readout.clbits.index(clbit)
    return tuple(pattern_of), readout.table[subset_sums(list(pattern_of.values()))]


def subset_sums(values: list[int]) -> Ints:
    """Entry i is the sum of the values that the bits of i pick."""
    sums = np.zeros(1, dtype=np.int64)
    for value in values:
        sums = np.concatenate([sums, sums + value])
    return sums
