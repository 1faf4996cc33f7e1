"""Circuits that have few live qubits at any width."""

from qiskit import QuantumCircuit
from qiskit.circuit import ParameterVector
from qiskit.quantum_info import SparsePauliOp


def tree(width):
    """Neighbours merge in pairs, until qubit 0 depends on all."""
    circuit, weights = QuantumCircuit(width), iter(ParameterVector("w", 2 * width - 2))
    level = list(range(width))
    while len(level) > 1:
        for stays, leaves in zip(level[::2], level[1::2], strict=False):
            circuit.ry(next(weights), stays)
            circuit.ry(next(weights), leaves)
            circuit.cx(leaves, stays)
        level = level[::2]
    return circuit


def brickwork(width, depth):
    """Rotations on all qubits, with `depth` layers of ``cz`` between them."""
    circuit, weights = QuantumCircuit(width), ParameterVector("w", width * (depth + 1))
    for index, weight in enumerate(weights):
        layer, qubit = divmod(index, width)
        circuit.ry(weight, qubit)
        if qubit == width - 1 and layer < depth:
            for left in range(layer % 2, width - 1, 2):
                circuit.cz(left, left + 1)
    return circuit


def mean_z(qubits, width):
    return SparsePauliOp.from_sparse_list([("Z", [q], 1 / len(qubits)) for q in qubits], width)
