"""Reads what users give for each weight or site, in every form that they give it.

Sigma, tolerances, errors and ``tau`` all come through `per_site`, so they take the same forms: one
number, one for each site, or a mapping or labelled series by site, parameter vector or kind.
"""

import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike
from qiskit.circuit import Parameter, ParameterVector

from .._notes import warn
from .._numbers import Bools, Floats, real_array, real_number
from .model import Model

BySite: TypeAlias = ArrayLike | Mapping[Any, float]
SiteTable: TypeAlias = tuple[Sequence[str], Sequence[str]]
"""The name and the kind of each site."""


def parameter_names(given: Any, argument: str) -> list[str]:
    """The names of parameters that are given as such or by name, with vectors spelled out."""
    if isinstance(given, Parameter):
        return [given.name]
    if isinstance(given, str):
        return [str(given)]
    if not isinstance(given, Iterable | ParameterVector):
        raise TypeError(f"{argument} takes a Parameter or its name, got {given!r:.60}")
    names = [name for item in given for name in parameter_names(item, argument)]
    return sorted(names) if isinstance(given, set | frozenset) else names


def vector_of(name: str) -> str:
    """The vector that an element's name belongs to, or an empty text."""
    return name.rpartition("[")[0]


def values_by_name(given: Any, argument: str) -> dict[str, Any] | None:
    """The entries of a mapping or of a series with labels; None for values that go by position."""
    index = getattr(given, "index", None)
    is_series = hasattr(index, "dtype") and np.ndim(given) == 1
    is_labelled = is_series and any(isinstance(label, str | Parameter) for label in given.index)
    if not (isinstance(given, Mapping) or is_labelled):
        return None
    return {name: value for key, value in given.items() for name in parameter_names(key, argument)}


def read_sizes(argument: str, given: Any) -> Floats | dict[str, float]:
    """A copy of sigma or a tolerance, checked as far as that is possible without a circuit."""
    if (named := values_by_name(given, argument)) is not None:
        return {
            name: real_number(f"the {argument} of {name}", value, zero=True)
            for name, value in named.items()
        }
    sizes = real_array(argument, given)
    if sizes.ndim > 1 or (sizes < 0).any():
        raise ValueError(
            f"{argument} must be a number of at least 0, a flat array of them or a mapping, got "
            f"{given!r:.60}"
        )
    return sizes


def per_site(
    argument: str,
    given: Any,
    table: SiteTable,
    *,
    default: float | None = None,
    signed: bool = False,
    leading_axes: bool = False,
) -> Floats:
    """One value for each site. In a mapping, a site's name beats its vector, and that its kind.

    The sites that a mapping leaves out get the `default`; without one, it must have them all.
    """
    num_sites = len(table[0])
    if (named := values_by_name(given, argument)) is not None:
        given = _in_site_order(argument, named, table, default)
    values = real_array(argument, given)
    if values.ndim == 0:
        values = np.full(num_sites, values)
    if values.ndim > 1 and not leading_axes:
        raise ValueError(f"{argument} has shape {values.shape}; pass a scalar or a flat array")
    if values.shape[-1] != num_sites:
        raise ValueError(
            f"{argument} has {values.shape[-1]} entries but the circuit has {num_sites} noise "
            f"sites, such as {list(table[0][:4])}; pass a scalar, one for each site, or a mapping"
        )
    if not signed and (values < 0).any():
        raise ValueError(
            f"{argument} must not be negative, got {values.min():g}; pass its size, which holds "
            "in both directions, or 0 to leave a site out"
        )
    return values


def _in_site_order(
    argument: str, named: dict[str, Any], table: SiteTable, default: float | None
) -> list[Any]:
    names, kinds = table
    keys = [(name, vector_of(name) or name, kind) for name, kind in zip(names, kinds, strict=True)]
    if unknown := named.keys() - {key for of_site in keys for key in of_site}:
        raise ValueError(
            f"{argument} names {min(unknown)!r}, which is neither among the sites, such as "
            f"{list(names[:4])}, nor among their kinds {sorted(set(kinds))}; use one of them"
        )
    values = []
    for of_site in keys:
        key = next((key for key in of_site if key in named), None)
        if key is None and default is None:
            raise ValueError(f"{argument} has no value for {of_site[0]!r}; give one for each")
        values.append(default if key is None else named[key])
    return values


def read_tolerance(given: Any, model: Model, sigma: Floats, idle: Bools | bool = False) -> Floats:
    """A tolerance to certify or train for, which a large enough radius must be able to cover."""
    tolerance = per_site("tolerance", given, model.site_table, default=0)
    if not tolerance.any():
        raise ValueError("tolerance is 0 on every site; pass a positive one, or leave it out")
    unbounded = np.isinf(model.noise(sigma).worst_error(tolerance))
    if unbounded.any():
        site = unbounded.argmax()
        raise ValueError(
            f"the tolerance of {model.site_names[site]} is a fraction and must be below 1, got "
            f"{tolerance[site]:g}; for 2%, pass 0.02"
        )
    unsmoothed = (model.noise(sigma, idle).counted(tolerance) > 0) & (sigma == 0)
    if unsmoothed.any():
        site = unsmoothed.argmax()
        raise ValueError(
            f"the tolerance of {model.site_names[site]} is {tolerance[site]:g}, but no error is "
            "covered where sigma is 0; give that site a sigma, or leave it out of the tolerance"
        )
    return tolerance


def read_theta(theta: Any, model: Model, *, leading_axes: bool = False) -> Floats:
    """Weights in ``circuit.parameters`` order, from an array or a mapping by parameter."""
    names = [weight.name for weight in model.weights]
    if theta is None and names:
        raise ValueError(
            f"theta is not set for the circuit's {len(names)} weights; call fit first, or pass "
            "theta= to the classifier"
        )
    if (named := _theta_by_name(theta, names)) is not None:
        if unknown := named.keys() - set(names):
            raise ValueError(f"theta names {min(unknown)!r}, which is not among {names[:4]}...")
        if missing := [name for name in names if name not in named]:
            raise ValueError(f"theta has no value for {missing[0]!r}; give one for each")
        theta = [named[name] for name in names]
    values = np.atleast_1d(real_array("theta", () if theta is None else theta))
    if values.shape[-1] != len(names) or (values.ndim > 1 and not leading_axes):
        raise ValueError(
            f"theta has shape {values.shape} but the circuit has {len(names)} weights; pass one "
            "value for each parameter that is not in input_params, in circuit.parameters order"
        )
    return values


def _theta_by_name(theta: Any, names: Sequence[str]) -> dict[str, Any] | None:
    """A row of a table whose columns have other names than the weights goes by position."""
    named = values_by_name(theta, "theta")
    if isinstance(theta, Mapping) or (named and not named.keys().isdisjoint(names)):
        return named
    return None


def warn_of_misordered_weights(theta: Any, model: Model, own: Floats | None = None) -> None:
    """Warn if the user gives theta by position and the weights are not in their numbers' order.

    The classifier's `own` theta is in the right order, also when the user hands it back.
    """
    names = [weight.name for weight in model.weights]
    if theta is None or _theta_by_name(theta, names) or not (pair := misordered(names)):
        return
    if own is None or not np.array_equal(real_array("theta", theta), own):
        warn(
            f"theta is read in circuit.parameters order, which sorts names as text and so has "
            f"{pair[0]} before {pair[1]}, as after a round trip through OpenQASM 3; pass theta "
            f"as a mapping from names to values, as in {{{pair[1]!r}: 0.3, ...}}"
        )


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


def broadcast_shape(name: str, errors: Floats, inputs: tuple[int, ...]) -> tuple[int, ...]:
    """The shape that the leading axes of errors at the sites and the inputs make together."""
    try:
        return np.broadcast_shapes(inputs, errors.shape[:-1])
    except ValueError:
        raise ValueError(
            f"{name} has shape {errors.shape}, which does not broadcast against inputs of shape "
            f"{inputs}; to try each on every input, pass {name}[:, None, :]"
        ) from None
