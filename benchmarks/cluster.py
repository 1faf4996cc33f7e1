"""What a pool costs: the bytes that travel, and the time a task, on a local Dask cluster.

Run it with: python -m benchmarks.cluster
"""

import os
import pickle
import time
from concurrent.futures import Executor

import numpy as np
from distributed import Client, LocalCluster

from qiskit_smoothcert import SmoothedClassifier, library

from ._sizes import PHASE_QUBITS, size

DRAWS = size(20_000, smoke=2000)


class Metered(Executor):
    def __init__(self, pool):
        self.pool = pool
        self.models = []
        self.tasks = []
        self.results = []

    def submit(self, function, key, work, *arguments):
        (self.tasks if work is None else self.models).append((key, work, *arguments))
        future = self.pool.submit(function, key, work, *arguments)
        future.add_done_callback(lambda done: self.results.append(done.result()))
        return future


def largest_pickle(items):
    return max(len(pickle.dumps(item)) for item in items)


def timed(classifier, states):
    start = time.perf_counter()
    result = classifier.certify(states, num_samples=DRAWS, progress=False)
    return time.perf_counter() - start, result.data.counts


def main():
    os.environ["NUMBA_NUM_THREADS"] = "1"
    states, _ = library.cluster_phase_dataset(PHASE_QUBITS, 50, seed=0)
    circuit = library.qcnn(PHASE_QUBITS)
    theta = np.random.default_rng(0).uniform(0, 6, circuit.num_parameters)
    classifier = SmoothedClassifier(circuit, theta=theta, seed=0)
    classifier.certify(states[:1])
    alone, counts = timed(classifier, states)
    cluster = LocalCluster(
        n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None
    )
    with cluster, Client(cluster) as client:
        timed(classifier.with_options(pool=client.get_executor()), states[:5])
        pool = Metered(client.get_executor())
        cpu = time.process_time()
        spread, same = timed(classifier.with_options(pool=pool), states)
        cpu = time.process_time() - cpu
    tasks = sum(isinstance(result, list) for result in pool.results)
    print("| What | Measured |\n|---|---|")
    model_bytes = largest_pickle(pool.models)
    task_bytes = largest_pickle(pool.tasks)
    print(f"| Model and inputs | {model_bytes / 1e6:.1f} MB, sent {len(pool.models)} times |")
    print(f"| A task, and its result | {task_bytes} and {largest_pickle(pool.results)} bytes |")
    print(f"| Tasks turned down for lack of the model | {len(pool.results) - tasks} |")
    print(f"| Work in a task | {alone / tasks * 1e3:.0f} ms ({tasks} tasks) |")
    print(f"| Client and scheduler CPU a task | {cpu / tasks * 1e3:.1f} ms |")
    print(f"| Two workers against one thread | {alone / spread:.2f}x |")
    print(f"| The same votes | {np.array_equal(counts, same)} |")


if __name__ == "__main__":
    main()
