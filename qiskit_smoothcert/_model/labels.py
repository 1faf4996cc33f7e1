"""Labels in the user's own terms, and the class indices that stand for them.

`classes` is an array whose entry k is the label of class k; for one-hot labels it is a matrix.
"""

import warnings
from collections.abc import Iterator
from typing import Any, TypeAlias

import numpy as np
from numpy.strings import decode
from numpy.typing import NDArray

from .._arrays import Ints
from .readout import Readout

Labels: TypeAlias = NDArray[Any]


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
        # pandas' missing value equals nothing, and is neither true nor false.
        if label is None or not isinstance(same := label == label, bool | np.bool_) or not same:
            raise ValueError(f"{name} lacks a label at position {position}; remove that input")
    kinds = {type(label) for label in labels.flat} if labels.dtype == object else {object}
    if kinds <= {str, np.str_} or all(
        issubclass(kind, int | float | np.number | np.bool_) for kind in kinds
    ):
        labels = np.array(labels.tolist())
    if labels.ndim == 2 and labels.shape[1] == 1:
        labels = labels[:, 0]
    if labels.ndim > 1 and not _is_one_hot(labels):
        raise ValueError(
            f"{name} has shape {labels.shape} and is not one-hot; pass one label for each input"
        )
    return labels


def _is_one_hot(labels: Labels) -> bool:
    if labels.ndim != 2 or labels.dtype.kind not in "biuf":
        return False
    return bool(np.isin(labels, (0, 1)).all() and (labels.sum(axis=1) == 1).all())


def given_classes(classes: Any, readout: Readout) -> Labels:
    """Check classes whose order the user chose."""
    if isinstance(classes, set | frozenset):
        raise TypeError("classes must be in the order of the class indices, but a set has no order")
    listed = read_labels(classes, "classes")
    if len({repr(label) for label in listed.tolist()}) != len(listed):
        raise ValueError(f"classes has a label twice: {listed.tolist()}; list each once")
    return _one_for_each_class(listed, readout)


def infer_classes(labels: Labels, readout: Readout, known: Labels | None = None) -> Labels:
    """The classes that training labels imply; `known` ones stay if they hold every label."""
    count = readout.num_classes
    if labels.ndim == 2:
        return _one_for_each_class(np.eye(labels.shape[1], dtype=labels.dtype), readout)
    if known is not None and known.ndim == 1 and set(labels.tolist()) <= set(known.tolist()):
        numeric = {known.dtype.kind, labels.dtype.kind} <= set("biuf")
        retyped = known.astype(labels.dtype) if numeric else known
        return retyped if (retyped == known).all() else known
    if labels.dtype.kind in "iuf" and np.isin(labels, np.arange(count)).all():
        fits = labels.dtype.kind == "f" or count - 1 <= np.iinfo(labels.dtype).max
        return np.arange(count, dtype=labels.dtype if fits else np.int64)
    if labels.dtype == bool and count == 2:
        return np.array([False, True])
    try:
        return _one_for_each_class(np.unique(labels), readout)
    except TypeError:
        raise TypeError("the labels cannot be sorted; give their order with classes=") from None


def _one_for_each_class(classes: Labels, readout: Readout) -> Labels:
    count, shown = readout.num_classes, classes.tolist()[:8]
    if len(classes) > count:
        raise ValueError(
            f"there are {len(classes)} labels, {shown}, but the readout has {count} classes: no "
            f"outcome maps to class {count} (label {classes.tolist()[count]!r}); pass an "
            f"interpret that reaches every class, such as lambda b: b % {len(classes)}"
        )
    if len(classes) < count:
        raise ValueError(
            f"there are {len(classes)} labels, {shown}, but the readout has {count} classes; "
            "pass an interpret with one class for each label, or name all in order with classes="
        )
    return classes


def class_indices(y: Any, classes: Labels, num_inputs: int) -> Ints:
    """The class index of each input's label."""
    labels = read_labels(y)
    if len(labels) != num_inputs:
        raise ValueError(f"y has {len(labels)} labels for {num_inputs} inputs; pass one for each")
    if labels.ndim == 2:
        if labels.shape[1] != len(classes):
            raise ValueError(
                f"y is one-hot with {labels.shape[1]} columns but there are {len(classes)} "
                "classes; pass one column for each class"
            )
        hot: Ints = labels.argmax(axis=1)
        return np.argsort(classes.argmax(axis=1))[hot] if classes.ndim == 2 else hot
    names = (classes.argmax(axis=1) if classes.ndim == 2 else classes).tolist()
    index_of = {label: index for index, label in enumerate(names)}
    for label in labels.tolist():
        if label not in index_of:
            raise ValueError(
                f"y has the label {label!r}, which is not among the classes {names[:8]}; use "
                "the labels that the classifier was given, or name them with classes="
            )
    return np.array([index_of[label] for label in labels.tolist()], dtype=np.int64)


def check_reachable(indices: Ints, classes: Labels, readout: Readout) -> None:
    """Refuse to train for a class that the circuit can never give."""
    for index in readout.unreachable:
        if index in indices:
            raise ValueError(
                f"no outcome maps to class {index} (label {classes.tolist()[index]!r}); pass an "
                "interpret that reaches every class, or measure more qubits"
            )


def classes_to_json(classes: Labels) -> dict[str, Any]:
    """Classes as plain JSON. Labels that are arbitrary objects can only be kept as their text."""
    if classes.dtype.kind in "SMm":
        plain = classes.astype(np.int64) if classes.dtype.kind != "S" else decode(classes, "latin1")
        return {"dtype": classes.dtype.str, "labels": plain.tolist()}
    labels = classes.tolist()
    if not all(isinstance(label, str | int | float | list) for label in labels):
        warnings.warn(
            f"labels such as {labels[0]!r} are saved as text, since files hold no pickles",
            stacklevel=4,
        )
        return {"dtype": "U", "labels": [str(label) for label in labels]}
    return {"dtype": "U" if classes.dtype.kind in "UT" else classes.dtype.str, "labels": labels}


def classes_from_json(saved: dict[str, Any]) -> Labels:
    """The inverse of `classes_to_json`."""
    dtype = np.dtype(saved["dtype"])
    if dtype.kind == "S":
        return np.array([label.encode("latin1") for label in saved["labels"]])
    return np.array(saved["labels"], dtype=str if dtype.kind == "U" else dtype)
