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

_LABELLED_BY_DEFAULT = ("xx_plus_yy", "xx_minus_yy")


def rewritten(
    circuit: QuantumCircuit, replace: Callable[[CircuitInstruction], Steps | None]
) -> QuantumCircuit:
    """A copy with instructions replaced, and without boxes or a global phase; None keeps one."""
    result = circuit.copy_empty_like()
    result.global_phase = 0
    for instruction in circuit.data:
        if instruction.name == "box":  # No sampler takes one, and it only groups its gates.
            body = rewritten(instruction.operation.body, replace)
            result.compose(
                body, instruction.qubits, instruction.clbits, inplace=True, inline_captures=True
            )
        elif instruction.is_control_flow():
            blocks = [rewritten(block, replace) for block in instruction.operation.blocks]
            result.append(
                instruction.operation.replace_blocks(blocks), instruction.qubits, instruction.clbits
            )
        elif (replacement := replace(instruction)) is None:
            result.append(instruction, copy=False)
        else:
            for operation, positions in replacement:
                qubits = [instruction.qubits[position] for position in positions]
                result.append(
                    operation, qubits, instruction.clbits[: operation.num_clbits], copy=False
                )
    return result


def with_labels_as_saved(loaded: QuantumCircuit) -> QuantumCircuit:
    """QPY keeps that a gate has no label, but the gate is then given the default of its class."""

    def unlabel(instruction: CircuitInstruction) -> Steps | None:
        has_default = instruction.is_standard_gate() and instruction.name in _LABELLED_BY_DEFAULT
        if instruction.label or not has_default:
            return None
        return [(instruction.operation.base_class(*instruction.params, label=None), [0, 1])]

    is_affected = any(unlabel(instruction) for instruction, _, _ in walk(loaded))
    return rewritten(loaded, unlabel) if is_affected else loaded


def steps_of(circuit: QuantumCircuit) -> Steps:
    return [(instruction.operation, qubits) for instruction, qubits, _ in walk(circuit)]


def is_controlled_rotation(instruction: CircuitInstruction) -> bool:
    """Whether Aer would run this gate at angle 0, whatever value is bound to it."""
    return any(map(parameters_of, instruction.params)) and isinstance(
        instruction.operation, ControlledGate
    )


def expand_controlled_rotation(instruction: CircuitInstruction) -> Steps | None:
    if not is_controlled_rotation(instruction):
        return None
    return steps_of(rewritten(instruction.operation.definition, expand_controlled_rotation))


def as_plain_gate(instruction: CircuitInstruction) -> Steps | None:
    if not is_controlled_rotation(instruction):
        return None
    if not instruction.is_standard_gate():
        return steps_of(rewritten(instruction.operation.definition, as_plain_gate))
    gate = _PlainGate(
        instruction.name, len(instruction.qubits), list(instruction.params), label=instruction.label
    )
    return [(gate, range(len(instruction.qubits)))]


class _PlainGate(Gate):  # type: ignore[misc]
    """A controlled rotation that is no ``ControlledGate``.

    Aer binds only gates that say they are parameterized, which a ``ControlledGate`` never does.
    It simulates, and attaches noise to, a gate by its name, so nothing else changes.
    """

    def _define(self) -> None:
        gate = get_standard_gate_name_mapping()[self.name].base_class(*self.params)
        self.definition = gate.definition
