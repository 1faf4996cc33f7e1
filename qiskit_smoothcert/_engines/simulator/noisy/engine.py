"""The noisy simulator as an engine, and Aer with the same noise for what it cannot run.

`select` calls `noisy_engine`. With a device and shots it is queued and cuts its batches as the
device's jobs, so that plans and budgets are the device's own.
"""

from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property, partial
from typing import Any, cast

import numpy as np
from qiskit import QuantumCircuit

from ...._model.inputs import InputState
from ...._model.readout import OutcomeReadout
from ...._notes import Note, warn
from ...._numbers import Floats
from ...base import Advance, Batch, LocalEngine, Pace, Scores, thread_count, unwatched
from ...device.binding import BindableCircuit
from ...device.compiling import CompiledModel, basis_change
from ...device.engine import CompiledEngine
from ...device.measure import BasisMeasurement
from ...samplers.engine import SamplerEngine
from ..statevector.angles import AngleTable
from ..statevector.light_cone import UnsupportedError
from ..statevector.lowering import double_rounding
from ..statevector.normals import fill_normal
from ..statevector.precision import scores_in_steps
from .fusion import Chain
from .lowering import Lowered, lower
from .operations import operations_of, reaching
from .readout import MeasuredObservables, outcome_terms
from .simulator import NoisyAdapter
from .starts import Starts

# Journals rest on these: changing one changes how a run that is being resumed is cut up.
_MULTIPLY_ADDS_PER_BATCH = 2_500_000_000
_BYTES_PER_BATCH = 16 << 20
_FEWEST_ROWS = 64

# On one core; past some 4**6 numbers a state leaves the cache.
_MULTIPLY_ADDS_A_SECOND, _MULTIPLY_ADDS_A_SECOND_FROM_MEMORY = 4e10, 1.5e10
_CACHED_NUMBERS = 4**6
_SECONDS_A_STEP = 0.5
_SECONDS_WORTH_THREADS, _SECONDS_A_FAST_DRAW = 5e-6, 3e-4

_STAND_INS = {"rx": "rx has the errors of sx", "rzz": "rzz has the errors of cz"}


def noisy_engine(compiled: CompiledModel, *, exact_votes: bool = False) -> LocalEngine:
    """The engine for a model that was compiled with a `NoisyAdapter`; it is cheap to build."""
    try:
        return NoisyEngine(compiled, exact_votes)
    except UnsupportedError as reason:
        if exact_votes:
            raise ValueError(
                f"shots=None asks for exact votes, but NoisySimulator must hand this circuit to "
                f"Aer, since {reason}; pass shots={compiled.shots}"
            ) from None
        warn(
            f"NoisySimulator hands this circuit to Aer, since {reason}; the noise is the same, but "
            "draws are far slower and probabilities are estimated from shots"
        )
        return AerEngine(compiled, str(reason))


def _stand_in_notes(compiled: CompiledModel) -> Iterator[Note]:
    adapter, present = cast(NoisyAdapter, compiled.adapter), compiled.base.circuit.count_ops()
    if added := [name for name in adapter.stand_ins if name in present]:
        errors = (_STAND_INS.get(name, f"{name} has none") for name in added)
        yield Note(
            "stand-in-errors",
            f"The calibration has no {' or '.join(added)}, so the model stands in for a device "
            f"with fractional gates: {', and '.join(errors)}.",
        )


class AerEngine(SamplerEngine):
    """Aer in place of the noisy simulator."""

    def __init__(self, compiled: CompiledModel, reason: str) -> None:
        super().__init__(compiled)
        handed = Note(
            "handed-to-aer", f"Aer ran the circuit in the noisy simulator's place, since {reason}."
        )
        notes = (*self.info.notes, *_stand_in_notes(compiled), handed)
        self.info = replace(self.info, name=f"{self.info.name}, on Aer", notes=notes)


class NoisyEngine(CompiledEngine, LocalEngine):
    """Exact noisy class scores. It samples shots itself only to estimate observables."""

    def __init__(self, compiled: CompiledModel, exact_votes: bool) -> None:
        self.compiled, self._exact_votes = compiled, exact_votes
        self._channels = cast(NoisyAdapter, compiled.adapter).channels
        circuit, self._folded = self._circuit_as_run()
        names = compiled.names if self._folded is None else [p.name for p in circuit.parameters]
        column_of = {name: column for column, name in enumerate(names)}
        columns = {parameter: column_of[parameter.name] for parameter in circuit.parameters}
        self._table = AngleTable(circuit, columns, len(names))
        operations, qubit_of = operations_of(circuit, self._table, self._channels)
        self._observables: MeasuredObservables | None = None
        if isinstance(readout := compiled.model.readout, OutcomeReadout):
            self._terms = [outcome_terms(readout, qubit_of, self._channels.measured_sign)]
        elif qubit_of:
            raise UnsupportedError("the circuit is dynamic (it has a mid-circuit measurement)")
        else:
            bases = cast(list[BasisMeasurement], compiled.measurements)
            observables = MeasuredObservables(bases, compiled.base.ends, self._signs(bases))
            self._terms = [observables.expectations()]
            if not exact_votes:
                self._terms.append(observables.distributions())
                self._observables = observables
        read = {qubit for terms in self._terms for qubit in terms.choices}
        self._operations, qubits = reaching(operations, read)
        self._qubits = sorted(qubits)
        self._programs: dict[tuple[bool, bool], Lowered] = {}
        takes_states = not (compiled.model.features or compiled.model.reads_values)
        try:
            seconds = self._seconds(self._lowered(has_states=takes_states))
        except UnsupportedError as reason:
            if not takes_states:
                raise
            raise UnsupportedError(f"{reason} if the input is a state") from None
        super().__init__(compiled)
        queued = self.info.queued and not exact_votes
        self.info = replace(
            self.info,
            exact=self._observables is None,
            queued=queued,
            fast=seconds < _SECONDS_A_FAST_DRAW,
            # A device's jobs are few and large, so where they are slow each uses the cores itself.
            threaded=not (queued and seconds > _SECONDS_WORTH_THREADS),
            notes=(*self.info.notes, *_stand_in_notes(compiled)),
            fill_normal=fill_normal,
        )

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.compiled, self._exact_votes)

    def _circuit_as_run(self) -> tuple[QuantumCircuit, BindableCircuit | None]:
        """The circuit with the gates that fold an rzz into the device's range, which err too.

        If folding has given it new parameters, it comes with the way to their values.
        """
        compiled = self.compiled
        if not compiled.circuits(None).bindables[0].folds:
            return compiled.base.circuit, None
        folded = BindableCircuit(compiled.base.circuit, fold=True, unfolded=compiled.pulses)
        return folded.circuit, None if {*folded.circuit.parameters} <= {
            *folded.parameters
        } else folded

    def _signs(self, bases: list[BasisMeasurement]) -> dict[int, Floats]:
        """Each measured qubit's weights when it is read in the X, the Y and the Z basis."""
        compiled, signs = self.compiled, dict[int, Floats]()
        for row, letter in enumerate("XYZ"):
            ends = compiled.base.ends
            letters = {ends[q]: letter for b in bases for q in b.letters if b.letters[q] == letter}
            chains = {qubit: Chain() for qubit in letters}
            if letters and letter != "Z":
                change = basis_change(letters, compiled.base.circuit.num_qubits, compiled.adapter)
                for each in operations_of(change, AngleTable(change, {}, 0), self._channels)[0]:
                    chains[each.qubits[0]].add(each)
            for qubit, chain in chains.items():
                weights = self._channels.measured_sign(qubit) @ chain.matrices[0]
                signs.setdefault(qubit, np.zeros((3, 4)))[row] = weights
        return signs

    def _lowered(self, *, has_states: bool, sampled: bool = True) -> Lowered:
        key = has_states, sampled and self._observables is not None
        if key not in self._programs:
            given = self._qubits if has_states else ()
            self._programs[key] = lower(self._operations, self._terms[key[1]], given)
        return self._programs[key]

    @cached_property
    def _starts(self) -> Starts:
        return Starts(self.compiled, self._channels, self._qubits)

    def _start(self, state: InputState) -> Floats:
        try:
            return self._starts.of(state)
        except UnsupportedError as reason:
            raise ValueError(
                f"NoisySimulator cannot prepare an input state, since {reason}; pass the backend "
                "itself, or AerSimulator(noise_model=noise_model), as the sampler"
            ) from None

    def capacity(self, states: tuple[InputState, ...] | None) -> tuple[int, int]:
        """A device's job, or else a batch of some tens of milliseconds."""
        rows, inputs = super().capacity(states)
        lowered = self._lowered(has_states=states is not None)
        if self.compiled.adapter.device is not None and not self._exact_votes:
            return rows, inputs
        numbers = self._table.num_columns + len(lowered.program.constants)
        rows = min(
            _MULTIPLY_ADDS_PER_BATCH // self._multiply_adds(lowered),
            _BYTES_PER_BATCH // (8 * numbers),
        )
        rows = max(_FEWEST_ROWS, rows - rows % _FEWEST_ROWS)
        return rows, rows if states is None else inputs

    def pace(self, states: tuple[InputState, ...] | None, cores: int) -> Pace:
        lowered = self._lowered(has_states=states is not None)
        reason = f"on the {self.info.name}, with up to {lowered.width} live qubits"
        return Pace(self._seconds(lowered) / cores, reason)

    def _multiply_adds(self, lowered: Lowered) -> int:
        # Drawing and voting, in the time of so many multiply-adds.
        numbers = self._table.num_columns + 4 * len(lowered.program.constants)
        return lowered.multiply_adds + 400 * numbers

    def _seconds(self, lowered: Lowered) -> float:
        cached = lowered.program.size <= _CACHED_NUMBERS
        speed = _MULTIPLY_ADDS_A_SECOND if cached else _MULTIPLY_ADDS_A_SECOND_FROM_MEMORY
        return self._multiply_adds(lowered) / speed

    def score(self, batch: Batch, advance: Advance = unwatched) -> Scores:
        """Each row's class probabilities or expectations."""
        from .launch import NoisyCall

        lowered = self._lowered(has_states=batch.states is not None, sampled=not batch.bare)
        step, starts = _SECONDS_A_STEP / self._seconds(lowered), None
        if batch.states is not None and self._qubits:
            starts = [partial(self._start, state) for state in batch.states]
            most_inputs = _BYTES_PER_BATCH // (8 << 2 * len(self._qubits))
            step = min(step, most_inputs * int(batch.repeats.min()))
        call = NoisyCall(lowered.program, self._table.draws(self._as_run(batch)), starts)
        model, threads = self.compiled.model, 1 if self.info.threaded else thread_count()
        if model.reads_values and self.info.exact:
            scores = scores_in_steps(call, step, np.inf, advance, threads)
            rounding = double_rounding(lowered.error / (model.readout.scale or 1))
            return Scores(scores, rounding=np.full(len(scores), rounding))
        error = np.inf if model.head is not None and self.info.exact else lowered.error
        scores = scores_in_steps(call, step, error, advance, threads)
        if isinstance(model.readout, OutcomeReadout):
            np.clip(scores, 0, 1, out=scores)  # They are sums of signed terms.
        elif self._observables is not None and not batch.bare:
            rng = np.random.default_rng(batch.seed)
            scores = self._observables.estimates(scores, self.compiled.shots, rng)
        return Scores(scores)

    def _as_run(self, batch: Batch) -> Batch:
        """The batch in the columns of the circuit that is simulated."""
        if self._folded is None:
            return batch
        columns = [self.compiled.column_of[p.name] for p in self._folded.parameters]
        if not len(batch.varying):
            return replace(batch, values=self._folded.values(batch.values[:, columns]))
        angles = self._folded.values(batch.rows()[:, columns])
        values, varying = np.zeros((len(batch.values), angles.shape[1])), np.arange(angles.shape[1])
        return replace(batch, values=values, varying=varying, offsets=angles)
