"""The options of a certification, and the way from PUBs to their certificates."""

import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any

import numpy as np

from .._arrays import Floats
from .._checks import real_number
from .._engines.runner import Runner
from .._files import FilePath
from .._model.inputs import real_array
from .._model.labels import Labels
from .._model.readout import ObservableReadout
from .._streams import Purpose
from ..stats._procedure import Outcome, Procedure
from .call import Call, Seed
from .certificates import Certificates
from .claims import Record, describe, procedure_metadata
from .request import Pub, Request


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
        keep_model: Callable[[Path], None] | None = None,
    ) -> None:
        request = Request.of(runner.model, pubs)
        procedure = options.procedure(runner, len(request))
        self._pubs, self._classes = pubs, classes
        self._angles = real_array("the angle at a site", runner.model.site_angles(request.values))
        _check_noise_survives_rounding(self._angles, request.sigma, runner.model.site_names)
        self._descriptions = [describe(runner, pub) for pub in pubs]
        self._level = {
            "alpha": float(options.alpha),
            "simultaneous_inputs": len(request) if options.simultaneous else None,
        }
        self._call = Call(
            runner,
            request,
            procedure,
            seed,
            Purpose.CERTIFICATION,
            journal=options.journal,
            budget=options.budget,
            progress=options.progress,
            keep_model=keep_model,
        )

    def perform(self, cancelled: threading.Event | None = None) -> list[Certificates]:
        gathered, voting = self._call.perform(cancelled), self._call.voting
        outcome, made, first = gathered.outcome, [], 0
        for pub, description in zip(self._pubs, self._descriptions, strict=True):
            rows, first = slice(first, first + pub.size), first + pub.size
            metadata = {
                **self._level,
                **procedure_metadata(voting.procedure),
                **description,
                "seed": voting.seed,
                "job_ids": gathered.job_ids,
                "complete": gathered.budget_spent is None,
            }
            record = Record(
                shape=pub.shape,
                classes=self._classes,
                procedure=voting.procedure,
                outcome=Outcome(
                    **{f.name: getattr(outcome, f.name)[rows] for f in fields(outcome)}
                ),
                uniforms=gathered.uniforms[rows],
                site_angles=self._angles[rows],
                metadata=metadata,
            )
            made.append(Certificates(record))
        return made
