"""Applies a program's steps to a state."""

from ...._arrays import Ints
from .. import layout
from ..layout import Array, Program
from .arithmetic import constant, following, get, plus_product, put, times
from .compiling import inlined, kernel
from .lanes import Complex, load, splat, store, switch_at

Four = tuple[Complex, Complex, Complex, Complex]


@kernel
def load_starts(starts: Array, owners: Ints, first: int, state: Array) -> None:
    """Give each lane its input's state; `starts` has real and imaginary parts in turn."""
    lanes = min(state.shape[2], len(owners) - first)
    for begin in range(0, starts.shape[1], 128):
        end = min(begin + 128, starts.shape[1])
        start = starts[owners[first]]
        for index in range(begin, end):
            store(state, index, splat(state, start[index]))
        for lane in range(1, lanes):
            if owners[first + lane] != owners[first + lane - 1]:
                start = starts[owners[first + lane]]
                for index in range(begin, end):
                    value = splat(state, start[index])
                    store(state, index, switch_at(lane, load(state, index), value))


@kernel
def evolve(program: Program, matrices: Array, state: Array, spare: Array) -> None:
    for step in program.steps:
        if step.kind == layout.GROW:
            for index in range(step.first, step.size):
                put(state, index, constant(state, 0j))
        elif step.kind == layout.DENSE_GATE:
            apply_dense(program, step.matrix, step.size, False, state, spare)
        else:
            a, b, matrix = step.first, step.second, matrices[step.matrix]
            apply_block(step.kind, matrix, a, b, 0, step.size - 1 - a - b, step.size // 4, state)


@kernel
def apply_block(
    kind: int, matrix: Array, a: int, b: int, index: int, free: int, count: int, state: Array
) -> int:
    """Apply a 4x4 matrix whose low and high bits are the bits `a` and `b` of the state's index.

    It covers `count` groups of four amplitudes, from `index` on through the `free` bits, and
    returns the index of the next.
    """
    if kind == layout.REAL_BLOCK:
        for _ in range(count):
            old = gather(state, index, a, b)
            put(state, index, _real_row_times(matrix, 0, old))
            put(state, index + a, _real_row_times(matrix, 4, old))
            put(state, index + b, _real_row_times(matrix, 8, old))
            put(state, index + a + b, _real_row_times(matrix, 12, old))
            index = following(index, free)
        return index
    for _ in range(count):
        old = gather(state, index, a, b)
        put(state, index, _row_times(matrix, 0, old))
        put(state, index + a, _row_times(matrix, 4, old))
        put(state, index + b, _row_times(matrix, 8, old))
        put(state, index + a + b, _row_times(matrix, 12, old))
        index = following(index, free)
    return index


@inlined
def gather(state: Array, index: int, a: int, b: int) -> Four:
    return (
        get(state, index),
        get(state, index + a),
        get(state, index + b),
        get(state, index + a + b),
    )


@inlined
def _row_times(matrix: Array, start: int, old: Four) -> Complex:
    total = times(get(matrix, start), old[0])
    total = plus_product(total, get(matrix, start + 1), old[1])
    total = plus_product(total, get(matrix, start + 2), old[2])
    return plus_product(total, get(matrix, start + 3), old[3])


@inlined
def _real_row_times(matrix: Array, start: int, old: Four) -> Complex:
    p, q = load(matrix, 2 * start), load(matrix, 2 * start + 2)
    r, s = load(matrix, 2 * start + 4), load(matrix, 2 * start + 6)
    return (
        p * old[0][0] + q * old[1][0] + r * old[2][0] + s * old[3][0],
        p * old[0][1] + q * old[1][1] + r * old[2][1] + s * old[3][1],
    )


@kernel
def apply_dense(
    program: Program, which: int, size: int, inverse: bool, state: Array, spare: Array
) -> None:
    """Apply a constant matrix on any number of qubits, or its conjugate transpose."""
    gate = program.dense[which]
    places, values = program.places[gate.places :], program.values[gate.values :]
    sources, targets = (gate.rows, gate.columns) if inverse else (gate.columns, gate.rows)
    index, free = 0, size - 1 - gate.mask
    for _ in range(size // gate.rows):
        for source in range(sources):
            put(spare, source, get(state, index + places[source]))
        for target in range(gate.rows):
            total = constant(state, 0j)
            for source in range(sources if target < targets else 0):
                if inverse:
                    value = values[source * gate.columns + target].conjugate()
                else:
                    value = values[target * gate.columns + source]
                if value != 0:
                    total = plus_product(total, constant(state, value), get(spare, source))
            put(state, index + places[target], total)
        index = following(index, free)
