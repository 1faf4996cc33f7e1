"""The noisy simulator as an engine, and Aer with the same noise for what it cannot run.

`select` calls `noisy_engine`. With a device and shots it is queued and cuts its batches as the
device's jobs, so that plans and budgets are the device's own.
"""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any, cast

import numpy as np
from qiskit import QuantumCircuit

from ...._circuits.state_preparation import MAX_QUBITS
from ...._model.inputs import InputState
from ...._model.readout import OutcomeReadout
from ...._notes import Note, warn
from ...._numbers import Floats
from ...base import Advance, Batch, LocalEngine, Pace, Scores, unwatched
from ...device.binding import BindableCircuit
from ...device.compiling import CompiledModel, basis_change
from ...device.engine import CompiledEngine
from ...device.measure import BasisMeasurement
from ...samplers.engine import SamplerEngine
from ..angles import AngleTable
from ..arrays import Array
from ..batches import SECONDS_A_FAST_DRAW
from ..front import Simulator
from ..gates import UnsupportedError
from ..normals import fill_normal
from .blocks import Chain
from .channels import fixed_operations, gates_of, keep_reaching, operations_of
from .live import LiveQubits
from .lowering import TooManyLiveQubitsError
from .readout import Measured, MeasuredObservables, MeasuredOutcomes
from .simulator import NoisyAdapter
from .starts import Preparation

_SECONDS_WORTH_THREADS = 5e-6  # A slower draw repays splitting a device's job among threads.

_STAND_INS = {"rx": "rx has the errors of sx", "rzz": "rzz has the errors of cz"}


def noisy_engine(compiled: CompiledModel, *, exact_votes: bool = False) -> LocalEngine:
    """The engine for a model that was compiled with a `NoisyAdapter`; it is cheap to build."""
    try:
        engine = NoisyEngine(compiled, exact_votes)
        engine.kernel.require_room_for_states(MAX_QUBITS)
    except UnsupportedError as reason:
        if exact_votes:
            raise ValueError(
                f"shots=None asks for exact votes, but NoisySimulator must hand this circuit to "
                f"Aer, or take shots itself, since {reason}; pass shots={compiled.shots}"
            ) from None
        return AerEngine(compiled, reason)
    return engine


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
    """Aer in place of the noisy simulator. What is too wide for both can still be planned."""

    def __init__(self, compiled: CompiledModel, reason: UnsupportedError) -> None:
        super().__init__(compiled)
        handed = Note(
            "handed-to-aer", f"Aer ran the circuit in the noisy simulator's place, since {reason}."
        )
        notes = (*self.info.notes, *_stand_in_notes(compiled), handed)
        self.info = replace(self.info, name=f"{self.info.name}, on Aer", notes=notes)
        ways_out = "leave out the noise with sampler=None, or pass a real device"
        if isinstance(reason, TooManyLiveQubitsError):
            ways_out = f"{reason.remedy}; or {ways_out}"
        self._refusal = (
            f"NoisySimulator cannot run this circuit, since {reason}, and it is too wide for Aer; "
            + ways_out
        )
        with suppress(UnsupportedError):
            self.pace(None, 1)
            warn(
                f"NoisySimulator hands this circuit to Aer, since {reason}; the noise is the same, "
                "but draws are far slower and probabilities are estimated from shots"
            )

    def pace(self, states: tuple[InputState, ...] | None, cores: int) -> Pace | None:
        try:
            return super().pace(states, cores)
        except ValueError as refusal:
            raise UnsupportedError(self._refusal) from refusal


class NoisyEngine(CompiledEngine, Simulator):
    """Exact noisy class scores, unless it takes the shots itself.

    It does that for observables, and for outcomes whose probabilities it cannot list. A part of
    another engine is told by `samples` to do as that one does.
    """

    _title = "NoisySimulator"
    _remedy_for_states = "pass the backend itself, or AerSimulator(noise_model=...), as the sampler"

    def __init__(
        self, compiled: CompiledModel, exact_votes: bool, samples: bool | None = None
    ) -> None:
        self.compiled, self._exact_votes, model = compiled, exact_votes, compiled.model
        Simulator.__init__(self, model)
        self._channels = cast(NoisyAdapter, compiled.adapter).channels
        circuit, self._folded = self._circuit_as_run()
        names = compiled.names if self._folded is None else [p.name for p in circuit.parameters]
        column_of = {name: column for column, name in enumerate(names)}
        columns = {parameter: column_of[parameter.name] for parameter in circuit.parameters}
        table = AngleTable(circuit, columns, len(names))
        gates, qubit_of = gates_of(circuit, self._channels)
        measured = self._measured(qubit_of)
        gates, _ = keep_reaching(gates, measured.qubits)
        operations = operations_of(gates, table, self._channels)
        kernel = partial(LiveQubits, model, table, operations, measured, self._preparation)
        if samples is None and (exact_votes or isinstance(measured, MeasuredObservables)):
            samples = not exact_votes
        try:
            self.kernel = kernel(compiled.shots if samples else None)
        except UnsupportedError as reason:
            if samples is not None or isinstance(reason, TooManyLiveQubitsError):
                raise
            self.kernel = kernel(compiled.shots)
        CompiledEngine.__init__(self, compiled)
        queued = self.info.queued and not exact_votes
        has_states = self.kernel.expects_states
        # A device's jobs are few and large, so where they are slow each uses the cores itself.
        is_slow = self.kernel.seconds(has_states=has_states) > _SECONDS_WORTH_THREADS
        self.kernel.uses_threads = queued and is_slow
        self.info = replace(
            self.info,
            exact=self.kernel.shots is None,
            queued=queued,
            fast=self.kernel.seconds(has_states=has_states, approximate=True) < SECONDS_A_FAST_DRAW,
            threaded=not self.kernel.uses_threads,
            notes=(*self.info.notes, *_stand_in_notes(compiled)),
            fill_normal=fill_normal,
        )

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.compiled, self._exact_votes, not self.info.exact)

    def _measured(self, qubit_of: dict[int, int]) -> Measured:
        if isinstance(readout := self.compiled.model.readout, OutcomeReadout):
            return MeasuredOutcomes(readout, qubit_of, self._channels.measured_sign)
        if qubit_of:
            raise UnsupportedError("the circuit is dynamic (it has a mid-circuit measurement)")
        bases = cast(list[BasisMeasurement], self.compiled.measurements)
        ends = self.compiled.base.ends
        return MeasuredObservables(readout, ends, self._signs(bases), lambda: bases)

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
                for each in fixed_operations(change, self._channels):
                    chains[each.qubits[0]].add(each)
            for qubit, chain in chains.items():
                weights = self._channels.measured_sign(qubit) @ chain.matrices[0]
                signs.setdefault(qubit, np.zeros((3, 4)))[row] = weights
        return signs

    def _preparation(self, state: InputState) -> Preparation:
        circuit = self.compiled.circuits(state).start or self.compiled.preparation(state)
        return Preparation.of(circuit, self._channels)

    def capacity(self, states: tuple[InputState, ...] | None) -> tuple[int, int]:
        """A device's job, or else a batch of some tens of milliseconds."""
        rows, inputs = super().capacity(states)
        if self.info.queued:
            return rows, inputs
        rows = self.kernel.capacity(states)
        return rows, rows if states is None else inputs

    def pace(self, states: tuple[InputState, ...] | None, cores: int) -> Pace:
        with self._refusing_states():
            return self.kernel.pace(states, cores, self.info.name)

    def measure(self, batch: Batch, shots: int, advance: Advance = unwatched) -> Array:
        return self.kernel.measure(self._as_run(batch), shots, advance)

    def _run(self, batch: Batch, advance: Advance) -> Scores:
        return self.kernel.score(self._as_run(batch), advance)

    def _build_for_bases(self) -> list[Simulator]:
        return [self._part(each) for each in self.compiled.by_basis]

    def _build_for_state(self, state: InputState) -> Simulator:
        return self._part(self.compiled.starting_with(state))

    def _part(self, compiled: CompiledModel) -> Simulator:
        return NoisyEngine(compiled, self._exact_votes, samples=not self.info.exact)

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
