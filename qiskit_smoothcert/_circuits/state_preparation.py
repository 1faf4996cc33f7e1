"""Builds gates that prepare given amplitudes, and recognizes a circuit's amplitude encoding.

Qiskit's ``StatePreparation`` is the shortest, but silently prepares another state when amplitudes
differ by many orders of magnitude, as those of ground states can. So it is used only if checked.
"""

from collections.abc import Sequence
from contextlib import suppress

import numpy as np
from qiskit import QuantumCircuit, transpile
from qiskit.circuit import CircuitInstruction, Instruction, Parameter
from qiskit.circuit.library import Initialize, StatePreparation, UCRYGate, UCRZGate
from qiskit.exceptions import QiskitError
from qiskit.quantum_info import Statevector

from .._internals.qiskit import is_inverse
from .._numbers import Amplitudes

MAX_QUBITS = 14  # A state takes about 2**qubits two-qubit gates.
MAX_CHECKED_QUBITS = 8  # For more, it takes too long to build and simulate Qiskit's gates.

RAW_FEATURES = "ParameterizedInitialize"
"""The name of qiskit-machine-learning's ``raw_feature_vector``, which has no gates until bound."""


def elementary(circuit: QuantumCircuit) -> QuantumCircuit:
    """The circuit in u and cx gates, whatever state it starts in."""
    return transpile(
        circuit, basis_gates=["u", "cx", "reset"], optimization_level=0, qubits_initially_zero=False
    )


def synthesized(state: Statevector, given: StatePreparation | None = None) -> QuantumCircuit:
    """A circuit of u and cx gates that takes the all-zero state to this one.

    The `given` gate's own are kept if they are right, since its qubits may not be in 0, and what
    it does then depends on the last bit of its amplitudes.
    """
    if state.num_qubits > MAX_QUBITS:
        raise ValueError(
            f"preparing a Statevector of {state.num_qubits} qubits takes about "
            f"2**{state.num_qubits} two-qubit gates, and the limit is {MAX_QUBITS} qubits; pass "
            "circuits that prepare the states as X"
        )
    if given is not None or state.num_qubits <= MAX_CHECKED_QUBITS:
        circuit = QuantumCircuit(state.num_qubits)
        with suppress(QiskitError, ValueError):
            circuit.append(given or StatePreparation(state, normalize=True), circuit.qubits)
            circuit = elementary(circuit)
            if abs(Statevector(circuit).inner(state)) > np.linalg.norm(state.data) - 1e-12:
                return circuit
    return elementary(_by_multiplexed_rotations(state.data))


def _by_multiplexed_rotations(amplitudes: Amplitudes) -> QuantumCircuit:
    """Splits off one qubit at a time, with arctangents only, which nothing can upset."""
    width = len(amplitudes).bit_length() - 1
    circuit = QuantumCircuit(width)
    real = not amplitudes.imag.any()
    sizes = amplitudes.real if real else np.abs(amplitudes)
    phases = np.angle(amplitudes)
    for qubit in range(width):
        layer = QuantumCircuit(width)
        layer.append(UCRYGate(list(2 * np.arctan2(sizes[1::2], sizes[::2]))), range(qubit, width))
        if not real:
            layer.append(UCRZGate(list(phases[1::2] - phases[::2])), range(qubit, width))
        circuit.compose(layer, front=True, inplace=True)
        sizes, phases = np.hypot(sizes[::2], sizes[1::2]), (phases[::2] + phases[1::2]) / 2
    return circuit


def checked_definition(operation: Initialize | StatePreparation) -> QuantumCircuit:
    """The operation as resets and gates that do give its amplitudes."""
    circuit = QuantumCircuit(operation.num_qubits)
    if len(operation.params) != 2**circuit.num_qubits:  # A label or an integer: a product state.
        circuit.append(operation, circuit.qubits)
        return elementary(circuit)
    state = Statevector(np.array(operation.params, dtype=complex))
    if isinstance(operation, Initialize):
        circuit.reset(circuit.qubits)
        return circuit.compose(synthesized(state))
    if is_inverse(operation):
        return synthesized(state, operation.inverse()).inverse()
    return synthesized(state, operation)


def check_own_definition(operation: StatePreparation) -> None:
    """Refuse a gate whose own definition, which a control or an annotation takes, is wrong."""
    if len(operation.params) != 2**operation.num_qubits:
        return
    forward = operation.inverse() if is_inverse(operation) else operation
    error = np.inf
    with suppress(QiskitError, ValueError):
        prepared = Statevector(elementary(forward.definition)).data
        error = float(np.linalg.norm(prepared - np.array(operation.params, dtype=complex)))
    if not error < 1e-5:
        raise ValueError(
            "a StatePreparation under a control or an annotation runs as Qiskit's gates for it, "
            f"and for these amplitudes they miss the state by a distance of {error:.2g}; for "
            "amplitudes a, use "
            "UnitaryGate(numpy.column_stack([a, scipy.linalg.null_space([a.conj()])])) in its place"
        )


def without_amplitude_encoding(
    circuit: QuantumCircuit, features: Sequence[Parameter]
) -> QuantumCircuit | None:
    """The rest of the circuit, if it begins by making the features its amplitudes.

    A row of X is then the input state, so the rest must not depend on the features.
    """
    instructions = (instruction for instruction in circuit.data if instruction.name != "barrier")
    first = next(instructions, None)
    if first is None or list(first.qubits) != circuit.qubits or not _encodes(first, features):
        return None
    rest = circuit.copy_empty_like()
    for instruction in instructions:
        rest.append(instruction)
    return rest if set(features).isdisjoint(rest.parameters) else None


def _encodes(instruction: CircuitInstruction, features: Sequence[Parameter]) -> bool:
    if instruction.name == RAW_FEATURES:
        return list(instruction.params) == list(features)
    # ``append`` wraps the encoding in a plain instruction.
    inner = (
        instruction.operation.definition
        if features and type(instruction.operation) is Instruction
        else None
    )
    if inner is None or len(inner) != 1:
        return False
    return without_amplitude_encoding(inner, features) is not None
