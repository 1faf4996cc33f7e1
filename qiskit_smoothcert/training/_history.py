"""What happened in a fit."""

from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np

from .._numbers import Floats, Ints

QUANTITIES = (
    "loss",
    "accuracy",
    "sigma_min",
    "sigma_mean",
    "sigma_max",
    "validation_loss",
    "validation_accuracy",
)


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class History:
    """The course of a fit, with one entry in each array for each iteration.

    Attributes:
        iteration: 1, 2, 3 and so on.
        loss: The mean loss of the iteration's noisy draws.
        accuracy: The share of those draws that voted for the right class. The smoothed
            classifier, which takes many votes, is usually right more often.
        sigma_min: The smallest sigma after the iteration. Like the next two, it leaves out inert
            sites and those with sigma 0, and is 0 if no site remains.
        sigma_mean: The geometric mean of sigma.
        sigma_max: The largest sigma.
        validation_loss: The mean loss of noisy draws on the validation data, or NaN where it was
            not taken.
        validation_accuracy: The share of validation inputs whose most frequent vote was right,
            or NaN.
        inert_sites: The names of the sites that cannot affect the outcome.
        stopped_by: ``"iterations"``, ``"patience"``, ``"callback"`` or ``"budget"``.
        best_iteration: The iteration whose theta and sigma were kept. It is the last one unless
            ``patience`` was given.
    """

    iteration: Ints
    loss: Floats
    accuracy: Floats
    sigma_min: Floats
    sigma_mean: Floats
    sigma_max: Floats
    validation_loss: Floats
    validation_accuracy: Floats
    inert_sites: tuple[str, ...]
    stopped_by: str
    best_iteration: int

    def __len__(self) -> int:
        return len(self.iteration)

    def __repr__(self) -> str:
        parts = [f"{len(self)} iterations", f"stopped by {self.stopped_by}"]
        if self.best_iteration:
            kept = self.best_iteration - 1
            parts.append(f"loss {self.loss[0]:.3g} -> {self.loss[kept]:.3g}")
            parts.append(f"sigma {self.sigma_min[kept]:.3g} to {self.sigma_max[kept]:.3g}")
        if self.inert_sites:
            parts.append(f"inert sites: {len(self.inert_sites)}")
        return f"History({', '.join(parts)})"

    def to_dict(self) -> dict[str, Any]:
        """Give the history in plain JSON values, with ``None`` in place of NaN.

        Returns:
            A dictionary that :meth:`from_dict` takes.
        """
        return {
            "iteration": self.iteration.tolist(),
            **{
                name: [None if value != value else value for value in getattr(self, name).tolist()]
                for name in QUANTITIES
            },
            "inert_sites": list(self.inert_sites),
            "stopped_by": self.stopped_by,
            "best_iteration": self.best_iteration,
        }

    @classmethod
    def from_dict(cls, data: dict[str, Any]) -> "History":
        """Rebuild the history that :meth:`to_dict` described.

        Args:
            data: What :meth:`to_dict` returned.

        Returns:
            The history.

        Raises:
            ValueError: If an entry is missing or does not fit the others.
        """

        def read(name: str, dtype: type, ndim: int = 1) -> Any:
            with suppress(TypeError, ValueError):
                array: Any = np.array(data[name], dtype=dtype)
                if array.ndim == ndim:
                    return array
            raise ValueError(f"its entry {name} is {data[name]!r:.60}")

        try:
            history = cls(
                iteration=read("iteration", np.int64),
                **{name: read(name, np.float64) for name in QUANTITIES},
                inert_sites=tuple(read("inert_sites", str).tolist()),
                stopped_by=str(read("stopped_by", str, 0)),
                best_iteration=int(read("best_iteration", np.int64, 0)),
            )
            for name in QUANTITIES:
                if len(getattr(history, name)) != len(history):
                    raise ValueError(f"its arrays differ in length, as iteration and {name} do")
            if not 0 <= history.best_iteration <= len(history):
                raise ValueError("its best_iteration is not among its iterations")
        except (KeyError, TypeError, ValueError) as error:
            raise ValueError(
                f"the training history is damaged ({error!r}); pass what History.to_dict gave"
            ) from None
        return history
