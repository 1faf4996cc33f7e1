"""A certified ellipsoid, cut along two sites, over the decision regions in that plane.

The regions are predicted on the built-in simulator, by a classifier that is checked to be the one
that was certified.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike
from qiskit.circuit import Parameter

from .._classifier import SmoothedClassifier
from .._model.labels import Labels, class_indices
from .._model.sites import unit_of
from .._numbers import Floats, Ints, real_array, whole_number
from .._results import canvas
from .._results.certificates import Certificates
from .._results.verification import differences
from ._certificates import count_inputs, per_input

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_MAX_WIDENING = 10  # Of a plane of features, which have no period.
_MAX_STRETCH = 4  # Of a site's own extent to fill a square; with more, the grid misses regions.
_MAX_LABEL_IN_TWO_COLUMNS = 40  # Characters; longer entries make the legend wider than the axes.
_REFINEMENTS = 2  # How often the cells on a boundary are halved.
_POINTS_A_CALL = 512  # Each point is a row of errors over all sites, so this bounds the memory.


def certified_slice(
    classifier: SmoothedClassifier,
    X: Any,
    certificates: Certificates,
    *,
    index: int = 0,
    sites: Iterable[str | Parameter] | None = None,
    extent: ArrayLike | None = None,
    resolution: int = 25,
    num_samples: int = 1000,
    ax: Axes | None = None,
) -> Axes:
    """Draw one input's certified ellipse over the smoothed classifier's decision regions.

    The axes are the errors at two sites; the other sites have none, and keep their smoothing noise.
    The regions are estimated by :meth:`.SmoothedClassifier.predict`. Where the built-in simulator
    can run the circuit, a dashed line shows where the bare circuit changes its answer. The
    certificate says nothing about that line.

    This takes thousands of predictions, so it never uses the classifier's sampler, and refuses
    certificates that were made on one.

    Args:
        classifier: The classifier that made the certificates.
        X: The inputs that were certified.
        certificates: Their certificates.
        index: The input to show.
        sites: Two sites, by name or ``Parameter``. By default the two with the smallest sigma,
            among those that are smoothed and not inert.
        extent: The largest error to show, in sigma's units, for both sites or for each. By default
            twice the longer semi-axis, or less along a site with a far smaller sigma. That is
            widened until another class is in view: up to pi, or for features up to tenfold.
        resolution: The points along each side of the first grid. Cells that a boundary crosses
            are then halved twice; a region smaller than a first cell can be missed.
        num_samples: The most draws for a point. Boundaries are uncertain by about
            ``1.3 * sigma / sqrt(num_samples)``.
        ax: Where to draw.

    Returns:
        The axes.

    Raises:
        TypeError: If ``classifier`` or ``certificates`` is of another type.
        ValueError: If the certificates are for another X, circuit, theta, sigma or number of
            shots, have ``rule="mean"``, or come from a device or another sampler; or if ``sites``
            are not two of the classifier's, or a number is out of range.
    """
    canvas.check_axes(ax)
    size = count_inputs(certificates)
    index = whole_number("index", index, least=0, most=size - 1)
    simulated = _simulated_copy(classifier, certificates, index)
    x = _select_input(simulated, X, certificates.metadata["input_fingerprint"], index)
    _check_engine(simulated, certificates)
    pair = _choose_sites(sites, simulated, certificates.metadata["inert_sites"])
    semi_axes = per_input(certificates, "semi_axes")[index, pair]
    resolution = whole_number("resolution", resolution, least=3, most=500)
    if extent is None:
        on_features = simulated._model.error_model.on_features
        least = _least_extent(semi_axes, simulated.sigma[pair], one_unit=not on_features)
        limit = _MAX_WIDENING * least if on_features else np.full(2, np.pi)
        plane = _Plane(x, pair, least).widen(simulated, num_samples, limit)
    else:
        plane = _Plane(x, pair, _read_extent(extent))
    regions = plane.regions(simulated, num_samples, resolution)
    bare = _bare_regions(plane, simulated, resolution)

    ax = canvas.axes(ax, (5.4, 5.4))
    _draw_regions(ax, plane, regions, simulated.classes)
    if bare is not None:
        _draw_boundary(ax, plane, bare)
    radius = float(per_input(certificates, "radius")[index])
    _draw_ellipse(ax, semi_axes, radius, smoothed=bool(simulated.sigma[pair].any()))
    width, height = plane.extent
    ax.set(xlim=(-width, width), ylim=(-height, height))
    ax.set_aspect("equal" if width == height else "auto")
    for site, axis in zip(pair, (ax.xaxis, ax.yaxis), strict=True):
        unit = unit_of(certificates._record.metadata.shown_kinds[site])
        axis.set_label_text(f"Error in {canvas.verbatim(simulated.sites[site])} ({unit})")
    longest = max(map(len, ax.get_legend_handles_labels()[1]))
    canvas.legend_above(ax, 2 if longest <= _MAX_LABEL_IN_TWO_COLUMNS else 1)
    return ax


def _simulated_copy(
    classifier: SmoothedClassifier, certificates: Certificates, index: int
) -> SmoothedClassifier:
    """A copy that costs nothing to run, checked to be the classifier that was certified."""
    if not isinstance(classifier, SmoothedClassifier):
        raise TypeError(
            f"classifier must be a SmoothedClassifier, got {type(classifier).__name__}; call "
            "certified_slice(clf, X, certificates)"
        )
    simulated = classifier.with_options(sampler=None, shots=classifier.shots)
    claim = certificates.metadata
    own = simulated._model, simulated.theta, simulated.sigma, simulated.shots, simulated.classes
    for what, _ in differences(certificates._record, *own, rows=slice(index, index + 1)):
        raise ValueError(
            f"the certificates and the classifier differ in their {what}; pass those that "
            "this classifier gave, or certify again"
        )
    if claim["rule"] != "votes":
        raise ValueError(
            f"the regions are those of the votes, but these certificates have rule="
            f"{claim['rule']!r}; certify with the default rule"
        )
    return simulated


def _check_engine(simulated: SmoothedClassifier, certificates: Certificates) -> None:
    claim, engine = certificates.metadata, simulated._runner.engine
    if (claim["engine"], claim["engine_settings"]) != (engine.info.name, engine.settings() or {}):
        raise ValueError(
            "the regions take thousands of predictions, so they are never run on a device or "
            f"another sampler, but these certificates come from {claim['engine']}; certify and "
            "draw with clf.with_options(sampler=None)"
        )


def _choose_sites(
    sites: Iterable[str | Parameter] | None, classifier: SmoothedClassifier, inert: list[str]
) -> list[int]:
    names = classifier.sites
    sigma = classifier.sigma
    if len(names) < 2:
        raise ValueError(f"a slice needs two noise sites, got only {names}; use plots.semi_axes")
    if sites is None:
        # Smoothed sites come first, then those that are not inert, then the smaller sigma.
        ranked = np.lexsort((sigma, np.isin(names, inert), sigma == 0))
        return sorted(ranked[:2].tolist())
    several = isinstance(sites, Iterable) and not isinstance(sites, str)
    given = sites if several else [sites]
    chosen: list[Any] = [getattr(site, "name", site) for site in given]
    if len(chosen) != 2 or chosen[0] == chosen[1] or any(name not in names for name in chosen):
        raise ValueError(
            f"sites must be two different ones of clf.sites, such as {names[:2]}; got {chosen}"
        )
    return [names.index(name) for name in chosen]


def _least_extent(semi_axes: Floats, sigma: Floats, *, one_unit: bool) -> Floats:
    """In one unit a square, unless its grid would step over the more sensitive site's regions."""
    own = np.maximum(2 * semi_axes, 3 * sigma)
    side = own.max() or 0.1
    return np.where(own > 0, np.minimum(side, _MAX_STRETCH * own) if one_unit else own, side)


def _read_extent(extent: ArrayLike) -> Floats:
    sizes = real_array("extent", extent)
    if sizes.shape not in ((), (2,)) or (sizes <= 0).any():
        raise ValueError(f"extent must be one or two positive sizes, got {extent!r}")
    return sizes * np.ones(2)


def _bare_regions(plane: _Plane, classifier: SmoothedClassifier, resolution: int) -> Ints | None:
    try:
        bare = classifier.with_options(sigma=0.0, shots=None)
    except ValueError:  # Only the built-in simulator gives exact votes.
        return None
    return plane.regions(bare, 1, resolution)


def _select_input(classifier: SmoothedClassifier, X: Any, fingerprint: str, index: int) -> Any:
    """The input of certificate `index` as an `X` of its own, if `X` is the one certified."""
    inputs = classifier._flat_inputs(X)
    if not fingerprint.startswith(inputs.fingerprint):
        raise ValueError(
            f"X, with {len(inputs)} inputs, is not the X of these certificates; pass all of that "
            "one, in the same order, and choose an input with index="
        )
    row = index % len(inputs)  # One input may have been certified for several theta or sigma.
    if inputs.states is not None:
        return inputs.states[row].given
    return inputs.features[[row]] if inputs.features.size else None


@dataclass(frozen=True, eq=False)
class _Plane:
    """Errors at two sites, from minus to plus `extent`, for one input."""

    x: Any
    sites: list[int]
    extent: Floats

    def regions(self, classifier: SmoothedClassifier, num_samples: int, resolution: int) -> Ints:
        """A square of class indices, whose first axis is the first site."""
        return _classify_grid(partial(self._classify, classifier, num_samples), resolution)

    def widen(self, classifier: SmoothedClassifier, num_samples: int, limit: Floats) -> _Plane:
        """The same plane, grown until it shows a second class or reaches the limit."""
        plane = self
        while (plane.extent < limit).any():
            if np.ptp(plane._classify(classifier, num_samples, 0.1 + 0.8 * _unit_grid(5))):
                break
            plane = replace(plane, extent=np.clip(limit, plane.extent, 1.5 * plane.extent))
        return plane

    def _classify(self, classifier: SmoothedClassifier, num_samples: int, places: Floats) -> Ints:
        found = []
        for part in np.split(places, range(_POINTS_A_CALL, len(places), _POINTS_A_CALL)):
            errors = np.zeros((len(part), len(classifier.sigma)))
            errors[:, self.sites] = (2 * part - 1) * self.extent
            labels, _ = classifier.predict(
                self.x, num_samples=num_samples, error=errors, return_abstained=True, progress=False
            )
            found.append(class_indices(labels, classifier.classes, len(part)))
        return np.concatenate(found)


def _unit_grid(side: int) -> Floats:
    """The points of an even grid on the unit square."""
    return np.indices((side, side)).reshape(2, -1).T / (side - 1)


def _classify_grid(classify: Callable[[Floats], Ints], resolution: int) -> Ints:
    """Classify a grid on the unit square, then halve the cells that a boundary crosses."""
    grid = classify(_unit_grid(resolution)).reshape(resolution, resolution)
    for _ in range(_REFINEMENTS):
        fine = np.arange(2 * len(grid) - 1)
        sides = fine // 2, (fine + 1) // 2
        corners = np.array([grid[np.ix_(rows, columns)] for rows in sides for columns in sides])
        grid = corners[0]
        unknown = (corners != grid).any(axis=0)
        if unknown.any():
            grid[unknown] = classify(np.argwhere(unknown) / fine[-1])
    return grid


def _region_fields(
    plane: _Plane, grid: Ints
) -> Iterator[tuple[int, tuple[Floats, Floats, Floats]]]:
    """For each class, a field that is positive in its region, without the steps of the grid."""
    from scipy.ndimage import gaussian_filter

    across, up = np.outer(plane.extent, np.linspace(-1, 1, len(grid)))
    present = np.unique(grid)
    shares = np.array([gaussian_filter(1.0 * (grid == k), 1.0, mode="nearest") for k in present])
    for position, k in enumerate(present):
        lead = shares[position] - np.delete(shares, position, axis=0).max(axis=0, initial=0)
        if lead.max() > 0:
            yield int(k), (across, up, lead.T)


def _draw_regions(ax: Axes, plane: _Plane, grid: Ints, classes: Labels) -> None:
    from matplotlib import colormaps

    names = classes.argmax(axis=1) if classes.ndim == 2 else classes
    regions = list(_region_fields(plane, grid))
    few = len(canvas.PALETTE)
    for position, (k, field) in enumerate(regions):
        name = canvas.verbatim(names[k])
        colour: Any = colormaps["tab20"](position % 20)
        if len(regions) <= few:
            colour = canvas.PALETTE[k if len(names) <= few else position]
            ax.fill(
                [], [], color=colour, alpha=0.35, linewidth=0, label=f"Smoothed classifier: {name}"
            )
        else:  # A legend of so many colours could not be matched to the regions.
            ax.text(*_deepest_point(*field), name, ha="center", va="center", fontsize="x-small")
        ax.contourf(*field, levels=[0, 2], colors=[colour], alpha=0.35, antialiased=True)


def _deepest_point(across: Floats, up: Floats, lead: Floats) -> tuple[float, float]:
    """The point of a region that is farthest from its boundary and from the frame."""
    from scipy.ndimage import distance_transform_edt

    depth = distance_transform_edt(np.pad(lead > 0, 1))[1:-1, 1:-1]
    row, column = np.unravel_index(depth.argmax(), depth.shape)
    return float(across[column]), float(up[row])


def _draw_boundary(ax: Axes, plane: _Plane, grid: Ints) -> None:
    from contourpy import contour_generator

    leads = list(_region_fields(plane, grid))
    gap = np.full((1, 2), np.nan)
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


def _draw_ellipse(ax: Axes, semi_axes: Floats, radius: float, *, smoothed: bool) -> None:
    from matplotlib.patches import Ellipse

    reason = "Abstained" if smoothed else "Sigma 0: not covered"
    ax.plot(0, 0, "+", color="black", zorder=4, label=None if semi_axes.any() else reason)
    if semi_axes.any():
        ellipse = Ellipse(
            (0, 0), 2 * semi_axes[0], 2 * semi_axes[1], facecolor=(1, 1, 1, 0.45),
            edgecolor="black", linewidth=1.6, zorder=3,
            label=f"Certified, R = {np.floor(100 * radius) / 100:.2f}",
        )  # fmt: skip
        ax.add_patch(ellipse)
