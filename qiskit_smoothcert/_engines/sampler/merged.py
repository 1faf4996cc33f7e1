"""Merges runs of rotations into one gate each, for all rows at once.

Aer's own fusion does this again for every row, at a cost near that of applying the gates.
"""

from typing import NamedTuple

import numpy as np
from qiskit import QuantumCircuit
from qiskit.circuit import CircuitInstruction, Parameter, Qubit
from qiskit.circuit.library import CUGate, UGate

from ..._arrays import Floats
from .runnable import Runnable

_AXES = {"rx": "x", "ry": "y", "rz": "z", "crx": "x", "cry": "y", "crz": "z"}


class _Rotation(NamedTuple):
    axis: str
    column: int | None
    fixed: float


class Merged(Runnable):
    """For an ideal simulator only, since noise attaches to gates."""

    def __init__(self, source: QuantumCircuit) -> None:
        super().__init__(source, tabulate=True, anchor=True)
        self._plain = {parameter: i for i, parameter in enumerate(self.circuit.parameters)}
        self._runs: list[list[_Rotation]] = []
        self._columns = dict(self._plain)
        merged = self.circuit.copy_empty_like()
        for steps in self._groups():
            merged.append(steps[0] if len(steps) == 1 else self._merge(steps), copy=False)
        self.circuit = merged
        self._order = [self._columns[parameter] for parameter in merged.parameters]

    def values(self, table: Floats) -> Floats:
        plain = super().values(table).T
        merged = [angle for run in self._runs for angle in _euler_angles(run, plain)]
        return np.ascontiguousarray(np.vstack([plain, *merged])[self._order].T)

    def _groups(self) -> list[list[CircuitInstruction]]:
        groups: list[list[CircuitInstruction]] = []
        latest: dict[Qubit, list[CircuitInstruction]] = {}
        for step in self.circuit.data:
            run = latest.get(step.qubits[0]) if step.qubits else None
            if not (
                run is not None
                and _is_rotation(step)
                and _is_rotation(run[0])
                and run[0].qubits == step.qubits
                and latest[step.qubits[-1]] is run
            ):
                groups.append(run := [])
            run.append(step)
            latest.update(dict.fromkeys(step.qubits, run))
        return groups

    def _merge(self, steps: list[CircuitInstruction]) -> CircuitInstruction:
        run = []
        for step in steps:
            column = self._plain.get(step.params[0])
            run.append(_Rotation(_AXES[step.name], column, step.params[0] if column is None else 0))
        self._runs.append(run)
        angles = [Parameter(f"{self._prefix}_{len(self._columns) + i:07d}") for i in range(4)]
        self._columns.update({angle: len(self._columns) + i for i, angle in enumerate(angles)})
        qubits = steps[0].qubits
        return CircuitInstruction(
            UGate(*angles[:3]) if len(qubits) == 1 else CUGate(*angles), qubits
        )


def _is_rotation(step: CircuitInstruction) -> bool:
    return step.name in _AXES and step.is_standard_gate()


def _euler_angles(run: list[_Rotation], plain: Floats) -> tuple[Floats, ...]:
    """Theta, phi, lambda and the phase gamma of the product, which is [[a, -b*], [b, a*]]."""
    a, b = np.ones(plain.shape[1], dtype=complex), np.zeros(plain.shape[1], dtype=complex)
    for axis, column, fixed in run:
        half = (float(fixed) if column is None else plain[column]) / 2
        cos, sin = np.cos(half), np.sin(half)
        if axis == "x":
            a, b = cos * a - 1j * sin * b, cos * b - 1j * sin * a
        elif axis == "y":
            a, b = cos * a - sin * b, cos * b + sin * a
        else:
            a, b = (cos - 1j * sin) * a, (cos + 1j * sin) * b
    alpha, beta = np.angle(a), np.angle(b)
    return 2 * np.arctan2(np.abs(b), np.abs(a)), beta - alpha, -beta - alpha, alpha
