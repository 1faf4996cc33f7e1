"""Class scores as sums of terms, each a product of one weight vector for each qubit.

In this form a qubit can leave the state right after its last gate, whether or not it is read. The
engine builds the terms once. They must include every error of measuring, as on Aer.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from ...._model.readout import MAX_TABULATED_BITS, OutcomeReadout
from ...._numbers import Floats, Ints
from ...device.measure import BasisMeasurement
from ..arrays import subset_sums
from ..gates import UnsupportedError

TRACE = np.array([1.0, 0, 0, 0])
"""The weights of a qubit that a term leaves out."""

_MAX_NUMBERS = 2**22  # In a table of coefficients, which then takes 32 MiB.
_MAX_TERMS = 2**14  # Each may need a branch of the state.


class Terms(NamedTuple):
    """The scores are `constants` plus the terms' expectations times `coefficients`."""

    choices: dict[int, Ints]
    """For each qubit that is read, which of its `weights` each term takes."""
    weights: dict[int, Floats]
    """For each such qubit, rows of weights on I, X, Y and Z, the first being `TRACE`."""
    coefficients: Floats
    """Shape (terms, scores)."""
    constants: Floats


def _terms(
    qubits: Sequence[int], choices: Ints, weights: Callable[[int], Floats], coefficients: Floats
) -> Terms:
    """Keep the terms that count. `choices` has a row for each term and a column for each qubit."""
    constant = ~choices.any(axis=1)
    kept = ~constant & coefficients.any(axis=1)
    if (count := np.count_nonzero(kept)) > _MAX_TERMS:
        raise UnsupportedError(f"the readout has {count} Pauli terms; the limit is {_MAX_TERMS}")
    read = {q: column for q, column in zip(qubits, choices[kept].T, strict=True) if column.any()}
    rows = {qubit: np.vstack([TRACE, weights(qubit)]) for qubit in read}
    return Terms(read, rows, coefficients[kept], coefficients[constant].sum(axis=0))


def outcome_terms(
    readout: OutcomeReadout, qubit_of: dict[int, int], sign: Callable[[int], Floats]
) -> Terms:
    """Class probabilities, from the parities of the measured bits; `sign` weighs one qubit."""
    if readout.table is None:
        raise UnsupportedError(
            f"the circuit measures {len(readout.clbits)} bits and the limit is {MAX_TABULATED_BITS}"
        )
    clbits = readout.deciding_clbits
    if readout.num_classes << len(clbits) > _MAX_NUMBERS:
        raise UnsupportedError(f"{readout.num_classes} classes on {len(clbits)} bits are too many")
    classes = readout.table[subset_sums([1 << readout.clbits.index(clbit) for clbit in clbits])]
    coefficients = _by_parities(classes[:, None] == np.arange(readout.num_classes))
    parities = np.flatnonzero(coefficients.any(axis=1))
    choices = parities[:, None] >> np.arange(len(clbits)) & 1
    return _terms([qubit_of[clbit] for clbit in clbits], choices, sign, coefficients[parities])


def _by_parities(table: Floats) -> Floats:
    """The Walsh-Hadamard transform of each column. For whole numbers it is exact."""
    table = np.array(table, dtype=float)
    for bit in range(len(table).bit_length() - 1):
        halves = table.reshape(-1, 2, 1 << bit, table.shape[1])
        halves[:, 0], halves[:, 1] = halves[:, 0] + halves[:, 1], halves[:, 0] - halves[:, 1]
    return table / len(table)


class MeasuredObservables:
    """Observables as a sampler estimates them: from one run for each measurement basis.

    Args:
        measurements: The bases.
        ends: Where each of the model's qubits ends in the compiled circuit.
        signs: Each compiled qubit's weights when it is read in the X, the Y and the Z basis.
    """

    def __init__(
        self,
        measurements: Sequence[BasisMeasurement],
        ends: Sequence[int],
        signs: dict[int, Floats],
    ) -> None:
        self._measurements, self._ends, self._signs = measurements, ends, signs
        self._values: list[Floats] = []

    def expectations(self) -> Terms:
        """The means of the estimates."""
        supports = [each.supports.T.astype(np.int64) for each in self._measurements]
        return self._terms(supports, np.vstack([each.coefficients for each in self._measurements]))

    def distributions(self) -> Terms:
        """For one basis after another, the joint law of the parities that its terms depend on."""
        from scipy.linalg import block_diag

        spans = [_span(each.supports.T.astype(np.int64)) for each in self._measurements]
        if (count := sum(len(parities) for parities, _ in spans)) ** 2 > _MAX_NUMBERS:
            raise UnsupportedError(f"the observables' shots have {count} outcomes, too many")
        laws = [_by_parities(np.eye(len(parities))) for parities, _ in spans]
        self._values = [
            len(law) * law[:, places] @ measurement.coefficients
            for law, (_, places), measurement in zip(laws, spans, self._measurements, strict=True)
        ]
        return self._terms([parities for parities, _ in spans], block_diag(*laws))

    def estimates(self, chances: Floats, shots: int, rng: np.random.Generator) -> Floats:
        """Each row's estimates from `shots` shots in each basis, given its `distributions`."""
        scores, first = np.zeros((len(chances), self._values[0].shape[1])), 0
        for values in self._values:
            law = np.maximum(chances[:, first : first + len(values)], 0)
            scores += rng.multinomial(shots, law / law.sum(axis=1, keepdims=True)) @ values
            first += len(values)
        return scores / shots

    def _terms(self, supports: list[Ints], coefficients: Floats) -> Terms:
        qubits = sorted({qubit for each in self._measurements for qubit in each.letters})
        parts = []
        for support, measurement in zip(supports, self._measurements, strict=True):
            choices = np.zeros((len(support), len(qubits)), np.int64)
            parts.append(choices)
            for column, (qubit, letter) in zip(support.T, measurement.letters.items(), strict=True):
                choices[:, qubits.index(qubit)] = column * "IXYZ".index(letter)
        ends = [self._ends[qubit] for qubit in qubits]
        return _terms(ends, np.vstack(parts), self._signs.__getitem__, coefficients)


def _span(supports: Ints) -> tuple[Ints, list[int]]:
    """All sums of rows modulo 2, so ordered that indices add alike; and each row's own index."""
    span, places = np.zeros((1, supports.shape[1]), np.int64), []
    for row in supports:
        if not (found := np.flatnonzero((span == row).all(axis=1))).size:
            if len(span) ** 2 >= _MAX_NUMBERS:
                raise UnsupportedError("the observables' shots have too many outcomes")
            found, span = np.array([len(span)]), np.vstack([span, span ^ row])
        places.append(int(found[0]))
    return span, places
