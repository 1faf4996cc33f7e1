"""Observables with a projector on many qubits, which as Pauli strings would have too many terms."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray
from qiskit.quantum_info import PauliList, SparseObservable, SparsePauliOp

from .._numbers import Floats

LETTERS = "IXYZ+r0-l1"
"""After the Pauli operators come the projectors on their eigenvalue 1, and then those on -1."""
AS_BASES = str.maketrans(LETTERS, "IXYZXYZXYZ")

_MAX_EXPANDED = 8  # A term with up to so many projectors is written as Pauli strings.


@dataclass(frozen=True, eq=False)
class ProjectorSum:
    """Stands in for a ``SparsePauliOp``. Each term is a Pauli string, or has many projectors."""

    terms: dict[str, float]

    @classmethod
    def of(cls, terms: Iterable[tuple[str, complex]]) -> "ProjectorSum":
        """The sum of at least one term, each of which has a real coefficient."""
        sums: dict[str, float] = defaultdict(float)
        for label, coefficient in terms:
            sums[label] += float(coefficient.real)
        return cls({k: c for k, c in sums.items() if c} or {"I" * len(label): 0.0})

    @property
    def num_qubits(self) -> int:
        return len(next(iter(self.terms)))

    @cached_property
    def paulis(self) -> PauliList:
        """The basis in which each term is read."""
        return PauliList([label.translate(AS_BASES) for label in self.terms])

    @property
    def coeffs(self) -> Floats:
        return np.array([*self.terms.values()])

    def to_list(self) -> list[tuple[str, float]]:
        return [*self.terms.items()]

    def apply_layout(self, layout: Sequence[int], num_qubits: int | None = None) -> "ProjectorSum":
        moved = SparseObservable.from_list(self.to_list()).apply_layout(layout, num_qubits)
        return ProjectorSum.of(_labelled(moved))

    def simplify(self, atol: float, rtol: float) -> "ProjectorSum":
        return self

    def __neg__(self) -> "ProjectorSum":
        return ProjectorSum.of((label, -c) for label, c in self.to_list())

    def __sub__(self, other: "ProjectorSum") -> "ProjectorSum":
        return ProjectorSum.of([*self.to_list(), *(-other).to_list()])


Observable: TypeAlias = SparsePauliOp | ProjectorSum


def count_projectors(label: str) -> int:
    return sum(map(label.count, LETTERS[4:]))


def _labelled(observable: SparseObservable) -> Iterable[tuple[str, complex]]:
    for letters, qubits, coefficient in observable.to_sparse_list():
        label = ["I"] * observable.num_qubits
        for letter, qubit in zip(letters, qubits, strict=True):
            label[-1 - qubit] = letter
        yield "".join(label), coefficient


def split_off_projectors(
    observable: SparseObservable,
) -> tuple[SparsePauliOp, list[tuple[str, complex]]]:
    """The Pauli strings of all terms but those with many projectors, and those terms."""
    terms = list(_labelled(observable))
    wide = [term for term in terms if count_projectors(term[0]) > _MAX_EXPANDED]
    if wide:
        narrow = [term for term in terms if count_projectors(term[0]) <= _MAX_EXPANDED]
        observable = SparseObservable.from_list(narrow, num_qubits=observable.num_qubits)
    return SparsePauliOp.from_sparse_observable(observable), wide


def from_terms(terms: Sequence[tuple[str, Any]], num_qubits: int | None = None) -> Observable:
    """The inverse of an observable's ``to_list``."""
    if any(count_projectors(label) for label, _ in terms):
        return ProjectorSum.of(terms)
    return SparsePauliOp.from_list(terms, num_qubits=num_qubits)


def of_one_kind(operators: Sequence[Observable]) -> tuple[Observable, ...]:
    """The operators in a form in which they can be subtracted from each other."""
    if any(isinstance(operator, ProjectorSum) for operator in operators):
        return tuple(ProjectorSum.of(operator.to_list()) for operator in operators)
    return tuple(operators)


def expanded(operator: Observable) -> SparsePauliOp:
    """As Pauli strings, of which a term has two for each projector."""
    if not isinstance(operator, ProjectorSum):
        return operator
    # Qiskit's own conversion builds each string apart, which takes ten times as long.
    strings = SparseObservable.from_list(operator.to_list()).as_paulis()
    letters = np.zeros((strings.num_terms, strings.num_qubits), np.uint8)
    boundaries = np.asarray(strings.boundaries, np.int64)
    rows = np.repeat(np.arange(len(letters)), boundaries[1:] - boundaries[:-1])
    letters[rows, np.asarray(strings.indices)] = np.asarray(strings.bit_terms)
    z, x = (letters & letter != 0 for letter in (strings.BitTerm.Z, strings.BitTerm.X))
    paulis = PauliList.from_symplectic(z, x)
    return SparsePauliOp(paulis, np.asarray(strings.coeffs)).simplify(atol=0, rtol=0)


def letter_indices(operator: Observable) -> NDArray[np.uint8]:
    """For each term and qubit, its place among the `LETTERS`."""
    if isinstance(operator, ProjectorSum):
        return np.array([[*map(LETTERS.index, label[::-1])] for label in operator.terms], np.uint8)
    return np.array([0, 1, 3, 2], np.uint8).take(
        np.asarray(operator.paulis.x + 2 * operator.paulis.z)
    )
