"""One fit from iteration to iteration: its settled options, and the step between two states."""

from dataclasses import dataclass, replace
from typing import NamedTuple, TypeAlias

import numpy as np

from .._arrays import Floats, Ints
from .._engines.runner import Runner
from .._model.inputs import Inputs
from .._streams import Purpose, stream
from ._gradient import Descent, Gradient
from ._objectives import build_loss
from ._options import FitOptions
from ._snes import SNES
from ._space import Space
from ._steps import REWARD
from ._work import NOISE, ORDER, START, Differentiating, Evaluation, Run, Task, assemble, divide

Labelled: TypeAlias = tuple[Inputs, Ints]

SNES_ITERATIONS = 1000
GRADIENT_ITERATIONS = 600
SAMPLER_ITERATIONS = 100
SNES_BATCH = 64
GRADIENT_BATCH = 16
VALIDATION_DRAWS = 16
SEARCH_SCALE = 0.1
FIRST_SPREAD = 1.0


class State(NamedTuple):
    """All that the next iteration depends on; its arrays are never changed in place."""

    iteration: int
    center: Floats
    scale: Floats
    moments: Floats


@dataclass(eq=False)
class Course:
    """The options with their defaults settled for this model, engine and data."""

    runner: Runner
    options: FitOptions
    space: Space
    work: Evaluation
    iterations: int
    parts: dict[Purpose, list[tuple[slice, int, int]]]

    @classmethod
    def of(
        cls,
        runner: Runner,
        data: dict[Purpose, Labelled],
        theta: Floats | None,
        sigma: Floats,
        seed: int,
        options: FitOptions,
    ) -> "Course":
        model, settings, inputs = runner.model, options.settings, data[Purpose.TRAINING][0]
        loss = build_loss(options.objective, model.readout, runner.shots)
        if options.patience is not None and Purpose.VALIDATION not in data:
            raise ValueError("patience stops on validation data; pass validation=(X, y) with it")
        iterations, batch_size = SNES_ITERATIONS, SNES_BATCH
        if isinstance(settings, Gradient):
            if not hasattr(runner.engine, "gradient"):
                raise ValueError(
                    f"the gradient optimizer needs the built-in simulator, but this classifier "
                    f'runs on {runner.engine.name}; pass optimizer="snes", or train a copy from '
                    "with_options(sampler=None), with shots=None if it reads observables"
                )
            runner = replace(runner, engine=Differentiating(runner.engine, loss))
            iterations, batch_size, draws = GRADIENT_ITERATIONS, GRADIENT_BATCH, settings.draws
        else:
            draws = settings.population
        space = _space(runner, theta, sigma, seed, options, inputs.states is None)
        sizes = {Purpose.TRAINING: (min(options.batch_size or batch_size, len(inputs)), draws)}
        if Purpose.VALIDATION in data:
            sizes[Purpose.VALIDATION] = len(data[Purpose.VALIDATION][0]), VALIDATION_DRAWS
        parts = {
            purpose: divide(runner, runner.capacity(data[purpose][0].states), *size)
            for purpose, size in sizes.items()
        }
        exact, differentiated = runner.engine.exact, isinstance(settings, Gradient)
        shots = runner.shots if exact else None
        work = Evaluation(
            model, data, space.columns, loss, seed, settings.mirrored, differentiated, shots
        )
        iterations = options.iterations or (iterations if exact else SAMPLER_ITERATIONS)
        return cls(runner, options, space, work, iterations, parts)

    @property
    def batch_size(self) -> int:
        return int(self.parts[Purpose.TRAINING][-1][0].stop)

    @property
    def check_every(self) -> int:
        """The iterations between two checks on validation data."""
        return max(1, min(20, self.iterations // 10, self.options.patience or 20))

    def is_checked(self, iteration: int) -> bool:
        due = iteration % self.check_every == 0 or iteration == self.iterations
        return due and Purpose.VALIDATION in self.parts

    def first_state(self) -> State:
        center, scale = self.space.start(0.0 if self.work.differentiated else SEARCH_SCALE)
        return State(0, center, scale, np.zeros((2, 2, len(center) * self.work.differentiated)))

    def tasks(self, purpose: Purpose, state: State) -> list[Task]:
        theta, scale = self.space.theta(state.center), state.scale
        if purpose == Purpose.TRAINING:
            chosen = self._mini_batch(state.iteration)
        else:
            chosen, scale = np.arange(len(self.work.data[purpose][0])), scale * self.space.smoothed
        return [
            Task(purpose, state.iteration, part, chosen[group], start, stop, theta, scale)
            for part, (group, start, stop) in enumerate(self.parts[purpose])
        ]

    def _mini_batch(self, iteration: int) -> Ints:
        """Batches go through the inputs in shuffled rounds, each dropping its remainder."""
        count, size = len(self.work.data[Purpose.TRAINING][0]), self.batch_size
        if size == count:
            return np.arange(count)
        epoch, position = divmod(iteration, count // size)
        order = stream(self.work.seed, Purpose.TRAINING, ORDER, epoch).permutation(count)
        return order[position * size : (position + 1) * size]

    def step(self, run: Run, state: State) -> tuple[State, dict[str, float]]:
        """Run one iteration; give the next state and the figures for the history."""
        space, settings, robustness = self.space, self.options.settings, self.options.robustness
        done, progress = state.iteration, state.iteration / self.iterations
        measured = assemble(self.parts[Purpose.TRAINING], run(self.tasks(Purpose.TRAINING, state)))
        if isinstance(settings, SNES):
            search = settings.start(
                state.center,
                state.scale,
                frozen=space.frozen,
                regularized=space.smoothed,
                robustness=robustness,
            )
            search.ask(stream(self.work.seed, Purpose.TRAINING, NOISE, done))
            search.tell(-measured.losses.mean(axis=0), progress=progress)
            state = State(done + 1, search.theta, search.sigma, state.moments)
        else:
            descent = Descent(
                settings, state.center, state.scale, space.frozen, robustness, state.moments
            )
            descent.step(measured.slopes / measured.losses.size, done, progress)
            state = State(done + 1, descent.theta, descent.sigma, descent.moments)
        targets = self.work.data[Purpose.TRAINING][1][self._mini_batch(done)]
        sigma = state.scale[space.smoothed]
        return state, {
            "loss": float(measured.losses.mean()),
            "accuracy": float(np.mean(measured.votes == targets[:, None])),
            "sigma_min": float(sigma.min()) if sigma.size else 0.0,
            "sigma_mean": float(np.exp(np.log(sigma).mean())) if sigma.size else 0.0,
            "sigma_max": float(sigma.max(initial=0)),
        }

    def validate(self, run: Run, state: State) -> dict[str, float]:
        purpose = Purpose.VALIDATION
        measured = assemble(self.parts[purpose], run(self.tasks(purpose, state)))
        classes = np.arange(self.runner.model.readout.num_classes)
        counts = (measured.votes[:, :, None] == classes).sum(axis=1)
        is_target = classes == self.work.data[purpose][1][:, None]
        wins = counts[is_target] > np.where(is_target, 0, counts).max(axis=1)
        return {
            "validation_loss": float(measured.losses.mean()),
            "validation_accuracy": float(wins.mean()),
        }

    def penalized(self, record: dict[str, float]) -> float:
        """What early stopping lowers. The loss alone would always favour a smaller sigma."""
        reward = self.options.robustness * REWARD * np.log(record["sigma_mean"] or 1)
        return float(record["validation_loss"] - reward)


def _space(
    runner: Runner,
    theta: Floats | None,
    sigma: Floats,
    seed: int,
    options: FitOptions,
    starts_in_zero: bool,
) -> Space:
    model, settings = runner.model, options.settings
    frozen = options.frozen_mask(model.weights)
    if theta is None:
        if frozen.any():
            raise ValueError(
                "frozen weights keep their values, but the classifier has none yet; give it "
                "theta=, or fit once without frozen"
            )
        theta = FIRST_SPREAD * stream(seed, Purpose.TRAINING, START).standard_normal(len(frozen))
    if frozen.all() and not np.any(sigma):
        raise ValueError(
            "there is nothing to learn: no weight is free and no site has a sigma above 0; "
            'unfreeze a weight or raise sigma (noise_on="angles" gives fixed angles a site)'
        )
    learns_sigma = settings.eta_sigma or getattr(settings, "eta_r", None)
    cap = settings.max_sigma if learns_sigma else None
    return Space.of(model, theta, sigma, frozen, starts_in_zero=starts_in_zero, inert_sigma=cap)
