"""Figures that are drawn from certificates alone: by input, by site, on a device and on a map."""

from __future__ import annotations

import math
from itertools import combinations
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, NDArray

from .._model.sites import AMPLITUDE, shown_kinds, unit_of
from .._numbers import Bools, Floats, real_array, whole_number
from .._results import canvas, figures
from .._results.bare import BareCertificates, FoundErrors
from .._results.certificates import Certificates

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_POINTS_A_NAME = 9.0  # The room that a site's name takes on the axis, when it is turned upright.
_MAX_NAME_LENGTH = 24  # A longer name would squeeze the figure, so it loses its middle.
_MAX_BARS = 100  # Among more, the short bars that matter vanish between the tall ones.
_PHASE_NAMES = (  # Each with the j1 and j2 at which it is written.
    ("topological", 0, 2.8),
    ("topological", 0, -3.2),
    ("ferro-\nmagnetic", -2.8, -0.9),
    ("antiferro-\nmagnetic", 2.8, -0.9),
    ("trivial", 0, 0.4),
)
_COLOURS = {"Smoothed": canvas.BLUE, "Bare": canvas.ORANGE}
_SHIFTS = {"Smoothed": 0.18, "Bare": -0.18}  # So that an input's two lines stand side by side.
# The metadata in which results must agree to share a figure, and what an error calls each.
_ALIKE = {
    "input_fingerprint": "X", "input_shape": "X", "fingerprint": "circuit or sites",
    "theta": "theta", "engine": "engine", "engine_settings": "engine",
}  # fmt: skip
_ALIKE_IF_SMOOTHED = {"sigma": "sigma", "shots": "shots", "rule": "rule"}

_Result: TypeAlias = Certificates | BareCertificates | FoundErrors


def certified_accuracy(
    certificates: Certificates,
    y: ArrayLike,
    *,
    radians: bool = False,
    tolerance: bool = False,
    band: bool = False,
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
            were drawn from. It holds only if they played no part in training or advice.
        label: The curve's name in the legend.
        ax: Where to draw.

    Returns:
        The axes.

    Raises:
        TypeError: If ``certificates`` are not what ``certify`` gives.
        ValueError: If the inputs lie along several axes, ``y`` does not give one known label for
            each, or both ``radians`` and ``tolerance`` are set.
    """
    if tolerance not in (True, False) or (tolerance and radians):
        raise ValueError(
            f"tolerance and radians each choose the horizontal axis, got {tolerance=} and "
            f"{radians=}; set at most one of them to True"
        )
    if tolerance:
        column = "largest_tolerance"
    elif radians:
        column = "smallest_semi_axis"
    else:
        column = "radius"
    passed = _is_correct(certificates, y) & ~per_input(certificates, "abstained")
    return figures.accuracy_curve(certificates._record, passed, column, band, label, ax)


def semi_axes(
    certificates: Certificates, *, index: int | None = None, ax: Axes | None = None
) -> Axes:
    """Draw how far each noise site alone may be off. The lowest are the sensitive sites.

    An amplitude is shown in percent, a feature in its own unit, and all other sites in radians.
    Sites that cannot affect the outcome are grey and do not set the scale; those with sigma 0 are
    crosses. If the axes have no room for every name, evenly spaced sites are named.

    Args:
        certificates: The certificates.
        index: The input to show. By default, the mean over all, an abstention counting as 0.
        ax: Where to draw.

    Returns:
        The axes.

    Raises:
        TypeError: If ``certificates`` are not what ``certify`` gives.
        ValueError: If the inputs lie along several axes, or ``index`` is not one of them.
    """
    size = count_inputs(certificates)
    rows = _select_rows(index, size)
    metadata = certificates.metadata
    sites = metadata["sites"]
    record = certificates._record
    lengths = record.noise.tolerated_alone(record.decision.radius)
    heights = lengths[rows].mean(axis=0)
    places = np.arange(len(sites))
    smoothed = np.broadcast_to(metadata["sigma"], lengths.shape)[rows].any(axis=0) | record.idle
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
        if shown.any() and len(sites) <= _MAX_BARS:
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
    unit = figures.size_unit(record.metadata.shown_kinds)
    figures.mark_percentages(ax, "y", metadata["site_kinds"])
    quantity = "Mean semi-axis" if index is None and size > 1 else "Semi-axis"
    ax.set_ylabel(f"{quantity} ({unit})")
    canvas.legend_above(ax, 3 if len(sites) > 30 else 2)
    return ax


def _name_sites(ax: Axes, sites: list[str]) -> None:
    points = ax.bbox.width * 72 / ax.figure.dpi
    stride = math.ceil(len(sites) / max(1, 1.15 * points // _POINTS_A_NAME))
    half = _MAX_NAME_LENGTH // 2
    names = [
        name if len(name) <= _MAX_NAME_LENGTH else f"{name[: half - 1]}…{name[-half:]}"
        for name in sites[::stride]
    ]
    crowded = 7 * max(map(len, names)) * len(names) > points
    ax.set_xticks(range(0, len(sites), stride), [canvas.verbatim(name) for name in names])
    if crowded:
        ax.tick_params("x", labelrotation=90, labelsize=7)
    ax.set_xlim(-0.7, len(sites) - 0.3)
    ax.set_xlabel(
        "Noise site" if stride == 1 else f"Noise site (1 in {stride} of {len(sites)} named)"
    )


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


def _select_rows(index: int | None, size: int) -> slice | list[int]:
    """The rows of the input `index`, or of all inputs."""
    if index is None:
        return slice(None)
    return [whole_number("index", index, least=0, most=size - 1)]


def per_input(certificates: Certificates, field: str) -> NDArray[Any]:
    """A field of ``data`` whose first axis is the input, also if the PUB had no axis."""
    values = np.asarray(certificates.data[field])
    return values if certificates.data.shape else values[None]


def _is_correct(certificates: Certificates, y: ArrayLike) -> Bools:
    """Whether each input's label is the true one."""
    count_inputs(certificates)
    return certificates._correct(y)


def device_map(
    certificates: Certificates, *, index: int | None = None, ax: Axes | None = None
) -> Axes:
    """Draw the qubits and couplers in use, coloured by how far each alone may be off.

    A disc is a qubit's drive, a line is a coupler, and a diamond is the phase that the coupler puts
    on the nearer qubit. What has several sites shows the least tolerant, and what has none is grey.

    Args:
        certificates: The certificates, for any ``noise_on`` but ``"parameters"`` or ``"inputs"``.
        index: The input to show. By default, the median over all, an abstention counting as 0.
        ax: Where to draw.

    Returns:
        The axes.

    Raises:
        TypeError: If ``certificates`` are not what ``certify`` gives.
        ValueError: If the inputs lie along several axes, ``index`` is not one of them, or no site
            lies on a qubit or a coupler.
    """
    rows = _select_rows(index, count_inputs(certificates))
    if not figures.has_map(certificates._record):
        raise ValueError(
            "these certificates have no site that lies on a qubit or a coupler; certify with "
            'noise_on="calibration", or draw them with plots.semi_axes'
        )
    return figures.device_map(certificates._record, rows, ax)


def phase_diagram(
    certificates: Certificates, y: ArrayLike, couplings: ArrayLike, *, ax: Axes | None = None
) -> Axes:
    """Draw each ground state at its couplings, coloured by its radius, over the true phases.

    A state that is certified with the wrong phase is a cross, and an abstention is a ring.

    Args:
        certificates: The certificates of states from :func:`.cluster_phase_dataset`.
        y: Their true labels.
        couplings: Their ``j1`` and ``j2``, which ``return_couplings=True`` adds to the data set.
        ax: Where to draw. The colour bar takes some of its room.

    Returns:
        The axes.

    Raises:
        TypeError: If ``certificates`` are not what ``certify`` gives.
        ValueError: If the inputs lie along several axes, or there is not one known label and one
            pair of couplings for each.
    """
    right = _is_correct(certificates, y)
    points = real_array("couplings", couplings)
    if points.shape != (len(right), 2):
        raise ValueError(
            f"couplings must have shape ({len(right)}, 2), got {points.shape}; pass j1 and j2 for "
            "each input, as cluster_phase_dataset(..., return_couplings=True) gives them"
        )
    radius = per_input(certificates, "radius")
    abstained = per_input(certificates, "abstained")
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
    for name, j1, j2 in _PHASE_NAMES:
        ax.text(j1, j2, name, ha="center", va="center", fontsize="small", zorder=3.5)
    ax.set(xlim=(-edge, edge), ylim=(-edge, edge), aspect="equal")
    ax.set_xlabel("Coupling $j_1$ (units of the field)")
    ax.set_ylabel("Coupling $j_2$ (units of the field)")


def proven_and_found(*results: _Result, ax: Axes | None = None) -> Axes:
    """Draw, for each input, the tolerance that is proven and the error that changes the answer.

    The true limit lies on the line between the two, so a short line is a tight certificate. The
    inputs are sorted by the first result. Where nothing is proven there is a cross at the lower
    edge, and where no error was found a question mark at the upper one.

    Args:
        *results: For one classifier and one ``X``, any of what ``certify``, ``certify_bare``,
            ``find_error`` and ``find_error(smoothed=True)`` gave.
        ax: Where to draw.

    Returns:
        The axes.

    Raises:
        TypeError: If there is no result, or one comes from another call.
        ValueError: If two results are of one kind, the inputs lie along several axes, or the
            results are not about one classifier and one ``X``.
    """
    sizes = _read_sizes(results)
    _check_alike(results)
    order = np.argsort(next(iter(sizes.values())), kind="stable")
    ax = canvas.axes(ax, (min(max(5.6, 2 + 0.12 * len(order)), 10.5), 4.2))
    ax.set_yscale("log")
    for subject, colour in _COLOURS.items():
        places = np.arange(len(order), dtype=np.float64) + _SHIFTS[subject]
        proven = sizes.get((subject, "proven"))
        found = sizes.get((subject, "found"))
        if proven is not None and found is not None:
            both = ((proven > 0) & np.isfinite(proven + found))[order]
            ends = proven[order][both], found[order][both]
            ax.vlines(places[both], *ends, color=colour, alpha=0.35, linewidth=1)
        marks: list[tuple[Bools, float, str, str]] = []
        if proven is not None:
            _draw_points(ax, places, proven[order], "o", colour, f"{subject}: proven")
            marks.append((proven[order] == 0, 0.02, "x", "nothing proven"))
            marks.append((proven[order] == np.inf, 0.98, "^", "proven for any size"))
        if found is not None:
            _draw_points(ax, places, found[order], "v", colour, f"{subject}: error found")
            marks.append((np.isnan(found[order]), 0.98, "$?$", "none found, no proof"))
        for shown, height, marker, name in marks:
            if shown.any():
                ax.plot(
                    places[shown], np.full(shown.sum(), height), linestyle="", marker=marker,
                    color=colour, label=f"{subject}: {name}", transform=ax.get_xaxis_transform(),
                )  # fmt: skip
    if not any(((own > 0) & (own < np.inf)).any() for own in sizes.values()):
        ax.set_ylim(1e-3, 1)
    kinds = shown_kinds(results[0].metadata["site_kinds"], results[0].metadata["scaled_gates"])
    unit = "rad, or fraction of an amplitude" if AMPLITUDE in kinds else unit_of(kinds[0])
    ax.set(xlabel="Input, sorted", ylabel=f"Error on every site\n({unit})", xticks=[])
    ax.set_xlim(-1, len(order))
    ax.margins(y=0.1)
    ax.grid(axis="y", alpha=0.25)
    canvas.legend_above(ax, 2)
    return ax


def _draw_points(
    ax: Axes, places: Floats, sizes: Floats, marker: str, colour: str, name: str
) -> None:
    shown = (sizes > 0) & (sizes < np.inf)
    fill = "full" if marker == "o" else "none"
    ax.plot(
        places[shown], sizes[shown], marker, color=colour, markersize=4, fillstyle=fill, label=name
    )


def _read_sizes(results: tuple[_Result, ...]) -> dict[tuple[str, str], Floats]:
    """Each result's sizes, by whose answer they are about and whether they are proven."""
    if not results or not all(isinstance(result, _Result) for result in results):
        raise TypeError(
            "proven_and_found takes what certify, certify_bare and find_error give, one argument "
            f"each, got {[type(result).__name__ for result in results]}"
        )
    sizes = {}
    for result in results:
        subject = "Smoothed" if "sigma" in result.metadata else "Bare"
        kind = "found" if isinstance(result, FoundErrors) else "proven"
        if (subject, kind) in sizes:
            raise ValueError(
                f"two results say what is {kind} for the {subject.lower()} classifier; pass one"
            )
        own = result.size if isinstance(result, FoundErrors) else result.largest_error()
        if own.ndim > 1:
            raise ValueError(
                f"a figure shows one list of inputs, but a result has shape {own.shape}; pass a "
                "flat X, with one theta and one sigma"
            )
        sizes[subject, kind] = np.atleast_1d(own)
    return sizes


def _check_alike(results: tuple[_Result, ...]) -> None:
    for first, second in combinations((result.metadata for result in results), 2):
        smoothed = "sigma" in first and "sigma" in second
        alike = _ALIKE | _ALIKE_IF_SMOOTHED if smoothed else _ALIKE
        for key, name in alike.items():
            one, other = _comparable_value(first, key), _comparable_value(second, key)
            if key == "input_fingerprint":  # That of a few numbers may be cut short.
                one, other = one[: len(other)], other[: len(one)]
            if not np.array_equal(one, other):
                raise ValueError(
                    f"the results differ in {name}, so what one proves says nothing about what "
                    "another found; take them all from one classifier and one X"
                )


def _comparable_value(metadata: dict[str, Any], key: str) -> Any:
    """The bare circuit runs on the first of the copies, so only smoothed results list them."""
    if key != "engine_settings":
        return metadata[key]
    return {name: value for name, value in metadata[key].items() if name != "layouts"}
