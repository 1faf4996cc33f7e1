"""Different circuits get different fingerprints."""

import pytest

from qiskit_smoothcert import SmoothedClassifier
from tests.circuits.parts import rotated


def test_fingerprints_tell_the_variables_of_nested_loops_apart():
    def fingerprint(order):
        circuit = rotated()
        with circuit.for_loop(range(2)) as i, circuit.for_loop(range(3)) as j:
            first, second = [i, j][::order]
            circuit.ry(first, 0)
            circuit.rz(second, 0)
        if circuit.num_parameters > 1:
            pytest.skip("this Qiskit takes loop variables for weights, so the circuit is refused")
        return SmoothedClassifier(circuit).fingerprint

    assert fingerprint(1) == fingerprint(1) != fingerprint(-1)
