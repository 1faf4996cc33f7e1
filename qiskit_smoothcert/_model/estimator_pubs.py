"""Cuts an Estimator PUB into requests, each of which one model can answer.

The estimator calls `requests_of`. All observables that a PUB pairs with one set of parameter values
are read from the same draws, and no pair is computed that the PUB's broadcasting does not ask for.
"""

from collections.abc import Iterator
from typing import NamedTuple, TypeAlias

import numpy as np
from qiskit.primitives.containers.estimator_pub import EstimatorPub
from qiskit.quantum_info import SparseObservable, SparsePauliOp

from .._arrays import Floats, Ints
from .inputs import real_array
from .readout import hermitian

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
