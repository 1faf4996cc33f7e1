"""Whether a certificate survives every angle being multiplied by one factor s.

The factor scales the smoothing noise too: in units of sigma, P = N(mu, I) becomes
Q_s = N(s mu, s^2 I). Their likelihood ratio depends only on the distance from ``s mu / (1 + s)``,
so by the Neyman-Pearson lemma the set of given probability that loses the most is a ball about that
point (s > 1) or its outside (s < 1). Its probabilities are noncentral chi-square.

Checking the two extreme factors covers all between. Let t lie between 1 and s.

1. Moving x to ``mu + c (x - mu) + sqrt(1 - c^2) z`` with ``c^2 = (t^2 - 1) / (s^2 - 1)`` leaves P
   as it is, and turns Q_s into a Gaussian of variance t^2 whose mean has moved the same way as
   that of Q_t and at least as far, since ``c |s - 1| >= |t - 1|``. Processing the data cannot make
   two distributions easier to tell apart.
2. At a fixed variance, moving the mean further makes them easier to tell apart: it moves away from
   the centre of the worst ball if t > 1, and towards it if t < 1 (Anderson's inequality).

So the worst case under Q_t is no worse than under Q_s.
"""

import numpy as np
from numpy.typing import ArrayLike

from .._numbers import Bools, Floats

_MARGIN = 1e-9  # Relative, and far above the error of the distribution functions.
_MAX_NONCENTRALITY = 1e7  # Their series grow slow and lose digits beyond this.


def angle_lengths(angles: Floats, sigma: Floats, idle: Bools | bool = False) -> Floats:
    """The length of the unreduced angles in units of sigma; not finite if a site has sigma 0."""
    with np.errstate(all="ignore"):
        return np.asarray(
            np.hypot.reduce(np.where(idle, 0.0, angles / sigma), axis=-1, initial=0.0)
        )


def covers_over_rotation(
    p_top_lower: ArrayLike,
    p_rival_upper: ArrayLike,
    angle_length: ArrayLike,
    num_sites: int,
    fraction: ArrayLike,
) -> Bools:
    """Return whether the class is kept for every factor in ``[1 - fraction, 1 + fraction]``.

    Args:
        p_top_lower: A lower bound on the class's probability.
        p_rival_upper: An upper bound on that of every other class.
        angle_length: As `angle_lengths` gives it.
        num_sites: How many angles that is the length of.
        fraction: The relative error of the angles. From 1 on nothing is covered.
    """
    with np.errstate(all="ignore"):
        arrays = np.broadcast_arrays(p_top_lower, p_rival_upper, angle_length, np.abs(fraction))
        top, rival, length, size = (array.astype(np.float64).ravel() for array in arrays)
        covered = (top > rival) & (size < 1) & np.isfinite(length)
        for sign in (1, -1):
            at = np.flatnonzero(covered & (size > 0) & (num_sites > 0))
            covered[at] = _covers(top[at], rival[at], length[at], num_sites, size[at], sign)
    return np.asarray(covered.reshape(arrays[0].shape))


def _covers(
    top: Floats, rival: Floats, length: Floats, sites: int, size: Floats, sign: int
) -> Bools:
    from scipy.special import ndtr, ndtri

    top, rival = np.clip(top, 0, 1 - 2.0**-53), np.clip(rival, 2.0**-53, 1)
    factor = 1 + sign * size
    # Shifting the mean and then scaling the noise gives a bound that needs no noncentrality.
    shifted = ndtr(ndtri(top) - size * length), ndtr(ndtri(rival) + size * length)
    covered = _survives_scaling(*shifted, np.zeros(len(top)), sites, factor, sign)
    # The exact formula settles the rest, except where the shift alone is too much.
    lam = (length / (1 + factor)) ** 2
    at = np.flatnonzero(~covered & (shifted[0] > shifted[1]) & (lam <= _MAX_NONCENTRALITY))
    covered[at] = _survives_scaling(top[at], rival[at], lam[at], sites, factor[at], sign)
    return covered


def _survives_scaling(
    top: Floats, rival: Floats, lam: Floats, sites: int, factor: Floats, sign: int
) -> Bools:
    """Compare the least that the class can keep with the most that a rival can gain."""
    from scipy.stats import ncx2

    inside, outside = (ncx2.cdf, ncx2.ppf), (ncx2.sf, ncx2.isf)
    (losing, losing_edge), (gaining, gaining_edge) = (inside, outside)[::sign]
    top_edge = losing_edge(top * (1 - _MARGIN), sites, lam)
    rival_edge = gaining_edge(rival * (1 + _MARGIN), sites, lam)
    # A quantile counts only if it errs on the safe side. Any NaN makes a comparison false.
    safe = (losing(top_edge, sites, lam) <= top) & (gaining(rival_edge, sites, lam) >= rival)
    kept = losing(top_edge / factor**2, sites, lam * factor**2)
    gained = gaining(rival_edge / factor**2, sites, lam * factor**2)
    return np.asarray(safe & (kept > gained * (1 + _MARGIN)))
