"""Deals a batch's draws to copies of the circuit, and to the rows in which a device runs them.

`packing` calls it for a device, and `split` for a simulation of one. Copies differ in their noise,
so each draw picks its copy at random: only then are an input's votes identically distributed.
The deal must never change, because a resumed run repeats it to read a job that it sent earlier.
"""

from bisect import bisect_right

import numpy as np
from scipy.special import bdtrc

from ..._arrays import Ints
from ..base import Batch

_CHANCE_OF_TOO_MANY_ROWS = 1e-9


def copy_of_each_draw(batch: Batch, copies: int) -> Ints:
    """Independent and uniform. It depends on the batch's seed alone, and so not on any angle."""
    # Raw numbers, since NumPy promises to keep only those the same in every release.
    raw = np.random.PCG64([batch.seed, 1]).random_raw(int(batch.repeats.sum()))
    return (raw % np.uint64(copies)).astype(np.int64)


def count_rows(batch: Batch, copies: int) -> int:
    """The rows of `deal`, which are the fewest possible."""
    if copies == 1:
        return int(batch.repeats.sum())
    fullest = np.bincount(copy_of_each_draw(batch, copies)).max()
    return int(max(fullest, batch.repeats.max() if batch.apart else 0))


def deal(batch: Batch, copies: int) -> tuple[Ints, Ints]:
    """Each draw's row and copy. If the batch asks for it, no input has two draws in a row."""
    copy = copy_of_each_draw(batch, copies)
    row = np.empty_like(copy)
    if not batch.apart:
        for number in range(copies):
            row[copy == number] = np.arange(np.count_nonzero(copy == number))
        return row, copy
    inputs = np.repeat(np.arange(len(batch.repeats)), batch.repeats)
    grid = _colour_edges(inputs, copy, count_rows(batch, copies), copies)
    rows, columns = np.nonzero(grid >= 0)
    row[np.lexsort((copy, inputs))] = rows[np.lexsort((columns, grid[rows, columns]))]
    return row, copy


def _colour_edges(inputs: Ints, copy: Ints, num_rows: int, copies: int) -> Ints:
    """The input in each row and copy, or -1; by Kőnig's colouring of a bipartite graph's edges.

    A library's colouring could differ in its next release, and give one input another's bits.
    """
    grid = [[-1] * copies for _ in range(num_rows)]
    maybe_free = [list(range(num_rows)) for _ in range(copies)]
    for draw, (owner, wanted) in enumerate(zip(inputs.tolist(), copy.tolist(), strict=True)):
        row = grid[draw % num_rows]
        if row[wanted] >= 0:
            while grid[spare := maybe_free[wanted].pop()][wanted] >= 0:
                continue
            # The occupant moves to a spare row, and changes places with its own draw there.
            other, column = grid[spare], wanted
            while column >= 0:
                if (occupant := row[column]) < 0:
                    maybe_free[column].append(spare)
                clash = other.index(occupant) if occupant >= 0 and occupant in other else -1
                row[column], other[column], column = other[column], occupant, clash
        row[wanted] = owner
    return np.array(grid)


def most_draws(rows: int, copies: int) -> int:
    """How many draws fit in so many rows, although chance gives some copies more than others."""
    return bisect_right(
        range(1, rows * copies + 1),
        _CHANCE_OF_TOO_MANY_ROWS,
        key=lambda draws: copies * bdtrc(rows, draws, 1 / copies) if draws > rows else 0.0,
    )
