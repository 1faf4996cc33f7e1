"""Circuits as users have them."""

import io

import numpy as np
import pytest
from qiskit import ClassicalRegister, QuantumCircuit, QuantumRegister, qasm3, qpy
from qiskit.circuit import AnnotatedOperation, ControlModifier, Gate, Parameter, ParameterVector
from qiskit.circuit.library import (
    C3XGate,
    PauliEvolutionGate,
    PermutationGate,
    RYGate,
    efficient_su2,
    zz_feature_map,
)
from qiskit.quantum_info import SparsePauliOp, Statevector, random_clifford
from qiskit_aer.noise import pauli_error

from qiskit_smoothcert import SmoothedClassifier
from tests.classifiers import assert_same


def test_composite_gates_match_statevector():
    t = ParameterVector("t", 3)
    impostor = Gate("rx", 1, [])
    impostor.definition = QuantumCircuit(1)
    impostor.definition.h(0)
    circuit = QuantumCircuit(3, global_phase=Parameter("unused"))
    circuit.append(random_clifford(3, seed=1), [2, 0, 1])
    circuit.append(impostor, [1])
    circuit.append(RYGate(t[0]).control(2, ctrl_state=1, annotated=True), [0, 2, 1])
    circuit.append(AnnotatedOperation(RYGate(0.4), ControlModifier(1)), [1, 0])
    circuit.append(PauliEvolutionGate(SparsePauliOp("XYZ"), t[1]), [0, 1, 2])
    circuit.mcp(t[2], [0, 1], 2)
    circuit.cx(0, 1, ctrl_state=0)
    circuit.h([0, 2])
    theta = [0.3, 1.1, 2.0, 5.0]
    expected = Statevector(circuit.assign_parameters(theta)).probabilities()
    for noise_on in ("parameters", "angles"):
        actual = SmoothedClassifier(circuit, noise_on=noise_on).probabilities(None, theta)
        np.testing.assert_allclose(actual, [expected], atol=1e-6)


def test_one_measured_qubit_of_three_gives_two_classes():
    circuit = QuantumCircuit(QuantumRegister(3), ClassicalRegister(1, "out"))
    circuit.ry(Parameter("t"), 1)
    circuit.measure(1, 0)
    assert SmoothedClassifier(circuit).probabilities(None, [np.pi]).round().tolist() == [[0, 1]]


def test_idle_clbits_do_not_shift_the_outcome():
    circuit = QuantumCircuit(2, 1)
    circuit.ry(Parameter("t"), 0)
    assert SmoothedClassifier(circuit).probabilities(None, [np.pi]).argmax() == 1


def through_qpy(circuit):
    file = io.BytesIO()
    qpy.dump(circuit, file)
    return qpy.load(io.BytesIO(file.getvalue()))[0]


@pytest.mark.parametrize("reread", [through_qpy, lambda c: qasm3.loads(qasm3.dumps(c))])
def test_a_circuit_read_from_a_file_gives_the_same_certificates(reread):
    circuit, x = QuantumCircuit(2), Parameter("feature")
    circuit.ry(2 * x + Parameter("a"), 0)
    circuit.crx(Parameter("b"), 0, 1)
    circuit.measure_all()
    first, second = (
        SmoothedClassifier(c, input_params=[x], theta=[1, 2], seed=0)
        for c in (circuit, reread(circuit))
    )
    assert first.fingerprint == second.fingerprint
    assert_same(*(c.certify([[0.4], [1]], num_samples=200) for c in (first, second)))


def test_fingerprints_tell_circuits_apart_and_ignore_how_they_were_built():
    def fingerprint(angle=lambda t: t, qubit=0, value=1, **options):
        circuit = QuantumCircuit(2, 2)
        circuit.ry(angle(Parameter("t")), qubit)
        circuit.measure(0, 0)
        with circuit.if_test((circuit.clbits[0], value)):
            circuit.x(1)
        circuit.measure(1, 1)
        return SmoothedClassifier(circuit, **options).fingerprint

    changes = [
        {"angle": lambda t: t + 1e-6}, {"angle": abs}, {"qubit": 1}, {"value": 0},
        {"noise_on": "angles"}, {"interpret": lambda b: 3 - b},
    ]  # fmt: skip
    assert fingerprint() == fingerprint()
    assert len({fingerprint(), *(fingerprint(**change) for change in changes)}) == 7


@pytest.mark.parametrize("noise_on", ["parameters", "angles"])
def test_a_dynamic_circuit_goes_to_aer_by_itself(noise_on):
    circuit = QuantumCircuit(2, 2)
    circuit.x(0)
    circuit.measure(0, 0)
    with circuit.if_test((circuit.clbits[0], 1)):
        circuit.ry(Parameter("t"), 1)
    circuit.reset(0)
    circuit.measure([1, 0], [1, 0])
    classifier = SmoothedClassifier(circuit, theta=[np.pi], noise_on=noise_on, seed=0)
    assert classifier.shots == 1024
    assert classifier.certify(None, num_samples=16).data.counts.tolist() == [[0, 0, 16, 0]]
    with pytest.raises(ValueError, match="only the built-in simulator"):
        classifier.with_options(shots=None)


def test_a_hundred_qubits_run_on_a_sampler():
    circuit = QuantumCircuit(100)
    circuit.ry(Parameter("t"), 0)
    for qubit in range(99):
        circuit.cx(qubit, qubit + 1)
    majority = {"interpret": lambda b: b.bit_count() > 50, "num_classes": 2}
    classifier = SmoothedClassifier(circuit, theta=[3.0], shots=5, seed=0, **majority)
    assert classifier.certify(None, num_samples=12).data.counts.tolist() == [[0, 12]]
    with pytest.raises(ValueError, match=r"limit of 1024 classes; pass interpret"):
        SmoothedClassifier(circuit)
    with pytest.raises(ValueError, match="pass num_classes"):
        SmoothedClassifier(circuit, interpret=majority["interpret"])


def test_changing_the_circuit_afterwards_changes_nothing():
    feature_map = zz_feature_map(2)
    circuit = feature_map.compose(efficient_su2(2, reps=1))
    classifier = SmoothedClassifier(circuit, input_params=feature_map.parameters, theta=np.ones(8))
    expected = Statevector(circuit.assign_parameters([0.2, 0.4, *np.ones(8)])).probabilities()
    circuit.x(0)
    np.testing.assert_allclose(classifier.probabilities([0.2, 0.4]), [expected], atol=1e-6)


def test_fingerprints_see_noise_channels_and_wide_readouts():
    def noisy(chance):
        circuit = QuantumCircuit(1)
        circuit.ry(Parameter("t"), 0)
        circuit.append(pauli_error([("X", chance), ("I", 1 - chance)]), [0])
        return circuit

    assert len({SmoothedClassifier(noisy(p)).fingerprint for p in (0.1, 0.1, 0.9)}) == 2
    wide = QuantumCircuit(21)
    wide.ry(Parameter("t"), 0)
    first, second = (SmoothedClassifier(wide, interpret=k.__eq__, num_classes=2) for k in (4, 5))
    assert first.fingerprint != second.fingerprint


def test_permutations_and_triply_controlled_gates_certify():
    circuit = QuantumCircuit(4)
    circuit.rx(Parameter("t"), 0)
    circuit.x([1, 3])
    circuit.append(PermutationGate([0, 1, 3, 2]), range(4))
    circuit.append(C3XGate(), range(4))
    result = SmoothedClassifier(circuit, theta=[np.pi], seed=0).certify(None, num_samples=20)
    assert (result.data.label[0], result.metadata["shots"]) == (15, None)
