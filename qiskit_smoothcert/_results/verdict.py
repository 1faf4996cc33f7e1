"""The answer to "is this device error covered?", with what the answer leaves out."""

from collections import Counter
from dataclasses import dataclass
from typing import Any

import numpy as np

from .._arrays import Bools
from .._model.sites import gate_of


@dataclass(frozen=True, eq=False, repr=False)
class Verdict:
    """Which inputs are certified against an error. It is true if all of them are.

    Attributes:
        error: The error that was asked about, in words.
        covered: For each input, whether its class is certified to survive the error. False means
            unproven, not that the class changes.
        uncovered_gates: The gates that are not noise sites, and so are assumed to be exact.
    """

    error: str
    covered: Bools
    uncovered_gates: tuple[str, ...]

    def __bool__(self) -> bool:
        return bool(self.covered.all())

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Any:
        return np.array(self.covered, dtype=dtype, copy=copy)

    def __repr__(self) -> str:
        answer = f"{self.error}: covered for {self.covered.sum()} of {self.covered.size} inputs"
        kinds = Counter(map(gate_of, self.uncovered_gates))
        if not kinds:
            return answer
        return f"{answer} (gates assumed exact: {', '.join(f'{n} {k}' for k, n in kinds.items())})"
