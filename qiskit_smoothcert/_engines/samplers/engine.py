"""The engines for samplers that answer in this process.

Their batches are those of a device, and the adapter cuts them into short jobs. Copies of a circuit
are priced side by side, but simulated one at a time, since the whole device would be too wide.
"""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from ..._model.inputs import InputState
from ..._numbers import Bools
from ..base import Advance, Batch, LocalEngine, Pace, Scores, unwatched
from ..device.compiling import CompiledModel
from ..device.copies import copy_of_each_draw
from ..device.engine import COPIES_NOTE, CompiledEngine, refuse_states
from ..device.packing import pack, unpack

_STATES_TO_ESTIMATE_BY = 8  # Each must be compiled before its pace is known.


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
        compiled = self.compiled
        rng = np.random.default_rng(batch.seed)
        layouts, tables = pack(compiled, batch)
        done = 1e-6  # Above the rounding of the shares.

        def count(rows: float) -> None:
            nonlocal done
            before = done
            done += rows / len(compiled.measurements)
            advance(math.floor(done) - math.floor(before))

        results = (
            compiled.adapter.run(layout.bindable, table, compiled.shots, rng, advance=count)
            for layout, table in zip(layouts, tables, strict=True)
        )
        return unpack(compiled, batch, layouts, results)


class SplitEngine(CompiledEngine, LocalEngine):
    """One engine for each layout, and each draw run by that of its copy."""

    def __init__(
        self, compiled: CompiledModel, engine_for: Callable[[CompiledModel], LocalEngine]
    ) -> None:
        self.compiled = compiled
        self.engines = [engine_for(compiled.on([layout])) for layout in compiled.layouts]
        info = self.engines[0].info
        self.info = replace(info, layouts=compiled.layouts, notes=(*info.notes, COPIES_NOTE))

    def settings(self) -> dict[str, Any]:
        return {
            **(self.engines[0].settings() or {}),
            "layouts": [*map(list, self.compiled.layouts)],
        }

    def capacity(self, states: tuple[InputState, ...] | None) -> tuple[int, int]:
        refuse_states(states)
        return super().capacity(None) if self.info.queued else self.engines[0].capacity(None)

    def pace(self, states: tuple[InputState, ...] | None, cores: int) -> Pace | None:
        return self.engines[0].pace(states, cores)

    def score(self, batch: Batch, advance: Advance = unwatched) -> Scores:
        copy = copy_of_each_draw(batch, len(self.engines))
        seeds = np.random.default_rng([batch.seed, 2]).integers(2**62, size=len(self.engines))
        parts = [
            engine.score(_select_draws(batch, copy == number, int(seeds[number])), advance)
            for number, engine in enumerate(self.engines)
            if number in copy
        ]
        order = np.argsort(np.argsort(copy, kind="stable"))
        values = np.concatenate([part.values for part in parts])[order]
        if parts[0].outcomes is not None:
            return Scores(values, outcomes=np.concatenate([part.outcomes for part in parts]))
        if parts[0].rounding is None:
            return Scores(values)
        return Scores(values, rounding=np.concatenate([part.rounding for part in parts])[order])


def _select_draws(batch: Batch, chosen: Bools, seed: int) -> Batch:
    inputs = np.repeat(np.arange(len(batch.repeats)), batch.repeats)
    kept, repeats = np.unique(inputs[chosen], return_counts=True)
    ruined = None if batch.ruined is None else batch.ruined[chosen]
    return replace(
        batch,
        values=batch.values[kept],
        repeats=repeats,
        offsets=batch.offsets[chosen],
        seed=seed,
        ruined=ruined,
    )
