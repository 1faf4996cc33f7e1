"""Certificates say what the run cost, and when and where it ran."""

import json
from datetime import UTC, datetime

import pytest
from qiskit.transpiler import generate_preset_pass_manager
from qiskit_ibm_runtime.fake_provider import FakeManilaV2

from qiskit_smoothcert import Certificates, NoisySimulator
from tests.engines.runtime.calls import X, assert_paid_once, certify
from tests.engines.runtime.client import classifier

pytestmark = pytest.mark.filterwarnings("error::UserWarning")
KEYS = "qpu_seconds reported_qpu_seconds started finished calibrations layouts depth"


def receipt(result):
    return {key: result.metadata[key] for key in KEYS.split()}


def on_qubit(qubit, backend):
    return {"pass_manager": generate_preset_pass_manager(1, backend, initial_layout=[qubit])}


@pytest.mark.parametrize("lag", [0, 2])
def test_the_receipt_is_recorded_printed_and_saved(server, backend, journal, tmp_path, lag):
    server.seconds_a_job, server.queue_seconds, server.usage_lag = 20, 600, lag
    result = certify(backend, journal, **on_qubit(3, backend))
    assert receipt(result) == {
        "qpu_seconds": pytest.approx(classifier(backend).plan(X, num_samples=15).seconds, abs=1e-4),
        "reported_qpu_seconds": pytest.approx(server.billed),
        "started": "2026-03-01T12:10:00+00:00",
        "finished": "2026-03-01T12:11:00+00:00",
        "calibrations": ["2026-03-01T11:00:00+00:00"],
        "layouts": [[3]],
        "depth": server.jobs[0].circuits[0].depth(),
    }
    for line in [
        f"Qubits [3], depth {result.metadata['depth']}",
        "About 6.0 QPU s by estimate, 60.0 s as the service reported",
        "Ran from 2026-03-01 12:10 to 12:11 UTC; calibration of 2026-03-01 11:00 UTC",
    ]:
        assert line in repr(result)
        assert line in result._repr_html_()
    result.save(tmp_path / "c.json")
    assert receipt(Certificates.load(tmp_path / "c.json")) == receipt(result)
    assert receipt(certify(backend, journal)) == receipt(result)


def test_a_resumed_run_has_one_receipt_and_warns_of_a_recalibration(server, backend, journal):
    def break_off(job):
        job.seconds, job.started = 0.5, server.now
        job.end("Failed")

    server.on("status", break_off, skip=1)
    with pytest.raises(RuntimeError, match="job-1 failed"):
        certify(backend, journal, **on_qubit(3, backend))
    server.wait(86400)
    server.recalibrate()
    with pytest.warns(UserWarning, match="recalibrated"):
        result = certify(backend, journal, **on_qubit(3, backend))
    found = receipt(result)
    assert found["qpu_seconds"] == pytest.approx(4 * 2.013, abs=0.01)
    assert found["reported_qpu_seconds"] == pytest.approx(server.billed)
    assert (found["started"][:13], found["finished"][:13]) == ("2026-03-01T12", "2026-03-02T12")
    assert (len(found["calibrations"]), found["layouts"]) == (2, [[3]])
    assert result.metadata["draws_by_calibration"] == [[10, 5], [10, 5]]
    assert "recalibrated" in repr(result.covers_error(0.01))


@pytest.mark.parametrize("fault", ["unreachable", "pending", "in other units", "garbled"])
def test_a_usage_that_is_not_reported_costs_no_result(server, backend, journal, fault):
    answers = {
        "unreachable": (403, {}),
        "pending": (200, {"usage": {"status": "pending", "qpu_charge_time_seconds": 1}}),
        "in other units": (200, {"usage": {"status": "complete", "value": 7}}),
        "garbled": (200, {"usage": [], "timestamps": {"running": "soon"}}),
    }
    metrics = server._metrics
    server._metrics = lambda job, *_: answers[fault] if job.id == "job-1" else metrics(job)
    assert_paid_once(server, result := certify(backend, journal))
    assert result.metadata["reported_qpu_seconds"] is None
    assert "About 6.0 QPU s by estimate\n" in repr(result)


@pytest.mark.parametrize("rehearsed", [lambda device: device, NoisySimulator])
def test_a_rehearsal_has_a_receipt_and_a_simulator_has_none(journal, rehearsed):
    clf = classifier(rehearsed(device := FakeManilaV2()))
    before = datetime.now(UTC).replace(microsecond=0)
    with pytest.warns(UserWarning, match="budget"):
        part = clf.certify(X, num_samples=15, budget=5, journal=journal)
    found = receipt(whole := clf.certify(X, num_samples=15, journal=journal))
    assert found["qpu_seconds"] == pytest.approx(clf.plan(X, num_samples=15).seconds)
    assert (found["reported_qpu_seconds"], found["started"]) == (None, part.metadata["started"])
    assert before <= datetime.fromisoformat(found["finished"]) <= datetime.now(UTC)
    calibrations = list(map(datetime.fromisoformat, found["calibrations"]))
    assert calibrations == [device.properties().last_update_date]
    assert f"Qubits {found['layouts'][0]}" in repr(whole)
    simulated = classifier(None).certify(X, num_samples=15)
    assert not any(receipt(simulated).values())
    assert "QPU" not in repr(simulated)


def test_a_files_receipt_is_checked_and_may_have_many_copies(backend, journal, tmp_path):
    def edited(**changes):
        path.write_text(json.dumps(saved | {"metadata": saved["metadata"] | changes}))
        return Certificates.load(path)

    certify(backend, journal).save(path := tmp_path / "c.json")
    saved = json.loads(path.read_text())
    printed = repr(edited(layouts=[[2 * i, 2 * i + 1] for i in range(30)]))
    assert "30 copies on qubits [0, 1], [2, 3]," in printed
    assert "[58, 59], depth" in printed
    for change in [{"started": "noon"}, {"layouts": [3]}, {"qpu_seconds": "1"}, {"depth": -1}]:
        with pytest.raises(ValueError, match="is damaged"):
            edited(**change)
