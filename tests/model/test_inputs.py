"""X and y in every ordinary form give what clean input gives; bad input is named."""

import enum

import numpy as np
import pandas as pd
import pytest
from qiskit import QuantumCircuit
from qiskit.circuit import Parameter
from qiskit.quantum_info import DensityMatrix, Statevector
from scipy import sparse

from qiskit_smoothcert import SmoothedClassifier
from tests.classifiers import ROWS, assert_same, at_radius, rotation, three_classes, threshold

NAMES = ["x[0]", "x[1]", "x[2]"]
FEATURES = {
    "lists": ROWS.tolist,
    "tuples": lambda: tuple(map(tuple, ROWS)),
    "generator": lambda: (row for row in ROWS),
    "fortran order": lambda: np.asfortranarray(ROWS),
    "objects": lambda: ROWS.astype(object),
    "sparse": lambda: sparse.csr_matrix(ROWS),
    "frame": lambda: pd.DataFrame(ROWS, columns=["c", "b", "a"], index=range(9, 3, -1)),
    "nullable frame": lambda: pd.DataFrame(ROWS).convert_dtypes(),
    "frame named by parameter": lambda: pd.DataFrame(ROWS, columns=NAMES)[NAMES[::-1]],
}


@pytest.mark.parametrize("form", FEATURES)
def test_features_in_any_form(form):
    classifier = three_classes()
    assert_same(*(classifier.certify(X, num_samples=99) for X in (FEATURES[form](), ROWS)))


def test_a_flat_array_is_one_row_or_one_feature():
    assert three_classes().probabilities(ROWS[0]).shape == (1, 3)
    assert threshold().predict(pd.Series([0.0, 3.0, 0.1])).tolist() == [0, 1, 0]


def preparations():
    one = QuantumCircuit(1)
    one.initialize([0, 1])
    return [QuantumCircuit(1), one]


STATES = {
    "circuits": preparations,
    "amplitudes": lambda: np.eye(2),
    "series": lambda: pd.Series([Statevector.from_label(b) for b in "01"], dtype=object),
    "single precision": lambda: [np.complex64([1, 0]), Statevector([0, 1 + 1e-7])],
}


@pytest.mark.parametrize("form", STATES)
def test_states_in_any_form(form):
    clean = [Statevector.from_label(b) for b in "01"]
    assert_same(*(rotation(1.4).certify(X, num_samples=99) for X in (STATES[form](), clean)))


INDICES = np.array([0, 0, 1, 1])
LABELS = {
    "text": np.array(["elm", "oak"])[INDICES],
    "list of text": ["elm", "elm", "oak", "oak"],
    "signs": 2 * INDICES - 1,
    "from one": INDICES + 1,
    "floats": INDICES.astype(float),
    "booleans": INDICES.astype(bool),
    "one-hot": np.eye(2)[INDICES],
    "column": INDICES[:, None],
    "series": pd.Series(["elm", "elm", "oak", "oak"], index=[7, 5, 3, 1]),
    "categorical": pd.Series(["elm", "elm", "oak", "oak"], dtype="category"),
    "dummies": pd.get_dummies(pd.Series(INDICES)),
}


@pytest.mark.parametrize("form", LABELS)
def test_labels_in_any_form_come_back_in_the_users_terms(form):
    X, y = at_radius(-9, -6, 6, 9), LABELS[form]
    clean, classifier = (threshold().fit(X, labels, iterations=3) for labels in (INDICES, y))
    result, expected = (
        classifier.certify(X, num_samples=99),
        np.array(np.asarray(y).tolist()).squeeze(),
    )
    np.testing.assert_array_equal(
        result.data.semi_axes, clean.certify(X, num_samples=99).data.semi_axes
    )
    for labels in (result.data.label, classifier.predict(X)):
        np.testing.assert_array_equal(labels, expected)
        assert labels.dtype.kind == expected.dtype.kind
    assert result.certified_accuracy(y) == 1


def test_classes_give_the_order_and_outlast_a_second_fit():
    X = at_radius(-9, 9)
    classifier = threshold().fit(X, ["oak", "elm"], classes=["oak", "elm"], iterations=2)
    assert classifier.fit(X[1:], ["elm"], iterations=2).predict(X).tolist() == ["oak", "elm"]


def test_class_indices_may_be_absent():
    assert three_classes().fit(ROWS, [2, 0] * 3, iterations=1).classes.tolist() == [0, 1, 2]


@pytest.mark.parametrize(
    ("options", "y", "message"),
    [
        ({"interpret": lambda b: b % 2}, list("abcabc"), "no outcome maps to class 2.*'c'"),
        ({"interpret": lambda b: b % 2, "num_classes": 3}, [0, 1, 2] * 2, "maps to class 2"),
        ({}, list("ababab"), "2 labels.*3 classes"),
        ({}, [0, 1, 2], "3 labels for 6 inputs"),
        ({}, [0, 1, np.nan] * 2, "lacks a label at position 2"),
        ({}, ["a", "b", np.nan] * 2, "lacks a label at position 2"),
        ({}, pd.array(["a", None, "c"] * 2, dtype="string"), "lacks a label at position 1"),
        ({}, np.ones((6, 3)), "not one-hot"),
    ],
)
def test_bad_labels_are_named_and_change_nothing(options, y, message):
    classifier = three_classes(**options)
    with pytest.raises(ValueError, match=message):
        classifier.fit(ROWS, y)
    assert classifier.theta.tolist() == list(range(9))


@pytest.mark.parametrize(
    ("X", "message"),
    [
        (ROWS[:, :2], r"shape \(6, 2\) but there are 3 input_params"),
        ([[0, 1, 2], [0, np.nan, 2]], r"nan at index \[1, 1\]"),
        (np.ma.masked_less(ROWS, 0.1), "must be finite"),
        ([[0, 1, 2], [0, 1]], "rectangular"),
        ([["a", 1, 2]], "real numbers"),
        (ROWS * 1j, "real numbers"),
        ([], "empty"),
        (None, "rows of 3 features"),
        ([Statevector.from_label("000")], "rows of 3 features"),
    ],
)
def test_bad_features_are_named(X, message):
    with pytest.raises((ValueError, TypeError), match=message):
        three_classes().certify(X)


def one_qubit(build):
    circuit = QuantumCircuit(1, 1)
    circuit.h(0)
    build(circuit)
    return circuit


@pytest.mark.parametrize(
    ("state", "message"),
    [
        (Statevector([1, 1]), "input 1 has norm 1.41421"),
        (Statevector([np.nan, 1]), "input 1 has norm nan"),
        (Statevector.from_label("00"), "input 1 has 4 amplitudes"),
        (QuantumCircuit(2), "on 1 qubits, got one on 2"),
        (one_qubit(lambda c: c.measure(0, 0)), "input 1 has a measure"),
        (one_qubit(lambda c: c.reset(0)), "input 1 has a reset"),
        (one_qubit(lambda c: c.rx(Parameter("p"), 0)), "unbound parameters"),
        (DensityMatrix(np.eye(2) / 2), "density matrix of a mixed state"),
    ],
)
def test_bad_states_are_named(state, message):
    with pytest.raises((ValueError, TypeError), match=message):
        rotation(1.0).certify([Statevector([1, 0]), state])


def test_an_angle_with_no_real_value_is_refused():
    circuit, x = QuantumCircuit(1), Parameter("x")
    circuit.ry(x.arcsin() + Parameter("t"), 0)
    with pytest.raises(ValueError, match="finite"):
        SmoothedClassifier(circuit, input_params=[x], theta=[0]).certify([2.0])


def test_labels_that_are_enum_members_stay_so():
    Animal = enum.Enum("Animal", {"CAT": "cat", "COW": "cow"}, type=str)
    X, y = at_radius(-9, 9), [Animal.CAT, Animal.COW]
    assert threshold().fit(X, y, iterations=1).predict(X)[1] is Animal.COW


def test_named_columns_are_matched_to_those_that_fit_saw(tmp_path):
    frame = pd.DataFrame(ROWS, columns=["u", "v", "w"])
    three_classes().fit(frame, [0, 1, 2] * 2, iterations=1).save(tmp_path / "model.json")
    classifier, shuffled = SmoothedClassifier.load(tmp_path / "model.json"), frame[["w", "u", "v"]]
    expected = classifier.probabilities(ROWS)
    np.testing.assert_array_equal(classifier.probabilities(shuffled), expected)
    np.testing.assert_allclose(classifier.probabilities(shuffled.iloc[2]), expected[2:3])
    assert_same(classifier.run([(shuffled,)]).result()[0], classifier.certify(ROWS))


def test_a_preparation_may_set_amplitudes_on_some_of_its_qubits():
    preparation, circuit = QuantumCircuit(3), QuantumCircuit(3)
    preparation.ry(1.0, 1)
    preparation.initialize([0.1, 0.7j, -0.5, 0.5], [2, 0])
    preparation.cx(1, 2)
    circuit.rx(Parameter("t"), range(3))
    expected = Statevector(preparation).evolve(circuit.assign_parameters([1])).probabilities()
    found = SmoothedClassifier(circuit, theta=[1]).probabilities(preparation)
    np.testing.assert_allclose(found, [expected], atol=1e-9)


def test_columns_that_fit_did_not_see_are_refused():
    frame, y = pd.DataFrame(ROWS, columns=["u", "v", "w"]), [0, 1, 2] * 2
    classifier = three_classes().fit(frame, y, iterations=1)
    other = frame[["v", "u", "w"]].rename(columns={"v": "V"})
    for call in (
        lambda: classifier.predict(other),
        lambda: classifier.certify(other.iloc[0]),
        lambda: classifier.run([(other,)]),
        lambda: classifier.fit(frame, y, validation=(other, y)),
    ):
        with pytest.raises(ValueError, match=r"\['V', 'u', 'w'\].*fitted on.*to_numpy"):
            call()
    classifier.fit(other, y, iterations=1)
    assert_same(classifier.certify(other[["u", "V", "w"]]), classifier.certify(other.to_numpy()))


def test_the_row_names_of_a_single_feature_are_no_column_names():
    column = pd.Series([0.0, 3.0], index=["first", "second"])
    frame = column.to_frame("x0")
    for fitted, asked in ((column, frame), (frame, column), (column, column[::-1])):
        classifier = threshold().fit(fitted, [0, 1], iterations=1)
        assert_same(classifier.certify(asked), classifier.certify(asked.to_numpy()))


def test_a_second_fit_gives_labels_of_its_own_type():
    X = [[0], [3]]
    classifier = threshold().fit(X, [False, True], iterations=1).fit(X, [0, 1], iterations=1)
    assert classifier.predict(X).dtype.kind == "i"
