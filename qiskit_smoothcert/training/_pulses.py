"""Keeps a fit inside the range of rzz that a device with fractional gates can run."""

from collections.abc import Iterable

import numpy as np

from .._arrays import Bools, Floats
from .._engines.runner import Runner
from .._model.expressions import parameters_of

_SIGMAS_INSIDE_RANGE = 8
"""What `Runner.check_noise` asks of a pulse before it is certified."""


def sigma_ceilings(
    runner: Runner, features: Iterable[Floats], theta: Floats, moving: Bools
) -> Floats:
    """The largest sigma of each site that the device can run and certify for these inputs.

    The search for a `moving` weight has no bounds, so none may set the angle of such a pulse.
    """
    model, engine = runner.model, runner.engine
    ceilings = np.full(len(model.sites), np.inf)
    if model.noise_on != "pulses" or not engine.queued:
        return ceilings
    from .._engines.sampler.engine import ShotEngine
    from .._engines.sampler.runnable import RZZ_LIMIT

    device = engine.program.adapter.device if isinstance(engine, ShotEngine) else None
    if device is None or not device.limits_rzz:
        return ceilings
    angles = np.vstack([model.site_angles(model.values(rows, theta)) for rows in features])
    margins = np.minimum(angles, RZZ_LIMIT - angles).min(axis=0)
    free = {weight for weight, moves in zip(model.weights, moving, strict=True) if moves}
    for index, site in enumerate(model.sites):
        if not site.name.startswith("rzz#"):
            continue
        if names := sorted(weight.name for weight in parameters_of(site.nominal) & free):
            raise ValueError(
                f"{engine.name} takes rzz in [0, pi/2] only, but training the weight {names[0]} "
                f"would move the pulse {site.name} out of that range; keep the weight with "
                "frozen=, leave the gate out with sites=, or compile the circuit to cz"
            )
        ceilings[index] = margins[index] / _SIGMAS_INSIDE_RANGE
    return ceilings
