"""Runs draws from their inputs to their scores, one group of lanes after another."""

from typing import NamedTuple

from ...._arrays import Floats
from .. import layout
from ..angles import Draws
from ..layout import Array, Program, Reading
from .arithmetic import constant, get, plus_overlap
from .compiling import inlined, kernel
from .evolution import evolve, load_starts
from .lanes import add_to, splat
from .matrices import build_matrices, form_angles, take_sines


class Workspace(NamedTuple):
    """The memory for one group of draws; the last axis of each array is the lanes."""

    table: Floats
    angles: Floats
    totals: Floats
    """A row for each class, and a last one for the Pauli string at hand."""
    weights: Array
    matrices: Array
    spare: Array
    state: Array


def forward(
    program: Program,
    reading: Reading,
    draws: Draws,
    starts: Array,
    work: Workspace,
    scores: Floats,
    leads: Floats,
    states: Array,
) -> None:
    """Fill each row's `scores`, its `leads` and, if they have any columns, its `states`."""
    lanes = work.state.shape[2]
    for first in range(0, len(scores), lanes):
        run_group(program, draws, starts, first, work)
        _read(reading, program.size, work.state, work.totals)
        for lane in range(min(lanes, len(scores) - first)):
            row = first + lane
            leads[row] = _hand_over(work.totals, lane, scores[row])
            for index in range(states.shape[1]):
                states[row, index] = work.state[index // 2, index % 2, lane]


@kernel
def run_group(program: Program, draws: Draws, starts: Array, first: int, work: Workspace) -> None:
    """Leave the final states of the rows from `first` on in the workspace."""
    form_angles(program, draws, first, work.table, work.angles)
    take_sines(work.angles, work.weights)
    build_matrices(program, work.weights, work.matrices, work.spare)
    load_starts(starts, draws.owners, first, work.state)
    evolve(program, work.matrices, work.state, work.spare)


@kernel
def _read(reading: Reading, size: int, state: Array, totals: Floats) -> None:
    for label in range(len(totals)):
        for lane in range(totals.shape[1]):
            totals[label, lane] = 0
    for part in reading.sums:
        real = imag = splat(state, 0.0)
        for position in range(part.begin, part.end):
            value = get(state, int(reading.outcomes[position]))
            real, imag = real + value[0] * value[0], imag + value[1] * value[1]
        add_to(totals, part.label, real + imag)
    x = z = -1
    for term in reading.paulis:
        if term.x != x or term.z != z:
            x, z = term.x, term.z
            _expect(x, z, term.phase, size, state, totals)
        for lane in range(totals.shape[1]):
            totals[term.label, lane] += term.coefficient * totals[-1, lane]


@inlined
def _expect(x: int, z: int, phase: complex, size: int, state: Array, totals: Floats) -> None:
    """Put the expectation of a Pauli string in the last row of `totals`."""
    for lane in range(totals.shape[1]):
        totals[-1, lane] = 0
    factor = constant(state, phase)
    for begin in range(0, size, layout.LONGEST_SUM):
        total = constant(state, 0j)
        for index in range(begin, min(begin + layout.LONGEST_SUM, size)):
            sign, value = splat(state, parity_sign(index & z)), get(state, index)
            total = plus_overlap(total, get(state, index ^ x), (sign * value[0], sign * value[1]))
        add_to(totals, len(totals) - 1, factor[0] * total[0] - factor[1] * total[1])


@inlined
def parity_sign(bits: int) -> int:
    """-1 if an odd number of the low 32 bits is set, else 1."""
    bits ^= bits >> 16
    bits ^= bits >> 8
    bits ^= bits >> 4
    return 1 - 2 * (0x6996 >> (bits & 15) & 1)


@inlined
def _hand_over(totals: Floats, lane: int, scores: Floats) -> float:
    """Copy a lane's scores. Returns by how much the top one leads, or NaN if any is NaN."""
    top = second = -1e308
    total = 0.0
    for label in range(len(scores)):
        scores[label] = score = totals[label, lane]
        top, second = max(top, score), max(second, min(top, score))
        total += score
    return top - second + 0 * total
