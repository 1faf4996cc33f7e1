"""The job that the primitives' ``run`` methods return.

Qiskit's own ``PrimitiveJob`` cannot be cancelled once it runs, which would leave paid jobs going.
"""

import atexit
import contextvars
import threading
import uuid
from collections.abc import Callable
from concurrent.futures import CancelledError
from typing import Any

from qiskit.primitives import BasePrimitiveJob
from qiskit.providers import JobStatus

from .._notes import CallSite, call_site, job_call_site

_SECONDS_TO_WIND_DOWN = 2


class Job(BasePrimitiveJob):  # type: ignore[misc]
    """Runs `work` in a thread. The work must stop soon after `cancelled` is set."""

    def __init__(
        self, work: Callable[[], Any], cancelled: threading.Event, job_id: str | None = None
    ) -> None:
        super().__init__(job_id or str(uuid.uuid4()))
        self._cancelled = cancelled
        self._lock = threading.Lock()
        self._status = JobStatus.RUNNING
        self._result: Any = None
        self._error: BaseException | None = None
        self._thread = threading.Thread(
            # With the caller's context, which is where Runtime keeps an enclosing Session.
            target=contextvars.copy_context().run,
            args=(self._run, work, call_site()),
            daemon=True,
        )
        self._thread.start()

    def __reduce__(self) -> tuple[Any, ...]:
        """As with Qiskit's jobs, pickling waits for the result."""
        return _finished_job, (self.job_id(), self.result())

    def _run(self, work: Callable[[], Any], started_at: CallSite) -> None:
        job_call_site.set(started_at)
        try:
            self._result = work()
        except BaseException as error:
            self._error = error
        with self._lock:
            if self._status == JobStatus.RUNNING:
                self._status = JobStatus.DONE if self._error is None else JobStatus.ERROR

    def result(self, timeout: float | None = None) -> Any:
        """Wait for the result, or for the error that ended the job."""
        self._thread.join(timeout)
        if self._thread.is_alive():
            raise TimeoutError(f"the job is still running after {timeout} s; ask again later")
        if self._error is not None:
            raise self._error
        if self.cancelled():
            raise CancelledError("the job was cancelled")
        return self._result

    def status(self) -> JobStatus:
        return self._status

    def done(self) -> bool:
        return bool(self._status == JobStatus.DONE)

    def running(self) -> bool:
        return bool(self._status == JobStatus.RUNNING)

    def cancelled(self) -> bool:
        return bool(self._status == JobStatus.CANCELLED)

    def in_final_state(self) -> bool:
        return not self.running()

    def cancel(self) -> bool:
        """Stop the job and the remote jobs that it waits for; False if it had finished."""
        with self._lock:
            if not self.running():
                return self.cancelled()
            self._status = JobStatus.CANCELLED
        self._cancelled.set()
        self._thread.join(_SECONDS_TO_WIND_DOWN)
        if self._thread.is_alive():
            # A script that cancels and exits must not leave remote jobs running.
            atexit.register(self._thread.join, 60)
        return True


def _finished_job(job_id: str, result: Any) -> Job:
    job = Job(lambda: result, threading.Event(), job_id)
    job.result()
    return job
