"""Certificates on the phase diagram of the cluster Hamiltonian."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from .._numbers import real_array
from .._results import canvas
from .._results.certificates import Certificates
from ._certificates import correct, per_input

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_NAMES = (
    ("topological", 0, 2.8),
    ("topological", 0, -3.2),
    ("ferro-\nmagnetic", -2.8, -0.9),
    ("antiferro-\nmagnetic", 2.8, -0.9),
    ("trivial", 0, 0.4),
)


def phase_diagram(
    certificates: Certificates, y: Any, couplings: Any, *, ax: Axes | None = None
) -> Axes:
    """Draw each ground state at its couplings, coloured by its radius, over the true phases.

    A state that is certified with the wrong phase is a cross, and an abstention is a ring.

    Args:
        certificates: The certificates of states from :func:`.cluster_phase_dataset`.
        y: Their true labels.
        couplings: Their ``j1`` and ``j2``, which ``return_couplings=True`` adds to the data set.
        ax: Where to draw. The colour bar takes some of its room.
    """
    right, points = correct(certificates, y), real_array("couplings", couplings)
    if points.shape != (len(right), 2):
        raise ValueError(
            f"couplings must have shape ({len(right)}, 2), got {points.shape}; pass j1 and j2 for "
            "each input, as cluster_phase_dataset(..., return_couplings=True) gives them"
        )
    radius, abstained = per_input(certificates, "radius"), per_input(certificates, "abstained")
    ax = canvas.axes(ax, (5.6, 4.8))
    _draw_phases(ax, 1.05 * max(4.0, np.abs(points).max()))
    good = right & ~abstained
    dots = ax.scatter(
        points[good, 0], points[good, 1], c=radius[good], cmap="viridis",
        vmin=0, vmax=radius.max() or 1.0, s=34, edgecolors="white", linewidths=0.4, zorder=3,
    )  # fmt: skip
    ax.figure.colorbar(dots, ax=ax, label="Radius R (units of sigma)")
    for shown, marker, colour, name in (
        (~right & ~abstained, "x", canvas.RED, "Certified, but wrong"),
        (abstained, "o", "black", "Abstained"),
    ):
        if shown.any():
            ax.plot(
                *points[shown].T, marker, color=colour, markerfacecolor="none",
                markeredgewidth=1.5, zorder=4, label=name,
            )  # fmt: skip
    canvas.legend_above(ax, 3)
    return ax


def _draw_phases(ax: Axes, edge: float) -> None:
    gap = np.nan
    ax.plot(
        [-edge, edge, gap, -edge, edge, gap, -2, 2],
        [-edge - 1, edge - 1, gap, edge - 1, -edge - 1, gap, 1, 1],
        color="black", linewidth=1, label="True boundary",
    )  # fmt: skip
    for name, j1, j2 in _NAMES:
        ax.text(j1, j2, name, ha="center", va="center", fontsize="small", zorder=3.5)
    ax.set(xlim=(-edge, edge), ylim=(-edge, edge), aspect="equal")
    ax.set_xlabel("Coupling $j_1$ (units of the field)")
    ax.set_ylabel("Coupling $j_2$ (units of the field)")
