"""Writes what only a device can run, IBM's instructions and open delays, for a simulator."""

from collections.abc import Collection
from typing import Any

from qiskit import QuantumCircuit
from qiskit.circuit import CircuitInstruction, Delay, Gate
from qiskit.circuit.classical import expr
from qiskit.circuit.library import IGate

from ..._circuits.delays import shortest_delay
from ..._circuits.rewrite import Steps, rewritten
from ..._circuits.vendor import standard_form
from ..._circuits.wires import walk


def for_simulator(
    circuit: QuantumCircuit,
    *,
    relaxes: bool = False,
    dt: float | None = None,
    noisy_names: Collection[str] = (),
) -> QuantumCircuit:
    """The circuit in standard instructions, with a number as the length of each delay.

    Args:
        circuit: It is returned itself if it is in that form.
        relaxes: Whether the length of a delay has an effect.
        dt: The device's unit of time.
        noisy_names: Those for which a noise model has errors, which are kept by a label.
    """

    def replace(instruction: CircuitInstruction) -> Steps | None:
        if instruction.name == "delay":
            return _fixed_delay(instruction, relaxes, dt)
        if not (form := standard_form(instruction)):
            return None
        if (key := instruction.label or instruction.name) in noisy_names:
            form = _with_error(form, key)
        return [(operation, [0]) for operation in form]

    if any(replace(instruction) for instruction, _, _ in walk(circuit)):
        return rewritten(circuit, replace)
    return circuit


def _fixed_delay(instruction: CircuitInstruction, relaxes: bool, dt: float | None) -> Steps | None:
    if isinstance(length := instruction.params[0], expr.Expr):
        return [(shortest_delay(instruction.operation, dt), [0])]
    if not instruction.is_parameterized():
        return None
    if relaxes:
        raise ValueError(
            f"the length of a delay is {length}, but a simulator must know it to build the "
            "relaxation during that delay; bind it first, with a circuit for each length"
        )
    instant = Delay(0)
    instant.label = instruction.label
    return [(instant, [0])]


def _with_error(form: tuple[Any, ...], key: str) -> tuple[Any, ...]:
    """Aer puts an error after a gate or a reset, and before a measurement."""
    if isinstance(form[0], Gate):
        return (form[0].base_class(label=key),)
    return (IGate(label=key), *form) if form[0].num_clbits else (*form, IGate(label=key))
