"""Bounds and tests that stay valid although the trials may stop early.

The betting sequences, for a probability and for a mean, hold at every number of trials. The exact
group-sequential thresholds hold at looks that were fixed beforehand, and are found by following
the distribution of the count. Arguments are not checked here.
"""

from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike

from .._numbers import Floats, Ints

NUM_BETS = 20  # The bets that a bound on a mean averages; the smallest stakes about 1/700.
_BATCH_ELEMENTS = 1 << 17  # Means are solved in batches of this size, to bound the memory.
_MAX_NEWTON_STEPS = 50  # Every step is a valid bound, so the limit costs only tightness.
_MAX_DEPTH = 500  # A bound below exp(-500) counts as 0, so that nothing overflows.
# Masses under _NEGLIGIBLE * level are dropped. There are fewer than 1e9 of them, so they and the
# rounding errors fit within the part of the budget that is held back.
_NEGLIGIBLE = 1e-16
_HELD_BACK = 1e-6


def betting_lower(successes: ArrayLike, trials: ArrayLike, level: ArrayLike) -> Floats:
    """Return the p below ``successes / trials`` at which the wealth is ``1 / level``.

    This is the Krichevsky-Trofimov confidence sequence. After h successes in t trials, the wealth
    ``B(h + 1/2, t - h + 1/2) / (pi p^h (1 - p)^(t - h))`` is, at the true p, a nonnegative
    martingale that starts at 1. By Ville's inequality it ever reaches ``1 / level`` with
    probability at most `level`, so this bound and `betting_upper` hold together at all times,
    however one chooses to stop.
    """
    return np.exp(-np.logaddexp(0, -_lower_logit(successes, trials, level)))


def betting_upper(successes: ArrayLike, trials: ArrayLike, level: ArrayLike) -> Floats:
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
    for _ in range(_MAX_NEWTON_STEPS):
        excess = offset + heads * np.logaddexp(0, -logit) + tails * np.logaddexp(0, logit)
        step = excess / (heads * expit(-logit) - tails * expit(logit))
        # Each element stops by itself, so that its result does not depend on the others.
        logit = np.where(moving, logit + step, logit)
        moving &= np.abs(step) > 1e-7 * spread
        if not moving.any():
            break
    return np.where(np.greater(successes, 0), logit, -np.inf)


def mean_lower(values: Floats, counts: Ints, level: float, num_bets: int = NUM_BETS) -> Floats:
    """Bound from below the mean of each histogram of observations in [0, 1].

    At the true mean m, ``prod_i (1 - b + b y_i / m)`` is a nonnegative martingale for each bet b in
    [0, 1], and so is its average over several bets. By Ville's inequality that wealth ever reaches
    ``1 / level`` with probability at most `level`. It falls as m grows, so the m at which it equals
    ``1 / level`` is a lower bound at all times.

    Args:
        values: The value of each bin, shape (bins,) or that of `counts`.
        counts: The observations in each bin, shape (..., bins).
        level: The probability that the bound is ever above the mean.
        num_bets: How many of the bets 1, 2^-1/2, 2^-1, ... to average.
    """
    rows = counts.reshape(-1, counts.shape[-1]).astype(np.float64)
    values = np.broadcast_to(values, counts.shape).reshape(rows.shape)
    bets = 2.0 ** (-np.arange(num_bets) / 2)
    bounds = np.zeros(len(rows))
    positive = np.flatnonzero((rows * values).sum(axis=1) > 1e-100)
    size = max(1, _BATCH_ELEMENTS // (num_bets * rows.shape[1]))
    for start in range(0, len(positive), size):
        batch = positive[start : start + size]
        bounds[batch] = _solve_mean(values[batch], rows[batch], bets, level)
    return bounds.reshape(counts.shape[:-1])


def mean_upper(values: Floats, counts: Ints, level: float, num_bets: int = NUM_BETS) -> Floats:
    """Return the mirror image of `mean_lower`."""
    return 1 - mean_lower(1 - values, counts, level, num_bets)


def _solve_mean(values: Floats, counts: Floats, bets: Floats, level: float) -> Floats:
    """Solve by Newton's method in -ln m, where the log wealth is convex and increasing.

    Every step therefore ends at or below the bound: stopping early can only lower it.
    """
    goal = np.log(len(bets) / level)
    trials = counts.sum(axis=1)
    mean = (counts * values).sum(axis=1) / trials
    variation = (counts * (values / mean[:, None] - 1) ** 2).sum(axis=1) / trials
    spread = np.log1p(np.sqrt(2 * goal * variation / trials) + goal / trials)
    depth = spread - np.log(mean)
    moving = np.arange(len(mean))
    for _ in range(_MAX_NEWTON_STEPS):
        weights = counts[moving, :, None]
        won = bets[:, None] * (values[moving] * np.exp(depth[moving, None]))[:, None, :]
        # The floor keeps a lost all-in bet from making 0 * inf out of an empty bin.
        factors = won + np.maximum(1 - bets, 1e-300)[:, None]
        log_wealth = (np.log(factors) @ weights)[..., 0]
        slopes = ((won / factors) @ weights)[..., 0]
        largest = log_wealth.max(axis=1)
        shares = np.exp(log_wealth - largest[:, None])
        total = shares.sum(axis=1)
        step = (goal - largest - np.log(total)) * total / (shares * slopes).sum(axis=1)
        depth[moving] = np.minimum(depth[moving] + step, _MAX_DEPTH)
        moving = moving[np.abs(step) > 1e-5 * spread[moving]]
        if not len(moving):
            break
    return np.where(depth < _MAX_DEPTH, np.exp(-depth), 0.0)


def shares_for(looks: Sequence[int]) -> tuple[float, ...]:
    """Return each look's share of the level, such that ``(t / N)^(1/4)`` is spent by draw t."""
    return tuple(np.diff((np.array([0, *looks]) / looks[-1]) ** 0.25).tolist())


def upper_thresholds(looks: Sequence[int], shares: Sequence[float], p: float, level: float) -> Ints:
    """Return for each look the least count that shows the probability to be above `p`.

    If it is at most `p`, some threshold is reached with probability at most `level`. Each look
    removes the largest upper tail of the surviving counts that the budget so far allows.
    """
    budgets = level * (1 - _HELD_BACK) * np.cumsum(shares)
    negligible = level * _NEGLIGIBLE
    mass = np.ones(1)  # mass[i] is the probability of the count least + i.
    least = 0
    spent = 0.0
    thresholds = []
    for draws, budget in zip(np.diff([0, *looks]).tolist(), budgets, strict=True):
        step, shift = _binomial_masses(draws, p, negligible)
        mass, dropped = _trim(np.convolve(mass, step), negligible)
        least += shift + dropped
        tails = np.cumsum(mass[::-1])
        removed = int(np.searchsorted(tails, budget - spent, side="right"))
        if removed:
            spent += tails[removed - 1]
            mass = mass[:-removed]
        thresholds.append(least + len(mass))
    return np.array(thresholds, dtype=np.int64)


def lower_thresholds(looks: Sequence[int], shares: Sequence[float], p: float, level: float) -> Ints:
    """Return for each look the largest count that shows the probability to be below `p`."""
    failures = upper_thresholds(looks, shares, 1 - p, level)
    return np.array(looks, dtype=np.int64) - failures


def selected_thresholds(
    looks: Sequence[int], shares: Sequence[float], p: float, level: float
) -> Ints:
    """Return `upper_thresholds` that hold at `level` for all classes at once.

    A path that stops at h of t has probability ``q * q^(h-1) (1-q)^(t-h)``, and the second factor
    grows with q up to ``(h-1) / (t-1)``. If that is at least `p` for all thresholds, a class of
    probability q < p stops with probability at most ``(q / p) * level * p``, and the q sum to 1.
    """
    least = np.ceil(p * (np.array(looks) - 1)).astype(np.int64) + 1
    thresholds: Ints = np.maximum(upper_thresholds(looks, shares, p, level * p), least)
    return thresholds


def _binomial_masses(trials: int, p: float, negligible: float) -> tuple[Floats, int]:
    """Return the masses of Bin(trials, p) that matter, and the count of the first."""
    from scipy.stats import binom  # It takes half a second to import.

    depth = -np.log(negligible)
    reach = np.sqrt(2 * depth * trials * p * (1 - p)) + depth  # From Bernstein's inequality.
    first = max(0, int(trials * p - reach))
    last = min(trials, int(trials * p + reach) + 1)
    mass, dropped = _trim(binom.pmf(np.arange(first, last + 1), trials, p), negligible)
    return mass, first + dropped


def _trim(mass: Floats, negligible: float) -> tuple[Floats, int]:
    kept = np.flatnonzero(mass > negligible)
    return mass[kept[0] : kept[-1] + 1], int(kept[0])
