"""Flattening keeps a circuit's meaning, whatever its gates are called and its blocks read."""

import numpy as np
import pytest
from qiskit import ClassicalRegister, QuantumCircuit
from qiskit.circuit import Clbit, Parameter, Qubit
from qiskit.circuit.classical import expr, types
from qiskit.circuit.library import RYGate, UnitaryGate
from qiskit.providers.fake_provider import GenericBackendV2
from qiskit_aer import AerSimulator

from qiskit_smoothcert import SmoothedClassifier
from qiskit_smoothcert._circuits.flatten import flattened
from qiskit_smoothcert._circuits.wires import walk
from tests.circuits.parts import flip, rotated


def test_a_box_on_other_bits_keeps_its_condition():
    body, circuit = QuantumCircuit(1, 2), rotated(1, 2)
    body.measure(0, 0)
    body.if_test((body.clbits[0], 1), flip(), [0], [])
    body.measure(0, 1)
    circuit.box(body, [0], [1, 0])
    assert SmoothedClassifier(circuit, theta=[np.pi]).probabilities(None)[0, 0b10] == 1


def test_the_copy_shares_no_gate_with_the_circuit():
    circuit, gate = QuantumCircuit(1, 1), RYGate(0.5)
    circuit.append(gate, [0])
    with circuit.if_test((0, True)):
        circuit.append(gate, [0])
    flat = flattened(circuit)
    for step, _, _ in walk(circuit):
        if step.name == "ry":
            step.operation.params[0] = 1.5
    assert [s.operation.params for s, _, _ in walk(flat) if s.name == "ry"] == [[0.5], [0.5]]


def test_an_appended_store_follows_its_bits():
    part, circuit = QuantumCircuit(1, 2), rotated(1, 2)
    part.measure(0, 0)
    part.store(part.clbits[1], part.clbits[0])
    circuit.append(part, [0], [1, 0])
    assert SmoothedClassifier(circuit, theta=[np.pi]).probabilities(None)[0, 0b11] == 1


@pytest.mark.parametrize("nested", [False, True])
def test_an_annotated_gate_with_a_standard_name_is_refused(nested):
    own, outer, circuit = QuantumCircuit(1, name="h"), QuantumCircuit(1), rotated()
    own.ry(1.5, 0)
    outer.append(own.to_gate(), [0])
    circuit.append((outer if nested else own).to_gate().power(2, annotated=True), [0])
    with pytest.raises(ValueError, match=r"named 'h'.*rename it"):
        SmoothedClassifier(circuit)


@pytest.mark.parametrize("name", ["p", "id", "mine"])
@pytest.mark.parametrize("sampler", [None, AerSimulator()])
def test_a_renamed_unitary_keeps_its_matrix(name, sampler):
    gate, circuit = UnitaryGate(RYGate(np.pi).to_matrix()), rotated()
    gate.name = name
    circuit.append(gate, [0])
    classifier = SmoothedClassifier(circuit, theta=[0], sampler=sampler)
    assert classifier.probabilities(None)[0, 1] == pytest.approx(1)


def test_nested_conditions_on_loose_bits_are_saved(tmp_path):
    bits = [Clbit(), Clbit()]
    circuit = QuantumCircuit([Qubit()], bits)
    circuit.ry(Parameter("t"), 0)
    circuit.measure(0, 0)
    with circuit.if_test((bits[0], 1)):
        circuit.measure(0, 1)
        with circuit.if_test((bits[1], 1)):
            circuit.x(0)
    circuit.measure(0, 0)
    SmoothedClassifier(circuit, theta=[np.pi]).save(path := tmp_path / "model.json")
    assert SmoothedClassifier.load(path).probabilities(None)[0, 0b10] == 1


def nested_conditions():
    """Flips its qubit if its bit 0 is set and its bit 1 is not."""
    inner, outer = QuantumCircuit(1, 2), QuantumCircuit(1, 2)
    inner.if_test((inner.clbits[0], 0), flip(), [0], [])
    outer.if_test((outer.clbits[0], 1), inner, [0], [1, 0])
    return outer


@pytest.mark.parametrize("on_device", [False, True])
@pytest.mark.parametrize(("bits", "outcome"), [([0, 1], 0b001), ([1, 0], 0b101)])
def test_nested_blocks_read_the_bits_that_they_are_placed_on(on_device, bits, outcome):
    circuit = rotated(1, 3)
    circuit.measure(0, 0)
    circuit.if_test((circuit.clbits[2], 0), nested_conditions(), [0], bits)
    circuit.measure(0, 2)
    device = GenericBackendV2(2, noise_info=False, control_flow=True, seed=0)
    classifier = SmoothedClassifier(circuit, theta=[np.pi], sampler=device if on_device else None)
    assert classifier.probabilities(None)[0, outcome] == 1


@pytest.mark.parametrize(("bits", "outcome"), [([0, 1], 0b01), ([1, 0], 0b11)])
def test_a_box_on_other_bits_keeps_its_nested_conditions(bits, outcome):
    circuit = rotated(1, 2)
    circuit.measure(0, 0)
    circuit.box(nested_conditions(), [0], bits)
    circuit.measure(0, 1)
    assert SmoothedClassifier(circuit, theta=[np.pi]).probabilities(None)[0, outcome] == 1


@pytest.mark.parametrize(
    "condition",
    [
        lambda c: (c, 1),
        lambda c: expr.equal(c, 1),
        lambda c: expr.cast(c, types.Bool()),
        lambda c: expr.logic_and(c, expr.logic_not(c[1])),
        lambda c: expr.less(c, expr.lift(2, types.Uint(8))),
    ],
)
def test_a_register_of_a_block_is_the_one_that_it_is_placed_on(condition):
    body, circuit = QuantumCircuit(1, 2), rotated(1, 2)
    body.if_test(condition(body.cregs[0]), flip(), [0], [])
    circuit.add_register(other := ClassicalRegister(2, "other"))
    circuit.measure(0, other[0])
    swapped = circuit.copy()
    circuit.box(body, [0], other)
    circuit.measure(0, 0)
    assert SmoothedClassifier(circuit, theta=[np.pi]).probabilities(None)[0, 0b0100] == 1
    swapped.box(body, [0], other[::-1])
    with pytest.raises(ValueError, match="no register of the circuit"):
        SmoothedClassifier(swapped)
