"""Writes operations and a readout as the program that the noisy kernels run.

A qubit is *live* from its first gate with another qubit until its last. `Lowered.error` must bound
the rounding error of what is written here, since votes rest on it.
"""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from ...._numbers import Floats
from ..statevector.angles import Affine
from ..statevector.arrays import ANGLE, TERM
from ..statevector.light_cone import UnsupportedError, subset_sums
from . import arrays
from .arrays import Program
from .fusion import MOST_GAIN, NEGLIGIBLE, Block, Chain, Pair, fused, scheduled
from .operations import Fixed, Operation
from .readout import TRACE, Terms

MAX_LIVE_QUBITS = 10

_ROUNDOFF = 2.0**-24


class Lowered(NamedTuple):
    """A program, with its cost and its rounding error."""

    program: Program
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
) -> Lowered:
    """Lower for a state that starts on the `given` qubits, and ends on the `kept` ones."""
    blocks, chains = fused(operations)
    blocks = scheduled(blocks, given)
    last = {qubit: block for block in blocks for qubit in block.qubits}
    writer = _Writer(given, terms)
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


class _Writer:
    def __init__(self, given: Sequence[int], terms: Terms) -> None:
        self._live, self._terms = list(given), terms
        self._branch_of, self._branches = np.zeros(len(terms.coefficients), np.int64), 1
        self._steps: list[tuple[int, ...]] = []
        self._chains: list[tuple[int, int, int]] = []
        self._angles: dict[Affine, int] = {}
        self._turns: list[int] = []
        self._numbers: list[float] = []
        self._places: list[int] = []
        self._most = self._width = self._multiply_adds = 0
        self._roundoffs = 0.0
        self._account(1, 1)

    @property
    def _size(self) -> int:
        return self._branches << 2 * len(self._live)

    def add(self, block: Block) -> None:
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
        self.add(Fixed((qubit,), matrix))

    def retire(self, qubit: int, chain: Chain) -> None:
        (stride,), choices = self._strides([qubit]), self._terms.choices.get(qubit, 0)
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
        self._steps.append(tuple(fields.get(name, 0) for name in arrays.STEP.names or ()))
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
        self._most, self._width = max(self._most, self._size), max(self._width, len(self._live))
        self._multiply_adds += multiply_adds * self._size
        self._roundoffs += roundoffs * math.sqrt(2) ** len(self._live)

    def lowered(self) -> Lowered:
        coefficients: Floats = self._terms.coefficients
        rows, labels = np.nonzero(coefficients)
        entries = np.empty(len(rows), arrays.ENTRY)
        entries["term"], entries["label"] = self._branch_of[rows], labels
        entries["coefficient"] = coefficients[rows, labels]
        angles, terms = [], list[tuple[int, float]]()
        for angle in self._angles:
            angles.append((angle.constant, len(terms), len(terms) + len(angle.terms)))
            terms += angle.terms
        program = Program(
            angles=np.array(angles, ANGLE),
            terms=np.array(terms, TERM),
            chains=np.array(self._chains, arrays.CHAIN),
            turns=np.array(self._turns, np.int64),
            steps=np.array(self._steps, arrays.STEP),
            numbers=np.array(self._numbers, float),
            places=np.array(self._places, np.int64),
            entries=entries,
            constants=self._terms.constants,
            size=max(2, self._most),
        )
        error = math.expm1(_ROUNDOFF * MOST_GAIN * self._roundoffs)
        error *= 2 * float(np.abs(coefficients).sum(axis=0).max(initial=0))
        work = self._multiply_adds + 6 * len(entries)
        return Lowered(program, tuple(self._live), self._width, work, error)
