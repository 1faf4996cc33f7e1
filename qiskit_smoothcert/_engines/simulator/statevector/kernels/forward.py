"""Runs draws from their inputs to their scores, one group of lanes after another."""

from typing import NamedTuple

from ....._numbers import Floats
from ..arrays import AngleRows, Array, LoweredReadout, Program
from .arithmetic import clear
from .compiling import inlined
from .evolution import evolve, load_starts
from .matrices import build_matrices
from .readout import LARGEST_VARIANCE, add_expectations, add_outcomes
from .sines import fill_table, take_sines


class Workspace(NamedTuple):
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


class Results(NamedTuple):
    """What is read from each row's state."""

    scores: Floats
    leads: Floats
    """By how much the top score leads; NaN if an angle is not finite."""
    variances: Floats
    """The largest variance among the readout's operators."""


def forward(
    program: Program,
    readout: LoweredReadout,
    draws: AngleRows,
    starts: Array,
    work: Workspace,
    results: Results,
) -> None:
    lanes = work.table.shape[1]
    for first in range(0, len(draws.owners), lanes):
        state = work.states[first // lanes % len(work.states)]
        fill_table(draws, first, work.centres, work.table)
        take_sines(program, work.table, work.angles, work.sines, work.by_series)
        build_matrices(program, work.sines, work.matrices)
        load_starts(starts, draws.owners, first, state)
        evolve(program, work.matrices, state, work.spare)
        clear(work.totals)
        add_outcomes(readout, 0, len(readout.sums), state, work.totals)
        add_expectations(readout, state, work.totals, work.moments)
        report(work, first, results)


@inlined
def report(work: Workspace, first: int, results: Results) -> None:
    for lane in range(min(work.totals.shape[1], len(results.leads) - first)):
        results.leads[first + lane] = _hand_over(work.totals, lane, results.scores[first + lane])
        results.variances[first + lane] = work.moments[LARGEST_VARIANCE, lane]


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
