"""How the built-in simulator scales: with threads, and with draws, inputs and gates.

Run ``python tests/benchmarks/scaling.py`` on a machine with two idle cores.
"""

import os
import time
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np
import workloads
from qiskit.circuit.library import efficient_su2, zz_feature_map
from workloads import figure, least_times, parity, print_table

from qiskit_smoothcert import SmoothedClassifier, library
from qiskit_smoothcert._engines.base import Batch
from qiskit_smoothcert._engines.statevector import StatevectorEngine
from qiskit_smoothcert._model.inputs import read_inputs
from qiskit_smoothcert._model.source import Source


def counts(classifier, X, draws, threads=1):
    os.environ["NUMBA_NUM_THREADS"] = str(threads)
    return classifier.certify(X, num_samples=draws, progress=False).data.counts


def two_threads(workload):
    one, two = (
        partial(counts, workload.classifier(), workload.X, 6 * workload.draws, threads)
        for threads in (1, 2)
    )
    same = np.array_equal(one(), two())
    alone, together = least_times(one, two, rounds=2, clock=time.perf_counter)
    return [workload.name, f"{alone / together:.2f}x", "yes" if same else "NO"]


def peak_memory(workload, draws):
    """The kernels allocate nothing, so tracing Python and NumPy sees all that a call takes."""
    classifier = workload.classifier()
    tracemalloc.start()
    counts(classifier, workload.X, draws)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    return f"{peak / 2**20:.1f} MiB"


def tenfold():
    def call(inputs=10, draws=5_000, reps=10):
        features = zz_feature_map(8)
        circuit = features.compose(efficient_su2(8, reps=reps))
        rng = np.random.default_rng(0)
        theta = rng.uniform(-np.pi, np.pi, circuit.num_parameters - 8)
        classifier = SmoothedClassifier(
            circuit, input_params=features.parameters, interpret=parity, theta=theta, seed=0
        )
        return partial(counts, classifier, rng.random((inputs, 8)), draws)

    base, *others = least_times(call(), call(inputs=100), call(draws=50_000), call(reps=100))
    return [f"{figure(seconds / base)}x" for seconds in others]


def gradient_steps(steps=80):
    """Seconds for 800 steps of 50 inputs with 4 draws each: of CPU, and on two threads."""
    model = Source.of(library.qcnn(12)).model()
    engine, rng = StatevectorEngine(model), np.random.default_rng(0)
    states = read_inputs(library.cluster_phase_dataset(12, 50, seed=0)[0], model).states
    values = model.values(np.empty((25, 0)), rng.uniform(-np.pi, np.pi, len(model.weights)))
    offsets = rng.normal(0, workloads.SIGMA, (100, len(model.weights)))
    halves = [
        Batch(values, half, np.full(25, 4), model.site_columns, offsets, 0, "")
        for half in (states[:25], states[25:])
    ]

    def train(threads):
        with ThreadPoolExecutor(threads) as pool:
            for _ in range(steps):
                list(pool.map(lambda half: engine.gradient(half, lambda s, _: s), halves))

    times = [
        *least_times(partial(train, 1), rounds=2),
        *least_times(partial(train, 2), rounds=2, clock=time.perf_counter),
    ]
    return [f"{seconds * 800 / steps:.1f} s" for seconds in times]


def main():
    small = workloads.small()
    cases = [small, workloads.su2(8, 3, 200_000), workloads.qcnn(), workloads.su2(16, 2, 2048)]
    print_table(["Circuit", "Speed-up on two threads", "Same votes"], map(two_threads, cases))
    rows = [
        [f"Peak memory of a call on {small.name}, {draws:,} draws", peak_memory(small, draws)]
        for draws in (10**6, 10**7)
    ]
    names = [f"CPU time at ten times the {what}" for what in ("inputs", "draws", "gates")]
    names += [f"800 gradients of 200 QCNN draws, {on}" for on in ("CPU time", "two threads")]
    print_table(
        ["Measure", "Result"], [*rows, *zip(names, tenfold() + gradient_steps(), strict=True)]
    )


if __name__ == "__main__":
    main()
