"""The built-in simulator as an engine, which `select` prefers wherever it can run the model.

It gives `precision` a bound on its rounding error, so that rounding settles no vote.
"""

import threading
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np

from ...._model.inputs import InputState
from ...._model.model import Model
from ...._model.readout import ObservableReadout
from ...._numbers import Floats, Ints
from ...base import Advance, Batch, EngineInfo, LocalEngine, Pace, Scores, unwatched
from .angles import AngleTable
from .light_cone import MAX_QUBITS, reaching_gates
from .lowering import LoweredModel, lower, multiply_adds
from .normals import fill_normal
from .precision import scores_in_steps, settled, steps
from .values import values_of

if TYPE_CHECKING:
    from .kernels.launch import KernelCall

# Journals rest on these: changing one changes how a run that is being resumed is cut up.
_MULTIPLY_ADDS_PER_BATCH = 2_500_000_000
_BYTES_PER_BATCH = 16 << 20
_FEWEST_ROWS = 64
_BUILDING, _DRAWING = 20, 400
"""The time of a matrix's rotation, and of drawing or voting on a number, in multiply-adds."""

_MOST_LOWERED_MODELS = 8

_BOOKKEEPING = 3200
"""The least time that a draw of an estimator takes outside the kernels, in multiply-adds."""
_SLIGHT_SHARE = 1 / 8
"""Double precision is used unasked where it adds no more than this to a draw's time."""

# On one core; past some 2**17 amplitudes a state leaves the cache.
_MULTIPLY_ADDS_A_SECOND, _MULTIPLY_ADDS_A_SECOND_FROM_MEMORY = 4e10, 1.5e10
_CACHED_AMPLITUDES = 2**17
_SECONDS_A_STEP = 0.5


class StatevectorEngine(LocalEngine):
    """Exact class scores, for a model that `unsupported_reason` accepts.

    A `precision` is the most by which rounding may move a score that is wanted as a value.
    """

    info = EngineInfo(
        name="built-in simulator",
        exact=True,
        queued=False,
        fast=True,
        threaded=True,
        differentiable=True,
        notes=(),
        fill_normal=fill_normal,
    )

    def __init__(self, model: Model, precision: float | None = None) -> None:
        self._model, self._precision = model, precision
        self._cone = reaching_gates(model)
        self._table = AngleTable(model.template, model.column_of, len(model.columns))
        self._lowered: dict[tuple[bytes, bool], LoweredModel] = {}
        self._lock = threading.Lock()

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self._model, self._precision)

    def settings(self) -> dict[str, Any] | None:
        if self._precision is None:
            return None
        lowered = self.lowered(self._model.site_columns, has_states=False).fastest
        return {"precision": "double"} if self._needs_double(lowered) else None

    def capacity(self, states: tuple[InputState, ...] | None) -> tuple[int, int]:
        """The most rows, and the most inputs, for a batch of some tens of milliseconds."""
        lowered = self.lowered(self._model.site_columns, has_states=states is not None)
        numbers = self._table.num_columns + self._model.readout.num_classes
        each = self._multiply_adds(lowered, _nominal_multiply_adds(self._model, lowered))
        rows = min(_MULTIPLY_ADDS_PER_BATCH // each, _BYTES_PER_BATCH // (8 * numbers))
        rows = max(_FEWEST_ROWS, rows - rows % (1024 if rows > 1024 else _FEWEST_ROWS))

        inputs, amplitudes = rows, 1 if states is None else 1 << len(self._model.input_qubits)
        if lowered.prefix is not None:
            inputs = min(rows, _MULTIPLY_ADDS_PER_BATCH // (2 * multiply_adds(lowered.prefix)))
            amplitudes = lowered.prefix.size
        return rows, max(1, min(inputs, _BYTES_PER_BATCH // (16 * amplitudes)))

    def pace(self, states: tuple[InputState, ...] | None, cores: int) -> Pace:
        lowered = self.lowered(self._model.site_columns, has_states=states is not None)
        size = f"{len(self._cone.gates):,} gates on {len(self._cone.qubits)} qubits"
        seconds = self._seconds(lowered.fastest)
        return Pace(seconds / cores, f"on the built-in simulator, with {size}")

    def _multiply_adds(self, lowered: LoweredModel, on_state: int) -> int:
        numbers = self._table.num_columns + self._model.readout.num_classes
        return on_state + _BUILDING * len(lowered.program.rotations) + _DRAWING * numbers

    def _seconds(self, lowered: LoweredModel) -> float:
        cached = lowered.program.size <= _CACHED_AMPLITUDES
        speed = _MULTIPLY_ADDS_A_SECOND if cached else _MULTIPLY_ADDS_A_SECOND_FROM_MEMORY
        return self._multiply_adds(lowered, lowered.multiply_adds) / speed

    def lowered(self, varying: Ints, *, has_states: bool) -> LoweredModel:
        """The lowered model for batches of one kind."""
        key = np.asarray(varying, np.int64).tobytes(), has_states
        with self._lock:
            if key not in self._lowered:
                if has_states:
                    self._check_room_for_states()
                if len(self._lowered) == _MOST_LOWERED_MODELS:
                    del self._lowered[next(iter(self._lowered))]
                moving = set(self._table.moving(varying))
                self._lowered[key] = lower(
                    self._model, self._cone, self._table, moving, has_states=has_states
                )
            return self._lowered[key]

    def score(self, batch: Batch, advance: Advance = unwatched) -> Scores:
        """Each row's class probabilities or expectations."""
        if batch.cotangent is not None:
            scores, gradients = self.gradient(batch, batch.cotangent, advance)
            return Scores(scores, gradients=gradients)
        lowered, call = self._prepared(batch)
        step = _SECONDS_A_STEP / self._seconds(lowered)
        if self._model.reads_values:
            double = self._reads_in_double(lowered, len(batch.varying))
            return values_of(lowered, steps(call, step), advance, double=double)
        return Scores(scores_in_steps(call, step, self._error(lowered), advance))

    def gradient(
        self,
        batch: Batch,
        cotangent: Callable[[Floats, slice], Floats],
        advance: Advance = unwatched,
    ) -> tuple[Floats, Floats]:
        """The scores, and each row's slopes of a loss by the varying columns.

        Args:
            batch: The draws.
            cotangent: Given the scores of some rows and which rows they are, the loss's slope
                by each of those scores.
            advance: As for `score`.
        """
        lowered, call = self._prepared(batch, slopes=True)
        scores = np.empty((len(call.draws.owners), call.classes))
        slopes = np.empty(call.draws.offsets.shape)
        for rows in call.pieces():
            piece = call.take(rows)
            run = piece.run(np.float32, keep_states=True)
            scores[rows] = settled(piece, *run.results[:2], self._error(lowered))
            slopes[rows] = run.slopes(cotangent(scores[rows], rows))
            advance(rows.stop - rows.start)
        return scores, self._table.pull_back(batch, slopes)

    def _prepared(self, batch: Batch, *, slopes: bool = False) -> tuple[LoweredModel, "KernelCall"]:
        from .kernels.launch import KernelCall, Starts, final_states

        lowered = self.lowered(batch.varying, has_states=batch.states is not None)
        lowered = lowered if slopes else lowered.fastest
        draws = self._table.draws(batch)
        starts: Starts
        if batch.states is None:
            starts = np.ones((len(batch.values), 1), dtype=complex)
        else:
            starts = [state.amplitudes for state in batch.states]
        if lowered.prefix is not None:
            starts = final_states(lowered.prefix, draws.values, starts)
        classes = self._model.readout.num_classes
        return lowered, KernelCall(
            lowered.program, lowered.readout, classes, draws, starts, lowered.sweeps
        )

    def _error(self, lowered: LoweredModel) -> float:
        model = self._model
        return lowered.error * model.readout.scale if model.head is None else np.inf

    def _reads_in_double(self, lowered: LoweredModel, varying: int) -> bool:
        """Values take double precision if they need it, or if it adds little to a draw's time."""
        if not varying or self._needs_double(lowered):
            return True
        doubled = lowered.multiply_adds + _BUILDING * len(lowered.program.rotations)
        return doubled <= _SLIGHT_SHARE * (_DRAWING * varying + _BOOKKEEPING)

    def _needs_double(self, lowered: LoweredModel) -> bool:
        error = lowered.error / 2 * self._model.readout.scale  # Of one score, not of a difference.
        return self._precision is not None and error > self._precision

    def _check_room_for_states(self) -> None:
        if (width := len(self._cone.qubits.union(self._model.input_qubits))) > MAX_QUBITS:
            raise ValueError(
                f"with input states the circuit needs {width} qubits but the built-in simulator's "
                f"limit is {MAX_QUBITS}; pass a sampler, such as sampler=AerSimulator()"
            )


def _nominal_multiply_adds(model: Model, lowered: LoweredModel) -> int:
    """What a draw counts for in a batch. Seeded fits rest on it, so it ignores faster readouts."""
    operators = model.readout.operators if isinstance(model.readout, ObservableReadout) else ()
    reading = 6 * sum(map(len, operators)) * lowered.program.size
    return multiply_adds(lowered.program) + 2 * len(lowered.readout.outcomes) + reading
