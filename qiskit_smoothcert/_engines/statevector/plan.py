"""A model lowered for one kind of batch, with its cost and its rounding error."""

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
from .program import ProgramWriter, reading_of

_ROUNDOFF = 2.0**-24


@dataclass(frozen=True, eq=False)
class Plan:
    prefix: Program | None
    """What runs once for each input, in double precision."""
    program: Program
    """What runs for each draw."""
    reading: Reading

    @cached_property
    def operations(self) -> int:
        """The real multiply-adds that one draw spends on its state, readout included."""
        steps, dense = self.program.steps, self.program.dense
        each = np.select(
            [steps["kind"] == layout.COMPLEX_BLOCK, steps["kind"] == layout.REAL_BLOCK], [16, 8]
        )
        each[steps["kind"] == layout.DENSE_GATE] = 4 * dense["columns"]
        reading = 2 * len(self.reading.outcomes) + 4 * len(self.reading.paulis) * self.program.size
        return int(each @ steps["size"]) + reading

    @cached_property
    def error(self) -> float:
        """A bound on the single-precision error of a score, for a readout of scale 1.

        A sum of n rounded products is off by at most n roundoffs times the sum of their sizes.
        For a unitary with k entries a row, that moves a unit state by 2k * sqrt(2k) roundoffs,
        and rounding the entries adds a few. Errors of unitaries add, and a score has twice the
        error of the state.
        """
        program = self.program
        per_row = np.ceil((program.factors["end"] - program.factors["begin"]) / 4)
        up_to = np.concatenate([[0], np.cumsum((2 * per_row) ** 1.5 + 4)])
        matrices = up_to[program.matrices["end"]] - up_to[program.matrices["begin"]]
        is_block = program.steps["kind"] < layout.DENSE_GATE
        # A matrix is built column by column, and its norm is at most twice the worst column's.
        blocks = (2 * matrices[program.steps["matrix"][is_block]] + 8**1.5).sum()
        dense = ((2 * program.dense["columns"] + 1.0) ** 1.5).sum()
        state = _ROUNDOFF * float(1 + blocks + dense)
        return 2 * state + state**2 + 4 * layout.LONGEST_SUM * _ROUNDOFF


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
