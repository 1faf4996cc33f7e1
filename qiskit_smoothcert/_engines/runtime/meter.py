"""Reads what the service has billed and what it still allows, so that a run stays within both.

`Jobs` asks before each submission, and hands over each job that has ended. These readings are
extras: a service that does not give them must never cost a result or stop a run.
"""

import logging
from collections.abc import Callable
from concurrent.futures import CancelledError
from datetime import datetime
from typing import Any, TypeVar

from ..._notes import warn
from ..._storage.schemas import JobReport
from ..base import PaidCall
from ..usage import AllowanceSpent, Attempt, timestamp
from .client import (
    CANCEL_DEADLINE,
    ServiceClient,
    is_transient,
    pause,
    query,
    with_deadline,
)
from .job_log import JobLog

Answer = TypeVar("Answer")
_log = logging.getLogger(__name__)

USAGE_PAUSES: tuple[float, ...] = (1, 2, 4)
"""How long a finished run waits for usage that the service is still working out."""
_RECENT_JOBS = 8


class Meter:
    """The usage of one call's jobs, and of those that earlier calls left without a report."""

    def __init__(self, service: ServiceClient, job_log: JobLog, call: PaidCall) -> None:
        self._service, self._call, self._usage = service, call, call.usage
        self._attempts = job_log.attempts()
        self._from_earlier_calls = [i for i in self._attempts if not self._is_final(i)]
        self._unreported: dict[str, Any] = {}
        self._call_checked, self._reachable = False, True

    def watch(self, job_id: str, attempt: Attempt) -> None:
        self._attempts[job_id] = attempt
        if job_id in self._from_earlier_calls:
            self._from_earlier_calls.remove(job_id)

    def admit(self, attempt: Attempt, seconds: float, in_flight: list[str]) -> None:
        """Refuse a job that the budget or the instance cannot pay for, after those in flight."""
        self._catch_up(list(self._unreported)[-_RECENT_JOBS:])
        if attempt not in self._usage.estimates:
            self._call.check_budget(seconds)
        if (allowance := self._optional(self._service.allowance)) is None:
            return
        if not self._call_checked:
            self._call_checked = True
            self._check_call(allowance)
        ahead = sum(self._usage.estimates[self._attempts[job_id]] for job_id in in_flight)
        needed = self._usage.overrun * (ahead + seconds)
        if needed > allowance:
            raise AllowanceSpent(
                f"the instance has {allowance:,.1f} s left and the next job needs "
                f"{needed:,.1f} QPU seconds"
            )

    def read(self, job: Any, *, insist: bool = False) -> JobReport | None:
        """Record the report of a job that has ended, if the service gives one.

        To `insist` is to wait out a lost connection, when what comes next depends on the report.
        """
        job_id = job.job_id()
        known = self._usage.reports.get(attempt := self._attempts[job_id])
        if known is not None and known.final:
            return known
        self._unreported[job_id] = job
        if (report := self._optional(lambda: _report(job), insist=insist)) is None:
            return None
        calibration = known.calibration if known else None
        if report.completed and (started := report.started) and not calibration:
            calibration = self._optional(lambda: self._service.calibration_at(started))
        report = report.replace(calibration=calibration)
        self._usage.report(attempt, report)
        if report.final:
            del self._unreported[job_id]
        return report

    def finish(self) -> None:
        """Complete the reports, as far as a few seconds allow."""
        self._catch_up(list(self._unreported))
        for seconds in USAGE_PAUSES:
            if pending := [i for i in self._unreported if self._attempts[i] in self._usage.reports]:
                pause(seconds, self._call)
                self._catch_up(pending)

    def _check_call(self, allowance: float) -> None:
        """Before its first job is sent, compare all that the call has yet to send."""
        least, most = self._call.seconds_ahead()
        left = f"{allowance:,.1f} s left"
        if least > allowance:
            raise RuntimeError(
                f"the call needs about {least:,.1f} QPU seconds, but the instance has {left}, so "
                "nothing more was submitted; ask for fewer draws or shots, give the instance more "
                "time, or give certify or fit a budget= within that to run a part now"
            )
        if most > allowance:
            warn(
                f"the call may need up to {most:,.1f} QPU seconds, but the instance has {left}, "
                "and it stops there; pass budget= to set a limit of your own"
            )

    def _catch_up(self, job_ids: list[str]) -> None:
        self._reachable = True
        while self._reachable and self._from_earlier_calls:
            if (job := self._ended(self._from_earlier_calls.pop())) is not None:
                self.read(job)
        for job_id in job_ids:
            if self._reachable:
                self.read(self._unreported[job_id])

    def _ended(self, job_id: str) -> Any:
        job = self._optional(lambda: self._service.job(job_id))
        return job if job is not None and self._optional(job.in_final_state) else None

    def _is_final(self, job_id: str) -> bool:
        report = self._usage.reports.get(self._attempts[job_id])
        return report is not None and report.final

    def _optional(self, request: Callable[[], Answer], *, insist: bool = False) -> Answer | None:
        try:
            if insist:
                return query(request, "read a job's usage", self._call)
            return with_deadline(CANCEL_DEADLINE, request, self._call)
        except CancelledError:
            raise
        except Exception as error:
            _log.info("Could not read the service's account of the run (%r)", error)
            self._reachable = not is_transient(error)
            return None


def _report(job: Any) -> JobReport:
    """`job.usage()` would give 0 both for a job that cost nothing and for one not yet billed."""
    completed, metrics = job.done(), job.metrics()
    usage, times = metrics.get("usage") or {}, metrics.get("timestamps") or {}
    seconds = usage.get("qpu_charge_time_seconds")
    started, finished = (
        timestamp(datetime.fromisoformat(times[name])) if times.get(name) else None
        for name in ("running", "finished")
    )
    if times and not (completed or started or seconds):
        return JobReport(completed=False, ran=False, seconds=0.0)
    final = usage.get("status", "pending") != "pending"
    return JobReport(
        completed=completed,
        seconds=float(seconds) if final and seconds is not None else None,
        final=final,
        started=started,
        finished=finished,
    )
