"""Fan-out over any ``concurrent.futures.Executor``, with results in submission order."""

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

from .control import BudgetSpent, Control

Task = TypeVar("Task")
Result = TypeVar("Result")

_CALLS_KEPT_BY_A_WORKER = 4

_HOST_TOKEN = secrets.token_hex(4)
_held: dict[str, Callable[[Any], Any]] = {}
_held_lock = threading.Lock()


def in_order(
    submit: Callable[[Task], "Future[Any]"],
    collect: Callable[[Task, "Future[Any]"], Result],
    tasks: Iterable[Task],
    window: int,
) -> Iterator[Result]:
    """Keep up to `window` tasks running; taking results as they finish would bias a stop."""
    running: deque[tuple[Task, Future[Any]]] = deque()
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


def _serve(key: str, function: Callable[[Any], Any] | None, task: Any, attempt: int) -> Any:
    """Runs on a worker. `attempt` keeps a pool that caches calls from repeating an old answer."""
    with _held_lock:
        function = _held.pop(key, function)
        if function is None:
            return _Missing(f"{_HOST_TOKEN}:{os.getpid()}")
        _held[key] = function
        while len(_held) > _CALLS_KEPT_BY_A_WORKER:
            del _held[next(iter(_held))]
    return function(task)


class _Ticket(NamedTuple):
    task: Any
    answer: "Future[Any]"
    delivers_to: str | None = None


class PoolClient(Generic[Task, Result]):
    """Runs one function on a pool, sending it only when a worker says that it lacks it.

    An Executor cannot address its workers, so this is what keeps the model from travelling with
    every task, and what serves a worker that joins or restarts later.
    """

    def __init__(self, pool: Executor, function: Callable[[Task], Result], control: Control):
        self._pool, self._function, self._control = pool, function, control
        self._key = secrets.token_hex(16)
        self._attempts = itertools.count()
        self._sent: dict[Future[Any], _Ticket] = {}
        self._finished: queue.SimpleQueue[Future[Any]] = queue.SimpleQueue()
        # Tasks that a worker turned down, held until the function that is on its way arrives.
        self._parked: dict[str, list[_Ticket]] = {}

    def submit(self, task: Task) -> "Future[Result]":
        ticket = _Ticket(task, Future())
        self._send(ticket)
        return ticket.answer

    def collect(self, _: Task, answer: "Future[Result]") -> Result:
        while not answer.done():
            self._control.check_cancelled()
            with suppress(queue.Empty):
                self._settle(self._finished.get(timeout=0.2))
        return answer.result()

    def close(self) -> None:
        for future in self._sent:
            future.cancel()
        with _held_lock:
            _held.pop(self._key, None)

    def _send(self, ticket: _Ticket) -> None:
        function = None if ticket.delivers_to is None else self._function
        future = self._pool.submit(_serve, self._key, function, ticket.task, next(self._attempts))
        self._sent[future] = ticket
        future.add_done_callback(self._finished.put)

    def _settle(self, future: "Future[Any]") -> None:
        ticket, outcome = self._sent.pop(future), future.result()
        if not isinstance(outcome, _Missing):
            if not ticket.answer.cancelled():
                ticket.answer.set_result(outcome)
            for parked in self._parked.pop(ticket.delivers_to or "", ()):
                self._send(parked)
        elif outcome.worker in self._parked:
            self._parked[outcome.worker].append(ticket)
        else:
            self._parked[outcome.worker] = []
            self._send(ticket._replace(delivers_to=outcome.worker))
