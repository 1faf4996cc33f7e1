"""An estimator's call with several circuits, against the stand-in for IBM's service."""

import numpy as np
import pytest
from qiskit import QuantumCircuit
from qiskit.circuit import Parameter

from qiskit_smoothcert import SmoothedEstimator


def test_each_circuit_keeps_its_own_jobs_through_a_failure(server, backend, journal):
    plain = QuantumCircuit(1)
    plain.ry(Parameter("t"), 0)
    flipped = plain.copy()
    flipped.x(0)
    pubs = [(plain, "Z", [[0.0], [np.pi]]), (flipped, "Z", [[0.0], [np.pi]])]

    def run():
        estimator = SmoothedEstimator(0.01, sampler=backend, shots=5, num_samples=20, alpha=0.1)
        return estimator.run(pubs, journal=journal).result()

    server.on("submit", lambda job: job.end("Failed"), skip=1, after=True)
    with pytest.raises(RuntimeError, match="failed"):
        run()
    result = run()
    assert [pub.data.evs.tolist() for pub in result] == [[1, -1], [-1, 1]]
    assert [pub.metadata["job_ids"] for pub in result] == [[job.id] for job in server.paid]
    assert len(server.jobs) == 3
    assert [pub.data.evs.tolist() for pub in run()] == [[1, -1], [-1, 1]]
    assert len(server.jobs) == 3
