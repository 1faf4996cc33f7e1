"""The reference task from training to a device's certificates, and what each saving is worth.

Run ``python -m benchmarks.free_plan``. The device is the loopback server of the tests, with
the noise of a 156-qubit Heron that has fractional gates, reached through IBM's own client.
"""

import os
import time

import numpy as np

from qiskit_smoothcert import NoisySimulator, SmoothedClassifier
from tests.devices import FractionalFez, breast_cancer, encoded_ansatz
from tests.engines.runtime.client import backend_at
from tests.engines.runtime.parts import SimulatorInParts
from tests.engines.runtime.server import Server

from ._sizes import ITERATIONS, size

TOLERANCE = 0.02
BUDGET = size(30, smoke=5)  # QPU seconds.
SEEDS = range(size(5, smoke=1))
TEST_INPUTS = size(50, smoke=2)


def measured(backend, seed):
    """The share of inputs that are right and covered, and the QPU seconds, for each way to run."""
    circuit, readout = encoded_ansatz(reps=size(3, smoke=1))
    X, X_test, y, y_test = breast_cancer()
    X_test = X_test[:TEST_INPUTS]
    y_test = y_test[:TEST_INPUTS]
    options = {"noise_on": "calibration", "shots": 64, "seed": seed, **readout}
    clf = SmoothedClassifier(circuit, sampler=NoisySimulator(backend), **options)
    clf.fit(X, y, tolerance=TOLERANCE, iterations=ITERATIONS, progress=False)
    start = time.process_time()
    advice = clf.advise(X_test, tolerance=TOLERANCE, budget=BUDGET)
    print(f"{advice}; found in {time.process_time() - start:.0f} CPU s")

    def run(model, **options):
        result = model.certify(X_test, tolerance=TOLERANCE, progress=False, **options)
        certified = np.mean(result.data.status == "certified")
        covered = result.certified_accuracy(y_test, tolerance=TOLERANCE)
        return covered, certified, result.metadata["qpu_seconds"]

    advised = clf.with_options(**advice.options)
    draws = {"num_samples": advice.num_samples}
    found = {
        "as advised, through IBM's client": run(advised.with_options(sampler=backend), **draws),
        "without early stopping": run(advised, **draws, method="clopper-pearson"),
        "without copies": run(advised.with_options(copies=1), **draws),
        "without advice": run(clf.with_options(shots=1024, copies="auto")),
        "without any of them": run(clf.with_options(shots=1024), method="clopper-pearson"),
    }
    print("    the run certified {1:.0%} in {2:.1f} QPU s".format(*next(iter(found.values()))))
    return found


def main():
    os.environ["USAGE_DATA_OPT_OUT"] = "True"
    with Server(device := FractionalFez(), SimulatorInParts(device.target)) as server:
        runs = [measured(backend_at(server.server_port, device), seed) for seed in SEEDS]
    print("| Run | Right and covered | QPU seconds |")
    for name in runs[0]:
        covered, _, seconds = np.transpose([run[name] for run in runs])
        print(
            f"| {name} | {covered.mean():.1%} ({covered.min():.0%} to {covered.max():.0%}) "
            f"| {seconds.mean():,.1f} ({seconds.min():,.1f} to {seconds.max():,.1f}) |"
        )


if __name__ == "__main__":
    main()
