"""Accuracy under injected angle errors."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING

import numpy as np

from .._methods.stress import StressTest
from .._results import canvas

if TYPE_CHECKING:
    from matplotlib.axes import Axes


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
    """
    robust = _listed("tests", tests)
    bare = "Bare circuit" if plain is None else "Robustly trained, bare circuit"
    curves = [
        (robust, "smoothed", "Smoothed classifier", canvas.BLUE, "o-"),
        (robust, "bare", bare, canvas.GREEN, "s--"),
    ]
    if plain is not None:
        curves.append(
            (_listed("plain", plain), "bare", "Plainly trained circuit", canvas.RED, "^:")
        )
    ax = canvas.axes(ax)
    for results, field, name, colour, style in curves:
        means = np.array([getattr(test, field).mean() for test in results])
        ends = np.array([getattr(test, f"{field}_interval") for test in results])
        ax.errorbar(
            [_norm(test) for test in results], means, np.abs(ends.T - means),
            fmt=style, color=colour, capsize=3, label=name,
            fillstyle="full" if field == "smoothed" else "none",
        )  # fmt: skip
    ax.set_xlabel("Mean L2 norm of the injected error (rad)")
    canvas.accuracy_axis(ax, "Accuracy, with 95% interval")
    canvas.legend(ax, loc="lower left")
    return ax


def _norm(test: StressTest) -> float:
    return float(np.linalg.norm(test.errors, axis=1).mean())


def _listed(name: str, tests: Iterable[StressTest]) -> list[StressTest]:
    listed = list(tests) if isinstance(tests, Iterable) else [tests]
    if not listed or not all(isinstance(test, StressTest) for test in listed):
        raise TypeError(
            f"{name} must be results of clf.stress_test, got {listed!r:.60}; pass "
            "[clf.stress_test(X, y, tau) for tau in (0.05, 0.1, 0.2)]"
        )
    return sorted(listed, key=_norm)
