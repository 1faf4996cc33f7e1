"""Gaussian draws that keep up with the simulator, and are the very numbers that NumPy gives."""

from collections.abc import Callable
from functools import cache

import numpy as np

from ..._numbers import Floats
from .arrays import Array

_WORTH_A_KERNEL = 2048  # For fewer numbers, NumPy is done before a kernel is called.


def fill_normal(rng: np.random.Generator, out: Floats) -> None:
    """``rng.standard_normal(out=out)``, several times faster. No other thread may use `rng`."""
    suits = isinstance(rng.bit_generator, np.random.SFC64) and out.flags.c_contiguous
    if suits and out.size >= _WORTH_A_KERNEL and (kernel := _checked_kernel()):
        _fill(kernel, rng, out)
    else:
        rng.standard_normal(out=out)


def _fill(kernel: Callable[[Array, Floats], None], rng: np.random.Generator, out: Floats) -> None:
    state = rng.bit_generator.state
    kernel(state["state"]["state"], out.reshape(-1))
    rng.bit_generator.state = state


@cache
def _checked_kernel() -> Callable[[Array, Floats], None] | None:
    """The kernel, unless this NumPy draws differently or this Numba lacks its tables."""
    try:
        from .kernels.ziggurat import fill
    except ImportError:
        return None
    from .kernels.compiling import entry_point

    kernel, ours = entry_point(fill, "float64"), np.empty(100_000)
    _fill(kernel, np.random.Generator(np.random.SFC64(0)), ours)
    theirs = np.random.Generator(np.random.SFC64(0)).standard_normal(len(ours))
    return kernel if np.array_equal(ours, theirs) else None
