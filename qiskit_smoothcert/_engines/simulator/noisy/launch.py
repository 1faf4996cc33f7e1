"""Allocates memory for the noisy kernels and calls them. Importing it loads Numba."""

import hashlib
from collections.abc import Callable, Sequence
from functools import cache
from importlib.resources import files
from typing import Any, NamedTuple

import numpy as np

from ...._numbers import Floats, Ints
from ..statevector.arrays import AngleRows, Array
from ..statevector.kernels.compiling import VECTOR_BYTES, entry_point
from ..statevector.kernels.launch import aligned
from .arrays import Program
from .channels import WIDEST_GATE
from .kernels import Workspace, forward


class NoisyCall(NamedTuple):
    """Draws to simulate with noise."""

    program: Program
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
        """The state in which a single row ends, and after it numbers without meaning."""
        return self._run(np.float64)[2][..., 0].ravel()

    def _run(self, precision: Any) -> tuple[Floats, Floats, Array]:
        program, draws, starts = self
        rows, lanes = len(draws.owners), VECTOR_BYTES // np.dtype(precision).itemsize
        columns, angles, classes = (
            draws.values.shape[1],
            len(program.angles),
            len(program.constants),
        )
        work = Workspace(
            centres=aligned(np.float64, columns, lanes),
            table=aligned(np.float64, columns, lanes),
            angles=aligned(np.float64, angles, lanes),
            totals=aligned(np.float64, classes, lanes),
            sines=aligned(precision, angles, 2, lanes),
            matrices=aligned(precision, len(program.chains), 12, lanes),
            spare=aligned(precision, 4**WIDEST_GATE, lanes),
            # In pairs, which is the shape that `load_starts` knows.
            states=aligned(precision, 2, (program.size + 1) // 2, 2, lanes),
        )
        first = np.ones((len(draws.values), 2)) if starts is None else [each() for each in starts]
        program = program._replace(numbers=program.numbers.astype(precision))
        scores, leads = np.empty((rows, classes)), np.empty(rows)
        run = entry_point(forward, f"{precision.__name__}_{_version()}")
        side = run(program, draws, np.asarray(first, precision), work, scores, leads)
        return scores, leads, work.states[side]


@cache
def _version() -> str:
    """`entry_point` knows the sources of the state-vector kernels only."""
    sources = (files(__package__) / name for name in ("arrays.py", "kernels.py"))
    return hashlib.sha256(b"".join(source.read_bytes() for source in sources)).hexdigest()[:8]
