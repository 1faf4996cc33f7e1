"""Writes a circuit in a simulator's gates."""

from collections.abc import Collection

from qiskit import QuantumCircuit
from qiskit.circuit import CircuitInstruction, SessionEquivalenceLibrary
from qiskit.circuit.library import get_standard_gate_name_mapping
from qiskit.transpiler import PassManager, TranspilerError
from qiskit.transpiler.passes import BasisTranslator

from ..._model.circuit import walk
from .rewrite import Steps, rewritten, steps_of
from .synthesis import elementary, expand_initialize


def translated(circuit: QuantumCircuit, basis: Collection[str], name: str) -> QuantumCircuit:
    """The circuit in a simulator's gates; those that it has already stay as they are."""

    def expand(step: CircuitInstruction) -> Steps | None:
        if step.name in basis:
            return None
        if step.name not in ("state_preparation", "unitary"):
            return expand_initialize(step)
        alone = QuantumCircuit(len(step.qubits))
        alone.append(step.operation, alone.qubits)
        return steps_of(elementary(alone))

    circuit = rewritten(circuit, expand)
    kept = {step.name for step, _, _ in walk(circuit) if not step.is_standard_gate()}
    try:
        translator = BasisTranslator(SessionEquivalenceLibrary, sorted({*basis, *kept}))
        result = PassManager([translator]).run(circuit)
    except TranspilerError as error:
        gates = sorted(set(basis) & set(get_standard_gate_name_mapping()))
        raise ValueError(
            f"the circuit cannot be written in the gates of {name}, which are {gates}; choose "
            "another simulation method, or add gates to the noise model's basis_gates"
        ) from error
    result.global_phase = 0
    return result
