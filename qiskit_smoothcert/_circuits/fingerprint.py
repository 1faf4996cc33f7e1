"""Hashes that are equal for equal circuits, however and wherever they were built.

QPY's bytes differ between two builds of one circuit, so a canonical gate list is hashed instead.
"""

import hashlib
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np
from qiskit import ClassicalRegister, QuantumCircuit
from qiskit.circuit import Barrier, CircuitInstruction, Clbit, Parameter, ParameterExpression
from qiskit.circuit.classical import expr

from .expressions import value_at
from .wires import original_qubits


def digest(parts: Iterable[object]) -> str:
    """The SHA-256 of a sequence of arrays and of values with a stable ``repr``."""
    total = hashlib.sha256()
    for part in parts:
        data = part.tobytes() if isinstance(part, np.ndarray) else repr(part).encode()
        total.update(len(data).to_bytes(8, "little") + data)
    return total.hexdigest()


class Detail(NamedTuple):
    """A part of a description that goes beyond its *outline*, which is all the other parts.

    An outline has gates, wires and the values of angles. Stored files know a circuit by it, so it
    must not change. All else that shapes a score is a detail, and plain circuits have none.
    """

    kind: str
    content: object
    """A value with a stable ``repr``, such as a digest."""


def outline(parts: Iterable[object]) -> Iterator[object]:
    return (part for part in parts if not isinstance(part, Detail))


def details(parts: Iterable[object]) -> Iterator[Detail]:
    return (part for part in parts if isinstance(part, Detail))


def describe_circuit(flat: QuantumCircuit, column_of: Mapping[Parameter, int]) -> Iterator[object]:
    """The parts of a flattened circuit that define what it computes."""
    yield flat.num_qubits
    yield from _describe_steps(flat, range(flat.num_qubits), range(flat.num_clbits), column_of)


def snapshot(circuit: QuantumCircuit) -> Hashable | None:
    """What is equal only while a circuit of standard gates stays as it is; None for any other.

    It is far quicker than a description, but tells apart two builds of one circuit.
    """
    steps = []
    for step in circuit.data:
        if not step.is_standard_gate() and not isinstance(step.operation, Barrier):
            return None
        gate = step.operation
        # Qiskit compares the numbers in an expression loosely, but prints all their digits.
        steps.append((gate.name, gate.label, step.qubits, *gate.params, *map(str, gate.params)))
    layout = None if circuit.layout is None else original_qubits(circuit)
    return tuple(circuit.qubits), tuple(circuit.parameters), layout, tuple(steps)


def _describe_steps(
    body: QuantumCircuit,
    outer_qubits: Sequence[int],
    outer_clbits: Sequence[int],
    column_of: Mapping[Parameter, int],
) -> Iterator[object]:
    index_of = dict(zip([*body.qubits, *body.clbits], [*outer_qubits, *outer_clbits], strict=True))
    for step in body.data:
        qubits, clbits = [index_of[q] for q in step.qubits], [index_of[c] for c in step.clbits]
        yield step.name, qubits, clbits
        if step.is_control_flow() or step.name == "store":
            yield from _describe_classical(step, index_of)
        if step.label and (step.is_standard_gate() or step.name == "unitary"):
            yield step.label  # Aer attaches noise by label.
        if step.name == "quantum_channel":
            yield from describe_circuit(step.operation.definition, {})
        if step.name == "delay":
            yield step.operation.unit
        for argument in step.params:
            if isinstance(argument, QuantumCircuit):
                yield len(argument.data)
            elif isinstance(argument, ParameterExpression | float):
                yield _describe_angle(argument, column_of)
            else:
                yield np.asarray(argument) if isinstance(argument, np.generic) else argument
        inner = column_of
        if step.name == "for_loop" and isinstance(variable := step.params[1], Parameter):
            # The variables of nested loops count down from -1.
            inner = {**column_of, variable: min([0, *column_of.values()]) - 1}
        for block in step.operation.blocks if step.is_control_flow() else ():
            yield from _describe_steps(block, qubits, clbits, inner)


def _describe_angle(angle: object, column_of: Mapping[Parameter, int]) -> object:
    """An expression by its values at fixed points, since its printed form is not canonical."""
    free = angle.parameters if isinstance(angle, ParameterExpression) else ()
    columns = {parameter: column_of.get(parameter, -1) for parameter in free}
    values = [
        value_at(
            angle, {p: scale * (0.1 + (c + 2) * 0.6180339887 % 0.8) for p, c in columns.items()}
        )
        for scale in (1.0, -1.3, 7.1)
    ]
    return sorted(columns.values()), [f"{value + 0.0:.10e}" for value in values]


def _describe_classical(
    step: CircuitInstruction, index_of: Mapping[Clbit, int]
) -> Iterator[object]:
    def describe(node: object) -> object:
        if isinstance(node, Clbit):
            return index_of.get(node, "clbit")
        if isinstance(node, ClassicalRegister | tuple | list):
            return [describe(item) for item in node]
        if isinstance(node, expr.Var):
            return node.name or describe(node.var)
        if isinstance(node, expr.Expr):
            fields = ("op", "operand", "left", "right", "target", "index", "value")
            return [describe(getattr(node, name, None)) for name in fields]
        return str(int(node) if isinstance(node, bool) else node)

    for name in ("condition", "target", "lvalue", "rvalue"):
        yield describe(getattr(step.operation, name, None))
    if step.name == "switch_case":
        yield [describe(values) for values, _ in step.operation.cases_specifier()]
