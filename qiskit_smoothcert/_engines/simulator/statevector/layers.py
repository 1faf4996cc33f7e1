"""A circuit of ``cx``, ``swap`` and one-qubit gates as layers of one-qubit rotations.

Those two gates only permute amplitudes, and do so linearly in the bits of the index. So the
amplitudes can stay where they are, while a *frame* records what each qubit has become.

The rotations go in layers of three, and the layers in sweeps over tiles. Indices are vectors of
bits that add by exclusive or. A tile is a translate of a subspace, so a rotation stays within tiles
if that subspace holds its flip.
"""

import math
import random
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np
from qiskit.synthesis import OneQubitEulerDecomposer

from ...._numbers import Ints
from .. import arrays
from ..angles import Affine
from ..arrays import LAYER_QUBITS, Sweeps
from ..gates import GENERATORS, Factor

_NEGLIGIBLE = 1e-14  # A smaller angle or entry is the rounding error of a 0.

# Each as the (control, target) pairs of the cx gates that it consists of.
_PERMUTATIONS = [
    (np.eye(4)[[0, 3, 2, 1]], [(0, 1)]),
    (np.eye(4)[[0, 1, 3, 2]], [(1, 0)]),
    (np.eye(4)[[0, 2, 1, 3]], [(0, 1), (1, 0), (0, 1)]),
]

_TILE_BITS = 12
"""A tile of so many bits fits in a second-level cache."""
_ADJACENT_BITS = 2
"""So many low bits are in every tile, so that it reads whole runs of memory."""
_LOOKAHEAD = 64
"""A search for rotations that can go next ends when it has passed over so many."""


class Axes(NamedTuple):
    """A qubit in the frame."""

    flip: int
    """Its X gate flips these bits of an index."""
    sign: int
    """Its value is the parity of these bits."""

    def is_apart_from(self, other: "Axes") -> bool:
        """Whether all gates on the one qubit commute with all gates on the other."""
        return not (parity(self.flip & other.sign) or parity(self.sign & other.flip))


class FrameRotation(NamedTuple):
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
) -> tuple[list[FrameRotation], dict[int, Axes]] | None:
    """The rotations, and where each qubit ends; None if another kind of gate is among the factors.

    A qubit's rotations are listed when its next two-qubit gate needs them, so that neighbours in
    the list are neighbours in the circuit.
    """
    frame = {qubit: Axes(bit, bit) for qubit, bit in bit_of.items()}
    waiting: dict[int, list[FrameRotation]] = {qubit: [] for qubit in bit_of}
    depths = dict.fromkeys(bit_of, 0)
    rotations: list[FrameRotation] = []
    for factor in factors:
        if _is_one_qubit_unitary(factor):
            (qubit,) = factor.qubits
            for axis, angle in _about_y_and_z(factor):
                if axis == "y" or not waiting[qubit]:
                    about_y = angle if axis == "y" else Affine(0.0)
                    waiting[qubit].append(FrameRotation(frame[qubit], about_y, [], depths[qubit]))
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


class LayerSchedule(NamedTuple):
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

    def reduce(self, vector: int) -> int:
        """0 for a vector of the subspace."""
        for known in self.basis:
            vector = min(vector, vector ^ known)
        return vector

    def extend(self, vectors: Iterable[int], max_size: int = 64) -> list[int]:
        """Take in vectors up to `max_size` dimensions. Returns those that added one."""
        new = []
        for vector in vectors:
            if len(self.basis) < max_size and (rest := self.reduce(vector)):
                self.basis = sorted([rest, *(min(known, known ^ rest) for known in self.basis)])
                new.append(vector)
        return new


def combinations(vectors: Iterable[int]) -> Ints:
    """Entry i is the exclusive or of the vectors that the bits of i pick."""
    sums = np.zeros(1, dtype=np.int64)
    for vector in vectors:
        sums = np.concatenate([sums, sums ^ vector])
    return sums


def schedule_layers(rotations: list[FrameRotation], frame: dict[int, Axes]) -> LayerSchedule:
    """Schedule at least one rotation on a state of at least `LAYER_QUBITS` qubits."""
    bits = [1 << shift for shift in range(len(frame))]
    tile_bits = min(_TILE_BITS, len(bits))
    basis = _memory_basis(_take_sweep(deque(rotations), _Span(), tile_bits), bits)
    sources = combinations(basis)
    places = np.empty_like(sources)
    places[sources] = np.arange(len(sources))

    def in_memory(axes: Axes) -> Axes:
        sign = sum(bit * parity(axes.sign & own) for bit, own in zip(bits, basis, strict=True))
        return Axes(int(places[axes.flip]), sign)

    waiting = deque(rotation._replace(axes=in_memory(rotation.axes)) for rotation in rotations)
    writer = _SweepWriter()
    tile = _Span(bits[:tile_bits])  # The first sweep's tiles are whole runs of memory.
    while waiting:
        chosen = _take_sweep(waiting, tile, tile_bits)
        tile.extend(bits, tile_bits)
        inside = tile.basis
        corners = combinations(_Span(inside).extend(bits))
        writer.add(chosen, inside, corners)
        tile = _Span(bits[:_ADJACENT_BITS])
    return LayerSchedule(
        writer.sweeps(sources),
        writer.angles,
        {qubit: in_memory(axes) for qubit, axes in frame.items()},
        corners[:, None] ^ combinations(inside),
    )


def _memory_basis(first_sweep: list[FrameRotation], bits: list[int]) -> list[int]:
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
    waiting: deque[FrameRotation], wanted: Callable[[FrameRotation, list[FrameRotation]], bool]
) -> tuple[list[FrameRotation], list[FrameRotation]]:
    """Remove the rotations that can go next and are `wanted`, given those taken before.

    Returns them, and those that could have gone next too.
    """
    taken: list[FrameRotation] = []
    passed: list[FrameRotation] = []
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


def _commutes(rotation: FrameRotation, others: list[FrameRotation]) -> bool:
    return all(rotation.axes.is_apart_from(other.axes) for other in others)


def _take_sweep(waiting: deque[FrameRotation], tile: _Span, tile_bits: int) -> list[FrameRotation]:
    """Remove rotations that can go next within one tile, which grows to hold them.

    It grows for the deepest rotation first, since following a few qubits far takes fewer sweeps.
    """
    sweep = []
    while True:
        taken, declined = _take(waiting, lambda rotation, _: not tile.reduce(rotation.axes.flip))
        sweep += taken
        deepest = max(declined, key=lambda rotation: rotation.depth, default=None)
        if deepest is None or not tile.extend([deepest.axes.flip], tile_bits):
            return sorted(sweep, key=lambda rotation: rotation.position)


def _fits_layer(rotation: FrameRotation, layer: list[FrameRotation]) -> bool:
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

    def add(self, rotations: list[FrameRotation], inside: list[int], corners: Ints) -> None:
        begin, waiting = len(self._layers), deque(rotations)
        while waiting:
            self._add_layer(_take(waiting, _fits_layer)[0], inside)
        self._sweeps.append((begin, len(self._layers)))
        self._tiles.append(corners)

    def _add_layer(self, layer: list[FrameRotation], inside: list[int]) -> None:
        for flip, sign in (rotation.axes for rotation in layer):
            inside = [vector ^ flip * parity(vector & sign) for vector in inside]
        # These leave the layer's qubits alone, so any of them will do for an identity.
        free, missing = _Span(inside).basis, LAYER_QUBITS - len(layer)
        layer = layer + [FrameRotation(Axes(flip, 0), Affine(0.0), []) for flip in free[:missing]]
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
