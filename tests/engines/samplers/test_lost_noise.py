"""Noise that the user asked for either acts, or the run is refused."""

import numpy as np
import pytest
from qiskit import QuantumCircuit
from qiskit.circuit import Delay, Measure, Parameter, ParameterVector
from qiskit.circuit.library import CRYGate, HGate, QFTGate, RYGate, XGate
from qiskit.primitives import StatevectorSampler
from qiskit.providers.fake_provider import GenericBackendV2
from qiskit.quantum_info import Statevector
from qiskit.transpiler import InstructionProperties
from qiskit_aer import AerSimulator
from qiskit_aer.noise import LocalNoisePass, NoiseModel, pauli_error

from qiskit_smoothcert import NoisySimulator, SmoothedClassifier, SmoothedEstimator, SmoothedSampler
from tests.engines.device.support import coin

FLIP = pauli_error([("X", 0.3), ("I", 0.7)])


@pytest.mark.parametrize(
    ("added", "kind", "method"),
    [(FLIP, RYGate, "append"), (FLIP, Measure, "prepend"), (XGate(), Delay, "append")],
)
def test_a_noise_pass_acts_as_on_aer(added, kind, method):
    noise = NoiseModel(["ry", "x"])
    noise.add_all_qubit_quantum_error(FLIP, "x")
    noise._custom_noise_passes.append(LocalNoisePass(lambda *_: added, kind, method))
    circuit = coin()
    circuit.delay(16, 0)
    with pytest.warns(UserWarning, match="hands this circuit to Aer, since a noise pass"):
        clf = SmoothedClassifier(circuit, sampler=NoisySimulator(noise), shots=2000, seed=0)
    expected = 0.7 if kind is Delay else 0.3  # The added x has an error of its own.
    assert clf.probabilities(None, [0])[0, 1] == pytest.approx(expected, abs=0.04)


@pytest.mark.parametrize("gate", [HGate(), CRYGate(Parameter("c"))])
def test_a_noise_pass_on_a_gate_that_is_rewritten_is_refused(gate):
    noise = NoiseModel(["ry", "rz", "sx", "cry", "cx"])
    noise.add_all_qubit_quantum_error(FLIP, "ry")
    noise._custom_noise_passes.append(LocalNoisePass(lambda *_: None, gate.base_class))
    circuit = QuantumCircuit(2).compose(coin()).compose(gate)
    with pytest.raises(ValueError, match=f"a noise pass acts on {gate.name}"):
        SmoothedClassifier(circuit, sampler=AerSimulator(noise_model=noise))


def with_a_block(circuit, name="block", label=None):
    inner = QuantumCircuit(1, name=name)
    inner.z(0)
    outer = QuantumCircuit(1)
    outer.append(inner.to_gate(label=label), [0])
    return circuit.compose(outer.to_instruction())


def noisy_on(key):
    noise = NoiseModel(["ry", "z"])
    noise.add_all_qubit_quantum_error(FLIP, key)
    return AerSimulator(noise_model=noise)


@pytest.mark.parametrize("known_by", ["name", "label"])
def test_an_error_of_a_composite_gate_is_refused_after_saving_too(known_by, tmp_path):
    ideal = SmoothedClassifier(with_a_block(coin(), **{known_by: "idle"}), theta=[0])
    ideal.save(path := tmp_path / "model.json")
    for clf in ideal, SmoothedClassifier.load(path):
        with pytest.raises(ValueError, match=r"'idle', a composite gate.*circuit.append\(error"):
            clf.with_options(sampler=noisy_on("idle"))


@pytest.mark.filterwarnings("ignore:the noise model has errors for")
def test_an_error_of_a_composite_gate_is_refused_in_inputs_and_in_later_pubs():
    clf = SmoothedClassifier(coin(), theta=[0], sampler=noisy_on("idle"))
    with pytest.raises(ValueError, match="composite gate"):
        clf.probabilities([with_a_block(QuantumCircuit(1), "idle")])
    estimator = SmoothedEstimator(0.1, sampler=noisy_on("idle"), shots=1, num_samples=100)
    estimator.run([(with_a_block(coin()), "Z", [0])]).result()
    with pytest.raises(ValueError, match="composite gate"):
        estimator.run([(with_a_block(coin(), label="idle"), "Z", [0])]).result()


def test_an_error_in_the_circuit_is_the_way_out():
    circuit = with_a_block(coin())
    circuit.append(FLIP, [0])
    clf = SmoothedClassifier(circuit, sampler=NoisySimulator(NoiseModel(["ry", "z"])))
    assert clf.probabilities(None, [0])[0, 1] == pytest.approx(0.3, abs=1e-6)


def turned_by(angle):
    circuit = QuantumCircuit(1)
    circuit.ry(angle, 0)
    return circuit.measure_all(inplace=False)


def test_each_sigma_of_a_sampler_must_have_its_parameter_in_some_circuit():
    a, v = Parameter("a"), ParameterVector("v", 2)
    sampler = SmoothedSampler(StatevectorSampler(seed=0), {a: 1.0, v: 1.0}, seed=0)
    with pytest.raises(ValueError, match=r"'v\[0\]', but no circuit"):
        sampler.run([(turned_by(a), [0])])
    with pytest.raises(ValueError, match="unbound"):
        sampler.run([turned_by(0.0)])
    with pytest.raises(ValueError, match="'a', but no circuit"):
        SmoothedClassifier(turned_by(v[0]), sampler=sampler)
    for result in sampler.run([(turned_by(p), [0]) for p in (a, v[1])], shots=300).result():
        assert result.data.meas.array.mean() == pytest.approx((1 - np.exp(-0.5)) / 2, abs=0.08)


def test_a_noise_pass_on_a_composite_class_is_refused():
    noise = NoiseModel(["ry"])
    noise.add_all_qubit_quantum_error(FLIP, "ry")
    noise._custom_noise_passes.append(LocalNoisePass(lambda *_: None, QFTGate))
    circuit = QuantumCircuit(2).compose(coin()).compose(QFTGate(2))
    with pytest.raises(ValueError, match="'class QFTGate', a composite gate"):
        SmoothedClassifier(circuit, sampler=AerSimulator(noise_model=noise))


def test_a_rehearsal_prepares_states_with_the_devices_own_noisy_gates():
    backend = GenericBackendV2(2, ["rz", "sx", "x", "ecr"], seed=0)
    for link in backend.target["ecr"]:
        backend.target.update_instruction_properties("ecr", link, InstructionProperties(4e-7, 0.3))
    circuit = QuantumCircuit(2)
    circuit.rz(Parameter("w"), 0)
    circuit.sx(0)
    bell = Statevector(np.array([1, 0, 0, 1]) / np.sqrt(2))
    options = {"theta": [0], "sampler": NoisySimulator(backend), "shots": None}
    clf = SmoothedClassifier(circuit, observables="ZY", noise_on="pulses", **options)
    # A depolarizing channel with a gate error of 0.3 keeps 1 - 0.3 * 4 / 3 of the correlation.
    assert abs(clf.probabilities([bell])[0, 1]) == pytest.approx(0.6, abs=0.03)
