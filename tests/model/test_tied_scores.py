"""What predict says when it abstains because the scores tie."""

import pytest
from qiskit.circuit import Parameter, QuantumCircuit
from qiskit.quantum_info import SparseObservable

from qiskit_smoothcert import SmoothedClassifier


@pytest.mark.parametrize("shots", [None, 2])
def test_projectors_under_the_floor_are_said_to_tie(shots):
    """Both have a value near 2**-50."""
    circuit = QuantumCircuit(50)
    circuit.ry(Parameter("w"), circuit.qubits)
    observables = [SparseObservable.from_label(bit * 50) for bit in "01"]
    options = {"theta": [1.55], "sigma": 0.01, "shots": shots, "seed": 0}
    clf = SmoothedClassifier(circuit, observables=observables, **options)
    with pytest.warns(UserWarning, match="For 1 of them the top scores tie"):
        clf.predict(None, num_samples=100)


def test_a_close_input_is_advised_more_draws():
    circuit = QuantumCircuit(1)
    circuit.ry(Parameter("w"), 0)
    with pytest.warns(UserWarning, match="raise num_samples"):
        SmoothedClassifier(circuit, theta=[1.57], seed=0).predict(None, num_samples=100)
