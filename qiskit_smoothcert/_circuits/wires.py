"""A circuit's wires: where its qubits are laid out, and what it measures."""

from collections.abc import Iterator

from qiskit import ClassicalRegister, QuantumCircuit
from qiskit.circuit import CircuitInstruction, Clbit, Qubit

from .flatten import named_clbits
from .vendor import as_standard


def original_qubits(circuit: QuantumCircuit) -> tuple[tuple[int, ...], tuple[int, ...]]:
    """Where the qubits of the circuit as written start and end, after any transpiling."""
    if circuit.layout is None:
        return (tuple(range(circuit.num_qubits)),) * 2
    return (
        tuple(circuit.layout.initial_index_layout(filter_ancillas=True)),
        tuple(circuit.layout.final_index_layout(filter_ancillas=True)),
    )


def walk(circuit: QuantumCircuit) -> Iterator[tuple[CircuitInstruction, list[int], list[int]]]:
    """Every instruction, those in control flow too, with its outermost qubit and clbit indices."""
    index_of = {bit: i for bits in (circuit.qubits, circuit.clbits) for i, bit in enumerate(bits)}
    for instruction in circuit.data:
        qubits = [index_of[qubit] for qubit in instruction.qubits]
        clbits = [index_of[clbit] for clbit in instruction.clbits]
        yield instruction, qubits, clbits
        for block in instruction.operation.blocks if instruction.is_control_flow() else ():
            for inner, inner_qubits, inner_clbits in walk(block):
                yield inner, [qubits[i] for i in inner_qubits], [clbits[i] for i in inner_clbits]


def written_clbits(flat: QuantumCircuit) -> tuple[int, ...]:
    """The clbits that can read 1; all others always read 0."""
    written: set[int] = set()
    for instruction, _, clbits in walk(flat):
        if instruction.name == "store":
            return tuple(range(flat.num_clbits))
        if not instruction.is_control_flow() and not instruction.is_directive():
            written.update(clbits)
    return tuple(sorted(written))


def with_measurements(circuit: QuantumCircuit) -> QuantumCircuit:
    """The flattened circuit if it measures, else a copy that measures all its original qubits."""
    if written_clbits(circuit):
        return circuit
    measured = circuit.copy()
    _, qubits = original_qubits(circuit)
    # Idle clbits are used first, so that original qubit 0 is the outcome's low bit.
    if (missing := len(qubits) - circuit.num_clbits) > 0:
        name = "meas"
        taken = {register.name for register in (*circuit.cregs, *circuit.qregs)}
        while name in taken:
            name += "_"
        measured.add_register(ClassicalRegister(missing, name))
    measured.measure(qubits, range(len(qubits)))
    return measured


def without_final_measurements(flat: QuantumCircuit) -> QuantumCircuit:
    """A copy that leaves the state unmeasured at the end, with its bits and layout kept."""
    if not any(name.startswith("measure") for name in flat.count_ops()):
        return flat.copy()  # Far faster than appending each instruction.
    kept: list[CircuitInstruction] = []
    busy: set[Qubit | Clbit] = set()
    measured_at: dict[Qubit, int] = {}
    for instruction in reversed(flat.data):
        wires = {*instruction.qubits, *instruction.clbits}
        if instruction.is_control_flow() or instruction.name == "store":
            wires.update(named_clbits(instruction.operation))
        if as_standard(instruction).name == "measure" and not wires & busy:
            measured_at[instruction.qubits[0]] = len(kept)
            continue
        if instruction.name not in ("barrier", "delay"):
            busy |= wires
        kept.append(instruction)
    bare = flat.copy_empty_like()
    for from_end, instruction in reversed(list(enumerate(kept))):
        # A scheduler pads a qubit after its measurement, when the state no longer matters.
        if instruction.name != "delay" or from_end >= measured_at.get(instruction.qubits[0], 0):
            bare.append(instruction)
    return bare
