"""The user's circuit in one plain form: composite gates expanded, measurements explicit."""

from collections.abc import Collection, Iterator, Sequence
from typing import Any

from qiskit import ClassicalRegister, QuantumCircuit, transpile
from qiskit.circuit import CircuitInstruction, Clbit, Instruction, Qubit
from qiskit.circuit.classical import expr
from qiskit.circuit.exceptions import CircuitError
from qiskit.circuit.library import Initialize, PermutationGate, StatePreparation, UnitaryGate
from qiskit.exceptions import QiskitError

# Their arguments are amplitudes, not angles, and simulators apply them much faster whole.
_KEPT_WHOLE = (Initialize, StatePreparation, UnitaryGate)


def original_qubits(circuit: QuantumCircuit) -> tuple[tuple[int, ...], tuple[int, ...]]:
    """Where the qubits of the circuit as written start and end, after any transpiling."""
    if circuit.layout is None:
        return (tuple(range(circuit.num_qubits)),) * 2
    return (
        tuple(circuit.layout.initial_index_layout(filter_ancillas=True)),
        tuple(circuit.layout.final_index_layout(filter_ancillas=True)),
    )


def flattened(circuit: QuantumCircuit, also: Collection[str] = ()) -> QuantumCircuit:
    """A copy with no global phase, and with composite gates and those named in `also` expanded."""
    flat = circuit.copy_empty_like()
    flat.global_phase, flat.metadata = 0, {}
    _expand(circuit, circuit.qubits, circuit.clbits, flat, also)
    return flat


def compiled_for_any_state(pass_manager: Any, circuit: QuantumCircuit) -> QuantumCircuit:
    """Run a user's pass manager so that an input state can be put in front of the result.

    A preset takes idle qubits for ancillas in 0. Of flattened gates it does so for ``mcx`` alone.
    """
    return pass_manager.run(flattened(circuit, also=("mcx",)))


def _expand(
    body: QuantumCircuit,
    qubits: Sequence[Qubit],
    clbits: Sequence[Clbit],
    flat: QuantumCircuit,
    also: Collection[str],
) -> None:
    wire = dict(zip([*body.qubits, *body.clbits], [*qubits, *clbits], strict=True))
    for step in body.data:
        on_qubits, on_clbits = [wire[q] for q in step.qubits], [wire[c] for c in step.clbits]
        operation = step.operation
        if step.is_control_flow():
            operation = operation.replace_blocks([flattened(b, also) for b in operation.blocks])
        elif step.is_standard_gate() and step.name not in also:
            if step.name == "global_phase":
                continue
        elif (definition := _definition(step)) is not None:
            _expand(definition, on_qubits, on_clbits, flat, also)
            continue
        flat.append(operation, on_qubits, on_clbits)


def _definition(step: CircuitInstruction) -> QuantumCircuit | None:
    operation = step.operation
    if isinstance(operation, _KEPT_WHOLE) or step.name == "quantum_channel":
        return None
    try:
        if isinstance(operation, Instruction) and not isinstance(operation, PermutationGate):
            return operation.definition
        alone = QuantumCircuit(operation.num_qubits)
        alone.append(operation, alone.qubits)
        return transpile(
            alone, basis_gates=["u", "cx"], optimization_level=0, qubits_initially_zero=False
        )
    except (QiskitError, CircuitError, TypeError) as error:
        raise ValueError(
            f"the instruction {step.name!r} cannot be expanded into gates while its parameters "
            f"are unbound ({error}); for amplitude encoding, leave it out and pass states as X"
        ) from error


def walk(circuit: QuantumCircuit) -> Iterator[tuple[CircuitInstruction, list[int], list[int]]]:
    """Every instruction, those in control flow too, with its outermost qubit and clbit indices."""
    for step in circuit.data:
        qubits = [circuit.find_bit(q).index for q in step.qubits]
        clbits = [circuit.find_bit(c).index for c in step.clbits]
        yield step, qubits, clbits
        for block in step.operation.blocks if step.is_control_flow() else ():
            for inner, inner_qubits, inner_clbits in walk(block):
                yield inner, [qubits[i] for i in inner_qubits], [clbits[i] for i in inner_clbits]


def written_clbits(flat: QuantumCircuit) -> tuple[int, ...]:
    """The clbits that can read 1; all others always read 0."""
    written: set[int] = set()
    for step, _, clbits in walk(flat):
        if step.name == "store":
            return tuple(range(flat.num_clbits))
        if not step.is_control_flow() and not step.is_directive():
            written.update(clbits)
    return tuple(sorted(written))


def with_measurements(circuit: QuantumCircuit) -> QuantumCircuit:
    """The circuit itself if it measures, else a copy that measures all its original qubits."""
    if written_clbits(flattened(circuit)):
        return circuit
    measured = circuit.copy()
    _, qubits = original_qubits(circuit)
    # Idle clbits are used first, so that original qubit 0 is the outcome's low bit.
    if (missing := len(qubits) - circuit.num_clbits) > 0:
        name, taken = "meas", {register.name for register in (*circuit.cregs, *circuit.qregs)}
        while name in taken:
            name += "_"
        measured.add_register(ClassicalRegister(missing, name))
    measured.measure(qubits, range(len(qubits)))
    return measured


def without_final_measurements(flat: QuantumCircuit) -> QuantumCircuit:
    """A copy that leaves the state unmeasured at the end, with its bits and layout kept."""
    kept = []
    busy: set[Qubit | Clbit] = set()
    for step in reversed(flat.data):
        wires = {*step.qubits, *step.clbits, *_clbits_in_expressions(step)}
        if step.name == "measure" and not wires & busy:
            continue
        if step.name != "barrier":
            busy |= wires
        kept.append(step)
    bare = flat.copy_empty_like()
    for step in reversed(kept):
        bare.append(step)
    return bare


def _clbits_in_expressions(step: CircuitInstruction) -> Iterator[Clbit]:
    """The bits of a condition, a switch or a store, which `step.clbits` need not list."""
    if not (step.is_control_flow() or step.name == "store"):
        return
    for name in ("condition", "target", "lvalue", "rvalue"):
        if (found := getattr(step.operation, name, None)) is None:
            continue
        for leaf in expr.iter_vars(expr.lift(found[0] if isinstance(found, tuple) else found)):
            if isinstance(leaf.var, Clbit):
                yield leaf.var
            elif isinstance(leaf.var, ClassicalRegister):
                yield from leaf.var
