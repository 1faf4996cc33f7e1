"""What a call would cost on a device, and how to split a budget between draws and shots.

It serves ``plan``, ``plan_fit`` and ``advise``, and never submits a job. A plan prices the very
chunks that the call would run.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

import numpy as np

from .._engines.base import Batch, Cost
from .._engines.runner import Runner
from .._engines.select import build_runner
from .._model.pubs import InputTable
from .._run.context import Run
from .._streams import Purpose, Seed
from ..stats._procedure import Procedure
from .certify import check_noise
from .draws import Draws
from .loop import gather

# IBM's rule of thumb, for samplers that do not say what device they stand for.
_SECONDS_A_JOB, _SECONDS_AN_EXECUTION = 2.0, 0.00035
_MAX_JOBS = 100_000
_PILOT_INPUTS, _PILOT_DRAWS, _MOST_SHOTS = 20, 1000, 4096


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
    name, notes = None if runner.remote else runner.engine.info.name, runner.engine.info.notes
    return Plan(jobs, executions, seconds, radius, _instead_of_a_device=name, _notes=notes)


def plan_certification(runner: Runner, table: InputTable, procedure: Procedure) -> Plan:
    """The cost if every input draws up to the cap."""
    check_noise(runner, table)
    draws = Draws.on(runner, table, procedure, 0, Purpose.CERTIFICATION)
    capacity, everyone = runner.capacity(table.states), np.arange(len(table))

    def batches() -> Iterator[tuple[Batch, int]]:
        for look in range(len(procedure.looks)):
            for chunk in draws.chunks(look, everyone, capacity):
                yield draws.outline(chunk), 1

    return price(runner, batches(), procedure.largest_radius)


@dataclass(frozen=True, repr=False)
class Advice:
    """The split of a number of executions that did best in an ideal simulation.

    Attributes:
        shots: The advised shots for each draw.
        num_samples: The advised draws for each input.
        mean_radius: The expected mean R for each number of shots that was tried.
    """

    shots: int
    num_samples: int
    mean_radius: dict[int, float]

    def __repr__(self) -> str:
        return (
            f"Use shots={self.shots} and num_samples={self.num_samples}: expected mean "
            f"R = {self.mean_radius[self.shots]:.2f} on a noiseless device"
        )


def advise(runner: Runner, table: InputTable, executions: int, alpha: float, seed: Seed) -> Advice:
    """Measure vote shares at each number of shots in a pilot, and scale them to the budget."""
    readout, for_each = runner.model.readout, executions // len(table)
    chosen = np.unique(np.linspace(0, len(table) - 1, _PILOT_INPUTS).astype(np.int64))
    pilot = table.take(chosen)

    def fixed(draws: int, level: float) -> Procedure:
        return Procedure.choose(
            num_classes=readout.num_classes,
            num_samples=draws,
            alpha=level,
            exhaustive=readout.exhaustive,
        )

    expected: dict[int, float] = {}
    for shots in (2**power for power in range(_MOST_SHOTS.bit_length())):
        try:
            full = fixed(min(for_each // shots, 10_000_000), alpha)
        except ValueError as error:
            if expected:
                break
            raise ValueError(
                f"{executions} executions leave {for_each} for each input, too few even at one "
                f"shot a draw: {error}"
            ) from None
        simulator = build_runner(runner.model, shots=shots)
        trial = fixed(_PILOT_DRAWS, 0.5)
        draws = Draws.on(simulator, pilot, trial, seed.value, Purpose.PILOT)
        capacity = simulator.capacity(pilot.states)
        counts = gather(simulator, draws, capacity, Run(seed), False).decision.counts
        scaled = counts * full.num_samples // _PILOT_DRAWS
        # A unanimous pilot does not promise a unanimous run: expect half a dissent in as many.
        ranked, rows = np.argsort(counts, axis=1), np.arange(len(counts))
        top = full.num_samples - full.num_samples // (2 * _PILOT_DRAWS)
        scaled[rows, ranked[:, -1]] = np.minimum(scaled[rows, ranked[:, -1]], top)
        if readout.exhaustive:
            scaled[rows, ranked[:, -2]] += full.num_samples - scaled.sum(axis=1)
        expected[shots] = float(full.replay(list(scaled[:, None])).radius.mean())
    best = max(expected, key=expected.__getitem__)
    return Advice(best, min(for_each // best, 10_000_000), expected)
