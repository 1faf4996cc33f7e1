"""Reads what the service has billed and what it still allows, so that a run stays within both.

`Jobs` asks before each submission, and hands over each job that has ended. These readings are
extras: a service that does not give them must never cost a result or stop a run.
"""

import logging
import math
from collections.abc import Callable
from concurrent.futures import CancelledError
from datetime import datetime
from typing import Any, NamedTuple, TypeVar, cast

from ..._notes import warn
from ..._storage.schemas import JobReport
from ..base import PaidCall
from ..device.target import SECONDS_PER_JOB
from ..usage import SLACK, AllowanceSpent, Attempt, BudgetSpent, timestamp
from .client import (
    CANCEL_DEADLINE,
    JOBS_IN_FLIGHT,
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
_SECONDS, _UNITS = "QPU seconds", "resource units"
_HEADROOM = 3
"""Jobs share a budget only if each may take so many times as long as expected."""


class _Left(NamedTuple):
    """What an instance has left, in a unit whose relation to our estimates is known."""

    amount: float
    rate: float
    """The cost of each second of an estimate."""
    unit: str

    def __str__(self) -> str:
        if self.unit == _SECONDS:
            return f"{self.amount:,.1f} s left"
        return f"{self.state(self.amount)} left"

    def state(self, amount: float) -> str:
        digits = 1 if self.unit == _SECONDS else 3
        return f"{amount:,.{digits}f} {self.unit}"


class Meter:
    """The usage of one call's jobs, and of those that earlier calls left without a report."""

    def __init__(self, service: ServiceClient, job_log: JobLog, call: PaidCall) -> None:
        self._service, self._call, self._usage = service, call, call.usage
        self._attempts = job_log.attempts()
        self._from_earlier_calls = [i for i in self._attempts if not self._is_final(i)]
        self._unreported: dict[str, Any] = {}
        self._left_in_queue: set[str] = set()
        """The jobs of earlier calls that had not ended when this one began."""
        self._session_spans: dict[str, tuple[float, float]] = {}
        """For each Session, the stretch of time that is counted in the reports."""
        self._call_checked, self._reachable, self._warned = False, True, False

    def watch(self, job_id: str, attempt: Attempt) -> None:
        self._attempts[job_id] = attempt
        if job_id in self._from_earlier_calls:
            self._from_earlier_calls.remove(job_id)

    def admit(
        self, attempt: Attempt, seconds: float, in_flight: list[str], *, expired: bool
    ) -> int | None:
        """Refuse a job that the budget or the instance cannot pay for, after those in flight.

        It gives the job's share of the user's budget. A job is also refused if it is safer to send
        once one in flight has been billed, unless it replaces one that `expired` and so is due.
        """
        self._catch_up(list(self._unreported)[-_RECENT_JOBS:])
        limit, may_wait = self._usage.limits.get(attempt), bool(in_flight) and not expired
        if attempt not in self._usage.estimates and self._call.check_budget(seconds) is not None:
            if expired:  # It takes over the share that was not used.
                limit = self._usage.limits.get(attempt._replace(number=attempt.number - 1))
            limit = limit or self._share_budget(seconds, in_flight, may_wait)
        self._check_allowance(seconds, in_flight, may_wait)
        return limit

    def shortfall(self, job: Any, fate: str) -> BudgetSpent | None:
        """The limit that stopped a job, if its share of the budget or the instance's did."""
        attempt = self._attempts[job.job_id()]
        limit, report = self._usage.limits.get(attempt), self._usage.reports.get(attempt)
        allowance = self._optional(self._service.allowance)
        if allowance is not None and 0 in allowance:
            return AllowanceSpent(f"the job {job.job_id()} {fate}, as the instance is at its limit")
        if limit is None or limit >= self._service.longest_job or (report and not report.ran):
            return None
        return BudgetSpent(
            f"the job {job.job_id()} {fate} without a result at {limit} s, which is what the "
            f"budget left for it; its estimate was {self._usage.estimates[attempt]:.1f} s"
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
        self._left_in_queue.discard(job_id)
        if (report := self._optional(lambda: self._report(job), insist=insist)) is None:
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

    def _share_budget(self, seconds: float, in_flight: list[str], may_wait: bool) -> int:
        """The shares of unfinished jobs never add up to more than is left, but for rounding.

        A job that is cut off is lost whole. So it goes alone, with all that is left, while no
        bill has tested the estimates, and whenever there is too little to give several headroom.
        Only such a job may take more than is left, if that is less than its `SLACK`.
        """
        self._await_bills()
        usage, overrun = self._usage, self._usage.overrun
        needed, room = overrun * seconds, cast(float, self._call.check_budget(seconds))
        # A Session also bills the wait for each job, which no limit on the job cuts off.
        session = self._service.users_session_id
        idle = self._optional(lambda: self._service.idle_limit(session)) or 0.0
        for job_id in {*in_flight, *self._left_in_queue}:
            attempt = self._attempts[job_id]
            if attempt not in usage.reports and (limit := usage.limits.get(attempt)) is not None:
                room -= max(0.0, limit + idle - overrun * usage.estimates[attempt])
        is_tested = any(r.completed and usage.is_measured(a) for a, r in usage.reports.items())
        slots = JOBS_IN_FLIGHT - len(in_flight) if self._service.several_jobs and is_tested else 1
        shares = min(slots, int(room / (_HEADROOM * needed + idle)))
        if shares > 1 or (shares == 1 and in_flight):
            return math.floor(room / shares - idle)
        if may_wait or math.ceil(room) < needed:
            raise BudgetSpent("the budget is held by jobs that are still in the queue")
        return math.ceil(max(room, SLACK * needed))  # The service takes whole seconds.

    def _await_bills(self) -> None:
        """Until the jobs that have ended are billed, what is left of a budget is a guess."""
        if self._unreported and not self._warned:
            self.finish()
        ended = {*self._usage.reports, *(self._attempts[job_id] for job_id in self._unreported)}
        if not self._warned and not all(map(self._usage.is_measured, ended)):
            self._warned = True
            warn(
                "the service has not told how many seconds a job took, so the budget rests on "
                "estimates and may be passed; for a firm limit, set a cost limit on the instance"
            )

    def _check_allowance(self, seconds: float, in_flight: list[str], may_wait: bool) -> None:
        """Resource units have no fixed rate to seconds, so the run's own bills give the rate."""
        if (allowance := self._optional(self._service.allowance)) is None:
            return
        known, rate = [], self._usage.units_a_second
        if allowance.seconds is not None:
            known.append(_Left(allowance.seconds, self._usage.overrun, _SECONDS))
        if allowance.units is not None and rate is not None:
            known.append(_Left(allowance.units, rate, _UNITS))
        if allowance.units is not None and not known and may_wait:
            raise AllowanceSpent("no job has been billed in resource units yet")
        is_first, self._call_checked = not self._call_checked, True
        if not known:
            return
        left = min(known, key=lambda each: each.amount / each.rate)
        if is_first:
            self._check_call(left)
        ahead = sum(self._usage.estimates[self._attempts[job_id]] for job_id in in_flight)
        if (needed := left.rate * (ahead + seconds)) > left.amount:
            raise AllowanceSpent(
                f"the instance has {left} and the next job needs {left.state(needed)}"
            )

    def _check_call(self, left: _Left) -> None:
        """Before its first job is sent, compare all that the call has yet to send."""
        scale = left.rate / self._usage.overrun  # The seconds ahead include the overrun.
        least, most = (scale * seconds for seconds in self._call.seconds_ahead())
        if least > left.amount:
            raise RuntimeError(
                f"the call needs about {left.state(least)}, but the instance has {left}, so "
                "nothing more was submitted; ask for fewer draws or shots, give the instance more "
                "time, or give certify or fit a budget= within that to run a part now"
            )
        if most > left.amount:
            warn(
                f"the call may need up to {left.state(most)}, but the instance has {left}, "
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
        if job is not None and not self._optional(job.in_final_state):
            self._left_in_queue.add(job_id)
            return None
        return job

    def _report(self, job: Any) -> JobReport:
        """`job.usage()` gives 0 both for a job that cost nothing and for one not yet billed."""
        completed, metrics = job.done(), job.metrics()
        usage, times = metrics.get("usage") or {}, metrics.get("timestamps") or {}
        seconds, units = usage.get("qpu_charge_time_seconds"), usage.get("value")
        started, finished = (
            datetime.fromisoformat(times[name]) if times.get(name) else None
            for name in ("running", "finished")
        )
        if times and not (completed or started or seconds or units):
            return JobReport(completed=False, ran=False, seconds=0.0)
        final = usage.get("status", "pending") != "pending"
        if not final:
            seconds = units = None
        if started and finished and (idle := self._service.idle_limit(job.session_id)) is not None:
            span = started.timestamp(), finished.timestamp()
            seconds, final = self._count_wall_time(job.session_id, *span, idle), True
        running = metrics.get("circuits_execution_time_ns") if seconds is None else None
        return JobReport(
            completed=completed,
            seconds=None if seconds is None else float(seconds),
            inferred_seconds=SECONDS_PER_JOB + running / 1e9 if running else None,
            units=None if units is None else float(units),
            final=final,
            started=timestamp(started) if started else None,
            finished=timestamp(finished) if finished else None,
        )

    def _count_wall_time(self, session: str, start: float, end: float, idle: float) -> float:
        """The time by which a job extends the call's earlier ones, with the wait between them."""
        first, last = self._session_spans.get(session, (start, start))
        self._session_spans[session] = min(first, start), max(last, end)
        after, before = end - max(last, start - idle), min(first, end + idle) - start
        return max(0.0, after) + max(0.0, before)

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
