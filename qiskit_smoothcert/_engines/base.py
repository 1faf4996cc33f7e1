"""What an engine is: batches of angles go in, and class scores come out in submission order.

`select` builds an engine and `execute` drives it. An engine draws no noise, casts no vote and
computes no bound, so the guarantee does not depend on which one runs.
"""

import os
import threading
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import CancelledError
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray
from qiskit import QuantumCircuit

from .._circuits.fingerprint import Detail
from .._model.inputs import InputState
from .._model.noise import FillNormal, fill_with_numpy
from .._notes import Note
from .._numbers import Floats, Ints
from .._storage.journal import Journal
from .usage import Usage

Advance: TypeAlias = Callable[[int], None]
"""Is told how many more rows are done, which may be 0. It raises to stop the work."""


def unwatched(rows: float) -> None:
    """The `Advance` of work that nobody follows."""


@dataclass(frozen=True, eq=False)
class Batch:
    """The angles of some draws for several inputs. An input's draws are adjacent rows."""

    values: Floats
    """The noiseless parameter table, shape (inputs, len(model.columns))."""
    states: tuple[InputState, ...] | None
    """Each input's starting state, or None for the all-zero state."""
    repeats: Ints
    """How many rows each input has, at least one."""
    varying: Ints
    """The distinct columns that differ between an input's rows; there may be none. Without any,
    an exact engine gives all scores to within `TIE_TOLERANCE`, as bare bounds need."""
    offsets: Floats
    """What each row adds to those columns, shape (rows, len(varying))."""
    seed: int
    """A fresh 62-bit seed for this batch's shots."""
    name: str
    """Unique within a call, and the same when the call is repeated."""
    cotangent: Callable[[Floats, slice], Floats] | None = None
    """Asks a differentiable engine for gradients. Given the scores of some rows, and which rows
    they are, it returns the slope of a loss by each of those scores."""
    precise: bool = False
    """Whether the gradients must be in double precision, and NaN where that is not possible."""
    bare: bool = False
    """Whether no vote is cast on the scores, so that a simulator need not sample shots."""
    apart: bool = False
    """Whether an input's draws must not run at the same time, on copies of the circuit."""
    lists_outcomes: bool = False
    """Whether the answer must have the outcomes on which a user's function was called."""
    ruined: Ints | None = None
    """For observables from shots, how many shots of each row and basis are to be chosen at random
    and count as 0 for every term but the identity."""
    close_leads: tuple[float, float] = (0.0, 0.0)
    """The leads at which a vote changes, which an exact engine must resolve as it does a tie."""
    approximate: bool = False
    """Whether no claim rests on the scores, so that a simulator may give them shot noise that has
    only the right mean and covariance."""

    def rows(self) -> Floats:
        """The full parameter table, one row for each draw."""
        table = np.repeat(self.values, self.repeats, axis=0)
        table[:, self.varying] += self.offsets
        return table


class Scores(NamedTuple):
    """An engine's answer to one batch."""

    values: Floats
    """One row of class scores for each draw: probabilities, shares of shots or expectations."""
    job_ids: tuple[str, ...] = ()
    gradients: Floats | None = None
    """If the batch had a cotangent, each row's slopes of the loss by the varying columns."""
    rounding: Floats | None = None
    """For each row of values, a bound on their rounding error as a share of their scale."""
    outcomes: NDArray[np.uint8] | None = None
    """If the batch asked for them, the distinct patterns of measured bits, packed into bytes."""


class Copies(NamedTuple):
    """How many copies of the circuit the user asked for, and where they lie once that is chosen."""

    asked: int | Literal["auto"] = 1
    device: str | None = None
    layouts: tuple[tuple[int, ...], ...] = ()
    """Each copy's qubits on the device of that name."""
    stays: bool = True
    """Whether a single copy must lie where it was compiled, as a pass manager may have wanted."""


class Cost(NamedTuple):
    """What one batch takes on a device."""

    executions: int
    seconds: float


class Pace(NamedTuple):
    """How fast draws are taken in this process."""

    seconds: float | None
    """For one draw; None if only running some can tell."""
    reason: str
    """Where they run and what takes the time, to follow the words "10 draws run"."""


class Footprint(NamedTuple):
    """What a run takes up on a device, for its receipt."""

    layouts: list[list[int]]
    """The physical qubits of each copy of the circuit."""
    depth: int
    """That of the deepest circuit that is sent, without the preparation of an input state."""
    calibration: str | None
    """The time of the calibration that the backend had when it was given."""


@dataclass(frozen=True, kw_only=True)
class EngineInfo:
    """The facts that an engine declares about itself. Each field has one consequence."""

    name: str
    """The simulator, sampler or backend, as certificates record it."""
    exact: bool
    """Whether its scores are free of shot noise, so that any shots are simulated above it."""
    queued: bool
    """Whether it is, or rehearses, a device on which every round waits in a queue."""
    fast: bool
    """Whether a draw takes microseconds, so that training can afford thousands of iterations."""
    threaded: bool
    """Whether the runner should use threads, because one batch keeps only one core busy."""
    differentiable: bool
    """Whether it answers a batch's cotangent with gradients."""
    notes: tuple[Note, ...]
    """What this way of running does to a certificate's claim, in plain sentences."""
    simulated: bool = True
    """Whether it is known to be a simulator, whose work costs no money."""
    compiled_gates: tuple[str, ...] | None = None
    """The labels of the physical gates that run, if compiling put them in the model's place."""
    device_qubits: tuple[int, ...] | None = None
    """On a device, the qubit on which each of the template's qubits starts."""
    layouts: tuple[tuple[int, ...], ...] = ()
    """On a device, the qubits of each copy of the circuit, of which each draw takes one."""
    fill_normal: FillNormal = fill_with_numpy
    """Draws exactly NumPy's normal numbers; an engine that loads Numba has a faster way."""

    @property
    def copies(self) -> int:
        return len(self.layouts) or 1


class Engine(ABC):
    """The questions that every engine answers. Subclass `LocalEngine` or `RemoteEngine`."""

    info: EngineInfo

    @abstractmethod
    def settings(self) -> dict[str, Any] | None:
        """The settings that shape the scores, as plain JSON for results to show.

        They are not in `info` because hashing a device's noise model takes seconds.
        """

    def details(self, states: tuple[InputState, ...] | None) -> Iterator[Detail]:
        """All else that shapes the scores of these inputs, or a ValueError if that is unknowable.

        With the `settings`, this is the engine's part of a run's identity.
        """
        return iter(())

    @abstractmethod
    def capacity(self, states: tuple[InputState, ...] | None) -> tuple[int, int]:
        """The most rows, and the most inputs, for one batch; the same on every machine.

        It is called with all of a call's states before any work, so it is also where an engine
        refuses states that it cannot prepare.
        """

    def check_states(self, states: tuple[InputState, ...]) -> None:
        """Refuse to begin paid work on states that the device would prepare too badly."""
        return None

    def cost(self, batch: Batch) -> Cost | None:
        """The estimated QPU usage of a batch, or None if there is no device to estimate for."""
        return None

    def footprint(self) -> Footprint | None:
        """Where the circuits lie on a device, or None if there is no device."""
        return None

    def pace(self, states: tuple[InputState, ...] | None, cores: int) -> Pace | None:
        """How fast draws with noise are taken in this process; None if they run elsewhere.

        Only calls that go on to run ask, so it also refuses what can be planned but not simulated.
        """
        return None

    def sigma_limits(self, values: Floats) -> Floats | None:
        """The largest sigma that `check_noise` accepts for each row and site, if there is one."""
        return None

    def check_noise(self, values: Floats, sigma: Floats) -> None:
        """Refuse noise that could push an angle out of the range that the engine can run."""
        return None

    def has_sites_in(self, state: InputState) -> bool:
        """Whether gates prepare the state, and the model's sites move those too."""
        return False

    def preparation_with_sites(self, state: InputState) -> QuantumCircuit:
        """Those gates, with the offsets of all the model's sites."""
        raise NotImplementedError

    def bare_circuit(self) -> QuantumCircuit | None:
        """The gates between which any noise acts, if compiling put them in the model's place.

        Only bounds on the bare circuit ask. So it also refuses unless each shot is an independent
        sample of that circuit, with noise that does not depend on the angles.
        """
        return None


class LocalEngine(Engine):
    """An engine that answers in this process. It is thread-safe and can be pickled for a pool."""

    @abstractmethod
    def score(self, batch: Batch, advance: Advance = unwatched) -> Scores:
        """Run one batch. A draw with an angle that is not finite is a ValueError.

        It calls `advance` about every second, or after each draw if one takes longer.
        """


@dataclass(frozen=True, eq=False)
class PaidCall:
    """What a remote engine is told of the call that it serves."""

    journal: Journal
    part: int
    """Which of the journal's parts the engine runs."""
    usage: Usage
    check_budget: Callable[[float], float | None]
    """Raises `BudgetSpent` if a job of so many estimated seconds does not fit.

    Otherwise it gives the seconds that are left of the user's budget, if they set one.
    """
    seconds_ahead: Callable[[], tuple[float, float]]
    """The least and the most QPU seconds that the call would still use."""
    cancelled: threading.Event

    def check_cancelled(self) -> None:
        check_cancelled(self.cancelled)


def check_cancelled(cancelled: threading.Event) -> None:
    if cancelled.is_set():
        raise CancelledError("the job was cancelled")


class RemoteEngine(Engine):
    """An engine whose jobs are paid for, and outlive this process."""

    @abstractmethod
    def resumed(self, journal: Journal, part: int) -> "RemoteEngine":
        """The engine with the circuits that the run began with, if it has sent any."""

    @abstractmethod
    def has_job(self, journal: Journal, chunk: str) -> bool:
        """Whether the service may hold a job for the chunk that can still give a result."""

    @abstractmethod
    def open(
        self, call: PaidCall
    ) -> AbstractContextManager[Callable[[Iterable[Batch]], Iterator[Scores]]]:
        """Serve one call of the classifier, which calls the yielded function once for each round.

        That function gives each batch's scores in order. It reattaches to the jobs that
        the journal knows, and charges the usage before each new submission; if the budget is
        spent, it still yields every batch already submitted before it raises.
        """


def thread_count() -> int:
    if (asked := os.environ.get("NUMBA_NUM_THREADS", "")).isdigit():
        return max(1, int(asked))
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1
