"""Assembles each PUB's record: the evidence, and everything that defines its claim."""

from collections.abc import Sequence
from dataclasses import dataclass, fields
from functools import cache
from importlib import metadata as installed
from typing import Any

import numpy as np

from .._arrays import Floats
from .._engines.runner import Runner
from .._model.labels import Labels
from .._version import __version__
from ..stats._procedure import Outcome, Procedure
from .draws import Voting
from .loop import Gathered
from .request import Pub


@dataclass(frozen=True, eq=False)
class Record:
    """All that certificates are made of; per-input arrays are flat, in the order of `shape`."""

    shape: tuple[int, ...]
    classes: Labels
    procedure: Procedure
    outcome: Outcome
    uniforms: Floats
    site_angles: Floats
    metadata: dict[str, Any]

    @property
    def sigma(self) -> Floats:
        """Sigma for each input, shape (inputs, sites)."""
        sigma = self.metadata["sigma"]
        width = sigma.shape[-1]
        return np.broadcast_to(sigma, (*self.shape, width)).reshape(-1, width)


def records(
    runner: Runner,
    voting: Voting,
    gathered: Gathered,
    pubs: Sequence[Pub],
    classes: Labels,
    *,
    alpha: float,
    simultaneous: bool,
) -> list[Record]:
    """Split what a call gathered into one record for each PUB."""
    model, procedure, outcome = runner.model, voting.procedure, gathered.outcome
    made, first = [], 0
    for pub in pubs:
        rows, first = slice(first, first + pub.size), first + pub.size
        inert = model.inert_columns(starts_in_zero=pub.inputs.states is None)[model.site_columns]
        always_smoothed = np.asarray(pub.flat(pub.sigma).all(axis=0))
        metadata = {
            "alpha": alpha,
            "simultaneous_inputs": len(voting.request) if simultaneous else None,
            **procedure_metadata(procedure),
            "shots": runner.shots,
            "theta": pub.theta,
            "sigma": pub.sigma,
            "noise_on": model.noise_on,
            "sites": list(model.site_names),
            "inert_sites": [name for name, no in zip(model.site_names, inert, strict=True) if no],
            "uncovered_gates": model.uncovered_gates(always_smoothed),
            "disproportionate_angle": model.disproportionate_angle,
            "fingerprint": model.fingerprint,
            "engine": runner.engine.name,
            "engine_settings": getattr(runner.engine, "settings", {}),
            "notes": list(getattr(runner.engine, "notes", ())),
            "seed": voting.seed,
            "job_ids": list(gathered.job_ids),
            "complete": gathered.budget_spent is None,
            "versions": dict(_versions()),
        }
        part = Outcome(**{f.name: getattr(outcome, f.name)[rows] for f in fields(outcome)})
        angles = model.site_angles(voting.request.values[rows])
        uniforms = gathered.uniforms[rows]
        made.append(Record(pub.shape, classes, procedure, part, uniforms, angles, metadata))
    return made


def procedure_metadata(procedure: Procedure) -> dict[str, Any]:
    """The entries of the metadata that repeat the procedure for the reader."""
    names = ("method", "rule", "bound", "num_samples", "target_radius", "precision")
    return {name: getattr(procedure, name) for name in names}


@cache
def _versions() -> dict[str, str]:
    versions = {"qiskit_smoothcert": __version__}
    for name in ("qiskit", "qiskit-aer", "qiskit-ibm-runtime", "numpy", "scipy", "numba"):
        try:
            versions[name] = installed.version(name)
        except installed.PackageNotFoundError:
            continue
    return versions
