"""Chooses the settings for a call on a device from a simulated pilot, for ``advise``.

The pilot's draws are its own, so it may look at the very inputs that are to be certified. Nothing
is submitted, and no certificate rests on what it finds.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, cast

import numpy as np
from scipy.special import ndtr

from .._arrays import Floats, Ints
from .._engines.base import Batch, Scores
from .._engines.runner import Runner
from .._engines.sampler.copies import copy_of_each_draw
from .._engines.sampler.device import SECONDS_PER_JOB, USUAL_SECONDS
from .._engines.select import build_runner
from .._model.pubs import InputTable
from .._model.tolerance import read_goal
from .._model.votes import sample_shots
from .._run.context import Run
from .._streams import Purpose, Seed, stream
from ..stats._procedure import Procedure
from .certify import check_noise, least_round, procedure_setting, seconds_a_draw
from .draws import Chunk, Draws
from .loop import gather

_PILOT_INPUTS, _PILOT_DRAWS, _MOST_SHOTS = 20, 1000, 4096

_NOISY_PILOT_INPUTS, _FEWEST_PILOT_DRAWS, _PILOT_SECONDS = 64, 100, 10.0
_SHOTS = (1, 3, 7, 15, 31, 63, 127, 255, 511, 1023)
"""Odd, so that two classes never tie."""
_RADII = (0.15, 0.25, 0.4, 0.6, 0.85, 1.2, 1.7, 2.3)
"""Sigma is scaled so that the tolerance needs each of these in turn."""
_SHARES_OF_THE_BUDGET = (1, 0.7, 0.5, 0.35, 0.25, 0.12, 0.06, 0.03, 0.01)
_MOST_DRAWS = 100_000
_REHEARSALS = 50
_NEGLIGIBLE_SHARE = 0.01
"""A cheaper choice wins if it certifies no more than this share of the inputs less."""


@dataclass(frozen=True, repr=False)
class Advice:
    """The settings that did best in a simulated pilot.

    Attributes:
        shots: The advised shots for each draw.
        num_samples: The advised draws for each input, to pass to ``certify``.
        mean_radius: The expected mean R for each number of shots that was rehearsed.
        options: The arguments for ``with_options``.
        seconds: With a tolerance, the expected QPU seconds.
        certified_share: With a tolerance, the expected share of inputs that are certified with the
            label that they have now.
    """

    shots: int
    num_samples: int
    mean_radius: dict[int, float]
    options: dict[str, Any] = field(default_factory=dict, compare=False)
    seconds: float | None = None
    certified_share: float | None = None

    def __repr__(self) -> str:
        if self.seconds is None:
            return (
                f"Use shots={self.shots} and num_samples={self.num_samples}: expected mean "
                f"R = {self.mean_radius[self.shots]:.2f} on a noiseless device"
            )
        return (
            f"Use these options (shots={self.shots}, copies={self.options['copies']} and a sigma) "
            f"and num_samples={self.num_samples}: expect {self.certified_share:.0%} of the inputs "
            f"certified in {self.seconds:.1f} QPU s, by a model of the device"
        )


def advise_for_executions(
    runner: Runner, table: InputTable, executions: int, alpha: float, seed: Seed
) -> Advice:
    """Measure vote shares at each number of shots in a pilot, and scale them to the budget."""
    readout, for_each = runner.model.voter, executions // len(table)
    pilot = _some_inputs(table, _PILOT_INPUTS)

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
    return Advice(best, min(for_each // best, 10_000_000), expected, {"shots": best})


class _Choice(NamedTuple):
    """One way to run, with the chance of each input's vote for each class under it."""

    sigma: Floats
    radius: float
    """What the tolerance needs at this sigma."""
    shots: int
    copies: int
    chances: Floats


class _Tariff(NamedTuple):
    """What draws cost, as `packing.job_cost` has it but without making any batch."""

    seconds_a_shot: float
    num_inputs: int

    def round(self, choice: _Choice, inputs: Any, draws: int, deviations: float) -> Any:
        """The seconds if the fullest copy has so many standard `deviations` above its share."""
        share = inputs * draws / choice.copies
        rows = np.maximum(share + deviations * np.sqrt(share * (choice.copies > 1)), draws)
        seconds = rows * choice.shots * self.seconds_a_shot
        # A job's rows are rounded down to a power of two, so it may be only half as long as usual.
        return (inputs > 0) * (seconds + SECONDS_PER_JOB * np.ceil(2 * seconds / USUAL_SECONDS))

    def draws_for(self, choice: _Choice, seconds: float) -> int:
        a_draw = choice.shots * self.seconds_a_shot * self.num_inputs / choice.copies
        return int(min((seconds - SECONDS_PER_JOB) / a_draw, _MOST_DRAWS))


def advise_for_tolerance(
    runner: Runner,
    model_of_device: Runner,
    table: InputTable,
    tolerance: Any,
    budget: float,
    alpha: float,
    seed: Seed,
) -> Advice:
    """The cheapest choice that certifies about as many inputs as any that fits the budget."""
    goal = read_goal(tolerance, table.model, table.sigma[0])
    tariff = _Tariff(seconds_a_draw(runner, table) / cast(int, runner.shots), len(table))
    sigmas = list(_scaled_sigmas(runner, table, goal))
    rng = stream(seed.value, Purpose.PILOT)
    labels, choices = _pilot(model_of_device, table, goal, sigmas, seed, rng)
    found = []
    for share in _SHARES_OF_THE_BUDGET:
        seconds = SECONDS_PER_JOB + share * (budget - SECONDS_PER_JOB)
        best = max(
            choices, key=lambda c: _rough_share(c, labels, tariff.draws_for(c, seconds), alpha)
        )
        if procedure := _longest_procedure(runner, best, tariff, seconds, alpha):
            found.append(_rehearsed(best, procedure, labels, tariff, rng))
    most = max((advice.certified_share or 0 for advice in found), default=0)
    if most < _NEGLIGIBLE_SHARE:
        raise ValueError(
            f"no settings certify this tolerance in {budget:g} QPU seconds, of which a job takes "
            f"{SECONDS_PER_JOB:g}; raise the budget, pass fewer inputs, lower the tolerance, or "
            "train with fit(tolerance=)"
        )
    good = [a for a in found if (a.certified_share or 0) >= most - _NEGLIGIBLE_SHARE]
    return min(good, key=lambda advice: advice.seconds or 0)


def _scaled_sigmas(runner: Runner, table: InputTable, goal: Floats) -> Iterator[Floats]:
    """The present sigma, and multiples of it as far as the device takes them."""
    sigma, ceilings = table.sigma[0], np.full(len(goal), np.pi)
    for rows in table.slices():
        if (limits := runner.engine.sigma_limits(table.values_of(rows))) is not None:
            ceilings = np.clip(limits.min(axis=0), 0, ceilings)
    tried: list[float] = []
    for scale in (1, *(_needed(table, goal, sigma) / np.array(_RADII))):
        scaled = np.where(ceilings > 0, np.minimum(scale * sigma, ceilings), sigma)
        if not np.isclose(radius := _needed(table, goal, scaled), tried, rtol=0.1).any():
            check_noise(runner, _with_sigma(table, scaled))
            tried.append(radius)
            yield scaled


def _needed(table: InputTable, goal: Floats, sigma: Floats) -> float:
    noise = table.model.noise(sigma)
    return float(noise.length(noise.worst_error(goal)))


def _with_sigma(table: InputTable, sigma: Floats) -> InputTable:
    return replace(table, sigma=np.broadcast_to(sigma, table.sigma.shape))


@dataclass(frozen=True, eq=False)
class _ExactScores:
    """The work of a pilot: each draw's probabilities, and the copy that it ran on."""

    draws: Draws
    copies: int

    def batch(self, chunk: Chunk) -> Batch:
        return self.draws.batch(chunk)

    def reduce(self, chunk: Chunk, answer: Scores) -> tuple[Floats, Ints]:
        return answer.values, copy_of_each_draw(self.draws.outline(chunk), self.copies)


def _pilot(
    runner: Runner,
    table: InputTable,
    goal: Floats,
    sigmas: list[Floats],
    seed: Seed,
    rng: np.random.Generator,
) -> tuple[Ints, list[_Choice]]:
    """Each input's label under the first sigma, and all the choices with their votes."""
    copies, pace = runner.engine.info.copies, runner.engine.pace(table.states, 1)
    affordable = int(_PILOT_SECONDS / ((pace and pace.seconds) or 1e-9) / len(sigmas))
    pilot = _some_inputs(table, np.clip(affordable // _FEWEST_PILOT_DRAWS, 10, _NOISY_PILOT_INPUTS))
    count = int(np.clip(affordable // len(pilot), _FEWEST_PILOT_DRAWS, _PILOT_DRAWS))
    procedure = Procedure.choose(num_samples=count, alpha=0.5, **procedure_setting(runner, "votes"))
    labels, choices = np.empty(0, dtype=np.int64), []
    for sigma in sigmas:
        draws = Draws.on(runner, _with_sigma(pilot, sigma), procedure, seed.value, Purpose.PILOT)
        draws = replace(draws, copies=1)  # So that the draws come input by input.
        wanted = draws.chunks(0, np.arange(len(pilot)), runner.capacity(pilot.states))
        with runner.open(_ExactScores(draws, copies), Run(seed)) as run_round:
            scores, copy = map(
                np.concatenate, zip(*(d.result for d in run_round(wanted)), strict=True)
            )
        if not labels.size:
            exact = draws.statistic.summarize(scores, [count] * len(pilot), rng, 0.0)
            labels = exact[:, : procedure.num_classes].argmax(axis=1)
        for shots in _SHOTS:
            seen = sample_shots(scores, shots, rng)
            # Layouts come best first, so fewer copies are less noisy.
            for fewer in {copies, math.ceil(copies / 2)}:
                repeats = (kept := copy < fewer).reshape(len(pilot), count).sum(axis=1)
                # A unanimous pilot does not promise a unanimous run: expect half a dissent.
                votes = draws.statistic.summarize(seen[kept], repeats, rng, 0.0)
                votes = votes + 0.5 / (procedure.num_classes - 1) * (votes < repeats[:, None])
                chances = votes / np.maximum(votes.sum(axis=1), repeats)[:, None]
                choices.append(_Choice(sigma, _needed(table, goal, sigma), shots, fewer, chances))
    return labels, choices


def _rough_share(choice: _Choice, labels: Ints, draws: int, alpha: float) -> float:
    """The share that one look would certify, which is enough to rank the choices."""
    from scipy.stats import binom

    if draws < 1:
        return 0.0
    enough = binom.isf(alpha / 2, draws, ndtr(choice.radius))
    return float(binom.sf(enough, draws, choice.chances[np.arange(len(labels)), labels]).mean())


def _longest_procedure(
    runner: Runner, choice: _Choice, tariff: _Tariff, seconds: float, alpha: float
) -> Procedure | None:
    """That of ``certify`` with the most draws that fit in the seconds even if no input stops."""
    a_draw = choice.shots * tariff.seconds_a_shot / choice.copies
    draws = tariff.draws_for(choice, seconds)
    while draws > 0:
        try:
            procedure = Procedure.choose(
                num_samples=draws,
                alpha=alpha,
                target_radius=choice.radius,
                least_round=least_round(a_draw * tariff.num_inputs),
                **procedure_setting(runner, "votes"),
            )
        except ValueError:  # So few draws cannot reach the radius.
            return None
        rounds = np.diff([0, *procedure.looks])
        most = 1.01 * sum(tariff.round(choice, tariff.num_inputs, each, 4.0) for each in rounds)
        if most <= seconds:
            return procedure
        draws = int(draws * min(0.98, seconds / most))
    return None


def _rehearsed(
    choice: _Choice, procedure: Procedure, labels: Ints, tariff: _Tariff, rng: np.random.Generator
) -> Advice:
    """Run the procedure many times on votes with the pilot's chances."""
    chances = np.tile(choice.chances, (_REHEARSALS, 1))
    with_none = np.column_stack([chances, np.zeros(len(chances))])
    tracker, seconds = (
        procedure.start(len(chances), np.empty((len(chances), 0))),
        np.zeros(_REHEARSALS),
    )
    # Near the mean of the largest of so many standard normal numbers.
    fullest = math.sqrt(2 * math.log(choice.copies)) * 0.76
    for draws in np.diff([0, *procedure.looks]):
        if not (active := np.asarray(tracker.active)).size:
            break
        going = np.bincount(active // len(labels), minlength=_REHEARSALS)
        seconds += tariff.round(choice, going * tariff.num_inputs / len(labels), draws, fullest)
        tracker.observe(rng.multinomial(draws, with_none[active])[:, :-1])
    decision = tracker.decision()
    kept = (decision.status == "certified") & (decision.label == np.tile(labels, _REHEARSALS))
    return Advice(
        choice.shots,
        procedure.num_samples,
        {choice.shots: float(decision.radius.mean())},
        {"sigma": choice.sigma.copy(), "shots": choice.shots, "copies": choice.copies},
        float(seconds.mean()),
        float(kept.mean()),
    )


def _some_inputs(table: InputTable, most: int) -> InputTable:
    return table.take(np.unique(np.linspace(0, len(table) - 1, most).astype(np.int64)))
