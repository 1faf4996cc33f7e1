"""Figures of how large the certified ellipsoids are, by input and by site."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Any

import numpy as np

from .._model.sites import AMPLITUDE
from .._numbers import Bools, whole_number
from .._results import canvas, figures
from .._results.certificates import Certificates

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_POINTS_A_NAME = 9.0
_LONGEST_NAME = 24
_MOST_BARS = 100  # Among more, the short bars that matter vanish between the tall ones.


def certified_accuracy(
    certificates: Certificates,
    y: Any,
    *,
    radians: bool = False,
    tolerance: bool = False,
    band: bool | None = None,
    label: str | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Draw the share of inputs that are right and certified, against the radius.

    Call it again on the same axes, with the same horizontal axis, to compare models.

    Args:
        certificates: The certificates of a test set.
        y: Its true labels.
        radians: Whether to show the smallest semi-axis, which is the certified L2 radius, in
            place of R. Use it to compare models that differ in sigma.
        tolerance: Whether to show the largest tolerance on all sites at once, in place of R.
        band: Whether to shade, at each point, a 95% interval for the population that the inputs
            were drawn from. By default it is shaded with ``tolerance``.
        label: The curve's name in the legend.
        ax: Where to draw.
    """
    if tolerance not in (True, False) or (tolerance and radians):
        raise ValueError(
            f"tolerance and radians each choose the horizontal axis, got {tolerance=} and "
            f"{radians=}; set at most one of them to True"
        )
    column = "largest_tolerance" if tolerance else "smallest_semi_axis" if radians else "radius"
    passed = correct(certificates, y) & ~per_input(certificates, "abstained")
    shaded = tolerance if band is None else band
    return figures.accuracy_curve(certificates._record, passed, column, shaded, label, ax)


def semi_axes(
    certificates: Certificates, *, index: int | None = None, ax: Axes | None = None
) -> Axes:
    """Draw how far each noise site alone may be off. The lowest are the sensitive sites.

    Sites that cannot affect the outcome are grey and do not set the scale; those with sigma 0 are
    crosses. If the axes have no room for every name, evenly spaced sites are named.

    Args:
        certificates: The certificates.
        index: The input to show. By default, the mean over all, an abstention counting as 0.
        ax: Where to draw.
    """
    size, metadata = count_inputs(certificates), certificates.metadata
    lengths, sites = per_input(certificates, "semi_axes"), metadata["sites"]
    rows = slice(None) if index is None else [whole_number("index", index, least=0, most=size - 1)]
    heights, places = lengths[rows].mean(axis=0), np.arange(len(sites))
    smoothed = np.broadcast_to(metadata["sigma"], lengths.shape)[rows].any(axis=0)
    inert = np.isin(sites, metadata["inert_sites"])
    # Training leaves inert sites at the largest sigma, which would flatten all the others.
    top = 1.1 * (heights[~inert].max(initial=0) or heights.max()) or 1.0
    inert_name = "Inert, cut off" if heights.max() > top else "Inert"
    heights = np.minimum(heights, top)

    ax = canvas.axes(ax, (min(max(4.5, 1.2 + 0.13 * len(sites)), 10.5), 3.8))
    in_use = any(panel.has_data() for panel in ax.get_shared_y_axes().get_siblings(ax))
    ceiling = max(top, ax.get_ylim()[1]) if in_use else top
    for shown, colour, name in (
        (smoothed & ~inert, canvas.BLUE, "Smoothed" if (inert | ~smoothed).any() else None),
        (smoothed & inert, canvas.GREY, f"{inert_name}: cannot affect the outcome"),
    ):
        if shown.any() and len(sites) <= _MOST_BARS:
            ax.bar(places[shown], heights[shown], color=colour, linewidth=0, label=name)
        elif shown.any():
            ax.plot(places[shown], heights[shown], ".", color=colour, clip_on=False, label=name)
    if not smoothed.all():
        ax.plot(
            places[~smoothed], heights[~smoothed], "x", color=canvas.RED, clip_on=False,
            label="Sigma 0: not covered",
        )  # fmt: skip
    if not heights.any():
        ax.text(0.5, 0.5, "No error is certified", ha="center", transform=ax.transAxes)
    _name_sites(ax, sites)
    ax.set_ylim(0, ceiling)
    unit = "rad, or log factor" if AMPLITUDE in metadata["site_kinds"] else "rad"
    ax.set_ylabel(f"{'Mean semi-axis' if index is None and size > 1 else 'Semi-axis'} ({unit})")
    canvas.legend_above(ax, 3 if len(sites) > 30 else 2)
    return ax


def _name_sites(ax: Axes, sites: list[str]) -> None:
    points = ax.bbox.width * 72 / ax.figure.dpi
    step = math.ceil(len(sites) / max(1, 1.15 * points // _POINTS_A_NAME))
    half = _LONGEST_NAME // 2
    names = [
        name if len(name) <= _LONGEST_NAME else f"{name[: half - 1]}…{name[-half:]}"
        for name in sites[::step]
    ]
    crowded = 7 * max(map(len, names)) * len(names) > points
    ax.set_xticks(range(0, len(sites), step), [canvas.verbatim(name) for name in names])
    if crowded:
        ax.tick_params("x", labelrotation=90, labelsize=7)
    ax.set_xlim(-0.7, len(sites) - 0.3)
    ax.set_xlabel("Noise site" if step == 1 else f"Noise site (1 in {step} of {len(sites)} named)")


def count_inputs(certificates: Certificates) -> int:
    """The number of inputs, which must lie along one axis."""
    if not isinstance(certificates, Certificates):
        raise TypeError(
            f"certificates must be what clf.certify gives, got {type(certificates).__name__}; "
            "from a job, pass job.result()[0]"
        )
    shape = certificates.data.shape
    if len(shape) > 1:
        raise ValueError(
            f"a figure shows one list of inputs, but these certificates have shape {shape}; "
            "certify each theta or sigma in its own PUB"
        )
    return int(np.prod(shape))


def per_input(certificates: Certificates, field: str) -> Any:
    """A field of ``data`` whose first axis is the input, also if the PUB had no axis."""
    values = np.asarray(certificates.data[field])
    return values if certificates.data.shape else values[None]


def correct(certificates: Certificates, y: Any) -> Bools:
    """Whether each input's label is the true one."""
    count_inputs(certificates)
    return certificates._correct(y)
