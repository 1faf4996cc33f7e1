"""Settles a fit's options for its model, engine and data.

`Fit` builds one `TrainingProblem`, which knows the coordinates that the optimizer moves and the
chunks of each iteration. No sigma may pass what the engine can run.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from itertools import compress
from typing import NamedTuple, TypeAlias

import numpy as np

from .._circuits.expressions import parameters_of
from .._engines.select import Runner
from .._engines.simulator import unsupported_reason
from .._execution.streams import Purpose, stream
from .._model.arguments import read_tolerance
from .._model.inputs import Inputs
from .._model.model import Model
from .._model.noise import Noise
from .._numbers import Bools, Floats, Ints
from ._evaluation import NOISE, ORDER, START, Evaluation, TrainingRound, divide
from ._objectives import build_loss
from ._optimizers import Gradient
from ._options import FitOptions

Labelled: TypeAlias = tuple[Inputs, Ints]

SNES_ITERATIONS = 3000
SNES_BATCH = 16
GRADIENT_ITERATIONS = 1500
GRADIENT_BATCH = 32
SAMPLER_ITERATIONS = 200  # Where a draw takes milliseconds, or costs money.
VALIDATION_DRAWS = 16
SCREENED_DRAWS = 32  # The random starts that the gradient optimizer chooses among.
SCREENING_SCALE = 2.0  # Wide enough for those starts to be unrelated.
DRAWS_FOR_A_SPREAD = 8  # The least that show the spread of a lead, which a tolerance needs.
SEARCH_SCALE = 0.1
"""The first scale at which sNES searches a weight that has no sigma."""


class OptimizerState(NamedTuple):
    """All that the next iteration depends on; its arrays are never changed in place."""

    iteration: int
    center: Floats
    scale: Floats
    moments: Floats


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
    """What a scale of 1 is in each coordinate's own unit. It is 1 but for a feature."""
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
        site_units: Floats,
    ) -> "SearchSpace":
        """Start at `theta` and `sigma`; inert sites are raised to `inert_sigma`, if it is given."""
        centers, scales = np.zeros((2, len(model.columns)))
        centers[model.weight_columns], scales[model.site_columns] = theta, sigma
        learned, smoothed = np.zeros(len(model.columns), dtype=bool), scales > 0
        learned[model.weight_columns] = ~frozen_weights
        ceilings = np.full(len(model.columns), np.inf)
        ceilings[model.site_columns] = site_ceilings
        units = np.ones(len(model.columns))
        units[model.site_columns] = site_units
        if inert_sigma is not None:
            raised = np.maximum(scales, np.minimum(inert_sigma * units, ceilings))
            scales = np.where(inert & smoothed, raised, scales)
        columns = np.flatnonzero((learned | smoothed) & ~inert)
        inert_sites = (inert & smoothed)[model.site_columns]
        frozen, ceilings, units = ~learned[columns], ceilings[columns], units[columns]
        return cls(
            model, columns, frozen, smoothed[columns], inert_sites, ceilings, units, centers, scales
        )

    def start(self, search_scale: float) -> tuple[Floats, Floats]:
        """The first center and scale of each coordinate."""
        scale = np.where(self.smoothed, self._scales[self.columns] / self.units, search_scale)
        return self._centers[self.columns], scale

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
        scales[self.columns] = scale * self.units * self.smoothed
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
        columns: list[int] | None = None,
    ) -> "TrainingProblem":
        """A fit that is resumed goes on with the `columns` that it began with."""
        settings, inputs = options.settings, data[Purpose.TRAINING][0]
        fast = runner.engine.info.fast
        model, error = runner.model, None
        if options.tolerance is not None:
            error = model.noise(sigma).worst_error(read_tolerance(options.tolerance, model, sigma))
        loss = build_loss(options.objective, runner, error)
        if options.patience is not None and Purpose.VALIDATION not in data:
            raise ValueError("patience stops on validation data; pass validation=(X, y) with it")
        iterations, batch_size = SNES_ITERATIONS if fast else SAMPLER_ITERATIONS, SNES_BATCH
        if isinstance(settings, Gradient):
            if not runner.engine.info.differentiable:
                limit = unsupported_reason(model)
                reason = (
                    limit or f"this classifier has noise or shots, on {runner.engine.info.name}"
                )
                copy = ", or train a copy from with_options(sampler=None, shots=None)"
                raise ValueError(
                    "the gradient optimizer needs the built-in simulator's exact scores, but "
                    f'{reason}; pass optimizer="snes"{"" if limit else copy}'
                )
            iterations, batch_size = GRADIENT_ITERATIONS, GRADIENT_BATCH
        space = _space(runner, data, theta, sigma, seed, options, columns)
        work = Evaluation(
            model=runner.model,
            data=data,
            columns=space.columns,
            loss=loss,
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
        center, scale = self.space.start(0.0 if self.work.differentiated else SEARCH_SCALE)
        return OptimizerState(
            0, center, scale, np.zeros((2, 2, len(center) * self.work.differentiated))
        )

    def round(self, purpose: Purpose, state: OptimizerState) -> TrainingRound:
        """The engine work of the iteration that starts at `state`, or of a check of it."""
        settings, scale, normals = self.options.settings, state.scale, None
        if purpose == Purpose.VALIDATION:
            inputs, draws = np.arange(len(self.work.data[purpose][0])), VALIDATION_DRAWS
            scale = scale * self.space.smoothed
        else:
            inputs, screening = self._mini_batch(state.iteration), self.is_screening(state)
            if isinstance(settings, Gradient):
                least = 0 if self.options.tolerance is None else DRAWS_FOR_A_SPREAD
                draws = SCREENED_DRAWS if screening else max(settings.draws, least)
            else:
                draws = settings.population
            if screening:
                scale = np.where(self.space.frozen, scale, SCREENING_SCALE)
            if screening or not isinstance(settings, Gradient):
                rng = stream(self.work.seed, purpose, NOISE, state.iteration)
                normals = Noise(scale).normals(rng, draws, mirrored=settings.mirrored)
        cut = divide(self.runner, self.capacity[purpose], len(inputs), draws)
        theta, scale = self.space.theta(state.center), scale * self.space.units
        return TrainingRound(purpose, state.iteration, inputs, draws, normals, cut, theta, scale)

    def _mini_batch(self, iteration: int) -> Ints:
        """Each class gets a share that goes as the root of its size, or noise drowns rare ones."""
        targets, size = self.work.data[Purpose.TRAINING][1], self.batch_size
        if size == len(targets):
            return np.arange(size)
        rng = stream(self.work.seed, Purpose.TRAINING, ORDER, iteration)
        order = np.argsort(targets + rng.random(len(targets)))
        ends = np.cumsum(np.bincount(targets)[targets[order]] ** -0.5)
        marks = (np.arange(size) + rng.random()) / size * ends[-1]
        chosen: Ints = order[np.searchsorted(ends, marks)]
        return chosen


def _space(
    runner: Runner,
    data: dict[Purpose, Labelled],
    theta: Floats | None,
    sigma: Floats,
    seed: int,
    options: FitOptions,
    columns: list[int] | None,
) -> SearchSpace:
    model, settings = runner.model, options.settings
    frozen = options.frozen_mask(model.weights)
    if theta is None:
        if frozen.any():
            raise ValueError(
                "frozen weights keep their values, but the classifier has none yet; give it "
                "theta=, or fit once without frozen"
            )
        theta = stream(seed, Purpose.TRAINING, START).uniform(-np.pi, np.pi, len(frozen))
    if frozen.all() and not np.any(sigma):
        raise ValueError(
            "there is nothing to learn: no weight is free and no site has a sigma above 0; "
            'unfreeze a weight or raise sigma (noise_on="angles" gives fixed angles a site)'
        )
    learns_sigma = settings.eta_sigma or getattr(settings, "eta_r", None)
    cap = settings.max_sigma if learns_sigma else None
    from_zero = data[Purpose.TRAINING][0].states is None
    inert = model.inert_columns(starts_in_zero=from_zero)
    if columns is not None:
        inert = ~np.isin(np.arange(len(model.columns)), columns)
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
        site_units=model.site_scales(data[Purpose.TRAINING][0].features),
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
