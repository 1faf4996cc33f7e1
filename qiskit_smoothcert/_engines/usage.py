"""The QPU time of a run: each job's estimate, and what the service later reported of it.

The budget and the receipt are both read from one `Usage`. All of it goes into the journal, so that
it is whole when the run is resumed.
"""

from collections.abc import Sequence
from datetime import UTC, datetime
from typing import NamedTuple, TypeAlias

from .._storage.journal import Journal
from .._storage.schemas import ChargeLine, JobReport, UsageLine

PricedJob: TypeAlias = tuple[float, JobReport]
"""A job's estimate and its report."""

SLACK = 1.25
"""A device may be this many times slower than expected before a budget costs a call its results."""


class BudgetSpent(RuntimeError):
    """The next job would pass the budget and was not submitted, or was stopped at the budget."""

    remedy = "a larger budget"


class AllowanceSpent(BudgetSpent):
    """The next job would pass the limit of the user's instance, where it may be cut off."""

    remedy = "more time on the instance"


class Attempt(NamedTuple):
    """Names a job before it has an id: its chunk, and how many jobs of that chunk were lost."""

    chunk: str
    number: int = 0


def timestamp(time: datetime) -> str:
    """In ISO 8601, in UTC and to the second, so that times sort as text."""
    return time.astimezone(UTC).isoformat(timespec="seconds")


def _measured_seconds(report: JobReport) -> float | None:
    return report.inferred_seconds if report.seconds is None else report.seconds


class Usage:
    """An attempt is charged once, however often the call is repeated."""

    def __init__(self, journal: Journal | None = None, earlier: Sequence[PricedJob] = ()) -> None:
        """The `earlier` jobs are those of the same call that other journals keep."""
        self._journal, self._earlier = journal, tuple(earlier)
        self.estimates: dict[Attempt, float] = {}
        self.reports: dict[Attempt, JobReport] = {}
        self.limits: dict[Attempt, int | None] = {}
        """The share of the budget with which each job was sent."""
        self._charged_at: dict[Attempt, str | None] = {}
        if journal is None:
            return
        for charge in journal.lines(ChargeLine):
            attempt = Attempt(charge.name, charge.attempt)
            self.estimates[attempt] = charge.seconds
            self.limits[attempt] = charge.limit
            self._charged_at[attempt] = charge.time
        for usage in journal.lines(UsageLine):
            self.reports[Attempt(usage.name, usage.attempt)] = usage.job

    def charge(self, attempt: Attempt, seconds: float, limit: int | None = None) -> None:
        if attempt in self.estimates:
            return
        now = timestamp(datetime.now(UTC))
        if self._journal is not None:
            chunk, number = attempt
            line = ChargeLine(name=chunk, attempt=number, seconds=seconds, time=now, limit=limit)
            self._journal.append(line)
        self.estimates[attempt] = seconds
        self.limits[attempt] = limit
        self._charged_at[attempt] = now

    def add(self, seconds: float) -> None:
        """Charge a job that will be neither reported nor resumed. All such share one entry."""
        together = Attempt("")
        self.charge(together, 0.0)
        self.estimates[together] += seconds

    def report(self, attempt: Attempt, report: JobReport) -> None:
        """Record a job's report, in place of any earlier one."""
        if self._journal is not None and report != self.reports.get(attempt):
            self._journal.append(UsageLine(name=attempt.chunk, attempt=attempt.number, job=report))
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

    def jobs(self) -> list[PricedJob]:
        """The estimate and the report of each job, but for those that never started."""
        unknown = JobReport(completed=False, final=False)
        jobs = (
            (seconds, self.reports.get(attempt, unknown))
            for attempt, seconds in self.estimates.items()
        )
        return [(seconds, report) for seconds, report in (*self._earlier, *jobs) if report.ran]

    @property
    def estimated(self) -> float:
        return sum(seconds for seconds, _ in self.jobs())

    @property
    def peak_spent(self) -> float:
        """What `spent` would be if no report had brought it down."""
        reported = {attempt: _measured_seconds(r) or 0.0 for attempt, r in self.reports.items()}
        peaks = (max(self.estimates[each], reported.get(each, 0.0)) for each in self.estimates)
        return max(self.spent, sum(peaks))

    @property
    def overrun(self) -> float:
        """The factor, at least 1, by which jobs have outlasted their estimates."""
        estimated = reported = 0.0
        for estimate, report in self.jobs():
            seconds = _measured_seconds(report)
            # A job that broke off early says nothing of how long it would have taken.
            if seconds is not None and (report.completed or seconds > estimate):
                estimated += estimate
                reported += seconds
        return max(1.0, reported / estimated) if estimated else 1.0

    @property
    def units_a_second(self) -> float | None:
        """The resource units that completed jobs have cost for each second of their estimates."""
        priced = [(s, job.units) for s, job in self.jobs() if job.completed and job.units]
        estimated = sum(seconds for seconds, _ in priced)
        return sum(units for _, units in priced) / estimated if estimated else None

    def is_measured(self, attempt: Attempt) -> bool:
        """Whether the service has told how long the job took."""
        return attempt in self.reports and _measured_seconds(self.reports[attempt]) is not None

    @property
    def spent(self) -> float:
        """The reported seconds, with the best guess for each job that has none."""
        overrun = self.overrun
        return sum(
            overrun * estimate if (seconds := _measured_seconds(report)) is None else seconds
            for estimate, report in self.jobs()
        )
