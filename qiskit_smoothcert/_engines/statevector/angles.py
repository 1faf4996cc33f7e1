"""Gate angles as affine forms over a table of parameter values.

An expression that is not affine becomes one more column of that table, computed with NumPy.
"""

import re
from typing import NamedTuple

import numpy as np
from qiskit.circuit import Parameter, ParameterExpression

from ..._arrays import Floats, Ints
from ..._model.expressions import AngleFunction, parameters_of, value_at
from ..._model.model import Model
from ..base import Batch

_FUNCTION_CALL = re.compile(r"\w\(")
_RELATIVE_STEP = 1e-6


class Affine(NamedTuple):
    """The constant plus each (column, coefficient) term."""

    constant: float
    terms: tuple[tuple[int, float], ...] = ()

    def times(self, factor: float) -> "Affine":
        return Affine(self.constant * factor, tuple((c, k * factor) for c, k in self.terms))


class Draws(NamedTuple):
    """A batch's table as kernels take it: row r is ``values[owners[r]]`` plus ``offsets[r]``."""

    values: Floats
    owners: Ints
    varying: Ints
    offsets: Floats

    def take(self, rows: Ints | slice) -> tuple["Draws", Ints]:
        """Some of the rows, in rising order, and the inputs that they belong to."""
        inputs, owners = np.unique(self.owners[rows], return_inverse=True)
        return Draws(self.values[inputs], owners, self.varying, self.offsets[rows]), inputs


class _Derived(NamedTuple):
    expression: ParameterExpression
    function: AngleFunction
    columns: frozenset[int]


class AngleTable:
    """The model's columns, followed by one for each expression that is not affine."""

    def __init__(self, model: Model) -> None:
        self._column_of = model.column_of
        self._derived: list[_Derived] = []
        self._known: dict[str, tuple[ParameterExpression, Affine]] = {}
        # Gates outside the light cone count too, so that all engines refuse the same draws.
        self.forms = [
            [self._form(angle) for angle in step.params] if step.is_standard_gate() else []
            for step in model.template.data
        ]
        """The angles of each of the template's instructions."""

    @property
    def num_columns(self) -> int:
        return len(self._column_of) + len(self._derived)

    def moving(self, varying: Ints) -> list[int]:
        """The `varying` columns, then the derived columns that depend on them."""
        columns: list[int] = varying.tolist()
        derived = enumerate(self._derived, len(self._column_of))
        return columns + [column for column, d in derived if not d.columns.isdisjoint(columns)]

    def draws(self, batch: Batch) -> Draws:
        owners = np.repeat(np.arange(len(batch.values)), batch.repeats)
        values, varying, offsets = batch.values, batch.varying, batch.offsets
        if self._derived:
            varying = np.array(self.moving(batch.varying), dtype=np.int64)
            moving = set(varying.tolist())
            rows = batch.rows()
            fixed, drawn = [], []
            for column, derived in enumerate(self._derived, len(self._column_of)):
                angles = derived.function(rows if column in moving else values)
                if not np.isfinite(angles).all():
                    raise ValueError(
                        f"the angle {derived.expression} is not finite for some draws or inputs; "
                        "keep its parameters inside its domain, for example with a smaller sigma"
                    )
                fixed.append(np.zeros(len(values)) if column in moving else angles)
                drawn += [angles] if column in moving else []
            values, offsets = np.column_stack([values, *fixed]), np.column_stack([offsets, *drawn])
        # Any other layout would be compiled for all over again.
        return Draws(
            np.require(values, np.float64, ("C", "A", "W")),
            owners,
            np.require(varying, np.int64, ("C", "A", "W")),
            np.require(offsets, np.float64, ("C", "A", "W")),
        )

    def pull_back(self, batch: Batch, slopes: Floats) -> Floats:
        """From slopes by each of the `moving` columns to slopes by the batch's varying ones."""
        count = len(batch.varying)
        if slopes.shape[1] == count:
            return slopes
        rows, total = batch.rows(), slopes[:, :count].copy()
        for source, column in enumerate(self.moving(batch.varying)[count:], count):
            derived = self._derived[column - len(self._column_of)]
            for target, inner in enumerate(batch.varying.tolist()):
                if inner in derived.columns:
                    total[:, target] += slopes[:, source] * _slope(derived.function, rows, inner)
        return total

    def _form(self, angle: float | ParameterExpression) -> Affine:
        if isinstance(angle, Parameter):
            return Affine(0.0, ((self._column_of[angle], 1.0),))
        if not parameters_of(angle):
            return Affine(value_at(angle, {}))
        text = str(angle)
        if text not in self._known or self._known[text][0] != angle:
            self._known[text] = angle, self._affine(angle) or self._derive(angle)
        return self._known[text][1]

    def _affine(self, angle: ParameterExpression) -> Affine | None:
        if _FUNCTION_CALL.search(str(angle)):
            return None
        parameters = sorted(angle.parameters, key=self._column_of.__getitem__)
        try:
            slopes = [angle.gradient(parameter) for parameter in parameters]
            if any(parameters_of(slope) for slope in slopes):
                return None
            constant = value_at(angle, dict.fromkeys(parameters, 0.0))
            terms = [
                (self._column_of[p], value_at(s, {}))
                for p, s in zip(parameters, slopes, strict=True)
            ]
        except (TypeError, RuntimeError, ValueError, ZeroDivisionError):
            return None
        finite = np.isfinite([constant, *(slope for _, slope in terms)]).all()
        return Affine(constant, tuple(terms)) if finite else None

    def _derive(self, angle: ParameterExpression) -> Affine:
        columns = frozenset(self._column_of[parameter] for parameter in angle.parameters)
        self._derived.append(_Derived(angle, AngleFunction(angle, self._column_of), columns))
        return Affine(0.0, ((self.num_columns - 1, 1.0),))


def _slope(function: AngleFunction, rows: Floats, column: int) -> Floats:
    """A central difference, which serves for abs and sign too; 0 at the edge of the domain."""
    centre = rows[:, column].copy()
    step = _RELATIVE_STEP * np.clip(np.abs(centre), 1e-2, 1e2)
    rows[:, column] = above = centre + step
    rise = function(rows)
    rows[:, column] = below = centre - step
    rise -= function(rows)
    rows[:, column] = centre
    return np.where(np.isfinite(rise), rise / (above - below), 0.0)
