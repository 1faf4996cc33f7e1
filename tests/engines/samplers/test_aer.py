"""Circuits that Aer would crash on or run wrongly."""

from contextlib import nullcontext

import numpy as np
import pytest
from qiskit.circuit.classical import expr
from qiskit.circuit.library import C3XGate
from qiskit.providers.fake_provider import GenericBackendV2
from qiskit.quantum_info import Statevector
from qiskit_aer import AerSimulator
from qiskit_aer.noise import NoiseModel, depolarizing_error

from qiskit_smoothcert import SmoothedClassifier
from tests.circuits.parts import rotated


@pytest.mark.parametrize("sampler", [None, AerSimulator(method="statevector")])
@pytest.mark.parametrize("nested", [False, True])
def test_a_classical_variable_never_reaches_aer(sampler, nested):
    circuit = rotated(2, 2)
    circuit.measure(0, 0)
    with circuit.if_test((circuit.clbits[1], 0)) if nested else nullcontext():
        seen = circuit.add_var("seen", expr.lift(circuit.cregs[0]))
        with circuit.if_test(expr.equal(seen, 1)):
            circuit.x(1)
    with pytest.raises(ValueError, match=r"classical variable.*ClassicalRegister"):
        SmoothedClassifier(circuit, sampler=sampler)


@pytest.mark.parametrize("sampler", [None, GenericBackendV2(2, control_flow=True, seed=0)])
def test_a_block_without_qubits_never_reaches_aer(sampler):
    circuit = rotated(1, 2)
    circuit.measure(0, 0)
    with circuit.if_test((circuit.clbits[0], 1)):
        circuit.store(circuit.clbits[1], True)
    with pytest.raises(ValueError, match=r"acts on no qubit.*interpret"):
        SmoothedClassifier(circuit, sampler=sampler)


def test_a_triply_controlled_gate_runs_under_a_noise_model():
    noise, circuit = NoiseModel(), rotated(4)
    noise.add_all_qubit_quantum_error(depolarizing_error(1e-9, 2), "cx")
    circuit.append(C3XGate(), range(4))
    sampler = AerSimulator(noise_model=noise)
    classifier = SmoothedClassifier(circuit, theta=[0], sampler=sampler, shots=8, seed=0)
    assert classifier.probabilities([Statevector.from_label("0111")])[0, 0b1111] == 1


def test_a_block_may_initialize_by_label():
    circuit = rotated(2, 1)
    circuit.measure(0, 0)
    with circuit.if_test((circuit.clbits[0], 1)):
        circuit.initialize("1", 1)
    circuit.measure(1, 0)
    assert SmoothedClassifier(circuit, theta=[np.pi]).probabilities(None)[0, 1] == 1
