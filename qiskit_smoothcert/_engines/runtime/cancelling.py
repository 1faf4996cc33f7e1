"""Stops remote jobs, and says so when one may still run and be billed."""

import time
import warnings
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from qiskit.exceptions import QiskitError

from .patience import within

CANCEL_PAUSES: tuple[float, ...] = (0, 1, 3)
CANCEL_DEADLINE = 10.0


def cancel(jobs: Sequence[Any]) -> list[str]:
    """The ids of the jobs that were stopped; one that has finished keeps its result."""
    # The newest first, so that none moves up the queue and starts.
    running, stopped = list(reversed(jobs)), []
    for seconds in CANCEL_PAUSES:
        time.sleep(seconds if running else 0)
        for job in list(running):
            with suppress(QiskitError, OSError):
                if _stop(job):
                    stopped.append(job.job_id())
                running.remove(job)
    if running:
        warnings.warn(
            f"the Runtime jobs {', '.join(job.job_id() for job in reversed(running))} could not "
            "be cancelled, and may still run and be billed; cancel each with "
            "service.job(job_id).cancel()",
            stacklevel=2,
        )
    return stopped


def _stop(job: Any) -> bool:
    status = None
    with suppress(QiskitError, OSError):
        status = within(CANCEL_DEADLINE, job.status)
    if status in ("DONE", "ERROR"):
        return False
    if status != "CANCELLED":
        within(CANCEL_DEADLINE, job.cancel)
    return True
