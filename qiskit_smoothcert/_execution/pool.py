"""Spreads chunks over any ``concurrent.futures.Executor``.

`dispatch` uses it for threads and for a user's pool. Results come in submission order.
"""

import itertools
import os
import queue
import secrets
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Executor, Future
from contextlib import suppress
from typing import Any, Generic, NamedTuple, TypeVar

from .._engines.base import check_cancelled
from .._engines.usage import BudgetSpent

Item = TypeVar("Item")
Result = TypeVar("Result")

_CALLS_KEPT_BY_A_WORKER = 4
_FIRST_IN_FLIGHT = 8  # Until the workers have answered.
_MAX_IN_FLIGHT = 512
_MAX_TASKS_A_SUBMISSION = 32

POOL_WINDOW = _MAX_IN_FLIGHT * _MAX_TASKS_A_SUBMISSION

_HOST_TOKEN = secrets.token_hex(4)
_held: dict[str, Callable[[Any], Any]] = {}
_held_lock = threading.Lock()


def in_order(
    submit: Callable[[Item], "Future[Any]"],
    collect: Callable[[Item, "Future[Any]"], Result],
    tasks: Iterable[Item],
    window: int,
) -> Iterator[Result]:
    """Keep up to `window` tasks running; taking results as they finish would bias a stop."""
    running: deque[tuple[Item, Future[Any]]] = deque()
    spent = None
    try:
        try:
            for task in tasks:
                running.append((task, submit(task)))
                if len(running) >= window:
                    yield collect(*running.popleft())
        except BudgetSpent as error:
            spent = error
        while running:
            yield collect(*running.popleft())
        if spent is not None:
            raise spent
    finally:
        for _, future in running:
            future.cancel()


class _Missing(NamedTuple):
    """A worker's answer when it does not hold the function."""

    worker: str


def _serve(key: str, function: Callable[[Any], Any] | None, tasks: list[Any], attempt: int) -> Any:
    """Runs on a worker. `attempt` keeps a pool that caches calls from repeating an old answer."""
    with _held_lock:
        function = _held.pop(key, function)
        if function is None:
            return _Missing(f"{_HOST_TOKEN}:{os.getpid()}")
        _held[key] = function
        while len(_held) > _CALLS_KEPT_BY_A_WORKER:
            del _held[next(iter(_held))]
    return [function(task) for task in tasks]


class _Submission(NamedTuple):
    tasks: list[Any]
    answers: "list[Future[Any]]"
    delivers_to: str | None = None


class PoolClient(Generic[Item, Result]):
    """Runs one function on a pool, sending it only when a worker says that it lacks it.

    An Executor cannot address its workers, so this is what keeps the model from travelling with
    every task, and what serves a worker that joins or restarts later. A submission costs
    milliseconds, so few are made until workers answer, and a long backlog goes in bundles.
    """

    def __init__(
        self, pool: Executor, function: Callable[[Item], Result], cancelled: threading.Event
    ):
        self._pool, self._function, self._cancelled = pool, function, cancelled
        self._key = secrets.token_hex(16)
        self._attempts = itertools.count()
        self._backlog: deque[tuple[Item, Future[Result]]] = deque()
        self._room = _FIRST_IN_FLIGHT
        self._answered = 0
        self._sent: dict[Future[Any], _Submission] = {}
        self._finished: queue.SimpleQueue[Future[Any]] = queue.SimpleQueue()
        # What a worker turned down, held until the function that is on its way arrives.
        self._parked: dict[str, list[_Submission]] = {}

    def submit(self, task: Item) -> "Future[Result]":
        self._backlog.append((task, answer := Future[Result]()))
        return answer

    def collect(self, _: Item, answer: "Future[Result]") -> Result:
        while not answer.done():
            check_cancelled(self._cancelled)
            self._send_backlog()
            with suppress(queue.Empty):
                self._settle(self._finished.get(timeout=0.2))
        return answer.result()

    def close(self) -> None:
        for future in self._sent:
            future.cancel()
        with _held_lock:
            _held.pop(self._key, None)

    def _send_backlog(self) -> None:
        while self._backlog and self._room:
            size = min(1 + len(self._backlog) // 128, _MAX_TASKS_A_SUBMISSION)
            tasks, answers = zip(*(self._backlog.popleft() for _ in range(size)), strict=True)
            self._room -= 1
            self._send(_Submission(list(tasks), list(answers)))

    def _send(self, submission: _Submission) -> None:
        function = None if submission.delivers_to is None else self._function
        future = self._pool.submit(
            _serve, self._key, function, submission.tasks, next(self._attempts)
        )
        self._sent[future] = submission
        future.add_done_callback(self._finished.put)

    def _settle(self, future: "Future[Any]") -> None:
        submission, outcome = self._sent.pop(future), future.result()
        if not isinstance(outcome, _Missing):
            for answer, result in zip(submission.answers, outcome, strict=True):
                if not answer.cancelled():
                    answer.set_result(result)
            self._answered += 1
            self._room += 2 if _FIRST_IN_FLIGHT + self._answered <= _MAX_IN_FLIGHT else 1
            for parked in self._parked.pop(submission.delivers_to or "", ()):
                self._send(parked)
        elif outcome.worker in self._parked:
            self._parked[outcome.worker].append(submission)
        else:
            self._parked[outcome.worker] = []
            self._send(submission._replace(delivers_to=outcome.worker))
