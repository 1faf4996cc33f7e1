"""A simulator's noise and method are applied as given, or the user is told."""

import numpy as np
import pytest
from qiskit import QuantumCircuit
from qiskit.circuit import Parameter
from qiskit.circuit.library import CRYGate, RYGate, StatePreparation, XGate
from qiskit.primitives import BackendSamplerV2
from qiskit.quantum_info import Statevector
from qiskit.transpiler import generate_preset_pass_manager
from qiskit_aer import AerSimulator
from qiskit_aer.noise import NoiseModel, pauli_error
from qiskit_aer.primitives import SamplerV2 as AerSampler
from qiskit_ibm_runtime import Sampler
from qiskit_ibm_runtime.fake_provider import FakeManilaV2

from qiskit_smoothcert import SmoothedSampler
from tests.engines.device.support import Wrapper, coin, engine_for, scores

ENTANGLED = [np.cos(0.4), 0, 0, np.sin(0.4)]


def flips(name, pauli="X"):
    noise = NoiseModel()
    noise.add_all_qubit_quantum_error(pauli_error([(pauli, 1)]), name)
    return noise


def partly_initialized(num_qubits):
    circuit = QuantumCircuit(num_qubits, 1)
    circuit.initialize(ENTANGLED, [0, 1])
    circuit.cx(0, 2)
    circuit.ry(Parameter("t"), range(2, num_qubits))
    circuit.cz(range(2, num_qubits - 1), range(3, num_qubits))
    circuit.measure(0, 0)
    return circuit


@pytest.mark.parametrize(
    ("num_qubits", "sampler"), [(24, None), (4, AerSimulator(method="matrix_product_state"))]
)
def test_initialize_as_a_matrix_product_state(num_qubits, sampler):
    found = scores(engine_for(partly_initialized(num_qubits), sampler, 500), [1.0])
    assert found[0, 1] == pytest.approx(np.sin(0.4) ** 2, abs=0.06)


def test_initialize_is_refused_where_it_cannot_be_kept_from_that_method():
    with pytest.raises(ValueError, match="matrix product state"):
        engine_for(partly_initialized(40), AerSimulator(precision="single"))
    sampler = SmoothedSampler(AerSimulator(method="matrix_product_state"), 0.1)
    with pytest.raises(ValueError, match="matrix product state"):
        sampler.run([(partly_initialized(4), [0])]).result()


def test_a_state_too_wide_to_synthesize_runs_as_a_state_vector():
    circuit = QuantumCircuit(17, 1)
    circuit.rz(Parameter("t"), range(17))
    circuit.measure(16, 0)
    compiled = engine_for(circuit, None, 4)
    assert scores(compiled, [0], states=[Statevector.from_int(2**16, 2**17)]).tolist() == [[0, 1]]


def labelled():
    circuit = QuantumCircuit(1)
    circuit.append(RYGate(Parameter("t"), label="noisy"), [0])
    circuit.ry(0, 0)
    return circuit


def test_a_noisy_label_outside_the_models_basis_is_kept():
    engine = engine_for(labelled(), AerSimulator(noise_model=flips("noisy")), 8)
    assert scores(engine, [[0], [np.pi]]).tolist() == [[0, 1], [1, 0]]
    assert engine.compiled.base.circuit.count_ops()["ry"] == 1


def test_a_pulse_keeps_its_own_label():
    circuit = QuantumCircuit(1)
    circuit.append(XGate(label="noisy"), [0])
    noise = flips("noisy")
    noise.add_all_qubit_quantum_error(pauli_error([("Z", 1)]), "x")
    engine = engine_for(circuit, AerSimulator(noise_model=noise), 8, noise_on="pulses")
    assert scores(engine, [0]).tolist() == [[1, 0]]


def test_noise_that_cannot_be_kept_is_refused():
    passes = generate_preset_pass_manager(1, basis_gates=["rz", "sx", "cx"])
    with pytest.raises(ValueError, match="drops the label 'noisy'"):
        engine_for(labelled(), AerSimulator(noise_model=flips("noisy")), pass_manager=passes)
    circuit = QuantumCircuit(2)
    circuit.append(CRYGate(Parameter("t")), [0, 1])
    with pytest.raises(ValueError, match="cannot run cry"):
        engine_for(circuit, AerSimulator(method="density_matrix", noise_model=flips("cry", "XX")))


def test_noise_on_a_composite_gate_is_refused():
    circuit = QuantumCircuit(5)
    circuit.rz(Parameter("t"), 0)
    circuit.mcx([0, 1, 2, 3], 4)
    with pytest.raises(ValueError, match="'mcx', a composite gate"):
        engine_for(circuit, AerSimulator(noise_model=flips("mcx", "XIIII")))


@pytest.mark.filterwarnings("error")
def test_a_gate_between_unconnected_qubits_gets_a_warning():
    simulator = AerSimulator(noise_model=NoiseModel.from_backend(FakeManilaV2()))
    circuit = QuantumCircuit(3)
    circuit.ry(Parameter("t"), 0)
    circuit.cx(0, 1)
    engine_for(circuit, simulator)
    circuit.cx(0, 2)
    with pytest.warns(UserWarning, match=r"cx on the qubits \[0, 2\]"):
        engine_for(circuit, simulator)


@pytest.mark.parametrize(
    "hold",
    [
        lambda simulator: simulator,
        lambda simulator: BackendSamplerV2(backend=simulator),
        lambda simulator: Wrapper(AerSampler.from_backend(simulator)),
        Sampler,
    ],
)
@pytest.mark.parametrize("change", ["replaced", "extended"])
def test_later_changes_to_a_simulator_are_not_seen(hold, change):
    simulator = AerSimulator(noise_model=flips("ry"))
    sampler = hold(simulator)
    engine, settings = engine_for(coin(), sampler, 8), engine_for(coin(), sampler, 8).settings()
    if change == "replaced":
        simulator.set_options(noise_model=flips("ry", "Z"))
    else:
        simulator.options.noise_model.add_all_qubit_readout_error([[0, 1], [1, 0]])
    assert scores(engine, [0]).tolist() == [[0, 1]]
    later = engine_for(coin(), sampler, 8)
    assert scores(later, [0]).tolist() == [[1, 0]]
    assert engine.settings() == settings != later.settings()


def test_late_binding_never_rounds_to_a_clifford_circuit():
    circuit = QuantumCircuit(1)
    circuit.h(0)
    circuit.rz(Parameter("t"), 0)
    circuit.h(0)
    with pytest.raises(ValueError, match="rounds every row's angles"):
        engine_for(circuit, AerSimulator(runtime_parameter_bind_enable=True))
    pinned = AerSimulator(runtime_parameter_bind_enable=True, method="statevector")
    for sampler in (pinned, None, AerSimulator(), Wrapper(AerSampler(seed=1))):
        found = scores(engine_for(circuit, sampler), [[0], [0.7]])
        assert found[1, 1] == pytest.approx(np.sin(0.35) ** 2, abs=0.04)


def test_an_inverted_state_preparation():
    circuit = QuantumCircuit(2)
    circuit.ry(Parameter("t"), 0)
    circuit.cx(0, 1)
    circuit.append(StatePreparation(ENTANGLED).inverse(), [0, 1])
    assert scores(engine_for(circuit, AerSimulator(), 50), [0.8]).tolist() == [[1, 0, 0, 0]]


def test_a_seed_among_a_backend_samplers_run_options():
    options = {"run_options": {"seed_simulator": 1}}
    engine = engine_for(coin(), BackendSamplerV2(backend=AerSimulator(), options=options))
    first, other, again = (scores(engine, [np.pi / 2], seed=seed)[0, 0] for seed in (1, 2, 1))
    assert first == again != other
