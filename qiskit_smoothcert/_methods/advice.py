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
from scipy.special import ndtr

from .._engines.base import Scores
from .._engines.device.copies import copy_of_each_draw
from .._engines.device.target import SECONDS_PER_JOB
from .._engines.runner import Runner
from .._engines.select import build_runner, for_pricing, model_of_device
from .._execution.execute import Run
from .._execution.streams import Purpose, Seed, stream
from .._model.pubs import InputTable
from .._model.votes import sample_shots
from .._numbers import Floats, Ints
from ..stats._procedure import Procedure
from .certify import CertifyOptions, procedure_setting, seconds_a_draw
from .draws import Chunk, Draws, check_noise
from .evidence import gather

_PILOT_INPUTS, _PILOT_DRAWS, _MOST_SHOTS = 20, 1000, 4096

_NOISY_PILOT_INPUTS, _FEWEST_PILOT_DRAWS, _PILOT_SECONDS = 64, 100, 10.0
_CLOSER_LOOK, _MOST_PILOT_SCORES = 8, 2**22
"""The best choices get up to so many times the pilot's draws: luck has helped them to be best."""
_SHOTS = (1, 3, 7, 15, 31, 63, 127, 255, 511, 1023)
"""Odd, so that two classes never tie."""
_RADII = (0.15, 0.25, 0.4, 0.6, 0.85, 1.2, 1.7, 2.3)
"""Sigma is scaled so that the tolerance needs each of these in turn."""
_SHARES_OF_THE_BUDGET = (1, 0.7, 0.5, 0.35, 0.25, 0.12, 0.06, 0.03, 0.01)
_MOST_DRAWS = 100_000
_REHEARSALS = 50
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

    radius: float
    """What the tolerance needs at its sigma."""
    shots: int
    copies: int
    chances: Floats

    def draws_in(self, seconds: float, seconds_a_shot: float) -> int:
        """The most draws that the time could hold, if a shot for every input takes so long."""
        a_draw = self.shots * seconds_a_shot / self.copies
        return int(min((seconds - SECONDS_PER_JOB) / a_draw, _MOST_DRAWS))


def advise_for_tolerance(
    runner: Runner, table: InputTable, options: CertifyOptions, seed: Seed
) -> Advice:
    """The cheapest choice that certifies about as many inputs as any that fits the budget."""
    # More copies than inputs would make certificates assume that copies never err together.
    simulator = model_of_device(runner, len(table) if table.states is None else 1)
    goal, budget = options.goal(table), cast(float, options.budget)
    sigmas, rng = _scaled_sigmas(runner, table, goal), stream(seed.value, Purpose.PILOT)
    some, count, more = _pilot_size(simulator, table, len(sigmas))

    @lru_cache(1)
    def pilot(radius: float, draws: int) -> _Pilot:
        return _Pilot(simulator, _with_sigma(some, sigmas[radius]), draws, seed)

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
        if draws := _draws_within(seconds, device, scaled, longest, seed):
            chances = pilot(best.radius, more).chances(best.shots, best.copies, rng)
            found.append(_rehearsed(best._replace(chances=chances), device, draws, labels, rng))
    most = max((advice.certified_share or 0 for advice in found), default=0)
    if most < _NEGLIGIBLE_SHARE:
        raise ValueError(
            f"no settings certify this tolerance in {budget:g} QPU seconds, of which a job takes "
            f"{SECONDS_PER_JOB:g}; raise the budget, pass fewer inputs, lower the tolerance, or "
            "train with fit(tolerance=)"
        )
    good = [a for a in found if (a.certified_share or 0) >= most - _NEGLIGIBLE_SHARE]
    return min(good, key=lambda advice: advice.seconds or 0)


def _scaled_sigmas(runner: Runner, table: InputTable, goal: Floats) -> dict[float, Floats]:
    """The present sigma, and multiples as far as the device takes them, by the radius they need."""
    sigma, ceilings = table.sigma[0], np.full(len(goal), np.pi)
    for rows in table.slices():
        if (limits := runner.engine.sigma_limits(table.values_of(rows))) is not None:
            ceilings = np.clip(limits.min(axis=0), 0, ceilings)
    found: dict[float, Floats] = {}
    for scale in (1, *(_needed(table, goal, sigma) / np.array(_RADII))):
        scaled = np.where(ceilings > 0, np.minimum(scale * sigma, ceilings), sigma)
        if not np.isclose(radius := _needed(table, goal, scaled), [*found], rtol=0.1).any():
            check_noise(runner, _with_sigma(table, scaled))
            found[radius] = scaled
    return found


def _needed(table: InputTable, goal: Floats, sigma: Floats) -> float:
    noise = table.model.noise(sigma)
    return float(noise.length(noise.worst_error(goal)))


def _with_sigma(table: InputTable, sigma: Floats) -> InputTable:
    return replace(table, sigma=np.broadcast_to(sigma, table.sigma.shape))


def _pilot_size(simulator: Runner, table: InputTable, sigmas: int) -> tuple[InputTable, int, int]:
    """The pilot's inputs, the draws of each at every sigma, and those for a closer look."""
    pace = simulator.engine.pace(table.states, 1)
    affordable = int(_PILOT_SECONDS / ((pace and pace.seconds) or 1e-9) / sigmas)
    some = _some_inputs(table, np.clip(affordable // _FEWEST_PILOT_DRAWS, 10, _NOISY_PILOT_INPUTS))
    most = min(affordable, _MOST_PILOT_SCORES // table.model.readout.num_classes) // len(some)
    count = int(np.clip(most, _FEWEST_PILOT_DRAWS, _PILOT_DRAWS))
    return some, count, int(np.clip(most, count, _CLOSER_LOOK * count))


class _Pilot:
    """The exact probabilities of some draws for each input, and the copy that each draw ran on."""

    def __init__(self, simulator: Runner, table: InputTable, count: int, seed: Seed) -> None:
        setting = procedure_setting(simulator, "votes")
        procedure = Procedure.choose(num_samples=count, alpha=0.5, **setting)
        draws = Draws.on(simulator, table, procedure, seed.value, Purpose.PILOT)
        self._copies, self._draws = draws.copies, replace(draws, copies=1)  # Input by input.
        self.batch, self.outline = self._draws.batch, self._draws.outline
        wanted = self._draws.chunks(0, np.arange(len(table)), simulator.capacity(table.states))
        with simulator.open(self, Run(seed)) as run_round:
            results = zip(*(done.result for done in run_round(wanted)), strict=True)
            self._scores, self._copy = map(np.concatenate, results)

    def reduce(self, chunk: Chunk, answer: Scores) -> tuple[Floats, Ints]:
        return answer.values, copy_of_each_draw(self.outline(chunk), self._copies)

    def chances(self, shots: int | None, copies: int, rng: np.random.Generator) -> Floats:
        """Those of each input's vote for each class, on the first so many copies."""
        seen = self._scores[kept := self._copy < copies]
        seen = seen if shots is None else sample_shots(seen, shots, rng)
        repeats = kept.reshape(len(self._draws.table), -1).sum(axis=1)
        votes = self._draws.statistic.summarize(seen, repeats, rng, 0.0)
        # A unanimous pilot does not promise a unanimous run: expect half a dissent.
        votes = votes + 0.5 / (votes.shape[1] - 1) * (votes < repeats[:, None])
        return np.asarray(votes / np.maximum(votes.sum(axis=1), repeats)[:, None])


def _rough_share(choice: _Choice, labels: Ints, draws: int, alpha: float) -> float:
    """The share that one look would certify, which is enough to rank the choices."""
    from scipy.stats import binom

    if draws < 1:
        return 0.0
    enough = binom.isf(alpha / 2, draws, ndtr(choice.radius))
    return float(binom.sf(enough, draws, choice.chances[np.arange(len(labels)), labels]).mean())


def _draws_within(
    seconds: float, device: Runner, table: InputTable, options: CertifyOptions, seed: Seed
) -> Draws | None:
    """Those of ``certify``, made so few that they fit in the seconds even if no input stops."""
    capacity = device.capacity(table.states)
    while True:
        try:
            procedure = options.procedure(device, table)
        except ValueError:  # So few draws cannot reach the radius.
            return None
        draws = Draws.on(device, table, procedure, seed.value, Purpose.CERTIFICATION)
        looks = range(len(procedure.looks))
        most = _MARGIN * sum(draws.seconds(device, look, len(table), capacity) for look in looks)
        if most <= seconds:
            return draws
        options = replace(options, num_samples=int(options.num_samples * min(0.98, seconds / most)))


def _rehearsed(
    choice: _Choice, device: Runner, draws: Draws, labels: Ints, rng: np.random.Generator
) -> Advice:
    """Run the procedure many times on votes with the pilot's chances."""
    procedure, capacity = cast(Procedure, draws.procedure), device.capacity(draws.table.states)
    chances = np.tile(choice.chances, (_REHEARSALS, 1))
    with_none = np.column_stack([chances, np.zeros(len(chances))])
    tracker, seconds = procedure.start(len(chances), np.empty((len(chances), 0))), 0.0
    for look, count in enumerate(np.diff([0, *procedure.looks])):
        if not (active := np.asarray(tracker.active)).size:
            break
        runs = len(np.unique(active // len(labels)))
        inputs = round(len(draws.table) * len(active) / (runs * len(labels)))
        seconds += runs / _REHEARSALS * draws.seconds(device, look, inputs, capacity)
        tracker.observe(rng.multinomial(count, with_none[active])[:, :-1])
    decision = tracker.decision()
    kept = (decision.status == "certified") & (decision.label == np.tile(labels, _REHEARSALS))
    return Advice(
        choice.shots,
        procedure.num_samples,
        {choice.shots: float(decision.radius.mean())},
        {"sigma": draws.table.sigma[0].copy(), "shots": choice.shots, "copies": choice.copies},
        seconds,
        float(kept.mean()),
    )


def _some_inputs(table: InputTable, most: int) -> InputTable:
    return table.take(np.unique(np.linspace(0, len(table) - 1, most).astype(np.int64)))
