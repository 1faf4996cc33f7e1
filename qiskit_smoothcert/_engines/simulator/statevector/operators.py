"""Lowers observables to the operators that the kernels apply to a state.

A projector on n qubits has 2^n Pauli strings. It still takes one pass over the state, because its
qubits are turned into Z, and the strings of a long bundle are added up beforehand.
"""

from itertools import pairwise
from typing import NamedTuple

import numpy as np

from ...._model.readout import ObservableReadout
from ...._numbers import Bools, Floats, Ints
from .. import arrays
from ..arrays import NO_READOUT, RUN, Array, LoweredReadout
from ..gates import Factor

_MIN_TABULATED = 8  # A bundle of fewer strings is read about as fast as its table.
_MAX_TABLE_ENTRIES = 2**22  # In all tables together, which then take 32 MiB.
_BUNDLES_A_TURN = 2  # A qubit is turned if that saves more bundles than this.
_Z_BITS = 32

_X_INTO_Z = np.array([[1, 1], [1, -1]], complex) / np.sqrt(2)
_Y_INTO_Z = np.array([[1, -1j], [1, 1j]]) / np.sqrt(2)


class _Strings(NamedTuple):
    """Strings with their coefficients, each in one of some sums."""

    sums: Ints
    keys: Ints
    """From the top: the bits that a string flips, whether it is imaginary, and those it reads."""
    values: Floats
    """Without the i of an imaginary string."""

    def sorted(self) -> "_Strings":
        order = np.lexsort((self.keys, self.sums))
        return _Strings(self.sums[order], self.keys[order], self.values[order])

    def bundle_edges(self) -> Ints:
        """Where each bundle of sorted terms begins, and where the last one ends."""
        is_new = (np.diff(self.sums) != 0) | (np.diff(self.keys >> _Z_BITS) != 0)
        return np.flatnonzero(np.r_[True, is_new, True])

    def multiply_adds(self) -> int:
        """For each amplitude."""
        return 4 * int(self.sums[-1] + 1) + 2 * (len(self.bundle_edges()) - 1)


class Observables:
    """A readout's strings on the `qubits` that it reads, after the factors `basis_change`."""

    def __init__(self, readout: ObservableReadout, qubits: tuple[int, ...]) -> None:
        operators, self._scales = readout.operators, readout.scales
        x = np.concatenate([operator.paulis.x[:, qubits] for operator in operators])
        z = np.concatenate([operator.paulis.z[:, qubits] for operator in operators])
        self._labels = np.repeat(
            np.arange(len(operators)), [len(each.coeffs) for each in operators]
        )
        self._values = np.concatenate([operator.coeffs.real for operator in operators])
        self._values /= np.where(self._scales > 0, self._scales, 1)[self._labels]
        turned = _qubits_to_turn(x, z)
        self.basis_change = [
            Factor((qubits[place],), _Y_INTO_Z if z[:, place].any() else _X_INTO_Z)
            for place in np.flatnonzero(turned)
        ]
        self._x, self._z = x & ~turned, z | (x & turned)

    def lowered(self, flips: Ints, signs: Ints, size: int) -> LoweredReadout:
        """For a state in whose index each qubit's X `flips` some bits, and its Z reads `signs`."""
        num_y = (self._x & self._z).sum(axis=1)
        flipped = np.bitwise_xor.reduce(self._x * flips, axis=1)
        read = np.bitwise_xor.reduce(self._z * signs, axis=1)
        keys = (2 * flipped + num_y % 2) << _Z_BITS | read
        terms = _Strings(self._labels, keys, np.where(num_y & 2, -self._values, self._values))
        shared, proportions = _shared(terms)
        if 2 * (own := terms.sorted()).multiply_adds() < shared.multiply_adds():
            shared, proportions = own, [[(label, 1.0)] for label in range(len(self._scales))]
        return _write(shared, proportions, self._scales, size)


def _qubits_to_turn(x: Bools, z: Bools) -> Bools:
    """Those that are read only in X or only in Y, if turning them into Z saves time."""
    turned = x.any(axis=0) & (~z.any(axis=0) | (x == z).all(axis=0))
    bits = 1 << np.arange(x.shape[1])
    saved = len(np.unique(x @ bits)) - len(np.unique((x & ~turned) @ bits))
    return np.asarray(turned & (saved > _BUNDLES_A_TURN * turned.sum()))


def _shared(terms: _Strings) -> tuple[_Strings, list[list[tuple[int, float]]]]:
    """Strings that enter the classes in the same proportions make up one sum.

    So a string that classes share is computed once, and a lone observable is one sum. Returns the
    sums, and for each its classes with their proportions.
    """
    keys, strings = np.unique(terms.keys, return_inverse=True)
    edges = np.r_[0, np.cumsum(np.bincount(strings))]
    largest = terms.values[np.lexsort((-np.abs(terms.values), strings))[edges[:-1]]]
    largest[largest == 0] = 1
    uses = np.empty(len(strings), arrays.SHARE)
    uses["label"], uses["coefficient"] = terms.sums, terms.values / largest[strings]
    packed = uses[np.argsort(strings, kind="stable")].tobytes()
    numbers: dict[bytes, int] = {}
    sums = [
        numbers.setdefault(packed[begin:end], len(numbers))
        for begin, end in pairwise((edges * uses.itemsize).tolist())
    ]
    proportions = [np.frombuffer(each, arrays.SHARE).tolist() for each in numbers]
    return _Strings(np.array(sums), keys, largest).sorted(), proportions


def _write(
    terms: _Strings, proportions: list[list[tuple[int, float]]], scales: Floats, size: int
) -> LoweredReadout:
    """Each of the sorted sums becomes an operator of scale 1."""
    sizes = np.bincount(terms.sums, np.abs(terms.values))
    values = terms.values / np.where(sizes > 0, sizes, 1)[terms.sums]
    edges = terms.bundle_edges()
    paulis = np.zeros(len(values), arrays.PAULI)
    paulis["x"], paulis["imaginary"] = np.divmod(terms.keys >> _Z_BITS, 2)
    paulis["z"] = terms.keys % (1 << _Z_BITS)
    paulis["ends_bundle"][edges[1:] - 1] = True
    weights, kept = _add_weights(paulis, values, edges, size)

    operators, numbers = np.empty(len(sizes), arrays.OPERATOR), np.arange(len(sizes))
    operators["bundles"] = np.bincount(terms.sums[edges[:-1]])
    operators["begin"] = np.searchsorted(terms.sums[kept], numbers)
    operators["end"] = np.searchsorted(terms.sums[kept], numbers + 1)
    share_edges = np.cumsum([0, *map(len, proportions)])
    operators["first_share"], operators["end_share"] = share_edges[:-1], share_edges[1:]
    shares = [
        (label, own_size * proportion * scales[label])
        for own_size, own in zip(sizes, proportions, strict=True)
        for label, proportion in own
    ]
    return NO_READOUT._replace(
        operators=operators,
        paulis=paulis[kept],
        weights=weights,
        shares=np.array(shares, arrays.SHARE),
    )


def _add_weights(paulis: Array, values: Floats, edges: Ints, size: int) -> tuple[Floats, Bools]:
    """All weights, and the strings that remain. A long bundle's last one stands for all of it."""
    lengths, kept = np.diff(edges), np.ones(len(paulis), bool)
    longest = np.argsort(-lengths, kind="stable")[: _MAX_TABLE_ENTRIES // size]
    tables: list[Floats] = []
    for bundle in longest[lengths[longest] >= _MIN_TABULATED]:
        begin, end = edges[bundle : bundle + 2]
        table = arrays.walsh_transform(np.bincount(paulis["z"][begin:end], values[begin:end], size))
        kept[begin : end - 1] = False
        last = paulis[end - 1]
        last["z"], last["rows"], last["weights"] = 0, size - 1, size * len(tables)
        tables.append(table[np.arange(size) ^ last["x"]])
    plain = np.flatnonzero(kept & (paulis["rows"] == 0))
    paulis["weights"][plain] = size * len(tables) + RUN * np.arange(len(plain))
    bits = paulis["z"][plain, None] & (paulis["x"][plain, None] ^ np.arange(RUN))
    weights = np.where(np.bitwise_count(bits) % 2, -1, 1) * values[plain, None]
    return np.concatenate([*tables, weights.ravel()]), kept
