"""The bare circuit's class scores."""

from dataclasses import dataclass

import numpy as np

from .._arrays import Floats
from .._engines.base import Batch
from .._engines.control import Control
from .._engines.runner import Runner
from .._streams import Purpose, sampler_seed
from .draws import Chunk, chunks
from .request import Request


@dataclass(frozen=True, eq=False)
class _Noiseless:
    request: Request
    seed: int

    def batch(self, chunk: Chunk) -> Batch:
        inputs = chunk.inputs
        return Batch(
            values=self.request.values[inputs],
            states=self.request.states_of(inputs),
            repeats=chunk.repeats,
            varying=np.empty(0, dtype=np.int64),
            offsets=np.empty((len(inputs), 0)),
            seed=sampler_seed(self.seed, Purpose.PROBABILITIES, chunk.number),
            name=chunk.name,
        )

    def reduce(self, chunk: Chunk, scores: Floats) -> Floats:
        return scores


def bare_scores(runner: Runner, request: Request, seed: int) -> Floats:
    """One row of scores for each input, without noise on the angles."""
    wanted = chunks(0, np.arange(len(request)), 0, 1, runner.capacity(request.states))
    with runner.open(_Noiseless(request, seed), Control()) as run:
        return np.concatenate([done.result for done in run(wanted)])
