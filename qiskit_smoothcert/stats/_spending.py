"""Exact group-sequential thresholds, found by following the distribution of the count."""

from collections.abc import Sequence

import numpy as np

from .._numbers import Floats, Ints

MAX_TRIALS = 10**8
# Masses under _NEGLIGIBLE * level are dropped. There are fewer than 1e9 of them, so they and the
# rounding errors fit within the part of the budget that is held back.
_NEGLIGIBLE = 1e-16
_HELD_BACK = 1e-6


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
    mass, least, spent = np.ones(1), 0, 0.0  # mass[i] is the probability of the count least + i.
    thresholds = []
    for draws, budget in zip(np.diff([0, *looks]).tolist(), budgets, strict=True):
        step, shift = _binomial(draws, p, negligible)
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


def _binomial(trials: int, p: float, negligible: float) -> tuple[Floats, int]:
    """Return the masses of Bin(trials, p) that matter, and the count of the first."""
    from scipy.stats import binom  # It takes half a second to import.

    depth = -np.log(negligible)
    reach = np.sqrt(2 * depth * trials * p * (1 - p)) + depth  # From Bernstein's inequality.
    first, last = max(0, int(trials * p - reach)), min(trials, int(trials * p + reach) + 1)
    mass, dropped = _trim(binom.pmf(np.arange(first, last + 1), trials, p), negligible)
    return mass, first + dropped


def _trim(mass: Floats, negligible: float) -> tuple[Floats, int]:
    kept = np.flatnonzero(mass > negligible)
    return mass[kept[0] : kept[-1] + 1], int(kept[0])
