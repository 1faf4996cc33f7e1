"""Axes, colours and text that the figures of `plots` and of the report share.

Matplotlib is optional, and is imported on first use.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from qiskit.utils.optionals import HAS_MATPLOTLIB

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.axis import Axis

# Okabe and Ito's palette, which stays distinct under colour blindness.
PALETTE = ("#0072B2", "#E69F00", "#009E73", "#CC79A7", "#56B4E9", "#D55E00", "#F0E442")
BLUE, ORANGE, GREEN, _, _, RED, _ = PALETTE
GREY = "#999999"


def check_axes(ax: Axes | None) -> None:
    """Refuse before any work if there is nothing to draw with, or on."""
    HAS_MATPLOTLIB.require_now("qiskit_smoothcert.plots")
    from matplotlib.axes import Axes

    if ax is not None and not isinstance(ax, Axes):
        raise TypeError(
            f"ax must be one Matplotlib Axes or None, got {type(ax).__name__}; of several, pass "
            "axes[0]"
        )


def axes(ax: Axes | None, size: tuple[float, float] = (5.6, 3.8)) -> Axes:
    """The caller's axes, or those of a new figure of `size` inches."""
    check_axes(ax)
    if ax is not None:
        return ax
    from matplotlib import pyplot

    return pyplot.figure(figsize=size, layout="constrained").add_subplot()


def verbatim(name: object) -> str:
    """A user's text, which Matplotlib will neither read as a formula nor hide from a legend."""
    from matplotlib import rcParams

    text = "".join(c if c.isprintable() else repr(c)[1:-1] for c in str(name))
    if rcParams["text.parse_math"]:
        text = text.replace("$", r"\$")
    return "\N{ZERO WIDTH SPACE}" + text if text.startswith("_") else text


def legend(ax: Axes, **placement: Any) -> None:
    """A legend of all that has a label, if anything has."""
    if ax.get_legend_handles_labels()[0]:
        ax.legend(fontsize="small", **placement)


def legend_above(ax: Axes, columns: int) -> None:
    """A legend outside the axes, for figures that have no empty corner."""
    legend(
        ax, loc="lower center", bbox_to_anchor=(0.5, 1), ncols=columns, frameon=False,
        borderaxespad=0.2, columnspacing=1.2,
    )  # fmt: skip


def percentages(axis: Axis) -> None:
    """Show the shares on an axis as percentages."""
    from matplotlib.ticker import MaxNLocator

    axis.set_major_locator(MaxNLocator("auto", steps=[1, 2, 5, 10]))
    axis.set_major_formatter(lambda share, _: f"{round(100 * share, 6) + 0:g}%")


def from_zero(ax: Axes) -> None:
    """Start the vertical axis at 0, and let a later panel that shares it raise the top."""
    ax.set_ylim(bottom=0, auto=None)


def accuracy_axis(ax: Axes, name: str) -> None:
    """Make the vertical axis run from 0% to 100%."""
    percentages(ax.yaxis)
    ax.set(ylabel=name, ylim=(0, 1.03))
    ax.grid(alpha=0.25)
