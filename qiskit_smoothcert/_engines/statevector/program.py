"""Writes blocks as the arrays of a `Program`."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from ..._arrays import Amplitudes
from . import layout
from .angles import Affine
from .cone import subset_sums
from .fusion import Block
from .layout import Program
from .turns import Recipe, recipe_of

_TILE_BITS = 12
"""A tile of so many bits takes 512 KiB with the widest vectors, which second-level caches hold."""
_ADJACENT = 0b111
"""The bits that every tile has, so that it reads whole runs of memory."""


class ProgramWriter:
    """Collects steps. A qubit takes the next free bit of the state when it is first used."""

    def __init__(self, bit_of: dict[int, int], size: int) -> None:
        self.bit_of = dict(bit_of)
        self._size = size
        self._recipes: dict[Recipe, int] = {}
        self._steps: list[tuple[int, ...]] = []
        self._dense: list[tuple[list[int], Amplitudes]] = []

    def admit(self, qubits: tuple[int, ...]) -> list[int]:
        """The qubits' bits, after making room for those that are new."""
        bits = [self.bit_of.setdefault(qubit, 1 << len(self.bit_of)) for qubit in qubits]
        if (size := max(4, 1 << len(self.bit_of))) > self._size:
            self._steps.append((layout.GROW, size, 0, size - self._size, 0))
            self._size = size
        return bits

    def add(self, block: Block) -> None:
        bits = self.admit(block.qubits)
        if block.dense:
            self._steps.append((layout.DENSE_GATE, self._size, len(self._dense), sum(bits), 0))
            self._dense.append((bits, block.factors[0].matrix))
            return
        if len(bits) == 1:
            bits.append(2 if bits[0] == 1 else 1)  # Any other bit will do for the identity.
        recipe = recipe_of(block.factors, block.qubits)
        matrix = self._recipes.setdefault(recipe, len(self._recipes))
        kind = layout.REAL_BLOCK if recipe.real else layout.COMPLEX_BLOCK
        self._steps.append((kind, self._size, matrix, *bits))

    def program(self) -> Program:
        numbers: dict[Affine, int] = {}
        turns: list[Any] = []
        matrices = []
        for recipe in self._recipes:
            own = [(i, j, numbers.setdefault(angle, len(numbers))) for i, j, angle in recipe.turns]
            matrices.append((recipe.real, recipe.depth, *_extend(turns, own)))
        terms: list[Any] = []
        angles = [(angle.constant, *_extend(terms, angle.terms)) for angle in numbers]
        dense, places, values = [], [np.empty(0, np.int64)], [np.empty(0, complex)]
        placed = filled = 0
        for bits, matrix in self._dense:
            dense.append((*matrix.shape, placed, filled))
            places.append(subset_sums(bits))
            values.append(matrix.ravel())
            placed, filled = placed + len(matrix), filled + matrix.size
        return Program(
            angles=np.array(angles, layout.ANGLE),
            terms=np.array(terms, layout.TERM),
            matrices=np.array(matrices, layout.MATRIX),
            origins=np.array([recipe.start for recipe in self._recipes]).reshape(-1, 32),
            turns=np.array(turns, layout.TURN),
            sweeps=np.array(self._sweeps(), layout.SWEEP),
            steps=np.array(self._steps, layout.STEP),
            dense=np.array(dense, layout.DENSE),
            places=np.concatenate(places),
            values=np.concatenate(values),
            size=self._size,
        )

    def _sweeps(self) -> list[tuple[int, int, int, int]]:
        """Cut the steps into runs that fit a tile, from the end, where the state is largest."""
        masks = [first | second for *_, first, second in self._steps]
        sweeps, end = [], len(masks)
        while end:
            begin, inside = end - 1, _ADJACENT | masks[end - 1]
            while begin and (inside | masks[begin - 1]).bit_count() <= _TILE_BITS:
                begin -= 1
                inside |= masks[begin]
            while inside.bit_count() < _TILE_BITS:
                inside |= inside + 1  # The lowest bit that is missing.
            sweeps.append((inside, self._steps[end - 1][1] - 1 & ~inside, begin, end))
            end = begin
        return sweeps[::-1]


def _extend(pool: list[Any], items: Sequence[Any]) -> tuple[int, int]:
    pool.extend(items)
    return len(pool) - len(items), len(pool)
