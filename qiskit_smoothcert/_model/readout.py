"""How a circuit's output becomes one score for each class: by outcomes, or by observables.

`build_model` makes the readout, and every engine applies it. An ``interpret`` function is tabulated
once where possible, so that the user's code is not called while draws run. Either kind of readout
can name the classes that it is known never to give.
"""

import hashlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from numbers import Real
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray
from qiskit.quantum_info import Operator, Pauli, PauliList, SparseObservable, SparsePauliOp

from .._notes import Note
from .._numbers import Bools, Floats, Ints, whole_number
from .projectors import (
    Observable,
    ProjectorSum,
    expanded,
    letter_indices,
    of_one_kind,
    split_off_projectors,
)

MAX_CLASSES = 1024  # Every draw has a score for each class.
MAX_TABULATED_BITS = 20  # A table calls `interpret` once for each pattern of the measured bits.
NO_CLASS = -1  # In a table, an outcome that counts for no class.

_TOLERANCE = 1e-10  # As a share of the largest coefficient: what rounding can make of an exact 0.
# Limits on the search for dominated classes. Beyond them, a class counts as reachable.
_MAX_MIXED_CLASSES = 64  # Each class takes a least-squares fit over all the others.
_MAX_DENSE_QUBITS = 10  # An operator that is not diagonal is diagonalized whole.
_MAX_DIAGONAL_QUBITS = 20  # A diagonal one is only listed.
_MAX_OPERATIONS = 2**28  # Terms times basis states, which is the cost of building the matrix.

Interpret: TypeAlias = Callable[[int], Any]


@dataclass(frozen=True, eq=False)
class OutcomeReadout:
    """Classes by measured outcome; a class's score is its probability or its share of the shots.

    A *pattern* packs only the clbits that are measured: its bit i is clbit ``clbits[i]``.
    """

    clbits: tuple[int, ...]
    num_classes: int
    table: Ints | None
    """The class of each pattern, or `NO_CLASS`; None if there are too many patterns to list."""
    interpret: Interpret | None = None
    """Kept only where there is no table."""
    is_chosen: bool = False
    """Whether the table is known to come from the user's `interpret`."""

    why_unreachable = "no outcome maps to"
    remedy_for_unreachable = "pass an interpret that reaches every class, or measure more qubits"

    @property
    def scale(self) -> float:
        """An upper bound on the size of a score."""
        return 1.0

    @property
    def exhaustive(self) -> bool:
        """Whether every outcome is known to belong to a class."""
        return self.table is not None and bool(np.all(self.table != NO_CLASS))

    @property
    def unreachable(self) -> list[int]:
        """The classes that no outcome is known to map to."""
        if self.table is None:
            return []
        return sorted(set(range(self.num_classes)) - set(np.unique(self.table).tolist()))

    @property
    def deciding_clbits(self) -> list[int]:
        """The clbits that the class may depend on."""
        if self.table is None:
            return list(self.clbits)
        deciding = []
        for bit, clbit in enumerate(self.clbits):
            halves = self.table.reshape(-1, 2, 1 << bit)
            if (halves[:, 0] != halves[:, 1]).any():
                deciding.append(clbit)
        return deciding

    def classes_of(self, bits: NDArray[Any]) -> Ints:
        """The class, or `NO_CLASS`, of each shot; the last axis of `bits` follows `clbits`."""
        if self.table is not None:
            return self.table[bits.astype(np.int64) @ (1 << np.arange(len(self.clbits)))]
        whole = np.zeros((bits.size // len(self.clbits), self.clbits[-1] + 1), dtype=bool)
        whole[:, self.clbits] = bits.reshape(len(whole), -1)
        packed = np.packbits(whole, axis=1, bitorder="little")
        distinct, position = np.unique(packed, axis=0, return_inverse=True)
        outcomes = [int.from_bytes(row.tobytes(), "little") for row in distinct]
        classes = _apply_interpret(self.interpret, outcomes, self.num_classes)
        return classes[position.ravel()].reshape(bits.shape[:-1])


@dataclass(frozen=True, eq=False)
class ObservableReadout:
    """Classes by expectation value; a single observable O stands here as the pair (-O, O)."""

    operators: tuple[Observable, ...]
    """One for each class, as wide as the circuit, simplified and with real coefficients."""
    as_values: bool = False
    """Whether the expectations themselves are wanted, and no class is chosen by them."""

    why_unreachable = "no state is classified as"
    remedy_for_unreachable = (
        "the largest expectation wins, and a single observable decides by its sign, so subtract "
        "a threshold from the one that always wins, as in "
        'O - 0.5 * SparsePauliOp("I" * O.num_qubits) for a projector O'
    )

    @property
    def num_classes(self) -> int:
        return len(self.operators)

    @property
    def scale(self) -> float:
        return float(self.scales.max())

    @cached_property
    def scales(self) -> Floats:
        """An upper bound on the size of each expectation."""
        return np.array([np.abs(operator.coeffs).sum() for operator in self.operators])

    @cached_property
    def coefficients(self) -> tuple[Floats, Floats]:
        """Each class's multiple of the identity, and its other terms, shape (terms, classes)."""
        _, table = self.terms
        return table[0], table[1:]

    @property
    def exhaustive(self) -> bool:
        return True

    @cached_property
    def unreachable(self) -> list[int]:
        """The classes that are known to win in no state, unless by a tie."""
        return [] if self.has_projectors else find_dominated(self.operators)

    @cached_property
    def terms(self) -> tuple[NDArray[np.uint8], Floats]:
        """The `letter_indices` of all distinct terms, and their coefficients in each class."""
        letters, table = _tabulate_coefficients(self.operators)
        return letters, table.T

    @property
    def has_projectors(self) -> bool:
        return any(isinstance(operator, ProjectorSum) for operator in self.operators)

    @property
    def in_pauli_strings(self) -> "ObservableReadout":
        return replace(self, operators=tuple(map(expanded, self.operators)))


Readout: TypeAlias = OutcomeReadout | ObservableReadout


def outcome_readout(
    clbits: tuple[int, ...], interpret: Interpret | None, num_classes: int | None
) -> OutcomeReadout:
    """Tabulate `interpret` where that is possible, and infer the number of classes."""
    if interpret is not None and not callable(interpret):
        raise TypeError(
            f"interpret must be a function from outcome to class, got {interpret!r}; "
            "for example interpret=lambda outcome: outcome % 2"
        )
    largest_outcome = sum(1 << clbit for clbit in clbits)
    if num_classes is not None:
        num_classes = whole_number("num_classes", num_classes, least=2, most=MAX_CLASSES)
    elif interpret is None and largest_outcome >= MAX_CLASSES:
        raise ValueError(
            f"outcomes of {clbits[-1] + 1} bits make more than the limit of {MAX_CLASSES} "
            "classes; pass interpret= to map them to fewer, or measure fewer qubits"
        )
    if interpret is None and num_classes and largest_outcome >= num_classes:
        raise ValueError(
            f"num_classes is {num_classes} but the outcomes go up to {largest_outcome}, and "
            "without interpret the larger ones belong to no class; to use them, pass "
            f"interpret=lambda b: b % {num_classes}, or to discard them, "
            f"interpret=lambda b: b if b < {num_classes} else None"
        )
    if len(clbits) > MAX_TABULATED_BITS:
        if num_classes is None:
            raise ValueError(
                f"the classes cannot be counted for {len(clbits)} measured bits (the limit is "
                f"{MAX_TABULATED_BITS}); pass num_classes="
            )
        _apply_interpret(interpret, [0, largest_outcome], num_classes)
        return OutcomeReadout(clbits, num_classes, None, interpret)
    outcomes = [0]
    for clbit in clbits:
        outcomes += [outcome | 1 << clbit for outcome in outcomes]
    table = _apply_interpret(interpret, outcomes, num_classes)
    if len(np.setdiff1d(table, [NO_CLASS])) < 2:
        raise ValueError(
            "interpret gives fewer than two classes for the circuit's outcomes, so there is "
            "nothing to decide; check it and the measurements"
        )
    return OutcomeReadout(
        clbits, num_classes or int(table.max()) + 1, table, is_chosen=interpret is not None
    )


def _apply_interpret(
    interpret: Interpret | None, outcomes: Sequence[int], limit: int | None
) -> Ints:
    """The class, or `NO_CLASS`, of each outcome."""
    bound = limit or MAX_CLASSES
    if interpret is None:
        return np.array(outcomes, dtype=np.int64)
    classes = []
    for outcome in outcomes:
        try:
            found = interpret(outcome)
        except Exception as error:
            error.add_note(f"interpret was called with the outcome {outcome}, an integer")
            raise
        whole = type(found) is int or (isinstance(found, Real | np.bool_) and found % 1 == 0)
        if found is not None and not (whole and 0 <= found < bound):
            raise ValueError(
                f"interpret({outcome}) is {found!r} but a class index must be an integer in "
                f"[0, {bound}); return such an index, or None for an outcome of no class"
            )
        classes.append(NO_CLASS if found is None else int(found))
    return np.array(classes, dtype=np.int64)


def observable_readout(
    observables: Any,
    num_classes: int | None,
    num_qubits: int,
    final_qubits: Sequence[int],
    *,
    for_head: bool = False,
) -> tuple[ObservableReadout, list[Note]]:
    """Read observables on all the circuit's qubits or, if narrower, on its original ones.

    Those `for_head` are not compared with each other, so a single one stays single.
    """
    single = (str, dict, Pauli, SparsePauliOp, SparseObservable, Operator)
    if isinstance(observables, single) or not isinstance(observables, Iterable):
        observables = [observables]
    operators = list(of_one_kind([hermitian(given) for given in observables]))
    notes = []
    if _may_lack_layout([o for o in operators if o.num_qubits == num_qubits], final_qubits):
        notes.append(
            Note(
                "observable-layout",
                "The observables act on the transpiled circuit's own qubits, and its original "
                f"qubits end on {list(final_qubits)}.",
                "if they were written for the original qubits, pass "
                "observable.apply_layout(circuit.layout), and if that is done, nothing is wrong",
            )
        )
    for index, operator in enumerate(operators):
        if operator.num_qubits not in (num_qubits, len(final_qubits)):
            raise ValueError(
                f"observable {index} acts on {operator.num_qubits} qubits but the circuit has "
                f"{len(final_qubits)}; pad it with identities"
            )
        if operator.num_qubits != num_qubits:
            operators[index] = operator.apply_layout(list(final_qubits), num_qubits)
    if len(operators) == 1 and not for_head:
        operators.insert(0, -operators[0])
    whole_number("the number of observables", len(operators), most=MAX_CLASSES)
    if num_classes is not None and num_classes != len(operators):
        raise ValueError(
            f"num_classes is {num_classes} but the observables give {len(operators)} classes; "
            "leave num_classes out"
        )
    readout = ObservableReadout(tuple(operators))
    if not for_head and readout.unreachable:
        classes = " or ".join(map(str, readout.unreachable))
        note = f"In no state does class {classes} have a larger expectation than all others."
        notes.append(Note("unreachable-class", note, readout.remedy_for_unreachable))
    return readout, notes


def _may_lack_layout(operators: list[Observable], final_qubits: Sequence[int]) -> bool:
    """Whether observables as wide as a transpiled circuit may be meant for its original qubits."""
    if not operators or list(final_qubits) == list(range(len(final_qubits))):
        return False
    if len(final_qubits) == operators[0].num_qubits:
        changes = (operator.apply_layout(list(final_qubits)) - operator for operator in operators)
        return any(change.simplify(0, 0).coeffs.any() for change in changes)
    # With the layout applied, they would not read a spare qubit in place of an original one.
    acted_on = np.vstack([o.paulis.x | o.paulis.z for o in operators]).sum(axis=0) > 0
    reads_a_spare = np.delete(acted_on, final_qubits).any()
    reads_all_original = acted_on[list(final_qubits)].all()
    return bool(reads_a_spare and not reads_all_original)


def hermitian(given: object) -> Observable:
    """An observable in any accepted form, simplified and with real coefficients."""
    if isinstance(given, ProjectorSum):
        return given
    projectors: list[tuple[str, complex]] = []
    try:
        if isinstance(given, SparseObservable):
            given, projectors = split_off_projectors(given)
        elif isinstance(given, Operator):
            given = SparsePauliOp.from_operator(given, atol=1e-14, rtol=1e-14)
        elif isinstance(given, dict):
            given = SparsePauliOp.from_list(list(given.items()))
        operator = SparsePauliOp(given).simplify(atol=0, rtol=0)
        coefficients = np.array([*operator.coeffs, *(c for _, c in projectors)], dtype=complex)
    except Exception as error:
        raise TypeError(
            "an observable must be a SparsePauliOp, Pauli, label, SparseObservable or Operator "
            f"with numeric coefficients, got {given!r}"
        ) from error
    size = np.abs(coefficients).sum()
    if not np.isfinite(size) or np.abs(coefficients.imag).sum() > 1e-10 * size:
        raise ValueError(f"an observable needs real, finite coefficients, got {coefficients}")
    if projectors:
        return ProjectorSum.of([*operator.to_list(), *projectors])
    return SparsePauliOp(operator.paulis, coefficients.real)


def describe_readout(readout: Readout) -> Iterator[object]:
    """The parts that define a readout; one too wide to tabulate is known only by its probes."""
    if isinstance(readout, ObservableReadout):
        # Shots measure a projector otherwise than its Pauli strings, so it is not known by them.
        for operator in readout.operators:
            yield sorted((label, float(c.real) + 0.0) for label, c in operator.to_list())
        return
    yield readout.clbits, readout.num_classes
    if readout.table is not None:
        yield readout.table.astype("<i8")
        return
    yield readout.classes_of(_probe_patterns(len(readout.clbits))).astype("<i8")


def _probe_patterns(width: int) -> Bools:
    """Random patterns of every density, small integers, single bits, and their complements."""
    stream = np.frombuffer(hashlib.shake_256(b"probes").digest(256 * width), np.uint8)
    random = stream.reshape(256, width) < np.arange(256)[:, None]
    small = np.arange(256)[:, None] >> np.minimum(np.arange(width), 8) & 1
    patterns = np.concatenate([random, small == 1, np.eye(width, dtype=bool)])
    return np.concatenate([patterns, ~patterns])


def find_dominated(operators: Sequence[SparsePauliOp]) -> list[int]:
    """The operators whose expectation is known to be above all the others' in no state.

    One is dominated if a rival, or a mixture of rivals, is at least as large in every state.
    """
    from scipy.optimize import nnls  # Importing it takes a tenth of a second.

    strings, table = _tabulate_coefficients(operators)
    table /= np.abs(table).max() or 1
    traces = table[:, 0]
    rest = table[:, 1:]
    overlaps = rest @ rest.T
    found = []
    for index, own in enumerate(table):
        others = np.arange(len(table)) != index
        # Then it wins in the maximally mixed state, tilted a little toward its own terms.
        ahead = overlaps[index, index] - overlaps[index, others] > _TOLERANCE
        if ahead.all() and traces[index] > traces.max() - _TOLERANCE:
            continue
        rivals = list(table[others & (traces > traces[index] - _TOLERANCE)])
        if 2 < len(table) <= _MAX_MIXED_CLASSES:
            # The mixture that is nearest in all terms but the identity; its weights add up to 1.
            shares, _ = nnls(np.vstack([rest[others].T, np.ones(len(table) - 1)]), [*own[1:], 1])
            if shares.any():
                rivals.append(shares @ table[others] / shares.sum())
        if any(_is_positive(strings, rival - own) for rival in rivals):
            found.append(index)
    return found


def _tabulate_coefficients(operators: Sequence[Observable]) -> tuple[NDArray[np.uint8], Floats]:
    """The `letter_indices` of all terms, the identity first, and a row for each operator."""
    bits = [letter_indices(operator) for operator in operators]
    stacked = np.ascontiguousarray(np.vstack([np.zeros_like(bits[0][:1]), *bits]))
    _, first, columns = np.unique(stacked.view(f"V{stacked.shape[1]}"), True, True)
    strings = stacked[first]
    table = np.zeros((len(operators), len(strings)))
    rows = np.repeat(np.arange(len(operators)), [len(own) for own in bits])
    table[rows, columns.ravel()[1:]] = np.concatenate([o.coeffs.real for o in operators])
    return strings, table


def _is_positive(strings: NDArray[np.uint8], coefficients: Floats) -> bool:
    """Whether a sum of Pauli strings is known to have no negative eigenvalue."""
    sizes = np.abs(coefficients[1:])
    slack = coefficients[0] + _TOLERANCE
    if slack >= sizes.sum():
        return True
    if slack < sizes.max(initial=0):
        return False
    letters = strings[coefficients != 0]
    z, x = letters > 1, (letters == 1) | (letters == 2)
    support = (z | x).any(axis=0)
    width = int(support.sum())
    max_width = _MAX_DENSE_QUBITS if x.any() else _MAX_DIAGONAL_QUBITS
    if width > max_width or len(z) << width > _MAX_OPERATIONS:
        return False
    paulis = PauliList.from_symplectic(z[:, support], x[:, support])
    matrix = SparsePauliOp(paulis, coefficients[coefficients != 0]).to_matrix(sparse=True)
    values = np.linalg.eigvalsh(matrix.toarray()) if x.any() else matrix.diagonal().real
    return bool(values.min() > -_TOLERANCE * values.max())
