"""Samplers of other makers: wrappers around a known one, and those that must be probed."""

import copy
import math
import threading
from collections.abc import Iterator
from typing import Any

import numpy as np
from qiskit import QuantumCircuit, transpile
from qiskit.circuit import Parameter
from qiskit.primitives import BaseSamplerV2
from qiskit.providers import BackendV2

from ..._arrays import Floats
from .adapter import AER_ROW_SEED_STEP, Adapter, Registers
from .device import device_of
from .runnable import Runnable

_COINS = 8
_PROBE_SHOTS = 256


class WrapperAdapter(Adapter):
    """A sampler that holds a known one, whose guards therefore apply to it."""

    def __init__(self, sampler: BaseSamplerV2, attribute: str, inner: Adapter) -> None:
        self._sampler, self._attribute, self._inner = sampler, attribute, inner
        self.name = f"{type(sampler).__name__}({inner.name})"
        self.device, self.basis, self.most_rows = inner.device, inner.basis, inner.most_rows
        self.remote, self.seeded, self.notes = inner.remote, inner.seeded, inner.notes
        self.controlled_rotations = inner.controlled_rotations

    def settings(self) -> dict[str, Any]:
        return self._inner.settings()

    def check(self, runnable: Runnable, shots: int) -> None:
        self._inner.check(runnable, shots)

    def for_pulses(self, circuit: QuantumCircuit, pulse_of: dict[str, str]) -> QuantumCircuit:
        return self._inner.for_pulses(circuit, pulse_of)

    def most_shots(self, runnable: Runnable) -> int | None:
        return self._inner.most_shots(runnable)

    def reseeded(self, runnable: Runnable, shots: int, seed: int) -> BaseSamplerV2:
        # A wrapper may keep state of its own, so it is copied only where that is necessary.
        if not self.seeded:
            return self._sampler
        sampler = copy.copy(self._sampler)
        vars(sampler)[self._attribute] = self._inner.reseeded(runnable, shots, seed)
        return sampler


class OpaqueAdapter(Adapter):
    """A sampler that cannot be reseeded and may be Aer inside, so it must first toss coins."""

    def __init__(self, sampler: BaseSamplerV2) -> None:
        self._sampler = sampler
        self._trusted = False
        self.name = type(sampler).__name__
        backend = getattr(sampler, "backend", None)
        if isinstance(backend, BackendV2):
            self.name += f"({backend.name})"
            self.device = device_of(backend)
        if self.device is None:
            self.opaque, self.controlled_rotations = True, "expand"

    def most_shots(self, runnable: Runnable) -> int | None:
        return AER_ROW_SEED_STEP

    def reseeded(self, runnable: Runnable, shots: int, seed: int) -> BaseSamplerV2:
        return self._sampler

    def sample(
        self,
        runnable: Runnable,
        table: Floats,
        shots: int,
        rng: np.random.Generator,
        cancelled: threading.Event | None = None,
    ) -> Iterator[Registers]:
        if not self._trusted:
            self._probe(cancelled)
            self._trusted = True
        return super().sample(runnable, table, shots, rng, cancelled)

    def _probe(self, cancelled: threading.Event | None) -> None:
        """Two small jobs; even with sorted shots, an honest sampler fails less than 1 in 10**9."""
        # In gates that a sampler for IBM's devices takes too; angle 0 reads 1, and pi reads 0.
        coin = QuantumCircuit(1, 1, name="replay_probe")
        coin.sx(0)
        coin.rz(Parameter("probe"), 0)
        coin.sx(0)
        coin.measure(0, 0)
        if self.device is not None:
            coin = transpile(coin, target=self.device.target, seed_transpiler=0)
        table = np.array([0, math.pi] + [math.pi / 2] * _COINS)[:, None]
        runnable, rng = Runnable(coin), np.random.default_rng(0)
        first, second = (
            next(Adapter.sample(self, runnable, table, _PROBE_SHOTS, rng, cancelled))["c"][..., 0]
            for _ in range(2)
        )
        coins = first[2:]
        if abs(first[0].mean() - first[1].mean()) < 0.25 and first.any() and not first.all():
            fault = "returns random bits, as a dry run does; use one that runs the circuit"
        elif np.ptp(coins) and (coins == coins[0]).all():
            fault = "gives every row of a PUB the same random numbers; remove its seed"
        elif np.ptp(coins) and (coins == second[2:]).all():
            fault = "replays the same shots in every job; remove its seed or its cache"
        else:
            return
        raise ValueError(f"shots must be independent samples, but {self.name} {fault}")
