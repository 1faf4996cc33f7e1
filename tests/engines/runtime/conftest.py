import tempfile

import pytest

from qiskit_smoothcert._engines.runtime import client, jobs, meter
from tests.engines.runtime.client import backend_at
from tests.engines.runtime.server import Server


@pytest.fixture(autouse=True)
def _quick_and_tidy(monkeypatch, tmp_path):
    monkeypatch.setattr(client, "RETRY_PAUSES", (0, 0, 0))
    monkeypatch.setattr(jobs, "_EMPTY_RESULT_PAUSES", (0, 0))
    monkeypatch.setattr(meter, "USAGE_PAUSES", (0, 0))
    monkeypatch.setattr(client, "CANCEL_PAUSES", (0, 0))
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))


@pytest.fixture
def server():
    with Server() as running:
        yield running


@pytest.fixture
def backend(server):
    return backend_at(server.server_port)


@pytest.fixture
def journal(tmp_path):
    return tmp_path / "run.journal"
