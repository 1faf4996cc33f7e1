"""Lowers a readout to the sums that the kernels take of a state."""

from collections import defaultdict
from itertools import groupby
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from ...._model.readout import NO_CLASS, ObservableReadout, Readout
from ...._numbers import Floats, Ints
from . import arrays
from .arrays import LoweredReadout, extend
from .frame import Axes
from .layers import combinations
from .light_cone import ReachingGates, subset_sums

NO_READOUT = LoweredReadout(
    sums=np.empty(0, arrays.SUM),
    outcomes=np.empty(0, np.int32),
    operators=np.empty(0, arrays.OPERATOR),
    paulis=np.empty(0, arrays.PAULI),
    shares=np.empty(0, arrays.SHARE),
)

_STRETCH = 256
"""So many adjacent amplitudes are read for all classes before the next, to read memory once."""


class _String(NamedTuple):
    """A Pauli string: the bits of the state's index that it flips and reads, and its Ys."""

    x: int
    imaginary: bool
    z: int
    num_y: int

    def weights(self, coefficient: float) -> list[float]:
        """Its entries in the first rows, times `coefficient`, without the i of imaginary ones."""
        signed = coefficient * (-1) ** (self.num_y // 2)
        return [signed * (-1) ** (self.z & (self.x ^ row)).bit_count() for row in range(arrays.RUN)]


_Uses: TypeAlias = dict[_String, list[tuple[int, float]]]
"""Each distinct string, with its coefficient in each class that has it, at a scale of 1."""


def lower_readout(
    readout: Readout, cone: ReachingGates, bit_of: dict[int, int], size: int
) -> LoweredReadout:
    """The readout of a state whose qubits lie on the given bits."""
    bits = [bit_of[qubit] for qubit in cone.read]
    if isinstance(readout, ObservableReadout):
        masks = np.array(bits, dtype=np.int64)
        return _by_operators(_strings(readout, cone.read, masks, masks), readout.scales)
    place = {bit: 1 << index for index, bit in enumerate(bits)}
    patterns = subset_sums([place.get(1 << shift, 0) for shift in range(size.bit_length() - 1)])
    return _by_outcomes(cone.classes[patterns], readout.num_classes)


def read_in_frame(
    readout: Readout, cone: ReachingGates, read: list[Axes], visits: Ints
) -> LoweredReadout:
    """The readout of the `read` qubits, with outcomes counted in the order of the `visits`."""
    flips, signs = np.array(read, dtype=np.int64).reshape(-1, 2).T
    if isinstance(readout, ObservableReadout):
        return _by_operators(_strings(readout, cone.read, flips, signs), readout.scales)
    patterns = combinations(
        sum((axes.sign >> shift & 1) << index for index, axes in enumerate(read))
        for shift in range(visits.size.bit_length() - 1)
    )
    labels = cone.classes[patterns[visits.ravel()]]
    return _by_outcomes(labels, readout.num_classes, min(_STRETCH, visits.shape[1]))


def _strings(
    readout: ObservableReadout, qubits: tuple[int, ...], flips: Ints, signs: Ints
) -> _Uses:
    uses = defaultdict(list)
    for label, operator in enumerate(readout.operators):
        x, z = operator.paulis.x[:, qubits], operator.paulis.z[:, qubits]
        columns = (
            np.bitwise_xor.reduce(x * flips, axis=1),
            np.bitwise_xor.reduce(z * signs, axis=1),
            (x & z).sum(axis=1),
            operator.coeffs.real / (readout.scales[label] or 1),
        )
        for flipped, read, num_y, value in zip(*(c.tolist() for c in columns), strict=True):
            uses[_String(flipped, num_y % 2 == 1, read, num_y)].append((label, value))
    return uses


def _by_operators(strings: _Uses, scales: Floats) -> LoweredReadout:
    """Strings that enter the classes in the same proportions make up one operator.

    So a string that classes share is computed once, and a lone observable is one operator.
    """
    alike = defaultdict(list)
    for string, uses in sorted(strings.items()):
        largest = max((value for _, value in uses), key=abs) or 1.0
        alike[tuple((label, value / largest) for label, value in uses)].append((string, largest))
    operators, paulis, shares = [], list[Any](), list[Any]()
    for proportions, terms in alike.items():
        scale, own = sum(abs(value) for _, value in terms), []
        bundles = [list(bundle) for _, bundle in groupby(terms, lambda term: term[0][:2])]
        for bundle in bundles:
            own += [
                (s.x, s.z, s.imaginary, s is bundle[-1][0], s.weights(value / scale))
                for s, value in bundle
            ]
        parts = [(label, scale * proportion * scales[label]) for label, proportion in proportions]
        operators.append((len(bundles), *extend(paulis, own), *extend(shares, parts)))
    return NO_READOUT._replace(
        operators=np.array(operators, arrays.OPERATOR),
        paulis=np.array(paulis, arrays.PAULI),
        shares=np.array(shares, arrays.SHARE),
    )


def _by_outcomes(labels: Ints, num_classes: int, stretch: int = _STRETCH) -> LoweredReadout:
    outcomes = np.flatnonzero(labels != NO_CLASS)
    keys = outcomes // stretch * num_classes + labels[outcomes]
    order = np.argsort(keys, kind="stable")
    outcomes, keys = outcomes[order], keys[order]
    is_cut = np.diff(keys, prepend=-1) != 0
    is_cut[:: arrays.LONGEST_SUM] = True
    cuts = np.flatnonzero(is_cut)
    sums = np.empty(len(cuts), arrays.SUM)
    sums["label"], sums["begin"] = keys[cuts] % num_classes, cuts
    sums["end"] = cuts + np.diff(cuts, append=len(keys))
    return NO_READOUT._replace(sums=sums, outcomes=outcomes.astype(np.int32))
