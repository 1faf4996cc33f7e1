"""Calls that are broken off halfway, written with public names alone so that any release runs them.

    python -m tests.storage.runs FOLDER [NAME ...]

stores what each call leaves behind: its files, the jobs that the service holds, and what the same
release gave when the call was repeated. Do that once for each release that raises a version.
"""

import json
import os
import shutil
import sys
import tempfile
import warnings
from contextlib import contextmanager, suppress
from pathlib import Path

import numpy as np
from qiskit.circuit import Parameter, ParameterVector, QuantumCircuit
from qiskit.circuit.library import real_amplitudes, zz_feature_map
from qiskit.quantum_info import Pauli, SparsePauliOp
from qiskit_ibm_runtime.fake_provider import FakeGuadalupeV2

import qiskit_smoothcert
from qiskit_smoothcert import SmoothedClassifier
from qiskit_smoothcert.training import SNES, sweep
from tests.engines.runtime.client import backend_at, classifier
from tests.engines.runtime.parts import SimulatorInParts
from tests.engines.runtime.server import RemoteJob, Server

# Neighbours have opposite classes, so a vote that is credited to the wrong input shows.
X = np.pi * (np.arange(4) % 2)[:, None] + np.arange(4)[:, None] / 100
Y = [0, 1, 0, 1]
NEAR = np.array([[1.3], [1.7], [1.5], [1.9]])
FLIP = Pauli("X").to_matrix()


def votes(result):
    return {"counts": result.data.counts.tolist(), "radius": result.data.radius.tolist()}


def fitted(clf, X, y, folder, stop_at=None, **options):
    """Theta after each iteration that the call itself takes."""
    thetas = {}

    def watch(record):
        thetas[str(record["iteration"])] = record["theta"].tolist()
        return record["iteration"] == stop_at

    clf.fit(X, y, checkpoint=folder / "fit.json", callback=watch, **options)
    return {"theta": thetas, "loss": clf.history.loss.tolist()}


def swept(clf, folder, trials):
    options = {"iterations": 2, "num_samples": 20, "seed": 0, "frozen": [False]}
    found = sweep(clf, X, Y, (X, Y), trials=trials, storage=folder / "sweep.db", **options)
    return {"theta": [trial.theta.tolist() for trial in found.trials]}


def paid_certify(backend, folder):
    return votes(classifier(backend).certify(X, num_samples=25, journal=folder / "run.journal"))


def paid_copies(backend, folder):
    clf = classifier(backend, copies=3, draws_per_job=20)
    return votes(clf.certify(X, num_samples=40, journal=folder / "run.journal"))


def paid_copies_of_two_inputs(backend, folder):
    clf = classifier(backend, copies=3, draws_per_job=14)
    return votes(clf.certify(X[:2], num_samples=49, journal=folder / "run.journal"))


def paid_looks(backend, folder):
    clf = classifier(backend, shots=51, draws_per_job=25)
    options = {"num_samples": 120, "target_radius": 0.5, "method": "union-bound"}
    return votes(clf.certify([[0], [1.75], [np.pi]], journal=folder / "run.journal", **options))


def paid_bare(backend, folder):
    clf = classifier(backend, shots=100, draws_per_job=1)
    result = clf.certify_bare(np.vstack([X, X + 0.1]), journal=folder / "run.journal")
    return {"counts": result.metadata["counts"].tolist()}


def paid_unitary(backend, folder, in_circuit=FLIP, in_input=FLIP):
    circuit, state = QuantumCircuit(1), QuantumCircuit(1)
    circuit.ry(Parameter("w"), 0)
    circuit.unitary(in_circuit, [0])
    state.unitary(in_input, [0])
    clf = SmoothedClassifier(circuit, theta=[0], sampler=backend, shots=5, seed=0, draws_per_job=10)
    inputs = [state, QuantumCircuit(1)]
    return votes(clf.certify(inputs, num_samples=40, journal=folder / "run.journal"))


def paid_estimator(backend, folder):
    (circuit := QuantumCircuit(1)).ry(Parameter("t"), 0)
    options = {"num_samples": 50, "sampler": backend, "shots": 64, "seed": 0}
    estimator = qiskit_smoothcert.SmoothedEstimator(0.05, noise_on="angles", **options)
    observable = SparsePauliOp(["Z", "X"], [1, 0.5])
    pubs = [(circuit, observable, [[0.0], [1.5]]), (circuit, "Z", [3.0]), (circuit, "X", [-1.5])]
    results = estimator.run(pubs, journal=folder / "run.journal").result()
    return {"evs": np.hstack([result.data.evs for result in results]).tolist()}


def paid_fit(backend, folder, **options):
    clf = classifier(backend, **{"theta": [0.4], "shots": 31, "draws_per_job": 5} | options)
    settings = {"optimizer": SNES(population=8), "batch_size": 3, "iterations": 3, "budget": 99}
    return fitted(clf, NEAR, Y, folder, validation=(X[:1], Y[:1]), **settings)


def paid_fit_with_copies(backend, folder):
    return paid_fit(backend, folder, copies=3, draws_per_job=9)


def paid_sweep(backend, folder):
    return swept(classifier(backend, draws_per_job=None), folder, 2)


def local_randomized(folder):
    clf = classifier(None, shots="auto", draws_per_job=64)
    options = {"num_samples": 200, "method": "randomized-clopper-pearson"}
    return votes(clf.certify(NEAR, journal=folder / "run.journal", **options))


def local_looks(folder):
    clf = classifier(None, shots=9, draws_per_job=64)
    return votes(clf.certify(NEAR, precision=0.3, journal=folder / "run.journal"))


def local_feature_map(folder):
    encoding = zz_feature_map(3, reps=1)
    clf = SmoothedClassifier(
        encoding.compose(real_amplitudes(3, reps=1)),
        input_params=encoding.parameters,
        interpret=lambda b: b % 3,
        theta=np.arange(6.0),
        seed=0,
        draws_per_job=64,
    )
    rows = np.linspace(0, 2, 9).reshape(3, 3)
    return votes(clf.certify(rows, num_samples=128, journal=folder / "run.journal"))


def local_head(folder):
    clf = classifier(None, shots="auto", draws_per_job=64, head=lambda scores: scores[:, ::-1])
    return votes(clf.certify(NEAR, num_samples=128, journal=folder / "run.journal"))


def local_rehearsal(folder):
    clf = classifier(qiskit_smoothcert.NoisySimulator(FakeGuadalupeV2()), copies=3)
    return votes(clf.certify(X, num_samples=20, journal=folder / "run.journal"))


def local_unitary(folder, matrix=FLIP):
    circuit = QuantumCircuit(1)
    circuit.ry(Parameter("w"), 0)
    circuit.unitary(matrix, [0])
    clf = SmoothedClassifier(circuit, theta=[0], seed=0, draws_per_job=64)
    return votes(clf.certify(None, num_samples=256, journal=folder / "run.journal"))


def local_coupling(folder, tolerance=0.02):
    circuit = QuantumCircuit(2, 1)
    circuit.sx(0)
    circuit.cz(0, 1)
    circuit.rz(Parameter("w"), 0)
    circuit.sx(0)
    circuit.measure(0, 0)
    options = {"noise_on": "calibration", "sigma": 0.05, "seed": 0, "draws_per_job": 8}
    clf = SmoothedClassifier(circuit, theta=[0.2], **options)
    return votes(clf.certify(None, tolerance=tolerance, journal=folder / "run.journal"))


def with_unread_qubits():
    """Only bit 0 decides, so the last rotations of the other qubits are measured but idle."""
    x, circuit = ParameterVector("x", 1), QuantumCircuit(3)
    circuit.ry(x[0], 0)
    circuit.compose(real_amplitudes(3, reps=2), inplace=True)
    return SmoothedClassifier(circuit, input_params=x, interpret=lambda b: b & 1, seed=0)


def local_fit(folder, stop_at=None):
    return fitted(with_unread_qubits(), NEAR, Y, folder, stop_at, iterations=8)


def local_fit_by_gradients(folder, stop_at=None):
    options = {"optimizer": "gradient", "validation": (X, Y), "patience": 6, "iterations": 8}
    return fitted(with_unread_qubits(), NEAR, Y, folder, stop_at, **options)


def local_sweep(folder, stop_at=None):
    return swept(classifier(None, shots="auto", draws_per_job=None), folder, 1 if stop_at else 2)


PAID = {
    paid_certify: 3, paid_copies: 2, paid_copies_of_two_inputs: 1, paid_looks: 7, paid_bare: 1,
    paid_unitary: 1, paid_estimator: 1, paid_fit: 11, paid_fit_with_copies: 6, paid_sweep: 4,
}  # fmt: skip
"""Each with the number of results that are fetched before the service fails."""
JOURNALLED = [
    local_randomized, local_looks, local_feature_map, local_head, local_rehearsal, local_unitary,
    local_coupling,
]  # fmt: skip
STOPPABLE = [local_fit, local_fit_by_gradients, local_sweep]


@contextmanager
def service(folder=None):
    """A server and its backend, with the jobs that are stored in the folder, if one is given."""
    with Server(FakeGuadalupeV2(), SimulatorInParts()) as server:
        if folder is not None:
            stored = json.loads((folder / "service.json").read_text())
            server.sessions = stored["sessions"]
            server.jobs = [RemoteJob(created=server.now, **job) for job in stored["jobs"]]
        yield server, backend_at(server.server_port, server.device)


def break_off(run, folder):
    """Leave the files of a half-done call in the folder."""
    if run in STOPPABLE:
        run(folder, stop_at=4)
    elif run in JOURNALLED:
        run(folder)
        lines = (folder / "run.journal").read_text().splitlines(keepends=True)
        done = [number for number, line in enumerate(lines) if '"done"' in line]
        (folder / "run.journal").write_text("".join(lines[: done[len(done) // 2]]))
    else:
        with service() as (server, backend):
            server.on("results", lambda _: 400, skip=PAID[run], times=99)
            with suppress(Exception):
                run(backend, folder)
            assert server.requests.count("results") > PAID[run]
            jobs = [
                {
                    "id": job.id,
                    "request": {key: job.request[key] for key in job.request.keys() - {"params"}},
                    "result": job.result,
                    "state": job.state,
                    "ran": job.ran,
                    "seconds": job.seconds,
                }
                for job in server.jobs
            ]
            stored = {"sessions": server.sessions, "jobs": jobs}
            (folder / "service.json").write_text(json.dumps(stored))


def resume(run, folder, **changes):
    """What repeating the call gives, with the rows of each job that it submits."""
    if run not in PAID:
        return run(folder, **changes)
    with service(folder) as (server, backend):
        earlier = len(server.jobs)
        found = run(backend, folder, **changes)
        return found | {"new jobs": [job.rows for job in server.jobs[earlier:]]}


def store(run, folder):
    folder.mkdir(parents=True)
    break_off(run, folder)
    with tempfile.TemporaryDirectory() as scratch:
        expected = resume(run, Path(shutil.copytree(folder, Path(scratch, "run"))))
    (folder / "expected.json").write_text(json.dumps(expected))


if __name__ == "__main__":
    os.environ["USAGE_DATA_OPT_OUT"] = "True"
    warnings.simplefilter("ignore")
    for each in [*PAID, *JOURNALLED, *STOPPABLE]:
        if each.__name__ in (sys.argv[2:] or [each.__name__]):
            store(each, Path(sys.argv[1], each.__name__))
