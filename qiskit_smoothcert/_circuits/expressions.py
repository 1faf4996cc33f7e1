"""Evaluates gate angles for many rows of parameter values at once.

The engines and the model call it. Its values must be those that Qiskit's own binding would give.
"""

import ast
import re
from collections.abc import Collection, Mapping
from typing import Any, TypeAlias

import numpy as np
from qiskit.circuit import Parameter, ParameterExpression

from .._numbers import Floats

Angle: TypeAlias = float | ParameterExpression

# Their slopes can simplify to a constant where the angle is only piecewise affine.
CALL_OR_POWER = re.compile(r"\w\(|\*\*")

_OPERATIONS: dict[object, np.ufunc] = {
    ast.Add: np.add, ast.Sub: np.subtract, ast.Mult: np.multiply, ast.Div: np.divide,
    ast.Pow: np.power, ast.USub: np.negative,
    "sin": np.sin, "cos": np.cos, "tan": np.tan, "exp": np.exp, "log": np.log, "abs": np.abs,
    "asin": np.arcsin, "acos": np.arccos, "atan": np.arctan, "sign": np.sign, "conj": np.positive,
}  # fmt: skip


# What parsing or evaluating an unfamiliar expression raises; such a one is left to Qiskit.
_UNREADABLE = SyntaxError, LookupError, ValueError, TypeError, ArithmeticError, RuntimeError


def parameters_of(angle: object) -> set[Parameter]:
    """The free parameters of a gate argument; none for a number or a matrix."""
    return set(angle.parameters) if isinstance(angle, ParameterExpression) else set()


def value_at(angle: Angle, point: Mapping[Parameter, float]) -> float:
    """The angle at one point, by Qiskit's own arithmetic; NaN where it is not real."""
    value = complex(angle.bind_all(point) if isinstance(angle, ParameterExpression) else angle)
    return value.real if abs(value.imag) < 1e-12 else float("nan")


class AngleFunction:
    """An angle as a function of a table that has one column for each parameter.

    Qiskit binds one row at a time, so the printed form of the expression is evaluated with NumPy
    instead, provided that it agrees with Qiskit at some probe points.
    """

    def __init__(self, angle: Angle, column_of: Mapping[Parameter, int]) -> None:
        self._angle = angle
        self._columns = {p: column_of[p] for p in sorted(parameters_of(angle), key=column_of.get)}  # type: ignore[arg-type]
        self._tree = self._checked_tree()

    def __call__(self, table: Floats) -> Floats:
        """The angle in each row; NaN or infinite where the expression has no real value."""
        return self._evaluate(self._tree, table[:, list(self._columns.values())])

    def _evaluate(self, tree: ast.expr | None, table: Floats) -> Floats:
        if not self._columns:
            return np.full(len(table), value_at(self._angle, {}))
        if tree is None:
            points = (dict(zip(self._columns, row, strict=True)) for row in table.tolist())
            return np.array([value_at(self._angle, point) for point in points])
        with np.errstate(all="ignore"):
            return np.zeros(len(table)) + _walk(tree, table)  # type: ignore[no-any-return]

    def _checked_tree(self) -> ast.expr | None:
        if not self._columns or not isinstance(self._angle, ParameterExpression):
            return None
        plain = {p: Parameter(f"column_{i}") for i, p in enumerate(self._columns)}
        probes = np.random.default_rng(0).uniform(0.1, 0.9, (4, len(plain)))
        probes *= [[1], [1], [-1], [7]]
        try:
            tree = ast.parse(str(self._angle.subs(plain)), mode="eval").body
            ours, theirs = self._evaluate(tree, probes), self._evaluate(None, probes)
        except _UNREADABLE:
            return None
        agree = np.allclose(ours, theirs, rtol=1e-12, atol=1e-13, equal_nan=True)
        return tree if agree and np.isfinite(theirs).any() else None


def _walk(node: ast.expr, table: Floats) -> Any:
    match node:
        case ast.Constant(value=int() | float() as number):
            return float(number)
        case ast.Name(id=name):
            return table[:, int(name.removeprefix("column_"))]
        case ast.UnaryOp(op=op, operand=operand):
            return _OPERATIONS[type(op)](_walk(operand, table))
        case ast.BinOp(left=left, op=op, right=right):
            return _OPERATIONS[type(op)](_walk(left, table), _walk(right, table))
        case ast.Call(func=ast.Name(id=name), args=[argument]):
            return _OPERATIONS[name](_walk(argument, table))
    raise NotImplementedError(ast.dump(node))


def is_proportional(angle: ParameterExpression, sites: Collection[Parameter]) -> bool:
    """Whether scaling all `sites` by one factor scales the angle by that factor.

    It is tried at generic points of many sizes, since Qiskit does not simplify reliably.
    """
    free = sorted(angle.parameters, key=lambda parameter: parameter.name)
    sizes = np.repeat([1, 10, 1e4], 4)[:, None]
    for row in (sizes * np.random.default_rng(0).uniform(-1, 1, (len(sizes), len(free)))).tolist():
        point = dict(zip(free, row, strict=True))
        # Powers of two scale a float exactly, so no tolerance is needed.
        for factor in (0.0, -0.5, 2.0):
            scaled = {p: factor * value if p in sites else value for p, value in point.items()}
            if value_at(angle, scaled) != factor * value_at(angle, point):
                return False
    return True
