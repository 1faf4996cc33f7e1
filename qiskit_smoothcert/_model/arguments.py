"""Arrays with one entry for each weight or site, in the forms that users give them.

Reads a tolerance: the error to survive, on all sites at once and in either direction.

Certifying, training and the certificates' questions all read it here, so it has the same forms
everywhere. It is in radians, but a fraction on amplitude sites; `Noise` turns it into sigmas.
"""

import re
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from .._notes import warn
from .._numbers import Floats, real_array
from .model import Model


def read_theta(theta: Any, model: Model, *, leading_axes: bool = False) -> Floats:
    """Weights in ``circuit.parameters`` order, from an array or a mapping by parameter."""
    names = [weight.name for weight in model.weights]
    if theta is None and names:
        raise ValueError(
            f"theta is not set for the circuit's {len(names)} weights; call fit first, or pass "
            "theta= to the classifier"
        )
    given = () if theta is None else _ordered("theta", theta, names)
    values = np.atleast_1d(real_array("theta", given))
    if values.shape[-1] != len(names) or (values.ndim > 1 and not leading_axes):
        raise ValueError(
            f"theta has shape {values.shape} but the circuit has {len(names)} weights; pass one "
            "value for each parameter that is not in input_params, in circuit.parameters order"
        )
    return values


def warn_of_misordered_weights(theta: Any, model: Model, own: Floats | None = None) -> None:
    """Warn if the user gives theta by position and the weights are not in their numbers' order.

    The classifier's `own` theta is in the right order, also when the user hands it back.
    """
    names = [weight.name for weight in model.weights]
    if theta is None or _is_by_name(theta, names) or not (pair := misordered(names)):
        return
    if own is None or not np.array_equal(real_array("theta", theta), own):
        warn(
            f"theta is read in circuit.parameters order, which sorts names as text and so has "
            f"{pair[0]} before {pair[1]}, as after a round trip through OpenQASM 3; pass theta "
            f"as a mapping from names to values, as in {{{pair[1]!r}: 0.3, ...}}"
        )


def per_site(
    name: str,
    given: Any,
    sites: Sequence[str],
    *,
    leading_axes: bool = False,
    signed: bool = False,
) -> Floats:
    """One value for each site, from a scalar, an array or a mapping by site.

    Errors are `signed`, and are 0 on the sites that a mapping leaves out.
    """
    values = real_array(name, _ordered(name, given, sites, 0.0 if signed else None))
    if values.ndim == 0:
        values = np.full(len(sites), values)
    if values.ndim > 1 and not leading_axes:
        raise ValueError(f"{name} has shape {values.shape}; pass a scalar or a flat array")
    if values.shape[-1] != len(sites):
        raise ValueError(
            f"{name} has {values.shape[-1]} entries but the circuit has {len(sites)} noise sites; "
            "pass a scalar or one value for each of clf.sites"
        )
    if not signed and (values < 0).any():
        raise ValueError(
            f"{name} must not be negative, got {values.min():g}; pass a size in radians, or 0 to "
            "leave a site out"
        )
    return values


def broadcast_shape(name: str, errors: Floats, inputs: tuple[int, ...]) -> tuple[int, ...]:
    """The shape that the leading axes of errors at the sites and the inputs make together."""
    try:
        return np.broadcast_shapes(inputs, errors.shape[:-1])
    except ValueError:
        raise ValueError(
            f"{name} has shape {errors.shape}, which does not broadcast against inputs of shape "
            f"{inputs}; to try each on every input, pass {name}[:, None, :]"
        ) from None


def _is_by_name(given: Any, names: Sequence[str]) -> bool:
    """Whether it is a mapping, or a series whose index has any of the names."""
    index: Any = getattr(given, "index", None)
    return isinstance(given, Mapping) or (
        hasattr(index, "dtype") and not set(names).isdisjoint(index)
    )


def _ordered(name: str, given: Any, names: Sequence[str], default: float | None = None) -> Any:
    if not _is_by_name(given, names):
        return given
    known = set(names)
    by_name = {getattr(key, "name", key): value for key, value in given.items()}
    if unknown := [key for key in by_name if key not in known]:
        raise ValueError(f"{name} names {unknown[0]!r}, which is not among {list(names[:4])}...")
    if default is None and (missing := [key for key in names if key not in by_name]):
        raise ValueError(f"{name} has no value for {missing[0]!r}; give one for each")
    return [by_name.get(key, default) for key in names]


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


def misordered(names: Sequence[str]) -> tuple[str, str] | None:
    """Two names, such as w_10 and w_2, that sorting as text has put out of numerical order."""
    latest: dict[tuple[str, ...], tuple[list[int], str]] = {}
    found = None
    for name in names:
        parts = re.split(r"([0-9]+)", name)
        stem, numbers = tuple(parts[::2]), [int(part) for part in parts[1::2]]
        if stem in latest and numbers < latest[stem][0]:
            if name < latest[stem][1]:  # Not sorted as text either, so the order is deliberate.
                return None
            found = found or (latest[stem][1], name)
        latest[stem] = numbers, name
    return found
