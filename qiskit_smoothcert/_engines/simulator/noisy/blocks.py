"""Fuses operations into blocks, and orders the blocks so that few qubits are live at a time.

A qubit is *live* from its first gate with another qubit until its last. Live qubits count together
only once gates have joined them. Fusing is exact up to the rounding of double precision.
"""

from collections import defaultdict
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple, TypeAlias

import numpy as np

from ...._numbers import Floats, Ints
from ..angles import Affine
from .channels import Operation, Transfer, ZRotation, keep_reaching

MAX_LIVE_QUBITS = 10  # A group of draws then takes up to 192 MiB.
_ALWAYS_ONE_PASS = 5  # With so few live qubits, the terms' own light cones would save little.

NEGLIGIBLE = 1e-14
"""Smaller entries of a transfer matrix are rounding errors of a 0."""
MAX_GAIN = 1.25
"""The most by which a block may scale a number, so that rounding errors stay bounded."""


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


def fuse(operations: list[Operation]) -> tuple[list[NoisyBlock], dict[int, Chain]]:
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


def _count_live(blocks: list[NoisyBlock], given: Collection[int]) -> Iterator[int]:
    """For each block, the live qubits in the state that it acts on."""
    last = {qubit: block for block in blocks for qubit in block.qubits}
    company = dict.fromkeys(given, last.keys() & given)
    for block in blocks:
        joined = set[int]().union(*(company.get(qubit, {qubit}) for qubit in block.qubits))
        yield len(joined)
        joined -= {qubit for qubit in block.qubits if last[qubit] is block}
        company.update(dict.fromkeys(joined, joined))


class Pass(NamedTuple):
    """One run through the blocks that can reach some of a readout's terms."""

    terms: Ints
    blocks: list[NoisyBlock]
    width: int
    """The most live qubits in one state."""
    work: int


def plan_passes(
    blocks: list[NoisyBlock], choices: dict[int, Ints], count: int, given: Collection[int]
) -> list[Pass]:
    """One pass for all `count` terms, or one for each group of them where that is less work.

    A term reads the qubits for which its entry in `choices` is not 0.
    """

    def cone(terms: Ints) -> tuple[list[NoisyBlock], set[int]]:
        return keep_reaching(blocks, [qubit for qubit in choices if choices[qubit][terms].any()])

    def passes(terms: Ints) -> list[Pass]:
        reaching, qubits = cone(terms)
        ordered = _schedule(reaching, given)
        widths = list(_count_live(ordered, given))
        whole = Pass(terms, ordered, max([*widths, len(given)]), sum(4**each for each in widths))
        if given or len(terms) < 2 or whole.width <= _ALWAYS_ONE_PASS:
            return [whole]
        halves, found = np.array_split(terms, 2), []
        if any(cone(half)[1] == qubits for half in halves):
            return [whole]
        for half in halves:
            found += passes(half)
            if max(each.width for each in found) > MAX_LIVE_QUBITS:
                return [whole]
        is_less = sum(each.work for each in found) < whole.work
        return found if is_less or whole.width > MAX_LIVE_QUBITS else [whole]

    lowest = np.zeros(count, np.int64)
    for qubit in sorted(choices, reverse=True):
        lowest[choices[qubit] > 0] = qubit
    return passes(np.argsort(lowest, kind="stable"))
