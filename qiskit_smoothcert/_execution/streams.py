"""The source of every random number in a call.

A stream depends on its seed, purpose and key alone, never on threads or restarts. No file rests on
these keys: a journal notices if they have changed, and goes on with a `fresh_seed`.
"""

from dataclasses import dataclass
from enum import IntEnum, unique
from typing import Any

import numpy as np

from .._circuits.fingerprint import digest
from .._numbers import resolve_seed


@unique
class Purpose(IntEnum):
    """Streams of different purposes are independent."""

    CERTIFICATION = 0
    PREDICTION = 1
    TRAINING = 2
    VALIDATION = 3
    SWEEP = 4
    PILOT = 5
    PROBABILITIES = 6
    INJECTION = 7
    SAMPLER = 8
    BARE = 16
    SEARCH = 17
    ESTIMATION = 24


def stream(seed: int, purpose: Purpose, *key: int) -> np.random.Generator:
    """The generator for one key of integers below 2**32; different keys are independent."""
    sequence = np.random.SeedSequence(seed, spawn_key=(int(purpose), *key))
    return np.random.Generator(np.random.SFC64(sequence))


def sampler_seed(seed: int, purpose: Purpose, *key: int) -> int:
    """A 62-bit seed for the shots of one job."""
    return int(stream(seed, purpose, *key).integers(2**62))


def fresh_seed(seed: int, key: int) -> int:
    """A seed whose streams are independent of those for any other key; key 0 is the seed itself."""
    return int(digest([seed, key])[:32], 16) if key else seed


@dataclass(frozen=True)
class Seed:
    """A classifier's seed, and whether the user chose it."""

    value: int
    given: bool
    """If not, the seed of a run that is resumed takes its place."""

    @classmethod
    def of(cls, seed: object) -> "Seed":
        return cls(resolve_seed(seed), given=seed is not None)

    def resuming(self, recorded: dict[str, Any]) -> "Seed":
        """The seed with which to go on from a recorded identity."""
        if self.given:
            return self
        return Seed(resolve_seed(recorded.get("seed", self.value)), given=False)
