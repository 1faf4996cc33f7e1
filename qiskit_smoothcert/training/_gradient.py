"""Adam on theta and ln sigma, with gradients taken through ``theta + sigma * s``."""

from dataclasses import dataclass

import numpy as np

from .._arrays import Bools, Floats
from .._checks import whole_number
from ._steps import REWARD, annealing, bounded_step, check_common_settings

_MEMORY = np.array([0.9, 0.99])[:, None, None]


@dataclass(frozen=True, kw_only=True)
class Gradient:
    """The settings of ``optimizer="gradient"``, which needs the built-in simulator.

    Adam lowers the mean loss under noise, less a reward for large sigma, with adjoint gradients
    for theta and for the logarithm of sigma.

    Args:
        draws: The draws for each input in an iteration. Every input has its own.
        eta_theta: The learning rate of theta.
        eta_sigma: The learning rate of ln sigma. At 0, sigma stays as it is.
        mirrored: Whether draws come in pairs ``s`` and ``-s``, which cancels noise.
        anneal: Whether the rates fall to 0 over the last part of the run.
        max_sigma: No sigma grows past this.
    """

    draws: int = 2
    eta_theta: float = 0.2
    eta_sigma: float = 0.03
    mirrored: bool = True
    anneal: bool = True
    max_sigma: float = 1.0

    def __post_init__(self) -> None:
        check_common_settings(self)
        object.__setattr__(self, "draws", whole_number("draws", self.draws, most=100_000))


@dataclass(eq=False)
class Descent:
    """A running descent. A step replaces its arrays and never changes them in place."""

    settings: Gradient
    theta: Floats
    sigma: Floats
    frozen: Bools
    robustness: float
    moments: Floats
    """Adam's first and second moments, each for theta and for ln sigma."""

    def step(self, slopes: Floats, done: int, progress: float) -> None:
        """Follow the mean loss's `slopes` in theta and in ln sigma, after `done` earlier steps."""
        settings, smoothed = self.settings, self.sigma > 0
        slopes = slopes.copy()
        if smoothed.any():
            # The reward is for the harmonic mean of sigma, so no site is given up for the others.
            share = 1 / self.sigma[smoothed]
            slopes[1, smoothed] -= self.robustness * REWARD * share / share.sum()
        self.moments = _MEMORY * self.moments + (1 - _MEMORY) * np.stack([slopes, slopes**2])
        mean, square = self.moments / (1 - _MEMORY ** (done + 1))
        rate = annealing(progress) if settings.anneal else 1.0
        along_theta, along_sigma = -rate * mean / (np.sqrt(square) + 1e-7)
        self.theta = self.theta + np.where(self.frozen, 0, settings.eta_theta * along_theta)
        sigma = self.sigma * np.exp(settings.eta_sigma * along_sigma)
        self.sigma = bounded_step(self.sigma, sigma, settings.max_sigma)
