"""Finds the weights that can be reduced by whole periods without changing the classifier.

``fit(tolerance=)`` returns such weights at their smallest, since over-rotation grows with an angle.
A period must hold for every input and every error at the sites; in doubt, a weight has none.
"""

import math
from functools import cache

import numpy as np
from qiskit.circuit import CircuitInstruction, Parameter
from qiskit.quantum_info import Operator

from .._circuits.expressions import constant_slope, parameters_of
from .._circuits.light_cone import GENERIC_ANGLES
from .._circuits.wires import walk
from .._numbers import Floats
from .model import Model

_MAX_MULTIPLES = 12  # Of the longest period, to try as a common one.


def smallest_equivalent(model: Model, theta: Floats) -> Floats:
    """Each weight moved by whole periods to within half a period of 0."""
    periods: dict[Parameter, list[float]] = {weight: [] for weight in model.weights}
    for instruction, _, _ in walk(model.template):
        for index, angle in enumerate(instruction.params):
            for weight in parameters_of(angle) & periods.keys():
                periods[weight].append(_weight_period(instruction, index, weight))
    common = map(_common_multiple, periods.values())
    return np.array([math.remainder(*pair) for pair in zip(theta, common, strict=True)])


def _weight_period(instruction: CircuitInstruction, index: int, weight: Parameter) -> float:
    """That of a weight in one angle of an instruction."""
    if not instruction.is_standard_gate():
        return math.inf
    slope = constant_slope(instruction.params[index], weight)
    if not slope:
        return math.inf
    return _period(instruction.operation.base_class, len(instruction.params), index) / abs(slope)


@cache
def _period(kind: type, num_angles: int, index: int) -> float:
    """That of one angle of a standard gate, up to a global phase."""
    angles = np.array(GENERIC_ANGLES[:num_angles])
    for period in (2 * math.pi, 4 * math.pi):
        shifted = angles + period * (np.arange(num_angles) == index)
        if Operator(kind(*shifted)).equiv(Operator(kind(*angles))):
            return period
    return math.inf


def _common_multiple(periods: list[float]) -> float:
    if (longest := max(periods, default=math.inf)) < math.inf:
        for candidate in longest * np.arange(1, _MAX_MULTIPLES + 1):
            if all(abs(math.remainder(candidate / period, 1)) < 1e-12 for period in periods):
                return float(candidate)
    return math.inf
