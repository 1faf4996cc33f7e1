"""Finds out whether a pass manager's result is right only for qubits that start in 0.

Whoever compiles a circuit that input states may be put in front of asks `assumes_zeros`. It must
not blame a pass manager that is right for every state.
"""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from qiskit import QuantumCircuit
from qiskit.circuit import Gate
from qiskit.quantum_info import Statevector, random_unitary
from qiskit.transpiler import PassManager
from qiskit.transpiler.passes import HoareOptimizer, RemoveResetInZeroState

from .._notes import Note
from .._numbers import Floats
from .flatten import PREPARATIONS, flattened
from .wires import original_qubits, walk

MAX_SIMULATED_QUBITS = 12

ASSUMES_ZEROS = Note(
    "assumes-zeros", "The circuit was compiled by passes that assume that its qubits start in 0."
)
STATES_REFUSED = (
    "X holds states, but pass_manager compiled the circuit for qubits that start in 0, so the "
    "states would meet another circuit; take passes such as RemoveResetInZeroState and "
    "HoareOptimizer out of it, or use generate_preset_pass_manager(backend=backend)"
)


def assumes_zeros(
    pass_manager: Any, circuit: QuantumCircuit, compiled: QuantumCircuit, *, measured: bool
) -> bool:
    """Whether the two agree from zeros and not from other states.

    They are compared in their clbits if they are `measured`, and else in their final states. Where
    simulation cannot tell, Qiskit's passes that are known to assume zeros decide.
    """
    starts, ends = original_qubits(circuit)
    new_starts, new_ends = original_qubits(compiled)
    flats = [flattened(each, also=PREPARATIONS) for each in (circuit, compiled)]
    places = (starts, ends), ([new_starts[q] for q in starts], [new_ends[q] for q in ends])
    rng = np.random.default_rng(0)
    for from_zeros in (True, False, False):
        values = {parameter.name: rng.uniform(-3, 3) for parameter in circuit.parameters}
        first, last = ([random_unitary(2, rng).to_instruction() for _ in starts] for _ in range(2))
        given, made = (
            _distribution(
                flat,
                values,
                [] if from_zeros else list(zip(first, own_starts, strict=True)),
                [] if measured else list(zip(last, own_ends, strict=True)),
            )
            for flat, (own_starts, own_ends) in zip(flats, places, strict=True)
        )
        if given is None or made is None or given.shape != made.shape:
            break
        if np.abs(given - made).sum() > 1e-3:
            if from_zeros:  # It is meant to change the circuit, as by approximating.
                break
            return True
    else:
        return False
    tasks = [pass_manager.to_flow_controller()] if isinstance(pass_manager, PassManager) else []
    return any(isinstance(task, HoareOptimizer | RemoveResetInZeroState) for task in _passes(tasks))


def _passes(tasks: Sequence[Any]) -> Iterator[Any]:
    for task in tasks:
        yield task
        yield from _passes(getattr(task, "tasks", ()))


def _distribution(
    flat: QuantumCircuit,
    values: Mapping[str, float],
    first: list[tuple[Gate, int]],
    last: list[tuple[Gate, int]],
) -> Floats | None:
    """The probabilities of the qubits of the `last` gates, or else of the clbits; None if unknown.

    A qubit moves to a new wire when it is reset, or used again after a measurement.
    """
    if flat.has_control_flow_op() or any(p.name not in values for p in flat.parameters):
        return None
    bound = flat.assign_parameters({p: values[p.name] for p in flat.parameters})
    steps = [
        *((gate, [qubit], []) for gate, qubit in first),
        *((step.operation, qubits, clbits) for step, qubits, clbits in walk(bound)),
        *((gate, [qubit], []) for gate, qubit in last),
    ]
    unitary, width = QuantumCircuit(MAX_SIMULATED_QUBITS), 0
    wire_of: dict[int, int] = {}
    recorded: dict[int, int] = {}
    collapsed: set[int] = set()
    for operation, qubits, clbits in steps:
        if operation.name == "reset":
            wire_of.pop(qubits[0], None)
        if operation.name in ("reset", "barrier", "delay"):
            continue
        for qubit in qubits:
            if (old := wire_of.get(qubit)) is None or old in collapsed:
                if width == MAX_SIMULATED_QUBITS:
                    return None
                if old is not None:
                    unitary.cx(old, width)
                wire_of[qubit], width = width, width + 1
        wires = [wire_of[qubit] for qubit in qubits]
        if operation.name == "measure":
            collapsed.add(wires[0])
            recorded[clbits[0]] = wires[0]
        elif isinstance(operation, Gate) and hasattr(operation, "__array__"):
            unitary.append(operation, wires, copy=False)
        else:
            return None
    read = [wire_of[qubit] for _, qubit in last] or [recorded[clbit] for clbit in sorted(recorded)]
    state = Statevector.from_int(0, 2**width)
    for step, wires, _ in walk(unitary):
        state = state.evolve(step.operation, wires)
    return np.asarray(state.probabilities(read))
