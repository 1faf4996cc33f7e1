"""A confidence sequence for the mean of observations in [0, 1].

At the true mean m, ``prod_i (1 - b + b y_i / m)`` is a nonnegative martingale for each bet b in
[0, 1], and so is its average over several bets. By Ville's inequality that wealth ever reaches
``1 / level`` with probability at most `level`. It falls as m grows, so the m at which it equals
``1 / level`` is a lower bound at all times.
"""

import numpy as np

from .._numbers import Floats, Ints

NUM_BETS = 20
_BATCH_ELEMENTS = 1 << 17


def lower(values: Floats, counts: Ints, level: float, num_bets: int = NUM_BETS) -> Floats:
    """Bound the mean of each histogram.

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
        bounds[batch] = _solve(values[batch], rows[batch], bets, level)
    return bounds.reshape(counts.shape[:-1])


def upper(values: Floats, counts: Ints, level: float, num_bets: int = NUM_BETS) -> Floats:
    """Return the mirror image of `lower`."""
    return 1 - lower(1 - values, counts, level, num_bets)


def _solve(values: Floats, counts: Floats, bets: Floats, level: float) -> Floats:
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
    for _ in range(50):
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
        depth[moving] = np.minimum(depth[moving] + step, 500)
        moving = moving[np.abs(step) > 1e-5 * spread[moving]]
        if not len(moving):
            break
    return np.where(depth < 500, np.exp(-depth), 0.0)
