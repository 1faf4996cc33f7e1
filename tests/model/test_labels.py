"""Labels are credited to the class that they name, or else refused with advice that works."""

import pickle
import re

import numpy as np
import pandas as pd
import pytest

from qiskit_smoothcert import SmoothedClassifier
from tests.classifiers import ROWS, at_radius, three_classes, threshold

pytestmark = pytest.mark.filterwarnings("error")

X = at_radius(-9, -8, 9)
PETS = pd.Series(["cat", "cat", "dog"])
CAT_DOG = pd.get_dummies(PETS)
DOG_CAT = CAT_DOG[["dog", "cat"]]
STILL = {"iterations": 1, "frozen": True}


def named(*classes):
    classifier = threshold()
    classifier.classes = classes
    return classifier


def accuracy(classifier, y):
    return classifier.certify(X, num_samples=99).certified_accuracy(y)


@pytest.mark.parametrize(
    ("classes", "y"),
    [
        (["cat", "dog"], DOG_CAT),
        (["cat", "dog"], DOG_CAT.add_prefix("pet_kind_")),
        ([7, 3], pd.get_dummies([7, 7, 3])),
        ([1, 0], pd.get_dummies([1, 1, 0])),
        ([1, 0], pd.get_dummies([1, 1, 0]).rename(columns=str)),
        ([0, 1], pd.DataFrame(CAT_DOG.to_numpy())[[1, 0]]),
    ],
)
def test_one_hot_columns_are_matched_by_name(classes, y):
    classifier = named(*classes)
    assert classifier.certify(X, num_samples=99).metrics(y).accuracy == 1
    assert classifier.stress_test(X, y, 0.01, trials=2).bare.min() == 1


@pytest.mark.parametrize(
    ("classes", "columns"),
    [
        (["cat", "dog"], ["Cat", "dog "]),
        (["cat", "dog"], ["no", "yes"]),
        ([1, 2], [0, 1]),
        ([1, 0], range(2)),
    ],
)
def test_columns_with_other_names_go_by_position(classes, columns):
    assert accuracy(named(*classes), pd.DataFrame(CAT_DOG.to_numpy(), columns=columns)) == 1


@pytest.mark.parametrize("columns", [["Dog", "Cat"], ["dog", "bird"]])
def test_a_column_in_the_place_of_another_class_is_refused(columns):
    with pytest.raises(ValueError, match=f"'{columns[0]}' names the class 'dog'.*place of 'cat'"):
        accuracy(named("cat", "dog"), DOG_CAT.set_axis(columns, axis=1))


def test_a_frame_may_lack_the_column_of_an_absent_class():
    classifier = three_classes()
    classifier.classes = ["a", "b", "c"]
    result, y = classifier.certify(ROWS, num_samples=99), list("ccbbbc")
    assert result.metrics(pd.get_dummies(y)).accuracy == result.metrics(y).accuracy > 0


@pytest.mark.parametrize("y", [CAT_DOG, DOG_CAT])
@pytest.mark.parametrize("held_out", [CAT_DOG, DOG_CAT, PETS])
def test_fit_matches_columns_to_known_classes_and_returns_their_rows(y, held_out):
    expected = threshold().fit(X, PETS, validation=(X, PETS), iterations=3)
    classifier = named("cat", "dog").fit(X, y, validation=(X, held_out), iterations=3)
    assert classifier.history.to_dict() == expected.history.to_dict()
    predicted = classifier.predict(X)
    assert type(predicted) is type(classifier.classes) is np.ndarray
    np.testing.assert_array_equal(predicted, y.to_numpy())
    assert accuracy(classifier, y.to_numpy()) == 1


def test_fit_matches_columns_to_the_classes_that_are_passed():
    classifier = threshold().fit(X, DOG_CAT, classes=["cat", "dog"], iterations=3)
    assert classifier.theta == threshold().fit(X, PETS, iterations=3).theta


def test_the_names_of_fitted_columns_outlast_a_file_and_a_pickle(tmp_path):
    threshold().fit(X, CAT_DOG, **STILL).save(tmp_path / "model.json")
    classifier = pickle.loads(pickle.dumps(SmoothedClassifier.load(tmp_path / "model.json")))
    np.testing.assert_array_equal(classifier.fit(X, DOG_CAT, **STILL).predict(X), DOG_CAT)


NEAR = {
    "space": ("dog", "dog "),
    "zero width": ("dog", "\ufeffdog"),
    "Unicode form": ("caf\u00e9", "cafe\u0301"),
    "type": (1, "1"),
    "case": ("dog", "Dog"),
    "rounding": (0.3, 0.1 + 0.2),
}


@pytest.mark.parametrize("kind", NEAR)
def test_near_equal_labels_are_named(kind):
    right, slip = NEAR[kind]
    other = "ant" if isinstance(right, str) else 0
    both = re.escape(ascii(right)), re.escape(ascii(slip))
    with pytest.raises(ValueError, match="{} and {} are nearly equal".format(*both)):
        threshold().fit(X, [other, right, slip])
    with pytest.raises(ValueError, match="{1}, which is nearly.*{0}".format(*both)):
        accuracy(named(other, right), [other, right, slip])


def test_an_invisible_difference_makes_no_class_unless_it_is_listed():
    y = ["cat", "dog", "dog "] * 2
    with pytest.raises(ValueError, match=r"'dog' and 'dog '.*classes="):
        three_classes().fit(ROWS, y)
    assert three_classes().fit(ROWS, y, classes=y[:3], **STILL).classes.tolist() == y[:3]


def test_labels_that_differ_in_case_can_still_be_two_classes():
    with pytest.warns(UserWarning, match="'A' and 'a'") as caught:
        classifier = threshold().fit(X, ["A", "A", "a"], **STILL)
    assert [warning.filename for warning in caught] == [__file__]
    assert accuracy(classifier, ["A", "A", "a"]) == 1


def test_real_valued_labels_get_advice_that_works():
    y = ROWS[:, 0]
    with pytest.raises(ValueError, match="y is continuous") as error:
        three_classes().fit(ROWS, y)
    binned = eval(str(error.value).partition("as in ")[2])
    assert np.bincount(binned).tolist() == [2, 2, 2]
    classifier = three_classes().fit(ROWS, binned, **STILL)
    with pytest.raises(ValueError, match="y is continuous"):
        classifier.stress_test(ROWS, y, 0.1)
    assert threshold().fit(X, [0.5, 0.5, 1.5], **STILL).classes.tolist() == [0.5, 1.5]


@pytest.mark.parametrize(
    ("options", "advice"),
    [({}, "measure at least 2 qubits"), ({"observables": "Z"}, "one observable for each")],
)
def test_the_advice_for_too_many_labels_fits_the_readout(options, advice):
    with pytest.raises(ValueError, match=advice):
        threshold(**options).fit(X, ["a", "b", "c"])
