"""Small tasks whose best weights are known."""

import numpy as np
from qiskit import QuantumCircuit
from qiskit.circuit import Parameter

from qiskit_smoothcert import SmoothedClassifier

X = np.array([[-0.7], [-0.5], [0.5], [0.7]])
Y = np.array([0, 0, 1, 1])


def threshold(**options):
    """Class 1 wins where x + w passes pi/2, so w = pi/2 is best, with a margin of 0.5."""
    x, circuit = Parameter("x"), QuantumCircuit(1)
    circuit.ry(x, 0)
    circuit.ry(Parameter("w"), 0)
    return SmoothedClassifier(circuit, input_params=[x], **{"theta": [1.0], "seed": 0} | options)


def graded(**options):
    """The same task with the angle x + 4 a + b, and a weight c that does nothing."""
    x, circuit = Parameter("x"), QuantumCircuit(1)
    circuit.ry(x, 0)
    circuit.ry(4 * Parameter("a"), 0)
    circuit.ry(Parameter("b"), 0)
    circuit.rz(Parameter("c"), 0)
    defaults = {"theta": [0.2, 0.3, 0.4], "seed": 0}
    return SmoothedClassifier(circuit, input_params=[x], **defaults | options)


def outcome(classifier):
    """All that a fit produced, in a form that compares exactly."""
    return classifier.theta.tolist(), classifier.sigma.tolist(), classifier.history.to_dict()
