"""What IBM's service does over time: expiring Batches, allowances, its bill and its limits."""

import warnings

import numpy as np
import pytest
from qiskit import QuantumCircuit
from qiskit.circuit import Parameter
from qiskit.primitives.containers.sampler_pub import SamplerPub
from qiskit_ibm_runtime import Batch, Sampler
from qiskit_ibm_runtime.fake_provider import FakeFractionalBackend, FakeManilaV2

from qiskit_smoothcert import SmoothedClassifier
from qiskit_smoothcert._engines.runtime import client
from qiskit_smoothcert._execution import budget
from qiskit_smoothcert.training import SNES
from tests.devices import FractionalFez, encoded_ansatz
from tests.engines.runtime.calls import X, assert_paid_once, certify
from tests.engines.runtime.client import backend_at, classifier
from tests.engines.runtime.parts import SimulatorInParts, parts
from tests.engines.runtime.server import Server, check_size

pytestmark = pytest.mark.filterwarnings("error::UserWarning")
FIT = {"optimizer": SNES(population=4), "iterations": 3}


def one_job_each(backend, inputs, **options):
    return classifier(backend).certify([[0]] * inputs, num_samples=10, alpha=0.01, **options)


def batches(server):
    return [job.batch and int(job.batch[-1]) for job in server.jobs]


@pytest.mark.parametrize(
    ("draws_per_job", "expected"), [(None, [None] * 3), (4, [0, 0, 1, 1, 2, 2])]
)
def test_no_batch_has_to_outlive_a_round(server, backend, draws_per_job, expected):
    server.queue_seconds = 3600
    classifier(backend, draws_per_job=draws_per_job).fit(X, [0, 1], **FIT)
    assert batches(server) == expected
    assert server.paid == server.jobs
    assert all(batch["state"] == "closed" for batch in server.sessions.values())


@pytest.mark.parametrize("status", ["Failed", "Cancelled"])
def test_jobs_left_in_an_expired_batch_are_sent_again_uncharged(
    server, backend, journal, monkeypatch, status
):
    server.batch_seconds, server.expired_status = 1, status
    monkeypatch.setattr(budget, "UNASKED_SECONDS", 6.1)  # Enough for three jobs, side by side.
    result = certify(backend, journal)
    assert_paid_once(server, result)
    assert batches(server) == [0, 0, 0, 1, 1, None]
    assert result.metadata["qpu_seconds"] == pytest.approx(server.billed, abs=0.01)
    first, last = (server.jobs[i].pubs[0].parameter_values.as_array() for i in (2, 5))
    np.testing.assert_array_equal(first, last)


def test_a_batch_may_expire_without_a_journal(server, backend):
    server.batch_seconds = 1
    found = classifier(backend, draws_per_job=1).probabilities(X)
    assert found.tolist() == [[1, 0], [0, 1]]
    assert [job.status for job in server.jobs] == ["Completed", "Failed", "Completed"]


def test_a_job_that_the_user_cancels_in_the_queue_is_not_sent_again(server, backend, journal):
    server.on("submit", lambda job: job.end("Cancelled", ran=False), after=True)
    with pytest.raises(RuntimeError, match="job-0 was cancelled"):
        certify(backend, journal)
    assert len(server.jobs) == 3
    assert_paid_once(
        server, classifier(backend).certify(X, num_samples=15, budget=6.1, journal=journal)
    )


def test_a_job_that_can_never_start_is_tried_three_times(server, backend):
    server.on("submit", lambda job: job.end("Failed", ran=False, reason="x"), after=True, times=99)
    with pytest.raises(RuntimeError, match="job-4 failed"):
        one_job_each(backend, 2)
    assert batches(server) == [0, 0, 1, 1, None, None]


def test_the_users_own_batch_is_a_limit_that_is_kept(server, backend, journal):
    server.batch_seconds = 1
    with pytest.raises(RuntimeError, match=r"job-1 failed before it started.*Batch or Session"):
        certify(Sampler(Batch(backend)), journal)
    assert len(server.jobs) == 3
    assert_paid_once(server, certify(backend, journal))


@pytest.mark.parametrize(
    "call",
    [
        lambda clf: clf.certify(X, num_samples=15),
        lambda clf: clf.fit(X, [0, 1], **FIT),
        lambda clf: clf.probabilities(X * 15),
    ],
)
@pytest.mark.parametrize("kind", ["usage_limit_seconds", "usage_allocation_seconds"])
def test_a_call_beyond_the_allowance_sends_nothing(server, backend, call, kind):
    server.limit, server.limit_kind = 5, kind
    with pytest.raises(RuntimeError, match=r"about 6\.0 QPU seconds.* 5\.0 s left.*budget="):
        call(classifier(backend))
    assert not server.jobs


def test_a_budget_within_the_allowance_runs_a_part(server, backend, journal):
    server.limit = 5
    with pytest.warns(UserWarning, match="budget of 5"):
        assert one_job_each(backend, 3, budget=5, journal=journal).data.num_samples.sum() == 20
    server.limit = 7
    assert one_job_each(backend, 3, journal=journal).metadata["complete"]
    assert len(server.jobs) == 3


def test_a_call_that_may_stop_early_is_warned(server, backend):
    server.limit = 5
    with pytest.warns(UserWarning, match=r"may need up to .* 5\.0 s left"):
        classifier(backend, draws_per_job=None).certify(X, num_samples=2000, target_radius=0.5)


def test_no_job_is_sent_to_be_cut_off_by_the_allowance(server, backend, journal):
    server.limit = 100
    server.on("submit", lambda _: setattr(server, "limit", 5))
    with pytest.warns(UserWarning, match=r"1\.0 s left.*journal=.*more time"):
        result = one_job_each(backend, 3, journal=journal)
    assert result.data.num_samples.tolist() == [10, 10, 0]
    assert server.paid == server.jobs


def test_a_fit_keeps_what_it_reached_within_the_allowance(server, backend):
    server.limit, server.seconds_a_job = 7, 3
    with pytest.warns(UserWarning, match="left.*after 2 of 3 iterations"):
        classifier(backend).fit(X, [0, 1], **FIT)
    assert server.paid == server.jobs


@pytest.mark.parametrize("lag", [0, 1])
def test_a_higher_bill_spends_the_budget_sooner(server, backend, tmp_path, lag):
    server.seconds_a_job, server.usage_lag = 6, lag
    for _ in range(2):
        with pytest.warns(UserWarning, match="after 2 of 3 iterations"):
            classifier(backend).fit(X, [0, 1], budget=15, checkpoint=tmp_path / "fit", **FIT)
    assert 12 < server.billed < 15


def test_a_lower_bill_leaves_room_for_more(server, backend):
    server.seconds_a_job = 1
    assert one_job_each(backend, 3, budget=5).metadata["complete"]


def test_a_job_takes_a_few_minutes_at_most(backend):
    plan = classifier(backend, shots=1000, draws_per_job=None).plan(X, num_samples=10_000)
    assert 60 < plan.seconds / plan.jobs < 180


@pytest.mark.parametrize("pairs", [0, 2])
def test_a_job_of_few_shots_fits_the_control_system(backend, pairs):
    circuit = QuantumCircuit(5)
    circuit.ry(Parameter("w"), 0)
    for _ in range(40):
        circuit.sx(0)
        for pair in [(0, 1), (2, 3)][:pairs]:
            circuit.cx(*pair)
        circuit.barrier()
    clf = SmoothedClassifier(circuit, interpret=bool, theta=[0], sampler=backend, shots=1)
    engine = clf._runner.engine
    sent, (rows, _) = engine.compiled.circuits(None).bindables[0].circuit, engine.capacity(None)
    check_size([SamplerPub.coerce((sent, np.zeros((rows, sent.num_parameters)), 1))])
    with pytest.raises(ValueError, match="too many"):
        check_size([SamplerPub.coerce((sent, np.zeros((2 * rows, sent.num_parameters)), 1))])


@pytest.mark.parametrize("remote", [True, False])
def test_the_delay_between_shots(backend, remote):
    def with_delay(seconds):
        device = backend if remote else FakeManilaV2()
        return classifier(Sampler(device, {"execution": {"rep_delay": seconds}}))

    for seconds, named in [(0, "rep_delay=0 "), (1e-3, r"rep_delay=0\.001 .*0\.0005")]:
        with pytest.raises(ValueError, match=named):
            with_delay(seconds)
    with_delay(500e-6)
    with pytest.warns(UserWarning, match="independent"):
        clf = with_delay(1e-5)
    assert "rep_delay" in repr(clf.certify([[0]], num_samples=10, alpha=0.01))


def test_gate_twirling_of_rzz_needs_its_own_group():
    def twirled(**group):
        sampler = Sampler(backend, {"twirling": {"enable_gates": True, **group}})
        options = {"theta": [np.pi / 2], "sigma": 0.01, "shots": 4, "seed": 0}
        return SmoothedClassifier(circuit, sampler=sampler, **options)

    circuit = QuantumCircuit(2)
    circuit.h(0)
    circuit.x(1)
    circuit.rzz(Parameter("t"), 0, 1)
    circuit.sx(0)
    with Server(FakeFractionalBackend()) as server:
        backend = backend_at(server.server_port, server.device)
        with pytest.raises(ValueError, match=r"rzz.*local_pauli"):
            twirled()
        result = twirled(group="local_pauli").certify(None, num_samples=12)
    assert result.data.counts.tolist() == [[0, 0, 0, 12]]


def test_the_deprecated_limit_on_a_jobs_time_counts_too(server, backend):
    with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
        sampler = Sampler(backend, {"environment": {"max_execution_time": 3}})
        with pytest.raises(ValueError, match="max_execution_time=3"):
            classifier(sampler, shots=1000).certify([[0]], num_samples=10, alpha=0.01)
    assert not server.jobs


def test_the_users_tags_leave_room_for_two(server, backend):
    one_job_each(Sampler(backend, {"environment": {"job_tags": list("abcdef")}}), 1)
    with pytest.raises(ValueError, match=r"8 tags.*got 7"):
        classifier(Sampler(backend, {"environment": {"job_tags": list("abcdefg")}}))


def test_a_limit_on_submissions_is_waited_out(server, backend, journal, monkeypatch):
    server.submissions_a_minute = 2
    monkeypatch.setattr(client, "RETRY_PAUSES", (30, 30))
    monkeypatch.setattr(client, "pause", lambda seconds, _: server.wait(seconds))
    assert_paid_once(server, certify(backend, journal))
    assert (server.requests.count("submit"), len(server.jobs)) == (5, 3)


@pytest.mark.parametrize("copies", [1, 3])
def test_calibration_sites_on_a_heron_with_fractional_gates(copies):
    device, (circuit, readout) = FractionalFez(), encoded_ansatz(reps=1)
    options = {
        "theta": np.zeros(8),
        "sigma": 0.05,
        "shots": 15,
        "seed": 0,
        "copies": copies,
        **readout,
    }
    with Server(device, SimulatorInParts(device.target)) as server:
        backend = backend_at(server.server_port, device)
        clf = SmoothedClassifier(circuit, noise_on="calibration", sampler=backend, **options)
        result = clf.certify([[0] * 4, [np.pi, 0, 0, 0]], num_samples=200, tolerance=0.01)
    assert result.data.label.tolist() == [0, 1]
    assert result.covers_error(0.01)
    part, *_ = found = parts(server.jobs[0].pubs[0])
    assert len(found) == copies
    assert sorted(map(sorted, result.metadata["layouts"])) == [each.qubits for each in found]
    pulses = {name: [a for s, _, a in part.gates if s.name == name] for name in ("rx", "rzz")}
    assert np.std(np.log(pulses["rx"])) == pytest.approx(0.05, rel=0.2)
    assert np.std(pulses["rzz"]) == pytest.approx(0.05 / 2, rel=0.2)
    assert np.mean(pulses["rzz"]) == pytest.approx(np.pi / 4, abs=0.01)


def test_calibration_sites_without_fractional_gates_are_refused(server, backend):
    clf = classifier(backend, noise_on="calibration", sigma=0.05)
    with pytest.raises(ValueError, match="use_fractional_gates=True"):
        clf.certify(X, num_samples=15)
    assert not server.jobs
    assert not server.sessions
