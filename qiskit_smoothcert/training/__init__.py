"""Optimizers that learn the weights together with their noise, and sweeps over their settings."""

from ._gradient import Gradient
from ._history import History
from ._snes import SNES, SNESSearch
from ._sweep import Sweep, Trial, sweep

__all__ = ["SNES", "Gradient", "History", "SNESSearch", "Sweep", "Trial", "sweep"]
