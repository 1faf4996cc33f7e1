"""The source of every random number in the package.

A stream depends on its seed, purpose and key alone, never on threads or restarts. That is what lets
a journal or a checkpoint resume with the same draws, so a released key must not change.
"""

from dataclasses import dataclass
from enum import IntEnum, unique

import numpy as np


@unique
class Purpose(IntEnum):
    """Streams of different purposes are independent. Journals rest on these numbers."""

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


@dataclass(frozen=True)
class Seed:
    """A classifier's seed, and whether the user chose it."""

    value: int
    given: bool
    """If not, a journal's seed takes its place."""
