"""Allocates memory for the kernels and calls them. Importing it loads Numba."""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from ...._numbers import Amplitudes, Floats, Ints
from ..arrays import (
    FRESH_QUBIT,
    NO_READOUT,
    WIDEST_GATE,
    AngleRows,
    Array,
    LoweredReadout,
    NoisyProgram,
    StateProgram,
    Sweeps,
)
from .adjoint import AdjointSpace, backward
from .compiling import VECTOR_BYTES, entry_point
from .layers import forward_by_layers
from .noisy import NoisyWorkspace, Shots, forward_with_noise
from .statevector import MATRIX_VECTORS, MOMENTS, SUM, RowResults, StateWorkspace, forward

StartStates: TypeAlias = Amplitudes | list[Amplitudes]

_BYTES_KEPT = 8 << 20  # Of final states, which slopes start from.
_ONE_PASS = Shots(np.empty((0, 1, 0)), np.empty((0, 1, 0), np.uint8))


class KernelCall(NamedTuple):
    """Draws to simulate."""

    program: StateProgram
    readout: LoweredReadout
    classes: int
    draws: AngleRows
    starts: StartStates
    """Each input's state where the program begins."""
    sweeps: Sweeps | None = None

    def take(self, rows: Ints | slice) -> "KernelCall":
        """Some of the rows, in rising order, with only the inputs that they belong to."""
        draws, inputs = self.draws.take(rows)
        return self._replace(draws=draws, starts=[self.starts[index] for index in inputs])

    def pieces(self) -> list[slice]:
        """Runs of rows that are short enough to keep all their states in single precision."""
        groups = max(1, _BYTES_KEPT // (2 * VECTOR_BYTES * self.program.size))
        rows, size = len(self.draws.owners), groups * VECTOR_BYTES // 4
        return [slice(first, min(first + size, rows)) for first in range(0, rows, size)]

    def scores(self, precision: Any) -> tuple[Floats, Floats]:
        return self.run(precision).results[:2]

    def run(
        self, precision: Any, *, keep_states: bool = False, by_series: bool = False
    ) -> "KernelResult":
        program, readout, classes, draws, starts, sweeps = self
        rows, lanes = len(draws.owners), VECTOR_BYTES // np.dtype(precision).itemsize
        columns, angles = draws.values.shape[1], len(program.angles)
        groups = math.ceil(rows / lanes) if keep_states else 1
        work = StateWorkspace(
            centres=aligned(np.float64, columns, lanes),
            table=aligned(np.float64, columns, lanes),
            angles=aligned(np.float64, angles, lanes),
            totals=aligned(np.float64, classes, lanes),
            moments=aligned(np.float64, MOMENTS, lanes),
            sines=aligned(precision, angles, 2, lanes),
            matrices=aligned(precision, len(program.matrices), MATRIX_VECTORS, lanes),
            spare=aligned(precision, int(program.dense["rows"].max(initial=0)), 2, lanes),
            states=aligned(precision, groups, program.size, 2, lanes),
            by_series=by_series,
        )
        parts = np.asarray(starts, np.promote_types(precision, np.complex64)).view(precision)
        results = RowResults(np.empty((rows, classes)), np.empty(rows), np.empty(rows))
        arguments = program, readout, draws, parts, work, results
        if sweeps is None:
            self.launch(forward, precision, *arguments)
        else:
            self.launch(forward_by_layers, precision, sweeps, *arguments)
        return KernelResult(self, work, results)

    def launch(self, kernel: Callable[..., None], precision: Any, *arguments: Any) -> None:
        """Call the variant of a kernel that has the code which this program needs."""
        if len(self.program.dense) or len(self.readout.operators):
            entry_point(kernel, f"{precision.__name__}_with_extras")(*arguments, True)
        else:
            entry_point(kernel, precision.__name__)(*arguments, None)


class KernelResult(NamedTuple):
    """A call that has been simulated."""

    call: KernelCall
    work: StateWorkspace
    results: RowResults

    def slopes(self, cotangent: Floats) -> Floats:
        """Each row's slope of ``cotangent @ scores`` by the varying columns.

        It is for a run that kept its states, and it uses them up.
        """
        # Single precision has too little range for a cotangent of any size.
        sizes = np.abs(cotangent).max(axis=1, keepdims=True)
        scaled = np.ascontiguousarray(cotangent / np.where(sizes > 0, sizes, 1), np.float64)
        scaled[np.abs(scaled) < 1e-12] = 0
        call, work, lanes = self.call, self.work, self.work.table.shape[1]
        precision = work.states.dtype.type
        space = AdjointSpace(
            cotangent=aligned(precision, cotangent.shape[1], lanes),
            costate=aligned(precision, *work.states.shape[1:]),
            inverse=aligned(precision, MATRIX_VECTORS, lanes),
            moments=aligned(precision, len(work.matrices), SUM, lanes),
            by_angle=aligned(np.float64, *work.angles.shape),
            by_column=aligned(np.float64, *work.table.shape),
        )
        found = np.empty(call.draws.offsets.shape)
        arguments = call.program, call.readout, call.draws, work, space, scaled, found
        call.launch(backward, precision, *arguments)
        found *= sizes
        return found


def final_states(program: StateProgram, values: Floats, starts: StartStates) -> Amplitudes:
    """Each input's state after a program without noise."""
    rows = len(values)
    draws = AngleRows(values, np.arange(rows), np.empty(0, np.int64), np.empty((rows, 0)))
    kept = (
        KernelCall(program, NO_READOUT, 0, draws, starts)
        .run(np.float64, keep_states=True)
        .work.states
    )
    by_row = kept[..., :rows].transpose(0, 3, 1, 2).copy().reshape(-1, 2 * program.size)
    return by_row[:rows].view(complex)


def aligned(dtype: Any, *shape: int) -> Array:
    """An empty array in which no vector straddles two cache lines."""
    memory = np.empty(math.prod(shape) * np.dtype(dtype).itemsize + 128, np.uint8)
    return np.ndarray(shape, dtype, memory, -memory.ctypes.data % 128)


class NoisyCall(NamedTuple):
    """Draws to simulate with noise."""

    program: NoisyProgram
    draws: AngleRows
    starts: Sequence[Callable[[], Floats]] | None
    """What gives each input's state where the program begins; None if no qubit is live there."""

    def take(self, rows: Ints | slice) -> "NoisyCall":
        draws, inputs = self.draws.take(rows)
        return NoisyCall(self.program, draws, self.starts and [self.starts[i] for i in inputs])

    def scores(self, precision: Any) -> tuple[Floats, Floats]:
        scores, leads, _ = self._run(precision)
        return scores, leads

    def final_state(self) -> Floats:
        """The array of states after a single row."""
        return self._run(np.float64)[2][..., 0].ravel()

    def measure(self, uniforms: Floats) -> Array | None:
        """The bit that each of the `Shots.uniforms` draws; None if an angle is not finite."""
        shots = Shots(uniforms, np.empty(uniforms.shape, np.uint8))
        return None if np.isnan(self._run(np.float64, shots)[1]).any() else shots.bits

    def _run(self, precision: Any, shots: Shots = _ONE_PASS) -> tuple[Floats, Floats, Array]:
        program, draws, starts = self
        rows, lanes = len(draws.owners), VECTOR_BYTES // np.dtype(precision).itemsize
        columns, angles = draws.values.shape[1], len(program.angles)
        classes = len(program.constants)
        work = NoisyWorkspace(
            centres=aligned(np.float64, columns, lanes),
            table=aligned(np.float64, columns, lanes),
            angles=aligned(np.float64, angles, lanes),
            totals=aligned(np.float64, classes, lanes),
            sines=aligned(precision, angles, 2, lanes),
            matrices=aligned(precision, len(program.chains), 12, lanes),
            spare=aligned(precision, 4**WIDEST_GATE, lanes),
            # In pairs, which is the shape that `load_starts` knows.
            state=aligned(precision, (program.size + 1) // 2, 2, lanes),
        )
        first = np.tile(np.array(FRESH_QUBIT, precision), (len(draws.values), 1))
        if starts is not None:
            first = np.hstack([first, np.array([each() for each in starts], precision)])
        program = program._replace(numbers=program.numbers.astype(precision))
        scores, leads = np.empty((rows, classes)), np.empty(rows)
        run = entry_point(forward_with_noise, precision.__name__)
        run(program, draws, first, work, shots, scores, leads)
        return scores, leads, work.state
