"""One-hot labels, and the names that a data frame gives their columns.

`labels` uses it. The names stay with the array, so that classes fitted on one frame can be matched
with the columns of another. Users must only ever get plain arrays.
"""

from typing import Any, Self

import numpy as np
from numpy.typing import NDArray


class NamedOneHot(np.ndarray[Any, Any]):
    """One-hot rows that keep the names of their columns when copied, but not when indexed."""

    columns: tuple[Any, ...] = ()

    def __new__(cls, rows: NDArray[Any], columns: tuple[Any, ...]) -> Self:
        named = np.asarray(rows).view(cls)
        named.columns = columns
        return named

    def __array_finalize__(self, source: Any) -> None:
        self.columns = getattr(source, "columns", ())

    def __getitem__(self, index: Any) -> Any:
        return np.asarray(self)[index]

    def __reduce__(self) -> tuple[Any, ...]:
        return NamedOneHot, (np.asarray(self), self.columns)


def is_one_hot(labels: NDArray[Any]) -> bool:
    if labels.ndim != 2 or labels.dtype.kind not in "biuf":
        return False
    return bool(np.isin(labels, (0, 1)).all() and (labels.sum(axis=1) == 1).all())


def columns_of(table: Any) -> tuple[Any, ...]:
    """The names of the columns; none if they repeat, or are just pandas' default numbering."""
    columns = getattr(table, "columns", ())
    numbered = getattr(columns, "start", None) == 0 and getattr(columns, "step", None) == 1
    names = tuple(name.item() if isinstance(name, np.number) else name for name in columns)
    return () if numbered or len(set(names)) < len(names) else names


def with_columns(rows: NDArray[Any], columns: tuple[Any, ...]) -> NDArray[Any]:
    return NamedOneHot(rows, columns) if columns else rows


def hot_columns(rows: NDArray[Any]) -> NDArray[np.int64]:
    """The position of the 1 in each row."""
    return np.asarray(np.asarray(rows).argmax(axis=1), dtype=np.int64)
