"""What the optimizers share: the worth of a larger sigma, its bounds, and annealing."""

from typing import Any

import numpy as np

from .._arrays import Floats
from .._checks import real_number

REWARD = 0.4
"""At robustness 1, the loss that is given up to make every sigma e times as large."""
MIN_SIGMA = 1e-4
MAX_GROWTH = 1.1
"""No sigma changes by more than this factor in one iteration."""
_ANNEALED_SHARE = 0.5


def bounded_step(old: Floats, new: Floats, max_sigma: float) -> Floats:
    """Limit a step of sigma. One that starts outside the bounds may stay there, and 0 stays 0."""
    low = np.maximum(old / MAX_GROWTH, np.minimum(old, MIN_SIGMA))
    high = np.minimum(old * MAX_GROWTH, np.maximum(old, max_sigma))
    return np.clip(new, low, high)


def annealing(progress: float) -> float:
    """The factor on the learning rates: 1 at first, then falling in a line to 0."""
    return min(1.0, max(0.0, 1 - progress) / _ANNEALED_SHARE)


def check_common_settings(settings: Any) -> None:
    """Check the fields that all optimizers have, and store them as plain Python values."""
    for name in ("eta_theta", "eta_sigma", "max_sigma"):
        value = real_number(name, getattr(settings, name), zero=name != "max_sigma")
        object.__setattr__(settings, name, value)
    for name in ("mirrored", "anneal"):
        if not isinstance(flag := getattr(settings, name), bool | np.bool_):
            raise TypeError(f"{name} must be True or False, got {flag!r}")
        object.__setattr__(settings, name, bool(flag))
