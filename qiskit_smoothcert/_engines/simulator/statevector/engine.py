"""The ideal simulator as an engine, which `select` prefers wherever it can run the model.

It runs each kind of batch on the cheaper of two kernels: a state vector, or the live qubits. Both
bound their rounding error, so that rounding settles no vote, and a band is widened by that bound.
The choice of precision thus changes how tight a band is, and never whether it holds.
"""

import threading
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, cast

import numpy as np
from qiskit import QuantumCircuit

from ...._model.inputs import InputState
from ...._model.model import Model
from ...._model.preparations import native_preparation
from ...._model.readout import ObservableReadout, OutcomeReadout
from ...._numbers import Floats, Ints
from ...base import Advance, Batch, EngineInfo, Pace, Scores, unwatched
from ...device.measure import measurement_bases
from ..angles import NOT_FINITE, AngleTable
from ..arrays import Array
from ..batches import (
    BYTES_PER_BATCH,
    DRAWING_COST,
    MULTIPLY_ADDS_PER_BATCH,
    SECONDS_A_FAST_DRAW,
    SECONDS_A_STEP,
    cut_into_pieces,
    redo_close_votes,
    rows_per_batch,
    score_in_pieces,
    seconds_for,
)
from ..front import Simulator
from ..gates import MAX_QUBITS, UnsupportedError, reaching_gates
from ..noisy.ideal import ideal_kernel
from ..noisy.live import LiveQubits
from ..noisy.readout import too_many_bits
from ..normals import fill_normal
from .lowering import LoweredModel, lower, multiply_adds

if TYPE_CHECKING:
    from ..kernels.launch import KernelCall

_MAX_LOWERED_MODELS = 8  # Kinds of batch to keep; a fit uses only a few.
_BUILDING_COST = 20  # The time of one rotation of a matrix, in multiply-adds.
_BOOKKEEPING_COST = 3200  # The least time of an estimator's draw outside the kernels, likewise.
_SLIGHT_SHARE = 1 / 8  # Double precision is used unasked where it adds no more to a draw's time.
_CACHED_AMPLITUDES = 2**17  # A larger state leaves the cache.

_MIN_QUBITS_FOR_LIVE = 12  # A narrower state saves too little to pay for compiling a second kernel.
_LEAST_COST = 16  # Of an amplitude of a state vector, in multiply-adds.
_ADJOINT_PASSES = 4  # The time of a draw with its slopes, in plain draws.


def unsupported_reason(model: Model) -> str | None:
    """Why the built-in simulator cannot give the model's exact scores, as a clause, or None."""
    try:
        StatevectorEngine(model)
    except UnsupportedError as reason:
        return str(reason)
    return None


class StatevectorEngine(Simulator):
    """Exact class scores, or those of so many `shots`; it raises `UnsupportedError` if it cannot.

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

    _title = "the built-in simulator"
    _remedy_for_states = "pass a sampler, such as sampler=AerSimulator()"

    def __init__(
        self, model: Model, precision: float | None = None, shots: int | None = None
    ) -> None:
        super().__init__(model)
        self._precision, self._shots = precision, shots
        self._cone = reaching_gates(model)
        self._lowered: dict[tuple[bytes, bool], LoweredModel] = {}
        self._choices: dict[tuple[bool, bool], bool] = {}
        self._lock = threading.Lock()
        if shots is not None:
            is_fast = self.kernel.seconds(approximate=True) < SECONDS_A_FAST_DRAW
            self.info = replace(self.info, exact=False, fast=is_fast, differentiable=False)
        elif isinstance(model.readout, OutcomeReadout) and model.readout.table is None:
            raise UnsupportedError(too_many_bits(model.readout))
        elif (width := len(self._cone.qubits)) > MAX_QUBITS:
            try:
                self.info = replace(self.info, fast=self.kernel.seconds() < SECONDS_A_FAST_DRAW)
            except UnsupportedError as reason:
                raise type(reason)(
                    f"{width} qubits can affect the readout, which is over the limit of "
                    f"{MAX_QUBITS} for a state vector, and {reason}"
                ) from None

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self._model, self._precision, self._shots)

    @cached_property
    def kernel(self) -> LiveQubits:
        """That of the live qubits, or an `UnsupportedError`."""
        return ideal_kernel(self._model, self._cone, self._table, self._shots)

    def _uses_live_qubits(self, *, has_states: bool, slopes: bool = False) -> bool:
        if (key := (has_states, slopes)) not in self._choices:
            self._choices[key] = self._prefers_live_qubits(*key)
        return self._choices[key]

    def _prefers_live_qubits(self, has_states: bool, slopes: bool) -> bool:
        qubits = self._cone.qubits.union(self._model.input_qubits if has_states else ())
        if self._shots is not None or len(qubits) > MAX_QUBITS:
            return True
        if has_states or len(qubits) < _MIN_QUBITS_FOR_LIVE:
            return False
        if self._model.readout.num_classes**2 > 1 << len(qubits):
            return False  # Each class may have as many terms as there are classes.
        seconds = self._live_seconds
        if slopes:  # There they take a pass in double precision for each site.
            seconds *= 2 * max(1, len(self._model.sites)) / _ADJOINT_PASSES
        if seconds < seconds_for(_LEAST_COST << len(qubits), in_cache=True):
            return True  # Without lowering for a state vector, which takes long if it is wide.
        lowered = self.lowered(self._model.site_columns, has_states=False)
        return seconds < self._seconds(lowered if slopes else lowered.fastest)

    @property
    def _has_projectors(self) -> bool:
        readout = self._model.readout
        return isinstance(readout, ObservableReadout) and readout.has_projectors

    @cached_property
    def _live_seconds(self) -> float:
        with suppress(UnsupportedError):
            return self.kernel.seconds()
        return np.inf

    @cached_property
    def _table(self) -> AngleTable:
        model = self._model
        return AngleTable(model.template, model.column_of, len(model.columns))

    def settings(self) -> dict[str, Any] | None:
        if self._precision is None or self._shots or len(self._cone.qubits) > MAX_QUBITS:
            return None
        if self._has_projectors and self._uses_live_qubits(has_states=False):
            return None
        lowered = self.lowered(self._model.site_columns, has_states=False).fastest
        return {"precision": "double"} if self._needs_double(lowered) else None

    def capacity(self, states: tuple[InputState, ...] | None) -> tuple[int, int]:
        """The most rows, and the most inputs, for a batch of some tens of milliseconds."""
        if self._uses_live_qubits(has_states=states is not None):
            with self._refusing_states():
                return (self.kernel.capacity(states),) * 2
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
        if self._uses_live_qubits(has_states=states is not None):
            with self._refusing_states():
                return self.kernel.pace(states, cores, self.info.name)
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
                if len(self._lowered) == _MAX_LOWERED_MODELS:
                    del self._lowered[next(iter(self._lowered))]
                moving = set(self._table.moving(varying))
                model = self._model
                if self._has_projectors:
                    readout = cast(ObservableReadout, model.readout).in_pauli_strings
                    model = replace(model, readout=readout)
                self._lowered[key] = lower(
                    model, self._cone, self._table, moving, has_states=has_states
                )
            return self._lowered[key]

    def measure(self, batch: Batch, shots: int, advance: Advance = unwatched) -> Array:
        return self.kernel.measure(batch, shots, advance)

    def _run(self, batch: Batch, advance: Advance) -> Scores:
        if batch.cotangent is not None:
            scores, gradients = self.gradient(batch, batch.cotangent, advance)
            return Scores(scores, gradients=gradients)
        if self._uses_live_qubits(has_states=batch.states is not None):
            return self.kernel.score(batch, advance)
        lowered, call = self._prepared(batch)
        max_rows = SECONDS_A_STEP / self._seconds(lowered)
        if self._model.reads_values:
            double = self._reads_in_double(lowered, len(batch.varying))
            return _compute_values(lowered, cut_into_pieces(call, max_rows), advance, double=double)
        error = self._error(lowered) + batch.close_leads[1]
        return Scores(score_in_pieces(call, max_rows, error, advance))

    def _build_for_bases(self) -> list[Simulator]:
        bases = measurement_bases(cast(ObservableReadout, self._model.readout))
        return [
            StatevectorEngine(self._model.in_basis(labels), 0.0, self._shots) for labels in bases
        ]

    def has_sites_in(self, state: InputState) -> bool:
        return self._model.error_model.calibrated and isinstance(state.given, QuantumCircuit)

    def preparation_with_sites(self, state: InputState) -> QuantumCircuit:
        return self._model.with_sites_in(self._preparation(state))

    def _preparation(self, state: InputState) -> QuantumCircuit:
        model, gates = self._model, native_preparation(state.given, self._model.coupler_gate)
        return QuantumCircuit(model.circuit.num_qubits).compose(gates, model.input_qubits)

    def _build_for_state(self, state: InputState) -> Simulator:
        preparation = self._preparation(state)
        self._model.with_sites_in(preparation)  # It refuses a gate without a site.
        model = self._model.starting_with(preparation)
        return StatevectorEngine(model, self._precision, self._shots)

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
        if self._uses_live_qubits(has_states=batch.states is not None, slopes=True):
            if batch.precise:  # That kernel's slopes are finite differences.
                scores = self.kernel.score(replace(batch, cotangent=None), advance).values
                return scores, np.full(batch.offsets.shape, np.nan)
            found = self.kernel.score(replace(batch, cotangent=cotangent), advance)
            return found.values, cast(Floats, found.gradients)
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
