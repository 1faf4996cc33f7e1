"""What comes before and after the compiled body: an input state, and a change of basis."""

from collections.abc import Sequence

from qiskit import QuantumCircuit, transpile
from qiskit.circuit import CircuitInstruction
from qiskit.circuit.library import Initialize

from ..._model.flattening import PREPARATIONS, flattened
from ..._model.inputs import InputState
from ..._model.synthesis import MAX_QUBITS, elementary, synthesized
from .adapter import Adapter
from .body import TRANSPILER_SEED
from .device import Device
from .rewrite import Steps, rewritten
from .translate import translated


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
