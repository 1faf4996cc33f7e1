"""Finds what can reach a readout, by one walk from the end of a circuit to its start.

The walk tracks the qubits that the readout depends on, and those among them on which it depends in
another basis than Z. In doubt, an action reaches the readout.
"""

from collections.abc import Collection, Iterable, Sequence
from typing import NamedTuple

import numpy as np
from qiskit import QuantumCircuit
from qiskit.circuit import CircuitInstruction
from qiskit.quantum_info import Operator

from .._internals.qiskit import append_unchecked
from .wires import walk

GENERIC_ANGLES = (0.7, 1.1, 1.9, 2.3)
"""At these, a standard gate has no symmetry that it lacks at other angles."""

_flipped_places: dict[tuple[str, int], list[int]] = {}


class Action(NamedTuple):
    """A gate, a channel or a measurement, as far as the walk needs to know it."""

    qubits: Sequence[int]
    flipped: Sequence[int]
    """It commutes with Z on all its other qubits."""
    is_recorded: bool = False
    """Whether it writes a clbit that the readout depends on."""
    erases: bool = False
    """Whether its qubits forget their earlier state."""


class LightCone(NamedTuple):
    positions: list[int]
    """Those of the actions that can reach the readout, in rising order."""
    seen_only_in_z: set[int]
    """The positions after which the readout sees all the action's qubits only in the Z basis."""
    qubits: set[int]
    """Those whose starting states can reach the readout."""


def light_cone(
    actions: Sequence[Action], read: Iterable[int], coherent: Iterable[int] = ()
) -> LightCone:
    """For a readout of the `read` qubits in the Z basis, and of the `coherent` ones in any."""
    in_any_basis = set(coherent)
    seen = in_any_basis.union(read)
    positions, seen_only_in_z = [], set()
    for position in reversed(range(len(actions))):
        action = actions[position]
        if in_any_basis.isdisjoint(action.qubits):
            if not action.is_recorded and seen.isdisjoint(action.flipped):
                continue
            seen_only_in_z.add(position)
        positions.append(position)
        if action.erases:
            seen.difference_update(action.qubits)
            in_any_basis.difference_update(action.qubits)
        else:
            seen.update(action.qubits)
            in_any_basis.update(action.flipped)
    return LightCone(positions[::-1], seen_only_in_z, seen)


def noisy_action(qubits: Sequence[int]) -> Action:
    """Even a last diagonal gate counts under noise, since its error need not be diagonal."""
    return Action(qubits, flipped=qubits)


def wired_positions(
    flat: QuantumCircuit, qubits: Iterable[int], clbits: Collection[int] = ()
) -> list[int]:
    """The instructions that a wire connects to these qubits at the end, or to these clbits.

    Whatever local noise they have, no others affect those. With classical logic, all are connected.
    """
    if flat.has_control_flow_op() or "store" in flat.count_ops():
        return list(range(len(flat.data)))
    read, actions = set(clbits), []
    for instruction, on, written in walk(flat):
        if written and not on:  # A readout error, which may mix the bits.
            return list(range(len(flat.data)))
        action = noisy_action(() if instruction.name == "barrier" else on)
        actions.append(action._replace(is_recorded=not read.isdisjoint(written)))
    return light_cone(actions, qubits).positions


def only_at(flat: QuantumCircuit, positions: Iterable[int]) -> QuantumCircuit:
    """A copy with the instructions at these positions, and with all barriers."""
    kept, part = set(positions), flat.copy_empty_like()
    for position, instruction in enumerate(flat.data):
        if position in kept or instruction.name == "barrier":
            append_unchecked(part, instruction)
    return part


def ideal_action(
    instruction: CircuitInstruction, qubits: Sequence[int], *, is_recorded: bool = False
) -> Action:
    """What an instruction without errors does, at any angles. It must be no control flow."""
    name = instruction.name
    if instruction.is_standard_gate():
        return Action(qubits, [qubits[place] for place in _places_flipped_by(instruction)])
    if name == "barrier":
        return Action((), ())
    # A delay whose length is a parameter can only be meant to act through noise.
    if name == "measure" or (name == "delay" and not instruction.is_parameterized()):
        return Action(qubits, (), is_recorded)
    return Action(qubits, qubits, is_recorded, erases=name in ("reset", "initialize"))


def _places_flipped_by(standard: CircuitInstruction) -> list[int]:
    width = len(standard.qubits)
    key = standard.name, width
    if key not in _flipped_places:
        gate = standard.operation.base_class(*GENERIC_ANGLES[: len(standard.params)])
        rows, columns = np.nonzero(np.abs(Operator(gate).data) > 1e-12)
        changed = np.bitwise_or.reduce(rows ^ columns)
        _flipped_places[key] = [place for place in range(width) if changed >> place & 1]
    return _flipped_places[key]
