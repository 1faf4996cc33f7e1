"""Applies a program's steps to a state."""

from ....._numbers import Ints
from .. import arrays
from ..arrays import Array, Program
from .arithmetic import choices, constant, following, get, plus_product, put
from .blocks import apply_block
from .compiling import inlined, kernel
from .lanes import load, splat, store, switch_at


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
    """Take each tile through all the steps of a tiling while it is in the cache."""
    for tiling in program.tilings:
        tile = 0
        for _ in range(choices(tiling.outside)):
            for step in program.steps[tiling.begin : tiling.end]:
                free = tiling.inside & step.size - 1 - step.first - step.second
                if step.kind == arrays.GROW:
                    _grow(step.first, tile, free, state)
                elif step.kind == arrays.DENSE_GATE:
                    apply_dense(program, step.matrix, False, tile, free, state, spare)
                else:
                    matrix = matrices[step.matrix]
                    apply_block(step.kind, matrix, step.first, step.second, tile, free, state)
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
    program: Program, which: int, inverse: bool, base: int, free: int, state: Array, spare: Array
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
