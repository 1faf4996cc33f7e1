"""Writes a readout as the arrays of a `Reading`."""

import numpy as np

from ..._arrays import Ints
from ..._model.readout import NO_CLASS, ObservableReadout, Readout
from . import layout
from .cone import Cone, subset_sums
from .layout import Reading

NO_READING = Reading(np.empty(0, layout.SUM), np.empty(0, np.int32), np.empty(0, layout.PAULI))

_STRETCH = 256
"""So many adjacent amplitudes are read for all classes before the next, to read memory once."""


def reading_of(readout: Readout, cone: Cone, bit_of: dict[int, int], size: int) -> Reading:
    """The readout of a state whose qubits lie on the given bits."""
    bits = [bit_of[qubit] for qubit in cone.read]
    if isinstance(readout, ObservableReadout):
        return _by_paulis(readout, cone.read, np.array(bits, dtype=np.int64))
    place = {bit: 1 << index for index, bit in enumerate(bits)}
    patterns = subset_sums([place.get(1 << shift, 0) for shift in range(size.bit_length() - 1)])
    return _by_outcomes(cone.classes[patterns], readout.num_classes)


def _by_paulis(readout: ObservableReadout, qubits: tuple[int, ...], bits: Ints) -> Reading:
    paulis = []
    for label, operator in enumerate(readout.operators):
        x, z = operator.paulis.x[:, qubits], operator.paulis.z[:, qubits]
        phases = np.array([1, 1j, -1, -1j])[(x & z).sum(axis=1) % 4]
        terms = zip(x @ bits, z @ bits, phases, operator.coeffs.real, strict=True)
        paulis += [(label, *term) for term in terms]
    paulis.sort(key=lambda term: term[1:3])  # A string that classes share is computed once.
    return NO_READING._replace(paulis=np.array(paulis, layout.PAULI))


def _by_outcomes(labels: Ints, num_classes: int) -> Reading:
    outcomes = np.flatnonzero(labels != NO_CLASS)
    keys = outcomes // _STRETCH * num_classes + labels[outcomes]
    order = np.argsort(keys, kind="stable")
    outcomes, keys = outcomes[order], keys[order]
    is_cut = np.diff(keys, prepend=-1) != 0
    is_cut[:: layout.LONGEST_SUM] = True
    cuts = np.flatnonzero(is_cut)
    sums = np.empty(len(cuts), layout.SUM)
    sums["label"], sums["begin"] = keys[cuts] % num_classes, cuts
    sums["end"] = cuts + np.diff(cuts, append=len(keys))
    return NO_READING._replace(sums=sums, outcomes=outcomes.astype(np.int32))
