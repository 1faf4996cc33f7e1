"""A PUB's record: the evidence, and everything that defines its claim."""

from dataclasses import dataclass
from functools import cache
from importlib import metadata as installed
from typing import Any

import numpy as np

from .._arrays import Floats
from .._engines.runner import Runner
from .._model.labels import Labels
from .._version import __version__
from ..stats._procedure import Outcome, Procedure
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
