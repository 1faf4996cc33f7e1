"""How the built-in simulator scales: its time with threads, and its memory with draws.

Run ``python -m benchmarks.scaling`` on a machine with two idle cores.
"""

import multiprocessing
import os
import time
import tracemalloc
from concurrent.futures import ProcessPoolExecutor
from functools import cache, partial

import numpy as np

from . import _workloads
from ._sizes import size
from ._workloads import least_times, print_table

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


def main():
    small = _workloads.small()
    with ProcessPoolExecutor(2, mp_context=multiprocessing.get_context("spawn")) as processes:
        header = ["Circuit", "Two threads", "Two separate processes", "Same votes"]
        print_table(header, [two_threads(processes, index) for index in range(4)])
    rows = [
        [f"Peak memory of a call on {small.name}, {draws:,} draws", peak_memory(small, draws)]
        for draws in size((10**6, 10**7), smoke=(100, 1000))
    ]
    print_table(["Measure", "Result"], rows)


if __name__ == "__main__":
    main()
