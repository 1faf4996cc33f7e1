"""Draws a record's accuracy curve and device map, for the report and for `plots`.

The callers check the user's arguments. Matplotlib is imported only once something is drawn.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from .._model.sites import AMPLITUDE
from .._numbers import Bools
from ..stats import _clopper_pearson
from ..stats._ellipsoid import population_accuracy
from . import canvas
from .map_layout import positions
from .record import Record
from .table import columns, sites_by_unit

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_AXIS_NAMES = {
    "radius": "Radius R (units of sigma)",
    "smallest_semi_axis": "Smallest semi-axis",
    "largest_tolerance": "Tolerance on all sites at once",
}
_EACH_TAIL = 0.025
_NO_SITE = (0.8, 0.8, 0.8, 1.0)
_INCHES_A_COUPLER = 0.6  # With less, three digits do not fit in a qubit's disc.
_FULL_SIZE_POINTS = 60  # A shorter coupler has its marks scaled down.
_PHASE_POSITION = 0.36
"""How far along its coupler, from its own qubit, a phase is marked."""


def accuracy_curve(
    record: Record, passed: Bools, column: str, band: bool, label: str | None, ax: Axes | None
) -> Axes:
    """The share of all inputs that have `passed` and reach each size in a column of the table."""
    radii = np.sort(columns(record)[column][passed])
    edges, counts = np.append(0.0, radii), np.arange(len(radii), -1, -1)
    ax = canvas.axes(ax)
    unit, other = _AXIS_NAMES[column], ax.get_xlabel()
    if column == "smallest_semi_axis":
        unit += f" ({size_unit(record.metadata.shown_kinds)})"
    if other != unit and other.startswith(tuple(_AXIS_NAMES.values())):
        raise ValueError(
            f"ax already shows {other!r}, and its curves would be misread as {unit!r}; pass "
            "radians=True or tolerance=True in every call, or in none, and compare sites of "
            "one unit"
        )
    turn = len(ax.lines)
    (line,) = ax.step(
        edges,
        counts / len(passed),
        where="post",
        color=canvas.PALETTE[turn % len(canvas.PALETTE)],
        linestyle=("-", "--", "-.", ":")[turn % 4],
        label=None if label is None else canvas.verbatim(label),
    )
    if band:
        alpha = record.metadata.alpha
        low = population_accuracy(counts, len(passed), alpha, _EACH_TAIL)
        high = 1 - _clopper_pearson.lower(len(passed) - counts, len(passed), _EACH_TAIL)
        ax.fill_between(edges, low, high, step="post", color=line.get_color(), alpha=0.15, lw=0)
    # Unlike set_xlim, this lets a later and longer curve widen the axis.
    line.sticky_edges.x.append(0.0)
    if not passed.any():  # The curve is one point, which a line does not show.
        line.set(marker="o", clip_on=False)
        ax.set_xlim(left=0, auto=None)
    ax.set_xlabel(unit)
    if column == "smallest_semi_axis":
        mark_percentages(ax, "x", record.metadata.site_kinds)
    canvas.accuracy_axis(ax, "Certified accuracy")
    canvas.legend(ax)
    return ax


def size_unit(kinds: Sequence[str]) -> str:
    """What to call the unit of an axis that `mark_percentages` has marked."""
    return next(iter(sites_by_unit(kinds))).replace("%", "% of the amplitude")


def mark_percentages(ax: Axes, name: str, kinds: Sequence[str]) -> None:
    """Let the axis "x" or "y" show amplitudes in percent; beside angles, on a second scale."""
    from matplotlib.ticker import PercentFormatter

    units = sites_by_unit(kinds)
    if "%" not in units or ax.child_axes:  # An earlier curve may have added the second scale.
        return
    if "rad" in units:
        second = ax.secondary_xaxis("top") if name == "x" else ax.secondary_yaxis("right")
        axis = getattr(second, f"{name}axis")
        axis.set_label_text("On an amplitude")
    else:
        axis = getattr(ax, f"{name}axis")
    axis.set_major_formatter(PercentFormatter(1))


def has_map(record: Record) -> bool:
    """Whether any site lies on a qubit or a coupler."""
    return any(len(qubits) in (1, 2) for qubits in record.metadata.site_qubits)


def device_map(record: Record, rows: slice | list[int], ax: Axes | None) -> Axes:
    """The qubits and couplers, coloured by what each alone tolerates at the median of `rows`."""
    parts = _tolerated(record, rows)
    qubits = sorted({qubit for _, own in parts for qubit in own})
    pairs = sorted({tuple(sorted(own)) for _, own in parts if len(own) == 2})
    points = positions(qubits, pairs)
    place, extent = dict(zip(qubits, points, strict=True)), np.ptp(points, axis=0) + 1
    inches = np.clip(_INCHES_A_COUPLER * extent + (1.8, 0.2), (6.4, 3.8), (14, 12))
    ax = canvas.axes(ax, tuple(inches))
    from matplotlib import cm, colors

    scale = cm.ScalarMappable(colors.Normalize(0, max(parts.values()) or 1), "viridis")

    def colour(part: tuple[bool, tuple[int, ...]]) -> tuple[float, ...]:
        return tuple(scale.to_rgba(np.array([parts[part]]))[0]) if part in parts else _NO_SITE

    room = np.array([0.95, 1.2]) * ax.bbox.size * 72 / ax.figure.dpi  # Once it is laid out.
    size = min(1.0, (room / extent).min() / _FULL_SIZE_POINTS)
    for pair in pairs:
        ends = np.transpose([place[qubit] for qubit in pair])
        ax.plot(*ends, color=colour((False, pair)), linewidth=7 * size, gid=f"coupler {pair}")
    for is_phase, own in parts:
        if is_phase:
            spot = place[own[0]] + _PHASE_POSITION * (place[own[1]] - place[own[0]])
            ax.plot(*spot, "D", color=colour((True, own)), mec="white", ms=9 * size, mew=size**2)
    for qubit in qubits:
        fill = colour((False, (qubit,)))
        disc: dict[str, Any] = {"color": fill, "mec": "black", "ms": 26 * size}
        ax.plot(*place[qubit], "o", **disc, gid=f"qubit {qubit}", clip_on=False)
        ink = "black" if sum(fill[:3]) > 1.4 else "white"
        ax.annotate(str(qubit), place[qubit], color=ink, ha="center", va="center", size=10 * size)
    ax.set_aspect("equal", adjustable="datalim")
    ax.margins(*np.minimum(0.12, 0.5 / extent))
    ax.set_axis_off()
    drives = AMPLITUDE in record.metadata.site_kinds
    unit = "rad, or % for qubits" if drives else "rad"
    bar = ax.figure.colorbar(scale, ax=ax, fraction=0.05, label=f"Error tolerated alone\n({unit})")
    if drives:
        bar.ax.yaxis.set_major_formatter(lambda size, _: f"{size:g} or {100 * size:g}%")
    return ax


def _tolerated(
    record: Record, rows: slice | list[int]
) -> dict[tuple[bool, tuple[int, ...]], float]:
    """The least tolerance of each part, by whether it is a phase and by its qubits."""
    metadata = record.metadata
    lengths = np.median(record.noise.tolerated_alone(record.decision.radius)[rows], axis=0)
    parts: dict[tuple[bool, tuple[int, ...]], float] = {}
    sites = zip(metadata.site_kinds, metadata.site_qubits, lengths, strict=True)
    for kind, qubits, length in sites:
        if len(qubits) in (1, 2):
            part = (True, tuple(qubits)) if kind == "phase" else (False, tuple(sorted(qubits)))
            parts[part] = min(parts.get(part, np.inf), length)
    return parts
