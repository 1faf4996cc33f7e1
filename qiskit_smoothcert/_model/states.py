"""Finds the quantum states in X, whatever holds them, and turns each into amplitudes.

`read_inputs` calls it. A density matrix must never be read as a batch of state vectors, or the
reverse. They cannot be confused: the rows of a density matrix cannot all have norm 1.
"""

from typing import Any

import numpy as np
from qiskit import QuantumCircuit
from qiskit.circuit import Operation
from qiskit.quantum_info import DensityMatrix, Statevector
from qiskit.quantum_info.operators.base_operator import BaseOperator

from .._arrays import Amplitudes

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
