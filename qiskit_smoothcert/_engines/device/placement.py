"""Puts a circuit with calibration sites on a device, without changing a gate that has a site.

Such sites are named by the circuit's own qubits, so any qubits of the same shape will do.
"""

from itertools import chain, compress

from qiskit import QuantumCircuit
from qiskit.circuit import CircuitInstruction
from qiskit.circuit.library import CZGate
from qiskit.converters import circuit_to_dag
from qiskit.transpiler import Target
from qiskit.transpiler.passes import VF2Layout

from ..._circuits.expressions import parameters_of
from ..._circuits.rewrite import Steps, rewritten
from ..._circuits.wires import walk
from ..._model.error_models import cz_as_pulses
from ..._model.inert import SeenQubits
from ..._model.model import Model
from ..._model.sites import Site
from .target import Device

TRANSPILER_SEED = 0  # Fixed, so that one circuit always compiles to the same gates.
_WAITING = ("barrier", "delay")
_MAX_SEARCH_CALLS = 1_000_000  # A count and not a time, so that layouts do not follow the clock.


def injectable_sites(model: Model, device: Device) -> list[Site]:
    """The sites whose gates the device has. Without fractional gates, those are the phases."""
    lacking = {
        parameter
        for instruction, _, _ in walk(model.template)
        if instruction.is_standard_gate() and instruction.name not in device.target
        for angle in instruction.params
        for parameter in parameters_of(angle)
    }
    if "rx" not in device.target:
        lacking.update(site.parameter for site in compress(model.sites, model.turning_sites))
    return [site for site in model.sites if site.parameter not in lacking]


def on_device(
    circuit: QuantumCircuit, model: Model, device: Device
) -> tuple[QuantumCircuit, tuple[int, ...]]:
    """The circuit on qubits that can run it, and where each of its qubits went.

    It stays where it is if it can. If no qubits fit, it is returned for the caller to refuse.
    """

    def replace_cz(instruction: CircuitInstruction) -> Steps | None:
        lacks_cz = "cz" not in device.target and "rzz" in device.target
        if instruction.name != "cz" or not lacks_cz:
            return None
        if model.is_bare or any(s.kind == "phase" and s.gates == 1 for s in model.sites):
            raise ValueError(
                f"{device.name} has no cz, and two rzz in its place would each add an error that "
                "these sites count once; use certify with the coupling sites, or a backend with cz"
            )
        return cz_as_pulses(0.0, instruction.label)

    circuit = rewritten(circuit, replace_cz)
    places = range(circuit.num_qubits)
    if device.violation(circuit) is None and device.fidelity(circuit) > 0:
        return circuit, tuple(places)
    needed = {*model.input_qubits, *SeenQubits(model.readout).read}
    if (layout := best_layout(circuit, needed, device.target)) is None:
        return circuit, tuple(places)
    return moved(circuit, layout, device.target.num_qubits), tuple(layout.get(q, 0) for q in places)


def is_laid_out(model: Model, device: Device) -> bool:
    """Whether the user's own circuit says which of the device's qubits it is for."""
    circuit = model.as_written.circuit
    is_device_wide = model.uncompiled is None and circuit.num_qubits == device.target.num_qubits
    return circuit.layout is not None or is_device_wide


def used_qubits(circuit: QuantumCircuit) -> list[int]:
    """Those that do more than wait, in the order of their first use."""
    acting = (
        qubits for instruction, qubits, _ in walk(circuit) if instruction.name not in _WAITING
    )
    return [*dict.fromkeys(chain.from_iterable(acting))]


def best_layout(circuit: QuantumCircuit, needed: set[int], target: Target) -> dict[int, int] | None:
    """The best qubits of the target that are linked as the circuit's are, if there are any."""
    used = needed.union(used_qubits(circuit))
    if len(used) > target.num_qubits:
        return None
    number = {qubit: index for index, qubit in enumerate(sorted(used))}
    if target.build_coupling_map() is None:
        return number
    compact = moved(circuit, number, len(used))
    search = VF2Layout(target=target, strict_direction=True, seed=-1, call_limit=_MAX_SEARCH_CALLS)
    search.run(circuit_to_dag(compact))
    if (found := search.property_set["layout"]) is None:
        return None
    return {qubit: found[compact.qubits[index]] for qubit, index in number.items()}


def moved(circuit: QuantumCircuit, places: dict[int, int], width: int) -> QuantumCircuit:
    """The circuit with each qubit at its place. One that only waits needs none."""
    result = QuantumCircuit(width, name=circuit.name)
    result.add_bits(circuit.clbits)
    for register in circuit.cregs:
        result.add_register(register)
    for stretch in circuit.iter_stretches():
        result.add_stretch(stretch)
    for instruction in circuit.data:
        indices = [circuit.find_bit(qubit).index for qubit in instruction.qubits]
        qubits = [places[index] for index in indices if index in places]
        if instruction.name == "barrier" and qubits:
            result.barrier(qubits)
        elif qubits or instruction.name not in _WAITING:
            result.append(instruction.operation, qubits, instruction.clbits)
    return result


def plain_target(target: Target) -> Target:
    """The target without fractional gates, and with ``cz`` wherever two ``rzz`` can make one."""
    plain = Target(
        num_qubits=target.num_qubits, dt=target.dt, qubit_properties=target.qubit_properties
    )
    left_out = {"rx", "rzx", "rzz", "cx", "ecr"} if "rzz" in target else {"rx", "rzx"}
    for name in sorted(set(target.operation_names) - left_out):
        operation = target.operation_from_name(name)
        properties = None if isinstance(operation, type) else dict(target[name])
        plain.add_instruction(operation, properties, name=name)
    if "rzz" in target and "cz" not in target:
        plain.add_instruction(CZGate(), dict(target["rzz"]))
    return plain
