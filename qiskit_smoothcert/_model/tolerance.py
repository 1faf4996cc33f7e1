"""The errors that a user asks a classifier to survive, and the worst of them for a given sigma."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from .._numbers import Floats, Ints
from .noise import Noise
from .sites import AMPLITUDE

DEVICE = "device"
"""As a tolerance or a fault rate, it stands for what a device's published rates allow."""


def means_device(given: Any, argument: str) -> bool:
    if isinstance(given, str) and given != DEVICE:
        raise ValueError(f'the only word that {argument} takes is "{DEVICE}", got {given!r:.60}')
    return isinstance(given, str)


@dataclass(frozen=True, eq=False)
class Tolerance:
    """Each site may be off by its size. The sites of one ball share theirs, as a sum of squares."""

    sizes: Floats
    """Shape (copies, sites), in the units that users give."""
    balls: Ints | None = None
    """The number of each site's ball; None if all sites may be off by their whole size at once."""

    @classmethod
    def of_device(
        cls, ceilings: Any, kinds: Sequence[str], qubits: Sequence[Sequence[int]]
    ) -> Self:
        """A coupler's errors all come out of one published rate."""
        numbers: dict[tuple[bool, frozenset[int]], int] = {}
        parts = zip(kinds, qubits, strict=True)
        keys = [(kind == AMPLITUDE, frozenset(own)) for kind, own in parts]
        balls = [numbers.setdefault(key, len(numbers)) for key in keys]
        return cls(np.array(ceilings, dtype=float), np.array(balls))

    def worst_error(self, noise: Noise) -> Floats:
        """The longest error in units of sigma: each ball's whole size on its most tender site."""
        shifts = noise.worst_error(self.sizes)
        if self.balls is None:
            return np.asarray(shifts[0])
        with np.errstate(divide="ignore", invalid="ignore"):
            lengths = np.where(shifts == 0, 0.0, shifts / noise.sigma[..., None, :])
        chosen = np.zeros(lengths.shape, dtype=bool)
        for ball in np.unique(self.balls):
            sites = np.flatnonzero(self.balls == ball)
            worst = sites[lengths[..., sites].argmax(axis=-1, keepdims=True)]
            np.put_along_axis(chosen, worst, True, axis=-1)
        copy = np.square(np.where(chosen, lengths, 0)).sum(axis=-1).argmax(axis=-1)
        errors = np.where(chosen, shifts, 0.0)
        return np.take_along_axis(errors, copy[..., None, None], axis=-2)[..., 0, :]

    def radius(self, noise: Noise) -> Floats:
        """The least R that covers it."""
        return noise.length(self.worst_error(noise))
