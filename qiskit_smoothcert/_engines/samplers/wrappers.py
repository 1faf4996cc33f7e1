"""Adapters for samplers that hold or hide another: `SmoothedSampler`, and those of other makers."""

import copy
import math
import threading
from collections.abc import Callable, Collection, Iterator, Sequence
from typing import Any

import numpy as np
from qiskit import QuantumCircuit
from qiskit.primitives import BaseSamplerV2
from qiskit.providers import BackendV2

from ..._circuits.expressions import constant_slope, parameters_of
from ..._circuits.fingerprint import Detail, digest
from ..._circuits.wires import walk
from ..._model.arguments import vector_of
from ..._model.model import Model
from ..._model.noise import Noise
from ..._notes import Note
from ..._numbers import Floats
from ..base import Pace, unwatched
from ..device.adapter import (
    AER_ROW_SEED_STEP,
    Adapter,
    Capabilities,
    JobLimits,
    Registers,
    join_registers,
)
from ..device.binding import BindableCircuit
from ..device.target import device_of
from .details import describe_arguments


class WrapperAdapter(Adapter):
    """A sampler that holds a known one in an attribute, whose guards therefore apply to it."""

    inner: Adapter

    def __init__(self, sampler: BaseSamplerV2, attribute: str, inner: Adapter) -> None:
        self._sampler = sampler
        self._attribute = attribute
        name = f"{type(sampler).__name__}({inner.name})"
        # It may read the circuit's parameters, or draw random numbers for each job.
        capabilities = inner.capabilities._replace(name=name, angles="keep", continues_by=None)
        super().__init__(capabilities, inner)

    def details(self, circuits: Sequence[QuantumCircuit]) -> Iterator[Detail]:
        yield from describe_arguments(self._sampler, circuits)
        yield from super().details(circuits)

    def seed_sampler(self, bindable: BindableCircuit, shots: int, seed: int) -> BaseSamplerV2:
        # A wrapper may keep state of its own, so it is copied only where that is necessary.
        if not (self.capabilities.seeded or self.is_outdated()):
            return self._sampler
        sampler = copy.copy(self._sampler)
        vars(sampler)[self._attribute] = self.inner.seed_sampler(bindable, shots, seed)
        return sampler


class OpaqueAdapter(Adapter):
    """A sampler that cannot be reseeded and may be Aer inside, so it must first toss coins.

    Args:
        sampler: The user's.
        adapt_held: Gives the adapters of the samplers and backends that can be found in it.
        remote: Whether it holds a way to IBM's service.
    """

    def __init__(
        self,
        sampler: BaseSamplerV2,
        adapt_held: Callable[[Any], Iterator[Adapter]],
        *,
        remote: bool,
    ) -> None:
        self._sampler = sampler
        self._adapt_held = adapt_held
        name = type(sampler).__name__
        device = None
        if isinstance(backend := getattr(sampler, "backend", None), BackendV2):
            name += f"({backend.name})"
            device = device_of(backend)
        held = [] if remote else list(adapt_held(sampler))
        capabilities = Capabilities(
            name=name,
            remote=remote,
            notes=tuple(dict.fromkeys(note for each in held for note in each.notes)),
            twirls=any(each.capabilities.twirls for each in held),
            device=device,
            opaque=device is None,
            controlled_rotations="expand" if device is None else "keep",
            trusted=False,
        )
        super().__init__(capabilities)

    def details(self, circuits: Sequence[QuantumCircuit]) -> Iterator[Detail]:
        yield from describe_arguments(self._sampler, circuits)
        for held in self._adapt_held(self._sampler):
            if held.capabilities.simulated:
                yield Detail("held simulator", (held.name, digest(sorted(held.settings().items()))))
            elif f"({held.name})" not in self.name:
                # Not its settings, which hold a calibration that changes from day to day.
                yield Detail("held device", held.name)
            yield from held.details(circuits)

    def check_bare(self, model: Model) -> None:
        for held in self._adapt_held(self._sampler):
            held.check_bare(model)

    def limits(self, bindable: BindableCircuit, shots: int) -> JobLimits:
        return JobLimits(max_shots=AER_ROW_SEED_STEP)

    def seed_sampler(self, bindable: BindableCircuit, shots: int, seed: int) -> BaseSamplerV2:
        return self._sampler


class SmoothingAdapter(Adapter):
    """Splits each row's shots into groups that have angles of their own.

    Args:
        inner: Runs the groups.
        sigma: One standard deviation for all parameters, or one for each name that has noise.
        shots_per_draw: The size of a group.
    """

    inner: Adapter

    def __init__(self, inner: Adapter, sigma: float | dict[str, float], shots_per_draw: int):
        self._sigma = sigma
        self._shots_per_draw = shots_per_draw
        note = Note(
            "smoothed-sampler",
            "The sampler adds angle noise of its own, which is part of the certified classifier.",
        )
        capabilities = inner.capabilities._replace(
            name=f"SmoothedSampler({inner.name})", notes=(*inner.notes, note)
        )
        super().__init__(capabilities, inner)

    def settings(self) -> dict[str, Any]:
        own = {"sigma": self._sigma, "shots_per_draw": self._shots_per_draw}
        return {"smoothing": own, "sampler": super().settings()}

    def check(self, bindable: BindableCircuit, shots: int) -> None:
        super().check(bindable, min(shots, self._shots_per_draw))

    def check_names(self, names: Collection[str]) -> None:
        """Refuse a sigma for a name that is not among these. A vector may be used only in part."""
        if isinstance(self.inner, SmoothingAdapter):
            self.inner.check_names(names)
        if not isinstance(self._sigma, dict):
            return
        vectors = {vector_of(name) for name in names} - {""}
        absent = [name for name in self._sigma if name not in names]
        if len(absent) < len(self._sigma):
            absent = [name for name in absent if vector_of(name) not in vectors]
        if absent:
            raise ValueError(
                f"SmoothedSampler is to perturb {absent[0]!r}, but no circuit has that parameter, "
                f"so they would run without its noise; choose among theirs, such as "
                f"{sorted(names)[:4]}, and pass the circuits unbound"
            )

    def check_bare(self, model: Model) -> None:
        super().check_bare(model)
        if self._shots_per_draw > 1:
            raise ValueError(
                "the bare bound needs independent shots, but SmoothedSampler gives "
                f"{self._shots_per_draw} of them the same noise; pass shots_per_draw=1"
            )
        # Noise on one factor of a product would scale the error of the other without limit.
        for instruction, _, _ in walk(model.template):
            for angle in instruction.params:
                sites = parameters_of(angle) & {site.parameter for site in model.sites}
                if any(constant_slope(angle, site) is None for site in sites):
                    raise ValueError(
                        "the noise of SmoothedSampler can scale an error in "
                        f"{instruction.name}({angle}), so the bare circuit has no bound; pass the "
                        "sampler that it wraps"
                    )

    def pace(self, bindable: BindableCircuit, shots: int, cores: int) -> Pace:
        size = min(shots, self._shots_per_draw)
        groups = math.ceil(shots / size)
        seconds, reason = self.inner.pace(bindable, size, cores)
        if groups > 1:
            reason += f", and SmoothedSampler runs each with {groups:,} sets of angles"
        return Pace(seconds and groups * seconds, reason)

    def prepare(self, circuit: QuantumCircuit, unfolded: Collection[str] = ()) -> BindableCircuit:
        return self.inner.prepare(circuit, unfolded)

    def run(
        self,
        bindable: BindableCircuit,
        table: Floats,
        shots: int,
        rng: np.random.Generator,
        cancelled: threading.Event | None = None,
        advance: Callable[[float], None] = unwatched,
    ) -> Iterator[Registers]:
        noise = Noise(np.array([self._sigma_of(each.name) for each in bindable.parameters]))
        size = min(shots, self._shots_per_draw)
        groups = math.ceil(shots / size)
        max_rows = max(1, self.inner.max_rows(bindable, size) // groups)

        def count(rows: float) -> None:
            advance(rows / groups)

        for start in range(0, len(table), max_rows):
            rows = table[start : start + max_rows]
            noisy = np.repeat(rows, groups, axis=0)
            noisy += noise.draw(rng, len(noisy))
            parts = list(self.inner.run(bindable, noisy, size, rng, cancelled, count))
            # The last group runs in full, since a job has one number of shots. Its surplus is
            # dropped at random, since some samplers sort their shots.
            last = (groups - 1) * size
            chosen = rng.random((len(rows), size)).argsort(axis=1)[:, : shots - last]
            kept = np.hstack([np.tile(np.arange(last), (len(rows), 1)), last + chosen])
            registers = {}
            for name, bits in join_registers(parts, axis=0).items():
                by_row = bits.reshape(len(rows), groups * size, bits.shape[-1])
                registers[name] = np.take_along_axis(by_row, kept[..., None], axis=1)
            yield registers

    def _sigma_of(self, name: str) -> float:
        return self._sigma.get(name, 0) if isinstance(self._sigma, dict) else self._sigma
