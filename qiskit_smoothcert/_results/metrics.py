"""The robustness metrics of Tecot, Luo and Hsieh, and the smallest semi-axis beside them."""

from dataclasses import dataclass

import numpy as np

from .._model.noise import Noise
from .._numbers import Bools, Floats
from ..stats._ellipsoid import volume_root


@dataclass(frozen=True)
class Metrics:
    """Means over a test set; a wrong or abstained input counts as 0 in all but `accuracy`.

    The volume and the mean semi-axis leave out the sites with sigma 0, where no error is covered.
    By default, all figures leave out the inert sites.

    Attributes:
        accuracy: The share of inputs that have votes and the right label, abstained or not.
        certified_accuracy: The share that is right and certified.
        mean_radius: R, in units of sigma.
        volume_root: The certified area geometric mean, V^(1/D), in radians.
        semi_axis_mean: The mean of an ellipsoid's semi-axes, in radians.
        semi_axis_std: Their standard deviation, in radians.
        smallest_semi_axis: The certified L2 radius in radians, which is 0 if a site that can
            affect the outcome has sigma 0.
    """

    accuracy: float
    certified_accuracy: float
    mean_radius: float
    volume_root: float
    semi_axis_mean: float
    semi_axis_std: float
    smallest_semi_axis: float

    def __str__(self) -> str:
        return (
            f"smoothed accuracy              {self.accuracy:.1%}\n"
            f"certified accuracy             {self.certified_accuracy:.1%}\n"
            f"mean radius R                  {self.mean_radius:.3f} sigma\n"
            f"certified area geometric mean  {self.volume_root:.4f} rad\n"
            f"semi-axis average              {self.semi_axis_mean:.4f} rad\n"
            f"semi-axis standard deviation   {self.semi_axis_std:.4f} rad\n"
            f"smallest semi-axis             {self.smallest_semi_axis:.4f} rad"
        )


def measure(correct: Bools, radius: Floats, sigma: Floats, left_out: Bools) -> Metrics:
    """The metrics for flat arrays of inputs, without the sites that are `left_out`."""
    sigma = sigma * ~left_out
    earned, counted = np.where(correct, radius, 0.0), sigma > 0
    sites = np.maximum(counted.sum(axis=1), 1)
    mean = sigma.sum(axis=1) / sites
    spread = np.sqrt(((sigma - mean[:, None]) ** 2 * counted).sum(axis=1) / sites)
    return Metrics(
        accuracy=float(correct.mean()),
        certified_accuracy=float((earned > 0).mean()),
        mean_radius=float(earned.mean()),
        volume_root=float(volume_root(earned, sigma).mean()),
        semi_axis_mean=float((earned * mean).mean()),
        semi_axis_std=float((earned * spread).mean()),
        smallest_semi_axis=float(Noise(sigma).smallest_semi_axis(earned, left_out).mean()),
    )
