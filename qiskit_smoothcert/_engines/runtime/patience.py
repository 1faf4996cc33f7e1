"""Waiting for the service: which faults pass, and how long to keep trying."""

import json
import sys
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Future, wait
from typing import TypeVar

from ..control import Control

Answer = TypeVar("Answer")

RETRY_PAUSES: tuple[float, ...] = (1, 2, 4, 8, 16, 32, *[60] * 9)
"""About ten minutes in all, on top of the few retries of IBM's client."""

ANSWER_DEADLINE, DOWNLOAD_DEADLINE = 60.0, 900.0

_FIRST_POLL, _SLOWEST_POLL = 0.05, 10.0


def is_transient(error: BaseException | None, earlier: BaseException | None = None) -> bool:
    """Whether it is a lost connection or an overloaded service, however the client wrapped it.

    `earlier` is an error that the caller was handling already, which says nothing of this one.
    """
    while error is not None and error is not earlier:
        if (status := getattr(error, "status_code", None)) is not None:
            return bool(status in (-1, 408, 429) or status >= 500)
        if type(error).__name__ == "IBMNotAuthorizedError":
            return False
        if isinstance(error, OSError | json.JSONDecodeError):
            return True
        error = error.__cause__ or error.__context__
    return False


def retried(request: Callable[[], Answer], purpose: str, control: Control) -> Answer:
    """Repeat a request, which must be safe to repeat, with growing pauses."""
    pauses, earlier = iter(RETRY_PAUSES), sys.exception()
    while True:
        try:
            return request()
        except Exception as error:
            if not is_transient(error, earlier):
                raise
            if (seconds := next(pauses, None)) is None:
                raise ConnectionError(
                    f"the service could not be reached to {purpose}, in {len(RETRY_PAUSES) + 1} "
                    f"tries ({type(error).__name__}); check the connection and repeat the call"
                ) from error
        pause(seconds, control)


def within(seconds: float, request: Callable[[], Answer], control: Control | None = None) -> Answer:
    """Abandon a request at a deadline, or on cancellation: IBM's client would wait for ever."""
    answer: Future[Answer] = Future()

    def ask() -> None:
        try:
            answer.set_result(request())
        except BaseException as error:
            answer.set_exception(error)

    # Not an executor's thread, which the interpreter would wait for at exit.
    threading.Thread(target=ask, name="smoothcert-request", daemon=True).start()
    deadline = time.monotonic() + seconds
    while not wait([answer], _FIRST_POLL).done:
        if control is not None:
            control.check_cancelled()
        if time.monotonic() > deadline:
            raise TimeoutError(f"the service gave no answer in {seconds:g} s")
    return answer.result()


def asked(
    request: Callable[[], Answer], purpose: str, control: Control, *, download: bool = False
) -> Answer:
    """Repeat a request that only reads, with a deadline on each try."""
    seconds = DOWNLOAD_DEADLINE if download else ANSWER_DEADLINE
    return retried(lambda: within(seconds, request, control), purpose, control)


def pause(seconds: float, control: Control) -> None:
    control.cancelled.wait(seconds)
    control.check_cancelled()


def polling_pauses() -> Iterator[float]:
    seconds = _FIRST_POLL
    while True:
        yield seconds
        seconds = min(1.5 * seconds, _SLOWEST_POLL)
