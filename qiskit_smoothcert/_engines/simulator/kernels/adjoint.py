"""Slopes by the adjoint method: undo the circuit on the final state and on a costate.

For a loss <state|O|state> the costate is O|state>. Half the loss's slope by a block's matrix is
then |costate after the block><state before it|, traced over all other qubits: its *moments*.
Undoing a matrix's rotations on it and on its moments gives the slope by each rotation's angle.
"""

from typing import NamedTuple

from ...._numbers import Floats
from .. import arrays
from ..arrays import AngleRows, Array, LoweredReadout, StateProgram
from .compiling import inlined, kernel
from .lanes import (
    Complex,
    add_to,
    choices,
    clear,
    constant,
    following,
    get,
    load,
    plus_overlap,
    plus_scaled,
    put,
    smaller,
    splat,
    store,
)
from .rows import fill_table, take_sines
from .statevector import (
    IMAGINARY,
    REAL,
    Extras,
    StateWorkspace,
    applied,
    apply_block,
    apply_dense,
    build_matrices,
    complete,
    turn_rows,
)

_PIECE = 0b111111
"""A piece with these bits and a block's own stays in the first-level cache while it is undone."""


class AdjointSpace(NamedTuple):
    """The memory that one group of draws needs beside its `StateWorkspace`."""

    cotangent: Array
    costate: Array
    inverse: Array
    moments: Array
    by_angle: Floats
    by_column: Floats


def backward(
    program: StateProgram,
    readout: LoweredReadout,
    draws: AngleRows,
    work: StateWorkspace,
    space: AdjointSpace,
    cotangent: Floats,
    slopes: Floats,
    extras: Extras,
) -> None:
    """Fill each row's `slopes` of ``cotangent @ scores``, using up the states that were kept."""
    lanes = work.table.shape[1]
    for first in range(0, len(slopes), lanes):
        state = work.states[first // lanes]
        fill_table(draws, first, work.centres, work.table)
        take_sines(program, work.table, work.angles, work.sines, work.by_series)
        build_matrices(program, work.sines, work.matrices)
        for lane in range(lanes):
            for label in range(cotangent.shape[1]):
                space.cotangent[label, lane] = cotangent[
                    smaller(first + lane, len(slopes) - 1), label
                ]
        _start_costate(readout, space.cotangent, state, space.costate)
        if extras is not None:
            _add_operators(readout, space.cotangent, state, space.costate)
        _undo_steps(program, work.matrices, state, work.spare, space, extras)
        _undo_turns(program, work.sines, work.matrices, space.moments, space.by_angle)
        _collect(program, space.by_angle, space.by_column)
        for lane in range(smaller(lanes, len(slopes) - first)):
            for index in range(len(draws.varying)):
                slopes[first + lane, index] = space.by_column[draws.varying[index], lane]


@kernel
def _start_costate(readout: LoweredReadout, cotangent: Array, state: Array, costate: Array) -> None:
    if len(readout.outcomes) < len(state):
        clear(costate)
    for part in readout.sums:
        weight = load(cotangent, part.label)
        for position in range(part.begin, part.end):
            index = readout.outcomes[position]
            value = get(state, index)
            put(costate, index, (weight * value[0], weight * value[1]))


@kernel
def _add_operators(readout: LoweredReadout, cotangent: Array, state: Array, costate: Array) -> None:
    for operator in readout.operators:
        weight = splat(state, 0.0)
        for share in readout.shares[operator.first_share : operator.end_share]:
            weight = weight + splat(state, share.coefficient) * load(cotangent, share.label)
        for first in range(0, len(state), arrays.RUN):
            image = applied(operator, readout.paulis, readout.weights, state, first)
            for row, value in enumerate(image):
                put(costate, first + row, plus_scaled(get(costate, first + row), weight, value))


@kernel
def _undo_steps(
    program: StateProgram,
    matrices: Array,
    state: Array,
    spare: Array,
    space: AdjointSpace,
    extras: Extras,
) -> None:
    """Blocks that share a matrix add up their moments."""
    costate, inverse = space.costate, space.inverse
    clear(space.moments)
    for position in range(len(program.steps) - 1, -1, -1):
        step = program.steps[position]
        a, b, free = step.first, step.second, step.size - 1 - step.first - step.second
        if step.kind == arrays.DENSE_GATE:
            if extras is not None:
                apply_dense(program, step.matrix, True, 0, free, state, spare)
                apply_dense(program, step.matrix, True, 0, free, costate, spare)
        elif step.kind != arrays.GROW:
            _invert(matrices[step.matrix], inverse)
            inside, base = free & _PIECE, 0
            for _ in range(choices(free - inside)):
                apply_block(step.kind, inverse, a, b, base, inside, state)
                _add_moments(a, b, base, inside, state, costate, space.moments[step.matrix])
                apply_block(step.kind, inverse, a, b, base, inside, costate)
                base = following(base, free - inside)


@inlined
def _invert(matrix: Array, inverse: Array) -> None:
    for entry in range(16):
        mirrored = 4 * (entry % 4) + entry // 4
        store(inverse, REAL + mirrored, load(matrix, REAL + entry))
        store(inverse, IMAGINARY + mirrored, splat(matrix, 0.0) - load(matrix, IMAGINARY + entry))
    complete(inverse)


@kernel
def _add_moments(
    a: int, b: int, base: int, free: int, state: Array, costate: Array, moments: Array
) -> None:
    for row in range(4):
        p = q = r = s = constant(state, 0j)
        offset = 0
        for _ in range(choices(free)):
            index = base + offset
            value = get(costate, index + row % 2 * a + row // 2 * b)
            p = plus_overlap(p, get(state, index), value)
            q = plus_overlap(q, get(state, index + a), value)
            r = plus_overlap(r, get(state, index + b), value)
            s = plus_overlap(s, get(state, index + a + b), value)
            offset = following(offset, free)
        _add_moment(moments, 4 * row, p)
        _add_moment(moments, 4 * row + 1, q)
        _add_moment(moments, 4 * row + 2, r)
        _add_moment(moments, 4 * row + 3, s)


@inlined
def _add_moment(moments: Array, entry: int, value: Complex) -> None:
    store(moments, REAL + entry, load(moments, REAL + entry) + value[0])
    store(moments, IMAGINARY + entry, load(moments, IMAGINARY + entry) + value[1])


@kernel
def _undo_turns(
    program: StateProgram, sines: Array, matrices: Array, all_moments: Array, by_angle: Floats
) -> None:
    clear(by_angle)
    for index in range(len(program.matrices)):
        recipe, matrix, moments = program.matrices[index], matrices[index], all_moments[index]
        for position in range(recipe.end - 1, recipe.begin - 1, -1):
            rotation, slope = program.rotations[position], splat(matrix, 0.0)
            for column in range(4):
                first, second = 4 * rotation.first + column, 4 * rotation.second + column
                slope = slope + load(moments, second) * load(matrix, first)
                slope = slope - load(moments, first) * load(matrix, second)
            add_to(by_angle, rotation.angle, slope)
            cosine, sine = load(sines, 2 * rotation.angle), load(sines, 2 * rotation.angle + 1)
            turn_rows(matrix, rotation.second, rotation.first, cosine, sine)
            turn_rows(moments, rotation.second, rotation.first, cosine, sine)


@inlined
def _collect(program: StateProgram, by_angle: Floats, by_column: Floats) -> None:
    clear(by_column)
    for index in range(len(program.angles)):
        for term in program.terms[program.angles[index].begin : program.angles[index].end]:
            for lane in range(by_column.shape[1]):
                by_column[term.column, lane] += 2 * term.coefficient * by_angle[index, lane]
