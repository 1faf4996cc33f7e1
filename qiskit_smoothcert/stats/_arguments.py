"""Checks of the array arguments of the public functions."""

import numpy as np
from numpy.typing import ArrayLike

from .._arrays import Floats, Ints
from ._settings import MAX_TRIALS


def numbers(name: str, value: ArrayLike) -> Floats:
    """Return `value` as an array of floats."""
    try:
        array = np.asarray(value)
        if array.dtype.kind in "biufO" and value is not None:
            return array.astype(np.float64)
    except (TypeError, ValueError, OverflowError):
        pass
    raise TypeError(f"{name} must be a real number or an array of them, got {value!r:.80}")


def whole_numbers(name: str, value: ArrayLike) -> Ints:
    """Return `value` as an array of counts."""
    array = numbers(name, value)
    wrong = ~((array >= 0) & (array <= MAX_TRIALS) & (array == np.floor(array)))
    if wrong.any():
        raise ValueError(
            f"{name} must be whole numbers from 0 to {MAX_TRIALS:,}, got {array[wrong][0]:g}"
        )
    return array.astype(np.int64)


def probabilities(name: str, value: ArrayLike) -> Floats:
    """Return `value` as an array of numbers from 0 to 1."""
    array = numbers(name, value)
    wrong = ~((array >= 0) & (array <= 1))
    if wrong.any():
        raise ValueError(f"{name} must be from 0 to 1, got {array[wrong][0]}")
    return array


def levels(value: ArrayLike) -> Floats:
    """Return `value` as an array of error probabilities."""
    array = numbers("alpha", value)
    wrong = ~((array >= 1e-30) & (array < 1))
    if wrong.any():
        raise ValueError(f"alpha must be at least 1e-30 and below 1, got {array[wrong][0]}")
    return array
