"""The objective of ``fit(tolerance=)``: the share of inputs that are right and covered.

An input is covered if its radius R reaches ``||tolerance / sigma||``. Counting votes would take
thousands of draws to see an R of 2, so R is estimated as the mean of the true class's lead over its
standard deviation, which a few draws give. `Fit` calls `assess` on each iteration's leads. This
only steers training: no certificate rests on it.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.special import expit

from .._arrays import Floats, Ints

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
