"""Training on a device whose rzz takes angles in [0, pi/2] only."""

import numpy as np
import pytest
from qiskit import QuantumCircuit
from qiskit.circuit import Parameter

from qiskit_smoothcert import SmoothedClassifier
from qiskit_smoothcert.training import SNES
from tests.engines.device.support import FRACTIONAL, line

pytestmark = pytest.mark.filterwarnings("ignore:.*has no QubitProperties")

X, Y = [[-0.5], [0.5]], [0, 1]
# This regularizer grows every sigma by a tenth in each iteration.
GROWING = {"optimizer": SNES(population=4, regularizer="l2", eta_r=1, anneal=False)}
x, t, w = map(Parameter, "xtw")


def entangled(angle, **options):
    """The first rzz acts on |00>, so it is inert."""
    circuit = QuantumCircuit(2)
    circuit.rzz(0.48, 0, 1)
    circuit.sx([0, 1])
    circuit.rzz(angle, 0, 1)
    circuit.rz(x + w, 0)
    circuit.sx(0)
    defaults = {"noise_on": "pulses", "sigma": 0.05, "shots": 4, "sampler": line(2, FRACTIONAL)}
    return SmoothedClassifier(
        circuit, input_params=[x], interpret=lambda b: b & 1, seed=0, **defaults | options
    )


def sigma_by_gate(classifier, gate):
    sites = zip(classifier.sites, classifier.sigma, strict=True)
    return [sigma for site, sigma in sites if site.startswith(gate)]


def test_the_sigma_of_an_rzz_pulse_grows_only_as_far_as_can_be_certified():
    classifier = entangled(t + x / 5, theta=[0.8, 0])
    classifier.fit(X, Y, frozen=t, validation=([[1.0]], [1]), iterations=8, **GROWING)
    assert sigma_by_gate(classifier, "rzz") == pytest.approx([0.48 / 8, (np.pi / 2 - 1) / 8])
    assert min(sigma_by_gate(classifier, "sx")) > 0.1
    assert len(classifier.certify([*X, [1.0]], num_samples=20).data.radius) == 3


@pytest.mark.parametrize("theta", [None, [0.8, 0]])
def test_a_free_weight_in_an_rzz_pulse_is_refused_before_any_work(theta):
    classifier = entangled(t, theta=theta)
    with pytest.raises(ValueError, match=r"weight t.*rzz#1.*frozen=.*sites="):
        classifier.fit(X, Y, callback=pytest.fail)
    with pytest.raises(ValueError, match="weight t"):
        classifier.plan_fit(X)


@pytest.mark.parametrize(
    "remedy",
    [{"sites": lambda name: "rzz" not in name}, {"noise_on": "angles"}, {"sampler": None}],
    ids=["sites", "angles", "simulator"],
)
def test_the_weight_is_trained_where_no_range_binds_it(remedy):
    classifier = entangled(t, theta=[0.8, 0], **remedy).fit(X, Y, iterations=8, **GROWING)
    assert classifier.theta[0] != 0.8
    assert classifier.sigma.min() > 0.1


@pytest.mark.parametrize(
    ("angle", "theta", "validation"), [(0.3, None, None), (0.8 + x / 5, [0], ([[3.0]], [1]))]
)
def test_the_range_is_checked_without_weights_and_on_validation_data(angle, theta, validation):
    with pytest.raises(ValueError, match="8 sigma inside"):
        entangled(angle, theta=theta).fit(X, Y, validation=validation, callback=pytest.fail)
