"""Lowers a model's gates and readout to the arrays that the kernels run, for one kind of batch.

The engine calls `lower` once for each kind. `LoweredModel.state_error` must bound the rounding
error of what is written here, since votes and bands rest on it.
"""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from ...._model.model import Model
from ...._model.readout import NO_CLASS, ObservableReadout
from ...._numbers import Amplitudes, Floats, Ints
from .. import arrays
from ..angles import Affine, AngleTable, angle_arrays
from ..arrays import NO_READOUT, LoweredReadout, StateProgram, Sweeps, extend, subset_sums
from ..batches import ROUNDOFF, double_rounding
from ..gates import Factor, ReachingGates, factors_of
from .blocks import Block, BlockMatrix, block_matrix, fuse, schedule_blocks, split_before_noise
from .layers import Axes, combinations, in_frame, schedule_layers
from .operators import Observables

_TILE_BITS = 12
"""A tile of so many bits takes 512 KiB with the widest vectors, which second-level caches hold."""
_ADJACENT = 0b111
"""The bits that every tile has, so that it reads whole runs of memory."""

_MIN_QUBITS_IN_LAYERS = 10
"""Narrower states save too little time by layers to pay for compiling a second set of kernels."""
_MAX_SHARE = 0.75
"""Layers are used if they need less than this share of the blocks' multiply-adds."""
_REAL_LAYER = 8
"""A layer's multiply-adds for each amplitude."""
_COMPLEX_LAYER = 10
"""The same, if it has phases."""

_STRETCH = 256
"""So many adjacent amplitudes are read for all classes before the next, to read memory once."""


@dataclass(frozen=True, eq=False)
class LoweredModel:
    """A model as the kernels run it, with its cost and its rounding error."""

    prefix: StateProgram | None
    """What runs once for each input, in double precision."""
    program: StateProgram
    """What runs for each draw."""
    readout: LoweredReadout
    sweeps: Sweeps | None = None
    """If given, these take the place of the program's steps."""
    in_layers: "LoweredModel | None" = None
    """The same model with `sweeps`, where that is faster. It gives no slopes."""

    @property
    def fastest(self) -> "LoweredModel":
        return self.in_layers or self

    @cached_property
    def multiply_adds(self) -> int:
        """The real multiply-adds that one draw spends on its state, readout included."""
        each = 4 * len(self.readout.operators) + 2 * int(self.readout.operators["bundles"].sum())
        total = 2 * len(self.readout.outcomes) + each * self.program.size
        if self.sweeps is None:
            return total + multiply_adds(self.program)
        layers = self.sweeps.layers
        has_phases = layers["end"] - layers["begin"] > arrays.LAYER_QUBITS
        return (
            total + int(np.where(has_phases, _COMPLEX_LAYER, _REAL_LAYER).sum()) * self.program.size
        )

    @cached_property
    def state_error(self) -> float:
        """A worst-case bound on how far single precision moves the final state."""
        # A layer adds 5 roundoffs for each of its angles, and 5 for applying its diagonal.
        layers = 5 * (len(self.program.angles) + len(self.sweeps.layers)) if self.sweeps else 0
        return math.expm1(ROUNDOFF * (_roundoffs(self.program) + layers))

    @cached_property
    def error(self) -> float:
        """A worst-case bound on how far single precision moves a score, or a difference of two.

        It is for a readout of scale 1.
        """
        if len(self.readout.operators):
            return 2 * float(self.value_error(np.ones(())))
        # A difference of two probabilities is an expectation of scale 1. That has twice the error
        # of the state, and that of its own sum.
        return 2 * self.state_error + self.state_error**2 + 4 * arrays.LONGEST_SUM * ROUNDOFF

    def value_error(self, variances: Floats) -> Floats:
        """The same bound for an observable's expectation, given the variances that were computed.

        If two unit vectors are at an angle whose sine is at most e, the expectations of an
        operator of norm at most 1 differ by at most 2 e d + 2 e^2, where d is its standard
        deviation in either. That is far below 2 e for a sum of many terms, or near an eigenstate.

        Reading an expectation adds a roundoff for each bundle, 2 for the weights and their
        products, and 12 for each of the two overlaps whose ratio it is. One more covers what is
        summed in double precision. A variance is then off by less than five times that error.
        """
        reading = math.expm1(ROUNDOFF * (int(self.readout.operators["bundles"].max()) + 27))
        deviations = np.sqrt(np.minimum(variances + 5 * reading, 1))
        return 2 * self.state_error * (deviations + self.state_error) + reading

    @cached_property
    def value_error_in_double(self) -> float:
        """A bound on how far double precision moves an expectation of scale 1.

        It also counts what is in double precision on every run: the prefix, and the long sums.
        """
        prefix = 0 if self.prefix is None else 2 * _roundoffs(self.prefix)
        sums = 2 * self.program.size / arrays.LONGEST_SUM + 2 * len(self.readout.paulis)
        if self.readout.paulis["rows"].any():
            sums += 2 * math.log2(self.program.size)  # The rounds of additions that fill a table.
        return double_rounding(self.error / 2 + ROUNDOFF * (prefix + sums))


def _roundoffs(program: StateProgram) -> float:
    """The most roundoffs by which a program's steps move a state, the start's own included.

    The errors of unitaries add up. Each rounded partial sum is the image of a unit vector under a
    part of a unitary, which gives:

    * 3.3 on a matrix's column for each rotation, and for the matrix twice its worst column's;
    * 30 for applying a block;
    * 5 for each column of a dense gate.
    """
    used = program.steps["matrix"][program.steps["kind"] < arrays.DENSE_GATE]
    blocks = (2 * (1 + 3.3 * program.matrices["depth"][used]) + 30).sum()
    return float(1 + blocks + 5 * program.dense["columns"].sum())


def multiply_adds(program: StateProgram) -> int:
    """The real multiply-adds that a program spends on one state."""
    kinds = program.steps["kind"]
    each = 12 * (kinds == arrays.COMPLEX_BLOCK) + 8 * (kinds == arrays.REAL_BLOCK)
    each[kinds == arrays.DENSE_GATE] = 4 * program.dense["columns"]
    return int(each @ program.steps["size"])


class ProgramWriter:
    """Collects steps. A qubit takes the next free bit of the state when it is first used."""

    def __init__(self, bit_of: dict[int, int], size: int) -> None:
        self.bit_of = dict(bit_of)
        self._size = size
        self._recipes: dict[BlockMatrix, int] = {}
        self._steps: list[tuple[int, ...]] = []
        self._dense: list[tuple[list[int], Amplitudes]] = []

    def admit(self, qubits: tuple[int, ...]) -> list[int]:
        """The qubits' bits, after making room for those that are new."""
        bits = [self.bit_of.setdefault(qubit, 1 << len(self.bit_of)) for qubit in qubits]
        if (size := max(4, 1 << len(self.bit_of))) > self._size:
            self._steps.append((arrays.GROW, size, 0, size - self._size, 0))
            self._size = size
        return bits

    def add(self, block: Block) -> None:
        bits = self.admit(block.qubits)
        if block.dense:
            self._steps.append((arrays.DENSE_GATE, self._size, len(self._dense), sum(bits), 0))
            self._dense.append((bits, block.factors[0].matrix))
            return
        if len(bits) == 1:
            bits.append(2 if bits[0] == 1 else 1)  # Any other bit will do for the identity.
        recipe = block_matrix(block.factors, block.qubits)
        matrix = self._recipes.setdefault(recipe, len(self._recipes))
        kind = arrays.REAL_BLOCK if recipe.real else arrays.COMPLEX_BLOCK
        self._steps.append((kind, self._size, matrix, *bits))

    def program(self) -> StateProgram:
        numbers: dict[Affine, int] = {}
        rotations: list[Any] = []
        matrices = []
        for recipe in self._recipes:
            own = [
                (i, j, numbers.setdefault(angle, len(numbers))) for i, j, angle in recipe.rotations
            ]
            matrices.append((recipe.real, recipe.depth, *extend(rotations, own)))
        dense = []
        places = [np.empty(0, np.int64)]
        values = [np.empty(0, complex)]
        placed = filled = 0
        for bits, matrix in self._dense:
            dense.append((*matrix.shape, placed, filled))
            places.append(subset_sums(bits))
            values.append(matrix.ravel())
            placed, filled = placed + len(matrix), filled + matrix.size
        return StateProgram(
            *angle_arrays(numbers),
            matrices=np.array(matrices, arrays.MATRIX),
            origins=np.array([recipe.start for recipe in self._recipes]).reshape(-1, 32),
            rotations=np.array(rotations, arrays.ROTATION),
            tilings=np.array(self._tilings(), arrays.TILING),
            steps=np.array(self._steps, arrays.STEP),
            dense=np.array(dense, arrays.DENSE),
            places=np.concatenate(places),
            values=np.concatenate(values),
            size=self._size,
        )

    def _tilings(self) -> list[tuple[int, int, int, int]]:
        """Cut the steps into runs that fit a tile, from the end, where the state is largest."""
        masks = [first | second for *_, first, second in self._steps]
        tilings, end = [], len(masks)
        while end:
            begin, inside = end - 1, _ADJACENT | masks[end - 1]
            while begin and (inside | masks[begin - 1]).bit_count() <= _TILE_BITS:
                begin -= 1
                inside |= masks[begin]
            while inside.bit_count() < _TILE_BITS:
                inside |= inside + 1  # The lowest bit that is missing.
            tilings.append((inside, self._steps[end - 1][1] - 1 & ~inside, begin, end))
            end = begin
        return tilings[::-1]


def lower(
    model: Model, cone: ReachingGates, table: AngleTable, moving: set[int], *, has_states: bool
) -> LoweredModel:
    """Lower the model for batches in which the `moving` columns differ between draws."""
    given = model.input_qubits if has_states else ()
    factors = factors_of(cone.gates, table, set(given))
    read: Observables | int = model.readout.num_classes
    if isinstance(model.readout, ObservableReadout):
        read = Observables(model.readout, cone.read)
        factors += read.basis_change
    fixed, rest = split_before_noise(factors, moving, set(given)) if moving else ([], factors)
    bit_of = {qubit: 1 << index for index, qubit in enumerate(given)}
    prefix = None
    if fixed:
        writer = _write_blocks(fixed, bit_of, 1 << len(given))
        prefix, bit_of = writer.program(), writer.bit_of
    writer = _write_blocks(rest, bit_of, prefix.size if prefix else 1 << len(given))
    writer.admit(cone.read)
    program = writer.program()
    readout = lower_readout(read, cone, writer.bit_of, program.size)
    in_blocks = LoweredModel(prefix, program, readout)
    return replace(in_blocks, in_layers=_in_layers(read, cone, rest, writer.bit_of, in_blocks))


def _in_layers(
    read: Observables | int,
    cone: ReachingGates,
    factors: list[Factor],
    bit_of: dict[int, int],
    in_blocks: LoweredModel,
) -> LoweredModel | None:
    """The factors as layers of rotations, if they have that form and it beats their blocks."""
    if len(bit_of) < _MIN_QUBITS_IN_LAYERS or not (framed := in_frame(factors, bit_of)):
        return None
    rotations, size = framed[0], in_blocks.program.size
    max_cost = _MAX_SHARE * in_blocks.multiply_adds
    if not 0 < _REAL_LAYER * size * len(rotations) / arrays.LAYER_QUBITS < max_cost:
        return None
    sweeps, angles, frame, visits = schedule_layers(*framed)
    readout = read_in_frame(read, cone, [frame[qubit] for qubit in cone.read], visits)
    edges = np.arange(len(visits) + 1) * visits.shape[1]
    sums_before = np.searchsorted(readout.outcomes[readout.sums["begin"]], edges)
    angle_records, terms = angle_arrays(angles)
    no_steps = ProgramWriter({}, size).program()
    # Each layer keeps its coefficients in the memory of one matrix.
    room = np.zeros(len(sweeps.layers), arrays.MATRIX)
    in_layers = LoweredModel(
        in_blocks.prefix,
        no_steps._replace(angles=angle_records, terms=terms, matrices=room),
        readout._replace(outcomes=visits.ravel()[readout.outcomes].astype(np.int32)),
        sweeps._replace(sums_before=sums_before),
    )
    return in_layers if in_layers.multiply_adds < max_cost else None


def _write_blocks(factors: list[Factor], bit_of: dict[int, int], size: int) -> ProgramWriter:
    writer = ProgramWriter(bit_of, size)
    for block in schedule_blocks(fuse(factors), set(bit_of)):
        writer.add(block)
    return writer


def lower_readout(
    readout: Observables | int, cone: ReachingGates, bit_of: dict[int, int], size: int
) -> LoweredReadout:
    """The observables, or so many classes of outcomes, with the qubits on the given bits."""
    bits = [bit_of[qubit] for qubit in cone.read]
    if isinstance(readout, Observables):
        masks = np.array(bits, dtype=np.int64)
        return readout.lowered(masks, masks, size)
    place = {bit: 1 << index for index, bit in enumerate(bits)}
    patterns = subset_sums([place.get(1 << shift, 0) for shift in range(size.bit_length() - 1)])
    return _by_outcomes(cone.classes[patterns], readout)


def read_in_frame(
    readout: Observables | int, cone: ReachingGates, read: list[Axes], visits: Ints
) -> LoweredReadout:
    """The readout of the `read` qubits, with outcomes counted in the order of the `visits`."""
    flips, signs = np.array(read, dtype=np.int64).reshape(-1, 2).T
    if isinstance(readout, Observables):
        return readout.lowered(flips, signs, visits.size)
    patterns = combinations(
        sum((axes.sign >> shift & 1) << index for index, axes in enumerate(read))
        for shift in range(visits.size.bit_length() - 1)
    )
    labels = cone.classes[patterns[visits.ravel()]]
    return _by_outcomes(labels, readout, min(_STRETCH, visits.shape[1]))


def _by_outcomes(labels: Ints, num_classes: int, stretch: int = _STRETCH) -> LoweredReadout:
    outcomes = np.flatnonzero(labels != NO_CLASS)
    keys = outcomes // stretch * num_classes + labels[outcomes]
    order = np.argsort(keys, kind="stable")
    outcomes, keys = outcomes[order], keys[order]
    is_cut = np.diff(keys, prepend=-1) != 0
    is_cut[:: arrays.LONGEST_SUM] = True
    cuts = np.flatnonzero(is_cut)
    sums = np.empty(len(cuts), arrays.SUM)
    sums["label"], sums["begin"] = keys[cuts] % num_classes, cuts
    sums["end"] = cuts + np.diff(cuts, append=len(keys))
    return NO_READOUT._replace(sums=sums, outcomes=outcomes.astype(np.int32))
