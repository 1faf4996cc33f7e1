"""The coordinates that an optimizer moves, and how they map to theta and sigma."""

from dataclasses import dataclass

import numpy as np

from .._arrays import Bools, Floats, Ints
from .._model.model import Model


@dataclass(frozen=True, eq=False)
class Space:
    """One coordinate, with a center and a scale, for each column that is learned or smoothed.

    A weight that is a site has theta as its center and sigma as its scale. Any other weight has
    a scale only for the search, and any other site has its center frozen at 0. Columns that
    cannot affect the scores have no coordinate.
    """

    model: Model
    columns: Ints
    frozen: Bools
    smoothed: Bools
    inert_sites: Bools
    """Over the model's sites: those that are smoothed and cannot affect the scores."""
    ceilings: Floats
    """The largest scale that the engine can run."""
    _centers: Floats
    _scales: Floats

    @classmethod
    def of(
        cls,
        model: Model,
        theta: Floats,
        sigma: Floats,
        frozen_weights: Bools,
        *,
        starts_in_zero: bool,
        inert_sigma: float | None,
        site_ceilings: Floats,
    ) -> "Space":
        """Start at `theta` and `sigma`; inert sites are raised to `inert_sigma`, if it is given."""
        inert = model.inert_columns(starts_in_zero=starts_in_zero)
        centers, scales = np.zeros((2, len(model.columns)))
        centers[model.weight_columns], scales[model.site_columns] = theta, sigma
        learned, smoothed = np.zeros(len(model.columns), dtype=bool), scales > 0
        learned[model.weight_columns] = ~frozen_weights
        ceilings = np.full(len(model.columns), np.inf)
        ceilings[model.site_columns] = site_ceilings
        if inert_sigma is not None:
            raised = np.maximum(scales, np.minimum(inert_sigma, ceilings))
            scales = np.where(inert & smoothed, raised, scales)
        columns = np.flatnonzero((learned | smoothed) & ~inert)
        inert_sites = (inert & smoothed)[model.site_columns]
        frozen, ceilings = ~learned[columns], ceilings[columns]
        return cls(
            model, columns, frozen, smoothed[columns], inert_sites, ceilings, centers, scales
        )

    def start(self, search_scale: float) -> tuple[Floats, Floats]:
        """The first center and scale of each coordinate."""
        scale = np.where(self.smoothed, self._scales[self.columns], search_scale)
        return self._centers[self.columns], scale

    def theta(self, center: Floats) -> Floats:
        centers = self._centers.copy()
        centers[self.columns] = center
        return centers[self.model.weight_columns]

    def sigma(self, scale: Floats) -> Floats:
        scales = self._scales.copy()
        scales[self.columns] = scale * self.smoothed
        return scales[self.model.site_columns]
