"""Fuses factors into blocks, orders those so that the state stays small, and builds their matrices.

A complex 4x4 matrix is held as 8 real rows, the real parts above the imaginary ones. A rotation
gate then turns a few disjoint pairs of those rows by one angle, which is the cheapest way to build
a block's matrix from a constant one.
"""

import math
from collections import defaultdict, deque
from typing import NamedTuple

import numpy as np

from ...._numbers import Floats
from ..angles import Affine
from ..gates import Factor

_CHEAP_WIDTH = 6  # On so few qubits, a larger state costs less than another block.

_SWAPPED = np.ix_([0, 2, 1, 3], [0, 2, 1, 3])
_NEGLIGIBLE = 1e-15  # A smaller entry is the rounding error of a 0.


class Block(NamedTuple):
    """Factors on one or two qubits or, if it is `dense`, one constant factor on any number."""

    qubits: tuple[int, ...]
    factors: list[Factor]
    dense: bool = False


def split_before_noise(
    factors: list[Factor], moving: set[int], occupied: set[int]
) -> tuple[list[Factor], list[Factor]]:
    """The factors that are the same in all of an input's draws and can go first, and the rest."""
    noisy: set[int] = set()
    fixed, rest = [], []
    for factor in factors:
        terms = factor.angle.terms if factor.angle else ()
        if noisy.intersection(factor.qubits) or any(column in moving for column, _ in terms):
            noisy.update(factor.qubits)
            rest.append(factor)
        else:
            fixed.append(factor)
    if len(occupied.union(*(factor.qubits for factor in factors))) <= _CHEAP_WIDTH:
        return fixed, rest
    # A qubit that nothing has entangled yet would double the state for all blocks before its own.
    entangled = occupied.union(*(factor.qubits for factor in fixed if len(factor.qubits) > 1))
    lone = [factor for factor in fixed if factor.qubits[0] not in entangled]
    return [factor for factor in fixed if factor.qubits[0] in entangled], lone + rest


def fuse(factors: list[Factor]) -> list[Block]:
    """Join each factor to the latest block on its qubits, where that block has them all."""
    blocks: list[Block] = []
    latest: dict[int, Block] = {}
    for factor in factors:
        dense = len(factor.qubits) > 2 or factor.matrix.shape[1] == 1
        block = latest.get(factor.qubits[0])
        if (
            block
            and not (dense or block.dense)
            and all(latest.get(q) is block for q in factor.qubits)
        ):
            block.factors.append(factor)
            continue
        block = Block(factor.qubits, [], dense)
        for qubit in factor.qubits:
            earlier = latest.get(qubit)
            if earlier and len(earlier.qubits) == 1 and not (dense or earlier.dense):
                block.factors.extend(earlier.factors)
                earlier.factors.clear()
            latest[qubit] = block
        block.factors.append(factor)
        blocks.append(block)
    return [block for block in blocks if block.factors]


def schedule_blocks(blocks: list[Block], live: set[int]) -> list[Block]:
    """Reorder commuting blocks: a qubit joins the state only when nothing else is left to do."""
    live = set(live)
    queues: dict[int, deque[int]] = defaultdict(deque)
    for index, block in enumerate(blocks):
        for qubit in block.qubits:
            queues[qubit].append(index)
    ordered = []
    while heads := {queue[0] for queue in queues.values() if queue}:
        ready = [i for i in heads if all(queues[qubit][0] == i for qubit in blocks[i].qubits)]
        block = blocks[min((len(set(blocks[i].qubits) - live), i) for i in ready)[1]]
        for qubit in block.qubits:
            queues[qubit].popleft()
        live.update(block.qubits)
        ordered.append(block)
    return ordered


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
            rotations, moved = _decompose(moved)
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


def _decompose(orthogonal: Floats) -> tuple[list[GivensRotation], Floats]:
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
