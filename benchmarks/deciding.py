"""How many draws it takes to decide R = 1 on the phase task, and the statistics' share of the time.

Run it with: python -m benchmarks.deciding
"""

import cProfile
import os
import pstats
import time

import numpy as np
from qiskit.circuit.library import real_amplitudes, z_feature_map

from qiskit_smoothcert import SmoothedClassifier, library, stats

from ._sizes import ITERATIONS, PHASE_QUBITS, size

CAP = size(100_000, smoke=500)
COPIES = size(20, smoke=1)  # Of the 50 states, for the second table.


def statistics_share(classifier, X):
    """The share of a call's time inside `stats`, by the profiler."""
    profile = cProfile.Profile()
    folder = stats.__path__[0]
    start = time.perf_counter()
    result = profile.runcall(
        classifier.certify, X, target_radius=1, num_samples=CAP, progress=False
    )
    total = time.perf_counter() - start
    inside = sum(
        cumulative
        for (file, _, _), (*_, callers) in pstats.Stats(profile).stats.items()
        if file.startswith(folder)
        for (caller, _, _), (*_, cumulative) in callers.items()
        if not caller.startswith(folder) and "qiskit_smoothcert" in caller
    )
    return f"{result.data.num_samples.sum():,} | {total:.2f} s | {inside / total:.1%}"


def main():
    train = library.cluster_phase_dataset(PHASE_QUBITS, 50, seed=0)
    states, _ = library.cluster_phase_dataset(PHASE_QUBITS, 50, seed=1000)
    phases = SmoothedClassifier(library.qcnn(PHASE_QUBITS), seed=0)
    phases.fit(*train, iterations=ITERATIONS, progress=False)
    print(
        "| Method | Draws | Fewer than fixed | Certified | Refuted | Undecided |\n"
        + "|---" * 6
        + "|"
    )
    fixed = phases.certify(states, num_samples=CAP, progress=False).data
    print(f"| `clopper-pearson` | {CAP * 50:,} | | {(fixed.radius >= 1).sum()} | | |")
    for method in ("spending", "betting", "union-bound"):
        data = phases.certify(states, num_samples=CAP, target_radius=1, method=method).data
        draws = data.num_samples.sum()
        counts = " | ".join(
            str((data.status == s).sum()) for s in ("certified", "refuted", "undecided")
        )
        print(f"| `{method}` | {draws:,} | {CAP * 50 / draws:.0f}x | {counts} |")

    os.environ["NUMBA_NUM_THREADS"] = "1"
    feature_map = z_feature_map(4)
    rng = np.random.default_rng(0)
    small = SmoothedClassifier(
        feature_map.compose(real_amplitudes(4, reps=3)),
        input_params=feature_map.parameters,
        interpret=lambda b: b % 3,
        theta=rng.uniform(0, 6, 16),
        seed=0,
    )
    small.certify(np.zeros(4))
    print("\n| 1,000 inputs | Draws | Time | Statistics |\n|---|---|---|---|")
    print(f"| 12-qubit QCNN | {statistics_share(phases, states * COPIES)} |")
    print(f"| 4-qubit VQC | {statistics_share(small, rng.uniform(0, 1, (50 * COPIES, 4)))} |")


if __name__ == "__main__":
    main()
