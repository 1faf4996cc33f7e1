"""The way from draws to PUB rows, and from the measured bits back to each draw's scores.

The local and the remote sampler engine both go through `pack` and `unpack`, and nothing else knows
which row holds which draw. Every draw must get its own angles and its own bits.
"""

from collections.abc import Iterable
from typing import NamedTuple, cast

import numpy as np
from numpy.typing import NDArray

from ..._numbers import Bools, Floats, Ints
from ..base import Batch, Cost, Scores
from .adapter import Registers
from .binding import BindableCircuit, SideBySide
from .compiling import CompiledModel
from .copies import count_rows, deal
from .measure import Measurement, OutcomeMeasurement
from .target import SECONDS_PER_JOB


class PubLayout(NamedTuple):
    """One PUB without its values: some draws under one measurement."""

    bindable: BindableCircuit
    draws: range
    measurement: Measurement
    places: tuple[Ints, Ints] | None = None
    """With copies, each draw's row and copy. Otherwise the draws are the rows."""


def pack(
    compiled: CompiledModel, batch: Batch, places: tuple[Ints, Ints] | None = None
) -> tuple[list[PubLayout], list[Floats]]:
    """The PUBs of a batch, and the table of parameter values of each.

    With copies, a job that was sent earlier comes with the `places` that its draws had.
    """
    table, layouts, tables, first = batch.rows(), [], [], 0
    if not np.isfinite(table).all():
        raise ValueError("a draw has an angle that is not finite; check X, theta and sigma")
    if len(compiled.layouts) > 1:
        return _pack_copies(compiled, table, places or deal(batch, len(compiled.layouts)))
    repeats = [len(table)] if batch.states is None else batch.repeats.tolist()
    for state, count in zip(batch.states or [None], repeats, strict=True):
        bindables = compiled.circuits(state).bindables
        for bindable, measurement in zip(bindables, compiled.measurements, strict=True):
            # By name, since compiling drops parameters and may copy the others.
            columns = [compiled.column_of[parameter.name] for parameter in bindable.parameters]
            layouts.append(PubLayout(bindable, range(first, first + count), measurement))
            tables.append(table[first : first + count, columns])
        first += count
    return layouts, tables


def _pack_copies(
    compiled: CompiledModel, table: Floats, places: tuple[Ints, Ints]
) -> tuple[list[PubLayout], list[Floats]]:
    # A spare place runs the angles of some draw again, and its bits are never read.
    draw_at = np.resize(np.arange(len(table)), (places[0].max() + 1, len(compiled.layouts)))
    draw_at[places] = np.arange(len(table))
    layouts, tables = [], []
    for wide, measurement in zip(compiled.side_by_side, compiled.measurements, strict=True):
        columns = [compiled.column_of[parameter.name] for parameter in wide.parameters]
        layouts.append(PubLayout(wide, range(len(table)), measurement, places))
        tables.append(table[:, columns][draw_at])
    return layouts, tables


def unpack(
    compiled: CompiledModel,
    batch: Batch,
    layouts: list[PubLayout],
    results: Iterable[Iterable[Registers]],
) -> Scores:
    """Each draw's class scores. The bits of a PUB may come in several slices of its rows."""
    scores = np.zeros((layouts[-1].draws.stop, compiled.model.readout.num_classes))
    outcomes: list[NDArray[np.uint8]] = []
    for layout, slices in zip(layouts, results, strict=True):
        measurement, by_slice, first = layout.measurement, [], 0
        kept = None if batch.ruined is None else _kept_shots(compiled, batch, layout)
        for registers in slices:
            copies = _by_copy(layout, registers)
            if kept is None or isinstance(measurement, OutcomeMeasurement):
                by_copy = [measurement.scores(copy) for copy in copies]
            else:
                by_copy = list(map(measurement.scores, copies, kept[:, first:]))
            by_slice.append(np.stack(by_copy, axis=1))
            first += len(by_copy[0])
            if batch.lists_outcomes and isinstance(measurement, OutcomeMeasurement):
                outcomes += map(measurement.outcomes, copies)
        by_place = np.concatenate(by_slice)
        by_draw = by_place[:, 0] if layout.places is None else by_place[layout.places]
        scores[layout.draws.start : layout.draws.stop] += by_draw
    return Scores(scores, outcomes=np.unique(np.vstack(outcomes), axis=0) if outcomes else None)


def _kept_shots(compiled: CompiledModel, batch: Batch, layout: PubLayout) -> Bools:
    """Which shots of a PUB are not ruined, by copy, row and shot. Its bits play no part."""
    basis, count = compiled.measurements.index(layout.measurement), len(layout.draws)
    rows, copy = layout.places or (np.arange(count), np.zeros(count, dtype=np.int64))
    ruined = np.zeros((len(compiled.layouts), rows.max() + 1, 1), dtype=np.int64)
    ruined[copy, rows, 0] = cast(Ints, batch.ruined)[layout.draws, basis]
    rng = np.random.default_rng([batch.seed, 3, basis, layout.draws.start])
    return rng.permuted(np.arange(compiled.shots) >= ruined, axis=-1)


def _by_copy(layout: PubLayout, registers: Registers) -> list[Registers]:
    if not isinstance(layout.bindable, SideBySide):
        return [registers]
    return [
        {name: registers[here] for name, here in names.items()}
        for names in layout.bindable.register_names
    ]


def job_cost(compiled: CompiledModel, batch: Batch) -> Cost:
    """The executions of a batch as one job on a device, and IBM's estimate of its QPU time."""
    each = np.array([compiled.estimate(state).seconds for state in batch.states or [None]])
    rows = count_rows(batch, len(compiled.layouts))
    seconds = rows * each[0] if batch.states is None else np.sum(batch.repeats * each)
    executions = compiled.shots * len(compiled.measurements) * rows
    return Cost(executions, SECONDS_PER_JOB + compiled.shots * float(seconds))
