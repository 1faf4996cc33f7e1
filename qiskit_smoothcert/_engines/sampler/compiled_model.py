"""A model compiled for one sampler: the circuits that each input runs.

`select` builds it, and both sampler engines read it. A resumed run on a device builds it from the
circuits in its journal, since a new calibration would compile others.
"""

import threading
from collections.abc import Callable, Sequence
from functools import cache, cached_property
from typing import Any, NamedTuple, TypeAlias, cast
from weakref import WeakKeyDictionary

import numpy as np
from qiskit import ClassicalRegister, QuantumCircuit
from qiskit.quantum_info import Statevector

from ..._circuits.flatten import compiled_for_any_state
from ..._circuits.state_preparation import MAX_CHECKED_QUBITS
from ..._circuits.zero_state import STATES_REFUSED
from ..._model.inputs import InputState
from ..._model.model import Model
from ..._model.readout import OutcomeReadout
from .adapters.base import Adapter
from .binding import BindableCircuit, SideBySide
from .compile import CompiledCircuit, basis_change, compile_circuit, preparation
from .device import Device
from .measure import (
    BasisMeasurement,
    Measurement,
    OutcomeMeasurement,
    basis_measurements,
    free_name,
    with_plain_registers,
)
from .placement import moved, used_qubits

Layout: TypeAlias = tuple[int, ...]

_compiling = threading.RLock()


class InputCircuits(NamedTuple):
    """What one input runs."""

    bindables: tuple[BindableCircuit, ...]
    """One for each measurement."""
    seconds: float = 0.0
    """On a device, the time of one shot of each."""
    fidelity: float = 1.0
    """On a device, the chance that preparing the state has no error."""
    start: QuantumCircuit | None = None
    """On a device, the gates that prepare the state."""


class CompiledModel:
    """The circuit is compiled once, and each state's preparation when it is first needed.

    `base` is the compiled circuit without a preparation or a change of basis. A resumed run gives
    the `names` that the model's columns have in its recorded circuit, and finds the preparations
    that it has already sent through `prepared`. If there are `layouts` for copies of the circuit,
    `base` lies on the first.
    """

    def __init__(
        self,
        model: Model,
        adapter: Adapter,
        shots: int,
        base: CompiledCircuit,
        late_passes: Any = None,
        *,
        names: Sequence[str] | None = None,
        prepared: Callable[[InputState], QuantumCircuit | None] | None = None,
        layouts: Sequence[Sequence[int]] = (),
    ) -> None:
        self.model, self.adapter, self.shots, self.base = model, adapter, shots, base
        self._late_passes, self._prepared = late_passes, prepared
        self.names = tuple(names or (parameter.name for parameter in model.columns))
        self.column_of = {name: i for i, name in enumerate(self.names)}
        if strangers := [p for p in base.circuit.parameters if p.name not in self.column_of]:
            raise ValueError(
                f"pass_manager added the parameter {strangers[0]}, which has no value; use one "
                "that keeps the circuit's parameters"
            )
        self.measurements: list[Measurement] = []
        if isinstance(model.readout, OutcomeReadout):
            self.measurements.append(OutcomeMeasurement(model.readout, base.circuit))
        else:
            self.measurements += basis_measurements(model.readout, free_name(base.circuit, "basis"))
        name_of = dict(zip(model.columns, self.names, strict=True))
        self.pulses = [name_of[s.parameter] for s in model.sites if model.error_model.physical]
        self._core = self._prepare(base.circuit)
        self._measured = [self._with_measurement(measurement) for measurement in self.measurements]
        self._from_zero = self._assemble(None)
        self._by_state: WeakKeyDictionary[InputState, InputCircuits] = WeakKeyDictionary()
        self._layouts = tuple(map(tuple, layouts))

    @classmethod
    def compile(
        cls, model: Model, adapter: Adapter, shots: int, pass_manager: Any
    ) -> "CompiledModel":
        as_given = model.error_model.physical or model.template.layout is not None
        if adapter.opaque and pass_manager is not None and not as_given:
            # Only the pass manager knows what this sampler takes, so it gets whole circuits.
            qubits = tuple(range(model.template.num_qubits))
            base = CompiledCircuit(with_plain_registers(model.template), qubits, qubits)
            return cls(model, adapter, shots, base, pass_manager)
        return cls(model, adapter, shots, compile_circuit(model, adapter, pass_manager))

    @cached_property
    def layout(self) -> Layout:
        """The qubits in use: the circuit's own in their order, and then any that routing added."""
        own = [self.base.starts[qubit] for qubit in self.model.input_qubits]
        used = [q for bindable in self._from_zero.bindables for q in used_qubits(bindable.circuit)]
        return tuple(qubit for qubit in dict.fromkeys([*own, *used]) if qubit in used)

    @property
    def layouts(self) -> tuple[Layout, ...]:
        return self._layouts or (self.layout,)

    def on(self, layouts: Sequence[Layout]) -> "CompiledModel":
        """The same gates on other qubits, with one copy for each layout."""
        qubits = range(self.base.circuit.num_qubits)
        idle = (
            [q for q in qubits if q not in self.layout],
            [q for q in qubits if q not in layouts[0]],
        )
        place = dict(zip([*self.layout, *idle[0]], [*layouts[0], *idle[1]], strict=True))
        base = self.base._replace(
            circuit=moved(self.base.circuit, place, len(qubits)),
            starts=tuple(place[qubit] for qubit in self.base.starts),
            ends=tuple(place[qubit] for qubit in self.base.ends),
        )
        return CompiledModel(
            self.model, self.adapter, self.shots, base, names=self.names, layouts=layouts
        )

    @cached_property
    def side_by_side(self) -> tuple[SideBySide, ...]:
        """For each measurement, the circuit with all the copies."""
        width = self.base.circuit.num_qubits
        places = [dict(zip(self.layout, layout, strict=True)) for layout in self.layouts]
        return tuple(
            SideBySide(bindable, [moved(bindable.circuit, each, width) for each in places])
            for bindable in self._from_zero.bindables
        )

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_by_state": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, _by_state=WeakKeyDictionary())

    def circuits(self, state: InputState | None) -> InputCircuits:
        if state is None:
            return self._from_zero
        if self.base.assumes_zeros:
            raise ValueError(STATES_REFUSED)
        with _compiling:
            if state not in self._by_state:
                self._by_state[state] = self._assemble(state)
            return self._by_state[state]

    def estimate(self, state: InputState | None) -> InputCircuits:
        """The state's circuits or, where those take long to compile, ones of the same shape."""
        if state is None and len(self.layouts) > 1:
            return self._all_copies
        if state is None or self.adapter.device is None or isinstance(state.given, QuantumCircuit):
            return self.circuits(state)
        if state.given.num_qubits <= MAX_CHECKED_QUBITS:
            return self.circuits(state)
        return self.circuits(
            _typical_state(state.given.num_qubits, not state.amplitudes.imag.any())
        )

    @cached_property
    def _all_copies(self) -> InputCircuits:
        device, wide = cast(Device, self.adapter.device), self.side_by_side
        return InputCircuits(wide, sum(device.seconds_per_execution(b.circuit) for b in wide))

    def _prepare(self, circuit: QuantumCircuit) -> BindableCircuit:
        if self._late_passes is not None:
            return BindableCircuit(circuit)
        return self.adapter.prepare(circuit, self.pulses)

    def _with_measurement(self, measurement: Measurement) -> QuantumCircuit:
        if not isinstance(measurement, BasisMeasurement):
            return self._core.circuit
        letters = {self.base.ends[qubit]: letter for qubit, letter in measurement.letters.items()}
        circuit = self._core.circuit.copy()
        circuit.compose(basis_change(letters, circuit.num_qubits, self.adapter), inplace=True)
        circuit.add_register(register := ClassicalRegister(len(letters), measurement.register))
        circuit.measure(list(letters), register)
        return circuit

    def preparation(self, state: InputState) -> QuantumCircuit:
        """The gates that put the state on the compiled circuit's qubits."""
        if self._prepared is not None and (recorded := self._prepared(state)) is not None:
            return recorded
        qubits = [self.base.starts[qubit] for qubit in self.model.input_qubits]
        start = preparation(state, qubits, self.base.circuit.num_qubits, self.adapter)
        device = self.adapter.device
        return start if device is None else BindableCircuit(start, fold=device.limits_rzz).circuit

    def _assemble(self, state: InputState | None) -> InputCircuits:
        circuits, device, fidelity = self._measured, self.adapter.device, 1.0
        if (start := None if state is None else self.preparation(state)) is not None:
            if device is not None:
                fidelity = device.fidelity(start)
            circuits = [circuit.compose(start, front=True, copy=False) for circuit in circuits]
        if self._late_passes is None:
            bindables = tuple(map(self._core.with_circuit, circuits))
        else:
            compiled = (compiled_for_any_state(self._late_passes, c) for c in circuits)
            bindables = tuple(map(self.adapter.prepare, compiled))
        for bindable in bindables:
            self.adapter.check(bindable, self.shots)
        if device is None:
            if self.adapter.noise is not None:
                self.adapter.noise.check_links(bindables[0].circuit)
            return InputCircuits(bindables)
        seconds = sum(device.seconds_per_execution(bindable.circuit) for bindable in bindables)
        return InputCircuits(bindables, seconds, fidelity, start)


@cache
def _typical_state(num_qubits: int, real: bool) -> InputState:
    parts = np.random.default_rng(0).standard_normal((2, 2**num_qubits))
    amplitudes = parts[0] + (0 if real else 1j) * parts[1]
    return InputState(Statevector(amplitudes / np.linalg.norm(amplitudes)))
