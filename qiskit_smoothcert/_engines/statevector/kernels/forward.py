"""Runs draws from their inputs to their scores, one group of lanes after another."""

from typing import NamedTuple

from ...._arrays import Floats
from .. import arrays
from ..arrays import AngleRows, Array, LoweredReadout, Program
from .arithmetic import constant, get, parity_sign, plus_overlap
from .compiling import inlined, kernel
from .evolution import evolve, load_starts
from .lanes import add_to, splat
from .matrices import build_matrices
from .sines import fill_table, take_sines


class Workspace(NamedTuple):
    """The memory for one group of draws; the last axis of each array is the lanes."""

    centres: Floats
    table: Floats
    angles: Floats
    totals: Floats
    """A row for each class, and a last one for the Pauli string at hand."""
    sines: Array
    matrices: Array
    spare: Array
    states: Array
    """The groups take these in turn, so with enough of them all final states are kept."""


def forward(
    program: Program,
    readout: LoweredReadout,
    draws: AngleRows,
    starts: Array,
    work: Workspace,
    scores: Floats,
    leads: Floats,
) -> None:
    """Fill each row's `scores`, and `leads` with how far its top score is ahead."""
    lanes = work.table.shape[1]
    for first in range(0, len(scores), lanes):
        state = work.states[first // lanes % len(work.states)]
        fill_table(draws, first, work.centres, work.table)
        take_sines(program, work.table, work.angles, work.sines)
        build_matrices(program, work.sines, work.matrices)
        load_starts(starts, draws.owners, first, state)
        evolve(program, work.matrices, state, work.spare)
        clear_totals(work.totals)
        add_outcomes(readout, 0, len(readout.sums), state, work.totals)
        add_paulis(readout, state, work.totals)
        for lane in range(min(lanes, len(scores) - first)):
            leads[first + lane] = _hand_over(work.totals, lane, scores[first + lane])


@inlined
def clear_totals(totals: Floats) -> None:
    for label in range(len(totals)):
        for lane in range(totals.shape[1]):
            totals[label, lane] = 0


@kernel
def add_outcomes(
    readout: LoweredReadout, begin: int, end: int, state: Array, totals: Floats
) -> None:
    """Add some of the readout's sums of probabilities to their classes' totals."""
    for part in readout.sums[begin:end]:
        real = imag = splat(state, 0.0)
        for position in range(part.begin, part.end):
            value = get(state, int(readout.outcomes[position]))
            real, imag = real + value[0] * value[0], imag + value[1] * value[1]
        add_to(totals, part.label, real + imag)


@kernel
def add_paulis(readout: LoweredReadout, state: Array, totals: Floats) -> None:
    x = z = -1
    for term in readout.paulis:
        if term.x != x or term.z != z:
            x, z = term.x, term.z
            _expect(x, z, term.phase, state, totals)
        for lane in range(totals.shape[1]):
            totals[term.label, lane] += term.coefficient * totals[-1, lane]


@inlined
def _expect(x: int, z: int, phase: complex, state: Array, totals: Floats) -> None:
    """Put the expectation of a Pauli string in the last row of `totals`."""
    for lane in range(totals.shape[1]):
        totals[-1, lane] = 0
    factor = constant(state, phase)
    for begin in range(0, len(state), arrays.LONGEST_SUM):
        total = constant(state, 0j)
        for index in range(begin, min(begin + arrays.LONGEST_SUM, len(state))):
            sign, value = splat(state, parity_sign(index & z)), get(state, index)
            total = plus_overlap(total, get(state, index ^ x), (sign * value[0], sign * value[1]))
        add_to(totals, len(totals) - 1, factor[0] * total[0] - factor[1] * total[1])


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
