"""Runs draws through a `StateProgram` to their scores, one group of lanes after another.

A state is an array of shape (amplitudes, 2, lanes), real parts before imaginary ones. A 4x4 matrix
A + iB is four planes of 16 vectors: A, B, A + B and B - A. With the last two, a complex product
takes three multiplications instead of four. Nearly all time is spent in `apply_block`.
"""

from typing import Any, Literal, NamedTuple, TypeAlias

from ...._numbers import Floats
from .. import arrays
from ..arrays import LONGEST_SUM, RUN, AngleRows, Array, LoweredReadout, StateProgram
from .compiling import inlined, kernel
from .lanes import (
    Complex,
    Real,
    add_to,
    choices,
    clear,
    constant,
    following,
    get,
    larger,
    load,
    number_at,
    parity_sign,
    plus_product,
    plus_scaled,
    put,
    smaller,
    splat,
    store,
)
from .rows import fill_table, hand_over, load_starts, take_sines

REAL, IMAGINARY, SUM, DIFFERENCE, MATRIX_VECTORS = range(0, 80, 16)
"""Where each plane of a matrix begins, and the size of all four."""


Four: TypeAlias = tuple[Real, Real, Real, Real]

Run: TypeAlias = tuple[Complex, Complex, Complex, Complex]
"""The `RUN` adjacent amplitudes that an operator is applied to at a time."""

Extras: TypeAlias = Literal[True] | None
"""None if there is no dense gate and no operator. Numba then does not compile their code."""

MEAN, MEAN_SQUARE, NORM, LARGEST_VARIANCE, MOMENTS = range(5)
"""The rows of the moments, and their number. Those before `NORM` are of one operator."""


class StateWorkspace(NamedTuple):
    """The memory for one group of draws; the last axis of each array is the lanes."""

    centres: Floats
    table: Floats
    angles: Floats
    totals: Floats
    """A row for each class."""
    moments: Floats
    sines: Array
    matrices: Array
    spare: Array
    states: Array
    """The groups take these in turn, so with enough of them all final states are kept."""
    by_series: bool
    """As for `take_sines`."""


class RowResults(NamedTuple):
    """What is read from each row's state."""

    scores: Floats
    leads: Floats
    """By how much the top score leads; NaN if an angle is not finite."""
    variances: Floats
    """The largest variance among the readout's operators."""


def forward(
    program: StateProgram,
    readout: LoweredReadout,
    draws: AngleRows,
    starts: Array,
    work: StateWorkspace,
    results: RowResults,
    extras: Extras,
) -> None:
    lanes = work.table.shape[1]
    for first in range(0, len(draws.owners), lanes):
        state = work.states[first // lanes % len(work.states)]
        fill_table(draws, first, work.centres, work.table)
        take_sines(program, work.table, work.angles, work.sines, work.by_series)
        build_matrices(program, work.sines, work.matrices)
        load_starts(starts, draws.owners, first, state)
        evolve(program, work.matrices, state, work.spare, extras)
        clear(work.totals)
        add_outcomes(readout, 0, len(readout.sums), state, work.totals)
        if extras is not None:
            add_expectations(readout, state, work.totals, work.moments)
        report(work.totals, work.moments, first, results)


@inlined
def report(totals: Floats, moments: Floats, first: int, results: RowResults) -> None:
    for lane in range(smaller(totals.shape[1], len(results.leads) - first)):
        results.leads[first + lane] = hand_over(totals, lane, results.scores[first + lane])
        results.variances[first + lane] = moments[LARGEST_VARIANCE, lane]


@kernel
def build_matrices(program: StateProgram, sines: Array, matrices: Array) -> None:
    for index in range(len(program.matrices)):
        recipe, matrix = program.matrices[index], matrices[index]
        for entry in range(SUM):
            store(matrix, entry, splat(matrix, program.origins[index, entry]))
        for position in range(recipe.begin, recipe.end):
            rotation = program.rotations[position]
            cosine, sine = load(sines, 2 * rotation.angle), load(sines, 2 * rotation.angle + 1)
            turn_rows(matrix, rotation.first, rotation.second, cosine, sine)
        if not recipe.real:
            complete(matrix)


@inlined
def turn_rows(matrix: Array, first: int, second: int, cosine: Real, sine: Real) -> None:
    for column in range(4):
        p, q = load(matrix, 4 * first + column), load(matrix, 4 * second + column)
        store(matrix, 4 * first + column, cosine * p - sine * q)
        store(matrix, 4 * second + column, cosine * q + sine * p)


@inlined
def complete(matrix: Array) -> None:
    """Fill the last two planes from the first two."""
    for entry in range(16):
        real, imaginary = load(matrix, REAL + entry), load(matrix, IMAGINARY + entry)
        store(matrix, SUM + entry, real + imaginary)
        store(matrix, DIFFERENCE + entry, imaginary - real)


@kernel
def evolve(
    program: StateProgram, matrices: Array, state: Array, spare: Array, extras: Extras
) -> None:
    """Take each tile through all the steps of a tiling while it is in the cache."""
    for tiling in program.tilings:
        tile = 0
        for _ in range(choices(tiling.outside)):
            for step in program.steps[tiling.begin : tiling.end]:
                free = tiling.inside & step.size - 1 - step.first - step.second
                if step.kind == arrays.GROW:
                    _grow(step.first, tile, free, state)
                elif step.kind != arrays.DENSE_GATE:
                    matrix = matrices[step.matrix]
                    apply_block(step.kind, matrix, step.first, step.second, tile, free, state)
                elif extras is not None:
                    apply_dense(program, step.matrix, False, tile, free, state, spare)
            tile = following(tile, tiling.outside)


@inlined
def _grow(new: int, base: int, free: int, state: Array) -> None:
    """Zero the amplitudes in which any of the `new` bits is set."""
    offset = new & -new
    while offset:
        put(state, base + offset, constant(state, 0j))
        offset = following(offset, free | new)


@kernel
def apply_dense(
    program: StateProgram,
    which: int,
    inverse: bool,
    base: int,
    free: int,
    state: Array,
    spare: Array,
) -> None:
    """Apply a constant matrix on any number of qubits, or its conjugate transpose."""
    gate = program.dense[which]
    places, values = program.places[gate.places :], program.values[gate.values :]
    sources, targets = (gate.rows, gate.columns) if inverse else (gate.columns, gate.rows)
    offset = 0
    for _ in range(choices(free)):
        for source in range(sources):
            put(spare, source, get(state, base + offset + places[source]))
        for target in range(gate.rows):
            total = constant(state, 0j)
            for source in range(sources if target < targets else 0):
                if inverse:
                    value = values[source * gate.columns + target].conjugate()
                else:
                    value = values[target * gate.columns + source]
                if value != 0:
                    total = plus_product(total, constant(state, value), get(spare, source))
            put(state, base + offset + places[target], total)
        offset = following(offset, free)


@kernel
def apply_block(
    kind: int, matrix: Array, a: int, b: int, base: int, free: int, state: Array
) -> None:
    """Apply a matrix whose low and high bits are the bits `a` and `b` of the state's index.

    It covers the groups of four amplitudes that lie at `base` plus any of the `free` bits.
    """
    # The real plane stays in registers, or the loop would wait for loads.
    p, q = _four(matrix, REAL), _four(matrix, REAL + 4)
    r, s = _four(matrix, REAL + 8), _four(matrix, REAL + 12)
    offset = 0
    if kind == arrays.REAL_BLOCK:
        for _ in range(choices(free)):
            index = base + offset
            x, y = _group(state, index, a, b)
            put(state, index, (_dot(p, x), _dot(p, y)))
            put(state, index + a, (_dot(q, x), _dot(q, y)))
            put(state, index + b, (_dot(r, x), _dot(r, y)))
            put(state, index + a + b, (_dot(s, x), _dot(s, y)))
            offset = following(offset, free)
        return
    for _ in range(choices(free)):
        index = base + offset
        x, y = _group(state, index, a, b)
        both = x[0] + y[0], x[1] + y[1], x[2] + y[2], x[3] + y[3]
        put(state, index, _finish_row(_dot(p, both), matrix, 0, x, y))
        put(state, index + a, _finish_row(_dot(q, both), matrix, 4, x, y))
        put(state, index + b, _finish_row(_dot(r, both), matrix, 8, x, y))
        put(state, index + a + b, _finish_row(_dot(s, both), matrix, 12, x, y))
        offset = following(offset, free)


@inlined
def _group(state: Array, index: int, a: int, b: int) -> tuple[Four, Four]:
    """The real parts, and the imaginary parts, of a group of four amplitudes."""
    p, q = get(state, index), get(state, index + a)
    r, s = get(state, index + b), get(state, index + a + b)
    return (p[0], q[0], r[0], s[0]), (p[1], q[1], r[1], s[1])


@inlined
def _four(matrix: Array, at: int) -> Four:
    return load(matrix, at), load(matrix, at + 1), load(matrix, at + 2), load(matrix, at + 3)


@inlined
def _dot(a: Four, b: Four) -> Real:
    return a[0] * b[0] + a[1] * b[1] + a[2] * b[2] + a[3] * b[3]


@inlined
def _finish_row(shared: Real, matrix: Array, row: int, x: Four, y: Four) -> Complex:
    """(A + iB)(x + iy) = [A(x + y) - (A + B)y] + i[A(x + y) + (B - A)x]"""
    s, d = _four(matrix, SUM + row), _four(matrix, DIFFERENCE + row)
    return (
        shared - s[0] * y[0] - s[1] * y[1] - s[2] * y[2] - s[3] * y[3],
        shared + d[0] * x[0] + d[1] * x[1] + d[2] * x[2] + d[3] * x[3],
    )


@kernel
def add_outcomes(
    readout: LoweredReadout, begin: int, end: int, state: Array, totals: Floats
) -> None:
    """Add some of the readout's sums of probabilities to their classes' totals."""
    for part in readout.sums[begin:end]:
        real = imag = splat(state, 0.0)
        for position in range(part.begin, part.end):
            value = get(state, readout.outcomes[position])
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
            for first in range(begin, smaller(begin + LONGEST_SUM, len(state)), RUN):
                own, image = (
                    _load_run(state, first, 0),
                    applied(operator, readout.paulis, readout.weights, state, first),
                )
                mean, square = mean + _overlap(own, image), square + _overlap(image, image)
                if index == 0:
                    norm = norm + _overlap(own, own)
            add_to(moments, MEAN, mean)
            add_to(moments, MEAN_SQUARE, square)
            add_to(moments, NORM, norm)
        for lane in range(moments.shape[1]):
            moments[MEAN, lane] = value = moments[MEAN, lane] / moments[NORM, lane]
            variance = moments[MEAN_SQUARE, lane] / moments[NORM, lane] - value * value
            moments[LARGEST_VARIANCE, lane] = larger(moments[LARGEST_VARIANCE, lane], variance)
        for share in readout.shares[operator.first_share : operator.end_share]:
            for lane in range(moments.shape[1]):
                totals[share.label, lane] += share.coefficient * moments[MEAN, lane]


@inlined
def applied(operator: Any, paulis: Array, weights: Floats, state: Array, first: int) -> Run:
    """The run from `first` on of the operator times the state."""
    p = q = r = s = constant(state, 0j)
    a = b = c = d = 0.0
    for position in range(operator.begin, operator.end):
        pauli = paulis[position]
        sign, at = parity_sign(first & pauli.z), pauli.weights + (first & pauli.rows)
        a, b = a + sign * number_at(weights, at), b + sign * number_at(weights, at + 1)
        c, d = c + sign * number_at(weights, at + 2), d + sign * number_at(weights, at + 3)
        if pauli.ends_bundle:
            v, w, x, y = _load_run(state, first, pauli.x)
            if pauli.imaginary:
                p, q = _plus_turned(p, splat(state, a), v), _plus_turned(q, splat(state, b), w)
                r, s = _plus_turned(r, splat(state, c), x), _plus_turned(s, splat(state, d), y)
            else:
                p, q = plus_scaled(p, splat(state, a), v), plus_scaled(q, splat(state, b), w)
                r, s = plus_scaled(r, splat(state, c), x), plus_scaled(s, splat(state, d), y)
            a = b = c = d = 0.0
    return p, q, r, s


@inlined
def _load_run(state: Array, first: int, flips: int) -> Run:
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
