"""The way from draws to PUB rows, and from the measured bits back to each draw's scores.

The local and the remote sampler engine both go through `pack` and `unpack`, and nothing else knows
which row holds which draw. Every draw must get its own angles and its own bits.
"""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from ..._arrays import Floats
from ..base import Batch, Cost
from .adapters.base import Registers
from .binding import BindableCircuit
from .compiled_model import CompiledModel
from .device import SECONDS_PER_JOB
from .measure import Measurement


class PubLayout(NamedTuple):
    """One PUB without its values: a row for each of some draws, under one measurement."""

    bindable: BindableCircuit
    draws: range
    measurement: Measurement


def pack(compiled: CompiledModel, batch: Batch) -> tuple[list[PubLayout], list[Floats]]:
    """The PUBs of a batch, and the table of parameter values of each."""
    table, layouts, tables, first = batch.rows(), [], [], 0
    if not np.isfinite(table).all():
        raise ValueError("a draw has an angle that is not finite; check X, theta and sigma")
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


def unpack(
    compiled: CompiledModel, layouts: list[PubLayout], results: Iterable[Iterable[Registers]]
) -> Floats:
    """Each draw's class scores. The bits of a PUB may come in several slices of its rows."""
    scores = np.zeros((layouts[-1].draws.stop, compiled.model.readout.num_classes))
    for layout, slices in zip(layouts, results, strict=True):
        parts = [layout.measurement.scores(registers) for registers in slices]
        scores[layout.draws.start : layout.draws.stop] += np.concatenate(parts)
    return scores


def job_cost(compiled: CompiledModel, batch: Batch) -> Cost:
    """The executions of a batch as one job on a device, and IBM's estimate of its QPU time."""
    each = np.array([compiled.estimate(state).seconds for state in batch.states or [None]])
    executions = compiled.shots * len(compiled.measurements) * int(batch.repeats.sum())
    return Cost(executions, SECONDS_PER_JOB + compiled.shots * float(np.sum(batch.repeats * each)))
