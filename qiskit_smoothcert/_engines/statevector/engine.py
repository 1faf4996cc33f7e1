"""The built-in simulator as an engine."""

import threading
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np

from ..._arrays import Floats, Ints
from ..._model.inputs import InputState
from ..._model.model import Model
from ..base import Batch, Cost, Scores
from .angles import NOT_FINITE, AngleTable
from .light_cone import MAX_QUBITS, light_cone
from .lowering import LoweredModel, lower, multiply_adds

if TYPE_CHECKING:
    from .kernels.launch import KernelCall

# Journals rest on these: changing one changes how a run that is being resumed is cut up.
_MULTIPLY_ADDS_PER_BATCH = 2_500_000_000
_BYTES_PER_BATCH = 16 << 20
_FEWEST_ROWS = 64

_MOST_PLANS = 8


class StatevectorEngine:
    """Exact class scores, for a model that `unsupported_reason` accepts."""

    name = "built-in simulator"
    exact = True
    queued = False

    def __init__(self, model: Model) -> None:
        self._model = model
        self._cone = light_cone(model)
        self._table = AngleTable(model)
        self._plans: dict[tuple[bytes, bool], LoweredModel] = {}
        self._lock = threading.Lock()

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self._model,)

    def cost(self, batch: Batch) -> Cost | None:
        return None

    def capacity(self, states: tuple[InputState, ...] | None) -> tuple[int, int]:
        """The most rows, and the most inputs, for a batch of some tens of milliseconds."""
        plan = self.plan(self._model.site_columns, has_states=states is not None)
        numbers = self._table.num_columns + self._model.readout.num_classes
        # Building matrices, drawing and voting, in the time of so many multiply-adds.
        each = plan.multiply_adds + 20 * len(plan.program.turns) + 400 * numbers
        rows = min(_MULTIPLY_ADDS_PER_BATCH // each, _BYTES_PER_BATCH // (8 * numbers))
        rows = max(_FEWEST_ROWS, rows - rows % (1024 if rows > 1024 else _FEWEST_ROWS))

        inputs, amplitudes = rows, 1 if states is None else 1 << len(self._model.input_qubits)
        if plan.prefix is not None:
            inputs = min(rows, _MULTIPLY_ADDS_PER_BATCH // (2 * multiply_adds(plan.prefix)))
            amplitudes = plan.prefix.size
        return rows, max(1, min(inputs, _BYTES_PER_BATCH // (16 * amplitudes)))

    def plan(self, varying: Ints, *, has_states: bool) -> LoweredModel:
        """The lowered model for batches of one kind."""
        key = np.asarray(varying, np.int64).tobytes(), has_states
        with self._lock:
            if key not in self._plans:
                if has_states:
                    self._check_room_for_states()
                if len(self._plans) == _MOST_PLANS:
                    del self._plans[next(iter(self._plans))]
                moving = set(self._table.moving(varying))
                self._plans[key] = lower(
                    self._model, self._cone, self._table, moving, has_states=has_states
                )
            return self._plans[key]

    def score(self, batch: Batch) -> Scores:
        """Each row's class probabilities or expectations."""
        plan, job = self._prepared(batch)
        # Without noise there is one row for each input, so double precision costs little.
        if not len(batch.varying):
            return Scores(_exact_scores(job))
        # The run's memory is freed here, before any row is done again.
        scores, leads = job.run(np.float32).results
        return Scores(self._settled(plan, job, scores, leads))

    def gradient(
        self, batch: Batch, cotangent: Callable[[Floats, slice], Floats]
    ) -> tuple[Floats, Floats]:
        """The scores, and each row's slopes of a loss by the varying columns.

        Args:
            batch: The draws.
            cotangent: Given the scores of some rows and which rows they are, the loss's slope
                by each of those scores.
        """
        plan, job = self._prepared(batch)
        scores = np.empty((len(job.draws.owners), job.classes))
        slopes = np.empty(job.draws.offsets.shape)
        for rows in job.pieces():
            piece = job.take(rows)
            run = piece.run(np.float32, keep_states=True)
            scores[rows] = self._settled(plan, piece, *run.results)
            slopes[rows] = run.slopes(cotangent(scores[rows], rows))
        return scores, self._table.pull_back(batch, slopes)

    def _prepared(self, batch: Batch) -> tuple[LoweredModel, "KernelCall"]:
        from .kernels.launch import KernelCall, Starts, final_states

        plan = self.plan(batch.varying, has_states=batch.states is not None)
        draws = self._table.draws(batch)
        starts: Starts
        if batch.states is None:
            starts = np.ones((len(batch.values), 1), dtype=complex)
        else:
            starts = [state.amplitudes for state in batch.states]
        if plan.prefix is not None:
            starts = final_states(plan.prefix, draws.values, starts)
        return plan, KernelCall(
            plan.program, plan.reading, self._model.readout.num_classes, draws, starts
        )

    def _settled(
        self, plan: LoweredModel, job: "KernelCall", scores: Floats, leads: Floats
    ) -> Floats:
        """Single-precision scores, with the rows that rounding could have decided done again.

        A top probability near zero is among them, since it cannot lead by more than itself.
        """
        if (rows := np.flatnonzero(~(leads > plan.error * self._model.readout.scale))).size:
            scores[rows] = _exact_scores(job.take(rows))
        return scores

    def _check_room_for_states(self) -> None:
        if (width := len(self._cone.qubits.union(self._model.input_qubits))) > MAX_QUBITS:
            raise ValueError(
                f"with input states the circuit needs {width} qubits but the built-in simulator's "
                f"limit is {MAX_QUBITS}; pass a sampler, such as sampler=AerSimulator()"
            )


def _exact_scores(job: "KernelCall") -> Floats:
    scores, leads = job.run(np.float64).results
    if np.isnan(leads).any():
        raise ValueError(NOT_FINITE)
    return scores
