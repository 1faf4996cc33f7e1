"""What the scores of a draw add to the evidence, and how that evidence is gathered over the looks.

`Draws.reduce` has a `Statistic` summarize each chunk, on any thread or worker, and `gather` hands
the summaries to its `Accumulator`. Every draw must count once, whatever its scores are.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any, ClassVar, cast

import numpy as np
from numpy.typing import ArrayLike, NDArray

from .._arrays import Floats, Ints
from .._model.model import Model
from .._model.pubs import InputTable
from .._model.votes import cast_votes
from ..stats._procedure import AnyProcedure, Decision, Procedure


class Accumulator(ABC):
    """The evidence of one call while it grows. A look's chunks may come in any order."""

    @property
    @abstractmethod
    def active(self) -> Ints:
        """The inputs that take the draws of the next look."""

    @abstractmethod
    def add(self, inputs: Ints, repeats: Ints, summary: NDArray[Any]) -> None:
        """Take in the summary of a chunk that has `repeats` draws for each of `inputs`."""

    @abstractmethod
    def end_look(self) -> None:
        """Note that every active input has all the draws of this look."""

    @abstractmethod
    def decision(self, complete: Ints | None = None) -> Any:
        """What the evidence proves, with each input's ``num_samples``.

        If a look was broken off, `complete` lists the inputs that have all its draws.
        """


class Statistic(ABC):
    """Joins a model to a procedure. It holds no evidence itself, so a pool's workers can use it."""

    entry: ClassVar[str]
    """The name of a chunk's summary in a journal."""
    asked: ClassVar[tuple[str, ...]]
    """The procedure's fields that the user chose, which a journal compares."""

    @abstractmethod
    def summarize(
        self, scores: Floats, repeats: ArrayLike, rng: np.random.Generator, rounding: float
    ) -> NDArray[Any]:
        """Condense the scores of some inputs, each of which has `repeats` adjacent rows.

        `rounding` is the largest of `Scores.rounding` in these rows. The summary of a chunk is
        that of its parts, joined along the first axis.
        """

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

    entry = "tallies"
    asked = ("num_samples", "alpha", "method", "target_radius", "precision", "bound", "rule")

    def summarize(
        self, scores: Floats, repeats: ArrayLike, rng: np.random.Generator, rounding: float
    ) -> Ints:
        """One tally for each input. The engine has already made sure that rounding settles none."""
        votes = cast_votes(scores, self.model.readout, rng)
        return np.array([self.procedure.tally(votes[s], scores[s], rng) for s in slices(repeats)])

    def start(self, num_inputs: int, uniforms: Floats) -> Accumulator:
        return _Tallies(self.procedure, num_inputs, uniforms)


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


def statistic_for(model: Model, procedure: AnyProcedure) -> Statistic:
    """The statistic whose evidence the procedure judges."""
    return Votes(model, cast(Procedure, procedure))


def slices(repeats: ArrayLike) -> list[slice]:
    """The rows of each input, given how many each has."""
    ends = np.cumsum(repeats).tolist()
    return list(map(slice, [0, *ends[:-1]], ends))
