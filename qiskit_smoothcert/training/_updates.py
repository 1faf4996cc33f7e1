"""One iteration's step, from the losses of its draws to the optimizer's next state.

The default sNES and the gradient optimizer differ in how they find the slopes of the mean loss, and
both hand them to Adam. The paper's sNES ranks draws that all inputs share.
"""

from dataclasses import replace
from typing import NamedTuple, cast

import numpy as np

from .._numbers import Floats, Ints
from ._evaluation import Losses, TrainingRound
from ._objectives import CoverageLoss
from ._optimizers import MAX_GROWTH, REWARD, SNES, annealing, bounded_step
from ._problem import SEARCH_SCALE, OptimizerState, TrainingProblem

LEAST_SKILL = 0.05  # So that sigma has some worth from the start.
_ADAM_MEMORY = np.array([0.9, 0.99])[:, None, None]

# The rest is for the default sNES.
_STEP_IN_SCALES = 0.6  # At an eta_theta of 1.
_STEP_SCALES = (0.05, 0.4)  # A smaller sigma would stall theta, and a larger one scatter it.
# Factors on the worth of sigma, at first and in the end. Wide noise leaves only the broad ones of a
# large circuit's many minima. In a small circuit it would only cost accuracy.
_HEAT = (5.0, 1.25)
_HEAT_FOR_A_TOLERANCE = (2.5, 1.0)
_COOLING = (0.3, 0.6)  # The part of the run over which they go from the one to the other.
_SKILL_FOR_HEAT = (0.25, 0.5)  # Below the first there is none, and above the second all of it.
_SHARE_POWERS = {"l2": 0, "area": 2.5}  # The reward is shared out as sigma to minus this power.
_LEAST_FREE_SHARE = 0.25
_SPREAD_MEMORY = 0.5
_LEAST_SPREAD = 1e-9  # A spread of 0 marks an input that has had no draws.


class Figures(NamedTuple):
    """What the draws of a round come to."""

    loss: float
    accuracy: float
    skill: float
    losses: Losses
    """Under a tolerance, with what each draw adds to the loss in place of its lead."""
    weights: Floats
    """What each of the round's inputs counts for; they sum to 1."""
    pull: Floats | None
    """Under a tolerance, how much the loss falls with each ln scale."""


def assess(
    problem: TrainingProblem, state: OptimizerState, losses: Losses, weights: Floats
) -> Figures:
    accuracy = float(weights @ (losses.votes == losses.targets[:, None]).mean(axis=1))
    guess = chance_level(losses.targets, weights, problem.runner.model.voter.num_classes)
    if not isinstance(objective := problem.work.loss, CoverageLoss):
        loss = float(weights @ losses.losses.mean(axis=1))
        return Figures(loss, accuracy, skill(accuracy, guess), losses, weights, None)
    leads, progress = losses.losses, state.iteration / problem.iterations
    found = objective.assess(leads, problem.space.sigma(state.scale), progress, weights)
    # While screening, each draw is another model and not noise about one.
    ranked = -leads if problem.is_screening(state) else -found.fitness
    if problem.work.differentiated:
        losses = losses._replace(slopes=np.tensordot(found.slopes, losses.row_slopes))
    losses = losses._replace(losses=ranked)
    pull = problem.space.per_coordinate(found.pull)
    return Figures(found.loss, accuracy, skill(accuracy, guess), losses, weights, pull)


def chance_level(targets: Ints, weights: Floats | None, num_classes: int) -> float:
    """The accuracy of always naming the commonest class, or of guessing if there is no other."""
    shares = np.bincount(targets, weights)
    return float(shares.max() / shares.sum()) if np.count_nonzero(shares) > 1 else 1 / num_classes


def skill(accuracy: float, guess: float) -> float:
    """How far the draws are from a guess (0) toward all being right (1).

    The reward for sigma is scaled by it. A constant reward would let sigma drown a weak
    classifier: once the votes are random, more noise costs nothing and still earns the reward.
    """
    return max(LEAST_SKILL, (accuracy - guess) / max(1 - guess, 1e-12))


def next_state(
    problem: TrainingProblem, state: OptimizerState, work: TrainingRound, figures: Figures
) -> OptimizerState:
    if problem.is_screening(state):
        best = cast(Floats, work.normals)[figures.losses.losses.mean(axis=0).argmin()]
        state = state._replace(center=state.center + work.scale * best * ~problem.space.frozen)
    elif problem.work.differentiated:
        state = _follow_gradients(problem, state, figures)
    elif problem.options.draws_per_input:
        state = _follow_own_draws(problem, state, work, figures)
    else:
        state = _follow_ranks(problem, state, work, figures)
    scale = np.minimum(state.scale, problem.space.ceilings)
    return state._replace(iteration=state.iteration + 1, scale=scale)


def _follow_gradients(
    problem: TrainingProblem, state: OptimizerState, figures: Figures
) -> OptimizerState:
    slopes = figures.losses.slopes / figures.losses.losses.size
    pull = figures.pull
    if pull is None:
        # The reward is for the harmonic mean of sigma, so no site is given up for the others.
        pull = REWARD * figures.skill * _shares(problem, state, 1)
    slopes[1] -= problem.options.robustness * pull
    return _descend(problem, state, slopes, problem.space.units)


def _follow_own_draws(
    problem: TrainingProblem, state: OptimizerState, work: TrainingRound, figures: Figures
) -> OptimizerState:
    """Estimate the slopes from each input's losses about their own mean."""
    space, settings = problem.space, cast(SNES, problem.options.settings)
    losses = figures.losses.losses
    centered = losses - losses.mean(axis=1, keepdims=True)
    weighted = (centered * figures.weights[:, None]).ravel() / work.draws
    normals = cast(Floats, work.normals).reshape(len(weighted), -1)
    # The mean has taken up one of the independent draws.
    independent = work.draws / 2 if settings.mirrored else work.draws
    by_center = weighted @ normals / state.scale
    by_scale = weighted @ normals**2 * independent / (independent - 1)
    by_scale -= problem.options.robustness * _worth_of_sigma(problem, state, figures)

    spread = centered.std(axis=1) + _LEAST_SPREAD
    earlier = state.spreads[work.inputs]
    spreads = state.spreads.copy()
    spreads[work.inputs] = spread + _SPREAD_MEMORY * (earlier - spread) * (earlier > 0)

    steps = _STEP_IN_SCALES * np.clip(state.scale / space.units, *_STEP_SCALES) * space.units
    slopes = np.array([by_center, by_scale * space.smoothed])
    return _descend(problem, state._replace(spreads=spreads), slopes, steps)


def _worth_of_sigma(problem: TrainingProblem, state: OptimizerState, figures: Figures) -> Floats:
    """The loss that the default sNES gives up for each ln scale."""
    settings = cast(SNES, problem.options.settings)
    pull, heat = figures.pull, _HEAT_FOR_A_TOLERANCE
    if pull is None:
        shares = _shares(problem, state, _SHARE_POWERS[settings.regularizer])
        # A sigma that the device caps cannot use its share, which goes to the others.
        is_capped = state.scale * MAX_GROWTH > problem.space.ceilings
        shares /= max(1 - shares[is_capped].sum(), _LEAST_FREE_SHARE)
        pull, heat = REWARD * figures.skill * shares, _HEAT
    factor = heat[1]
    # A fit that may end at any time cannot count on cooling down.
    if settings.anneal and problem.options.patience is None:
        hot = problem.space.by_size(heat[1], heat[0])
        hot = np.interp(figures.skill, _SKILL_FOR_HEAT, (heat[1], hot))
        factor = np.interp(state.iteration / problem.iterations, _COOLING, (hot, heat[1]))
    if figures.skill == LEAST_SKILL:
        # Where noise has drowned the votes, the loss is flat and would never take it back.
        is_wide = state.scale > SEARCH_SCALE * problem.space.units
        return np.where(is_wide, -REWARD / len(pull), factor * pull)
    return factor * pull


def _shares(problem: TrainingProblem, state: OptimizerState, power: float) -> Floats:
    """Each coordinate's share of the reward, which is larger for a smaller sigma."""
    smoothed = problem.space.smoothed
    shares = np.zeros(len(smoothed))
    shares[smoothed] = (problem.space.units[smoothed] / state.scale[smoothed]) ** power
    return shares / (shares.sum() or 1)


def _descend(
    problem: TrainingProblem, state: OptimizerState, slopes: Floats, steps: Floats
) -> OptimizerState:
    """Adam's step against the `slopes` in each center and ln scale; `steps` scale the centers'."""
    space, settings = problem.space, problem.options.settings
    slopes[0] *= space.units
    moments = _ADAM_MEMORY * state.moments + (1 - _ADAM_MEMORY) * np.array([slopes, slopes**2])
    count = state.iteration + 1 - problem.work.screens
    mean, square = moments / (1 - _ADAM_MEMORY**count)
    rate = annealing(state.iteration / problem.iterations) if settings.anneal else 1.0
    along_center, along_scale = -rate * mean / (np.sqrt(square) + 1e-7)
    center = state.center + np.where(space.frozen, 0, settings.eta_theta * steps * along_center)
    scale = state.scale * np.exp(settings.eta_sigma * along_scale)
    scale = bounded_step(state.scale, scale, settings.max_sigma, space.units)
    return state._replace(center=center, scale=scale, moments=moments)


def _follow_ranks(
    problem: TrainingProblem, state: OptimizerState, work: TrainingRound, figures: Figures
) -> OptimizerState:
    space, settings = problem.space, cast(SNES, problem.options.settings)
    robustness = problem.options.robustness
    if settings.eta_r is None and figures.pull is None:
        robustness *= figures.skill
    search = settings.start(
        np.zeros(len(state.center)),
        state.scale / space.units,
        frozen=space.frozen,
        regularized=space.smoothed,
        robustness=robustness,
    )
    # In place of `ask`: the points that were scored.
    search = replace(search, _draws=work.normals, _pull=figures.pull)
    search.tell(-figures.losses.losses.mean(axis=0), progress=state.iteration / problem.iterations)
    center = state.center + search.theta * space.units
    return state._replace(center=center, scale=search.sigma * space.units)
