"""Reads X in every ordinary form: rows of features, quantum states, or nothing.

What `read_inputs` returns is checked, and shares no memory with the user's arrays. A density matrix
is never taken for a batch of state vectors, since its rows cannot all have norm 1.
"""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import chain
from typing import Any

import numpy as np
from qiskit import QuantumCircuit
from qiskit.circuit import Operation
from qiskit.circuit.library import Initialize, StatePreparation
from qiskit.exceptions import QiskitError
from qiskit.quantum_info import DensityMatrix, Statevector
from qiskit.quantum_info.operators.base_operator import BaseOperator

from .._circuits.definitions import approximations, composite_names
from .._circuits.fingerprint import describe_circuit, digest
from .._circuits.flatten import flattened
from .._circuits.state_preparation import checked_definition
from .._circuits.wires import walk
from .._circuits.zero_state import ASSUMES_ZEROS, STATES_REFUSED
from .._notes import Note, announce, has_note
from .._numbers import Amplitudes, Floats, Ints, real_array
from . import constant_readout
from .model import Model

_TOLERANCE = 1e-5


def listed_states(X: Any, dimension: int) -> tuple[list[Any], tuple[int, ...]]:
    """The unchecked states in X as a flat list, and the shape that they came in."""
    if isinstance(X, Statevector | DensityMatrix | QuantumCircuit):
        return [X], ()
    members = _plain(X)
    if isinstance(members, str) or not np.iterable(members):
        raise TypeError(
            f"X must hold Statevectors or preparation circuits, got {type(X).__name__}; "
            "for rows of features, pass input_params= to the classifier"
        )
    if len(members) and np.isscalar(_plain(next(iter(members)))):  # type: ignore[arg-type]
        return [members], ()
    parts = [listed_states(member, dimension) for member in members]
    if len({shape for _, shape in parts}) > 1:
        raise ValueError("X nests its states unevenly; pass a flat list of states")
    states = [state for found, _ in parts for state in found]
    shape = (len(parts), *(parts[0][1] if parts else ()))
    if shape == (dimension,) and _are_rows_of_density_matrix(states):
        return [DensityMatrix(np.array(states, complex))], ()
    return states, shape


def _plain(item: Any) -> Any:
    """A tensor of any package as NumPy's array or scalar. An operator is no array of states."""
    is_array = hasattr(item, "__array__") and not isinstance(
        item, Statevector | DensityMatrix | BaseOperator | Operation
    )
    return np.asarray(item)[()] if is_array else item


def _are_rows_of_density_matrix(rows: list[Any]) -> bool:
    if any(isinstance(row, Statevector | DensityMatrix | QuantumCircuit) for row in rows):
        return False
    try:
        matrix = np.array(rows, complex)
    except (TypeError, ValueError):
        return False
    return bool(
        matrix.shape == (len(rows), len(rows))
        and not np.allclose(np.linalg.norm(matrix, axis=1), 1, rtol=0, atol=_TOLERANCE)
        and np.allclose(matrix, matrix.conj().T, atol=_TOLERANCE)
        and 0 < np.linalg.norm(matrix) < matrix.trace().real * (1 + _TOLERANCE)
    )


def checked_amplitudes(state: Any, name: str, num_qubits: int) -> Statevector:
    """A copy of one of the `listed_states` that is not a circuit."""
    if isinstance(state, DensityMatrix):
        state = _pure_state(state.data, name)
    try:
        amplitudes = np.array(state.data if isinstance(state, Statevector) else state, complex)
    except (TypeError, ValueError):
        raise TypeError(f"{name} is not a state; pass a Statevector or a circuit") from None
    if amplitudes.shape != (2**num_qubits,):
        raise ValueError(
            f"{name} has {amplitudes.size} amplitudes but the circuit's {num_qubits} qubits need "
            f"2**{num_qubits}; for rows of features, pass input_params= to the classifier"
        )
    norm = float(np.linalg.norm(amplitudes))
    if not abs(norm - 1) < _TOLERANCE:
        raise ValueError(
            f"{name} has norm {norm:.6g} but a state must be normalized; divide it by its norm "
            "or, for rows of features, pass input_params= to the classifier"
        )
    return Statevector(amplitudes / norm)


def _pure_state(density: Amplitudes, name: str) -> Amplitudes:
    if not abs((trace := density.trace()) - 1) < _TOLERANCE:
        raise ValueError(
            f"{name} is a density matrix of trace {trace.real:.6g}; divide it by its trace or, if "
            "its rows are state vectors, each of them by its norm"
        )
    pivot = np.argmax(density.diagonal().real)
    amplitudes: Amplitudes = density[:, pivot] / np.sqrt(density[pivot, pivot].real)
    if not np.linalg.norm(density - np.outer(amplitudes, amplitudes.conj())) < _TOLERANCE:
        raise ValueError(
            f"{name} is the density matrix of a mixed state, with purity "
            f"{np.linalg.norm(density) ** 2:.6g}, but an input must be pure; add idle qubits to "
            "the circuit, leave them unmeasured, and pass a purification"
        )
    return amplitudes


_QUICK_QUBITS = 12
_UNGUESSABLE_NUMBERS = 32
_SHORT_HASH_DIGITS = 2  # They still tell 255 of 256 other inputs apart.


@dataclass(frozen=True, eq=False)
class InputState:
    """A pure state on the model's `input_qubits`, as the user gave it."""

    given: Statevector | QuantumCircuit
    """Normalized amplitudes, or a flattened preparation circuit with no clbits."""
    notes: tuple[Note, ...] = ()
    composites: frozenset[str] = frozenset()
    """The names and labels of the gates that flattening has expanded."""

    @cached_property
    def amplitudes(self) -> Amplitudes:
        given = self.given if isinstance(self.given, Statevector) else _prepared(self.given)
        return np.ascontiguousarray(given.data, dtype=np.complex128)

    @cached_property
    def stream_hash(self) -> bytes:
        """A hash that keys the state's draws. Neither rounding nor a global phase changes it.

        Nor does the form in which the state was given, as long as it is quick to simulate.
        """
        with suppress(QiskitError):
            if isinstance(self.given, Statevector) or self.given.num_qubits <= _QUICK_QUBITS:
                sizes = np.abs(self.amplitudes)
                pivot = self.amplitudes[np.argmax(sizes > 0.7 * sizes.max())]
                return digest([np.round(self.amplitudes * abs(pivot) / pivot, 8) + 0j]).encode()
        return digest(self.describe()).encode()

    def describe(self) -> Iterator[object]:
        if isinstance(self.given, QuantumCircuit):
            yield from describe_circuit(self.given, {})
        else:
            # Rounded, so that states computed again on another machine still match.
            yield np.round(self.amplitudes, 8) + 0j


def _prepared(preparation: QuantumCircuit) -> Statevector:
    """Sets given amplitudes directly, as Qiskit's gates for them can silently give others."""
    state, used = Statevector.from_int(0, 2**preparation.num_qubits), set[int]()
    for step, qubits, _ in walk(preparation):
        sets_state = step.name in ("state_preparation", "initialize") and used.isdisjoint(qubits)
        if sets_state and len(step.params) == 2 ** len(qubits):
            index = np.arange(state.dim)
            inside = sum((index >> qubit & 1) << bit for bit, qubit in enumerate(qubits))
            outside = index & ~sum(1 << qubit for qubit in qubits)
            state = Statevector(state.data[outside] * np.array(step.params, complex)[inside])
        elif isinstance(step.operation, StatePreparation):
            state = state.evolve(checked_definition(step.operation), qubits)
        else:
            state = state.evolve(step.operation, qubits)
        used.update(qubits)
    return state


@dataclass(frozen=True, eq=False)
class Inputs:
    """A flat list of inputs, copied from the user's, and the shape that they came in."""

    features: Floats
    """One row for each input; no columns if the model has no features."""
    states: tuple[InputState, ...] | None
    """None if every input starts from the all-zero state."""
    shape: tuple[int, ...]
    shared_notes: tuple[Note, ...] = ()
    """The notes that are about all inputs together."""

    def __len__(self) -> int:
        return len(self.features)

    @property
    def notes(self) -> tuple[Note, ...]:
        """How the states that run differ from the ones written, for certificates to repeat."""
        of_states = (note for state in self.states or () for note in state.notes)
        return tuple(dict.fromkeys(chain(self.shared_notes, of_states)))

    @property
    def fingerprint(self) -> str:
        """A hash for results to show. That of a few numbers is too short to search for them."""
        states = chain.from_iterable(state.describe() for state in self.states or ())
        whole = digest(chain([len(self), self.features + 0.0], states))
        is_guessable = 0 < len(np.unique(self.features)) < _UNGUESSABLE_NUMBERS
        return whole[:_SHORT_HASH_DIGITS] if is_guessable else whole

    def take(self, indices: Sequence[int] | Ints) -> "Inputs":
        states = None if self.states is None else tuple(self.states[i] for i in indices)
        features = self.features[np.asarray(indices, dtype=int)]
        return replace(self, features=features, states=states, shape=(len(indices),))


def read_inputs(X: Any, model: Model) -> Inputs:
    """Check X against the model."""
    if isinstance(X, Iterator):
        X = list(X)
    if model.features:
        inputs = _read_features(X, [parameter.name for parameter in model.features])
    elif X is None:
        inputs = Inputs(np.empty((1, 0)), None, (1,))
    elif has_note(model.notes, ASSUMES_ZEROS):
        raise ValueError(STATES_REFUSED)
    else:
        given = _unit_rows(X) if model.encodes_amplitudes else X
        inputs = _read_states(given, len(model.input_qubits))
    if not len(inputs):
        raise ValueError("X is empty; pass at least one input")
    if model.features:
        return inputs
    notes = constant_readout.for_call(model, has_states=X is not None)
    return replace(inputs, shared_notes=announce(notes))


def column_names(X: Any) -> list[str]:
    """The names of a data frame's columns, or of a series' entries, if they are all text."""
    names = getattr(X, "columns", X.index if hasattr(X, "iloc") else ())
    return list(names) if all(isinstance(name, str) for name in names) else []


def in_column_order(X: Any, names: Sequence[str]) -> Any:
    """X with its columns in this order, if these are exactly their names."""
    found = column_names(X)
    distinct = found and len(set(found)) == len(found)
    return X[list(names)] if distinct and sorted(found) == sorted(names) else X


def fitted_columns(X: Any, model: Model, known: Sequence[str]) -> list[str]:
    """The column names that a fit on X is to remember, in the `known` order if they are those."""
    has_columns = hasattr(X, "columns") and model.features
    return column_names(in_column_order(X, known)) if has_columns else []


def matched_to(columns: Sequence[str], X: Any, model: Model) -> Any:
    """X in the order of the `columns` that were fitted; other names would be misread."""
    # With one feature, a series is a column, and its names are those of the rows.
    found = column_names(X) if hasattr(X, "columns") or len(columns) > 1 else []
    accepted = sorted(columns), sorted(parameter.name for parameter in model.features)
    if columns and found and sorted(found) not in accepted:
        raise ValueError(
            f"X has the columns {found!r:.200}, but the classifier was fitted on "
            f"{list(columns)!r:.200}; select or rename them, or pass X.to_numpy() to go by position"
        )
    return in_column_order(X, columns)


def _first(X: Any) -> Any:
    return X[0] if isinstance(X, list | tuple) and X else X


def _unit_rows(X: Any) -> Any:
    """Rows of features as amplitudes. States are left as they are."""
    if isinstance(_first(X), Statevector | DensityMatrix | QuantumCircuit):
        return X
    rows = np.atleast_1d(real_array("X", X))
    norms = np.hypot.reduce(rows, axis=-1, keepdims=True, initial=0.0)
    if rows.size and not norms.all():
        raise ValueError(
            f"input {norms.argmin()} is all zeros, which no amplitude encoding can normalize; "
            "remove it, or add a constant feature"
        )
    return rows / norms


def _read_features(X: Any, names: list[str]) -> Inputs:
    width, first = len(names), _first(X)
    if first is None or isinstance(first, Statevector | DensityMatrix | QuantumCircuit):
        raise TypeError(
            f"X must be rows of {width} features, one for each of input_params, got "
            f"{type(first).__name__}; states are inputs only when there are no input_params"
        )
    features = real_array("X", in_column_order(X, names))
    if width == 1 and features.ndim < 2 and features.shape != (1,):
        features = features.reshape(-1, 1)
    if features.size and features.shape[-1:] != (width,):
        raise ValueError(
            f"X has shape {features.shape} but there are {width} input_params; pass rows with "
            f"one column for each of them, shape (inputs, {width})"
        )
    return Inputs(features.reshape(-1, width), None, features.shape[:-1])


def _read_states(X: Any, num_qubits: int) -> Inputs:
    given, shape = listed_states(X, 2**num_qubits)
    states = []
    for index, state in enumerate(given):
        if isinstance(state, QuantumCircuit):
            preparation = _checked_preparation(state, f"input {index}", num_qubits)
            notes = tuple(approximations(state, "an input's preparation"))
            states.append(InputState(preparation, notes, composite_names(state)))
        else:
            states.append(InputState(checked_amplitudes(state, f"input {index}", num_qubits)))
    announce(note for state in states for note in state.notes)
    return Inputs(np.empty((len(states), 0)), tuple(states), shape or (1,))


def _checked_preparation(circuit: QuantumCircuit, name: str, num_qubits: int) -> QuantumCircuit:
    if circuit.num_qubits != num_qubits or circuit.layout is not None:
        raise ValueError(
            f"{name} must be an untranspiled circuit on {num_qubits} qubits, got one on "
            f"{circuit.num_qubits}; prepare the state on the classifier's original qubits"
        )
    if circuit.num_parameters:
        raise ValueError(f"{name} has unbound parameters; bind them with assign_parameters")
    preparation = QuantumCircuit(num_qubits)
    used: set[int] = set()
    for step, qubits, clbits in walk(flattened(circuit)):
        resets = step.name == "reset" or isinstance(step.operation, Initialize)
        if clbits or step.is_control_flow() or (resets and used.intersection(qubits)):
            raise ValueError(
                f"{name} has a {step.name}, so it need not prepare one pure state; remove it, "
                "for example with remove_final_measurements()"
            )
        if step.is_standard_gate():
            real_array(f"the angles of {name}", step.params)
        if step.name not in ("barrier", "reset"):
            preparation.append(step.operation, qubits)
            used.update(qubits)
    return preparation
