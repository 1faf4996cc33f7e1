import pickle
import threading

import numpy as np
import pytest
from qiskit.primitives import StatevectorSampler
from qiskit.quantum_info import Statevector
from sklearn.base import clone, is_classifier
from sklearn.exceptions import NotFittedError
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import MinMaxScaler

from qiskit_smoothcert.integrations import SklearnClassifier
from tests.classifiers import rotation, threshold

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
