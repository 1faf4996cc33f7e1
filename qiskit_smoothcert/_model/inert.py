"""Finds the parameters that provably cannot affect the class scores of the ideal circuit.

Training leaves them alone, and metrics leave them out. In doubt, a parameter counts as effective.
The built-in simulator walks its light cone with the same `SeenQubits`.
"""

from collections.abc import Iterable, Iterator, Sequence
from functools import cache

import numpy as np
from qiskit import QuantumCircuit
from qiskit.circuit import CircuitInstruction, Parameter
from qiskit.quantum_info import Operator

from .._circuits.expressions import parameters_of
from .._circuits.wires import walk
from .readout import ObservableReadout, Readout

# The angle of a one-qubit gate that acts as a Z rotation, first or last.
_FIRST_Z_ANGLE = {"u": 2, "u3": 2, "u2": 1}
_LAST_Z_ANGLE = {"u": 1, "u3": 1, "u2": 0}


def effective_parameters(
    template: QuantumCircuit, readout: Readout, starts_in_zero: bool
) -> set[Parameter]:
    """The parameters that may affect the scores; all others are sure not to."""
    if template.has_control_flow_op():
        return set(template.parameters)
    steps = [
        (step, [template.find_bit(qubit).index for qubit in step.qubits])
        for step in template.data
        if step.name != "barrier"
    ]
    return _effective(steps, readout, starts_in_zero)


def reaching_readout(
    flat: QuantumCircuit, readout: Readout, starts_in_zero: bool
) -> tuple[set[Parameter], set[int]]:
    """The parameters, and the qubits whose starting states, may affect the class scores.

    It is sharper than `effective_parameters`, on whose answers stored fits rest: it also leaves out
    measurements that decide nothing, and instructions that are no standard gates.
    """
    if flat.has_control_flow_op() or "store" in flat.count_ops():
        return set(flat.parameters), set(range(flat.num_qubits))
    deciding = set(() if isinstance(readout, ObservableReadout) else readout.deciding_clbits)
    seen, steps = SeenQubits(readout), []
    for step, qubits, clbits in reversed(list(walk(flat))):
        flipped = [qubit for qubit, kept in zip(qubits, _keeps_z(step), strict=True) if not kept]
        matters = deciding.intersection(clbits) or seen.notices(qubits, flipped)
        if matters and step.name != "barrier":
            seen.include(qubits, flipped)
            steps.append((step, qubits))
        if step.name in ("reset", "initialize"):
            seen.read.difference_update(qubits)
            seen.coherent.difference_update(qubits)
    return _effective(steps[::-1], readout, starts_in_zero), seen.read


def _effective(
    steps: list[tuple[CircuitInstruction, list[int]]], readout: Readout, starts_in_zero: bool
) -> set[Parameter]:
    idle = set(_hidden_from_readout(steps, SeenQubits(readout)))
    if starts_in_zero:
        idle.update(_acting_on_basis_states(steps))
    return {
        parameter
        for position, (step, _) in enumerate(steps)
        for index, angle in enumerate(step.params)
        if (position, index) not in idle
        for parameter in parameters_of(angle)
    }


class SeenQubits:
    """What the readout sees of each qubit, while a light cone is walked from the end backward.

    It sees the `read` qubits in the Z basis, and those that are also `coherent` in every basis.
    """

    def __init__(self, readout: Readout, measured: Iterable[int] = ()) -> None:
        self.read, self.coherent = set(measured), set[int]()
        for operator in readout.operators if isinstance(readout, ObservableReadout) else ():
            self.coherent.update(np.flatnonzero(operator.paulis.x.any(axis=0)).tolist())
            self.read.update(self.coherent, np.flatnonzero(operator.paulis.z.any(axis=0)).tolist())

    def notices(self, qubits: Sequence[int], flipped: Sequence[int]) -> bool:
        """Whether a gate matters that commutes with Z on all its qubits but the `flipped` ones."""
        return not (self.read.isdisjoint(flipped) and self.coherent.isdisjoint(qubits))

    def include(self, qubits: Sequence[int], flipped: Sequence[int]) -> None:
        self.read.update(qubits)
        self.coherent.update(flipped)


def _hidden_from_readout(
    steps: list[tuple[CircuitInstruction, list[int]]], seen: SeenQubits
) -> Iterator[tuple[int, int]]:
    for position, (step, qubits) in reversed(list(enumerate(steps))):
        flipped = [qubit for qubit, kept in zip(qubits, _keeps_z(step), strict=True) if not kept]
        if step.is_standard_gate():
            if not seen.notices(qubits, flipped):
                yield from ((position, index) for index in range(len(step.params)))
                continue
            if step.name in _LAST_Z_ANGLE and qubits[0] not in seen.coherent:
                yield position, _LAST_Z_ANGLE[step.name]
        seen.include(qubits, flipped)


def _acting_on_basis_states(
    steps: list[tuple[CircuitInstruction, list[int]]],
) -> Iterator[tuple[int, int]]:
    moved: set[int] = set()
    for position, (step, qubits) in enumerate(steps):
        keeps_z = _keeps_z(step)
        if step.is_standard_gate() and moved.isdisjoint(qubits):
            if all(keeps_z):
                yield from ((position, index) for index in range(len(step.params)))
            elif step.name in _FIRST_Z_ANGLE:
                yield position, _FIRST_Z_ANGLE[step.name]
        moved.update(qubit for qubit, kept in zip(qubits, keeps_z, strict=True) if not kept)


def _keeps_z(step: CircuitInstruction) -> tuple[bool, ...]:
    """For each of its qubits, whether the instruction commutes with Z at every angle."""
    if step.is_standard_gate():
        return _standard_keeps_z(step.operation.base_class, len(step.params))
    return (step.name in ("measure", "delay"),) * len(step.qubits)


@cache
def _standard_keeps_z(kind: type, num_angles: int) -> tuple[bool, ...]:
    gate = kind(*[0.7, 1.1, 1.9, 2.3][:num_angles])
    rows, columns = np.nonzero(np.abs(Operator(gate).data) > 1e-12)
    return tuple(not np.any((rows ^ columns) >> qubit & 1) for qubit in range(gate.num_qubits))
