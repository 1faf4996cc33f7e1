"""Waiting for the service: which faults pass, and how long to keep trying."""

import json
import sys
from collections.abc import Callable, Iterator
from typing import TypeVar

from ..control import Control

Answer = TypeVar("Answer")

RETRY_PAUSES: tuple[float, ...] = (1, 2, 4, 8, 16, 32, *[60] * 9)
"""About ten minutes in all, on top of the few retries of IBM's client."""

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


def pause(seconds: float, control: Control) -> None:
    control.cancelled.wait(seconds)
    control.check_cancelled()


def polling_pauses() -> Iterator[float]:
    seconds = _FIRST_POLL
    while True:
        yield seconds
        seconds = min(1.5 * seconds, _SLOWEST_POLL)
