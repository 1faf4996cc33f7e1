"""Each input's state after its preparation, with the noise that the preparation has on Aer.

The engine asks for it whenever an input is run. It has no angle noise, so it is computed once, in
double precision.
"""

import threading
from collections.abc import Sequence
from weakref import WeakKeyDictionary

import numpy as np
from qiskit import QuantumCircuit
from qiskit.circuit import Instruction

from ...._circuits.wires import walk
from ...._model.inputs import InputState
from ...._numbers import Amplitudes, Floats
from ...device.compiling import CompiledModel
from ..statevector.angles import AngleTable
from ..statevector.arrays import AngleRows
from ..statevector.light_cone import UnsupportedError
from .channels import PAULIS, Channels
from .lowering import MAX_LIVE_QUBITS, lower
from .operations import operations_of, reaching
from .readout import Terms

_BYTES_KEPT = 256 << 20
_NOTHING_READ = Terms({}, {}, np.empty((0, 1)), np.zeros(1))
_ONE_ROW = AngleRows(np.empty((1, 0)), np.zeros(1, int), np.empty(0, int), np.empty((1, 0)))


class Starts:
    """The states of some of the compiled circuit's `qubits`, the first having the lowest stride."""

    def __init__(self, compiled: CompiledModel, channels: Channels, qubits: Sequence[int]) -> None:
        self._compiled, self._channels, self._qubits = compiled, channels, qubits
        self._known: WeakKeyDictionary[InputState, Floats] = WeakKeyDictionary()
        self._lock = threading.Lock()

    def of(self, state: InputState) -> Floats:
        with self._lock:
            if (found := self._known.get(state)) is None:
                circuit = self._compiled.circuits(state).start
                found = self._simulated(circuit or self._compiled.preparation(state))
                if len(self._known) * found.nbytes < _BYTES_KEPT:
                    self._known[state] = found
            return found

    def _simulated(self, circuit: QuantumCircuit) -> Floats:
        from .launch import NoisyCall

        gates, set_directly, used = circuit.copy_empty_like(), [], set[int]()
        for step, qubits, _ in walk(circuit):
            if step.name == "initialize" and used.isdisjoint(qubits):
                set_directly.append((step.operation, qubits))
                if self._channels.error("initialize", tuple(qubits)) is not None:
                    raise UnsupportedError("the noise model has an error for initialize")
            else:
                gates.append(step)
            used.update(qubits)
        operations, _ = operations_of(gates, AngleTable(gates, {}, 0), self._channels)
        operations, needed = reaching(operations, self._qubits)
        if len(needed.intersection(q for _, on in set_directly for q in on)) > MAX_LIVE_QUBITS:
            raise UnsupportedError(f"more than {MAX_LIVE_QUBITS} qubits are live at a time")
        given: list[int] = []
        start: Floats = np.ones(1)
        for operation, qubits in set_directly:
            places = [place for place, qubit in enumerate(qubits) if qubit in needed]
            given += [qubits[place] for place in places]
            start = np.outer(pauli_expectations(_amplitudes(operation), places), start).ravel()
        lowered = lower(operations, _NOTHING_READ, given, self._qubits)
        call = NoisyCall(lowered.program, _ONE_ROW, [lambda: start] if given else None)
        count = len(self._qubits)
        axes = [count - 1 - lowered.live.index(qubit) for qubit in reversed(self._qubits)]
        return call.final_state()[: 4**count].reshape([4] * count).transpose(axes).flatten()


def _amplitudes(initialize: Instruction) -> Amplitudes:
    alone = QuantumCircuit(initialize.num_qubits)
    alone.append(initialize, alone.qubits)
    return InputState(alone).amplitudes


def pauli_expectations(amplitudes: Amplitudes, qubits: Sequence[int]) -> Floats:
    """The expectation of every Pauli string on some of a pure state's qubits, in rising order."""
    width, count = len(amplitudes).bit_length() - 1, len(qubits)
    axes = [width - 1 - qubit for qubit in reversed(qubits)]
    rows = np.moveaxis(amplitudes.reshape([2] * width), axes, range(count)).reshape(2**count, -1)
    tensor = (rows @ rows.conj().T).reshape([2] * 2 * count)
    for left in range(count, 0, -1):
        tensor = np.tensordot(tensor, PAULIS, ([0, left], [2, 1]))
    return np.array(tensor.real).ravel()
