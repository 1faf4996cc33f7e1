"""The bits that conditions, switches and stores name directly, and `step.clbits` need not list."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from qiskit import ClassicalRegister
from qiskit.circuit import Clbit, Store
from qiskit.circuit.classical import expr, types


def named_clbits(operation: Any) -> Iterator[Clbit]:
    """Those of a control flow operation or a store, without those inside its blocks."""
    for name in ("condition", "target", "lvalue", "rvalue"):
        if (found := getattr(operation, name, None)) is None:
            continue
        for leaf in expr.iter_vars(expr.lift(found[0] if isinstance(found, tuple) else found)):
            if isinstance(leaf.var, Clbit):
                yield leaf.var
            elif isinstance(leaf.var, ClassicalRegister):
                yield from leaf.var


def renamed(
    operation: Any, wire: Mapping[Clbit, Clbit], registers: Sequence[ClassicalRegister]
) -> Any:
    """The operation naming the bits that its own are wired to, and `registers` of those."""

    def moved(node: Any) -> Any:
        match node:
            case Clbit():
                return wire[node]
            case ClassicalRegister():
                return _register_of([wire[bit] for bit in node], node, registers)
            case (resource, value):
                return moved(resource), value
            case expr.Var() if not node.standalone:
                return expr.Var(moved(node.var), node.type)
            case expr.Cast() if (node.operand.type.kind, node.type.kind) == (
                types.Uint,
                types.Bool,
            ):
                return expr.not_equal(moved(node.operand), 0)  # Aer inverts this cast.
            case expr.Cast():
                return expr.Cast(moved(node.operand), node.type, node.implicit)
            case expr.Unary():
                return expr.Unary(node.op, moved(node.operand), node.type)
            case expr.Binary():
                return expr.Binary(node.op, moved(node.left), moved(node.right), node.type)
            case expr.Index():
                return expr.Index(moved(node.target), moved(node.index), node.type)
            case expr.Var() | expr.Value() | expr.Stretch():
                return node
        raise ValueError(f"{node!r} is not supported in a condition or a store; use another form")

    if isinstance(operation, Store):
        return Store(moved(operation.lvalue), moved(operation.rvalue))
    copy = operation.replace_blocks(operation.blocks)
    for name in ("condition", "target"):
        if (found := getattr(copy, name, None)) is not None:
            setattr(copy, name, moved(found))
    return copy


def _register_of(
    bits: list[Clbit], named: ClassicalRegister, registers: Sequence[ClassicalRegister]
) -> ClassicalRegister:
    fitting = [register for register in registers if list(register) == bits]
    if not fitting:
        raise ValueError(
            f"a block or an instruction uses its register {named.name!r} as a whole, but is placed "
            "on bits that are no register of the circuit; place it on one, in order"
        )
    return named if named in fitting else fitting[0]
