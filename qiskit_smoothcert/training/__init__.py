"""Optimizers that learn the weights together with their noise, and sweeps over their settings."""

from ._gradient import Gradient
from ._history import History
from ._snes import SNES, SNESSearch
from ._sweep import sweep
from ._trials import Sweep, Trial

__all__ = ["SNES", "Gradient", "History", "SNESSearch", "Sweep", "Trial", "sweep"]
