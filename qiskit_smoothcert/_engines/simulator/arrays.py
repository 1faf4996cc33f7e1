"""The plain arrays through which the two simulators talk to their kernels."""

from collections.abc import Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import DTypeLike, NDArray

from ..._numbers import Amplitudes, Floats, Ints

Array: TypeAlias = NDArray[Any]


def _record(**fields: DTypeLike) -> np.dtype[Any]:
    return np.dtype(list(fields.items()), align=True)


def extend(pool: list[Any], items: Sequence[Any]) -> tuple[int, int]:
    """Add the items to a pool, and return where they begin and end in it."""
    pool.extend(items)
    return len(pool) - len(items), len(pool)


def subset_sums(values: list[int]) -> Ints:
    """Entry i is the sum of the values that the bits of i pick."""
    sums = np.zeros(1, dtype=np.int64)
    for value in values:
        sums = np.concatenate([sums, sums + value])
    return sums


def walsh_transform(values: NDArray[Any]) -> Floats:
    """Row r is the sum over z of ``values[z]``, negated where ``r & z`` has odd parity."""
    table = np.array(values, dtype=float)
    for bit in range(len(table).bit_length() - 1):
        halves = table.reshape(-1, 2, 1 << bit, *table.shape[1:])
        halves[:, 0], halves[:, 1] = halves[:, 0] + halves[:, 1], halves[:, 0] - halves[:, 1]
    return table


# `begin` and `end` always delimit a record's part of the array that is named beside it.
ANGLE = _record(constant=float, begin=int, end=int)  # terms
TERM = _record(column=int, coefficient=float)
MATRIX = _record(real=bool, depth=int, begin=int, end=int)  # rotations
ROTATION = _record(first=int, second=int, angle=int)
TILING = _record(inside=int, outside=int, begin=int, end=int)  # steps
STEP = _record(kind=int, size=int, matrix=int, first=int, second=int)
DENSE = _record(rows=int, columns=int, places=int, values=int)
SUM = _record(label=int, begin=int, end=int)  # outcomes

# An operator is a sum of Pauli strings whose coefficients' sizes add up to 1, and each of its
# shares adds a multiple of its expectation to a class. Its strings come in *bundles*: those of one
# bundle flip the same bits `x`, and their entries are all real or all imaginary. A string's entries
# in the first `RUN` rows begin at `weights`; in later runs the bits `z` of the row change their
# sign. A long bundle is one record with all its entries, and `rows` has all bits of a row's index.
RUN = 4
OPERATOR = _record(bundles=int, begin=int, end=int, first_share=int, end_share=int)  # paulis
PAULI = _record(x=int, z=int, imaginary=bool, ends_bundle=bool, weights=int, rows=int)
SHARE = _record(label=int, coefficient=float)

# A step works on the index bits `first` and `second` of a state of `size` amplitudes. A block
# applies a 4x4 matrix to two single bits. For the other kinds `first` holds all of their bits:
# those of a dense gate, or those that are new and must be filled with zeros.
COMPLEX_BLOCK, REAL_BLOCK, DENSE_GATE, GROW = range(4)

LAYER_QUBITS = 3
SWEEP = _record(begin=int, end=int)  # layers
LAYER = np.dtype(
    [("flips", int, LAYER_QUBITS), ("signs", int, LAYER_QUBITS), ("begin", int), ("end", int)]
)  # angles: one about Y for each qubit, then any number about Z

LONGEST_SUM = 32
"""The most amplitudes whose terms are added up in single precision."""


class StateProgram(NamedTuple):
    """A circuit: how to build each draw's matrices, and where to apply them."""

    angles: Array
    terms: Array
    matrices: Array
    origins: Floats
    """For each matrix, the 32 numbers that its rotations start from."""
    rotations: Array
    tilings: Array
    """Runs of steps that mix only the `inside` bits, and so can go through the state in tiles."""
    steps: Array
    dense: Array
    places: Ints
    """For each dense gate, where its amplitudes lie in the state, counted from the first."""
    values: Amplitudes
    """The dense gates' matrices, row by row."""
    size: int
    """The number of amplitudes at the end."""


class Sweeps(NamedTuple):
    """A circuit as layers of one-qubit rotations, in the frame that its ``cx`` gates make."""

    sweeps: Array
    """Runs of layers that can go through the state in tiles."""
    tiles: Ints
    """For each sweep, one place in each of its tiles."""
    layers: Array
    groups: Array
    """For each layer, the places in the first tile at which all its qubits are 0."""
    turned: Ints
    """For each angle, which of its layer's qubits it turns."""
    sources: Array
    """For each place in memory, the index of the amplitude that starts there."""
    sums_before: Ints
    """For each tile of the last sweep, where its part of the readout's sums begins."""


class LoweredReadout(NamedTuple):
    """A readout: each class's score is a sum of outcome probabilities, or of expectations."""

    sums: Array
    outcomes: Array
    operators: Array
    paulis: Array
    weights: Floats
    shares: Array


NO_READOUT = LoweredReadout(
    sums=np.empty(0, SUM),
    outcomes=np.empty(0, np.int32),
    operators=np.empty(0, OPERATOR),
    paulis=np.empty(0, PAULI),
    weights=np.empty(0),
    shares=np.empty(0, SHARE),
)


class AngleRows(NamedTuple):
    """A batch's table: row r is ``values[owners[r]]``, plus ``offsets[r]`` in `varying` columns."""

    values: Floats
    owners: Ints
    """They never fall from one row to the next."""
    varying: Ints
    offsets: Floats

    def take(self, rows: Ints | slice) -> tuple["AngleRows", Ints]:
        """Some of the rows, in rising order, and the inputs that they belong to."""
        inputs, owners = np.unique(self.owners[rows], return_inverse=True)
        return AngleRows(self.values[inputs], owners, self.varying, self.offsets[rows]), inputs


# A noisy state has one real number for each Pauli string on some live qubits. A qubit's *stride* is
# the distance between its letters. Above the qubits' digits, the index counts *branches*: the
# distinct ways in which the readout's terms weigh the qubits that have left. Qubits that no gate
# has joined yet are in separate states, which share an array that begins with `FRESH_QUBIT`.
#
# `numbers` and `places` say where a record's own part of those arrays begins.
CHAIN = _record(begin=int, end=int, numbers=int)  # turns
NOISY_STEP = _record(
    kind=int, at=int, size=int, count=int, a=int, b=int, chain_a=int, chain_b=int, angle=int,
    numbers=int, places=int,
)  # fmt: skip
ENTRY = _record(term=int, label=int, coefficient=float)

WIDEST_GATE = 3  # In qubits; a wider transfer matrix would have 65,536 entries.
FRESH_QUBIT = (1.0, 0.0, 0.0, 1.0)

MERGE, PAIR, SPARSE, RETIRE, MEASURE, READ = range(6)
"""The kinds of step, which write `size` numbers, or `count` branches of that size, from `at` on:

* MERGE multiplies `a` numbers of one state by `b` numbers of another, the first having the lower
  strides. For each branch, two `places` say where those begin.
* PAIR applies `chain_a` and `chain_b` at the strides `a` and `b`, and ``rzz`` unless `angle` is -1.
  It scales each of the 16 results by one of its `numbers`, and moves it to one of its `places`.
* SPARSE applies a matrix with `count` entries to the `b` strings on the index bits `a`. Its
  `places` are those of the strings, then each entry's row and column.
* RETIRE applies `chain_a` at the stride `a`, and removes that qubit. Each branch has 4 weights in
  `numbers`, and in `places` the beginning of the branch that it comes from.
* MEASURE is a RETIRE whose weights are those of the measured sign. It draws bit `b` of a shot, and
  keeps the state that this outcome leaves.
* READ adds `count` of the program's entries, from number `a` on, to the scores.
"""


class NoisyProgram(NamedTuple):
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
    """What the number at the place `term` adds to a score."""
    constants: Array
    size: int
    """The most numbers that the states ever take up."""
