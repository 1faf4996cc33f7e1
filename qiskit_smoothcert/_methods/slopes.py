"""The slopes of smoothed scores by a circuit's parameters.

A smoothed score is a weighted sum over draws, and its slope is the same sum of the draws' slopes.
An exact engine gives those by the adjoint method, or by differences. With shots, they come from
`ShiftRule`. Neither changes the circuit, so the noise stays where the user put it.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import cache
from itertools import product
from typing import Any, NamedTuple, NoReturn

import numpy as np
from qiskit import QuantumCircuit
from qiskit.circuit import Parameter

from .._circuits.expressions import AngleFunction, linear_form, parameters_of
from .._circuits.wires import walk
from .._engines.base import Batch, Scores
from .._engines.select import Runner
from .._execution.task import Round, Session, Task
from .._numbers import Floats, Ints
from .shots import batch_of

_STEP = 1e-5  # Of a central difference in double precision, which then errs by about 1e-10.
_SHIFTS = 4096  # Those that are left out hold 5e-5 of the rule's weight.
_GOLDEN_RATIO = (1 + 5**0.5) / 2
_PHASED = ("r", "xx_plus_yy", "xx_minus_yy")  # Their second angle is that of two rotations.


class _Summand(NamedTuple):
    """A batch whose weighted rows add to some of the slopes."""

    place: tuple[Any, ...]
    batch: Batch
    weights: Floats


class _Summing:
    def batch(self, chunk: _Summand) -> Batch:
        return chunk.batch

    outline = batch

    def reduce(self, chunk: _Summand, scores: Scores) -> tuple[tuple[Any, ...], Floats]:
        rows = scores.values if scores.gradients is None else scores.gradients
        return chunk.place, chunk.weights @ rows


class ExactSlopes(Task[Floats]):
    """Its result has the shape (inputs, columns, scores).

    Args:
        runner: One whose engine is exact.
        num_inputs: How many sums there are.
        draws_of: Gives an input's parameter table, with a row for each of the weights.
        weights: What each draw counts for.
        columns: Those of the table to take the slopes by.
    """

    title = "Gradient"
    advice = "take fewer draws, or pass fewer inputs"
    states = None
    work = _Summing()

    def __init__(
        self,
        runner: Runner,
        num_inputs: int,
        draws_of: Callable[[int], Floats],
        weights: Floats,
        columns: Ints,
    ) -> None:
        self.runner, self._draws_of = runner, draws_of
        self._weights, self._columns = weights, columns
        num_scores = runner.model.readout.num_classes
        self._shape = num_inputs, len(columns), num_scores
        # The adjoint method takes a pass for each score, and differences two for each column.
        self._is_adjoint = runner.engine.info.differentiable and num_scores <= 2 * len(columns)
        self._passes = num_scores if self._is_adjoint else 2 * len(columns)

    def angles(self) -> Iterator[tuple[Floats, Floats]]:
        return iter(())

    def rounds(self) -> list[Round]:
        draws = self._shape[0] * len(self._weights) * self._passes
        return [Round(draws, lambda: (summand.batch for summand in self._summands()))]

    def perform(self, session: Session) -> Floats:
        slopes = np.zeros((self._shape[0], len(self.runner.model.columns), self._shape[2]))
        for (place, share), _ in session.run(self._summands()):
            slopes[place] += share
        return slopes[:, self._columns]

    def _summands(self) -> Iterator[_Summand]:
        max_rows = min(self.runner.capacity(None))
        cut = self._by_adjoint if self._is_adjoint else self._by_differences
        for index in range(self._shape[0]):
            rows = self._draws_of(index)
            for start in range(0, len(rows), max_rows):
                own = slice(start, start + max_rows)
                yield from cut(index, rows[own], self._weights[own])

    def _by_adjoint(self, index: int, rows: Floats, weights: Floats) -> Iterator[_Summand]:
        for score in range(self._shape[2]):
            batch = replace(batch_of(rows), cotangent=_picking(score))
            yield _Summand((index, slice(None), score), batch, weights)

    def _by_differences(self, index: int, rows: Floats, weights: Floats) -> Iterator[_Summand]:
        # Each row is an input without noise, which an engine computes in double precision.
        still = replace(batch_of(rows[:, :0]), repeats=np.ones(len(rows), dtype=np.int64))
        for column, step in product(self._columns, (_STEP, -_STEP)):
            moved = rows.copy()
            moved[:, column] += step
            yield _Summand((index, column), replace(still, values=moved), weights / (2 * step))


def _picking(score: int) -> Callable[[Floats, slice], Floats]:
    def cotangent(scores: Floats, rows: slice) -> Floats:
        slopes = np.zeros(scores.shape)
        slopes[:, score] = 1
        return slopes

    return cotangent


class ShiftRule:
    """An unbiased slope from two runs of a draw, however many gates a parameter moves.

    A score has no frequency in a parameter above B, the sum of the slopes of the angles by it. By
    the sampling theorem, its slope is then the sum over k = 0, 1, ... of its differences at the
    shifts +-(k + 1/2) pi / B, times B (-1)**k / (pi (k + 1/2))**2. Each draw takes one term, picked
    by the size of its factor. For a single rotation, all terms are the usual parameter shift.

    Args:
        flat: The circuit, flattened.
        parameters: The parameter of each column of a table.
        columns: Those to take the slopes by.
    """

    def __init__(
        self, flat: QuantumCircuit, parameters: Sequence[Parameter], columns: Ints
    ) -> None:
        self._columns = columns
        column_of = {parameter: column for column, parameter in enumerate(parameters)}
        self._angles: dict[int, list[AngleFunction]] = {column: [] for column in columns.tolist()}
        wanted = {parameters[column] for column in self._angles}
        for instruction, _, _ in walk(flat):
            if instruction.name in ("for_loop", "while_loop"):
                for parameter in wanted.intersection(instruction.operation.blocks[0].parameters):
                    _refuse(parameter, "a loop")
            for position, angle in enumerate(instruction.params):
                rotations = 2 if position == 1 and instruction.name in _PHASED else 1
                for parameter in parameters_of(angle) & wanted:
                    if not instruction.is_standard_gate() or not linear_form(angle, {parameter}):
                        _refuse(parameter, f"{instruction.name}({angle})")
                    function = AngleFunction(angle, column_of)
                    self._angles[column_of[parameter]] += [function] * rotations

    def shift(self, rows: Floats, rng: np.random.Generator) -> tuple[Floats, Floats]:
        """The rows to run, and the factors by which their scores add up to each draw's slope.

        Both have the leading axes (columns, 2, draws).
        """
        shifted = np.tile(rows, (len(self._columns), 2, 1, 1))
        factors = np.empty(shifted.shape[:-1])
        signs = np.array([[1.0], [-1.0]])
        for place, column in enumerate(self._columns.tolist()):
            highest = self._highest_frequency(rows, column)
            # Each point is uniform, and together they lie more evenly than random ones.
            points = (rng.random() + _GOLDEN_RATIO * np.arange(len(rows))) % 1
            terms = np.searchsorted(_cumulated_terms(), points)
            period = np.divide(np.pi, highest, out=np.zeros(len(rows)), where=highest > 0)
            shifted[place, :, :, column] += signs * (terms + 0.5) * period
            factors[place] = signs * (-1.0) ** terms * highest / 2
        return shifted, factors

    def _highest_frequency(self, rows: Floats, column: int) -> Floats:
        moved = rows.copy()
        moved[:, column] += 1
        slopes = (np.abs(angle(moved) - angle(rows)) for angle in self._angles[column])
        return sum(slopes, np.zeros(len(rows)))


@cache
def _cumulated_terms() -> Floats:
    sums = np.cumsum((np.arange(_SHIFTS) + 0.5) ** -2)
    return np.asarray(sums / sums[-1])


def _refuse(parameter: Parameter, place: str) -> NoReturn:
    raise ValueError(
        f"with shots, a slope by {parameter} needs it to enter standard gates linearly and outside "
        f"loops, but it is in {place}; take the gradient on the built-in simulator, without shots"
    )
