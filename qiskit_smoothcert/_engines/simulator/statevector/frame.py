"""A circuit of ``cx``, ``swap`` and one-qubit gates as nothing but one-qubit rotations.

Those two gates only permute amplitudes, and do so linearly in the bits of the index. So the
amplitudes can stay where they are, while a *frame* records what each qubit has become. `layers`
schedules the rotations that are left.
"""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from qiskit.synthesis import OneQubitEulerDecomposer

from .angles import Affine
from .gates import GENERATORS, Factor

_NEGLIGIBLE = 1e-14

# Each as the (control, target) pairs of the cx gates that it consists of.
_PERMUTATIONS = [
    (np.eye(4)[[0, 3, 2, 1]], [(0, 1)]),
    (np.eye(4)[[0, 1, 3, 2]], [(1, 0)]),
    (np.eye(4)[[0, 2, 1, 3]], [(0, 1), (1, 0), (0, 1)]),
]


class Axes(NamedTuple):
    """A qubit in the frame."""

    flip: int
    """Its X gate flips these bits of an index."""
    sign: int
    """Its value is the parity of these bits."""

    def is_apart_from(self, other: "Axes") -> bool:
        """Whether all gates on the one qubit commute with all gates on the other."""
        return not (parity(self.flip & other.sign) or parity(self.sign & other.flip))


class Rotation(NamedTuple):
    """exp(-i a Y) for the `angle` a, and then exp(-i b Z) for each b of the `phases`.

    Angles are never added up, since a huge one would swallow the others.
    """

    axes: Axes
    angle: Affine
    phases: list[Affine]
    depth: int = 0
    """How many rotations its qubit has had before."""
    position: int = 0
    """Its place among the circuit's rotations."""


def parity(bits: int) -> int:
    return bits.bit_count() & 1


def in_frame(
    factors: list[Factor], bit_of: dict[int, int]
) -> tuple[list[Rotation], dict[int, Axes]] | None:
    """The rotations, and where each qubit ends; None if another kind of gate is among the factors.

    A qubit's rotations are listed when its next two-qubit gate needs them, so that neighbours in
    the list are neighbours in the circuit.
    """
    frame = {qubit: Axes(bit, bit) for qubit, bit in bit_of.items()}
    waiting: dict[int, list[Rotation]] = {qubit: [] for qubit in bit_of}
    depths = dict.fromkeys(bit_of, 0)
    rotations: list[Rotation] = []
    for factor in factors:
        if _is_one_qubit_unitary(factor):
            (qubit,) = factor.qubits
            for axis, angle in _about_y_and_z(factor):
                if axis == "y" or not waiting[qubit]:
                    about_y = angle if axis == "y" else Affine(0.0)
                    waiting[qubit].append(Rotation(frame[qubit], about_y, [], depths[qubit]))
                    depths[qubit] += 1
                if axis == "z":
                    waiting[qubit][-1].phases.append(angle)
            continue
        pairs = next((pairs for matrix, pairs in _PERMUTATIONS if _equals(factor, matrix)), None)
        if pairs is None:
            return None
        for qubit in factor.qubits:
            rotations += waiting[qubit]
            waiting[qubit] = []
        for pair in pairs:
            control, target = (factor.qubits[place] for place in pair)
            old, other = frame[control], frame[target]
            frame[control] = Axes(old.flip ^ other.flip, old.sign)
            frame[target] = Axes(other.flip, old.sign ^ other.sign)
    rotations += [rotation for last in waiting.values() for rotation in last]
    return [rotation._replace(position=index) for index, rotation in enumerate(rotations)], frame


def _equals(factor: Factor, matrix: object) -> bool:
    return factor.angle is None and np.array_equal(factor.matrix, np.asarray(matrix))


def _is_one_qubit_unitary(factor: Factor) -> bool:
    """`UnitaryGate` admits matrices that are too far from unitary to be taken for rotations."""
    matrix = factor.matrix
    return matrix.shape == (2, 2) and abs(matrix @ matrix.conj().T - np.eye(2)).max() < _NEGLIGIBLE


def _about_y_and_z(factor: Factor) -> Iterator[tuple[str, Affine]]:
    """A one-qubit factor as rotations about those two axes, up to a global phase."""
    if factor.angle is None:
        theta, phi, lam = OneQubitEulerDecomposer("ZYZ").angles(factor.matrix)
        euler = [("z", lam), ("y", theta), ("z", phi)]
        yield from ((axis, Affine(angle / 2)) for axis, angle in euler if abs(angle) > _NEGLIGIBLE)
        return
    (axis,) = (axis for axis in "xyz" if np.array_equal(factor.matrix, GENERATORS[f"r{axis}"]))
    if axis == "x":
        yield from [("z", Affine(math.pi / 4)), ("y", factor.angle), ("z", Affine(-math.pi / 4))]
    else:
        yield axis, factor.angle
