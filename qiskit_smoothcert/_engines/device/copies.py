"""Runs copies of a circuit side by side: chooses their qubits, and deals draws to them.

A *layout* lists one copy's physical qubits. No two layouts share a qubit and no coupler joins two,
since certificates assume that no copy feels what another one runs. Copies differ in their noise, so
each draw picks its copy at random: only then are an input's votes identically distributed.
"""

import math
from bisect import bisect_right
from collections.abc import Iterator, Sequence
from itertools import islice

import numpy as np
from scipy.special import bdtrc

from ..._numbers import Ints
from ..base import Batch, Copies
from .compiling import CompiledModel, Layout
from .layouts import LayoutSearch
from .placement import best_layout, is_laid_out, moved
from .target import Device

_WORST_AUTO_COPY = 3.0
"""``"auto"`` takes no copy that expects more than this many times the errors of the best one."""
_NEGLIGIBLE_ERRORS = 0.05


def placed(copies: Copies, compiled: CompiledModel, device: Device) -> Copies:
    """The copies with their layouts on this device. Those that they have there are kept."""
    is_dynamic = any(b.circuit.has_control_flow_op() for b in compiled.circuits(None).bindables)
    if is_dynamic and copies.asked != 1:
        raise ValueError(
            "copies of a circuit with control flow would wait for each other's measurements, and "
            "so would not be independent; pass copies=1"
        )
    if copies.device == device.name:
        # A paid run must still reach its finished jobs, so there only a new job is refused.
        if problem := _problem(copies.layouts, compiled, device, stale=compiled.adapter.remote):
            raise ValueError(
                f"the classifier's layouts on {device.name} no longer fit: {problem}; choose new "
                f"ones with with_options(sampler=..., copies={copies.asked!r}) on a classifier "
                "without a sampler, and certify again"
            )
        return copies
    found = _best_first(compiled, device)
    if copies.asked == 1:
        model = compiled.model
        # An input state may need qubits that the circuit leaves idle, and so does not take along.
        inputs = () if model.features else {compiled.base.starts[q] for q in model.input_qubits}
        may_move = not is_dynamic and set(compiled.layout).issuperset(inputs)
        if not may_move or copies.stays or is_laid_out(model, device):
            found = iter(())
        chosen = [layout for layout, _ in islice(found, 1)]
    elif isinstance(copies.asked, int):
        chosen = [layout for layout, _ in islice(found, copies.asked)]
        if len(chosen) < copies.asked:
            raise ValueError(
                f"copies={copies.asked} does not fit on {device.name}, which has room for "
                f"{max(1, len(chosen))} with an idle qubit between them; pass that many at most, "
                'or copies="auto"'
            )
    else:
        chosen, most = [], math.inf
        for layout, errors in found:
            if errors > (most := min(most, _WORST_AUTO_COPY * errors + _NEGLIGIBLE_ERRORS)):
                break
            chosen.append(layout)
    if not chosen and _problem([compiled.layout], compiled, device):
        return copies._replace(device=None, layouts=())  # Nothing better fits, so nothing is kept.
    return copies._replace(device=device.name, layouts=tuple(chosen) or (compiled.layout,))


def _best_first(compiled: CompiledModel, device: Device) -> Iterator[tuple[Layout, float]]:
    """Layouts with their expected number of errors, each the best among the qubits left over."""
    own, circuits = compiled.layout, [b.circuit for b in compiled.circuits(None).bindables]
    circuit = max(circuits, key=len)
    free = set(range(device.target.num_qubits))
    search = LayoutSearch(compiled, device) if compiled.model.error_model.calibrated else None
    while True:
        if search is None or (layout := search.best(free)) is None:
            if (places := best_layout(circuit, set(own), device.part(free))) is None:
                return
            layout = tuple(places[qubit] for qubit in own)
        places = dict(zip(own, layout, strict=True))
        if not free.issuperset(layout) or _problem([layout], compiled, device):
            return
        fidelity = device.fidelity(moved(circuit, places, device.target.num_qubits))
        if fidelity <= 0:
            return
        yield layout, -math.log(fidelity)
        free -= _with_neighbours(layout, device)


def _problem(
    layouts: Sequence[Layout], compiled: CompiledModel, device: Device, *, stale: bool = False
) -> str | None:
    """Why the layouts do not fit the device. Unless `stale`, all benchmarks must be current."""
    own, taken, width = compiled.layout, set[int](), device.target.num_qubits
    for layout in layouts:
        if len(set(layout) & set(range(width))) != len(own) or len(layout) != len(own):
            return f"the circuit needs {len(own)} of {width} qubits, but one has {list(layout)}"
        if not taken.isdisjoint(layout):
            return f"{list(layout)} touches another copy"
        taken |= _with_neighbours(layout, device)
        for bindable in compiled.circuits(None).bindables:
            circuit = moved(bindable.circuit, dict(zip(own, layout, strict=True)), width)
            if violation := device.violation(circuit):
                return violation
            if not stale and (gate := device.stale_gate(circuit)):
                return gate
    return None


def _with_neighbours(layout: Layout, device: Device) -> set[int]:
    """A coupler counts even if it is broken, and where all qubits meet, all are neighbours."""
    if device.target.qargs is None or device.target.build_coupling_map() is None:
        return set(range(device.target.num_qubits))
    own = set(layout)
    return own.union(*(qubits for qubits in device.couplers if not own.isdisjoint(qubits)))


_CHANCE_OF_TOO_MANY_ROWS = 1e-9


def copy_of_each_draw(batch: Batch, copies: int) -> Ints:
    """Independent and uniform. It depends on the batch's seed alone, and so not on any angle."""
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

    That of rustworkx takes a minute for 20,000 inputs.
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
