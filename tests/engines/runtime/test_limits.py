"""A budget and the instance's limit hold by the server's own bill, in whichever unit it comes."""

import tempfile
from contextlib import nullcontext

import numpy as np
import pytest
from qiskit import QuantumCircuit
from qiskit.circuit import Parameter
from qiskit.primitives.containers.sampler_pub import SamplerPub
from qiskit_ibm_runtime import Sampler, Session

from qiskit_smoothcert import SmoothedClassifier, SmoothedEstimator
from qiskit_smoothcert._engines.device import target
from qiskit_smoothcert._engines.runtime import client
from qiskit_smoothcert.integrations import SmoothedGradient
from tests.engines.runtime.calls import assert_paid_once, certify
from tests.engines.runtime.client import classifier
from tests.engines.runtime.parts import SimulatorInParts
from tests.engines.runtime.server import check_size

pytestmark = pytest.mark.filterwarnings("error::UserWarning")


@pytest.fixture(autouse=True)
def _quick_device(server):
    server.simulator = SimulatorInParts()


def run(sampler, jobs, **options):
    """How many of the jobs, each estimated at 2.013 s, give their input's votes."""
    result = classifier(sampler).certify([[0]] * jobs, num_samples=10, alpha=0.01, **options)
    return np.count_nonzero(result.data.num_samples)


@pytest.mark.parametrize("lag", [0, 2])
def test_jobs_far_above_their_estimates_neither_pass_a_budget_nor_are_lost(server, backend, lag):
    server.seconds_a_job, server.usage_lag = 13, lag
    with pytest.warns(UserWarning, match="budget of 30"):
        assert run(backend, 5, budget=30) == 2
    assert server.paid == server.jobs
    assert 26 < server.billed < 30


def test_an_ample_budget_is_shared_among_jobs_in_flight(server, backend):
    def note_exposure(_):
        queued = [job.request["cost"] for job in server.jobs if job.status == "Queued"]
        exposures.append(server.billed + sum(queued))

    exposures = []
    server.on("submit", note_exposure, after=True, times=99)
    assert run(backend, 6, budget=50) == 6
    assert server.most_pending == 4
    assert max(exposures) <= 50


def test_the_price_of_a_plan_is_budget_enough(server, backend):
    plan = classifier(backend).plan([[0]] * 3, num_samples=10, alpha=0.01)
    assert run(backend, 3, budget=plan.seconds + 1e-3) == 3


@pytest.mark.parametrize(("jobs", "paid_for"), [(1, 1), (3, 3), (3, 1)])
def test_a_slightly_slow_device_gives_what_the_estimates_promised(server, backend, jobs, paid_for):
    clf, options = classifier(backend, shots=3000), {"num_samples": 10, "alpha": 0.01}
    budget = paid_for * (each := clf.plan([[0]], **options).seconds)
    server.seconds_a_job += 0.2 * each
    with pytest.warns(UserWarning, match="is spent") if jobs > paid_for else nullcontext():
        result = clf.certify([[0]] * jobs, budget=budget, **options)
    assert np.count_nonzero(result.data.num_samples) == len(server.jobs) == paid_for


def test_a_very_slow_device_is_stopped_near_the_price_of_its_plan(server, backend):
    clf, options = classifier(backend, shots=3000), {"num_samples": 10, "alpha": 0.01}
    budget, server.seconds_a_job = clf.plan([[0]], **options).seconds, 100
    with pytest.raises(RuntimeError, match="cut off"):
        clf.certify([[0]], budget=budget, **options)
    assert server.billed <= 1.25 * budget + 1


def slope(backend, budget):
    circuit = QuantumCircuit(1)
    circuit.ry(Parameter("t"), 0)
    estimator = SmoothedEstimator(
        0.01, sampler=backend, shots=200, num_samples=16, alpha=0.2, seed=0
    )
    job = SmoothedGradient(estimator, budget=budget).run([circuit], ["Z"], [[1.0]])
    return job.result().gradients[0][0]


def test_a_gradient_has_one_budget_and_pays_for_no_round_twice(
    server, backend, tmp_path, monkeypatch
):
    monkeypatch.setattr(tempfile, "tempdir", str(folder := tmp_path / "kept"))
    folder.mkdir()
    server.seconds_a_job = 7
    with pytest.raises(RuntimeError, match=r"budget of 10.*repeat the call in this process"):
        slope(backend, 10)
    assert server.billed < 10
    assert slope(backend, 20) == pytest.approx(-np.sin(1), abs=0.15)
    assert len(server.jobs) == 2
    assert not list(folder.iterdir())


def test_a_job_is_cut_off_at_the_budget_and_the_others_are_kept(server, backend, journal):
    server.on("submit", lambda _: setattr(server, "seconds_a_job", 40), skip=1)
    with pytest.warns(UserWarning, match="job-1 was cut off.*larger budget"):
        assert run(backend, 2, budget=10, journal=journal) == 1
    assert 10 <= server.billed < 11
    assert run(backend, 2, budget=60, journal=journal) == 2
    assert [job.id for job in server.paid] == ["job-0", "job-2"]


def test_jobs_that_an_earlier_call_left_in_the_queue_keep_their_share(server, backend, journal):
    def fail(job):
        job.end("Failed")
        server.holding = True

    server.on("status", lambda job: fail(job) if job.id == "job-1" else None, times=99)
    with pytest.raises(RuntimeError, match="job-1 failed"):
        run(backend, 4, budget=50, journal=journal)
    server.on("submit", lambda _: setattr(server, "holding", False))
    assert run(backend, 4, budget=50, journal=journal) == 4
    assert server.jobs[0].seconds + sum(job.request["cost"] for job in server.jobs[2:]) <= 50


def test_a_job_that_expires_hands_on_its_share(server, backend):
    server.batch_seconds = 3
    assert run(backend, 4, budget=22) == 4
    assert [job.status for job in server.jobs].count("Failed") == 2
    shares = [job.request["cost"] for job in server.jobs]
    assert shares[4:] == shares[2:4]


def test_no_job_is_cut_off_by_a_limit_that_nobody_set(server, backend):
    server.seconds_a_job = 70
    assert run(backend, 1) == 1


def test_the_users_own_limit_on_a_job_is_never_raised(server, backend):
    run(Sampler(backend, {"max_execution_time": 7}), 1, budget=50)
    assert server.jobs[0].request["cost"] == 7


@pytest.mark.parametrize("idle", [10, 5000])
def test_a_session_is_charged_its_wall_time(server, backend, idle):
    server.idle_seconds, server.interactive_seconds, server.batch_seconds = idle, 10, 10**6
    with Session(backend), pytest.warns(UserWarning, match="budget of 30"):
        result = classifier(backend).certify([[0]] * 6, num_samples=10, alpha=0.01, budget=30)
    assert 26 < server.billed < 30
    assert result.metadata["reported_qpu_seconds"] == pytest.approx(server.billed, abs=1e-3)


def test_without_billed_seconds_the_time_of_the_circuits_corrects_a_budget(server, backend):
    server.time_fields, server.seconds_an_execution = ["circuits"], 0.2
    with pytest.warns(UserWarning, match="budget of 30"):
        assert run(backend, 5, budget=30) == 2
    assert server.paid == server.jobs


def test_a_budget_that_rests_on_estimates_says_so_once(server, backend):
    server.time_fields = []
    with pytest.warns(UserWarning, match="rests on estimates") as caught:
        assert run(backend, 3, budget=30) == 3
    assert len(caught) == 1


@pytest.mark.parametrize("kind", ["usage_limit_ru", "usage_allocation_ru"])
@pytest.mark.parametrize("rate", [0.01, 7])
def test_a_limit_in_resource_units_is_kept_at_any_rate(server, backend, journal, kind, rate):
    server.time_fields, server.units_a_second = [], rate
    server.limit, server.limit_kind = 5 * rate, kind
    with pytest.warns(UserWarning, match="resource units left"):
        assert run(backend, 4, journal=journal) == 2
    with pytest.raises(RuntimeError, match=r"call needs about .* resource units"):
        run(backend, 4, journal=journal)
    assert len(server.paid) == len(server.jobs) == 2


def test_at_a_cost_limit_a_batch_finishes_its_running_job(server, backend, journal):
    server.limit, server.seconds_a_job = 10, 6
    with pytest.warns(UserWarning, match="job-2 never started.*more time on the instance"):
        assert run(backend, 4, journal=journal) == 2
    assert server.billed > server.limit
    server.limit = None
    assert run(backend, 4, journal=journal) == len(server.paid) == 4


@pytest.mark.parametrize(("error", "page"), [(1, 200), (-1, 200), (1, 1)])
def test_a_miscounted_list_of_jobs_ends(server, backend, journal, error, page):
    server.count_error, server.longest_page = error, page
    server.on("list", lambda _: 403, skip=100, times=10**6)  # Or a failing test would not end.
    assert_paid_once(server, certify(backend, journal))
    assert server.requests.count("list") < 100
    service = client.ServiceClient(classifier(backend)._runner.engine.compiled.adapter, 1)
    listed = service.tagged(server.jobs[0].request["tags"][0])
    assert [job.job_id() for job in listed] == ["job-0", "job-1", "job-2"]


@pytest.mark.parametrize(
    ("options", "shots"),
    [
        *(
            ({"dynamical_decoupling": {"enable": True, "sequence_type": name}}, 1)
            for name in ("XX", "XpXm", "XY4")
        ),
        ({"twirling": {"enable_gates": True, "shots_per_randomization": 1}}, 2),
    ],
)
def test_gates_that_runtime_adds_count_toward_a_jobs_instructions(
    server, backend, monkeypatch, options, shots
):
    monkeypatch.setattr(target, "_round_down", int)  # A power of two would hide a small miscount.
    circuit = QuantumCircuit(3)
    circuit.ry(Parameter("w"), 0)
    for _ in range(9):
        circuit.cx(0, 1)
        circuit.cx(1, 2)
        circuit.barrier()
    arguments = {"interpret": bool, "theta": [0], "shots": shots, "seed": 0}
    clf = SmoothedClassifier(circuit, sampler=Sampler(backend, options), **arguments)
    clf.probabilities(None)
    (pub,), (rows, _) = server.jobs[0].pubs, clf._runner.engine.capacity(None)

    def job_of(rows):
        values = np.zeros((rows * pub.size, 1), dtype=np.float32)
        sent = pub.circuit.assign_parameters(dict.fromkeys(pub.circuit.parameters[1:], 0))
        return [SamplerPub.coerce((sent, values, 1))]

    check_size(job_of(rows))
    with pytest.raises(ValueError, match="too many"):
        check_size(job_of(4 * rows))
