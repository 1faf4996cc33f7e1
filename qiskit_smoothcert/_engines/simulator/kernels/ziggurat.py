"""NumPy's Gaussian draws from an SFC64 generator, bit for bit, with the generator inlined.

NumPy calls its generator through a pointer and branches on each draw's random sign. On small
circuits that takes longer than the simulation.
"""

import math

import numpy as np

from ...._internals.numba import ziggurat_tables
from ...._numbers import Floats
from ..arrays import Array
from .compiling import inlined

_TABLES = ziggurat_tables()
_SIGNED_WIDTHS = np.concatenate([_TABLES.wi_double, -_TABLES.wi_double])
_INNER_EDGES = _TABLES.ki_double.astype(np.int64)
_HEIGHTS = _TABLES.fi_double
_TAIL_START = _TABLES.ziggurat_nor_r
_INVERSE_TAIL_START = _TABLES.ziggurat_nor_inv_r
_State = tuple[np.uint64, np.uint64, np.uint64, np.uint64]


def fill(words: Array, out: Floats) -> None:
    """Fill the flat array `out`, and advance the generator's four `words`."""
    state, filled = (words[0], words[1], words[2], words[3]), 0
    while filled < len(out):
        bits, state = _advance(state)
        layer, size = bits & 0xFF, bits >> 9 & 2**52 - 1
        draw = size * _SIGNED_WIDTHS[bits & 0x1FF]
        if size >= _INNER_EDGES[layer]:
            if layer == 0:
                draw, state = _from_the_tail(state)
                draw = -draw if size & 0x100 else draw
            else:
                height, state = _uniform(state)
                height = (_HEIGHTS[layer - 1] - _HEIGHTS[layer]) * height + _HEIGHTS[layer]
                if height >= math.exp(-0.5 * draw * draw):
                    continue
        out[filled] = draw
        filled += 1
    words[0], words[1], words[2], words[3] = state


@inlined
def _advance(state: _State) -> tuple[np.int64, _State]:
    a, b, c, counter = state
    bits = a + b + counter
    rotated = c << np.uint64(24) | c >> np.uint64(40)
    a, b = b ^ b >> np.uint64(11), c + (c << np.uint64(3))
    return np.int64(bits), (a, b, rotated + bits, counter + np.uint64(1))


@inlined
def _uniform(state: _State) -> tuple[float, _State]:
    bits, state = _advance(state)
    return float(bits >> 11 & 2**53 - 1) * 2.0**-53, state


@inlined
def _from_the_tail(state: _State) -> tuple[float, _State]:
    excess = exponential = 0.0
    while 2 * exponential <= excess * excess:
        first, state = _uniform(state)
        second, state = _uniform(state)
        excess, exponential = -_INVERSE_TAIL_START * math.log1p(-first), -math.log1p(-second)
    return _TAIL_START + excess, state
