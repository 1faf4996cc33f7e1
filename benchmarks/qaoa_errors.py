"""What sNES adds to a plainly trained QAOA under errors of 0.2 rad, over depths and random starts.

Run it as ``python -m benchmarks.qaoa_errors``.
"""

import numpy as np
from qiskit.circuit.library import qaoa_ansatz
from qiskit.quantum_info import SparsePauliOp
from qiskit_aer.primitives import EstimatorV2
from scipy.optimize import minimize

from qiskit_smoothcert import SmoothedEstimator
from qiskit_smoothcert.training import SNES

from ._sizes import size

STARTS = size(5, smoke=1)
STEPS = size(60, smoke=2)  # Of sNES.
DRAWS = size(20_000, smoke=200)
PLAIN_OPTIONS = size({}, smoke={"maxiter": 1})
EDGES = [(0, 1), (1, 2), (2, 0), (3, 4), (4, 5), (5, 3), (0, 3), (1, 4), (2, 5)]
CUT = SparsePauliOp.from_sparse_list([("ZZ", e, -0.5) for e in EDGES] + [("", [], 4.5)], 6)


def gain(reps, seed):
    """How much higher the cut is that 90% of devices are certified to reach."""
    qaoa = qaoa_ansatz(CUT, reps=reps)
    rng = np.random.default_rng(seed)

    def bare(theta):
        return EstimatorV2().run([(qaoa, CUT, theta)]).result()[0].data.evs

    plain = minimize(
        lambda theta: -bare(theta), rng.uniform(-1, 1, 2 * reps), options=PLAIN_OPTIONS
    ).x
    search = SNES(eta_sigma=0).start(plain, sigma=0.2)
    for step in range(STEPS):
        search.tell(bare(search.ask(rng)), progress=step / STEPS)
    estimator = SmoothedEstimator(0.2, radius=1.282, num_samples=DRAWS, seed=seed)
    lower = estimator.run([(qaoa, CUT, [plain, search.theta])]).result()[0].data.lower
    return lower[1] - lower[0]


if __name__ == "__main__":
    for reps in (2, 3):
        print(f"{reps} layers:", np.sort([gain(reps, seed) for seed in range(STARTS)]).round(2))
