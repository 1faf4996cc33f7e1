import json
import multiprocessing
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor

import numpy as np
import pytest
from qiskit import QuantumCircuit
from qiskit.circuit import Parameter
from qiskit.circuit.library import real_amplitudes
from qiskit.primitives import StatevectorSampler
from qiskit.quantum_info import SparsePauliOp, Statevector
from scipy.special import log_softmax

from qiskit_smoothcert import SmoothedClassifier
from qiskit_smoothcert.library import cluster_phase_dataset, qcnn
from qiskit_smoothcert.training import SNES, Gradient, History
from tests.training.problems import X, Y, graded, outcome, threshold

both = pytest.mark.parametrize("optimizer", ["snes", "gradient"])


@both
@pytest.mark.parametrize(
    "options",
    [{}, {"noise_on": "angles"}, {"sigma": 0}, {"shots": 16}, {"observables": "Z", "theta": [-1]}],
    ids=str,
)
def test_the_threshold_is_put_between_the_classes(optimizer, options):
    classifier = threshold(**options).fit(X, Y, optimizer=optimizer, iterations=150)
    assert abs(classifier.theta[0]) == pytest.approx(np.pi / 2, abs=0.2)
    if "sigma" in options:
        assert classifier.sigma.tolist() == [0]
    else:
        assert 0.1 < np.linalg.norm(classifier.sigma) < 0.6
        assert classifier.predict(X).tolist() == Y.tolist()


@both
def test_the_papers_fitness_drives_the_right_probability_to_one(optimizer):
    classifier = threshold().fit([[0]], [1], optimizer=optimizer, objective="paper", iterations=200)
    assert classifier.probabilities([[0]])[0, 1] > 0.99


@both
def test_random_first_weights_avoid_the_local_minimum(optimizer):
    for seed in range(8):
        classifier = threshold(theta=None, seed=seed).fit(X, Y, optimizer=optimizer, iterations=20)
        assert classifier.probabilities(X).argmax(axis=1).tolist() == Y.tolist()


@pytest.mark.parametrize("optimizer", [SNES(max_sigma=50), Gradient(max_sigma=50)])
def test_sigma_does_not_drown_a_classifier_even_at_high_robustness(optimizer):
    classifier = threshold().fit(X, Y, optimizer=optimizer, robustness=30, iterations=600)
    assert classifier.sigma[0] < 2
    assert classifier.history.accuracy[-100:].mean() > 0.6


@both
def test_a_small_qcnn_learns_the_phases(optimizer):
    states, labels = cluster_phase_dataset(6, 100, seed=1)
    classifier = SmoothedClassifier(qcnn(6), seed=0)
    classifier.fit(states[:50], labels[:50], optimizer=optimizer, iterations=300)
    metrics = classifier.certify(states[50:], num_samples=200).metrics(labels[50:])
    assert metrics.accuracy > 0.8
    assert metrics.smallest_semi_axis > 0.04


@both
def test_sigma_is_smaller_where_the_circuit_is_more_sensitive(optimizer):
    a, b, _ = graded().fit(X, Y, optimizer=optimizer, iterations=500).sigma
    assert 1.5 < b / a < 6


@both
def test_more_robustness_gives_more_sigma_and_fewer_right_draws(optimizer):
    low, high = (
        threshold().fit(X, Y, optimizer=optimizer, robustness=robustness, iterations=250)
        for robustness in (0.1, 10)
    )
    assert high.sigma[0] > 1.5 * low.sigma[0]
    assert high.history.accuracy[-50:].mean() < low.history.accuracy[-50:].mean()


def test_the_scale_of_an_observable_does_not_matter():
    small, large = (
        threshold(observables=SparsePauliOp("Z", -size)).fit(X, Y, iterations=30)
        for size in (2**-10, 2**10)
    )
    assert small.theta == pytest.approx(large.theta)
    assert small.sigma == pytest.approx(large.sigma)


def test_few_shots_are_trained_for():
    # With one shot a vote is right with the class's probability, which the majority then decides.
    X, y = [[-0.6], [-0.6], [-0.6], [0.6]], [0, 0, 0, 1]
    exact, one_shot = (threshold(shots=s).fit(X, y, iterations=300) for s in (None, 1))
    assert one_shot.theta[0] < exact.theta[0] - 0.2
    assert one_shot.history.accuracy[-50:].mean() < 0.9 < exact.history.accuracy[-50:].mean()


@both
def test_an_inert_site_is_capped_reported_and_left_out_of_the_summaries(optimizer):
    classifier = graded().fit(X, Y, optimizer=optimizer, iterations=5)
    assert classifier.history.inert_sites == ("c",)
    assert (classifier.theta[2], classifier.sigma[2]) == (0.4, SNES().max_sigma)
    assert classifier.history.sigma_max[-1] == classifier.sigma[:2].max()


@pytest.mark.parametrize("optimizer", [SNES(eta_sigma=0), Gradient(eta_sigma=0)])
def test_sigma_can_be_held_fixed(optimizer):
    classifier = graded(sigma=0.05).fit(X, Y, optimizer=optimizer, iterations=20)
    assert classifier.sigma.tolist() == [0.05] * 3
    assert classifier.theta[0] > 0.2


@both
@pytest.mark.parametrize(
    "frozen", ["a", ["a"], Parameter("a"), {"a"}, [True, False, False], np.arange(3) == 0], ids=repr
)
def test_a_frozen_weight_stays_and_learns_its_sigma(optimizer, frozen):
    classifier = graded().fit(X, Y, optimizer=optimizer, frozen=frozen, iterations=5)
    assert classifier.theta[0] == 0.2
    assert classifier.theta[1] != 0.3
    assert classifier.sigma[0] != 0.1


@both
def test_sigma_alone_is_learned_with_frozen_weights_or_with_none(optimizer):
    trained = threshold(theta=[np.pi / 2], sigma=0.02)
    x, circuit = Parameter("x"), QuantumCircuit(1)
    circuit.ry(x + np.pi / 2, 0)
    fixed = SmoothedClassifier(circuit, input_params=[x], noise_on="angles", sigma=0.02, seed=0)
    for classifier in (trained, fixed):
        classifier.fit(X, Y, optimizer=optimizer, frozen=True, iterations=200)
        assert 0.15 < classifier.sigma[0] < 0.5
    assert trained.theta.tolist() == [np.pi / 2]


@both
def test_weights_outside_the_chosen_sites_are_still_trained(optimizer):
    classifier = graded(sites=["a"]).fit(X, Y, optimizer=optimizer, frozen="a", iterations=150)
    assert classifier.theta[1] == pytest.approx(np.pi / 2 - 0.8, abs=0.15)


@both
def test_pulses_get_a_sigma_while_virtual_rotations_are_trained(optimizer):
    x, circuit = Parameter("x"), QuantumCircuit(1)
    circuit.sx(0)
    circuit.rz(x + Parameter("w"), 0)
    circuit.sx(0)
    classifier = SmoothedClassifier(circuit, input_params=[x], theta=[1], noise_on="pulses", seed=0)
    classifier.fit(X, 1 - Y, optimizer=optimizer, iterations=150)
    assert classifier.theta[0] == pytest.approx(np.pi / 2, abs=0.25)
    assert classifier.sigma.shape == (2,)
    assert classifier.sigma.min() > 0.15


def test_mini_batches_hold_each_class_by_the_root_of_its_size():
    # Every input votes for class 0, so a batch's accuracy is its share of that class.
    data = np.zeros((50, 1)), [0] * 45 + [1] * 5
    options = {"batch_size": 8, "frozen": True, "iterations": 19}
    even = threshold(theta=[0], sigma=0.01).fit(*data, optimizer=SNES(update="paper"), **options)
    assert even.history.accuracy.tolist() == [0.75] * 19
    # The default picks the wrong inputs, whose losses differ, and makes up for that with weights.
    weighted = threshold(theta=[0], sigma=0.01).fit(*data, **options)
    assert weighted.history.accuracy.mean() == pytest.approx(0.75, abs=0.07)


def test_it_trains_on_a_sampler():
    classifier = threshold(sampler=StatevectorSampler(), shots=32, sigma=0.2)
    classifier.fit(X[1:3], Y[1:3], optimizer=SNES(population=8, eta_theta=0.5), iterations=15)
    assert classifier.theta[0] == pytest.approx(np.pi / 2, abs=0.35)


@both
def test_threads_and_pools_do_not_change_the_result(optimizer, monkeypatch):
    def fitted(**options):
        classifier = graded(theta=None, shots=8, **options)
        return outcome(classifier.fit(X, Y, optimizer=optimizer, validation=(X, Y), iterations=6))

    monkeypatch.setenv("NUMBA_NUM_THREADS", "1")
    alone = fitted()
    monkeypatch.setenv("NUMBA_NUM_THREADS", "3")
    assert fitted() == alone
    with ThreadPoolExecutor(2) as pool:
        assert fitted(pool=pool) == alone
    assert fitted(seed=1) != alone


def test_another_process_gives_the_same_result():
    with ProcessPoolExecutor(1, mp_context=multiprocessing.get_context("spawn")) as pool:
        for optimizer in ("snes", "gradient"):
            here, there = (
                outcome(graded(pool=where).fit(X, Y, optimizer=optimizer, iterations=3))
                for where in (None, pool)
            )
            assert here == there


@pytest.mark.parametrize("draws_per_job", [1, 5, 50])
def test_a_small_capacity_splits_the_population_without_changing_it(draws_per_job):
    whole = graded().fit(X, Y, iterations=3)
    assert outcome(graded(draws_per_job=draws_per_job).fit(X, Y, iterations=3)) == outcome(whole)


@both
def test_validation_is_recorded_and_does_not_steer_training(optimizer):
    plain, watched = (
        graded().fit(X, Y, optimizer=optimizer, iterations=45, validation=validation)
        for validation in (None, (X, Y))
    )
    assert outcome(plain)[:2] == outcome(watched)[:2]
    history = watched.history
    assert history.iteration[np.isfinite(history.validation_loss)].tolist() == [
        *range(4, 45, 4),
        45,
    ]
    assert history.validation_accuracy[-1] == 1
    assert np.isnan(plain.history.validation_loss).all()


@both
def test_early_stopping_restores_the_best_iteration(optimizer):
    seen = []
    # Training moves the threshold away from where these labels want it.
    classifier = threshold(theta=[0.5]).fit(
        X,
        Y,
        optimizer=optimizer,
        validation=(X, [0, 0, 0, 0]),
        patience=3,
        callback=seen.append,
    )
    history = classifier.history
    assert (history.stopped_by, len(history), history.best_iteration) == ("patience", 6, 3)
    assert classifier.theta == seen[2]["theta"] != seen[-1]["theta"]
    assert classifier.sigma == seen[2]["sigma"]


def raise_at_three(record):
    if record["iteration"] == 3:
        raise StopIteration


@pytest.mark.parametrize("stop", [lambda record: record["iteration"] == 3, raise_at_three])
def test_a_callback_stops_by_a_true_value_or_stop_iteration(stop):
    history = graded().fit(X, Y, callback=stop).history
    assert (history.stopped_by, len(history)) == ("callback", 3)


def test_neither_the_caller_nor_the_callback_shares_arrays_with_the_fit():
    def scribble(record):
        record["theta"][:] = record["sigma"][:] = record["loss"] = 7

    theta, sigma, features = np.array([0.2, 0.3, 0.4]), np.full(3, 0.1), X.copy()
    fitted = graded(theta=theta, sigma=sigma).fit(features, Y, iterations=4, callback=scribble)
    assert outcome(fitted) == outcome(graded().fit(X, Y, iterations=4))
    assert (theta[0], sigma[0], features.tolist()) == (0.2, 0.1, X.tolist())


def test_a_history_survives_strict_json():
    history = graded().fit(X, Y, iterations=25, validation=(X, Y)).history
    plain = json.loads(json.dumps(history.to_dict(), allow_nan=False))
    restored = History.from_dict(plain)
    assert restored.to_dict() == plain
    np.testing.assert_array_equal(restored.validation_loss, history.validation_loss)
    assert "25 iterations" in repr(restored)
    with pytest.raises(ValueError, match="damaged"):
        History.from_dict(plain | {"loss": [1]})


@pytest.mark.parametrize(
    ("model", "options", "message"),
    [
        ({}, {"optimizer": "adam"}, "'snes', 'gradient'"),
        ({}, {"optimizer": SNES}, "also learns sigma"),
        ({}, {"iterations": 0}, "iterations must be at least 1"),
        ({}, {"batch_size": 1.5}, "batch_size"),
        ({}, {"robustness": -1}, "robustness"),
        ({}, {"objective": "hinge"}, "objective"),
        ({}, {"callback": 3}, "callback"),
        ({}, {"checkpoint": True}, "path"),
        ({}, {"patience": 5}, "pass validation"),
        ({}, {"frozen": ["x"]}, "not a weight"),
        ({}, {"frozen": [True, False]}, "1 weights"),
        ({}, {"frozen": [0]}, "build a mask"),
        ({}, {"frozen": {"w": False}}, "mapping"),
        ({"theta": None}, {"frozen": True}, "has none yet"),
        ({"sigma": 0}, {"frozen": True}, "nothing to learn"),
        ({"observables": "Z"}, {"objective": "paper"}, "needs class probabilities"),
        ({"sampler": StatevectorSampler()}, {"optimizer": "gradient"}, "sampler=None"),
    ],
)
def test_bad_options_are_refused(model, options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        threshold(**model).fit(X, Y, **options)


@pytest.mark.parametrize(("labels", "temperature"), [(2, 0.05), (4, 0.05), (8, 0.025)])
def test_the_loss_is_sharper_among_many_classes_of_the_data(labels, temperature):
    circuit, theta = real_amplitudes(3, reps=0), [1.2, 1.5, 1.8]
    states = [Statevector.from_int(0, 8)] * labels
    clf = SmoothedClassifier(circuit, theta=theta, sigma=1e-6, seed=0)
    clf.fit(states, np.arange(labels), iterations=1)
    scores = Statevector(circuit.assign_parameters(theta)).probabilities()
    expected = -log_softmax(scores / temperature)[:labels].mean()
    assert clf.history.loss[0] == pytest.approx(expected, rel=1e-3)
