"""A journal's disk fills up while paid jobs are under way."""

import pytest

from qiskit_smoothcert._storage.journal import Journal
from tests.disks import disk_under
from tests.engines.runtime.calls import assert_paid_once, certify


@pytest.mark.parametrize(
    ("kind", "freed_at_once"),
    [("charge", True), ("submitting", False), ("submitted", True), ("done", False)],
)
def test_no_job_is_lost_or_paid_twice(server, backend, journal, monkeypatch, kind, freed_at_once):
    def filling(self, line):
        kinds.append(getattr(line, "state", line.kind))
        if kinds[-1] == kind and kinds.count(kind) == 2:
            disk.free = 20
        elif freed_at_once:
            disk.free = 1 << 30
        write(self, line)

    write, kinds = Journal.append, []
    monkeypatch.setattr(Journal, "append", filling)
    with (
        disk_under(journal, monkeypatch) as disk,
        pytest.raises(OSError, match=r"(?s)run\.journal could not be written.*work is kept"),
    ):
        certify(backend, journal)
    assert server.jobs
    assert_paid_once(server, certify(backend, journal))
    assert len(server.jobs) == 3
