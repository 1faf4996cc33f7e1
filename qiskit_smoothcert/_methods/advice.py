"""Chooses the settings for a call on a device from a simulated pilot, for ``advise``.

The pilot's draws are its own, so it may look at the very inputs that are to be certified. Nothing
is submitted, and no certificate rests on what it finds.
"""

import math
from dataclasses import dataclass, field, replace
from functools import cache, lru_cache, partial
from itertools import product
from typing import Any, NamedTuple, cast

import numpy as np
from scipy.special import ndtr, ndtri

from .._engines.base import Batch, Scores
from .._engines.device.copies import copy_of_each_draw
from .._engines.device.target import SECONDS_PER_JOB
from .._engines.goal import Goal
from .._engines.select import Runner, RunOptions, build_runner, for_pricing, model_of_device
from .._execution.budget import estimate_seconds
from .._execution.chunks import Chunk, Summary
from .._execution.execute import Controls, execute
from .._execution.streams import Purpose, Seed, stream
from .._execution.task import Session
from .._model.pubs import InputTable
from .._model.readout import ObservableReadout
from .._model.votes import sample_shots
from .._numbers import Floats, Ints
from ..stats._procedure import Procedure
from .certify import (
    PREDICTION_DRAWS,
    CertifyOptions,
    prediction,
    prediction_procedure,
    procedure_setting,
    seconds_a_draw,
)
from .rehearsal import REHEARSALS, rehearse
from .sampling import Draws, Sampling
from .statistic import Votes

_PILOT_DRAWS = 1000  # For each input and setting.
_MIN_PILOT_DRAWS = 100  # A slow circuit gets fewer inputs, rather than fewer draws than this.
_IDEAL_PILOT_INPUTS = 20
_NOISY_PILOT_INPUTS = 64
_PILOT_SECONDS = 10.0  # By the simulator's estimate.
_MAX_PILOT_SCORES = 2**22  # Those of one setting are held at once.
_MAX_SHOTS = 4096
_RETEST_FACTOR = 8  # Retest the best settings with more draws, to reduce selection bias.
_SHOTS = (1, 3, 7, 15, 31, 63, 127, 255, 511, 1023)
"""Odd, so that two classes never tie."""
_RADII = (0.15, 0.25, 0.4, 0.6, 0.85, 1.2, 1.7, 2.3)
"""Sigma is scaled so that the tolerance needs each of these in turn."""
_SHARES_OF_THE_BUDGET = (1, 0.7, 0.5, 0.35, 0.25, 0.12, 0.06, 0.03, 0.01)
_MAX_DRAWS = 100_000
_MARGIN = 1.02
"""For the call's own deal to the copies, and for gate times that a new calibration changes."""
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
        seconds: With a tolerance, the expected QPU seconds; under ``"device"``, for predicting.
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
        if "copies" not in self.options:
            return (
                f"Use these options (shots={self.shots} and a sigma): expect "
                f"{self.certified_share:.0%} of the inputs certified for no QPU time, and "
                f"{self.seconds:.1f} QPU s to predict them all if they are clear"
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
    pilot = _some_inputs(table, _IDEAL_PILOT_INPUTS)

    def fixed(draws: int, level: float) -> Procedure:
        return Procedure.choose(
            num_classes=readout.num_classes,
            num_samples=draws,
            alpha=level,
            exhaustive=readout.exhaustive,
        )

    expected: dict[int, float] = {}
    simulator: Runner | None = None
    for shots in (2**power for power in range(_MAX_SHOTS.bit_length())):
        try:
            full = fixed(min(for_each // shots, 10_000_000), alpha)
        except ValueError as error:
            if expected:
                break
            raise ValueError(
                f"{executions} executions leave {for_each} for each input, too few even at one "
                f"shot a draw: {error}"
            ) from None
        if simulator is None or not simulator.engine.info.exact:
            simulator = build_runner(runner.model, RunOptions(shots=shots))
        simulator = replace(simulator, shots=shots)  # An exact engine serves for all shots.
        votes = Votes(runner.model, fixed(_PILOT_DRAWS, 0.5))
        task = Sampling(simulator, pilot, votes, Purpose.PILOT, seed.value)
        counts = execute(task, Controls(seed)).result.counts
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

    radius: float
    """What the tolerance needs at its sigma."""
    shots: int
    copies: int
    chances: Floats

    def draws_in(self, seconds: float, seconds_a_shot: float) -> int:
        """The most draws that the time could hold, if a shot for every input takes so long."""
        a_draw = self.shots * seconds_a_shot / self.copies
        return int(min((seconds - SECONDS_PER_JOB) / a_draw, _MAX_DRAWS))


def advise_for_tolerance(
    runner: Runner, table: InputTable, options: CertifyOptions, budget: float, seed: Seed
) -> Advice:
    """The cheapest choice that certifies about as many inputs as any that fits the budget."""
    goal = options.goal(runner, table)
    if goal.has_device_faults or goal.has_device_tolerance:
        return _advise_for_device(goal, table, options, budget, seed)
    # More copies than inputs would make certificates assume that copies never err together.
    simulator = model_of_device(runner, len(table) if table.states is None else 1)
    sigmas, rng = _scaled_sigmas(goal, table), stream(seed.value, Purpose.PILOT)
    some, count, more = _pilot_size(simulator, table, len(sigmas))

    @lru_cache(1)
    def pilot(radius: float, draws: int) -> _PilotScores:
        return _run_pilot(simulator, _with_sigma(some, sigmas[radius]), draws, goal, seed)

    every = simulator.engine.info.copies
    labels = pilot(next(iter(sigmas)), count).chances(None, every, rng).argmax(axis=1)
    # Layouts come best first, so fewer are less noisy; but one alone would not be moved.
    fewer = min(every, max(2, math.ceil(every / 2)))
    choices = [
        _Choice(radius, shots, copies, pilot(radius, count).chances(shots, copies, rng))
        for radius, shots, copies in product(sigmas, _SHOTS, {every, fewer})
    ]
    a_shot = seconds_a_draw(runner, table) * len(table) / cast(int, runner.shots)
    pricing, found = cache(partial(for_pricing, runner, simulator)), []
    for share in _SHARES_OF_THE_BUDGET:
        seconds = SECONDS_PER_JOB + share * (budget - SECONDS_PER_JOB)
        best = max(
            choices,
            key=lambda c: _rough_share(c, labels, c.draws_in(seconds, a_shot), options.alpha),
        )
        device, scaled = pricing(best.shots, best.copies), _with_sigma(table, sigmas[best.radius])
        longest = replace(options, num_samples=best.draws_in(seconds, a_shot))
        if sampling := _sampling_within(seconds, device, scaled, longest, seed):
            chances = pilot(best.radius, more).chances(best.shots, best.copies, rng)
            found.append(_rehearse(best._replace(chances=chances), sampling, labels, rng))
    return _cheapest_of_the_best(found, budget)


def _advise_for_device(
    goal: Goal, table: InputTable, options: CertifyOptions, budget: float, seed: Seed
) -> Advice:
    """The votes are simulated and the layouts are chosen, so only predictions have a price."""
    runner, simulator = goal.runner, goal.voter
    if runner.shots is None:
        raise ValueError("the pilot needs votes from shots; ask clf.with_options(shots=255)")
    sigmas, rng = _scaled_sigmas(goal, table), stream(seed.value, Purpose.PILOT)
    some, _, draws = _pilot_size(simulator, table, len(sigmas))
    prices = {}
    for shots in _SHOTS:
        device = for_pricing(runner, runner, shots, runner.engine.info.copies)
        procedure = prediction_procedure(device, PREDICTION_DRAWS, options.alpha, "votes", table)
        first_round = prediction(device, table, procedure, seed.value).rounds()[0]
        prices[shots] = estimate_seconds(device.engine, first_round)
    found, labels, every = [], None, simulator.engine.info.copies
    for radius, sigma in sigmas.items():
        scores = _run_pilot(simulator, _with_sigma(some, sigma), draws, goal, seed)
        if labels is None:
            labels = scores.chances(None, every, rng).argmax(axis=1)
        for shots in (shots for shots in _SHOTS if _MARGIN * prices[shots] <= budget):
            choice = _Choice(radius, shots, every, scores.chances(shots, every, rng))
            share = _rough_share(choice, labels, options.num_samples, options.alpha)
            radii = {shots: float(np.maximum(ndtri(choice.chances.max(axis=1)), 0).mean())}
            chosen = {"sigma": sigma, "shots": shots}
            found.append(Advice(shots, options.num_samples, radii, chosen, prices[shots], share))
    return _cheapest_of_the_best(found, budget)


def _cheapest_of_the_best(found: list[Advice], budget: float) -> Advice:
    most = max((advice.certified_share or 0 for advice in found), default=0)
    if most < _NEGLIGIBLE_SHARE:
        raise ValueError(
            f"no settings certify this tolerance in {budget:g} QPU seconds, of which a job takes "
            f"{SECONDS_PER_JOB:g}; raise the budget, pass fewer inputs, lower the tolerance, or "
            "train with fit(tolerance=)"
        )
    good = [a for a in found if (a.certified_share or 0) >= most - _NEGLIGIBLE_SHARE]
    return min(good, key=lambda advice: advice.seconds or 0)


def _scaled_sigmas(goal: Goal, table: InputTable) -> dict[float, Floats]:
    """The present sigma, and multiples as far as the device takes them, by the radius they need."""
    runner, sigma = goal.runner, table.sigma[0]
    has_period = not table.model.error_model.on_features
    ceilings = np.full(len(sigma), np.pi if has_period else np.inf)
    for rows in table.slices():
        if (limits := runner.engine.sigma_limits(table.values_of(rows))) is not None:
            ceilings = np.clip(limits.min(axis=0), 0, ceilings)
    found: dict[float, Floats] = {}
    for scale in (1, *(goal.needed_radius(sigma) / np.array(_RADII))):
        scaled = np.where(ceilings > 0, np.minimum(scale * sigma, ceilings), sigma)
        if not np.isclose(radius := goal.needed_radius(scaled), [*found], rtol=0.1).any():
            for rows in table.slices():
                runner.engine.check_noise(table.values_of(rows), scaled)
            found[radius] = scaled
    return found


def _with_sigma(table: InputTable, sigma: Floats) -> InputTable:
    return replace(table, sigma=np.broadcast_to(sigma, table.sigma.shape))


def _pilot_size(simulator: Runner, table: InputTable, sigmas: int) -> tuple[InputTable, int, int]:
    """The pilot's inputs, the draws of each at every sigma, and those for a closer look."""
    pace = simulator.engine.pace(table.states, 1)
    affordable = int(_PILOT_SECONDS / ((pace and pace.seconds) or 1e-9) / sigmas)
    some = _some_inputs(table, np.clip(affordable // _MIN_PILOT_DRAWS, 10, _NOISY_PILOT_INPUTS))
    most = min(affordable, _MAX_PILOT_SCORES // table.model.readout.num_classes) // len(some)
    count = int(np.clip(most, _MIN_PILOT_DRAWS, _PILOT_DRAWS))
    return some, count, int(np.clip(most, count, _RETEST_FACTOR * count))


class _PilotScores(NamedTuple):
    """The scores of some draws for each input, and the copy that each draw ran on."""

    votes: Votes
    scores: Floats
    """Shape (inputs, draws, classes)."""
    copy: Ints
    """Shape (inputs, draws)."""
    shot_noise: Floats | None = None
    """For observables, a deviation from each of the scores with the covariance of one shot."""

    def chances(self, shots: int | None, copies: int, rng: np.random.Generator) -> Floats:
        """Those of each input's vote for each class, on the first so many copies."""
        kept = self.copy < copies
        seen = self.scores[kept]
        if shots is not None and self.shot_noise is not None:
            seen = seen + self.shot_noise[kept] / math.sqrt(shots)
        elif shots is not None:
            seen = sample_shots(seen, shots, rng)
        repeats = kept.sum(axis=1)
        faults = self.votes.faults if shots is not None else None
        if faults is not None and self.shot_noise is not None:  # A ruined shot adds the constant.
            constants, _ = cast(ObservableReadout, faults.readout).coefficients
            seen = seen + faults.rate * (constants - seen)
        statistic = replace(self.votes, faults=faults and replace(faults, shots=shots))
        votes = statistic.summarize(seen, repeats, rng, 0.0)
        # A unanimous pilot does not promise a unanimous run: expect half a dissent.
        votes = votes + 0.5 / (votes.shape[1] - 1) * (votes < repeats[:, None])
        return np.asarray(votes / np.maximum(votes.sum(axis=1), repeats)[:, None])


def _run_pilot(
    simulator: Runner, table: InputTable, draws: int, goal: Goal, seed: Seed
) -> _PilotScores:
    found = execute(_Pilot(simulator, table, draws, seed.value), Controls(seed)).result
    return cast(_PilotScores, found._replace(votes=replace(found.votes, faults=goal.faults)))


class _BareChunk(Chunk):
    """The same draws, whose observables are wanted without shot noise."""


class _UnreducedDraws(Draws):
    def batch(self, chunk: Chunk) -> Batch:
        return replace(super().batch(chunk), bare=isinstance(chunk, _BareChunk))

    def reduce(self, chunk: Chunk, answer: Scores) -> Summary:
        return Summary(answer.values)


class _Pilot(Sampling):
    """Keeps its draws' scores, so that votes can be cast on them for any shots and copies."""

    def __init__(self, simulator: Runner, table: InputTable, count: int, seed: int) -> None:
        setting = procedure_setting(simulator, "votes")
        votes = Votes(table.model, Procedure.choose(num_samples=count, alpha=0.5, **setting))
        super().__init__(simulator, table, votes, Purpose.PILOT, seed)
        input_by_input = replace(self.work, apart=False)
        self.work = _UnreducedDraws(**vars(input_by_input))

    def perform(self, session: Session) -> _PilotScores:
        chunks = list(self.chunks(0, np.arange(len(self.table))))
        copies = self.runner.engine.info.copies
        scores = np.concatenate([summary.values for summary, _ in session.run(chunks)])
        copy = np.concatenate([copy_of_each_draw(self.work.outline(c), copies) for c in chunks])
        shape = len(self.table), self.statistic.looks[-1]
        scores, noise = scores.reshape(*shape, -1), None
        if isinstance(self.table.model.readout, ObservableReadout):
            bare = session.run(_BareChunk(chunk.name, chunk.spans) for chunk in chunks)
            means = np.concatenate([summary.values for summary, _ in bare]).reshape(scores.shape)
            scores, noise = means, (scores - means) * math.sqrt(self.runner.shots or 1)
        return _PilotScores(cast(Votes, self.statistic), scores, copy.reshape(shape), noise)


def _rough_share(choice: _Choice, labels: Ints, draws: int, alpha: float) -> float:
    """The share that one look would certify, which is enough to rank the choices."""
    from scipy.stats import binom

    if draws < 1:
        return 0.0
    enough = binom.isf(alpha / 2, draws, ndtr(choice.radius))
    return float(binom.sf(enough, draws, choice.chances[np.arange(len(labels)), labels]).mean())


def _sampling_within(
    seconds: float, device: Runner, table: InputTable, options: CertifyOptions, seed: Seed
) -> Sampling | None:
    """That of ``certify``, with so few draws that it fits in the seconds even if no input stops."""
    while True:
        try:
            sampling = options.sampling(options.goal(device, table), table, seed.value)
        except ValueError:  # So few draws cannot reach the radius.
            return None
        needed = _MARGIN * sum(estimate_seconds(device.engine, each) for each in sampling.rounds())
        if needed <= seconds:
            return sampling
        fewer = int(options.num_samples * min(0.98, seconds / needed))
        options = replace(options, num_samples=fewer)


def _rehearse(
    choice: _Choice, sampling: Sampling, labels: Ints, rng: np.random.Generator
) -> Advice:
    """Run the procedure many times on votes with the pilot's chances."""
    procedure, table = cast(Votes, sampling.statistic).procedure, sampling.table
    seconds, decision = rehearse(sampling, choice.chances, rng)
    kept = (decision.status == "certified") & (decision.label == np.tile(labels, REHEARSALS))
    return Advice(
        choice.shots,
        procedure.num_samples,
        {choice.shots: float(decision.radius.mean())},
        {"sigma": table.sigma[0].copy(), "shots": choice.shots, "copies": choice.copies},
        seconds,
        float(kept.mean()),
    )


def _some_inputs(table: InputTable, most: int) -> InputTable:
    return table.take(np.unique(np.linspace(0, len(table) - 1, most).astype(np.int64)))
