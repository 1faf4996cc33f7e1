"""A circuit as a sampler receives it, with the way from parameter values to its angles.

A bound circuit must compute what the source does, and no angle may leave a device's range.
"""

import copy
import math
from collections.abc import Collection, Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np
from qiskit import ClassicalRegister, QuantumCircuit
from qiskit.circuit import CircuitInstruction, Clbit, Parameter, Qubit
from qiskit.circuit.library import CUGate, RXGate, RZGate, RZZGate, UGate

from ..._circuits.expressions import Angle, AngleFunction, parameters_of
from ..._circuits.rewrite import Steps, rewritten
from ..._numbers import Floats
from .workload import CircuitProfile

RZZ_LIMIT = math.pi / 2

_AXES = {"rx": "x", "ry": "y", "rz": "z", "crx": "x", "cry": "y", "crz": "z"}


def fold_rzz(angles: Floats) -> tuple[Floats, Floats, Floats]:
    """Angles (z, x, r), with r in [0, pi/2], for which rz(z) rz(z) rx(x) rzz(r) rx(x) is rzz."""
    # rzz(pi) is Z on both qubits, and X on one of them reverses the rotation.
    turns = np.rint(angles / math.pi)
    rest = angles - turns * math.pi
    # The minimum removes rounding error only.
    return (
        math.pi * (turns % 2),
        np.where(rest < 0, math.pi, 0.0),
        np.minimum(np.abs(rest), RZZ_LIMIT),
    )


class BindableCircuit:
    """Computes each distinct angle once for all rows, which samplers would do row by row.

    Args:
        source: The circuit; tables have a column for each of its parameters.
        tabulate: Whether to give every angle a plain parameter of its own.
        fold: Whether rzz must stay in [0, pi/2].
        unfolded: Names of parameters whose rzz gates must run as they are.
        ensure_parameter: Whether to make sure that some gate has a parameter.
    """

    def __init__(
        self,
        source: QuantumCircuit,
        *,
        tabulate: bool = False,
        fold: bool = False,
        unfolded: Collection[str] = (),
        ensure_parameter: bool = False,
    ) -> None:
        self.parameters: tuple[Parameter, ...] = tuple(source.parameters)
        self.folds = 0
        self._tabulate = tabulate
        self._fold = fold
        self._unfolded = set(unfolded)
        self._source_column = {parameter: i for i, parameter in enumerate(self.parameters)}
        self._column: dict[Angle, int] = dict(self._source_column)
        self._functions: list[AngleFunction] = []
        self._bounded: list[int] = []
        # A stand-in holds a column's value (part None), or one of its three folded angles.
        self._stand_ins: dict[tuple[int, int | None], Parameter] = {}
        self._prefix = "angle"
        while any(parameter.name.startswith(self._prefix) for parameter in self.parameters):
            self._prefix += "_"
        self.circuit = rewritten(source, self._replace)
        if ensure_parameter and not _has_parameter_outside_blocks(self.circuit):
            self._add_idle_rotation()
        origin = {parameter: key for key, parameter in self._stand_ins.items()}
        self._origins = [origin.get(p) or (self._column[p], None) for p in self.circuit.parameters]

    @cached_property
    def profile(self) -> CircuitProfile:
        return CircuitProfile.of(self.circuit)

    def with_circuit(self, circuit: QuantumCircuit) -> "BindableCircuit":
        """The same angles in another circuit that has the same parameters."""
        other = copy.copy(self)
        other.circuit = circuit
        vars(other).pop("profile", None)
        return other

    def values(self, table: Floats) -> Floats:
        """One row of values for the parameters of `circuit` for each row of the table."""
        angles = np.vstack([table.T, *(function(table) for function in self._functions)])
        if not np.isfinite(angles).all():
            angle = list(self._column)[int(np.argwhere(~np.isfinite(angles))[0, 0])]
            raise ValueError(
                f"the angle {angle} is not finite in some draw, and a sampler would run it "
                "without complaint; keep X, theta and sigma where the expression has a real value"
            )
        pulses = angles[self._bounded]
        if (outside := pulses[(pulses < 0) | (pulses > RZZ_LIMIT)]).size:
            raise ValueError(
                f"a draw put an rzz pulse at {outside[0]:.4g}, outside the device's range of "
                "[0, pi/2]; lower its sigma, or compile the circuit to cz"
            )
        values = angles[[column for column, _ in self._origins]]
        for index, (column, part) in enumerate(self._origins):
            if part is not None:
                values[index] = fold_rzz(angles[column])[part]
        return np.ascontiguousarray(values.T)

    def _add_idle_rotation(self) -> None:
        """Add an rz at 0: without a parameter, Aer runs one row and fills the rest with zeros."""
        self._column[0.0] = len(self._column)
        self._functions.append(AngleFunction(0.0, {}))
        # The label keeps a noise model's error for rz away from it.
        gate = RZGate(self._stand_in(self._column[0.0], None), label="anchor")
        used = (qubit for instruction in self.circuit.data for qubit in instruction.qubits)
        self.circuit.compose(gate, [next(used, 0)], front=True, inplace=True)

    def _replace(self, instruction: CircuitInstruction) -> Steps | None:
        if not instruction.is_standard_gate():
            return None
        if (
            self._fold
            and instruction.name == "rzz"
            and (folded := self._fold_angle(instruction.params[0]))
        ):
            self.folds += 1
            return folded
        columns = [self._column_of(angle) for angle in instruction.params]
        if not self._tabulate or all(column is None for column in columns):
            return None
        angles = [
            angle if column is None else self._stand_in(column, None)
            for angle, column in zip(instruction.params, columns, strict=True)
        ]
        return [
            (
                instruction.operation.base_class(*angles, label=instruction.label),
                range(len(instruction.qubits)),
            )
        ]

    def _fold_angle(self, angle: Angle) -> Steps | None:
        if not (free := parameters_of(angle)):
            if 0 <= float(angle) <= RZZ_LIMIT:
                return None
            z, x, rest = (part.item() for part in fold_rzz(np.array(float(angle))))
        elif (column := self._column_of(angle)) is None:
            raise ValueError(
                f"rzz({angle}) depends on a loop's variable, so it cannot be kept in the "
                "device's range of [0, pi/2]; unroll the loop"
            )
        elif any(parameter.name in self._unfolded for parameter in free):
            self._bounded.append(column)
            return None
        else:
            z, x, rest = (self._stand_in(column, part) for part in range(3))
        phases = [(RZGate(z), [0]), (RZGate(z), [1])] if free or z else []
        flip = [(RXGate(x), [0])] if free or x else []
        return [*phases, *flip, (RZZGate(rest), [0, 1]), *flip]

    def _column_of(self, angle: Angle) -> int | None:
        """Where an angle's values are; None if it is fixed or follows a loop's variable."""
        free = parameters_of(angle)
        if not free or not free <= self._source_column.keys():
            return None
        if angle not in self._column:
            self._column[angle] = len(self._column)
            self._functions.append(AngleFunction(angle, self._source_column))
        return self._column[angle]

    def _stand_in(self, column: int, part: int | None) -> Parameter:
        if (column, part) not in self._stand_ins:
            # Padded, so that the names sort the same way as text and as numbers.
            self._stand_ins[column, part] = Parameter(f"{self._prefix}{len(self._stand_ins):07d}")
        return self._stand_ins[column, part]


def _has_parameter_outside_blocks(circuit: QuantumCircuit) -> bool:
    outside = (instruction for instruction in circuit.data if not instruction.is_control_flow())
    return any(parameters_of(angle) for instruction in outside for angle in instruction.params)


class SideBySide(BindableCircuit):
    """Copies of one circuit as a single one, each with parameters and registers of its own.

    Its tables have the shape (rows, copies, parameters).
    """

    def __init__(self, single: BindableCircuit, placed: Sequence[QuantumCircuit]) -> None:
        self._single = single
        self.parameters = single.parameters
        self.folds = single.folds
        self.circuit = QuantumCircuit(placed[0].num_qubits, name="smoothcert")
        source = single.circuit
        self.register_names: list[dict[str, str]] = []
        """For each copy, what the single circuit's registers are called here."""
        for number, circuit in enumerate(placed):
            names = {register.name: f"copy{number}_{register.name}" for register in source.cregs}
            clbits: dict[Clbit, Clbit] = {}
            for register in source.cregs:
                own = ClassicalRegister(len(register), names[register.name])
                self.circuit.add_register(own)
                clbits.update(zip(register, own, strict=True))
            # Padded, so that the parameters sort by copy, and within one as they did before.
            renamed = {
                parameter: Parameter(f"c{number:04d}_{index:06d}")
                for index, parameter in enumerate(source.parameters)
            }
            own_bits = [clbits[clbit] for clbit in circuit.clbits]
            self.circuit.compose(circuit.assign_parameters(renamed), clbits=own_bits, inplace=True)
            self.register_names.append(names)

    def values(self, table: Floats) -> Floats:
        rows, copies, columns = table.shape
        return self._single.values(table.reshape(rows * copies, columns)).reshape(rows, -1)


class _MergedAngle(NamedTuple):
    """A rotation by the values in a column, or else by a fixed angle."""

    axis: str
    column: int | None
    fixed: float


class MergedRotations(BindableCircuit):
    """Merges each run of rotations into one gate, for all rows at once.

    Aer's own fusion does that again for every row, at a cost near that of applying the gates. It is
    for an ideal simulator only, since noise attaches to gates.
    """

    def __init__(self, source: QuantumCircuit) -> None:
        super().__init__(source, tabulate=True, ensure_parameter=True)
        self._plain = {parameter: i for i, parameter in enumerate(self.circuit.parameters)}
        self._runs: list[list[_MergedAngle]] = []
        self._columns = dict(self._plain)
        merged = self.circuit.copy_empty_like()
        for instructions in self._group_rotations():
            merged.append(
                instructions[0] if len(instructions) == 1 else self._merge(instructions), copy=False
            )
        self.circuit = merged
        self._order = [self._columns[parameter] for parameter in merged.parameters]

    def values(self, table: Floats) -> Floats:
        plain = super().values(table).T
        merged = [angle for run in self._runs for angle in _euler_angles(run, plain)]
        return np.ascontiguousarray(np.vstack([plain, *merged])[self._order].T)

    def _group_rotations(self) -> list[list[CircuitInstruction]]:
        groups: list[list[CircuitInstruction]] = []
        latest: dict[Qubit, list[CircuitInstruction]] = {}
        for instruction in self.circuit.data:
            run = latest.get(instruction.qubits[0]) if instruction.qubits else None
            if not (
                run is not None
                and _is_rotation(instruction)
                and _is_rotation(run[0])
                and run[0].qubits == instruction.qubits
                and latest[instruction.qubits[-1]] is run
            ):
                run = []
                groups.append(run)
            run.append(instruction)
            latest.update(dict.fromkeys(instruction.qubits, run))
        return groups

    def _merge(self, instructions: list[CircuitInstruction]) -> CircuitInstruction:
        run = []
        for instruction in instructions:
            column = self._plain.get(instruction.params[0])
            fixed = instruction.params[0] if column is None else 0
            run.append(_MergedAngle(_AXES[instruction.name], column, fixed))
        self._runs.append(run)
        angles = [Parameter(f"{self._prefix}_{len(self._columns) + i:07d}") for i in range(4)]
        self._columns.update({angle: len(self._columns) + i for i, angle in enumerate(angles)})
        qubits = instructions[0].qubits
        gate = UGate(*angles[:3]) if len(qubits) == 1 else CUGate(*angles)
        return CircuitInstruction(gate, qubits)


def _is_rotation(instruction: CircuitInstruction) -> bool:
    return instruction.name in _AXES and instruction.is_standard_gate()


def _euler_angles(run: list[_MergedAngle], plain: Floats) -> tuple[Floats, ...]:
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
