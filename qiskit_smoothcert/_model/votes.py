"""Turns a draw's class scores into its one vote.

Certification and training both call `cast_votes`, whatever the engine. A tie goes to a uniformly
random class, and rounding must never settle a vote.
"""

import numpy as np

from .._numbers import Bools, Floats, Ints
from .head import Head, Voter

# Scores closer than this, times the readout's scale, are tied. An exact engine must resolve a
# draw's top two scores to well within it wherever rounding could change their order.
TIE_TOLERANCE = 1e-10
NOBODY = -1  # The vote of a draw whose outcomes all belong to no class.
_SUM_ROUNDING = 1e-5  # Probabilities that fall this short of 1 do so by rounding alone.


def sample_shots(probabilities: Floats, shots: int, rng: np.random.Generator) -> Floats:
    """Each class's share of `shots` shots, given exact class probabilities on the last axis."""
    inside = np.maximum(probabilities, 0)
    total = inside.sum(axis=-1, keepdims=True)
    outside = np.where(total < 1 - _SUM_ROUNDING, 1 - total, 0)
    chances = np.concatenate([outside, inside], axis=-1) / (total + outside)
    return rng.multinomial(shots, chances)[..., 1:] / shots


def _leaders(scores: Floats, voter: Voter) -> tuple[Bools, Floats]:
    """Whether each class, on the first axis, has or ties with a row's top score, and that score."""
    by_class = np.ascontiguousarray(scores.T)
    best = by_class.max(axis=0)
    if not np.isfinite(best).all():
        raise RuntimeError("the engine returned scores that are not finite, so no vote was taken")
    if isinstance(voter, Head):  # Nothing bounds its scores, and it may use single precision.
        return by_class >= best - voter.rounding * np.maximum(np.abs(best), voter.scale), best
    return by_class >= best - TIE_TOLERANCE * voter.scale, best


def count_ties(scores: Floats, voter: Voter) -> int:
    """The rows whose top scores tie."""
    return int(np.count_nonzero(_leaders(scores, voter)[0].sum(axis=0) > 1))


def cast_votes(scores: Floats, voter: Voter, rng: np.random.Generator) -> Ints:
    """The class with the top score in each row, ties going to a uniformly random one of them.

    For a model, the scores are its `class_scores` and the voter is its `voter`.
    """
    leads, best = _leaders(scores, voter)
    votes: Ints = (leads * np.arange(len(leads))[:, None]).sum(axis=0)
    tied = np.flatnonzero(leads.sum(axis=0) > 1)
    if tied.size:
        lots = rng.random((len(leads), tied.size))
        votes[tied] = np.where(leads[:, tied], lots, -1).argmax(axis=0)
    if not voter.exhaustive:
        votes[best <= TIE_TOLERANCE] = NOBODY
    return votes
