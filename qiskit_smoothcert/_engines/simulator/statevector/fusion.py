"""Fuses factors into blocks, and orders the blocks so that the state stays small for long."""

from collections import defaultdict, deque
from typing import NamedTuple

from .gates import Factor

_CHEAP_WIDTH = 6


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


def fused(factors: list[Factor]) -> list[Block]:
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


def scheduled(blocks: list[Block], live: set[int]) -> list[Block]:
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
