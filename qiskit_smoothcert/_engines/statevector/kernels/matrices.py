"""From a group of draws to their angles, and from the angles to each block's matrix."""

import math

import numpy as np

from ..angles import Draws
from ..layout import Array, Program
from .arithmetic import constant, get, plus_product, put
from .compiling import VECTOR_BYTES, inlined, kernel
from .lanes import load, splat, store

_DOUBLES = VECTOR_BYTES // 8
_SINE = tuple((-1) ** k / math.factorial(2 * k + 1) for k in reversed(range(7)))
_COSINE = tuple((-1) ** k / math.factorial(2 * k) for k in reversed(range(8)))
_LARGEST_REDUCIBLE = 1e7
"""Up to here, subtracting a multiple of pi in double precision loses nothing that single keeps."""


@kernel
def form_angles(program: Program, draws: Draws, first: int, table: Array, angles: Array) -> None:
    """Angles in double precision for the rows from `first` on; the last row fills spare lanes."""
    lanes = table.shape[1]
    for lane in range(lanes):
        row = min(first + lane, len(draws.owners) - 1)
        owner = draws.owners[row]
        for column in range(len(table)):
            table[column, lane] = draws.values[owner, column]
        for index in range(len(draws.varying)):
            table[draws.varying[index], lane] += draws.offsets[row, index]
    vectors = lanes // _DOUBLES
    for index in range(len(program.angles)):
        angle = program.angles[index]
        for part in range(vectors):
            total = splat(table, angle.constant)
            for position in range(angle.begin, angle.end):
                term = program.terms[position]
                value = load(table, vectors * term.column + part)
                total = total + splat(table, term.coefficient) * value
            store(angles, vectors * index + part, total)


@kernel
def take_sines(angles: Array, weights: Array) -> None:
    """Fill `weights` with 1 and then with each angle's cosine and sine."""
    store(weights, 0, splat(weights, 1.0))
    for index in range(len(angles)):
        reducible = weights.itemsize == 4
        for lane in range(angles.shape[1]):
            reducible &= abs(angles[index, lane]) < _LARGEST_REDUCIBLE
        if reducible:
            for lane in range(2 * _DOUBLES):
                cosine, sine = _by_series(angles[index, lane])
                weights[2 * index + 1, lane], weights[2 * index + 2, lane] = cosine, sine
            continue
        for lane in range(angles.shape[1]):
            angle = angles[index, lane]
            if weights.itemsize == 4 and abs(angle) < _LARGEST_REDUCIBLE:
                cosine, sine = _by_series(angle)
            else:
                cosine, sine = math.cos(angle), math.sin(angle)
            weights[2 * index + 1, lane], weights[2 * index + 2, lane] = cosine, sine


@inlined
def _by_series(angle: float) -> tuple[float, float]:
    """The cosine and sine to 1e-9, without a branch or a call, so that lanes go side by side."""
    half_turns = np.rint(angle * (1 / math.pi))
    sign = 1 - 2 * abs(half_turns - 2 * np.rint(0.5 * half_turns))
    rest = angle - half_turns * math.pi
    square, cosine, sine = rest * rest, 0.0, 0.0
    for coefficient in _COSINE:
        cosine = cosine * square + coefficient
    for coefficient in _SINE:
        sine = sine * square + coefficient
    return sign * cosine, sign * rest * sine


@kernel
def build_matrices(program: Program, weights: Array, matrices: Array, spare: Array) -> None:
    """Multiply out each matrix's factors, going back and forth between it and `spare`."""
    for index in range(len(program.matrices)):
        begin, end = program.matrices[index].begin, program.matrices[index].end
        source, target = matrices[index], spare
        if (end - begin) % 2:
            source, target = target, source
        for entry in range(16):
            put(source, entry, constant(source, 0j if entry % 5 else 1 + 0j))
        for position in range(begin, end):
            factor = program.factors[position]
            _multiply(program.entries, factor.begin, factor.end, weights, source, target)
            source, target = target, source


@inlined
def _multiply(
    entries: Array, begin: int, end: int, weights: Array, source: Array, target: Array
) -> None:
    """``target = factor @ source``, for a sparse factor."""
    position = begin
    for row in range(4):
        a = b = c = d = constant(source, 0j)
        while position < end and entries[position].row == row:
            entry = entries[position]
            weight, value = load(weights, entry.weight), constant(source, entry.value)
            value = weight * value[0], weight * value[1]
            a = plus_product(a, value, get(source, 4 * entry.column))
            b = plus_product(b, value, get(source, 4 * entry.column + 1))
            c = plus_product(c, value, get(source, 4 * entry.column + 2))
            d = plus_product(d, value, get(source, 4 * entry.column + 3))
            position += 1
        put(target, 4 * row, a)
        put(target, 4 * row + 1, b)
        put(target, 4 * row + 2, c)
        put(target, 4 * row + 3, d)
