"""The QPU time of a run: each job's estimate, and what the service later reported of it.

`Run` has one `Usage`, from which the budget and the receipt are both read. All of it goes into the
journal, so that it is whole when the run is resumed.
"""

from collections import Counter
from dataclasses import asdict, dataclass
from datetime import UTC, datetime
from typing import NamedTuple

from .._storage.journal import Journal


class Attempt(NamedTuple):
    """Names a job before it has an id: its chunk, and how many jobs of that chunk were lost."""

    chunk: str
    number: int = 0


@dataclass(frozen=True, kw_only=True)
class JobReport:
    """What is known of a job that has ended. Its times are from `timestamp`."""

    completed: bool
    ran: bool = True
    """False for a job that ended in the queue, which costs nothing."""
    seconds: float | None = None
    """The usage that the service reported, if it has."""
    final: bool = True
    """False while the service is still working out the usage."""
    started: str | None = None
    finished: str | None = None
    calibration: str | None = None
    """When the calibration that the job ran under was last updated."""


def timestamp(time: datetime) -> str:
    """In ISO 8601, in UTC and to the second, so that times sort as text."""
    return time.astimezone(UTC).isoformat(timespec="seconds")


class Usage:
    """An attempt is charged once, however often the call is repeated."""

    def __init__(self, journal: Journal | None = None) -> None:
        self._journal = journal
        self.estimates: dict[Attempt, float] = {}
        self.reports: dict[Attempt, JobReport] = {}
        self._charged_at: dict[Attempt, str | None] = {}
        if journal is None:
            return
        # The charges of a version 1 journal have neither a number nor a time.
        seen = Counter[str]()
        for record in journal.records("charge"):
            attempt = Attempt(chunk := record["chunk"], record.get("attempt", seen[chunk]))
            seen[chunk] += 1
            self.estimates[attempt] = record["seconds"]
            self._charged_at[attempt] = record.get("time")
        for record in journal.records("usage"):
            self.reports[Attempt(record["chunk"], record["attempt"])] = JobReport(**record["job"])

    def charge(self, attempt: Attempt, seconds: float) -> None:
        if attempt in self.estimates:
            return
        now = timestamp(datetime.now(UTC))
        if self._journal is not None:
            fields = {"attempt": attempt.number, "seconds": seconds, "time": now}
            self._journal.append("charge", attempt.chunk, **fields)
        self.estimates[attempt], self._charged_at[attempt] = seconds, now

    def add(self, seconds: float) -> None:
        """Charge a job that will be neither reported nor resumed. All such share one entry."""
        self.charge(together := Attempt(""), 0.0)
        self.estimates[together] += seconds

    def report(self, attempt: Attempt, report: JobReport) -> None:
        """Record a job's report, in place of any earlier one."""
        if self._journal is not None and report != self.reports.get(attempt):
            self._journal.append("usage", attempt.chunk, attempt=attempt.number, job=asdict(report))
        self.reports[attempt] = report

    def end_local_jobs(self, calibration: str | None) -> None:
        """Time the jobs of a sampler in this process, on which no service reports."""
        now = timestamp(datetime.now(UTC))
        for attempt, started in self._charged_at.items():
            if attempt not in self.reports:
                report = JobReport(
                    completed=True, started=started, finished=now, calibration=calibration
                )
                self.report(attempt, report)

    def jobs(self) -> list[tuple[float, JobReport]]:
        """The estimate and the report of each job, but for those that never started."""
        unknown = JobReport(completed=False, final=False)
        jobs = ((seconds, self.reports.get(a, unknown)) for a, seconds in self.estimates.items())
        return [(seconds, report) for seconds, report in jobs if report.ran]

    @property
    def estimated(self) -> float:
        return sum(seconds for seconds, _ in self.jobs())

    @property
    def most_ever_spent(self) -> float:
        """What `spent` would be if no report had brought it down."""
        reported = {a: report.seconds or 0.0 for a, report in self.reports.items()}
        return max(self.spent, sum(max(s, reported.get(a, 0.0)) for a, s in self.estimates.items()))

    @property
    def overrun(self) -> float:
        """The factor, at least 1, by which completed jobs have outlasted their estimates."""
        known = [(s, r.seconds) for s, r in self.jobs() if r.completed and r.seconds is not None]
        return max(1.0, sum(r for _, r in known) / sum(s for s, _ in known)) if known else 1.0

    @property
    def spent(self) -> float:
        """The reported seconds, with the best guess for each job that has none."""
        overrun = self.overrun
        return sum(overrun * s if r.seconds is None else r.seconds for s, r in self.jobs())
