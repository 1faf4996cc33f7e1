"""Descriptions that are equal for equal circuits, however and wherever they were built.

QPY's bytes differ between two builds of one circuit, so a canonical list of parts is hashed
instead. Two circuits that differ in a score must differ in a part, or be refused.
"""

import hashlib
import math
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from numbers import Number
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from qiskit import ClassicalRegister, QuantumCircuit
from qiskit.circuit import (
    Barrier,
    BreakLoopOp,
    CircuitInstruction,
    Clbit,
    ContinueLoopOp,
    Delay,
    Gate,
    Instruction,
    Measure,
    Parameter,
    ParameterExpression,
    Reset,
    Store,
)
from qiskit.circuit.classical import expr
from qiskit.circuit.library import Initialize, StatePreparation, UnitaryGate
from qiskit.exceptions import QiskitError

from .._internals.qiskit import is_inverse
from .expressions import (
    ORDINARY_SIZE,
    Angle,
    canonical_text,
    parameters_of,
    print_anonymously,
    print_number,
    probe_points,
    read_tree,
    split_linear,
    value_at,
)
from .flatten import CLASSICAL_FIELDS
from .wires import original_qubits

_Columns: TypeAlias = Mapping[Parameter, int]

_MATRIX_DECIMALS = 8  # With more, the last bits of a large matrix would often change a digit.
_MIN_RELATIVE_SLOPE = 1e-4  # The outline gives a smaller one to fewer than six digits.

# The name and arguments of each of these say all that it does.
_QISKITS_OWN = {
    "barrier": Barrier,
    "break_loop": BreakLoopOp,
    "continue_loop": ContinueLoopOp,
    "delay": Delay,
    "initialize": Initialize,
    "measure": Measure,
    "reset": Reset,
    "state_preparation": StatePreparation,
    "state_preparation_dg": StatePreparation,
    "store": Store,
    "unitary": UnitaryGate,
}
_CHANNELS = ("kraus", "quantum_channel", "roerror")
_DEFAULT_LABELS = ("State Preparation", "State Preparation Dg")
_COMMON_ATTRIBUTES = {*vars(Instruction("any", 0, 0, [])), *vars(Gate("any", 0, []))}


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
    """For a circuit, one of these:

    * ``"matrix"``: that of a gate, or those of a channel.
    * ``"piecewise"``: an angle that holds ``abs`` or ``sign``.
    * ``"product"``: any other nonlinear angle that is the same at a point and at its opposite.
    * ``"expression"``: any other angle whose structure the outline leaves open.
    * ``"digits"``: a fixed or affine angle with a number too large or too small for the outline.
    * ``"label"``: that of an instruction which is no gate, since Aer may attach noise by it.
    * ``"inverse"``: a preparation that runs in the other direction than its name says.
    * ``"classical"``: the types in a classical expression, or the variables that a block declares.
    * ``"instruction"``: an instruction that is not Qiskit's own.
    """
    content: object
    """A value with a stable ``repr``, such as a digest."""


class _Simplified(NamedTuple):
    """A part that differs between two builds of one circuit, in the form that the outline has.

    That is an expression with a UUID, or an angle whose last digit changes when QPY simplifies it.
    """

    as_given: object
    as_saved: object

    def __repr__(self) -> str:
        return repr(self.as_saved)


def outline(parts: Iterable[object]) -> Iterator[object]:
    for part in parts:
        if not isinstance(part, Detail):
            yield part.as_given if isinstance(part, _Simplified) else part


def details(parts: Iterable[object]) -> Iterator[Detail]:
    return (part for part in parts if isinstance(part, Detail))


def describe_circuit(flat: QuantumCircuit, column_of: _Columns) -> Iterator[object]:
    """The parts of a flattened circuit that define what it computes: its outline and details."""
    yield from circuit_outline(flat, column_of)
    yield from circuit_details(flat, column_of)


def circuit_outline(flat: QuantumCircuit, column_of: _Columns) -> Iterator[object]:
    """The parts of `describe_circuit` that are no details."""
    yield flat.num_qubits
    for instruction, index_of, columns in _scoped_instructions(flat, column_of):
        yield from _instruction_outline(instruction, index_of, columns)


def circuit_details(flat: QuantumCircuit, column_of: _Columns) -> Iterator[Detail]:
    """The details of `describe_circuit`. Each is a digest, which includes its place."""
    if flat.num_input_vars:
        yield Detail("classical", digest(sorted(map(_typed_name, flat.iter_input_vars()))))
    for position, scoped in enumerate(_scoped_instructions(flat, column_of)):
        for kind, content in _instruction_details(*scoped):
            yield Detail(kind, digest([position, content]))


def snapshot(circuit: QuantumCircuit) -> Hashable | None:
    """What is equal only while a circuit of standard gates stays as it is; None for any other.

    It is far quicker than a description, but tells apart two builds of one circuit.
    """
    gates = []
    for instruction in circuit.data:
        gate = instruction.operation
        if not instruction.is_standard_gate() and not isinstance(gate, Barrier | Measure):
            return None
        # Qiskit compares the numbers in an expression loosely, but prints all their digits.
        printed, wires = map(str, gate.params), (*instruction.qubits, *instruction.clbits)
        gates.append((gate.name, gate.label, wires, *gate.params, *printed))
    layout = None if circuit.layout is None else original_qubits(circuit)
    return (*circuit.qubits, *circuit.clbits), tuple(circuit.parameters), layout, tuple(gates)


def _scoped_instructions(
    body: QuantumCircuit, column_of: _Columns, places: Sequence[int] | None = None
) -> Iterator[tuple[CircuitInstruction, Mapping[Any, int], _Columns]]:
    """Each instruction at any depth, with the outermost index of each bit and the columns there."""
    if places is None:
        places = [*range(body.num_qubits), *range(body.num_clbits)]
    index_of = dict(zip([*body.qubits, *body.clbits], places, strict=True))
    for instruction in body.data:
        yield instruction, index_of, column_of
        if not instruction.is_control_flow():
            continue
        inner = column_of
        if instruction.name == "for_loop" and isinstance(instruction.params[1], Parameter):
            # The variables of nested loops count down from -1.
            inner = {**column_of, instruction.params[1]: min([0, *column_of.values()]) - 1}
        wires = [index_of[bit] for bit in (*instruction.qubits, *instruction.clbits)]
        for block in instruction.operation.blocks:
            yield from _scoped_instructions(block, inner, wires)


def _instruction_outline(
    instruction: CircuitInstruction, index_of: Mapping[Any, int], column_of: _Columns
) -> Iterator[object]:
    name = instruction.name
    qubits = [index_of[qubit] for qubit in instruction.qubits]
    clbits = [index_of[clbit] for clbit in instruction.clbits]
    yield name, qubits, clbits
    if instruction.is_control_flow() or name == "store":
        for field in CLASSICAL_FIELDS:
            yield _classical_outline(getattr(instruction.operation, field, None), index_of)
    if name == "switch_case":
        cases = instruction.operation.cases_specifier()
        yield [_classical_outline(values, index_of) for values, _ in cases]
    if instruction.label and _has_label_in_outline(instruction):
        yield instruction.label  # Aer attaches noise by label.
    if name == "quantum_channel":
        yield from circuit_outline(_channel_definition(instruction.operation), {})
    if name == "delay":
        yield instruction.operation.unit
    for argument in instruction.params:
        if isinstance(argument, QuantumCircuit):
            yield len(argument.data)
        elif isinstance(argument, ParameterExpression | float):
            yield _angle_outline(argument, column_of)
        elif isinstance(argument, expr.Expr) and any(expr.iter_identifiers(argument)):
            yield _Simplified(argument, _describe_expression(instruction, argument, index_of))
        else:
            yield np.asarray(argument) if isinstance(argument, np.generic) else argument


def _has_label_in_outline(instruction: CircuitInstruction) -> bool:
    return bool(instruction.is_standard_gate() or instruction.name == "unitary")


def _channel_definition(channel: Instruction) -> QuantumCircuit:
    if channel.definition is None:
        raise _undescribable(channel, "it has no definition", "append Aer's QuantumError itself")
    return channel.definition


def _angle_outline(angle: Angle, column_of: _Columns) -> object:
    """An angle's columns, and its values at three points on one line."""
    columns = {parameter: column_of.get(parameter, -1) for parameter in parameters_of(angle)}
    direction = {p: 0.1 + (column + 2) * 0.6180339887 % 0.8 for p, column in columns.items()}

    def values_of(form: Angle) -> list[float]:
        points = ({p: scale * value for p, value in direction.items()} for scale in (1, -1.3, 7.1))
        return [value_at(form, point) for point in points]

    def printed(values: list[float], factor: float = 1.0) -> object:
        return sorted(columns.values()), [f"{value * factor + 0.0:.10e}" for value in values]

    values = values_of(angle)
    as_given = printed(values)
    is_tie = printed(values, 1 - 1e-13) != printed(values, 1 + 1e-13)
    if not (is_tie and isinstance(angle, ParameterExpression)):
        return as_given
    as_saved = printed(values_of(angle.subs({parameter: parameter for parameter in columns})))
    return as_given if as_saved == as_given else _Simplified(as_given, as_saved)


def _classical_outline(node: object, index_of: Mapping[Any, int]) -> object:
    if isinstance(node, Clbit):
        return index_of.get(node, "clbit")
    if isinstance(node, ClassicalRegister | tuple | list):
        return [_classical_outline(item, index_of) for item in node]
    if isinstance(node, expr.Var):
        return node.name or _classical_outline(node.var, index_of)
    if isinstance(node, expr.Expr):
        fields = ("op", "operand", "left", "right", "target", "index", "value")
        return [_classical_outline(getattr(node, field, None), index_of) for field in fields]
    return str(int(node) if isinstance(node, bool) else node)


def _instruction_details(
    instruction: CircuitInstruction, index_of: Mapping[Any, int], column_of: _Columns
) -> Iterator[Detail]:
    if instruction.is_standard_gate():
        yield from _argument_details(instruction, instruction.params, column_of)
        return
    operation, name = instruction.operation, instruction.name
    if instruction.is_control_flow() or isinstance(operation, Store):
        yield from _classical_details(operation, index_of)
        return
    if isinstance(operation, Barrier):
        return
    has_own_label = instruction.label and instruction.label not in _DEFAULT_LABELS
    if has_own_label and not _has_label_in_outline(instruction):
        yield Detail("label", instruction.label)
    if isinstance(operation, StatePreparation) and is_inverse(operation) != name.endswith("_dg"):
        yield Detail("inverse", is_inverse(operation))
    if name == "quantum_channel":
        definition = _channel_definition(operation)
        if len(definition.data) != 1:  # The outline does not say where the definition ends.
            yield Detail("instruction", len(definition.data))
        yield from circuit_details(definition, {})
    elif name not in _CHANNELS and operation.base_class is not _QISKITS_OWN.get(name):
        yield from _unknown_details(operation, column_of)
    if isinstance(operation, Delay) and not operation.is_parameterized():
        return  # A duration is not periodic, so its first digits are enough.
    # The instruction's own `params` leave out the matrix of a unitary.
    yield from _argument_details(operation, operation.params, column_of)


def _argument_details(
    owner: Any, arguments: Sequence[Any], column_of: _Columns
) -> Iterator[Detail]:
    for index, argument in enumerate(arguments):
        if isinstance(argument, ParameterExpression | float):
            detail = _angle_detail(argument, column_of)
        elif isinstance(argument, Number | str | expr.Expr | None):
            detail = None  # The outline prints it in full.
        else:
            kind = "matrix" if hasattr(argument, "__array__") else "instruction"
            detail = Detail(kind, _describe_value(owner, argument))
        if detail is not None:
            yield Detail(detail.kind, (index, detail.content))


def _angle_detail(angle: Angle, column_of: _Columns) -> Detail | None:
    free = parameters_of(angle)
    if not free:
        value = value_at(angle, {})
        return Detail("digits", print_number(value)) if abs(value) >= ORDINARY_SIZE else None
    if not all(parameter in column_of for parameter in free):
        return Detail("expression", str(angle))  # Only its name identifies such a parameter.
    if isinstance(angle, Parameter):
        return None
    parameters = sorted(free, key=column_of.__getitem__)
    if (tree := read_tree(angle, parameters)) is None:
        text = print_anonymously(angle, parameters)
        values = [*map(print_number, _values_at_probes(angle, parameters))]
        return Detail(_nonlinear_kind(angle, parameters, text), (text, values))
    if (form := split_linear(tree, free)) is None:
        text = canonical_text(tree, column_of)
        return Detail(_nonlinear_kind(angle, parameters, text), text)
    slopes = [value_at(form.slopes.get(parameter, 0.0), {}) for parameter in parameters]
    if not all(math.isclose(slope, 1, rel_tol=1e-14) for slope in slopes[1:]):
        return Detail("expression", canonical_text(tree, column_of))
    if _has_ordinary_sizes(abs(slopes[0]), abs(value_at(form.offset, {}))):
        return None
    return Detail("digits", canonical_text(tree, column_of))


def _has_ordinary_sizes(slope: float, offset: float) -> bool:
    """Whether the outline has enough digits for a slope and an offset of these sizes."""
    if 0 < slope < _MIN_RELATIVE_SLOPE * (1 + offset):
        return False
    return max(slope, offset) < ORDINARY_SIZE


def _nonlinear_kind(angle: Angle, parameters: Sequence[Parameter], text: str) -> str:
    if "abs(" in text or "sign(" in text:
        return "piecewise"
    values = _values_at_probes(angle, parameters)
    opposite = _values_at_probes(angle, parameters, size=-1.0)
    is_even = np.allclose(values, opposite, rtol=1e-9, atol=0, equal_nan=True)
    return "product" if is_even and any(map(math.isfinite, values)) else "expression"


def _values_at_probes(
    angle: Angle, parameters: Sequence[Parameter], size: float = 1.0
) -> list[float]:
    points = probe_points(len(parameters), size).tolist()
    return [value_at(angle, dict(zip(parameters, point, strict=True))) for point in points]


def _classical_details(operation: Any, index_of: Mapping[Any, int]) -> Iterator[Detail]:
    for field in (*CLASSICAL_FIELDS, "duration"):
        if isinstance(node := getattr(operation, field, None), expr.Expr):
            yield Detail("classical", (field, _describe_expression(operation, node, index_of)))
    if operation.name == "box":
        duration = None if isinstance(operation.duration, expr.Expr) else operation.duration
        annotations = _describe_value(operation, [vars(each) for each in operation.annotations])
        yield Detail("classical", (duration, operation.unit, annotations))
    for index, block in enumerate(getattr(operation, "blocks", ())):
        # A variable that a block declares is another than one of that name outside it.
        if declared := sorted(map(_typed_name, block.iter_declared_vars())):
            yield Detail("classical", (index, declared))


def _typed_name(variable: expr.Var) -> tuple[str, str]:
    return variable.name, repr(variable.type)


def _describe_expression(owner: Any, node: expr.Expr, index_of: Mapping[Any, int]) -> object:
    operands = []
    match node:
        case expr.Var() | expr.Value():
            own = _classical_outline(node, index_of)
        case expr.Stretch():
            own = node.name
        case expr.Cast():
            own, operands = "cast", [node.operand]
        case expr.Unary():
            own, operands = node.op.name, [node.operand]
        case expr.Binary():
            own, operands = node.op.name, [node.left, node.right]
        case expr.Index():
            own, operands = "index", [node.target, node.index]
        case _:
            raise _undescribable(owner, f"it holds {node!r}", "use another form of expression")
    described = [_describe_expression(owner, operand, index_of) for operand in operands]
    return type(node).__name__, own, repr(node.type), described


def _unknown_details(operation: Any, column_of: _Columns) -> Iterator[Detail]:
    """A sampler may go by an instruction's name, definition, matrix or attributes."""
    if (definition := operation.definition) is not None:
        yield Detail("instruction", digest(describe_circuit(definition, column_of)))
        return
    has_matrix = isinstance(operation, Gate) and (
        hasattr(operation, "__array__") or type(operation).to_matrix is not Gate.to_matrix
    )
    if not has_matrix:
        own = {k: value for k, value in vars(operation).items() if k not in _COMMON_ATTRIBUTES}
        yield Detail("instruction", _describe_value(operation, own))
        return
    remedy = "give it a definition, or use UnitaryGate(gate.to_matrix()) in its place"
    if operation.is_parameterized():
        raise _undescribable(operation, "only its code knows its matrix at each angle", remedy)
    try:
        yield Detail("matrix", _describe_value(operation, operation.to_matrix()))
    except (QiskitError, TypeError) as error:
        raise _undescribable(operation, f"it gives no matrix ({error})", remedy) from error


def _describe_value(owner: Any, value: Any) -> object:
    """An argument or an attribute, as a value with a stable ``repr``."""
    if isinstance(value, np.generic):
        value = value.item()
    if isinstance(value, float):
        return print_number(value)
    if isinstance(value, Number | str | bytes | None):
        return value
    if isinstance(value, list | tuple):
        return [_describe_value(owner, item) for item in value]
    if isinstance(value, dict):
        return sorted(repr(_describe_value(owner, item)) for item in value.items())
    if hasattr(value, "__array__") and (array := np.asarray(value)).dtype.kind in "biufc":
        rounded = np.round(array.astype(complex), _MATRIX_DECIMALS) + 0j  # Without -0.
        return array.shape, digest([rounded])
    raise _undescribable(
        owner,
        f"it holds a value of the type {type(value).__name__}",
        "let it hold only numbers, text and arrays, or give it a definition",
    )


def _undescribable(operation: Any, cause: str, remedy: str) -> ValueError:
    return ValueError(
        f"a result must say which circuit it is about, but the instruction {operation.name!r} "
        f"cannot be told from others, since {cause}; {remedy}"
    )
