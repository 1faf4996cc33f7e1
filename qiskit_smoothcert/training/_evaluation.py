"""The engine work of a training iteration: its chunks, their draws, and their losses.

The runner calls `Evaluation` on any thread or worker, so its results must depend on the seed and
the chunk alone.
"""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import NamedTuple, TypeAlias

import numpy as np

from .._engines.base import Batch, Scores
from .._engines.runner import ChunkResult, Runner
from .._execution.streams import Purpose, sampler_seed, stream
from .._model.inputs import Inputs
from .._model.model import Model
from .._model.noise import Noise
from .._model.votes import cast_votes, sample_shots
from .._numbers import Floats, Ints
from ._objectives import CoverageLoss, Loss, PaperLoss

# Checkpoints rest on these keys of the random streams.
NOISE, VOTES, SAMPLER, ORDER, START = range(5)

_MOST_PARTS = 32
_UPDATES_IN_A_PART = 2**28
"""Amplitude updates that are worth a chunk of their own: a few milliseconds."""
_LANES = 16
"""The built-in simulator takes as long for fewer rows than this."""
_SAMPLED_ROWS_IN_A_PART = 256


ChunkSpans: TypeAlias = list[tuple[slice, int, int]]
"""For each chunk, some of an iteration's inputs, and the start and stop of their draws."""


class TrainingChunk(NamedTuple):
    """The draws from `start` up to `stop` for each of some inputs."""

    purpose: Purpose
    iteration: int
    part: int
    inputs: Ints
    start: int
    stop: int
    theta: Floats
    scale: Floats


class Losses(NamedTuple):
    losses: Floats
    votes: Ints
    """Like `losses`, with a row for each input and a column for each draw."""
    targets: Ints
    slopes: Floats
    """The summed slopes of the losses in the centers and in ln scale; 0 without gradients."""
    row_slopes: Floats
    """Those slopes for each input and draw, for a loss that weighs them afterwards; else empty."""


def divide(runner: Runner, capacity: tuple[int, int], num_inputs: int, draws: int) -> ChunkSpans:
    """Cut inputs by draws into even parts. The cut never depends on the threads or the pool."""
    rows, circuit = num_inputs * draws, runner.model.template
    if runner.remote or runner.engine.info.queued:
        wanted = 1
    elif runner.engine.info.fast:
        updates = rows * len(circuit) * 2 ** min(_width(runner.model), 30)
        pairs = min(1 + updates // (2 * _UPDATES_IN_A_PART), rows // (2 * _LANES))
        wanted = min(_MOST_PARTS, 2 * max(1, pairs))
    else:
        wanted = min(_MOST_PARTS, max(2, rows // _SAMPLED_ROWS_IN_A_PART))
    most_rows, most_inputs = capacity
    cuts = min(draws, max(-(-draws // most_rows), wanted // num_inputs))
    fitting = min(most_inputs, most_rows // -(-draws // cuts))
    groups = min(num_inputs, max(wanted, -(-num_inputs // fitting)))
    return [
        (slice(*group), *span)
        for group in _even_spans(num_inputs, groups)
        for span in _even_spans(draws, cuts)
    ]


def _width(model: Model) -> int:
    """A circuit that was compiled for a device leaves most of its qubits idle.

    The parts name the random streams, so the kinds of site that checkpoints of version 1 know
    must go on counting those qubits.
    """
    if model.error_model.calibrated:
        return len({qubit for angle in model.placement.gate_angles for qubit in angle.qubits})
    return int(model.template.num_qubits)


def _even_spans(total: int, count: int) -> list[tuple[int, int]]:
    return [(total * part // count, total * (part + 1) // count) for part in range(count)]


@dataclass(frozen=True, eq=False)
class Evaluation:
    """The work of a fit: the losses of noisy draws on training and on validation data."""

    model: Model
    data: dict[Purpose, tuple[Inputs, Ints]]
    columns: Ints
    loss: Loss
    seed: int
    mirrored: bool
    differentiated: bool
    screens: bool
    """Whether the first iteration tries random weights, to start from the best of them."""
    simulated_shots: int | None

    def __post_init__(self) -> None:
        if self.model.head is None:
            return
        if self.differentiated:
            raise ValueError(
                "the gradient optimizer needs the slopes of the class scores, which a head does "
                'not give; pass optimizer="snes"'
            )
        self.model.head.check()

    def _differentiates(self, chunk: TrainingChunk) -> bool:
        screening = self.screens and chunk.iteration == 0
        return self.differentiated and chunk.purpose == Purpose.TRAINING and not screening

    def normals(self, chunk: TrainingChunk) -> Floats:
        """Standard normal draws, shape (inputs, draws, columns)."""
        shape = len(chunk.inputs), chunk.stop - chunk.start, len(self.columns)
        noise = Noise(chunk.scale)
        if chunk.purpose == Purpose.VALIDATION:
            # The same at every check, so that two checks differ by what was learned alone.
            return noise.normals(stream(self.seed, chunk.purpose, NOISE, chunk.part), *shape[:2])
        if self._differentiates(chunk):
            rng = stream(self.seed, chunk.purpose, NOISE, chunk.iteration, chunk.part)
            return noise.normals(rng, *shape[:2], mirrored=self.mirrored)
        # sNES ranks whole draws, so all inputs share the ones that its `ask` makes.
        rng = stream(self.seed, chunk.purpose, NOISE, chunk.iteration)
        shared = noise.normals(rng, chunk.stop, mirrored=self.mirrored)
        return np.broadcast_to(shared[chunk.start :], shape)

    def batch(self, chunk: TrainingChunk) -> Batch:
        inputs, labels = self.data[chunk.purpose]
        chosen, count = inputs.take(chunk.inputs), chunk.stop - chunk.start
        targets = np.repeat(labels[chunk.inputs], count)

        def cotangent(scores: Floats, rows: slice) -> Floats:
            return self.loss(scores, targets[rows])[1]

        return Batch(
            values=self.model.values(chosen.features, chunk.theta),
            states=chosen.states,
            repeats=np.full(len(chosen), count, dtype=np.int64),
            varying=self.columns,
            offsets=(self.normals(chunk) * chunk.scale).reshape(len(targets), len(self.columns)),
            seed=sampler_seed(self.seed, chunk.purpose, SAMPLER, chunk.iteration, chunk.part),
            name=f"{chunk.purpose.name.lower()}-{chunk.iteration}-{chunk.part}",
            cotangent=cotangent if self._differentiates(chunk) else None,
        )

    outline = batch

    def reduce(self, chunk: TrainingChunk, answer: Scores) -> Losses:
        shape, model = (len(chunk.inputs), chunk.stop - chunk.start), self.model
        scores, gradients = answer.values, answer.gradients
        rng = stream(self.seed, chunk.purpose, VOTES, chunk.iteration, chunk.part)
        seen = scores
        if self.simulated_shots is not None:
            seen = sample_shots(scores, self.simulated_shots, rng)
        if model.head is not None:  # No closed form says what it makes of shot noise.
            scores = seen = model.head(seen)
        votes = cast_votes(seen, model.voter, rng)
        # The other losses allow for shot noise in closed form, which is cheaper than sampling it.
        judged = seen if isinstance(self.loss, PaperLoss) and gradients is None else scores
        targets = self.data[chunk.purpose][1][chunk.inputs]
        losses, _ = self.loss(judged, np.repeat(targets, shape[1]))
        slopes, row_slopes = np.zeros((2, len(self.columns))), np.empty((*shape, 2, 0))
        if gradients is not None and isinstance(self.loss, CoverageLoss):
            by_center = gradients.reshape(*shape, len(self.columns))
            row_slopes = np.stack(
                [by_center, by_center * self.normals(chunk) * chunk.scale], axis=2
            )
        elif gradients is not None and gradients.size:
            slopes[0] = gradients.sum(axis=0)
            slopes[1] = (gradients * self.normals(chunk).reshape(gradients.shape)).sum(axis=0)
            slopes[1] *= chunk.scale
        return Losses(losses.reshape(shape), votes.reshape(shape), targets, slopes, row_slopes)


def assemble(parts: ChunkSpans, results: Iterable[ChunkResult[Losses]]) -> Losses:
    """Join the results of all parts, in their order."""
    shape = parts[-1][0].stop, parts[-1][2]
    losses, votes, slopes = np.empty(shape), np.empty(shape, dtype=np.int64), []
    targets = np.empty(shape[0], dtype=np.int64)
    answers = [result for result, _ in results]
    row_slopes = np.empty((*shape, *answers[0].row_slopes.shape[2:]))
    for (group, start, stop), result in zip(parts, answers, strict=True):
        row_slopes[group, start:stop] = result.row_slopes
        losses[group, start:stop], votes[group, start:stop] = result.losses, result.votes
        targets[group] = result.targets
        slopes.append(result.slopes)
    return Losses(losses, votes, targets, np.sum(slopes, axis=0), row_slopes)


RunRound: TypeAlias = Callable[[Iterable[TrainingChunk]], Iterator[ChunkResult[Losses]]]
