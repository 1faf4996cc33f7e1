"""Runs tasks on an engine, over threads or a pool, and gives their results in order."""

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
from .._run.context import Control
from .base import Batch, Engine, LocalEngine, RemoteEngine, Scores
from .pool import POOL_WINDOW, PoolClient, in_order

Task = TypeVar("Task", contravariant=True)
Result = TypeVar("Result", covariant=True)


class Work(Protocol[Task, Result]):
    """The part of a call that stays fixed. A pool's workers receive it once, and then tasks.

    Both methods are pure functions of their arguments, so it does not matter who runs them.
    """

    def batch(self, task: Task) -> Batch:
        """Draw the task's angles."""

    def reduce(self, task: Task, scores: Floats) -> Result:
        """Condense the scores; those of an exact engine have no shot noise yet."""


class Done(NamedTuple, Generic[Result]):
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
        """The most rows, and the most inputs, for one task."""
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
        self, work: Work[Task, Result], control: Control
    ) -> Iterator[Callable[[Iterable[Task]], Iterator[Done[Result]]]]:
        """Yield a function that runs one round of tasks; it may be called many times."""
        run: Callable[..., Any]
        with ExitStack() as stack:
            if self.remote:
                score = stack.enter_context(cast(RemoteEngine, self.engine).open(control))
                run = partial(_run_remotely, score, work)
            else:
                run = self._local(work, control, stack)
            # A round that its caller abandons is closed here, before the threads and the engine.
            current = stack.enter_context(ExitStack())

            def run_round(tasks: Iterable[Task]) -> Iterator[Done[Result]]:
                current.close()
                results = cast(Generator[Done[Result], None, None], run(tasks))
                return current.enter_context(closing(results))

            yield run_round

    def _local(
        self, work: Work[Task, Result], control: Control, stack: ExitStack
    ) -> Callable[[Iterable[Task]], Iterator[Done[Result]]]:
        perform = partial(_perform, cast(LocalEngine, self.engine), work)

        def admitted(tasks: Iterable[Task]) -> Iterator[Task]:
            for task in tasks:
                control.check_cancelled()
                if self.engine.queued and (cost := self.engine.cost(batch := work.batch(task))):
                    control.spend(batch.name, cost.seconds)
                yield task

        if self.pool is not None:
            client = PoolClient(self.pool, perform, control)
            stack.callback(client.close)
            return lambda tasks: in_order(
                client.submit, client.collect, admitted(tasks), window=POOL_WINDOW
            )
        # Samplers use the cores themselves.
        if (count := _thread_count()) == 1 or not self.engine.exact:
            return lambda tasks: (perform(task) for task in admitted(tasks))
        threads = stack.enter_context(ThreadPoolExecutor(count, "smoothcert"))
        submit = partial(threads.submit, perform)
        return lambda tasks: in_order(submit, _result, admitted(tasks), window=4 * count)


def _result(_: object, future: "Future[Done[Result]]") -> Done[Result]:
    return future.result()


def _perform(engine: LocalEngine, work: Work[Task, Result], task: Task) -> Done[Result]:
    scores = engine.score(work.batch(task))
    return Done(work.reduce(task, scores.values), scores.job_ids)


def _run_remotely(
    score: Callable[[Iterable[Batch]], Iterator[Scores]],
    work: Work[Task, Result],
    tasks: Iterable[Task],
) -> Iterator[Done[Result]]:
    sent: deque[Task] = deque()

    def batches() -> Iterator[Batch]:
        for task in tasks:
            sent.append(task)
            yield work.batch(task)

    for scores in score(batches()):
        yield Done(work.reduce(sent.popleft(), scores.values), scores.job_ids)


def _thread_count() -> int:
    if (asked := os.environ.get("NUMBA_NUM_THREADS", "")).isdigit():
        return max(1, int(asked))
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1
