"""Settles a fit's options for its model, engine and data.

`Fit` builds one `TrainingProblem`, which knows the coordinates that the optimizer moves and the
chunks of each iteration. No sigma may pass what the engine can run.
"""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import compress
from typing import NamedTuple, TypeAlias

import numpy as np

from .._circuits.expressions import parameters_of
from .._engines.goal import Goal
from .._engines.select import Runner
from .._engines.simulator import unsupported_reason
from .._execution.streams import Purpose, stream
from .._model.inputs import Inputs
from .._model.model import Model
from .._model.noise import Noise
from .._numbers import Bools, Floats, Ints
from ._evaluation import NOISE, ORDER, START, Evaluation, TrainingRound, divide
from ._objectives import CoverageLoss, build_loss, score_span
from ._optimizers import Gradient
from ._options import FitOptions
from ._units import Units

Labelled: TypeAlias = tuple[Inputs, Ints]

# The default iterations, each with its batch size.
GRADIENT_LENGTH = 1500, 32
PAPER_LENGTH = 3000, 16
SAMPLER_LENGTH = 200, 16  # Where a draw takes milliseconds, or costs money.
SNES_BATCH = 32
SNES_ITERATIONS = 500, 1500  # The least and the most.
SNES_ITERATIONS_A_WEIGHT = 25  # The noise in an estimated slope grows with their number.

CIRCUIT_SIZES = 16, 48  # The free weights of a small circuit, and of a large one.
TEMPERATURE = 0.025  # Of the log-loss.
SMALL_CIRCUITS_TEMPERATURE = 0.05  # Under the default sNES. Few gates leave wide leads.
FEW_CLASSES = 4  # Among more, each has less of the probability, and so narrower leads.

VALIDATION_DRAWS = 16
SCREENED_DRAWS = 32  # The random starts that the gradient optimizer chooses among.
SCREENING_SCALE = 2.0  # Wide enough for those starts to be unrelated.
GAIN_SCALE = 0.25
"""That of a weight that multiplies a feature. A large one would scatter alike inputs."""
DRAWS_FOR_A_SPREAD = 8  # The least that show the spread of a lead, which a tolerance needs.
SEARCH_SCALE = 0.1
"""The first scale at which sNES searches a weight that has no sigma."""
SEARCH_LENGTH = 0.4  # The default sNES keeps the norm of all those scales below this.
FIRST_RADIUS = 6.4
"""The most that a tolerance may need at the first sigma, which a short fit could not grow more."""
EVEN_SHARE = 0.2  # Of the default sNES's batch. The rest goes to inputs whose losses differ.


class OptimizerState(NamedTuple):
    """All that the next iteration depends on; its arrays are never changed in place."""

    iteration: int
    center: Floats
    scale: Floats
    moments: Floats
    """Adam's first and second moments, each for the centers and for ln scale."""
    spreads: Floats
    """Under the default sNES, the recent spread of each input's losses; 0 before its first."""


class Begun(NamedTuple):
    """The coordinates with which a fit began, and so goes on."""

    columns: list[int] | None = None
    units: Floats | None = None


@dataclass(frozen=True, eq=False)
class SearchSpace:
    """One coordinate, with a center and a scale, for each column that is learned or smoothed.

    A weight that is a site has theta as its center and sigma as its scale. Any other weight has
    a scale only for the search, and any other site has its center frozen at 0. Columns that
    cannot affect the scores have no coordinate.
    """

    model: Model
    columns: Ints
    frozen: Bools
    smoothed: Bools
    inert_sites: Bools
    """Over the model's sites: those that are smoothed and cannot affect the scores."""
    ceilings: Floats
    """The largest scale that the engine can run."""
    units: Floats
    """The change in each coordinate that counts as a radian."""
    screening_scales: Floats
    all_units: Floats
    """The units of all the model's columns."""
    _centers: Floats
    _scales: Floats

    @classmethod
    def of(
        cls,
        model: Model,
        theta: Floats,
        sigma: Floats,
        frozen_weights: Bools,
        *,
        inert: Bools,
        inert_sigma: float | None,
        site_ceilings: Floats,
        units: Units,
    ) -> "SearchSpace":
        """Start at `theta` and `sigma`; inert sites are raised to `inert_sigma`, if it is given."""
        centers, scales = np.zeros((2, len(model.columns)))
        centers[model.weight_columns], scales[model.site_columns] = theta, sigma
        learned, smoothed = np.zeros(len(model.columns), dtype=bool), scales > 0
        learned[model.weight_columns] = ~frozen_weights
        ceilings = np.full(len(model.columns), np.inf)
        ceilings[model.site_columns] = site_ceilings
        if inert_sigma is not None:
            raised = np.maximum(scales, np.minimum(inert_sigma * units.sizes, ceilings))
            scales = np.where(inert & smoothed, raised, scales)
        columns = np.flatnonzero((learned | smoothed) & ~inert)
        screening_scales = np.where(units.is_gain, GAIN_SCALE, SCREENING_SCALE) * units.sizes
        return cls(
            model=model,
            columns=columns,
            frozen=~learned[columns],
            smoothed=smoothed[columns],
            inert_sites=(inert & smoothed)[model.site_columns],
            ceilings=ceilings[columns],
            units=units.sizes[columns],
            screening_scales=screening_scales[columns],
            all_units=units.sizes,
            _centers=centers,
            _scales=scales,
        )

    def start(self, search_scale: float) -> tuple[Floats, Floats]:
        """The first center and scale of each coordinate."""
        scale = np.where(self.smoothed, self._scales[self.columns], search_scale * self.units)
        return self._centers[self.columns], scale

    def starting_at(self, scale: Floats) -> "SearchSpace":
        scales = self._scales.copy()
        scales[self.columns] = scale
        return replace(self, _scales=scales)

    def by_size(self, small: float, large: float) -> float:
        """A setting that goes from its value for a small circuit to that for a large one."""
        return float(np.interp(np.count_nonzero(~self.frozen), CIRCUIT_SIZES, (small, large)))

    def per_coordinate(self, per_site: Floats) -> Floats:
        values = np.zeros(len(self.model.columns))
        values[self.model.site_columns] = per_site
        return values[self.columns]

    def theta(self, center: Floats) -> Floats:
        centers = self._centers.copy()
        centers[self.columns] = center
        return centers[self.model.weight_columns]

    def sigma(self, scale: Floats) -> Floats:
        scales = self._scales.copy()
        scales[self.columns] = scale * self.smoothed
        return scales[self.model.site_columns]


@dataclass(frozen=True, eq=False)
class TrainingProblem:
    """The options with their defaults settled for this model, engine and data."""

    runner: Runner
    options: FitOptions
    space: SearchSpace
    work: Evaluation
    iterations: int
    batch_size: int
    capacity: dict[Purpose, tuple[int, int]]

    @classmethod
    def of(
        cls,
        runner: Runner,
        data: dict[Purpose, Labelled],
        theta: Floats | None,
        sigma: Floats,
        seed: int,
        options: FitOptions,
        begun: Begun,
        goal: Goal,
    ) -> "TrainingProblem":
        settings, inputs = options.settings, data[Purpose.TRAINING][0]
        if options.follows_paper:  # Its checkpoints go on with every site in the norm.
            goal = replace(goal, idle=np.zeros_like(goal.idle))
        if options.patience is not None and Purpose.VALIDATION not in data:
            raise ValueError("patience stops on validation data; pass validation=(X, y) with it")
        if isinstance(settings, Gradient) and not runner.engine.info.differentiable:
            limit = unsupported_reason(runner.model)
            reason = limit or f"this classifier has noise or shots, on {runner.engine.info.name}"
            copy = "" if limit else ", or train a copy from with_options(sampler=None, shots=None)"
            raise ValueError(
                "the gradient optimizer needs the built-in simulator's exact scores, but "
                f'{reason}; pass optimizer="snes"{copy}'
            )
        space = _space(runner, data, theta, sigma, seed, options, begun)
        temperature = TEMPERATURE
        if options.draws_per_input:
            temperature = _snes_temperature(space, data[Purpose.TRAINING][1])
        loss = build_loss(options.objective, runner, goal, temperature)
        if isinstance(loss, CoverageLoss) and options.draws_per_input:
            largest = np.minimum(settings.max_sigma * space.units, space.ceilings)
            first = space.start(0)[1]
            loss = loss.cautious(space.sigma(largest if settings.eta_sigma else first))
            needed = np.sqrt(loss.squared_norm(space.sigma(first))[0])
            if settings.eta_sigma and needed > FIRST_RADIUS:
                wider = np.minimum(first * needed / FIRST_RADIUS, largest)
                space = space.starting_at(np.maximum(first, wider))
        iterations, batch_size = _default_length(runner, options, space)
        work = Evaluation(
            model=runner.model,
            data=data,
            columns=space.columns,
            loss=loss,
            fault_rate=goal.fault_rate,
            seed=seed,
            mirrored=settings.mirrored,
            differentiated=isinstance(settings, Gradient),
            screens=theta is None,
            simulated_shots=runner.simulated_shots,
            witnessed=False,
        )
        capacity = {purpose: runner.capacity(given.states) for purpose, (given, _) in data.items()}
        batch_size = min(options.batch_size or batch_size, len(inputs))
        iterations = options.iterations or iterations
        return cls(runner, options, space, work, iterations, batch_size, capacity)

    @property
    def check_every(self) -> int:
        """The iterations between two checks on validation data."""
        return max(1, min(50, self.iterations // 10, self.options.patience or 50))

    def is_checked(self, iteration: int) -> bool:
        due = iteration % self.check_every == 0 or iteration == self.iterations
        return due and Purpose.VALIDATION in self.work.data

    def is_screening(self, state: OptimizerState) -> bool:
        return self.work.screens and state.iteration == 0

    def first_state(self) -> OptimizerState:
        search_scale = 0.0 if self.work.differentiated else SEARCH_SCALE
        inputs = 0
        if self.options.draws_per_input:
            searched = int(np.count_nonzero(~self.space.smoothed)) or 1
            search_scale = min(SEARCH_SCALE, SEARCH_LENGTH / np.sqrt(searched))
            inputs = len(self._targets)
        center, scale = self.space.start(search_scale)
        moments = np.zeros((2, 2, 0 if self.options.follows_paper else len(center)))
        return OptimizerState(0, center, scale, moments, np.zeros(inputs))

    def round(self, purpose: Purpose, state: OptimizerState) -> TrainingRound:
        """The engine work of the iteration that starts at `state`, or of a check of it."""
        settings, scale, normals = self.options.settings, state.scale, None
        if purpose == Purpose.VALIDATION:
            inputs, draws = np.arange(len(self.work.data[purpose][0])), VALIDATION_DRAWS
            scale = scale * self.space.smoothed
        else:
            inputs, screening = self._mini_batch(state), self.is_screening(state)
            if isinstance(settings, Gradient):
                least = 0 if self.options.tolerance is None else DRAWS_FOR_A_SPREAD
                draws = SCREENED_DRAWS if screening else max(settings.draws, least)
            else:
                draws = settings.population
            if screening:
                scale = np.where(self.space.frozen, scale, self.space.screening_scales)
            if screening or not isinstance(settings, Gradient):
                rng = stream(self.work.seed, purpose, NOISE, state.iteration)
                is_shared = screening or self.options.follows_paper
                shape = (draws,) if is_shared else (len(inputs), draws)
                normals = Noise(scale).normals(rng, *shape, mirrored=settings.mirrored)
        cut = divide(self.runner, self.capacity[purpose], len(inputs), draws, normals is not None)
        theta = self.space.theta(state.center)
        return TrainingRound(purpose, state.iteration, inputs, draws, normals, cut, theta, scale)

    def weights(self, work: TrainingRound, state: OptimizerState) -> Floats:
        """What each of a round's inputs counts for: less, the more often it is picked."""
        weights = np.ones(len(work.inputs))
        if work.purpose == Purpose.TRAINING:
            weights /= self._attention(state)[work.inputs]
        return np.asarray(weights / weights.sum())

    def _mini_batch(self, state: OptimizerState) -> Ints:
        targets, size = self._targets, self.batch_size
        if size == len(targets):
            return np.arange(size)
        rng = stream(self.work.seed, Purpose.TRAINING, ORDER, state.iteration)
        order = np.argsort(targets + rng.random(len(targets)))
        ends = np.cumsum((self.importance * self._attention(state))[order])
        marks = (np.arange(size) + rng.random()) / size * ends[-1]
        chosen: Ints = order[np.searchsorted(ends, marks)]
        return chosen

    @property
    def _targets(self) -> Ints:
        return self.work.data[Purpose.TRAINING][1]

    @cached_property
    def importance(self) -> Floats:
        """Each training input's part in the loss, up to a factor.

        In mini-batches a class's share goes as the root of its size, or noise drowns rare ones.
        """
        if self.batch_size == len(self._targets):
            return np.ones(self.batch_size)
        return np.asarray(np.bincount(self._targets)[self._targets] ** -0.5)

    def _attention(self, state: OptimizerState) -> Floats:
        """How much more often than its importance asks each training input is picked."""
        known = np.count_nonzero(state.spreads)
        if not known or self.batch_size == len(self._targets):
            return np.ones(len(self._targets))
        spreads = np.where(state.spreads > 0, state.spreads, state.spreads.sum() / known)
        typical = self.importance @ spreads / self.importance.sum()
        return np.asarray(EVEN_SHARE + (1 - EVEN_SHARE) / typical * spreads)


def _snes_temperature(space: SearchSpace, targets: Ints) -> float:
    temperature = space.by_size(SMALL_CIRCUITS_TEMPERATURE, TEMPERATURE)
    if score_span(space.model) is not None:
        return temperature
    return temperature * min(1, FEW_CLASSES / len(np.unique(targets)))


def _default_length(runner: Runner, options: FitOptions, space: SearchSpace) -> tuple[int, int]:
    """The iterations and the batch size."""
    if isinstance(options.settings, Gradient):
        return GRADIENT_LENGTH
    if not runner.engine.info.fast:
        return SAMPLER_LENGTH
    if options.follows_paper:
        return PAPER_LENGTH
    size = len(space.columns)
    return int(np.clip(SNES_ITERATIONS_A_WEIGHT * size, *SNES_ITERATIONS)), SNES_BATCH


def _space(
    runner: Runner,
    data: dict[Purpose, Labelled],
    theta: Floats | None,
    sigma: Floats,
    seed: int,
    options: FitOptions,
    begun: Begun,
) -> SearchSpace:
    model, settings = runner.model, options.settings
    frozen = options.frozen_mask(model.weights)
    features = data[Purpose.TRAINING][0].features
    is_plain = options.follows_paper and not model.error_model.on_features
    units = Units.plain(model) if is_plain else Units.measured(model, features)
    if begun.units is not None:
        units = units._replace(sizes=begun.units)
    if theta is None:
        if frozen.any():
            raise ValueError(
                "frozen weights keep their values, but the classifier has none yet; give it "
                "theta=, or fit once without frozen"
            )
        theta = stream(seed, Purpose.TRAINING, START).uniform(-np.pi, np.pi, len(frozen))
        theta *= np.where(units.is_gain, 0, units.sizes)[model.weight_columns]
    if frozen.all() and not np.any(sigma):
        raise ValueError(
            "there is nothing to learn: no weight is free and no site has a sigma above 0; "
            'unfreeze a weight or raise sigma (noise_on="angles" gives fixed angles a site)'
        )
    learns_sigma = settings.eta_sigma or getattr(settings, "eta_r", None)
    cap = settings.max_sigma if learns_sigma else None
    if learns_sigma and (sigma == model.error_model.default_sigma).all():
        sigma = sigma * units.sizes[model.site_columns]
    from_zero = data[Purpose.TRAINING][0].states is None
    inert = model.inert_columns(starts_in_zero=from_zero)
    if begun.columns is not None:
        inert = ~np.isin(np.arange(len(model.columns)), begun.columns)
    moving = ~frozen & ~inert[model.weight_columns]
    ceilings = sigma_ceilings(runner, (given.features for given, _ in data.values()), theta, moving)
    if model.error_model.calibrated and cap == type(settings)().max_sigma:
        # On every engine, so that the model can move to a device. Another max_sigma lifts them.
        ceilings = np.minimum(ceilings, model.sigma_limits(np.zeros((1, len(model.columns))))[0])
    if model.error_model.calibrated and cap is not None:
        sigma = np.minimum(sigma, ceilings)
    return SearchSpace.of(
        model,
        theta,
        sigma,
        frozen,
        inert=inert,
        inert_sigma=cap,
        site_ceilings=ceilings,
        units=units,
    )


def sigma_ceilings(
    runner: Runner, features: Iterable[Floats], theta: Floats, moving: Bools
) -> Floats:
    """The largest sigma of each site that the device can run and certify for these inputs.

    The search for a `moving` weight has no bounds, so none may set the angle of such a pulse.
    """
    model = runner.model
    limits = runner.engine.sigma_limits(model.values(np.vstack(list(features)), theta))
    if limits is None:
        return np.full(len(model.sites), np.inf)
    ceilings: Floats = limits.min(axis=0)
    free = {weight for weight, moves in zip(model.weights, moving, strict=True) if moves}
    for site in compress(model.sites, ceilings != np.inf):
        if names := sorted(weight.name for weight in parameters_of(site.nominal) & free):
            raise ValueError(
                f"{runner.engine.info.name} takes rzz in [0, pi/2] only, but training the weight "
                f"{names[0]} would move the pulse {site.name} out of that range; keep the weight "
                "with frozen=, leave the gate out with sites=, or compile the circuit to cz"
            )
    return ceilings
