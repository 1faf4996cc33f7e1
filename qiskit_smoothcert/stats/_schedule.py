"""The choice of looks. It affects how many draws are taken, never whether a result is sound."""

import math
from bisect import bisect_left
from collections.abc import Callable
from dataclasses import replace
from itertools import count, takewhile
from typing import TypeVar

from . import _spending
from ._ellipsoid import probability_for
from ._settings import FIXED_METHODS, MAX_TRIALS, Settings
from ._stopping import new_stopping_rule

_S = TypeVar("_S", bound=Settings)

GROWTH = 1.25
_EARLIEST_LOOK = 8


def scheduled(settings: _S, *, queued: bool, least_round: int = 1) -> _S:
    """Return `settings`, which have one look, with the looks that suit their purpose."""
    total = settings.num_samples
    if settings.method in FIXED_METHODS:
        return settings
    if settings.method == "union-bound":
        return _with_union_schedule(settings, queued=queued)

    def suffices(draws: int) -> bool:
        share = (draws / total) ** 0.25
        return reaches_goal(_one_look(settings, draws, share))

    # Unanimous inputs are common, so one look falls just where they are certified.
    first = _least(suffices, total) or total
    stopping = settings.target_radius or settings.precision or settings.predicting
    growth = GROWTH if stopping and not queued else 2
    looks = [min(total, max(first, least_round))]
    while looks[-1] < total:
        looks.append(min(total, math.ceil(looks[-1] * growth)))
    if len(looks) > 1 and total - looks[-2] < least_round:
        del looks[-2]
    if settings.target_radius and not queued:
        while looks[0] >= 2 * _EARLIEST_LOOK:  # These looks can only refute.
            looks.insert(0, looks[0] // 2)
    if settings.method != "spending":
        return replace(settings, looks=tuple(looks))
    assert settings.target_radius is not None
    needed = probability_for(settings.target_radius)
    margin = min(5 * math.sqrt(needed * (1 - needed) / total), (1 - needed) / 2)
    return replace(
        settings,
        looks=tuple(looks),
        shares=_spending.shares_for(looks),
        give_up_below=needed + margin,
        # Giving up comes sooner than refuting, so at once it would leave clear cases undecided.
        give_up_from=max(200, total // 32),
    )


def reaches_goal(settings: Settings) -> bool:
    """Return whether unanimous draws would certify the target, or anything if there is none."""
    radius = new_stopping_rule(settings).largest_radius
    return radius > 0 and radius >= (settings.target_radius or 0)


def least_num_samples(settings: Settings, *, queued: bool) -> int | None:
    """Return the least `num_samples` that reaches the goal, or None if no allowed one does."""

    def suffices(draws: int) -> bool:
        trial = _one_look(settings, draws, 1.0)
        if settings.method == "union-bound":
            trial = _with_union_schedule(trial, queued=queued)
        return reaches_goal(trial)

    return _least(suffices, _spending.MAX_TRIALS if settings.method == "spending" else MAX_TRIALS)


def union_schedule(total: int, *, basic: bool) -> tuple[tuple[int, ...], tuple[float, ...]]:
    """Return the union bound's looks and shares of alpha, which would sum to 1 without end."""
    if basic:
        looks = list(takewhile(lambda draws: draws < total, (2**j for j in count(1))))
    else:
        looks, draws = [], 3
        while draws < total:
            looks.append(draws)
            draws = max(draws + 1, math.floor(1.1 ** (len(looks) + 11)) + 1)
    looks.append(total)
    delay = 1 if basic else 5
    return tuple(looks), tuple(delay / ((j + delay) * (j + delay + 1)) for j in range(len(looks)))


def _with_union_schedule(settings: _S, *, queued: bool) -> _S:
    looks, shares = union_schedule(settings.num_samples, basic=queued)
    skipped = 0
    while queued and skipped < len(looks) - 1:
        if reaches_goal(_one_look(settings, looks[skipped], shares[skipped])):
            break
        skipped += 1
    return replace(settings, looks=looks[skipped:], shares=shares[skipped:])


def _one_look(settings: _S, draws: int, share: float) -> _S:
    shares = (share,) if settings.shares else ()
    return replace(settings, num_samples=draws, looks=(draws,), shares=shares)


def _least(holds: Callable[[int], bool], most: int) -> int | None:
    """Return the least number from 1 to `most` at which a monotone condition holds."""
    low, high = 1, min(16, most)
    while not holds(high):
        if high == most:
            return None
        low, high = high + 1, min(4 * high, most)
    return low + bisect_left(range(low, high), True, key=holds)
