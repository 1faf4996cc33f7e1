"""Allocates memory for the kernels and calls them."""

import math
from typing import Any

import numpy as np

from ...._arrays import Amplitudes, Floats
from ..angles import Draws
from ..layout import Array, Program, Reading
from ..program import NO_READING
from .adjoint import AdjointSpace, backward
from .compiling import VECTOR_BYTES, entry_point
from .forward import Workspace, forward


def scores(
    program: Program, reading: Reading, classes: int, draws: Draws, starts: Array, precision: Any
) -> tuple[Floats, Floats]:
    """Each row's scores, and by how much its top score leads."""
    return _forward(program, reading, classes, draws, starts, precision, 0)[:2]


def final_states(program: Program, values: Floats, starts: Array) -> Amplitudes:
    """Each input's state after a program without noise."""
    rows = len(values)
    draws = Draws(values, np.arange(rows), np.empty(0, np.int64), np.empty((rows, 0)))
    return _forward(program, NO_READING, 0, draws, starts, np.float64, program.size)[2]


def slopes(
    program: Program, reading: Reading, draws: Draws, starts: Array, cotangent: Floats
) -> Floats:
    """Each row's slope of ``cotangent @ scores`` by the varying columns."""
    # Single precision has too little range for a cotangent of any size.
    sizes = np.abs(cotangent).max(axis=1, keepdims=True)
    scaled = cotangent / np.where(sizes > 0, sizes, 1)
    scaled[np.abs(scaled) < 1e-12] = 0
    work = _workspace(program, draws, 0, np.float32)
    space = AdjointSpace(
        cotangent=_aligned(np.float32, cotangent.shape[1], work.state.shape[2]),
        costate=_aligned(np.float32, *work.state.shape),
        moments=_aligned(np.float32, *work.matrices.shape),
        by_angle=_aligned(np.float64, *work.angles.shape),
    )
    found = np.empty(draws.offsets.shape)
    run = entry_point(backward, "float32")
    run(program, reading, draws, _parts(starts, np.float32), work, space, scaled, found)
    found *= sizes
    return found


def _forward(
    program: Program,
    reading: Reading,
    classes: int,
    draws: Draws,
    starts: Array,
    precision: Any,
    kept: int,
) -> tuple[Floats, Floats, Amplitudes]:
    rows = len(draws.owners)
    found, leads, states = np.empty((rows, classes)), np.empty(rows), np.empty((rows, 2 * kept))
    work = _workspace(program, draws, classes, precision)
    run = entry_point(forward, precision.__name__)
    run(program, reading, draws, _parts(starts, precision), work, found, leads, states)
    return found, leads, states.view(complex)


def _parts(starts: Array, precision: Any) -> Array:
    return starts.view(np.float64).astype(precision, copy=False)


def _workspace(program: Program, draws: Draws, classes: int, precision: Any) -> Workspace:
    lanes = VECTOR_BYTES // np.dtype(precision).itemsize
    return Workspace(
        table=_aligned(np.float64, draws.values.shape[1], lanes),
        angles=_aligned(np.float64, len(program.angles), lanes),
        totals=_aligned(np.float64, classes + 1, lanes),
        weights=_aligned(precision, 1 + 2 * len(program.angles), lanes),
        matrices=_aligned(precision, len(program.matrices), 16, 2, lanes),
        spare=_aligned(precision, int(program.dense["rows"].max(initial=16)), 2, lanes),
        state=_aligned(precision, program.size, 2, lanes),
    )


def _aligned(dtype: Any, *shape: int) -> Array:
    """An empty array in which no vector straddles two cache lines."""
    memory = np.empty(math.prod(shape) * np.dtype(dtype).itemsize + 128, np.uint8)
    return np.ndarray(shape, dtype, memory, -memory.ctypes.data % 128)
