"""The server's simulator of wide circuits agrees with Aer, so that other tests can rely on it."""

import numpy as np
from qiskit import QuantumCircuit
from qiskit.circuit import ParameterVector
from qiskit.primitives.containers.sampler_pub import SamplerPub
from qiskit_aer import AerSimulator
from qiskit_aer.noise import NoiseModel
from qiskit_ibm_runtime.fake_provider import FakeManilaV2

from tests.engines.runtime.parts import SimulatorInParts, parts


def test_each_part_has_the_noise_of_its_own_qubits():
    device, t, circuit = FakeManilaV2(), ParameterVector("t", 5), QuantumCircuit(5)
    for link in [(0, 1), (2, 1), (4, 3), (1, 0)]:
        for qubit in link:
            circuit.sx(qubit)
            circuit.rz(t[qubit] + 1, qubit)
            circuit.sx(qubit)
        circuit.cx(*link)
    values, read = np.random.default_rng(0).uniform(0, 3, (3, 5)), [[2, 0], [3, 4]]
    measured = QuantumCircuit(5, 4).compose(circuit)
    measured.measure([*read[0], *read[1]], range(4))
    found = parts(SamplerPub.coerce((measured, values, 1)))
    assert [part.qubits for part in found] == [[0, 1, 2], [3, 4]]
    circuit.save_density_matrix()
    aer = AerSimulator(method="density_matrix", noise_model=NoiseModel.from_backend(device))
    exact = aer.run([circuit.assign_parameters(row) for row in values]).result()
    for part, qubits in zip(found, read, strict=True):
        low, high = (device.target["measure"][qubit,].error for qubit in qubits)
        readout = np.kron(*([[1 - e, e], [e, 1 - e]] for e in (high, low)))
        expected = [exact.data(i)["density_matrix"].probabilities(qubits) for i in range(3)]
        np.testing.assert_allclose(part.probabilities(device.target), expected @ readout, atol=1e-9)


def test_fractional_gates_and_the_order_of_bits():
    (a, b), circuit = ParameterVector("t", 2), QuantumCircuit(156, 3)
    circuit.rx(a, 155)
    circuit.x(7)
    circuit.sx(8)
    circuit.rzz(b, 7, 8)
    circuit.rz(np.pi / 2, 8)
    circuit.sx(8)
    circuit.measure([8, 155, 7], range(3))
    pub = SamplerPub.coerce((circuit, [[0, np.pi / 2], [np.pi, -np.pi / 2]], 9))
    bits = SimulatorInParts()([pub], 0)[0].data.c
    assert [bits.get_counts(row) for row in range(2)] == [{"101": 9}, {"110": 9}]
