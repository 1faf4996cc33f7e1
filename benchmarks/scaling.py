"""How the built-in simulator scales: with threads, and with draws, inputs and gates.

Run ``python -m benchmarks.scaling`` on a machine with two idle cores.
"""

import multiprocessing
import os
import time
import tracemalloc
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from functools import cache, partial

import numpy as np
from qiskit.circuit.library import efficient_su2, zz_feature_map

from qiskit_smoothcert import SmoothedClassifier, library
from qiskit_smoothcert._engines.base import Batch
from qiskit_smoothcert._engines.simulator import StatevectorEngine
from qiskit_smoothcert._model.building import build_model
from qiskit_smoothcert._model.inputs import read_inputs

from . import _workloads
from ._sizes import PHASE_QUBITS, size
from ._workloads import figure, least_times, parity, print_table

TURNS = size(11, smoke=1)


def counts(classifier, X, draws, threads=1):
    os.environ["NUMBA_NUM_THREADS"] = str(threads)
    return classifier.certify(X, num_samples=draws, progress=False).data.counts


@cache
def case(index):
    cases = (
        _workloads.small,
        partial(_workloads.su2, 8, 3, 200_000),
        _workloads.qcnn,
        partial(_workloads.su2, 16, 2, 2048),
    )
    return (workload := cases[index]()), workload.classifier()


def run_case(index, repeats, threads=1):
    workload, classifier = case(index)
    return counts(classifier, workload.X, repeats * workload.draws, threads)


def two_threads(processes, index):
    """Two processes with half the draws each share nothing, so they show what the cores allow."""
    one, two = (partial(run_case, index, 8, threads) for threads in (1, 2))

    def apart():
        return list(processes.map(run_case, [index] * 2, [4] * 2))

    same = np.array_equal(one(), two())
    _ = apart()
    # In turns, since the speed of a shared core changes from second to second.
    turns = [least_times(one, two, apart, rounds=1, clock=time.perf_counter) for _ in range(TURNS)]
    alone, *others = np.transpose(turns)
    ratios = (np.percentile(alone / seconds, [50, 0, 100]) for seconds in others)
    cells = ["{:.2f}x ({:.2f} to {:.2f})".format(*ratio) for ratio in ratios]
    return [case(index)[0].name, *cells, "yes" if same else "NO"]


def peak_memory(workload, draws):
    """The kernels allocate nothing, so tracing Python and NumPy sees all that a call takes."""
    classifier = workload.classifier()
    tracemalloc.start()
    counts(classifier, workload.X, draws)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    return f"{peak / 2**20:.1f} MiB"


def tenfold():
    base_draws = size(5_000, smoke=20)
    base_reps = size(10, smoke=1)

    def call(inputs=10, draws=base_draws, reps=base_reps):
        features = zz_feature_map(8)
        circuit = features.compose(efficient_su2(8, reps=reps))
        rng = np.random.default_rng(0)
        theta = rng.uniform(-np.pi, np.pi, circuit.num_parameters - 8)
        classifier = SmoothedClassifier(
            circuit, input_params=features.parameters, interpret=parity, theta=theta, seed=0
        )
        return partial(counts, classifier, rng.random((inputs, 8)), draws)

    base, *others = least_times(
        call(), call(inputs=100), call(draws=10 * base_draws), call(reps=10 * base_reps)
    )
    return [f"{figure(seconds / base)}x" for seconds in others]


def gradient_steps():
    """Seconds for 800 steps of 50 inputs with 4 draws each: of CPU, and on two threads."""
    steps = size(80, smoke=1)
    model = build_model(library.qcnn(PHASE_QUBITS))
    engine = StatevectorEngine(model)
    rng = np.random.default_rng(0)
    states = read_inputs(library.cluster_phase_dataset(PHASE_QUBITS, 50, seed=0)[0], model).states
    values = model.values(np.empty((25, 0)), rng.uniform(-np.pi, np.pi, len(model.weights)))
    offsets = rng.normal(0, _workloads.SIGMA, (100, len(model.weights)))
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
    small = _workloads.small()
    with ProcessPoolExecutor(2, mp_context=multiprocessing.get_context("spawn")) as processes:
        header = ["Circuit", "Two threads", "Two separate processes", "Same votes"]
        print_table(header, [two_threads(processes, index) for index in range(4)])
    rows = [
        [f"Peak memory of a call on {small.name}, {draws:,} draws", peak_memory(small, draws)]
        for draws in size((10**6, 10**7), smoke=(100, 1000))
    ]
    names = [f"CPU time at ten times the {what}" for what in ("inputs", "draws", "gates")]
    names += [f"800 gradients of 200 QCNN draws, {on}" for on in ("CPU time", "two threads")]
    print_table(
        ["Measure", "Result"], [*rows, *zip(names, tenfold() + gradient_steps(), strict=True)]
    )


if __name__ == "__main__":
    main()
