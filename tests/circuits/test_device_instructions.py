"""IBM's own instructions, delays of every form, and the gates of other makers."""

import numpy as np
import pytest
from qiskit import QuantumCircuit, transpile
from qiskit.circuit import Duration, Instruction, Parameter
from qiskit.circuit.classical import expr, types
from qiskit.circuit.library import XXMinusYYGate, XXPlusYYGate
from qiskit.primitives import StatevectorSampler
from qiskit.providers.fake_provider import GenericBackendV2
from qiskit.quantum_info import Statevector
from qiskit.transpiler import InstructionProperties
from qiskit_aer import AerSimulator
from qiskit_aer.noise import NoiseModel, pauli_error
from qiskit_ibm_runtime.circuit import MeasureReset, MidCircuitMeasure, MidCircuitReset, XSlowGate
from qiskit_ibm_runtime.fake_provider import FakeManilaV2

from qiskit_smoothcert import NoisySimulator, SmoothedClassifier
from qiskit_smoothcert._circuits.vendor import standard_form
from qiskit_smoothcert._engines.device.adapter import Adapter, Capabilities
from qiskit_smoothcert._engines.device.compiling import compile_circuit
from qiskit_smoothcert._engines.device.target import Device
from qiskit_smoothcert._model.building import build_model

T = Parameter("t")
ONE = np.sin(0.6) ** 2


def quiet_device():
    return GenericBackendV2(2, ["rz", "sx", "x", "cz"], seed=0)


def classifier(circuit, **options):
    return SmoothedClassifier(circuit, **({"theta": [1.2], "seed": 0} | options))


def turned(clbits=1):
    circuit = QuantumCircuit(1, clbits)
    circuit.ry(T, 0)
    return circuit


def with_all_of_ibms():
    """Bits 0 and 1 read the turned qubit, bit 2 its reset, and bit 3 a reset and a flip."""
    circuit = turned(4)
    circuit.append(MidCircuitMeasure("measure_3"), [0], [0])
    circuit.append(MeasureReset(), [0], [1])
    circuit.measure(0, 2)
    circuit.h(0)
    circuit.append(MidCircuitReset(), [0])
    circuit.append(XSlowGate(), [0])
    circuit.measure(0, 3)
    return circuit


@pytest.mark.parametrize("sampler", [None, AerSimulator(method="density_matrix"), quiet_device()])
def test_ibms_instructions_run_as_the_standard_ones(sampler, tmp_path):
    classifier(with_all_of_ibms()).save(tmp_path / "model.json")
    clf = SmoothedClassifier.load(tmp_path / "model.json", sampler=sampler)
    found = clf.probabilities(None)[0]
    assert found[[0b1000, 0b1011]] == pytest.approx([1 - ONE, ONE], abs=0.05)
    assert found[[0b1000, 0b1011]].sum() == pytest.approx(1, abs=0.03)


@pytest.mark.parametrize("sampler", [None, NoisySimulator(NoiseModel()), StatevectorSampler()])
def test_at_the_end_they_need_no_dynamic_simulator(sampler):
    circuit = turned()
    circuit.append(XSlowGate(), [0])
    circuit.append(MidCircuitMeasure(), [0], [0])
    slack = 0.05 if isinstance(sampler, StatevectorSampler) else 1e-6
    found = classifier(circuit, sampler=sampler).probabilities(None)
    assert found[0, 0] == pytest.approx(ONE, abs=slack)
    value = classifier(circuit, sampler=sampler, observables="Z").probabilities(None)
    assert value[0, 1] == pytest.approx(-np.cos(1.2), abs=2 * slack)


def test_a_noise_models_error_for_one_is_applied():
    circuit, noise = turned(), NoiseModel()
    circuit.append(MidCircuitMeasure(), [0], [0])
    noise.add_all_qubit_quantum_error(pauli_error([("X", 0.2), ("I", 0.8)]), "measure_2")
    found = classifier(circuit, sampler=NoisySimulator(noise)).probabilities(None)
    assert found[0, 1] == pytest.approx(0.8 * ONE + 0.2 * (1 - ONE))


def test_a_real_device_runs_those_that_it_has():
    backend, circuit = quiet_device(), turned(2)
    properties = {(qubit,): InstructionProperties() for qubit in range(2)}
    backend.target.add_instruction(MidCircuitMeasure(), properties)
    circuit.append(MidCircuitMeasure(), [0], [0])
    circuit.measure(0, 1)

    def sent(device):
        adapter = Adapter(Capabilities("device", Device(device)))
        return compile_circuit(classifier(circuit)._model, adapter, None).circuit.count_ops()

    assert sent(backend)["measure_2"] == 1
    assert sent(quiet_device())["measure"] == 2


def test_they_have_no_calibration_site():
    circuit = turned()
    circuit.append(MidCircuitMeasure(), [0], [0])
    clf = classifier(circuit, noise_on="calibration", sampler=NoisySimulator(FakeManilaV2()))
    assert clf.sites == ["amplitude:q0"]
    assert clf.probabilities(None)[0, 1] == pytest.approx(ONE, abs=0.04)


def test_an_unknown_instruction_is_not_taken_for_a_measurement():
    circuit = turned()
    circuit.append(Instruction("measure_x", 1, 1, []), [0], [0])
    assert not standard_form(circuit.data[-1])


def waiting(length, **options):
    circuit = turned()
    circuit.delay(length(circuit) if callable(length) else length, 0, **options)
    circuit.measure(0, 0)
    return circuit


def stretched(circuit):
    return expr.add(expr.div(circuit.add_stretch("gap"), 2), Duration.us(40))


@pytest.mark.parametrize("noise_on", ["parameters", "calibration"])
def test_delays_relax_by_their_length(noise_on):
    backend = FakeManilaV2()
    sampler = NoisySimulator(backend)
    for circuit in (waiting(40, unit="us"), waiting(stretched), waiting(180_003)):
        clf = classifier(circuit, sampler=sampler, noise_on=noise_on)
        (qubit,) = clf.layouts[0]
        left = ONE * np.exp(-40e-6 / backend.target.qubit_properties[qubit].t1)
        wrong = backend.target["measure"][qubit,].error
        expected = left * (1 - wrong) + (1 - left) * wrong
        assert clf.probabilities(None)[0, 1] == pytest.approx(expected, abs=2e-3)


def test_a_delay_that_is_a_parameter_runs_unless_it_relaxes():
    circuit, theta = waiting(Parameter("wait"), unit="us"), [1.2, 30]
    found = classifier(circuit, theta=theta, sampler=AerSimulator()).probabilities(None)
    assert found[0, 1] == pytest.approx(ONE, abs=0.05)
    with pytest.raises(ValueError, match="length of a delay is wait"):
        classifier(circuit, theta=theta, sampler=FakeManilaV2())


def test_a_rebuilt_circuit_is_the_same_circuit():
    def fingerprint(share=2, rounds=3):
        circuit = waiting(lambda own: expr.div(own.add_stretch("gap"), share))
        with circuit.for_loop(range(rounds), expr.Var.new("turn", types.Uint(8))):
            circuit.x(0)
        return build_model(circuit).fingerprint

    assert fingerprint() == fingerprint()
    assert len({fingerprint(), fingerprint(share=3), fingerprint(rounds=2)}) == 3


@pytest.mark.parametrize("gate", [XXPlusYYGate, XXMinusYYGate])
def test_a_gate_without_its_default_label_is_saved(gate, tmp_path):
    circuit = QuantumCircuit(2)
    circuit.append(gate(T, label=None), [0, 1])
    circuit.append(gate(0.3), [0, 1])
    (clf := classifier(circuit)).save(tmp_path / "model.json")
    assert SmoothedClassifier.load(tmp_path / "model.json").fingerprint == clf.fingerprint


def test_a_pulse_about_any_axis_has_its_qubits_amplitude():
    def pulses(factor):
        circuit = QuantumCircuit(2)
        circuit.r(T * factor, 0.4, 0)
        circuit.r(0.7, 1.0, 1)
        circuit.cz(0, 1)
        circuit.r(0.9 * factor, -0.3, 0)
        return circuit

    clf = classifier(pulses(1), noise_on="calibration")
    found = clf.probabilities(None, error={"amplitude:q0": np.log(1.1)})[0]
    exact = Statevector(pulses(1.1).assign_parameters([1.2])).probabilities()
    assert found == pytest.approx(exact, abs=1e-6)
    (proven,) = (bare := clf.certify_bare(None)).largest_error()
    for factor in (1 - proven, 1 + proven):
        state = Statevector(pulses(factor).assign_parameters([1.2]))
        assert proven > 0
        assert state.probabilities().argmax() == bare.label


@pytest.mark.parametrize("basis", [["r", "cz"], ["rz", "r", "rzz"], ["u1", "u2", "u3", "cx"]])
def test_other_makers_gates_run_under_calibration(basis):
    circuit = QuantumCircuit(2)
    circuit.h(0)
    circuit.ry(T, 1)
    circuit.cx(0, 1)
    circuit.t(1)
    circuit.rxx(0.5, 0, 1)
    circuit.rx(T, 0)
    compiled = transpile(circuit, basis_gates=basis, optimization_level=1, seed_transpiler=0)
    found = classifier(compiled, noise_on="calibration").probabilities(None)[0]
    exact = Statevector(circuit.assign_parameters([1.2])).probabilities()
    assert found == pytest.approx(exact, abs=1e-6)
