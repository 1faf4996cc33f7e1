"""An estimator's call with several circuits, against the stand-in for IBM's service."""

import numpy as np
import pytest
from qiskit import QuantumCircuit
from qiskit.circuit import Parameter
from qiskit.transpiler import generate_preset_pass_manager

from qiskit_smoothcert import SmoothedEstimator
from qiskit_smoothcert.integrations import SmoothedGradient
from tests.engines.runtime.parts import steps_of


def estimator(backend, sigma=0.01, **options):
    return SmoothedEstimator(sigma, sampler=backend, shots=5, num_samples=20, alpha=0.1, **options)


def two_circuits():
    plain = QuantumCircuit(1)
    plain.ry(Parameter("t"), 0)
    flipped = plain.copy()
    flipped.x(0)
    return [(plain, "Z", [[0.0], [np.pi]]), (flipped, "Z", [[0.0], [np.pi]])]


def test_each_circuit_keeps_its_own_jobs_through_a_failure(server, backend, journal):
    def run():
        return estimator(backend).run(two_circuits(), journal=journal).result()

    server.on("submit", lambda job: job.end("Failed"), skip=1, after=True)
    with pytest.raises(RuntimeError, match="failed"):
        run()
    result = run()
    assert [pub.data.evs.tolist() for pub in result] == [[1, -1], [-1, 1]]
    assert [pub.metadata["job_ids"] for pub in result] == [[job.id] for job in server.paid]
    assert len(server.jobs) == 3
    assert [pub.data.evs.tolist() for pub in run()] == [[1, -1], [-1, 1]]
    assert len(server.jobs) == 3


def test_the_allowance_is_compared_with_all_circuits_before_any_is_paid_for(
    server, backend, journal
):
    server.limit = 3
    with pytest.raises(RuntimeError, match=r"needs about 4\.1 QPU seconds.*3\.0 s left"):
        estimator(backend).run(two_circuits(), journal=journal).result()
    assert not server.jobs
    server.limit = 4.2
    estimator(backend).run(two_circuits(), journal=journal).result()
    assert len(server.paid) == 2


def test_a_gradient_is_paid_for_in_two_jobs_and_only_if_both_are_affordable(server, backend):
    arguments = [two_circuits()[0][0]], ["Z"], [[np.pi / 2]]
    dear = SmoothedEstimator(0.01, sampler=backend, shots=20_000, num_samples=20, alpha=0.1)
    with pytest.raises(ValueError, match="needs budget="):
        SmoothedGradient(dear).run(*arguments)
    assert not server.jobs
    result = SmoothedGradient(estimator(backend, seed=0)).run(*arguments).result()
    assert result.gradients[0] == pytest.approx(-1)
    assert len(server.paid) == 2


def test_each_pub_has_the_receipt_of_the_call_and_its_own_qubits(server, backend, journal):
    wide = QuantumCircuit(2)
    wide.ry(Parameter("t"), 0)
    pubs = [two_circuits()[0], (wide, ["IZ", "ZX"], [[0.0], [1.0]])]
    server.seconds_a_job = 20
    server.on("results", lambda _: server.recalibrate(), after=True)
    with pytest.warns(UserWarning, match="recalibrated"):
        result = estimator(backend).run(pubs, journal=journal).result()
    for pub, jobs in zip(result, [server.jobs[:1], server.jobs[1:]], strict=True):
        found, circuits = pub.metadata, [circuit for job in jobs for circuit in job.circuits]
        assert found["qpu_seconds"] == pytest.approx(estimator(backend).plan(pubs).seconds)
        assert found["reported_qpu_seconds"] == pytest.approx(server.billed)
        assert (found["started"][11:16], found["finished"][11:16]) == ("12:00", "12:01")
        assert len(found["calibrations"]) == 2
        assert any("recalibrated" in note for note in found["notes"])
        assert set(*found["layouts"]) == {q for c in circuits for _, on in steps_of(c) for q in on}
        assert found["depth"] == max(circuit.depth() for circuit in circuits)


@pytest.mark.filterwarnings("ignore:Where sigma is 0")
def test_a_run_on_calibration_sites_resumes_with_the_circuits_that_it_began_with(
    server, backend, journal
):
    def run(layout):
        circuit = QuantumCircuit(2)
        circuit.ry(Parameter("t"), 0)
        circuit.cx(0, 1)
        circuit.x(1)
        compiler = generate_preset_pass_manager(1, backend, initial_layout=layout)
        where = {"noise_on": "calibration", "pass_manager": compiler}
        pubs = [(circuit, observable, [[0.0], [np.pi]]) for observable in ("IZ", "ZI")]
        return estimator(backend, {"phase": 0.01}, **where).run(pubs, journal=journal).result()

    server.on("submit", lambda job: job.end("Failed"), skip=1, after=True)
    with pytest.raises(RuntimeError, match="failed"):
        run([3, 4])
    result = run([1, 0])
    assert [pub.data.evs.tolist() for pub in result] == [[1, -1], [-1, 1]]
    assert [pub.metadata["layouts"] for pub in result] == [[[3, 4]]] * 2
    assert (len(server.jobs), len(server.paid)) == (3, 2)
