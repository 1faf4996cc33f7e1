"""One job for each chunk: found again or submitted, waited for, and fetched."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any, NamedTuple

from qiskit.exceptions import QiskitError

from ..base import Batch
from ..control import Control
from .ledger import Ledger
from .patience import pause, polling_pauses, retried
from .service import Service

_EMPTY_RESULT_PAUSES = (0.1, 1.0)


class Order(NamedTuple):
    """What is needed only if a chunk has no job yet."""

    pubs: list[Any]
    seconds: float


class Jobs:
    """The jobs of one call. Whatever is interrupted here, a chunk is not paid for twice."""

    def __init__(self, service: Service, ledger: Ledger, control: Control) -> None:
        self._service, self._ledger, self._control = service, ledger, control
        self._in_flight: dict[str, Any] = {}

    def obtain(self, batch: Batch, order: Callable[[], Order]) -> Any:
        """The chunk's job, which is submitted only if the service has none."""
        self._control.check_cancelled()
        ledger, tag = self._ledger, self._ledger.tag(batch)
        found = self._tagged(tag) if ledger.durable else []
        if (record := ledger.find("submitted", batch.name, tag)) is not None:
            job_id = record["job_id"]
            job = next((job for job in found if job.job_id() == job_id), None) or retried(
                lambda: self._service.job(job_id), f"find the job {job_id}", self._control
            )
            if job is None:
                self._give_up_missing(batch.name, tag, job_id)
                return self.obtain(batch, order)
        else:
            found = found or self._submit(batch.name, tag, order())
            # The client repeats a request that seemed to fail, which can leave several jobs.
            # The oldest counts, whatever their states and results.
            job = found[0]
            ledger.note("submitted", batch.name, tag, job_id=job.job_id())
        self._in_flight[job.job_id()] = job
        for duplicate in found:
            if duplicate.job_id() != job.job_id():
                _cancel(duplicate)
        return job

    def result(self, job: Any) -> Any:
        """Wait for the job's result; None if it has none."""
        from qiskit_ibm_runtime.exceptions import (
            RuntimeInvalidStateError,
            RuntimeJobFailureError,
            RuntimeJobMaxTimeoutError,
        )

        job_id, pauses = job.job_id(), polling_pauses()
        while not retried(job.in_final_state, f"ask after the job {job_id}", self._control):
            pause(next(pauses), self._control)
        try:
            for seconds in (0, *_EMPTY_RESULT_PAUSES):
                pause(seconds, self._control)
                result = retried(job.result, f"fetch the job {job_id}", self._control)
                if result is not None:
                    break
        except RuntimeJobMaxTimeoutError as error:
            advice = "check max_execution_time and the instance's remaining time"
            raise self.lose(job, f"ran out of QPU time ({error}); {advice}") from error
        except RuntimeJobFailureError as error:
            raise self.lose(job, f"failed ({error})") from error
        except RuntimeInvalidStateError as error:
            raise self.lose(job, "was cancelled") from error
        del self._in_flight[job_id]
        return result

    def lose(self, job: Any, fate: str) -> RuntimeError:
        """Write the job off, and any others that are dead, and give the error to raise."""
        self._in_flight.pop(job.job_id(), None)
        self._ledger.note_loss(job.job_id(), "no usable result")
        others = []
        for job_id, other in list(self._in_flight.items()):
            with suppress(QiskitError, OSError):
                if (status := other.status()) in ("ERROR", "CANCELLED"):
                    self._ledger.note_loss(job_id, status.lower())
                    others.append(self._in_flight.pop(job_id).job_id())
        also = f" These jobs did not finish either: {', '.join(others)}." if others else ""
        advice = (
            "Repeat the call with the same journal to submit only the missing draws again."
            if self._ledger.durable
            else "Repeat the call to start again; fit(checkpoint=) would keep the finished work."
        )
        return RuntimeError(f"The Runtime job {job.job_id()} {fate}.{also} {advice}")

    def cancel_all(self) -> None:
        """Cancel the run's unfinished jobs, those whose ids were never learnt included."""
        jobs, self._in_flight = self._in_flight, {}
        self._cancel_and_note(list(jobs.values()))
        with suppress(QiskitError, OSError):
            pending = self._service.tagged(self._ledger.run_tag, pending=True)
            self._cancel_and_note([job for job in pending if job.job_id() not in jobs])

    def _cancel_and_note(self, jobs: list[Any]) -> None:
        # The newest first, so that none moves up the queue and starts.
        for job in reversed(jobs):
            if _cancel(job):
                self._ledger.note_loss(job.job_id(), "cancelled")

    def _tagged(self, tag: str) -> list[Any]:
        return retried(lambda: self._service.tagged(tag), "list the run's jobs", self._control)

    def _submit(self, chunk: str, tag: str, order: Order) -> list[Any]:
        if self._ledger.find("submitting", chunk, tag) is None:
            self._control.spend(chunk, order.seconds)
            self._ledger.note("submitting", chunk, tag)
        tried = False

        def once() -> Any:
            nonlocal tried
            # A request whose answer was lost may have arrived.
            if tried and (arrived := self._service.tagged(tag)):
                return arrived[0]
            tried = True
            return self._service.submit(order.pubs, (self._ledger.run_tag, tag))

        job = retried(once, "submit a job", self._control)
        try:
            listed = self._service.tagged(tag)
        except (QiskitError, OSError):
            listed = []
        return listed if job.job_id() in [other.job_id() for other in listed] else [*listed, job]

    def _give_up_missing(self, chunk: str, tag: str, job_id: str) -> None:
        """Only the second time: the first may be no more than the wrong account."""
        if self._ledger.find("missing", chunk, tag) is None:
            self._ledger.note("missing", chunk, tag, job_id=job_id)
            raise RuntimeError(
                f"The service does not know the job {job_id}, which the journal lists. Repeat "
                "the call with the account and instance that submitted it; if the job is still "
                "unknown then, its draws are submitted again."
            )
        self._ledger.note_loss(job_id, "unknown to the service")


def _cancel(job: Any) -> bool:
    """Whether the job was stopped; one that has finished keeps its result."""
    try:
        if job.in_final_state():
            return False
        job.cancel()
    except (QiskitError, OSError):
        return False
    return True
