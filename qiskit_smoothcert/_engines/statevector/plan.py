"""A model lowered for one kind of batch, with its cost and its rounding error."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ..._model.model import Model
from . import layout
from .angles import AngleTable
from .cone import Cone
from .fusion import fused, scheduled, split_before_noise
from .gates import Factor, factors_of
from .layout import Program, Reading
from .program import ProgramWriter
from .reading import reading_of

_ROUNDOFF = 2.0**-24


@dataclass(frozen=True, eq=False)
class Plan:
    prefix: Program | None
    """What runs once for each input, in double precision."""
    program: Program
    """What runs for each draw."""
    reading: Reading

    @cached_property
    def multiply_adds(self) -> int:
        """The real multiply-adds that one draw spends on its state, readout included."""
        reading = 2 * len(self.reading.outcomes) + 6 * len(self.reading.paulis) * self.program.size
        return multiply_adds(self.program) + reading

    @cached_property
    def error(self) -> float:
        """A worst-case bound on how far single precision moves a score, or a difference of two.

        It is for a readout of scale 1. The errors of unitaries add up. Each rounded partial sum
        is the image of a unit vector under a part of a unitary, which gives, in roundoffs:

        * 3.3 on a matrix's column for each turn, and for the matrix twice its worst column's;
        * 30 for applying a block;
        * 5 for each column of a dense gate.

        An expectation has twice the error of the state, and that of its own sum.
        """
        program = self.program
        used = program.steps["matrix"][program.steps["kind"] < layout.DENSE_GATE]
        blocks = (2 * (1 + 3.3 * program.matrices["depth"][used]) + 30).sum()
        dense = 5 * program.dense["columns"].sum()
        state = math.expm1(_ROUNDOFF * float(1 + blocks + dense))
        expectation = 2 * state + state**2 + 4 * layout.LONGEST_SUM * _ROUNDOFF
        # A difference of two probabilities is itself an expectation of scale 1.
        return expectation * (2 if len(self.reading.paulis) else 1)


def multiply_adds(program: Program) -> int:
    """The real multiply-adds that a program spends on one state."""
    kinds = program.steps["kind"]
    each = np.select([kinds == layout.COMPLEX_BLOCK, kinds == layout.REAL_BLOCK], [12, 8])
    each[kinds == layout.DENSE_GATE] = 4 * program.dense["columns"]
    return int(each @ program.steps["size"])


def make_plan(
    model: Model, cone: Cone, table: AngleTable, moving: set[int], *, has_states: bool
) -> Plan:
    """Lower the model for batches in which the `moving` columns differ between draws."""
    given = model.input_qubits if has_states else ()
    factors = factors_of(cone.gates, table, set(given))
    fixed, rest = split_before_noise(factors, moving, set(given)) if moving else ([], factors)
    bit_of = {qubit: 1 << index for index, qubit in enumerate(given)}
    prefix = None
    if fixed:
        writer = _written(fixed, bit_of, 1 << len(given))
        prefix, bit_of = writer.program(), writer.bit_of
    writer = _written(rest, bit_of, prefix.size if prefix else 1 << len(given))
    writer.admit(cone.read)
    program = writer.program()
    return Plan(prefix, program, reading_of(model.readout, cone, writer.bit_of, program.size))


def _written(factors: list[Factor], bit_of: dict[int, int], size: int) -> ProgramWriter:
    writer = ProgramWriter(bit_of, size)
    for block in scheduled(fused(factors), set(bit_of)):
        writer.add(block)
    return writer
