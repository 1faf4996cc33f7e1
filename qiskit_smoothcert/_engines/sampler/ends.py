"""What comes before and after the compiled body: an input state, and a change of basis."""

from collections.abc import Sequence

from qiskit import QuantumCircuit, transpile
from qiskit.circuit import CircuitInstruction
from qiskit.circuit.library import Initialize, StatePreparation
from qiskit.quantum_info import Statevector

from ..._model.inputs import InputState
from .adapter import Adapter
from .body import TRANSPILER_SEED
from .device import Device
from .rewrite import Steps, elementary, rewritten, translated

MAX_SYNTHESIZED_QUBITS = 14


def preparation(
    state: InputState, qubits: Sequence[int], width: int, adapter: Adapter
) -> QuantumCircuit:
    """A circuit on `width` qubits that the sampler takes, and that puts the state on `qubits`."""
    native = adapter.device is None and (adapter.basis is None or "initialize" in adapter.basis)
    if isinstance(state.given, QuantumCircuit):
        logical = state.given if native else rewritten(state.given, _without_resets)
    elif native:
        logical = QuantumCircuit(len(qubits))
        logical.append(Initialize(state.given, normalize=True), logical.qubits)
    else:
        logical = _synthesized(state.given)
    if adapter.device is not None:
        return _routed(logical, qubits, adapter.device)
    placed = QuantumCircuit(width).compose(logical, qubits)
    return placed if adapter.basis is None else translated(placed, adapter.basis, adapter.name)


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
    return change if adapter.basis is None else translated(change, adapter.basis, adapter.name)


def _without_resets(step: CircuitInstruction) -> Steps | None:
    if step.name != "initialize":
        return None
    # An input's initialize acts on fresh qubits only.
    gates = [inner.operation for inner in step.operation.definition if inner.name != "reset"]
    return [(gate, range(len(step.qubits))) for gate in gates]


def _synthesized(state: Statevector) -> QuantumCircuit:
    if state.num_qubits > MAX_SYNTHESIZED_QUBITS:
        raise ValueError(
            f"preparing a Statevector of {state.num_qubits} qubits takes about "
            f"2**{state.num_qubits} two-qubit gates, and the limit is {MAX_SYNTHESIZED_QUBITS} "
            "qubits; pass circuits that prepare the states as X"
        )
    circuit = QuantumCircuit(state.num_qubits)
    circuit.append(StatePreparation(state, normalize=True), circuit.qubits)
    return elementary(circuit)


def _routed(logical: QuantumCircuit, qubits: Sequence[int], device: Device) -> QuantumCircuit:
    """Routes the inverse, so that routing permutes the all-zero state and not the prepared one."""
    undoing = transpile(
        elementary(logical).inverse(),
        basis_gates=["u", "cx"],
        coupling_map=device.target.build_coupling_map(),
        initial_layout=list(qubits) if device.target.build_coupling_map() else None,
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
