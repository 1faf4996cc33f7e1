"""Cuts a call's draws into chunks, gives each draw its angles, and summarizes its scores.

`loop` asks for the chunks, and the runner calls `Draws.batch` and `Draws.reduce` on any thread or
worker. Both must depend on the seed and the chunk alone. `bare_scores` is the same path without
noise, for ``probabilities``.
"""

import struct
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import count, islice
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from .._circuits.fingerprint import digest
from .._engines.base import Batch, Pace, Scores
from .._engines.runner import Runner
from .._execution.execute import Run
from .._execution.progress import Forecast
from .._execution.streams import Purpose, Seed, sampler_seed, stream
from .._model.model import Model
from .._model.noise import FillNormal, Noise
from .._model.pubs import InputTable
from .._model.votes import sample_shots
from .._numbers import Floats, Ints
from ..stats._procedure import AnyProcedure
from .statistic import Statistic, slices, statistic_for

# Journals rest on these: changing one changes the draws of a run that is being resumed.
_NOISE, _VOTES, _SAMPLER, _UNIFORMS = range(4)


class Chunk(NamedTuple):
    """One task or job: for each of its spans, an input's draws from `start` up to `stop`."""

    look: int
    number: int
    spans: list[tuple[int, int, int]]
    part: str = ""

    @property
    def name(self) -> str:
        """It depends on the spans, so that recorded votes are never credited to other inputs."""
        return f"{self.part}{self.look}-{self.number}-{digest([self.spans])[:12]}"

    def key(self, input_keys: Ints) -> list[int]:
        """Names a stream by which draws of which inputs the chunk holds."""
        content = input_keys[self.inputs].astype("<i8"), [span[1:] for span in self.spans]
        return list(struct.unpack_from("<4I", bytes.fromhex(digest(content))))

    @property
    def inputs(self) -> Ints:
        return np.array([index for index, _, _ in self.spans], dtype=np.int64)

    @property
    def repeats(self) -> Ints:
        return np.array([stop - start for _, start, stop in self.spans], dtype=np.int64)


def chunks(
    look: int, inputs: Ints, start: int, stop: int, capacity: tuple[int, int], *, full: bool = True
) -> Iterator[Chunk]:
    """Pack the draws from `start` up to `stop` of each input into chunks.

    Unless they must be `full`, as paid jobs should, an input is cut alike whatever precedes it.
    """
    most_rows, most_inputs = capacity
    chunk, room = Chunk(look, 0, []), most_rows
    for index in inputs.tolist():
        first = start
        while first < stop:
            taken = min(room if full else most_rows, stop - first)
            if taken > room or room == 0 or len(chunk.spans) == most_inputs:
                yield chunk
                chunk, room = Chunk(look, chunk.number + 1, []), most_rows
                continue
            chunk.spans.append((index, first, first + taken))
            first, room = first + taken, room - taken
    if chunk.spans:
        yield chunk


def interleaved_chunks(
    look: int, inputs: Ints, start: int, stop: int, capacity: tuple[int, int], copies: int
) -> Iterator[Chunk]:
    """Chunks with a few draws of many inputs, which fill the rows of copies without sharing one."""
    number = count()
    for group in np.array_split(inputs, -(-len(inputs) // min(capacity))):
        step = max(1, capacity[0] // max(len(group), copies))
        for first in range(start, stop, step):
            spans = [(index, first, min(first + step, stop)) for index in group.tolist()]
            yield Chunk(look, next(number), spans)


@dataclass(frozen=True, eq=False)
class Draws:
    """The work of a certification. An input's draw i depends on the seed, its key and i alone."""

    model: Model
    table: InputTable
    procedure: AnyProcedure
    seed: int
    purpose: Purpose
    simulated_shots: int | None
    """The shots to sample from an exact engine's probabilities."""
    fill_normal: FillNormal
    exact: bool
    """Whether the engine is exact and rehearses no device, so that chunks need not be full."""
    keys: Ints
    """What names each input's random streams."""
    copies: int = 1
    by_position: bool = False
    """Whether streams are keyed by where inputs and chunks stand, as in journals of version 1."""
    part: str = ""
    """Keeps its chunks' names apart from those of other models in the same run."""

    @classmethod
    def on(
        cls, runner: Runner, table: InputTable, procedure: AnyProcedure, seed: int, purpose: Purpose
    ) -> "Draws":
        model, info = runner.model, runner.engine.info
        engine = runner.simulated_shots, info.fill_normal, info.exact and not info.queued
        keys = statistic_for(model, procedure).stream_keys(table, runner.shots)
        return cls(model, table, procedure, seed, purpose, *engine, keys, info.copies)

    @cached_property
    def statistic(self) -> Statistic:
        return statistic_for(self.model, self.procedure)

    @property
    def apart(self) -> bool:
        """Whether an input's draws never share a row of copies, even if places stay empty.

        Only a certificate for too few inputs to fill a row gives that up, as it has a note for it.
        """
        shares_rows = self.purpose == Purpose.CERTIFICATION and len(self.table) < self.copies
        return self.copies > 1 and not shares_rows

    @property
    def notes(self) -> tuple[str, ...]:
        """What these draws assume, besides all that the engine does."""
        if self.copies == 1 or self.apart:
            return ()
        return (
            f"With {self.copies} copies and fewer inputs, draws of one input run at the same time, "
            "so it is also assumed that copies never err together.",
        )

    def pace(self, runner: Runner) -> Pace | None:
        return runner.pace(self.table.states, noisy=bool(self.table.sigma.any()))

    def with_positional_streams(self) -> "Draws":
        return replace(self, keys=self.table.positions, by_position=True)

    def chunks(self, look: int, inputs: Ints, capacity: tuple[int, int]) -> Iterator[Chunk]:
        """The draws that some inputs take between the previous look and this one."""
        start, stop = (0, *self.procedure.looks)[look : look + 2]
        if self.apart:
            cut = interleaved_chunks(look, inputs, start, stop, capacity, self.copies)
        else:
            full = self.by_position or not self.exact
            cut = chunks(look, inputs, start, stop, capacity, full=full)
        return (chunk._replace(part=self.part) for chunk in cut)

    def seconds(self, runner: Runner, look: int, inputs: int, capacity: tuple[int, int]) -> float:
        """The estimated QPU seconds of a look, if so many inputs take it."""
        start, stop = (0, *self.procedure.looks)[look : look + 2]
        batches = map(self.outline, self.chunks(look, np.arange(inputs), capacity))
        return estimated_seconds(runner, batches, inputs * (stop - start))

    def batch(self, chunk: Chunk) -> Batch:
        """Draw the noise for a chunk."""
        repeats, smoothed = chunk.repeats, self.table.smoothed
        offsets = np.empty((repeats.sum(), len(smoothed)))
        for (index, start, _), rows in zip(chunk.spans, slices(repeats), strict=True):
            streams = partial(stream, self.seed, self.purpose, _NOISE, *self.keys[index].tolist())
            noise = Noise(self.table.sigma[index, smoothed])
            noise.fill(offsets[rows], start, streams, self.fill_normal)
        return replace(
            self.outline(chunk), varying=self.model.site_columns[smoothed], offsets=offsets
        )

    def outline(self, chunk: Chunk) -> Batch:
        """The chunk's batch without its noise, which is enough to price it."""
        key = (chunk.look, chunk.number) if self.by_position else chunk.key(self.keys)
        seed = sampler_seed(self.seed, self.purpose, _SAMPLER, *key)
        return replace(_noiseless_batch(self.table, chunk, seed), apart=self.apart)

    def reduce(self, chunk: Chunk, answer: Scores) -> NDArray[Any]:
        """The statistic's summary of each span; a draw counts once, however many shots it had."""
        repeats, scores = chunk.repeats, answer.values
        if scores.shape != (repeats.sum(), self.model.readout.num_classes):
            raise RuntimeError(f"the engine gave scores of shape {scores.shape} for {chunk.name}")
        streams = partial(stream, self.seed, self.purpose, _VOTES)
        if self.by_position:
            return self._summary(answer, slice(None), repeats, streams(chunk.look, chunk.number))
        summaries = []
        for (index, start, stop), rows in zip(chunk.spans, slices(repeats), strict=True):
            rng = streams(*self.keys[index].tolist(), start)
            summaries.append(self._summary(answer, rows, [stop - start], rng))
        return np.concatenate(summaries)

    def _summary(
        self, answer: Scores, rows: slice, repeats: ArrayLike, rng: np.random.Generator
    ) -> NDArray[Any]:
        scores = answer.values[rows]
        if self.simulated_shots is not None:
            scores = sample_shots(scores, self.simulated_shots, rng)
        rounding = 0.0 if answer.rounding is None else float(answer.rounding[rows].max())
        return self.statistic.summarize(scores, repeats, rng, rounding)

    def uniforms(self) -> Floats:
        """Each input's numbers for a randomized bound, drawn once from the seed."""
        drawn = np.empty((len(self.table), self.procedure.num_uniforms))
        for row, key in zip(drawn, self.keys.tolist() if drawn.size else (), strict=False):
            stream(self.seed, self.purpose, _UNIFORMS, *key).random(out=row)
        return drawn


def _noiseless_batch(table: InputTable, chunk: Chunk, seed: int) -> Batch:
    values, states = table.values_of(chunk.inputs), table.states_of(chunk.inputs)
    varying, offsets = np.empty(0, dtype=np.int64), np.empty((chunk.repeats.sum(), 0))
    return Batch(values, states, chunk.repeats, varying, offsets, seed, chunk.name)


@dataclass(frozen=True, eq=False)
class _Noiseless:
    table: InputTable
    seed: int
    keys: Ints

    def batch(self, chunk: Chunk) -> Batch:
        seed = sampler_seed(self.seed, Purpose.PROBABILITIES, *chunk.key(self.keys))
        return replace(_noiseless_batch(self.table, chunk, seed), bare=True)

    outline = batch

    def reduce(self, chunk: Chunk, answer: Scores) -> Floats:
        return self.table.model.class_scores(answer.values)


def estimated_seconds(runner: Runner, batches: Iterator[Batch], draws: int) -> float:
    """The QPU seconds of batches with so many draws in all. The first 100 stand for the rest."""
    seconds, priced = 0.0, 0
    for batch in islice(batches, 100):
        cost = runner.engine.cost(batch)
        seconds, priced = seconds + (cost.seconds if cost else 0.0), priced + batch.repeats.sum()
    return float(seconds * draws / priced)


def check_errors(runner: Runner, table: InputTable) -> None:
    """Refuse errors at sites that the engine cannot move, which it would otherwise ignore."""
    for rows in table.slices():
        if (error := table.error[rows]).any():
            runner.engine.check_noise(table.values_of(rows), np.zeros(error.shape))


def bare_scores(runner: Runner, table: InputTable, seed: Seed) -> Floats:
    """One row of scores for each input under the table's errors, without noise on the angles."""
    check_errors(runner, table)
    wanted = partial(chunks, 0, np.arange(len(table)), 0, 1, runner.capacity(table.states))
    work = _Noiseless(table, seed.value, table.stream_keys())
    forecast = Forecast(runner.pace(table.states, noisy=False), "pass fewer inputs")
    forecast.expect(len(table), len(table))

    def still_to_send() -> tuple[float, float]:
        seconds = estimated_seconds(runner, map(work.batch, wanted()), len(table))
        return seconds, seconds

    with runner.open(work, Run(seed, still_to_send=still_to_send)) as run_round:
        return np.concatenate([done.result for done in run_round(wanted())])


def check_noise(runner: Runner, table: InputTable) -> None:
    """Refuse noise that the engine cannot inject."""
    for rows in table.slices():
        runner.engine.check_noise(table.values_of(rows), table.sigma[rows])
