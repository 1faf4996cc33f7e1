"""The robustness metrics of Tecot, Luo and Hsieh, and the smallest semi-axis beside them."""

from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np

from .._numbers import Bools
from ..stats._ellipsoid import volume_root
from .record import Record
from .table import sites_by_unit


@dataclass(frozen=True)
class Metrics:
    """Means over a test set; a wrong or abstained input counts as 0 in all but `accuracy`.

    The volume and the mean semi-axis leave out the sites with sigma 0, where no error is covered.
    By default, all figures leave out the inert sites.

    An amplitude's semi-axis counts as the fraction by which it may be off, in place of radians.
    Printing gives the amplitudes their own figures, as percentages. A feature's is in its own unit.

    Attributes:
        accuracy: The share of inputs that have votes and the right label, abstained or not.
        certified_accuracy: The share that is right and has any radius above 0, whatever the
            tolerance that was asked for.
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
    _by_unit: Mapping[str, tuple[float, ...]] = field(
        default_factory=dict, repr=False, compare=False
    )
    """Unless all are in radians, the last four figures for the sites of each unit alone."""

    def __str__(self) -> str:
        own = self.volume_root, self.semi_axis_mean, self.semi_axis_std, self.smallest_semi_axis
        columns = [
            [f"{size:.2%} in amplitude" if unit == "%" else f"{size:.4f} {unit}" for size in sizes]
            for unit, sizes in (self._by_unit or {"rad": own}).items()
        ]
        volume, mean, spread, smallest = map(", ".join, zip(*columns, strict=True))
        return (
            f"smoothed accuracy              {self.accuracy:.1%}\n"
            f"certified accuracy, any R > 0  {self.certified_accuracy:.1%}\n"
            f"mean radius R                  {self.mean_radius:.3f} sigma\n"
            f"certified area geometric mean  {volume}\n"
            f"semi-axis average              {mean}\n"
            f"semi-axis standard deviation   {spread}\n"
            f"smallest semi-axis             {smallest}"
        )


def measure(record: Record, correct: Bools, left_out: Bools) -> Metrics:
    """The metrics without the sites that are `left_out`."""
    earned = np.where(correct, record.decision.radius, 0.0)
    semi_axes, smoothed = record.noise.tolerated_alone(earned), record.sigma > 0

    def sizes(sites: Bools) -> tuple[float, float, float, float]:
        counted = smoothed & sites
        own, number = semi_axes * counted, np.maximum(counted.sum(axis=1), 1)
        mean = own.sum(axis=1) / number
        spread = np.sqrt(((own - mean[:, None]) ** 2 * counted).sum(axis=1) / number)
        smallest = record.noise.smallest_semi_axis(earned, left_out, sites)
        volume = volume_root(1.0, own)
        return (
            float(volume.mean()),
            float(mean.mean()),
            float(spread.mean()),
            float(smallest.mean()),
        )

    units, by_unit = sites_by_unit(record.metadata.shown_kinds), {}
    if set(units) != {"rad"}:
        kept = {unit: sites & ~left_out for unit, sites in units.items()}
        by_unit = {
            unit: sizes(sites) for unit, sites in kept.items() if sites.any() or unit != "rad"
        }
    shares = float(correct.mean()), float((earned > 0).mean())
    return Metrics(*shares, float(earned.mean()), *sizes(~left_out), by_unit)
