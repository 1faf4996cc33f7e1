"""Runs chunks on an engine: in this thread, on several, on a pool or as paid jobs.

Results come in the order of the chunks, since taking them as they finish would bias an early stop.
"""

import threading
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import CancelledError, Executor, Future, ThreadPoolExecutor, wait
from contextlib import ExitStack, closing, contextmanager
from functools import partial
from itertools import tee
from typing import Any, TypeAlias, cast

from .._engines.base import (
    Advance,
    Batch,
    LocalEngine,
    PaidCall,
    RemoteEngine,
    Scores,
    check_cancelled,
    thread_count,
    unwatched,
)
from .pool import POOL_WINDOW, PoolClient, in_order
from .progress import Progress
from .task import RunRound, Work

_Answer: TypeAlias = tuple[Any, tuple[str, ...], int]
"""A chunk's result, its jobs' ids and its number of draws."""
_StartRound: TypeAlias = Callable[[Iterable[Any]], Iterator[_Answer]]


@contextmanager
def remotely(
    engine: RemoteEngine, work: Work[Any, Any], call: PaidCall, progress: Progress
) -> Iterator[RunRound]:
    with engine.open(call) as score:

        def start_round(chunks: Iterable[Any]) -> Iterator[_Answer]:
            to_send, sent = tee(chunks)
            for scores in score(map(work.batch, to_send)):
                yield _answer(work, next(sent), scores)

        with _one_round_at_a_time(start_round, progress, call.cancelled) as run_round:
            yield run_round


@contextmanager
def locally(
    engine: LocalEngine,
    work: Work[Any, Any],
    pool: Executor | None,
    charge: Callable[[Batch], None],
    progress: Progress,
    cancelled: threading.Event,
) -> Iterator[RunRound]:
    """An engine that rehearses a device has `charge` admit each batch before it runs."""
    perform = partial(_perform, engine, work)
    ended = threading.Event()

    def admitted(chunks: Iterable[Any]) -> Iterator[Any]:
        for chunk in chunks:
            check_cancelled(cancelled)
            if engine.info.queued:
                charge(work.outline(chunk))
            yield chunk

    def advance(rows: int) -> None:
        if ended.is_set():
            raise CancelledError("the call has ended")
        check_cancelled(cancelled)
        progress.scored(rows)

    def collect(_: object, future: "Future[_Answer]") -> _Answer:
        while not wait([future], timeout=0.2).done:
            check_cancelled(cancelled)
        return future.result()

    def start_round(chunks: Iterable[Any]) -> Iterator[_Answer]:
        if client is not None:
            return in_order(client.submit, client.collect, admitted(chunks), POOL_WINDOW)
        if threads is not None:
            submit = partial(threads.submit, perform, advance=advance)
            return in_order(submit, collect, admitted(chunks), 4 * thread_count())
        return (perform(chunk, advance) for chunk in admitted(chunks))

    client = threads = None
    with ExitStack() as stack:
        if pool is not None:
            client = stack.enter_context(closing(PoolClient(pool, perform, cancelled)))
        elif engine.info.threaded and thread_count() > 1:
            threads = executor = ThreadPoolExecutor(thread_count(), "smoothcert")
            # After Ctrl-C or an error, a kernel that cannot be interrupted is left to end alone.
            stack.push(lambda error_type, *_: executor.shutdown(wait=error_type is None))
            stack.callback(ended.set)
        yield stack.enter_context(_one_round_at_a_time(start_round, progress, cancelled))


@contextmanager
def _one_round_at_a_time(
    start_round: _StartRound, progress: Progress, cancelled: threading.Event
) -> Iterator[RunRound]:
    """A round that its caller abandons is closed before the next one, and before the engine."""

    def counted(answers: Iterator[_Answer]) -> Iterator[tuple[Any, tuple[str, ...]]]:
        for result, job_ids, draws in answers:
            yield result, job_ids
            progress.finished(draws)  # Only now, so that a warning as an error loses no result.
            check_cancelled(cancelled)

    def run_round(chunks: Iterable[Any]) -> Iterator[tuple[Any, tuple[str, ...]]]:
        current.close()
        answers = cast(Generator[_Answer, None, None], start_round(chunks))
        return counted(current.enter_context(closing(answers)))

    with ExitStack() as current:
        yield run_round


def _perform(
    engine: LocalEngine, work: Work[Any, Any], chunk: Any, advance: Advance = unwatched
) -> _Answer:
    return _answer(work, chunk, engine.score(work.batch(chunk), advance))


def _answer(work: Work[Any, Any], chunk: Any, scores: Scores) -> _Answer:
    return work.reduce(chunk, scores), scores.job_ids, len(scores.values)
