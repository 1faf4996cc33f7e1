"""The reference task from training on a laptop to predictions on a device.

Run ``python -m benchmarks.device``. Each device is the loopback server of the tests, with a
snapshot's noise and fractional gates, reached through IBM's own client.
"""

import logging
import os
import time
from contextlib import contextmanager

import numpy as np
from qiskit_ibm_runtime.fake_provider import FakeBoston, FakeFez, FakeKingston

from qiskit_smoothcert import NoisySimulator, SmoothedClassifier
from tests.devices import breast_cancer, encoded_ansatz
from tests.engines.runtime.client import backend_at
from tests.engines.runtime.parts import SimulatorInParts
from tests.engines.runtime.server import Server
from tests.engines.runtime.snapshots import with_fractional_gates

from ._sizes import ITERATIONS, size

SEEDS = range(size(5, smoke=1))
COPIES = size(8, smoke=1)
TEST_INPUTS = size(50, smoke=4)
SNAPSHOTS = size([FakeKingston, FakeFez, FakeBoston], smoke=[FakeKingston])


def seconds_of(call):
    start = time.process_time()
    return call(), time.process_time() - start


def deployed(server, seed, split=0):
    """The figures of one run, by the title of their column."""
    backend = backend_at(server.server_port, server.device)
    circuit, readout = encoded_ansatz(reps=size(3, smoke=1))
    X, X_test, y, y_test = breast_cancer(split)
    X_test, y_test = X_test[:TEST_INPUTS], y_test[:TEST_INPUTS]
    options = {"noise_on": "calibration", "shots": 255, "copies": COPIES, "seed": seed, **readout}
    clf = SmoothedClassifier(circuit, sampler=NoisySimulator(backend), **options)
    clf.fit(X, y, tolerance="device", iterations=ITERATIONS, progress=False)
    result = clf.certify(X_test, tolerance="device", progress=False)
    device = clf.with_options(sampler=backend)
    covered = result.applies_to(device).covered
    figures = {
        "Right, %": 100 * np.mean(result.data.label == y_test),
        "Right and covered, %": 100 * np.mean(covered & (result.data.label == y_test)),
        "Fault rate, %": 100 * result.metadata["fault_rate"],
    }
    if not covered.any():
        return figures

    usage, jobs = [], len(server.jobs)
    with logged_usage(usage):
        labels, abstained = device.predict(X_test[covered], budget=30, return_abstained=True)
    kept = (labels == result.data.label[covered]) & ~abstained
    single = clf.with_options(copies=1)
    plain = min(seconds_of(lambda: single.certify(X_test[:8]))[1] for _ in range(2))
    faulty = min(
        seconds_of(lambda: single.certify(X_test[:8], fault_rate=0.1))[1] for _ in range(2)
    )
    return figures | {
        "Predicted as certified, %": 100 * kept.mean(),
        "QPU seconds": usage[0],
        "Jobs": len(server.jobs) - jobs,
        "Time of a pessimistic draw": faulty / plain,
    }


@contextmanager
def logged_usage(seconds):
    """Collects the estimate that each prediction logs."""
    logger = logging.getLogger("qiskit_smoothcert._methods.certify")
    logger.setLevel(logging.INFO)
    logger.addFilter(collect := lambda record: seconds.append(record.args[0]))
    yield
    logger.removeFilter(collect)


def main():
    os.environ["USAGE_DATA_OPT_OUT"] = "True"
    for snapshot in SNAPSHOTS:
        device = with_fractional_gates(snapshot())
        with Server(device, SimulatorInParts(device.target)) as server:
            runs = [deployed(server, seed) for seed in SEEDS]
        print(device.name)
        for name in max(runs, key=len):
            values = [run[name] for run in runs if name in run]
            print(f"  {name}: {np.mean(values):.4g} ({min(values):.3g} to {max(values):.3g})")


if __name__ == "__main__":
    main()
