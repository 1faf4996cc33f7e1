"""Applies a 4x4 matrix to a state: the loop that nearly all time is spent in."""

from typing import TypeAlias

from .. import layout
from ..layout import Array
from .arithmetic import choices, following, get, put
from .compiling import inlined, kernel
from .lanes import Complex, Real, load
from .matrices import DIFFERENCE, REAL, SUM

Four: TypeAlias = tuple[Real, Real, Real, Real]


@kernel
def apply_block(
    kind: int, matrix: Array, a: int, b: int, base: int, free: int, state: Array
) -> None:
    """Apply a matrix whose low and high bits are the bits `a` and `b` of the state's index.

    It covers the groups of four amplitudes that lie at `base` plus any of the `free` bits.
    """
    offset = 0
    if kind == layout.REAL_BLOCK:
        for _ in range(choices(free)):
            index = base + offset
            x, y = _group(state, index, a, b)
            put(state, index, _real_row_times(matrix, 0, x, y))
            put(state, index + a, _real_row_times(matrix, 4, x, y))
            put(state, index + b, _real_row_times(matrix, 8, x, y))
            put(state, index + a + b, _real_row_times(matrix, 12, x, y))
            offset = following(offset, free)
        return
    for _ in range(choices(free)):
        index = base + offset
        x, y = _group(state, index, a, b)
        both = x[0] + y[0], x[1] + y[1], x[2] + y[2], x[3] + y[3]
        put(state, index, _row_times(matrix, 0, x, y, both))
        put(state, index + a, _row_times(matrix, 4, x, y, both))
        put(state, index + b, _row_times(matrix, 8, x, y, both))
        put(state, index + a + b, _row_times(matrix, 12, x, y, both))
        offset = following(offset, free)


@inlined
def _group(state: Array, index: int, a: int, b: int) -> tuple[Four, Four]:
    """The real parts, and the imaginary parts, of a group of four amplitudes."""
    p, q = get(state, index), get(state, index + a)
    r, s = get(state, index + b), get(state, index + a + b)
    return (p[0], q[0], r[0], s[0]), (p[1], q[1], r[1], s[1])


@inlined
def _four(matrix: Array, at: int) -> Four:
    return load(matrix, at), load(matrix, at + 1), load(matrix, at + 2), load(matrix, at + 3)


@inlined
def _row_times(matrix: Array, row: int, x: Four, y: Four, both: Four) -> Complex:
    """(A + iB)(x + iy) = [A(x + y) - (A + B)y] + i[A(x + y) + (B - A)x]"""
    a, s, d = _four(matrix, REAL + row), _four(matrix, SUM + row), _four(matrix, DIFFERENCE + row)
    shared = a[0] * both[0] + a[1] * both[1] + a[2] * both[2] + a[3] * both[3]
    return (
        shared - s[0] * y[0] - s[1] * y[1] - s[2] * y[2] - s[3] * y[3],
        shared + d[0] * x[0] + d[1] * x[1] + d[2] * x[2] + d[3] * x[3],
    )


@inlined
def _real_row_times(matrix: Array, row: int, x: Four, y: Four) -> Complex:
    a = _four(matrix, REAL + row)
    return (
        a[0] * x[0] + a[1] * x[1] + a[2] * x[2] + a[3] * x[3],
        a[0] * y[0] + a[1] * y[1] + a[2] * y[2] + a[3] * y[3],
    )
