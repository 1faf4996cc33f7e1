"""Gives delays lengths that a simulator, or a device's clock, takes."""

import math
import operator

from qiskit import QuantumCircuit
from qiskit.circuit import CircuitInstruction, Delay
from qiskit.circuit.classical import expr
from qiskit.transpiler import Target

from .rewrite import Steps, rewritten

SECONDS = {"s": 1.0, "ms": 1e-3, "us": 1e-6, "ns": 1e-9, "ps": 1e-12}
_ARITHMETIC = {
    expr.Binary.Op.ADD: operator.add,
    expr.Binary.Op.SUB: operator.sub,
    expr.Binary.Op.MUL: operator.mul,
    expr.Binary.Op.DIV: operator.truediv,
}


def has_stretch(instruction: CircuitInstruction) -> bool:
    """Whether it is a delay whose length only a device's scheduler decides."""
    if instruction.name != "delay" or not isinstance(instruction.params[0], expr.Expr):
        return False
    return any(isinstance(n, expr.Stretch) for n in expr.iter_identifiers(instruction.params[0]))


def shortest_delay(delay: Delay, dt: float | None) -> Delay:
    """A delay whose length is an expression as a plain one, with each stretch at 0.

    A stretch only fills time in which its qubit would be idle anyway.
    """
    units: set[str] = set()

    def value(node: expr.Expr) -> float:
        match node:
            case expr.Stretch():
                return 0.0
            case expr.Value() if hasattr(node.value, "unit"):
                units.add(node.value.unit())
                return float(node.value.value() * SECONDS.get(node.value.unit(), dt or 1))
            case expr.Value():
                return float(node.value)
            case expr.Cast():
                return value(node.operand)
            case expr.Unary() if node.op.name == "NEGATE":
                return -value(node.operand)
            case expr.Binary() if node.op in _ARITHMETIC:
                return float(_ARITHMETIC[node.op](value(node.left), value(node.right)))
        raise ArithmeticError(node)

    try:
        length = max(value(delay.params[0]), 0.0)
        if dt is None and "dt" in units and len(units) > 1:
            raise ArithmeticError("dt is not known")
    except ArithmeticError as error:
        raise ValueError(
            f"a simulator cannot work out the length of the delay {delay.params[0]!r:.200}; give "
            'it as a number, as in circuit.delay(2, qubit, unit="us")'
        ) from error
    if units == {"dt"}:
        return _labelled(Delay(round(length / (dt or 1)), "dt"), delay.label)
    return _labelled(Delay(length, "s"), delay.label)


def on_time_grid(circuit: QuantumCircuit, target: Target) -> QuantumCircuit:
    """With each delay rounded to the steps at which the device can start a pulse or a readout."""
    step = math.lcm(target.pulse_alignment, target.acquire_alignment)

    def round_delay(instruction: CircuitInstruction) -> Steps | None:
        if instruction.name != "delay" or not isinstance(instruction.params[0], int | float):
            return None
        ticks = instruction.params[0]
        if (unit := instruction.operation.unit) != "dt":
            ticks *= SECONDS[unit] / target.dt
        if round(ticks) % step == 0:
            return None
        return [(_labelled(Delay(step * round(ticks / step), "dt"), instruction.label), [0])]

    return circuit if step == 1 or not target.dt else rewritten(circuit, round_delay)


def _labelled(delay: Delay, label: str | None) -> Delay:
    delay.label = label
    return delay
