"""Packing, execution modes, options, plans and budgets, through IBM's client."""

import warnings

import numpy as np
import pytest
from qiskit import QuantumCircuit
from qiskit.circuit import Parameter
from qiskit.circuit.library import real_amplitudes, z_feature_map
from qiskit.quantum_info import Statevector
from qiskit_ibm_runtime import Batch, Sampler, Session
from qiskit_ibm_runtime.fake_provider import FakeFez, FakeFractionalBackend
from qiskit_ibm_runtime.server_side import Sampler as ServerSideSampler

from qiskit_smoothcert import SmoothedClassifier
from qiskit_smoothcert._engines.runtime.engine import JOBS_IN_FLIGHT
from qiskit_smoothcert._sampler import SmoothedSampler
from qiskit_smoothcert.training import SNES
from tests.engines.device.support import Wrapper
from tests.engines.runtime.client import TOKEN, backend_at, classifier
from tests.engines.runtime.server import Server


def test_23_draws_where_a_job_holds_10(server, backend, journal):
    result = classifier(backend).certify([[np.pi]], num_samples=23, journal=journal)
    assert [job.rows for job in server.jobs] == [10, 10, 3]
    assert result.data.counts.tolist() == [[0, 23]]
    assert list(result.metadata["job_ids"]) == ["job-0", "job-1", "job-2"]
    assert "manila" in result.metadata["engine"]
    assert TOKEN not in journal.read_text()


def test_a_backend_gets_one_batch_and_few_jobs_at_a_time(server, backend):
    clf = classifier(backend)
    assert not server.sessions
    result = clf.certify([[0], [np.pi]], num_samples=35)
    assert result.data.counts.tolist() == [[35, 0], [0, 35]]
    assert [job.rows for job in server.jobs] == [10] * 7
    assert server.most_pending == JOBS_IN_FLIGHT
    assert {job.request["session_id"] for job in server.jobs} == {"session-0"}
    assert list(server.sessions.values()) == [
        {"id": "session-0", "mode": "batch", "state": "closed"}
    ]


def test_an_expired_batch_is_replaced(server, backend):
    server.on("submit", lambda _: server.sessions["session-0"].update(state="closed"), skip=1)
    classifier(backend).certify([[0]], num_samples=20)
    assert [job.request["session_id"] for job in server.jobs] == ["session-0", "session-1"]


@pytest.mark.parametrize("mode", [lambda backend: backend, Batch, Session])
def test_a_users_sampler_keeps_its_mode_and_options(server, backend, mode):
    options = {"environment": {"job_tags": ["mine"]}, "dynamical_decoupling": {"enable": True}}
    sampler = Sampler(mode(backend), options | {"max_execution_time": 60})
    before = sampler.options.model_dump()
    result = classifier(sampler).certify([[np.pi]], num_samples=10, alpha=0.01)
    (job,) = server.jobs
    assert job.request.get("session_id") == (sampler.mode and sampler.mode.session_id)
    assert [session["state"] for session in server.sessions.values()] == ["open"] * bool(
        sampler.mode
    )
    assert (job.request["tags"][0], job.request["cost"]) == ("mine", 60)
    assert "delay" in job.circuits[0].count_ops()
    assert any("decoupling" in note for note in result.metadata["notes"])
    assert sampler.options.model_dump() == before


def test_a_backend_joins_an_enclosing_session_and_outlives_it(server, backend):
    with Session(backend):
        clf = classifier(backend)
        clf.certify([[0]], num_samples=10, alpha=0.01)
    for draws in (10, 20):
        clf.certify([[0]], num_samples=draws, alpha=0.01)
    modes = [job.batch and server.sessions[job.batch]["mode"] for job in server.jobs]
    assert modes == ["dedicated", None, "batch", "batch"]


def test_the_server_side_sampler_sends_nothing(server, backend):
    with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
        sampler = ServerSideSampler(backend)
    with pytest.raises(ValueError, match="deprecated"):
        classifier(sampler).certify([[np.pi]], num_samples=12)
    assert not server.jobs


def test_twirling_keeps_the_number_of_shots(server, backend):
    sampler = Sampler(backend, {"twirling": {"enable_measure": True}})
    result = classifier(sampler, shots=3).certify([[np.pi]], num_samples=10, alpha=0.01)
    assert result.data.counts.tolist() == [[0, 10]]
    assert server.jobs[0].request["params"]["quantum_program"]["shots"] == 3
    assert any("Twirling" in note for note in result.metadata["notes"])


@pytest.mark.parametrize(
    ("options", "named"),
    [
        ({"execution": {"init_qubits": False}}, "init_qubits"),
        ({"experimental": {"execution": {"init_qubits": False}}}, "init_qubits"),
        ({"execution": {"meas_type": "kerneled"}}, "meas_type"),
        ({"environment": {"private": True}}, "private"),
        ({"twirling": {"enable_gates": True, "shots_per_randomization": 4}}, "2 randomizations"),
    ],
)
def test_options_that_void_a_certificate_or_lose_results(server, backend, options, named):
    with pytest.raises(ValueError, match=named):
        classifier(Sampler(backend, options))
    assert not server.jobs


def test_a_job_that_would_be_cut_off_is_not_sent(server, backend):
    clf = classifier(Sampler(backend, {"max_execution_time": 3}), shots=1000)
    with pytest.raises(ValueError, match="max_execution_time=3"):
        clf.certify([[0]], num_samples=10, alpha=0.01)
    assert not server.jobs


def test_dry_runs_are_refused(server, backend):
    mock = backend_at(server.server_port)
    mock.name = "mock_manila"
    with pytest.raises(ValueError, match="random bits"):
        classifier(mock)

    class Dry(Sampler):
        def run(self, pubs, *, shots=None):
            return super().run(pubs, shots=shots, dry_run=True)

    service = backend.service
    service.backend = lambda name, **_: mock if name == mock.name else backend
    service._create_backend_obj = service.backend
    with pytest.raises(RuntimeError, match="dry run"):
        classifier(Dry(backend)).certify([[0]], num_samples=10, alpha=0.01)


@pytest.mark.parametrize("wrap", [Wrapper, lambda sampler: SmoothedSampler(sampler, 0.1)])
def test_a_wrapper_that_would_hide_paid_jobs_is_refused(backend, wrap):
    with pytest.raises(ValueError, match="journalled"):
        classifier(wrap(Sampler(backend)))


def test_a_plan_of_five_seconds_and_no_job_sent(server, backend):
    sampler = Sampler(backend, {"execution": {"rep_delay": 289e-6}})
    plan = classifier(sampler, shots=100, draws_per_job=None).plan([[0]], num_samples=100)
    assert (plan.jobs, plan.executions) == (1, 10_000)
    assert plan.seconds == pytest.approx(5, abs=0.02)
    assert set(server.requests) == {"properties"}


def test_a_plan_for_fifty_inputs_on_156_qubits():
    features = z_feature_map(4)
    circuit = features.compose(real_amplitudes(4, reps=2))
    clf = SmoothedClassifier(
        circuit,
        input_params=features.parameters,
        interpret=lambda outcome: outcome % 2,
        theta=np.zeros(12),
        sampler=FakeFez(),
        shots=256,
    )
    plan = clf.plan(np.zeros((50, 4)), num_samples=1000)
    assert (plan.jobs, plan.executions) == (25, 12_800_000)
    assert 252e-6 < (plan.seconds - 50) / plan.executions < 255e-6


def test_a_budget_stops_before_the_job_that_would_pass_it(server, backend, journal):
    clf, X = classifier(backend), [[0], [np.pi], [0]]
    with pytest.warns(UserWarning, match="budget"):
        partial = clf.certify(X, num_samples=10, alpha=0.01, budget=5, journal=journal)
    assert partial.data.num_samples.tolist() == [10, 10, 0]
    assert len(server.jobs) == len(server.paid) == 2
    complete = clf.certify(X, num_samples=10, alpha=0.01, budget=7, journal=journal)
    assert complete.data.counts.tolist() == [[10, 0], [0, 10], [10, 0]]
    assert len(server.jobs) == 3


def test_predict_and_fit(server, backend):
    clf = classifier(backend, draws_per_job=None, shots=32, theta=[1.2], sigma=0.3)
    X, y = [[0], [np.pi]], ["low", "high"]
    clf.fit(X, y, classes=y, optimizer=SNES(population=6), iterations=4)
    assert len(server.jobs) >= 4
    assert abs(clf.theta[0]) < 1.2
    assert clf.predict(X).tolist() == y


def test_states_observables_and_folded_angles_pass_the_services_checks():
    circuit = QuantumCircuit(2)
    circuit.rzz(Parameter("t"), 0, 1)
    states = [Statevector.from_label("0+"), Statevector.from_label("1+")]
    with Server(FakeFractionalBackend()) as server:
        backend = backend_at(server.server_port, FakeFractionalBackend())
        clf = SmoothedClassifier(circuit, observables=["IX", "IY"], sampler=backend, shots=2000)
        found = clf.probabilities(states, theta=[-2.0])
    expected = [[np.cos(2), -np.sin(2)], [np.cos(2), np.sin(2)]]
    np.testing.assert_allclose(found, expected, atol=0.07)
    assert ["rzz" in circuit.count_ops() for circuit in server.jobs[0].circuits] == [True] * 4


def test_a_circuit_whose_only_weight_is_compiled_away(backend):
    circuit = QuantumCircuit(1)
    circuit.x(0)
    circuit.rz(Parameter("t"), 0)
    clf = SmoothedClassifier(circuit, theta=[0], sampler=backend, shots=2)
    assert clf.certify(None, num_samples=12).data.counts.tolist() == [[0, 12]]
