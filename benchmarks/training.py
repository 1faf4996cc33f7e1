"""Ten digits by re-uploading, the time of the reference task's fit, and that of two peers.

Run ``python -m benchmarks.training`` with any of ``digits``, ``reference`` and ``peers``. To time
another release in the same run, give ``reference`` its checkout with ``--beside``. Times are CPU
seconds; set OMP_NUM_THREADS and NUMBA_NUM_THREADS to 1.
"""

import argparse
import json
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
from qiskit import generate_preset_pass_manager
from qiskit.quantum_info import Statevector
from qiskit_ibm_runtime.fake_provider import FakeFez

from qiskit_smoothcert import SmoothedClassifier
from tests.devices import breast_cancer, encoded_ansatz

from ._sizes import ITERATIONS, size
from ._tasks import components, reuploading, split_digits

SEEDS = range(size(5, smoke=1))
# The median tolerance varies by a tenth from seed to seed, which five of them do not average out.
REFERENCE_SEEDS = range(size(25, smoke=1))
PEER_SEEDS = range(size(3, smoke=1))
GOAL = size(0.92, smoke=0)  # The test accuracy of the bare circuit that each trainer is timed to.
PATIENCE = 30  # The CPU seconds after which a trainer has not reached it.


def show(*cells):
    print("|", " | ".join(cells), "|", flush=True)


def digits(_):
    X, X_test, y, y_test = split_digits()
    circuit, readout = reuploading()
    show("Optimizer", "Components", "Median accuracy", "Worst", "Seconds of a fit")
    for optimizer, whiten in (("snes", True), ("snes", False), ("gradient", False)):
        training, test = components(X, X_test, whiten=whiten)
        accuracies, seconds = [], []
        for seed in SEEDS:
            # Other seeds for raw components, which would otherwise repeat the same fits.
            model = SmoothedClassifier(circuit, seed=seed + 5 * (not whiten), **readout)
            start = time.process_time()
            model.fit(training, y, optimizer=optimizer, iterations=ITERATIONS, progress=False)
            seconds.append(time.process_time() - start)
            labels, _ = model.predict(test, num_samples=300, return_abstained=True)
            accuracies.append(np.mean(labels == y_test))
        figures = f"{np.median(accuracies):.1%}", f"{min(accuracies):.1%}"
        show(optimizer, "whitened" if whiten else "raw", *figures, f"{np.median(seconds):.1f}")


def reference_classifiers():
    circuit, readout = encoded_ansatz()
    compiler = generate_preset_pass_manager(2, FakeFez(), seed_transpiler=0)
    return {
        "calibration": SmoothedClassifier(
            circuit, noise_on="calibration", pass_manager=compiler, **readout
        ),
        "parameters": SmoothedClassifier(circuit, **readout),
    }


def reference_fits(untrained):
    """The seconds, theta and sigma of each seed's default fit."""
    X, _, y, _ = breast_cancer()
    untrained.with_options().fit(X, y, iterations=10)  # Loads the kernels, untimed.
    fits = []
    for seed in REFERENCE_SEEDS:
        model, start = untrained.with_options(seed=seed), time.process_time()
        model.fit(X, y, iterations=ITERATIONS, progress=False)
        sigma = dict(zip(model.sites, model.sigma.tolist(), strict=True))
        fits.append((time.process_time() - start, model.theta.tolist(), sigma))
    return fits


def reference_fits_of(checkout, sites):
    # Its package comes first on the path, and this script's own folder after that is imported.
    code = (
        f"import json, sys; sys.path.insert(0, {str(checkout)!r}); import qiskit_smoothcert; "
        "del sys.path[0]; from benchmarks.training import reference_classifiers, reference_fits; "
        f"print(json.dumps(reference_fits(reference_classifiers()[{sites!r}])))"
    )
    return json.loads(subprocess.check_output([sys.executable, "-c", code]))


def reference(beside):
    """This checkout certifies all models, since releases may differ in what a tolerance means."""
    _, X, _, y = breast_cancer()
    show("Sites", "Code", "Seconds of a fit", "Accuracy", "Median tolerance")
    for sites, untrained in reference_classifiers().items():
        found = {"this checkout": reference_fits(untrained)}
        if beside is not None:
            found[str(beside)] = reference_fits_of(beside, sites)
        for name, fits in found.items():
            runs = []
            for seed, (seconds, theta, sigma) in enumerate(fits):
                model = untrained.with_options(theta=theta, sigma=sigma, seed=seed)
                result = model.certify(X, num_samples=size(10_000, smoke=100), progress=False)
                runs.append(
                    [seconds, result.metrics(y).accuracy, np.median(result.largest_error())]
                )
            seconds, accuracy, tolerance = np.mean(runs, axis=0)
            show(sites, name, f"{seconds:.2f}", f"{accuracy:.1%}", f"{tolerance:.3f}")


class Finished(Exception):
    """Ends a trainer's run."""


class Stopwatch:
    """Times a trainer to the goal, without the time of its own checks."""

    def __init__(self):
        circuit, readout = encoded_ansatz()
        _, self._X, _, self._y = breast_cancer()
        self._judge = SmoothedClassifier(circuit, **readout)
        self.seconds, self._resumed = 0.0, time.process_time()

    def check(self, theta):
        self.seconds += time.process_time() - self._resumed
        self._judge.theta = np.array(theta)
        if np.mean(self._judge.probabilities(self._X).argmax(axis=1) == self._y) >= GOAL:
            raise Finished
        if self.seconds > PATIENCE:
            self.seconds = np.inf
            raise Finished
        self._resumed = time.process_time()


def ours(optimizer):
    def train(X, y, theta, check):
        circuit, readout = encoded_ansatz()
        model = SmoothedClassifier(circuit, theta=theta, seed=0, **readout)
        model.fit(X, y, optimizer=optimizer, callback=lambda record: check(record["theta"]))

    return train


def vqc(X, y, theta, check):
    """COBYLA on all inputs, with the package's own exact sampler."""
    from qiskit import QuantumCircuit
    from qiskit.circuit.library import real_amplitudes
    from qiskit_machine_learning.algorithms import VQC
    from qiskit_machine_learning.optimizers import COBYLA
    from qiskit_machine_learning.primitives import QMLSampler

    _, readout = encoded_ansatz()
    encoding = QuantumCircuit(4)
    for qubit, feature in enumerate(readout["input_params"]):
        encoding.ry(feature, qubit)
    VQC(
        feature_map=encoding,
        ansatz=real_amplitudes(4, reps=3),
        optimizer=COBYLA(maxiter=10_000),
        sampler=QMLSampler(),
        interpret=readout["interpret"],
        output_shape=2,
        initial_point=theta,
        callback=lambda weights, _: check(weights),
    ).fit(X, y)


def lightning(X, y, theta, check):
    """Adam on the log-loss of 16 inputs at a time, with adjoint gradients."""
    import pennylane as qml
    from pennylane import numpy as pnp

    @qml.qnode(qml.device("lightning.qubit", wires=4), diff_method="adjoint")
    def parity(features, weights):
        for qubit in range(4):
            qml.RY(features[:, qubit], qubit)
        for index in range(16):
            qml.RY(weights[index], index % 4)
            if index in (3, 7, 11):
                for control in (2, 1, 0):
                    qml.CNOT([control, control + 1])
        return qml.expval(qml.Z(0))

    def loss(weights):
        return -pnp.mean(pnp.log((1 + (1 - 2 * y[batch]) * parity(X[batch], weights)) / 2))

    circuit, _ = encoded_ansatz()
    state = Statevector(circuit.assign_parameters([*X[0], *theta]))
    assert np.allclose(parity(X[:1], theta), state.probabilities([0]) @ [1, -1])
    adam, weights, rng = qml.AdamOptimizer(0.2), pnp.array(theta), np.random.default_rng(0)
    while True:
        batch = rng.choice(len(y), 16, replace=False)
        weights = adam.step(loss, weights)
        check(weights)


def peers(_):
    X, _, y, _ = breast_cancer()
    trainers = {
        "sNES": ours("snes"),
        "Gradients": ours("gradient"),
        "PennyLane Lightning, adjoint": lightning,
        "qiskit-machine-learning, VQC": vqc,
    }
    starts = [np.random.default_rng(seed).uniform(-np.pi, np.pi, 16) for seed in PEER_SEEDS]

    def stop(_):
        raise Finished

    show("Trainer", f"Median seconds to {GOAL:.0%}", "Each start")
    for name, train in trainers.items():
        times = []
        for theta in [None, *starts]:  # The first run loads the libraries, untimed.
            watch = Stopwatch()
            try:
                train(X, y, *((starts[0], stop) if theta is None else (theta, watch.check)))
                times.append(np.inf)
            except Finished:
                times.append(watch.seconds)
        show(name, f"{np.median(times[1:]):.3g}", ", ".join(f"{each:.3g}" for each in times[1:]))


if __name__ == "__main__":
    tables = {table.__name__: table for table in (digits, reference, peers)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tables", nargs="+", choices=tables)
    parser.add_argument("--beside", type=Path, help="a checkout of another release")
    arguments = parser.parse_args()
    for table in arguments.tables:
        tables[table](arguments.beside)
