"""When an input stops drawing, and what its tallies then prove.

A judge sees only the look and the tallies summed up to it, never the path that led there.
"""

from functools import cached_property
from typing import NamedTuple

import numpy as np

from .._arrays import Bools, Floats, Ints
from ._settings import Settings


class Verdict(NamedTuple):
    """For each input, the bounds on its leading class and the radius that they give."""

    top: Floats
    rival: Floats
    radius: Floats


class Judge:
    """The base of all methods: votes are counted, and nothing stops or is refuted."""

    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.looks = np.array(settings.looks, dtype=np.int64)
        self.binary = settings.bound == "binary"

    def label(self, totals: Ints) -> Ints:
        """Return the class that the verdict is about."""
        labels: Ints = totals.argmax(axis=1)
        return labels

    def verdict(self, look: Ints, totals: Ints, w: Floats | float = 1.0) -> Verdict:
        """Return what each input's totals prove at its look (an index into the looks)."""
        raise NotImplementedError

    def refuted(self, look: Ints, totals: Ints) -> Bools:
        """Return which inputs are shown, at level alpha, to fall short of the target radius."""
        return np.zeros(len(totals), dtype=bool)

    def stops(self, look: Ints, totals: Ints) -> Bools:
        """Return which inputs need no more draws."""
        return np.zeros(len(totals), dtype=bool)

    def unanimous(self) -> Ints:
        """Return the totals, at each look, of draws that all favour one class."""
        return np.stack([self.looks, 0 * self.looks], axis=1)

    @cached_property
    def largest_radius(self) -> float:
        """The radius of unanimous draws at their best look, with the luckiest uniform."""
        w = 0.0 if self.settings.method == "randomized-clopper-pearson" else 1.0
        return float(self.verdict(np.arange(len(self.looks)), self.unanimous(), w).radius.max())
