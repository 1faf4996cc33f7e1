"""What the scores of a draw add to the evidence, and how that evidence is gathered over the looks.

`Draws.reduce` has a `Statistic` summarize each chunk, on any thread or worker, and `Sampling` hands
the summaries to its `Accumulator`. Every draw must count once, whatever its scores are.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from .._execution.chunks import Chunk
from .._model.faults import Faults
from .._model.model import Model
from .._model.pubs import InputTable
from .._model.votes import cast_votes
from .._numbers import Floats, Ints
from ..stats._procedure import Decision, Procedure


class Accumulator(ABC):
    """The evidence of one call while it grows. A look's chunks may come in any order."""

    @property
    @abstractmethod
    def active(self) -> Ints:
        """The inputs that take the draws of the next look."""

    @abstractmethod
    def add(self, chunk: Chunk, summary: NDArray[Any]) -> None:
        """Take in the summary of a chunk."""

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
    def own_draws(self) -> int | None:
        """After so many draws of an input, if any number, all inputs have the same noise."""
        return None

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

    def add(self, chunk: Chunk, summary: Ints) -> None:
        self._look[chunk.inputs] += summary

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

    def add(self, chunk: Chunk, summary: Floats) -> None:
        self._scores[chunk.inputs] = summary

    def decision(self, complete: Ints | None = None) -> Floats:
        return self._scores


def slices(repeats: ArrayLike) -> list[slice]:
    """The rows of each input, given how many each has."""
    ends = np.cumsum(repeats).tolist()
    return list(map(slice, [0, *ends[:-1]], ends))
