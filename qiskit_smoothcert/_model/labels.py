"""Labels in the user's own terms, and the class indices that stand for them.

Fitting, the metrics and the files all read labels here. `classes` is an array whose entry k is the
label of class k; for one-hot labels it is a matrix. A label must never be credited to a class that
it only resembles, or whose column it merely stands in.

One-hot labels keep the names that a data frame gave their columns, so that classes fitted on one
frame can be matched with the columns of another. Users must only ever get plain arrays.
"""

import unicodedata
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from numbers import Real
from typing import Any, Self, TypeAlias

import numpy as np
from numpy.strings import decode
from numpy.typing import NDArray

from .._notes import warn
from .._numbers import Ints
from .head import Head, Voter
from .label_json import UnknownMember, label_from_json, label_to_json
from .readout import ObservableReadout

Labels: TypeAlias = NDArray[Any]


class NamedOneHot(np.ndarray[Any, Any]):
    """One-hot rows that keep the names of their columns when copied, but not when indexed."""

    columns: tuple[Any, ...] = ()

    def __new__(cls, rows: NDArray[Any], columns: tuple[Any, ...]) -> Self:
        named = np.asarray(rows).view(cls)
        named.columns = columns
        return named

    def __array_finalize__(self, source: object) -> None:
        self.columns = getattr(source, "columns", ())

    def __getitem__(self, index: Any) -> Any:
        return np.asarray(self)[index]

    def __reduce__(self) -> tuple[Any, ...]:
        return NamedOneHot, (np.asarray(self), self.columns)


def is_one_hot(labels: Labels) -> bool:
    if labels.ndim != 2 or labels.dtype.kind not in "biuf":
        return False
    return bool(np.isin(labels, (0, 1)).all() and (labels.sum(axis=1) == 1).all())


def columns_of(table: object) -> tuple[Any, ...]:
    """The names of the columns; none if they repeat, or are just pandas' default numbering."""
    columns = getattr(table, "columns", ())
    numbered = getattr(columns, "start", None) == 0 and getattr(columns, "step", None) == 1
    names = tuple(name.item() if isinstance(name, np.number) else name for name in columns)
    return () if numbered or len(set(names)) < len(names) else names


def with_columns(rows: Labels, columns: tuple[Any, ...]) -> Labels:
    return NamedOneHot(rows, columns) if columns else rows


def hot_columns(rows: Labels) -> Ints:
    """The position of the 1 in each row."""
    return np.asarray(np.asarray(rows).argmax(axis=1), dtype=np.int64)


def read_labels(y: Any, name: str = "y") -> Labels:
    """One label for each input, or one one-hot row."""
    if isinstance(y, Iterator):
        y = list(y)
    try:
        labels = np.array(y.toarray() if hasattr(y, "toarray") else y, ndmin=1)
    except ValueError:
        raise ValueError(f"{name} is ragged; pass one label for each input") from None
    if labels.dtype.kind == "U" and not isinstance(y, np.ndarray):
        labels = np.array(y, dtype=object, ndmin=1)  # NumPy would turn NaN into the text "nan".
    for position, label in enumerate(labels.flat):
        if _is_missing(label):
            raise ValueError(f"{name} lacks a label at position {position}; remove that input")
    if labels.dtype == object and _are_all_text_or_all_numbers(labels):
        labels = np.array(labels.tolist())
    if labels.ndim == 2 and labels.shape[1] == 1:
        labels = labels[:, 0]
    if labels.ndim > 1 and not is_one_hot(labels):
        raise ValueError(
            f"{name} has shape {labels.shape} and is not one-hot; pass one label for each input, "
            f"such as np.argmax({name}, axis=1) for rows of probabilities"
        )
    return with_columns(labels, columns_of(y)) if labels.ndim == 2 else labels


def _is_missing(label: object) -> bool:
    # pandas' missing value equals nothing, and is neither true nor false.
    same = label == label
    return label is None or not isinstance(same, bool | np.bool_) or not same


def _are_all_text_or_all_numbers(labels: Labels) -> bool:
    kinds = {type(label) for label in labels.flat}
    if kinds <= {str, np.str_}:
        return True
    return all(issubclass(kind, int | float | np.number | np.bool_) for kind in kinds)


def given_classes(classes: Any, readout: Voter) -> Labels:
    """Check classes whose order the user chose."""
    if isinstance(classes, set | frozenset):
        raise TypeError("classes must be in the order of the class indices, but a set has no order")
    listed = read_labels(classes, "classes")
    if len({repr(label) for label in listed.tolist()}) != len(listed):
        raise ValueError(f"classes has a label twice: {listed.tolist()}; list each once")
    return _check_class_count(listed, readout)


def infer_classes(labels: Labels, readout: Voter, known: Labels | None = None) -> Labels:
    """The classes that training labels imply; `known` ones stay if they hold every label."""
    count = readout.num_classes
    if labels.ndim == 2:
        rows = np.eye(labels.shape[1], dtype=labels.dtype)
        order = None if known is None else _class_of_each_column(labels, known)
        if order is not None and len(order) == count:
            rows = rows[np.argsort(order)]
        return _check_class_count(with_columns(rows, columns_of(labels)), readout)
    if known is not None and known.ndim == 1 and set(labels.tolist()) <= set(known.tolist()):
        numeric = {known.dtype.kind, labels.dtype.kind} <= set("biuf")
        retyped = known.astype(labels.dtype) if numeric else known
        return retyped if (retyped == known).all() else known
    if labels.dtype.kind in "iuf" and np.isin(labels, np.arange(count)).all():
        fits = labels.dtype.kind == "f" or count - 1 <= np.iinfo(labels.dtype).max
        return np.arange(count, dtype=labels.dtype if fits else np.int64)
    if labels.dtype == bool and count == 2:
        return np.array([False, True])
    _check_distinct(labels, count)
    try:
        return _check_class_count(np.unique(labels), readout)
    except TypeError:
        raise TypeError("the labels cannot be sorted; give their order with classes=") from None


def _check_distinct(labels: Labels, count: int) -> None:
    """Refuse labels that are measurements, or that spell one class in two ways."""
    alike: dict[Any, list[Any]] = {}
    for label in dict.fromkeys(labels.tolist()):
        alike.setdefault(_loose_key(label), []).append(label)
    if len(alike) > count:
        _refuse_continuous(labels, count)
    groups = [group for group in alike.values() if len(group) > 1]
    if not groups:
        return
    # Labels that look different, such as "a" and "A", may well be two classes.
    slips = [group for group in groups if len(set(map(_printed_form, group))) < len(group)]
    first, second, *_ = (slips or groups)[0]
    found = sum(map(len, alike.values()))
    message = (
        f"y has {found} labels for {count} classes, and {first!a} and {second!a} are nearly equal; "
        "write them alike if they are one class, or else list all classes with classes="
    )
    if slips or found != count:
        raise ValueError(message)
    warn(message)


def _refuse_continuous(labels: Labels, count: int) -> None:
    if labels.dtype.kind != "f" or (np.round(labels) == labels).all():
        return
    raise ValueError(
        f"y is continuous, with {len(np.unique(labels))} values such as "
        f"{labels[np.round(labels) != labels][0]:g}, but a classifier needs one of {count} "
        "classes for each input; cut it at thresholds, as in np.digitize(y, np.quantile(y, "
        f"np.arange(1, {count}) / {count}))"
    )


def _printed_form(label: object) -> str:
    """The label as a printed table shows it."""
    text = label.decode("latin1") if isinstance(label, bytes) else str(label)
    visible = (c for c in unicodedata.normalize("NFC", text) if unicodedata.category(c) != "Cf")
    return " ".join("".join(visible).split())


def _loose_key(label: Any) -> Any:
    """Equal for labels that differ only in spaces, case, Unicode form, type or rounding."""
    if isinstance(label, str | bytes):
        label = unicodedata.normalize("NFKC", _printed_form(label)).casefold()
        try:
            label = int(label) if label.isdecimal() else float(label)
        except ValueError:
            return {"false": 0, "true": 1}.get(label, label)
    if isinstance(label, Real) and label % 1:
        return float(f"{float(label):.6g}")
    return label


def _check_class_count(classes: Labels, readout: Voter) -> Labels:
    """Return `classes` if there is one for each class of the readout."""
    count = readout.num_classes
    found = len(classes)
    if found == count:
        return classes
    names = _class_names(classes)
    problem = f"there are {found} labels, {names[:8]}, but the readout has {count} classes"
    if isinstance(readout, Head):
        remedy = "pass a head that returns one column for each label"
    elif isinstance(readout, ObservableReadout):
        remedy = "pass one observable for each label"
    else:
        remedy = f"pass an interpret with one class for each label, such as lambda b: b % {found}"
        if found > 2 ** len(readout.clbits):
            remedy = f"measure at least {(found - 1).bit_length()} qubits and {remedy}"
    if found > count:
        raise ValueError(
            f"{problem}: no outcome maps to class {count} (label {names[count]!r}); {remedy}"
        )
    either = f"{remedy}, or " if found > 1 else ""
    raise ValueError(f"{problem}; {either}name all the classes in order with classes=")


def _class_names(classes: Labels) -> list[Any]:
    """Each class's label; for one-hot classes, the name or else the position of its column."""
    if classes.ndim == 1:
        return list(classes.tolist())
    columns = columns_of(classes) or range(classes.shape[1])
    return [columns[position] for position in hot_columns(classes)]


def class_indices(y: Any, classes: Labels, num_inputs: int) -> Ints:
    """The class index of each input's label."""
    labels = read_labels(y)
    if len(labels) != num_inputs:
        raise ValueError(f"y has {len(labels)} labels for {num_inputs} inputs; pass one for each")
    if labels.ndim == 2:
        return _one_hot_indices(labels, classes)
    names = _class_names(classes)
    given = labels.tolist()
    if classes.ndim == 2 and set(given) <= set(range(len(classes))):
        names = hot_columns(classes).tolist()
    index_of = {label: index for index, label in enumerate(names)}
    for label in given:
        if label in index_of:
            continue
        if (near := _find_near_match(label, names)) is not None:
            raise ValueError(
                f"y has the label {label!a}, which is nearly but not exactly the class "
                f"{names[near]!a}; write it as the class is written"
            )
        if len(set(given)) > len(classes):
            _refuse_continuous(labels, len(classes))
        raise ValueError(
            f"y has the label {label!r}, which is not among the classes {names[:8]}; use "
            "the labels that the classifier was given, or name them with classes="
        )
    return np.array([index_of[label] for label in given], dtype=np.int64)


def _find_near_match(label: object, names: Sequence[object]) -> int | None:
    """The index of the first name that is nearly or exactly the label."""
    for index, name in enumerate(names):
        if _loose_key(name) == _loose_key(label):
            return index
    return None


def _one_hot_indices(labels: Labels, classes: Labels) -> Ints:
    if (named := _class_of_each_column(labels, classes)) is not None:
        return named[hot_columns(labels)]
    if labels.shape[1] != len(classes):
        raise ValueError(
            f"y is one-hot with {labels.shape[1]} columns but there are {len(classes)} "
            "classes; pass one column for each class"
        )
    by_position = np.argsort(hot_columns(classes)) if classes.ndim == 2 else np.arange(len(classes))
    names = _class_names(classes)
    # Numbers are left out, since columns may count from 0 where the classes count from 1.
    texts = [name if isinstance(_loose_key(name), str) else None for name in names]
    for column, index in zip(columns_of(labels), by_position, strict=False):
        near = _find_near_match(column, texts)
        if near is not None and _loose_key(column) != _loose_key(names[index]):
            raise ValueError(
                f"y's column {column!a} names the class {names[near]!a} but stands in the place of "
                f"{names[index]!a}; name the columns exactly as the classes {names[:8]}, or pass "
                "y.to_numpy() to go by position"
            )
    return np.asarray(by_position[hot_columns(labels)])


def _class_of_each_column(labels: Labels, classes: Labels) -> Ints | None:
    """None unless each column names a class, perhaps after a prefix as ``get_dummies`` adds."""
    columns = columns_of(labels)
    if not columns or (classes.ndim == 2 and not columns_of(classes)):
        return None
    names = _class_names(classes)
    if set(columns) <= set(names):
        return np.array([names.index(column) for column in columns])
    index_of = {str(name): index for index, name in enumerate(names)}
    first = str(columns[0])
    prefixes = [first[: end + 1] for end, character in enumerate(first) if character == "_"]
    for prefix in ("", *prefixes):
        found = [index_of.get(str(column).removeprefix(prefix)) for column in columns]
        if None not in found and len(set(found)) == len(found):
            return np.array(found)
    return None


def check_reachable(indices: Ints, classes: Labels, readout: Voter) -> None:
    """Refuse to train for a class that the circuit can never give."""
    if isinstance(readout, Head):
        return
    wanted = [index for index in readout.unreachable if index in indices]
    if wanted:
        label = _class_names(classes)[wanted[0]]
        raise ValueError(
            f"{readout.why_unreachable} class {wanted[0]} (label {label!r}); "
            f"{readout.remedy_for_unreachable}"
        )


def classes_to_json(classes: Labels) -> dict[str, Any]:
    """Classes as plain JSON. Labels that would not come back equal are refused."""
    if classes.dtype.kind in "SMm":
        plain = classes.astype(np.int64) if classes.dtype.kind != "S" else decode(classes, "latin1")
        return {"dtype": classes.dtype.str, "labels": plain.tolist()}
    if classes.ndim == 2:
        columns = list(map(label_to_json, columns_of(classes)))
        return {"dtype": classes.dtype.str, "labels": classes.tolist(), "columns": columns}
    dtype = "U" if classes.dtype.kind in "UT" else classes.dtype.str
    return {"dtype": dtype, "labels": list(map(label_to_json, classes.tolist()))}


def can_be_saved(classes: Labels) -> bool:
    try:
        classes_to_json(classes)
    except ValueError:
        return False
    return True


def classes_from_json(saved: dict[str, Any]) -> Labels:
    """The inverse of `classes_to_json`. See `require_restored` before a user gets the result."""
    with _entry("dtype", saved):
        dtype = np.dtype(saved["dtype"])
    with _entry("columns", saved):
        columns = tuple(map(label_from_json, saved.get("columns", ())))
    with _entry("labels", saved):
        return with_columns(_labels_from_json(saved["labels"], dtype), columns)


def _labels_from_json(saved: list[Any], dtype: np.dtype[Any]) -> Labels:
    if dtype.kind == "O":
        return np.fromiter(map(label_from_json, saved), dtype=object)
    if dtype.kind in "US":
        if not all(isinstance(label, str) for label in saved):
            raise TypeError("they must be text")
        return np.array(saved if dtype.kind == "U" else [text.encode("latin1") for text in saved])
    labels = np.array(saved, dtype=dtype)
    numbers = labels.astype(np.int64) if dtype.kind in "Mm" else labels
    if numbers.tolist() != saved or (labels.ndim > 1 and not is_one_hot(labels)):
        raise TypeError(f"they must be of the dtype {dtype}")
    return labels


@contextmanager
def _entry(name: str, saved: dict[str, Any]) -> Iterator[None]:
    try:
        yield
    except (TypeError, ValueError, ArithmeticError, SyntaxError) as error:
        raise ValueError(f"its entry 'classes.{name}' is {saved[name]!r:.60} ({error})") from None


def require_restored(classes: Labels | None, path: object) -> None:
    """Refuse to give a user the name of an enumeration's member in place of the member."""
    if classes is None:
        return
    for label in _class_names(classes):
        if isinstance(label, UnknownMember):
            raise ValueError(
                f"{path} has the label {label}, whose Enum this program has not defined; import "
                "or define it before you load the file"
            )
