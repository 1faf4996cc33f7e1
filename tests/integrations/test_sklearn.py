import pickle
import threading

import numpy as np
import pytest
from qiskit import QuantumCircuit
from qiskit.circuit import Parameter
from qiskit.circuit.library import real_amplitudes, z_feature_map
from qiskit.primitives import StatevectorSampler
from qiskit.quantum_info import Statevector
from sklearn.base import clone, is_classifier
from sklearn.datasets import load_iris
from sklearn.exceptions import NotFittedError
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import MinMaxScaler
from sklearn.utils import get_tags

from qiskit_smoothcert import SmoothedClassifier
from qiskit_smoothcert.integrations import SklearnClassifier
from tests.classifiers import ROWS, at_radius, rotation, three_classes, threshold

X = np.r_[np.linspace(100, 130, 9), np.linspace(170, 200, 9)][:, None]
y = np.repeat(["elm", "oak"], 9)


def pipeline(**options):
    # The untrained threshold at pi/2 is beyond all inputs, so only training can separate them.
    estimator = SklearnClassifier(threshold(), **{"iterations": 60, "num_samples": 100, **options})
    return make_pipeline(MinMaxScaler((0, 1.2)), estimator)


def test_cross_validation_trains_each_fold_and_leaves_the_template_alone():
    model = pipeline()
    assert is_classifier(model)
    assert cross_val_score(model, X, y, cv=3).min() == 1
    assert cross_val_score(model, X, y, cv=3, scoring="roc_auc").min() == 1
    assert model[-1].classifier.theta.tolist() == [0]


def test_a_grid_search_finds_the_setting_that_learns():
    search = GridSearchCV(pipeline(), {"sklearnclassifier__iterations": [1, 60]}, cv=2).fit(X, y)
    assert search.best_params_ == {"sklearnclassifier__iterations": 60}
    best = pickle.loads(pickle.dumps(search.best_estimator_))
    assert best[-1].certify(best[:-1].transform(X)).certified_accuracy(y) == 1


def test_a_grid_search_varies_how_the_classifier_runs():
    grid = {"shots": [None, 5], "noise_on": ["angles"], "seed": [7]}
    estimator = SklearnClassifier(threshold().with_options(shots=3), iterations=1, num_samples=20)

    def shots_taken(fitted, *_):
        return fitted.classifier_.shots or 0

    search = GridSearchCV(estimator, grid, cv=2, scoring=shots_taken).fit(X / 100, y)
    assert search.cv_results_["mean_test_score"].tolist() == [0, 5]
    found = search.best_estimator_.classifier_
    assert (found.sites, found.seed) == (threshold().with_options(noise_on="angles").sites, 7)
    assert estimator.fit(X / 100, y).classifier_.shots == 3
    assert get_tags(estimator.set_params(sampler=StatevectorSampler())).non_deterministic


def test_clone_shares_a_sampler_that_cannot_be_copied():
    sampler = StatevectorSampler()
    sampler.lock = threading.Lock()
    copy = clone(SklearnClassifier(threshold(sampler=sampler), robustness=2))
    assert (copy.robustness, copy.classifier.shots) == (2, 1024)
    with pytest.raises(NotFittedError):
        copy.predict(X)


def test_probabilities_follow_the_sorted_classes_and_states_are_inputs():
    classifier, states = rotation(0.1), [Statevector([1, 0]), Statevector([0, 1])]
    classifier.classes = ["oak", "elm"]
    estimator = SklearnClassifier(classifier, iterations=1).fit(states, ["oak", "elm"])
    assert estimator.classes_.tolist() == ["elm", "oak"]
    assert estimator.predict_proba(states).tolist() == [[0, 1], [1, 0]]


@pytest.mark.filterwarnings("error")
def test_outcomes_that_are_no_label_of_y_are_never_predicted():
    rows, species = load_iris(return_X_y=True)
    rows, species, feature_map = rows[::10], species[::10], z_feature_map(4, reps=1)

    def fitted(**readout):
        circuit = feature_map.compose(real_amplitudes(4, reps=1))
        start = SmoothedClassifier(circuit, input_params=feature_map.parameters, seed=0, **readout)
        return SklearnClassifier(start, iterations=1, num_samples=50).fit(rows, species)

    with pytest.raises(ValueError, match=r"16 classes.*3 labels.*lambda b: b % 3"):
        fitted()
    model = fitted(interpret=lambda b: b % 3)
    assert model.classes_.tolist() == [0, 1, 2]
    assert set(model.predict(rows)) <= {0, 1, 2}
    np.testing.assert_allclose(model.predict_proba(rows).sum(axis=1), 1)


def test_predict_and_certify_agree_on_a_class_that_the_fold_lacks():
    x, circuit = Parameter("x"), QuantumCircuit(2)
    circuit.ry(Parameter("w"), 0)
    circuit.ry(x, 1)
    start = SmoothedClassifier(circuit, input_params=[x], theta=[0.0], seed=0)
    start.classes = ["oak", "elm", "fir", "ash"]
    estimator = SklearnClassifier(start, iterations=1, frozen=True)
    estimator.fit([[0.0], [0.1]], ["oak", "elm"])
    rows = [[0.0], [np.pi]]  # The outcomes 0 and 2.
    assert estimator.predict(rows).tolist() == ["oak", "fir"]
    assert estimator.certify(rows, num_samples=100).certified_accuracy(["oak", "fir"]) == 1


@pytest.mark.filterwarnings("error")
def test_a_fold_may_lack_a_class():
    estimator = SklearnClassifier(three_classes(), iterations=1).fit(ROWS, [2, 0] * 3)
    assert estimator.classes_.tolist() == [0, 2]
    assert estimator.predict_proba(ROWS).shape == (6, 2)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("as_states", [False, True])
def test_near_a_tie_equal_rows_get_one_answer_wherever_they_stand(as_states):
    angles = at_radius(-9, 9, *np.linspace(-0.02, 0.02, 8))
    inputs = [Statevector([np.cos(t / 2), np.sin(t / 2)]) if as_states else [t] for (t,) in angles]
    estimator = SklearnClassifier(rotation(0) if as_states else threshold(), frozen=True)
    estimator.set_params(iterations=1).fit(inputs[:2], ["elm", "oak"])
    alone = np.concatenate([estimator.predict_proba([x]) for x in inputs])
    assert abs(alone[2:] - 0.5).max() < 0.1
    order = np.random.default_rng(0).integers(len(inputs), size=30)
    mixed = [inputs[i] for i in order]
    np.testing.assert_array_equal(estimator.predict_proba(mixed), alone[order])
    assert (estimator.predict(mixed) == estimator.classes_[alone[order].argmax(axis=1)]).all()


def test_only_a_sampler_makes_the_adapter_non_deterministic():
    assert not get_tags(SklearnClassifier(threshold())).non_deterministic
    assert get_tags(SklearnClassifier(threshold(sampler=StatevectorSampler()))).non_deterministic


def test_a_tolerance_is_trained_for_and_decided():
    rows, labels = at_radius(-9, -6, 6, 9), [0, 0, 1, 1]
    options = {"tolerance": 0.3, "iterations": 60}
    estimator = clone(SklearnClassifier(threshold(sigma=0.01), **options)).fit(rows, labels)
    direct = threshold(sigma=0.01).fit(rows, labels, **options)
    np.testing.assert_array_equal(estimator.classifier_.sigma, direct.sigma)
    # The second of these lies 0.1 rad from the true boundary, so 0.3 rad cannot be covered.
    tests = at_radius(9, 1) - direct.theta
    result = estimator.certify(tests)
    assert result.metadata["tolerance"] == [0.3]
    assert result.data.status.tolist() == ["certified", "refuted"]
    for other in ({"tolerance": None}, {"target_radius": 0.1}, {"precision": 1}):
        assert estimator.certify(tests, **other).metadata["tolerance"] is None
    assert estimator.certify(tests, tolerance=0.01).data.status.tolist() == ["certified"] * 2


def test_a_fold_may_lack_a_class_if_interpret_was_given():
    x, circuit = Parameter("x"), QuantumCircuit(2)
    circuit.ry(x, 0)
    circuit.ry(Parameter("w"), 1)
    clf = SmoothedClassifier(circuit, input_params=[x], interpret=lambda b: b, theta=[0], seed=0)
    fitted = SklearnClassifier(clf, iterations=1).fit([[0.1], [3.0]], [0, 1])
    assert fitted.predict([[0.1], [3.0]]).tolist() == [0, 1]
