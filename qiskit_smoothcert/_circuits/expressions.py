"""Reads a gate angle as a tree, to evaluate it, to test it for linearity and to describe it.

Qiskit gives an expression's structure only in print, so the printed form is parsed, and is used
only if it agrees with Qiskit's own binding. Nothing is multiplied out, since that can lose digits.
"""

import ast
import math
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import cache, reduce
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from qiskit.circuit import Parameter, ParameterExpression

from .._numbers import Floats

Angle: TypeAlias = float | ParameterExpression


class Node(NamedTuple):
    """One of the `_FUNCTIONS`, applied to trees. A sum may have any number of them."""

    function: str
    arguments: tuple["Tree", ...]


Tree: TypeAlias = float | Parameter | Node

_FUNCTIONS: dict[str, np.ufunc] = {
    "+": np.add, "*": np.multiply, "/": np.divide, "**": np.power,
    "sin": np.sin, "cos": np.cos, "tan": np.tan, "exp": np.exp, "log": np.log, "abs": np.abs,
    "asin": np.arcsin, "acos": np.arccos, "atan": np.arctan, "sign": np.sign, "conj": np.positive,
}  # fmt: skip
_OPERATORS = {ast.Mult: "*", ast.Div: "/", ast.Pow: "**"}

# What parsing or evaluating an unfamiliar expression raises; such a one is left to Qiskit.
_UNREADABLE = SyntaxError, LookupError, ValueError, TypeError, ArithmeticError, RuntimeError

_PROBE_SIZES = (1.0, 100.0, 0.01)  # The later ones are for an angle that is not real near 1.
ORDINARY_SIZE = 1e3  # Below it, eleven digits give a number to within 1e-8.


def parameters_of(angle: object) -> set[Parameter]:
    """The free parameters of a gate argument or a tree; none for a number or a matrix."""
    if isinstance(angle, Node):
        return set().union(*map(parameters_of, angle.arguments))
    return set(angle.parameters) if isinstance(angle, ParameterExpression) else set()


def value_at(angle: Angle, point: Mapping[Parameter, float]) -> float:
    """The angle at one point, by Qiskit's own arithmetic; NaN where it is not real."""
    value = complex(angle.bind_all(point) if isinstance(angle, ParameterExpression) else angle)
    return value.real if abs(value.imag) < 1e-12 else math.nan


def evaluate(tree: Tree, values: Mapping[Parameter, Any]) -> Any:
    """The tree for a number or an array for each parameter; not finite where it is not real."""
    with np.errstate(all="ignore"):
        return _evaluate(tree, values)


def _evaluate(tree: Tree, values: Mapping[Parameter, Any]) -> Any:
    if isinstance(tree, float):
        return tree
    if not isinstance(tree, Node):
        return values[tree]
    function = _FUNCTIONS[tree.function]
    arguments = [_evaluate(argument, values) for argument in tree.arguments]
    return function(*arguments) if function.nin == 1 else reduce(function, arguments)


def print_anonymously(angle: ParameterExpression, parameters: Sequence[Parameter]) -> str:
    """The angle with each of its `parameters` named after its place among them."""
    return str(angle.subs({p: _placeholder(index) for index, p in enumerate(parameters)}))


@cache
def _placeholder(index: int) -> Parameter:
    return Parameter(f"placeholder_{index}")


@cache
def probe_points(num_parameters: int, size: float = 1.0) -> Floats:
    """A few points in general position, of both signs."""
    points = np.random.default_rng(0).uniform(0.1, 0.9, (3, num_parameters))
    points *= [[size], [-size], [7 * size]]
    return points


def read_tree(angle: Angle, parameters: Sequence[Parameter] | None = None) -> Tree | None:
    """The angle's tree; None if it has complex numbers, or is not shown to agree with Qiskit.

    The order of its `parameters` may decide the order of its terms. It defaults to that of names.
    """
    if isinstance(angle, Parameter):
        return angle
    if parameters is None:
        parameters = sorted(parameters_of(angle), key=lambda parameter: parameter.name)
    if not parameters:
        return value_at(angle, {})
    try:
        syntax = ast.parse(print_anonymously(angle, parameters), mode="eval").body
        tree = _from_syntax(syntax, parameters)
        return tree if _agrees_with_qiskit(tree, angle, parameters) else None
    except _UNREADABLE:
        return None


def _from_syntax(syntax: ast.expr, parameters: Sequence[Parameter]) -> Tree:
    # A loop takes a sum apart, since one may have more terms than Python allows frames.
    terms = []
    while isinstance(syntax, ast.BinOp) and isinstance(syntax.op, ast.Add | ast.Sub):
        term = _from_syntax(syntax.right, parameters)
        terms.append(term if isinstance(syntax.op, ast.Add) else _apply("*", -1.0, term))
        syntax = syntax.left
    if terms:
        return _apply("+", _from_syntax(syntax, parameters), *reversed(terms))
    match syntax:
        case ast.Name(id=name):
            return parameters[int(name.removeprefix("placeholder_"))]
        case ast.Constant(value=int() | float() as number):
            return float(number)
        case ast.UnaryOp(op=ast.USub(), operand=operand):
            return _apply("*", -1.0, _from_syntax(operand, parameters))
        case ast.BinOp(left=left, op=operator, right=right):
            operands = _from_syntax(left, parameters), _from_syntax(right, parameters)
            return _apply(_OPERATORS[type(operator)], *operands)
        case ast.Call(func=ast.Name(id=name), args=[argument]):
            return _apply(name, _from_syntax(argument, parameters))
    raise NotImplementedError(ast.dump(syntax))


def _apply(function: str, *arguments: Tree) -> Tree:
    """A node, or a number if all the arguments are numbers."""
    if function == "+" and len(arguments) < 2:
        return arguments[0] if arguments else 0.0
    node = Node(function, arguments)
    numbers = [argument for argument in arguments if isinstance(argument, float)]
    if len(numbers) < len(arguments):
        return node
    return math.prod(numbers) if function == "*" else float(evaluate(node, {}))


def _agrees_with_qiskit(tree: Tree, angle: Angle, parameters: Sequence[Parameter]) -> bool:
    """Only real values are compared: Qiskit may come to one by way of complex numbers."""
    for size in _PROBE_SIZES:
        points = probe_points(len(parameters), size)
        ours = np.zeros(len(points)) + evaluate(tree, dict(zip(parameters, points.T, strict=True)))
        is_compared = False
        for value, point in zip(ours.tolist(), points.tolist(), strict=True):
            if math.isfinite(value):
                theirs = value_at(angle, dict(zip(parameters, point, strict=True)))
                if not math.isclose(value, theirs, rel_tol=1e-12, abs_tol=1e-13):
                    return False
                is_compared = True
        if is_compared:
            return True
    return False


class AngleFunction:
    """An angle as a function of a table that has one column for each parameter.

    Qiskit binds one row at a time, so it gets only the rows for which the tree has no value.
    """

    def __init__(self, angle: Angle, column_of: Mapping[Parameter, int]) -> None:
        parameters = sorted(parameters_of(angle), key=column_of.__getitem__)
        self._angle = angle
        self._columns = {parameter: column_of[parameter] for parameter in parameters}
        self._tree = read_tree(angle, parameters)

    def __call__(self, table: Floats) -> Floats:
        """The angle in each row; NaN or infinite where the expression has no real value."""
        columns = {parameter: table[:, column] for parameter, column in self._columns.items()}
        angles = np.zeros(len(table))
        angles += math.nan if self._tree is None else evaluate(self._tree, columns)
        for row in np.flatnonzero(np.isnan(angles)):
            point = {parameter: float(column[row]) for parameter, column in columns.items()}
            if all(map(math.isfinite, point.values())):
                with suppress(ArithmeticError):
                    angles[row] = value_at(self._angle, point)
        return angles


class LinearForm(NamedTuple):
    """The `offset` plus each variable times its slope. No variable is in any of these trees."""

    offset: Tree
    slopes: dict[Parameter, Tree]
    """A variable that has dropped out of the angle has none."""


def linear_form(angle: Angle, variables: Collection[Parameter]) -> LinearForm | None:
    """The angle's form, if its structure shows that it is linear in all the `variables` together.

    No cancellation counts, so ``w * w / w`` is not linear.
    """
    tree = read_tree(angle)
    return None if tree is None else split_linear(tree, variables)


def split_linear(tree: Tree, variables: Collection[Parameter]) -> LinearForm | None:
    """As `linear_form`, for an angle that has been read."""
    if not isinstance(tree, Node):
        is_variable = not isinstance(tree, float) and tree in variables
        return LinearForm(0.0, {tree: 1.0}) if is_variable else LinearForm(tree, {})
    forms = []
    for argument in tree.arguments:
        if (form := split_linear(argument, variables)) is None:
            return None
        forms.append(form)
    varying = [bool(form.slopes) for form in forms]
    if not any(varying):
        return LinearForm(tree, {})
    if tree.function == "+":
        return _add_forms(forms)
    if tree.function in ("*", "/") and varying == [True, False]:
        return _scale_form(forms[0], tree.function, forms[1].offset)
    if tree.function == "*" and varying == [False, True]:
        return _scale_form(forms[1], "*", forms[0].offset)
    return None


def _add_forms(forms: list[LinearForm]) -> LinearForm:
    slopes: dict[Parameter, Tree] = {}
    for form in forms:
        for variable, slope in form.slopes.items():
            slopes[variable] = _apply("+", slopes[variable], slope) if variable in slopes else slope
    offsets = [form.offset for form in forms if not _is_zero(form.offset)]
    return LinearForm(_apply("+", *offsets), slopes)


def _scale_form(form: LinearForm, function: str, factor: Tree) -> LinearForm:
    offset = 0.0 if _is_zero(form.offset) else _apply(function, form.offset, factor)
    slopes = {variable: _apply(function, slope, factor) for variable, slope in form.slopes.items()}
    return LinearForm(offset, slopes)


def _is_zero(tree: Tree) -> bool:
    return isinstance(tree, float) and tree == 0


def constant_slope(angle: Angle, parameter: Parameter) -> float | None:
    """The slope of a gate's angle by one of its parameters, if that is the same everywhere."""
    if parameter not in parameters_of(angle):
        return None
    if (form := linear_form(angle, {parameter})) is None:
        return None
    slope = form.slopes.get(parameter, 0.0)
    return slope if isinstance(slope, float) else None


def is_proportional(angle: Angle, sites: Collection[Parameter]) -> bool:
    """Whether scaling all `sites` by one factor scales the angle by that factor."""
    form = linear_form(angle, sites)
    return form is not None and _is_zero(form.offset)


def canonical_text(tree: Tree, column_of: Mapping[Parameter, int]) -> str:
    """The tree in a print that depends on no name, on no order of terms and on no last bit."""
    return _print_sum(_collect_terms(tree, column_of))


def print_number(number: float) -> str:
    """To eleven digits, or to eight decimals if that is more."""
    return f"{number + 0.0:.10e}" if abs(number) < ORDINARY_SIZE else f"{number:.8f}"


def _print_sum(terms: Mapping[str, float]) -> str:
    return "(" + " + ".join(f"{print_number(terms[term])} {term}" for term in sorted(terms)) + ")"


def _collect_terms(tree: Tree, column_of: Mapping[Parameter, int]) -> dict[str, float]:
    """The coefficient of each of a sum's terms, which are printed; the constant's print is ""."""
    if isinstance(tree, float):
        return {"": tree}
    if not isinstance(tree, Node):
        return {f"#{column_of[tree]}": 1.0}
    if tree.function in ("*", "/"):
        return _collect_product(tree, column_of)
    arguments = [_collect_terms(argument, column_of) for argument in tree.arguments]
    if tree.function != "+":
        return {tree.function + "".join(map(_print_sum, arguments)): 1.0}
    terms: dict[str, float] = {}
    for argument in arguments:
        for term, coefficient in argument.items():
            terms[term] = terms.get(term, 0.0) + coefficient
    return terms


def _collect_product(tree: Node, column_of: Mapping[Parameter, int]) -> dict[str, float]:
    coefficient = 1.0
    factors: list[tuple[dict[str, float], int]] = []
    for factor, power in _factors(tree, 1):
        terms = _collect_terms(factor, column_of)
        # Qiskit moves numbers and signs in and out of brackets, so they are all taken out. The
        # last term is not the constant, which keeps its size and with that its digits.
        leading = terms[max(terms)] or 1.0
        coefficient *= leading**power
        terms = {term: value / leading for term, value in terms.items()}
        if terms != {"": 1.0}:
            factors.append((terms, power))
    if len(factors) == 1 and factors[0][1] == 1:
        return {term: coefficient * value for term, value in factors[0][0].items()}
    printed = sorted(f"{_print_sum(terms)}^{power}" for terms, power in factors)
    return {" ".join(printed): coefficient}


def _factors(tree: Tree, power: int) -> Iterator[tuple[Tree, int]]:
    if isinstance(tree, Node) and tree.function in ("*", "/"):
        yield from _factors(tree.arguments[0], power)
        yield from _factors(tree.arguments[1], power if tree.function == "*" else -power)
    else:
        yield tree, power
