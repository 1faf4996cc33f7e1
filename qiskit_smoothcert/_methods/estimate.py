"""The way from checked Estimator PUBs to their medians and bands.

The estimator builds an `Estimation`, whose constructor refuses all that can be refused. A call has
one *part* for each model in its PUBs. The parts run in turn, and share one journal and budget.
"""

import copy
from contextlib import closing
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, cast

import numpy as np
from qiskit import QuantumCircuit
from qiskit.primitives import DataBin

from .._circuits.zero_state import ASSUMES_ZEROS
from .._engines.runner import Runner
from .._execution.execute import Run
from .._execution.streams import Purpose
from .._model.pubs import InputTable, Pub, Request
from .._model.readout import ObservableReadout
from .._notes import Note, announce, warn
from .._numbers import Bools, Floats
from .._results.receipt import no_receipt, recalibration_note
from .._storage.files import (
    FilePath,
    circuit_from_qpy,
    circuit_to_qpy,
    compressed_text,
    decompressed,
)
from .._storage.journal import Journal
from ..stats._median import MedianBand
from .certify import describe, site_angles, unsmoothed_note
from .cost import Plan, price
from .draws import Draws
from .evidence import EvidenceCollector
from .statistic import Bands

MAX_VALUES = 20_000_000
"""The most values that are held at once: those of one set of parameters, or all in a journal."""

FIELDS = ("evs", "stds", "lower", "upper")
"""In the order of `MedianBand.measure`."""

_DESCRIBED = (
    "shots", "sigma", "noise_on", "sites", "uncovered_gates", "uncovered_physical_gates", "engine",
)  # fmt: skip
_PLACE = ("layouts", "depth")
_SHOT_NOISE = "Each draw's value is estimated from shots, and the band is about that noisy value."
_BLURRED = Note(
    "rounding",
    "The allowance for rounding in single precision makes up over a tenth of a band.",
    "the band holds, but precision=0 gives a tighter one in up to twice the time",
)
_NEGLIGIBLE_ROUNDING = 1e-5
"""As a share of an observable's scale. It spares a warning about a conserved value's band."""


@dataclass(frozen=True, eq=False)
class Part:
    """A model with its noise, and all that a call asks of it."""

    runner: Runner
    sigma: Floats
    band: MedianBand
    precision: float | None
    requests: list[tuple[int, Request]]
    """Each with the number of its PUB."""

    def pub(self) -> Pub:
        theta = np.concatenate([request.theta for _, request in self.requests])
        return Pub.of(self.runner.model, None, theta, self.sigma)

    def num_values(self, sets: int) -> int:
        return sets * self.band.num_samples * self.runner.model.readout.num_classes

    def blurred(self, bands: Bands) -> Bools:
        """For each set of values, whether rounding that nobody accepted loosens a band much."""
        scales = cast(ObservableReadout, self.runner.model.readout).scales
        _, _, lower, upper = bands.fields
        loosened = (2 * np.outer(bands.rounding, scales) > (upper - lower) / 10).any(axis=1)
        unasked = self.precision is None
        return cast(Bools, loosened & (bands.rounding > _NEGLIGIBLE_ROUNDING) & unasked)


def plan_estimation(parts: list[Part]) -> Plan:
    """What the parts cost. Unlike a certification, an estimation takes all its draws."""
    plans = []
    for part in parts:
        table = InputTable.of(part.runner.model, [part.pub()])
        draws = Draws.on(part.runner, table, part.band, 0, Purpose.ESTIMATION)
        wanted = draws.chunks(0, np.arange(len(table)), part.runner.capacity(None))
        plans.append(price(part.runner, ((draws.outline(chunk), 1) for chunk in wanted), None))
    totals: dict[str, Any] = {
        n: sum(getattr(p, n) for p in plans) for n in ("jobs", "executions", "seconds")
    }
    return replace(plans[0] if plans else Plan(0, 0, 0.0, None), **totals)


def recorded_circuits(journal: FilePath | None) -> dict[str, QuantumCircuit]:
    """The `compiled` circuits of the `Estimation` that began a journal, if one has."""
    if journal is None or not Path(journal).expanduser().is_file():
        return {}
    with closing(Journal(journal)) as opened:
        records = opened.records("transpiled")
    return {record["chunk"]: circuit_from_qpy(decompressed(record["qpy"])) for record in records}


class Estimation:
    """A checked snapshot of what is to be estimated, which `perform` carries out on any thread.

    `compiled` has, by a key, the circuits that were compiled before their sites were placed. A paid
    run records them, since after a new calibration other circuits would not fit its journal.
    """

    def __init__(
        self,
        parts: list[Part],
        shapes: list[tuple[int, ...]],
        compiled: dict[str, QuantumCircuit],
        run: Run,
        journal: FilePath | None,
    ) -> None:
        self._parts, self._shapes, self._run = parts, shapes, run
        pubs = [part.pub() for part in parts]
        remote = any(part.runner.remote for part in parts)
        journalled = remote or (bool(parts) and journal is not None)
        _check_memory(parts, [pub.size for pub in pubs], journalled=journalled)
        run.expect(needed := plan_estimation(parts).seconds if remote or run.budget else 0.0)
        if run.budget is not None and needed > run.budget:
            raise RuntimeError(
                f"the budget of {run.budget:g} QPU seconds cannot pay for all draws, which take "
                f"{needed:.1f} s, so nothing was submitted; see estimator.plan(), then raise the "
                "budget or ask for fewer draws or shots"
            )
        self._collectors, self._descriptions = [], []
        for number, (part, pub) in enumerate(zip(parts, pubs, strict=True)):
            site_angles(table := InputTable.of(part.runner.model, [pub]))
            if (note := unsmoothed_note(part.runner.model, pub)) is not None:
                warn(note)
            self._descriptions.append(_describe(part, pub))
            self._collectors.append(
                EvidenceCollector(
                    part.runner, table, part.band, Purpose.ESTIMATION, run, part=f"{number}:"
                )
            )
        if journalled:
            run.open_journal(journal, self._identity, durable=parts[0].runner.engine.info.queued)
        self._compiled = compiled if remote else {}
        for collector in self._collectors:
            collector.announce()

    def _record_circuits(self) -> None:
        journal = cast(Journal, self._run.journal)
        with self._run.closed_on_error():
            for key, circuit in self._compiled.items():
                if not journal.records("transpiled", key):
                    journal.append("transpiled", key, qpy=compressed_text(circuit_to_qpy(circuit)))

    def _identity(self, recorded: dict[str, Any]) -> dict[str, Any]:
        known = recorded.get("part", {})
        return {
            "purpose": Purpose.ESTIMATION.name.lower(),
            "seed": self._run.seed.value,
            "part": {
                str(number): collector.identity(known.get(str(number), {}))
                for number, collector in enumerate(self._collectors)
            },
        }

    def perform(self) -> list[tuple[DataBin, dict[str, Any]]]:
        """The data and the metadata of each PUB."""
        self._record_circuits()
        data = [np.empty((len(FIELDS), int(np.prod(shape)))) for shape in self._shapes]
        metadata: list[dict[str, Any]] = [{"notes": [], "job_ids": []} for _ in self._shapes]
        for number, (part, collector) in enumerate(zip(self._parts, self._collectors, strict=True)):
            evidence, first = collector.collect(None, last=part is self._parts[-1]), 0
            found = {
                **self._descriptions[number],
                "seed": self._run.seed.value,
                "job_ids": evidence.job_ids,
                **{name: collector.receipt[name] for name in _PLACE},
            }
            blurred = part.blurred(evidence.decision)
            for index, request in part.requests:
                rows, first = slice(first, first + len(request.theta)), first + len(request.theta)
                shift = np.outer([name != "stds" for name in FIELDS], request.constants)
                data[index][:, request.cells] = evidence.decision.fields[:, rows] + shift[:, None]
                notes = [
                    *found["notes"],
                    *(n.text for n in announce([_BLURRED] if blurred[rows].any() else [])),
                ]
                metadata[index] = _merged(metadata[index], found | {"notes": notes})
        # The last part's receipt has the cost and the times of the whole call.
        whole = self._collectors[-1].receipt if self._collectors else no_receipt()
        if note := recalibration_note(whole):
            warn(note)
        for index, own in enumerate(metadata):
            metadata[index] = copy.deepcopy(whole | own)
            metadata[index]["notes"] += filter(None, [note])
        bins = (
            DataBin(**dict(zip(FIELDS, _shaped(fields, shape), strict=True)), shape=shape)
            for fields, shape in zip(data, self._shapes, strict=True)
        )
        return list(zip(bins, metadata, strict=True))


def _shaped(fields: Floats, shape: tuple[int, ...]) -> list[Floats]:
    return [field.reshape(shape) for field in fields]


def _check_memory(parts: list[Part], sets: list[int], *, journalled: bool) -> None:
    if (most := max((part.num_values(1) for part in parts), default=0)) > MAX_VALUES:
        raise ValueError(
            f"the draws times the observables at one set of parameter values may be at most "
            f"{MAX_VALUES:,}, got {most:,}; put the observables in several PUBs"
        )
    if journalled and (total := sum(map(Part.num_values, parts, sets))) > MAX_VALUES:
        raise ValueError(
            f"a journal holds each draw's values, and at most {MAX_VALUES:,} of them, but this "
            f"call has {total:,}; split it into several calls, each with its own journal"
        )


def _describe(part: Part, pub: Pub) -> dict[str, Any]:
    known, error_model = describe(part.runner, pub), part.runner.model.error_model
    notes = [
        note for note in known["notes"] if note != ASSUMES_ZEROS.text
    ]  # All PUBs start in zeros.
    shot_noise = [] if part.runner.shots is None else [_SHOT_NOISE]
    return {
        **part.band.to_dict(),
        **{name: known[name] for name in _DESCRIBED},
        "notes": [*error_model.caveats, *notes, *shot_noise],
    }


def _merged(metadata: dict[str, Any], more: dict[str, Any]) -> dict[str, Any]:
    """A PUB's parts have the same circuit and noise, and differ only in what they read."""
    joined = {name: [*dict.fromkeys(metadata[name] + more[name])] for name in ("notes", "job_ids")}
    if metadata.get("layouts"):  # A qubit without gates is in use only where it is measured.
        joined["layouts"] = [[*dict.fromkeys(metadata["layouts"][0] + more["layouts"][0])]]
        joined["depth"] = max(metadata["depth"], more["depth"])
    # Of its observables, only some may need too many qubits for the built-in simulator.
    return (more if metadata.get("shots") is None else metadata) | joined
