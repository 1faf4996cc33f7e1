"""Writes the circuit that prepares an input state in gates that can take calibration sites."""

from qiskit import QuantumCircuit, transpile
from qiskit.circuit import CircuitInstruction

from .._circuits.flatten import PREPARATIONS, flattened
from .._circuits.rewrite import Steps, rewritten, steps_of
from .._circuits.state_preparation import elementary

_NATIVE = {"rz", "sx", "sxdg", "x", "rx", "id", "barrier", "delay"}
_NATIVE_WITH = {
    None: {"cz", "cx", "ecr", "rzz"},
    "cz": {"cz", "rzz"},
    "cx": {"cx", "ecr"},
    "ecr": {"cx", "ecr"},
}


def without_resets(preparation: QuantumCircuit) -> QuantumCircuit:
    """An input's ``initialize`` acts on fresh qubits only, and a reset has no inverse."""
    flat = flattened(preparation, also=PREPARATIONS)
    return rewritten(flat, lambda step: [] if step.name == "reset" else None)


def is_native(instruction: CircuitInstruction, coupler_gate: str | None) -> bool:
    return instruction.name in _NATIVE or instruction.name in _NATIVE_WITH[coupler_gate]


def native_preparation(preparation: QuantumCircuit, coupler_gate: str | None) -> QuantumCircuit:
    """The gates of the circuit's device stay as they are, and others are translated one by one."""

    def translate(instruction: CircuitInstruction) -> Steps | None:
        if is_native(instruction, coupler_gate):
            return None
        alone = QuantumCircuit(len(instruction.qubits))
        alone.append(instruction.operation, alone.qubits)
        basis = ["rz", "sx", "x", coupler_gate or "cz"]
        return steps_of(transpile(elementary(alone), basis_gates=basis, optimization_level=1))

    return rewritten(without_resets(preparation), translate)
