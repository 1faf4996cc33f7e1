"""The way from checked Estimator PUBs to their medians and bands.

The estimator builds an `Estimation`, whose constructor validates the arguments. A call has
one *part* for each model in its PUBs. The parts run in turn, and share one journal and budget.
"""

import math
from dataclasses import dataclass
from functools import reduce
from typing import Any

import numpy as np
from qiskit.primitives import DataBin

from .._circuits.zero_state import ASSUMES_ZEROS
from .._engines.select import Runner
from .._execution.budget import Plan
from .._execution.execute import Controls, Execution, free_receipt, plan
from .._execution.streams import Purpose
from .._model.pubs import InputTable, Pub, Request
from .._notes import Note, announce
from .._numbers import Floats
from .._storage.identity import circuit_key
from .._storage.schemas import Blob, Metadata, Receipt, TranspiledLine
from ..stats._median import MedianBand
from .sampling import Sampling
from .subject import Description, checked_angle_lengths, unsmoothed_notes
from .values import Values

MAX_VALUES = 20_000_000
"""The most values of bands that are held at once: for one set of parameters, or in a journal."""

_SHARE_WITH_SHOTS = 0.25  # Shots are slow or paid for, so a median takes fewer draws than a band.

FIELDS = ("evs", "stds", "lower", "upper")
"""In the order of `MedianBand.measure`."""

_SHOWN = {
    "shots", "sigma", "noise_on", "sites", "uncovered_gates", "uncovered_physical_gates", "engine",
    *Receipt.__annotations__.keys() - {"complete"},
}  # fmt: skip
"""The entries of a `Metadata` that mean something for a value."""

_SHOT_NOISE = Note(
    "shot-noise",
    "Each draw's value is estimated from shots, and the band is about that noisy value.",
)


@dataclass(frozen=True, eq=False)
class EstimatorPart:
    """A model with its noise, and all that a call asks of it."""

    runner: Runner
    sigma: Floats
    band: MedianBand
    requests: list[tuple[int, Request]]
    """Each with the number of its PUB."""
    notes: tuple[Note, ...] = ()

    def pub(self) -> Pub:
        theta = np.concatenate([request.theta for _, request in self.requests])
        return Pub.of(self.runner.model, None, theta, self.sigma)

    @property
    def shared_draws(self) -> int:
        """Those of a median, which come on top of those of its band."""
        if self.runner.shots is None:
            return self.band.num_samples
        return max(2, math.ceil(_SHARE_WITH_SHOTS * self.band.num_samples))

    def sampling(self, pub: Pub, seed: int, kind: type[Values] = Values) -> Sampling:
        model = self.runner.model
        values = kind(model, self.band, self.shared_draws, self.runner.shots is not None)
        return Sampling(self.runner, InputTable.of(model, [pub]), values, Purpose.ESTIMATION, seed)

    def num_values(self, sets: int) -> int:
        return sets * self.band.num_samples * self.runner.model.readout.num_classes


def plan_estimation(parts: list[EstimatorPart]) -> Plan:
    """What the parts cost. Unlike a certification, an estimation takes all its draws."""
    return plan([part.sampling(part.pub(), 0) for part in parts])


class Estimation:
    """A checked snapshot of what is to be estimated, which `perform` carries out on any thread."""

    def __init__(
        self, parts: list[EstimatorPart], shapes: list[tuple[int, ...]], controls: Controls
    ) -> None:
        self._parts, self._shapes, self._seed = parts, shapes, controls.seed.value
        pubs = [part.pub() for part in parts]
        is_paid = any(part.runner.remote for part in parts)
        journalled = is_paid or controls.path is not None
        _check_memory(parts, [pub.size for pub in pubs], journalled=journalled)
        tasks, self._descriptions = [], []
        for part, pub in zip(parts, pubs, strict=True):
            tasks.append(part.sampling(pub, self._seed))
            checked_angle_lengths(tasks[-1].table)
            if part.runner.model.sites:
                announce(unsmoothed_notes(part.runner.model, pub))
            self._descriptions.append(Description(tasks[-1], pub))
        # After a new calibration, compiling again would put the sites on other gates.
        compiled = [part.runner.model for part in parts if is_paid and part.runner.model.uncompiled]
        circuits = [
            TranspiledLine(name=circuit_key(model), qpy=Blob.of_circuit(model.circuit))
            for model in compiled
        ]
        self._execution = Execution(tasks, controls, circuits)

    def perform(self) -> list[tuple[DataBin, dict[str, Any]]]:
        """The data and the metadata of each PUB."""
        data = [np.empty((len(FIELDS), math.prod(shape))) for shape in self._shapes]
        entries: list[list[dict[str, Any]]] = [[] for _ in self._shapes]
        outcomes = self._execution.perform()
        for part, description, (bands, receipt, _) in zip(
            self._parts, self._descriptions, outcomes, strict=True
        ):
            metadata = Metadata(**description.completed(receipt), alpha=part.band.alpha)
            first = 0
            for index, request in part.requests:
                rows = slice(first, first + len(request.theta))
                first = rows.stop
                shift = np.outer([name != "stds" for name in FIELDS], request.constants)
                data[index][:, request.cells] = bands[:, rows] + shift[:, None]
                entries[index].append(_entries(part, metadata))
        nothing = {**free_receipt(self._seed).model_dump(include=_SHOWN), "notes": []}
        results = []
        for fields, shape, own in zip(data, self._shapes, entries, strict=True):
            shaped = dict(zip(FIELDS, (field.reshape(shape) for field in fields), strict=True))
            results.append((DataBin(**shaped, shape=shape), reduce(_merged, own or [nothing])))
        return results


def _entries(part: EstimatorPart, metadata: Metadata) -> dict[str, Any]:
    notes = [note for note in metadata.notes if note.code != ASSUMES_ZEROS.code]  # As all PUBs do.
    notes += part.notes
    if part.runner.shots is not None:
        notes.append(_SHOT_NOISE)
    texts = [*part.runner.model.error_model.caveats, *(note.text for note in notes)]
    return {**part.band.to_dict(), **metadata.view(_SHOWN), "notes": texts}


def _merged(entries: dict[str, Any], more: dict[str, Any]) -> dict[str, Any]:
    """A PUB's parts have the same circuit and noise, and differ only in what they read."""
    joined = {name: [*dict.fromkeys(entries[name] + more[name])] for name in ("notes", "job_ids")}
    joined["radius"] = min(entries["radius"], more["radius"])  # Each has its own idle sites.
    if entries["layouts"]:  # A qubit without gates is in use only where it is measured.
        joined["layouts"] = [[*dict.fromkeys(entries["layouts"][0] + more["layouts"][0])]]
        joined["depth"] = max(entries["depth"], more["depth"])
    # Of its observables, only some may need too many qubits for the built-in simulator.
    return (more if entries["shots"] is None else entries) | joined


def _check_memory(parts: list[EstimatorPart], sets: list[int], *, journalled: bool) -> None:
    if (largest := max((part.num_values(1) for part in parts), default=0)) > MAX_VALUES:
        raise ValueError(
            f"the draws times the observables at one set of parameter values may be at most "
            f"{MAX_VALUES:,}, got {largest:,}; put the observables in several PUBs"
        )
    if journalled and (total := sum(map(EstimatorPart.num_values, parts, sets))) > MAX_VALUES:
        raise ValueError(
            f"a journal holds each draw's values, and at most {MAX_VALUES:,} of them, but this "
            f"call has {total:,}; split it into several calls, each with its own journal"
        )
