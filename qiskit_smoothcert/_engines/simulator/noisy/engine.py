"""The noisy simulator as an engine, and Aer with the same noise for what it cannot run.

`select` calls `noisy_engine`. With a device and shots it is queued and cuts its batches as the
device's jobs, so that plans and budgets are the device's own.
"""

import threading
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property, partial
from typing import Any, cast
from weakref import WeakKeyDictionary

import numpy as np
from qiskit import QuantumCircuit
from qiskit.circuit import Instruction

from ...._circuits.wires import walk
from ...._model.inputs import InputState
from ...._model.readout import OutcomeReadout
from ...._notes import Note, warn
from ...._numbers import Amplitudes, Floats
from ...base import Advance, Batch, LocalEngine, Pace, Scores, thread_count, unwatched
from ...device.binding import BindableCircuit
from ...device.compiling import CompiledModel, basis_change
from ...device.engine import CompiledEngine
from ...device.measure import BasisMeasurement
from ...samplers.engine import SamplerEngine
from ..angles import AngleTable
from ..arrays import AngleRows
from ..batches import (
    BYTES_PER_BATCH,
    DRAWING_COST,
    double_rounding,
    rows_per_batch,
    score_in_pieces,
    seconds_for,
)
from ..gates import UnsupportedError
from ..normals import fill_normal
from ..parts import score_each_input, sum_over_bases
from .channels import PAULIS, Channels, keep_reaching, operations_of
from .lowering import MAX_LIVE_QUBITS, Chain, LoweredNoisyModel, lower
from .readout import MeasuredObservables, Terms, outcome_terms
from .simulator import NoisyAdapter

_CACHED_NUMBERS = 4**6  # A larger state leaves the cache.
_SECONDS_A_STEP = 0.5  # Between two chances to show progress or to cancel.
_SECONDS_WORTH_THREADS = 5e-6  # A slower draw repays splitting a device's job among threads.
_SECONDS_A_FAST_DRAW = 3e-4  # Up to here, the engine declares itself fast.

_STAND_INS = {"rx": "rx has the errors of sx", "rzz": "rzz has the errors of cz"}

_BYTES_KEPT = 256 << 20  # Of inputs' prepared states; further ones are computed each time.
_NOTHING_READ = Terms({}, {}, np.empty((0, 1)), np.zeros(1))
_ONE_ROW = AngleRows(np.empty((1, 0)), np.zeros(1, int), np.empty(0, int), np.empty((1, 0)))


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
    adapter = cast(NoisyAdapter, compiled.adapter)
    present = compiled.base.circuit.count_ops()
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
        self._operations, qubits = keep_reaching(operations, read)
        self._qubits = sorted(qubits)
        self._programs: dict[tuple[bool, bool], LoweredNoisyModel] = {}
        self._by_state: WeakKeyDictionary[InputState, NoisyEngine] = WeakKeyDictionary()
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
        if set(folded.circuit.parameters) <= set(folded.parameters):
            return folded.circuit, None
        return folded.circuit, folded

    def _signs(self, bases: list[BasisMeasurement]) -> dict[int, Floats]:
        """Each measured qubit's weights when it is read in the X, the Y and the Z basis."""
        compiled, ends = self.compiled, self.compiled.base.ends
        signs: dict[int, Floats] = {}
        for row, letter in enumerate("XYZ"):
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

    def _lowered(self, *, has_states: bool, sampled: bool = True) -> LoweredNoisyModel:
        key = has_states, sampled and self._observables is not None
        if key not in self._programs:
            given = self._qubits if has_states else ()
            self._programs[key] = lower(self._operations, self._terms[key[1]], given)
        return self._programs[key]

    @cached_property
    def _starts(self) -> "NoisyStarts":
        return NoisyStarts(self.compiled, self._channels, self._qubits)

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
        rows = rows_per_batch(self._multiply_adds(lowered), numbers)
        return rows, rows if states is None else inputs

    def pace(self, states: tuple[InputState, ...] | None, cores: int) -> Pace:
        lowered = self._lowered(has_states=states is not None)
        reason = f"on the {self.info.name}, with up to {lowered.width} live qubits"
        return Pace(self._seconds(lowered) / cores, reason)

    def _multiply_adds(self, lowered: LoweredNoisyModel) -> int:
        numbers = self._table.num_columns + 4 * len(lowered.program.constants)
        return lowered.multiply_adds + DRAWING_COST * numbers

    def _seconds(self, lowered: LoweredNoisyModel) -> float:
        in_cache = lowered.program.size <= _CACHED_NUMBERS
        return seconds_for(self._multiply_adds(lowered), in_cache=in_cache)

    def score(self, batch: Batch, advance: Advance = unwatched) -> Scores:
        """Each row's class probabilities or expectations."""
        from ..kernels.launch import NoisyCall

        if any(map(self.has_sites_in, batch.states or ())):
            return score_each_input(batch, self._starting_with, self, advance)
        if self.compiled.model.turned_qubits:
            return sum_over_bases(batch, self._by_basis, advance)
        lowered = self._lowered(has_states=batch.states is not None, sampled=not batch.bare)
        max_rows = _SECONDS_A_STEP / self._seconds(lowered)
        starts = None
        if batch.states is not None and self._qubits:
            starts = [partial(self._start, state) for state in batch.states]
            max_inputs = BYTES_PER_BATCH // (8 << 2 * len(self._qubits))
            max_rows = min(max_rows, max_inputs * int(batch.repeats.min()))
        call = NoisyCall(lowered.program, self._table.draws(self._as_run(batch)), starts)
        model = self.compiled.model
        threads = 1 if self.info.threaded else thread_count()
        if model.reads_values and self.info.exact:
            scores = score_in_pieces(call, max_rows, np.inf, advance, threads)
            rounding = double_rounding(lowered.error / (model.readout.scale or 1))
            return Scores(scores, rounding=np.full(len(scores), rounding))
        error = np.inf if model.head is not None and self.info.exact else lowered.error
        scores = score_in_pieces(call, max_rows, error, advance, threads)
        if isinstance(model.readout, OutcomeReadout):
            np.clip(scores, 0, 1, out=scores)  # They are sums of signed terms.
        elif self._observables is not None and not batch.bare:
            rng = np.random.default_rng(batch.seed)
            scores = self._observables.estimates(scores, self.compiled.shots, rng)
        return Scores(scores)

    @cached_property
    def _by_basis(self) -> list["NoisyEngine"]:
        return [NoisyEngine(part, self._exact_votes) for part in self.compiled.by_basis]

    def _starting_with(self, state: InputState) -> "NoisyEngine | None":
        if self.has_sites_in(state) and state not in self._by_state:
            compiled = self.compiled.starting_with(state)
            self._by_state[state] = NoisyEngine(compiled, self._exact_votes)
        return self._by_state.get(state)

    def _as_run(self, batch: Batch) -> Batch:
        """The batch in the columns of the circuit that is simulated."""
        if self._folded is None:
            return batch
        columns = [self.compiled.column_of[p.name] for p in self._folded.parameters]
        if not len(batch.varying):
            return replace(batch, values=self._folded.values(batch.values[:, columns]))
        angles = self._folded.values(batch.rows()[:, columns])
        varying = np.arange(angles.shape[1])
        values = np.zeros((len(batch.values), len(varying)))
        return replace(batch, values=values, varying=varying, offsets=angles)


class NoisyStarts:
    """Each input's state after its preparation, with the noise that the preparation has on Aer.

    It is that of some of the compiled circuit's `qubits`, the first having the lowest stride. It
    has no angle noise, so it is computed once, in double precision.
    """

    def __init__(self, compiled: CompiledModel, channels: Channels, qubits: Sequence[int]) -> None:
        self._compiled, self._channels, self._qubits = compiled, channels, qubits
        self._known: WeakKeyDictionary[InputState, Floats] = WeakKeyDictionary()
        self._lock = threading.Lock()

    def of(self, state: InputState) -> Floats:
        with self._lock:
            if (found := self._known.get(state)) is None:
                circuit = self._compiled.circuits(state).start
                found = self._simulate(circuit or self._compiled.preparation(state))
                if len(self._known) * found.nbytes < _BYTES_KEPT:
                    self._known[state] = found
            return found

    def _simulate(self, circuit: QuantumCircuit) -> Floats:
        from ..kernels.launch import NoisyCall

        self._channels.check_passes(circuit)
        gates = circuit.copy_empty_like()
        set_directly = []
        used: set[int] = set()
        for instruction, qubits, _ in walk(circuit):
            if instruction.name == "initialize" and used.isdisjoint(qubits):
                set_directly.append((instruction.operation, qubits))
                if self._channels.error("initialize", tuple(qubits)) is not None:
                    raise UnsupportedError("the noise model has an error for initialize")
            else:
                gates.append(instruction)
            used.update(qubits)
        operations, _ = operations_of(gates, AngleTable(gates, {}, 0), self._channels)
        operations, needed = keep_reaching(operations, self._qubits)
        if len(needed.intersection(q for _, on in set_directly for q in on)) > MAX_LIVE_QUBITS:
            raise UnsupportedError(f"more than {MAX_LIVE_QUBITS} qubits are live at a time")
        given: list[int] = []
        start: Floats = np.ones(1)
        for operation, qubits in set_directly:
            places = [place for place, qubit in enumerate(qubits) if qubit in needed]
            given += [qubits[place] for place in places]
            start = np.outer(pauli_expectations(_amplitudes(operation), places), start).ravel()
        lowered = lower(operations, _NOTHING_READ, given, self._qubits)
        call = NoisyCall(lowered.program, _ONE_ROW, [lambda: start] if given else None)
        count = len(self._qubits)
        axes = [count - 1 - lowered.live.index(qubit) for qubit in reversed(self._qubits)]
        return call.final_state()[: 4**count].reshape([4] * count).transpose(axes).flatten()


def _amplitudes(initialize: Instruction) -> Amplitudes:
    alone = QuantumCircuit(initialize.num_qubits)
    alone.append(initialize, alone.qubits)
    return InputState(alone).amplitudes


def pauli_expectations(amplitudes: Amplitudes, qubits: Sequence[int]) -> Floats:
    """The expectation of every Pauli string on some of a pure state's qubits, in rising order."""
    width, count = len(amplitudes).bit_length() - 1, len(qubits)
    axes = [width - 1 - qubit for qubit in reversed(qubits)]
    rows = np.moveaxis(amplitudes.reshape([2] * width), axes, range(count)).reshape(2**count, -1)
    tensor = (rows @ rows.conj().T).reshape([2] * 2 * count)
    for left in range(count, 0, -1):
        tensor = np.tensordot(tensor, PAULIS, ([0, left], [2, 1]))
    return np.array(tensor.real).ravel()
