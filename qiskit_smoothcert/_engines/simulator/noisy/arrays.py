"""The plain arrays through which lowering talks to the noisy kernels.

A state has one real number for each Pauli string on the live qubits. A qubit's *stride* is the
distance between its letters. Above the qubits' digits, the index counts *branches*: the distinct
ways in which the readout's terms weigh the qubits that have left.
"""

from typing import NamedTuple

import numpy as np

from ...._numbers import Ints
from ..statevector.arrays import Array


def _integers(*fields: str) -> np.dtype[np.void]:
    return np.dtype([(field, int) for field in fields], align=True)


# `numbers` and `places` say where a record's own part of those arrays begins.
CHAIN = _integers("begin", "end", "numbers")
STEP = _integers(
    "kind", "size", "count", "a", "b", "chain_a", "chain_b", "angle", "numbers", "places"
)
ENTRY = np.dtype([("term", int), ("label", int), ("coefficient", float)], align=True)

ADMIT, PAIR, SPARSE, RETIRE = range(4)
"""The kinds of step, on a state of `size` numbers:

* ADMIT adds a qubit in the state 0, with stride 1.
* PAIR applies `chain_a` and `chain_b` at the strides `a` and `b`, and ``rzz`` unless `angle` is -1.
  It scales each of the 16 results by one of its `numbers`, and moves it to one of its `places`.
* SPARSE applies a matrix with `count` entries to the `b` strings on the index bits `a`. Its
  `places` are those of the strings, then each entry's row and column.
* RETIRE applies `chain_a` at the stride `a`, and removes that qubit. Each of `count` new branches
  has 4 weights in `numbers`, and its old branch in `places`; a branch had `b` numbers.
"""


class Program(NamedTuple):
    """A noisy circuit and its readout."""

    angles: Array
    terms: Array
    """With `angles`, as in the state-vector kernels."""
    chains: Array
    """Runs of one-qubit operations: a fixed matrix, then for each of some `turns` an ``rz`` and a
    fixed matrix. A matrix has 12 `numbers`, since its first row is that of the identity."""
    turns: Ints
    steps: Array
    numbers: Array
    places: Ints
    entries: Array
    """What each number of the final state adds to each score."""
    constants: Array
    size: int
    """The most numbers that the state ever has."""
