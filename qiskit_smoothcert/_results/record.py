"""A PUB's record: the evidence, and everything that defines its claim."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from .._arrays import Floats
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


def procedure_metadata(procedure: Procedure) -> dict[str, Any]:
    """The entries of the metadata that repeat the procedure for the reader."""
    names = ("method", "rule", "bound", "num_samples", "target_radius", "precision")
    return {name: getattr(procedure, name) for name in names}
