"""Late, stalled and refused answers, and runs that resume on a changed device."""

import base64
import io
import json
import zlib

import numpy as np
import pytest
from qiskit import QuantumCircuit, qpy
from qiskit.circuit import Parameter
from qiskit.transpiler import InstructionProperties, Target, generate_preset_pass_manager
from qiskit_ibm_runtime import Sampler
from qiskit_ibm_runtime.fake_provider import FakeGuadalupeV2

from qiskit_smoothcert import SmoothedClassifier
from qiskit_smoothcert._engines.runtime import client
from tests.engines.runtime.calls import (
    CLIENT_TRIES,
    X,
    assert_paid_once,
    cancel_once_waiting,
    certify,
)
from tests.engines.runtime.client import backend_at, classifier
from tests.engines.runtime.server import STALL, Server


def test_the_oldest_supported_qiskit_can_read_the_journals_circuit(backend, journal):
    certify(backend, journal)
    (line,) = (line for line in journal.read_text().splitlines() if '"compiled"' in line)
    packed = json.loads(line)["compilation"]["qpy"]["zlib_base64"]
    assert qpy.get_qpy_version(io.BytesIO(zlib.decompress(base64.b64decode(packed)))) == 17


def test_a_resumed_run_keeps_its_state_preparations(journal):
    circuit, bell = QuantumCircuit(2), QuantumCircuit(2)
    circuit.ry(Parameter("w"), 0)
    bell.h(0)
    bell.cx(0, 1)

    def run(broken):
        backend = backend_at(server.server_port, server.device)
        for link in broken:
            backend.target.update_instruction_properties("cx", link, InstructionProperties(4e-7, 1))
        passes = generate_preset_pass_manager(1, backend, initial_layout=[1, 4])
        options = {"theta": [0], "shots": 1, "seed": 0, "draws_per_job": 10}
        clf = SmoothedClassifier(circuit, sampler=backend, pass_manager=passes, **options)
        clf.certify([bell], num_samples=20, journal=journal)

    with Server(FakeGuadalupeV2()) as server:
        server.on("submit", lambda job: job.end("Failed"), skip=1, after=True)
        with pytest.raises(RuntimeError, match="job-1 failed"):
            run([])
        run([(1, 4), (4, 1)])
    assert [job.circuits[0].count_ops()["cx"] for job in server.jobs] == [1, 1, 1]


@pytest.mark.parametrize("names", ["ba", "uv"])
def test_a_resumed_run_binds_renamed_parameters_by_position(server, backend, journal, names):
    def run(names):
        inputs, circuit = list(map(Parameter, names)), QuantumCircuit(2, 1)
        circuit.ry(inputs[0] + Parameter("w"), 0)
        circuit.ry(inputs[1], 1)
        circuit.measure(0, 0)
        options = {"theta": [0], "shots": 5, "seed": 0, "sampler": backend}
        clf = SmoothedClassifier(circuit, input_params=inputs, **options)
        return clf.certify([[0, np.pi]], num_samples=15, journal=journal)

    server.on("submit", lambda job: job.end("Failed"), after=True)
    with pytest.raises(RuntimeError, match="failed"):
        run("ab")
    assert run(names).data.counts.tolist() == [[15, 0]]


@pytest.mark.parametrize(("length", "named"), [(0, "returned nothing"), (100, "be decoded")])
def test_a_late_result_is_not_paid_for_again(server, backend, journal, length, named):
    def cut(job):
        whole.append(job.result)
        job.result = job.result[:length]

    whole = []
    server.on("results", cut)
    with pytest.raises(RuntimeError, match=f"job-0 .*{named}.*fetched once more"):
        certify(backend, journal)
    server.jobs[0].result = whole[0]
    assert_paid_once(server, certify(backend, journal))


def test_cancelling_is_retried_and_its_failure_is_reported(server, backend, journal):
    server.on("cancel", lambda job: 503 if job.id == "job-1" else None, skip=CLIENT_TRIES, times=99)
    server.on("cancel", lambda _: 503, times=CLIENT_TRIES)
    clf = classifier(backend)
    with pytest.warns(UserWarning, match="jobs job-1 could not be cancelled"):
        cancel_once_waiting(server, lambda: clf.run([(X,)], num_samples=15, journal=journal))
    assert [job.status for job in server.jobs] == ["Cancelled", "Queued", "Cancelled"]


def test_a_stalled_request_is_made_again(server, backend, journal, monkeypatch):
    monkeypatch.setattr(client, "ANSWER_DEADLINE", 0.5)
    monkeypatch.setattr(client, "DOWNLOAD_DEADLINE", 0.5)
    monkeypatch.setattr(client, "RETRY_PAUSES", (0,) * 20)
    for route in ("list", "status", "results"):
        server.on(route, lambda _: STALL)
    assert_paid_once(server, certify(backend, journal))
    assert len(server.stalled) == 3


def test_a_stalled_request_does_not_hold_up_cancelling(server, backend, journal):
    clf = classifier(backend)
    cancel_once_waiting(server, lambda: clf.run([(X,)], num_samples=15, journal=journal), STALL)
    assert [job.status for job in server.jobs] == ["Cancelled"] * 3
    assert server.stalled


def test_a_duplicate_that_is_listed_late_is_cancelled(server, backend, journal):
    def lagging(*request):
        return listed(*request) if "status" in server.requests else (200, {"jobs": [], "count": 0})

    def run_the_repetition(job):
        if job.id == "job-1":
            job.end("Completed")

    listed, server._list = server._list, lagging
    server.holding = True
    server.on("submit", lambda _: 502, after=True)
    server.on("status", run_the_repetition, times=99)
    result = classifier(backend).certify([[0]], num_samples=10, alpha=0.01, journal=journal)
    assert list(result.metadata["job_ids"]) == ["job-1"]
    assert [job.status for job in server.jobs] == ["Cancelled", "Completed"]


def test_what_was_sent_is_collected_before_a_submissions_error(server, backend, journal):
    server.on("submit", lambda _: 403, skip=2, times=2)
    with pytest.raises(Exception, match="403"):
        certify(backend, journal)
    assert len(server.paid) == server.requests.count("results") == 2
    assert_paid_once(server, certify(backend, journal))
    assert server.requests.count("results") == 3


def test_a_job_past_the_budget_is_not_examined(server, backend):
    without_gates = Target.from_configuration(["measure"], num_qubits=5)
    server.on("submit", lambda _: setattr(backend, "_target", without_gates))
    with pytest.warns(UserWarning, match="budget"):
        result = classifier(backend).certify(X, num_samples=10, alpha=0.01, budget=3)
    assert result.data.num_samples.tolist() == [10, 0]


def test_later_changes_to_a_samplers_options_are_not_seen(server, backend):
    clf = classifier(sampler := Sampler(backend))
    sampler.options.environment.job_tags = ["mine"]
    for each in (clf, clf.with_options(sampler=sampler)):
        each.certify([[0]], num_samples=10, alpha=0.01)
    assert ["mine" in job.request["tags"] for job in server.jobs] == [False, True]


def test_a_failed_fit_points_to_its_checkpoint(server, backend):
    server.on("submit", lambda job: job.end("Failed"), skip=1, after=True)
    with pytest.raises(RuntimeError, match=r"(?s)1 iterations are saved.*checkpoint="):
        classifier(backend, draws_per_job=None, shots=32).fit(X, [0, 1], iterations=3)
