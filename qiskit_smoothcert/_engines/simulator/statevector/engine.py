"""The ideal simulator as an engine, which `select` prefers wherever it can run the model.

It bounds its rounding error, so that rounding settles no vote, and a band is widened by that bound.
The choice of precision thus changes how tight a band is, and never whether it holds.
"""

import threading
from collections.abc import Callable, Iterable
from functools import cached_property
from typing import TYPE_CHECKING, Any, cast
from weakref import WeakKeyDictionary

import numpy as np
from qiskit import QuantumCircuit

from ...._model.inputs import InputState
from ...._model.model import Model
from ...._model.preparations import native_preparation
from ...._model.readout import ObservableReadout
from ...._numbers import Floats, Ints
from ...base import Advance, Batch, EngineInfo, LocalEngine, Pace, Scores, unwatched
from ...device.measure import measurement_bases
from ..angles import NOT_FINITE, AngleTable
from ..batches import (
    BYTES_PER_BATCH,
    DRAWING_COST,
    MULTIPLY_ADDS_PER_BATCH,
    cut_into_pieces,
    redo_close_votes,
    rows_per_batch,
    score_in_pieces,
    seconds_for,
)
from ..gates import MAX_QUBITS, reaching_gates
from ..normals import fill_normal
from ..parts import score_each_input, sum_over_bases
from .lowering import LoweredModel, lower, multiply_adds

if TYPE_CHECKING:
    from ..kernels.launch import KernelCall

_MAX_LOWERED_MODELS = 8  # Kinds of batch to keep; a fit uses only a few.
_BUILDING_COST = 20  # The time of one rotation of a matrix, in multiply-adds.
_BOOKKEEPING_COST = 3200  # The least time of an estimator's draw outside the kernels, likewise.
_SLIGHT_SHARE = 1 / 8  # Double precision is used unasked where it adds no more to a draw's time.
_CACHED_AMPLITUDES = 2**17  # A larger state leaves the cache.
_SECONDS_A_STEP = 0.5  # Between two chances to show progress or to cancel.


class StatevectorEngine(LocalEngine):
    """Exact class scores, for a model that `unsupported_reason` accepts.

    A `precision` is the most by which rounding may move a score that is wanted as a value.
    Without one, values are in double precision, since no spread of the draws is known beforehand.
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
        self._lowered: dict[tuple[bytes, bool], LoweredModel] = {}
        self._by_state: WeakKeyDictionary[InputState, StatevectorEngine] = WeakKeyDictionary()
        self._lock = threading.Lock()

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self._model, self._precision)

    @cached_property
    def _table(self) -> AngleTable:
        model = self._model
        return AngleTable(model.template, model.column_of, len(model.columns))

    def settings(self) -> dict[str, Any] | None:
        if self._precision is None:
            return None
        lowered = self.lowered(self._model.site_columns, has_states=False).fastest
        return {"precision": "double"} if self._needs_double(lowered) else None

    def capacity(self, states: tuple[InputState, ...] | None) -> tuple[int, int]:
        """The most rows, and the most inputs, for a batch of some tens of milliseconds."""
        lowered = self.lowered(self._model.site_columns, has_states=states is not None)
        numbers = self._table.num_columns + self._model.readout.num_classes
        rows = rows_per_batch(self._multiply_adds(lowered.fastest), numbers)

        inputs = rows
        amplitudes = 1 if states is None else 1 << len(self._model.input_qubits)
        if lowered.prefix is not None:
            inputs = min(rows, MULTIPLY_ADDS_PER_BATCH // (2 * multiply_adds(lowered.prefix)))
            amplitudes = lowered.prefix.size
        return rows, max(1, min(inputs, BYTES_PER_BATCH // (16 * amplitudes)))

    def pace(self, states: tuple[InputState, ...] | None, cores: int) -> Pace:
        lowered = self.lowered(self._model.site_columns, has_states=states is not None)
        size = f"{len(self._cone.gates):,} gates on {len(self._cone.qubits)} qubits"
        seconds = self._seconds(lowered.fastest)
        return Pace(seconds / cores, f"on the built-in simulator, with {size}")

    def _multiply_adds(self, lowered: LoweredModel) -> int:
        numbers = self._table.num_columns + self._model.readout.num_classes
        building = _BUILDING_COST * len(lowered.program.rotations)
        return lowered.multiply_adds + building + DRAWING_COST * numbers

    def _seconds(self, lowered: LoweredModel) -> float:
        in_cache = lowered.program.size <= _CACHED_AMPLITUDES
        return seconds_for(self._multiply_adds(lowered), in_cache=in_cache)

    def lowered(self, varying: Ints, *, has_states: bool) -> LoweredModel:
        """The lowered model for batches of one kind."""
        key = np.asarray(varying, np.int64).tobytes(), has_states
        with self._lock:
            if key not in self._lowered:
                if has_states:
                    self._check_room_for_states()
                if len(self._lowered) == _MAX_LOWERED_MODELS:
                    del self._lowered[next(iter(self._lowered))]
                moving = set(self._table.moving(varying))
                self._lowered[key] = lower(
                    self._model, self._cone, self._table, moving, has_states=has_states
                )
            return self._lowered[key]

    def score(self, batch: Batch, advance: Advance = unwatched) -> Scores:
        """Each row's class probabilities or expectations."""
        if any(map(self.has_sites_in, batch.states or ())):
            return score_each_input(batch, self._starting_with, self, advance)
        if self._model.turned_qubits:
            return sum_over_bases(batch, self._by_basis, advance)
        if batch.cotangent is not None:
            scores, gradients = self.gradient(batch, batch.cotangent, advance)
            return Scores(scores, gradients=gradients)
        lowered, call = self._prepared(batch)
        max_rows = _SECONDS_A_STEP / self._seconds(lowered)
        if self._model.reads_values:
            double = self._reads_in_double(lowered, len(batch.varying))
            return _compute_values(lowered, cut_into_pieces(call, max_rows), advance, double=double)
        return Scores(score_in_pieces(call, max_rows, self._error(lowered), advance))

    @cached_property
    def _by_basis(self) -> list["StatevectorEngine"]:
        bases = measurement_bases(cast(ObservableReadout, self._model.readout))
        return [StatevectorEngine(self._model.in_basis(labels), 0.0) for labels in bases]

    def has_sites_in(self, state: InputState) -> bool:
        return self._model.error_model.calibrated and isinstance(state.given, QuantumCircuit)

    def preparation_with_sites(self, state: InputState) -> QuantumCircuit:
        return self._model.with_sites_in(self._preparation(state))

    def _preparation(self, state: InputState) -> QuantumCircuit:
        model, gates = self._model, native_preparation(state.given, self._model.coupler_gate)
        return QuantumCircuit(model.circuit.num_qubits).compose(gates, model.input_qubits)

    def _starting_with(self, state: InputState) -> "StatevectorEngine | None":
        if self.has_sites_in(state) and state not in self._by_state:
            preparation = self._preparation(state)
            self._model.with_sites_in(preparation)  # It refuses a gate without a site.
            model = self._model.starting_with(preparation)
            self._by_state[state] = StatevectorEngine(model, self._precision)
        return self._by_state.get(state)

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
            run = piece.run(np.float64 if batch.precise else np.float32, keep_states=True)
            scores[rows] = redo_close_votes(piece, *run.results[:2], self._error(lowered))
            slopes[rows] = run.slopes(cotangent(scores[rows], rows))
            advance(rows.stop - rows.start)
        return scores, self._table.pull_back(batch, slopes)

    def _prepared(self, batch: Batch, *, slopes: bool = False) -> tuple[LoweredModel, "KernelCall"]:
        from ..kernels.launch import KernelCall, StartStates, final_states

        lowered = self.lowered(batch.varying, has_states=batch.states is not None)
        lowered = lowered if slopes else lowered.fastest
        draws = self._table.draws(batch)
        starts: StartStates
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
        """Values take single precision only if that was allowed, and saves some time."""
        if not varying or self._precision is None or self._needs_double(lowered):
            return True
        doubled = lowered.multiply_adds + _BUILDING_COST * len(lowered.program.rotations)
        return doubled <= _SLIGHT_SHARE * (DRAWING_COST * varying + _BOOKKEEPING_COST)

    def _needs_double(self, lowered: LoweredModel) -> bool:
        error = lowered.error / 2 * self._model.readout.scale  # Of one score, not of a difference.
        return self._precision is not None and error > self._precision

    def _check_room_for_states(self) -> None:
        if (width := len(self._cone.qubits.union(self._model.input_qubits))) > MAX_QUBITS:
            raise ValueError(
                f"with input states the circuit needs {width} qubits but the built-in simulator's "
                f"limit is {MAX_QUBITS}; pass a sampler, such as sampler=AerSimulator()"
            )


def _compute_values(
    lowered: LoweredModel, pieces: Iterable["KernelCall"], advance: Advance, *, double: bool
) -> Scores:
    """Each row's values, in single or in `double` precision."""
    precision = np.float64 if double else np.float32
    values, bounds = [], []
    for piece in pieces:
        scores, leads, variances = piece.run(precision, by_series=True).results
        if np.isnan(leads).any():
            raise ValueError(NOT_FINITE)
        values.append(scores)
        bounds.append(np.zeros(len(scores)) if double else lowered.value_error(variances))
        advance(len(scores))
    rounding = lowered.value_error_in_double + np.concatenate(bounds)
    return Scores(np.concatenate(values), rounding=rounding)
