from functools import partial

import numpy as np
import pytest

from qiskit_smoothcert.training import SNES


def run(search, fitness, iterations):
    rng = np.random.default_rng(0)
    for done in range(iterations):
        search.tell(fitness(search.ask(rng)), progress=done / iterations)
    return search


@pytest.mark.parametrize(("regularizer", "power"), [("l2", 1), ("area", -1)])
def test_one_step_follows_the_published_update(regularizer, power):
    settings = SNES(
        population=4,
        eta_theta=0.7,
        eta_sigma=0.05,
        regularizer=regularizer,
        eta_r=1e-3,
        mirrored=False,
    )
    theta, sigma = np.array([1.0, -2.0]), np.array([0.2, 0.3])
    search = settings.start(theta, sigma, robustness=2)
    s = (search.ask(np.random.default_rng(0)) - theta) / sigma
    search.tell([0.1, 5.0, -3.0, 0.2])
    u = np.array([0, np.log(3), 0, np.log(1.5)]) / np.log(4.5) - 0.25
    expected = sigma * np.exp(0.025 * u @ (s**2 - 1))
    assert search.theta == pytest.approx(theta + 0.7 * sigma * (u @ s))
    assert search.sigma == pytest.approx(expected + 2e-3 * expected**power)
    assert theta.tolist() == [1, -2]


@pytest.mark.parametrize("population", [6, 7])
def test_mirrored_draws_come_in_opposite_pairs(population):
    points = SNES(population=population).start(np.zeros(3)).ask(np.random.default_rng(0))
    assert points.shape == (population, 3)
    assert np.array_equal(points[0:6:2], -points[1:6:2])
    assert len(np.unique(points)) == points.size


def test_sigma_settles_where_the_reward_balances_the_loss():
    # The mean loss is sum(h * sigma**2), so the best sigma goes as sqrt(robustness / h).
    curvature = np.array([2.0, 8.0, 32.0, 128.0])
    sigmas = []
    for robustness in (0.5, 2.0):
        search = SNES(regularizer="l2").start(np.zeros(4), robustness=robustness)
        run(search, lambda points: -((points - 1) ** 2) @ curvature, 1500)
        assert search.theta == pytest.approx(1, abs=0.05)
        sigmas.append(search.sigma * np.sqrt(curvature / robustness))
    assert np.ravel(sigmas) == pytest.approx(np.mean(sigmas), rel=0.25)


def test_sigma_collapses_only_without_a_regularizer():
    def final(robustness):
        search = SNES().start([0.0, 0.0], robustness=robustness)
        return run(search, lambda points: -(points**2).sum(axis=1), 800).sigma

    assert final(0).max() < 0.002
    assert final(1).min() > 0.1


def test_frozen_weights_stay_and_learn_a_sigma_while_sigma_zero_stays_zero():
    search = SNES().start([1.0, 1.0, 1.0], [0.1, 0.1, 0], frozen=[True, False, False])
    run(search, lambda points: -(points**2).sum(axis=1), 200)
    assert search.theta[[0, 2]].tolist() == [1, 1]
    assert abs(search.theta[1]) < 0.5
    assert search.sigma[0] != 0.1
    assert search.sigma[2] == 0


def test_sigma_and_its_step_are_bounded():
    search = SNES(regularizer="area", eta_r=0.01, max_sigma=0.3).start([0.0, 0.0], [0.01, 2])
    run(search, lambda points: np.zeros(len(points)), 1)
    assert search.sigma == pytest.approx([0.011, 2])
    assert run(search, lambda points: np.zeros(len(points)), 200).sigma.tolist() == [0.3, 2]


def test_ties_do_not_move_the_weights():
    search = run(SNES(mirrored=False).start([1.0]), lambda points: np.ones(len(points)), 5)
    assert search.theta.tolist() == [1]


def test_as_a_minimizer_it_keeps_to_the_bounds():
    seen = []

    def loss(x):
        seen.append(x)
        return 10 * np.sum((x - 1) ** 2)

    result = SNES()(loss, [0, 0], bounds=[(None, 0.5), (None, None)], seed=0)
    assert result.x == pytest.approx([0.5, 1], abs=0.1)
    assert np.max(seen, axis=0)[0] == 0.5
    assert (result.nfev, result.fun) == (len(seen), loss(result.x))


def test_it_trains_a_qiskit_machine_learning_classifier():
    from qiskit import QuantumCircuit
    from qiskit.circuit import Parameter
    from qiskit_machine_learning.algorithms import VQC

    feature_map, ansatz = QuantumCircuit(1), QuantumCircuit(1)
    feature_map.ry(Parameter("x"), 0)
    ansatz.ry(Parameter("w"), 0)
    optimizer = partial(SNES(population=4, eta_theta=1), iterations=15, sigma=0.3, seed=0)
    vqc = VQC(feature_map=feature_map, ansatz=ansatz, optimizer=optimizer, initial_point=[0.3])
    X, y = np.array([[-0.6], [0.6]]), np.array([0, 1])
    assert vqc.fit(X, y).score(X, y) == 1
    assert vqc.weights == pytest.approx(np.pi / 2, abs=0.4)
    assert vqc.fit_result.sigma.shape == (1,)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: SNES(population=1), "population must be at least 4"),
        (lambda: SNES(eta_theta=-1), "eta_theta"),
        (lambda: SNES(eta_r=float("nan")), "eta_r"),
        (lambda: SNES(regularizer="l1"), "'area', 'l2'"),
        (lambda: SNES(update="adam"), "'auto', 'paper'"),
        (lambda: SNES(mirrored="no"), "True or False"),
        (lambda: SNES().start([np.nan]), "theta"),
        (lambda: SNES().start([0, 0], [1, 2, 3]), "2 weights"),
        (lambda: SNES().start([0], -1), "at least 0"),
        (lambda: SNES().start([0]).tell([1]), "call ask"),
        (lambda: SNES()(lambda x: np.nan, [0]), "finite numbers"),
        (lambda: SNES()(sum, [0], bounds=[(1, 0)]), "bounds"),
    ],
)
def test_bad_arguments_are_refused(call, message):
    with pytest.raises((TypeError, ValueError, RuntimeError), match=message):
        call()
