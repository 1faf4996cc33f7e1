"""Casts pessimistic votes: those that a class would win whatever some ruined shots gave.

A machine that ruins each shot with at most the fault rate votes for a class whenever the
pessimistic vote does. Any other vote is *spoiled*, and might go to any class.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from .._numbers import Floats, Ints
from .readout import ObservableReadout, Readout
from .votes import NOBODY, TIE_TOLERANCE


@dataclass(frozen=True, eq=False)
class Faults:
    """The fault rate for one readout."""

    rate: float
    readout: Readout
    shots: int | None
    bases: tuple[Floats, ...] = ()
    """For observables with shots, the coefficients of each measurement's terms but the identity,
    shape (terms, classes)."""

    def ruin(self, rng: np.random.Generator, draws: int) -> Ints:
        """How many shots of each draw are ruined in each basis. No outcome plays a part."""
        return rng.binomial(self.shots or 0, self.rate, (draws, max(1, len(self.bases))))

    @cached_property
    def harms(self) -> Floats:
        """The most that a ruined shot can give class B over class A, shape (bases, A, B).

        Without shots, all bases count as one.
        """
        from scipy.spatial.distance import cdist

        if not isinstance(self.readout, ObservableReadout):
            return np.ones((1, 1, 1))
        constants, terms = self.readout.coefficients
        harms = np.stack([cdist(own.T, own.T, "cityblock") for own in self.bases or [terms]])
        if self.shots is None:  # With shots, a constant is not measured, and so is never ruined.
            harms += constants - constants[:, None]
        return np.asarray(harms)

    @property
    def close_leads(self) -> tuple[float, float]:
        """Between these, an exact lead decides by its last digits whether the vote is spoiled."""
        needed = self.rate / (1 - self.rate) * self.harms
        return min(0.0, float(needed.min())), float(needed.max())

    def cast_votes(self, scores: Floats, ruined: Ints, rng: np.random.Generator) -> Ints:
        """Each row's class, or `NOBODY` if its vote is spoiled.

        Observables' scores must already leave out what the `ruined` shots gave.
        """
        if not np.isfinite(scores).all():
            raise RuntimeError(
                "the engine returned scores that are not finite, so no vote was taken"
            )
        if self.shots is None:
            kept, shares = (1 - self.rate) * scores, np.full((len(scores), 1), self.rate)
        elif isinstance(self.readout, ObservableReadout):
            kept, shares = scores, ruined / self.shots
        else:
            kept, shares = self._without(ruined[:, 0], scores, rng), ruined / self.shots
        top, rows = kept.argmax(axis=1), np.arange(len(kept))
        harms = self.harms[:, top] if self.harms.shape[1] > 1 else self.harms
        worst = kept + (shares.T[..., None] * harms).sum(axis=0)
        worst[rows, top] = -np.inf
        wins = kept[rows, top] - worst.max(axis=1) > TIE_TOLERANCE * self.readout.scale
        return np.where(wins, top, NOBODY)

    def _without(self, ruined: Ints, shares: Floats, rng: np.random.Generator) -> Floats:
        """Each class's share once so many shots, chosen at random, are discarded."""
        assert self.shots is not None
        counts = np.rint(shares * self.shots).astype(np.int64)
        rest = np.full(len(counts), self.shots)
        for column in counts.T:
            rest = rest - column
            lost = rng.hypergeometric(column, rest, ruined) if rest.any() else ruined
            column -= lost
            ruined = ruined - lost
        return counts / self.shots
