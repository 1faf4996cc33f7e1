"""Recognizes qiskit-machine-learning's ``raw_feature_vector``, which has no gates until bound.

`build_model` takes it off the front of a circuit, and a row of X is then the input state. The rest
must not depend on the features.
"""

from collections.abc import Sequence

from qiskit import QuantumCircuit
from qiskit.circuit import CircuitInstruction, Instruction, Parameter

RAW_FEATURES = "ParameterizedInitialize"


def without_amplitude_encoding(
    circuit: QuantumCircuit, features: Sequence[Parameter]
) -> QuantumCircuit | None:
    """The rest of the circuit, if it begins by making the features its amplitudes."""
    steps = (step for step in circuit.data if step.name != "barrier")
    first = next(steps, None)
    if first is None or list(first.qubits) != circuit.qubits or not _encodes(first, features):
        return None
    rest = circuit.copy_empty_like()
    for step in steps:
        rest.append(step)
    return rest if set(features).isdisjoint(rest.parameters) else None


def _encodes(step: CircuitInstruction, features: Sequence[Parameter]) -> bool:
    if step.name == RAW_FEATURES:
        return list(step.params) == list(features)
    # ``append`` wraps the encoding in a plain instruction.
    inner = step.operation.definition if features and type(step.operation) is Instruction else None
    if inner is None or len(inner) != 1:
        return False
    return without_amplitude_encoding(inner, features) is not None
