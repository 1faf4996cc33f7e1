"""Runs chunks of draws on an engine, over threads or a pool, and gives their results in order.

Certification and training both go through `Runner.open`. A *chunk* says which draws are wanted, and
its *batch* holds their angles. Results come in the order of the chunks, since taking them as they
finish would bias an early stop.
"""

import threading
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import CancelledError, Executor, Future, ThreadPoolExecutor, wait
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass, replace
from functools import partial
from itertools import tee
from typing import Any, Generic, NamedTuple, Protocol, TypeVar, cast

from .._execution.execute import Run
from .._execution.pool import POOL_WINDOW, PoolClient, in_order
from .._model.inputs import InputState
from .._model.model import Model
from .base import (
    Advance,
    Batch,
    Copies,
    Engine,
    LocalEngine,
    Pace,
    RemoteEngine,
    Scores,
    thread_count,
    unwatched,
)

AnyChunk = TypeVar("AnyChunk", contravariant=True)
Result = TypeVar("Result", covariant=True)


class Work(Protocol[AnyChunk, Result]):
    """The part of a call that stays fixed. A pool's workers receive it once, and then chunks.

    Its methods are pure functions of their arguments, so it does not matter who runs them.
    """

    def batch(self, chunk: AnyChunk) -> Batch:
        """Draw the chunk's angles."""

    def outline(self, chunk: AnyChunk) -> Batch:
        """Enough of the chunk's batch to price it, which need not have the angles."""

    def reduce(self, chunk: AnyChunk, scores: Scores) -> Result:
        """Condense the scores; those of an exact engine have no shot noise yet."""


class ChunkResult(NamedTuple, Generic[Result]):
    """What a `Work` made of one chunk's scores, and the remote jobs that gave them."""

    result: Result
    job_ids: tuple[str, ...]


@dataclass(frozen=True, eq=False)
class Runner:
    """A model, with where and how it runs. A classifier has one, and never changes it."""

    model: Model
    engine: Engine
    first_copy: Engine
    """The engine without any further copies of the circuit."""
    copies: Copies
    shots: int | None
    pool: Executor | None = None
    draws_per_job: int | None = None
    fallback_reason: str | None = None
    """Why the built-in simulator is not used, if the user chose no sampler."""

    @property
    def single(self) -> "Runner":
        """The runner for the bare circuit, which has no draws to deal out to copies."""
        return replace(self, engine=self.first_copy)

    @property
    def remote(self) -> bool:
        return isinstance(self.engine, RemoteEngine)

    def capacity(self, states: tuple[InputState, ...] | None) -> tuple[int, int]:
        """The most rows, and the most inputs, for one chunk."""
        rows, inputs = self.engine.capacity(states)
        return min(rows, self.draws_per_job or rows), inputs

    def pace(self, states: tuple[InputState, ...] | None, *, noisy: bool = True) -> Pace | None:
        """How fast draws are taken, and why; it refuses `noisy` ones that cannot be simulated."""
        try:
            pace = self.engine.pace(states, thread_count())
        except ValueError:
            if noisy:
                raise
            return None  # The bare angles may make a Clifford circuit, which Aer runs at any width.
        if pace is None:
            return None
        reason = pace.reason
        if self.fallback_reason is not None:
            reason += f" (the faster built-in simulator is not used, since {self.fallback_reason})"
        if self.pool is not None:
            reason += ", unless the pool has more cores than this machine"
        return pace._replace(reason=reason)

    @property
    def simulated_shots(self) -> int | None:
        """The shots to sample from the engine's scores, if those have no shot noise yet."""
        return self.shots if self.engine.info.exact else None

    def identity(self) -> dict[str, Any]:
        """The part of a run's identity that says what runs where. Stored files rest on it."""
        return {
            "circuit": self.model.fingerprint,
            "engine": self.engine.info.name,
            "engine settings": self.engine.settings(),
        }

    @contextmanager
    def open(
        self, work: Work[AnyChunk, Result], run: Run, advance: Advance = unwatched
    ) -> Iterator[Callable[[Iterable[AnyChunk]], Iterator[ChunkResult[Result]]]]:
        """Yield a function that runs one round of chunks; it may be called many times.

        `advance` hears of rows that are scored in this process before their chunk is complete.
        """
        start_round: Callable[..., Any]
        with ExitStack() as stack:
            if isinstance(self.engine, RemoteEngine):
                score = stack.enter_context(self.engine.open(run))
                start_round = partial(_run_remotely, score, work)
            else:
                start_round = self._local(work, run, advance, stack)
            # A round that its caller abandons is closed here, before the threads and the engine.
            current = stack.enter_context(ExitStack())

            def run_round(chunks: Iterable[AnyChunk]) -> Iterator[ChunkResult[Result]]:
                current.close()
                results = cast(Generator[ChunkResult[Result], None, None], start_round(chunks))
                return current.enter_context(closing(results))

            yield run_round

    def _local(
        self, work: Work[AnyChunk, Result], run: Run, advance: Advance, stack: ExitStack
    ) -> Callable[[Iterable[AnyChunk]], Iterator[ChunkResult[Result]]]:
        perform = partial(_perform, cast(LocalEngine, self.engine), work)

        def admitted(chunks: Iterable[AnyChunk]) -> Iterator[AnyChunk]:
            for chunk in chunks:
                run.check_cancelled()
                if self.engine.info.queued and (
                    cost := self.engine.cost(batch := work.outline(chunk))
                ):
                    run.spend(batch.name, cost.seconds)
                yield chunk

        if self.pool is not None:
            client = PoolClient(self.pool, perform, run)
            stack.callback(client.close)
            return lambda chunks: in_order(
                client.submit, client.collect, admitted(chunks), window=POOL_WINDOW
            )
        ended = threading.Event()

        def watch(rows: int) -> None:
            if ended.is_set():
                raise CancelledError("the call has ended")
            run.check_cancelled()
            advance(rows)

        if (count := thread_count()) == 1 or not self.engine.info.threaded:
            return lambda chunks: (perform(chunk, watch) for chunk in admitted(chunks))
        threads = ThreadPoolExecutor(count, "smoothcert")
        # After Ctrl-C or an error, a kernel that cannot be interrupted is left to end by itself.
        stack.push(lambda kind, *_: threads.shutdown(wait=kind is None))
        stack.callback(ended.set)
        submit, collect = partial(threads.submit, perform, advance=watch), partial(_result, run)
        return lambda chunks: in_order(submit, collect, admitted(chunks), window=4 * count)


def _result(run: Run, _: object, future: "Future[ChunkResult[Result]]") -> ChunkResult[Result]:
    while not wait([future], timeout=0.2).done:
        run.check_cancelled()
    return future.result()


def _perform(
    engine: LocalEngine, work: Work[AnyChunk, Result], chunk: AnyChunk, advance: Advance = unwatched
) -> ChunkResult[Result]:
    scores = engine.score(work.batch(chunk), advance)
    return ChunkResult(work.reduce(chunk, scores), scores.job_ids)


def _run_remotely(
    score: Callable[[Iterable[Batch]], Iterator[Scores]],
    work: Work[AnyChunk, Result],
    chunks: Iterable[AnyChunk],
) -> Iterator[ChunkResult[Result]]:
    to_send, sent = tee(chunks)
    for scores in score(map(work.batch, to_send)):
        yield ChunkResult(work.reduce(next(sent), scores), scores.job_ids)
