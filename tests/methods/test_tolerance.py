"""Asking in a tolerance. On one ry, an input survives exactly its distance to pi/2."""

import numpy as np
import pytest
from qiskit import QuantumCircuit
from qiskit.circuit import Parameter

from qiskit_smoothcert import Certificates, SmoothedClassifier

MARGINS = np.array([0.6, 0.3, 0.1, 0.02])
X, Y = np.pi / 2 - MARGINS, [0, 0, 0, 0]


@pytest.fixture(scope="module")
def clf():
    x, circuit = Parameter("x"), QuantumCircuit(1)
    circuit.ry(x + Parameter("a") + Parameter("b"), 0)
    return SmoothedClassifier(circuit, input_params=[x], theta=[0, 0], sigma=0.1, seed=0)


@pytest.mark.parametrize("method", [None, "clopper-pearson", "betting"])
def test_certified_means_that_the_tolerance_is_covered(clf, method):
    result = clf.certify(X, tolerance=0.1, method=method)
    assert (result.data.status == "certified").tolist() == [True, True, False, False]
    assert result.covers_error(tolerance=0.1).covered.tolist() == [True, True, False, False]
    assert result.certified_accuracy(Y, tolerance=0.1) == 0.5
    assert (2 * result.to_table()["largest_tolerance"] <= MARGINS).all()
    assert "at a tolerance of 0.1 rad" in repr(result)


def test_a_tolerance_takes_few_draws_and_is_saved(clf, tmp_path):
    result = clf.certify(X, tolerance=0.1)
    assert result.data.num_samples[0] < 500
    result.save(tmp_path / "result.json")
    loaded = Certificates.load(tmp_path / "result.json")
    assert loaded.metadata["tolerance"] == [0.1, 0.1]
    np.testing.assert_array_equal(loaded.data.status, result.data.status)


@pytest.mark.parametrize("form", [[0.15, 0], {"a": 0.15}, {"weight": 0.15, "b": 0}])
def test_all_forms_agree(clf, form):
    result = clf.certify(X, tolerance=form)
    assert result.metadata["target_radius"] == pytest.approx(1.5)
    assert result.covers_error(form).covered.tolist() == [True, True, False, False]
    expected = result.population_accuracy(Y, radius=1.4999)
    assert result.population_accuracy(Y, tolerance=form) == expected > 0


def test_each_sigma_of_a_pub_has_its_own_target(clf):
    sigma = np.array([[0.01, 0.01], [0.1, 0.1]])[:, None]
    (result,) = clf.run([(X, None, sigma)], tolerance=0.1, num_samples=2000).result()
    certified = result.data.status == "certified"
    assert certified.tolist() == [[False] * 4, [True, True, False, False]]
    np.testing.assert_array_equal(certified, result.covers_error(0.1).covered)
    with pytest.raises(ValueError, match="another for each sigma"):
        clf.run([(X, None, sigma)], tolerance=0.1, method="spending")


@pytest.mark.parametrize(
    ("options", "named"),
    [
        ({"tolerance": 0.5}, r"needs R = 7\.07.*fit\(tolerance=\)"),
        ({"tolerance": -0.1}, "must not be negative"),
        ({"tolerance": 0}, "0 on every site"),
        ({"tolerance": float("nan")}, "tolerance"),
        ({"tolerance": {"c": 0.1}}, "neither among the sites"),
        ({"tolerance": 0.1, "target_radius": 1}, "only one"),
    ],
)
def test_a_tolerance_that_cannot_be_decided_is_refused(clf, options, named):
    for call in (clf.certify, clf.plan):
        with pytest.raises(ValueError, match=named):
            call(X, **options)


def test_a_site_without_noise_takes_no_tolerance(clf):
    with pytest.raises(ValueError, match="no error is covered where sigma is 0"):
        clf.with_options(sigma=[0.1, 0]).certify(X, tolerance=0.1)
