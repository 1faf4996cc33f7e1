"""A PUB's record: the evidence, and everything that defines its claim."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from .._model.labels import Labels
from .._model.noise import Noise
from .._model.sites import AMPLITUDE
from .._numbers import Bools, Floats
from ..stats._procedure import Decision, Procedure


@dataclass(frozen=True, eq=False)
class Record:
    """All that certificates are made of; per-input arrays are flat, in the order of `shape`."""

    shape: tuple[int, ...]
    classes: Labels
    procedure: Procedure
    decision: Decision
    uniforms: Floats
    site_angles: Floats
    metadata: dict[str, Any]
    from_version_1: bool = False
    """Whether it was read from a file that records less of what is not covered."""

    @property
    def has_one_classifier(self) -> bool:
        """Whether all inputs were certified with the same theta and sigma."""
        return bool(self.metadata["theta"].ndim <= 1 and self.metadata["sigma"].ndim <= 1)

    @property
    def sigma(self) -> Floats:
        """Sigma for each input, shape (inputs, sites)."""
        sigma = self.metadata["sigma"]
        width = sigma.shape[-1]
        return np.broadcast_to(sigma, (*self.shape, width)).reshape(-1, width)

    @property
    def noise(self) -> Noise:
        return Noise(self.sigma, np.equal(self.metadata["site_kinds"], AMPLITUDE))

    @property
    def inert(self) -> Bools:
        """The sites that cannot affect the outcome of the ideal circuit."""
        return np.isin(self.metadata["sites"], self.metadata["inert_sites"])

    def covers(self, tolerance: ArrayLike) -> Bools:
        return self.noise.covers(self.decision.radius, self.noise.worst_error(tolerance))

    def settled(self) -> "Record":
        """The record as it is reported, where "certified" holds for the errors that were asked.

        Without noise a radius is about no error at all, and a fixed method knows no tolerance.
        """
        decision, smoothed = self.decision, self.sigma.any(axis=1)
        status = np.where(smoothed, decision.status, "undecided")
        if (tolerance := self.metadata["tolerance"]) is not None:
            status[(status == "certified") & ~self.covers(tolerance)] = "undecided"
        radius = np.where(smoothed, decision.radius, 0.0)
        return replace(
            self, decision=replace(decision, radius=radius, abstained=radius == 0, status=status)
        )


def procedure_metadata(procedure: Procedure) -> dict[str, Any]:
    """The entries of the metadata that repeat the procedure for the reader."""
    names = ("method", "rule", "bound", "num_samples", "target_radius", "precision")
    return {name: getattr(procedure, name) for name in names}
