"""The processor's peak rate of single-precision multiply-adds, measured on one core."""

import numba
import numpy as np

from qiskit_smoothcert._engines.simulator.kernels.compiling import VECTOR_BYTES
from qiskit_smoothcert._engines.simulator.kernels.lanes import load, splat, store

from ._sizes import size
from ._workloads import least_times

_CHAINS = 12


@numba.njit(inline="always")
def _four(values, first):
    return (
        load(values, first),
        load(values, first + 1),
        load(values, first + 2),
        load(values, first + 3),
    )


@numba.njit(inline="always")
def _advanced(four, half):
    a, b, c, d = four
    return a * half + half, b * half + half, c * half + half, d * half + half


@numba.njit
def _spin(values, rounds):
    """Twelve independent chains, which keep every unit busy without touching memory."""
    half = splat(values, 0.5)
    p = _four(values, 0)
    q = _four(values, 4)
    r = _four(values, 8)
    for _ in range(rounds):
        p = _advanced(p, half)
        q = _advanced(q, half)
        r = _advanced(r, half)
    for index, value in enumerate(p + q + r):
        store(values, index, value)


def peak_multiply_adds():
    values = np.zeros((_CHAINS, VECTOR_BYTES // 4), np.float32)
    rounds = size(20_000_000, smoke=100_000)
    (seconds,) = least_times(lambda: _spin(values, rounds), rounds=10)
    return values.size * rounds / seconds
