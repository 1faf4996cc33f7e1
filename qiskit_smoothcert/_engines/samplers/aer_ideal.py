"""The adapter for Aer without noise, where the user has chosen no options.

It chooses the method by the circuit, and merges runs of rotations for all rows at once. Aer's own
fusion does that again for every row, at a cost near that of applying the gates.
"""

import sys
from collections.abc import Collection
from typing import Any, NamedTuple

import numpy as np
from qiskit import QuantumCircuit
from qiskit.circuit import CircuitInstruction, Parameter, Qubit
from qiskit.circuit.library import CUGate, UGate
from qiskit.primitives import BaseSamplerV2

from ..._circuits.rewrite import as_plain_gate, rewritten
from ..._numbers import Floats
from ..device.adapter import AER_ROW_SEED_STEP
from ..device.binding import BindableCircuit, CircuitProfile
from ..device.workload import Effort, Workload
from .aer import (
    MAX_STATEVECTOR_QUBITS,
    SeededByRow,
    check_classical_logic,
    sampled_at_once,
    speed_options,
)

MAX_BOND_BITS = 10

_ALWAYS_STATEVECTOR_QUBITS = 16
_UNTRUNCATED_QUBITS = 10
_REACHED_BOND_BITS = 6

_BRANCHED_AMPLITUDES = 2**26
"""What the branches of a job may hold, if each shot has its own: 1 GiB."""
_FEWEST_BRANCHED_SHOTS = 16
_BRANCHING = {
    "shot_branching_enable": True,
    "shot_branching_sampling_enable": True,
    # Room for a state a shot. With less, Aer starts the shots of a branch that it cannot hold anew.
    "max_memory_mb": 8192,
}

_AXES = {"rx": "x", "ry": "y", "rz": "z", "crx": "x", "cry": "y", "crz": "z"}


class IdealAerAdapter(SeededByRow):
    """An ideal simulator: a state vector, or an untruncated matrix product state."""

    name = "aer_simulator"
    initializes_wide_states = True

    def __init__(self, template: QuantumCircuit) -> None:
        from qiskit_aer import AerSimulator

        # The gates of the second method suit the first too.
        self._narrow = CircuitProfile.of(template).qubits <= _ALWAYS_STATEVECTOR_QUBITS
        method = "statevector" if self._narrow else "matrix_product_state"
        self.basis = set(AerSimulator(method=method).configuration().basis_gates)
        if not self._narrow:
            self.basis.discard("initialize")

    def prepare(self, circuit: QuantumCircuit, unfolded: Collection[str] = ()) -> BindableCircuit:
        merged = MergedRotations(circuit)
        return merged.with_circuit(rewritten(merged.circuit, as_plain_gate))

    def check(self, bindable: BindableCircuit, shots: int) -> None:
        check_classical_logic(bindable)
        profile = bindable.profile
        if profile.qubits > MAX_STATEVECTOR_QUBITS and not self._as_matrix_product(profile):
            raise ValueError(
                f"the circuit acts on {profile.qubits} qubits and may need a bond dimension of "
                f"2**{profile.bond_bits}, but simulation stops at {MAX_STATEVECTOR_QUBITS} qubits "
                f"or a bond dimension of 2**{MAX_BOND_BITS}; pass a device as sampler=, or "
                'sampler=AerSimulator(method="matrix_product_state") to try regardless'
            )

    def _as_matrix_product(self, profile: CircuitProfile) -> bool:
        if self._narrow or profile.initializes_jointly:
            return False
        if profile.qubits > MAX_STATEVECTOR_QUBITS:
            return profile.bond_bits <= MAX_BOND_BITS
        # A gate costs about the cube of the bond dimension, and each shot a sweep of the chain.
        return 3 * profile.bond_bits + 11 <= profile.qubits

    def options(self, profile: CircuitProfile) -> dict[str, Any]:
        if self._as_matrix_product(profile):
            return {"method": "matrix_product_state"}
        return {"method": "statevector", **speed_options(profile)}

    def most_shots(self, bindable: BindableCircuit) -> int | None:
        at_once = sampled_at_once(bindable) and not self._as_matrix_product(bindable.profile)
        if self._can_branch(bindable):
            return min(AER_ROW_SEED_STEP, _BRANCHED_AMPLITUDES >> bindable.profile.qubits)
        return None if at_once else AER_ROW_SEED_STEP

    def _can_branch(self, bindable: BindableCircuit) -> bool:
        profile = bindable.profile
        return (
            not (sampled_at_once(bindable) or self._as_matrix_product(profile))
            and _BRANCHED_AMPLITUDES >> profile.qubits >= _FEWEST_BRANCHED_SHOTS
            and Workload.of(bindable).branching_fault is None
            and sys.platform != "darwin"  # Aer's manual calls it unstable there.
        )

    def _branches(self, bindable: BindableCircuit, shots: int) -> bool:
        work = Workload.of(bindable)
        plain = work.shot_by_shot(shots, noisy=False)
        return self._can_branch(bindable) and 2 * work.branching(shots).row < plain.row

    def effort(self, bindable: BindableCircuit, shots: int) -> Effort:
        work, at_once = Workload.of(bindable), sampled_at_once(bindable)
        if self._as_matrix_product(bindable.profile):
            # The bond dimension is only a bound, which a large one seldom reaches.
            effort = work.matrix_product(shots, bindable.profile.bond_bits, at_once=at_once)
            return effort._replace(reliable=bindable.profile.bond_bits <= _REACHED_BOND_BITS)
        if at_once:
            return work.state_vector(shots)
        if self._branches(bindable, shots):
            return work.branching(shots)
        return work.shot_by_shot(shots, noisy=False)

    def reseeded(self, bindable: BindableCircuit, shots: int, seed: int) -> BaseSamplerV2:
        from qiskit_aer.primitives import SamplerV2

        options = self.options(bindable.profile)
        if self._branches(bindable, shots):
            options |= _BRANCHING
        if bindable.profile.control_flow and bindable.circuit.num_qubits <= _UNTRUNCATED_QUBITS:
            options["enable_truncation"] = False  # Dropping idle qubits can break Aer's jumps.
        return SamplerV2(seed=seed, options={"run_options": options})


class _Rotation(NamedTuple):
    axis: str
    column: int | None
    fixed: float


class MergedRotations(BindableCircuit):
    """For an ideal simulator only, since noise attaches to gates."""

    def __init__(self, source: QuantumCircuit) -> None:
        super().__init__(source, tabulate=True, ensure_parameter=True)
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
