"""The figure that puts what is proven beside what a search has found."""

from __future__ import annotations

from itertools import combinations
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np

from .._model.sites import AMPLITUDE
from .._numbers import Bools, Floats
from .._results import canvas
from .._results.bare import BareCertificates, FoundErrors
from .._results.certificates import Certificates

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_Result: TypeAlias = Certificates | BareCertificates | FoundErrors

_COLOURS = {"Smoothed": canvas.BLUE, "Bare": canvas.ORANGE}
_SHIFTS = {"Smoothed": 0.18, "Bare": -0.18}
_ALIKE = {
    "input_fingerprint": "X", "input_shape": "X", "fingerprint": "circuit or sites",
    "theta": "theta", "engine": "engine", "engine_settings": "engine",
}  # fmt: skip
_ALIKE_IF_SMOOTHED = {"sigma": "sigma", "shots": "shots", "rule": "rule"}


def proven_and_found(*results: _Result, ax: Axes | None = None) -> Axes:
    """Draw, for each input, the tolerance that is proven and the error that changes the answer.

    The true limit lies on the line between the two, so a short line is a tight certificate. The
    inputs are sorted by the first result. Where nothing is proven there is a cross at the lower
    edge, and where no error was found a question mark at the upper one.

    Args:
        *results: For one classifier and one ``X``, any of what ``certify``, ``certify_bare``,
            ``find_error`` and ``find_error(smoothed=True)`` gave.
        ax: Where to draw.
    """
    sizes = _checked_sizes(results)
    order = np.argsort(next(iter(sizes.values())), kind="stable")
    ax = canvas.axes(ax, (min(max(5.6, 2 + 0.12 * len(order)), 10.5), 4.2))
    ax.set_yscale("log")
    for subject, colour in _COLOURS.items():
        places = np.arange(len(order), dtype=np.float64) + _SHIFTS[subject]
        proven, found = (sizes.get((subject, kind)) for kind in ("proven", "found"))
        if proven is not None and found is not None:
            both = ((proven > 0) & np.isfinite(proven + found))[order]
            ends = proven[order][both], found[order][both]
            ax.vlines(places[both], *ends, color=colour, alpha=0.35, linewidth=1)
        marks: list[tuple[Bools, float, str, str]] = []
        if proven is not None:
            _points(ax, places, proven[order], "o", colour, f"{subject}: proven")
            marks.append((proven[order] == 0, 0.02, "x", "nothing proven"))
            marks.append((proven[order] == np.inf, 0.98, "^", "proven for any size"))
        if found is not None:
            _points(ax, places, found[order], "v", colour, f"{subject}: error found")
            marks.append((np.isnan(found[order]), 0.98, "$?$", "none found, no proof"))
        for shown, height, marker, name in marks:
            if shown.any():
                ax.plot(
                    places[shown], np.full(shown.sum(), height), linestyle="", marker=marker,
                    color=colour, label=f"{subject}: {name}", transform=ax.get_xaxis_transform(),
                )  # fmt: skip
    if not any(((own > 0) & (own < np.inf)).any() for own in sizes.values()):
        ax.set_ylim(1e-3, 1)
    has_fractions = AMPLITUDE in results[0].metadata["site_kinds"]
    unit = "rad, or fraction of an amplitude" if has_fractions else "rad"
    ax.set(xlabel="Input, sorted", ylabel=f"Error on every site\n({unit})", xticks=[])
    ax.set_xlim(-1, len(order))
    ax.margins(y=0.1)
    ax.grid(axis="y", alpha=0.25)
    canvas.legend_above(ax, 2)
    return ax


def _points(ax: Axes, places: Floats, sizes: Floats, marker: str, colour: str, name: str) -> None:
    shown, fill = (sizes > 0) & (sizes < np.inf), "full" if marker == "o" else "none"
    ax.plot(
        places[shown], sizes[shown], marker, color=colour, markersize=4, fillstyle=fill, label=name
    )


def _checked_sizes(results: tuple[_Result, ...]) -> dict[tuple[str, str], Floats]:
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
    for first, second in combinations((result.metadata for result in results), 2):
        smoothed = "sigma" in first and "sigma" in second
        for key, name in (_ALIKE | (_ALIKE_IF_SMOOTHED if smoothed else {})).items():
            if not np.array_equal(_compared(first, key), _compared(second, key)):
                raise ValueError(
                    f"the results differ in {name}, so what one proves says nothing about what "
                    "another found; take them all from one classifier and one X"
                )
    return sizes


def _compared(metadata: dict[str, Any], key: str) -> Any:
    """The bare circuit runs on the first of the copies, so only smoothed results list them."""
    if key != "engine_settings":
        return metadata[key]
    return {name: value for name, value in metadata[key].items() if name != "layouts"}
