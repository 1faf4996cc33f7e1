"""Keeps the primitives' prepared circuits between calls, of which an optimizer makes many."""

from collections.abc import Callable, Hashable
from typing import Any, TypeVar

_KEPT = 32

Kept = TypeVar("Kept")


def cached(
    cache: dict[Hashable, Kept], key: Hashable, build: Callable[..., Kept], *args: Any
) -> Kept:
    """Look something up or build it, and forget what was used longest ago."""
    cache[key] = found = cache.pop(key, None) or build(*args)
    for old in list(cache)[:-_KEPT]:
        cache.pop(old, None)
    return found
