"""One label as JSON, and back. Reading runs no code and imports no module that a file names.

Text and numbers stand for themselves. Any other label is an object with one key, its type.
"""

from collections.abc import Callable, Iterator
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from enum import Enum
from fractions import Fraction
from typing import Any
from uuid import UUID

import numpy as np

_MICROSECOND = timedelta(microseconds=1)
_TYPES: dict[type, tuple[Callable[[Any], Any], Callable[[Any], Any]]] = {
    Decimal: (str, Decimal),
    Fraction: (lambda label: list(label.as_integer_ratio()), lambda pair: Fraction(*pair)),
    UUID: (str, lambda text: UUID(str(text))),
    datetime: (datetime.isoformat, datetime.fromisoformat),  # Before date, of which it is a kind.
    date: (date.isoformat, date.fromisoformat),
    time: (time.isoformat, time.fromisoformat),
    timedelta: (lambda label: label // _MICROSECOND, lambda count: count * _MICROSECOND),
    bytes: (bytes.hex, bytes.fromhex),
    tuple: (lambda items: [*map(_encoded, items)], lambda items: (*map(label_from_json, items),)),
}
"""How to write each type, and how to read it."""


class UnknownMember(str):
    """Stands for a member of an Enum that is not defined here. That will do to verify a file."""

    __slots__ = ()


def label_to_json(label: Any) -> Any:
    saved = _encoded(label)
    restored = label_from_json(saved)
    # An Enum that a notebook has defined again has other members, of the same names.
    if restored != label and not (isinstance(label, Enum) and isinstance(restored, Enum)):
        raise _refusal(label)
    return saved


def _encoded(label: Any) -> Any:
    if isinstance(label, Enum):
        return {"Enum": [type(label).__module__, type(label).__qualname__, label.name]}
    if isinstance(label, np.generic):
        label = label.item()
    if isinstance(label, str | int | float):
        return label
    for kind, (write, _) in _TYPES.items():
        if isinstance(label, kind):
            return {kind.__name__: write(label)}
    raise _refusal(label)


def _refusal(label: object) -> ValueError:
    return ValueError(
        f"the label {label!r:.60} could not be restored from a file, which holds no pickles; use "
        "text, numbers, dates or an Enum, as in clf.classes = [str(c) for c in clf.classes]"
    )


def label_from_json(saved: Any) -> Any:
    match saved:
        case str() | int() | float():
            return saved
        case {"Enum": [str(module), str(enumeration), str(name)]}:
            return _member(module, enumeration, name)
        case dict():
            for kind, (_, read) in _TYPES.items():
                if saved.keys() == {kind.__name__}:
                    return read(saved[kind.__name__])
    raise ValueError(f"{saved!r:.40} is not a label")


def _member(module: str, enumeration: str, name: str) -> Any:
    """A script's Enum may have moved to a module, and a notebook may have defined it again."""
    for kind in reversed(list(_subclasses(Enum))):
        same_place = module == kind.__module__ or "__main__" in (module, kind.__module__)
        if same_place and kind.__qualname__ == enumeration and name in kind.__members__:
            return kind[name]
    return UnknownMember(f"{enumeration.rpartition('.')[2]}.{name}")


def _subclasses(base: type[Enum]) -> Iterator[type[Enum]]:
    """Those of one base come in the order in which they were defined."""
    for kind in base.__subclasses__():
        yield kind
        yield from _subclasses(kind)
