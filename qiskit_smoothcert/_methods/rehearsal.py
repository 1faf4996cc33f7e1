"""What a call that stops early would take, found by running its procedure on made-up votes."""

from typing import cast

import numpy as np

from .._execution.budget import estimate_seconds
from .._numbers import Floats
from ..stats._procedure import Decision
from .sampling import Sampling
from .statistic import Votes

REHEARSALS = 50


def rehearse(
    sampling: Sampling, chances: Floats, rng: np.random.Generator
) -> tuple[float, Decision]:
    """The mean QPU seconds of a run, and the decisions of all the runs, one after another.

    The rows of `chances`, which give each class's chance of a vote, stand for the call's inputs.
    """
    procedure, size = cast(Votes, sampling.statistic).procedure, len(chances)
    with_none = np.tile(np.column_stack([chances, np.zeros(size)]), (REHEARSALS, 1))
    tracker, seconds = procedure.start(len(with_none), np.empty((len(with_none), 0))), 0.0
    for look, count in enumerate(np.diff([0, *procedure.looks])):
        if not (active := np.asarray(tracker.active)).size:
            break
        runs = len(np.unique(active // size))
        inputs = np.arange(round(len(sampling.table) * len(active) / (runs * size)))
        each = estimate_seconds(sampling.runner.engine, sampling.round(look, inputs))
        seconds += runs / REHEARSALS * each
        tracker.observe(rng.multinomial(count, with_none[active])[:, :-1])
    return seconds, tracker.decision()
