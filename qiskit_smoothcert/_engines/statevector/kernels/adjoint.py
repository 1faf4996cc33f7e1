"""Slopes by the adjoint method: run forward, then undo the circuit on the state and a costate.

With the costate O|state> for a loss <state|O|state>, the slope by the angle of a factor
exp(a K) is 2 Re <costate|K|state> just after that factor. Within a block this needs only the
block's *moments*, the 4x4 matrix |state><costate| traced over all other qubits.
"""

from typing import NamedTuple

from ...._arrays import Floats
from .. import layout
from ..angles import Draws
from ..layout import Array, Program, Reading
from .arithmetic import constant, following, get, plus_overlap, plus_product, put
from .compiling import inlined, kernel
from .evolution import apply_block, apply_dense, gather
from .forward import Workspace, parity_sign, run_group
from .lanes import add_to, load, splat

_GROUPS_AT_ONCE = 16
"""So many groups of four amplitudes stay in the first-level cache for all that is done to them."""


class AdjointSpace(NamedTuple):
    """The memory that one group of draws needs beside its `Workspace`."""

    cotangent: Array
    costate: Array
    moments: Array
    by_angle: Floats


def backward(
    program: Program,
    reading: Reading,
    draws: Draws,
    starts: Array,
    work: Workspace,
    space: AdjointSpace,
    cotangent: Floats,
    slopes: Floats,
) -> None:
    """Fill each row's `slopes` of ``cotangent @ scores`` by the varying columns."""
    lanes = work.state.shape[2]
    for first in range(0, len(slopes), lanes):
        run_group(program, draws, starts, first, work)
        for lane in range(lanes):
            for label in range(cotangent.shape[1]):
                space.cotangent[label, lane] = cotangent[min(first + lane, len(slopes) - 1), label]
        _start_costate(reading, program.size, space.cotangent, work.state, space.costate)
        _undo_steps(program, work, space)
        _undo_factors(program, work.weights, space.moments, work.spare, space.by_angle)
        _collect(program, space.by_angle, work.table)
        for lane in range(min(lanes, len(slopes) - first)):
            for index in range(len(draws.varying)):
                slopes[first + lane, index] = work.table[draws.varying[index], lane]


@kernel
def _clear(array: Array, size: int) -> None:
    for index in range(size):
        put(array, index, constant(array, 0j))


@kernel
def _start_costate(
    reading: Reading, size: int, cotangent: Array, state: Array, costate: Array
) -> None:
    _clear(costate, size)
    for part in reading.sums:
        weight = load(cotangent, part.label)
        for position in range(part.begin, part.end):
            index = int(reading.outcomes[position])
            value = get(state, index)
            put(costate, index, (weight * value[0], weight * value[1]))
    for term in reading.paulis:
        weight, phase = load(cotangent, term.label), constant(state, term.coefficient * term.phase)
        for index in range(size):
            signed = weight * splat(state, parity_sign(index & term.z))
            factor, target = (signed * phase[0], signed * phase[1]), index ^ term.x
            put(costate, target, plus_product(get(costate, target), factor, get(state, index)))


@kernel
def _undo_steps(program: Program, work: Workspace, space: AdjointSpace) -> None:
    """Blocks that share a matrix add up their moments."""
    state, costate, inverse = work.state, space.costate, work.spare
    for matrix in range(len(space.moments)):
        _clear(space.moments[matrix], 16)
    for position in range(len(program.steps) - 1, -1, -1):
        step = program.steps[position]
        if step.kind == layout.DENSE_GATE:
            apply_dense(program, step.matrix, step.size, True, state, work.spare)
            apply_dense(program, step.matrix, step.size, True, costate, work.spare)
        elif step.kind != layout.GROW:
            for entry in range(16):
                real, imag = get(work.matrices, 16 * step.matrix + entry)
                put(inverse, 4 * (entry % 4) + entry // 4, (real, splat(state, 0.0) - imag))
            a, b, moments = step.first, step.second, space.moments[step.matrix]
            index, free = 0, step.size - 1 - a - b
            count = min(step.size // 4, _GROUPS_AT_ONCE)
            for _ in range(step.size // 4 // count):
                _add_moments(a, b, index, free, count, state, costate, moments)
                apply_block(step.kind, inverse, a, b, index, free, count, state)
                index = apply_block(step.kind, inverse, a, b, index, free, count, costate)


@kernel
def _add_moments(
    a: int, b: int, begin: int, free: int, count: int, state: Array, costate: Array, moments: Array
) -> None:
    for row in range(4):
        p, q, r, s = gather(moments, 4 * row, 1, 2)
        index, offset = begin, row % 2 * a + row // 2 * b
        for _ in range(count):
            value, co = get(state, index + offset), gather(costate, index, a, b)
            p, q = plus_overlap(p, co[0], value), plus_overlap(q, co[1], value)
            r, s = plus_overlap(r, co[2], value), plus_overlap(s, co[3], value)
            index = following(index, free)
        put(moments, 4 * row, p)
        put(moments, 4 * row + 1, q)
        put(moments, 4 * row + 2, r)
        put(moments, 4 * row + 3, s)


@kernel
def _undo_factors(
    program: Program, weights: Array, all_moments: Array, spare: Array, by_angle: Floats
) -> None:
    """Carry each matrix's moments back through its factors, reading off half of each slope."""
    for angle in range(len(by_angle)):
        for lane in range(by_angle.shape[1]):
            by_angle[angle, lane] = 0
    for index in range(len(program.matrices)):
        matrix, moments = program.matrices[index], all_moments[index]
        for position in range(matrix.end - 1, matrix.begin - 1, -1):
            factor = program.factors[position]
            entries = program.entries[factor.begin : factor.end]
            if factor.angle != layout.NO_ANGLE:
                trace = constant(moments, 0j)
                for entry in entries:
                    if entry.weight == 2 * factor.angle + 2:  # The sine's entries are those of K.
                        moment = get(moments, 4 * entry.column + entry.row)
                        trace = plus_product(trace, constant(moments, entry.value), moment)
                add_to(by_angle, factor.angle, trace[0])
            _adjoint_times(moments, entries, weights, spare)
            _adjoint_times(spare, entries, weights, moments)


@kernel
def _adjoint_times(source: Array, entries: Array, weights: Array, target: Array) -> None:
    """``target = source.conj().T @ factor``; done twice, it conjugates by the factor."""
    _clear(target, 16)
    for entry in entries:
        weight, value = load(weights, entry.weight), constant(source, entry.value)
        value = weight * value[0], weight * value[1]
        for row in range(4):
            place, old = 4 * row + entry.column, get(source, 4 * entry.row + row)
            put(target, place, plus_overlap(get(target, place), old, value))


@inlined
def _collect(program: Program, by_angle: Floats, by_column: Floats) -> None:
    for column in range(len(by_column)):
        for lane in range(by_column.shape[1]):
            by_column[column, lane] = 0
    for index in range(len(program.angles)):
        for term in program.terms[program.angles[index].begin : program.angles[index].end]:
            for lane in range(by_column.shape[1]):
                by_column[term.column, lane] += 2 * term.coefficient * by_angle[index, lane]
