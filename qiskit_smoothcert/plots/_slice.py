"""A certified ellipsoid, cut along two sites, over the decision regions in that plane."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

import numpy as np

from .._arrays import Floats, Ints
from .._certify.certificates import Certificates
from .._checks import whole_number
from .._classifier import SmoothedClassifier
from .._model.inputs import real_array
from . import _canvas, _shapes
from ._reading import count_inputs, per_input
from ._regions import Plane, one_input

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_MOST_STRETCH = 4
_LONGEST_IN_TWO_COLUMNS = 40


def certified_slice(
    classifier: SmoothedClassifier,
    X: Any,
    certificates: Certificates,
    *,
    index: int = 0,
    sites: Iterable[Any] | None = None,
    extent: Any = None,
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
        extent: The largest error to show in radians, for both sites or for each. By default twice
            the longer semi-axis, or less along a site with a far smaller sigma, and widened up to
            pi until another class is in view.
        resolution: The points along each side of the first grid. Cells that a boundary crosses
            are then halved twice; a region smaller than a first cell can be missed.
        num_samples: The most draws for a point. Boundaries are uncertain by about
            ``1.3 * sigma / sqrt(num_samples)``.
        ax: Where to draw.

    Raises:
        ValueError: If the certificates are for another X, circuit, theta, sigma or number of
            shots, or come from a device or another sampler.
    """
    _canvas.check_axes(ax)
    size = count_inputs(certificates)
    index = whole_number("index", index, least=0, most=size - 1)
    simulated = _simulated(classifier, certificates, index)
    x = one_input(simulated, X, certificates.metadata["input_fingerprint"], index)
    _check_engine(simulated, x, certificates)
    pair = _pair(sites, simulated, certificates.metadata["inert_sites"])
    semi_axes = per_input(certificates, "semi_axes")[index, pair]
    resolution = whole_number("resolution", resolution, least=3, most=500)
    if extent is None:
        least = _least_extent(semi_axes, simulated.sigma[pair])
        plane = Plane(x, pair, least).widened(simulated, num_samples)
    else:
        plane = Plane(x, pair, _extent(extent))
    regions = plane.regions(simulated, num_samples, resolution)
    bare = _bare_regions(plane, simulated, resolution)

    ax = _canvas.axes(ax, (5.4, 5.4))
    _shapes.draw_regions(ax, plane, regions, simulated.classes)
    if bare is not None:
        _shapes.draw_boundary(ax, plane, bare)
    _shapes.draw_ellipse(ax, semi_axes, float(per_input(certificates, "radius")[index]))
    width, height = plane.extent
    ax.set(xlim=(-width, width), ylim=(-height, height))
    ax.set_aspect("equal" if width == height else "auto")
    names = [_canvas.verbatim(simulated.sites[site]) for site in pair]
    ax.set(xlabel=f"Error in {names[0]} (rad)", ylabel=f"Error in {names[1]} (rad)")
    longest = max(map(len, ax.get_legend_handles_labels()[1]))
    _canvas.legend_above(ax, 2 if longest <= _LONGEST_IN_TWO_COLUMNS else 1)
    return ax


def _simulated(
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

    def require(same: bool, what: str) -> None:
        if not same:
            raise ValueError(
                f"the certificates and the classifier differ in their {what}; pass those that "
                "this classifier gave, or certify again"
            )

    require(claim["fingerprint"] == simulated.fingerprint, "circuit, readout or noise sites")
    require(claim["shots"] == simulated.shots, "shots")
    require(np.array_equal(certificates.classes, simulated.classes), "classes")
    for name in ("theta", "sigma"):
        claimed = np.atleast_2d(claim[name])
        require(np.array_equal(claimed[index % len(claimed)], getattr(simulated, name)), name)
    if claim["rule"] != "votes":
        raise ValueError(
            f"the regions are those of the votes, but these certificates have rule="
            f"{claim['rule']!r}; certify with the default rule"
        )
    return simulated


def _check_engine(simulated: SmoothedClassifier, x: Any, certificates: Certificates) -> None:
    claim, probe = certificates.metadata, simulated.certify(x, num_samples=50, progress=False)
    if any(claim[name] != probe.metadata[name] for name in ("engine", "engine_settings")):
        raise ValueError(
            "the regions take thousands of predictions, so they are never run on a device or "
            f"another sampler, but these certificates come from {claim['engine']}; certify and "
            "draw with clf.with_options(sampler=None)"
        )


def _pair(
    sites: Iterable[Any] | None, classifier: SmoothedClassifier, inert: list[str]
) -> list[int]:
    names, sigma = classifier.sites, classifier.sigma
    if len(names) < 2:
        raise ValueError(f"a slice needs two noise sites, got only {names}; use plots.semi_axes")
    if sites is None:
        return sorted(np.lexsort((sigma, np.isin(names, inert), sigma == 0))[:2].tolist())
    several = isinstance(sites, Iterable) and not isinstance(sites, str)
    chosen: list[Any] = [getattr(site, "name", site) for site in (sites if several else [sites])]
    if len(chosen) != 2 or chosen[0] == chosen[1] or any(name not in names for name in chosen):
        raise ValueError(
            f"sites must be two different ones of clf.sites, such as {names[:2]}; got {chosen}"
        )
    return [names.index(name) for name in chosen]


def _least_extent(semi_axes: Floats, sigma: Floats) -> Floats:
    """A square, unless its grid would step over the regions along the more sensitive site."""
    own = np.maximum(2 * semi_axes, 3 * sigma)
    side = own.max() or 0.1
    return np.where(own > 0, np.minimum(side, _MOST_STRETCH * own), side)


def _extent(extent: Any) -> Floats:
    sizes = real_array("extent", extent)
    if sizes.shape not in ((), (2,)) or (sizes <= 0).any():
        raise ValueError(f"extent must be one or two positive sizes in radians, got {extent!r}")
    return sizes * np.ones(2)


def _bare_regions(plane: Plane, classifier: SmoothedClassifier, resolution: int) -> Ints | None:
    try:
        bare = classifier.with_options(sigma=0.0, shots=None)
    except ValueError:  # Only the built-in simulator gives exact votes.
        return None
    return plane.regions(bare, 1, resolution)
