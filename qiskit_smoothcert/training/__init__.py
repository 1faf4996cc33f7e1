"""Optimizers that learn the weights together with their noise, and sweeps over their settings."""

from ._history import History
from ._optimizers import SNES, Gradient, SNESSearch
from ._sweep import Sweep, Trial, sweep

__all__ = ["SNES", "Gradient", "History", "SNESSearch", "Sweep", "Trial", "sweep"]
