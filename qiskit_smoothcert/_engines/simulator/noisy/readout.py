"""Class scores as sums of terms, each a product of one weight vector for each qubit.

In this form a qubit can leave the state right after its last gate, whether or not it is read. A
shot measures it there instead. The weights must include every error of measuring, as on Aer.
"""

from collections.abc import Callable, Sequence
from functools import cached_property
from typing import NamedTuple, TypeAlias

import numpy as np
from qiskit import ClassicalRegister, QuantumCircuit

from ...._model.inert import SeenQubits
from ...._model.readout import MAX_TABULATED_BITS, ObservableReadout, OutcomeReadout
from ...._numbers import Floats, Ints
from ...device.measure import BasisMeasurement, Measurement, OutcomeMeasurement
from ..arrays import Array, walsh_transform
from ..gates import UnsupportedError, deciding_qubits

TRACE = np.array([1.0, 0, 0, 0])
"""The weights of a qubit that a term leaves out."""

_MAX_NUMBERS = 2**22  # In a table of coefficients, which then takes 32 MiB.
_MAX_TERMS = 2**14  # Each may need a branch of the state.
_MAX_OUTCOMES = 2**11  # Of a joint law, whose table has a row and a column for each.
_TOO_MANY_OUTCOMES = "the observables' shots have too many outcomes"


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
    qubits: Sequence[int], choices: Array, weights: Callable[[int], Floats], coefficients: Floats
) -> Terms:
    """Keep the terms that count. `choices` has a row for each term and a column for each qubit."""
    constant = ~choices.any(axis=1)
    kept = ~constant & coefficients.any(axis=1)
    if (count := np.count_nonzero(kept)) > _MAX_TERMS:
        raise UnsupportedError(f"the readout has {count} Pauli terms; the limit is {_MAX_TERMS}")
    columns = choices[kept].T.astype(np.int64)
    read = {q: column for q, column in zip(qubits, columns, strict=True) if column.any()}
    rows = {qubit: np.vstack([TRACE, weights(qubit)]) for qubit in read}
    return Terms(read, rows, coefficients[kept], coefficients[constant].sum(axis=0))


class Basis(NamedTuple):
    """What one shot measures, and how a sampler would return it."""

    measurement: Measurement
    register: str
    size: int
    qubit_of: dict[int, int]
    """For the register's bits that are measured; the others are 0."""
    signs: dict[int, Floats]
    """For each measured qubit, the weights of -1 to the power of its bit."""

    def packed(self, bits: Array) -> Array:
        """From a bit for each of the `signs` on the last axis to the bytes of a ``BitArray``."""
        column_of = {qubit: column for column, qubit in enumerate(self.signs)}
        columns = [column_of[qubit] for qubit in self.qubit_of.values()]
        whole = np.zeros((*bits.shape[:-1], -(-self.size // 8) * 8), np.uint8)
        whole[..., list(self.qubit_of)] = bits[..., columns]
        packed = np.packbits(whole.ravel(), bitorder="little")
        return packed.reshape(*bits.shape[:-1], -1)[..., ::-1]


class MeasuredOutcomes:
    """Classes by the bits that are measured from some qubits; `sign` weighs one qubit."""

    def __init__(
        self, readout: OutcomeReadout, qubit_of: dict[int, int], sign: Callable[[int], Floats]
    ) -> None:
        self._readout = readout
        self._qubit_of = {clbit: qubit_of[clbit] for clbit in readout.deciding_clbits}
        self._signs = {qubit: sign(qubit) for qubit in self._qubit_of.values()}
        self.qubits = list(self._signs)
        register = ClassicalRegister(readout.clbits[-1] + 1, "meas")
        measurement = OutcomeMeasurement(readout, QuantumCircuit(register))
        self.bases = [Basis(measurement, register.name, len(register), self._qubit_of, self._signs)]

    def expectations(self) -> Terms:
        """Class probabilities, from the parities of the measured bits."""
        readout = self._readout
        if readout.table is None:
            raise UnsupportedError(too_many_bits(readout))
        qubits, classes = deciding_qubits(readout, self._qubit_of)
        if readout.num_classes << len(qubits) > _MAX_NUMBERS:
            raise UnsupportedError(
                f"{readout.num_classes} classes on {len(qubits)} bits are too many"
            )
        coefficients = _by_parities(classes[:, None] == np.arange(readout.num_classes))
        parities = np.flatnonzero(coefficients.any(axis=1))
        choices = parities[:, None] >> np.arange(len(qubits)) & 1
        return _terms(qubits, choices, self._signs.__getitem__, coefficients[parities])


def too_many_bits(readout: OutcomeReadout) -> str:
    return f"the circuit measures {len(readout.clbits)} bits and the limit is {MAX_TABULATED_BITS}"


def _by_parities(table: Floats) -> Floats:
    """Each column's coefficients on the parities. For whole numbers they are exact."""
    return walsh_transform(table) / len(table)


class MeasuredObservables:
    """Observables as a sampler estimates them: from one run for each measurement basis.

    Args:
        readout: The observables.
        ends: Where each of the model's qubits ends in the circuit that runs.
        signs: Each such qubit's weights when it is read in the X, the Y and the Z basis.
        measurements: Gives the bases, which only shots need.
    """

    def __init__(
        self,
        readout: ObservableReadout,
        ends: Sequence[int],
        signs: dict[int, Floats],
        measurements: Callable[[], Sequence[BasisMeasurement]],
    ) -> None:
        self._readout, self._ends, self._signs = readout, ends, signs
        self._find_measurements = measurements
        self._values: list[Floats] = []
        self.qubits = [ends[qubit] for qubit in SeenQubits(readout).read]

    @cached_property
    def _measurements(self) -> Sequence[BasisMeasurement]:
        return self._find_measurements()

    @cached_property
    def bases(self) -> list[Basis]:
        bases = []
        for each in self._measurements:
            letters = {self._ends[qubit]: letter for qubit, letter in each.letters.items()}
            signs = {q: self._signs[q]["XYZ".index(letter)] for q, letter in letters.items()}
            bases.append(Basis(each, each.register, len(signs), dict(enumerate(signs)), signs))
        return bases

    def expectations(self) -> Terms:
        """The means of the estimates."""
        letters, coefficients = self._readout.terms
        return _terms(self._ends, letters, self._weights, coefficients)

    def _weights(self, qubit: int) -> Floats:
        """Those of all `LETTERS` but the identity."""
        signs = self._signs[qubit]
        return np.vstack([signs, (TRACE + signs) / 2, (TRACE - signs) / 2])

    def distributions(self, max_outcomes: int) -> Terms:
        """For one basis after another, the joint law of the parities that its terms depend on."""
        from scipy.linalg import block_diag

        if self._readout.has_projectors:
            raise UnsupportedError(_TOO_MANY_OUTCOMES)
        limit = min(max_outcomes, _MAX_OUTCOMES)
        spans = [_span(each.supports.T.astype(np.int64), limit) for each in self._measurements]
        if sum(len(parities) for parities, _ in spans) > limit:
            raise UnsupportedError(_TOO_MANY_OUTCOMES)
        laws = [_by_parities(np.eye(len(parities))) for parities, _ in spans]
        self._values = [
            len(law) * law[:, places] @ measurement.coefficients
            for law, (_, places), measurement in zip(laws, spans, self._measurements, strict=True)
        ]
        return self._terms([parities for parities, _ in spans], block_diag(*laws))

    def estimates(
        self, chances: Floats, shots: int, ruined: Ints | None, rng: np.random.Generator
    ) -> Floats:
        """Each row's estimates from `shots` shots in each basis, given its `distributions`.

        The `ruined` shots of each row and basis add only the constant.
        """
        scores, first = np.zeros((len(chances), self._values[0].shape[1])), 0
        for basis, values in enumerate(self._values):
            law = np.maximum(chances[:, first : first + len(values)], 0)
            kept = shots if ruined is None else shots - ruined[:, basis]
            scores += rng.multinomial(kept, law / law.sum(axis=1, keepdims=True)) @ values
            if ruined is not None:
                each = self._measurements[basis]
                constant = each.coefficients[~each.supports.any(axis=0)].sum(axis=0)
                scores += np.outer(ruined[:, basis], constant)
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
        return _terms(ends, np.vstack(parts), self._weights, coefficients)


Measured: TypeAlias = MeasuredOutcomes | MeasuredObservables


def _span(supports: Ints, limit: int) -> tuple[Ints, list[int]]:
    """All sums of rows modulo 2, so ordered that indices add alike; and each row's own index."""
    span, places = np.zeros((1, supports.shape[1]), np.int64), []
    for row in supports:
        if not (found := np.flatnonzero((span == row).all(axis=1))).size:
            if 2 * len(span) > limit:
                raise UnsupportedError(_TOO_MANY_OUTCOMES)
            found, span = np.array([len(span)]), np.vstack([span, span ^ row])
        places.append(int(found[0]))
    return span, places
