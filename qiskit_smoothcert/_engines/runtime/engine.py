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

from ..._execution.execute import BudgetSpent, Run
from ..._numbers import Floats
from ..base import Batch, Footprint, RemoteEngine, Scores
from ..device.adapter import UnusableResult, checked_registers
from ..device.binding import BindableCircuit
from ..device.compiling import CompiledModel
from ..device.engine import CompiledEngine, footprint_of
from ..device.packing import PubLayout, job_cost, pack, unpack
from ..samplers.ibm import RuntimeAdapter
from .client import ServiceClient
from .job_log import JobLog
from .jobs import Jobs

JOBS_IN_FLIGHT = 4
_MAX_TAGS, _OUR_TAGS = 8, 2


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

    def footprint(self, run: Run) -> Footprint | None:
        return footprint_of(JobLog(run).resumed(self.compiled))

    @contextmanager
    def open(self, run: Run) -> Iterator[Callable[[Iterable[Batch]], Iterator[Scores]]]:
        job_log = JobLog(run)
        compiled = job_log.resumed(self.compiled)
        service = ServiceClient(self._adapter, compiled.shots)
        jobs = Jobs(service, job_log, run)
        finished = False
        with closing(service):
            try:
                yield _Rounds(compiled, self._adapter, service, job_log, jobs).run
                jobs.meter.finish()
                finished = not jobs.in_flight
            finally:
                # After an error the jobs run on, unless no journal could lead back to them.
                if run.cancelled.is_set() or not (finished or job_log.durable):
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
                    # A job in flight may turn out cheaper than its estimate, and leave room.
                    if not sent:
                        raise
                except Exception as error:
                    # What was sent is paid for, so it is collected wherever it can be kept.
                    if isinstance(error, CancelledError) or not self.job_log.durable:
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
        layouts, tables = pack(self.compiled, batch)
        seconds = job_cost(self.compiled, batch).seconds
        order = partial(self._order, batch, seconds, [each.bindable for each in layouts], tables)
        obtain = partial(self.jobs.obtain, batch, seconds, order)
        sent = _SentJob(obtain(), batch, layouts, [len(table) for table in tables])
        if self.job_log.find("unread", batch.name, self.job_log.tag(batch)) is not None:
            try:
                return sent._replace(scores=self._read(sent))
            except UnusableResult:
                self.job_log.note_job("lost", sent.job.job_id(), "no usable result")
                return sent._replace(job=obtain())
        return sent

    def _order(
        self, batch: Batch, seconds: float, bindables: list[BindableCircuit], tables: list[Floats]
    ) -> list[Any]:
        """A job's PUBs, checked as the client does not, before anything is charged."""
        device, shots = self.adapter.current_device(), self.compiled.shots
        for bindable in bindables:
            if violation := device.violation(bindable.circuit):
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
        scores = unpack(self.compiled, sent.layouts, ([registers] for registers in results))
        return Scores(scores, (sent.job.job_id(),))
