"""One iteration of a fit, and one check on validation data."""

import numpy as np

from .._arrays import Ints
from .._streams import Purpose, stream
from ._course import Course, State
from ._gradient import Descent
from ._snes import SNES
from ._steps import REWARD
from ._work import NOISE, Measured, Run, Task, assemble

_LEAST_SKILL = 0.05
_USELESS_SIGMA = 0.01


def advance(course: Course, run: Run, state: State) -> tuple[State, dict[str, float]]:
    """Give the state after the next iteration, and that iteration's figures."""
    parts, tasks = course.round(Purpose.TRAINING, state)
    measured = assemble(parts, run(tasks))
    accuracy = float(np.mean(measured.votes == measured.targets[:, None]))
    if course.is_screening(state):
        state = _best_draw(course, state, tasks[-1], measured)
    else:
        skill = _skill(accuracy, measured.targets, course.runner.model.readout.num_classes)
        state = _updated(course, state, measured, skill)
    sigma = state.scale[course.space.smoothed]
    return state, {
        "loss": float(measured.losses.mean()),
        "accuracy": accuracy,
        "sigma_min": float(sigma.min()) if sigma.size else 0.0,
        "sigma_mean": float(np.exp(np.log(sigma).mean())) if sigma.size else 0.0,
        "sigma_max": float(sigma.max(initial=0)),
    }


def _best_draw(course: Course, state: State, last: Task, measured: Measured) -> State:
    best = course.work.draws(last._replace(start=0))[0, measured.losses.mean(axis=0).argmin()]
    center = state.center + last.scale * best * ~course.space.frozen
    return state._replace(iteration=1, center=center)


def _skill(accuracy: float, targets: Ints, num_classes: int) -> float:
    """How far the draws are from guessing the commonest class (0) toward all being right (1).

    The reward for sigma is scaled by it. A constant reward would let sigma drown a weak
    classifier: once the votes are random, more noise costs nothing and still earns the reward.
    """
    commonest = float(np.bincount(targets).max() / len(targets))
    guess = commonest if commonest < 1 else 1 / num_classes
    return max(_LEAST_SKILL, (accuracy - guess) / (1 - guess))


def _updated(course: Course, state: State, measured: Measured, skill: float) -> State:
    space, settings, robustness = course.space, course.options.settings, course.options.robustness
    done, progress = state.iteration, state.iteration / course.iterations
    if not isinstance(settings, SNES):
        descent = Descent(
            settings, state.center, state.scale, space.frozen, robustness * skill, state.moments
        )
        steps_taken = done - course.work.screens
        descent.step(measured.slopes / measured.losses.size, steps_taken, progress)
        return State(done + 1, descent.theta, descent.sigma, descent.moments)
    search = settings.start(
        state.center,
        state.scale,
        frozen=space.frozen,
        regularized=space.smoothed,
        robustness=robustness * (skill if settings.eta_r is None else 1),
    )
    # The tasks drew from this same stream, so these are the points that were scored.
    search.ask(stream(course.work.seed, Purpose.TRAINING, NOISE, done))
    search.tell(-measured.losses.mean(axis=0), progress=progress)
    return State(done + 1, search.theta, np.minimum(search.sigma, space.ceilings), state.moments)


def validate(course: Course, run: Run, state: State) -> dict[str, float]:
    parts, tasks = course.round(Purpose.VALIDATION, state)
    measured = assemble(parts, run(tasks))
    classes = np.arange(course.runner.model.readout.num_classes)
    counts = (measured.votes[:, :, None] == classes).sum(axis=1)
    is_target = classes == measured.targets[:, None]
    wins = counts[is_target] > np.where(is_target, 0, counts).max(axis=1)
    return {
        "validation_loss": float(measured.losses.mean()),
        "validation_accuracy": float(wins.mean()),
    }


def penalized(course: Course, record: dict[str, float]) -> float:
    """What early stopping lowers. The loss alone would always favour a smaller sigma."""
    targets = course.work.data[Purpose.VALIDATION][1]
    skill = _skill(record["validation_accuracy"], targets, course.runner.model.readout.num_classes)
    # Counted from a sigma too small to be of use, so that more skill never lowers the reward.
    growth = np.log(max(1, record["sigma_mean"] / _USELESS_SIGMA))
    return float(record["validation_loss"] - course.options.robustness * skill * REWARD * growth)
