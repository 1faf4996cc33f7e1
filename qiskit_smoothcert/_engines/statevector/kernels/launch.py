"""Allocates memory for the kernels and calls them."""

import math
from typing import Any

import numpy as np

from ...._arrays import Amplitudes, Floats
from ..angles import Draws
from ..layout import Array, Program, Reading
from ..reading import NO_READING
from .adjoint import AdjointSpace, backward
from .compiling import VECTOR_BYTES, entry_point
from .forward import Workspace, forward
from .matrices import MATRIX_VECTORS, SUM

_BYTES_KEPT = 8 << 20


class Run:
    """Some draws, simulated in one precision.

    Attributes:
        scores: Each row's class scores.
        leads: By how much each row's top score leads; NaN if an angle is not finite.
    """

    def __init__(
        self,
        program: Program,
        reading: Reading,
        classes: int,
        draws: Draws,
        starts: Amplitudes,
        precision: Any,
        *,
        keep_states: bool = False,
    ) -> None:
        rows, lanes = len(draws.owners), VECTOR_BYTES // np.dtype(precision).itemsize
        columns, angles = draws.values.shape[1], len(program.angles)
        groups = math.ceil(rows / lanes) if keep_states else 1
        self._job = program, reading, draws
        self._work = Workspace(
            centres=_aligned(np.float64, columns, lanes),
            table=_aligned(np.float64, columns, lanes),
            angles=_aligned(np.float64, angles, lanes),
            totals=_aligned(np.float64, classes + 1, lanes),
            sines=_aligned(precision, angles, 2, lanes),
            matrices=_aligned(precision, len(program.matrices), MATRIX_VECTORS, lanes),
            spare=_aligned(precision, int(program.dense["rows"].max(initial=0)), 2, lanes),
            states=_aligned(precision, groups, program.size, 2, lanes),
        )
        self.scores: Floats = np.empty((rows, classes))
        self.leads: Floats = np.empty(rows)
        parts = starts.view(np.float64).astype(precision, copy=False)
        run = entry_point(forward, precision.__name__)
        run(*self._job, parts, self._work, self.scores, self.leads)

    def states(self) -> Amplitudes:
        """Each row's final state, of a run in double precision that kept them."""
        kept, rows = self._work.states, len(self.leads)
        by_row = kept[..., :rows].transpose(0, 3, 1, 2).copy().reshape(-1, 2 * kept.shape[1])
        return by_row[:rows].view(complex)

    def slopes(self, cotangent: Floats) -> Floats:
        """Each row's slope of ``cotangent @ scores`` by the varying columns.

        It is for a run in single precision that kept its states, and it uses them up.
        """
        # Single precision has too little range for a cotangent of any size.
        sizes = np.abs(cotangent).max(axis=1, keepdims=True)
        scaled = np.ascontiguousarray(cotangent / np.where(sizes > 0, sizes, 1), np.float64)
        scaled[np.abs(scaled) < 1e-12] = 0
        work, lanes = self._work, self._work.table.shape[1]
        space = AdjointSpace(
            cotangent=_aligned(np.float32, cotangent.shape[1], lanes),
            costate=_aligned(np.float32, *work.states.shape[1:]),
            inverse=_aligned(np.float32, MATRIX_VECTORS, lanes),
            moments=_aligned(np.float32, len(work.matrices), SUM, lanes),
            by_angle=_aligned(np.float64, *work.angles.shape),
            by_column=_aligned(np.float64, *work.table.shape),
        )
        found = np.empty(self._job[2].offsets.shape)
        entry_point(backward, "float32")(*self._job, work, space, scaled, found)
        found *= sizes
        return found


def final_states(program: Program, values: Floats, starts: Amplitudes) -> Amplitudes:
    """Each input's state after a program without noise."""
    rows = len(values)
    draws = Draws(values, np.arange(rows), np.empty(0, np.int64), np.empty((rows, 0)))
    return Run(program, NO_READING, 0, draws, starts, np.float64, keep_states=True).states()


def rows_to_keep(program: Program) -> int:
    """For how many rows at a time it pays to keep the states, in single precision."""
    return VECTOR_BYTES // 4 * max(1, _BYTES_KEPT // (2 * VECTOR_BYTES * program.size))


def _aligned(dtype: Any, *shape: int) -> Array:
    """An empty array in which no vector straddles two cache lines."""
    memory = np.empty(math.prod(shape) * np.dtype(dtype).itemsize + 128, np.uint8)
    return np.ndarray(shape, dtype, memory, -memory.ctypes.data % 128)
