import numpy as np
import pytest
from qiskit.circuit import ParameterVector
from qiskit.circuit.library import efficient_su2
from qiskit.quantum_info import Statevector, random_statevector
from scipy.special import log_softmax
from scipy.stats import norm

from qiskit_smoothcert import SmoothedClassifier
from qiskit_smoothcert._execution.streams import Purpose
from qiskit_smoothcert.training import Gradient
from qiskit_smoothcert.training._evaluation import assemble
from qiskit_smoothcert.training._loop import Fit
from qiskit_smoothcert.training._objectives import LogLoss, PaperLoss
from qiskit_smoothcert.training._options import FitOptions

SCORES, TARGETS = np.array([[0.5, 0.3, 0.2], [0.1, 0.6, 0.3]]), np.array([0, 2])


def test_the_losses_match_their_definitions():
    assert LogLoss(0.1)(SCORES, TARGETS)[0] == pytest.approx(
        -log_softmax(SCORES / 0.1, axis=1)[[0, 1], TARGETS]
    )
    assert PaperLoss()(SCORES, TARGETS)[0] == pytest.approx(
        (norm.ppf([0.3, 0.6]) - norm.ppf([0.5, 0.3])) / 2
    )


@pytest.mark.parametrize("loss", [LogLoss(1e-4), PaperLoss()])
def test_certain_scores_give_finite_losses_and_slopes(loss):
    losses, slopes = loss(np.eye(2), np.array([0, 0]))
    assert np.isfinite(slopes).all()
    assert -np.inf < losses[0] < losses[1] < np.inf


@pytest.mark.parametrize("objective", ["log-loss", "paper"])
def test_slopes_in_theta_and_ln_sigma_match_finite_differences_of_statevector(objective):
    rng = np.random.default_rng(0)
    w = ParameterVector("w", 4)
    circuit = efficient_su2(2, reps=1).assign_parameters([*w, w[0], 2 * w[1], w[2] * w[3], 0.3])
    states, targets = [random_statevector(4, seed=seed) for seed in range(3)], np.array([0, 3, 1])
    theta, sigma = rng.normal(size=4), rng.uniform(0.1, 0.4, 4)
    classifier = SmoothedClassifier(circuit)
    data = {Purpose.TRAINING: (classifier._flat_inputs(states), targets)}
    options = FitOptions(optimizer=Gradient(draws=2), objective=objective)
    problem = Fit(classifier._runner, data, theta, sigma, options, 0)._problem
    first, work = problem.round(Purpose.TRAINING, problem.first_state()), problem.work
    chunks, score = first.chunks(), problem.runner.engine.score
    losses = assemble(first.cut, [work.reduce(each, score(work.batch(each))) for each in chunks])
    draws = np.concatenate([problem.work.normals(chunk) for chunk in chunks])

    def total(point):
        scores = [
            Statevector(state).evolve(circuit.assign_parameters(angles)).probabilities()
            for state, own in zip(states, draws, strict=True)
            for angles in point[:4] + np.exp(point[4:]) * own
        ]
        return problem.work.loss(np.array(scores), np.repeat(targets, 2))[0].sum()

    point = np.concatenate([theta, np.log(sigma)])
    expected = [(total(point + step) - total(point - step)) / 2e-5 for step in 1e-5 * np.eye(8)]
    assert np.abs(expected).min() > 1e-3
    assert losses.slopes.ravel() == pytest.approx(expected, rel=1e-3, abs=1e-3)
