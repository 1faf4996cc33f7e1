"""Follows many inputs through the looks of a procedure.

The certifying loop feeds a `Tracker` with tallies, the additive summaries of draws, and so does the
replay of a saved file. A tally that no draws could have given is refused.
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike, NDArray

from .._numbers import Bools, Floats, Ints
from ._settings import Settings
from ._stopping import cached_stopping_rule

_SCORE_ROUNDING = 1e-3  # Single-precision probabilities stray from [0, 1] by far less.


@dataclass(frozen=True, eq=False)
class Decision:
    """What the draws prove. Each field has one entry for each input.

    Attributes:
        label: The class with the most votes (or the largest mean score), which the bounds
            are about.
        abstained: Whether the radius is 0.
        radius: The certified radius in units of sigma, always finite.
        p_top_lower: A lower bound on the probability of `label`.
        p_rival_upper: An upper bound on the probability of every other class.
        counts: The votes for each class.
        num_samples: The draws taken.
        status: "certified" if the radius reaches the target (or is positive, without one);
            "refuted" if unlimited draws would not bring the procedure's bound to the target;
            else "undecided".
        tallies: The tallies of each look that the input took.
    """

    label: Ints
    abstained: Bools
    radius: Floats
    p_top_lower: Floats
    p_rival_upper: Floats
    counts: Ints
    num_samples: Ints
    status: NDArray[np.str_]
    tallies: tuple[Ints, ...]


class Tracker:
    """The evidence on several inputs, which take their looks together.

    Attributes:
        active: The indices of the inputs that need the next look, in increasing order.
    """

    def __init__(self, settings: Settings, uniforms: Floats) -> None:
        self._settings = settings
        self._stopping_rule = cached_stopping_rule(settings)
        self._w = uniforms[:, 0] if uniforms.shape[1] else np.ones(len(uniforms))
        self._totals = np.zeros((len(uniforms), *tally_shape(settings)), dtype=np.int64)
        self._looks_taken = np.zeros(len(uniforms), dtype=np.int64)
        self._history: list[tuple[Ints, Ints]] = []
        self.active: Ints = np.arange(len(uniforms))

    def observe(self, tallies: ArrayLike) -> None:
        """Take the next look, given each active input's tally of the draws since the last."""
        if not len(self.active):
            raise ValueError("every input has stopped, so there is no look left to observe")
        look, looks, active = len(self._history), self._settings.looks, self.active
        draws = looks[look] - (looks[look - 1] if look else 0)
        checked = check_tallies(self._settings, tallies, active, look, draws)
        self._history.append((active, checked))
        self._totals[active] += checked
        self._looks_taken[active] += 1
        if look + 1 == len(looks):
            self.active = active[:0]
        else:
            self.active = active[
                ~self._stopping_rule.stops(np.full_like(active, look), self._totals[active])
            ]

    def decision(self) -> Decision:
        """Return what the looks so far prove; an input that has had none abstains."""
        size, totals, target = len(self._totals), self._totals, self._settings.target_radius
        top, rival, radius = np.zeros(size), np.ones(size), np.zeros(size)
        refuted = np.zeros(size, dtype=bool)
        seen = np.flatnonzero(self._looks_taken)
        look = self._looks_taken[seen] - 1
        top[seen], rival[seen], radius[seen] = self._stopping_rule.bounds(
            look, totals[seen], self._w[seen]
        )
        refuted[seen] = self._stopping_rule.refuted(look, totals[seen])
        certified = radius > 0 if target is None else radius >= target
        return Decision(
            label=self._stopping_rule.label(totals),
            abstained=radius == 0,
            radius=radius,
            p_top_lower=top,
            p_rival_upper=rival,
            counts=(totals if totals.ndim == 2 else totals[..., 0]).copy(),
            num_samples=np.array([0, *self._settings.looks])[self._looks_taken],
            status=np.where(certified, "certified", np.where(refuted, "refuted", "undecided")),
            tallies=self._tallies_by_input(),
        )

    def _tallies_by_input(self) -> tuple[Ints, ...]:
        ends = np.cumsum(self._looks_taken)
        starts = ends - self._looks_taken
        rows = np.empty((self._looks_taken.sum(), *self._totals.shape[1:]), dtype=np.int64)
        for look, (inputs, tallies) in enumerate(self._history):
            rows[starts[inputs] + look] = tallies
        return tuple(rows[a:b] for a, b in zip(starts.tolist(), ends.tolist(), strict=True))


def tally_shape(settings: Settings) -> tuple[int, ...]:
    """Return (classes,) for votes; for mean scores, each class also has a histogram."""
    if settings.grid is None:
        return (settings.num_classes,)
    return (settings.num_classes, settings.grid + 2)


def score_histograms(scores: Floats, grid: int, rng: np.random.Generator) -> Ints:
    """Round scores (draws, classes) to multiples of ``1 / grid`` and count each class's.

    A score is rounded up with the probability that leaves its mean unchanged, so a bound on the
    mean of the rounded scores is a bound on the mean of the true ones.
    """
    totals = scores.sum(axis=1)
    if not (np.all(scores >= -_SCORE_ROUNDING) and np.all(totals <= 1 + _SCORE_ROUNDING)):
        raise ValueError(
            "rule='mean' needs class probabilities, which are at least 0 and sum to at most 1; "
            f"got scores from {scores.min()} with sums up to {totals.max()}; use rule='votes'"
        )
    scaled = np.clip(scores, 0, 1).astype(np.float64) * grid
    steps = np.minimum((scaled + rng.random(scores.shape)).astype(np.int64), grid)
    classes = scores.shape[1]
    bins = steps + (grid + 1) * np.arange(classes)
    return np.bincount(bins.ravel(), minlength=classes * (grid + 1)).reshape(classes, grid + 1)


def check_tallies(
    settings: Settings, tallies: ArrayLike, inputs: Ints, look: int, draws: int
) -> Ints:
    """Return a copy of the tallies of `inputs`, if `draws` draws each could have given them."""
    array, shape = np.asarray(tallies), (len(inputs), *tally_shape(settings))
    if array.shape != shape or array.dtype.kind not in "iu":
        raise ValueError(
            f"tallies must be integers of shape {shape}, got {array.dtype} of shape {array.shape}"
        )

    def refuse(wrong: Bools, reason: str) -> None:
        if wrong.any():
            row = int(wrong.reshape(len(inputs), -1).any(axis=1).argmax())
            counts = array[row] if array.ndim == 2 else array[row, :, 0]
            raise ValueError(
                f"input {inputs[row]}: look {look + 1} has {draws} draws, but {reason} "
                f"(its votes are {np.array2string(counts, separator=', ', threshold=16)})"
            )

    refuse(array < 0, "a count is negative")
    refuse(array > draws, "a count is larger than that")
    array = array.astype(np.int64)
    votes = (array if settings.grid is None else array[..., 0]).sum(axis=1)
    refuse(votes > draws, "more votes than that")
    if settings.exhaustive:
        refuse(votes < draws, "fewer votes than that")
    if settings.grid is not None:
        histograms = array[..., 1:]
        refuse(histograms.sum(axis=2) != draws, "a class has another number of scores")
        steps = histograms.sum(axis=1) @ np.arange(settings.grid + 1)
        most = draws * (settings.grid + settings.num_classes)
        refuse(steps > most, "its mean scores sum to more than 1")
    return array
