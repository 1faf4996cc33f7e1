"""Compiles for a device or a simulator: the model's circuit, input states and changes of basis.

`CompiledModel` calls it. Each rewriting is exact for all parameter values and input states, and a
circuit with physical sites is never optimized.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

from qiskit import QuantumCircuit, transpile
from qiskit.circuit import CircuitInstruction, Gate, SessionEquivalenceLibrary
from qiskit.circuit.library import Initialize, get_standard_gate_name_mapping
from qiskit.transpiler import PassManager, TranspilerError, generate_preset_pass_manager
from qiskit.transpiler.passes import BasisTranslator

from ..._circuits.flatten import PREPARATIONS, compiled_for_any_state, flattened
from ..._circuits.rewrite import Steps, rewritten, steps_of
from ..._circuits.state_preparation import MAX_QUBITS, elementary, synthesized
from ..._circuits.wires import original_qubits, walk
from ..._circuits.zero_state import assumes_zeros
from ..._model.inputs import InputState
from ..._model.model import Model
from ..._model.readout import OutcomeReadout
from ..._model.sites import AMPLITUDE
from .adapters.base import Adapter
from .device import Device
from .measure import with_plain_registers
from .placement import TRANSPILER_SEED, injectable_sites, on_device

_UNKNOWN_TO_TRANSLATOR = (*PREPARATIONS, "mcx", "unitary")


class CompiledCircuit(NamedTuple):
    """A compiled circuit, and where each of the template's qubits starts and ends in it."""

    circuit: QuantumCircuit
    starts: tuple[int, ...]
    ends: tuple[int, ...]
    assumes_zeros: bool = False
    """Whether the user's pass manager made it wrong for input states."""


def compile_circuit(model: Model, adapter: Adapter, pass_manager: Any) -> CompiledCircuit:
    """An exact rewriting for all parameter values, so every site keeps its meaning."""
    circuit, device = with_plain_registers(model.template), adapter.device
    given, laid_out = circuit, model.template.layout is not None
    if model.error_model.calibrated and device is not None:
        circuit = with_plain_registers(model.template_with(injectable_sites(model, device)))
        circuit, places = on_device(circuit, model, device)
        return CompiledCircuit(widened(_as_pulses(circuit, model, adapter), device), places, places)
    if model.error_model.physical:
        circuit = _as_pulses(circuit, model, adapter)
    elif device is None:
        if pass_manager is not None and not laid_out:
            circuit = compiled_for_any_state(pass_manager, circuit)
    elif not laid_out or device.violation(circuit):
        circuit = _for_device(circuit, device, pass_manager, laid_out)
    (starts, ends), zeros = original_qubits(circuit), False
    if not model.error_model.physical:
        if pass_manager is not None and circuit is not given and not model.features:
            measured = isinstance(model.readout, OutcomeReadout)
            zeros = assumes_zeros(pass_manager, given, circuit, measured=measured)
        circuit = translated(circuit, adapter)
    if adapter.noise is not None:
        adapter.noise.check_compiled(model.template, circuit)
    return CompiledCircuit(widened(circuit, device), starts, ends, zeros)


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
    compiled = compiled_for_any_state(pass_manager, circuit)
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
    # A calibrated drive runs only pulses of a quarter turn, whichever gate came first.
    pulse_of = {
        s.parameter.name: "sx" if s.kind == AMPLITUDE else s.moves[0].gate for s in model.sites
    }
    return adapter.for_pulses(circuit, pulse_of)


def translated(circuit: QuantumCircuit, adapter: Adapter) -> QuantumCircuit:
    """The circuit in a simulator's gates; those that it has, or has noise for, stay as they are."""
    if (basis := adapter.basis) is None:
        return rewritten(circuit, _expand_state_preparation)
    hidden: dict[str, Any] = {}

    def expand(step: CircuitInstruction) -> Steps | None:
        # Inside a block, Aer fails on a state that is given by its label.
        by_label = step.name == "initialize" and isinstance(step.params[0], str)
        native = step.name in basis and not by_label
        if native and step.name != "unitary":  # Qiskit 2.3's translator panics at a unitary.
            return None
        if native or (adapter.noise is not None and adapter.noise.must_keep(step)):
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
    native = adapter.device is None and (adapter.basis is None or "initialize" in adapter.basis)
    if isinstance(state.given, QuantumCircuit):
        logical = state.given
        if not native:
            logical = rewritten(flattened(logical, also=PREPARATIONS), _without_reset)
    elif native or (adapter.initializes_wide_states and len(qubits) > MAX_QUBITS):
        placed = QuantumCircuit(width)
        placed.append(Initialize(state.given, normalize=True), qubits)
        return placed
    else:
        logical = synthesized(state.given)
    if adapter.device is not None:
        return _routed(logical, qubits, adapter.device)
    return translated(QuantumCircuit(width).compose(logical, qubits), adapter)


def basis_change(letters: dict[int, str], width: int, adapter: Adapter) -> QuantumCircuit:
    """Rotates the given Pauli operator of each qubit into Z."""
    change = QuantumCircuit(width)
    for qubit, letter in letters.items():
        if letter == "Y":
            change.sdg(qubit)
        if letter != "Z":
            change.h(qubit)
    if adapter.device is not None:
        return _in_native_gates(change, adapter.device)
    return translated(change, adapter)


def _without_reset(step: CircuitInstruction) -> Steps | None:
    """An input's ``initialize`` acts on fresh qubits only, and a reset has no inverse."""
    return [] if step.name == "reset" else None


def _routed(logical: QuantumCircuit, qubits: Sequence[int], device: Device) -> QuantumCircuit:
    """Routes the inverse, so that routing permutes the all-zero state and not the prepared one."""
    links = device.links(qubits)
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
    routed = QuantumCircuit(device.target.num_qubits).compose(undoing.inverse(), wires)
    return _in_native_gates(routed, device)


def _in_native_gates(physical: QuantumCircuit, device: Device) -> QuantumCircuit:
    return transpile(
        physical,
        target=device.target,
        initial_layout=list(range(physical.num_qubits)),
        routing_method="none",
        optimization_level=1,
        seed_transpiler=TRANSPILER_SEED,
    )
