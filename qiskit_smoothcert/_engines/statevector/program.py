"""Writes blocks and readouts as the arrays of `layout`."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from ..._arrays import Amplitudes
from ..._model.readout import ObservableReadout, Readout
from . import layout
from .angles import Affine
from .cone import Cone, subset_sums
from .fusion import Block
from .gates import Factor
from .layout import Program, Reading

_SWAPPED = np.ix_([0, 2, 1, 3], [0, 2, 1, 3])
_Entry = tuple[int, int, int, complex]


class ProgramWriter:
    """Collects steps. A qubit takes the next free bit of the state when it is first used."""

    def __init__(self, bit_of: dict[int, int], size: int) -> None:
        self.bit_of = dict(bit_of)
        self._size = size
        self._angles: dict[Affine, int] = {}
        self._matrices: dict[tuple[tuple[int, tuple[_Entry, ...]], ...], int] = {}
        self._steps: list[tuple[int, ...]] = []
        self._dense: list[tuple[list[int], Amplitudes]] = []

    def admit(self, qubits: tuple[int, ...]) -> list[int]:
        """The qubits' bits, after making room for those that are new."""
        bits = [self.bit_of.setdefault(qubit, 1 << len(self.bit_of)) for qubit in qubits]
        if (size := max(4, 1 << len(self.bit_of))) > self._size:
            self._steps.append((layout.GROW, size, 0, self._size, 0))
            self._size = size
        return bits

    def add(self, block: Block) -> None:
        bits = self.admit(block.qubits)
        if block.dense:
            self._steps.append((layout.DENSE_GATE, self._size, len(self._dense), 0, 0))
            self._dense.append((bits, block.factors[0].matrix))
            return
        if len(bits) == 1:
            bits.append(2 if bits[0] == 1 else 1)  # Any other bit will do for the identity.
        factors = tuple(self._factors(block))
        real = not any(value.imag for _, entries in factors for *_, value in entries)
        matrix = self._matrices.setdefault(factors, len(self._matrices))
        kind = layout.REAL_BLOCK if real else layout.COMPLEX_BLOCK
        self._steps.append((kind, self._size, matrix, *bits))

    def _factors(self, block: Block) -> Iterator[tuple[int, tuple[_Entry, ...]]]:
        constant = None
        for factor in block.factors:
            matrix = _on_pair(factor, block.qubits)
            if factor.angle is None:
                constant = matrix if constant is None else matrix @ constant
                continue
            if constant is not None:
                yield layout.NO_ANGLE, _entries({layout.WEIGHT_ONE: constant})
                constant = None
            angle = self._angles.setdefault(factor.angle, len(self._angles))
            square = matrix @ matrix
            rotation = {2 * angle + 1: square, 2 * angle + 2: -1j * matrix}
            yield angle, _entries({layout.WEIGHT_ONE: np.eye(4) - square, **rotation})
        if constant is not None:
            yield layout.NO_ANGLE, _entries({layout.WEIGHT_ONE: constant})

    def program(self) -> Program:
        terms: list[Any] = []
        factors: list[Any] = []
        entries: list[Any] = []
        angles = [(angle.constant, *_extend(terms, angle.terms)) for angle in self._angles]
        matrices = [
            _extend(factors, [(angle, *_extend(entries, listed)) for angle, listed in matrix])
            for matrix in self._matrices
        ]
        dense, places, values = [], [np.empty(0, np.int64)], [np.empty(0, complex)]
        placed = filled = 0
        for bits, matrix in self._dense:
            dense.append((sum(bits), *matrix.shape, placed, filled))
            places.append(subset_sums(bits))
            values.append(matrix.ravel())
            placed, filled = placed + len(matrix), filled + matrix.size
        return Program(
            np.array(angles, layout.ANGLE),
            np.array(terms, layout.TERM),
            np.array(matrices, layout.MATRIX),
            np.array(factors, layout.FACTOR),
            np.array(entries, layout.ENTRY),
            np.array(self._steps, layout.STEP),
            np.array(dense, layout.DENSE),
            np.concatenate(places),
            np.concatenate(values),
            self._size,
        )


def _extend(pool: list[Any], items: Any) -> tuple[int, int]:
    pool.extend(items)
    return len(pool) - len(items), len(pool)


def _on_pair(factor: Factor, pair: tuple[int, ...]) -> Amplitudes:
    if len(factor.qubits) == 2:
        matrix = factor.matrix
    else:
        matrix = np.zeros((4, 4), complex)
        matrix[:2, :2] = matrix[2:, 2:] = factor.matrix
    return matrix if factor.qubits[0] == pair[0] else matrix[_SWAPPED]


def _entries(by_weight: dict[int, Amplitudes]) -> tuple[_Entry, ...]:
    rows = {weight: matrix.tolist() for weight, matrix in by_weight.items()}
    return tuple(
        (row, column, weight, complex(value))
        for row in range(4)
        for weight in rows
        for column, value in enumerate(rows[weight][row])
        if value
    )


def reading_of(readout: Readout, cone: Cone, bit_of: dict[int, int], size: int) -> Reading:
    """The readout of a state whose qubits lie on the given bits."""
    sums: list[tuple[int, int, int]] = []
    outcomes = np.empty(0, np.int32)
    paulis = []
    if isinstance(readout, ObservableReadout):
        bits = np.array([bit_of[qubit] for qubit in cone.read], dtype=np.int64)
        for label, operator in enumerate(readout.operators):
            x, z = operator.paulis.x[:, cone.read], operator.paulis.z[:, cone.read]
            phases = np.array([1, 1j, -1, -1j])[(x & z).sum(axis=1) % 4]
            terms = zip(x @ bits, z @ bits, phases, operator.coeffs.real, strict=True)
            paulis += [(label, *term) for term in terms]
        paulis.sort(key=lambda term: term[1:3])  # A string that classes share is computed once.
    elif cone.classes is not None:
        place = {bit_of[qubit]: 1 << index for index, qubit in enumerate(cone.read)}
        labels = cone.classes[
            subset_sums([place.get(1 << b, 0) for b in range(size.bit_length() - 1)])
        ]
        outcomes = np.argsort(labels.astype(np.int16), kind="stable").astype(np.int32)
        edges = np.searchsorted(labels[outcomes], np.arange(readout.num_classes + 1)).tolist()
        sums = [
            (label, begin, min(begin + layout.LONGEST_SUM, edges[label + 1]))
            for label in range(readout.num_classes)
            for begin in range(edges[label], edges[label + 1], layout.LONGEST_SUM)
        ]
    return Reading(np.array(sums, layout.SUM), outcomes, np.array(paulis, layout.PAULI))


NO_READING = Reading(np.empty(0, layout.SUM), np.empty(0, np.int32), np.empty(0, layout.PAULI))
