"""Checks of scalar arguments, with errors that give the rule and the value received."""

import math
from collections.abc import Collection
from numbers import Real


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
