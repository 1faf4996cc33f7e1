"""What steers one call while it runs: cancellation, the journal and the budget.

The classifier that is saved beside a journal or a checkpoint, if compiling may change it.
"""

import secrets
import threading
from collections.abc import Iterator
from concurrent.futures import CancelledError
from contextlib import contextmanager
from pathlib import Path

from .._documents import FilePath
from .journal import Journal


class BudgetSpent(RuntimeError):
    """The next job would pass the budget. Nothing of that job was submitted."""


class Run:
    """One call's cancellation flag, journal and budget in QPU seconds."""

    def __init__(
        self,
        *,
        journal: Journal | None = None,
        budget: float | None = None,
        cancelled: threading.Event | None = None,
    ) -> None:
        self.journal = journal
        self.budget = budget
        self.cancelled = cancelled or threading.Event()
        self.run_id = secrets.token_hex(8) if journal is None else journal.run_id
        """Names this run in job tags; a resumed run keeps it."""
        charges = [] if journal is None else journal.records("charge")
        self.spent = float(sum(record["seconds"] for record in charges))
        """Estimated QPU seconds so far, those before a restart included."""

    def check_cancelled(self) -> None:
        if self.cancelled.is_set():
            raise CancelledError("the job was cancelled")

    def check_budget(self, seconds: float) -> None:
        if self.budget is not None and self.spent + seconds > self.budget:
            raise BudgetSpent(
                f"the budget of {self.budget:g} QPU seconds is spent: {self.spent:.1f} s are used "
                f"and the next job needs {seconds:.1f} s"
            )

    def spend(self, chunk: str, seconds: float) -> None:
        """Charge a job that is about to be submitted, or raise `BudgetSpent`."""
        self.check_budget(seconds)
        self.spent += seconds
        if self.journal is not None:
            self.journal.append("charge", chunk, seconds=seconds)


def classifier_beside(path: FilePath) -> Path:
    return Path(f"{path}.classifier.json")


@contextmanager
def offering_kept_classifier(path: FilePath) -> Iterator[None]:
    """If resuming from `path` is refused, point to the classifier that is kept beside it."""
    try:
        yield
    except ValueError as error:
        if (kept := classifier_beside(path)).exists():
            error.add_note(
                "If the circuit was compiled differently this time, repeat the call on "
                f"SmoothedClassifier.load({str(kept)!r}, sampler=...)"
            )
        raise
