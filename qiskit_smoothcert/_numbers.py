"""The array types, and checks of numbers whose errors give the rule and the value received."""

import math
from collections.abc import Collection
from numbers import Real
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

Floats: TypeAlias = NDArray[np.float64]
Ints: TypeAlias = NDArray[np.int64]
Bools: TypeAlias = NDArray[np.bool_]
Amplitudes: TypeAlias = NDArray[np.complex128]


def whole_number(name: str, value: object, *, least: int = 1, most: int | None = None) -> int:
    """Return `value` as an int; a float such as ``1e4`` counts if it is whole."""
    if isinstance(value, bool) or not isinstance(value, Real):
        raise TypeError(f"{name} must be a whole number, got {value!r}")
    if value != value or value in (math.inf, -math.inf) or value != math.floor(value):
        raise ValueError(f"{name} must be a whole number, got {value!r}")
    number = int(math.floor(value))  # noqa: RUF046
    if number < least:
        raise ValueError(f"{name} must be at least {least}, got {value!r}")
    if most is not None and number > most:
        raise ValueError(f"{name} must be at most {most:,}, got {value!r}")
    return number


def real_number(name: str, value: object, *, zero: bool = False, below: float = math.inf) -> float:
    """Return `value` as a finite float that is positive, or also 0 if `zero` allows it."""
    if isinstance(value, bool) or not isinstance(value, Real):
        raise TypeError(f"{name} must be a number, got {value!r}")
    number = float(value)
    if not (0 < number < below or (zero and number == 0)):
        lower = "at least 0" if zero else "above 0"
        upper = "finite" if below == math.inf else f"below {below:g}"
        raise ValueError(f"{name} must be {lower} and {upper}, got {value!r}")
    return number


def one_of(name: str, value: object, choices: Collection[str]) -> str:
    """Return `value` if it is among `choices`."""
    if not isinstance(value, str) or value not in choices:
        raise ValueError(f"{name} must be one of {', '.join(map(repr, choices))}; got {value!r}")
    return value


def real_array(name: str, given: Any) -> Floats:
    """A finite float array that shares no memory with `given`."""
    try:
        array = np.asarray(given.toarray() if hasattr(given, "toarray") else given)
        if array.dtype.kind == "c" and not array.imag.any():
            array = array.real
        if array.dtype.kind in "cMm":
            raise TypeError(f"it holds {array.dtype} values")
        numbers = np.array(array, dtype=np.float64, order="C")
    except (TypeError, ValueError) as error:
        raise ValueError(
            f"{name} must be a rectangular array of real numbers, but {error}; remove or convert "
            "what is missing or not a number"
        ) from None
    if np.ma.isMaskedArray(given):
        numbers[np.ma.getmaskarray(given)] = np.nan
    if not np.isfinite(numbers).all():
        where = tuple(np.argwhere(~np.isfinite(numbers))[0].tolist())
        raise ValueError(
            f"{name} must be finite, but it has {numbers[where]} at index {list(where)}; "
            "replace or remove NaN and infinite values"
        )
    return numbers


def resolve_seed(seed: object) -> int:
    """The seed as an integer, drawn once if there is none."""
    if seed is None or isinstance(seed, np.random.Generator):
        # Below 2**53, so that every JSON reader keeps it exactly.
        return int(np.random.default_rng(seed).integers(2**53))
    return whole_number("seed", seed, least=0, most=2**128 - 1)
