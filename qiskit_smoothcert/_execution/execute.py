"""The context of one call that draws: its seed, identity, journal, budget and cancellation.

Certifying, predicting and fitting each make one `Run` and hand it to the engine. A run that goes
on from a journal or a checkpoint must have the identity that is recorded there, so that votes or
losses from two different experiments are never mixed.
"""

import math
import secrets
import tempfile
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import CancelledError
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from .._engines.usage import Attempt, Usage
from .._numbers import resolve_seed
from .._storage.files import FilePath
from .._storage.journal import Journal
from .streams import Seed


class BudgetSpent(RuntimeError):
    """The next job would pass the budget. Nothing of that job was submitted."""

    remedy = "a larger budget"


class AllowanceSpent(BudgetSpent):
    """The next job would pass the limit of the user's instance, where it would be cut off."""

    remedy = "more time on the instance"


@dataclass(eq=False)
class Run:
    """What steers one call, from the checks before its first draw until its journal is closed."""

    seed: Seed
    budget: float | None = None
    """The most QPU seconds that the run may use: as reported, or until then as estimated."""
    save_classifier: Callable[[Path], None] | None = None
    """Given for a classifier that building it again might not give back, as after compiling."""
    cancelled: threading.Event = field(default_factory=threading.Event)
    journal: Journal | None = None
    usage: Usage = field(default_factory=Usage)
    spent_before: float = 0.0
    """The QPU seconds that a checkpoint has recorded, as far as `usage` does not have them."""
    still_to_send: Callable[[], tuple[float, float]] = lambda: (0.0, 0.0)
    """The least and the most estimated QPU seconds of the jobs that the call has yet to send."""
    shortfall: BudgetSpent | None = None
    """What ended the run early, if it ran out of QPU time."""
    run_id: str = field(default_factory=lambda: secrets.token_hex(8))
    """Names this run in job tags; a resumed run keeps it."""
    temporary: bool = False
    """Whether the journal is one that the user did not ask for, to be deleted after success."""
    part: str = ""
    """If the call runs several models in turn, the prefix of the current one's records."""

    def adopt_seed(self, recorded: dict[str, Any]) -> None:
        """Go on with the seed in a recorded identity, unless the user chose one."""
        if not self.seed.given:
            self.seed = Seed(resolve_seed(recorded.get("seed", self.seed.value)), given=False)

    def open_journal(
        self,
        path: FilePath | None,
        identity: Callable[[dict[str, Any]], dict[str, Any]],
        *,
        durable: bool,
    ) -> None:
        """Start a journal, or resume it if it is of this very run. None makes a temporary one.

        `identity` is given what the journal has recorded, if anything, and describes this run.
        """
        self.temporary = path is None
        path = (
            Path(tempfile.gettempdir(), f"smoothcert-{self.run_id}.journal")
            if path is None
            else path
        )
        self.journal = journal = Journal(path, durable=durable)
        try:
            self.adopt_seed(recorded := journal.header["settings"] if journal.header else {})
            with resuming(journal.path, recorded, current := identity(recorded)):
                journal.begin(current)
        except BaseException:
            journal.close()
            raise
        self.run_id = journal.run_id
        self.usage = Usage(journal)
        self.spent_before = max(0.0, self.spent_before - self.usage.most_ever_spent)

    def keep_classifier(self, beside: FilePath) -> None:
        """Save the classifier next to a new journal or checkpoint, if resuming may need it."""
        if self.save_classifier is not None:
            self.save_classifier(_classifier_beside(beside))

    def close(self, *, finished: bool) -> bool:
        """Release the journal, and tell whether it remains for the user to resume from."""
        if self.journal is None:
            return False
        self.journal.close()
        if needless := self.temporary and (finished or not self.journal.records("charge")):
            self.journal.path.unlink()
            _classifier_beside(self.journal.path).unlink(missing_ok=True)
        return not needless

    @contextmanager
    def closed_on_error(self) -> Iterator[None]:
        """For a step between opening the journal and drawing, which must not leave it locked."""
        try:
            yield
        except BaseException:
            self.close(finished=False)
            raise

    def check_cancelled(self) -> None:
        if self.cancelled.is_set():
            raise CancelledError("the job was cancelled")

    @property
    def spent(self) -> float:
        """The QPU seconds so far, those before a restart included."""
        return self.spent_before + self.usage.spent

    def expect(self, seconds: float) -> None:
        """Note the estimate of a call that sends all its jobs, whatever they show."""
        self.still_to_send = lambda: (left := seconds - self.usage.estimated, left)

    def seconds_ahead(self) -> tuple[float, float]:
        """The least and the most QPU seconds that the call would still use, within its budget."""
        room = math.inf if self.budget is None else self.budget - self.spent
        least, most = (min(self.usage.overrun * each, room) for each in self.still_to_send())
        return least, most

    def check_budget(self, estimate: float) -> None:
        if self.budget is None:
            return
        spent, needed = self.spent, self.usage.overrun * estimate
        # A plan adds up the same estimates in another order, and its total must be enough.
        if spent + needed > self.budget * (1 + 1e-9):
            raise BudgetSpent(
                f"the budget of {self.budget:g} QPU seconds is spent: {spent:.1f} s are used "
                f"and the next job needs {needed:.1f} s"
            )

    def spend(self, chunk: str, estimate: float) -> None:
        """Charge a chunk that is about to run in this process, or raise `BudgetSpent`."""
        if self.journal is None:
            self.check_budget(estimate)
            self.usage.add(estimate)
        elif (attempt := Attempt(chunk)) not in self.usage.estimates:
            self.check_budget(estimate)
            self.usage.charge(attempt, estimate)


def _classifier_beside(path: FilePath) -> Path:
    return Path(f"{path}.classifier.json")


@contextmanager
def resuming(path: FilePath, recorded: dict[str, Any], current: dict[str, Any]) -> Iterator[None]:
    """If `path` is refused for its `recorded` identity, say how to get that classifier back."""
    try:
        yield
    except ValueError as error:
        # Without a sampler, an earlier release may have chosen Aer where this one does not.
        if (recorded.get("engine"), current.get("engine")) == (
            "aer_simulator",
            "built-in simulator",
        ):
            error.add_note("To go on where it began, use clf.with_options(sampler=AerSimulator())")
        if (kept := _classifier_beside(path)).exists():
            error.add_note(
                "If the circuit was compiled differently this time, or a head rounds differently, "
                f"repeat the call on SmoothedClassifier.load({str(kept)!r}, sampler=...)"
            )
        raise
