"""The Krichevsky-Trofimov confidence sequence for a binomial probability.

At the true p the wealth ``B(h + 1/2, t - h + 1/2) / (pi p^h (1 - p)^(t - h))`` is a nonnegative
martingale that starts at 1. By Ville's inequality it ever reaches ``1 / level`` with probability
at most `level`, so the two bounds hold together at all times, however one chooses to stop.
"""

import numpy as np
from numpy.typing import ArrayLike

from .._numbers import Floats


def lower(successes: ArrayLike, trials: ArrayLike, level: ArrayLike) -> Floats:
    """Return the p below ``successes / trials`` at which the wealth is ``1 / level``."""
    return np.exp(-np.logaddexp(0, -_lower_logit(successes, trials, level)))


def upper(successes: ArrayLike, trials: ArrayLike, level: ArrayLike) -> Floats:
    """Return the p above ``successes / trials`` at which the wealth is ``1 / level``."""
    return np.exp(-np.logaddexp(0, _lower_logit(np.subtract(trials, successes), trials, level)))


def _lower_logit(successes: ArrayLike, trials: ArrayLike, level: ArrayLike) -> Floats:
    """Solve by Newton's method in logit(p), where the log wealth is convex.

    Every step from the falling side therefore ends at or below the root: stopping early can
    only widen the interval.
    """
    from scipy.special import betaln, expit

    heads = np.maximum(successes, 1.0)
    tails = np.maximum(np.subtract(trials, heads), 0.0)
    offset = betaln(heads + 0.5, tails + 0.5) - np.log(np.pi) + np.log(level)
    spread = np.sqrt((1 / heads + 1 / (tails + 1)) * np.log((heads + tails + 1) / np.square(level)))
    logit = np.log(heads / (tails + 1)) - spread
    moving = np.ones(np.shape(logit), dtype=bool)
    for _ in range(50):
        excess = offset + heads * np.logaddexp(0, -logit) + tails * np.logaddexp(0, logit)
        step = excess / (heads * expit(-logit) - tails * expit(logit))
        # Each element stops by itself, so that its result does not depend on the others.
        logit = np.where(moving, logit + step, logit)
        moving &= np.abs(step) > 1e-7 * spread
        if not moving.any():
            break
    return np.where(np.greater(successes, 0), logit, -np.inf)
