"""Copies through IBM's client: what the server receives, and runs that are killed and resumed."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from qiskit import QuantumCircuit
from qiskit.circuit import Parameter, ParameterVector
from qiskit.quantum_info import Statevector
from qiskit.transpiler import InstructionProperties
from qiskit_ibm_runtime.fake_provider import FakeGuadalupeV2

from qiskit_smoothcert import SmoothedClassifier
from qiskit_smoothcert._engines.base import Batch
from tests.engines.runtime.calls import paid_call
from tests.engines.runtime.client import backend_at, classifier
from tests.engines.runtime.parts import SimulatorInParts, parts
from tests.engines.runtime.server import Server

X = np.pi * (np.arange(4) % 2)[:, None] + np.arange(4)[:, None] / 100
COMPLETE = [[15, 0], [0, 15]] * 2
COPIES = {"copies": 3, "draws_per_job": 20}


@pytest.fixture
def server():
    with Server(FakeGuadalupeV2(), SimulatorInParts()) as running:
        yield running


@pytest.fixture
def backend(server):
    return backend_at(server.server_port, server.device)


@pytest.mark.parametrize("apart", [False, True])
def test_each_draw_gets_its_own_angles_and_its_own_bits(server, backend, journal, apart):
    w, circuit = ParameterVector("w", 3), QuantumCircuit(2)
    circuit.ry(w[0], 0)
    circuit.cx(0, 1)
    circuit.ry(w[1] + w[2], 1)
    clf = SmoothedClassifier(circuit, sampler=backend, copies=3, shots=40)
    rng, repeats = np.random.default_rng(0), np.array([7, 5, 8])
    offsets = rng.normal(size=(20, 3))
    batch = Batch(rng.normal(size=(3, 3)), None, repeats, np.arange(3), offsets, 5, "", apart=apart)
    with clf._runner.engine.open(paid_call(journal)) as score:
        (scores,) = score([batch])

    (pub,), (bits,) = server.jobs[0].pubs, server.jobs[0].bits
    copies = parts(pub)
    assert [part.qubits for part in copies] == sorted(map(sorted, clf.layouts))
    chances, shares = [], []
    for part in copies:
        places = [pub.circuit.find_bit(clbit).registers[0] for clbit in part.measured]
        low_first = np.argsort([index for _, index in places])
        order = [0, 1, 2, 3] if low_first[0] == 0 else [0, 2, 1, 3]
        chances.append(part.probabilities()[:, order])
        outcomes = bits.data[places[0][0].name].array[..., 0]
        shares.append((outcomes[..., None] == np.arange(4)).mean(axis=1))
    rows_of_input, taken = [[], [], []], set()
    for angles, found, owner in zip(
        batch.rows(), scores.values, np.repeat(range(3), repeats), strict=True
    ):
        expected = Statevector(circuit.assign_parameters(angles)).probabilities()
        ran = np.isclose(chances, expected, atol=1e-9).all(axis=-1)
        (place, *_) = np.argwhere(ran & np.isclose(shares, found).all(axis=-1))
        taken.add(tuple(place))
        rows_of_input[owner].append(place[1])
    assert len(taken) == 20
    assert all(len(set(rows)) == len(rows) for rows in rows_of_input) == apart


def test_observables_are_read_from_each_copy(backend):
    x, circuit = Parameter("x"), QuantumCircuit(2)
    circuit.ry(x + Parameter("w"), 0)
    options = {"theta": [0], "sampler": backend, "copies": 3, "shots": 9, "seed": 0}
    clf = SmoothedClassifier(circuit, input_params=[x], observables=["IZ", "IX"], **options)
    result = clf.certify([-0.8, 2.4, 2.3], num_samples=15)
    assert result.data.counts.tolist() == [[15, 0], [0, 15], [0, 15]]


def test_a_resumed_run_keeps_its_layouts_after_a_new_calibration(server, backend, journal):
    first = classifier(backend, **COPIES)
    server.on("submit", lambda job: job.end("Failed"), skip=1, after=True)
    with pytest.raises(RuntimeError, match="job-1 failed"):
        first.certify(X, num_samples=15, journal=journal)
    later = backend_at(server.server_port, server.device)
    later.target.update_instruction_properties(
        "measure", tuple(first.layouts[0]), InstructionProperties(1e-6, 0.4)
    )
    second = classifier(later, **COPIES)
    assert second.layouts != first.layouts
    with pytest.raises(ValueError, match="belongs to a run on the qubits"):
        second.certify(X, num_samples=15, journal=journal)
    kept = SmoothedClassifier.load(f"{journal}.classifier.json", sampler=later)
    result = kept.certify(X, num_samples=15, journal=journal)
    assert result.data.counts.tolist() == COMPLETE
    assert result.metadata["layouts"] == first.layouts
    assert all(
        [part.qubits for part in parts(job.pubs[0])] == sorted(first.layouts) for job in server.paid
    )
    assert kept.layouts == first.layouts
    with pytest.raises(ValueError, match="copies"):
        second.with_options(copies=1).certify(X, num_samples=15, journal=journal)


def test_the_classifier_beside_a_journal_is_the_one_that_sent_its_jobs(server, backend, journal):
    first, server.limit = classifier(backend, **COPIES), 1
    with pytest.raises(RuntimeError, match="nothing more was submitted"):
        first.certify(X, num_samples=15, journal=journal)
    second, server.limit = first.with_options(copies=2), 100
    result = second.certify(X, num_samples=15, journal=journal)
    kept = SmoothedClassifier.load(f"{journal}.classifier.json", sampler=backend)
    assert kept.layouts == result.metadata["layouts"] != first.layouts


VICTIM = """
import os, signal, sys
from qiskit_smoothcert._storage.journal import Journal
from tests.engines.runtime.test_copies import COPIES, X, FakeGuadalupeV2, backend_at, classifier

port, journal, *kinds = sys.argv[1:]
write = Journal.append
for kind in kinds:
    if os.fork() == 0:

        def fatal(self, line):
            if kind in (line.kind, getattr(line, "state", None)):
                os.kill(os.getpid(), signal.SIGKILL)
            write(self, line)

        Journal.append = fatal
        clf = classifier(backend_at(port, FakeGuadalupeV2()), **COPIES)
        clf.certify(X, num_samples=15, journal=journal)
        os._exit(0)
    assert os.wait()[1] == signal.SIGKILL
"""


@pytest.mark.skipif(sys.platform == "win32", reason="It forks.")
def test_a_kill_at_each_stage_pays_for_nothing_twice(server, backend, journal):
    stages = ["compiled", "submitting", "submitted", "done"]
    command = [sys.executable, "-c", VICTIM, str(server.server_port), str(journal), *stages]
    subprocess.run(command, check=True, cwd=Path(__file__).parents[3], timeout=300)
    result = classifier(backend, **COPIES).certify(X, num_samples=15, journal=journal)
    assert result.data.counts.tolist() == COMPLETE
    assert (
        result.metadata["job_ids"] == [job.id for job in server.jobs] == ["job-0", "job-1", "job-2"]
    )


def test_training_on_copies_takes_fewer_rows(server, backend):
    classifier(backend, copies=3, draws_per_job=None).fit(X, [0, 1, 0, 1], iterations=1)
    assert 4 * 32 / 3 <= server.jobs[0].rows < 4 * 32 / 2
