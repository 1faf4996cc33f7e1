"""A circuit as a simulator sees it, and a count of the work that simulating it takes.

Adapters choose Aer's method by a `CircuitProfile`, and the size of a job by its `JobWork`. Both
follow from the circuit alone, since seeded shots must not depend on the machine.
"""

from collections.abc import Collection, Iterator
from typing import NamedTuple

import numpy as np
from qiskit import QuantumCircuit
from qiskit.circuit import CircuitInstruction

from ..._circuits.light_cone import light_cone, noisy_action

NOMINAL_SPEED = 3e8  # Amplitude updates a second on one core, to an order of magnitude.
READING_A_GATE = 2**14  # Updates that take as long as handing one gate to a simulator.
READING_AN_ERROR = 2**20  # The same for one error of a noise model, which every job reads anew.

_STARTING_A_JOB = 2**20
_STARTING_A_ROW = 2**15
_STARTING_A_GATE = 2**10  # On a small state, this is all that a gate or a shot costs.
_MAX_COUNTED_QUBITS = 64  # No wider state is ever held, and its size could overflow a float.

_UNITARY = {"unitary", "state_preparation"}
# Sums of two product operators: each at most doubles the bond dimension that it crosses.
_RANK_TWO = {
    "cx", "cy", "cz", "ch", "cp", "cs", "csdg", "csx", "crx", "cry", "crz", "cu", "cu1", "cu3",
    "ccx", "ccz", "ecr", "rxx", "ryy", "rzz", "rzx",
}  # fmt: skip


class JobWork(NamedTuple):
    """The size of a simulator's job, in updates of one amplitude."""

    row: float
    """For one row with all its shots."""
    setup: float
    """For a job, besides its rows."""
    reason: str
    """What the simulator does, as a clause."""
    reliable: bool = True
    """If not, it is too rough to be quoted."""


class CircuitProfile(NamedTuple):
    """A circuit's size and kind."""

    qubits: int
    """Those that are acted on."""
    simulated_qubits: int
    """Those that can reach a measurement. Aer drops the others."""
    touched: frozenset[int]
    """Which qubits can meet an error: those that only wait are among them."""
    gates: int
    """With every turn of a loop."""
    repeated_pairs: int
    """Gates on two qubits that last met each other, which is what fusion saves."""
    control_flow: bool
    collapses: bool
    """Whether the state before the final measurements can differ from shot to shot."""
    measured_midway: int
    resets: int
    """Of qubits that are in use, by ``reset`` or ``initialize``."""
    partly_initialized: bool
    """Whether an ``initialize`` spares some qubits, which Aer takes for a collapse."""
    initializes_jointly: bool
    """Whether an ``initialize`` sets several qubits, which Aer's MPS method can get wrong."""
    bond_bits: int
    """A bound on log2 of the bond dimension as a matrix product state, loops counted once."""
    branching_fault: str | None
    """What Aer's shot branching would do wrong with this circuit, as a clause."""

    @classmethod
    def of(cls, circuit: QuantumCircuit) -> "CircuitProfile":
        operations = list(_unrolled(circuit, list(range(circuit.num_qubits)), 1))
        used: set[int] = set()
        measured: set[int] = set()
        just_measured: set[int] = set()
        gates: list[list[int]] = []
        initialized_widths = []
        num_gates = measured_midway = resets = 0
        control_flow = circuit.has_control_flow_op() or "store" in circuit.count_ops()
        collapses = control_flow
        for instruction, qubits, turns in operations:
            if instruction.name in ("delay", "store"):
                continue
            measured_midway += len(just_measured.intersection(qubits))
            just_measured.difference_update(qubits)
            if instruction.name == "measure":
                measured_midway += turns - 1
                measured.update(qubits)
                just_measured.update(qubits)
            else:
                if instruction.name in ("reset", "initialize"):
                    resets += turns * len(qubits if turns > 1 else used.intersection(qubits))
                    initialized_widths.append(len(qubits))
                elif not _is_unitary(instruction):
                    collapses = True
                collapses |= not measured.isdisjoint(qubits)
                num_gates += turns
                gates.append(qubits)
            used.update(qubits)
        keeps_all = control_flow or measured == used
        return cls(
            qubits=len(used),
            simulated_qubits=len(used) if keeps_all else _count_causes(operations, measured),
            touched=frozenset(qubit for _, qubits, _ in operations for qubit in qubits),
            gates=num_gates,
            repeated_pairs=_count_repeated_pairs(gates),
            control_flow=control_flow,
            collapses=collapses or resets > 0,
            measured_midway=measured_midway,
            resets=resets,
            partly_initialized=any(width < len(used) for width in initialized_widths),
            initializes_jointly=any(width > 1 for width in initialized_widths),
            bond_bits=_bound_bond_bits(operations, used, circuit.num_qubits),
            branching_fault=_find_branching_fault(operations),
        )

    @property
    def sampled_at_once(self) -> bool:
        """Whether Aer, without noise, takes all of a row's shots from one final state."""
        return not (self.collapses or self.partly_initialized)

    def count_branches(self, shots: int) -> int:
        """How many different states the shots can be in before the final measurements."""
        return min(shots, 1 << (self.measured_midway + self.resets))

    def count_work(self, shots: int, states: int, state_bits: int, reason: str) -> JobWork:
        """The work of taking so many states, of 2**state_bits amplitudes, through every gate."""
        gate = _STARTING_A_GATE + 2.0 ** min(state_bits, _MAX_COUNTED_QUBITS)
        row = _STARTING_A_ROW + states * max(1, self.gates) * gate + shots * _STARTING_A_GATE
        return JobWork(row, _STARTING_A_JOB + self.gates * READING_A_GATE, reason)

    def count_matrix_product_work(self, shots: int, states: int, bond_bits: int) -> JobWork:
        """A gate costs about the cube of the bond dimension, and a shot a sweep of the chain."""
        reason = f"it holds a matrix product state of {self.simulated_qubits} qubits"
        return self.count_work(shots * self.simulated_qubits, states, 3 * bond_bits, reason)


_Operation = tuple[CircuitInstruction, list[int], int]


def _unrolled(circuit: QuantumCircuit, wires: list[int], turns: int) -> Iterator[_Operation]:
    """Each instruction, its outermost qubits and how often it runs; a while loop turns twice."""
    for instruction in circuit.data:
        qubits = [wires[circuit.find_bit(qubit).index] for qubit in instruction.qubits]
        if instruction.is_control_flow():
            own_turns = 2 if instruction.name == "while_loop" else 1
            if instruction.name == "for_loop":
                own_turns = max(1, len(instruction.params[0]))
            for block in instruction.operation.blocks:
                yield from _unrolled(block, qubits, turns * own_turns)
        elif instruction.name != "barrier":
            yield instruction, qubits, turns


def _is_unitary(instruction: CircuitInstruction) -> bool:
    if instruction.is_standard_gate() or instruction.name in _UNITARY | _RANK_TWO:
        return True
    return hasattr(instruction.operation, "to_matrix")


def _count_causes(operations: list[_Operation], measured: Collection[int]) -> int:
    """Aer keeps every qubit that gates link to a measurement, diagonal ones too."""
    actions = [noisy_action(qubits) for _, qubits, _ in operations]
    return len(light_cone(actions, measured).qubits)


def _count_repeated_pairs(gates: list[list[int]]) -> int:
    partners: dict[int, list[int]] = {}
    repeated = 0
    for qubits in map(sorted, gates):
        if len(qubits) == 2 and all(partners.get(qubit) == qubits for qubit in qubits):
            repeated += 1
        if len(qubits) > 1:
            partners.update(dict.fromkeys(qubits, qubits))
    return repeated


def _bound_bond_bits(operations: list[_Operation], used: Collection[int], width: int) -> int:
    crossing = np.zeros(width + 1, dtype=np.int64)
    for instruction, qubits, _ in operations:
        if len(qubits) > 1:
            bits = 1 if instruction.name in _RANK_TWO else len(qubits)
            crossing[min(qubits)] += bits
            crossing[max(qubits)] -= bits
    left = np.arange(1, len(used) + 1)
    smaller_side = np.minimum(left, len(used) - left)
    return int(np.minimum(np.cumsum(crossing)[sorted(used)], smaller_side).max(initial=0))


def _find_branching_fault(operations: list[_Operation]) -> str | None:
    in_use: set[int] = set()
    for instruction, qubits, turns in operations:
        if instruction.name == "store":
            return "crashes on a store"
        if instruction.name == "initialize" and (turns > 1 or not in_use.isdisjoint(qubits)):
            return "gets initialize wrong on a qubit that is in use"
        in_use.update(qubits)
    return None
