"""Batches for the engine, and their scores by Qiskit's `Statevector`."""

from dataclasses import replace

import numpy as np
from qiskit import QuantumCircuit
from qiskit.quantum_info import Statevector

from qiskit_smoothcert._engines.base import Batch
from qiskit_smoothcert._engines.simulator import StatevectorEngine
from qiskit_smoothcert._model.building import build_model
from qiskit_smoothcert._model.inputs import InputState
from qiskit_smoothcert._model.readout import ObservableReadout


def model_of(circuit, noise_on="parameters", **readout):
    return replace(build_model(circuit, **readout), noise_on=noise_on)


def batch_of(model, repeats=(3,), *, states=None, varying=None, sigma=0.3, theta=None, seed=0):
    rng = np.random.default_rng(seed)
    features = rng.uniform(0.2, 3, (len(repeats), len(model.features)))
    theta = rng.uniform(-3, 3, len(model.weights)) if theta is None else theta
    varying = model.site_columns if varying is None else np.array(varying, dtype=np.int64)
    offsets = sigma * rng.standard_normal((sum(repeats), len(varying)))
    states = states and tuple(InputState(state) for state in states)
    values = model.values(features, theta)
    return Batch(values, states, np.array(repeats), varying, offsets, 0, "test")


def without_noise(batch, rows=None):
    """The same rows, each as an input of its own."""
    rows = batch.rows() if rows is None else rows
    owners = np.repeat(np.arange(len(batch.repeats)), batch.repeats)
    return replace(
        batch,
        values=rows,
        states=batch.states and tuple(batch.states[owner] for owner in owners),
        repeats=np.ones(len(rows), dtype=int),
        varying=np.empty(0, dtype=int),
        offsets=np.empty((len(rows), 0)),
    )


def true_scores(model, batch):
    template = model.template
    gates, qubit_of = QuantumCircuit(template.num_qubits), {}
    for step in template.data:
        qubits = [template.find_bit(qubit).index for qubit in step.qubits]
        if step.name == "measure":
            qubit_of[template.find_bit(step.clbits[0]).index] = qubits[0]
        else:
            gates.append(step.operation, qubits)
    owners = np.repeat(np.arange(len(batch.repeats)), batch.repeats)
    scores = []
    for owner, row in zip(owners, batch.rows(), strict=True):
        start = np.zeros(2**gates.num_qubits, dtype=complex)
        given = batch.states[owner].amplitudes if batch.states else [1]
        for index, amplitude in enumerate(given):
            start[sum((index >> i & 1) << q for i, q in enumerate(model.input_qubits))] = amplitude
        bound = gates.assign_parameters({p: row[model.column_of[p]] for p in gates.parameters})
        scores.append(_read(Statevector(start).evolve(bound), model.readout, qubit_of))
    return np.array(scores)


def assert_matches_statevector(model, batch):
    """In single precision, within its own error bound; and in double, to rounding."""
    engine, expected = StatevectorEngine(model), true_scores(model, batch)
    bound = engine.lowered(batch.varying, has_states=batch.states is not None).fastest.error
    scale = model.readout.scale
    single, double = engine.score(batch).values, engine.score(without_noise(batch)).values
    np.testing.assert_allclose(single, expected, rtol=0, atol=min(bound, 1e-5) * scale)
    np.testing.assert_allclose(double, expected, rtol=0, atol=1e-12 * scale)


def _read(state, readout, qubit_of):
    if isinstance(readout, ObservableReadout):
        return [state.expectation_value(operator).real for operator in readout.operators]
    indices = np.arange(len(state))
    bits = np.stack([indices >> qubit_of[clbit] & 1 for clbit in readout.clbits], axis=-1)
    classes, probabilities = readout.classes_of(bits), state.probabilities()
    return [probabilities[classes == label].sum() for label in range(readout.num_classes)]
