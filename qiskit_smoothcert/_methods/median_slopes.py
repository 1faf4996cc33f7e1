"""The slopes of an estimator's ``evs``.

The draws of each median run first. The median is a weighted average of the central ones, so only
those are then differentiated.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

from .._circuits.fingerprint import digest
from .._execution.budget import require_a_budget
from .._execution.chunks import Chunk
from .._execution.execute import Controls, execute, plan
from .._execution.streams import Purpose, stream
from .._execution.task import Task
from .._model.pubs import InputTable
from .._numbers import Floats, Ints
from .._storage.files import private_temporary_file
from ..stats._median import central_weights
from .estimate import EstimatorPart
from .sampling import Sampling
from .slopes import ExactSlopes, ShiftRule
from .statistic import ClassScores
from .subject import checked_angle_lengths
from .values import SharedValues

_RunRound = Callable[[Task[Floats]], Floats]

_unfinished: dict[str, Path] = {}
"""The journals of the paid rounds of calls that have failed, by the digest of their identity."""


@contextmanager
def rounds_of_a_call(controls: Controls) -> Iterator[_RunRound]:
    """Runs rounds on one budget. If the call fails, repeating it pays for none of them twice."""
    controls, journals = replace(controls, earlier_jobs=[]), dict[str, Path]()

    def run(task: Task[Floats]) -> Floats:
        path = None
        if isinstance(task, Sampling) and task.runner.billed:
            key = digest([repr(task.caller().identity.recorded())])
            path = journals.get(key) or _unfinished.pop(key, None)
            path = journals[key] = path or private_temporary_file(".journal")
        return execute(task, replace(controls, path=path)).result

    try:
        yield run
    except BaseException:
        _unfinished.update(journals)
        raise
    for path in journals.values():
        path.unlink(missing_ok=True)


class MedianSlopes:
    """The slopes of one part, which has one observable, by some of its weights."""

    def __init__(self, part: EstimatorPart, columns: Ints, controls: Controls) -> None:
        self._runner, self._columns, self._controls = part.runner, columns, controls
        self._num_draws = part.shared_draws
        self._ranks, self._weights = central_weights(self._num_draws)
        self._values = part.sampling(part.pub(), controls.seed.value, SharedValues)
        checked_angle_lengths(self._values.table)
        model = part.runner.model
        self._rule = None
        if part.runner.shots is not None:
            self._rule = ShiftRule(model.template, model.columns, columns)

    @property
    def is_billed(self) -> bool:
        return self._runner.billed

    def tasks_to_price(self) -> list[Sampling]:
        """The shifted draws are not known yet, but their price does not depend on their angles."""
        rows = self._values.table.values_of(slice(None))
        runs = 2 * len(self._columns) * len(self._weights)
        return [self._values, self._scoring(np.repeat(rows, runs, axis=0))]

    def perform(self, run: _RunRound) -> Floats:
        """Shape (inputs, columns)."""
        values = run(self._values)[..., 0]
        central = partial(self._central_draws, values)
        num_inputs = values.shape[1]
        if self._rule is None:
            task = ExactSlopes(self._runner, num_inputs, central, self._weights, self._columns)
            return run(task)[..., 0]
        rng = stream(self._controls.seed.value, Purpose.ESTIMATION)
        shifts = [self._rule.shift(central(index), rng) for index in range(num_inputs)]
        rows, factors = map(np.array, zip(*shifts, strict=True))
        scores = run(self._scoring(rows.reshape(-1, rows.shape[-1])))
        return np.asarray((factors * scores.reshape(factors.shape)).sum(axis=2) @ self._weights)

    def _central_draws(self, values: Floats, index: int) -> Floats:
        rows = self._values.work.batch(Chunk("", [(index, 0, self._num_draws)])).rows()
        return np.asarray(rows[np.argsort(values[:, index])[self._ranks]])

    def _scoring(self, rows: Floats) -> Sampling:
        """The task that runs each row of a parameter table as it is."""
        model = self._runner.model
        no_noise = np.zeros((len(rows), len(model.sites)))
        offsets = no_noise if model.error_model.on_weights else rows[:, model.site_columns]
        theta, positions = rows[:, model.weight_columns], np.indices((1, len(rows)))[:, 0].T
        table = InputTable(model, rows[:, :0], theta, no_noise, offsets, positions, None)
        seed = self._controls.seed.value
        return Sampling(self._runner, table, ClassScores(model), Purpose.PROBABILITIES, seed)


def check_price(parts: list[MedianSlopes], budget: float | None) -> None:
    """Refuse before the first round what the second could not pay for."""
    if budget is None and not any(part.is_billed for part in parts):
        return
    price = plan([task for part in parts for task in part.tasks_to_price()])
    if budget is None:
        require_a_budget(price.seconds, price)
    elif price.seconds > budget:
        raise ValueError(
            f"the gradient would pass the budget of {budget:g} QPU seconds, so nothing was "
            f"submitted. {price}\nRaise the budget, or ask for fewer draws or shots"
        )
