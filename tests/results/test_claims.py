"""A figure is in the unit that it names, and claims no more than was shown."""

import math
import re

import numpy as np
import pytest
from matplotlib.figure import Figure
from qiskit import QuantumCircuit
from qiskit.circuit import Parameter
from qiskit_ibm_runtime.fake_provider import FakeManilaV2

from qiskit_smoothcert import Certificates, NoisySimulator, SmoothedClassifier, plots
from tests.classifiers import ROWS, at_radius, three_classes, threshold


def echo(*, coupled=False, **options):
    """On an exact device, P(1) is the squared cosine of half of t."""
    circuit = QuantumCircuit(2, 1)
    circuit.sx(0)
    circuit.rz(Parameter("t"), 0)
    if coupled:
        circuit.cz(0, 1)
    circuit.sx(0)
    circuit.measure(0, 0)
    return SmoothedClassifier(circuit, **{"theta": [0.3], "sigma": 0.05, "seed": 0} | options)


@pytest.fixture(scope="module")
def device():
    return NoisySimulator(FakeManilaV2())


@pytest.mark.parametrize(
    "options",
    [
        {"noise_on": "parameters"},
        {"noise_on": "angles"},
        {"noise_on": "pulses", "sites": ["sx#0:q0"]},
    ],
    ids=str,
)
def test_over_rotation_on_a_device_needs_a_site_on_every_pulse(device, options, tmp_path):
    echo(sampler=device, **options).certify(None, num_samples=50).save(tmp_path / "c.json")
    with pytest.raises(ValueError, match=r'every drive pulse.*noise_on="calibration"'):
        Certificates.load(tmp_path / "c.json").covers_over_rotation(0.001)
    assert echo(**options).certify(None, num_samples=50).covers_over_rotation(0.001)


@pytest.mark.parametrize("noise_on", ["pulses", "calibration"])
def test_over_rotation_on_a_device_is_answered_by_sites_on_the_pulses(device, noise_on):
    result = echo(sampler=device, noise_on=noise_on).certify(None, num_samples=50)
    assert result.covers_over_rotation(0.001)


@pytest.mark.parametrize("tolerance", [0.003, 0.007, 0.01, 0.013, 0.02, 0.03])
def test_the_largest_error_reaches_what_was_certified_and_is_covered(tolerance):
    calibrated = echo(coupled=True, noise_on="calibration", sigma=0.07)
    for classifier, X in [(calibrated, None), (three_classes(sigma=0.07), ROWS)]:
        result = classifier.certify(X, tolerance=tolerance, num_samples=500)
        largest = result.largest_error()
        assert ((largest >= tolerance) == (result.data.status == "certified")).all()
        assert (
            result.covers_error(largest[:, None] * np.ones(len(classifier.sites))).covered
            == (largest > 0)
        ).all()
    bare = threshold().certify_bare(at_radius(10 * tolerance))
    assert bare.covers_error(float(bare.largest_error()[0]))


@pytest.mark.parametrize("coupled", [False, True])
def test_an_amplitude_is_shown_as_the_percentage_that_is_covered(coupled):
    result = echo(coupled=coupled, noise_on="calibration", sigma=0.09).certify(None)
    radius = float(result.data.radius[0])
    fraction = 1 - math.exp(-0.09 * radius)
    least = 0.09 * radius / 2 if coupled else fraction  # For each of the two pulses of a cz.
    (shown,) = re.findall(r"([\d.]+)%", str(result))
    assert result.covers_error({"amplitude": float(shown) / 100})
    assert not result.covers_error({"amplitude": float(shown) / 100 + 1e-4})
    metrics = result.metrics([1])
    smallest = str(metrics).splitlines()[-1]
    assert f"{fraction:.2%} in amplitude" in smallest
    assert (f"{0.09 * radius / 2:.4f} rad" in smallest) == coupled
    assert metrics.smallest_semi_axis == pytest.approx(least)
    assert result.to_table()["smallest_semi_axis"] == pytest.approx(least)
    assert result.sensitive_sites()["amplitude:q0"] == pytest.approx(fraction)

    ax = plots.semi_axes(result, ax=Figure().add_subplot())
    assert ax.patches[0].get_height() == pytest.approx(fraction)
    in_percent = ax.child_axes[0] if coupled else ax
    assert in_percent.yaxis.get_major_formatter()(0.2).startswith("20")
    assert ("rad" in ax.get_ylabel()) == coupled


def test_a_stress_test_names_the_inputs_that_its_interval_is_for():
    test = threshold().stress_test(at_radius(9, -9), [1, 0], 0.01, trials=3)
    assert "for these 2 inputs only" in repr(test)


def test_a_confidence_is_not_taken_for_an_alpha_that_inputs_share():
    with pytest.raises(ValueError, match=r"^alpha is the probability of an error"):
        threshold().certify(at_radius(1, 2, 3), alpha=0.95, simultaneous=True)
