"""A circuit as a sampler receives it, with the way from parameter values to its angles.

Adapters build a `BindableCircuit`, and choose a simulator's options by its `CircuitProfile`. A
bound circuit must compute what the source does, and no angle may leave a device's range.
"""

import copy
import math
from collections.abc import Collection, Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np
from qiskit import ClassicalRegister, QuantumCircuit
from qiskit.circuit import CircuitInstruction, Clbit, Parameter
from qiskit.circuit.library import RXGate, RZGate, RZZGate

from ..._circuits.expressions import Angle, AngleFunction, parameters_of
from ..._circuits.rewrite import Steps, rewritten
from ..._circuits.wires import walk
from ..._numbers import Floats

RZZ_LIMIT = math.pi / 2

_IDLE = {"barrier", "delay"}
_UNITARY = {"unitary", "state_preparation"}
# Sums of two product operators: each at most doubles the bond dimension that it crosses.
_RANK_TWO = {
    "cx", "cy", "cz", "ch", "cp", "cs", "csdg", "csx", "crx", "cry", "crz", "cu", "cu1", "cu3",
    "ccx", "ccz", "ecr", "rxx", "ryy", "rzz", "rzx",
}  # fmt: skip


class CircuitProfile(NamedTuple):
    """A circuit's size and kind, as a simulator sees them."""

    qubits: int
    """Those that are acted on."""
    gates: int
    repeated_pairs: int
    """Gates on two qubits that last met each other, which is what fusion saves."""
    control_flow: bool
    collapses: bool
    """Whether the state before the final measurements can differ from shot to shot."""
    partly_initialized: bool
    """Whether an ``initialize`` spares some qubits, which Aer takes for a collapse."""
    initializes_jointly: bool
    """Whether an ``initialize`` sets several qubits, which Aer's MPS method can get wrong."""
    bond_bits: int
    """A bound on log2 of the bond dimension as a matrix product state, loops counted once."""

    @classmethod
    def of(cls, circuit: QuantumCircuit) -> "CircuitProfile":
        used: set[int] = set()
        measured: set[int] = set()
        crossing = np.zeros(circuit.num_qubits + 1, dtype=np.int64)
        initialized = []
        partners: dict[int, list[int]] = {}
        gates, repeated, control_flow, collapses = 0, 0, False, False
        for step, qubits, _ in walk(circuit):
            if step.is_control_flow() or step.name == "store":
                control_flow = collapses = True
            elif step.name == "measure":
                measured.update(qubits)
                used.update(qubits)
            elif step.name not in _IDLE:
                if step.name in ("reset", "initialize"):
                    collapses |= not used.isdisjoint(qubits)
                    initialized.append(len(qubits))
                elif not (step.is_standard_gate() or step.name in _UNITARY | _RANK_TWO):
                    collapses |= not hasattr(step.operation, "to_matrix")
                collapses |= not measured.isdisjoint(qubits)
                used.update(qubits)
                gates += 1
                if len(qubits) > 1:
                    bits = 1 if step.name in _RANK_TWO else len(qubits)
                    crossing[min(qubits)] += bits
                    crossing[max(qubits)] -= bits
                    pair = sorted(qubits)
                    repeated += len(pair) == 2 and all(partners.get(q) == pair for q in pair)
                    partners.update(dict.fromkeys(pair, pair))
        left = np.arange(1, len(used) + 1)
        bonds = np.minimum(np.cumsum(crossing)[sorted(used)], np.minimum(left, len(used) - left))
        partly = any(width < len(used) for width in initialized)
        bond_bits = int(bonds.max(initial=0))
        jointly = any(width > 1 for width in initialized)
        return cls(len(used), gates, repeated, control_flow, collapses, partly, jointly, bond_bits)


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
        self._tabulate, self._fold, self._unfolded = tabulate, fold, set(unfolded)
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
        steps = (step for step in self.circuit.data if not step.is_control_flow())
        if ensure_parameter and not any(
            parameters_of(angle) for step in steps for angle in step.params
        ):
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
        used = (qubit for step in self.circuit.data for qubit in step.qubits)
        self.circuit.compose(gate, [next(used, 0)], front=True, inplace=True)

    def _replace(self, step: CircuitInstruction) -> Steps | None:
        if not step.is_standard_gate():
            return None
        if self._fold and step.name == "rzz" and (folded := self._folded(step.params[0])):
            self.folds += 1
            return folded
        columns = [self._column_of(angle) for angle in step.params]
        if not self._tabulate or all(column is None for column in columns):
            return None
        angles = [
            angle if column is None else self._stand_in(column, None)
            for angle, column in zip(step.params, columns, strict=True)
        ]
        return [(step.operation.base_class(*angles, label=step.label), range(len(step.qubits)))]

    def _folded(self, angle: Angle) -> Steps | None:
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


class SideBySide(BindableCircuit):
    """Copies of one circuit as a single one, each with parameters and registers of its own.

    Its tables have the shape (rows, copies, parameters).
    """

    def __init__(self, single: BindableCircuit, placed: Sequence[QuantumCircuit]) -> None:
        self._single, self.parameters, self.folds = single, single.parameters, single.folds
        self.circuit, source = (
            QuantumCircuit(placed[0].num_qubits, name="smoothcert"),
            single.circuit,
        )
        self.register_names: list[dict[str, str]] = []
        """For each copy, what the single circuit's registers are called here."""
        for number, circuit in enumerate(placed):
            names = {register.name: f"copy{number}_{register.name}" for register in source.cregs}
            clbits: dict[Clbit, Clbit] = {}
            for register in source.cregs:
                self.circuit.add_register(
                    own := ClassicalRegister(len(register), names[register.name])
                )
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
