"""Figures of certificates, training and sweeps. They need the ``plot`` extra.

Each function draws on the axes ``ax``, or on new ones if that is ``None``, and returns them.
"""

from ._certificates import certified_accuracy, semi_axes
from ._device import device_map
from ._history import training_history
from ._phases import phase_diagram
from ._proven import proven_and_found
from ._slice import certified_slice
from ._stress_test import injected_noise
from ._sweep import frontier, robustness_variance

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
