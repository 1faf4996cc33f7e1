"""Applies a 4x4 matrix to a state: the loop that nearly all time is spent in."""

from typing import TypeAlias

from .. import arrays
from ..arrays import Array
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
    # The real plane stays in registers, or the loop would wait for loads.
    p, q = _four(matrix, REAL), _four(matrix, REAL + 4)
    r, s = _four(matrix, REAL + 8), _four(matrix, REAL + 12)
    offset = 0
    if kind == arrays.REAL_BLOCK:
        for _ in range(choices(free)):
            index = base + offset
            x, y = _group(state, index, a, b)
            put(state, index, (_dot(p, x), _dot(p, y)))
            put(state, index + a, (_dot(q, x), _dot(q, y)))
            put(state, index + b, (_dot(r, x), _dot(r, y)))
            put(state, index + a + b, (_dot(s, x), _dot(s, y)))
            offset = following(offset, free)
        return
    for _ in range(choices(free)):
        index = base + offset
        x, y = _group(state, index, a, b)
        both = x[0] + y[0], x[1] + y[1], x[2] + y[2], x[3] + y[3]
        put(state, index, _finish_row(_dot(p, both), matrix, 0, x, y))
        put(state, index + a, _finish_row(_dot(q, both), matrix, 4, x, y))
        put(state, index + b, _finish_row(_dot(r, both), matrix, 8, x, y))
        put(state, index + a + b, _finish_row(_dot(s, both), matrix, 12, x, y))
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
def _dot(a: Four, b: Four) -> Real:
    return a[0] * b[0] + a[1] * b[1] + a[2] * b[2] + a[3] * b[3]


@inlined
def _finish_row(shared: Real, matrix: Array, row: int, x: Four, y: Four) -> Complex:
    """(A + iB)(x + iy) = [A(x + y) - (A + B)y] + i[A(x + y) + (B - A)x]"""
    s, d = _four(matrix, SUM + row), _four(matrix, DIFFERENCE + row)
    return (
        shared - s[0] * y[0] - s[1] * y[1] - s[2] * y[2] - s[3] * y[3],
        shared + d[0] * x[0] + d[1] * x[1] + d[2] * x[2] + d[3] * x[3],
    )
