"""A PUB's record: the evidence, and everything that defines its claim."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from .._arrays import Bools, Floats
from .._model.labels import Labels
from .._model.noise import Noise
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

    @property
    def sigma(self) -> Floats:
        """Sigma for each input, shape (inputs, sites)."""
        sigma = self.metadata["sigma"]
        width = sigma.shape[-1]
        return np.broadcast_to(sigma, (*self.shape, width)).reshape(-1, width)

    @property
    def noise(self) -> Noise:
        return Noise(self.sigma)

    @property
    def inert(self) -> Bools:
        """The sites that cannot affect the outcome of the ideal circuit."""
        return np.isin(self.metadata["sites"], self.metadata["inert_sites"])

    def settled(self) -> "Record":
        """The record as it is reported. Without noise, a radius would be about no error at all."""
        decision, smoothed = self.decision, self.sigma.any(axis=1)
        radius = np.where(smoothed, decision.radius, 0.0)
        status = np.where(smoothed, decision.status, "undecided")
        return replace(
            self, decision=replace(decision, radius=radius, abstained=radius == 0, status=status)
        )


def procedure_metadata(procedure: Procedure) -> dict[str, Any]:
    """The entries of the metadata that repeat the procedure for the reader."""
    names = ("method", "rule", "bound", "num_samples", "target_radius", "precision")
    return {name: getattr(procedure, name) for name in names}
