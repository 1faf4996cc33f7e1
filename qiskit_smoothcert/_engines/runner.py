"""Runs chunks on an engine, over threads or a pool, and gives their results in order."""

import os
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import Executor, Future, ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any, Generic, NamedTuple, Protocol, TypeVar, cast

from .._arrays import Floats
from .._model.inputs import InputState
from .._model.model import Model
from .._run.context import Run
from .base import Batch, Engine, LocalEngine, RemoteEngine, Scores
from .pool import POOL_WINDOW, PoolClient, in_order

AnyChunk = TypeVar("AnyChunk", contravariant=True)
Result = TypeVar("Result", covariant=True)


class Work(Protocol[AnyChunk, Result]):
    """The part of a call that stays fixed. A pool's workers receive it once, and then chunks.

    Both methods are pure functions of their arguments, so it does not matter who runs them.
    """

    def batch(self, chunk: AnyChunk) -> Batch:
        """Draw the chunk's angles."""

    def reduce(self, chunk: AnyChunk, scores: Floats) -> Result:
        """Condense the scores; those of an exact engine have no shot noise yet."""


class ChunkResult(NamedTuple, Generic[Result]):
    result: Result
    job_ids: tuple[str, ...]


@dataclass(frozen=True, eq=False)
class Runner:
    """A model, with where and how it runs."""

    model: Model
    engine: Engine
    shots: int | None
    pool: Executor | None = None
    draws_per_job: int | None = None

    @property
    def remote(self) -> bool:
        return not isinstance(self.engine, LocalEngine)

    def capacity(self, states: tuple[InputState, ...] | None) -> tuple[int, int]:
        """The most rows, and the most inputs, for one chunk."""
        rows, inputs = self.engine.capacity(states)
        return min(rows, self.draws_per_job or rows), inputs

    def sigma_limits(self, values: Floats) -> Floats | None:
        """The largest sigma that `check_noise` accepts for each row and site, if there is one."""
        limits = getattr(self.engine, "sigma_limits", None)
        return None if limits is None else limits(values)

    def check_noise(self, values: Floats, sigma: Floats) -> None:
        """Refuse noise that could push an angle out of the range that the engine can run."""
        if check := getattr(self.engine, "check_noise", None):
            check(values, sigma)

    @contextmanager
    def open(
        self, work: Work[AnyChunk, Result], control: Run
    ) -> Iterator[Callable[[Iterable[AnyChunk]], Iterator[ChunkResult[Result]]]]:
        """Yield a function that runs one round of chunks; it may be called many times."""
        run: Callable[..., Any]
        with ExitStack() as stack:
            if self.remote:
                score = stack.enter_context(cast(RemoteEngine, self.engine).open(control))
                run = partial(_run_remotely, score, work)
            else:
                run = self._local(work, control, stack)
            # A round that its caller abandons is closed here, before the threads and the engine.
            current = stack.enter_context(ExitStack())

            def run_round(chunks: Iterable[AnyChunk]) -> Iterator[ChunkResult[Result]]:
                current.close()
                results = cast(Generator[ChunkResult[Result], None, None], run(chunks))
                return current.enter_context(closing(results))

            yield run_round

    def _local(
        self, work: Work[AnyChunk, Result], control: Run, stack: ExitStack
    ) -> Callable[[Iterable[AnyChunk]], Iterator[ChunkResult[Result]]]:
        perform = partial(_perform, cast(LocalEngine, self.engine), work)

        def admitted(chunks: Iterable[AnyChunk]) -> Iterator[AnyChunk]:
            for chunk in chunks:
                control.check_cancelled()
                if self.engine.queued and (cost := self.engine.cost(batch := work.batch(chunk))):
                    control.spend(batch.name, cost.seconds)
                yield chunk

        if self.pool is not None:
            client = PoolClient(self.pool, perform, control)
            stack.callback(client.close)
            return lambda chunks: in_order(
                client.submit, client.collect, admitted(chunks), window=POOL_WINDOW
            )
        # Samplers use the cores themselves.
        if (count := _thread_count()) == 1 or not self.engine.exact:
            return lambda chunks: (perform(chunk) for chunk in admitted(chunks))
        threads = stack.enter_context(ThreadPoolExecutor(count, "smoothcert"))
        submit = partial(threads.submit, perform)
        return lambda chunks: in_order(submit, _result, admitted(chunks), window=4 * count)


def _result(_: object, future: "Future[ChunkResult[Result]]") -> ChunkResult[Result]:
    return future.result()


def _perform(
    engine: LocalEngine, work: Work[AnyChunk, Result], chunk: AnyChunk
) -> ChunkResult[Result]:
    scores = engine.score(work.batch(chunk))
    return ChunkResult(work.reduce(chunk, scores.values), scores.job_ids)


def _run_remotely(
    score: Callable[[Iterable[Batch]], Iterator[Scores]],
    work: Work[AnyChunk, Result],
    chunks: Iterable[AnyChunk],
) -> Iterator[ChunkResult[Result]]:
    sent: deque[AnyChunk] = deque()

    def batches() -> Iterator[Batch]:
        for chunk in chunks:
            sent.append(chunk)
            yield work.batch(chunk)

    for scores in score(batches()):
        yield ChunkResult(work.reduce(sent.popleft(), scores.values), scores.job_ids)


def _thread_count() -> int:
    if (asked := os.environ.get("NUMBA_NUM_THREADS", "")).isdigit():
        return max(1, int(asked))
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1
