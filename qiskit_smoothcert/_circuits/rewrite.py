"""Gate-by-gate rewriting that keeps a circuit's wires, and its meaning at every angle."""

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

from qiskit import QuantumCircuit
from qiskit.circuit import CircuitInstruction, ControlledGate, Gate
from qiskit.circuit.library import get_standard_gate_name_mapping

from .expressions import parameters_of
from .wires import walk

Steps: TypeAlias = Sequence[tuple[Any, Sequence[int]]]
"""Operations, each with its positions among the qubits of the gate that they replace."""


def rewritten(
    circuit: QuantumCircuit, replace: Callable[[CircuitInstruction], Steps | None]
) -> QuantumCircuit:
    """A copy without boxes or a global phase and with steps replaced; None keeps a step."""
    result = circuit.copy_empty_like()
    result.global_phase = 0
    for step in circuit.data:
        if step.name == "box":  # No sampler takes one, and it only groups its gates.
            body = rewritten(step.operation.body, replace)
            result.compose(body, step.qubits, step.clbits, inplace=True, inline_captures=True)
        elif step.is_control_flow():
            blocks = [rewritten(block, replace) for block in step.operation.blocks]
            result.append(step.operation.replace_blocks(blocks), step.qubits, step.clbits)
        elif (steps := replace(step)) is None:
            result.append(step, copy=False)
        else:
            for operation, positions in steps:
                result.append(operation, [step.qubits[i] for i in positions], copy=False)
    return result


def steps_of(circuit: QuantumCircuit) -> Steps:
    return [(step.operation, qubits) for step, qubits, _ in walk(circuit)]


def is_controlled_rotation(step: CircuitInstruction) -> bool:
    """Whether Aer would run this gate at angle 0, whatever value is bound to it."""
    return any(map(parameters_of, step.params)) and isinstance(step.operation, ControlledGate)


def expand_controlled_rotation(step: CircuitInstruction) -> Steps | None:
    if not is_controlled_rotation(step):
        return None
    return steps_of(rewritten(step.operation.definition, expand_controlled_rotation))


def as_plain_gate(step: CircuitInstruction) -> Steps | None:
    if not is_controlled_rotation(step):
        return None
    if not step.is_standard_gate():
        return steps_of(rewritten(step.operation.definition, as_plain_gate))
    gate = _PlainGate(step.name, len(step.qubits), list(step.params), label=step.label)
    return [(gate, range(len(step.qubits)))]


class _PlainGate(Gate):  # type: ignore[misc]
    """A controlled rotation that is no ``ControlledGate``.

    Aer binds only gates that say they are parameterized, which a ``ControlledGate`` never does.
    It simulates, and attaches noise to, a gate by its name, so nothing else changes.
    """

    def _define(self) -> None:
        gate = get_standard_gate_name_mapping()[self.name].base_class(*self.params)
        self.definition = gate.definition
