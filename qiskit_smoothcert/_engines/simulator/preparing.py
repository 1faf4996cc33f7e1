"""Scores input states whose preparations have noise sites.

Such a state is another one in each draw, so each input runs as a circuit of its own.
"""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from ..._model.inputs import InputState
from ..._numbers import Floats
from ..base import Advance, Batch, LocalEngine, Scores


def score_each_input(
    batch: Batch,
    engine_for: Callable[[InputState], LocalEngine | None],
    others: LocalEngine,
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
            cotangent=batch.cotangent and _shifted(batch.cotangent, first),
        )
        parts.append((engine or others).score(own, advance))
    values = np.concatenate([part.values for part in parts])
    gradients = [part.gradients for part in parts if part.gradients is not None]
    return Scores(values, gradients=np.concatenate(gradients) if gradients else None)


def _shifted(
    cotangent: Callable[[Floats, slice], Floats], first: int
) -> Callable[[Floats, slice], Floats]:
    return lambda scores, rows: cotangent(scores, slice(first + rows.start, first + rows.stop))
