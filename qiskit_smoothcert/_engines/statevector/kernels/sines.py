"""From a group of draws to the cosines and sines of their angles, formed in double precision."""

import math

from ...._arrays import Floats
from ..arrays import AngleRows, Array, Program
from .compiling import VECTOR_BYTES, inlined, kernel
from .lanes import Real, load, load_column, splat, store, store_rounded, sum_of_lanes

_DOUBLES = VECTOR_BYTES // 8
_SINE = tuple((-1) ** k / math.factorial(2 * k + 1) for k in reversed(range(7)))
_COSINE = tuple((-1) ** k / math.factorial(2 * k) for k in reversed(range(7)))
_ROUNDER = 1.5 * 2**52
"""Adding and subtracting it rounds a double to a whole number."""
_LARGEST_REDUCIBLE = 1e7
"""Up to here, subtracting a multiple of pi in double precision loses nothing that single keeps."""


@kernel
def fill_table(draws: AngleRows, first: int, centres: Floats, table: Floats) -> None:
    """Each column's values in the rows from `first` on; the last row fills spare lanes.

    Groups must come in order, since the inputs' values are kept from one group to the next.
    """
    lanes, last = table.shape[1], len(draws.owners) - 1
    if first == 0 or draws.owners[first - lanes] != draws.owners[min(first + lanes - 1, last)]:
        for lane in range(lanes):
            owner = draws.owners[min(first + lane, last)]
            for column in range(len(table)):
                table[column, lane] = centres[column, lane] = draws.values[owner, column]
    vectors = lanes // _DOUBLES
    for part in range(vectors):
        for index in range(len(draws.varying)):
            place = vectors * draws.varying[index] + part
            offsets = load_column(draws.offsets, first + part * _DOUBLES, index)
            store(table, place, load(centres, place) + offsets)


@kernel
def take_sines(program: Program, table: Floats, angles: Floats, sines: Array) -> None:
    """Fill `angles`, and `sines` with each angle's cosine and sine."""
    vectors, squares = table.shape[1] // _DOUBLES, splat(table, 0.0)
    for index in range(len(program.angles)):
        angle = program.angles[index]
        for part in range(vectors):
            total = splat(table, angle.constant)
            for position in range(angle.begin, angle.end):
                term = program.terms[position]
                value = load(table, vectors * term.column + part)
                total = total + splat(table, term.coefficient) * value
            store(angles, vectors * index + part, total)
            squares = squares + total * total
    for index in range(len(angles)):
        for part in range(vectors):
            cosine, sine = _by_series(angles, load(angles, vectors * index + part))
            store_rounded(sines, vectors * 2 * index + part, cosine)
            store_rounded(sines, vectors * (2 * index + 1) + part, sine)
    # The series is good enough only for single precision, and for angles of moderate size.
    largest = _LARGEST_REDUCIBLE if sines.itemsize == 4 else 0.0
    if not sum_of_lanes(squares) < largest**2:
        for index in range(len(angles)):
            for lane in range(angles.shape[1]):
                if not abs(angles[index, lane]) < largest:
                    sines[index, 0, lane] = math.cos(angles[index, lane])
                    sines[index, 1, lane] = math.sin(angles[index, lane])


@inlined
def _by_series(like: Floats, angle: Real) -> tuple[Real, Real]:
    """The cosine and the sine, to within 1e-8."""
    rounder, two = splat(like, _ROUNDER), splat(like, 2.0)
    half_turns = angle * splat(like, 1 / math.pi) + rounder - rounder
    odd = half_turns - two * (half_turns * splat(like, 0.5) + rounder - rounder)
    sign = splat(like, 1.0) - two * odd * odd
    rest = angle - half_turns * splat(like, math.pi)
    square = rest * rest
    cosine, sine = splat(like, _COSINE[0]), splat(like, _SINE[0])
    for power in range(1, len(_SINE)):
        cosine = cosine * square + splat(like, _COSINE[power])
        sine = sine * square + splat(like, _SINE[power])
    return sign * cosine, sign * rest * sine
