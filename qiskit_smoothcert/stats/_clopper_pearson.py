"""Bounds on a binomial probability from a number of trials that was fixed beforehand.

Arguments broadcast, and are not checked here.
"""

import numpy as np
from numpy.typing import ArrayLike

from .._numbers import Floats, Ints


def lower(successes: ArrayLike, trials: ArrayLike, level: ArrayLike, w: ArrayLike = 1.0) -> Floats:
    """Return the p at which ``P(X > k) + w P(X = k)`` equals `level`, for X ~ Bin(n, p).

    It exceeds the true p with probability at most `level` if w is 1 (Clopper-Pearson), and with
    probability exactly `level` if w is uniform on (0, 1).
    """
    from scipy.special import betaincinv

    k, n, a, w = np.broadcast_arrays(successes, trials, level, w)
    bound = np.where(k > 0, betaincinv(np.maximum(k, 1), n - k + 1, a), 0.0)
    # The library's inverse is only a guess until the tail itself confirms it.
    confirmed = np.abs(_upper_tail(k, n, bound) / a - 1) < 1e-7
    unsolved = (w < 1) | ((k > 0) & ~confirmed)
    if unsolved.any():
        bound[unsolved] = _bisect(k[unsolved], n[unsolved], a[unsolved], w[unsolved])
    return bound


def upper(successes: ArrayLike, trials: ArrayLike, level: ArrayLike, w: ArrayLike = 1.0) -> Floats:
    """Return the mirror image of `lower`: below the true p with probability at most `level`."""
    return 1 - lower(np.subtract(trials, successes), trials, level, w)


def lower_selected(successes: Ints, trials: Ints, level: float, w: ArrayLike = 1.0) -> Floats:
    """Return a lower bound that holds at `level` for all classes of a sample at once.

    So it may be applied to the class that won the sample. With Y ~ Bin(n - 1, p),
    ``P(X = j) = (n p / j) P(Y = j - 1)``, hence ``P(X >= k) <= (n p / k) P(Y >= k - 1)``: a class
    of probability p fails with probability at most ``level * p``, and the p sum to at most 1.
    """
    k = np.maximum(successes, 2)
    n = np.maximum(trials, 2)
    return np.where(successes >= 2, lower(k - 1, n - 1, level * k / n, w), 0.0)


def top_and_rival(
    first: Ints, second: Ints, trials: Ints, alpha: float, *, binary: bool, w: ArrayLike = 1.0
) -> tuple[Floats, Floats]:
    """Bound the class with the largest count from below, and all the others from above.

    Both bounds hold together with probability ``1 - alpha``. Whichever class wins, its strongest
    rival is one of the two most probable classes and has a count of at most `second`, so the
    upper bound pays for two classes however many there are.
    """
    level = alpha if binary else alpha / 2
    # Raising w only widens a bound, and keeps unanimous votes from giving an infinite radius.
    top = lower_selected(first, trials, level, np.maximum(w, np.sqrt(level)))
    if binary:
        return top, 1 - top
    rival = upper(second, trials, alpha / 4, np.maximum(w, np.sqrt(alpha / 4)))
    return top, np.minimum(1 - top, rival)


def _upper_tail(k: Ints, n: Ints, p: Floats) -> Floats:
    """Return ``P(X >= k)`` for X ~ Bin(n, p)."""
    from scipy.special import betainc

    tail = betainc(np.maximum(k, 1), np.maximum(n - k + 1, 1), p)
    return np.where(k <= 0, 1.0, np.where(k > n, 0.0, tail))


def _bisect(k: Ints, n: Ints, level: Floats, w: Floats) -> Floats:
    """Return the largest float whose randomized tail is at most `level`, or else 0."""
    # Positive floats are ordered as their bits are, so 62 halvings reach the last digit.
    low = np.zeros(k.shape, dtype=np.int64)
    high = np.ones(k.shape).view(np.int64) + 1
    for _ in range(62):
        middle = (low + high) // 2
        p = middle.view(np.float64)
        rejected = (1 - w) * _upper_tail(k + 1, n, p) + w * _upper_tail(k, n, p) <= level
        low = np.where(rejected, middle, low)
        high = np.where(rejected, high, middle)
    return np.where((k == 0) & (w >= level), 0.0, low.view(np.float64))
