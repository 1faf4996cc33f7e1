"""What decides how a simulator can, and should, run a circuit."""

from typing import NamedTuple

import numpy as np
from qiskit import QuantumCircuit

from ..._model.circuit import walk

_IDLE = {"barrier", "delay"}
_UNITARY = {"unitary", "state_preparation"}
# Sums of two product operators: each at most doubles the bond dimension that it crosses.
_RANK_TWO = {
    "cx", "cy", "cz", "ch", "cp", "cs", "csdg", "csx", "crx", "cry", "crz", "cu", "cu1", "cu3",
    "ccx", "ccz", "ecr", "rxx", "ryy", "rzz", "rzx",
}  # fmt: skip


class Traits(NamedTuple):
    """A circuit's size and kind, as a simulator sees them."""

    qubits: int
    """Those that are acted on."""
    gates: int
    repeated_pairs: int
    """Gates on two qubits that last met each other, which is what fusion saves."""
    control_flow: bool
    collapses: bool
    """Whether the state before the final measurements can differ from shot to shot."""
    partly_initialized: bool
    """Whether an ``initialize`` spares some qubits, which Aer takes for a collapse."""
    initializes_jointly: bool
    """Whether an ``initialize`` sets several qubits, which Aer's MPS method can get wrong."""
    bond_bits: int
    """A bound on log2 of the bond dimension as a matrix product state, loops counted once."""

    @classmethod
    def of(cls, circuit: QuantumCircuit) -> "Traits":
        used: set[int] = set()
        measured: set[int] = set()
        crossing = np.zeros(circuit.num_qubits + 1, dtype=np.int64)
        initialized = []
        partners: dict[int, list[int]] = {}
        gates, repeated, control_flow, collapses = 0, 0, False, False
        for step, qubits, _ in walk(circuit):
            if step.is_control_flow() or step.name == "store":
                control_flow = collapses = True
            elif step.name == "measure":
                measured.update(qubits)
                used.update(qubits)
            elif step.name not in _IDLE:
                if step.name in ("reset", "initialize"):
                    collapses |= not used.isdisjoint(qubits)
                    initialized.append(len(qubits))
                elif not (step.is_standard_gate() or step.name in _UNITARY | _RANK_TWO):
                    collapses |= not hasattr(step.operation, "to_matrix")
                collapses |= not measured.isdisjoint(qubits)
                used.update(qubits)
                gates += 1
                if len(qubits) > 1:
                    bits = 1 if step.name in _RANK_TWO else len(qubits)
                    crossing[min(qubits)] += bits
                    crossing[max(qubits)] -= bits
                    pair = sorted(qubits)
                    repeated += len(pair) == 2 and all(partners.get(q) == pair for q in pair)
                    partners.update(dict.fromkeys(pair, pair))
        left = np.arange(1, len(used) + 1)
        bonds = np.minimum(np.cumsum(crossing)[sorted(used)], np.minimum(left, len(used) - left))
        partly = any(width < len(used) for width in initialized)
        bond_bits = int(bonds.max(initial=0))
        jointly = any(width > 1 for width in initialized)
        return cls(len(used), gates, repeated, control_flow, collapses, partly, jointly, bond_bits)
