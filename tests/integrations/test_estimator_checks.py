"""scikit-learn's own checks of an estimator, with none left out."""

from functools import cache

import numpy as np
import pytest
from qiskit import QuantumCircuit
from qiskit.circuit import ParameterVector
from sklearn.utils.estimator_checks import parametrize_with_checks

from qiskit_smoothcert import SmoothedClassifier
from qiskit_smoothcert.integrations import SklearnClassifier


@cache
def linear(num_features, num_classes):
    """One qubit for each class, turned by a linear function of the first two features."""
    x, w = ParameterVector("x", num_features), ParameterVector("w", 3 * num_classes)
    circuit = QuantumCircuit(num_classes)
    for qubit in range(num_classes):
        circuit.h(qubit)
        for factor, weight in zip([1, *x[:2]], w[3 * qubit :], strict=False):
            circuit.ry(0.3 * factor * weight, qubit)
    for feature in x[2:]:
        circuit.rz(feature, 0)
    observables = ["I" * (num_classes - 1 - q) + "Z" + "I" * q for q in range(num_classes)]
    theta = np.zeros(len(circuit.parameters) - num_features)
    return SmoothedClassifier(circuit, input_params=x, observables=observables, theta=theta, seed=0)


class AnyShape(SklearnClassifier):
    """The checks vary the numbers of features and classes, which a circuit fixes."""

    def fit(self, X, y):
        shape = X.shape if hasattr(X, "shape") else np.asarray(X).shape
        width = max(shape[1], 1) if len(shape) > 1 else 2
        count = len(set(np.asarray(y).ravel().tolist()))
        template, self.classifier = self.classifier, linear(width, count if 2 < count < 5 else 2)
        try:
            return super().fit(X, y)
        finally:
            self.classifier = template


@pytest.mark.filterwarnings("error::UserWarning:qiskit_smoothcert")
@parametrize_with_checks([AnyShape(linear(2, 2), iterations=10, num_samples=20)])
def test_the_adapter_keeps_the_conventions(estimator, check):
    check(estimator)
