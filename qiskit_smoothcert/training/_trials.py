"""What a sweep found."""

from dataclasses import dataclass
from typing import Any

from .._arrays import Floats
from .._checks import one_of

_ROBUSTNESS = ("volume_root", "semi_axis_mean", "smallest_semi_axis", "mean_radius")
METRICS = ("accuracy", *_ROBUSTNESS, "semi_axis_std")


@dataclass(frozen=True, eq=False, kw_only=True)
class Trial:
    """One model of a sweep.

    Attributes:
        number: Its position in the sweep.
        settings: Its ``population``, ``eta_theta``, ``eta_sigma``, ``regularizer``, ``eta_r`` and
            ``first_sigma``.
        seed: The seed that it was trained and validated with.
        theta: Its weights.
        sigma: Its standard deviations.
        metrics: Its ``accuracy``, ``mean_radius``, ``volume_root``, ``semi_axis_mean``,
            ``semi_axis_std`` and ``smallest_semi_axis`` on the validation data.
    """

    number: int
    settings: dict[str, Any]
    seed: int
    theta: Floats
    sigma: Floats
    metrics: dict[str, float]

    def __repr__(self) -> str:
        figures = ", ".join(f"{name}={value:.3g}" for name, value in self.metrics.items())
        return f"Trial({self.number}: {figures})"


@dataclass(frozen=True, eq=False)
class Sweep:
    """What :func:`sweep` found.

    Attributes:
        trials: Every trial, in order.
    """

    trials: tuple[Trial, ...]

    def frontier(self, metric: str = "volume_root") -> list[Trial]:
        """List the trials that no other beats in both accuracy and robustness.

        The figures that chose them flatter them, so report these models on test data.

        Args:
            metric: The measure of robustness: ``"volume_root"``, ``"semi_axis_mean"``,
                ``"smallest_semi_axis"`` or ``"mean_radius"``.

        Returns:
            The trials from the most accurate to the most robust.
        """
        one_of("metric", metric, _ROBUSTNESS)
        kept: list[Trial] = []
        for trial in sorted(
            self.trials, key=lambda t: (-t.metrics["accuracy"], -t.metrics[metric])
        ):
            if not kept or trial.metrics[metric] > kept[-1].metrics[metric]:
                kept.append(trial)
        return kept
