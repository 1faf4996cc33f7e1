"""The CPU time of a draw of the estimator, over that of a classifier on the same observable.

Run it as ``NUMBA_NUM_THREADS=1 python -m benchmarks.values``.
"""

import time
from itertools import product

import numpy as np
from qiskit.circuit.library import efficient_su2
from qiskit.quantum_info import SparsePauliOp

from qiskit_smoothcert import SmoothedClassifier, SmoothedEstimator

from ._sizes import size

DRAWS = size(4000, smoke=200)
REPEATS = size(25, smoke=1)
SETS_BY_WIDTH = size({1: 200, 2: 200, 4: 100, 8: 40, 12: 5, 14: 1}, smoke={2: 2})
WIDTHS_FOR_ONE_SET = size((2, 4, 8, 12), smoke=(2,))
SIGMAS = (0.1, 0.02, 1e-3, 1e-6)


def ising(width):
    couplings = [("ZZ", [q, q + 1], 1.0) for q in range(width - 1)]
    fields = [("X", [q], 0.5) for q in range(width)]
    return SparsePauliOp.from_sparse_list(couplings + fields, width)


def parity(width):
    return SparsePauliOp("Z" * width)


def seconds(call):
    start = time.process_time()
    call()
    return time.process_time() - start


def compare(width, observable, sigma, sets):
    """A classifier's microseconds a draw, the ratios to it, and by how much rounding widens."""
    circuit = efficient_su2(width, reps=3)
    theta = np.random.default_rng(0).uniform(-np.pi, np.pi, (sets, circuit.num_parameters))
    clf = SmoothedClassifier(circuit, observables=observable, sigma=sigma, seed=0)
    estimator = SmoothedEstimator(sigma, num_samples=DRAWS // 2, seed=0)  # As many give evs.
    calls = (
        lambda: clf.run([(None, theta)], num_samples=DRAWS).result(),
        lambda: estimator.run([(circuit, observable, theta)]).result()[0].data,
        lambda: estimator.run([(circuit, observable, theta)], precision=1).result()[0].data,
    )
    times = np.array([[seconds(call) for call in calls] for _ in range(1 + REPEATS)])[1:]
    # Calls that follow each other share the machine's load, so their ratio is the steadier figure.
    _, default, single = np.median(times / times[:, :1], axis=0)
    tight, loose = (data.upper - data.lower for data in (calls[1](), calls[2]()))
    return times[:, 0].min() / (sets * DRAWS) * 1e6, default, single, np.median(loose / tight)


def span(numbers):
    return f"{min(numbers):.2f} to {max(numbers):.2f}"


def main():
    names = ["Qubits", "Observable", "Classifier, µs", "Estimator", "With `precision=1`"]
    names += [f"Width at {sigma:g}" for sigma in SIGMAS[:3]]
    print("|", " | ".join(names), "|\n|" + "---|" * len(names))
    for width, kind in product(SETS_BY_WIDTH, (ising, parity)):
        found = [compare(width, kind(width), sigma, SETS_BY_WIDTH[width]) for sigma in SIGMAS]
        votes, default, single, wider = np.transpose(found)
        cells = [str(width), kind.__name__.title(), f"{np.median(votes):.3g}"]
        cells += [span(default), span(single), *(f"{ratio:.2f}" for ratio in wider[:3])]
        print("|", " | ".join(cells), "|", flush=True)
    for width in WIDTHS_FOR_ONE_SET:
        votes, default, _, _ = compare(width, ising(width), 0.02, 1)
        call = votes * DRAWS / 1000
        print(f"One set on {width} qubits: {call:.1f} ms for the classifier, ratio {default:.2f}")


if __name__ == "__main__":
    main()
