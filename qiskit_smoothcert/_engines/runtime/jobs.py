"""Finds or submits the one job of each chunk, waits for it, and fetches its result.

`RuntimeEngine` calls it. Which job counts never depends on a job's result.
"""

import logging
from collections import Counter
from collections.abc import Callable
from concurrent.futures import CancelledError
from contextlib import suppress
from typing import Any

from qiskit.exceptions import QiskitError

from ..._storage.schemas import JobReport, SubmittingLine
from ..base import Batch, PaidCall
from ..device.adapter import UnusableResult
from ..usage import Attempt
from .client import (
    ANSWER_DEADLINE,
    CANCEL_DEADLINE,
    ServiceClient,
    cancel,
    is_too_large,
    pause,
    polling_pauses,
    query,
    with_deadline,
    with_retries,
)
from .job_log import JobLog, JobState, Places
from .meter import Meter

_log = logging.getLogger(__name__)
_EMPTY_RESULT_PAUSES = (1, 4, 15, 40)
_DEAD = ("ERROR", "CANCELLED")
_ENDED = ("DONE", *_DEAD)
_POLLS_BETWEEN_LISTINGS = 8
_MAX_EXPIRIES = 2
"""After so many, a chunk is sent in job mode, where nothing expires."""


class Jobs:
    """The jobs of one call. Whatever is interrupted here, a chunk is not paid for twice."""

    def __init__(self, service: ServiceClient, job_log: JobLog, call: PaidCall) -> None:
        self._service, self._job_log, self._call = service, job_log, call
        self._in_flight: dict[str, Any] = {}
        self._counted: dict[str, str] = {}
        """For each tag, the id of the one job that counts."""
        self._expiries = Counter[str]()
        self.meter = Meter(service, job_log, call)

    def obtain(
        self, batch: Batch, places: Places, seconds: float, order: Callable[[], list[Any]]
    ) -> Any:
        """The chunk's job; its PUBs are ordered and submitted only if the service has none."""
        self._call.check_cancelled()
        job_log, attempt = self._job_log, self._job_log.attempt(batch.name)
        submission = job_log.submission_of(batch, places)
        found = self._tagged(submission.tag)
        if (job_id := job_log.job_id(batch.name, "submitted")) is not None:
            job = next((job for job in found if job.job_id() == job_id), None) or query(
                lambda: self._service.job(job_id), f"find the job {job_id}", self._call
            )
            if job is None:
                self._give_up_missing(attempt, job_id)
                return self.obtain(batch, places, seconds, order)
        else:
            found = found or self._submit(submission, seconds, order)
            # The client repeats a request that seemed to fail, which can leave several jobs.
            # The oldest counts, whatever their states and results.
            job = found[0]
            job_log.note_submission(submission)
            job_log.note(attempt, "submitted", job.job_id())
        self._in_flight[job.job_id()] = job
        self._counted[submission.tag] = job.job_id()
        self.meter.watch(job.job_id(), attempt)
        self._call.usage.charge(attempt, seconds)  # In case its line was deleted from the journal.
        cancel([other for other in found if other.job_id() != job.job_id()])
        return job

    def wait(self, job: Any) -> None:
        _log.info("Waiting for the job %s", job.job_id())
        for polls, seconds in enumerate(polling_pauses(), start=1):
            if self._status(job) in _ENDED:
                break
            if polls % _POLLS_BETWEEN_LISTINGS == 0:
                self._cancel_duplicates()
            pause(seconds, self._call)
        self._cancel_duplicates()

    def write_off_if_expired(self, chunk: str, job: Any) -> bool:
        """Whether the job's Batch ended before its turn. Its chunk may then be sent again."""
        if self._status(job) not in _DEAD or self._expiries[chunk] >= _MAX_EXPIRIES:
            return False
        if (report := self.meter.read(job, insist=True)) is None or report.ran:
            return False
        if not query(lambda: self._service.left_behind(job), "ask after a Batch", self._call):
            return False
        _log.warning("The job %s never started in its Batch, and is sent again", job.job_id())
        self._service.abandon_batch_of(job)
        self._job_log.note_job("lost", job.job_id(), "never started")
        self._in_flight.pop(job.job_id(), None)
        self._expiries[chunk] += 1
        return True

    def result(self, job: Any) -> Any:
        """The result of a job that has ended; None if it has none."""
        from qiskit_ibm_runtime.exceptions import (
            RuntimeInvalidStateError,
            RuntimeJobFailureError,
            RuntimeJobMaxTimeoutError,
        )

        report = self.meter.read(job)
        unstarted = ""
        if report is not None and not report.ran:
            unstarted = " before it started, at no cost (as when a Batch or Session has expired)"
        try:
            return self._fetch(job)
        except RuntimeJobMaxTimeoutError as error:
            advice = "check max_execution_time and the instance's remaining time"
            lost = self.lose(job, f"ran out of QPU time ({error}); {advice}")
            raise self.meter.shortfall(job, "was cut off") or lost from error
        except (RuntimeJobFailureError, RuntimeInvalidStateError) as error:
            failed = isinstance(error, RuntimeJobFailureError)
            fate = f"failed{unstarted} ({error})" if failed else f"was cancelled{unstarted}"
            lost = self.lose(job, fate)
            shortfall = self.meter.shortfall(job, "never started") if unstarted else None
            raise shortfall or lost from error

    def lose(self, job: Any, fate: str, state: JobState = "lost") -> RuntimeError:
        """Note the job's fate, write off any others that are dead, and give the error to raise."""
        self._in_flight.pop(job.job_id(), None)
        self._job_log.note_job(state, job.job_id(), "no usable result")
        others = []
        for job_id, other in list(self._in_flight.items()):
            with suppress(QiskitError, OSError):
                if (status := with_deadline(CANCEL_DEADLINE, other.status)) in _DEAD:
                    self._job_log.note_job("lost", job_id, status.lower())
                    others.append(self._in_flight.pop(job_id).job_id())
        also = f" These jobs did not finish either: {', '.join(others)}." if others else ""
        if state == "lost":
            advice = "Repeat the call with the same journal or checkpoint to send only those again."
        else:
            advice = (
                "Repeat the call later with the same journal: the result is fetched once more, "
                "and only if it is still unusable are its draws submitted again."
            )
        return RuntimeError(f"The Runtime job {job.job_id()} {fate}.{also} {advice}")

    def cancel_all(self) -> None:
        """Cancel the run's unfinished jobs, those whose ids were never learnt included."""
        jobs, self._in_flight = self._in_flight, {}
        self._cancel_and_note(list(jobs.values()))
        with suppress(QiskitError, OSError):
            pending = with_deadline(CANCEL_DEADLINE, self._pending)
            self._cancel_and_note([job for job in pending if job.job_id() not in jobs])

    def _cancel_and_note(self, jobs: list[Any]) -> None:
        for job_id in cancel(jobs):
            self._job_log.note_job("lost", job_id, "cancelled")

    def _cancel_duplicates(self) -> None:
        """The service's list can lag, and so miss a duplicate just after it was submitted."""
        with suppress(QiskitError, OSError):
            pending = with_deadline(ANSWER_DEADLINE, self._pending, self._call)
            cancel([job for job in pending if self._is_duplicate(job)])

    def _is_duplicate(self, job: Any) -> bool:
        return any(self._counted.get(tag, job.job_id()) != job.job_id() for tag in job.tags)

    def _fetch(self, job: Any) -> Any:
        """A finished job's result can be empty or cut short at first."""
        self._in_flight.pop(job.job_id(), None)
        for seconds in (0, *_EMPTY_RESULT_PAUSES):
            pause(seconds, self._call)
            garbled, purpose = None, f"fetch the job {job.job_id()}"
            try:
                if (result := query(job.result, purpose, self._call, download=True)) is not None:
                    return result
            except (TypeError, ValueError, LookupError, AttributeError) as error:
                garbled = error
        if garbled is not None:
            raise UnusableResult(f"it cannot be decoded ({garbled!r:.120})") from garbled
        return None

    def _status(self, job: Any) -> str:
        return str(query(job.status, f"ask after the job {job.job_id()}", self._call))

    def _pending(self) -> list[Any]:
        return self._service.tagged(self._job_log.run_tag, pending=True)

    def _tagged(self, tag: str) -> list[Any]:
        return query(lambda: self._service.tagged(tag), "list the run's jobs", self._call)

    def _tagged_once(self, tag: str) -> list[Any]:
        return with_deadline(ANSWER_DEADLINE, lambda: self._service.tagged(tag), self._call)

    def _submit(
        self, submission: SubmittingLine, seconds: float, order: Callable[[], list[Any]]
    ) -> list[Any]:
        chunk, tag = submission.name, submission.tag
        attempt = self._job_log.attempt(chunk)
        # First, whatever might be wrong with the order.
        expired = self._expiries[chunk] > 0
        limit = self.meter.admit(attempt, seconds, list(self._in_flight), expired=expired)
        pubs = order()
        self._call.usage.charge(attempt, seconds, limit)
        self._job_log.note_submission(submission)
        alone = self._expiries[chunk] >= _MAX_EXPIRIES
        tried = False

        def once() -> Any:
            nonlocal tried
            # A request whose answer was lost may have arrived.
            if tried and (arrived := self._tagged_once(tag)):
                return arrived[0]
            tried = True
            return self._service.submit(pubs, (self._job_log.run_tag, tag), limit, alone=alone)

        try:
            job = with_retries(once, "submit a job", self._call)
        except QiskitError as error:
            if is_too_large(error):  # Its draws are then free to go into smaller jobs.
                self._job_log.note(attempt, "lost", "", "too large")
                self._call.usage.report(attempt, JobReport(completed=False, ran=False, seconds=0.0))
                error.add_note("The job is too large; repeat the call with a lower draws_per_job.")
            raise
        try:
            listed = self._tagged_once(tag)
        except (QiskitError, OSError, CancelledError):
            listed = []
        return listed if job.job_id() in [other.job_id() for other in listed] else [*listed, job]

    def _give_up_missing(self, attempt: Attempt, job_id: str) -> None:
        """Only the second time: the first may be no more than the wrong account."""
        if self._job_log.job_id(attempt.chunk, "missing") is None:
            self._job_log.note(attempt, "missing", job_id)
            raise RuntimeError(
                f"The service does not know the job {job_id}, which the journal lists. Repeat "
                "the call with the account and instance that submitted it; if the job is still "
                "unknown then, its draws are submitted again."
            )
        self._job_log.note_job("lost", job_id, "unknown to the service")
