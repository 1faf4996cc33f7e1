"""Finds the weights that can be reduced by whole periods without changing the classifier.

``fit(tolerance=)`` returns such weights at their smallest, since over-rotation grows with an angle.
A period must hold for every input and every error at the sites; in doubt, a weight has none.
"""

import math
from functools import cache

import numpy as np
from qiskit.circuit import Parameter
from qiskit.quantum_info import Operator

from .._circuits.expressions import constant_slope, parameters_of
from .._circuits.wires import walk
from .._numbers import Floats
from .model import Model

_MOST_MULTIPLES = 12


def smallest_equivalent(model: Model, theta: Floats) -> Floats:
    """Each weight moved by whole periods to within half a period of 0."""
    periods: dict[Parameter, list[float]] = {weight: [] for weight in model.weights}
    for step, _, _ in walk(model.template):
        for index, angle in enumerate(step.params):
            for weight in parameters_of(angle) & periods.keys():
                period = math.inf
                if step.is_standard_gate() and (slope := constant_slope(angle, weight)):
                    period = _period(step.operation.base_class, len(step.params), index) / abs(
                        slope
                    )
                periods[weight].append(period)
    common = map(_common_multiple, periods.values())
    return np.array([math.remainder(*pair) for pair in zip(theta, common, strict=True)])


@cache
def _period(kind: type, num_angles: int, index: int) -> float:
    """That of one angle of a standard gate, up to a global phase."""
    angles = np.array([0.7, 1.1, 1.9, 2.3][:num_angles])
    for period in (2 * math.pi, 4 * math.pi):
        shifted = angles + period * (np.arange(num_angles) == index)
        if Operator(kind(*shifted)).equiv(Operator(kind(*angles))):
            return period
    return math.inf


def _common_multiple(periods: list[float]) -> float:
    if (longest := max(periods, default=math.inf)) < math.inf:
        for candidate in longest * np.arange(1, _MOST_MULTIPLES + 1):
            if all(abs(math.remainder(candidate / period, 1)) < 1e-12 for period in periods):
                return float(candidate)
    return math.inf
