"""What a pool costs: the bytes that travel, and the time a task, on a local Dask cluster.

Run it with: python benchmarks/cluster.py
"""

import os
import pickle
import time
from concurrent.futures import Executor

import numpy as np
from distributed import Client, LocalCluster

from qiskit_smoothcert import SmoothedClassifier, library


class Metered(Executor):
    def __init__(self, pool):
        self.pool, self.models, self.tasks, self.results = pool, [], [], []

    def submit(self, function, key, work, *arguments):
        (self.tasks if work is None else self.models).append((key, work, *arguments))
        future = self.pool.submit(function, key, work, *arguments)
        future.add_done_callback(lambda done: self.results.append(done.result()))
        return future


def size(items):
    return max(len(pickle.dumps(item)) for item in items)


def timed(classifier, states):
    start = time.perf_counter()
    result = classifier.certify(states, num_samples=20_000, progress=False)
    return time.perf_counter() - start, result.data.counts


def main():
    os.environ["NUMBA_NUM_THREADS"] = "1"
    states, _ = library.cluster_phase_dataset(12, 50, seed=0)
    theta = np.random.default_rng(0).uniform(0, 6, 69)
    classifier = SmoothedClassifier(library.qcnn(12), theta=theta, seed=0)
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
    print(f"| Model and inputs | {size(pool.models) / 1e6:.1f} MB, sent {len(pool.models)} times |")
    print(f"| A task, and its result | {size(pool.tasks)} and {size(pool.results)} bytes |")
    print(f"| Tasks turned down for lack of the model | {len(pool.results) - tasks} |")
    print(f"| Work in a task | {alone / tasks * 1e3:.0f} ms ({tasks} tasks) |")
    print(f"| Client and scheduler CPU a task | {cpu / tasks * 1e3:.1f} ms |")
    print(f"| Two workers against one thread | {alone / spread:.2f}x |")
    print(f"| The same votes | {np.array_equal(counts, same)} |")


if __name__ == "__main__":
    main()
