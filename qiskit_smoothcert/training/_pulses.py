"""Keeps a fit inside the range of rzz that a device with fractional gates can run."""

from collections.abc import Iterable
from itertools import compress

import numpy as np

from .._arrays import Bools, Floats
from .._engines.runner import Runner
from .._model.expressions import parameters_of


def sigma_ceilings(
    runner: Runner, features: Iterable[Floats], theta: Floats, moving: Bools
) -> Floats:
    """The largest sigma of each site that the device can run and certify for these inputs.

    The search for a `moving` weight has no bounds, so none may set the angle of such a pulse.
    """
    model = runner.model
    limits = runner.sigma_limits(model.values(np.vstack(list(features)), theta))
    if limits is None:
        return np.full(len(model.sites), np.inf)
    ceilings: Floats = limits.min(axis=0)
    free = {weight for weight, moves in zip(model.weights, moving, strict=True) if moves}
    for site in compress(model.sites, ceilings != np.inf):
        if names := sorted(weight.name for weight in parameters_of(site.nominal) & free):
            raise ValueError(
                f"{runner.engine.name} takes rzz in [0, pi/2] only, but training the weight "
                f"{names[0]} would move the pulse {site.name} out of that range; keep the weight "
                "with frozen=, leave the gate out with sites=, or compile the circuit to cz"
            )
    return ceilings
