"""An input's state after its preparation, with the noise that the preparation has on Aer.

It has no angle noise, so it is computed once, in double precision.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from qiskit import QuantumCircuit
from qiskit.quantum_info import Statevector

from ...._circuits.flatten import PREPARATIONS
from ...._circuits.state_preparation import checked_definition, synthesized
from ...._circuits.wires import walk
from ...._numbers import Amplitudes, Floats
from ..arrays import AngleRows
from ..gates import UnsupportedError
from .blocks import MAX_LIVE_QUBITS
from .channels import PAULIS, Channels, Operation, fixed_operations, keep_reaching
from .lowering import lower_state

_ONE_ROW = AngleRows(np.empty((1, 0)), np.zeros(1, int), np.empty(0, int), np.empty((1, 0)))


class Preparation(NamedTuple):
    """States that are set directly on some qubits, and then operations."""

    states: list[tuple[Amplitudes, Sequence[int]]]
    operations: list[Operation]

    @classmethod
    def of(cls, circuit: QuantumCircuit, channels: Channels) -> "Preparation":
        channels.check_passes(circuit)
        gates = circuit.copy_empty_like()
        states: list[tuple[Amplitudes, Sequence[int]]] = []
        exact: list[Operation] = []
        used: set[int] = set()
        for instruction, qubits, _ in walk(circuit):
            name, params = instruction.name, instruction.params
            if name not in PREPARATIONS:
                gates.append(instruction)
            elif channels.error(name, tuple(qubits)) is not None:
                raise UnsupportedError(f"the noise model has an error for {name}")
            elif name.endswith("_dg") or not used.isdisjoint(qubits):
                gates.compose(checked_definition(instruction.operation), qubits, inplace=True)
            elif len(params) == 2 ** len(qubits):
                states.append((np.array(params, complex), qubits))
            else:  # A label or an integer may be far too wide for amplitudes.
                if name == "initialize":
                    _require_flawless_gates(instruction.operation, qubits, channels)
                exact += _without_noise(checked_definition(instruction.operation), qubits)
            used.update(qubits)
        return cls(states, exact + fixed_operations(gates, channels))

    def from_zero(self) -> list[Operation]:
        """All of it as operations, with gates that do not err in place of the amplitudes."""
        exact: list[Operation] = []
        for amplitudes, qubits in self.states:
            if len(qubits) > MAX_LIVE_QUBITS:
                raise UnsupportedError(
                    f"it sets amplitudes on {len(qubits)} qubits at once, and the limit is "
                    f"{MAX_LIVE_QUBITS} live qubits"
                )
            exact += _without_noise(synthesized(Statevector(amplitudes)), qubits)
        return exact + self.operations

    def state_of(self, qubits: Sequence[int]) -> Floats:
        """The state that it leaves on some qubits, the first having the lowest stride."""
        from ..kernels.launch import NoisyCall

        operations, needed = keep_reaching(self.operations, qubits)
        given = [qubit for _, on in self.states for qubit in on if qubit in needed]
        lowered = lower_state(operations, qubits, given)
        start: Floats = np.ones(1)
        for amplitudes, on in self.states:
            places = [place for place, qubit in enumerate(on) if qubit in needed]
            start = np.outer(pauli_expectations(amplitudes, places), start).ravel()
        call = NoisyCall(lowered.program, _ONE_ROW, [lambda: start] if given else None)
        count = len(qubits)
        axes = [count - 1 - lowered.live.index(qubit) for qubit in reversed(qubits)]
        final = call.final_state()[lowered.end : lowered.end + 4**count]
        return final.reshape([4] * count).transpose(axes).flatten()


def _require_flawless_gates(initialize: Any, qubits: Sequence[int], channels: Channels) -> None:
    """Aer runs an ``initialize`` without amplitudes as gates, which then have their errors."""
    gates = QuantumCircuit(max(qubits) + 1).compose(initialize.definition.decompose(), qubits)
    channels.check_passes(gates)
    for instruction, on, _ in walk(gates):
        if channels.error(instruction.name, tuple(on)) is not None:
            raise UnsupportedError(
                f"the noise model has an error for {instruction.name}, which Aer runs for an "
                "initialize without amplitudes"
            )


def _without_noise(gates: QuantumCircuit, qubits: Sequence[int]) -> list[Operation]:
    return fixed_operations(QuantumCircuit(max(qubits) + 1).compose(gates, qubits), Channels())


def pauli_expectations(amplitudes: Amplitudes, qubits: Sequence[int]) -> Floats:
    """The expectation of every Pauli string on some of a pure state's qubits, in rising order."""
    width, count = len(amplitudes).bit_length() - 1, len(qubits)
    axes = [width - 1 - qubit for qubit in reversed(qubits)]
    rows = np.moveaxis(amplitudes.reshape([2] * width), axes, range(count)).reshape(2**count, -1)
    tensor = (rows @ rows.conj().T).reshape([2] * 2 * count)
    for left in range(count, 0, -1):
        tensor = np.tensordot(tensor, PAULIS, ([0, left], [2, 1]))
    return np.array(tensor.real).ravel()
