"""What a method tells `execute` about its work, and what it gets to do that work with.

A *chunk* says which draws are wanted, and its *batch* holds their angles. A *round* is the chunks
that can run before any of their results is known.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Generic, NamedTuple, Protocol, TypeAlias, TypeVar

from .._engines.base import Batch, Scores
from .._engines.select import Runner
from .._engines.usage import BudgetSpent
from .._model.inputs import InputState
from .._notes import Note
from .._numbers import Floats
from .._storage.journal import Journal
from .._storage.migrations import Caller
from .._storage.schemas import JournalPart
from .progress import Progress

AnyChunk = TypeVar("AnyChunk", contravariant=True)
Result = TypeVar("Result", covariant=True)

RunRound: TypeAlias = Callable[[Iterable[Any]], Iterator[tuple[Any, tuple[str, ...]]]]
"""Runs chunks, and gives what the `Work` made of each, with its jobs' ids, in the chunks' order."""


class Work(Protocol[AnyChunk, Result]):
    """The part of a task that a pool's workers receive once, before its chunks.

    Its methods are pure functions of their arguments, so it does not matter who runs them.
    """

    def batch(self, chunk: AnyChunk) -> Batch:
        """Draw the chunk's angles."""

    def outline(self, chunk: AnyChunk) -> Batch:
        """Enough of the chunk's batch to price it, which need not have the angles."""

    def reduce(self, chunk: AnyChunk, scores: Scores) -> Result:
        """Condense the scores; those of an exact engine have no shot noise yet."""


class Round(NamedTuple):
    """A round as it is priced."""

    draws: int
    outlines: Callable[[], Iterator[Batch]]
    times: int = 1
    certain: bool = True
    """Whether it runs whatever the earlier ones show."""


@dataclass(eq=False)
class Session:
    """An open engine, which `Task.perform` is given."""

    run: RunRound
    progress: Progress
    journal: Journal | None
    spent: Callable[[], float]
    """The QPU seconds of the call so far, those before a restart included."""
    job_ids: dict[str, None] = field(default_factory=dict)
    """The jobs whose results the task has used, as an ordered set."""
    chunks: list[Any] = field(default_factory=list)
    """On a paid service, the chunks whose results the task has used."""
    shortfall: BudgetSpent | None = None
    """The task sets it if it has ended early for lack of QPU time."""


class Task(ABC, Generic[Result]):
    """The work of one model in a call. Its constructor refuses bad arguments, and runs nothing."""

    runner: Runner
    states: tuple[InputState, ...] | None
    work: Work[Any, Any]
    title: str
    """Names its progress bar."""
    advice: str
    """What a user can do about a long call, as a clause."""
    steps: int | None = None
    """What its progress bar counts up to, if that does not count draws."""
    cost_of_a_draw = 1.0
    """In units of the time that the engine takes for a plain one."""
    noisy = True
    """Whether its angles have noise, and so cannot make a Clifford circuit."""

    @abstractmethod
    def angles(self) -> Iterator[tuple[Floats, Floats]]:
        """Rows of parameter values with their sigma, which the engine must be able to run."""

    @abstractmethod
    def rounds(self) -> list[Round]:
        """All that it has yet to run, if nothing stops it early."""

    def indispensable(self) -> Iterable[Batch]:
        """The batches without which it has nothing to return."""
        return (batch for each in self.rounds() for batch in each.outlines())

    def outlook(self) -> tuple[int, int]:
        """How many more draws it is certain to take, and how many it may take."""
        rounds = self.rounds()
        certain = sum(each.draws * each.times for each in rounds if each.certain)
        return certain, sum(each.draws * each.times for each in rounds)

    def notes(self) -> tuple[Note, ...]:
        """What this way of running does to the claim of its results."""
        return self.runner.engine.info.notes

    @abstractmethod
    def perform(self, session: Session) -> Result:
        """Run the rounds, on any thread."""


class ResumableTask(Task[Result]):
    """A task that can keep a journal. Every task that can run on a paid service is one."""

    keyword = "journal"
    """The argument with which the user names its file."""
    is_about_its_qubits = True
    """Whether its result holds only for the qubits that it ran on."""
    spent_before = 0.0
    """The QPU seconds that a file of its own has recorded."""

    @abstractmethod
    def rebind(self, runner: Runner, seed: int) -> None:
        """Take the engine and the seed of the run that is being resumed."""

    @abstractmethod
    def caller(self) -> Caller:
        """Its identity, which a journal must have too."""

    def journal_part(self) -> JournalPart:
        """What a new journal's header says of it."""
        return JournalPart(identity=self.caller().identity.recorded())

    def journal_beside(self, path: Path) -> Path:
        """Where a paid run's journal lies, given the file that the user names."""
        return path

    def keep_at(self, path: Path) -> None:
        """Begin to keep any file of its own."""

    @abstractmethod
    def attach(self, journal: Journal, part: int) -> None:
        """Take over what the journal has recorded under this part's number."""

    @abstractmethod
    def consequence_of_shortfall(self) -> str | None:
        """What to tell the user after a spent budget; None if it has nothing to return."""
