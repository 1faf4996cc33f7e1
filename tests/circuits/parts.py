"""Small circuits from which the tests build dynamic ones."""

from qiskit import QuantumCircuit
from qiskit.circuit import Parameter


def rotated(qubits=1, clbits=0):
    circuit = QuantumCircuit(qubits, clbits)
    circuit.ry(Parameter("t"), 0)
    return circuit


def flip():
    body = QuantumCircuit(1)
    body.x(0)
    return body
