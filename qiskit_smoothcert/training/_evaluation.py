"""The engine work of a training iteration: its chunks, their draws, and their losses.

`Evaluation` runs on any thread or worker, so its results must depend on the seed and the chunk
alone.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from .._engines.base import Batch, Scores
from .._engines.select import Runner
from .._execution.streams import Purpose, sampler_seed, stream
from .._model.inputs import Inputs
from .._model.model import Model
from .._model.noise import Noise
from .._model.votes import cast_votes, sample_shots
from .._numbers import Floats, Ints
from .._storage.identity import witness
from .._storage.schemas import Witness
from ._objectives import CoverageLoss, Loss, PaperLoss, score_span

NOISE, VOTES, SAMPLER, ORDER, START = range(5)  # The first key of each kind of stream.

_MAX_PARTS = 32
_UPDATES_IN_A_PART = 2**28
"""Amplitude updates that are worth a chunk of their own: a few milliseconds."""
_PARTS_IN_A_BATCH = 16  # An engine's largest batch takes some tens of milliseconds.
_LANES = 16
"""The built-in simulator takes as long for fewer rows than this."""
_SAMPLED_ROWS_IN_A_PART = 256


class Piece(NamedTuple):
    """Some of a round's inputs, and some of the draws of each."""

    first_input: int
    last_input: int
    start: int
    stop: int


class TrainingRound(NamedTuple):
    """The engine work of an iteration, or of a check on the validation data."""

    purpose: Purpose
    iteration: int
    inputs: Ints
    draws: int
    normals: Floats | None
    """The draws of sNES, shape (inputs, draws, columns), or without the first axis if all inputs
    share them. For gradients and validation, each chunk makes its own."""
    cut: list[Piece]
    theta: Floats
    scale: Floats

    @property
    def name(self) -> str:
        return f"{self.purpose.name.lower()}-{self.iteration}"

    def chunks(self) -> "list[TrainingChunk]":
        normals = self.normals
        if normals is not None and normals.ndim == 2:
            normals = np.broadcast_to(normals, (len(self.inputs), *normals.shape))
        return [
            TrainingChunk(
                f"{self.name}-{part}",
                self.purpose,
                self.iteration,
                part,
                self.inputs[first:last],
                stop - start,
                None if normals is None else normals[first:last, start:stop],
                self.theta,
                self.scale,
            )
            for part, (first, last, start, stop) in enumerate(self.cut)
        ]


class TrainingChunk(NamedTuple):
    """One `Piece` of a round."""

    name: str
    purpose: Purpose
    iteration: int
    part: int
    inputs: Ints
    draws: int
    normals: Floats | None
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
    witnesses: tuple[Witness, ...] = ()


def divide(
    runner: Runner, capacity: tuple[int, int], num_inputs: int, draws: int, is_drawn: bool
) -> list[Piece]:
    """Cut inputs by draws into even pieces. The cut never depends on the threads or the pool.

    A round that `is_drawn` has its normals already, and leaves its chunks only the engine's work.
    """
    max_rows, max_inputs = capacity
    rows, info = num_inputs * draws, runner.engine.info
    if runner.remote or info.queued:
        wanted = 1
    elif info.fast and is_drawn:
        pairs = min(rows * _PARTS_IN_A_BATCH // (2 * max_rows), rows // (2 * _LANES))
        wanted = min(_MAX_PARTS, max(1, 2 * pairs))
    elif info.fast:
        updates = rows * len(runner.model.template) * 2 ** min(runner.model.num_active_qubits, 30)
        pairs = min(1 + updates // (2 * _UPDATES_IN_A_PART), rows // (2 * _LANES))
        wanted = min(_MAX_PARTS, 2 * max(1, pairs))
    else:
        wanted = min(_MAX_PARTS, max(2, rows // _SAMPLED_ROWS_IN_A_PART))
    slices = min(draws, max(-(-draws // max_rows), wanted // num_inputs))
    fitting = min(max_inputs, max_rows // -(-draws // slices))
    groups = min(num_inputs, max(wanted, -(-num_inputs // fitting)))
    return [
        Piece(*group, *span)
        for group in _even_spans(num_inputs, groups)
        for span in _even_spans(draws, slices)
    ]


def _even_spans(total: int, count: int) -> list[tuple[int, int]]:
    return [(total * part // count, total * (part + 1) // count) for part in range(count)]


@dataclass(frozen=True, eq=False)
class Evaluation:
    """The work of a fit: the losses of noisy draws on training and on validation data."""

    model: Model
    data: dict[Purpose, tuple[Inputs, Ints]]
    columns: Ints
    loss: Loss
    fault_rate: float
    seed: int
    mirrored: bool
    differentiated: bool
    screens: bool
    """Whether the first iteration tries random weights, to start from the best of them."""
    simulated_shots: int | None
    witnessed: bool
    """Whether a checkpoint needs to know what the user's functions were given."""

    def __post_init__(self) -> None:
        if self.model.head is None:
            return
        if self.differentiated:
            raise ValueError(
                "the gradient optimizer needs the slopes of the class scores, which a head does "
                'not give; pass optimizer="snes"'
            )
        self.model.head.check()

    def _losses(self, scores: Floats, targets: Ints) -> tuple[Floats, Floats]:
        """Each draw's loss and its slopes, if the ruined shots all go to each rival."""
        if not (rate := self.fault_rate):
            return self.loss(scores, targets)
        is_rival = np.arange(scores.shape[1]) != targets[:, None]
        ruined = rate * (score_span(self.model) or 1.0) * is_rival
        losses, slopes = self.loss((1 - rate) * scores + ruined, targets)
        return losses, (1 - rate) * slopes

    def normals(self, chunk: TrainingChunk) -> Floats:
        """Standard normal draws, shape (inputs, draws, columns)."""
        if chunk.normals is not None:
            return chunk.normals
        noise, shape = Noise(chunk.scale), (len(chunk.inputs), chunk.draws)
        if chunk.purpose == Purpose.VALIDATION:
            # The same at every check, so that two checks differ by what was learned alone.
            return noise.normals(stream(self.seed, chunk.purpose, NOISE, chunk.part), *shape)
        rng = stream(self.seed, chunk.purpose, NOISE, chunk.iteration, chunk.part)
        return noise.normals(rng, *shape, mirrored=self.mirrored)

    def batch(self, chunk: TrainingChunk) -> Batch:
        inputs, labels = self.data[chunk.purpose]
        chosen, count = inputs.take(chunk.inputs), chunk.draws
        targets = np.repeat(labels[chunk.inputs], count)

        needs_gradients = chunk.purpose == Purpose.TRAINING and chunk.normals is None

        def cotangent(scores: Floats, rows: slice) -> Floats:
            return self._losses(scores, targets[rows])[1]

        return Batch(
            values=self.model.values(chosen.features, chunk.theta),
            states=chosen.states,
            repeats=np.full(len(chosen), count, dtype=np.int64),
            varying=self.columns,
            offsets=(self.normals(chunk) * chunk.scale).reshape(len(targets), len(self.columns)),
            seed=sampler_seed(self.seed, chunk.purpose, SAMPLER, chunk.iteration, chunk.part),
            name=chunk.name,
            cotangent=cotangent if needs_gradients else None,
            lists_outcomes=self.witnessed and self.model.has_wide_interpret,
            approximate=True,
        )

    outline = batch

    def reduce(self, chunk: TrainingChunk, answer: Scores) -> Losses:
        shape, model = (len(chunk.inputs), chunk.draws), self.model
        scores, gradients = answer.values, answer.gradients
        rng = stream(self.seed, chunk.purpose, VOTES, chunk.iteration, chunk.part)
        seen = scores
        if self.simulated_shots is not None:
            seen = sample_shots(scores, self.simulated_shots, rng)
        witnesses = (witness(model, seen, answer.outcomes),) if self.witnessed else ()
        if model.head is not None:  # No closed form says what it makes of shot noise.
            scores = seen = model.head(seen)
        votes = cast_votes(seen, model.voter, rng)
        # The other losses allow for shot noise in closed form, which is cheaper than sampling it.
        judged = seen if isinstance(self.loss, PaperLoss) and gradients is None else scores
        targets = self.data[chunk.purpose][1][chunk.inputs]
        losses, _ = self._losses(judged, np.repeat(targets, shape[1]))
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
        return Losses(
            losses.reshape(shape), votes.reshape(shape), targets, slopes, row_slopes, witnesses
        )


def assemble(cut: list[Piece], answers: list[Losses]) -> Losses:
    """Join the results of all the pieces of a round."""
    if len(answers) == 1:
        return answers[0]
    shape = cut[-1].last_input, cut[-1].stop
    losses, votes = np.empty(shape), np.empty(shape, dtype=np.int64)
    targets = np.empty(shape[0], dtype=np.int64)
    row_slopes = np.empty((*shape, *answers[0].row_slopes.shape[2:]))
    for (first, last, start, stop), answer in zip(cut, answers, strict=True):
        place = np.s_[first:last, start:stop]
        losses[place], votes[place] = answer.losses, answer.votes
        row_slopes[place] = answer.row_slopes
        targets[first:last] = answer.targets
    slopes = np.sum([answer.slopes for answer in answers], axis=0)
    witnesses = tuple(each for answer in answers for each in answer.witnesses)
    return Losses(losses, votes, targets, slopes, row_slopes, witnesses)
