"""Checks PUBs, and broadcasts them into one table of inputs, each with its theta and sigma.

The classifier builds the `InputTable`, and certification draws from it. No two inputs of a table
may have the same key, or they would share their noise.
"""

import hashlib
import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import chain
from typing import Any

import numpy as np
from qiskit import QuantumCircuit

from .._arrays import Floats, Ints
from .._documents import digest
from .inputs import Inputs, InputState, matched_to, read_inputs
from .model import Model
from .vectors import broadcast_shape, per_site, read_theta

MAX_VALUES = 200_000_000
"""The most inputs times parameters in one call: 1.6 GB for each table of them."""


@dataclass(frozen=True, eq=False)
class Pub:
    """One PUB. Its arrays are copies, with the leading axes that the user gave."""

    inputs: Inputs
    theta: Floats
    sigma: Floats
    shape: tuple[int, ...]

    @classmethod
    def of(cls, model: Model, X: Any, theta: Any, sigma: Any) -> "Pub":
        inputs = read_inputs(X, model)
        theta = read_theta(theta, model, leading_axes=True)
        sigma = per_site("sigma", sigma, model.site_names, leading_axes=True)
        leading = inputs.shape, theta.shape[:-1], sigma.shape[:-1]
        try:
            shape = np.broadcast_shapes(*leading)
        except ValueError:
            raise ValueError(
                f"the leading axes of X, theta and sigma must broadcast, got {leading}; for every "
                "combination, give each its own axis, as in theta[:, None, :]"
            ) from None
        size = math.prod(shape)
        if not 0 < size * max(len(model.columns), model.readout.num_classes) <= MAX_VALUES:
            raise ValueError(
                f"a PUB of shape {shape} is empty or holds more than the limit of {MAX_VALUES:,} "
                "parameter values; pass the inputs in parts"
            )
        return cls(inputs, theta, sigma, shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    def flat(self, array: Floats) -> Floats:
        """One row of theta or sigma for each input."""
        width = array.shape[-1]
        return np.broadcast_to(array, (*self.shape, width)).reshape(self.size, width)

    def against(self, errors: Floats) -> "Pub":
        """The PUB broadcast against the leading axes of errors at the sites."""
        return replace(self, shape=broadcast_shape("error", errors, self.shape))

    @property
    def flat_inputs(self) -> Inputs:
        positions = np.arange(len(self.inputs)).reshape(self.inputs.shape)
        return self.inputs.take(np.broadcast_to(positions, self.shape).ravel())


def read_pubs(
    pubs: Any, model: Model, theta: Floats | None, sigma: Floats, columns: list[str]
) -> list[Pub]:
    """Check a list of PUBs; `theta` and `sigma` stand in for what one leaves out."""
    listed = list(pubs) if hasattr(pubs, "__iter__") else [pubs]
    if not listed:
        raise ValueError("pubs is empty; pass at least one, as in run([(X,)])")
    checked = []
    for index, pub in enumerate(listed):
        if not isinstance(pub, tuple) or not 1 <= len(pub) <= 3:
            found = f"{len(pub)} items" if isinstance(pub, tuple) else type(pub).__name__
            raise TypeError(
                f"PUB {index} must be a tuple (X,), (X, theta) or (X, theta, sigma), got "
                f"{found}; wrap it, as in run([(X,)])"
            )
        X, own_theta, own_sigma = (*pub, None, None)[:3]
        X = matched_to(columns, X, model)
        own_theta = theta if own_theta is None else own_theta
        checked.append(Pub.of(model, X, own_theta, sigma if own_sigma is None else own_sigma))
    return checked


@dataclass(frozen=True, eq=False)
class InputTable:
    """All inputs of a call, so that those of different PUBs can share jobs."""

    values: Floats
    """The noiseless parameter table."""
    sigma: Floats
    states: tuple[InputState, ...] | None
    positions: Ints
    """Each input's PUB, and its place in that."""

    @classmethod
    def of(cls, model: Model, pubs: Sequence[Pub]) -> "InputTable":
        inputs = [pub.flat_inputs for pub in pubs]
        values = [
            model.values(flat.features, pub.flat(pub.theta))
            for flat, pub in zip(inputs, pubs, strict=True)
        ]
        states = None
        if any(flat.states for flat in inputs):
            zero = InputState(QuantumCircuit(len(model.input_qubits)))
            states = tuple(chain.from_iterable(f.states or (zero,) * len(f) for f in inputs))
        places = [
            (index, position) for index, pub in enumerate(pubs) for position in range(pub.size)
        ]
        sigma = np.concatenate([pub.flat(pub.sigma) for pub in pubs])
        return cls(np.concatenate(values), sigma, states, np.array(places, dtype=np.int64))

    def __len__(self) -> int:
        return len(self.values)

    @cached_property
    def smoothed(self) -> Ints:
        """The sites with noise for some input."""
        return np.flatnonzero(self.sigma.any(axis=0))

    def states_of(self, indices: Ints) -> tuple[InputState, ...] | None:
        return None if self.states is None else tuple(self.states[i] for i in indices)

    def take(self, indices: Ints) -> "InputTable":
        states = self.states_of(indices)
        return InputTable(
            self.values[indices], self.sigma[indices], states, self.positions[indices]
        )

    def with_error(self, model: Model, error: Floats) -> "InputTable":
        """The same table on a device whose sites are off by `error`."""
        values = self.values.copy()
        values[:, model.site_columns] += error
        return replace(self, values=values)

    def stream_keys(self, model: Model) -> Ints:
        """For each input, a hash of what it is, and its rank among the inputs that equal it.

        So an input's draws do not depend on its row or its neighbours, and other inputs, weights
        or sigmas get other draws in every call with the same seed.
        """
        given, seen = len(model.features) + len(model.weights), Counter[bytes]()
        keys = np.empty((len(self), 5), dtype=np.int64)
        for index, (values, sigma) in enumerate(zip(self.values, self.sigma, strict=True)):
            # Without its zeros, so that a site with sigma 0 is the same as one that is left out.
            sizes = np.concatenate([values[given:], sigma])
            state = b"" if self.states is None else self.states[index].identity
            content = (values[:given] + 0.0).tobytes() + sizes[sizes != 0].tobytes() + state
            hashed = hashlib.blake2b(content, digest_size=16).digest()
            keys[index] = *np.frombuffer(hashed, "<u4"), seen[hashed]
            seen[hashed] += 1
        return keys

    def identity(self, model: Model) -> dict[str, str]:
        """Hashes of the parts, so that a journal can name the one that differs."""
        states = chain.from_iterable(state.describe() for state in self.states or ())
        features = self.values[:, : len(model.features)]
        return {
            "X": digest(chain([self.positions, features], states)),
            "theta": digest([self.values[:, len(model.features) :]]),
            "sigma": digest([self.sigma]),
        }
