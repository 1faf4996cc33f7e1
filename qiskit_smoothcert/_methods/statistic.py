"""What the scores of a draw add to the evidence, and how that evidence is gathered over the looks.

`Draws.reduce` has a `Statistic` summarize each chunk, on any thread or worker, and `Sampling` hands
the summaries to its `Accumulator`. Every draw must count once, whatever its scores are.
"""

from abc import ABC, abstractmethod
from collections import defaultdict
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Self, cast

import numpy as np
from numpy.typing import ArrayLike, NDArray

from .._circuits.fingerprint import digest
from .._model.faults import Faults
from .._model.model import Model
from .._model.pubs import InputTable
from .._model.readout import ObservableReadout
from .._model.votes import cast_votes
from .._numbers import Floats, Ints
from ..stats._median import MedianBand
from ..stats._procedure import Decision, Procedure


class Accumulator(ABC):
    """The evidence of one call while it grows. A look's chunks may come in any order."""

    @property
    @abstractmethod
    def active(self) -> Ints:
        """The inputs that take the draws of the next look."""

    @abstractmethod
    def add(self, inputs: Ints, repeats: Ints, summary: NDArray[Any]) -> None:
        """Take in the summary of a chunk that has `repeats` draws for each of `inputs`."""

    def end_look(self) -> None:  # noqa: B027
        """Note that every active input has all the draws of this look."""

    @abstractmethod
    def decision(self, complete: Ints | None = None) -> Any:
        """What the evidence proves.

        If a look was broken off, `complete` lists the inputs that have all its draws.
        """


class Statistic(ABC):
    """Joins a model to a procedure. It holds no evidence itself, so a pool's workers can use it."""

    takes_one_row: ClassVar[bool] = False
    """Whether an input has one row without noise, which `summarize_rows` takes."""
    faults: Faults | None = None
    """If its votes are pessimistic, `summarize` first asks these which shots are ruined."""

    @property
    def looks(self) -> tuple[int, ...]:
        """The numbers of rows at which an input may stop."""
        return (1,)

    @property
    def num_uniforms(self) -> int:
        return 0

    def request(self) -> dict[str, Any]:
        """What the user chose of the procedure, which is part of a run's identity."""
        return {}

    def to_stored(self) -> dict[str, Any] | None:
        """The whole procedure, as a journal keeps it."""
        return None

    def with_stored(self, procedure: dict[str, Any] | None) -> Self:
        return self

    def summarize(
        self, scores: Floats, repeats: ArrayLike, rng: np.random.Generator, rounding: float
    ) -> NDArray[Any]:
        """Condense the scores of some inputs, each of which has `repeats` adjacent rows.

        `rounding` is the largest of `Scores.rounding` in these rows. The summary of a chunk is
        that of its parts, joined along the first axis.
        """
        raise NotImplementedError

    def summarize_rows(self, scores: Floats) -> NDArray[Any]:
        raise NotImplementedError

    @abstractmethod
    def start(self, num_inputs: int, uniforms: Floats) -> Accumulator:
        """Begin to gather evidence."""

    def stream_keys(self, table: InputTable, shots: int | None) -> Ints:
        """What names each input's random streams."""
        return table.stream_keys()


@dataclass(frozen=True, eq=False)
class Votes(Statistic):
    """Each draw casts one vote, and under ``rule="mean"`` also adds its class probabilities."""

    model: Model
    procedure: Procedure
    faults: Faults | None = None

    @property
    def looks(self) -> tuple[int, ...]:
        return self.procedure.looks

    @property
    def num_uniforms(self) -> int:
        return self.procedure.num_uniforms

    def request(self) -> dict[str, Any]:
        names = ("num_samples", "alpha", "method", "target_radius", "precision", "bound", "rule")
        rate = None if self.faults is None else self.faults.rate
        return {name: getattr(self.procedure, name) for name in names} | {"fault_rate": rate}

    def to_stored(self) -> dict[str, Any]:
        return self.procedure.to_dict()

    def with_stored(self, procedure: dict[str, Any] | None) -> Self:
        return replace(self, procedure=Procedure.from_dict(procedure or {}))

    def summarize(
        self, scores: Floats, repeats: ArrayLike, rng: np.random.Generator, rounding: float
    ) -> Ints:
        """One tally for each input. The engine has already made sure that rounding settles none."""
        if self.faults is None:
            votes = cast_votes(self.model.class_scores(scores), self.model.voter, rng)
        else:
            votes = self.faults.cast_votes(scores, self.faults.ruin(rng, len(scores)), rng)
        return np.array([self.procedure.tally(votes[s], scores[s], rng) for s in slices(repeats)])

    def start(self, num_inputs: int, uniforms: Floats) -> Accumulator:
        return _Tallies(self.procedure, num_inputs, uniforms)


class ShotCounts(Votes):
    """Each shot votes for its outcome's class, and an input's shots are those of one row."""

    takes_one_row = True

    @property
    def looks(self) -> tuple[int, ...]:
        return (1,)

    def summarize_rows(self, scores: Floats) -> Ints:
        return np.rint(scores * self.procedure.num_samples).astype(np.int64)


class _Tallies(Accumulator):
    """Adds up a look's tallies, and shows them to the procedure only when they are complete."""

    def __init__(self, procedure: Procedure, num_inputs: int, uniforms: Floats) -> None:
        self._procedure, self._uniforms = procedure, uniforms
        self._tracker = procedure.start(num_inputs, uniforms)
        self._look = np.zeros((num_inputs, *procedure.tally_shape), dtype=np.int64)

    @property
    def active(self) -> Ints:
        return np.asarray(self._tracker.active)

    def add(self, inputs: Ints, repeats: Ints, summary: Ints) -> None:
        self._look[inputs] += summary

    def end_look(self) -> None:
        self._tracker.observe(self._look[self.active])
        self._look = np.zeros(self._look.shape, dtype=np.int64)

    def decision(self, complete: Ints | None = None) -> Decision:
        if complete is None:
            return self._tracker.decision()
        evidence = list(self._tracker.decision().tallies)
        for index in complete:
            evidence[index] = np.concatenate([evidence[index], self._look[None, index]])
        return self._procedure.replay(evidence, self._uniforms)


@dataclass(frozen=True, eq=False)
class Values(Statistic):
    """Each draw adds the expectations of the model's observables as they are."""

    model: Model
    procedure: MedianBand

    @property
    def looks(self) -> tuple[int, ...]:
        return (self.procedure.num_samples,)

    def request(self) -> dict[str, Any]:
        return self.procedure.to_dict()

    def summarize(
        self, scores: Floats, repeats: ArrayLike, rng: np.random.Generator, rounding: float
    ) -> Floats:
        """For each input, the bound on its rounding and then its scores, row by row."""
        if not np.isfinite(scores).all():
            raise RuntimeError("the engine returned values that are not finite")
        return np.concatenate([np.append(rounding, scores[rows]) for rows in slices(repeats)])

    def start(self, num_inputs: int, uniforms: Floats) -> Accumulator:
        scales = cast(ObservableReadout, self.model.readout).scales
        return _Samples(self.procedure, num_inputs, scales)

    def stream_keys(self, table: InputTable, shots: int | None) -> Ints:
        """One seed serves many models here, and no two of them may share draws or job tags."""
        own = np.frombuffer(bytes.fromhex(digest([self.model.fingerprint, shots])), "<u4", 4)
        return np.column_stack([np.tile(own, (len(table), 1)), table.stream_keys()])


class _Samples(Accumulator):
    """Holds an input's draws only until they are complete, so memory does not grow with inputs."""

    def __init__(self, band: MedianBand, num_inputs: int, scales: Floats) -> None:
        self._band, self._scales = band, scales
        self._waiting: dict[int, list[Floats]] = defaultdict(list)
        self._drawn = np.zeros(num_inputs, dtype=np.int64)
        self._fields = np.full((4, num_inputs, len(scales)), np.nan)

    @property
    def active(self) -> Ints:
        return np.flatnonzero(self._drawn < self._band.num_samples)

    def add(self, inputs: Ints, repeats: Ints, summary: Floats) -> None:
        self._drawn[inputs] += repeats
        for index, own in zip(inputs, slices(1 + repeats * len(self._scales)), strict=True):
            self._waiting[index].append(summary[own])
            if self._drawn[index] == self._band.num_samples:
                parts = self._waiting.pop(index)
                values = np.concatenate([part[1:] for part in parts]).reshape(-1, len(self._scales))
                # Rounding moves an order statistic no further than it moves any one draw.
                slack = max(part[0] for part in parts) * self._scales
                fields = self._band.measure(values) + np.outer([0, 0, -1, 1], slack)
                self._fields[:, index] = np.clip(fields, -self._scales, self._scales)

    def decision(self, complete: Ints | None = None) -> Floats:
        """Shape (4, inputs, observables), in the order of `MedianBand.measure`."""
        return self._fields


@dataclass(frozen=True, eq=False)
class ClassScores(Statistic):
    """The class scores of the bare circuit, as they are."""

    model: Model

    takes_one_row = True

    def summarize_rows(self, scores: Floats) -> Floats:
        return self.model.class_scores(scores)

    def start(self, num_inputs: int, uniforms: Floats) -> Accumulator:
        return _Rows(num_inputs, self.model.voter.num_classes)


class _Rows(Accumulator):
    def __init__(self, num_inputs: int, num_classes: int) -> None:
        self._scores = np.full((num_inputs, num_classes), np.nan)

    @property
    def active(self) -> Ints:
        return np.arange(len(self._scores))

    def add(self, inputs: Ints, repeats: Ints, summary: Floats) -> None:
        self._scores[inputs] = summary

    def decision(self, complete: Ints | None = None) -> Floats:
        return self._scores


def slices(repeats: ArrayLike) -> list[slice]:
    """The rows of each input, given how many each has."""
    ends = np.cumsum(repeats).tolist()
    return list(map(slice, [0, *ends[:-1]], ends))
