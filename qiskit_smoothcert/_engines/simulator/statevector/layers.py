"""Schedules a frame's rotations in layers of three, and the layers in sweeps over tiles.

`lowering` calls it for wide states. Indices are vectors of bits that add by exclusive or. A tile
is a translate of a subspace, so a rotation stays within tiles if that subspace holds its flip.
"""

import random
from collections import deque
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import numpy as np

from ...._numbers import Ints
from . import arrays
from .angles import Affine
from .arrays import LAYER_QUBITS, Sweeps
from .frame import Axes, Rotation, parity

_TILE_BITS = 12
_ADJACENT_BITS = 2
"""So many low bits are in every tile, so that it reads whole runs of memory."""
_LOOKAHEAD = 64
"""A search for rotations that can go next ends when it has passed over so many."""


class Layout(NamedTuple):
    """A schedule, and the order in memory that it chose for the amplitudes."""

    sweeps: Sweeps
    angles: list[Affine]
    frame: dict[int, Axes]
    """Where each qubit ends, by places in memory."""
    last_visits: Ints
    """The places that the last sweep finishes, a row for each tile."""


class _Span:
    """The subspace that some vectors generate, as a basis in reduced echelon form."""

    def __init__(self, vectors: Iterable[int] = ()) -> None:
        self.basis: list[int] = []
        self.extend(vectors)

    def reduced(self, vector: int) -> int:
        """0 for a vector of the subspace."""
        for known in self.basis:
            vector = min(vector, vector ^ known)
        return vector

    def extend(self, vectors: Iterable[int], most: int = 64) -> list[int]:
        """Take in vectors up to `most` dimensions. Returns those that added one."""
        new = []
        for vector in vectors:
            if len(self.basis) < most and (rest := self.reduced(vector)):
                self.basis = sorted([rest, *(min(known, known ^ rest) for known in self.basis)])
                new.append(vector)
        return new


def combinations(vectors: Iterable[int]) -> Ints:
    """Entry i is the exclusive or of the vectors that the bits of i pick."""
    sums = np.zeros(1, dtype=np.int64)
    for vector in vectors:
        sums = np.concatenate([sums, sums ^ vector])
    return sums


def laid_out(rotations: list[Rotation], frame: dict[int, Axes]) -> Layout:
    """Schedule at least one rotation on a state of at least `LAYER_QUBITS` qubits."""
    bits = [1 << shift for shift in range(len(frame))]
    tile_bits = min(_TILE_BITS, len(bits))
    basis = _memory_basis(_take_sweep(deque(rotations), _Span(), tile_bits), bits)
    sources = combinations(basis)
    places = np.empty_like(sources)
    places[sources] = np.arange(len(sources))

    def moved(axes: Axes) -> Axes:
        sign = sum(bit * parity(axes.sign & own) for bit, own in zip(bits, basis, strict=True))
        return Axes(int(places[axes.flip]), sign)

    waiting = deque(rotation._replace(axes=moved(rotation.axes)) for rotation in rotations)
    writer = _SweepWriter()
    tile = _Span(bits[:tile_bits])  # The first sweep's tiles are whole runs of memory.
    while waiting:
        chosen = _take_sweep(waiting, tile, tile_bits)
        tile.extend(bits, tile_bits)
        inside = tile.basis
        corners = combinations(_Span(inside).extend(bits))
        writer.add(chosen, inside, corners)
        tile = _Span(bits[:_ADJACENT_BITS])
    return Layout(
        writer.sweeps(sources),
        writer.angles,
        {qubit: moved(axes) for qubit, axes in frame.items()},
        corners[:, None] ^ combinations(inside),
    )


def _memory_basis(first_sweep: list[Rotation], bits: list[int]) -> list[int]:
    """For each bit of a place in memory, the index of the starting state that it stands for.

    The first sweep's flips come first. Each vector is then mixed with earlier ones, or amplitudes
    that are used together would lie powers of two apart and compete for the same sets of a cache.
    """
    basis = _Span().extend([*(rotation.axes.flip for rotation in first_sweep), *bits])
    coins = random.Random(0)
    for later in range(len(basis)):
        for earlier in range(_ADJACENT_BITS, later):
            basis[later] ^= basis[earlier] * (coins.random() < 0.5)
    return basis


def _take(
    waiting: deque[Rotation], wanted: Callable[[Rotation, list[Rotation]], bool]
) -> tuple[list[Rotation], list[Rotation]]:
    """Remove the rotations that can go next and are `wanted`, given those taken before.

    Returns them, and those that could have gone next too.
    """
    taken: list[Rotation] = []
    passed: list[Rotation] = []
    declined = []
    while waiting and len(passed) < _LOOKAHEAD:
        rotation = waiting.popleft()
        if _commutes(rotation, passed):
            if wanted(rotation, taken):
                taken.append(rotation)
                continue
            declined.append(rotation)
        passed.append(rotation)
    waiting.extendleft(reversed(passed))
    return taken, declined


def _commutes(rotation: Rotation, others: list[Rotation]) -> bool:
    return all(rotation.axes.is_apart_from(other.axes) for other in others)


def _take_sweep(waiting: deque[Rotation], tile: _Span, tile_bits: int) -> list[Rotation]:
    """Remove rotations that can go next within one tile, which grows to hold them.

    It grows for the deepest rotation first, since following a few qubits far takes fewer sweeps.
    """
    sweep = []
    while True:
        taken, declined = _take(waiting, lambda rotation, _: not tile.reduced(rotation.axes.flip))
        sweep += taken
        deepest = max(declined, key=lambda rotation: rotation.depth, default=None)
        if deepest is None or not tile.extend([deepest.axes.flip], tile_bits):
            return sorted(sweep, key=lambda rotation: rotation.position)


def _fits_layer(rotation: Rotation, layer: list[Rotation]) -> bool:
    return len(layer) < LAYER_QUBITS and _commutes(rotation, layer)


class _SweepWriter:
    """Collects sweeps. `inside` spans the first tile, and `corners` has a place in each tile."""

    def __init__(self) -> None:
        self.angles: list[Affine] = []
        self._sweeps: list[tuple[int, int]] = []
        self._layers: list[tuple[Any, ...]] = []
        self._turned: list[int] = []
        self._tiles: list[Ints] = []
        self._groups: list[Ints] = []

    def add(self, rotations: list[Rotation], inside: list[int], corners: Ints) -> None:
        begin, waiting = len(self._layers), deque(rotations)
        while waiting:
            self._add_layer(_take(waiting, _fits_layer)[0], inside)
        self._sweeps.append((begin, len(self._layers)))
        self._tiles.append(corners)

    def _add_layer(self, layer: list[Rotation], inside: list[int]) -> None:
        for flip, sign in (rotation.axes for rotation in layer):
            inside = [vector ^ flip * parity(vector & sign) for vector in inside]
        # These leave the layer's qubits alone, so any of them will do for an identity.
        free, missing = _Span(inside).basis, LAYER_QUBITS - len(layer)
        layer = layer + [Rotation(Axes(flip, 0), Affine(0.0), []) for flip in free[:missing]]
        self._groups.append(combinations(free[missing:]).astype(np.int32))
        begin = len(self.angles)
        turns = [*enumerate(rotation.angle for rotation in layer)]
        turns += [(qubit, phase) for qubit, r in enumerate(layer) for phase in r.phases]
        self._turned += [qubit for qubit, _ in turns]
        self.angles += [angle for _, angle in turns]
        flips, signs = zip(*(rotation.axes for rotation in layer), strict=True)
        self._layers.append((flips, signs, begin, len(self.angles)))

    def sweeps(self, sources: Ints) -> Sweeps:
        """The sweeps, as yet without a readout."""
        return Sweeps(
            sweeps=np.array(self._sweeps, arrays.SWEEP),
            tiles=np.array(self._tiles),
            layers=np.array(self._layers, arrays.LAYER),
            groups=np.array(self._groups),
            turned=np.array(self._turned, np.int64),
            sources=sources.astype(np.int32),
            sums_before=np.zeros(len(self._tiles[0]) + 1, np.int64),
        )
