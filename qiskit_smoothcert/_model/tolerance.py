"""Reads a tolerance: the error to survive, on all sites at once and in either direction.

Certifying, training and the certificates' questions all read it here, so it has the same forms
everywhere. It is in radians, but a fraction on amplitude sites; `Noise` turns it into sigmas.
"""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from .._arrays import Floats
from .model import Model
from .vectors import per_site


def per_site_or_kind(
    name: str, given: Any, sites: Sequence[str], kinds: Sequence[str], *, leading_axes: bool = False
) -> Floats:
    """One value for each site. In a mapping, a site's name beats its kind, and the rest are 0."""
    if isinstance(given, Mapping):
        named = {getattr(key, "name", key): value for key, value in given.items()}
        if unknown := named.keys() - {*sites, *kinds}:
            raise ValueError(
                f"{name} names {min(map(repr, unknown))}, which is neither among the sites, such "
                f"as {list(sites[:4])}, nor among their kinds {sorted(set(kinds))}; use one of them"
            )
        given = [named.get(s, named.get(kind, 0.0)) for s, kind in zip(sites, kinds, strict=True)]
    return per_site(name, given, sites, leading_axes=leading_axes, signed=True)


def read_tolerance(given: Any, sites: Sequence[str], kinds: Sequence[str]) -> Floats:
    tolerance = per_site_or_kind("tolerance", given, sites, kinds)
    if (tolerance < 0).any():
        raise ValueError(
            f"tolerance must not be negative, got {tolerance.min():g}; pass its size, which holds "
            "in both directions"
        )
    return tolerance


def read_goal(given: Any, model: Model, sigma: Floats) -> Floats:
    """A tolerance to certify or train for, which a large enough radius must be able to cover."""
    tolerance = read_tolerance(given, model.site_names, model.site_kinds)
    if not tolerance.any():
        raise ValueError("tolerance is 0 on every site; pass a positive one, or leave it out")
    for site in np.flatnonzero(np.isinf(model.noise(sigma).worst_error(tolerance))):
        raise ValueError(
            f"the tolerance of {model.site_names[site]} is a fraction and must be below 1, got "
            f"{tolerance[site]:g}; for 2%, pass 0.02"
        )
    for *_, site in np.argwhere((tolerance > 0) & (sigma == 0)):
        raise ValueError(
            f"the tolerance of {model.site_names[site]} is {tolerance[site]:g}, but no error is "
            "covered where sigma is 0; give that site a sigma, or leave it out of the tolerance"
        )
    return tolerance
