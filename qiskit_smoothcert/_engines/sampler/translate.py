"""Writes a circuit in a simulator's gates."""

from typing import Any

from qiskit import QuantumCircuit
from qiskit.circuit import CircuitInstruction, Gate, SessionEquivalenceLibrary
from qiskit.circuit.library import get_standard_gate_name_mapping
from qiskit.transpiler import PassManager, TranspilerError
from qiskit.transpiler.passes import BasisTranslator

from ..._model.circuit import walk
from ..._model.flattening import PREPARATIONS, flattened
from ..._model.synthesis import elementary
from .adapter import Adapter
from .rewrite import Steps, rewritten, steps_of

_UNKNOWN_TO_TRANSLATOR = (*PREPARATIONS, "mcx", "unitary")


def translated(circuit: QuantumCircuit, adapter: Adapter) -> QuantumCircuit:
    """The circuit in a simulator's gates; those that it has, or has noise for, stay as they are."""
    if (basis := adapter.basis) is None:
        return rewritten(circuit, _expand_state_preparation)
    hidden: dict[str, Any] = {}

    def expand(step: CircuitInstruction) -> Steps | None:
        # Inside a block, Aer fails on a state that is given by its label.
        by_label = step.name == "initialize" and isinstance(step.params[0], str)
        if step.name in basis and not by_label:
            return None
        if adapter.noise is not None and adapter.noise.must_keep(step):
            # The translator goes by name, so it must not see this gate's.
            hidden[name := f"noisy gate {len(hidden)}"] = step.operation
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
