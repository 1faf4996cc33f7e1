"""What Aer's density-matrix method gives for the very circuits that a sampler would be sent."""

import numpy as np
from qiskit.quantum_info import DensityMatrix
from qiskit_aer import AerSimulator
from qiskit_aer.noise import NoiseModel

from qiskit_smoothcert._engines.base import Batch
from qiskit_smoothcert._engines.device.packing import pack
from qiskit_smoothcert._engines.samplers.aer import Calibration
from qiskit_smoothcert._model.inputs import InputState


def random_batch(clf, rng, states=None, repeats=1):
    """Draws about random features and weights, with the sites moved a little."""
    model = clf._model
    inputs = 1 if states is None else len(states)
    features = rng.uniform(-3, 3, (inputs, len(model.features)))
    values = model.values(features, rng.uniform(-3, 3, len(model.weights)))
    offsets = rng.normal(0, 0.05, (inputs * repeats, len(model.sites)))
    given = states and tuple(map(InputState, states))
    return Batch(values, given, np.full(inputs, repeats), model.site_columns, offsets, 0, "test")


def outcome_law(circuit, noise):
    """The chance of each outcome, with the errors of measuring."""
    index = lambda bit: circuit.find_bit(bit).index  # noqa: E731
    read = {index(s.clbits[0]): index(s.qubits[0]) for s in circuit.data if s.name == "measure"}
    bare, done = circuit.copy_empty_like(), set()
    for step in circuit.data:
        if step.name == "measure":
            done.add(step.qubits[0])
        elif step.name == "initialize":  # The method lacks it, so a unitary takes its place.
            bare.unitary(np.linalg.qr(np.array([step.params]).T, "complete").Q, step.qubits)
        elif step.name != "barrier" and done.isdisjoint(step.qubits):
            bare.append(step)
    clbits = sorted(read)
    bare.save_density_matrix([read[clbit] for clbit in clbits])
    simulator = AerSimulator(method="density_matrix", noise_model=noise)
    state = DensityMatrix(simulator.run(bare, shots=1).result().data()["density_matrix"])
    confusion = np.ones((1, 1))
    for place, qubit in enumerate(read[clbit] for clbit in clbits):
        if (error := noise._default_quantum_errors.get("measure")) is not None:
            state = state.evolve(error.to_quantumchannel(), [place])
        error = noise._local_readout_errors.get((qubit,), noise._default_readout_error)
        confusion = np.kron(np.eye(2) if error is None else error.probabilities, confusion)
    return state.probabilities() @ confusion


def on_aer(clf, batch, noise=None):
    """Each row's exact scores; without `noise`, under Aer's model of the classifier's device."""
    compiled, readout = clf._runner.engine.compiled, clf._model.readout
    scores = np.zeros((batch.repeats.sum(), readout.num_classes))
    for (bindable, rows, measurement, *_), table in zip(*pack(compiled, batch), strict=True):
        circuit, model = bindable.circuit, noise
        if model is None:
            gates = (step for step in circuit.data if step.name != "barrier")
            used = {circuit.find_bit(qubit).index for step in gates for qubit in step.qubits}
            model = NoiseModel.from_backend(Calibration("part", compiled.adapter.device.part(used)))
        for row, values in zip(rows, bindable.values(table), strict=True):
            law = outcome_law(circuit.assign_parameters(values), model)
            if hasattr(readout, "table"):
                scores[row] = law @ (readout.table[:, None] == np.arange(readout.num_classes))
            else:
                bits = np.arange(len(law))[:, None] >> np.arange(len(measurement.letters)) & 1
                scores[row] += (
                    law @ (-1.0) ** (bits @ measurement.supports) @ measurement.coefficients
                )
    return scores
