"""The class that a classifier gives at each point of a plane of angle errors."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from .._arrays import Floats, Ints
from .._classifier import SmoothedClassifier
from .._model.labels import class_indices

_REFINEMENTS = 2
_POINTS_A_CALL = 512


def one_input(classifier: SmoothedClassifier, X: Any, fingerprint: str, index: int) -> Any:
    """The input of certificate `index` as an `X` of its own, if `X` is the one certified."""
    inputs = classifier._flat_inputs(X)
    if inputs.fingerprint != fingerprint:
        raise ValueError(
            f"X, with {len(inputs)} inputs, is not the X of these certificates; pass all of that "
            "one, in the same order, and choose an input with index="
        )
    row = index % len(inputs)  # One input may have been certified for several theta or sigma.
    if inputs.states is not None:
        return inputs.states[row].given
    return inputs.features[[row]] if inputs.features.size else None


@dataclass(frozen=True, eq=False)
class Plane:
    """Errors at two sites, from minus to plus `extent` radians, for one input."""

    x: Any
    sites: list[int]
    extent: Floats

    def regions(self, classifier: SmoothedClassifier, num_samples: int, resolution: int) -> Ints:
        """A square of class indices, whose first axis is the first site."""
        return _refined(partial(self._classify, classifier, num_samples), resolution)

    def widened(self, classifier: SmoothedClassifier, num_samples: int) -> "Plane":
        """The same plane, grown until it shows a second class or reaches pi."""
        plane = self
        while plane.extent.min() < np.pi:
            if np.ptp(plane._classify(classifier, num_samples, 0.1 + 0.8 * _square(5))):
                break
            plane = replace(plane, extent=np.clip(np.pi, plane.extent, 1.5 * plane.extent))
        return plane

    def _classify(self, classifier: SmoothedClassifier, num_samples: int, places: Floats) -> Ints:
        found = []
        for part in np.split(places, range(_POINTS_A_CALL, len(places), _POINTS_A_CALL)):
            errors = np.zeros((len(part), len(classifier.sigma)))
            errors[:, self.sites] = (2 * part - 1) * self.extent
            labels = classifier.predict(
                self.x, num_samples=num_samples, error=errors, progress=False
            )
            found.append(class_indices(labels, classifier.classes, len(part)))
        return np.concatenate(found)


def _square(side: int) -> Floats:
    """The points of an even grid on the unit square."""
    return np.indices((side, side)).reshape(2, -1).T / (side - 1)


def _refined(classify: Callable[[Floats], Ints], resolution: int) -> Ints:
    """Classify a grid on the unit square, then halve the cells that a boundary crosses."""
    grid = classify(_square(resolution)).reshape(resolution, resolution)
    for _ in range(_REFINEMENTS):
        fine = np.arange(2 * len(grid) - 1)
        sides = fine // 2, (fine + 1) // 2
        corners = np.array([grid[np.ix_(rows, columns)] for rows in sides for columns in sides])
        grid, unknown = corners[0], (corners != corners[0]).any(axis=0)
        if unknown.any():
            grid[unknown] = classify(np.argwhere(unknown) / fine[-1])
    return grid
