"""Finds a readout that does not depend on what it is to classify, whose certificates are empty.

`build_model` asks what holds for any X. Without features, the rest depends on whether X holds
states, so the reader of inputs asks again. Only what is proved is reported.
"""

from collections.abc import Sequence

from qiskit import QuantumCircuit
from qiskit.circuit import Parameter

from .._circuits.wires import original_qubits
from .._notes import Note, has_note
from .inert import find_influences
from .model import Model
from .readout import Readout

_REMEDY = (
    "check that the measurements or observables are on the qubits that the circuit works on; "
    "after transpiling, observable.apply_layout(circuit.layout) puts them there"
)
_NOTHING = Note(
    "fixed-answer", "No input or weight can affect the readout, so the answer is fixed.", _REMEDY
)
_NO_INPUT = Note(
    "ignores-inputs", "No input can affect the readout, so all inputs get the same answer.", _REMEDY
)
_FROM_ZEROS = Note(
    "fixed-from-zeros",
    "From the all-zero state, no weight can affect the readout, so the answer is fixed.",
    _REMEDY,
)


def for_any_input(
    flat: QuantumCircuit,
    features: Sequence[Parameter],
    weights: Sequence[Parameter],
    readout: Readout,
) -> list[Note]:
    """Noise sites do not count here, since an error is neither an input nor a weight."""
    if not features and not weights:
        return []
    parameters, qubits = find_influences(flat, readout, starts_in_zero=bool(features))
    if not parameters.isdisjoint(features):
        return []
    if not features and not qubits.isdisjoint(original_qubits(flat)[0]):
        return []  # An input state can affect it.
    if parameters.isdisjoint(weights):
        return [_NOTHING]
    return [_NO_INPUT] if features else []


def for_call(model: Model, *, has_states: bool) -> list[Note]:
    """For a model without features. If its weights are all bound, the sites stand in for them."""
    if has_note(model.notes, _NOTHING) or not model.columns:
        return []
    parameters, qubits = model.influences(starts_in_zero=not has_states)
    if has_states:
        return [_NO_INPUT] if qubits.isdisjoint(model.input_qubits) else []
    return [_FROM_ZEROS] if parameters.isdisjoint(model.weights or model.columns) else []
