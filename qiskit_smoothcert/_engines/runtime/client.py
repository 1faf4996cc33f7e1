"""Talks to IBM's service for `jobs`: requests with deadlines, retries and cancellation.

Only a request that is safe to repeat is retried, and each retry is logged. If a job cannot be
cancelled, the user is told that it may still be billed.
"""

import json
import logging
import sys
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, wait
from contextlib import suppress
from datetime import datetime
from http import HTTPStatus
from typing import Any, NamedTuple, TypeVar, cast

from qiskit.exceptions import QiskitError

from ..._internals.runtime import session_details, tagged_jobs, usage_of_instance
from ..._notes import warn
from ..base import PaidCall
from ..device.target import MAX_SECONDS
from ..samplers.ibm import RuntimeAdapter
from ..usage import timestamp

Answer = TypeVar("Answer")
_log = logging.getLogger(__name__)

RETRY_PAUSES: tuple[float, ...] = (1, 2, 4, 8, 16, 32, *[60] * 9)
"""About ten minutes in all, on top of the few retries of IBM's client."""

ANSWER_DEADLINE, DOWNLOAD_DEADLINE = 60.0, 900.0

JOBS_IN_FLIGHT = 4

_FIRST_POLL, _SLOWEST_POLL = 0.05, 10.0

CANCEL_PAUSES: tuple[float, ...] = (0, 1, 3)
CANCEL_DEADLINE = 10.0


def is_too_large(error: BaseException | None) -> bool:
    """Whether the service has turned a request down unread, however the client wrapped that."""
    while error is not None and not hasattr(error, "status_code"):
        error = error.__cause__ or error.__context__
    return getattr(error, "status_code", None) == HTTPStatus.REQUEST_ENTITY_TOO_LARGE


def is_transient(error: BaseException | None, earlier: BaseException | None = None) -> bool:
    """Whether it is a lost connection or an overloaded service, however the client wrapped it.

    `earlier` is an error that the caller was handling already, which says nothing of this one.
    """
    from qiskit_ibm_runtime.exceptions import IBMNotAuthorizedError

    while error is not None and error is not earlier:
        if (status := getattr(error, "status_code", None)) is not None:
            return bool(status in (-1, 408, 429) or status >= 500)
        if isinstance(error, IBMNotAuthorizedError):
            return False
        if isinstance(error, OSError | json.JSONDecodeError):
            return True
        error = error.__cause__ or error.__context__
    return False


def with_retries(request: Callable[[], Answer], purpose: str, call: PaidCall) -> Answer:
    """Repeat a request, which must be safe to repeat, with growing pauses."""
    pauses, earlier = iter(RETRY_PAUSES), sys.exception()
    while True:
        try:
            return request()
        except Exception as error:
            if not is_transient(error, earlier):
                raise
            if (seconds := next(pauses, None)) is None:
                raise ConnectionError(
                    f"the service could not be reached to {purpose}, in {len(RETRY_PAUSES) + 1} "
                    f"tries ({type(error).__name__}); check the connection and repeat the call"
                ) from error
            _log.warning(
                "Could not %s (%s); next try in %g s", purpose, type(error).__name__, seconds
            )
        pause(seconds, call)


def with_deadline(
    seconds: float, request: Callable[[], Answer], call: PaidCall | None = None
) -> Answer:
    """Abandon a request at a deadline, or on cancellation: IBM's client would wait for ever."""
    answer: Future[Answer] = Future()

    def ask() -> None:
        try:
            answer.set_result(request())
        except BaseException as error:
            answer.set_exception(error)

    # Not an executor's thread, which the interpreter would wait for at exit.
    threading.Thread(target=ask, name="smoothcert-request", daemon=True).start()
    deadline = time.monotonic() + seconds
    while not wait([answer], _FIRST_POLL).done:
        if call is not None:
            call.check_cancelled()
        if time.monotonic() > deadline:
            raise TimeoutError(f"the service gave no answer in {seconds:g} s")
    return answer.result()


def query(
    request: Callable[[], Answer], purpose: str, call: PaidCall, *, download: bool = False
) -> Answer:
    """Repeat a request that only reads, with a deadline on each try."""
    seconds = DOWNLOAD_DEADLINE if download else ANSWER_DEADLINE
    return with_retries(lambda: with_deadline(seconds, request, call), purpose, call)


def pause(seconds: float, call: PaidCall) -> None:
    call.cancelled.wait(seconds)
    call.check_cancelled()


def polling_pauses() -> Iterator[float]:
    seconds = _FIRST_POLL
    while True:
        yield seconds
        seconds = min(1.5 * seconds, _SLOWEST_POLL)


class Allowance(NamedTuple):
    """What is left of an instance's limit and allocation, in each unit that states either."""

    seconds: float | None
    units: float | None


def _left_in(unit: str, usage: dict[str, Any]) -> float | None:
    stated = [usage.get(f"usage_limit_{unit}"), usage.get(f"usage_allocation_{unit}")]
    if not any(stated):
        return None
    consumed = float(usage.get(f"usage_consumed_{unit}") or 0)
    return max(0.0, min(float(amount) for amount in stated if amount) - consumed)


class ServiceClient:
    """Submits through the user's sampler as it is. Given only a backend, it chooses the mode.

    A Batch expires some minutes after its first job starts, and a round that follows another goes
    to the back of the queue. So each round has a Batch of its own, unless it is a single job.
    """

    def __init__(self, adapter: RuntimeAdapter, shots: int) -> None:
        self._adapter, self._shots = adapter, shots
        self._service = adapter.backend.service
        self._batch: Any = None
        self._enclosing: Any = None
        self.several_jobs = False
        self._idle_limits: dict[str | None, float | None] = {None: None}

    def begin_round(self, *, several_jobs: bool) -> None:
        self.close()
        self.several_jobs = several_jobs

    def allowance(self) -> Allowance:
        usage = usage_of_instance(self._adapter.backend)
        if usage.get("usage_limit_reached"):
            return Allowance(0.0, None)
        return Allowance(_left_in("seconds", usage), _left_in("ru", usage))

    @property
    def longest_job(self) -> float:
        """The QPU seconds at which a job is cut off, whatever the budget."""
        return min(self._adapter.max_execution_time, MAX_SECONDS)

    @property
    def users_session_id(self) -> str | None:
        """That of the user's own Batch or Session, if the jobs go into one."""
        return getattr(self._users_mode(), "session_id", None)

    def idle_limit(self, session_id: str | None) -> float | None:
        """The longest wait for a job that a Session bills; None in job mode or a Batch."""
        if session_id not in self._idle_limits:
            details = session_details(self._adapter.backend, cast(str, session_id))
            limit = float(details.get("interactive_ttl") or MAX_SECONDS)
            self._idle_limits[session_id] = limit if details["mode"] == "dedicated" else None
        return self._idle_limits[session_id]

    def calibration_at(self, time: str) -> str | None:
        """When the device's calibration had last been updated by then."""
        properties = self._adapter.backend.properties(datetime=datetime.fromisoformat(time))
        return None if properties is None else timestamp(properties.last_update_date)

    def left_behind(self, job: Any) -> bool:
        """Whether a job that never started may have ended because its Batch expired.

        Not if that is the user's own present Batch or Session, whose time may be meant as a limit.
        """
        from qiskit_ibm_runtime import Batch
        from qiskit_ibm_runtime.exceptions import IBMInputValueError

        if (batch_id := job.session_id) in (None, self.users_session_id):
            return False
        if job.errored():
            return True
        # IBM also describes expiry as a cancellation, which must be told from one by the user.
        with suppress(IBMInputValueError, LookupError, TypeError, ValueError):
            details = Batch.from_id(batch_id, self._service).details()
            start, end = (datetime.fromisoformat(details[t]) for t in ("started_at", "closed_at"))
            return bool((end - start).total_seconds() >= 0.99 * details["max_time"])
        return False

    def abandon_batch_of(self, job: Any) -> None:
        if self._batch is not None and self._batch.session_id == job.session_id:
            self.close()

    def tagged(self, tag: str, *, pending: bool | None = None) -> list[Any]:
        """The jobs that have the tag, oldest first."""
        jobs = tagged_jobs(self._adapter.backend, tag, pending)
        return [job for job in jobs if tag in (job.tags or ())]

    def job(self, job_id: str) -> Any:
        """The job, or None if this account does not know it."""
        from qiskit_ibm_runtime.exceptions import RuntimeJobNotFound

        try:
            return self._service.job(job_id)
        except RuntimeJobNotFound:
            return None

    def submit(
        self, pubs: list[Any], tags: tuple[str, ...], limit: int | None, *, alone: bool
    ) -> Any:
        """Send one job, to be cut off at `limit` QPU seconds; `alone` keeps it out of our Batch."""
        used_before = self._batch is not None and not alone
        try:
            return self._run(pubs, tags, limit, alone)
        except QiskitError as error:
            if not used_before or is_transient(error):
                raise
        # The job was turned down, as it is by a Batch that has expired.
        self.close()
        return self._run(pubs, tags, limit, alone)

    def close(self) -> None:
        """Jobs that are queued in a closed Batch still run, and an open one costs nothing."""
        batch, self._batch = self._batch, None
        if batch is not None:
            with suppress(QiskitError, OSError):
                with_deadline(CANCEL_DEADLINE, batch.close)

    def _run(self, pubs: list[Any], tags: tuple[str, ...], limit: int | None, alone: bool) -> Any:
        sampler = self._adapter.configured(self._shots, tags, self._mode(alone))
        if limit is not None and limit < self.longest_job:
            sampler.options.max_execution_time = limit
        return sampler.run(pubs, shots=self._shots)

    def _mode(self, alone: bool) -> Any:
        from qiskit_ibm_runtime import Batch

        if not self._adapter.owned:
            return None
        if (enclosing := self._users_mode()) is not None:
            return enclosing
        if alone or not self.several_jobs:
            return self._adapter.backend
        self._batch = self._batch or Batch(self._adapter.backend)
        self._idle_limits[self._batch.session_id] = None
        return self._batch

    def _users_mode(self) -> Any:
        from qiskit_ibm_runtime import Sampler

        if not self._adapter.owned:
            return self._adapter.mode
        # A sampler joins the Session or Batch of an enclosing `with` block.
        self._enclosing = self._enclosing or Sampler(self._adapter.backend).mode
        return self._enclosing


def cancel(jobs: Sequence[Any]) -> list[str]:
    """The ids of the jobs that were stopped; one that has finished keeps its result."""
    # The newest first, so that none moves up the queue and starts.
    running, stopped = list(reversed(jobs)), []
    for seconds in CANCEL_PAUSES:
        time.sleep(seconds if running else 0)
        for job in list(running):
            with suppress(QiskitError, OSError):
                if _stop(job):
                    stopped.append(job.job_id())
                running.remove(job)
    if running:
        warn(
            f"the Runtime jobs {', '.join(job.job_id() for job in reversed(running))} could not "
            "be cancelled, and may still run and be billed; cancel each with "
            "service.job(job_id).cancel()"
        )
    return stopped


def _stop(job: Any) -> bool:
    status = None
    with suppress(QiskitError, OSError):
        status = with_deadline(CANCEL_DEADLINE, job.status)
    if status in ("DONE", "ERROR"):
        return False
    if status != "CANCELLED":
        with_deadline(CANCEL_DEADLINE, job.cancel)
    return True
