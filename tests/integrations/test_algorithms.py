"""The solvers of qiskit-algorithms, which are not changed for the smoothed primitives."""

import numpy as np
import pytest
from qiskit import QuantumCircuit
from qiskit.circuit.library import real_amplitudes
from qiskit.quantum_info import SparsePauliOp
from qiskit_algorithms import QAOA, VQE, AdaptVQE, gradients
from qiskit_algorithms.optimizers import COBYLA, L_BFGS_B, SLSQP

from qiskit_smoothcert import SmoothedEstimator, SmoothedSampler
from qiskit_smoothcert.integrations import SmoothedGradient

pytestmark = [
    pytest.mark.filterwarnings("ignore::DeprecationWarning"),
    pytest.mark.filterwarnings("ignore::scipy.sparse.SparseEfficiencyWarning"),
    pytest.mark.filterwarnings("error::qiskit_smoothcert.SmoothCertWarning"),
]

SPINS = SparsePauliOp(["ZI", "IZ", "XX"], [-0.6, 0.9, 0.5])
GROUND = np.linalg.eigvalsh(SPINS.to_matrix())[0]
GRADIENTS = {
    "none": lambda _: None,
    "smoothed": SmoothedGradient,
    "shift": gradients.ParamShiftEstimatorGradient,
    "combination": gradients.LinCombEstimatorGradient,
    "differences": lambda estimator: gradients.FiniteDiffEstimatorGradient(estimator, 1e-7),
}


@pytest.mark.parametrize("gradient", GRADIENTS)
def test_vqe_finds_the_ground_state(gradient):
    estimator = SmoothedEstimator(0.01, num_samples=100, seed=0)
    options = {"gradient": GRADIENTS[gradient](estimator), "initial_point": [2, 0.3, 0.5, 2]}
    solver = VQE(estimator, real_amplitudes(2, reps=1), L_BFGS_B(ftol=1e-4), **options)
    assert solver.compute_minimum_eigenvalue(SPINS).eigenvalue == pytest.approx(GROUND, abs=2e-3)


def test_adapt_vqe_grows_an_ansatz_from_a_circuit_without_parameters():
    start = QuantumCircuit(2)
    start.x(0)
    estimator = SmoothedEstimator(0.002, num_samples=100, seed=0)
    pool = [SparsePauliOp(label) for label in ("IY", "XY")]
    vqe = VQE(estimator, QuantumCircuit(2), SLSQP())
    solver = AdaptVQE(vqe, operators=pool, initial_state=start, gradient_threshold=0.01)
    result = solver.compute_minimum_eigenvalue(SPINS)
    assert result.eigenvalue == pytest.approx(GROUND, abs=1e-4)
    assert len(result.optimal_point) == 1


def test_qaoa_finds_the_largest_cut():
    path = SparsePauliOp(["ZZI", "IZZ"])
    solver = QAOA(
        SmoothedSampler(None, 0.02, seed=0), COBYLA(maxiter=25), initial_point=[-0.2, 0.2]
    )
    result = solver.compute_minimum_eigenvalue(path)
    assert result.best_measurement["bitstring"] in ("010", "101")
    assert result.eigenvalue < -1  # One layer reaches -1.3, and a random cut has 0.
