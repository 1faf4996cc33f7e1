"""The options of one fit, checked before any work."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any, cast

import numpy as np
from qiskit.circuit import Parameter, ParameterVector

from .._model.arguments import parameter_names
from .._numbers import Bools, one_of, real_number, whole_number
from .._storage.schemas import FitDefaults
from ._objectives import OBJECTIVES
from ._optimizers import SNES, Gradient

_BY_NAME: dict[str, SNES | Gradient] = {"snes": SNES(), "gradient": Gradient()}


@dataclass(frozen=True, kw_only=True, eq=False)
class FitOptions:
    """The keywords of `SmoothedClassifier.fit` that shape the training."""

    optimizer: str | SNES | Gradient = "snes"
    tolerance: Any = None
    fault_rate: Any = None
    iterations: int | None = None
    robustness: float = 1.0
    objective: str = "log-loss"
    batch_size: int | None = None
    frozen: Any = None
    patience: int | None = None
    callback: Callable[[dict[str, Any]], Any] | None = None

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
        if self.callback is not None and not callable(self.callback):
            raise TypeError(f"callback must be a function of one record, got {self.callback!r}")
        for name, value in checked.items():
            object.__setattr__(self, name, value)

    @property
    def settings(self) -> SNES | Gradient:
        return _BY_NAME[self.optimizer] if isinstance(self.optimizer, str) else self.optimizer

    @property
    def draws_per_input(self) -> bool:
        """Whether this is the default sNES, under which each input has draws of its own."""
        return isinstance(self.settings, SNES) and not self.follows_paper

    @property
    def follows_paper(self) -> bool:
        return isinstance(self.settings, SNES) and self.settings.update == "paper"

    def with_update_of(self, identity: dict[str, Any]) -> "FitOptions":
        """With the update that a recorded fit began with, if the choice is left open."""
        if self.draws_per_input and identity.get("optimizer", {}).get("update") == "paper":
            return replace(self, optimizer=replace(cast(SNES, self.settings), update="paper"))
        return self

    def with_defaults(self, defaults: FitDefaults) -> "FitOptions":
        """With the values that an earlier release gave to the options which are left out."""
        optimizer, recorded = self.optimizer, dict(defaults.optimizer or {})
        if (
            isinstance(optimizer, str)
            and recorded.pop("name", None) == type(self.settings).__name__
        ):
            optimizer = replace(self.settings, **recorded)
        return replace(
            self,
            optimizer=optimizer,
            iterations=self.iterations or defaults.iterations,
            batch_size=self.batch_size or defaults.batch_size,
        )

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
    listed = list(frozen) if several else [frozen]
    if all(isinstance(item, bool | np.bool_) for item in listed):
        return tuple(map(bool, listed))
    if all(isinstance(item, Parameter | ParameterVector | str) for item in listed):
        # Sorted, because a sweep records them and a set has another order in each process.
        return tuple(sorted(set(parameter_names(listed, "frozen"))))
    raise TypeError(
        "frozen must be True, Parameters, their names, or a mask of True and False; got "
        f"{frozen!r:.80}. For positions, build a mask"
    )
