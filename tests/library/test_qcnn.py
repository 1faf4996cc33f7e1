import numpy as np
import pytest
from qiskit.quantum_info import Statevector, random_statevector

from qiskit_smoothcert.library import qcnn


def test_twelve_qubits_take_69_weights_and_345_gates():
    circuit = qcnn(12)
    assert circuit.num_parameters == 69
    assert circuit.size() - circuit.count_ops()["measure"] == 345


@pytest.mark.parametrize(
    ("num_qubits", "poolings"), [(2, 0), (3, 1), (4, 1), (5, 2), (8, 2), (9, 3), (100, 6)]
)
def test_every_width_ends_in_two_measured_qubits(num_qubits, poolings):
    circuit = qcnn(num_qubits)
    assert circuit.num_parameters == 18 * poolings + 15
    assert (circuit.num_clbits, circuit.count_ops()["measure"]) == (2, 2)


@pytest.mark.parametrize("num_qubits", [3, 5, 6])
def test_every_input_qubit_reaches_the_outcome(num_qubits):
    circuit = qcnn(num_qubits)
    measured = [circuit.find_bit(step.qubits[0]).index for step in circuit.data[-2:]]
    theta = np.random.default_rng(0).uniform(-3, 3, circuit.num_parameters)
    bound = circuit.remove_final_measurements(inplace=False).assign_parameters(theta)
    state = random_statevector(2**num_qubits, seed=0)
    before = state.evolve(bound).probabilities(measured)
    for qubit in range(num_qubits):
        flipped = Statevector(state.data[np.arange(2**num_qubits) ^ (1 << qubit)])
        assert np.abs(flipped.evolve(bound).probabilities(measured) - before).max() > 1e-4


@pytest.mark.parametrize("num_qubits", [1, 2.5, "4", 10**6])
def test_bad_widths_are_refused(num_qubits):
    with pytest.raises((TypeError, ValueError), match="num_qubits"):
        qcnn(num_qubits)
