"""Scores a call's inputs under many trial errors, on an exact engine.

`bare` takes its slopes from it, and `search` its steps. Each input has the same number of rows.
Their errors are made one batch at a time, so that memory does not grow with the square of the
number of sites.
"""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from .._engines.base import Batch, Scores
from .._engines.runner import ChunkResult, Runner
from .._execution.execute import Run
from .._execution.progress import DrawCounter, Forecast, progress_bar
from .._execution.streams import Seed
from .._model.pubs import InputTable
from .._numbers import Floats, Ints
from .draws import Chunk, chunks

_MOST_NUMBERS = 2**21

ErrorsOf: TypeAlias = Callable[[Ints, Ints], Floats]
"""Gives the errors of some rows, from each row's place among the inputs and its number there."""


class _Rows(NamedTuple):
    chunk: Chunk
    inputs: Ints
    """The input of each row."""
    errors: Floats
    precise: bool
    contrasts: Floats | None


@dataclass(frozen=True, eq=False)
class _Work:
    table: InputTable

    def batch(self, rows: _Rows) -> Batch:
        table, columns, name = self.table, self.table.model.site_columns, rows.chunk.name
        if rows.precise:
            # An engine gives its full precision to rows that are inputs of their own.
            values, ones = table.values_of(rows.inputs), np.ones_like(rows.inputs)
            values[:, columns] += rows.errors
            states, no_offsets = table.states_of(rows.inputs), np.empty((len(values), 0))
            return Batch(values, states, ones, columns[:0], no_offsets, 0, name)
        repeats = rows.chunk.repeats
        inputs = rows.inputs[np.cumsum(repeats) - 1]
        values, states = table.values_of(inputs), table.states_of(inputs)
        batch = Batch(values, states, repeats, columns, rows.errors, 0, name)
        if rows.contrasts is None:
            return batch
        return replace(batch, cotangent=partial(_contrasts_of, rows.contrasts))

    outline = batch

    def reduce(self, rows: _Rows, scores: Scores) -> Scores:
        return scores._replace(values=self.table.model.class_scores(scores.values))


def _contrasts_of(contrasts: Floats, scores: Floats, rows: slice) -> Floats:
    return contrasts[rows]


@dataclass(frozen=True, eq=False)
class Trials:
    """An open engine. Its answers have the shape (inputs, rows of each, ...)."""

    capacity: tuple[int, int]
    run_round: Callable[[Iterable[_Rows]], Iterator[ChunkResult[Scores]]]
    counter: DrawCounter

    def scores(
        self, inputs: Ints, count: int, errors: ErrorsOf, *, precise: bool = False
    ) -> Floats:
        """The class scores of `count` rows for each input; in single precision unless `precise`."""
        return _joined([s.values for s in self._run(inputs, count, errors, precise, None)], count)

    def gradients(
        self, inputs: Ints, count: int, errors: ErrorsOf, contrasts: ErrorsOf
    ) -> tuple[Floats, Floats]:
        """The scores, and each row's slopes of ``contrast @ scores`` by the sites."""
        parts = list(self._run(inputs, count, errors, False, contrasts))
        values, gradients = [s.values for s in parts], [s.gradients for s in parts]
        return _joined(values, count), _joined(gradients, count)

    def _run(
        self, inputs: Ints, count: int, errors: ErrorsOf, precise: bool, contrasts: ErrorsOf | None
    ) -> Iterator[Scores]:
        most_rows, most_inputs = self.capacity
        capacity = min(most_rows, most_inputs) if precise else most_rows, most_inputs

        def rows_of(chunk: Chunk) -> _Rows:
            places = np.repeat(chunk.inputs, chunk.repeats)
            numbers = np.concatenate([np.arange(start, stop) for _, start, stop in chunk.spans])
            own = contrasts and contrasts(places, numbers)
            return _Rows(chunk, inputs[places], errors(places, numbers), precise, own)

        wanted = chunks(0, np.arange(len(inputs)), 0, count, capacity)
        for done in self.run_round(map(rows_of, wanted)):
            self.counter.finished(len(done.result.values))
            yield done.result


def _joined(parts: list[Any], count: int) -> Floats:
    return np.concatenate(parts).reshape(-1, count, parts[0].shape[1])


@contextmanager
def open_trials(
    runner: Runner, table: InputTable, seed: Seed, task: str, rows: int, progress: bool | None
) -> Iterator[Trials]:
    """Open the engine for about so many `rows`, with a progress bar that names the `task`."""
    most_rows, most_inputs = runner.capacity(table.states)
    # An engine that rehearses a device would take a whole job at once.
    capacity = min(most_rows, max(1, _MOST_NUMBERS // len(runner.model.columns))), most_inputs
    forecast = Forecast(runner.pace(table.states), "pass fewer inputs, or fewer sites=")
    forecast.expect(rows, rows)
    with progress_bar(progress, task, rows, " draws") as bar:
        counter = DrawCounter(bar, forecast)
        with runner.open(_Work(table), Run(seed), counter.scored) as run_round:
            yield Trials(capacity, run_round, counter)


def groups(size: int, numbers_each: int) -> Iterator[Ints]:
    """The indices of all inputs, in runs whose working arrays take little memory."""
    step = max(1, _MOST_NUMBERS // numbers_each)
    return (np.arange(first, min(first + step, size)) for first in range(0, size, step))
