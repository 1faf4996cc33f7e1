"""The options of a certification, and the way from PUBs to their certificates.

One call of the classifier: checked and journalled first, then carried out.
"""

import secrets
import tempfile
import threading
import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass, fields, replace
from functools import cache
from importlib import metadata as installed
from pathlib import Path
from typing import Any

import numpy as np

from .._arrays import Floats
from .._checks import real_number
from .._documents import FilePath
from .._engines.runner import Runner
from .._model.inputs import real_array
from .._model.labels import Labels
from .._model.pubs import InputTable, Pub
from .._model.readout import ObservableReadout
from .._results.certificates import Certificates
from .._results.record import Record, procedure_metadata
from .._run.context import Run, classifier_beside, offering_kept_classifier
from .._run.journal import Journal
from .._streams import Purpose, Seed
from .._version import __version__
from ..stats._procedure import Decision, Procedure
from .draws import Draws, chunks
from .loop import Evidence, gather


@dataclass(frozen=True)
class CertifyOptions:
    """The keywords of `SmoothedClassifier.certify`, in its order."""

    num_samples: int = 10_000
    alpha: float = 0.001
    method: str | None = None
    target_radius: float | None = None
    journal: FilePath | None = None
    precision: float | None = None
    bound: str | None = None
    rule: str = "votes"
    simultaneous: bool = False
    budget: float | None = None
    progress: bool | None = None

    @classmethod
    def of(cls, options: dict[str, Any]) -> "CertifyOptions":
        names = [field.name for field in fields(cls)]
        if unknown := sorted(set(options) - set(names)):
            raise TypeError(
                f"{unknown[0]!r} is not an option of certify, which takes {', '.join(names)}; "
                "set shots or the sampler with clf.with_options(...)"
            )
        return cls(**options)

    def procedure(self, runner: Runner, num_inputs: int) -> Procedure:
        alpha = real_number("alpha", self.alpha, below=1)
        return Procedure.choose(
            num_samples=self.num_samples,
            alpha=alpha / num_inputs if self.simultaneous else alpha,
            method=self.method,
            target_radius=self.target_radius,
            precision=self.precision,
            bound=self.bound,
            **_setting(runner, self.rule),
        )


def prediction_procedure(runner: Runner, num_samples: int, alpha: float, rule: str) -> Procedure:
    """The procedure that stops as soon as the winner is clear."""
    return Procedure.for_prediction(num_samples=num_samples, alpha=alpha, **_setting(runner, rule))


def _setting(runner: Runner, rule: str) -> dict[str, Any]:
    readout = runner.model.readout
    if rule == "mean" and isinstance(readout, ObservableReadout):
        raise ValueError(
            'rule="mean" averages class probabilities, which observables do not give; use '
            'rule="votes"'
        )
    return {
        "num_classes": readout.num_classes,
        "exhaustive": readout.exhaustive,
        "queued": runner.engine.queued,
        "rule": rule,
    }


def _check_noise_survives_rounding(angles: Floats, sigma: Floats, sites: Sequence[str]) -> None:
    """Noise that is added to a far larger float is no longer Gaussian."""
    for row, site in np.argwhere((sigma > 0) & (np.spacing(np.abs(angles)) > 1e-3 * sigma))[:1]:
        raise ValueError(
            f"sigma {sigma[row, site]:g} is lost in the rounding of {sites[site]}, which is at "
            f"{angles[row, site]:g} for input {row}; raise sigma, or set it to 0"
        )


class Certification:
    """A checked snapshot of what is to be certified."""

    def __init__(
        self,
        runner: Runner,
        pubs: list[Pub],
        options: CertifyOptions,
        classes: Labels,
        seed: Seed,
        save_classifier: Callable[[Path], None] | None = None,
    ) -> None:
        table = InputTable.of(runner.model, pubs)
        procedure = options.procedure(runner, len(table))
        self._pubs, self._classes = pubs, classes
        self._angles = real_array("the angle at a site", runner.model.site_angles(table.values))
        _check_noise_survives_rounding(self._angles, table.sigma, runner.model.site_names)
        self._descriptions = [describe(runner, pub) for pub in pubs]
        self._level = {
            "alpha": float(options.alpha),
            "simultaneous_inputs": len(table) if options.simultaneous else None,
        }
        self._call = Call(
            runner,
            table,
            procedure,
            seed,
            Purpose.CERTIFICATION,
            journal=options.journal,
            budget=options.budget,
            progress=options.progress,
            save_classifier=save_classifier,
        )

    def perform(self, cancelled: threading.Event | None = None) -> list[Certificates]:
        evidence, draws = self._call.perform(cancelled), self._call.draws
        decision, made, first = evidence.decision, [], 0
        for pub, description in zip(self._pubs, self._descriptions, strict=True):
            rows, first = slice(first, first + pub.size), first + pub.size
            metadata = {
                **self._level,
                **procedure_metadata(draws.procedure),
                **description,
                "seed": draws.seed,
                "job_ids": evidence.job_ids,
                "complete": evidence.budget_spent is None,
            }
            record = Record(
                shape=pub.shape,
                classes=self._classes,
                procedure=draws.procedure,
                decision=Decision(
                    **{f.name: getattr(decision, f.name)[rows] for f in fields(decision)}
                ),
                uniforms=evidence.uniforms[rows],
                site_angles=self._angles[rows],
                metadata=metadata,
            )
            made.append(Certificates(record))
        return made


def describe(runner: Runner, pub: Pub) -> dict[str, Any]:
    """The metadata that is known before any draw, and so cannot fail after one is paid for."""
    model = runner.model
    inert = model.inert_columns(starts_in_zero=pub.inputs.states is None)[model.site_columns]
    return {
        "shots": runner.shots,
        "theta": pub.theta,
        "sigma": pub.sigma,
        "noise_on": model.noise_on,
        "weights": [weight.name for weight in model.weights],
        "sites": list(model.site_names),
        "inert_sites": [name for name, idle in zip(model.site_names, inert, strict=True) if idle],
        "uncovered_gates": model.uncovered_gates(np.asarray(pub.flat(pub.sigma).all(axis=0))),
        "disproportionate_angle": model.disproportionate_angle,
        "input_shape": list(pub.inputs.shape),
        "input_fingerprint": pub.inputs.fingerprint,
        "fingerprint": model.fingerprint,
        "engine": runner.engine.name,
        "engine_settings": getattr(runner.engine, "settings", {}),
        "notes": list(getattr(runner.engine, "notes", ())),
        "versions": dict(_versions()),
    }


@cache
def _versions() -> dict[str, str]:
    versions = {"qiskit_smoothcert": __version__}
    for name in ("qiskit", "qiskit-aer", "qiskit-ibm-runtime", "numpy", "scipy", "numba"):
        try:
            versions[name] = installed.version(name)
        except installed.PackageNotFoundError:
            continue
    return versions


class Call:
    """Everything that can be refused is refused by the constructor, before any work."""

    def __init__(
        self,
        runner: Runner,
        table: InputTable,
        procedure: Procedure,
        seed: Seed,
        purpose: Purpose,
        *,
        journal: FilePath | None = None,
        budget: float | None = None,
        progress: bool | None = None,
        save_classifier: Callable[[Path], None] | None = None,
    ) -> None:
        """`save_classifier` saves a classifier that building it again might not give back."""
        self._runner, self._progress = runner, progress
        # A certificate can abstain, but a prediction without a draw would be made up.
        self._needs_every_input = purpose != Purpose.CERTIFICATION
        self._budget = checked_budget(budget, runner)
        self._capacity = runner.capacity(table.states)
        runner.check_noise(table.values, table.sigma)
        shots = runner.shots if runner.engine.exact else None
        self.draws = Draws(
            runner.model, table, procedure, seed.value, purpose, shots, runner.engine.exact
        )
        self._check_budget_suffices()
        # Paid results are kept even when the user did not think of a journal.
        self._temporary = journal is None and runner.remote
        path = _spare_journal_path() if self._temporary else journal
        self._journal = None if path is None else Journal(path, durable=runner.engine.queued)
        if self._journal is not None:
            try:
                if save_classifier is not None and self._journal.header is None:
                    save_classifier(classifier_beside(self._journal.path))
                with offering_kept_classifier(self._journal.path):
                    self._resume(self._journal, seed)
            except BaseException:
                self._journal.close()
                raise

    def _check_budget_suffices(self) -> None:
        """Refuse a budget that would be spent before there is anything to return."""
        if self._budget is None:
            return
        everyone, stop = np.arange(len(self.draws.table)), self.draws.procedure.looks[0]
        missing, needed = stop * (len(everyone) if self._needs_every_input else 1), 0.0
        for chunk in chunks(0, everyone, 0, stop, self._capacity):
            cost = self._runner.engine.cost(self.draws.outline(chunk, np.empty((0, 0))))
            needed += cost.seconds if cost else 0.0
            if needed > self._budget:
                raise RuntimeError(
                    f"the budget of {self._budget:g} QPU seconds cannot pay for a first result, "
                    f"which takes at least {needed:.1f} s, so nothing was submitted; see "
                    "clf.plan(), then raise the budget or ask for fewer draws or shots"
                )
            if (missing := missing - int(chunk.repeats.sum())) <= 0:
                return

    def _resume(self, journal: Journal, seed: Seed) -> None:
        runner, draws = self._runner, self.draws
        recorded = {} if journal.header is None else journal.header["settings"]
        if not seed.given:
            draws = replace(draws, seed=recorded.get("seed", seed.value))
        asked = ("num_samples", "alpha", "method", "target_radius", "precision", "bound", "rule")
        settings: dict[str, Any] = {
            "purpose": draws.purpose.name.lower(),
            "circuit": runner.model.fingerprint,
            **draws.table.identity(runner.model),
            **{name: getattr(draws.procedure, name) for name in asked},
            "engine": runner.engine.name,
            "engine settings": getattr(runner.engine, "settings", {}),
            "shots": runner.shots,
            "draws_per_job": runner.draws_per_job,
            "seed": draws.seed,
        }
        # The looks and the chunks' size are read back, not compared: a release may retune them.
        layout = recorded.get("layout") or {
            "procedure": draws.procedure.to_dict(),
            "capacity": self._capacity,
        }
        journal.begin({**settings, "layout": layout})
        self._capacity = (layout["capacity"][0], layout["capacity"][1])
        self.draws = replace(draws, procedure=Procedure.from_dict(layout["procedure"]))

    def perform(self, cancelled: threading.Event | None = None) -> Evidence:
        """Gather the votes; if the budget runs out, warn and give what is complete."""
        journal, finished = self._journal, False
        control = Run(journal=journal, budget=self._budget, cancelled=cancelled)
        resume = "" if journal is None else f"repeat the call with journal={str(journal.path)!r}"
        try:
            evidence = gather(self._runner, self.draws, self._capacity, control, self._progress)
            if (spent := evidence.budget_spent) is not None:
                advice = f"{resume} and a larger budget" if resume else "raise the budget"
                drawn = evidence.decision.num_samples
                if not (drawn.all() if self._needs_every_input else drawn.any()):
                    raise RuntimeError(f"{spent}; see clf.plan(), then ask for less or {advice}")
                warnings.warn(f"{spent}; to decide the other inputs, {advice}", stacklevel=4)
            finished = spent is None
            return evidence
        except BaseException as error:
            if journal is not None and self._temporary and not journal.records("charge"):
                finished = True
            elif resume:
                error.add_note(f"Finished work is kept. To go on, {resume}")
            raise
        finally:
            if journal is not None:
                journal.close()
                if finished and self._temporary:
                    journal.path.unlink()
                    classifier_beside(journal.path).unlink(missing_ok=True)


def checked_budget(budget: float | None, runner: Runner) -> float | None:
    """A budget in QPU seconds, which needs a device to be counted on."""
    if budget is None:
        return None
    if not runner.engine.queued:
        raise ValueError(
            f"budget counts QPU seconds, but {runner.engine.name} is not a device; leave it out, "
            "or rehearse with a fake backend as the sampler"
        )
    return real_number("budget", budget)


def _spare_journal_path() -> Path:
    return Path(tempfile.gettempdir()) / f"smoothcert-{secrets.token_hex(6)}.journal"
