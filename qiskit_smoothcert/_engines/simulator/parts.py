"""Scores a batch in parts, where not all of its runs share the same gates.

Those are the preparation of an input state and the change into a measurement basis. Each part is a
circuit of its own, with an engine or a kernel of its own.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Protocol, cast

import numpy as np

from ..._model.inputs import InputState
from ..._numbers import Floats
from ..base import Advance, Batch, LocalEngine, Scores


class Scorer(Protocol):
    def score(self, batch: Batch, advance: Advance) -> Scores: ...


def score_each_input(
    batch: Batch,
    engine_for: Callable[[InputState], Scorer | None],
    others: Scorer,
    advance: Advance,
) -> Scores:
    """A state that has no engine of its own is set without gates, by the engine for `others`."""
    ends, parts = np.cumsum(batch.repeats).tolist(), []
    seeds = np.random.default_rng(batch.seed).integers(2**62, size=len(ends)).tolist()
    for index, state in enumerate(batch.states or ()):
        first, engine = ends[index] - int(batch.repeats[index]), engine_for(state)
        own = replace(
            batch,
            values=batch.values[index : index + 1],
            states=(state,) if engine is None else None,
            repeats=batch.repeats[index : index + 1],
            offsets=batch.offsets[first : ends[index]],
            seed=seeds[index],
            ruined=None if batch.ruined is None else batch.ruined[first : ends[index]],
            cotangent=batch.cotangent and _shifted(batch.cotangent, first),
        )
        parts.append((engine or others).score(own, advance))
    arrays = {
        name: np.concatenate([getattr(part, name) for part in parts])
        for name in ("values", "gradients", "rounding", "outcomes")
        if getattr(parts[0], name) is not None
    }
    return Scores(**arrays)  # type: ignore[arg-type]


def sum_over_bases(batch: Batch, engines: Sequence[LocalEngine], advance: Advance) -> Scores:
    """Each engine gives what one basis adds to the scores, in double precision if it is exact."""
    seeds = np.random.default_rng(batch.seed).integers(2**62, size=len(engines)).tolist()
    parts = []
    for basis, (engine, seed) in enumerate(zip(engines, seeds, strict=True)):
        ruined = None if batch.ruined is None else batch.ruined[:, [basis]]
        own = replace(batch, seed=seed, cotangent=None, ruined=ruined)
        parts.append(engine.score(own, lambda _: advance(0)))
    values, gradients = np.sum([part.values for part in parts], axis=0), None
    if batch.cotangent is not None:
        slopes = batch.cotangent(values, slice(0, len(values)))
        linear = replace(batch, cotangent=lambda _, rows: slopes[rows])
        gradients = np.sum([cast(Floats, e.score(linear).gradients) for e in engines], axis=0)
    advance(len(values))
    # Each is a share of its part's scale, and those scales add up to the whole one.
    bounds = [part.rounding for part in parts if part.rounding is not None]
    return Scores(values, gradients=gradients, rounding=np.max(bounds, axis=0) if bounds else None)


def _shifted(
    cotangent: Callable[[Floats, slice], Floats], first: int
) -> Callable[[Floats, slice], Floats]:
    return lambda scores, rows: cotangent(scores, slice(first + rows.start, first + rows.stop))
