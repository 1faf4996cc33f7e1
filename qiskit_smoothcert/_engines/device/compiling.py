"""Compiles a model for one sampler: its circuit, the input states and the changes of basis.

Each rewriting is exact for all parameter values and input states, and a circuit with physical sites
is never optimized. A resumed run and a loaded classifier take the compiled circuit from their file,
since a new calibration would give another.
"""

import threading
from collections.abc import Callable, Iterator, Sequence
from functools import cache, cached_property
from typing import Any, NamedTuple, TypeAlias, cast
from weakref import WeakKeyDictionary

import numpy as np
from qiskit import ClassicalRegister, QuantumCircuit, transpile
from qiskit.circuit import CircuitInstruction, Gate, Parameter, SessionEquivalenceLibrary
from qiskit.circuit.library import Initialize, get_standard_gate_name_mapping
from qiskit.quantum_info import Statevector
from qiskit.transpiler import (
    CouplingMap,
    PassManager,
    Target,
    TranspilerError,
    generate_preset_pass_manager,
)
from qiskit.transpiler.passes import BasisTranslator

from ..._circuits.delays import on_time_grid
from ..._circuits.fingerprint import describe_circuit, digest
from ..._circuits.flatten import PREPARATIONS, compiled_for_any_state, flattened
from ..._circuits.rewrite import Steps, rewritten, steps_of
from ..._circuits.state_preparation import MAX_CHECKED_QUBITS, MAX_QUBITS, elementary, synthesized
from ..._circuits.wires import original_qubits, walk
from ..._circuits.zero_state import STATES_REFUSED, assumes_zeros
from ..._model.basis import letters_of, pulses_into_z
from ..._model.inputs import InputState
from ..._model.model import Model
from ..._model.preparations import is_native, native_preparation, without_resets
from ..._model.readout import OutcomeReadout
from ..._model.sites import Marking, Site
from ..._storage.schemas import Blob, StoredCompilation
from .adapter import Adapter
from .binding import BindableCircuit, SideBySide
from .gate_noise import with_device_error_once, with_error_once, without_labels
from .measure import (
    BasisMeasurement,
    Measurement,
    OutcomeMeasurement,
    basis_measurements,
    free_name,
    measurement_bases,
    with_plain_registers,
)
from .placement import (
    TRANSPILER_SEED,
    injectable_sites,
    is_laid_out,
    moved,
    on_device,
    plain_target,
    used_qubits,
)
from .target import Device

_UNKNOWN_TO_TRANSLATOR = (*PREPARATIONS, "mcx", "unitary")


class CompiledCircuit(NamedTuple):
    """A compiled circuit, and where each of the template's qubits starts and ends in it."""

    circuit: QuantumCircuit
    starts: tuple[int, ...]
    ends: tuple[int, ...]
    assumes_zeros: bool = False
    """Whether the user's pass manager made it wrong for input states."""
    by_pass_manager: bool = False
    """Whether the user's pass manager has made it."""
    displaced: bool = False
    """Whether it could not stay on the qubits that the user has put it on."""


def compile_circuit(model: Model, adapter: Adapter, pass_manager: Any) -> CompiledCircuit:
    """An exact rewriting for all parameter values, so every site keeps its meaning."""
    circuit, device = adapter.runnable(with_plain_registers(model.template)), adapter.device
    given, laid_out = circuit, model.template.layout is not None
    if model.error_model.physical:
        sites, mark = _sites_sent(model, adapter), _marking(model, adapter)
        if mark is not None or len(sites) < len(model.sites):
            circuit = adapter.runnable(with_plain_registers(model.template_with(sites, mark)))
    if model.error_model.calibrated and device is not None:
        circuit, places = on_device(circuit, model, device)
        circuit = widened(_as_pulses(circuit, model, adapter), device)
        is_users = pass_manager is not None or is_laid_out(model, device)
        displaced = is_users and any(places[qubit] != qubit for qubit in model.input_qubits)
        return CompiledCircuit(circuit, places, places, displaced=displaced)
    if model.error_model.physical:
        circuit = _as_pulses(circuit, model, adapter)
    elif device is None:
        if pass_manager is not None and not laid_out:
            circuit = compiled_for_any_state(pass_manager, circuit)
    elif not (laid_out or _lost_its_layout(circuit, device, pass_manager)) or device.violation(
        circuit
    ):
        circuit = _for_device(circuit, device, pass_manager, laid_out)
    starts, ends = original_qubits(circuit)
    zeros = by_pass_manager = False
    if not model.error_model.physical:
        by_pass_manager = pass_manager is not None and circuit is not given
        if by_pass_manager and not model.features:
            measured = isinstance(model.readout, OutcomeReadout)
            zeros = assumes_zeros(pass_manager, given, circuit, measured=measured)
        circuit = translated(circuit, adapter)
    if adapter.capabilities.noise is not None:
        adapter.capabilities.noise.check_compiled(model.circuit, circuit)
    return CompiledCircuit(widened(circuit, device), starts, ends, zeros, by_pass_manager)


def _lost_its_layout(circuit: QuantumCircuit, device: Device, pass_manager: Any) -> bool:
    """Whether it may have been transpiled: later passes drop the layout, but not the width."""
    return pass_manager is None and circuit.num_qubits == device.target.num_qubits


def _sites_sent(model: Model, adapter: Adapter) -> Sequence[Site]:
    """The physical sites whose offsets the circuit has when it runs."""
    if model.is_bare and not adapter.gives_slopes:
        return ()
    if model.error_model.calibrated and adapter.device is not None:
        return injectable_sites(model, adapter.device)
    return model.sites


def _marking(model: Model, adapter: Adapter) -> Marking | None:
    """What gives the gates that physical sites bring the errors that they should have."""
    if model.is_bare and adapter.gives_slopes:
        return with_error_once if adapter.device is None else with_device_error_once
    if (noise := adapter.capabilities.noise) is None:
        return None
    return noise.mark if adapter.device is None else noise.mark_on_device


def _as_device_reads(circuit: QuantumCircuit, adapter: Adapter) -> QuantumCircuit:
    circuit = adapter.runnable(circuit)
    if adapter.device is None:
        return circuit
    gates = adapter.device.target.operation_names
    return without_labels(circuit, adapter.capabilities.noise, gates)


def widened(circuit: QuantumCircuit, device: Device | None) -> QuantumCircuit:
    """The circuit on all of the device's qubits, which a state's preparation may need."""
    if device is None or circuit.num_qubits >= device.target.num_qubits:
        return circuit
    wide = QuantumCircuit(device.target.num_qubits, name=circuit.name)
    wide.add_bits(circuit.clbits)
    for register in circuit.cregs:
        wide.add_register(register)
    wide.compose(circuit, range(circuit.num_qubits), inplace=True)
    return wide


def _for_device(
    circuit: QuantumCircuit, device: Device, pass_manager: Any, laid_out: bool
) -> QuantumCircuit:
    if circuit.num_qubits > device.target.num_qubits:
        raise ValueError(
            f"the circuit has {circuit.num_qubits} qubits but {device.name} has "
            f"{device.target.num_qubits}; use a larger device, or the untranspiled circuit"
        )
    if missing := {
        step.name
        for step in circuit.data
        if step.is_control_flow() and step.name not in device.target
    }:
        raise ValueError(
            f"{device.name} cannot run the circuit's {min(missing)}; use a backend that has it"
        )
    if pass_manager is None:
        pass_manager = generate_preset_pass_manager(
            optimization_level=2,
            target=device.target,
            initial_layout=list(range(circuit.num_qubits)) if laid_out else None,
            seed_transpiler=TRANSPILER_SEED,
            qubits_initially_zero=False,
        )
    compiled = compiled_for_any_state(pass_manager, on_time_grid(circuit, device.target))
    if violation := device.violation(compiled):
        raise ValueError(
            f"pass_manager does not compile the circuit for the backend: {violation}; pass "
            "generate_preset_pass_manager(backend=backend), or leave pass_manager out"
        )
    return compiled


def _as_pulses(circuit: QuantumCircuit, model: Model, adapter: Adapter) -> QuantumCircuit:
    if (device := adapter.device) is not None:
        if "rx" in circuit.count_ops() and "rx" not in device.target:
            raise ValueError(
                f'noise_on="pulses" varies the angle of each sx and x, which needs a native rx, '
                f"and {device.name} has none; use a backend with use_fractional_gates=True, "
                "sampler=AerSimulator(noise_model=NoiseModel.from_backend(backend)), or "
                'noise_on="angles"'
            )
        if violation := device.violation(circuit):
            remedy = "pass pass_manager=generate_preset_pass_manager(backend=backend)"
            if model.error_model.calibrated:
                remedy += " with the untranspiled circuit, or use load(path).with_options(sampler=)"
            raise ValueError(
                f'noise_on="{model.noise_on}" runs the circuit exactly as it is, but {violation}; '
                + remedy
            )
    adapter.check_pulses()
    return circuit


def translated(circuit: QuantumCircuit, adapter: Adapter) -> QuantumCircuit:
    """The circuit in a simulator's gates; those that it has, or has noise for, stay as they are."""
    if (basis := adapter.capabilities.basis) is None:
        return rewritten(circuit, _expand_state_preparation)
    hidden: dict[str, Any] = {}

    def expand(step: CircuitInstruction) -> Steps | None:
        # Inside a block, Aer fails on a state that is given by its label.
        by_label = step.name == "initialize" and isinstance(step.params[0], str)
        if step.name in basis and not by_label:
            return None
        if adapter.capabilities.noise is not None and adapter.capabilities.noise.must_keep(step):
            # The translator goes by name, so it must not see this gate's.
            hidden[name := f"kept gate {len(hidden)}"] = step.operation
            return [(Gate(name, len(step.qubits), []), range(len(step.qubits)))]
        return _in_elementary_gates(step) if step.name in _UNKNOWN_TO_TRANSLATOR else None

    def restore(step: CircuitInstruction) -> Steps | None:
        return [(hidden[step.name], range(len(step.qubits)))] if step.name in hidden else None

    circuit = rewritten(circuit, expand)
    kept = {step.name for step, _, _ in walk(circuit) if not step.is_standard_gate()}
    try:
        translator = BasisTranslator(SessionEquivalenceLibrary, sorted({*basis, *kept}))
        result = PassManager([translator]).run(circuit)
    except TranspilerError as error:
        gates = sorted(set(basis) & set(get_standard_gate_name_mapping()))
        raise ValueError(
            f"the circuit cannot be written in the gates of {adapter.name}, which are {gates}; "
            "choose another simulation method, or add gates to the noise model's basis_gates"
        ) from error
    result.global_phase = 0
    return rewritten(result, restore) if hidden else result


def _expand_state_preparation(step: CircuitInstruction) -> Steps | None:
    """A sampler that takes any gate would run Qiskit's definition, which nothing has checked."""
    return _in_elementary_gates(step) if step.name.startswith("state_preparation") else None


def _in_elementary_gates(step: CircuitInstruction) -> Steps:
    alone = QuantumCircuit(len(step.qubits))
    alone.append(step.operation, alone.qubits)
    return steps_of(elementary(flattened(alone, also=PREPARATIONS)))


def preparation(
    state: InputState, qubits: Sequence[int], width: int, adapter: Adapter
) -> QuantumCircuit:
    """A circuit on `width` qubits that the sampler takes, and that puts the state on `qubits`."""
    if isinstance(state.given, QuantumCircuit):
        logical = state.given
        if not _initializes(adapter):
            logical = without_resets(logical)
    elif _is_set_directly(state, adapter):
        placed = QuantumCircuit(width)
        placed.append(Initialize(state.given, normalize=True), qubits)
        return placed
    else:
        logical = synthesized(state.given)
    if (device := adapter.device) is not None:
        # A rehearsal's rzx only carries a site, and would be a gate without any error.
        target = plain_target(device.target) if "rzx" in device.target else device.target
        return _routed(logical, qubits, device.links(qubits), target)
    return translated(QuantumCircuit(width).compose(logical, qubits), adapter)


def _initializes(adapter: Adapter) -> bool:
    basis = adapter.capabilities.basis
    return adapter.device is None and (basis is None or "initialize" in basis)


def _is_set_directly(state: InputState, adapter: Adapter) -> bool:
    """Whether the sampler takes the state's amplitudes, so that no gate prepares it."""
    if isinstance(state.given, QuantumCircuit):
        return False
    is_wide = state.given.num_qubits > MAX_QUBITS
    return _initializes(adapter) or (adapter.capabilities.initializes_wide_states and is_wide)


def basis_change(letters: dict[int, str], width: int, adapter: Adapter) -> QuantumCircuit:
    """Rotates the given Pauli operator of each qubit into Z."""
    change = QuantumCircuit(width)
    for qubit, letter in letters.items():
        if letter == "Y":
            change.sdg(qubit)
        if letter != "Z":
            change.h(qubit)
    if adapter.device is not None:
        return _in_native_gates(change, adapter.device.target)
    return translated(change, adapter)


def _routed(
    logical: QuantumCircuit, qubits: Sequence[int], links: CouplingMap | None, target: Target
) -> QuantumCircuit:
    """Routes the inverse, so that routing permutes the all-zero state and not the prepared one."""
    undoing = transpile(
        elementary(logical).inverse(),
        basis_gates=["u", "cx"],
        coupling_map=links,
        initial_layout=None if links is None else list(qubits),
        optimization_level=1,
        seed_transpiler=TRANSPILER_SEED,
        qubits_initially_zero=False,
    )
    wires = qubits if undoing.layout is None else range(undoing.num_qubits)
    routed = QuantumCircuit(target.num_qubits).compose(undoing.inverse(), wires)
    return _in_native_gates(routed, target)


def _in_native_gates(physical: QuantumCircuit, target: Target) -> QuantumCircuit:
    return transpile(
        physical,
        target=target,
        initial_layout=list(range(physical.num_qubits)),
        routing_method="none",
        optimization_level=1,
        seed_transpiler=TRANSPILER_SEED,
    )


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
        bases: list[list[str]] | None = None,
    ) -> None:
        base = base._replace(circuit=_as_device_reads(base.circuit, adapter))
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
            bases = bases or measurement_bases(model.readout)
            register = free_name(base.circuit, "basis")
            self.measurements += basis_measurements(model.readout, bases, register)
        self._bases = bases
        name_of = dict(zip(model.columns, self.names, strict=True))
        self.pulses = [name_of[s.parameter] for s in model.sites if model.error_model.physical]
        self._core = self._prepare(base.circuit)
        self._from_zero = self._assemble(None)
        self._by_state: WeakKeyDictionary[InputState, InputCircuits] = WeakKeyDictionary()
        self._layouts = tuple(map(tuple, layouts))

    @classmethod
    def compile(
        cls, model: Model, adapter: Adapter, shots: int, pass_manager: Any
    ) -> "CompiledModel":
        _check_composites(model.composites, adapter)
        as_given = model.error_model.physical or model.template.layout is not None
        if adapter.capabilities.opaque and pass_manager is not None and not as_given:
            # Only the pass manager knows what this sampler takes, so it gets whole circuits.
            qubits = tuple(range(model.template.num_qubits))
            base = CompiledCircuit(with_plain_registers(model.template), qubits, qubits)
            return cls(model, adapter, shots, base, pass_manager)
        return cls(model, adapter, shots, compile_circuit(model, adapter, pass_manager))

    @classmethod
    def from_stored(
        cls,
        model: Model,
        adapter: Adapter,
        shots: int,
        stored: StoredCompilation,
        prepared: Callable[[InputState], QuantumCircuit | None] | None = None,
    ) -> "CompiledModel":
        _check_composites(model.composites, adapter)
        places = tuple(stored.starts), tuple(stored.ends)
        circuit = stored.qpy.circuit()
        if adapter.device is None:  # This simulator may have other gates than that one had.
            circuit = translated(circuit, adapter)
        base = CompiledCircuit(circuit, *places, stored.assumes_zeros, by_pass_manager=True)
        return cls(
            model,
            adapter,
            shots,
            base,
            names=stored.columns,
            prepared=prepared,
            layouts=stored.layouts,
            bases=stored.bases,
        )

    def stored(self) -> StoredCompilation | None:
        """The inverse of `from_stored`; None if each input's circuit is compiled by itself."""
        if self._late_passes is not None:
            return None
        return StoredCompilation(
            qpy=Blob.of_circuit(self.base.circuit),
            starts=list(self.base.starts),
            ends=list(self.base.ends),
            columns=list(self.names),
            layouts=[list(layout) for layout in self._layouts],
            bases=self._bases,
            assumes_zeros=self.base.assumes_zeros,
        )

    @property
    def pass_manager_ran(self) -> bool:
        return self.base.by_pass_manager or self._late_passes is not None

    @property
    def after_passes(self) -> QuantumCircuit:
        """The circuit after any pass manager, without a preparation or a change of basis."""
        if self._late_passes is None:
            return self.base.circuit
        return compiled_for_any_state(self._late_passes, self.base.circuit)

    def describe(self, circuit: QuantumCircuit) -> Iterator[object]:
        """A circuit with these parameters, whatever they are called."""
        return describe_circuit(circuit, {p: self.column_of[p.name] for p in circuit.parameters})

    @cached_property
    def gates_hash(self) -> str:
        """That of what the first copy runs, the same for every sampler of one device."""
        return digest([self._bases, *self.describe(self.base.circuit)])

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

    @cached_property
    def _measured(self) -> list[QuantumCircuit]:
        return [self._with_measurement(measurement) for measurement in self.measurements]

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
        _check_composites(state.composites, self.adapter)
        if self._prepared is not None and (recorded := self._prepared(state)) is not None:
            return recorded
        qubits = [self.base.starts[qubit] for qubit in self.model.input_qubits]
        width, device = self.base.circuit.num_qubits, self.adapter.device
        if self.has_sites_in(state):
            return self._pulses_of(state, qubits)
        start = _as_device_reads(preparation(state, qubits, width, self.adapter), self.adapter)
        return start if device is None else BindableCircuit(start, fold=device.limits_rzz).circuit

    def has_sites_in(self, state: InputState) -> bool:
        """Whether pulses prepare the state, which then err as the circuit's own do."""
        return self.model.error_model.calibrated and not _is_set_directly(state, self.adapter)

    def _pulses_of(self, state: InputState, qubits: Sequence[int]) -> QuantumCircuit:
        """The preparation in gates that take sites: the user's own, wherever those can run."""
        device, given = self.adapter.device, state.given
        if isinstance(given, QuantumCircuit):
            coupler_gate = self.model.coupler_gate
            if (noise := self.adapter.capabilities.noise) is not None:
                steps = without_resets(given).data
                noise.check_translated(
                    [step for step in steps if not is_native(step, coupler_gate)]
                )
            logical = native_preparation(given, coupler_gate)
        else:
            logical = synthesized(given)
        placed = QuantumCircuit(self.base.circuit.num_qubits).compose(logical, qubits)
        if device is None or device.violation(placed) is None:
            return placed
        links = self._own_links(qubits) or device.links(qubits)
        return _routed(logical, qubits, links, plain_target(device.target))

    def _own_links(self, qubits: Sequence[int]) -> CouplingMap | None:
        """The couplers that have sites, if they connect these qubits."""
        links = CouplingMap()
        for qubit in range(self.base.circuit.num_qubits):
            links.add_physical_qubit(qubit)
        for pair in sorted({site.qubits for site in self.model.sites if len(site.qubits) == 2}):
            links.add_edge(*(self.base.starts[qubit] for qubit in pair))
        links.make_symmetric()
        connected = np.isfinite(links.distance_matrix[qubits[0], list(qubits)]).all()
        return links if connected and links.get_edges() else None

    def with_sites_in(self, preparation: QuantumCircuit) -> QuantumCircuit:
        """Gates before or after the circuit as they run, with the offsets that it has."""
        model, adapter = self.model, self.adapter
        sites, mark = _sites_sent(model, adapter), _marking(model, adapter)
        start = model.with_sites_in(preparation, self.base.starts, sites, mark)
        if adapter.device is not None and (violation := adapter.device.violation(start)):
            raise ValueError(
                f"an input's preparation cannot run with its sites, since {violation}; encode the "
                "inputs with parameters, and pass rows of features"
            )
        own = {parameter.name: parameter for parameter in self.base.circuit.parameters}
        name_of = dict(zip(model.columns, self.names, strict=True))
        names = {parameter: name_of[parameter] for parameter in start.parameters}
        return start.assign_parameters({p: own.get(n, Parameter(n)) for p, n in names.items()})

    @cached_property
    def by_basis(self) -> list["CompiledModel"]:
        """For each measurement, the model whose circuit ends with that basis's pulses."""
        base, parts = self.base, []
        for labels in self._bases or ():
            letters = {base.ends[qubit]: letter for qubit, letter in letters_of(labels).items()}
            change = self.with_sites_in(pulses_into_z(letters, base.circuit.num_qubits))
            turned = base._replace(circuit=base.circuit.compose(change))
            model = self.model.in_basis(labels)
            parts.append(CompiledModel(model, self.adapter, self.shots, turned, names=self.names))
        return parts

    def starting_with(self, state: InputState) -> "CompiledModel":
        """The model of one input whose preparation has sites, which starts from all zeros."""
        start = self.with_sites_in(self.preparation(state))
        base = self.base._replace(circuit=self.base.circuit.compose(start, front=True))
        return CompiledModel(
            self.model, self.adapter, self.shots, base, names=self.names, bases=self._bases
        )

    def _assemble(self, state: InputState | None) -> InputCircuits:
        device = self.adapter.device
        if state is not None and self.has_sites_in(state):
            whole = self.starting_with(state).circuits(None)
            if device is None:
                return whole
            pulses = self.preparation(state)
            return whole._replace(fidelity=device.fidelity(pulses), start=pulses)
        if self.model.turned_qubits:
            parts = [part.circuits(state) for part in self.by_basis]
            bindables = tuple(part.bindables[0] for part in parts)
            return parts[0]._replace(bindables=bindables, seconds=sum(p.seconds for p in parts))
        circuits, fidelity = self._measured, 1.0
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
            if self.adapter.capabilities.noise is not None:
                self.adapter.capabilities.noise.check_links(bindables[0].circuit)
            return InputCircuits(bindables)
        seconds = sum(device.seconds_per_execution(bindable.circuit) for bindable in bindables)
        return InputCircuits(bindables, seconds, fidelity, start)


def _check_composites(names: frozenset[str], adapter: Adapter) -> None:
    """A device's errors belong to the gates that run, whatever the user's are called."""
    noise, device = adapter.capabilities.noise, adapter.device
    if noise is not None:
        noise.check_composites(names.difference(device.target if device else ()))


@cache
def _typical_state(num_qubits: int, real: bool) -> InputState:
    parts = np.random.default_rng(0).standard_normal((2, 2**num_qubits))
    amplitudes = parts[0] + (0 if real else 1j) * parts[1]
    return InputState(Statevector(amplitudes / np.linalg.norm(amplitudes)))
