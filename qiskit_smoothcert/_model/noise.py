"""The Gaussian noise that smooths a classifier. It needs NumPy alone.

Certification, training and `SmoothedSampler` all draw their offsets here, and certificates
measure errors here. An offset is never clipped or drawn again: the guarantee is about exactly
this distribution.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from .._numbers import Bools, Floats
from ..stats._ellipsoid import largest_uniform_error, length_in_sigmas

FillNormal: TypeAlias = Callable[[np.random.Generator, Floats], None]

# A block of draws is long enough that seeding is cheap, and short enough that starting midway is.
# Changing any of the three changes the draws that a seed gives.
_NUMBERS_A_BLOCK = 2**17
_MIN_BLOCK_DRAWS = 16
_MAX_BLOCK_DRAWS = 4096

_ROUNDING = 1e-13  # How far two ways to compute one length may differ, as a share of it.
_BISECTIONS = 60  # They narrow a tolerance down to about the last digit of a float.


def fill_with_numpy(rng: np.random.Generator, out: Floats) -> None:
    rng.standard_normal(out=out)


def _draws_in_a_block(num_sites: int) -> int:
    draws = _NUMBERS_A_BLOCK >> (num_sites - 1).bit_length()
    return min(max(draws, _MIN_BLOCK_DRAWS), _MAX_BLOCK_DRAWS)


@dataclass(frozen=True, eq=False)
class Noise:
    """Independent Gaussian noise on each site. A site with sigma 0 is not smoothed."""

    sigma: Floats
    """The sites are on its last axis. To draw, it must have no other."""
    logarithmic: Bools | bool = False
    """The sites whose value is the logarithm of a factor. Their tolerance is a fraction."""
    gates: ArrayLike = 1
    """For each site, how many gates add their errors up to its own. A tolerance is for each."""
    idle: Bools | bool = False
    """The sites that cannot affect the scores on the engine. No error there has any length."""

    def draw(self, rng: np.random.Generator, *shape: int, mirrored: bool = False) -> Floats:
        """Offsets with this shape, and the sites on a further axis."""
        return self.sigma * self.normals(rng, *shape, mirrored=mirrored)

    def normals(self, rng: np.random.Generator, *shape: int, mirrored: bool = False) -> Floats:
        """The offsets of `draw` in units of sigma. If `mirrored`, each has its negative next."""
        if not mirrored:
            return rng.standard_normal((*shape, len(self.sigma)))
        *outer, count = shape
        normals = np.repeat(self.normals(rng, *outer, (count + 1) // 2), 2, axis=-2)
        normals[..., 1::2, :] *= -1
        return normals[..., :count, :]

    def fill(
        self,
        out: Floats,
        start: int,
        stream_of: Callable[[int], np.random.Generator],
        fill_normal: FillNormal = fill_with_numpy,
    ) -> None:
        """Write the offsets of one input's draws, from number `start` on, into the rows of `out`.

        Each block of draws has the stream ``stream_of(block)``, so a draw's offsets do not depend
        on how the work is cut up. Only smoothed sites take numbers from it.
        """
        width = int(np.count_nonzero(self.sigma))
        normals = out if width == len(self.sigma) else np.empty((len(out), width))
        size = _draws_in_a_block(width)
        filled = 0
        while filled < len(out):
            block, skipped = divmod(start + filled, size)
            rng = stream_of(block)
            if skipped:
                fill_normal(rng, np.empty(skipped * width))
            fill_normal(rng, normals[filled : filled + size - skipped])
            filled += size - skipped
        if normals is not out:
            out[:] = 0
            out[:, self.sigma > 0] = normals
        out *= self.sigma

    def counted(self, error: ArrayLike) -> Floats:
        """An error without its entries at idle sites."""
        return np.where(self.idle, 0.0, error)

    def length(self, error: ArrayLike) -> Floats:
        """An error's length in units of sigma; infinite if it moves a site that is not smoothed."""
        return length_in_sigmas(self.counted(error), self.sigma)

    def covers(self, radius: ArrayLike, error: ArrayLike) -> Bools:
        """Whether an error lies in the ellipsoid or on its edge; radius 0 covers nothing.

        A bound on a probability is as likely to hold strictly, so the edge is certified too.
        """
        reach = np.asarray(radius) * (1 + _ROUNDING)
        return np.asarray((reach > 0) & (self.length(error) <= reach))

    def worst_error(self, tolerance: ArrayLike) -> Floats:
        """The largest shift of each site within a tolerance; that of a factor is downward."""
        with np.errstate(divide="ignore"):
            downward = -np.log1p(-np.minimum(tolerance, 1))
        shifts = np.where(self.logarithmic, downward, np.multiply(tolerance, self.gates))
        return self.counted(shifts)

    def largest_tolerance(self, radius: Floats) -> Floats:
        """For each radius, the largest tolerance on all sites at once that it covers."""
        # Half the slack of `covers`, so that rounding neither loses the edge nor passes it.
        radius = radius * (1 + _ROUNDING / 2)
        per_gate = np.where(self.idle, np.inf, np.divide(self.sigma, self.gates))
        linear = largest_uniform_error(radius, per_gate)
        if not np.any(self.logarithmic):
            return linear
        low = np.zeros_like(linear)
        high = linear
        for _ in range(_BISECTIONS):
            middle = (low + high) / 2
            inside = self.length(self.worst_error(middle[..., None])) <= radius
            low = np.where(inside, middle, low)
            high = np.where(inside, high, middle)
        return low

    def semi_axes(self, radius: Floats) -> Floats:
        """How far each site alone may be off, for each radius."""
        return radius[..., None] * self.sigma

    def tolerated_alone(self, radius: Floats) -> Floats:
        """The semi-axes in the units of a tolerance. Their ellipsoid lies in the certified one."""
        lengths = self.semi_axes(radius)
        return np.where(self.logarithmic, -np.expm1(-lengths), np.divide(lengths, self.gates))

    def smallest_semi_axis(
        self, radius: Floats, inert: Bools, among: Bools | bool = True
    ) -> Floats:
        """The least of `tolerated_alone`. A site without noise makes it 0, unless it is inert."""
        counted = ((self.sigma > 0) | ~inert) & among
        effective = counted & np.logical_not(self.idle)
        counted = np.where(effective.any(axis=-1, keepdims=True), effective, counted)
        # Each unit's least sigma stands for all its sites, which spares an array of all semi-axes.
        units = np.logical_not(self.logarithmic), self.logarithmic
        per_gate = np.divide(self.sigma, self.gates) if np.max(self.gates) > 1 else self.sigma
        least = [per_gate.min(axis=-1, where=counted & sites, initial=np.inf) for sites in units]
        two = Noise(np.stack(least, axis=-1), np.array([False, True]))
        present = two.sigma < np.inf
        sizes = replace(two, sigma=np.where(present, two.sigma, 0)).tolerated_alone(radius)
        smallest = sizes.min(axis=-1, where=present, initial=np.inf)
        return np.where(smallest < np.inf, smallest, 0.0)
