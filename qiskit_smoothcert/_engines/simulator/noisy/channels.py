"""Aer's errors as transfer matrices. No channel is derived here.

`operations` asks for the errors of each gate. One is built when it is first needed and then kept,
since the model of a whole device takes seconds to build. Errors must attach as they do in Aer.
"""

import warnings
from functools import cache
from typing import Any

import numpy as np
from qiskit import QuantumCircuit
from qiskit.circuit import Instruction
from qiskit.quantum_info import PTM
from qiskit.transpiler import Target

from ...._internals.aer import delay_passes, gate_error, readout_errors
from ...._numbers import Amplitudes, Floats
from ...samplers.aer import Calibration
from ..statevector.light_cone import UnsupportedError

PAULIS = np.array([[[1, 0], [0, 1]], [[0, 1], [1, 0]], [[0, -1j], [1j, 0]], [[1, 0], [0, -1]]])
"""I, X, Y and Z. A Pauli string's index has one such digit for each qubit, the first lowest."""

WIDEST_GATE = 3


@cache
def pauli_strings(num_qubits: int) -> Amplitudes:
    """The matrices of all Pauli strings, in the order of their indices."""
    return PAULIS if num_qubits == 1 else np.kron(PAULIS, pauli_strings(num_qubits - 1))


def transfer_matrix(unitary: Amplitudes) -> Floats:
    """What a gate does to the expectations of the Pauli strings."""
    strings = pauli_strings(len(unitary).bit_length() - 1)
    images = (unitary @ strings @ unitary.conj().T).reshape(len(strings), -1)
    matrix: Floats = (strings.reshape(len(strings), -1).conj() @ images.T).real / len(unitary)
    return matrix


def channel_matrix(channel: Any) -> Floats:
    """The transfer matrix of an Aer error, or of an instruction that is a channel."""
    if channel.num_qubits > WIDEST_GATE:
        raise UnsupportedError(f"the noise has a channel on {channel.num_qubits} qubits")
    if hasattr(channel, "to_quantumchannel"):
        channel = channel.to_quantumchannel()
    return np.ascontiguousarray(PTM(channel).data.real)


class Channels:
    """The errors of a ``NoiseModel``, or of the one that Aer would build from a ``Target``."""

    def __init__(self, source: Any) -> None:
        self._source = source
        self._errors: dict[tuple[str, tuple[int, ...]], Floats | None] = {}

    def error(self, key: str, qubits: tuple[int, ...]) -> Floats | None:
        """The error of the instruction with this label or, if it has none, this name."""
        if (key, qubits) not in self._errors:
            error = gate_error(self._model(key, qubits), key, qubits)
            if error is not None and error.num_qubits != len(qubits):
                raise UnsupportedError(f"the error of {key!r} is not as wide as that gate")
            self._errors[key, qubits] = None if error is None else channel_matrix(error)
        return self._errors[key, qubits]

    def relaxation(self, delay: Instruction, qubit: int) -> list[Floats]:
        """What a device's model does to a qubit during a delay."""
        if (passes := delay_passes(self._model("delay", (qubit,)))) is None:
            return []
        if delay.is_parameterized():
            raise UnsupportedError("the length of a delay is a parameter")
        alone = QuantumCircuit(qubit + 1)
        alone.append(delay, [qubit])
        return [channel_matrix(s.operation) for s in passes.run(alone).data if s.name != "delay"]

    def measured_sign(self, qubit: int) -> Floats:
        """The mean of -1 to the power of the bit that is read, as weights on I, X, Y and Z."""
        chances = np.eye(2)
        for error in readout_errors(self._model("measure", (qubit,)), qubit):
            if error.number_of_qubits > 1:
                raise UnsupportedError("the noise model has a readout error on several qubits")
            chances = error.probabilities
        zero, one = chances[:, 0] - chances[:, 1]
        weights: Floats = np.array([zero + one, 0, 0, zero - one]) / 2
        # The error of a measurement comes before it.
        return weights if (before := self.error("measure", (qubit,))) is None else weights @ before

    def _model(self, name: str, qubits: tuple[int, ...]) -> Any:
        """A noise model that has at least the errors of one instruction."""
        from qiskit_aer.noise import NoiseModel

        if not isinstance(whole := self._source, Target):
            return whole
        part = Target(
            num_qubits=whole.num_qubits, dt=whole.dt, qubit_properties=whole.qubit_properties
        )
        if name in whole and qubits in whole[name]:
            operation = whole.operation_from_name(name)
            part.add_instruction(operation, {qubits: whole[name][qubits]}, name=name)
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", ".*has no QubitProperties")
            return NoiseModel.from_backend(Calibration("part", part))
