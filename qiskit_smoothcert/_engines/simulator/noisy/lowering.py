"""Fuses operations into blocks, and writes those and a readout as a program for the kernels.

A qubit is *live* from its first gate with another qubit until its last, and blocks are ordered so
that few are live at a time. Fusing is exact up to the rounding of double precision.
`LoweredNoisyModel.error` must bound the error of what is written here, since votes rest on it.
"""

import math
from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from ...._numbers import Floats
from .. import arrays
from ..angles import Affine, angle_arrays
from ..arrays import NoisyProgram, subset_sums
from ..batches import ROUNDOFF
from ..gates import UnsupportedError
from .channels import Operation, Transfer, ZRotation
from .readout import TRACE, Terms

NEGLIGIBLE = 1e-14
"""Smaller entries of a transfer matrix are rounding errors of a 0."""
MAX_GAIN = 1.25
"""The most by which a block may scale a number, so that rounding errors stay bounded."""

MAX_LIVE_QUBITS = 10  # A group of draws then takes up to 128 MiB.


@dataclass(eq=False)
class Chain:
    """A run of one-qubit operations: fixed matrices, with an ``rz`` between each two."""

    matrices: list[Floats] = field(default_factory=lambda: [np.eye(4)])
    angles: list[Affine] = field(default_factory=list)

    def add(self, operation: Operation) -> None:
        if isinstance(operation, Transfer):
            self.matrices[-1] = operation.matrix @ self.matrices[-1]
        else:
            self.angles.append(operation.angle)
            self.matrices.append(np.eye(4))


@dataclass(eq=False)
class Pair:
    """A chain on each of two qubits, perhaps an ``rzz``, and then a scaled permutation."""

    qubits: tuple[int, ...]
    chains: tuple[Chain, Chain]
    angle: Affine | None
    matrix: Floats


NoisyBlock: TypeAlias = Pair | Transfer


def _fuse(operations: list[Operation]) -> tuple[list[NoisyBlock], dict[int, Chain]]:
    """The blocks on several qubits, and the chain that each qubit ends with."""
    blocks: list[NoisyBlock] = []
    chains: dict[int, Chain] = defaultdict(Chain)

    def add_pair(a: int, b: int, angle: Affine | None, matrix: Floats) -> None:
        last = blocks[-1] if blocks else None
        idle = a not in chains and b not in chains and angle is None
        if (
            idle
            and isinstance(last, Pair)
            and last.qubits == (a, b)
            and np.abs(product := matrix @ last.matrix).max() <= MAX_GAIN
        ):
            last.matrix = product
            return
        before = chains.pop(a, Chain()), chains.pop(b, Chain())
        blocks.append(Pair((a, b), before, angle, matrix))

    for operation in operations:
        qubits = operation.qubits
        if len(qubits) == 1:
            chains[qubits[0]].add(operation)
        elif isinstance(operation, ZRotation):
            add_pair(qubits[0], qubits[1], operation.angle, np.eye(16))
        elif len(qubits) == 2 and (split := _split(operation.matrix)) is not None:
            add_pair(qubits[0], qubits[1], None, split[0])
            for qubit, matrix in zip(qubits, split[1], strict=False):
                chains[qubit].add(Transfer((qubit,), matrix))
        else:
            for qubit in qubits:
                if qubit in chains:
                    add_pair(qubit, next(q for q in qubits if q != qubit), None, np.eye(16))
            blocks.append(operation)
    return blocks, chains


def _split(matrix: Floats) -> tuple[Floats, list[Floats]] | None:
    """A two-qubit matrix as a scaled permutation and then a channel on each qubit, if it is that.

    Clifford gates and Pauli errors are, and so is Aer's error for a device's gate, which
    depolarizes and then relaxes. The channels are what it does to one qubit if the other is mixed.
    """
    if _is_scaled_permutation(matrix):
        return matrix, []
    own = [matrix[:4, :4], matrix[::4, ::4]]
    if np.linalg.cond(both := np.kron(own[1], own[0])) > 10:
        return None
    first = np.linalg.solve(both, matrix)
    return (first, own) if _is_scaled_permutation(first) else None


def _is_scaled_permutation(matrix: Floats) -> bool:
    present = np.abs(matrix) > NEGLIGIBLE
    once = (present.sum(axis=0) == 1).all() and (present.sum(axis=1) == 1).all()
    return bool(once and np.abs(matrix).max() <= MAX_GAIN)


def _schedule(blocks: list[NoisyBlock], live: Collection[int]) -> list[NoisyBlock]:
    """Finish one qubit after another, each time the one that needs the fewest new qubits."""
    # As bit sets: the blocks, and their qubits, on which each qubit's last block depends.
    needs: dict[int, int] = defaultdict(int)
    involves: dict[int, int] = defaultdict(int)
    for index, block in enumerate(blocks):
        earlier, qubits = 1 << index, 0
        for qubit in block.qubits:
            earlier, qubits = earlier | needs[qubit], qubits | involves[qubit] | 1 << qubit
        for qubit in block.qubits:
            needs[qubit], involves[qubit] = earlier, qubits
    order = []
    done = 0
    admitted = sum(1 << qubit for qubit in live)
    while needs:
        costs = {
            q: ((involves[q] & ~admitted).bit_count(), (needs[q] & ~done).bit_count())
            for q in needs
        }
        qubit = min(costs, key=costs.__getitem__)
        due = needs.pop(qubit) & ~done
        order += [blocks[index] for index, bit in enumerate(f"{due:b}"[::-1]) if bit == "1"]
        done, admitted = done | due, admitted | involves[qubit]
    return order


class LoweredNoisyModel(NamedTuple):
    """A program, with its cost and its rounding error."""

    program: NoisyProgram
    live: tuple[int, ...]
    """The qubits that remain at the end, lowest stride first."""
    width: int
    """The most qubits that are live at a time."""
    multiply_adds: int
    error: float
    """A worst-case bound on how far single precision moves a score, or a difference of two.

    Carried back through the later channels, a term is an observable of norm 1 at most. So an error
    in the state moves it by no more than that error's Euclidean length, and the state's own length
    is at most the square root of its dimension. In roundoffs:

    * a pair errs by 30 of that length, and a retirement by 60 of what remains;
    * a sparse matrix errs by one for each entry in a row, times its gain;
    * each link of a chain puts 22 on each of 4 columns of 3 entries, and a term moves by no more
      than the sum of the entries' errors.
    """


def lower(
    operations: list[Operation], terms: Terms, given: Sequence[int] = (), kept: Sequence[int] = ()
) -> LoweredNoisyModel:
    """Lower for a state that starts on the `given` qubits, and ends on the `kept` ones."""
    blocks, chains = _fuse(operations)
    blocks = _schedule(blocks, given)
    last = {qubit: block for block in blocks for qubit in block.qubits}
    writer = _NoisyWriter(given, terms)
    for qubit in sorted({*given, *terms.choices} - {*last, *kept}):
        writer.retire(qubit, chains[qubit])
    for block in blocks:
        writer.add(block)
        for qubit in block.qubits:
            if last[qubit] is block and qubit not in kept:
                writer.retire(qubit, chains[qubit])
    for qubit in kept:
        writer.apply(qubit, chains[qubit])
    return writer.lowered()


class _NoisyWriter:
    def __init__(self, given: Sequence[int], terms: Terms) -> None:
        self._live, self._terms = list(given), terms
        self._branch_of = np.zeros(len(terms.coefficients), np.int64)
        self._branches = 1
        self._steps: list[tuple[int, ...]] = []
        self._chains: list[tuple[int, int, int]] = []
        self._angles: dict[Affine, int] = {}
        self._turns: list[int] = []
        self._numbers: list[float] = []
        self._places: list[int] = []
        self._max_size = self._width = self._multiply_adds = 0
        self._roundoffs = 0.0
        self._account(1, 1)

    @property
    def _size(self) -> int:
        return self._branches << 2 * len(self._live)

    def add(self, block: NoisyBlock) -> None:
        strides = self._strides(block.qubits)
        offsets = subset_sums([stride << bit for stride in strides for bit in range(2)])
        if isinstance(block, Pair):
            targets = np.abs(block.matrix).argmax(axis=0)
            self._step(
                arrays.PAIR,
                block.matrix[targets, range(16)],
                offsets[targets],
                a=strides[0],
                b=strides[1],
                chain_a=self._chain(block.chains[0]),
                chain_b=self._chain(block.chains[1]),
                angle=-1 if block.angle is None else self._angle(block.angle),
            )
            self._account(7, 30)
            return
        present = np.abs(block.matrix) > NEGLIGIBLE
        entries = np.argwhere(present)
        places = [*offsets, *entries.ravel()]
        fields = {"count": len(entries), "a": 3 * sum(strides), "b": len(offsets)}
        self._step(arrays.SPARSE, block.matrix[present], places, **fields)
        gain = np.linalg.norm(np.abs(block.matrix), 2)
        self._account(4 + 3 * len(entries) // len(offsets), gain * (1 + present.sum(1).max()))

    def apply(self, qubit: int, chain: Chain) -> None:
        """A chain without angles."""
        (matrix,) = chain.matrices
        self.add(Transfer((qubit,), matrix))

    def retire(self, qubit: int, chain: Chain) -> None:
        (stride,) = self._strides([qubit])
        choices = self._terms.choices.get(qubit, 0)
        weights = self._terms.weights.get(qubit, TRACE[None])
        keys = self._branch_of * len(weights) + choices
        branches, self._branch_of = np.unique(keys, return_inverse=True)
        parents, rows = np.divmod(branches if branches.size else [0], len(weights))
        self._step(
            arrays.RETIRE,
            weights[rows].ravel(),
            parents,
            count=len(parents),
            a=stride,
            b=4 ** len(self._live),
            chain_a=self._chain(chain),
        )
        self._live.remove(qubit)
        self._branches = len(parents)
        self._account(8, 60)

    def _strides(self, qubits: Sequence[int]) -> list[int]:
        """The qubits' strides, after admitting those that are new."""
        for qubit in qubits:
            if qubit not in self._live:
                self._step(arrays.ADMIT, [], [])
                self._live.insert(0, qubit)
                self._account(2, 0)
        return [4 ** self._live.index(qubit) for qubit in qubits]

    def _step(self, kind: int, numbers: Any, places: Any, **fields: int) -> None:
        fields.update(kind=kind, size=self._size)
        fields.update(numbers=len(self._numbers), places=len(self._places))
        self._steps.append(tuple(fields.get(name, 0) for name in arrays.NOISY_STEP.names or ()))
        self._numbers.extend(numbers)
        self._places.extend(places)

    def _chain(self, chain: Chain) -> int:
        begin = len(self._turns)
        self._turns += map(self._angle, chain.angles)
        self._chains.append((begin, len(self._turns), len(self._numbers)))
        self._numbers += np.array(chain.matrices)[:, 1:].ravel().tolist()
        self._multiply_adds += 24 + 120 * len(chain.angles)
        self._roundoffs += 22 * 4 * math.sqrt(3) * len(chain.matrices)
        return len(self._chains) - 1

    def _angle(self, angle: Affine) -> int:
        return self._angles.setdefault(angle, len(self._angles))

    def _account(self, multiply_adds: int, roundoffs: float) -> None:
        """Count a step's work on each number of the state, and refuse a state that is too large."""
        if self._size > 4**MAX_LIVE_QUBITS:
            raise UnsupportedError(f"more than {MAX_LIVE_QUBITS} qubits are live at a time")
        self._max_size = max(self._max_size, self._size)
        self._width = max(self._width, len(self._live))
        self._multiply_adds += multiply_adds * self._size
        self._roundoffs += roundoffs * math.sqrt(2) ** len(self._live)

    def lowered(self) -> LoweredNoisyModel:
        coefficients: Floats = self._terms.coefficients
        rows, labels = np.nonzero(coefficients)
        entries = np.empty(len(rows), arrays.ENTRY)
        entries["term"], entries["label"] = self._branch_of[rows], labels
        entries["coefficient"] = coefficients[rows, labels]
        angles, terms = angle_arrays(self._angles)
        program = NoisyProgram(
            angles=angles,
            terms=terms,
            chains=np.array(self._chains, arrays.CHAIN),
            turns=np.array(self._turns, np.int64),
            steps=np.array(self._steps, arrays.NOISY_STEP),
            numbers=np.array(self._numbers, float),
            places=np.array(self._places, np.int64),
            entries=entries,
            constants=self._terms.constants,
            size=max(2, self._max_size),
        )
        error = math.expm1(ROUNDOFF * MAX_GAIN * self._roundoffs)
        error *= 2 * float(np.abs(coefficients).sum(axis=0).max(initial=0))
        work = self._multiply_adds + 6 * len(entries)
        return LoweredNoisyModel(program, tuple(self._live), self._width, work, error)
