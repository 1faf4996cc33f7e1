"""The engine for IBM's service. It sends each batch as one job, and gives the scores in order.

A job that was sent is paid for, so its result is collected even if a later one cannot be sent.
"""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import CancelledError
from contextlib import closing, contextmanager
from functools import partial
from itertools import chain, islice
from typing import Any, NamedTuple

from ..._numbers import Floats
from ..._storage.journal import Journal
from ..base import Batch, PaidCall, RemoteEngine, Scores
from ..device.adapter import UnusableResult, checked_registers
from ..device.binding import BindableCircuit
from ..device.compiling import CompiledModel
from ..device.engine import CompiledEngine
from ..device.packing import PubLayout, job_cost, pack, unpack
from ..samplers.ibm import RuntimeAdapter
from ..usage import BudgetSpent
from .client import JOBS_IN_FLIGHT, ServiceClient
from .job_log import JobLog, Places
from .jobs import Jobs

_MAX_TAGS = 8  # IBM's limit for one job.
_OUR_TAGS = 2  # One for the run, and one for the attempt.


class RuntimeEngine(CompiledEngine, RemoteEngine):
    """A `RemoteEngine` for an ``IBMBackend``, or a Runtime sampler in any execution mode."""

    def __init__(self, compiled: CompiledModel, adapter: RuntimeAdapter) -> None:
        super().__init__(compiled)
        self._adapter = adapter
        if (count := len(adapter.option("environment.job_tags") or ())) > _MAX_TAGS - _OUR_TAGS:
            raise ValueError(
                f"a job takes {_MAX_TAGS} tags, of which {_OUR_TAGS} are needed to find it again, "
                f"but environment.job_tags got {count}; give it at most {_MAX_TAGS - _OUR_TAGS}"
            )

    def resumed(self, journal: Journal, part: int) -> RemoteEngine:
        compiled = JobLog(journal, part).resumed(self.compiled)
        return self if compiled is self.compiled else RuntimeEngine(compiled, self._adapter)

    def has_job(self, journal: Journal, chunk: str) -> bool:
        job_log = JobLog(journal)
        return bool(job_log.submission(chunk) or job_log.job_id(chunk, "submitted"))

    @contextmanager
    def open(self, call: PaidCall) -> Iterator[Callable[[Iterable[Batch]], Iterator[Scores]]]:
        job_log = JobLog(call.journal, call.part)
        service = ServiceClient(self._adapter, self.compiled.shots)
        jobs = Jobs(service, job_log, call)
        with closing(service):
            try:
                yield _Rounds(self.compiled, self._adapter, service, job_log, jobs).run
                jobs.meter.finish()
            finally:
                # After an error the jobs run on, since the journal leads back to them.
                if call.cancelled.is_set():
                    jobs.cancel_all()


class _SentJob(NamedTuple):
    """A job, how to read it, and its batch in case it must be sent again."""

    job: Any
    batch: Batch
    layouts: list[PubLayout]
    rows: list[int]
    scores: Scores | None = None


class _Rounds(NamedTuple):
    """Runs the rounds of one call, with the circuits that the run began with."""

    compiled: CompiledModel
    adapter: RuntimeAdapter
    service: ServiceClient
    job_log: JobLog
    jobs: Jobs

    def run(self, batches: Iterable[Batch]) -> Iterator[Scores]:
        first = list(islice(rest := iter(batches), 2))
        self.service.begin_round(several_jobs=len(first) > 1)
        unsent, stop = chain(first, rest), None
        sent: deque[_SentJob] = deque()
        batch = next(unsent, None)
        while batch is not None or sent:
            if batch is not None and len(sent) < JOBS_IN_FLIGHT:
                try:
                    sent.append(self._send(batch))
                except BudgetSpent:
                    # A job in flight may leave room, and its bill tells what the next will cost.
                    if not sent:
                        raise
                except Exception as error:
                    # What was sent is paid for, so it is collected first.
                    if isinstance(error, CancelledError):
                        raise
                    batch, stop = None, error
                    continue
                else:
                    batch = next(unsent, None)
                    continue
            yield self._collect_oldest(sent)
        self.service.close()
        if stop is not None:
            raise stop

    def _send(self, batch: Batch) -> _SentJob:
        layouts, tables = pack(self.compiled, batch, self._recorded_places(batch))
        seconds = job_cost(self.compiled, batch).seconds
        order = partial(self._order, batch, seconds, [each.bindable for each in layouts], tables)
        obtain = partial(self.jobs.obtain, batch, layouts[0].places, seconds, order)
        sent = _SentJob(obtain(), batch, layouts, [len(table) for table in tables])
        if self.job_log.job_id(batch.name, "unread") is not None:
            try:
                return sent._replace(scores=self._read(sent))
            except UnusableResult:
                self.job_log.note_job("lost", sent.job.job_id(), "no usable result")
                return sent._replace(job=obtain())
        return sent

    def _recorded_places(self, batch: Batch) -> Places:
        """A job must never be read by another deal than the one that it was sent with."""
        places = self.job_log.places(batch.name)
        job_id = self.job_log.job_id(batch.name, "submitted")
        if places is None and job_id is not None and len(self.compiled.layouts) > 1:
            raise ValueError(
                f"the journal lists the job {job_id}, but has lost the line that says where its "
                "draws lie; restore the file, or delete that job's lines to have it found again"
            )
        return places

    def _order(
        self, batch: Batch, seconds: float, bindables: list[BindableCircuit], tables: list[Floats]
    ) -> list[Any]:
        """A job's PUBs, checked as the client does not, before anything is charged."""
        device, shots = self.adapter.current_device(), self.compiled.shots
        was_chosen = self.compiled.model.error_model.calibrated or len(self.compiled.layouts) > 1
        for bindable in bindables:
            violation = device.violation(bindable.circuit)
            if violation is None and was_chosen:
                violation = device.stale_gate(bindable.circuit)
            if violation:
                raise ValueError(
                    f"the compiled circuit no longer fits the device: {violation}; wait for its "
                    "next calibration, or start again with a new classifier and journal"
                )
        if seconds > (limit := self.adapter.max_execution_time):
            raise ValueError(
                f"a job would take about {seconds:.0f} s and be cut off, paid but without a "
                f"result, by max_execution_time={limit}; raise that, or lower draws_per_job"
            )
        pubs = [(b.circuit, b.values(t), shots) for b, t in zip(bindables, tables, strict=True)]
        self.job_log.note_circuits(self.compiled, batch.states)
        return pubs

    def _collect_oldest(self, sent: deque[_SentJob]) -> Scores:
        def expired(each: _SentJob) -> bool:
            return self.jobs.write_off_if_expired(each.batch.name, each.job)

        self.jobs.wait(sent[0].job)
        while expired(sent[0]):
            # Those that expired with it go again now, so that they share one wait in the queue.
            for index in [0, *(i for i in range(1, len(sent)) if expired(sent[i]))]:
                sent[index] = self._send(sent[index].batch)
            self.jobs.wait(sent[0].job)
        oldest = sent.popleft()
        try:
            return oldest.scores or self._read(oldest)
        except UnusableResult as error:
            raise self.jobs.lose(oldest.job, f"has no usable result: {error}", "unread") from error

    def _read(self, sent: _SentJob) -> Scores:
        circuits = [layout.bindable.circuit for layout in sent.layouts]
        asked = list(zip(circuits, sent.rows, strict=True))
        self.adapter.refuse_dry_run(sent.job)
        results = checked_registers(self.jobs.result(sent.job), asked, self.compiled.shots)
        whole = ([registers] for registers in results)
        scores = unpack(self.compiled, sent.batch, sent.layouts, whole)
        return scores._replace(job_ids=(sent.job.job_id(),))
