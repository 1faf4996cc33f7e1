"""The circuits and data that the training benchmarks share."""

import numpy as np
from qiskit import QuantumCircuit
from qiskit.circuit import ParameterVector
from sklearn.datasets import load_digits
from sklearn.decomposition import PCA

COMPONENTS = 12
QUBITS = 6
LAYERS = 4


def split_digits():
    """1,400 digits to train and tune on, and 397 for tests, as X, X_test, y, y_test."""
    X, y = load_digits(return_X_y=True)
    known, test = np.split(np.random.default_rng(0).permutation(len(y)), [1400])
    return X[known], X[test], y[known], y[test]


def components(X, X_held_out, *, whiten):
    """Raw components have standard deviations of 5 to 13."""
    found = PCA(COMPONENTS, whiten=whiten, svd_solver="full").fit(X)
    return found.transform(X), found.transform(X_held_out)


def reuploading():
    """Layers of ry(a * x + b), rz(c) and a ring of cz, a last ry, and four bits modulo 10."""
    x = ParameterVector("x", COMPONENTS)
    weights = iter(ParameterVector("w", QUBITS * (3 * LAYERS + 1)))
    circuit = QuantumCircuit(QUBITS, 4)
    for layer in range(LAYERS):
        for qubit in range(QUBITS):
            feature = x[(layer * QUBITS + qubit) % COMPONENTS]
            circuit.ry(next(weights) * feature + next(weights), qubit)
            circuit.rz(next(weights), qubit)
        for qubit in range(QUBITS):
            circuit.cz(qubit, (qubit + 1) % QUBITS)
    for qubit in range(QUBITS):
        circuit.ry(next(weights), qubit)
    circuit.measure(range(4), range(4))
    return circuit, {"input_params": x, "interpret": lambda outcome: outcome % 10}
