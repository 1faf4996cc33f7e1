"""The options of one fit, checked before any work."""

import os
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from qiskit.circuit import Parameter, ParameterVector

from .._numbers import Bools, one_of, real_number, whole_number
from .._storage.files import FilePath, check_writable
from ._objectives import OBJECTIVES
from ._optimizers import SNES, Gradient

_BY_NAME: dict[str, SNES | Gradient] = {"snes": SNES(), "gradient": Gradient()}


@dataclass(frozen=True, kw_only=True, eq=False)
class FitOptions:
    """The keywords of ``fit``; docs/training.md describes each."""

    optimizer: str | SNES | Gradient = "snes"
    iterations: int | None = None
    robustness: float = 1.0
    objective: str = "log-loss"
    batch_size: int | None = None
    frozen: Any = None
    patience: int | None = None
    checkpoint: FilePath | None = None
    callback: Callable[[dict[str, Any]], Any] | None = None
    budget: float | None = None
    progress: bool | None = None
    tolerance: Any = None

    def __post_init__(self) -> None:
        if not isinstance(self.optimizer, str | SNES | Gradient):
            raise TypeError(
                'optimizer must be "snes", "gradient", training.SNES(...) or '
                f"training.Gradient(...), since it also learns sigma; got {self.optimizer!r}"
            )
        if isinstance(self.optimizer, str):
            one_of("optimizer", self.optimizer, _BY_NAME)
        one_of("objective", self.objective, OBJECTIVES)
        checked: dict[str, Any] = {
            name: whole_number(name, getattr(self, name))
            for name in ("iterations", "batch_size", "patience")
            if getattr(self, name) is not None
        }
        checked["robustness"] = real_number("robustness", self.robustness, zero=True)
        checked["frozen"] = _names_or_mask(self.frozen)
        if self.checkpoint is not None:
            if not isinstance(self.checkpoint, str | os.PathLike):
                raise TypeError(f"checkpoint must be the path of a file, got {self.checkpoint!r}")
            checked["checkpoint"] = check_writable(self.checkpoint)
        if self.callback is not None and not callable(self.callback):
            raise TypeError(f"callback must be a function of one record, got {self.callback!r}")
        if self.progress is not None and not isinstance(self.progress, bool | np.bool_):
            raise TypeError(f"progress must be True, False or None, got {self.progress!r}")
        for name, value in checked.items():
            object.__setattr__(self, name, value)

    @property
    def settings(self) -> SNES | Gradient:
        return _BY_NAME[self.optimizer] if isinstance(self.optimizer, str) else self.optimizer

    def frozen_mask(self, weights: tuple[Parameter, ...]) -> Bools:
        """Which of the weights keep their value."""
        if isinstance(self.frozen, bool):
            return np.full(len(weights), self.frozen)
        if self.frozen and isinstance(self.frozen[0], bool):
            if len(self.frozen) != len(weights):
                raise ValueError(
                    f"frozen has {len(self.frozen)} entries but the circuit has {len(weights)} "
                    "weights; pass one for each, or the Parameters to freeze"
                )
            return np.array(self.frozen, dtype=bool)
        names = [weight.name for weight in weights]
        if unknown := sorted(set(self.frozen) - set(names)):
            raise ValueError(
                f"frozen has {unknown[0]!r}, which is not a weight of the circuit; choose among "
                f"its weights, such as {names[:4]}"
            )
        return np.isin(names, self.frozen)


def _names_or_mask(frozen: Any) -> bool | tuple[str, ...] | tuple[bool, ...]:
    if frozen is None or isinstance(frozen, bool | np.bool_):
        return bool(frozen)
    if isinstance(frozen, Mapping):
        raise TypeError(
            f"frozen cannot be a mapping, got {frozen!r:.80}; list the weights to freeze, and "
            "give their values with theta="
        )
    several = isinstance(frozen, Iterable | ParameterVector) and not isinstance(frozen, str)
    listed = [
        member
        for item in (frozen if several else [frozen])
        for member in (item if isinstance(item, ParameterVector) else [item])
    ]
    if all(isinstance(item, bool | np.bool_) for item in listed):
        return tuple(map(bool, listed))
    if all(isinstance(item, Parameter | str) for item in listed):
        # Sorted, because a sweep records them and a set has another order in each process.
        return tuple(sorted({i.name if isinstance(i, Parameter) else str(i) for i in listed}))
    raise TypeError(
        "frozen must be True, Parameters, their names, or a mask of True and False; got "
        f"{frozen!r:.80}. For positions, build a mask"
    )
