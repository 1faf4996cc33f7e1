"""CPU time a draw on one thread: the whole ``certify`` call, beside other simulators.

Run ``python -m benchmarks.simulator`` with the ``benchmark`` dependency group installed.
"""

import os

os.environ.update(
    NUMBA_NUM_THREADS="1", OMP_NUM_THREADS="1", OPENBLAS_NUM_THREADS="1", QULACS_NUM_THREADS="1"
)

from functools import partial

import numpy as np

from . import _peers, _workloads
from ._sizes import size
from ._workloads import figure, least_times, print_table

PEERS = {
    "Aer, defaults": _peers.aer_defaults,
    "Aer, best": _peers.aer_tuned,
    "Qulacs": _peers.qulacs_circuits,
    "Lightning": _peers.lightning,
}
SECONDS_A_TIMING = size(0.15, smoke=0.001)


def fastest(ways, expected):
    """The fastest way, and the draws for one timing of it. A way's final state must be right."""
    trials = []
    for way in ways:
        if (state := way(1)) is not None:
            assert abs(abs(np.vdot(state(), expected)) - 1) < 1e-3
        draws = 1
        while (seconds := least_times(partial(way, draws), rounds=1)[0]) < SECONDS_A_TIMING / 2:
            draws *= 2
        trials.append((seconds / draws, way))
    each, way = min(trials, key=lambda trial: trial[0])
    return way, max(1, round(SECONDS_A_TIMING / each))


def row(workload):
    classifier = workload.classifier()
    expected = _peers.final_state(workload)

    def certify(draws):
        classifier.certify(workload.X, num_samples=draws, progress=False)

    certify(workload.draws // 10)
    runs = [*(fastest(peer(workload), expected) for peer in PEERS.values())]
    runs.append((certify, workload.draws))
    *theirs, ours = least_times(*(partial(*run) for run in runs)) / [draws for _, draws in runs]
    return [
        workload.name,
        *(figure(1e6 * seconds) for seconds in (*theirs, ours)),
        f"{figure(min(theirs) / ours)}x",
    ]


def main():
    print("Microseconds a draw:\n")
    cases = [
        _workloads.small(),
        _workloads.su2(8, 3, 200_000),
        _workloads.qcnn(),
        _workloads.su2(16, 2, 4096),
        _workloads.su2(20, 2, 256),
        _workloads.su2(16, 2, 1024, entanglement="circular"),
        _workloads.su2_on_a_state(16, 2, 2048),
    ]
    header = ["Circuit", *PEERS, "`certify`", "Lead over the fastest"]
    print_table(header, map(row, cases))


if __name__ == "__main__":
    main()
