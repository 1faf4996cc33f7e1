"""Compiles the model's circuit, once, for where it is to run."""

from typing import Any, NamedTuple

from qiskit import QuantumCircuit
from qiskit.passmanager import BasePassManager
from qiskit.transpiler import generate_preset_pass_manager

from ..._model.circuit import original_qubits
from ..._model.flattening import compiled_for_any_state
from ..._model.model import Model
from .adapter import Adapter
from .device import Device
from .readings import with_plain_registers
from .translate import translated

TRANSPILER_SEED = 0


class Body(NamedTuple):
    """A compiled circuit, and where each of the template's qubits starts and ends in it."""

    circuit: QuantumCircuit
    starts: tuple[int, ...]
    ends: tuple[int, ...]


def compile_body(model: Model, adapter: Adapter, pass_manager: Any) -> Body:
    """An exact rewriting for all parameter values, so every site keeps its meaning."""
    circuit, device = with_plain_registers(model.template), adapter.device
    laid_out = model.template.layout is not None
    if model.noise_on == "pulses":
        circuit = _as_pulses(circuit, model, adapter)
    elif device is None:
        if pass_manager is not None and not laid_out:
            circuit = compiled_for_any_state(pass_manager, circuit)
    elif not laid_out or device.violation(circuit):
        circuit = _for_device(circuit, device, pass_manager, laid_out)
    starts, ends = original_qubits(circuit)
    if model.noise_on != "pulses":
        circuit = translated(circuit, adapter)
    if adapter.noise is not None:
        adapter.noise.check_compiled(model.template, circuit)
    return Body(widened(circuit, device), starts, ends)


def check_pass_manager(pass_manager: Any) -> None:
    if pass_manager is not None and not isinstance(pass_manager, BasePassManager):
        raise TypeError(
            f"pass_manager must be a PassManager, got {type(pass_manager).__name__}; for "
            "example generate_preset_pass_manager(backend=backend, seed_transpiler=0)"
        )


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
            raise ValueError(
                f'noise_on="pulses" runs the circuit exactly as it is, but {violation}; pass '
                "pass_manager=generate_preset_pass_manager(backend=backend)"
            )
    pulse_of = {site.parameter.name: site.name.partition("#")[0] for site in model.sites}
    return adapter.for_pulses(circuit, pulse_of)
