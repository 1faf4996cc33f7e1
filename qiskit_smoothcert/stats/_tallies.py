"""The additive summary of some draws, and the check that a summary is possible."""

import numpy as np
from numpy.typing import ArrayLike

from .._arrays import Bools, Floats, Ints
from ._settings import Settings

_SCORE_ROUNDING = 1e-3  # Single-precision probabilities stray from [0, 1] by far less.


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
