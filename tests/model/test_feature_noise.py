"""``noise_on="inputs"``: errors in the features, in their own units."""

import re

import numpy as np
import pandas as pd
import pytest
from qiskit import QuantumCircuit
from qiskit.circuit import Parameter, ParameterVector
from qiskit.circuit.library import real_amplitudes, zz_feature_map
from qiskit.primitives import StatevectorSampler
from qiskit.quantum_info import Statevector
from qiskit_aer import AerSimulator
from qiskit_aer.noise import NoiseModel
from scipy.stats import norm

from qiskit_smoothcert import (
    Certificates,
    NoisySimulator,
    SmoothedClassifier,
    SmoothedEstimator,
    plots,
)
from qiskit_smoothcert.__main__ import main
from qiskit_smoothcert.integrations import SklearnClassifier

KELVIN, HUMIDITY, W = Parameter("kelvin"), Parameter("humidity"), Parameter("w")


def thermometer(**options):
    """Class 1 from 300 kelvin on. The humidity only turns a phase that is never seen."""
    circuit = QuantumCircuit(1)
    circuit.ry(np.pi / 600 * KELVIN + W, 0)
    circuit.rz(HUMIDITY, 0)
    options = {"theta": [0.0], "sigma": [10, 0.1], "seed": 0} | options
    return SmoothedClassifier(
        circuit, input_params=[KELVIN, HUMIDITY], noise_on="inputs", **options
    )


def test_a_certificate_is_the_distance_to_the_threshold():
    clf = thermometer()
    result = clf.certify(pd.DataFrame({"humidity": [0.3, 0.9], "kelvin": [285.0, 320.0]}))
    assert clf.sites == ["kelvin", "humidity"]
    assert list(result.data.label) == [0, 1]
    assert result.data.counts[:, 1] / 10_000 == pytest.approx(norm.cdf([-1.5, 2]), abs=0.008)
    assert (result.data.semi_axes[:, 0] <= [15, 20]).all()
    assert result.data.semi_axes[:, 0] == pytest.approx([15, 20], abs=1.5)
    assert list(result.covers_error({"kelvin": 16}).covered) == [False, True]


def test_the_bare_bound_the_search_and_the_stress_test_are_in_kelvin():
    clf, X = thermometer(), [[285.0, 0.3]]
    assert clf.certify_bare(X).largest_error() == pytest.approx([15], rel=1e-3)
    assert clf.find_error(X, max_size=50).size == pytest.approx([15], rel=0.01)
    test = clf.stress_test(X, [0], tau={"feature": 15}, trials=30, num_samples=20)
    assert list(test.bare) == list(test.errors[:, 0] < 15)


@pytest.mark.parametrize(
    "sampler", [None, NoisySimulator(NoiseModel()), AerSimulator(), StatevectorSampler()]
)
def test_noise_goes_through_a_nonlinear_map_that_is_uploaded_twice(sampler):
    encoding = zz_feature_map(2, reps=2)
    circuit = encoding.compose(real_amplitudes(2, reps=1))
    theta, x, error = [0.4, -1.0, 0.8, 0.3], np.array([0.7, 2.1]), np.array([0.2, -0.3])
    options = {"noise_on": "inputs", "sampler": sampler, "shots": 4000, "seed": 0}
    clf = SmoothedClassifier(circuit, input_params=encoding.parameters, theta=theta, **options)
    exact = Statevector(circuit.assign_parameters([*(x + error), *theta])).probabilities()
    assert clf.probabilities([x], error=error)[0] == pytest.approx(exact, abs=0.03)
    with pytest.raises(ValueError, match="linear in the noise sites"):
        clf.certify_bare([x])


@pytest.mark.parametrize("sampler", [None, NoisySimulator(NoiseModel())])
def test_votes_follow_the_law_of_a_product_of_noisy_features(sampler):
    x, circuit = ParameterVector("x", 2), QuantumCircuit(1)
    circuit.ry(x[0] * x[1] / 2, 0)
    circuit.ry(x[0] * x[1] / 2, 0)
    options = {"noise_on": "inputs", "sigma": [0.2, 0.05], "sampler": sampler, "shots": None}
    result = SmoothedClassifier(circuit, input_params=x, seed=0, **options).certify([[2.0, 0.7]])
    first = 2 + 0.2 * norm.ppf((np.arange(4000) + 0.5) / 4000)
    chance = norm.sf(np.pi / 2 / first, 0.7, 0.05).mean()
    assert result.data.counts[0, 1] / 10_000 == pytest.approx(chance, abs=0.015)


def test_nothing_is_said_in_radians_and_the_files_verify(tmp_path):
    from matplotlib.figure import Figure

    clf, X, y = thermometer(), [[250.0, 0.3], [333.25, 0.5]], [0, 1]
    result = clf.certify(X, tolerance=5)
    result.save_report(tmp_path / "report.html", y)
    page = (tmp_path / "report.html").read_text()
    texts = [page, str(result.metrics(y)), repr(result.covers_error(5))]
    for draw in (
        lambda ax: plots.semi_axes(result, ax=ax),
        lambda ax: plots.certified_accuracy(result, y, radians=True, ax=ax),
        lambda ax: plots.proven_and_found(result, ax=ax),
        lambda ax: plots.certified_slice(clf, X, result, resolution=3, num_samples=20, ax=ax),
        lambda ax: plots.injected_noise([clf.stress_test(X, y, 5, trials=2, num_samples=9)], ax=ax),
    ):
        ax = draw(Figure().add_subplot())
        texts.append(ax.get_xlabel() + ax.get_ylabel())
    for text in texts:
        assert "feature units" in text
        assert not re.findall(r"[ (]rad(?:ians?)?\b.{0,30}", text)
    assert "1 ry, 1 rz" in texts[2]  # No gate is covered.
    with pytest.raises(ValueError, match="these sites are features"):
        result.covers_over_rotation(0.01)

    files = [str(tmp_path / name) for name in ("result.json", "model.json")]
    result.save(files[0])
    clf.save(files[1])
    assert main(["verify", files[0], "--model", files[1]]) == 0
    assert not np.isfinite(Certificates.load(files[0])._record.angle_lengths).any()
    again = SmoothedClassifier.load(files[1]).certify(X, tolerance=5)
    np.testing.assert_array_equal(again.data.counts, result.data.counts)


@pytest.mark.parametrize("optimizer", ["snes", "gradient"])
def test_training_does_not_depend_on_the_unit(optimizer):
    def sigma_in_metres(metre):
        x, circuit = Parameter("x"), QuantumCircuit(1)
        circuit.ry(x / metre + W, 0)
        clf = SmoothedClassifier(circuit, input_params=[x], theta=[0.2], noise_on="inputs", seed=0)
        X = metre * np.array([[0.1], [0.4], [2.6], [3.0]])
        fitted = SklearnClassifier(clf, optimizer=optimizer, iterations=60).fit(X, [0, 0, 1, 1])
        return fitted.classifier_.sigma[0] / metre

    assert sigma_in_metres(1) > 0.2
    assert sigma_in_metres(1024) == pytest.approx(sigma_in_metres(1), rel=1e-3)
    assert sigma_in_metres(2**-20) == pytest.approx(sigma_in_metres(1), rel=1e-3)


def test_what_has_no_features_is_refused():
    circuit = QuantumCircuit(1)
    circuit.ry(W, 0)
    with pytest.raises(ValueError, match="input_params"):
        SmoothedClassifier(circuit, noise_on="inputs")
    with pytest.raises(ValueError, match="parameters="):
        SmoothedEstimator(0.1, noise_on="inputs").run([(circuit, "Z", [0.1])])
    with pytest.raises(ValueError, match="other units"):
        thermometer(sigma=10).with_options(noise_on="angles")
