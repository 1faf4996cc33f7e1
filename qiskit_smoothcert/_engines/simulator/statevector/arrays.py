"""The plain arrays through which lowering talks to the kernels."""

from collections.abc import Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import DTypeLike, NDArray

from ...._numbers import Amplitudes, Floats, Ints

Array: TypeAlias = NDArray[Any]


def _record(**fields: DTypeLike) -> np.dtype[Any]:
    return np.dtype(list(fields.items()), align=True)


def extend(pool: list[Any], items: Sequence[Any]) -> tuple[int, int]:
    """Add the items to a pool, and return where they begin and end in it."""
    pool.extend(items)
    return len(pool) - len(items), len(pool)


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
# bundle flip the same bits `x`, and their entries are all real or all imaginary. A string's
# `weights` are its entries in the first `RUN` rows; in later runs the bits `z` of the row change
# their sign.
RUN = 4
OPERATOR = _record(bundles=int, begin=int, end=int, first_share=int, end_share=int)  # paulis
PAULI = _record(x=int, z=int, imaginary=bool, ends_bundle=bool, weights=(float, RUN))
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


class Program(NamedTuple):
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
    shares: Array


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
