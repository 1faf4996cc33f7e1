"""Coin tosses that show whether a sampler of unknown make gives independent, real shots."""

import math
from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray
from qiskit import QuantumCircuit, transpile
from qiskit.circuit import Parameter

from ..._arrays import Floats
from .device import Device
from .runnable import Runnable

_COINS = 8
_SHOTS = 256


def probe(
    toss: Callable[[Runnable, Floats, int], NDArray[np.uint8]], name: str, device: Device | None
) -> None:
    """Run two small jobs, which an honest sampler fails less than once in 10**9 times.

    That holds even if it sorts its shots, so that rows of equal counts look alike.
    """
    # In gates that a sampler for IBM's devices takes too; angle 0 reads 1, and pi reads 0.
    coin = QuantumCircuit(1, name="replay_probe")
    coin.sx(0)
    coin.rz(Parameter("probe"), 0)
    coin.sx(0)
    coin.measure_all()
    if device is not None:
        coin = transpile(coin, target=device.target, seed_transpiler=0)
    table = np.array([0, math.pi] + [math.pi / 2] * _COINS)[:, None]
    first, second = (toss(Runnable(coin), table, _SHOTS) for _ in range(2))
    if first[0].mean() - first[1].mean() < 0.25:
        fault = (
            "returns bits that do not follow the circuit, as a dry run or a backend without "
            "memory=True does; use one that reports each shot"
        )
    elif (first[2:] == first[2]).all():
        fault = "gives every row of a PUB the same random numbers; remove its seed"
    elif (first[2:] == second[2:]).all():
        fault = "replays the same shots in every job; remove its seed or its cache"
    else:
        return
    raise ValueError(f"shots must be independent samples of the circuit, but {name} {fault}")
