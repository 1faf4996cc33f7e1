"""Scores a call's inputs under many trial errors, on an exact engine.

`bare` takes its slopes from it, and `search` its steps. Each input has the same number of rows.
Their errors are made one batch at a time, so that memory does not grow with the square of the
number of sites.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple, TypeAlias, TypeVar

import numpy as np

from .._engines.base import Batch, Scores
from .._engines.select import Runner
from .._execution.chunks import Chunk, cut_by_input
from .._execution.task import Round, Session, Task
from .._model.pubs import InputTable
from .._numbers import Floats, Ints
from .._storage.schemas import Span

_MAX_NUMBERS = 2**21

Result = TypeVar("Result")

ErrorsOf: TypeAlias = Callable[[Ints, Ints], Floats]
"""Gives the errors of some rows, from each row's place among the inputs and its number there."""


class _TrialRows(NamedTuple):
    chunk: Chunk
    inputs: Ints
    """The input of each row."""
    errors: Floats
    precise: bool
    contrasts: Floats | None


@dataclass(frozen=True, eq=False)
class _TrialWork:
    table: InputTable
    columns: Ints

    def batch(self, rows: _TrialRows) -> Batch:
        table, columns, name = self.table, self.columns, rows.chunk.name
        if rows.precise and rows.contrasts is None:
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
        return replace(
            batch, cotangent=partial(_contrasts_of, rows.contrasts), precise=rows.precise
        )

    outline = batch

    def reduce(self, rows: _TrialRows, scores: Scores) -> Scores:
        return scores._replace(values=self.table.model.class_scores(scores.values))


def _contrasts_of(contrasts: Floats, scores: Floats, rows: slice) -> Floats:
    return contrasts[rows]


class Trials(Task[Result]):
    """Gives `use` an open engine for about so many `rows`.

    Errors and slopes are at the given `sites` alone. Answers have the shape (inputs, rows of each,
    ...).
    """

    advice = "pass fewer inputs, or fewer sites="

    def __init__(
        self,
        runner: Runner,
        table: InputTable,
        sites: Ints,
        title: str,
        rows: int,
        use: "Callable[[Trials[Any]], Result]",
    ) -> None:
        self.runner, self.states, self.title = runner, table.states, title
        self.work = _TrialWork(table, table.model.site_columns[sites])
        self._table, self._rows, self._use = table, rows, use
        max_rows, max_inputs = runner.capacity(table.states)
        # An engine that rehearses a device would take a whole job at once.
        fitting_rows = max(1, _MAX_NUMBERS // len(runner.model.columns))
        self._capacity = min(max_rows, fitting_rows), max_inputs

    def angles(self) -> Iterator[tuple[Floats, Floats]]:
        return iter(())  # The errors are not known yet; see `check_movable`.

    def rounds(self) -> list[Round]:
        return [Round(self._rows, lambda: iter(()))]

    def perform(self, session: Session) -> Result:
        self._session = session
        return self._use(self)

    def scores(
        self, inputs: Ints, count: int, errors: ErrorsOf, *, precise: bool = False
    ) -> Floats:
        """The class scores of `count` rows for each input; in single precision unless `precise`."""
        return _joined([s.values for s in self._run(inputs, count, errors, precise, None)], count)

    def gradients(
        self,
        inputs: Ints,
        count: int,
        errors: ErrorsOf,
        contrasts: ErrorsOf,
        *,
        precise: bool = False,
    ) -> tuple[Floats, Floats]:
        """The scores, and each row's slopes of ``contrast @ scores`` by the sites."""
        parts = list(self._run(inputs, count, errors, precise, contrasts))
        values, gradients = [s.values for s in parts], [s.gradients for s in parts]
        return _joined(values, count), _joined(gradients, count)

    def _run(
        self, inputs: Ints, count: int, errors: ErrorsOf, precise: bool, contrasts: ErrorsOf | None
    ) -> Iterator[Scores]:
        max_rows, max_inputs = self._capacity
        capacity = min(max_rows, max_inputs) if precise else max_rows, max_inputs

        def rows_of(spans: list[Span]) -> _TrialRows:
            chunk = Chunk("trial", spans)
            places = np.repeat(chunk.inputs, chunk.repeats)
            numbers = np.concatenate([np.arange(start, stop) for _, start, stop in spans])
            own = contrasts and contrasts(places, numbers)
            return _TrialRows(chunk, inputs[places], errors(places, numbers), precise, own)

        cut = cut_by_input(np.arange(len(inputs)), 0, count, capacity)
        return (scores for scores, _ in self._session.run(map(rows_of, cut)))


def check_movable(runner: Runner, table: InputTable, error: float) -> None:
    """Refuse if the engine cannot put this error on every site, and so would ignore it."""
    moved = replace(table, error=np.broadcast_to(error, table.error.shape))
    for rows in table.slices():
        runner.engine.check_noise(moved.values_of(rows), np.zeros(table.sigma[rows].shape))


def _joined(parts: list[Any], count: int) -> Floats:
    return np.concatenate(parts).reshape(-1, count, parts[0].shape[1])


def groups(size: int, numbers_each: int) -> Iterator[Ints]:
    """The indices of all inputs, in runs whose working arrays take little memory."""
    step = max(1, _MAX_NUMBERS // numbers_each)
    return (np.arange(first, min(first + step, size)) for first in range(0, size, step))
