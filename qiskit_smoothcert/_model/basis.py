"""Makes the change of basis before a measurement a part of the circuit, so that it gets sites.

A device reads X or Y after a drive pulse, which errs with all the others on its qubit.
"""

import math
from dataclasses import replace

import numpy as np
from qiskit import QuantumCircuit
from qiskit.quantum_info import PauliList, SparsePauliOp

from .readout import ObservableReadout


def letters_read(readout: ObservableReadout) -> dict[int, str]:
    """For each qubit that is read in another basis than Z, all the bases that it is read in."""
    if not readout.operators:
        return {}
    x = np.vstack([operator.paulis.x for operator in readout.operators])
    z = np.vstack([operator.paulis.z for operator in readout.operators])
    found = {"X": (x & ~z).any(axis=0), "Y": (x & z).any(axis=0), "Z": (~x & z).any(axis=0)}
    return {
        qubit: "".join(letter for letter, where in found.items() if where[qubit])
        for qubit in np.flatnonzero(x.any(axis=0)).tolist()
    }


def read_in_z(
    circuit: QuantumCircuit, readout: ObservableReadout, letters: dict[int, str]
) -> tuple[QuantumCircuit, ObservableReadout]:
    """The circuit with the pulses that turn each qubit's one letter into Z, and its readout."""
    circuit = circuit.copy()
    for qubit, letter in letters.items():
        if letter == "X":
            circuit.rz(math.pi / 2, qubit)
        circuit.sx(qubit)
    turned = np.isin(np.arange(circuit.num_qubits), list(letters))
    operators = []
    for operator in readout.operators:
        z, x = operator.paulis.z, operator.paulis.x
        paulis = PauliList.from_symplectic(z | (x & turned), x & ~turned)
        operators.append(SparsePauliOp(paulis, operator.coeffs))
    return circuit, replace(readout, operators=tuple(operators))
