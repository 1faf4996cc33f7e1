"""What certifying through Aer costs, and how much of that is ours.

Run ``python -m benchmarks.aer_path``. Times are CPU microseconds a draw at 1,024 shots, the
least of three runs. "Ours" is all CPU time of ``certify`` outside the jobs of Aer's sampler.
"""

import os

os.environ.setdefault("OMP_NUM_THREADS", "1")
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")

import time
from unittest.mock import patch

import numpy as np
from qiskit import transpile
from qiskit.circuit.library import efficient_su2, real_amplitudes
from qiskit_aer.primitives import SamplerV2

from qiskit_smoothcert import SmoothedClassifier
from qiskit_smoothcert.library import qcnn

from ._sizes import size
from ._workloads import ROUNDS

SHOTS = 1024
# All that Aer binds correctly stays as it is, which makes the fastest correct baseline.
BOUND_BY_AER = ["rx", "ry", "rz", "rxx", "ryy", "rzz", "u", "p", "cx"]


def measured(circuit):
    return circuit if circuit.num_clbits else circuit.measure_all(inplace=False)


def on_defaults(circuit, theta, draws):
    circuit = transpile(circuit, basis_gates=BOUND_BY_AER, optimization_level=0)
    circuit.global_phase = 0
    rows = np.random.default_rng(0).normal(theta, 0.1, (draws, len(theta)))
    start = time.process_time()
    SamplerV2().run([(circuit, rows)], shots=SHOTS).result()
    return time.process_time() - start


def certifying(clf, draws):
    run = SamplerV2.run
    inside = []

    def timed(self, pubs, shots):
        start = time.process_time()
        job = run(self, pubs, shots=shots)
        job.result()
        inside.append(time.process_time() - start)
        return job

    with patch.object(SamplerV2, "run", timed):
        start = time.process_time()
        clf.certify(None, num_samples=draws, progress=False)
        total = time.process_time() - start
    return total, 1 - sum(inside) / total


def main():
    print(f"{'circuit':28}{'Aer defaults':>14}{'certify':>10}{'speed-up':>10}{'ours':>8}")
    cases = [
        ("real_amplitudes(4, reps=3)", real_amplitudes(4, reps=3), size(1000, smoke=20)),
        ("efficient_su2(8, reps=3)", efficient_su2(8, reps=3), size(1000, smoke=20)),
        ("qcnn(12)", qcnn(12), size(500, smoke=20)),
        ("efficient_su2(16, reps=2)", efficient_su2(16, reps=2), size(100, smoke=20)),
    ]
    for name, circuit, draws in cases:
        theta = np.random.default_rng(0).uniform(-np.pi, np.pi, circuit.num_parameters)
        parity = None if circuit.num_clbits else lambda outcome: outcome.bit_count() % 2
        clf = SmoothedClassifier(
            circuit, interpret=parity, theta=theta, sampler=SamplerV2(), seed=0
        )
        runs = [
            (on_defaults(measured(circuit), theta, draws), certifying(clf, draws))
            for _ in range(ROUNDS)
        ]
        theirs = min(run[0] for run in runs)
        total, share = min(run[1] for run in runs)
        print(
            f"{name:28}{theirs / draws * 1e6:14.0f}{total / draws * 1e6:10.0f}"
            f"{theirs / total:9.1f}x{share:8.1%}"
        )


if __name__ == "__main__":
    main()
