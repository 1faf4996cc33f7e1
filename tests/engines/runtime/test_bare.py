"""Bounds on the bare circuit through IBM's client."""

import numpy as np
import pytest
from qiskit_ibm_runtime import Sampler

from tests.engines.runtime.client import classifier


def test_each_input_is_one_row_that_is_paid_for_once(server, backend, journal):
    sampler = Sampler(backend, {"dynamical_decoupling": {"enable": True}})
    clf, X = classifier(sampler, shots=40, draws_per_job=2), [[0], [np.pi], [0]]
    for _ in range(2):
        bare = clf.certify_bare(X, journal=journal)
        assert [job.rows for job in server.jobs] == [2, 1]
        assert bare.metadata["job_ids"] == ["job-0", "job-1"]
        assert bare.metadata["counts"].tolist() == [[40, 0], [0, 40], [40, 0]]
    assert bare.metadata["qpu_seconds"] > 4
    assert "decoupling adds pulses" in repr(bare.covers_error(0.1))


def test_the_allowance_is_compared_with_what_the_rows_cost(server, backend):
    clf, X, server.limit = classifier(backend, shots=1000), [[0], [np.pi]], 2
    with pytest.raises(RuntimeError, match=r"needs about 2\.5 QPU seconds"):
        clf.certify_bare(X)
    server.limit = 3
    assert not clf.certify_bare(X).abstained.any()
