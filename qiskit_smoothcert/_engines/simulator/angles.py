"""Gate angles as affine forms over a table of parameter values.

An expression that is not affine becomes one more column of that table, computed with NumPy.
"""

import math
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple, cast

import numpy as np
from qiskit import QuantumCircuit
from qiskit.circuit import Parameter, ParameterExpression

from ..._circuits.expressions import (
    Angle,
    AngleFunction,
    Node,
    Tree,
    evaluate,
    linear_form,
    parameters_of,
    read_tree,
    value_at,
)
from ..._numbers import Floats, Ints
from ..base import Batch
from .arrays import ANGLE, TERM, AngleRows, Array, extend

NOT_FINITE = (
    "a gate angle is not finite for some draws; check X, theta and sigma for values that are NaN, "
    "infinite or far too large"
)


class Affine(NamedTuple):
    """The constant plus each (column, coefficient) term."""

    constant: float
    terms: tuple[tuple[int, float], ...] = ()

    def times(self, factor: float) -> "Affine":
        return Affine(self.constant * factor, tuple((c, k * factor) for c, k in self.terms))


def affine_form(angle: Angle, column_of: Mapping[Parameter, int]) -> Affine | None:
    """The angle's form, if it is affine in all its parameters."""
    if (form := linear_form(angle, column_of)) is None:
        return None
    constant = cast(float, form.offset)
    slopes = cast(dict[Parameter, float], form.slopes)
    if not all(map(math.isfinite, [constant, *slopes.values()])):
        return None
    return Affine(constant, tuple(sorted((column_of[p], slope) for p, slope in slopes.items())))


def angle_arrays(angles: Iterable[Affine]) -> tuple[Array, Array]:
    """The angles and their terms, as the kernels take them."""
    terms: list[Any] = []
    records = [(angle.constant, *extend(terms, angle.terms)) for angle in angles]
    return np.array(records, ANGLE), np.array(terms, TERM)


class _Derived(NamedTuple):
    expression: ParameterExpression
    function: AngleFunction
    columns: dict[int, Parameter]
    slopes: dict[int, Tree | None]
    """By those of the columns that have been asked for."""

    def evaluate(self, rows: Floats) -> Floats:
        if not np.isfinite(angles := self.function(rows)).all():
            raise ValueError(
                f"the angle {self.expression} is not finite for some draws or inputs; keep its "
                "parameters inside its domain, for example with a smaller sigma"
            )
        return angles

    def slope(self, rows: Floats, column: int, *, exact: bool) -> Floats:
        if not exact:
            return self._difference(rows, column)
        if column not in self.slopes:
            tree = read_tree(self.expression)
            self.slopes[column] = None if tree is None else _derivative(tree, self.columns[column])
        if (slope := self.slopes[column]) is None:
            return np.full(len(rows), np.nan)
        point = {parameter: rows[:, own] for own, parameter in self.columns.items()}
        return np.broadcast_to(evaluate(slope, point), len(rows))

    def _difference(self, rows: Floats, column: int) -> Floats:
        """A central difference, which serves for abs and sign too; 0 at the edge of the domain."""
        centre = rows[:, column].copy()
        shift = 1e-6 * np.clip(np.abs(centre), 1e-2, 1e2)
        rows[:, column] = above = centre + shift
        rise = self.function(rows)
        rows[:, column] = below = centre - shift
        with np.errstate(all="ignore"):
            slopes = (rise - self.function(rows)) / (above - below)
        rows[:, column] = centre
        return np.where(np.isfinite(slopes), slopes, 0.0)


def _derivative(tree: Tree, parameter: Parameter) -> Tree | None:
    """None unless the parameter is only in sums, products, numerators and exponentials."""
    if parameter not in parameters_of(tree):
        return 0.0
    if not isinstance(tree, Node):
        return 1.0
    terms: list[Tree] = []
    for index, argument in enumerate(tree.arguments):
        if parameter not in parameters_of(argument):
            continue
        if (inner := _derivative(argument, parameter)) is None:
            return None
        if tree.function == "exp":
            terms.append(Node("*", (tree, inner)))
        elif tree.function == "+":
            terms.append(inner)
        elif tree.function == "*" or (tree.function == "/" and index == 0):
            factors = (*tree.arguments[:index], inner, *tree.arguments[index + 1 :])
            terms.append(Node(tree.function, factors))
        else:
            return None
    return Node("+", tuple(terms))


class AngleTable:
    """A table's `width` columns, then one for each of the circuit's angles that is not affine."""

    def __init__(
        self, circuit: QuantumCircuit, column_of: dict[Parameter, int], width: int
    ) -> None:
        self._column_of, self._width = column_of, width
        self._derived: dict[int, _Derived] = {}
        self._known: dict[str, tuple[ParameterExpression, Affine]] = {}
        # Gates outside the light cone count too, so that all engines refuse the same draws.
        self.forms = [
            [self._form(angle) for angle in instruction.params]
            if instruction.is_standard_gate()
            else []
            for instruction in circuit.data
        ]
        """The angles of each of the circuit's instructions."""

    @property
    def num_columns(self) -> int:
        return self._width + len(self._derived)

    def moving(self, varying: Ints) -> list[int]:
        """The `varying` columns, then the derived columns that depend on them."""
        columns: list[int] = varying.tolist()
        lookup = set(columns)
        return columns + [
            column for column, d in self._derived.items() if d.columns.keys() & lookup
        ]

    def draws(self, batch: Batch) -> AngleRows:
        """The batch with the derived columns added, all of it finite."""
        values, offsets = batch.values, batch.offsets
        moving = self.moving(batch.varying)
        with np.errstate(all="ignore"):
            if not np.isfinite(values.sum() + offsets.sum()):
                raise ValueError(NOT_FINITE)
        if self._derived:
            values = np.hstack([values, np.zeros((len(values), len(self._derived)))])
            drawn = moving[len(batch.varying) :]
            for column in self._derived.keys() - drawn:
                values[:, column] = self._derived[column].evaluate(batch.values)
            if drawn:
                rows = batch.rows()
                offsets = np.column_stack(
                    [offsets, *(self._derived[c].evaluate(rows) for c in drawn)]
                )
        # Arrays of any other layout would be compiled for all over again.
        return AngleRows(
            np.require(values, np.float64, ("C", "A", "W")),
            np.repeat(np.arange(len(values)), batch.repeats),
            np.array(moving, dtype=np.int64),
            np.require(offsets, np.float64, ("C", "A", "W")),
        )

    def pull_back(self, batch: Batch, slopes: Floats) -> Floats:
        """From slopes by each of the `moving` columns to slopes by the batch's varying ones."""
        count = len(batch.varying)
        if slopes.shape[1] == count:
            return slopes
        rows, total = batch.rows(), slopes[:, :count].copy()
        place = {column: index for index, column in enumerate(self.moving(batch.varying))}
        for column in [*place][count:]:
            derived = self._derived[column]
            for inner in derived.columns.keys() & place.keys():
                slope = derived.slope(rows, inner, exact=batch.precise)
                total[:, place[inner]] += slopes[:, place[column]] * slope
        return total

    def _form(self, angle: float | ParameterExpression) -> Affine:
        if isinstance(angle, Parameter):
            return Affine(0.0, ((self._column_of[angle], 1.0),))
        if not parameters_of(angle):
            return Affine(value_at(angle, {}))
        text = str(angle)
        if text not in self._known or self._known[text][0] != angle:
            self._known[text] = angle, affine_form(angle, self._column_of) or self._derive(angle)
        return self._known[text][1]

    def _derive(self, angle: ParameterExpression) -> Affine:
        columns = {self._column_of[parameter]: parameter for parameter in angle.parameters}
        column = self.num_columns
        self._derived[column] = _Derived(angle, AngleFunction(angle, self._column_of), columns, {})
        return Affine(0.0, ((column, 1.0),))
