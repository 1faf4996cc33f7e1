"""A quantum convolutional neural network with four classes."""

from collections.abc import Sequence

from qiskit import QuantumCircuit
from qiskit.circuit import Parameter, ParameterVector

from .._numbers import whole_number

MAX_QUBITS = 1024  # Wider than any device, so a larger number is a slip.
_CONVOLUTION_WEIGHTS = 15  # The free parameters of a general two-qubit gate.
_POOLING_WEIGHTS = 3  # One for each of crx, cry and crz.


def qcnn(num_qubits: int) -> QuantumCircuit:
    """Build a quantum convolutional neural network whose four outcomes are the classes.

    Convolution and pooling alternate, halving the qubits, until two remain. These get a last
    convolution and are measured. The gates of a layer share its weights, so 12 qubits take 345
    gates and 69 weights.

    * A convolution applies a general two-qubit gate (15 weights) to the odd pairs of a ring and
      then to its even pairs. A ring with an odd number of qubits is left open.
    * A pooling applies ``crx``, ``cry`` and ``crz`` (3 weights) from the first qubit of each even
      pair to the second, and drops the first. A qubit without a partner is kept.

    Args:
        num_qubits: The width of the input states, from 2 to 1,024.

    Returns:
        A circuit with two clbits, whose parameters ``w[0], w[1], ...`` go in layer order.

    Raises:
        TypeError: If ``num_qubits`` is not a number.
        ValueError: If it is not a whole number from 2 to 1,024.
    """
    num_qubits = whole_number("num_qubits", num_qubits, least=2, most=MAX_QUBITS)
    poolings = (num_qubits - 1).bit_length() - 1
    count = poolings * (_CONVOLUTION_WEIGHTS + _POOLING_WEIGHTS) + _CONVOLUTION_WEIGHTS
    weights = list(ParameterVector("w", count))
    circuit = QuantumCircuit(num_qubits, 2, name="qcnn")
    active = list(range(num_qubits))
    while len(active) > 2:
        odd = list(zip(active[1::2], [*active[2::2], active[0]], strict=False))
        even = list(zip(active[::2], active[1::2], strict=False))
        for pair in odd + even:
            _convolve(circuit, pair, weights[:_CONVOLUTION_WEIGHTS])
        del weights[:_CONVOLUTION_WEIGHTS]
        for dropped, kept in even:
            for gate, weight in zip((circuit.crx, circuit.cry, circuit.crz), weights, strict=False):
                gate(weight, dropped, kept)
            active.remove(dropped)
        del weights[:_POOLING_WEIGHTS]
    _convolve(circuit, active, weights)
    circuit.measure(active, [0, 1])
    return circuit


def _convolve(circuit: QuantumCircuit, pair: Sequence[int], weights: list[Parameter]) -> None:
    turns = [(gate, [qubit]) for qubit in pair for gate in (circuit.rx, circuit.ry, circuit.rz)]
    couplings = [(gate, list(pair)) for gate in (circuit.rxx, circuit.ryy, circuit.rzz)]
    for (gate, qubits), weight in zip(turns + couplings + turns, weights, strict=True):
        gate(weight, *qubits)
