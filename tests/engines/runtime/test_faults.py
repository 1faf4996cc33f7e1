"""Whatever goes wrong, no chunk is paid for twice or counted twice."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from qiskit import QuantumCircuit
from qiskit.circuit import Parameter
from qiskit_ibm_runtime import Sampler

from qiskit_smoothcert import SmoothedClassifier
from qiskit_smoothcert._engines.runtime import client, jobs
from qiskit_smoothcert._sampler import SmoothedSampler
from tests.engines.runtime.calls import (
    CLIENT_TRIES,
    COMPLETE,
    X,
    assert_paid_once,
    cancel_once_waiting,
    certify,
    paid_call,
)
from tests.engines.runtime.client import classifier
from tests.engines.runtime.server import DROP

VICTIM = """
import os, signal, sys
import numpy as np
from qiskit_smoothcert._storage.journal import Journal
from tests.engines.runtime.client import backend_at, classifier

port, journal, stage = sys.argv[1:]
write = Journal.append

def torn(self, line):
    if line.kind == "done" and self.lines(type(line)):
        self._file.write(b'{"kind": "done", "chu')
        self._file.flush()
        os.kill(os.getpid(), signal.SIGKILL)
    write(self, line)

if stage == "while recording":
    Journal.append = torn
classifier(backend_at(port), seed=None).certify([[0], [np.pi]], num_samples=15, journal=journal)
"""


@pytest.mark.skipif(sys.platform == "win32", reason="there is no SIGKILL")
@pytest.mark.parametrize(
    ("stage", "route", "after", "jobs_by_then"),
    [
        ("before submitting", "backend_status", False, 1),
        ("after submitting, before recording", "submit", True, 2),
        ("while waiting", "status", False, 3),
        ("while recording", None, False, 3),
    ],
)
def test_a_killed_process_resumes(server, backend, journal, stage, route, after, jobs_by_then):
    def kill(_):
        victim.kill()
        victim.wait()

    server.on(route, kill, skip=1, after=after)
    command = [sys.executable, "-c", VICTIM, str(server.server_port), str(journal), stage]
    with subprocess.Popen(command, cwd=Path(__file__).parents[3]) as victim:
        assert victim.wait(timeout=120) == -9
    assert len(server.jobs) == jobs_by_then
    assert_paid_once(server, certify(backend, journal, seed=None))
    assert len(server.jobs) == journal.read_text().count('"charge"') == 3
    server.requests.clear()
    assert_paid_once(server, certify(backend, journal, seed=None))
    assert not server.requests


@pytest.mark.parametrize("route", ["results", "status", "list"])
@pytest.mark.parametrize("fault", [DROP, 503])
def test_a_lost_answer_is_asked_for_again(server, backend, journal, route, fault):
    server.on(route, lambda _: fault, times=CLIENT_TRIES + 1)
    assert_paid_once(server, certify(backend, journal))
    assert server.requests.count("submit") == 3


def test_a_long_outage_ends_in_an_error_and_loses_nothing(server, backend, journal):
    server.on("results", lambda _: DROP, skip=1, times=4 * CLIENT_TRIES)
    with pytest.raises(ConnectionError, match="fetch the job job-1"):
        certify(backend, journal)
    assert_paid_once(server, certify(backend, journal))
    assert len(server.jobs) == 3


@pytest.mark.parametrize(
    ("fault", "after", "submitted"), [(DROP, False, 3), (DROP, True, 3), (502, True, 4)]
)
def test_a_submission_without_an_answer(server, backend, journal, fault, after, submitted):
    server.on("submit", lambda _: fault, skip=1, after=after)
    assert_paid_once(server, certify(backend, journal))
    assert len(server.jobs) == submitted


def test_of_two_finished_duplicates_the_older_counts(server, backend, journal):
    server.on("submit", lambda job: job.end("Completed") or 502, after=True, times=2)
    result = certify(backend, journal)
    assert result.data.counts.tolist() == COMPLETE
    assert list(result.metadata["job_ids"]) == ["job-0", "job-3", "job-4"]


def test_a_rejected_submission_is_not_repeated(server, backend, journal):
    server.on("submit", lambda _: 403)
    with pytest.raises(Exception, match="403"):
        certify(backend, journal)
    assert server.requests.count("submit") == 1
    assert_paid_once(server, certify(backend, journal))


def emptied(job):
    job.result = ""


@pytest.mark.parametrize(
    ("spoil", "named"),
    [
        (lambda job: job.end("Failed", reason="a cryostat warmed"), "failed.*cryostat"),
        (lambda job: job.end("Cancelled"), "was cancelled"),
        (lambda job: job.end("Cancelled", reason="too long", reason_code=1305), "QPU time"),
        (emptied, "returned nothing"),
    ],
)
def test_a_dead_job_is_named_and_alone_is_sent_again(server, backend, journal, spoil, named):
    server.on("submit", spoil, skip=1, after=True)
    with pytest.raises(RuntimeError, match=f"job-1 .*{named}.*same journal"):
        certify(backend, journal)
    result = certify(backend, journal)
    assert result.data.counts.tolist() == COMPLETE
    assert sorted(result.metadata["job_ids"]) == ["job-0", "job-2", "job-3"]
    lost, again = (server.jobs[i].request["params"]["quantum_program"]["items"] for i in (1, 3))
    assert lost[0]["circuit_arguments"] == again[0]["circuit_arguments"]


def test_a_result_of_the_wrong_shape_casts_no_votes(server, backend, journal):
    def swap(job):
        job.result = server.jobs[0].result

    server.on("submit", swap, skip=1, after=True)
    with pytest.raises(RuntimeError, match=r"job-1 .*shape \(10,\).*shape \(3,\)"):
        classifier(backend).certify([[0]], num_samples=13, journal=journal)


def test_several_dead_jobs_take_one_repetition(server, backend, journal):
    server.on("submit", lambda job: job.end("Failed"), times=3, after=True)
    with pytest.raises(RuntimeError, match=r"job-0 failed.*job-1, job-2"):
        certify(backend, journal)
    assert_paid_once(server, certify(backend, journal))


def interrupted(server, backend, journal, monkeypatch, **options):
    def ctrl_c(*_):
        raise KeyboardInterrupt

    server.holding = True
    with monkeypatch.context() as patch:
        patch.setattr(jobs, "pause", ctrl_c)
        with pytest.raises(KeyboardInterrupt):
            certify(backend, journal, **options)
    server.holding = False


def test_ctrl_c_leaves_the_jobs_to_be_reattached(server, backend, journal, monkeypatch):
    interrupted(server, backend, journal, monkeypatch)
    assert [job.status for job in server.jobs] == ["Queued"] * 3
    assert_paid_once(server, certify(backend, journal))
    assert len(server.jobs) == len(server.sessions) + 2 == 3


def test_an_unknown_job_is_given_up_only_the_second_time(server, backend, journal, monkeypatch):
    interrupted(server, backend, journal, monkeypatch)
    server.jobs[0].id, server.jobs[0].request["tags"] = "deleted", []
    with pytest.raises(RuntimeError, match="does not know the job job-0"):
        certify(backend, journal)
    assert len(server.jobs) == 3
    assert list(certify(backend, journal).metadata["job_ids"]) == ["job-3", "job-1", "job-2"]


def test_other_options_do_not_resume_a_run(backend, journal):
    certify(Sampler(backend), journal)
    with pytest.raises(ValueError, match="engine settings"):
        certify(Sampler(backend, {"dynamical_decoupling": {"enable": True}}), journal)


def test_cancelling_cancels_the_remote_jobs(server, backend, journal):
    clf = classifier(backend)
    cancel_once_waiting(server, lambda: clf.run([(X,)], num_samples=15, journal=journal))
    assert [job.status for job in server.jobs] == ["Cancelled"] * 3
    assert_paid_once(server, certify(backend, journal))


def test_the_jobs_of_probabilities_outlast_an_error(server, backend, tmp_path):
    server.on("submit", lambda job: job.end("Failed"), after=True)
    with pytest.raises(RuntimeError, match=r"(?s)job-0 failed.*journal="):
        classifier(backend).probabilities(np.zeros((15, 1)))
    (journal,) = tmp_path.glob("*.journal")
    found = classifier(backend).probabilities(np.zeros((15, 1)), journal=journal)
    assert found.tolist() == [[1, 0]] * 15
    assert [job.rows for job in server.paid] == [5, 10]


def test_a_smoothed_sampler_packs_and_cancels_remote_jobs(server, backend):
    circuit = classifier(backend)._runner.engine.compiled.base.circuit
    sampler = SmoothedSampler(Sampler(backend), 0.01, shots_per_draw=4)
    pubs = [(circuit, [0, 0]), (circuit, [0, np.pi])]
    counts = [pub.data.meas.get_counts() for pub in sampler.run(pubs, shots=10).result()]
    assert counts == [{"0": 10}, {"1": 10}]
    cancel_once_waiting(server, lambda: sampler.run(pubs, shots=10))
    assert [(job.rows, job.status) for job in server.jobs] == [(6, "Completed"), (6, "Cancelled")]


def test_a_dynamic_circuit_with_a_site_on_each_angle_resumes(server, backend, journal):
    circuit = QuantumCircuit(2, 2)
    for _ in range(11):
        circuit.ry(Parameter(f"w{circuit.size()}"), 0)
    circuit.measure(0, 0)
    with circuit.if_test((0, 1)):
        circuit.rx(np.pi, 1)
    circuit.measure(1, 1)
    options = {"theta": [np.pi / 11] * 11, "sigma": 0.01, "shots": 5, "draws_per_job": 10}
    clf = SmoothedClassifier(circuit, noise_on="angles", sampler=backend, **options)
    server.on("submit", lambda job: job.end("Failed"), after=True)
    with pytest.raises(RuntimeError, match="failed"):
        clf.certify(None, num_samples=15, journal=journal)
    assert clf.certify(None, num_samples=15, journal=journal).data.counts.tolist() == [
        [0, 0, 0, 15]
    ]


def test_an_error_that_the_caller_is_handling_is_not_taken_for_ours(server, backend, journal):
    server.on("submit", lambda job: job.end("Failed"), after=True)
    try:
        raise ConnectionError
    except ConnectionError:
        with pytest.raises(RuntimeError, match="job-0 failed"):
            certify(backend, journal)


def test_a_retry_is_logged(caplog, journal):
    answers = iter([ConnectionResetError(), "fine"])

    def request():
        if isinstance(answer := next(answers), Exception):
            raise answer
        return answer

    assert client.with_retries(request, "list the jobs", paid_call(journal)) == "fine"
    assert "Could not list the jobs (ConnectionResetError); next try in" in caplog.text
