"""Says what is measured, and turns the measured bits into class scores.

`CompiledModel` chooses the measurements, and `packing.unpack` applies them to each PUB's bits.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray
from qiskit import ClassicalRegister, QuantumCircuit
from qiskit.circuit import Clbit
from qiskit.quantum_info import PauliList

from ..._circuits.rewrite import rewritten
from ..._model.projectors import AS_BASES, LETTERS
from ..._model.readout import ObservableReadout, OutcomeReadout
from ..._numbers import Bools, Floats
from .adapter import Registers

_CELLS_AT_ONCE = 2**22


def with_plain_registers(template: QuantumCircuit) -> QuantumCircuit:
    """A copy without a layout in which each clbit lies in a register of consecutive clbits.

    Samplers return nothing for a loose clbit, and misread a register whose bits are scattered.
    """
    template = rewritten(template, lambda step: None)
    plain = QuantumCircuit(template.num_qubits, name="smoothcert")
    if template.has_control_flow_op() or "store" in template.count_ops():
        # Conditions name registers, so those stay.
        plain.add_bits(template.clbits)
        for register in template.cregs:
            plain.add_register(register)
        found = _places(plain)
        for index, clbit in enumerate(template.clbits):
            if index not in found:
                plain.add_register(ClassicalRegister(name=free_name(plain, "bit"), bits=[clbit]))
    elif template.num_clbits:
        plain.add_register(ClassicalRegister(template.num_clbits, "meas"))
    plain.compose(template, inplace=True)
    return plain


def free_name(circuit: QuantumCircuit, stem: str) -> str:
    taken = {register.name for register in (*circuit.cregs, *circuit.qregs)}
    return next(name for n in range(len(taken) + 1) if (name := f"{stem}{n}") not in taken)


def _places(circuit: QuantumCircuit) -> dict[int, tuple[str, int]]:
    places = {}
    for register in circuit.cregs:
        clbits: Sequence[Clbit] = register[:]
        indices = [circuit.find_bit(clbit).index for clbit in clbits]
        if (np.diff(indices) == 1).all():
            places.update({index: (register.name, i) for i, index in enumerate(indices)})
    return places


def _bits(
    registers: Registers, places: Sequence[tuple[str, int]], cells: int
) -> Iterator[NDArray[np.uint8]]:
    """Arrays of shape (rows, shots, places), in slices that bound the memory."""
    rows, shots, _ = registers[places[0][0]].shape
    step = max(1, _CELLS_AT_ONCE // (shots * cells))
    names = list(dict.fromkeys(name for name, _ in places))
    starts = np.cumsum([0, *(8 * registers[name].shape[-1] for name in names)])
    columns = [starts[names.index(name)] + index for name, index in places]
    for start in range(0, rows, step):
        packed = np.concatenate([registers[n][start : start + step, :, ::-1] for n in names], -1)
        unpacked = np.unpackbits(packed.ravel(), bitorder="little")
        yield unpacked.reshape(len(packed), shots, -1)[..., columns]


class OutcomeMeasurement:
    """Each class's share of the shots."""

    def __init__(self, readout: OutcomeReadout, plain: QuantumCircuit) -> None:
        places = _places(plain)
        self._readout, self._places = readout, [places[clbit] for clbit in readout.clbits]

    def scores(self, registers: Registers) -> Floats:
        width = self._readout.num_classes + 1
        shares = []
        for bits in _bits(registers, self._places, len(self._places)):
            rows, shots, _ = bits.shape
            cells = self._readout.classes_of(bits) + (1 + width * np.arange(rows))[:, None]
            counts = np.bincount(cells.ravel(), minlength=rows * width).reshape(rows, width)
            shares.append(counts[:, 1:] / shots)
        return np.concatenate(shares)

    def outcomes(self, registers: Registers) -> NDArray[np.uint8]:
        """The pattern of measured bits of every shot, packed into a row of bytes."""
        width = len(self._places)
        parts = _bits(registers, self._places, width)
        return np.concatenate([np.packbits(bits.reshape(-1, width), axis=1) for bits in parts])


@dataclass(frozen=True, eq=False)
class BasisMeasurement:
    """What the Pauli terms that share one measurement basis add to each expectation value."""

    register: str
    letters: dict[int, str]
    """The Pauli operator that each measured qubit is read in, in the register's order."""
    supports: NDArray[np.float32]
    """Shape (measured qubits, terms): 1 where a term acts."""
    coefficients: Floats
    """Shape (terms, classes)."""
    projectors: NDArray[np.float32] | None = None
    """Like `supports`: 1 where a term projects on the bit 0, and -1 where on the bit 1."""

    def scores(self, registers: Registers, kept: Bools | None = None) -> Floats:
        """A shot that is not `kept`, by row and shot, adds 0 to every term but the identity."""
        places = [(self.register, index) for index in range(len(self.letters))]
        means, first = [], 0
        for bits in _bits(registers, places, max(self.supports.shape)):
            ones = bits.reshape(-1, len(places)).astype(np.float32) @ self.supports
            odd = (ones.astype(np.int32) & 1).reshape(*bits.shape[:2], -1)
            if kept is not None:
                counts = kept[first : first + len(bits), :, None] | ~self.supports.any(axis=0)
                odd, first = np.where(counts, odd, 0.5), first + len(bits)
            values = 1 - 2 * odd
            if self.projectors is not None:
                wanted = np.count_nonzero(self.projectors < 0, axis=0)
                values *= (bits @ self.projectors == -wanted) * (-1) ** wanted
            means.append(values.mean(axis=1))
        scores: Floats = np.concatenate(means) @ self.coefficients
        return scores


Measurement: TypeAlias = OutcomeMeasurement | BasisMeasurement


def measurement_bases(readout: ObservableReadout) -> list[list[str]]:
    """The observables' terms in groups that commute qubit by qubit."""
    labels = {label for operator in readout.operators for label in operator.paulis.to_labels()}
    return [group.to_labels() for group in PauliList(sorted(labels)).group_qubit_wise_commuting()]


def basis_measurements(
    readout: ObservableReadout, bases: list[list[str]], register: str
) -> list[BasisMeasurement]:
    terms: dict[str, Floats] = {}
    for index, operator in enumerate(readout.operators):
        for label, coefficient in operator.to_list():
            terms.setdefault(label, np.zeros(readout.num_classes))[index] += coefficient.real
    read_in: dict[str, list[str]] = {}
    for label in terms:
        read_in.setdefault(label.translate(AS_BASES), []).append(label)
    measurements = []
    for group in bases:
        letters = {q: p for label in group for q, p in enumerate(reversed(label)) if p != "I"}
        letters = dict(sorted(letters.items())) or {0: "Z"}
        labels = [label for basis in group for label in read_in[basis]]
        found = np.array([[LETTERS.index(label[-1 - q]) for label in labels] for q in letters])
        coefficients = np.array([terms[label] for label in labels])
        signs = np.select([found > 6, found > 3], [-1, 1]).astype("f4")
        projectors = signs if signs.any() else None
        supports = (found > 0).astype("f4")
        measurements.append(BasisMeasurement(register, letters, supports, coefficients, projectors))
    return measurements
