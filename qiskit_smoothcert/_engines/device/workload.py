"""Estimates how long a simulator takes for a circuit, from the circuit alone.

Adapters choose a method and the size of a job by these figures, and a long call's warning quotes
them. They were fitted on one core of an x86 server, and are right to a small factor. They must not
depend on the machine, since seeded shots follow from the method.
"""

from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple
from weakref import WeakKeyDictionary

from qiskit import QuantumCircuit

from .binding import BindableCircuit

_FUSED_QUBITS = 14
"""From this width on, Aer fuses gates and spreads one state over the cores."""

_known: "WeakKeyDictionary[BindableCircuit, Workload]" = WeakKeyDictionary()


class Effort(NamedTuple):
    """The time of a sampler's job."""

    row: float
    """Seconds for one row with all its shots."""
    job: float
    """Seconds that a job takes besides its rows."""
    reason: str
    """What the simulator does, as a clause."""
    parallel: bool = False
    """Whether more cores shorten it."""
    reliable: bool = True
    """If not, it is too rough to be quoted."""


class Workload(NamedTuple):
    """The operations that can reach a measurement, which are all that Aer runs."""

    qubits: int
    counts: Counter[str]
    joint_gates: int
    """Those on several qubits."""
    measured_midway: int
    measured_last: int
    resets: int
    """Of qubits that are in use, by ``reset`` or ``initialize``."""
    branching_fault: str | None
    """What Aer's shot branching would do wrong with this circuit, as a clause."""

    @classmethod
    def of(cls, bindable: BindableCircuit) -> "Workload":
        if bindable not in _known:
            _known[bindable] = cls._count(bindable.circuit)
        return _known[bindable]

    @classmethod
    def _count(cls, circuit: QuantumCircuit) -> "Workload":
        steps, first = list(_operations(circuit, list(range(circuit.num_qubits)), 1)), {}
        for index, (_, qubits, _) in reversed(list(enumerate(steps))):
            first.update(dict.fromkeys(qubits, index))
        reaching: set[int] = set()
        counts, joint, midway, resets, fault = Counter[str](), 0, 0, 0, None
        dynamic, last = circuit.has_control_flow_op(), 0
        for index, (name, qubits, times) in reversed(list(enumerate(steps))):
            in_use = sum(first[qubit] < index for qubit in qubits) or times > 1
            if name == "store":
                fault = "crashes on a store"
            elif name == "initialize" and in_use:
                fault = "gets initialize wrong on a qubit that is in use"
            if name != "measure" and not dynamic and reaching.isdisjoint(qubits):
                continue
            if name == "measure" and qubits[0] in reaching:
                midway += times
            elif name == "measure":
                last += 1
            elif name in ("reset", "initialize"):
                resets += times * in_use
            reaching.update(qubits)
            counts[name] += times
            joint += times * (len(qubits) > 1)
        return cls(len(reaching), counts, joint, midway, last, resets, fault)

    def state_vector(self, shots: int) -> Effort:
        """All shots are sampled from one final state."""
        seconds = self._evolution + 6e-6 * self.counts.total()
        return self._effort(seconds, shots, f"it holds a state vector of {self.qubits} qubits")

    def shot_by_shot(self, shots: int, *, noisy: bool) -> Effort:
        """Every shot has a state vector of its own."""
        each = 2e-5 + self._evolution
        if noisy:
            each += self._evolution / 2 + 4e-6 * self.counts.total()
        cause = "noise" if noisy else "a mid-circuit measurement or reset"
        reason = f"{cause} makes it simulate {self.qubits} qubits anew for each of {shots:,} shots"
        return self._effort(shots * each, shots, reason)._replace(parallel=True)

    def branching(self, shots: int) -> Effort:
        """Shots share a state vector until their outcomes differ."""
        splits = self.measured_midway + self.resets
        branches = min(shots, 2 ** min(splits, 30))
        seconds = 3e-5 * shots + branches * self._evolution
        if self.measured_last < self.qubits:  # Aer then branches on the last measurements too.
            leaves = min(shots, 2 ** min(splits + self.measured_last, 30))
            seconds += 8e-8 * leaves * self._amplitudes
        reason = f"mid-circuit outcomes give it up to {branches:,} states of {self.qubits} qubits"
        return self._effort(seconds, shots, reason)

    def density_matrix(self, shots: int) -> Effort:
        gates = self.counts.total()
        seconds = 2e-5 * gates + 3e-8 * max(self.joint_gates, gates / 10) * self._amplitudes**2
        reason = f"it holds a density matrix of {self.qubits} qubits"
        effort = self._effort(seconds * (shots if self.measured_midway else 1), shots, reason)
        return effort._replace(parallel=2 * self.qubits > _FUSED_QUBITS)

    def matrix_product(self, shots: int, bond_bits: int, *, at_once: bool) -> Effort:
        evolution = 1e-5 * self.counts.total() + 5e-9 * self.joint_gates * 8**bond_bits
        sampling = shots * self.qubits * (5e-6 + 3e-8 * 4**bond_bits)
        reason = f"it holds a matrix product state of {self.qubits} qubits"
        effort = self._effort(evolution * (1 if at_once else shots) + sampling, shots, reason)
        return effort._replace(parallel=False)

    def in_numpy(self, shots: int, qubits: int, *, at_once: bool) -> Effort:
        """Qiskit's own simulators, which hold idle qubits too, and label every outcome."""
        evolution = self.counts.total() * (3e-5 + 1e-8 * 2.0**qubits)
        seconds = evolution * (1 if at_once else shots) + 6e-6 * 2.0**self.measured_last
        reason = f"it holds a state vector of {qubits} qubits in NumPy"
        return Effort(5e-4 + seconds + 4e-6 * shots, 2e-3, reason)

    @property
    def assembly(self) -> float:
        """The seconds in which Aer reads the circuit."""
        return 5e-5 * self.counts.total()

    @property
    def _amplitudes(self) -> float:
        return 2.0 ** min(self.qubits, 64)

    @property
    def _evolution(self) -> float:
        passes = self.joint_gates + (self.counts.total() - self.joint_gates) / 4
        return passes * (1e-6 + (5e-9 if self.qubits >= _FUSED_QUBITS else 1e-8) * self._amplitudes)

    def _effort(self, seconds: float, shots: int, reason: str) -> Effort:
        job = 2e-3 + self.assembly
        return Effort(1e-4 + seconds + 1.6e-6 * shots, job, reason, self.qubits > _FUSED_QUBITS)


def _operations(
    circuit: QuantumCircuit, wires: list[int], times: int
) -> Iterator[tuple[str, list[int], int]]:
    """Each operation's name, outermost qubits and repeats; a while loop counts as two turns."""
    for step in circuit.data:
        qubits = [wires[circuit.find_bit(qubit).index] for qubit in step.qubits]
        if step.is_control_flow():
            turns = len(step.params[0]) if step.name == "for_loop" else 1
            turns += step.name == "while_loop"
            for block in step.operation.blocks:
                yield from _operations(block, qubits, times * turns)
        elif step.name != "barrier":
            yield step.name, qubits, times
