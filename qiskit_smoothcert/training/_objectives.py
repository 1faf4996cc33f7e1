"""The loss of each draw, and its slope in the class scores. No certificate rests on any of it.

Under ``fit(tolerance=)`` the objective is the share of inputs that are right and covered, which an
input is if its radius R reaches ``||tolerance / sigma||``. Counting votes would take thousands of
draws to see an R of 2, so R is estimated as the mean of the true class's lead over its standard
deviation, which a few draws give.
"""

from dataclasses import dataclass
from typing import NamedTuple, TypeAlias

import numpy as np
from scipy.special import expit, log_softmax, ndtri, softmax

from .._engines.select import Runner
from .._model.readout import ObservableReadout
from .._numbers import Floats, Ints

_LARGEST_RADIUS = 3.2
"""What unanimous votes certify with the default draws and alpha."""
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
    error: Floats
    """The worst shift within the tolerance, at each of the model's sites."""
    span: float | None
    """The range of a difference of expectations; None if the scores are probabilities."""
    shot_variance: float
    """What shots add to the variance of a lead, if the scores do not have it yet."""

    def __call__(self, scores: Floats, targets: Ints) -> tuple[Floats, Floats]:
        """Each draw's lead over the best rival, and its slope in the scores.

        Roots of probabilities move almost linearly with the angles, and have even shot noise.
        """
        if self.span is None:
            scores = np.sqrt(2 * (np.maximum(scores, 0) + _FLOOR))
        rows, others = np.arange(len(scores)), scores.copy()
        others[rows, targets] = -np.inf
        signs = np.zeros_like(scores)
        signs[rows, targets], signs[rows, others.argmax(axis=1)] = 1, -1
        leads = (signs * scores).sum(axis=1)
        return (
            (leads, signs / scores) if self.span is None else (leads / self.span, signs / self.span)
        )

    def assess(self, leads: Floats, sigma: Floats, progress: float) -> Assessment:
        """Judge leads of shape (inputs, draws), which were drawn with this sigma at the sites."""
        shares = np.divide(self.error, sigma, out=np.zeros_like(sigma), where=sigma > 0) ** 2
        needed = np.sqrt(shares.sum())
        mean = leads.mean(axis=1, keepdims=True)
        spread = np.sqrt(leads.var(axis=1, keepdims=True) + self.shot_variance + _LEAST_SPREAD**2)
        radius, deviations = mean / spread, (leads - mean) / spread

        # The radius that a certificate would show levels off, as its draws become unanimous.
        levelling = (1 + (np.maximum(radius, 0) / _LARGEST_RADIUS) ** 4) ** -0.25
        reach = radius * levelling / needed
        width = float(np.interp(progress, _SHARPENING, _WIDTHS))
        convex = float(np.interp(progress, _SHARPENING, _CONVEX_SHARES))
        excess = (reach - 1) / width
        by_reach = ((1 - convex) / (1 + excess**2) + convex * expit(-excess)) / (np.pi * width)
        by_radius = by_reach * levelling**5 / needed
        # A wrong input would gain from a wider spread, which must not be rewarded.
        right = np.maximum(radius, 0)
        # What is reported is the loss of the run's end, so that iterations can be compared.
        excess, convex = (reach - 1) / _WIDTHS[1], _CONVEX_SHARES[1]
        bounded, unbounded = np.pi / 2 - np.arctan(excess), np.logaddexp(0, -excess)
        return Assessment(
            loss=float(np.mean((1 - convex) * bounded + convex * unbounded) / np.pi),
            fitness=by_radius * (deviations - right / 2 * deviations**2),
            slopes=-by_radius * (1 - right * deviations) / spread,
            pull=np.mean(by_reach * np.maximum(reach, 0)) * shares / shares.sum(),
        )


OBJECTIVES = ("log-loss", "paper")
TEMPERATURE = 0.025
_CLIP = 1e-6


@dataclass(frozen=True)
class LogLoss:
    """The log-loss of ``softmax(scores / temperature)``, which stands in for a vote."""

    temperature: float

    def __call__(self, scores: Floats, targets: Ints) -> tuple[Floats, Floats]:
        rows = np.arange(len(scores))
        logits = (scores - scores.max(axis=1, keepdims=True)) / self.temperature
        chances = softmax(logits, axis=1)
        chances[rows, targets] -= 1
        return -log_softmax(logits, axis=1)[rows, targets], chances / self.temperature


@dataclass(frozen=True)
class PaperLoss:
    """Minus the radius that the draw's own class probabilities would give as vote shares."""

    def __call__(self, scores: Floats, targets: Ints) -> tuple[Floats, Floats]:
        rows = np.arange(len(scores))
        others = scores.copy()
        others[rows, targets] = -np.inf
        losses, slopes = np.zeros(len(scores)), np.zeros_like(scores)
        for sign, classes in ((-0.5, targets), (0.5, others.argmax(axis=1))):
            chance = scores[rows, classes]
            quantile = ndtri(np.clip(chance, _CLIP, 1 - _CLIP))
            losses += sign * quantile
            inside = (chance > _CLIP) & (chance < 1 - _CLIP)
            slopes[rows, classes] = sign * inside * np.sqrt(2 * np.pi) * np.exp(quantile**2 / 2)
        return losses, slopes


Loss: TypeAlias = LogLoss | PaperLoss | CoverageLoss


def build_loss(objective: str, runner: Runner, error: Floats | None) -> Loss:
    """The loss for the runner's votes; `error` is the worst within a tolerance, if there is one."""
    readout, head, shots = runner.model.readout, runner.model.head, runner.shots
    span = None  # That of a difference of two class scores, unless they are probabilities.
    if head is not None:
        span = head.span or 1.0
    elif isinstance(readout, ObservableReadout):
        span = 2 * readout.scale or 1.0
    if error is not None:
        if objective == "paper":
            raise ValueError('tolerance brings its own objective; leave objective="paper" out')
        # A head is given scores that have their shot noise already.
        variance = 1 / (runner.simulated_shots or np.inf) if head is None else 0.0
        return CoverageLoss(error, span, variance)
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
    return LogLoss((span or 1.0) * float(np.hypot(TEMPERATURE, shot_noise)))
