"""The engine for samplers that answer in this process.

`select` builds it. Its batches are those of a device, and its adapter cuts them into short jobs.
"""

import math

import numpy as np

from ..._forecast import Pace
from ..._model.inputs import InputState
from ..base import Advance, Batch, LocalEngine, Scores, unwatched
from .engine import CompiledEngine
from .packing import pack, unpack

_STATES_TO_ESTIMATE_BY = 8


class SamplerEngine(CompiledEngine, LocalEngine):
    """Runs each batch on a copy of the sampler that is seeded from the batch."""

    def pace(self, states: tuple[InputState, ...] | None, cores: int) -> Pace | None:
        compiled = self.compiled
        some = [compiled.estimate(state) for state in (states or [None])[:_STATES_TO_ESTIMATE_BY]]
        paces = [
            compiled.adapter.pace(bindable, compiled.shots, cores)
            for circuits in some
            for bindable in circuits.bindables
        ]
        seconds = sum(pace.seconds or 0 for pace in paces) / len(some)
        return Pace(seconds or None, max(paces, key=lambda pace: pace.seconds or 0).reason)

    def score(self, batch: Batch, advance: Advance = unwatched) -> Scores:
        compiled, rng = self.compiled, np.random.default_rng(batch.seed)
        layouts, tables = pack(compiled, batch)
        done = 1e-6  # Above the rounding of the shares.

        def count(rows: float) -> None:
            nonlocal done
            before, done = done, done + rows / len(compiled.measurements)
            advance(math.floor(done) - math.floor(before))

        results = (
            compiled.adapter.sample(layout.bindable, table, compiled.shots, rng, advance=count)
            for layout, table in zip(layouts, tables, strict=True)
        )
        return Scores(unpack(compiled, layouts, results))
