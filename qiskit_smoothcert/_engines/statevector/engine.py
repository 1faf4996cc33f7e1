"""The built-in simulator as an engine."""

import threading
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np

from ..._arrays import Amplitudes, Floats, Ints
from ..._model.inputs import InputState
from ..._model.model import Model
from ..base import Batch, Cost, Scores
from .angles import AngleTable, Draws
from .cone import MAX_QUBITS, light_cone
from .plan import Plan, make_plan

if TYPE_CHECKING:
    from .kernels.launch import Run

_OPERATIONS_PER_BATCH = 2_000_000_000
_BYTES_PER_BATCH = 32 << 20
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
        self._plans: dict[tuple[bytes, bool], Plan] = {}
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
        each = plan.operations + 20 * len(plan.program.turns) + 300 * numbers
        rows = max(64, min(_OPERATIONS_PER_BATCH // each, _BYTES_PER_BATCH // (8 * numbers)))
        rows -= rows % (1024 if rows > 1024 else 64)
        amplitudes = plan.prefix.size if plan.prefix else 1
        if states is not None:
            amplitudes = max(amplitudes, 1 << len(self._model.input_qubits))
        return rows, max(1, min(rows, _BYTES_PER_BATCH // (16 * amplitudes)))

    def plan(self, varying: Ints, *, has_states: bool) -> Plan:
        """The lowered model for batches of one kind."""
        key = np.asarray(varying, np.int64).tobytes(), has_states
        with self._lock:
            if key not in self._plans:
                if has_states:
                    self._check_room_for_states()
                if len(self._plans) == _MOST_PLANS:
                    del self._plans[next(iter(self._plans))]
                moving = set(self._table.moving(varying))
                self._plans[key] = make_plan(
                    self._model, self._cone, self._table, moving, has_states=has_states
                )
            return self._plans[key]

    def score(self, batch: Batch) -> Scores:
        """Each row's class probabilities or expectations."""
        plan, draws, starts = self._prepared(batch)
        # Without noise there is one row for each input, so double precision costs little.
        if not len(draws.varying):
            return Scores(self._exact_scores(plan, draws, starts))
        run = self._run(plan, draws, starts, np.float32)
        scores, leads = run.scores, run.leads
        del run  # Frees its state before another is allocated.
        return Scores(self._settled(plan, draws, starts, scores, leads))

    def gradient(
        self, batch: Batch, cotangent: Callable[[Floats, slice], Floats]
    ) -> tuple[Floats, Floats]:
        """The scores, and each row's slope of a loss by the varying columns.

        Args:
            batch: The draws.
            cotangent: Given the scores of some rows and which rows they are, the loss's slope
                by each of those scores.
        """
        from .kernels import launch

        plan, draws, starts = self._prepared(batch)
        scores = np.empty((len(draws.owners), self._model.readout.num_classes))
        slopes = np.empty(draws.offsets.shape)
        step = launch.rows_to_keep(plan.program)
        for first in range(0, len(scores), step):
            rows = slice(first, min(first + step, len(scores)))
            part, inputs = draws.take(rows)
            run = self._run(plan, part, starts[inputs], np.float32, keep_states=True)
            scores[rows] = self._settled(plan, part, starts[inputs], run.scores, run.leads)
            slopes[rows] = run.slopes(cotangent(scores[rows], rows))
        return scores, self._table.pull_back(batch, slopes)

    def _prepared(self, batch: Batch) -> tuple[Plan, Draws, Amplitudes]:
        """The plan, the table and each input's state where the noise begins."""
        from .kernels import launch

        plan = self.plan(batch.varying, has_states=batch.states is not None)
        draws = self._table.draws(batch)
        if batch.states is None:
            starts = np.ones((len(batch.values), 1), dtype=complex)
        else:
            starts = np.array([state.amplitudes for state in batch.states])
        if plan.prefix is not None:
            starts = launch.final_states(plan.prefix, draws.values, starts)
        return plan, draws, starts

    def _run(
        self,
        plan: Plan,
        draws: Draws,
        starts: Amplitudes,
        precision: Any,
        keep_states: bool = False,
    ) -> "Run":
        from .kernels.launch import Run

        job = plan.program, plan.reading, self._model.readout.num_classes
        return Run(*job, draws, starts, precision, keep_states=keep_states)

    def _settled(
        self, plan: Plan, draws: Draws, starts: Amplitudes, scores: Floats, leads: Floats
    ) -> Floats:
        """Single-precision scores, with the rows that rounding could have decided done again.

        A top probability near zero is among them, since it cannot lead by more than itself.
        """
        if (rows := np.flatnonzero(~(leads > plan.error * self._model.readout.scale))).size:
            doubtful, inputs = draws.take(rows)
            scores[rows] = self._exact_scores(plan, doubtful, starts[inputs])
        return scores

    def _exact_scores(self, plan: Plan, draws: Draws, starts: Amplitudes) -> Floats:
        run = self._run(plan, draws, starts, np.float64)
        if np.isnan(run.leads).any():
            raise ValueError(
                "a gate angle is not finite for some draws; check X, theta and sigma for values "
                "that are NaN, infinite or far too large"
            )
        return run.scores

    def _check_room_for_states(self) -> None:
        if (width := len(self._cone.qubits.union(self._model.input_qubits))) > MAX_QUBITS:
            raise ValueError(
                f"with input states the circuit needs {width} qubits but the built-in simulator's "
                f"limit is {MAX_QUBITS}; pass a sampler, such as sampler=AerSimulator()"
            )
