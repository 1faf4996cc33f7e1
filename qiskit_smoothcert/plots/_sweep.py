"""The two views of a sweep in the paper of Tecot, Luo and Hsieh."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from itertools import product
from typing import TYPE_CHECKING, Any

import numpy as np

from .._numbers import Bools, Floats, one_of, real_number, whole_number
from .._results import canvas
from ..training import Sweep

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_TITLES = {
    "volume_root": "Certified area geometric mean (rad)",
    "semi_axis_mean": "Semi-axis average (rad)",
    "smallest_semi_axis": "Smallest semi-axis (rad)",
    "mean_radius": "Mean radius R (units of sigma)",
}
_POINTS_FOR_A_LINE = 3
"""Any two points lie on a line, so a fit to them would show a trend that nothing supports."""


def frontier(
    sweep: Sweep,
    metric: str = "volume_root",
    *,
    test: Iterable[Any] | None = None,
    min_accuracy: float = 0.0,
    ax: Axes | None = None,
) -> Axes:
    """Draw robustness against accuracy, with a least-squares line through the frontier.

    The frontier is always chosen on the sweep's validation data. On test data, other trials may
    therefore lie beyond it. A frontier of fewer than three distinct points gets no line.

    Args:
        sweep: What :func:`.training.sweep` gave.
        metric: ``"volume_root"``, ``"semi_axis_mean"``, ``"smallest_semi_axis"`` or
            ``"mean_radius"``.
        test: For each trial, ``certificates.metrics(y)`` on test data, to be shown in place of the
            validation figures, which flatter the trials that they chose.
        min_accuracy: Trials with a lower validation accuracy are left out of the frontier.
        ax: Where to draw.
    """
    from_data, (robustness, accuracy) = _columns(sweep, test, metric, "accuracy")
    best = np.isin([t.number for t in sweep.trials], [t.number for t in sweep.frontier(metric)])
    best &= _accurate(sweep, min_accuracy)
    ax = canvas.axes(ax)
    if not best.all():
        ax.plot(accuracy[~best], robustness[~best], ".", color=canvas.GREY, label="Other trials")
    ax.plot(accuracy[best], robustness[best], "o", color=canvas.BLUE, label="Frontier")
    if (slope := _fit_line(ax, accuracy[best], robustness[best])) is not None:
        ax.lines[-1].set_label(f"Fit: {slope / 100:+.2g} for each 1% of accuracy")
    canvas.percentages(ax.xaxis)
    ax.set_xlabel(f"Smoothed accuracy on {from_data} data")
    ax.set_ylabel(_TITLES[metric])
    return _finish(ax)


def robustness_variance(
    sweep: Sweep,
    metric: str = "volume_root",
    *,
    test: Iterable[Any] | None = None,
    min_accuracy: float = 0.0,
    bins: int = 5,
    ax: Axes | None = None,
) -> Axes:
    """Draw how much the semi-axes differ between sites, against robustness.

    The line is the least-squares fit to the trials, and r is their Pearson correlation. Both axes
    grow with the size of the ellipsoid, so some correlation is to be expected from that alone.
    Fewer than three distinct points get no line.

    Args:
        sweep: What :func:`.training.sweep` gave.
        metric: As for :func:`frontier`.
        test: As for :func:`frontier`.
        min_accuracy: Trials with a lower validation accuracy are left out.
        bins: The number of equal ranges of ``metric``. Each that holds several trials shows their
            mean and standard deviation.
        ax: Where to draw.
    """
    from_data, columns = _columns(sweep, test, metric, "semi_axis_std")
    robustness, spread = columns[:, _accurate(sweep, min_accuracy)]
    edges = np.histogram_bin_edges(robustness, whole_number("bins", bins, most=1000))
    place = np.digitize(robustness, edges[1:-1])
    groups = [place == number for number in np.flatnonzero(np.bincount(place) > 1)]
    ax = canvas.axes(ax)
    ax.plot(robustness, spread, ".", color=canvas.GREY, clip_on=False, label="Trials")
    if groups:
        ax.errorbar(
            [robustness[group].mean() for group in groups],
            [spread[group].mean() for group in groups],
            [spread[group].std(ddof=1) for group in groups],
            fmt="o", color=canvas.BLUE, capsize=3, label="Bin mean ± deviation",
        )  # fmt: skip
    if (slope := _fit_line(ax, robustness, spread)) is not None:
        strength = f", r = {np.corrcoef(robustness, spread)[0, 1]:.2f}" if np.ptp(spread) else ""
        ax.lines[-1].set_label(f"Fit: slope {slope:.2g}{strength}")
    ax.set_xlabel(f"{_TITLES[metric]} on {from_data} data")
    ax.set_ylabel("Semi-axis standard deviation (rad)")
    return _finish(ax)


def _columns(
    sweep: Sweep, test: Iterable[Any] | None, metric: str, other: str
) -> tuple[str, Floats]:
    """The name of the data, and a row over the trials for each of the two metrics."""
    if not isinstance(sweep, Sweep):
        raise TypeError(f"sweep must be what training.sweep gives, got {type(sweep).__name__}")
    one_of("metric", metric, _TITLES)
    if not sweep.trials:
        raise ValueError("the sweep has no trials; run at least one")
    rows: list[Any] = [trial.metrics for trial in sweep.trials]
    if test is not None:
        rows = list(test) if isinstance(test, Iterable) else [test]
    for row, name in product(rows, (metric, other)):
        if not (name in row if isinstance(row, Mapping) else hasattr(row, name)):
            raise TypeError(
                f"test has a {type(row).__name__} without {name}; pass a list of "
                "certificates.metrics(y), one for each of sweep.trials"
            )
    if len(rows) != len(sweep.trials):
        raise ValueError(
            f"test has {len(rows)} entries but the sweep has {len(sweep.trials)} trials; pass "
            "certificates.metrics(y) for each of sweep.trials, in order"
        )
    table = [
        [row[name] if isinstance(row, Mapping) else getattr(row, name) for row in rows]
        for name in (metric, other)
    ]
    return "validation" if test is None else "test", np.array(table, dtype=np.float64)


def _accurate(sweep: Sweep, min_accuracy: float) -> Bools:
    accuracy = np.array([trial.metrics["accuracy"] for trial in sweep.trials])
    if real_number("min_accuracy", min_accuracy, zero=True) > accuracy.max():
        raise ValueError(
            f"min_accuracy is {min_accuracy:g} but the best trial has {accuracy.max():g}; pass a "
            "lower share, between 0 and 1"
        )
    return accuracy >= min_accuracy


def _fit_line(ax: Axes, x: Floats, y: Floats) -> float | None:
    """Draw the least-squares line and give its slope, if enough points support one."""
    if len({*zip(x, y, strict=True)}) < _POINTS_FOR_A_LINE or np.ptp(x) < 1e-12:
        return None
    slope, intercept = np.polyfit(x, y, 1)
    ends = np.array([x.min(), x.max()])
    ax.plot(ends, slope * ends + intercept, "--", color=canvas.RED)
    return float(slope)


def _finish(ax: Axes) -> Axes:
    canvas.from_zero(ax)
    ax.grid(alpha=0.25)
    canvas.legend(ax)
    return ax
