"""Which measurements are final, and so are left out under observables."""

import numpy as np
import pytest
from qiskit import transpile
from qiskit.circuit.classical import expr
from qiskit.providers.fake_provider import GenericBackendV2
from qiskit.quantum_info import SparsePauliOp

from qiskit_smoothcert import SmoothedClassifier
from tests.circuits.parts import flip, rotated


def through_a_store(circuit):
    circuit.store(circuit.clbits[1], circuit.clbits[0])
    with circuit.if_test((circuit.clbits[1], 1)):
        circuit.x(1)


def from_inside_a_block(circuit):
    with circuit.if_test((circuit.clbits[1], 0)):
        through_a_store(circuit)


@pytest.mark.parametrize(
    "feed_forward",
    [
        lambda c: c.if_test((c.clbits[0], 1), flip(), [1], []),
        lambda c: c.if_test((c.cregs[0], 1), flip(), [1], []),
        lambda c: c.if_test(expr.equal(c.cregs[0], 1), flip(), [1], []),
        lambda c: c.switch(c.cregs[0], [(1, flip())], [1], []),
        through_a_store,
        from_inside_a_block,
    ],
)
def test_observables_keep_a_measurement_whose_bit_is_read(feed_forward):
    circuit = rotated(2, 2)
    circuit.measure(0, 0)
    feed_forward(circuit)
    classifier = SmoothedClassifier(circuit, observables="ZI", theta=[np.pi], shots=16)
    assert classifier.probabilities(None).tolist() == [[1, -1]]


def test_observables_drop_a_final_measurement_beside_control_flow():
    circuit = rotated(2, 2)
    circuit.measure(0, 0)
    circuit.if_test((circuit.clbits[1], 1), flip(), [1], [])
    classifier = SmoothedClassifier(circuit, observables="IX", theta=[np.pi / 2], shots=64)
    assert classifier.probabilities(None).tolist() == [[-1, 1]]


def test_observables_drop_a_final_measurement_in_a_box():
    circuit = rotated(1, 1)
    with circuit.box():
        circuit.measure(0, 0)
    found = SmoothedClassifier(circuit, observables="X", theta=[1.2]).probabilities(None)
    assert found[0, 1] == pytest.approx(np.sin(1.2))


def test_observables_drop_a_final_measurement_that_a_scheduler_padded():
    circuit = rotated(2)
    circuit.measure_all()
    padded = transpile(circuit, GenericBackendV2(2, seed=1), scheduling_method="asap")
    padded.delay(800, padded.qubits)
    observable = SparsePauliOp("IX").apply_layout(padded.layout)
    found = SmoothedClassifier(padded, observables=observable, theta=[1.2]).probabilities(None)
    assert found[0, 1] == pytest.approx(np.sin(1.2))
