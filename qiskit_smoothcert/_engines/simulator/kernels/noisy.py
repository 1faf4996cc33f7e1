"""Runs draws through a `NoisyProgram` to their scores or shots, one group of lanes at a time."""

from typing import Any, NamedTuple, TypeAlias

from numpy import uint64

from ...._numbers import Floats
from .. import arrays
from ..arrays import AngleRows, Array, NoisyProgram
from .compiling import inlined, kernel
from .lanes import Real, add_to, following, load, splat, store
from .rows import fill_table, hand_over, load_starts, take_sines

Four: TypeAlias = tuple[Real, Real, Real, Real]
"""The numbers for I, X, Y and Z on one qubit."""


class NoisyWorkspace(NamedTuple):
    """The memory for one group of draws; the last axis of each array is the lanes."""

    centres: Floats
    table: Floats
    angles: Floats
    totals: Floats
    sines: Array
    matrices: Array
    """The last three rows of each chain's matrix."""
    spare: Array
    state: Array


class Shots(NamedTuple):
    """Both have the shape (rows, shots, measured qubits)."""

    uniforms: Floats
    bits: Array


def forward_with_noise(
    program: NoisyProgram,
    draws: AngleRows,
    starts: Array,
    work: NoisyWorkspace,
    shots: Shots,
    scores: Floats,
    leads: Floats,
) -> None:
    """Fill each row's `scores` and `leads`, and the bits of its shots, which take a pass each."""
    lanes, state, totals = work.table.shape[1], work.state, work.totals
    for first in range(0, len(scores), lanes):
        fill_table(draws, first, work.centres, work.table)
        take_sines(program, work.table, work.angles, work.sines, True)  # type: ignore[arg-type]
        _build_chains(program, work.sines, work.matrices)
        for label in range(len(totals)):
            for lane in range(lanes):
                totals[label, lane] = program.constants[label]
        for shot in range(shots.bits.shape[1]):
            load_starts(starts, draws.owners, first, state)
            for step in program.steps:
                numbers, places = program.numbers[step.numbers :], program.places[step.places :]
                if step.kind == arrays.PAIR:
                    _pair(step, numbers, places, work.matrices, work.sines, state)
                elif step.kind == arrays.MERGE:
                    _merge(step, places, state)
                elif step.kind == arrays.SPARSE:
                    _sparse(step, numbers, places, work.spare, state)
                elif step.kind == arrays.READ:
                    _read(step, program.entries, state, totals)
                else:
                    _retire(step, numbers, places, work, shots, first, shot)
        for lane in range(min(lanes, len(scores) - first)):
            leads[first + lane] = hand_over(totals, lane, scores[first + lane])


@kernel
def _build_chains(program: NoisyProgram, sines: Array, matrices: Array) -> None:
    numbers = program.numbers
    for index in range(len(program.chains)):
        chain, matrix = program.chains[index], matrices[index]
        at = chain.numbers
        x, y, z = _fixed(numbers, at), _fixed(numbers, at + 4), _fixed(numbers, at + 8)
        for position in range(chain.begin, chain.end):
            angle, at = program.turns[position], at + 12
            cosine, sine = load(sines, 2 * angle), load(sines, 2 * angle + 1)
            p, q = _turned(x[0], y[0], cosine, sine), _turned(x[1], y[1], cosine, sine)
            r, s = _turned(x[2], y[2], cosine, sine), _turned(x[3], y[3], cosine, sine)
            x, y = (p[0], q[0], r[0], s[0]), (p[1], q[1], r[1], s[1])
            x, y, z = (
                _combined(_fixed(numbers, at), x, y, z),
                _combined(_fixed(numbers, at + 4), x, y, z),
                _combined(_fixed(numbers, at + 8), x, y, z),
            )
        _put(matrix, 0, x)
        _put(matrix, 4, y)
        _put(matrix, 8, z)


@kernel
def _pair(
    step: Any, scales: Array, places: Array, matrices: Array, sines: Array, state: Array
) -> None:
    """The loop that nearly all time is spent in. Its 16 numbers stay in registers throughout."""
    first, second, a, b = matrices[step.chain_a], matrices[step.chain_b], step.a, step.b
    angle, free, at, index = step.angle, ~(3 * a + 3 * b), step.at, 0
    for _ in range(step.size >> 4):
        base = at + index
        # A tuple is named for its letter on the second qubit, and a number for both its letters.
        i = _applied(first, _four(state, base, a))
        x = _applied(first, _four(state, base + b, a))
        y = _applied(first, _four(state, base + 2 * b, a))
        z = _applied(first, _four(state, base + 3 * b, a))
        ii, ix, iy, iz = _applied(second, (i[0], x[0], y[0], z[0]))
        xi, xx, xy, xz = _applied(second, (i[1], x[1], y[1], z[1]))
        yi, yx, yy, yz = _applied(second, (i[2], x[2], y[2], z[2]))
        zi, zx, zy, zz = _applied(second, (i[3], x[3], y[3], z[3]))
        if angle >= 0:
            cosine, sine = load(sines, 2 * angle), load(sines, 2 * angle + 1)
            xi, yz = _turned(xi, yz, cosine, sine)
            xz, yi = _turned(xz, yi, cosine, sine)
            ix, zy = _turned(ix, zy, cosine, sine)
            zx, iy = _turned(zx, iy, cosine, sine)
        _scatter(state, base, scales, places, 0, (ii, xi, yi, zi))
        _scatter(state, base, scales, places, 4, (ix, xx, yx, zx))
        _scatter(state, base, scales, places, 8, (iy, xy, yy, zy))
        _scatter(state, base, scales, places, 12, (iz, xz, yz, zz))
        index = following(index, free)


@kernel
def _sparse(step: Any, values: Array, places: Array, spare: Array, state: Array) -> None:
    strings, index = step.b, 0
    for _ in range(step.size // strings):
        base = step.at + index
        for string in range(strings):
            store(spare, string, load(state, base + places[string]))
            store(state, base + places[string], splat(state, 0.0))
        for entry in range(step.count):
            target = base + places[places[strings + 2 * entry]]
            source = load(spare, places[strings + 2 * entry + 1])
            store(state, target, load(state, target) + splat(state, values[entry]) * source)
        index = following(index, ~step.a)


@kernel
def _merge(step: Any, sources: Array, state: Array) -> None:
    target, low_size, high_size = step.at, step.a, step.b
    for branch in range(step.count):
        low, high = sources[2 * branch], sources[2 * branch + 1]
        for outer in range(high_size):
            factor = load(state, high + outer)
            for inner in range(low_size):
                store(state, target + inner, factor * load(state, low + inner))
            target += low_size


@kernel
def _retire(
    step: Any,
    weights: Array,
    sources: Array,
    work: NoisyWorkspace,
    shots: Shots,
    first: int,
    shot: int,
) -> None:
    matrix, state, spare = work.matrices[step.chain_a], work.state, work.spare
    x, y, z = _four(matrix, 0, 1), _four(matrix, 4, 1), _four(matrix, 8, 1)
    stride, size, target = step.a, step.size, step.at
    for branch in range(step.count):
        row, source, index = _combined(_fixed(weights, 4 * branch), x, y, z), sources[branch], 0
        if step.kind == arrays.MEASURE:
            mean = _dot(row, _four(state, source, stride))
            add_to(work.totals, 0, mean)  # So that an angle that is not finite shows in a score.
            store(spare, 0, load(state, source))
            store(spare, 1, mean)
            _draw_bits(spare, shots, first, shot, step.b)
            plain, signed = load(spare, 0), load(spare, 1)
            row = plain + signed * row[0], signed * row[1], signed * row[2], signed * row[3]
        for place in range(target, target + size):
            store(state, place, _dot(row, _four(state, source + index, stride)))
            index = following(index, ~(3 * stride))
        target += size


@inlined
def _draw_bits(spare: Array, shots: Shots, first: int, shot: int, bit: int) -> None:
    """Turn each lane's trace and mean sign into their weights in the outcome that it draws."""
    for lane in range(spare.shape[1]):
        row, trace, mean = min(first + lane, len(shots.bits) - 1), spare[0, lane], spare[1, lane]
        is_one = 2 * trace * shots.uniforms[row, shot, bit] >= trace + mean
        shots.bits[row, shot, bit] = is_one
        sign = 1.0 - 2.0 * is_one
        spare[0, lane] = weight = 1 / (trace + sign * mean)
        spare[1, lane] = sign * weight


@kernel
def _read(step: Any, entries: Array, state: Array, totals: Floats) -> None:
    for index in range(step.a, step.a + step.count):
        entry = entries[index]
        label, term, coefficient = entry.label, entry.term, entry.coefficient
        for lane in range(totals.shape[1]):
            totals[label, lane] += coefficient * state[term >> 1, term & 1, lane]


@inlined
def _four(array: Array, at: int, stride: int) -> Four:
    return (
        load(array, at),
        load(array, at + stride),
        load(array, at + 2 * stride),
        load(array, at + 3 * stride),
    )


@inlined
def _fixed(numbers: Array, at: int) -> Four:
    """Four numbers that are the same in every lane."""
    return (
        _number(numbers, at),
        _number(numbers, at + 1),
        _number(numbers, at + 2),
        _number(numbers, at + 3),
    )


@inlined
def _number(numbers: Array, at: int) -> Real:
    return splat(numbers, numbers[uint64(at)])  # Unsigned, so that Numba does not test its sign.


@inlined
def _put(array: Array, at: int, values: Four) -> None:
    store(array, at, values[0])
    store(array, at + 1, values[1])
    store(array, at + 2, values[2])
    store(array, at + 3, values[3])


@inlined
def _scatter(state: Array, base: int, scales: Array, places: Array, at: int, values: Four) -> None:
    store(state, base + places[at], _number(scales, at) * values[0])
    store(state, base + places[at + 1], _number(scales, at + 1) * values[1])
    store(state, base + places[at + 2], _number(scales, at + 2) * values[2])
    store(state, base + places[at + 3], _number(scales, at + 3) * values[3])


@inlined
def _dot(a: Four, b: Four) -> Real:
    return a[0] * b[0] + a[1] * b[1] + a[2] * b[2] + a[3] * b[3]


@inlined
def _applied(matrix: Array, values: Four) -> Four:
    x, y, z = _four(matrix, 0, 1), _four(matrix, 4, 1), _four(matrix, 8, 1)
    return values[0], _dot(x, values), _dot(y, values), _dot(z, values)


@inlined
def _combined(weights: Four, x: Four, y: Four, z: Four) -> Four:
    """A row of weights times the matrix whose first row is (1, 0, 0, 0)."""
    i, p, q, r = weights
    return (
        i + p * x[0] + q * y[0] + r * z[0],
        p * x[1] + q * y[1] + r * z[1],
        p * x[2] + q * y[2] + r * z[2],
        p * x[3] + q * y[3] + r * z[3],
    )


@inlined
def _turned(x: Real, y: Real, cosine: Real, sine: Real) -> tuple[Real, Real]:
    return cosine * x - sine * y, cosine * y + sine * x
