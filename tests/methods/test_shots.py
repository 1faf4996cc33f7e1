"""What the primitives make of few shots, and of instructions that only a device has."""

import numpy as np
import pytest
from qiskit import QuantumCircuit
from qiskit.circuit import Parameter
from qiskit_aer import AerSimulator
from qiskit_aer.noise import NoiseModel
from qiskit_ibm_runtime.circuit import MidCircuitMeasure

from qiskit_smoothcert import NoisySimulator, SmoothedEstimator, SmoothedSampler


@pytest.mark.parametrize("sampler", [None, NoisySimulator(NoiseModel()), AerSimulator()])
def test_a_sampler_simulates_ibms_measurement_and_a_stretch(sampler):
    circuit, t = QuantumCircuit(1, 2), Parameter("t")
    circuit.rx(t, 0)
    circuit.append(MidCircuitMeasure(), [0], [0])
    circuit.delay(circuit.add_stretch("wait"), 0)
    circuit.rx(t, 0)
    circuit.measure(0, 1)
    job = SmoothedSampler(sampler, 1e-4, seed=0).run([(circuit, [np.pi])], shots=10)
    assert job.result()[0].data.c.get_counts() == {"01": 10}


def test_the_median_of_single_shots_is_the_likelier_outcome():
    circuit, chances = QuantumCircuit(1), np.array([0.41, 0.59])
    circuit.rx(Parameter("t"), 0)
    options = {"sampler": NoisySimulator(NoiseModel()), "shots": 1, "radius": 0.05, "seed": 0}
    pub = circuit, "Z", 2 * np.arccos(np.sqrt(chances))[:, None]
    data = SmoothedEstimator(0.01, **options).run([pub]).result()[0].data
    assert data.evs.tolist() == [-1, 1]
