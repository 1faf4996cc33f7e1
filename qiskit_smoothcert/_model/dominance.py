"""Finds the observables whose expectation can never be the largest alone, in any state.

`ObservableReadout.unreachable` calls it. An observable is named only with a proof: a rival, or a
mixture of rivals, minus it has no negative eigenvalue. In doubt, it counts as able to win.
"""

from collections.abc import Sequence

import numpy as np
from qiskit.quantum_info import PauliList, SparsePauliOp
from scipy.optimize import nnls

from .._arrays import Bools, Floats

_TOLERANCE = 1e-10
_MOST_MIXED = 64
_MOST_DENSE_QUBITS = 10
_MOST_DIAGONAL_QUBITS = 20
_MOST_OPERATIONS = 2**28


def dominated(operators: Sequence[SparsePauliOp]) -> list[int]:
    strings, table = _coefficients(operators)
    traces, rest = table[:, 0], table[:, 1:]
    overlaps, found = rest @ rest.T, []
    for index, own in enumerate(table):
        others = np.arange(len(table)) != index
        # Then it wins in the maximally mixed state, tilted a little toward its own terms.
        ahead = overlaps[index, index] - overlaps[index, others] > _TOLERANCE
        if ahead.all() and traces[index] > traces.max() - _TOLERANCE:
            continue
        rivals = list(table[others & (traces > traces[index] - _TOLERANCE)])
        if 2 < len(table) <= _MOST_MIXED:
            # The mixture that is nearest in all terms but the identity; its weights add up to 1.
            shares, _ = nnls(np.vstack([rest[others].T, np.ones(len(table) - 1)]), [*own[1:], 1])
            rivals += [shares @ table[others] / shares.sum()] if shares.any() else []
        if any(_is_positive(strings, rival - own) for rival in rivals):
            found.append(index)
    return found


def _coefficients(operators: Sequence[SparsePauliOp]) -> tuple[Bools, Floats]:
    """The Z and X bits of all Pauli strings, the identity first, and a row for each operator."""
    bits = [np.hstack([operator.paulis.z, operator.paulis.x]) for operator in operators]
    strings, columns = np.unique(
        np.vstack([np.zeros_like(bits[0][:1]), *bits]), axis=0, return_inverse=True
    )
    table = np.zeros((len(operators), len(strings)))
    rows = np.repeat(np.arange(len(operators)), [len(own) for own in bits])
    table[rows, columns.ravel()[1:]] = np.concatenate([o.coeffs.real for o in operators])
    return strings, table / (np.abs(table).max() or 1)


def _is_positive(strings: Bools, coefficients: Floats) -> bool:
    """Whether a sum of Pauli strings is known to have no negative eigenvalue."""
    sizes, slack = np.abs(coefficients[1:]), coefficients[0] + _TOLERANCE
    if slack >= sizes.sum() or slack < sizes.max(initial=0):
        return bool(slack >= sizes.sum())
    z, x = np.hsplit(strings[coefficients != 0], 2)
    support = (z | x).any(axis=0)
    width, limit = int(support.sum()), _MOST_DENSE_QUBITS if x.any() else _MOST_DIAGONAL_QUBITS
    if width > limit or len(z) << width > _MOST_OPERATIONS:
        return False
    paulis = PauliList.from_symplectic(z[:, support], x[:, support])
    matrix = SparsePauliOp(paulis, coefficients[coefficients != 0]).to_matrix(sparse=True)
    values = np.linalg.eigvalsh(matrix.toarray()) if x.any() else matrix.diagonal().real
    return bool(values.min() > -_TOLERANCE * values.max())
