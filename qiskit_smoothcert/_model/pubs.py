"""Checks the PUBs of the classifier and the estimator, and broadcasts them into tables of inputs.

Each input of an `InputTable` has its own theta and sigma. No two may have the same stream key, or
they would share their noise.
"""

import hashlib
import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import chain, repeat
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from qiskit import QuantumCircuit
from qiskit.primitives.containers.estimator_pub import EstimatorPub
from qiskit.quantum_info import SparseObservable, SparsePauliOp

from .._numbers import Floats, Ints, real_array
from .arguments import broadcast_shape, per_site, read_theta, warn_of_misordered_weights
from .inputs import Inputs, InputState, matched_to, read_inputs
from .model import Model
from .readout import hermitian

MAX_BYTES = 1_600_000_000
"""The most memory for one PUB and its certificates, so that the whole process fits in 2 GB."""
_BYTES_AN_INPUT = 700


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
        sigma = per_site("sigma", sigma, model.site_table, leading_axes=True)
        leading = inputs.shape, theta.shape[:-1], sigma.shape[:-1]
        try:
            shape = np.broadcast_shapes(*leading)
        except ValueError:
            raise ValueError(
                f"the leading axes of X, theta and sigma must broadcast, got {leading}; for every "
                "combination, give each its own axis, as in theta[:, None, :]"
            ) from None
        return cls(inputs, theta, sigma, shape).within_limit(model)

    def within_limit(self, model: Model) -> "Pub":
        # A theta or sigma that all inputs share is never copied, but each has its semi-axes.
        own = sum(3 * given.shape[-1] for given in (self.theta, self.sigma) if given.ndim > 1)
        own += len(model.sites) * (1 if model.error_model.on_weights else 2)
        numbers = own + 4 * len(model.features) + 8 * model.voter.num_classes
        if not 0 < self.size <= (most := MAX_BYTES // (8 * numbers + _BYTES_AN_INPUT)):
            raise ValueError(
                f"a PUB of shape {self.shape} is empty or holds more than the limit of {most:,} "
                "inputs, which is what fits in 2 GB for this circuit; pass the inputs in parts"
            )
        return self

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
        warn_of_misordered_weights(own_theta, model, theta)
        own_theta = theta if own_theta is None else own_theta
        checked.append(Pub.of(model, X, own_theta, sigma if own_sigma is None else own_sigma))
    return checked


@dataclass(frozen=True, eq=False)
class InputTable:
    """All inputs of a call, so that those of different PUBs can share jobs.

    Its arrays have a row for each input, and may be views of one row that all inputs share.
    """

    model: Model
    features: Floats
    theta: Floats
    sigma: Floats
    error: Floats
    """How far each site is off on purpose, to try a certificate out."""
    positions: Ints
    """Each input's PUB, and its place in that."""
    states: tuple[InputState, ...] | None

    @classmethod
    def of(cls, model: Model, pubs: Sequence[Pub]) -> "InputTable":
        inputs, states = [pub.flat_inputs for pub in pubs], None
        if any(flat.states for flat in inputs):
            zero = InputState(QuantumCircuit(len(model.input_qubits)))
            states = tuple(chain.from_iterable(f.states or (zero,) * len(f) for f in inputs))
        features = _joined([flat.features for flat in inputs])
        theta = _joined([pub.flat(pub.theta) for pub in pubs])
        sigma = _joined([pub.flat(pub.sigma) for pub in pubs])
        places = [np.indices((1, pub.size))[:, 0].T + (i, 0) for i, pub in enumerate(pubs)]  # noqa: RUF005
        error = np.broadcast_to(0.0, sigma.shape)
        return cls(model, features, theta, sigma, error, np.concatenate(places), states)

    def __len__(self) -> int:
        return len(self.features)

    @cached_property
    def smoothed(self) -> Ints:
        """The sites with noise for some input."""
        return np.flatnonzero(self.sigma.any(axis=0))

    def values_of(self, rows: Ints | slice) -> Floats:
        """The parameter table of some inputs, without noise."""
        values = self.model.values(self.features[rows], self.theta[rows])
        if (error := self.error[rows]).any():
            values[:, self.model.site_columns] += error
        return values

    def states_of(self, indices: Ints) -> tuple[InputState, ...] | None:
        return None if self.states is None else tuple(self.states[i] for i in indices)

    def slices(self) -> Iterator[slice]:
        """Runs of inputs whose parameter table takes little memory."""
        step = max(1, 2**20 // max(1, len(self.model.columns)))
        return (slice(first, first + step) for first in range(0, len(self), step))

    def without_noise(self) -> "InputTable":
        return replace(self, sigma=np.broadcast_to(0.0, self.sigma.shape))

    def take(self, indices: Ints) -> "InputTable":
        arrays = self.features, self.theta, self.sigma, self.error
        features, theta, sigma, error = (array[indices] for array in arrays)
        places, states = self.positions[indices], self.states_of(indices)
        return InputTable(self.model, features, theta, sigma, error, places, states)

    def stream_keys(self) -> Ints:
        """For each input, a hash of what it is, and its rank among the inputs that equal it.

        So an input's draws do not depend on its row or its neighbours, and other inputs, weights
        or sigmas get other draws in every call with the same seed.
        """
        given, hashes = len(self.model.features) + len(self.model.weights), bytearray()
        for rows in self.slices():
            table = np.hstack([self.values_of(rows), self.sigma[rows]]) + 0.0
            states = repeat(None) if self.states is None else self.states[rows]
            for row, state in zip(table, states, strict=False):
                # Without zeros, so that a site with sigma 0 is the same as one that is left out.
                content = row[:given].tobytes() + row[given:][row[given:] != 0].tobytes()
                content += b"" if state is None else state.stream_hash
                hashes += hashlib.blake2b(content, digest_size=16).digest()
        _, group = np.unique(np.frombuffer(hashes, "V16"), return_inverse=True)
        order = np.argsort(group, kind="stable")
        ranks = np.empty(len(self), dtype=np.int64)
        ranks[order] = np.arange(len(self)) - np.searchsorted(group[order], group[order])
        return np.column_stack([np.frombuffer(hashes, "<u4").reshape(-1, 4), ranks])

    def digests(self) -> tuple[str, str]:
        """Hashes of each input's theta with its error, and of each input's sigma."""
        given = len(self.model.features)
        weights = (self.values_of(rows)[:, given:] for rows in self.slices())
        return (
            _table_digest(weights, len(self) * (len(self.model.columns) - given)),
            _table_digest((self.sigma[rows] for rows in self.slices()), self.sigma.size),
        )


def _joined(arrays: list[Floats]) -> Floats:
    return arrays[0] if len(arrays) == 1 else np.concatenate(arrays)


def _table_digest(parts: Iterable[Floats], size: int) -> str:
    """What `digest` gives for a table of `size` floats, without holding all of it."""
    total = hashlib.sha256((8 * size).to_bytes(8, "little"))
    for part in parts:
        total.update(part.tobytes())
    return total.hexdigest()


Terms: TypeAlias = tuple[tuple[str, float], ...]
"""An observable without its constant, as labels with coefficients. It can be a key."""


class Request(NamedTuple):
    """Some observables, each of which is wanted at each of some sets of parameter values."""

    observables: tuple[Terms, ...]
    constants: Floats
    """The multiple of the identity in each. It is added afterwards, so it adds no rounding."""
    theta: Floats
    """Shape (sets, parameters), in ``circuit.parameters`` order."""
    cells: Ints
    """Shape (sets, observables): the place of each value in the flattened PUB."""


def requests_of(pub: EstimatorPub) -> Iterator[Request]:
    """Cut a PUB into requests that one model each can answer.

    The observables that it pairs with one set of values are read from the same draws, and no pair
    is computed that its broadcasting does not ask for.
    """
    if not pub.size:
        return
    bindings, parameters = pub.parameter_values, pub.circuit.parameters
    theta = real_array("a PUB's parameter values", bindings.as_array(parameters))
    theta = theta.reshape(bindings.size, len(parameters))
    identity, numbers = "I" * pub.circuit.num_qubits, dict[tuple[Terms, float], int]()
    number_of = np.empty(pub.observables.shape, dtype=np.int64)
    for index, observable in np.ndenumerate(pub.observables):
        terms = tuple(sorted(term for term in observable.items() if term[0] != identity))
        constant = float(real_array("an observable's constant", observable.get(identity, 0.0)))
        number_of[index] = numbers.setdefault((terms, constant), len(numbers))
    distinct = list(numbers)
    set_of = np.broadcast_to(np.arange(len(theta)).reshape(bindings.shape), pub.shape)
    cells = np.argsort(set_of.ravel(), kind="stable").reshape(len(theta), -1)
    sets_by_wanted: dict[tuple[int, ...], list[int]] = {}
    for row, wanted in enumerate(np.broadcast_to(number_of, pub.shape).ravel()[cells].tolist()):
        sets_by_wanted.setdefault(tuple(wanted), []).append(row)
    for wanted, rows in sets_by_wanted.items():
        observables, constants = zip(*(distinct[number] for number in wanted), strict=True)
        yield Request(observables, np.array(constants), theta[rows], cells[rows])


def operator_of(terms: Terms, num_qubits: int) -> SparsePauliOp:
    """As a sum of Pauli strings; the labels may also have projectors, such as ``"0"``."""
    return hermitian(SparseObservable.from_list(terms, num_qubits=num_qubits))
