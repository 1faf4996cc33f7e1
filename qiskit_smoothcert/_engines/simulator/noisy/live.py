"""Scores batches on the kernel of live qubits, for the noisy and for the ideal simulator.

Exact scores take one pass. Shots come from the joint law of a few parities where that is cheaper,
and otherwise each is a pass in double precision that measures every qubit as it retires.
"""

import math
import threading
from collections.abc import Callable
from contextlib import suppress
from functools import cached_property, partial
from typing import TYPE_CHECKING, NamedTuple, cast
from weakref import WeakKeyDictionary

import numpy as np

from ...._model.inputs import InputState
from ...._model.model import Model
from ...._numbers import Floats
from ...base import Advance, Batch, Pace, Scores, thread_count
from ...device.measure import Measurement, OutcomeMeasurement
from ..angles import NOT_FINITE, AngleTable
from ..arrays import AngleRows, Array
from ..batches import (
    BYTES_PER_BATCH,
    DRAWING_COST,
    SECONDS_A_STEP,
    double_rounding,
    rows_per_batch,
    run_pieces,
    score_in_pieces,
    seconds_for,
)
from ..gates import UnsupportedError
from ..parts import score_each_input
from .blocks import MAX_LIVE_QUBITS
from .channels import Operation, keep_reaching
from .lowering import LoweredNoisyModel, lower, lower_shots
from .readout import Measured, MeasuredObservables, MeasuredOutcomes
from .starts import Preparation

if TYPE_CHECKING:
    from ..kernels.launch import NoisyCall

_CACHED_NUMBERS = 2 * 4**6  # More leave the cache.
_BYTES_KEPT = 256 << 20  # Of inputs' prepared states; further ones are computed each time.
_BITS_AT_ONCE = 2**19  # Each takes a uniform number of 8 bytes.
_LANES = 8  # A multiple of the lanes in double precision.
_SHOT_PASSES = 4  # The time of a shot, in passes in single precision.
_BIT_COST = 600  # The time of drawing, packing and counting a measured bit, in multiply-adds.
_INTERPRET_COST = 60_000  # The same, of a call of the user's function.
_APPROXIMATE_SHOTS = 4  # They are enough for the covariance, and for a shape near the normal one.
_DIFFERENCE = 2.0**-24  # The turn at which a difference's truncation and rounding are about equal.


class _Programs(NamedTuple):
    """The programs for one kind of batch."""

    exact: LoweredNoisyModel | None
    law: LoweredNoisyModel | None = None
    by_basis: tuple[LoweredNoisyModel, ...] = ()


class LiveQubits:
    """A model's operations and readout on the kernel. It takes `shots` for each draw, if any.

    Raises:
        UnsupportedError: If the kernel cannot run them from the all-zero state.
    """

    uses_threads = False

    def __init__(
        self,
        model: Model,
        table: AngleTable,
        operations: list[Operation],
        measured: Measured,
        prepare: Callable[[InputState], Preparation],
        shots: int | None,
    ) -> None:
        self._model, self.table, self._measured = model, table, measured
        self._prepare, self.shots = prepare, shots
        self._operations, qubits = keep_reaching(operations, measured.qubits)
        self._qubits = sorted(qubits)
        self._starts: WeakKeyDictionary[InputState, Floats] = WeakKeyDictionary()
        self._by_state: WeakKeyDictionary[InputState, LiveQubits] = WeakKeyDictionary()
        self._lock = threading.Lock()
        self._from_zero = self._lower([])

    def _lower(self, given: list[int]) -> _Programs:
        measured, operations = self._measured, self._operations
        exact = None
        if self.shots is None or isinstance(measured, MeasuredObservables):
            exact = lower(operations, measured.expectations(), given)
        if self.shots is None:
            return _Programs(exact)
        if isinstance(measured, MeasuredOutcomes):
            return _Programs(None, None, self._lower_shots(given))
        try:
            by_qubit = _Programs(exact, None, self._lower_shots(given))
        except UnsupportedError as reason:  # The terms may still be narrow one by one.
            with suppress(UnsupportedError):
                return _Programs(exact, lower(operations, measured.distributions(2**30), given))
            raise reason
        work = self._multiply_adds(by_qubit)
        with suppress(UnsupportedError):  # A law's table has the square of its outcomes.
            law = measured.distributions(math.isqrt(work // 6))
            by_law = _Programs(exact, lower(operations, law, given))
            return min(by_law, by_qubit, key=self._multiply_adds)
        return by_qubit

    def _lower_shots(self, given: list[int]) -> tuple[LoweredNoisyModel, ...]:
        return tuple(lower_shots(self._operations, b.signs, given) for b in self._measured.bases)

    @cached_property
    def _from_states(self) -> _Programs | None:
        """None if a state on all the qubits is too large, so that its gates must run with ours."""
        if len(self._qubits) <= MAX_LIVE_QUBITS:
            with suppress(UnsupportedError):
                return self._lower(self._qubits)
        return None

    @cached_property
    def _raw_shots(self) -> LoweredNoisyModel:
        return (self._from_zero.by_basis or self._lower_shots([]))[0]

    def plan(self, *, has_states: bool) -> _Programs:
        return (has_states and self._from_states) or self._from_zero

    @property
    def measurements(self) -> list[Measurement]:
        """One for each basis in which shots are taken."""
        return [basis.measurement for basis in self._measured.bases]

    @property
    def expects_states(self) -> bool:
        return not (self._model.features or self._model.reads_values)

    def require_room_for_states(self, max_qubits: int) -> None:
        """Refuse a model whose inputs may be amplitudes that only another engine can hold.

        Those of more than `max_qubits` qubits are out of its reach too.
        """
        is_narrow = len(self._model.input_qubits) <= max_qubits
        if is_narrow and self.expects_states and self._from_states is None:
            raise UnsupportedError(
                f"it needs {len(self._qubits)} live qubits if the input is a state, and the limit "
                f"is {MAX_LIVE_QUBITS}"
            )

    def _multiply_adds(self, plan: _Programs, *, approximate: bool = False) -> int:
        """The work of one draw."""
        total = DRAWING_COST * self.table.num_columns
        shots = self._shots_taken(approximate)
        one_pass = plan.law or (None if plan.by_basis and shots == self.shots else plan.exact)
        if one_pass is not None:
            total += one_pass.multiply_adds + one_pass.building
            total += 4 * DRAWING_COST * len(one_pass.program.constants)
        for index, lowered in enumerate(plan.by_basis):
            a_shot = _SHOT_PASSES * lowered.multiply_adds
            a_shot += _BIT_COST * self._measured.bases[index].size
            a_shot += _INTERPRET_COST if self._model.has_wide_interpret else 0
            total += 2 * lowered.building + shots * a_shot
        return total

    def _shots_taken(self, approximate: bool) -> int:
        has_means = approximate and isinstance(self._measured, MeasuredObservables)
        return min(self.shots or 0, _APPROXIMATE_SHOTS) if has_means else self.shots or 0

    def seconds(self, *, has_states: bool = False, approximate: bool = False) -> float:
        """The time of one draw on one core."""
        plan = self.plan(has_states=has_states)
        work = self._multiply_adds(plan, approximate=approximate)
        return seconds_for(work, in_cache=_widest(plan).program.size <= _CACHED_NUMBERS)

    def capacity(self, states: tuple[InputState, ...] | None) -> int:
        """The rows of a batch of some tens of milliseconds."""
        plan = self.plan(has_states=states is not None)
        numbers = self.table.num_columns + len(_widest(plan).program.constants)
        return rows_per_batch(self._multiply_adds(plan), numbers)

    def pace(self, states: tuple[InputState, ...] | None, cores: int, name: str) -> Pace:
        if states and self._from_states is None:
            return self._after(states[0]).pace(None, cores, name)
        plan = self.plan(has_states=states is not None)
        reason = f"on the {name}, with up to {_widest(plan).width} live qubits"
        if plan.by_basis:
            reason += f" and a pass for each of {self.shots:,} shots"
        return Pace(self.seconds(has_states=states is not None) / cores, reason)

    def score(self, batch: Batch, advance: Advance) -> Scores:
        if batch.states is not None and self._from_states is None:
            return score_each_input(batch, self._after, self, advance)
        plan = self.plan(has_states=batch.states is not None)
        if plan.exact is not None and (self.shots is None or batch.bare):
            return self._exact_scores(plan.exact, batch, advance)
        shots = cast(int, self.shots)
        if plan.law is not None:
            chances = self._run(plan.law, batch, 0.0, advance)
            rng = np.random.default_rng(batch.seed)
            observables = cast(MeasuredObservables, self._measured)
            return Scores(observables.estimates(chances, shots, batch.ruined, rng))
        taken = self._shots_taken(batch.approximate and batch.ruined is None)
        scores = self._sampled_scores(plan, batch, taken, advance)
        if taken == shots:
            return scores
        means = self._run(cast(LoweredNoisyModel, plan.exact), batch, 0.0, lambda _: advance(0))
        return Scores(means + math.sqrt(taken / shots) * (scores.values - means))

    def _exact_scores(self, lowered: LoweredNoisyModel, batch: Batch, advance: Advance) -> Scores:
        model = self._model
        in_double = model.reads_values or model.head is not None
        error = np.inf if in_double else lowered.error + batch.close_leads[1]
        scores = self._run(lowered, batch, error, advance)
        if isinstance(self._measured, MeasuredOutcomes):
            np.clip(scores, 0, 1, out=scores)  # They are sums of signed terms.
        rounding = gradients = None
        if model.reads_values:
            rounding = np.full(len(scores), double_rounding(2 * lowered.term_error))
        if batch.cotangent is not None and batch.precise:  # Differences lose half the digits.
            gradients = np.full(batch.offsets.shape, np.nan)
        elif batch.cotangent is not None:
            cotangent = batch.cotangent(scores, slice(0, len(scores)))
            gradients = self._slopes(lowered, batch, cotangent, advance)
        return Scores(scores, gradients=gradients, rounding=rounding)

    def _run(
        self, lowered: LoweredNoisyModel, batch: Batch, error: float, advance: Advance
    ) -> Floats:
        seconds = seconds_for(1 + lowered.multiply_adds + lowered.building, in_cache=False)
        max_rows = SECONDS_A_STEP / seconds
        if batch.states is not None:
            max_inputs = BYTES_PER_BATCH // (8 << 2 * len(self._qubits))
            max_rows = min(max_rows, max_inputs * int(batch.repeats.min()))
        return score_in_pieces(self._call(lowered, batch), max_rows, error, advance, self._threads)

    def _slopes(
        self, lowered: LoweredNoisyModel, batch: Batch, cotangent: Floats, advance: Advance
    ) -> Floats:
        """Differences in double precision, which take a pass for each column that varies."""
        call, terms = self._call(lowered, batch), lowered.program.terms
        rates = np.zeros(self.table.num_columns)
        np.maximum.at(rates, terms["column"], np.abs(terms["coefficient"]))
        used = np.flatnonzero(rates[call.draws.varying])
        steps = _DIFFERENCE / rates[call.draws.varying[used]]
        slopes = np.zeros(call.draws.offsets.shape)
        count = 1 + len(used)
        size = max(1, BYTES_PER_BATCH // (8 * count * (1 + len(call.draws.varying))))
        for first in range(0, len(slopes), size):
            rows = slice(first, first + size)
            piece = call.take(rows)
            values, owners, varying, offsets = piece.draws
            moved = np.repeat(offsets[:, None], count, axis=1)
            moved[:, np.arange(1, count), used] += steps
            flat = moved.reshape(count * len(owners), -1)
            piece = piece._replace(draws=AngleRows(values, owners.repeat(count), varying, flat))
            scores = piece.scores(np.float64)[0].reshape(len(owners), count, -1)
            rises = np.einsum("rcs,rs->rc", scores[:, 1:] - scores[:, :1], cotangent[rows])
            slopes[rows, used] = rises / steps
            advance(0)
        return self.table.pull_back(batch, slopes)

    def _sampled_scores(
        self, plan: _Programs, batch: Batch, shots: int, advance: Advance
    ) -> Scores:
        outcomes: list[Array] = []

        def score(call: "NoisyCall", rows: slice) -> Floats:
            total = np.zeros((len(call.draws.owners), self._model.readout.num_classes))
            for index, measurement in enumerate(self.measurements):
                register = self._measured.bases[index].register
                own = call._replace(program=plan.by_basis[index].program)
                seed = [batch.seed, rows.start]
                bits = {register: self._take_shots(own, index, shots, seed, advance)}
                if isinstance(measurement, OutcomeMeasurement):
                    outcomes.extend([measurement.outcomes(bits)] if batch.lists_outcomes else [])
                elif batch.ruined is not None:
                    # The shots are independent, so the first ones are as good as a random choice.
                    kept = np.arange(shots) >= batch.ruined[rows, index, None]
                    total += measurement.scores(bits, kept)
                    continue
                total += measurement.scores(bits)
            return total

        scores = self._in_pieces(score, _widest(plan), batch, shots, advance)
        return Scores(scores, outcomes=np.unique(np.vstack(outcomes), axis=0) if outcomes else None)

    def measure(self, batch: Batch, shots: int, advance: Advance) -> Array:
        """As `Simulator.measure`."""

        def take(call: "NoisyCall", rows: slice) -> Array:
            return self._take_shots(call, 0, shots, [batch.seed, rows.start], advance)

        if batch.states is not None:
            raise ValueError("raw shots start from the all-zero state")
        return self._in_pieces(take, self._raw_shots, batch, shots, advance)

    def _in_pieces(
        self,
        run: Callable[["NoisyCall", slice], Array],
        lowered: LoweredNoisyModel,
        batch: Batch,
        shots: int,
        advance: Advance,
    ) -> Array:
        """Each piece has a seed of its own, so the cut must not depend on the machine."""
        call = self._call(lowered, batch)
        size = _LANES * max(1, self._shots_at_once(call) // (_LANES * shots))
        if batch.states is not None:
            size = min(size, max(_LANES, BYTES_PER_BATCH // (8 << 2 * len(self._qubits))))

        pieces = (slice(first, first + size) for first in range(0, len(call.draws.owners), size))
        parts = run_pieces(lambda rows: run(call.take(rows), rows), pieces, advance, self._threads)
        return np.concatenate(parts)

    def _shots_at_once(self, call: "NoisyCall") -> int:
        """Of all rows together, to bound both their memory and their time."""
        seconds = seconds_for(16 * (1 + int(call.program.steps["size"].sum())), in_cache=False)
        bits = max(basis.size for basis in self._measured.bases)
        return int(min(_BITS_AT_ONCE // bits, SECONDS_A_STEP / seconds))

    def _take_shots(
        self, call: "NoisyCall", index: int, shots: int, seed: list[int], advance: Advance
    ) -> Array:
        """The packed shots in the basis with this index."""
        basis, rng = self._measured.bases[index], np.random.default_rng([*seed, index])
        step, parts = max(1, self._shots_at_once(call) // _LANES), []
        for first in range(0, shots, step):
            shape = len(call.draws.owners), min(step, shots - first), len(basis.signs)
            if (bits := call.measure(rng.random(shape))) is None:
                raise ValueError(NOT_FINITE)
            parts.append(basis.packed(bits))
            advance(0)
        return np.concatenate(parts, axis=1)

    @property
    def _threads(self) -> int:
        return thread_count() if self.uses_threads else 1

    def _call(self, lowered: LoweredNoisyModel, batch: Batch) -> "NoisyCall":
        from ..kernels.launch import NoisyCall

        starts = None
        if batch.states is not None and self._qubits:
            starts = [partial(self._start, state) for state in batch.states]
        return NoisyCall(lowered.program, self.table.draws(batch), starts)

    def _start(self, state: InputState) -> Floats:
        with self._lock:
            if (found := self._starts.get(state)) is None:
                found = self._prepare(state).state_of(self._qubits)
                if len(self._starts) * found.nbytes < _BYTES_KEPT:
                    self._starts[state] = found
            return found

    def _after(self, state: InputState) -> "LiveQubits":
        """The kernel for the state's own gates and then the circuit's."""
        with self._lock:
            if state not in self._by_state:
                self._by_state[state] = LiveQubits(
                    self._model,
                    self.table,
                    self._prepare(state).from_zero() + self._operations,
                    self._measured,
                    self._prepare,
                    self.shots,
                )
            return self._by_state[state]


def _widest(plan: _Programs) -> LoweredNoisyModel:
    """Of the programs that a vote needs."""
    programs = plan.by_basis or (cast(LoweredNoisyModel, plan.law or plan.exact),)
    return max(programs, key=lambda lowered: lowered.program.size)
