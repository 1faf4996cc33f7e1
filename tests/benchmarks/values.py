"""The CPU time of a draw of the estimator, over that of a classifier on the same observable.

Run it as ``NUMBA_NUM_THREADS=1 python -m tests.benchmarks.values``.
"""

import time

import numpy as np
from qiskit.circuit.library import efficient_su2
from qiskit.quantum_info import SparsePauliOp

from qiskit_smoothcert import SmoothedClassifier, SmoothedEstimator

DRAWS, REPEATS = 2000, 3
SETS_BY_WIDTH = {4: 100, 8: 20, 12: 2}
CASES = [(*size, sigma) for sigma in (0.1, 0.05, 0.02, 1e-3) for size in SETS_BY_WIDTH.items()]


def ising(width):
    couplings = [("ZZ", [q, q + 1], 1.0) for q in range(width - 1)]
    fields = [("X", [q], 0.5) for q in range(width)]
    return SparsePauliOp.from_sparse_list(couplings + fields, width)


def seconds(call):
    start = time.process_time()
    call()
    return time.process_time() - start


def compare(width, sets, sigma):
    circuit, observable = efficient_su2(width, reps=3), ising(width)
    theta = np.random.default_rng(0).uniform(-np.pi, np.pi, (sets, circuit.num_parameters))
    clf = SmoothedClassifier(circuit, observables=observable, sigma=sigma, seed=0)
    estimator = SmoothedEstimator(sigma, num_samples=DRAWS, seed=0)
    calls = (
        lambda: clf.run([(None, theta)], num_samples=DRAWS).result(),
        lambda: estimator.run([(circuit, observable, theta)]).result(),
    )
    times = [[seconds(call) for call in calls] for _ in range(1 + REPEATS)]
    votes, values = np.min(times[1:], axis=0) / (sets * DRAWS) * 1e6
    print(f"| {width} | {sigma:g} | {votes:.2f} | {values:.2f} | {values / votes:.2f} |")


if __name__ == "__main__":
    print("| Qubits | Sigma | Classifier, µs a draw | Estimator | Ratio |\n|---|---|---|---|---|")
    for case in CASES:
        compare(*case)
