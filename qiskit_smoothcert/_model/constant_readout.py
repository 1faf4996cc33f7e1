"""Finds a readout that does not depend on what it is to classify, whose certificates are empty.

`build_model` asks what holds for any X. Without features, the rest depends on whether X holds
states, so the reader of inputs asks again. Only what is proved is reported.
"""

from collections.abc import Sequence
from weakref import WeakKeyDictionary

from qiskit import QuantumCircuit
from qiskit.circuit import Parameter

from .._circuits.wires import original_qubits
from .._notes import Note, has_note
from .inert import reaching_readout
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

_found: WeakKeyDictionary[Model, dict[bool, list[Note]]] = WeakKeyDictionary()


def for_any_input(
    flat: QuantumCircuit,
    features: Sequence[Parameter],
    weights: Sequence[Parameter],
    readout: Readout,
) -> list[Note]:
    """Noise sites do not count here, since an error is neither an input nor a weight."""
    parameters, qubits = reaching_readout(flat, readout, starts_in_zero=bool(features))
    by_states = not features and not qubits.isdisjoint(original_qubits(flat)[0])
    if by_states or not (features or weights) or not parameters.isdisjoint(features):
        return []
    if parameters.isdisjoint(weights):
        return [_NOTHING]
    return [_NO_INPUT] if features else []


def for_call(model: Model, *, has_states: bool) -> list[Note]:
    """For a model without features. If its weights are all bound, the sites stand in for them."""
    found = _found.setdefault(model, {})
    if has_states not in found:
        parameters, qubits = reaching_readout(model.template, model.readout, not has_states)
        if has_states:
            found[True] = [_NO_INPUT] if qubits.isdisjoint(model.input_qubits) else []
        else:
            constant = parameters.isdisjoint(model.weights or model.columns)
            found[False] = [_FROM_ZEROS] if constant else []
    return [] if has_note(model.notes, _NOTHING) else found[has_states]
