"""Figures of training and of what it gains: one fit, a sweep of fits, and stress tests.

Those of a sweep and of injected noise are the views in the paper of Tecot, Luo and Hsieh.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from itertools import product
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np

from .._methods.stress import StressTest
from .._model.sites import AMPLITUDE, unit_of
from .._numbers import Bools, Floats, one_of, real_number, whole_number
from .._results import canvas
from .._results.metrics import Metrics
from ..training import History, Sweep

if TYPE_CHECKING:
    from matplotlib.axes import Axes


_METRIC_TITLES = {
    "volume_root": "Certified area geometric mean (rad)",
    "semi_axis_mean": "Semi-axis average (rad)",
    "smallest_semi_axis": "Smallest semi-axis (rad)",
    "mean_radius": "Mean radius R (units of sigma)",
}
_MIN_POINTS_FOR_A_LINE = 3  # Any two points lie on a line, so a fit to them shows no trend.

_TestMetrics: TypeAlias = Iterable[Metrics | Mapping[str, float]]


def training_history(history: History, quantity: str = "loss", *, ax: Axes | None = None) -> Axes:
    """Draw one quantity of a fit against the iteration.

    Args:
        history: ``clf.history`` after a fit.
        quantity: ``"loss"`` or ``"accuracy"``, with the validation checks if there were any, or
            ``"sigma"``, for its geometric mean and its range over the sites.
        ax: Where to draw.

    Returns:
        The axes.

    Raises:
        TypeError: If ``history`` is not a :class:`.History`, as before a fit.
        ValueError: If ``quantity`` is unknown.
    """
    if not isinstance(history, History):
        raise TypeError(
            f"history must be a History, got {type(history).__name__}; call clf.fit, then pass "
            "clf.history"
        )
    one_of("quantity", quantity, ("loss", "accuracy", "sigma"))
    ax = canvas.axes(ax)
    if quantity == "sigma":
        _draw_sigma(ax, history)
    else:
        _draw_score(ax, history, quantity)
    if 0 < history.best_iteration < len(history):
        ax.axvline(history.best_iteration, color="black", linestyle=":", label="Iteration kept")
    ax.locator_params("x", integer=True, min_n_ticks=1)
    ax.set_xlabel("Iteration")
    canvas.legend(ax)
    return ax


def _line_style(history: History) -> str:
    """A line through one point would not show."""
    return "o" if len(history) == 1 else "-"


def _draw_score(ax: Axes, history: History, quantity: str) -> None:
    steps = history.iteration
    held_out = getattr(history, f"validation_{quantity}")
    # The two accuracies count different things, which the legend must not hide.
    names = (
        ("Training", "Validation")
        if quantity == "loss"
        else ("Training: single draws", "Validation: most frequent vote")
    )
    ax.plot(
        steps, getattr(history, quantity), _line_style(history), color=canvas.BLUE, linewidth=1,
        label=names[0],
    )  # fmt: skip
    if (taken := ~np.isnan(held_out)).any():
        ax.plot(steps[taken], held_out[taken], ".--", color=canvas.ORANGE, label=names[1])
    if quantity == "accuracy":
        canvas.accuracy_axis(ax, "Accuracy")
    else:
        ax.set_ylabel("Mean loss under noise")
        ax.grid(alpha=0.25)


def _draw_sigma(ax: Axes, history: History) -> None:
    steps = history.iteration
    colour = canvas.BLUE
    ax.plot(steps, history.sigma_mean, _line_style(history), color=colour, label="Geometric mean")
    ax.fill_between(
        steps, history.sigma_min, history.sigma_max, color=colour, alpha=0.2, linewidth=0,
        label="Smallest to largest",
    )  # fmt: skip
    canvas.from_zero(ax)
    ax.set_ylabel("Sigma (in each site's unit)")
    ax.grid(alpha=0.25)


def frontier(
    sweep: Sweep,
    metric: str = "volume_root",
    *,
    test: _TestMetrics | None = None,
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

    Returns:
        The axes.

    Raises:
        TypeError: If ``sweep`` is not a :class:`.Sweep`, or an entry of ``test`` lacks a metric.
        ValueError: If ``metric`` is unknown, ``test`` has not one entry for each trial, or no trial
            reaches ``min_accuracy``.
    """
    from_data, (robustness, accuracy) = _read_metrics(sweep, test, metric, "accuracy")
    on_frontier = [trial.number for trial in sweep.frontier(metric)]
    best = np.isin([trial.number for trial in sweep.trials], on_frontier)
    best &= _is_accurate(sweep, min_accuracy)
    ax = canvas.axes(ax)
    if not best.all():
        ax.plot(accuracy[~best], robustness[~best], ".", color=canvas.GREY, label="Other trials")
    ax.plot(accuracy[best], robustness[best], "o", color=canvas.BLUE, label="Frontier")
    if (slope := _fit_line(ax, accuracy[best], robustness[best])) is not None:
        ax.lines[-1].set_label(f"Fit: {slope / 100:+.2g} for each 1% of accuracy")
    canvas.percentages(ax.xaxis)
    ax.set_xlabel(f"Smoothed accuracy on {from_data} data")
    ax.set_ylabel(_with_unit(_METRIC_TITLES[metric], sweep))
    return _finish_sweep_axes(ax)


def robustness_variance(
    sweep: Sweep,
    metric: str = "volume_root",
    *,
    test: _TestMetrics | None = None,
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

    Returns:
        The axes.

    Raises:
        TypeError: As for :func:`frontier`.
        ValueError: As for :func:`frontier`, or if ``bins`` is not from 1 to 1,000.
    """
    from_data, columns = _read_metrics(sweep, test, metric, "semi_axis_std")
    robustness, spread = columns[:, _is_accurate(sweep, min_accuracy)]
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
    ax.set_xlabel(f"{_with_unit(_METRIC_TITLES[metric], sweep)} on {from_data} data")
    ax.set_ylabel(_with_unit("Semi-axis standard deviation (rad)", sweep))
    return _finish_sweep_axes(ax)


def _with_unit(title: str, sweep: Sweep) -> str:
    if AMPLITUDE in sweep._site_kinds:
        return title.replace(" (rad)", "\n(rad; on an amplitude, 0.01 is 1%)")
    unit = unit_of(sweep._site_kinds[0]) if sweep._site_kinds else "rad"
    return title.replace("(rad)", f"({unit})")


def _read_metrics(
    sweep: Sweep, test: _TestMetrics | None, metric: str, other: str
) -> tuple[str, Floats]:
    """The name of the data, and a row over the trials for each of the two metrics."""
    if not isinstance(sweep, Sweep):
        raise TypeError(f"sweep must be what training.sweep gives, got {type(sweep).__name__}")
    one_of("metric", metric, _METRIC_TITLES)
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


def _is_accurate(sweep: Sweep, min_accuracy: float) -> Bools:
    accuracy = np.array([trial.metrics["accuracy"] for trial in sweep.trials])
    if real_number("min_accuracy", min_accuracy, zero=True) > accuracy.max():
        raise ValueError(
            f"min_accuracy is {min_accuracy:g} but the best trial has {accuracy.max():g}; pass a "
            "lower share, between 0 and 1"
        )
    return accuracy >= min_accuracy


def _fit_line(ax: Axes, x: Floats, y: Floats) -> float | None:
    """Draw the least-squares line and give its slope, if enough points support one."""
    if len({*zip(x, y, strict=True)}) < _MIN_POINTS_FOR_A_LINE or np.ptp(x) < 1e-12:
        return None
    slope, intercept = np.polyfit(x, y, 1)
    ends = np.array([x.min(), x.max()])
    ax.plot(ends, slope * ends + intercept, "--", color=canvas.RED)
    return float(slope)


def _finish_sweep_axes(ax: Axes) -> Axes:
    canvas.from_zero(ax)
    ax.grid(alpha=0.25)
    canvas.legend(ax)
    return ax


def injected_noise(
    tests: Iterable[StressTest],
    *,
    plain: Iterable[StressTest] | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Draw accuracy against the size of injected errors, with 95% intervals.

    The intervals are over the simulated devices, for the given inputs and the given models.
    The norm includes errors at inert sites, which cost no accuracy, so give those a ``tau`` of 0.

    Args:
        tests: What ``clf.stress_test`` gave at each level of noise. They give two curves, for the
            smoothed classifier and for its circuit without smoothing.
        plain: The same for a model trained without regard to noise, whose bare circuit is then
            a third curve.
        ax: Where to draw.

    Returns:
        The axes.

    Raises:
        TypeError: If ``tests`` or ``plain`` is empty, or holds anything but stress tests.
    """
    robust = _sort_tests("tests", tests)
    bare = "Bare circuit" if plain is None else "Robustly trained, bare circuit"
    curves = [
        (robust, "smoothed", "Smoothed classifier", canvas.BLUE, "o-"),
        (robust, "bare", bare, canvas.GREEN, "s--"),
    ]
    if plain is not None:
        curves.append(
            (_sort_tests("plain", plain), "bare", "Plainly trained circuit", canvas.RED, "^:")
        )
    ax = canvas.axes(ax)
    for results, field, name, colour, style in curves:
        means = np.array([getattr(test, field).mean() for test in results])
        ends = np.array([getattr(test, f"{field}_interval") for test in results])
        ax.errorbar(
            [_mean_error_norm(test) for test in results], means, np.abs(ends.T - means),
            fmt=style, color=colour, capsize=3, label=name,
            fillstyle="full" if field == "smoothed" else "none",
        )  # fmt: skip
    ax.set_xlabel(f"Mean L2 norm of the injected error ({robust[0]._unit})")
    canvas.accuracy_axis(ax, "Accuracy on these inputs,\nwith 95% interval")
    canvas.legend(ax, loc="lower left")
    return ax


def _mean_error_norm(test: StressTest) -> float:
    return float(np.linalg.norm(test.errors, axis=1).mean())


def _sort_tests(name: str, tests: Iterable[StressTest]) -> list[StressTest]:
    listed = list(tests) if isinstance(tests, Iterable) else [tests]
    if not listed or not all(isinstance(test, StressTest) for test in listed):
        raise TypeError(
            f"{name} must be results of clf.stress_test, got {listed!r:.60}; pass "
            "[clf.stress_test(X, y, tau) for tau in (0.05, 0.1, 0.2)]"
        )
    return sorted(listed, key=_mean_error_norm)
