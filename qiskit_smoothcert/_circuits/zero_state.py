"""Compares two circuits by simulation, and finds passes that assume that qubits start in 0.

Whoever compiles a circuit that input states may be put in front of asks `assumes_zeros`. It must
not blame a pass manager that is right for every state.
"""

from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from typing import Any, TypeAlias

import numpy as np
from qiskit import QuantumCircuit
from qiskit.circuit import Gate
from qiskit.circuit.exceptions import CircuitError
from qiskit.quantum_info import Statevector, random_unitary
from qiskit.transpiler import PassManager
from qiskit.transpiler.passes import HoareOptimizer, RemoveResetInZeroState

from .._notes import Note
from .._numbers import Floats
from .flatten import PREPARATIONS, flattened
from .wires import original_qubits, walk

MAX_SIMULATED_QUBITS = 12  # Qiskit's Statevector is too slow for more.
_MAX_DISTANCE = 1e-3  # Between two distributions, summed; a compiler may drop tiny rotations.

Places: TypeAlias = tuple[Sequence[int], Sequence[int]]
"""Where the qubits that two circuits share start in one of them, and where they end."""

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
    new_places = [new_starts[qubit] for qubit in starts], [new_ends[qubit] for qubit in ends]
    agree = partial(same_outcomes, circuit, (starts, ends), compiled, new_places, measured=measured)
    # If they differ from zeros, the passes are meant to change the circuit, as by approximating.
    if agree(from_zeros=True, trials=1):
        from_any_state = agree(from_zeros=False, trials=2)
        if from_any_state is not None:
            return not from_any_state
    if not isinstance(pass_manager, PassManager):
        return False
    passes = _passes([pass_manager.to_flow_controller()])
    return any(isinstance(task, HoareOptimizer | RemoveResetInZeroState) for task in passes)


def same_outcomes(
    first: QuantumCircuit,
    first_places: Places,
    second: QuantumCircuit,
    second_places: Places,
    *,
    measured: bool,
    from_zeros: bool,
    trials: int,
) -> bool | None:
    """Whether two circuits agree at random values of their parameters, matched by name.

    Args:
        first: A circuit.
        first_places: Where the shared qubits start and end in it, as `original_qubits` gives them.
        second: The other circuit.
        second_places: The same for that one.
        measured: Whether to compare the clbits, and not the final states of the shared qubits.
        from_zeros: Whether the shared qubits start in 0, and not in random states.
        trials: How many times to draw values and states.

    Returns:
        None if a circuit is too wide, is dynamic, or has an instruction without a matrix.
    """
    flats = [flattened(circuit, also=PREPARATIONS) for circuit in (first, second)]
    names = sorted({parameter.name for flat in flats for parameter in flat.parameters})
    rng = np.random.default_rng(0)

    def random_gates(wanted: bool) -> list[Gate]:
        count = len(first_places[0]) if wanted else 0
        return [random_unitary(2, rng).to_instruction() for _ in range(count)]

    for _ in range(trials):
        values = dict(zip(names, rng.uniform(-3, 3, len(names)).tolist(), strict=True))
        before, after = random_gates(not from_zeros), random_gates(not measured)
        outcomes = []
        for flat, (starts, ends) in zip(flats, (first_places, second_places), strict=True):
            at_start = list(zip(before, starts, strict=False))
            at_end = list(zip(after, ends, strict=False))
            if (found := _simulate(flat, values, at_start, at_end)) is None:
                return None
            outcomes.append(found)
        (labels, probabilities), (other_labels, other_probabilities) = outcomes
        if (
            labels != other_labels
            or np.abs(probabilities - other_probabilities).sum() > _MAX_DISTANCE
        ):
            return False
    return True


def _passes(tasks: Sequence[Any]) -> Iterator[Any]:
    for task in tasks:
        yield task
        yield from _passes(getattr(task, "tasks", ()))


def _simulate(
    flat: QuantumCircuit,
    values: Mapping[str, float],
    first: list[tuple[Gate, int]],
    last: list[tuple[Gate, int]],
) -> tuple[list[int], Floats] | None:
    """The clbits that are read, and the probabilities of their outcomes; None if unknown.

    If there are `last` gates, their qubits are read instead. A qubit moves to a new wire when it is
    reset, or used again after a measurement.
    """
    if flat.has_control_flow_op():
        return None
    try:
        bound = flat.assign_parameters({p: values[p.name] for p in flat.parameters})
    except (CircuitError, TypeError):  # An angle is not real there, or a duration is negative.
        return None
    operations = [
        *((gate, [qubit], []) for gate, qubit in first),
        *((instruction.operation, qubits, clbits) for instruction, qubits, clbits in walk(bound)),
        *((gate, [qubit], []) for gate, qubit in last),
    ]
    unitary = QuantumCircuit(MAX_SIMULATED_QUBITS)
    width = 0
    wire_of: dict[int, int] = {}
    recorded: dict[int, int] = {}
    collapsed: set[int] = set()
    for operation, qubits, clbits in operations:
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
                wire_of[qubit] = width
                width += 1
        wires = [wire_of[qubit] for qubit in qubits]
        if operation.name == "measure":
            collapsed.add(wires[0])
            recorded[clbits[0]] = wires[0]
        elif isinstance(operation, Gate) and hasattr(operation, "__array__"):
            unitary.append(operation, wires, copy=False)
        else:
            return None
    read_clbits = [] if last else sorted(recorded)
    read = [wire_of[qubit] for _, qubit in last] + [recorded[clbit] for clbit in read_clbits]
    state = Statevector.from_int(0, 2**width)
    for instruction, wires, _ in walk(unitary):
        state = state.evolve(instruction.operation, wires)
    return read_clbits, np.asarray(state.probabilities(read)) if read else np.ones(1)
