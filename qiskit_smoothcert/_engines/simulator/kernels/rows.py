"""Moves a group of rows into lanes and out again, for both simulators.

In go the inputs' states, and the cosines and sines of angles that are formed in double precision.
Out come the scores.
"""

import math
from typing import Any

from ...._numbers import Floats, Ints
from ..arrays import AngleRows, Array, StateProgram
from .compiling import VECTOR_BYTES, inlined, kernel
from .lanes import (
    Real,
    larger,
    load,
    load_column,
    smaller,
    splat,
    store,
    store_rounded,
    sum_of_lanes,
    switch_at,
)

_DOUBLES = VECTOR_BYTES // 8
_TERMS_IN_SINGLE = 7  # Of a Taylor series, for an error of 1e-8.
_TERMS_IN_DOUBLE = 11  # For one of 5e-16.
_SINE = tuple((-1) ** k / math.factorial(2 * k + 1) for k in range(_TERMS_IN_DOUBLE))
_COSINE = tuple((-1) ** k / math.factorial(2 * k) for k in range(_TERMS_IN_DOUBLE))
_PI_HEAD = round(math.pi * 2**28) / 2**28
_PI_TAIL = math.pi - _PI_HEAD + math.sin(math.pi)
"""They add up to pi, and the head is so short that its multiples are exact."""
_ROUNDER = 1.5 * 2**52
"""Adding and subtracting it rounds a double to a whole number."""
_MAX_REDUCIBLE = 1e7
"""Up to here, subtracting a multiple of pi loses nothing that the precision at hand keeps."""


@kernel
def fill_table(draws: AngleRows, first: int, centres: Floats, table: Floats) -> None:
    """Each column's values in the rows from `first` on; the last row fills spare lanes.

    Groups must come in order, since the inputs' values are kept from one group to the next.
    """
    lanes, last = table.shape[1], len(draws.owners) - 1
    if first == 0 or draws.owners[first - lanes] != draws.owners[smaller(first + lanes - 1, last)]:
        for lane in range(lanes):
            owner = draws.owners[smaller(first + lane, last)]
            for column in range(len(table)):
                table[column, lane] = centres[column, lane] = draws.values[owner, column]
    vectors = lanes // _DOUBLES
    for part in range(vectors):
        for index in range(len(draws.varying)):
            place = vectors * draws.varying[index] + part
            offsets = load_column(draws.offsets, first + part * _DOUBLES, index)
            store(table, place, load(centres, place) + offsets)


@kernel
def take_sines(
    program: StateProgram, table: Floats, angles: Floats, sines: Array, by_series: bool
) -> None:
    """Fill `angles`, and `sines` with each angle's cosine and sine.

    Single precision always takes the series. Double precision takes it only if `by_series`, since
    the library's functions are several times slower but a few roundoffs more accurate.
    """
    squares = _form_angles(program.angles, program.terms, table, angles)
    _fill_sines(angles, squares, sines, by_series)


@kernel
def _form_angles(forms: Array, terms: Array, table: Floats, angles: Floats) -> Any:
    """Returns the sum of the angles' squares."""
    vectors, squares = table.shape[1] // _DOUBLES, splat(table, 0.0)
    for index in range(len(forms)):
        form = forms[index]
        for part in range(vectors):
            total = splat(table, form.constant)
            for position in range(form.begin, form.end):
                term = terms[position]
                value = load(table, vectors * term.column + part)
                total = total + splat(table, term.coefficient) * value
            store(angles, vectors * index + part, total)
            squares = squares + total * total
    return sum_of_lanes(squares)


@kernel
def _fill_sines(angles: Floats, squares: float, sines: Array, by_series: bool) -> None:
    vectors = angles.shape[1] // _DOUBLES
    in_single = sines.itemsize == 4
    largest = _MAX_REDUCIBLE if in_single or by_series else 0.0
    if largest:
        for index in range(len(angles)):
            for part in range(vectors):
                cosine, sine = _by_series(angles, load(angles, vectors * index + part), in_single)
                store_rounded(sines, vectors * 2 * index + part, cosine)
                store_rounded(sines, vectors * (2 * index + 1) + part, sine)
    if not squares < largest * largest:
        for index in range(len(angles)):
            for lane in range(angles.shape[1]):
                if not abs(angles[index, lane]) < largest:
                    sines[index, 0, lane] = math.cos(angles[index, lane])
                    sines[index, 1, lane] = math.sin(angles[index, lane])


@inlined
def _by_series(like: Floats, angle: Real, in_single: bool) -> tuple[Real, Real]:
    """The cosine and the sine, to within 1e-8 for single precision and 5e-16 for double."""
    rounder, two = splat(like, _ROUNDER), splat(like, 2.0)
    half_turns = angle * splat(like, 1 / math.pi) + rounder - rounder
    odd = half_turns - two * (half_turns * splat(like, 0.5) + rounder - rounder)
    sign = splat(like, 1.0) - two * odd * odd
    if in_single:
        rest = angle - half_turns * splat(like, math.pi)
        cosine, sine = _taylor(like, rest, _TERMS_IN_SINGLE)
    else:
        rest = angle - half_turns * splat(like, _PI_HEAD) - half_turns * splat(like, _PI_TAIL)
        cosine, sine = _taylor(like, rest, _TERMS_IN_DOUBLE)
    return sign * cosine, sign * sine


@inlined
def _taylor(like: Floats, angle: Real, terms: int) -> tuple[Real, Real]:
    square = angle * angle
    cosine, sine = splat(like, _COSINE[terms - 1]), splat(like, _SINE[terms - 1])
    for power in range(terms - 2, -1, -1):
        cosine = cosine * square + splat(like, _COSINE[power])
        sine = sine * square + splat(like, _SINE[power])
    return cosine, angle * sine


@kernel
def load_starts(starts: Array, owners: Ints, first: int, state: Array) -> None:
    """Give each lane its input's state; `starts` has real and imaginary parts in turn."""
    lanes = smaller(state.shape[2], len(owners) - first)
    for begin in range(0, starts.shape[1], 128):
        end = smaller(begin + 128, starts.shape[1])
        start = starts[owners[first]]
        for index in range(begin, end):
            store(state, index, splat(state, start[index]))
        for lane in range(1, lanes):
            if owners[first + lane] != owners[first + lane - 1]:
                start = starts[owners[first + lane]]
                for index in range(begin, end):
                    value = splat(state, start[index])
                    store(state, index, switch_at(lane, load(state, index), value))


@inlined
def hand_over(totals: Floats, lane: int, scores: Floats) -> float:
    """Copy a lane's scores. Returns by how much the top one leads, or NaN if any is NaN."""
    top = second = -1e308
    total = 0.0
    for label in range(len(scores)):
        scores[label] = score = totals[label, lane]
        top, second = larger(top, score), larger(second, smaller(top, score))
        total += score
    return top - second + 0 * total
