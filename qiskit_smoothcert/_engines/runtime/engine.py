"""The engine for IBM's service. It sends each batch as one job, and gives the scores in order.

A job that was sent is paid for, so its result is collected even if a later one cannot be sent.
"""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import CancelledError
from contextlib import closing, contextmanager
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from ..._arrays import Floats
from ..._run.context import BudgetSpent, Run
from ..base import Batch, RemoteEngine, Scores
from ..sampler.adapters.base import UnusableResult, checked_registers
from ..sampler.adapters.ibm import RuntimeAdapter
from ..sampler.binding import BindableCircuit
from ..sampler.compiled_model import CompiledModel
from ..sampler.engine import CompiledEngine
from ..sampler.packing import PubLayout, job_cost, pack, unpack
from .client import ServiceClient
from .job_log import JobLog
from .jobs import Jobs

JOBS_IN_FLIGHT = 4


class _SentJob(NamedTuple):
    """A job and how to read it; its draws are not kept while it waits."""

    job: Any
    layouts: list[PubLayout]
    scores: Scores | None = None


class RuntimeEngine(CompiledEngine, RemoteEngine):
    """A `RemoteEngine` for an ``IBMBackend``, or a Runtime sampler in any execution mode."""

    def __init__(self, compiled: CompiledModel, adapter: RuntimeAdapter) -> None:
        super().__init__(compiled)
        self._adapter = adapter

    @contextmanager
    def open(self, run: Run) -> Iterator[Callable[[Iterable[Batch]], Iterator[Scores]]]:
        job_log = JobLog(run)
        compiled = job_log.resumed(self.compiled)
        service = ServiceClient(self._adapter, compiled.shots)
        jobs = Jobs(service, job_log, run)
        finished = False
        with closing(service):
            try:
                yield partial(self._round, compiled, job_log, jobs)
                finished = True
            finally:
                # After an error the jobs run on, unless no journal could lead back to them.
                if run.cancelled.is_set() or not (finished or job_log.durable):
                    jobs.cancel_all()

    def _round(
        self, compiled: CompiledModel, job_log: JobLog, jobs: Jobs, batches: Iterable[Batch]
    ) -> Iterator[Scores]:
        sent: deque[_SentJob] = deque()
        stop = None
        for batch in batches:
            try:
                sent.append(self._send(compiled, job_log, jobs, batch))
            except CancelledError:
                raise
            except Exception as error:
                # What was sent is paid for, so it is collected wherever it can be kept.
                if not (job_log.durable or isinstance(error, BudgetSpent)):
                    raise
                stop = error
                break
            if len(sent) >= JOBS_IN_FLIGHT:
                yield self._scores(jobs, sent.popleft())
        while sent:
            yield self._scores(jobs, sent.popleft())
        if stop is not None:
            raise stop

    def _send(self, compiled: CompiledModel, job_log: JobLog, jobs: Jobs, batch: Batch) -> _SentJob:
        layouts, tables = pack(compiled, batch)
        bindables = [layout.bindable for layout in layouts]
        order = partial(self._order, compiled, job_log, batch, bindables, tables)
        obtain = partial(jobs.obtain, batch, job_cost(compiled, batch).seconds, order)
        sent = _SentJob(obtain(), layouts)
        if job_log.find("unread", batch.name, job_log.tag(batch)) is not None:
            try:
                return sent._replace(scores=self._read(jobs, sent))
            except UnusableResult:
                job_log.note_job("lost", sent.job.job_id(), "no usable result")
                return _SentJob(obtain(), layouts)
        return sent

    def _order(
        self,
        compiled: CompiledModel,
        job_log: JobLog,
        batch: Batch,
        bindables: list[BindableCircuit],
        tables: list[Floats],
    ) -> list[Any]:
        """A job's PUBs, checked as the client does not, before anything is charged."""
        device, seconds = self._adapter.current_device(), job_cost(compiled, batch).seconds
        for bindable in bindables:
            if violation := device.violation(bindable.circuit):
                raise ValueError(
                    f"the compiled circuit no longer fits the device: {violation}; wait for its "
                    "next calibration, or start again with a new classifier and journal"
                )
        if seconds > (limit := self._adapter.option("max_execution_time") or np.inf):
            raise ValueError(
                f"a job would take about {seconds:.0f} s and be cut off, paid but without a "
                f"result, by max_execution_time={limit}; raise that, or lower draws_per_job"
            )
        pubs = [
            (b.circuit, b.values(t), compiled.shots) for b, t in zip(bindables, tables, strict=True)
        ]
        job_log.note_circuits(compiled, batch.states)
        return pubs

    def _scores(self, jobs: Jobs, sent: _SentJob) -> Scores:
        try:
            return sent.scores or self._read(jobs, sent)
        except UnusableResult as error:
            raise jobs.lose(sent.job, f"has no usable result: {error}", "unread") from error

    def _read(self, jobs: Jobs, sent: _SentJob) -> Scores:
        asked = [(layout.bindable.circuit, len(layout.draws)) for layout in sent.layouts]
        self._adapter.refuse_dry_run(sent.job)
        results = checked_registers(jobs.result(sent.job), asked, self.compiled.shots)
        scores = unpack(self.compiled, sent.layouts, ([registers] for registers in results))
        return Scores(scores, (sent.job.job_id(),))
