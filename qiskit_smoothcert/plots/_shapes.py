"""The regions, the boundary and the ellipse that make up a slice."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import numpy as np

from .._arrays import Floats, Ints
from . import _canvas
from ._regions import Plane

if TYPE_CHECKING:
    from matplotlib.axes import Axes


def _leads(plane: Plane, grid: Ints) -> Iterator[tuple[int, tuple[Floats, Floats, Floats]]]:
    """For each class, a field that is positive in its region, without the steps of the grid."""
    from scipy.ndimage import gaussian_filter

    across, up = np.outer(plane.extent, np.linspace(-1, 1, len(grid)))
    present = np.unique(grid)
    shares = np.array([gaussian_filter(1.0 * (grid == k), 1.0, mode="nearest") for k in present])
    for position, k in enumerate(present):
        lead = shares[position] - np.delete(shares, position, axis=0).max(axis=0, initial=0)
        if lead.max() > 0:
            yield int(k), (across, up, lead.T)


def draw_regions(ax: Axes, plane: Plane, grid: Ints, classes: Any) -> None:
    from matplotlib import colormaps

    names = classes.argmax(axis=1) if classes.ndim == 2 else classes
    regions, few = list(_leads(plane, grid)), len(_canvas.PALETTE)
    for position, (k, field) in enumerate(regions):
        name = _canvas.verbatim(names[k])
        colour: Any = colormaps["tab20"](position % 20)
        if len(regions) <= few:
            colour = _canvas.PALETTE[k if len(names) <= few else position]
            ax.fill(
                [], [], color=colour, alpha=0.35, linewidth=0, label=f"Smoothed classifier: {name}"
            )
        else:  # A legend of so many colours could not be matched to the regions.
            ax.text(*_deepest(*field), name, ha="center", va="center", fontsize="x-small")
        ax.contourf(*field, levels=[0, 2], colors=[colour], alpha=0.35, antialiased=True)


def _deepest(across: Floats, up: Floats, lead: Floats) -> tuple[float, float]:
    """The point of a region that is farthest from its boundary and from the frame."""
    from scipy.ndimage import distance_transform_edt

    depth = distance_transform_edt(np.pad(lead > 0, 1))[1:-1, 1:-1]
    row, column = np.unravel_index(depth.argmax(), depth.shape)
    return float(across[column]), float(up[row])


def draw_boundary(ax: Axes, plane: Plane, grid: Ints) -> None:
    from contourpy import contour_generator

    leads, gap = list(_leads(plane, grid)), np.full((1, 2), np.nan)
    pieces = []
    for position, (_, (across, up, lead)) in enumerate(leads[:-1]):
        # Two classes share each boundary, and drawing it twice would fill the dashes' gaps.
        drawn = np.any([earlier[2] > -0.5 for _, earlier in leads[:position]], axis=0)
        field = np.ma.masked_array(lead, np.broadcast_to(drawn, lead.shape))
        for line in contour_generator(across, up, field, line_type="Separate").lines(0):
            pieces += [np.asarray(line), gap]
    if pieces:
        points = np.concatenate(pieces).T
        ax.plot(*points, "--", color="#444444", linewidth=1.2, label="Bare circuit's boundary")


def draw_ellipse(ax: Axes, semi_axes: Floats, radius: float) -> None:
    from matplotlib.patches import Ellipse

    reason = "Sigma 0: not covered" if radius else "Abstained"
    ax.plot(0, 0, "+", color="black", zorder=4, label=None if semi_axes.any() else reason)
    if semi_axes.any():
        ellipse = Ellipse(
            (0, 0), 2 * semi_axes[0], 2 * semi_axes[1], facecolor=(1, 1, 1, 0.45),
            edgecolor="black", linewidth=1.6, zorder=3,
            label=f"Certified, R = {np.floor(100 * radius) / 100:.2f}",
        )  # fmt: skip
        ax.add_patch(ellipse)
