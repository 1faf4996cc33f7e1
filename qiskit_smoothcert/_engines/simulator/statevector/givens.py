"""A block's matrix as plane rotations of a constant one, which is the cheapest way to build it.

A complex 4x4 matrix is held as 8 real rows, the real parts above the imaginary ones. A rotation
gate then turns a few disjoint pairs of those rows, all by the same angle.
"""

import math
from typing import NamedTuple

import numpy as np

from ...._numbers import Floats
from .angles import Affine
from .gates import Factor

_SWAPPED = np.ix_([0, 2, 1, 3], [0, 2, 1, 3])
_NEGLIGIBLE = 1e-15


class GivensRotation(NamedTuple):
    """Rotates from the `first` row towards the `second`."""

    first: int
    second: int
    angle: Affine


class BlockMatrix(NamedTuple):
    start: tuple[float, ...]
    """The constant matrix, row by row."""
    rotations: tuple[GivensRotation, ...]
    real: bool
    depth: int
    """The most rotations that any number passes through."""


def block_matrix(factors: list[Factor], pair: tuple[int, ...]) -> BlockMatrix:
    """The product of factors that act on a pair of qubits, or on one.

    Constant factors are moved to the start, where they cost nothing, for as long as the rotations
    that they pass remain rotations of rows. That holds for Clifford gates and Pauli rotations.
    """
    moved = np.eye(8)
    backwards: list[GivensRotation] = []
    for factor in reversed(factors):
        if factor.angle is None:
            moved = moved @ _as_real(factor, pair, 1)
            continue
        generator = _as_real(factor, pair, -1j)
        passed = moved @ generator @ moved.T
        if np.abs(passed - passed.round()).max() > 10 * _NEGLIGIBLE:
            rotations, moved = _decomposed(moved)
            backwards += rotations
            passed = moved @ generator @ moved.T
        backwards += [
            GivensRotation(i, j, factor.angle) for j, i in np.argwhere(passed > 0.5).tolist()
        ]

    start = np.where(np.abs(moved[:, :4]) > _NEGLIGIBLE, moved[:, :4], 0)
    depths = {row: 0 for row in range(8) if start[row].any()}  # The other rows are still zero.
    kept = []
    for rotation in reversed(backwards):
        if reached := [depths[row] for row in rotation[:2] if row in depths]:
            depths[rotation.first] = depths[rotation.second] = max(reached) + 1
            kept.append(rotation)
    return BlockMatrix(
        tuple(start.ravel().tolist()), tuple(kept), max(depths) < 4, max(depths.values())
    )


def _as_real(factor: Factor, pair: tuple[int, ...], phase: complex) -> Floats:
    matrix = np.zeros((4, 4), complex)
    if len(factor.qubits) == 2:
        matrix[:] = phase * factor.matrix
    else:
        matrix[:2, :2] = matrix[2:, 2:] = phase * factor.matrix
    if factor.qubits[0] != pair[0]:
        matrix = matrix[_SWAPPED]
    real = np.empty((8, 8))
    real[:4, :4] = real[4:, 4:] = matrix.real
    real[4:, :4], real[:4, 4:] = matrix.imag, -matrix.imag
    return real


def _decomposed(orthogonal: Floats) -> tuple[list[GivensRotation], Floats]:
    """Givens' method: fixed rotations, the last first, and the signs that they act on."""
    rest, rotations = orthogonal.copy(), []
    for first in range(8):
        for second in range(first + 1, 8):
            if abs(rest[second, first]) > _NEGLIGIBLE:
                angle = math.atan2(rest[second, first], rest[first, first])
                cosine, sine = math.cos(angle), math.sin(angle)
                rows = [first, second]
                rest[rows] = np.array([[cosine, sine], [-sine, cosine]]) @ rest[rows]
                rotations.append(GivensRotation(first, second, Affine(angle)))
    return rotations, np.diag(np.sign(np.diag(rest)))
