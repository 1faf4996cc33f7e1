"""What a call would cost on a device.

It serves ``plan`` and ``plan_fit``, and never submits a job. A plan prices the very chunks that
the call would run.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace

import numpy as np

from .._engines.base import Batch, Cost
from .._engines.runner import Runner
from .._execution.streams import Purpose
from .._model.pubs import InputTable
from ..stats._procedure import Procedure
from .draws import Draws, check_noise

# IBM's rule of thumb, for samplers that do not say what device they stand for.
_SECONDS_A_JOB, _SECONDS_AN_EXECUTION = 2.0, 0.00035
_MAX_JOBS = 100_000


@dataclass(frozen=True, repr=False)
class Plan:
    """The most that a call would submit; one that stops early submits less.

    Attributes:
        jobs: The number of jobs.
        executions: Circuit executions, which are draws times shots.
        seconds: Estimated QPU seconds by IBM's formula. It has no term for loading the angles of
            each draw, so it is optimistic. Without an IBM device it is hypothetical: what a device
            would charge, and not how long the simulation takes.
        largest_radius: The R that unanimous votes would certify; None for training.
    """

    jobs: int
    executions: int
    seconds: float
    largest_radius: float | None
    _instead_of_a_device: str | None = field(default=None, kw_only=True, compare=False)
    _notes: tuple[str, ...] = field(default=(), kw_only=True, compare=False)

    def __repr__(self) -> str:
        jobs = "1 job" if self.jobs == 1 else f"{self.jobs:,} jobs"
        cost = f"At most {jobs}, {self.executions:,} executions, about {self.seconds:,.1f} QPU s"
        if self._instead_of_a_device is not None:
            cost += f" (hypothetical, since {self._instead_of_a_device} is no IBM device)"
        if self.largest_radius is not None:
            cost += f"; can certify up to R = {self.largest_radius:.2f}"
        return "\n  ".join([cost, *self._notes])


def price(runner: Runner, batches: Iterable[tuple[Batch, int]], radius: float | None) -> Plan:
    """Add up batches, each given with the number of times that it would run."""
    if runner.shots is None:
        raise ValueError(
            "exact votes cost no QPU time; plan for a device with "
            "clf.with_options(sampler=backend, shots=1024)"
        )
    jobs, executions, seconds = 0, 0, 0.0
    for count, (batch, times) in enumerate(batches):
        if count > _MAX_JOBS:
            raise ValueError(f"the call needs over {_MAX_JOBS:,} jobs; ask for fewer draws")
        runs = int(batch.repeats.sum()) * runner.shots
        cost = runner.engine.cost(batch) or Cost(
            runs, _SECONDS_A_JOB + runs * _SECONDS_AN_EXECUTION
        )
        jobs += times
        executions += times * cost.executions
        seconds += times * cost.seconds
    name, notes = (
        None if runner.remote else runner.engine.info.name,
        tuple(n.text for n in runner.engine.info.notes),
    )
    return Plan(jobs, executions, seconds, radius, _instead_of_a_device=name, _notes=notes)


def plan_certification(runner: Runner, table: InputTable, procedure: Procedure, seed: int) -> Plan:
    """The cost if every input draws up to the cap."""
    check_noise(runner, table)
    draws = Draws.on(runner, table, procedure, seed, Purpose.CERTIFICATION)
    capacity, everyone = runner.capacity(table.states), np.arange(len(table))

    def batches() -> Iterator[tuple[Batch, int]]:
        for look in range(len(procedure.looks)):
            for chunk in draws.chunks(look, everyone, capacity):
                yield draws.outline(chunk), 1

    plan = price(runner, batches(), procedure.largest_radius)
    return replace(plan, _notes=(*plan._notes, *draws.notes))
