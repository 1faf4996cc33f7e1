"""The loss of each draw, and its slope in the class scores. No certificate rests on any of it.

Under ``fit(tolerance=)`` the objective is the share of inputs that are right and covered, which an
input is if its radius R reaches ``||tolerance / sigma||``. Counting votes would take thousands of
draws to see an R of 2, so R is estimated as the mean of the true class's lead over its standard
deviation, which a few draws give.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple, TypeAlias

import numpy as np
from scipy.special import expit, ndtri

from .._engines.goal import Goal
from .._engines.select import Runner
from .._model.model import Model
from .._model.noise import Noise
from .._model.readout import ObservableReadout
from .._model.tolerance import Tolerance
from .._numbers import Floats, Ints

LARGEST_RADIUS = 3.2
"""What unanimous votes certify with the default draws and alpha."""
_SAFE_RADIUS = 2.4
"""What a thousand draws can show. A fit that needs more has no room for a skewed lead."""
_ROOM = 1.3  # How far past the least radius that could do a fit must be able to see.
_WORTH_OF_BEING_RIGHT = 0.45
"""The most that a unit of radius is worth to an input that is wrong, however far it is from
being covered. Without it, giving up a whole class is a cheap way to cover the others."""
_SHARPENING = (0.3, 0.6)
"""The part of the run over which the next two go from their first to their second value."""
_WIDTHS = (0.3, 0.15)
"""How near to the tolerance, as a share of it, an input gets the most attention."""
_CONVEX_SHARES = (1.0, 0.05)
"""The loss starts convex, so that no input is given up before the classes are learned. It ends
mostly bounded, so that the effort goes to inputs that can be covered."""
_FLOOR = 1e-3
"""Added to a probability before its root is taken, whose slope at 0 is infinite."""
_LEAST_SPREAD = 0.01
"""Keeps the radius finite where no draw moves the lead."""


class Assessment(NamedTuple):
    loss: float
    fitness: Floats
    """What each draw of each input contributes, for sNES to rank; larger is better."""
    slopes: Floats
    """The slope of its input's loss by each draw's lead, times the number of draws."""
    pull: Floats
    """How much the loss falls with each ln sigma, because a smaller radius then suffices."""


@dataclass(frozen=True, eq=False)
class CoverageLoss:
    tolerance: Tolerance
    noise: Noise
    """That of the model's sites, at any sigma."""
    span: float | None
    """The range of a difference of expectations; None if the scores are probabilities."""
    shot_variance: float
    """What shots add to the variance of a lead, if the scores do not have it yet."""
    largest_radius: float = LARGEST_RADIUS
    worth_of_being_right: float = 0.0

    def squared_norm(self, sigma: Floats) -> tuple[float, Floats]:
        """The worst error's squared length in units of sigma, and its slope in each ln sigma."""
        error = self.tolerance.worst_error(replace(self.noise, sigma=sigma))
        squares = np.divide(error, sigma, out=np.zeros_like(sigma), where=sigma > 0) ** 2
        return float(squares.sum()), -2 * squares

    def cautious(self, largest_sigma: Floats) -> "CoverageLoss":
        """The loss that keeps every class, and aims at a radius that few draws can show."""
        least_needed = np.sqrt(self.squared_norm(largest_sigma)[0])
        radius = float(np.clip(_ROOM * least_needed, _SAFE_RADIUS, LARGEST_RADIUS))
        return replace(self, largest_radius=radius, worth_of_being_right=_WORTH_OF_BEING_RIGHT)

    def lead(self, own: Floats, rival: Floats) -> tuple[Floats, Floats | float, Floats | float]:
        """The lead of the right class's score over its best rival's, and its slope in each.

        Roots of probabilities move almost linearly with the angles, and have even shot noise.
        """
        if self.span is not None:
            return (own - rival) / self.span, 1 / self.span, -1 / self.span
        own, rival = np.sqrt(2 * (np.maximum([own, rival], 0) + _FLOOR))
        return own - rival, 1 / own, -1 / rival

    def __call__(self, scores: Floats, targets: Ints) -> tuple[Floats, Floats]:
        """Each draw's lead, and its slope in the scores."""
        rows, rivals = np.arange(len(scores)), _best_rivals(scores, targets)
        leads, by_own, by_rival = self.lead(scores[rows, targets], scores[rows, rivals])
        slopes = np.zeros_like(scores)
        slopes[rows, targets], slopes[rows, rivals] = by_own, by_rival
        return leads, slopes

    def assess(self, leads: Floats, sigma: Floats, progress: float, weights: Floats) -> Assessment:
        """Judge leads of shape (inputs, draws), which were drawn with this sigma at the sites.

        The inputs' `weights` sum to 1.
        """
        square, by_sigma = self.squared_norm(sigma)
        needed = np.sqrt(square)
        mean = leads.mean(axis=1, keepdims=True)
        spread = np.sqrt(leads.var(axis=1, keepdims=True) + self.shot_variance + _LEAST_SPREAD**2)
        radius, deviations = mean / spread, (leads - mean) / spread

        # The radius that a certificate would show levels off, as its draws become unanimous.
        levelling = (1 + (np.maximum(radius, 0) / self.largest_radius) ** 4) ** -0.25
        reach = radius * levelling / needed
        width = float(np.interp(progress, _SHARPENING, _WIDTHS))
        convex = float(np.interp(progress, _SHARPENING, _CONVEX_SHARES))
        excess = (reach - 1) / width
        by_reach = ((1 - convex) / (1 + excess**2) + convex * expit(-excess)) / (np.pi * width)
        by_radius = by_reach * levelling**5 / needed + self.worth_of_being_right * expit(
            -2 * radius
        )
        # A wrong input would gain from a wider spread, which must not be rewarded.
        right = np.maximum(radius, 0)
        # What is reported is the loss of the run's end, so that iterations can be compared.
        excess, convex = (reach - 1) / _WIDTHS[1], _CONVEX_SHARES[1]
        bounded, unbounded = np.pi / 2 - np.arctan(excess), np.logaddexp(0, -excess)
        losses = ((1 - convex) * bounded + convex * unbounded) / np.pi
        losses += self.worth_of_being_right * np.logaddexp(0, -2 * radius) / 2
        return Assessment(
            loss=float(weights @ losses[:, 0]),
            fitness=by_radius * (deviations - right / 2 * deviations**2),
            slopes=-by_radius * (1 - right * deviations) / spread,
            pull=weights @ (by_reach * np.maximum(reach, 0)) * -by_sigma / (2 * square),
        )


def _best_rivals(scores: Floats, targets: Ints) -> Ints:
    others = scores.copy()
    others[np.arange(len(scores)), targets] = -np.inf
    return np.asarray(others.argmax(axis=1))


OBJECTIVES = ("log-loss", "paper")
_CLIP = 1e-6


@dataclass(frozen=True)
class LogLoss:
    """The log-loss of ``softmax(scores / temperature)``, which stands in for a vote."""

    temperature: float

    def __call__(self, scores: Floats, targets: Ints) -> tuple[Floats, Floats]:
        rows = np.arange(len(scores))
        # NumPy reduces far faster across long rows than along short ones.
        logits = np.ascontiguousarray(scores.T) / self.temperature
        logits -= logits.max(axis=0)
        chances = np.exp(logits)
        totals = chances.sum(axis=0)
        chances /= totals
        chances[targets, rows] -= 1
        return np.log(totals) - logits[targets, rows], chances.T / self.temperature


@dataclass(frozen=True)
class PaperLoss:
    """Minus the radius that the draw's own class probabilities would give as vote shares."""

    def __call__(self, scores: Floats, targets: Ints) -> tuple[Floats, Floats]:
        rows = np.arange(len(scores))
        losses, slopes = np.zeros(len(scores)), np.zeros_like(scores)
        for sign, classes in ((-0.5, targets), (0.5, _best_rivals(scores, targets))):
            chance = scores[rows, classes]
            quantile = ndtri(np.clip(chance, _CLIP, 1 - _CLIP))
            losses += sign * quantile
            inside = (chance > _CLIP) & (chance < 1 - _CLIP)
            slopes[rows, classes] = sign * inside * np.sqrt(2 * np.pi) * np.exp(quantile**2 / 2)
        return losses, slopes


Loss: TypeAlias = LogLoss | PaperLoss | CoverageLoss


def score_span(model: Model) -> float | None:
    """The range of a difference of two class scores; None if they are probabilities."""
    if model.head is not None:
        return model.head.span or 1.0
    if isinstance(model.readout, ObservableReadout):
        return 2 * model.readout.scale or 1.0
    return None


def build_loss(objective: str, runner: Runner, goal: Goal, temperature: float) -> Loss:
    """The loss for the runner's votes, and for the goal's tolerance if it has one."""
    head, shots, span = runner.model.head, runner.shots, score_span(runner.model)
    if goal.tolerance is not None:
        if objective == "paper":
            raise ValueError('tolerance brings its own objective; leave objective="paper" out')
        # A head is given scores that have their shot noise already.
        variance = 1 / (runner.simulated_shots or np.inf) if head is None else 0.0
        return CoverageLoss(goal.tolerance, goal.noise(np.empty(0)), span, variance)
    if objective == "paper":
        if span is not None:
            source = "observables" if head is None else "a head"
            raise ValueError(
                f'objective="paper" needs class probabilities, but the readout is by {source}; '
                'pass objective="log-loss"'
            )
        return PaperLoss()
    # A lead in shots has a deviation near sqrt(0.7 / shots), and a logistic curve of
    # temperature T is close to a normal one of deviation 1.7 T.
    shot_noise = 0.0 if shots is None else 0.5 / np.sqrt(shots)
    return LogLoss((span or 1.0) * float(np.hypot(temperature, shot_noise)))
