"""Keeps the noise where the user put it when another package's gradient renames the parameters.

Those gradients give each gate angle a parameter of its own. Noise with the user's sigma on these
would be other noise, so each gets the sigma that its angle had, or the circuit is refused.
"""

import math
from collections.abc import Callable, Mapping
from typing import NoReturn

from qiskit import QuantumCircuit

from .._circuits.expressions import constant_slope
from .._internals.machine_learning import Renaming, find_renamings


def refuse_gradient(cause: str) -> NoReturn:
    raise ValueError(
        f"this gradient gives each gate angle a parameter of its own, and {cause}, so its slopes "
        "would be wrong; pass gradient=SmoothedGradient(primitive), from "
        "qiskit_smoothcert.integrations, or for a VQC or VQR set model.neural_network.gradient"
    )


def current_renamings() -> list[Renaming]:
    """What the gradient that is calling has made of each of its circuits."""
    return find_renamings() or refuse_gradient("the weights behind them cannot be found")


def sigma_of_angles(sigma_of: Callable[[QuantumCircuit], Mapping[str, float]]) -> dict[str, float]:
    """The sigma of each new parameter, given that of a user's circuit by the names in it."""
    found: dict[str, float] = {}
    for circuit, angles in current_renamings():
        sigma, seen = sigma_of(circuit), set[str]()
        for name, angle in angles.items():
            variance = 0.0
            for weight in sorted(angle.parameters, key=str):
                if not sigma.get(weight.name):
                    continue
                if weight.name in seen:
                    refuse_gradient(f"several of them share the noise of {weight}")
                if (slope := constant_slope(angle, weight)) is None:
                    refuse_gradient(f"the noise of {weight} has no fixed size in {angle}")
                seen.add(weight.name)
                variance += (slope * sigma[weight.name]) ** 2
            if found.setdefault(name, math.sqrt(variance)) != math.sqrt(variance):
                refuse_gradient("its circuits need different noise under the same names")
    return found
