"""Gaussian noise on parameter values, drawn afresh for each group of shots."""

import threading
from collections.abc import Callable, Collection, Iterator
from typing import Any

import numpy as np
from qiskit import QuantumCircuit

from ..._circuits.expressions import constant_slope, parameters_of
from ..._circuits.wires import walk
from ..._model.model import Model
from ..._model.noise import Noise
from ..._notes import Note, warn
from ..._numbers import Floats
from ..base import Pace, unwatched
from ..device.adapter import Adapter, Registers
from ..device.binding import BindableCircuit


class SmoothingAdapter(Adapter):
    """Splits each row's shots into groups that have angles of their own.

    Args:
        inner: Runs the groups.
        sigma: One standard deviation for all parameters, or one for each name that has noise.
        shots_per_draw: The size of a group.
    """

    def __init__(self, inner: Adapter, sigma: float | dict[str, float], shots_per_draw: int):
        self._inner, self._sigma, self._shots_per_draw = inner, sigma, shots_per_draw
        self.name = f"SmoothedSampler({inner.name})"
        self.device, self.basis, self.opaque = inner.device, inner.basis, inner.opaque
        self.remote, self.noise = inner.remote, inner.noise
        self.notes = (
            *inner.notes,
            Note(
                "smoothed-sampler",
                "The sampler adds angle noise of its own, "
                "which is part of the certified classifier.",
            ),
        )

    def settings(self) -> dict[str, Any]:
        own = {"sigma": self._sigma, "shots_per_draw": self._shots_per_draw}
        return {"smoothing": own, "sampler": self._inner.settings()}

    def check(self, bindable: BindableCircuit, shots: int) -> None:
        self._inner.check(bindable, min(shots, self._shots_per_draw))

    def check_bare(self, model: Model) -> None:
        self._inner.check_bare(model)
        if self._shots_per_draw > 1:
            raise ValueError(
                "the bare bound needs independent shots, but SmoothedSampler gives "
                f"{self._shots_per_draw} of them the same noise; pass shots_per_draw=1"
            )
        # Noise on one factor of a product would scale the error of the other without limit.
        for step, _, _ in walk(model.template):
            for angle in step.params:
                sites = parameters_of(angle) & {site.parameter for site in model.sites}
                if any(constant_slope(angle, site) is None for site in sites):
                    raise ValueError(
                        f"the noise of SmoothedSampler can scale an error in {step.name}({angle}), "
                        "so the bare circuit has no bound; pass the sampler that it wraps"
                    )

    def pace(self, bindable: BindableCircuit, shots: int, cores: int) -> Pace:
        size = min(shots, self._shots_per_draw)
        groups, (seconds, reason) = -(-shots // size), self._inner.pace(bindable, size, cores)
        if groups > 1:
            reason += f", and SmoothedSampler runs each with {groups:,} sets of angles"
        return Pace(seconds and groups * seconds, reason)

    def for_pulses(self, circuit: QuantumCircuit, pulse_of: dict[str, str]) -> QuantumCircuit:
        return self._inner.for_pulses(circuit, pulse_of)

    def prepare(self, circuit: QuantumCircuit, unfolded: Collection[str] = ()) -> BindableCircuit:
        names = [parameter.name for parameter in circuit.parameters]
        if names and isinstance(self._sigma, dict) and self._sigma.keys().isdisjoint(names):
            warn(
                f"SmoothedSampler perturbs {list(self._sigma)[:4]}, but the circuit's parameters "
                f"are {names[:4]} and so on, so it runs without noise"
            )
        return self._inner.prepare(circuit, unfolded)

    def sample(
        self,
        bindable: BindableCircuit,
        table: Floats,
        shots: int,
        rng: np.random.Generator,
        cancelled: threading.Event | None = None,
        advance: Callable[[float], None] = unwatched,
    ) -> Iterator[Registers]:
        sigma = np.array(
            [
                self._sigma.get(parameter.name, 0) if isinstance(self._sigma, dict) else self._sigma
                for parameter in bindable.parameters
            ]
        )
        size = min(shots, self._shots_per_draw)
        groups = -(-shots // size)
        step = max(1, self._inner.rows_per_job(bindable, size) // groups)

        def count(rows: float) -> None:
            advance(rows / groups)

        for start in range(0, len(table), step):
            rows = table[start : start + step]
            noisy = np.repeat(rows, groups, axis=0)
            noisy += Noise(sigma).draw(rng, len(noisy))
            parts = list(self._inner.sample(bindable, noisy, size, rng, cancelled, count))
            # The last group runs in full, since a job has one number of shots. Its surplus is
            # dropped at random, since some samplers sort their shots.
            last = (groups - 1) * size
            chosen = rng.random((len(rows), size)).argsort(axis=1)[:, : shots - last]
            kept = np.hstack([np.tile(np.arange(last), (len(rows), 1)), last + chosen])
            yield {
                name: np.take_along_axis(
                    np.concatenate([part[name] for part in parts]).reshape(
                        len(rows), groups * size, bits.shape[-1]
                    ),
                    kept[..., None],
                    axis=1,
                )
                for name, bits in parts[0].items()
            }
