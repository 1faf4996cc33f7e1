"""The two ways to tell the user something: a `Note` that a result keeps, and a warning."""

import sys
import warnings
from collections.abc import Iterable
from contextvars import ContextVar
from typing import Any, NamedTuple

_PACKAGE = __name__.partition(".")[0]


class SmoothCertWarning(UserWarning):
    """The category of all this package's warnings, for use with ``warnings.filterwarnings``."""


class Note(NamedTuple):
    """A fact that qualifies a result. Code goes by its `code`, and never by its wording."""

    code: str
    text: str
    """One or more full sentences."""
    remedy: str = ""
    """A clause that a warning adds to the text. Results and files leave it out."""


class CallSite(NamedTuple):
    """The user's line that called into the package."""

    filename: str
    line: int
    module_globals: dict[str, Any]


job_call_site: ContextVar[CallSite | None] = ContextVar("job_call_site", default=None)
"""The line that started the current job, whose own thread has no line of the user's."""


def call_site() -> CallSite:
    if (of_job := job_call_site.get()) is not None:
        return of_job
    frame = sys._getframe()
    while frame.f_back and frame.f_globals.get("__name__", "").partition(".")[0] == _PACKAGE:
        frame = frame.f_back
    return CallSite(frame.f_code.co_filename, frame.f_lineno, frame.f_globals)


def warn(message: str, site: CallSite | None = None) -> None:
    """Warn at the user's line, however deep in the package this is called."""
    filename, line, module_globals = site or call_site()
    registry = module_globals.setdefault("__warningregistry__", {})
    module = module_globals.get("__name__", "<string>")
    warnings.warn_explicit(message, SmoothCertWarning, filename, line, module, registry)


def announce(notes: Iterable[Note]) -> tuple[Note, ...]:
    """Warn once of each distinct note, and return them for a result to keep."""
    distinct = tuple(dict.fromkeys(notes))
    for _, text, remedy in distinct:
        warn(f"{text[0].lower()}{text[1:-1]}; {remedy}" if remedy else text)
    return distinct


def has_note(notes: Iterable[Note], wanted: Note) -> bool:
    return any(note.code == wanted.code for note in notes)
