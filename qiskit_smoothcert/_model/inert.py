"""Finds the parameters and gates that provably cannot affect the class scores.

Training and metrics leave out the parameters that the ideal circuit ignores, and compiling the
gates that no wire connects to the readout. In doubt, both count as effective.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from qiskit import QuantumCircuit
from qiskit.circuit import CircuitInstruction, Parameter

from .._circuits.expressions import parameters_of
from .._circuits.light_cone import Action, ideal_action, light_cone, only_at, wired_positions
from .._circuits.state_preparation import MAX_QUBITS
from .._circuits.wires import walk, written_clbits
from .readout import ObservableReadout, Readout

# The angle of a one-qubit gate that acts as a Z rotation, first or last.
_FIRST_Z_ANGLE = {"u": 2, "u3": 2, "u2": 1}
_LAST_Z_ANGLE = {"u": 1, "u3": 1, "u2": 0}


class SeenQubits:
    """The qubits that a readout's observables act on; none, if it reads clbits.

    Those that are `coherent` are read in another basis than Z.
    """

    def __init__(self, readout: Readout) -> None:
        self.read: set[int] = set()
        self.coherent: set[int] = set()
        if isinstance(readout, ObservableReadout):
            for operator in readout.operators:
                x, z = operator.paulis.x.any(axis=0), operator.paulis.z.any(axis=0)
                self.read.update(np.flatnonzero(x | z).tolist())
                self.coherent.update(np.flatnonzero(x).tolist())


class Influences(NamedTuple):
    """What may affect the class scores. All else is sure not to."""

    parameters: set[Parameter]
    qubits: set[int]
    """Those whose starting states may."""


def find_influences(flat: QuantumCircuit, readout: Readout, *, starts_in_zero: bool) -> Influences:
    if flat.has_control_flow_op() or "store" in flat.count_ops():
        return Influences(set(flat.parameters), set(range(flat.num_qubits)))
    placed = list(walk(flat))
    actions = _actions(placed, readout)
    seen = SeenQubits(readout)
    cone = light_cone(actions, seen.read, seen.coherent)
    parameters: set[Parameter] = set()
    left_zero = set() if starts_in_zero else set(range(flat.num_qubits))
    for position in cone.positions:
        instruction, action = placed[position][0], actions[position]
        angles = dict(enumerate(instruction.params))
        if instruction.is_standard_gate():
            if position in cone.seen_only_in_z and instruction.name in _LAST_Z_ANGLE:
                del angles[_LAST_Z_ANGLE[instruction.name]]
            if left_zero.isdisjoint(action.qubits):
                if not action.flipped:
                    angles.clear()
                elif instruction.name in _FIRST_Z_ANGLE:
                    del angles[_FIRST_Z_ANGLE[instruction.name]]
        left_zero.update(action.flipped)
        parameters.update(*map(parameters_of, angles.values()))
    return Influences(parameters, cone.qubits)


def wired_to_readout(flat: QuantumCircuit, readout: Readout, ends: Sequence[int]) -> list[int]:
    """The positions that can affect the scores under noise; observables act on the `ends`."""
    if isinstance(readout, ObservableReadout):
        return wired_positions(flat, [ends[qubit] for qubit in SeenQubits(readout).read])
    return wired_positions(flat, (), readout.deciding_clbits)


def within_light_cone(
    flat: QuantumCircuit, readout: Readout, *, takes_states: bool
) -> tuple[QuantumCircuit, Readout]:
    """The classifier without the gates and measurements that no wire connects to its scores.

    The preparation of an input state has only the sites that the circuit's own gates bring. So a
    classifier that `takes_states` keeps all gates among the qubits that matter, and stays whole if
    it is narrow enough for a state vector to be prepared on all its qubits.
    """
    if _is_timed(flat) or (takes_states and flat.num_qubits <= MAX_QUBITS):
        return flat, readout
    positions = set(wired_to_readout(flat, readout, range(flat.num_qubits)))
    if takes_states:
        own = {qubit for position in positions for qubit in flat.data[position].qubits}
        gates = ((position, step) for position, step in enumerate(flat.data) if not step.clbits)
        positions.update(position for position, step in gates if own.issuperset(step.qubits))
    left_out = {step.name for position, step in enumerate(flat.data) if position not in positions}
    # An estimator's observables come later, and a constant readout would leave nothing to run.
    if not positions or left_out <= {"barrier"}:
        return flat, readout
    cone = only_at(flat, positions)
    if isinstance(readout, ObservableReadout) or readout.table is None:
        return cone, readout
    clbits = written_clbits(cone)
    # The table's first axis is then its highest bit.
    kept = tuple(slice(None) if clbit in clbits else 0 for clbit in reversed(readout.clbits))
    table = readout.table.reshape((2,) * len(kept))[kept].ravel()
    return cone, replace(readout, clbits=clbits, table=table)


def _is_timed(flat: QuantumCircuit) -> bool:
    """Whether it makes a qubit wait, as a barrier does unless only measurements follow."""
    names = [step.name for step in flat.data]
    rest = names[names.index("barrier") :] if "barrier" in names else ()
    return "delay" in names or not {"barrier", "measure"}.issuperset(rest)


def _actions(
    placed: Sequence[tuple[CircuitInstruction, list[int], list[int]]], readout: Readout
) -> list[Action]:
    deciding = set() if isinstance(readout, ObservableReadout) else set(readout.deciding_clbits)
    actions = []
    for instruction, qubits, clbits in reversed(placed):
        is_recorded = not deciding.isdisjoint(clbits)
        if is_recorded:
            deciding.update(clbits)  # A readout error on several clbits reads them all.
        actions.append(ideal_action(instruction, qubits, is_recorded=is_recorded))
    return actions[::-1]
