"""Prices a call in QPU seconds, and keeps it within its budget.

A plan, a refusal and a running budget all add up the engine's estimates for the very batches that
the tasks would run. Nothing here submits a job.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import islice
from typing import Any

from .._engines.base import Batch, Cost, Engine
from .._engines.device.target import SECONDS_PER_JOB
from .._engines.select import Runner
from .._engines.usage import SLACK, Attempt, BudgetSpent, PricedJob, Usage
from .._numbers import real_number
from .task import Round, Task

# IBM's rule of thumb, for samplers that do not say what device they stand for.
_SECONDS_AN_EXECUTION = 0.00035

UNASKED_SECONDS = 60.0
"""The most that a call may use on a paid service without a budget."""

_MAX_PLANNED_JOBS = 100_000
_QUICKLY_PLANNED_JOBS = 2_000
_SAMPLED_BATCHES = 100  # In an estimate, so many stand for the rest of their round.
_SAMPLING_ERROR = 0.01  # How far such an estimate may be above the plan.
_ROUNDING = 1e-9  # A plan adds up the same estimates in another order, and must be enough.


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
    _headline: tuple[str, ...] = field(default=(), kw_only=True, compare=False)
    _notes: tuple[str, ...] = field(default=(), kw_only=True, compare=False)

    def __repr__(self) -> str:
        jobs = "1 job" if self.jobs == 1 else f"{self.jobs:,} jobs"
        cost = f"At most {jobs}, {self.executions:,} executions, about {self.seconds:,.1f} QPU s"
        if self._instead_of_a_device is not None:
            cost += f" (hypothetical, since {self._instead_of_a_device} is no IBM device)"
        if self.largest_radius is not None:
            cost += f"; can certify up to R = {self.largest_radius:.2f}"
        return "\n  ".join([*self._headline, cost, *self._notes])


def with_headline(plan: Plan, text: str) -> Plan:
    """The plan with a line before its figures, in place of the notes on a result's claim."""
    return replace(plan, _headline=(text,), _notes=())


def price(
    tasks: Sequence[Task[Any]],
    largest_radius: float | None = None,
    max_jobs: int = _MAX_PLANNED_JOBS,
) -> Plan:
    """The cost of all the tasks' rounds."""
    jobs = executions = priced = 0
    seconds = 0.0
    for task in tasks:
        shots = require_shots(task.runner)
        for each in task.rounds():
            for batch in each.outlines():
                priced += 1
                if priced > max_jobs:
                    raise ValueError(f"the call needs over {max_jobs:,} jobs; ask for fewer draws")
                cost = task.runner.engine.cost(batch) or _hypothetical_cost(batch, shots)
                jobs += each.times
                executions += each.times * cost.executions
                seconds += each.times * cost.seconds
    simulators = [task.runner.engine.info.name for task in tasks if not task.runner.remote]
    notes = {note.text: None for task in tasks for note in task.notes()}
    return Plan(
        jobs,
        executions,
        seconds,
        largest_radius,
        _instead_of_a_device=next(iter(simulators), None),
        _notes=tuple(notes),
    )


def require_shots(runner: Runner) -> int:
    if runner.shots is None:
        raise ValueError(
            f"a plan counts QPU seconds, but {runner.engine.info.name} is not a device, and its "
            "exact votes cost no QPU time; plan with a backend as the sampler, as in "
            "clf.with_options(sampler=backend, shots=1024)"
        )
    return runner.shots


def _hypothetical_cost(batch: Batch, shots: int) -> Cost:
    executions = int(batch.repeats.sum()) * shots
    return Cost(executions, SECONDS_PER_JOB + executions * _SECONDS_AN_EXECUTION)


def _seconds_of(batch: Batch, engine: Engine) -> float:
    cost = engine.cost(batch)
    return 0.0 if cost is None else cost.seconds


def estimate_seconds(engine: Engine, each: Round) -> float:
    """The QPU seconds of a round, however many batches it has."""
    sample = list(islice(each.outlines(), _SAMPLED_BATCHES))
    seconds = sum(_seconds_of(batch, engine) for batch in sample)
    sampled_draws = sum(int(batch.repeats.sum()) for batch in sample)
    return each.times * seconds * each.draws / max(1, sampled_draws)


def require_a_budget(seconds: float, plan: object) -> None:
    """Refuse a paid call without a budget, if its `plan` of so many `seconds` is too dear."""
    if seconds > UNASKED_SECONDS * (1 + _ROUNDING):
        raise ValueError(
            f"a call that may pass {UNASKED_SECONDS:g} QPU seconds needs budget=, so nothing more "
            f"was submitted. {plan}\nPass budget= with the seconds that you will spend, or ask for "
            "fewer draws and shots; advise(X, tolerance=..., budget=...) chooses them"
        )


class Budget:
    """The most QPU seconds that a call may use: as reported, or until then as estimated."""

    def __init__(
        self, limit: float | None, tasks: Sequence[Task[Any]], earlier: Sequence[PricedJob] = ()
    ) -> None:
        """Refuse a limit that has no meaning. The `earlier` jobs of the call count toward it."""
        self._tasks = tasks
        self._limit = math.inf if limit is None else real_number("budget", limit)
        self._spent_before = 0.0
        self._is_journalled = False
        self._is_unasked = limit is None and any(task.runner.billed for task in tasks)
        self._is_price_checked = False
        self.usage = Usage(earlier=earlier)
        self._spent_earlier = self.usage.spent
        if limit is None:
            return
        for task in tasks:
            if not task.runner.engine.info.queued:
                raise ValueError(
                    f"budget counts QPU seconds, but {task.runner.engine.info.name} is not a "
                    "device; leave it out, or rehearse with a fake backend as the sampler"
                )

    def check_first_result(self) -> None:
        """Refuse a limit that would be spent before there is any result."""
        needed = 0.0
        for task in self._tasks if self._limit < math.inf else ():
            for batch in task.indispensable():
                needed += _seconds_of(batch, task.runner.engine)
                if needed > self._limit * (1 + _ROUNDING):
                    raise RuntimeError(
                        f"the budget of {self._limit:g} QPU seconds cannot pay for a first result, "
                        f"which takes at least {needed:.1f} s, so nothing was submitted; see "
                        "plan(), then raise the budget or ask for fewer draws or shots"
                    )

    def resume(self, journalled: Usage | None, spent_before: float) -> None:
        """Go on from a journal's usage, and from a total that may include it."""
        if journalled is not None:
            self.usage, self._is_journalled = journalled, True
        self._spent_before = max(0.0, spent_before - self.usage.peak_spent)

    def check_price(self) -> None:
        """Without a budget, a paid call must fit `UNASKED_SECONDS`, and it stops there too."""
        if not self._is_unasked or self._is_price_checked:
            return
        if (seconds := self.seconds_ahead()[1]) > UNASKED_SECONDS:
            try:
                plan: object = price(self._tasks, max_jobs=_QUICKLY_PLANNED_JOBS)
            except ValueError:  # It has too many jobs to list.
                plan = f"About {seconds:,.0f} QPU s"
            require_a_budget(seconds, plan)
        self._is_price_checked = True
        self._limit = self.spent() - self._spent_earlier + UNASKED_SECONDS

    def spent(self) -> float:
        return self._spent_before + self.usage.spent

    def check(self, estimate: float) -> float | None:
        """Raise `BudgetSpent` if a job of this estimate does not fit, or give the seconds left.

        The default budget gives None: paid work is not cut off by a limit that nobody set.
        """
        self.check_price()  # A resumed call is priced only once it needs a new job.
        if self._limit == math.inf:
            return None
        spent, needed = self.spent(), self.usage.overrun * estimate
        if spent + needed > self._ceiling * (1 + _ROUNDING):
            budget = f"budget of {self._limit:g}"
            if self._is_unasked:
                budget = f"default budget of {UNASKED_SECONDS:g}"
            raise BudgetSpent(
                f"the {budget} QPU seconds is spent: {spent:.1f} s are used and the next job "
                f"needs {needed:.1f} s"
            )
        return None if self._is_unasked else self._ceiling - spent

    @cached_property
    def _ceiling(self) -> float:
        """A limit that covers the call's estimate lets it finish on a somewhat slower device."""
        if self._is_unasked or not any(task.runner.remote for task in self._tasks):
            return self._limit
        estimate = self._spent_before + self.usage.estimated
        for task in self._tasks:
            estimate += sum(estimate_seconds(task.runner.engine, each) for each in task.rounds())
        is_covered = estimate <= self._limit * (1 + _SAMPLING_ERROR)
        return max(self._limit, SLACK * min(estimate, self._limit)) if is_covered else self._limit

    def charge(self, engine: Engine, batch: Batch) -> None:
        """Charge a batch that rehearses a device in this process, or raise `BudgetSpent`."""
        attempt, estimate = Attempt(batch.name), _seconds_of(batch, engine)
        if attempt in self.usage.estimates:
            return
        self.check(estimate)
        if self._is_journalled:
            self.usage.charge(attempt, estimate)
        else:
            self.usage.add(estimate)

    def seconds_ahead(self) -> tuple[float, float]:
        """The least and the most QPU seconds that the call would still use, within its limit."""
        least = at_most = 0.0
        for task in self._tasks:
            for each in task.rounds():
                seconds = self.usage.overrun * estimate_seconds(task.runner.engine, each)
                least += seconds if each.certain else 0.0
                at_most += seconds
        room = self._limit - self.spent()
        return min(least, room), min(at_most, room)
