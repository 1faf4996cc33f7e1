"""The engine for samplers that answer in this process."""

import numpy as np

from ..base import Batch, LocalEngine, Scores
from .engine import CompiledEngine
from .packing import pack, unpack


class SamplerEngine(CompiledEngine, LocalEngine):
    """Runs each batch on a copy of the sampler that is seeded from the batch."""

    def score(self, batch: Batch) -> Scores:
        compiled, rng = self.compiled, np.random.default_rng(batch.seed)
        layouts, tables = pack(compiled, batch)
        results = (
            compiled.adapter.sample(layout.bindable, table, compiled.shots, rng)
            for layout, table in zip(layouts, tables, strict=True)
        )
        return Scores(unpack(compiled, layouts, results))
