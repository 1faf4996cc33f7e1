"""The course of a fit."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from .._numbers import one_of
from .._results import canvas
from ..training import History

if TYPE_CHECKING:
    from matplotlib.axes import Axes


def training_history(history: History, quantity: str = "loss", *, ax: Axes | None = None) -> Axes:
    """Draw one quantity of a fit against the iteration.

    Args:
        history: ``clf.history`` after a fit.
        quantity: ``"loss"`` or ``"accuracy"``, with the validation checks if there were any, or
            ``"sigma"``, for its geometric mean and its range over the sites.
        ax: Where to draw.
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


def _style(history: History) -> str:
    """A line through one point would not show."""
    return "o" if len(history) == 1 else "-"


def _draw_score(ax: Axes, history: History, quantity: str) -> None:
    steps, held_out = history.iteration, getattr(history, f"validation_{quantity}")
    # The two accuracies count different things, which the legend must not hide.
    names = (
        ("Training", "Validation")
        if quantity == "loss"
        else ("Training: single draws", "Validation: most frequent vote")
    )
    ax.plot(
        steps, getattr(history, quantity), _style(history), color=canvas.BLUE, linewidth=1,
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
    steps, colour = history.iteration, canvas.BLUE
    ax.plot(steps, history.sigma_mean, _style(history), color=colour, label="Geometric mean")
    ax.fill_between(
        steps, history.sigma_min, history.sigma_max, color=colour, alpha=0.2, linewidth=0,
        label="Smallest to largest",
    )  # fmt: skip
    canvas.from_zero(ax)
    ax.set_ylabel("Sigma (rad)")
    ax.grid(alpha=0.25)
