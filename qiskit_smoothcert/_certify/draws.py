"""Gaussian draws of the angles, cut into chunks, and the votes that come back for them.

The bare circuit's class scores.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from .._arrays import Floats, Ints
from .._documents import digest
from .._engines.base import Batch
from .._engines.runner import Runner
from .._engines.statevector import fill_normal
from .._model.model import Model
from .._model.pubs import InputTable
from .._model.votes import cast_votes, sample_shots
from .._run.context import Run
from .._streams import Purpose, sampler_seed, stream
from ..stats._procedure import Procedure

# Journals rest on these: changing one changes the draws of a run that is being resumed.
_NUMBERS_A_BLOCK = 2**17
_NOISE, _VOTES, _SAMPLER, _UNIFORMS = range(4)


class Chunk(NamedTuple):
    """One task or job: for each of its spans, an input's draws from `start` up to `stop`."""

    look: int
    number: int
    spans: list[tuple[int, int, int]]

    @property
    def name(self) -> str:
        """It depends on the spans, so that recorded votes are never credited to other inputs."""
        return f"{self.look}-{self.number}-{digest([self.spans])[:12]}"

    @property
    def inputs(self) -> Ints:
        return np.array([index for index, _, _ in self.spans], dtype=np.int64)

    @property
    def repeats(self) -> Ints:
        return np.array([stop - start for _, start, stop in self.spans], dtype=np.int64)


def chunks(
    look: int, inputs: Ints, start: int, stop: int, capacity: tuple[int, int]
) -> Iterator[Chunk]:
    """Pack the draws from `start` up to `stop` of each input into full chunks."""
    most_rows, most_inputs = capacity
    chunk, room = Chunk(look, 0, []), most_rows
    for index in inputs.tolist():
        first = start
        while first < stop:
            taken = min(room, stop - first)
            chunk.spans.append((index, first, first + taken))
            first, room = first + taken, room - taken
            if room == 0 or len(chunk.spans) == most_inputs:
                yield chunk
                chunk, room = Chunk(look, chunk.number + 1, []), most_rows
    if chunk.spans:
        yield chunk


@dataclass(frozen=True, eq=False)
class Draws:
    """The work of a certification. An input's draw i depends on the seed, its key and i alone."""

    model: Model
    table: InputTable
    procedure: Procedure
    seed: int
    purpose: Purpose
    simulated_shots: int | None
    """The shots to sample from an exact engine's probabilities."""
    compiled: bool = False
    """Whether Numba is loaded anyway; it then draws the same numbers faster."""

    def batch(self, chunk: Chunk) -> Batch:
        repeats, smoothed = chunk.repeats, self.table.smoothed
        offsets = np.empty((repeats.sum(), len(smoothed)))
        for (index, start, _), rows in zip(chunk.spans, _slices(repeats), strict=True):
            sigma = self.table.sigma[index, smoothed]
            if sigma.all():
                self._fill_normal(offsets[rows], index, start)
            else:
                # Only its own sites take numbers, so that other PUBs do not shift its draws.
                own = np.empty((rows.stop - rows.start, np.count_nonzero(sigma)))
                self._fill_normal(own, index, start)
                offsets[rows] = 0
                offsets[rows, sigma > 0] = own
            offsets[rows] *= sigma
        return self.outline(chunk, offsets)

    def outline(self, chunk: Chunk, offsets: Floats) -> Batch:
        inputs = chunk.inputs
        return Batch(
            values=self.table.values[inputs],
            states=self.table.states_of(inputs),
            repeats=chunk.repeats,
            varying=self.model.site_columns[self.table.smoothed],
            offsets=offsets,
            seed=sampler_seed(self.seed, self.purpose, _SAMPLER, chunk.look, chunk.number),
            name=chunk.name,
        )

    def _fill_normal(self, out: Floats, index: int, start: int) -> None:
        """Standard normal rows; each block of an input's draws has a stream of its own."""
        key, filled = self.table.keys[index].tolist(), 0
        size = _draws_a_block(out.shape[1])
        fill = fill_normal if self.compiled else _fill_with_numpy
        while filled < len(out):
            block, skipped = divmod(start + filled, size)
            rng = stream(self.seed, self.purpose, _NOISE, *key, block)
            if skipped:
                fill(rng, np.empty(skipped * out.shape[1]))
            fill(rng, out[filled : filled + size - skipped])
            filled += size - skipped

    def reduce(self, chunk: Chunk, scores: Floats) -> Ints:
        """One tally for each span; a draw is one vote, however many shots it had."""
        repeats = chunk.repeats
        if scores.shape != (repeats.sum(), self.procedure.num_classes):
            raise RuntimeError(f"the engine gave scores of shape {scores.shape} for {chunk.name}")
        rng = stream(self.seed, self.purpose, _VOTES, chunk.look, chunk.number)
        if self.simulated_shots is not None:
            scores = sample_shots(scores, self.simulated_shots, rng)
        votes = cast_votes(scores, self.model.readout, rng)
        return np.array(
            [self.procedure.tally(votes[rows], scores[rows], rng) for rows in _slices(repeats)]
        )

    def uniforms(self) -> Floats:
        """Each input's numbers for a randomized bound, drawn once from the seed."""
        drawn = np.empty((len(self.table), self.procedure.num_uniforms))
        for row, key in zip(drawn, self.table.keys.tolist() if drawn.size else (), strict=False):
            stream(self.seed, self.purpose, _UNIFORMS, *key).random(out=row)
        return drawn


def _draws_a_block(num_sites: int) -> int:
    """Enough that seeding is cheap, and few enough that starting midway is."""
    return min(max(_NUMBERS_A_BLOCK >> (num_sites - 1).bit_length(), 16), 4096)


def _fill_with_numpy(rng: np.random.Generator, out: Floats) -> None:
    rng.standard_normal(out=out)


def _slices(repeats: Ints) -> Iterator[slice]:
    ends = np.cumsum(repeats).tolist()
    return map(slice, [0, *ends[:-1]], ends)


@dataclass(frozen=True, eq=False)
class _Noiseless:
    table: InputTable
    seed: int

    def batch(self, chunk: Chunk) -> Batch:
        inputs = chunk.inputs
        return Batch(
            values=self.table.values[inputs],
            states=self.table.states_of(inputs),
            repeats=chunk.repeats,
            varying=np.empty(0, dtype=np.int64),
            offsets=np.empty((len(inputs), 0)),
            seed=sampler_seed(self.seed, Purpose.PROBABILITIES, chunk.number),
            name=chunk.name,
        )

    def reduce(self, chunk: Chunk, scores: Floats) -> Floats:
        return scores


def bare_scores(runner: Runner, table: InputTable, seed: int) -> Floats:
    """One row of scores for each input, without noise on the angles."""
    wanted = chunks(0, np.arange(len(table)), 0, 1, runner.capacity(table.states))
    with runner.open(_Noiseless(table, seed), Run()) as run:
        return np.concatenate([done.result for done in run(wanted)])
