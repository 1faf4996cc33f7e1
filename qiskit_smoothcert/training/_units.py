"""How fast each weight moves its gate angles on the training data.

Starts, sigmas and steps are chosen in radians of those angles, so that a weight which scales a raw
feature trains as a plain angle does.
"""

from typing import NamedTuple

import numpy as np
from qiskit.circuit import Parameter

from .._circuits.expressions import AngleFunction, parameters_of
from .._circuits.wires import walk
from .._model.model import Model
from .._numbers import Bools, Floats

_MAX_ROWS = 2048  # Enough to tell the size of a feature.
_SHIFT = 2.0**-20
_PROBES = (0.0, 1.0)  # A product of weights is flat at 0, and an arctan of a raw feature at 1.
_DIGITS = 4  # All that a difference quotient is sure to have; a slope of 1 then gives just 1.


class Units(NamedTuple):
    """One entry for each of the model's columns."""

    sizes: Floats
    """The change that turns the column's fastest angle by a radian. For a feature with noise it
    is its spread, and for any other column 1."""
    is_gain: Bools
    """Whether it is a weight that multiplies a feature."""

    @classmethod
    def plain(cls, model: Model) -> "Units":
        return cls(np.ones(len(model.columns)), np.zeros(len(model.columns), dtype=bool))

    @classmethod
    def measured(cls, model: Model, features: Floats) -> "Units":
        rows = features[:: -(-len(features) // _MAX_ROWS)]
        tables = [model.values(rows, np.full(len(model.weights), probe)) for probe in _PROBES]
        speeds = np.zeros(len(model.columns))
        is_gain = np.zeros(len(model.columns), dtype=bool)
        weights = set(model.weights)
        for instruction, _, _ in walk(model.as_written.circuit):
            for angle in instruction.params:
                columns = [model.column_of[weight] for weight in parameters_of(angle) & weights]
                if isinstance(angle, Parameter):
                    speeds[columns] = np.maximum(speeds[columns], 1)
                elif columns:
                    function = AngleFunction(angle, model.column_of)
                    own, gains = _speeds(function, tables, columns)
                    speeds[columns] = np.maximum(speeds[columns], own)
                    is_gain[columns] |= gains
        sizes = np.array([1 / float(f"{speed:.{_DIGITS}g}") if speed else 1.0 for speed in speeds])
        if model.error_model.on_features:
            sizes[model.site_columns] = model.site_scales(features)
        return cls(sizes, is_gain)


def _speeds(angle: AngleFunction, tables: list[Floats], columns: list[int]) -> tuple[Floats, Bools]:
    """The root mean square slope of one angle by each column, and whether the rows differ in it."""
    slopes = np.array([[_slopes(angle, table, column) for table in tables] for column in columns])
    speeds = np.sqrt(np.mean(slopes**2, axis=2)).max(axis=1)
    gains = np.ptp(slopes, axis=2).max(axis=1) > 10.0**-_DIGITS * speeds
    # The gains of a weighted sum move its angle all at once.
    return np.where(gains, speeds * np.sqrt(gains.sum()), speeds), gains


def _slopes(angle: AngleFunction, table: Floats, column: int) -> Floats:
    """A central difference for each row, and 0 where the angle is not finite."""
    center = table[0, column]
    values = []
    for shift in (-_SHIFT, _SHIFT, 0.0):
        table[:, column] = center + shift
        values.append(angle(table))
    below, above, _ = np.where(np.isfinite(values).all(axis=0), values, 0)
    return np.asarray((above - below) / (2 * _SHIFT))
