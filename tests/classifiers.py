"""Small classifiers whose true certificates are known."""

import numpy as np
from qiskit import QuantumCircuit
from qiskit.circuit import Parameter
from qiskit.circuit.library import real_amplitudes, z_feature_map

from qiskit_smoothcert import SmoothedClassifier


def rotation(theta=None, **options):
    """ry(t): the class is 1 for t in (pi/2, 3 pi/2), so the true R is |t - pi/2| / sigma."""
    circuit = QuantumCircuit(1)
    circuit.ry(Parameter("t"), 0)
    theta = None if theta is None else [theta]
    return SmoothedClassifier(circuit, **{"theta": theta, "seed": 0, **options})


def threshold(**options):
    """ry(x + t) with t = 0: the true R is |x - pi/2| / sigma."""
    circuit, x = QuantumCircuit(1), Parameter("x")
    circuit.ry(x + Parameter("t"), 0)
    return SmoothedClassifier(circuit, input_params=[x], **{"theta": [0], "seed": 0, **options})


def at_radius(*radii, sigma=0.1):
    """Inputs of `threshold` with these true radii; a negative one is of class 0."""
    return np.pi / 2 + sigma * np.array(radii, dtype=float)[:, None]


def three_classes(**options):
    """A generic classifier with three features and nine weights."""
    feature_map = z_feature_map(3)
    circuit = feature_map.compose(real_amplitudes(3, reps=2))
    defaults = {"interpret": lambda b: b % 3, "theta": np.arange(9.0), "seed": 0}
    return SmoothedClassifier(circuit, input_params=feature_map.parameters, **defaults | options)


ROWS = np.random.default_rng(0).uniform(0, 1, (6, 3))


def assert_same(first, second):
    """Two sets of certificates agree in every field."""
    for name in first.data:
        np.testing.assert_array_equal(first.data[name], second.data[name], err_msg=name)
