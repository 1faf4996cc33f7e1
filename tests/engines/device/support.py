"""Builds engines and batches directly, and gives the exact answers to compare them with."""

from dataclasses import replace

import numpy as np
from qiskit import QuantumCircuit
from qiskit.circuit import Parameter
from qiskit.primitives import BaseSamplerV2
from qiskit.providers.fake_provider import GenericBackendV2
from qiskit.quantum_info import Statevector
from qiskit_aer.primitives import SamplerV2 as AerSampler

from qiskit_smoothcert._engines.base import Batch
from qiskit_smoothcert._engines.device.compiling import CompiledModel
from qiskit_smoothcert._engines.select import _adapter_for_sampler, _sampler_engine
from qiskit_smoothcert._model.building import build_model
from qiskit_smoothcert._model.inputs import InputState

FRACTIONAL = ["rz", "sx", "x", "rx", "rzz", "cz"]


def engine_for(
    circuit, sampler, shots=1000, *, pass_manager=None, noise_on="parameters", **readout
):
    model = replace(build_model(circuit, **readout), noise_on=noise_on)
    adapter = _adapter_for_sampler(model, sampler)
    return _sampler_engine(CompiledModel.compile(model, adapter, shots, pass_manager))


def batch_of(rows, *, repeats=1, states=None, seed=1, name="chunk"):
    values = np.array(rows, dtype=float, ndmin=2)
    counts = np.broadcast_to(repeats, len(values)).astype(np.int64)
    states = states and tuple(InputState(state) for state in states)
    none = np.zeros(0, dtype=np.int64)
    return Batch(values, states, counts, none, np.zeros((counts.sum(), 0)), seed, name)


def scores(engine, rows, **options):
    """Scores for rows of weights; the offsets of other noise sites are 0."""
    values = np.array(rows, dtype=float, ndmin=2)
    values = np.pad(values, [(0, 0), (0, len(engine.compiled.model.columns) - values.shape[1])])
    return engine.score(batch_of(values, **options)).values


def exact(circuit, row, state=None):
    start = Statevector.from_int(0, 2**circuit.num_qubits) if state is None else Statevector(state)
    return start.evolve(circuit.assign_parameters(row))


def coin():
    circuit = QuantumCircuit(1)
    circuit.ry(Parameter("t"), 0)
    return circuit


def line(num_qubits=5, gates=("rz", "sx", "x", "cx"), **options):
    """A device without noise, whose qubits form a chain with one-way links."""
    links = [[qubit, qubit + 1] for qubit in range(num_qubits - 1)]
    return GenericBackendV2(
        num_qubits, list(gates), coupling_map=links, noise_info=False, seed=0, **options
    )


def tuned_aer(**options):
    """With an option of the user's, so that it is run as it is."""
    return AerSampler(options={"backend_options": {"method": "statevector"}}, **options)


class Opaque(BaseSamplerV2):
    """Hides what runs its PUBs."""

    def __init__(self, run):
        self._run = run

    def run(self, pubs, *, shots=None):
        return self._run(pubs, shots=shots)


class Wrapper(BaseSamplerV2):
    """Holds another sampler, and keeps the PUBs of every job."""

    def __init__(self, inner):
        self.inner, self.jobs = inner, []

    def run(self, pubs, *, shots=None):
        self.jobs.append(pubs)
        return self.inner.run(pubs, shots=shots)
