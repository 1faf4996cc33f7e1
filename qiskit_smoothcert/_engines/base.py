"""The engine protocol: batches of angles in, class scores out, in submission order."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import NamedTuple, Protocol, TypeAlias, runtime_checkable

import numpy as np

from .._arrays import Floats, Ints
from .._model.inputs import InputState
from .._run.context import Run


@dataclass(frozen=True, eq=False)
class Batch:
    """Draws for several inputs. Each draw is one row; an input's rows are adjacent."""

    values: Floats
    """The noiseless parameter table, shape (inputs, len(model.columns))."""
    states: tuple[InputState, ...] | None
    """Each input's starting state, or None for the all-zero state."""
    repeats: Ints
    """How many rows each input has, at least one."""
    varying: Ints
    """The distinct columns that differ between an input's rows; there may be none."""
    offsets: Floats
    """What each row adds to those columns, shape (rows, len(varying))."""
    seed: int
    """A fresh 62-bit seed for this batch's shots."""
    name: str
    """Unique within a call, and the same when the call is repeated."""

    def rows(self) -> Floats:
        """The full parameter table, one row for each draw."""
        table = np.repeat(self.values, self.repeats, axis=0)
        table[:, self.varying] += self.offsets
        return table


class Scores(NamedTuple):
    """One row of class scores for each draw: probabilities, shares of shots or expectations."""

    values: Floats
    job_ids: tuple[str, ...] = ()


class Cost(NamedTuple):
    """What one batch takes on a device."""

    executions: int
    seconds: float


class BaseEngine(Protocol):
    """What all engines tell about themselves."""

    name: str
    """The simulator, sampler or backend, as certificates record it."""
    exact: bool
    """Whether scores are exact; if not, each row's come from the shots it was built with."""
    queued: bool
    """Whether it is, or rehearses, a device on which every round waits in a queue."""

    def capacity(self, states: tuple[InputState, ...] | None) -> tuple[int, int]:
        """The most rows, and the most inputs, for one batch; the same on every machine.

        It is called with all of a call's states before any work, so it is also where an engine
        refuses, or warns about, states that it cannot prepare.
        """

    def cost(self, batch: Batch) -> Cost | None:
        """The estimated QPU usage of a batch, or None if there is no device to estimate for."""


@runtime_checkable
class LocalEngine(BaseEngine, Protocol):
    """An engine that answers in this process. It is thread-safe and can be pickled for a pool."""

    def score(self, batch: Batch) -> Scores:
        """Run one batch. A draw with an angle that is not finite is a ValueError."""


class RemoteEngine(BaseEngine, Protocol):
    """An engine whose jobs are paid for, and outlive this process."""

    def open(
        self, control: Run
    ) -> AbstractContextManager[Callable[[Iterable[Batch]], Iterator[Scores]]]:
        """Serve one call of the classifier, which runs the yielded function once for each round.

        That function gives each batch's scores in order. It reattaches to the jobs that
        `control.journal` knows, and calls `control.spend` before each new submission; if the
        budget is spent, it still yields every batch already submitted before it raises.
        """


Engine: TypeAlias = LocalEngine | RemoteEngine
