"""From bounds on class probabilities to a radius."""

import numpy as np

from .._arrays import Floats, Ints

_NEAREST = 2.0**-53  # The least distance from 1 that a float can express.


def radius_from(top: Floats, rival: Floats) -> Floats:
    """Return ``(Phi^-1(top) - Phi^-1(rival)) / 2``, finite and never below 0."""
    from scipy.special import ndtri

    top, rival = np.clip(top, _NEAREST, 1 - _NEAREST), np.clip(rival, _NEAREST, 1 - _NEAREST)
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
