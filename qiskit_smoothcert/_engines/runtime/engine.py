"""Packs each batch into one Runtime job, and gives the scores in order."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import CancelledError
from contextlib import closing, contextmanager
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from qiskit import QuantumCircuit

from ..._run.context import BudgetSpent, Run
from ..base import Batch, Scores
from ..sampler.adapters.base import UnusableResult, checked_registers
from ..sampler.adapters.ibm import RuntimeAdapter
from ..sampler.compiled_model import CompiledModel, Piece
from ..sampler.engine import CompiledEngine
from ..sampler.measure import Measurement
from .client import ServiceClient
from .job_log import JobLog
from .jobs import Jobs

JOBS_IN_FLIGHT = 4


class _Pub(NamedTuple):
    circuit: QuantumCircuit
    rows: slice
    reading: Measurement


class _Sent(NamedTuple):
    """A job and how to read it; its draws are not kept while it waits."""

    job: Any
    pubs: list[_Pub]
    scores: Scores | None = None


class RuntimeEngine(CompiledEngine):
    """A `RemoteEngine` for an ``IBMBackend``, or a Runtime sampler in any execution mode."""

    def __init__(self, compiled: CompiledModel, adapter: RuntimeAdapter) -> None:
        super().__init__(compiled)
        self._adapter = adapter

    @contextmanager
    def open(self, control: Run) -> Iterator[Callable[[Iterable[Batch]], Iterator[Scores]]]:
        job_log = JobLog(control)
        compiled = job_log.resumed(self.compiled)
        service = ServiceClient(self._adapter, compiled.shots)
        jobs = Jobs(service, job_log, control)
        finished = False
        with closing(service):
            try:
                yield partial(self._round, compiled, job_log, jobs)
                finished = True
            finally:
                # After an error the jobs run on, unless no journal could lead back to them.
                if control.cancelled.is_set() or not (finished or job_log.durable):
                    jobs.cancel_all()

    def _round(
        self, compiled: CompiledModel, job_log: JobLog, jobs: Jobs, batches: Iterable[Batch]
    ) -> Iterator[Scores]:
        sent: deque[_Sent] = deque()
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

    def _send(self, compiled: CompiledModel, job_log: JobLog, jobs: Jobs, batch: Batch) -> _Sent:
        pieces = list(compiled.pieces(batch))
        pubs = [_outline(piece) for piece in pieces]
        order = partial(self._order, compiled, job_log, batch, pieces)
        obtain = partial(jobs.obtain, batch, compiled.seconds(batch), order)
        sent = _Sent(obtain(), pubs)
        if job_log.find("unread", batch.name, job_log.tag(batch)) is not None:
            try:
                return sent._replace(scores=self._read(jobs, sent))
            except UnusableResult:
                job_log.note_job("lost", sent.job.job_id(), "no usable result")
                return _Sent(obtain(), pubs)
        return sent

    def _order(
        self, compiled: CompiledModel, job_log: JobLog, batch: Batch, pieces: list[Piece]
    ) -> list[Any]:
        """A job's PUBs, checked as the client does not, before anything is charged."""
        device, seconds = self._adapter.current_device(), compiled.seconds(batch)
        for piece in pieces:
            if violation := device.violation(piece.bindable.circuit):
                raise ValueError(
                    f"the compiled circuit no longer fits the device: {violation}; wait for its "
                    "next calibration, or start again with a new classifier and journal"
                )
        if seconds > (limit := self._adapter.option("max_execution_time") or np.inf):
            raise ValueError(
                f"a job would take about {seconds:.0f} s and be cut off, paid but without a "
                f"result, by max_execution_time={limit}; raise that, or lower draws_per_job"
            )
        pubs = [(p.bindable.circuit, p.bindable.values(p.table), compiled.shots) for p in pieces]
        job_log.note_circuits(compiled, batch.states)
        return pubs

    def _scores(self, jobs: Jobs, sent: _Sent) -> Scores:
        try:
            return sent.scores or self._read(jobs, sent)
        except UnusableResult as error:
            raise jobs.lose(sent.job, f"has no usable result: {error}", "unread") from error

    def _read(self, jobs: Jobs, sent: _Sent) -> Scores:
        job, pubs = sent.job, sent.pubs
        asked = [(pub.circuit, pub.rows.stop - pub.rows.start) for pub in pubs]
        self._adapter.refuse_dry_run(job)
        results = checked_registers(jobs.result(job), asked, self.compiled.shots)
        scores = np.zeros((pubs[-1].rows.stop, self.compiled.model.readout.num_classes))
        for pub, registers in zip(pubs, results, strict=True):
            scores[pub.rows] += pub.reading.scores(registers)
        return Scores(scores, (job.job_id(),))


def _outline(piece: Piece) -> _Pub:
    rows = slice(piece.first_row, piece.first_row + len(piece.table))
    return _Pub(piece.bindable.circuit, rows, piece.reading)
