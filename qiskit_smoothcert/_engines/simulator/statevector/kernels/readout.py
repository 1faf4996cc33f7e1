"""Reads scores from a state: sums of outcome probabilities, or expectations of Pauli sums."""

from typing import Any, TypeAlias

from ....._numbers import Floats
from ..arrays import LONGEST_SUM, RUN, Array, LoweredReadout
from .arithmetic import clear, constant, get, parity_sign, plus_scaled
from .compiling import inlined, kernel
from .lanes import Complex, Real, add_to, splat

Run: TypeAlias = tuple[Complex, Complex, Complex, Complex]
"""The `RUN` adjacent amplitudes that an operator is applied to at a time."""

MEAN, MEAN_SQUARE, NORM, LARGEST_VARIANCE, MOMENTS = range(5)
"""The rows of the moments, and their number. Those before `NORM` are of one operator."""


@kernel
def add_outcomes(
    readout: LoweredReadout, begin: int, end: int, state: Array, totals: Floats
) -> None:
    """Add some of the readout's sums of probabilities to their classes' totals."""
    for part in readout.sums[begin:end]:
        real = imag = splat(state, 0.0)
        for position in range(part.begin, part.end):
            value = get(state, int(readout.outcomes[position]))
            real, imag = real + value[0] * value[0], imag + value[1] * value[1]
        add_to(totals, part.label, real + imag)


@kernel
def add_expectations(
    readout: LoweredReadout, state: Array, totals: Floats, moments: Floats
) -> None:
    """Add the operators' expectations to their classes' totals, and note the largest variance.

    They are those of the normalized state, which `LoweredModel.value_error` rests on.
    """
    clear(moments)
    for index, operator in enumerate(readout.operators):
        clear(moments[:NORM])
        for begin in range(0, len(state), LONGEST_SUM):
            mean = square = norm = splat(state, 0.0)
            for first in range(begin, min(begin + LONGEST_SUM, len(state)), RUN):
                own, image = _run(state, first, 0), applied(operator, readout.paulis, state, first)
                mean, square = mean + _overlap(own, image), square + _overlap(image, image)
                if index == 0:
                    norm = norm + _overlap(own, own)
            add_to(moments, MEAN, mean)
            add_to(moments, MEAN_SQUARE, square)
            add_to(moments, NORM, norm)
        for lane in range(moments.shape[1]):
            moments[MEAN, lane] = value = moments[MEAN, lane] / moments[NORM, lane]
            variance = moments[MEAN_SQUARE, lane] / moments[NORM, lane] - value * value
            moments[LARGEST_VARIANCE, lane] = max(moments[LARGEST_VARIANCE, lane], variance)
        for share in readout.shares[operator.first_share : operator.end_share]:
            for lane in range(moments.shape[1]):
                totals[share.label, lane] += share.coefficient * moments[MEAN, lane]


@inlined
def applied(operator: Any, paulis: Array, state: Array, first: int) -> Run:
    """The run from `first` on of the operator times the state."""
    p = q = r = s = constant(state, 0j)
    a = b = c = d = 0.0
    for position in range(operator.begin, operator.end):
        pauli = paulis[position]
        sign, weights = parity_sign(first & pauli.z), pauli.weights
        a, b = a + sign * weights[0], b + sign * weights[1]
        c, d = c + sign * weights[2], d + sign * weights[3]
        if pauli.ends_bundle:
            v, w, x, y = _run(state, first, pauli.x)
            if pauli.imaginary:
                p, q = _plus_turned(p, splat(state, a), v), _plus_turned(q, splat(state, b), w)
                r, s = _plus_turned(r, splat(state, c), x), _plus_turned(s, splat(state, d), y)
            else:
                p, q = plus_scaled(p, splat(state, a), v), plus_scaled(q, splat(state, b), w)
                r, s = plus_scaled(r, splat(state, c), x), plus_scaled(s, splat(state, d), y)
            a = b = c = d = 0.0
    return p, q, r, s


@inlined
def _run(state: Array, first: int, flips: int) -> Run:
    at = first ^ flips
    return get(state, at), get(state, at ^ 1), get(state, at ^ 2), get(state, at ^ 3)


@inlined
def _plus_turned(total: Complex, weight: Real, value: Complex) -> Complex:
    """``total + 1j * weight * value``"""
    return total[0] - weight * value[1], total[1] + weight * value[0]


@inlined
def _overlap(a: Run, b: Run) -> Real:
    """The real part of their inner product. No term passes through more than five roundings."""
    real = a[0][0] * b[0][0] + a[1][0] * b[1][0] + a[2][0] * b[2][0] + a[3][0] * b[3][0]
    imag = a[0][1] * b[0][1] + a[1][1] * b[1][1] + a[2][1] * b[2][1] + a[3][1] * b[3][1]
    return real + imag
