"""The statistics of an estimator, whose draws add their expectations as they are.

An input's first draws are its own, and give its band. Its further draws have the same noise for all
inputs and in all calls, and give its median, which is thus a smooth function of the weights. An
optimizer that follows the median learns nothing about the draws of any band.
"""

from dataclasses import dataclass, replace
from typing import Any, Self, cast

import numpy as np
from numpy.typing import ArrayLike

from .._circuits.fingerprint import digest
from .._execution.chunks import Chunk
from .._model.model import Model
from .._model.pubs import InputTable
from .._model.readout import ObservableReadout
from .._numbers import Floats, Ints
from ..stats._median import MedianBand, plain_median, smooth_median
from .statistic import Accumulator, Statistic, slices


@dataclass(frozen=True, eq=False)
class Values(Statistic):
    """It decides on an array of shape (4, inputs, observables), as `MedianBand.measure` does."""

    model: Model
    procedure: MedianBand
    shared_draws: int
    """If a journal has none, the draws of the band give the median too."""
    from_shots: bool = False
    """Such values lie on a grid, and an average of its points is not their median."""

    @property
    def own_draws(self) -> int:
        return self.procedure.num_samples

    @property
    def looks(self) -> tuple[int, ...]:
        return (self.own_draws + self.shared_draws,)

    def request(self) -> dict[str, Any]:
        return self.procedure.to_dict()

    def to_stored(self) -> dict[str, Any]:
        return {"shared_draws": self.shared_draws}

    def with_stored(self, procedure: dict[str, Any] | None) -> Self:
        return replace(self, shared_draws=int((procedure or {}).get("shared_draws", 0)))

    def summarize(
        self, scores: Floats, repeats: ArrayLike, rng: np.random.Generator, rounding: float
    ) -> Floats:
        """For each input, the bound on its rounding and then its scores, row by row."""
        if not np.isfinite(scores).all():
            raise RuntimeError("the engine returned values that are not finite")
        return np.concatenate([np.append(rounding, scores[rows]) for rows in slices(repeats)])

    def start(self, num_inputs: int, uniforms: Floats) -> Accumulator:
        return _Samples(self, num_inputs)

    def stream_keys(self, table: InputTable, shots: int | None) -> Ints:
        """One seed serves many models here, and no two of them may share a band or job tags."""
        own = np.frombuffer(bytes.fromhex(digest([self.model.fingerprint, shots])), "<u4", 4)
        return np.column_stack([np.tile(own, (len(table), 1)), table.stream_keys()])

    def condense(self, values: Floats, rounding: float) -> Floats:
        """What is kept of all the draws of one input."""
        scales = cast(ObservableReadout, self.model.readout).scales
        fields = self.procedure.measure(values[: self.own_draws])
        if self.shared_draws:
            median = plain_median if self.from_shots else smooth_median
            fields[:2] = median(values[self.own_draws :])
        # Rounding moves an order statistic no further than it moves any one draw.
        fields += np.outer([0, 0, -1, 1], rounding * scales)
        return np.asarray(np.clip(fields, -scales, scales))


class SharedValues(Values):
    """The draws of the median alone, as an array of shape (draws, inputs, observables)."""

    @property
    def own_draws(self) -> int:
        return 0

    def condense(self, values: Floats, rounding: float) -> Floats:
        return values


class _Samples(Accumulator):
    """Holds an input's draws only until they are complete, so memory does not grow with inputs."""

    def __init__(self, statistic: Values, num_inputs: int) -> None:
        self._statistic = statistic
        self._shape = statistic.looks[0], statistic.model.readout.num_classes
        self._waiting: dict[int, Floats] = {}
        self._condensed: dict[int, Floats] = {}
        self._drawn = np.zeros(num_inputs, dtype=np.int64)
        self._rounding = np.zeros(num_inputs)

    @property
    def active(self) -> Ints:
        return np.flatnonzero(self._drawn < self._shape[0])

    def add(self, chunk: Chunk, summary: Floats) -> None:
        draws, width = self._shape
        parts = (summary[own] for own in slices(1 + chunk.repeats * width))
        for (index, start, stop), part in zip(chunk.spans, parts, strict=True):
            if index not in self._waiting:
                self._waiting[index] = np.empty(self._shape)
            self._waiting[index][start:stop] = part[1:].reshape(-1, width)
            self._rounding[index] = max(self._rounding[index], part[0])
            self._drawn[index] += stop - start
            if self._drawn[index] == draws:
                values, rounding = self._waiting.pop(index), self._rounding[index]
                self._condensed[index] = self._statistic.condense(values, rounding)

    def decision(self, complete: Ints | None = None) -> Floats | None:
        if self.active.size:
            return None
        return np.stack([self._condensed[index] for index in sorted(self._condensed)], axis=1)
