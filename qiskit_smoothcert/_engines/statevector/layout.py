"""The plain arrays through which lowering talks to the kernels."""

from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from ..._arrays import Amplitudes, Ints

Array: TypeAlias = NDArray[Any]


def _record(**fields: type) -> np.dtype[Any]:
    return np.dtype(list(fields.items()), align=True)


# `begin` and `end` always delimit a record's part of the array that is named beside it.
ANGLE = _record(constant=float, begin=int, end=int)  # terms
TERM = _record(column=int, coefficient=float)
MATRIX = _record(begin=int, end=int)  # factors
FACTOR = _record(angle=int, begin=int, end=int)  # entries, by row
ENTRY = _record(row=int, column=int, weight=int, value=complex)
STEP = _record(kind=int, size=int, matrix=int, first=int, second=int)
DENSE = _record(mask=int, rows=int, columns=int, places=int, values=int)
SUM = _record(label=int, begin=int, end=int)  # outcomes
PAULI = _record(label=int, x=int, z=int, phase=complex, coefficient=float)

# A step applies a 4x4 matrix to the bits `first` and `second` of a state of `size` amplitudes,
# or a dense gate, or pads the state of `first` amplitudes with zeros.
COMPLEX_BLOCK, REAL_BLOCK, DENSE_GATE, GROW = range(4)

# An entry's value is multiplied by a weight: 1, or the cosine or the sine of one of the angles.
WEIGHT_ONE = 0
NO_ANGLE = -1

LONGEST_SUM = 32
"""The most terms that are added up in single precision."""


class Program(NamedTuple):
    """A circuit: how to build each draw's matrices, and where to apply them."""

    angles: Array
    terms: Array
    matrices: Array
    factors: Array
    entries: Array
    steps: Array
    dense: Array
    places: Ints
    """For each dense gate, where its amplitudes lie in the state, counted from the first."""
    values: Amplitudes
    """The dense gates' matrices, row by row."""
    size: int
    """The number of amplitudes at the end."""


class Reading(NamedTuple):
    """A readout: each class's score is a sum of outcome probabilities, or of Pauli terms."""

    sums: Array
    outcomes: Array
    paulis: Array
