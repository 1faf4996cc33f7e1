"""Figures of certificates, training and sweeps. They need the ``plot`` extra.

Each function draws on the axes ``ax``, or on new ones if that is ``None``, and returns them.
"""

from ._certificates import (
    certified_accuracy,
    device_map,
    phase_diagram,
    proven_and_found,
    semi_axes,
)
from ._slice import certified_slice
from ._training import frontier, injected_noise, robustness_variance, training_history

__all__ = [
    "certified_accuracy",
    "certified_slice",
    "device_map",
    "frontier",
    "injected_noise",
    "phase_diagram",
    "proven_and_found",
    "robustness_variance",
    "semi_axes",
    "training_history",
]
