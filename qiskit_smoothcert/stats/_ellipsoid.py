"""The certified region ``||delta / sigma|| < radius``: its radius, and what follows from it.

`sigma` has the sites on its last axis, and its other axes broadcast against `radius`. A site with
sigma 0 is not smoothed: it adds no dimension, and only an error of 0 is covered there.
"""

import numpy as np
from numpy.typing import ArrayLike

from .._numbers import Floats, Ints
from . import _clopper_pearson

_NEAREST = 2.0**-53  # The least distance from 1 that a float can express.


def length_in_sigmas(delta: ArrayLike, sigma: ArrayLike) -> Floats:
    """Return ``||delta / sigma||``, which is below the radius for an error that is covered."""
    return np.asarray(np.hypot.reduce(_in_sigmas(delta, sigma), axis=-1, initial=0.0))


def log_volume(radius: ArrayLike, sigma: ArrayLike) -> Floats:
    """Return the natural logarithm of the volume, which is -inf for an empty region."""
    from scipy.special import gammaln

    radius = np.asarray(radius, dtype=np.float64)
    sigma = np.asarray(sigma, dtype=np.float64)
    sites = np.count_nonzero(sigma, axis=-1)
    unit_ball = sites / 2 * np.log(np.pi) - gammaln(sites / 2 + 1)
    axes = sites * np.log(np.where(radius > 0, radius, 1.0))
    axes = axes + np.log(np.where(sigma > 0, sigma, 1.0)).sum(axis=-1)
    return np.where((radius > 0) & (sites > 0), unit_ball + axes, -np.inf)


def volume_root(radius: ArrayLike, sigma: ArrayLike) -> Floats:
    """Return the side of a cube with the same volume."""
    sites = np.count_nonzero(np.asarray(sigma), axis=-1)
    return np.asarray(np.exp(log_volume(radius, sigma) / np.maximum(sites, 1)))


def largest_uniform_error(radius: ArrayLike, sigma: ArrayLike) -> Floats:
    """Return the size below which an error on every site at once is covered."""
    corner = length_in_sigmas(1.0, sigma)
    return np.asarray(np.asarray(radius) / np.where(corner > 0, corner, np.inf))


def gaussian_coverage(radius: ArrayLike, sigma: ArrayLike, tau: ArrayLike, alpha: float) -> Floats:
    """Bound from below the probability that the certificate is right and covers a device error.

    The error is N(0, tau^2), independently at each site, and stays fixed during a prediction.
    Its squared length in sigmas is at most ``max(tau / sigma)^2`` times a chi-square variable.
    """
    from scipy.special import gammainc

    radius = np.asarray(radius, dtype=np.float64)
    ratios = _in_sigmas(tau, sigma)
    erring = np.count_nonzero(ratios, axis=-1)
    with np.errstate(all="ignore"):
        reach = (radius / ratios.max(axis=-1, initial=0.0)) ** 2
        inside = np.where(erring > 0, gammainc(erring / 2, reach / 2), 1.0)
    return np.where((radius > 0) & (inside > alpha), inside - alpha, 0.0)


def population_accuracy(
    certified_correct: ArrayLike, total: ArrayLike, alpha: float, gamma: float
) -> Floats:
    """Bound from below, at confidence ``1 - gamma``, the share of inputs that are truly robust.

    The `total` test inputs must be an independent sample of the population. If a share q of it is
    correct and robust, a test input is counted with probability at most ``q + (1 - q) alpha``.
    """
    counted = _clopper_pearson.lower(certified_correct, total, gamma)
    return np.asarray(np.maximum((counted - alpha) / (1 - alpha), 0.0))


def _in_sigmas(delta: ArrayLike, sigma: ArrayLike) -> Floats:
    """Return ``|delta| / sigma``, taking 0 / 0 as 0."""
    size = np.abs(np.asarray(delta, dtype=np.float64))
    with np.errstate(all="ignore"):
        return np.where(size == 0, 0.0, size / np.abs(np.asarray(sigma, dtype=np.float64)))


def radius_from(top: Floats, rival: Floats) -> Floats:
    """Return ``(Phi^-1(top) - Phi^-1(rival)) / 2``, finite and never below 0."""
    from scipy.special import ndtri

    top = np.clip(top, _NEAREST, 1 - _NEAREST)
    rival = np.clip(rival, _NEAREST, 1 - _NEAREST)
    radius: Floats = np.maximum((ndtri(top) - ndtri(rival)) / 2, 0.0)
    return radius


def probability_for(radius: float) -> float:
    """Return the top-class probability that gives `radius` in the binary bound, rounded up."""
    from scipy.special import ndtr

    return float(np.nextafter(ndtr(radius), 1.0))


def two_largest(counts: Ints) -> tuple[Ints, Ints]:
    """Return the largest and the second largest count along the last axis."""
    ordered = np.partition(counts, -2, axis=-1)
    return ordered[..., -1], ordered[..., -2]
