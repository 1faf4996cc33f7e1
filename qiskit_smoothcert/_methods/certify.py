"""The way from checked PUBs to their certificates.

The classifier builds a `Certification` for ``certify`` and ``run``. Whatever can be refused is
refused by its constructor, so that no error comes after a draw has been paid for.
"""

import math
from dataclasses import dataclass, fields
from functools import cache, partial
from importlib import metadata as installed
from typing import Any, cast

import numpy as np

from .._engines.base import Batch
from .._engines.device.target import SECONDS_PER_JOB
from .._engines.runner import Runner
from .._execution.execute import Run
from .._execution.streams import Purpose
from .._model.arguments import read_goal
from .._model.head import Head
from .._model.labels import Labels
from .._model.model import Model
from .._model.noise import Noise
from .._model.pubs import InputTable, Pub
from .._model.readout import ObservableReadout
from .._notes import warn
from .._numbers import Bools, Floats, real_array, real_number
from .._results.certificates import Certificates
from .._results.receipt import as_run, recalibration_note
from .._results.record import Record, procedure_metadata
from .._storage.files import FilePath
from .._version import __version__
from ..stats._procedure import Decision, Procedure
from ..stats._settings import FIXED_METHODS
from .evidence import EvidenceCollector


@dataclass(frozen=True, kw_only=True)
class CertifyOptions:
    """The keywords of `SmoothedClassifier.certify`, whose signature has their defaults."""

    num_samples: int
    alpha: float
    method: str | None
    target_radius: float | None
    journal: FilePath | None
    precision: float | None
    bound: str | None
    rule: str
    simultaneous: bool
    budget: float | None
    progress: bool | None
    tolerance: Any

    @classmethod
    def of(cls, options: dict[str, Any], defaults: dict[str, Any]) -> "CertifyOptions":
        if unknown := sorted(set(options) - set(defaults)):
            raise TypeError(
                f"{unknown[0]!r} is not an option of certify, which takes {', '.join(defaults)}; "
                "set shots or the sampler with clf.with_options(...)"
            )
        return cls(**defaults | options)

    def goal(self, table: InputTable) -> Floats:
        """The tolerance at each site."""
        if self.target_radius is not None or self.precision is not None:
            raise ValueError(
                "tolerance sets the target radius, so it cannot go with target_radius or "
                "precision; pass only one of the three"
            )
        return read_goal(self.tolerance, table.model, table.sigma.min(axis=0))

    def procedure(self, runner: Runner, table: InputTable) -> Procedure:
        alpha = real_number("alpha", self.alpha, below=1)
        choose = partial(
            Procedure.choose,
            num_samples=self.num_samples,
            alpha=alpha / len(table) if self.simultaneous else alpha,
            method=self.method,
            precision=self.precision,
            bound=self.bound,
            **procedure_setting(runner, self.rule),
        )
        info = runner.engine.info
        if info.queued and (self.tolerance is not None or info.copies > 1):
            seconds = seconds_a_draw(runner, table) * len(table) / info.copies
            choose = partial(choose, least_round=least_round(seconds))
        if self.tolerance is None:
            return choose(target_radius=self.target_radius)
        noise = table.model.noise(table.sigma)
        error = noise.worst_error(self.goal(table))
        needed = np.concatenate([Noise(table.sigma[s]).length(error) for s in table.slices()])
        # A procedure has one target. For several, all draws are taken, and each radius is compared.
        one_target = needed.min() == needed.max() and self.method not in FIXED_METHODS
        if self.method == "spending" and not one_target:
            raise ValueError(
                "method='spending' decides one radius, but the tolerance needs another for each "
                "sigma; leave method out, or certify each sigma in a call of its own"
            )
        best = choose(method=None, bound=None) if one_target else choose()
        if needed.min() > best.largest_radius:
            raise ValueError(
                f"at this sigma the tolerance needs R = {needed.min():.3g}, but "
                f"{best.num_samples} draws can show at most {best.largest_radius:.3g}; train with "
                "fit(tolerance=), raise sigma or num_samples, or lower the tolerance"
            )
        return choose(target_radius=float(needed[0])) if one_target else best


def seconds_a_draw(runner: Runner, table: InputTable) -> float:
    """What one draw adds to a job on a device without copies; infinite if there is no device."""
    some, none = np.arange(min(len(table), 256)), np.empty(0, dtype=np.int64)
    inputs = table.values_of(some), table.states_of(some), np.ones_like(some)
    cost = runner.first_copy.cost(Batch(*inputs, none, np.empty((len(some), 0)), 0, ""))
    return math.inf if cost is None else (cost.seconds - SECONDS_PER_JOB) / len(some)


def least_round(seconds: float) -> int:
    """The fewest draws that are worth a job's overhead, if one for every input takes so long."""
    return max(1, math.ceil(2 * SECONDS_PER_JOB / seconds))


def prediction_procedure(runner: Runner, num_samples: int, alpha: float, rule: str) -> Procedure:
    """The procedure that stops as soon as the winner is clear."""
    return Procedure.for_prediction(
        num_samples=num_samples, alpha=alpha, **procedure_setting(runner, rule)
    )


def procedure_setting(runner: Runner, rule: str) -> dict[str, Any]:
    readout = runner.model.voter
    if isinstance(readout, Head):
        if rule == "mean":
            raise ValueError(
                'rule="mean" averages class probabilities, which the scores of a head need not be; '
                'use rule="votes"'
            )
        readout.check()
    if rule == "mean" and isinstance(readout, ObservableReadout):
        raise ValueError(
            'rule="mean" averages class probabilities, which observables do not give; use '
            'rule="votes"'
        )
    return {
        "num_classes": readout.num_classes,
        "exhaustive": readout.exhaustive,
        "queued": runner.engine.info.queued,
        "rule": rule,
    }


def site_angles(table: InputTable) -> Floats:
    """Each input's value at each site. Noise that is added to a far larger float is refused."""
    model = table.model
    if model.error_model.on_weights and not table.theta.strides[0]:
        angles = np.broadcast_to(model.site_angles(table.values_of(slice(1))), table.sigma.shape)
    else:
        angles = np.empty(table.sigma.shape)
        for rows in table.slices():
            angles[rows] = real_array(
                "the angle at a site", model.site_angles(table.values_of(rows))
            )
    for rows in table.slices():
        sigma = table.sigma[rows]
        lost = (sigma > 0) & (np.spacing(np.abs(angles[rows])) > 1e-3 * sigma)
        for row, site in np.argwhere(lost)[:1] + (rows.start, 0):  # noqa: RUF005
            raise ValueError(
                f"sigma {table.sigma[row, site]:g} is lost in the rounding of "
                f"{model.site_names[site]}, which is at {angles[row, site]:g} for input {row}; "
                "raise sigma, or set it to 0"
            )
    return angles


class Certification:
    """A checked snapshot of what is to be certified, which `perform` carries out on any thread."""

    def __init__(
        self, runner: Runner, pubs: list[Pub], options: CertifyOptions, classes: Labels, run: Run
    ) -> None:
        table = InputTable.of(runner.model, pubs)
        procedure = options.procedure(runner, table)
        self._pubs, self._classes, self._progress = pubs, classes, options.progress
        self._angles, self._layouts = site_angles(table), [*map(list, runner.engine.info.layouts)]
        self._descriptions = [describe(runner, pub) for pub in pubs]
        for note in dict.fromkeys(unsmoothed_note(runner.model, pub) for pub in pubs):
            if note is not None:
                warn(note)
        self._level = {
            "tolerance": None if options.tolerance is None else options.goal(table).tolist(),
            "alpha": float(options.alpha),
            "simultaneous_inputs": len(table) if options.simultaneous else None,
        }
        self._collector = EvidenceCollector(
            runner, table, procedure, Purpose.CERTIFICATION, run, options.journal
        )

    def perform(self) -> list[Certificates]:
        evidence, draws = self._collector.collect(self._progress), self._collector.draws
        decision, made, first = evidence.decision, [], 0
        procedure = cast(Procedure, draws.procedure)
        ran_on = self._collector.receipt["layouts"]
        late = [recalibration_note(self._collector.receipt), _layouts_note(self._layouts, ran_on)]
        for note in filter(None, late):
            warn(note)
        for pub, description in zip(self._pubs, self._descriptions, strict=True):
            rows, first = slice(first, first + pub.size), first + pub.size
            metadata = {
                **self._level,
                **procedure_metadata(procedure),
                **description,
                **self._collector.receipt,
                "notes": [*description["notes"], *filter(None, late), *draws.notes],
                "site_qubits": as_run(description["site_qubits"], self._layouts, ran_on),
                "seed": draws.seed,
                "job_ids": evidence.job_ids,
                "complete": evidence.budget_spent is None,
            }
            own = Decision(**{f.name: getattr(decision, f.name)[rows] for f in fields(decision)})
            if rough := np.count_nonzero(procedure.misses_precision(own)):
                metadata["notes"].append(
                    f"The precision of {procedure.precision:g} was not reached for {rough} "
                    f"of {pub.size} inputs, whose R is proven but may be further below the true "
                    "one; raise num_samples."
                )
                warn(metadata["notes"][-1])
            record = Record(
                shape=pub.shape,
                classes=self._classes,
                procedure=procedure,
                decision=own,
                uniforms=evidence.uniforms[rows],
                site_angles=self._angles[rows],
                metadata=metadata,
            )
            made.append(Certificates(record.settled()))
        return made


def _layouts_note(own: list[list[int]], ran_on: list[list[int]]) -> str | None:
    if own == ran_on or len(ran_on) < 2:
        return None
    return (
        "The run kept the layouts that it began with, which are not this classifier's. To rely on "
        "its certificates, predict with the classifier that is saved beside the journal."
    )


def describe(runner: Runner, pub: Pub) -> dict[str, Any]:
    """The metadata that is known before any draw, and so cannot fail after one is paid for."""
    model, compiled_gates = runner.model, runner.engine.info.compiled_gates
    placed = runner.engine.info.device_qubits
    inert, unsmoothed = _inert_sites(model, pub), unsmoothed_note(model, pub)
    return {
        "shots": runner.shots,
        "theta": pub.theta,
        "sigma": pub.sigma,
        "noise_on": model.noise_on,
        "weights": [weight.name for weight in model.weights],
        "sites": list(model.site_names),
        "site_kinds": list(model.site_kinds),
        "site_qubits": [[placed[q] if placed else q for q in site.qubits] for site in model.sites],
        "inert_sites": [name for name, idle in zip(model.site_names, inert, strict=True) if idle],
        "uncovered_gates": model.uncovered_gates(np.asarray(pub.flat(pub.sigma).all(axis=0))),
        "uncovered_physical_gates": None if compiled_gates is None else list(compiled_gates),
        "shared_gates": model.shared_gates,
        "scaled_gates": model.scaled_gates,
        "prepares_states": pub.inputs.states is not None,
        "disproportionate_angle": model.disproportionate_angle,
        "input_shape": list(pub.inputs.shape),
        "input_fingerprint": pub.inputs.fingerprint,
        "fingerprint": model.fingerprint,
        "engine": runner.engine.info.name,
        "engine_settings": runner.engine.settings() or {},
        "notes": [
            *(n.text for n in (*model.all_notes, *pub.inputs.notes, *runner.engine.info.notes)),
            *filter(None, [unsmoothed]),
        ],
        "versions": dict(_versions()),
    }


def _inert_sites(model: Model, pub: Pub) -> Bools:
    return model.inert_columns(starts_in_zero=pub.inputs.states is None)[model.site_columns]


def unsmoothed_note(model: Model, pub: Pub) -> str | None:
    live = ~_inert_sites(model, pub)
    if (pub.sigma[..., live] if live.any() else pub.sigma).any(axis=-1).all():
        return None
    return (
        "Where sigma is 0 on every site that can affect the answer, nothing is smoothed, so no "
        "error there is certified; give those sites a positive sigma."
    )


@cache
def _versions() -> dict[str, str]:
    versions = {"qiskit_smoothcert": __version__}
    for name in ("qiskit", "qiskit-aer", "qiskit-ibm-runtime", "numpy", "scipy", "numba"):
        try:
            versions[name] = installed.version(name)
        except installed.PackageNotFoundError:
            continue
    return versions
