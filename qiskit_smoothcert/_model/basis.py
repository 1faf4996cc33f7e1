"""The change of basis before a measurement, in the gates that a device runs for it.

It reads X or Y after a drive pulse, which errs with all the others on its qubit.
"""

import math
from collections.abc import Sequence

from qiskit import QuantumCircuit

from .._notes import Note
from .projectors import AS_BASES, from_terms
from .readout import ObservableReadout

UNCOVERED = Note("basis-change", "The gates that change the measurement basis are not covered.")

_AS_Z = str.maketrans("XY+r-l", "ZZ0011")


def pulses_into_z(letters: dict[int, str], width: int) -> QuantumCircuit:
    """Rotates the given Pauli operator of each qubit into Z."""
    change = QuantumCircuit(width)
    for qubit, letter in letters.items():
        if letter == "X":
            change.rz(math.pi / 2, qubit)
        if letter != "Z":
            change.sx(qubit)
    return change


def letters_of(labels: Sequence[str]) -> dict[int, str]:
    """The basis in which each qubit is read, for terms that commute qubit by qubit."""
    return {q: p for label in labels for q, p in enumerate(reversed(label)) if p != "I"}


def read_in_z(readout: ObservableReadout, labels: Sequence[str]) -> ObservableReadout:
    """What these terms add to each expectation, once their qubits are rotated into Z."""
    wanted, operators = set(labels), []
    for operator in readout.operators:
        terms = [term for term in operator.to_list() if term[0].translate(AS_BASES) in wanted]
        turned = [(label.translate(_AS_Z), coefficient) for label, coefficient in terms]
        operators.append(from_terms(turned, operator.num_qubits))
    return ObservableReadout(tuple(operators), as_values=True)
