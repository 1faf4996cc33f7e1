"""The loss of each draw, and its slope in the class scores."""

from dataclasses import dataclass
from typing import TypeAlias

import numpy as np
from scipy.special import log_softmax, ndtri, softmax

from .._arrays import Floats, Ints
from .._engines.runner import Runner
from .._model.readout import ObservableReadout
from ._coverage import CoverageLoss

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
