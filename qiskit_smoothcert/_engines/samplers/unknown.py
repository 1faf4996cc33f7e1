"""Samplers of other makers: wrappers around a known one, and those that must be probed."""

import copy
from typing import Any

from qiskit import QuantumCircuit
from qiskit.primitives import BaseSamplerV2
from qiskit.providers import BackendV2

from ..._model.model import Model
from ..device.adapter import AER_ROW_SEED_STEP, Adapter
from ..device.binding import BindableCircuit
from ..device.target import device_of
from ..device.workload import Effort


class WrapperAdapter(Adapter):
    """A sampler that holds a known one, whose guards therefore apply to it."""

    def __init__(self, sampler: BaseSamplerV2, attribute: str, inner: Adapter) -> None:
        self._sampler, self._attribute, self._inner = sampler, attribute, inner
        self.name = f"{type(sampler).__name__}({inner.name})"
        self.device, self.basis, self.most_rows = inner.device, inner.basis, inner.most_rows
        self.remote, self.seeded, self.notes = inner.remote, inner.seeded, inner.notes
        self.controlled_rotations, self.trusted = inner.controlled_rotations, inner.trusted
        self.needs_a_parameter = inner.needs_a_parameter
        self.noise = inner.noise

    def settings(self) -> dict[str, Any]:
        return self._inner.settings()

    def outdated(self) -> bool:
        return self._inner.outdated()

    def check(self, bindable: BindableCircuit, shots: int) -> None:
        self._inner.check(bindable, shots)

    def check_bare(self, model: Model) -> None:
        self._inner.check_bare(model)

    def for_pulses(self, circuit: QuantumCircuit, pulse_of: dict[str, str]) -> QuantumCircuit:
        return self._inner.for_pulses(circuit, pulse_of)

    def most_shots(self, bindable: BindableCircuit) -> int | None:
        return self._inner.most_shots(bindable)

    def effort(self, bindable: BindableCircuit, shots: int) -> Effort | None:
        return self._inner.effort(bindable, shots)

    def check_size(self, bindable: BindableCircuit) -> None:
        self._inner.check_size(bindable)

    def reseeded(self, bindable: BindableCircuit, shots: int, seed: int) -> BaseSamplerV2:
        # A wrapper may keep state of its own, so it is copied only where that is necessary.
        if not (self.seeded or self.outdated()):
            return self._sampler
        sampler = copy.copy(self._sampler)
        vars(sampler)[self._attribute] = self._inner.reseeded(bindable, shots, seed)
        return sampler


class OpaqueAdapter(Adapter):
    """A sampler that cannot be reseeded and may be Aer inside, so it must first toss coins."""

    def __init__(self, sampler: BaseSamplerV2) -> None:
        self._sampler = sampler
        self.trusted = False
        self.name = type(sampler).__name__
        backend = getattr(sampler, "backend", None)
        if isinstance(backend, BackendV2):
            self.name += f"({backend.name})"
            self.device = device_of(backend)
        if self.device is None:
            self.opaque, self.controlled_rotations = True, "expand"

    def most_shots(self, bindable: BindableCircuit) -> int | None:
        return AER_ROW_SEED_STEP

    def reseeded(self, bindable: BindableCircuit, shots: int, seed: int) -> BaseSamplerV2:
        return self._sampler
