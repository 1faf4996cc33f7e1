"""One small certification, and what the tests of faults check about it."""

import threading
from concurrent.futures import CancelledError
from threading import Event

import numpy as np
import pytest

from qiskit_smoothcert._engines.base import PaidCall
from qiskit_smoothcert._engines.usage import Usage
from qiskit_smoothcert._storage.journal import Journal
from tests.engines.runtime.client import classifier

X = [[0], [np.pi]]
COMPLETE = [[15, 0], [0, 15]]
CLIENT_TRIES = 6


def certify(backend, journal, **options):
    return classifier(backend, **options).certify(X, num_samples=15, journal=journal)


def assert_paid_once(server, result):
    assert result.data.counts.tolist() == COMPLETE
    assert sorted(result.metadata["job_ids"]) == [job.id for job in server.paid]
    assert [job.rows for job in server.paid] == [10, 10, 10]
    assert all(job.status != "Queued" for job in server.jobs)


def cancel_once_waiting(server, start, fault=None):
    waiting = threading.Event()
    server.holding = True
    server.on("status", lambda _: waiting.set() or fault)
    job = start()
    assert waiting.wait(60)
    assert job.cancel()
    with pytest.raises(CancelledError):
        job.result(60)
    server.holding = False


def paid_call(path):
    """What `execute` gives a remote engine, without a budget."""
    journal = Journal(path)
    journal.begin([])
    return PaidCall(journal, 0, Usage(journal), lambda _: None, lambda: (0, 0), Event())
