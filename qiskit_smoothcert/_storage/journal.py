"""An append-only record of one run, from which repeating the call resumes it.

`Execution` opens it. A line is on disk before anything relies on it, and a refused file is left as
it is. The lines hold all that resuming needs, so none of this depends on how draws are made or cut.
"""

import json
import os
import secrets
import zlib
from collections import defaultdict
from collections.abc import Sequence
from contextlib import AbstractContextManager
from io import FileIO
from typing import Any, TypeVar, cast

from qiskit import QuantumCircuit

from .._model.model import Model
from .._notes import warn
from . import migrations, schemas
from .files import (
    FilePath,
    Refusal,
    check_size,
    check_writable,
    heading,
    is_at,
    opening,
    pop_heading,
    reading,
    try_lock,
    write_text,
    writing,
)
from .identity import require_witnesses
from .migrations import Caller
from .schemas import (
    LINES,
    VERSIONS,
    DoneLine,
    JournalHeader,
    JournalPart,
    Line,
    parse,
)

AnyLine = TypeVar("AnyLine", bound=Line)

_OPENING = opening("journal")
_DAMAGE_REMEDY = "Restore it, or give the call a new path, which does all its work again"


class Journal:
    """JSON lines: a header that says which run it is, and then a line for each event.

    The file is locked until `close`, or until the process ends in any way.
    """

    header: JournalHeader
    """Set by `begin` or `resume`."""

    def __init__(self, path: FilePath, *, durable: bool = True) -> None:
        self.path = check_writable(path)
        self._durable = durable
        self._version = VERSIONS["journal"]
        self._stored: list[dict[str, Any]] = []
        """The header and the lines as they were read, until `resume` has checked them."""
        self._lines: dict[type[Line], dict[str, list[Line]]] = defaultdict(dict)
        self._file = self._locked_file()
        try:
            self._intact_bytes, self._lacks_newline = self._read()
        except BaseException:
            self._file.close()
            raise

    def earlier_identities(self) -> list[dict[str, Any]]:
        """For each part, at least its recorded seed; nothing if the journal is new."""
        with reading(self.path, _DAMAGE_REMEDY):
            return migrations.journal_identities(self._stored, self._version)

    def earlier_transpilation(self, model: Model) -> QuantumCircuit | None:
        """What the run has compiled the model's circuit to before placing sites, if it has."""
        with reading(self.path, _DAMAGE_REMEDY):
            return migrations.journal_transpilation(self._stored, self._version, model)

    def begin(self, parts: list[JournalPart]) -> None:
        self.header = JournalHeader(run_id=secrets.token_hex(8), parts=parts)
        self._extend(_encoded(heading("journal") | self.header.model_dump()))

    def resume(self, callers: Sequence[Caller]) -> None:
        """Take up the recorded run, or refuse it unless it is that of these `callers`."""
        name = f"the journal {self.path}"
        with reading(self.path, _DAMAGE_REMEDY):
            if (count := len(self.earlier_identities())) != len(callers):
                raise Refusal(
                    f"{name} belongs to a run that differs in its number of models ({count} "
                    f"there, {len(callers)} here); repeat the original call, or give a new path"
                )
            stored = migrations.upgrade_journal(self._stored, self._version, callers, name)
            self.header = parse(JournalHeader, stored[0])
            for part, caller in zip(self.header.parts, callers, strict=True):
                caller.identity.require(part.identity, name)
            lines = [_parsed(entries) for entries in stored[1:]]
            for number, caller in enumerate(callers):
                done = (line for line in lines if isinstance(line, DoneLine))
                witnesses = (line.witness for line in done if line.part == number)
                require_witnesses(caller.identity.model, witnesses, name)
        for line in lines:
            self._remember(line)
        if stored is not self._stored:
            self._rewrite(lines)
        self._stored = []
        self._extend(b"\n" if self._lacks_newline else b"")

    def append(self, line: Line) -> None:
        """Add a line; it is on disk when this returns."""
        if isinstance(line, DoneLine) and self._intact_bytes > schemas.MAX_FILE_BYTES // 4:
            line = line.replace(witness=None)  # The votes need the remaining room more.
        self._extend(_encoded_line(line))
        self._remember(line)

    def lines(self, kind: type[AnyLine], name: str | None = None) -> list[AnyLine]:
        """The lines of one kind, for one name or all; those of a name come oldest first."""
        by_name = cast(dict[str, list[AnyLine]], self._lines[kind])
        if name is not None:
            return list(by_name.get(name, ()))
        return [line for lines in by_name.values() for line in lines]

    def first(self, kind: type[AnyLine], name: str) -> AnyLine | None:
        return next(iter(self.lines(kind, name)), None)

    def close(self) -> None:
        """Release the file. A failure is only a warning, since the run has its results."""
        try:
            self._file.close()
        except OSError as error:  # A network disk may say only now that it is full.
            warn(
                f"the journal {self.path} may lack its last lines: {error.strerror}; free some "
                "space there before you resume from it"
            )

    def _remember(self, line: Line) -> None:
        if isinstance(line, DoneLine):
            line = line.replace(witness=None)  # It is large, and is needed only when resuming.
        self._lines[type(line)].setdefault(line.name, []).append(line)

    def _locked_file(self) -> FileIO:
        # Without a buffer, no part of a write that failed can reach the file later.
        with self._writing():
            file = self.path.open("a+b", buffering=0)
        # An upgrade replaces the file, and a lock on the one that it replaced holds nothing.
        if try_lock(file) and is_at(file, self.path):
            return file
        file.close()
        raise RuntimeError(
            f"another run is writing the journal {self.path}; wait for it or stop it, or give "
            "this one a different path"
        )

    def _rewrite(self, lines: list[Line]) -> None:
        data = _encoded(heading("journal") | self.header.model_dump())
        data += b"".join(map(_encoded_line, lines))
        if os.name == "nt":  # Windows replaces no open file.
            self._file.close()
        write_text(self.path, data.decode().removesuffix("\n"))
        self._file.close()
        self._file = self._locked_file()
        if self.path.stat().st_size != len(data):
            raise RuntimeError(f"another run has written to the journal {self.path}; try again")
        self._intact_bytes, self._lacks_newline = len(data), False

    def _extend(self, data: bytes) -> None:
        """Write after what is intact, in place of any line that a crash or a full disk tore."""
        if self._intact_bytes + len(data) > schemas.MAX_FILE_BYTES:
            raise ValueError(
                f"the journal {self.path} would pass the limit of {schemas.MAX_FILE_BYTES:,} "
                "bytes; split the inputs over several calls, each with its own journal"
            )
        with self._writing():
            if self._file.seek(0, os.SEEK_END) != self._intact_bytes:
                self._file.truncate(self._intact_bytes)
            written = 0
            while written < len(data):
                written += self._file.write(data[written:])
            if self._durable:
                os.fsync(self._file.fileno())
        self._intact_bytes += len(data)

    def _writing(self) -> AbstractContextManager[None]:
        return writing(
            f"the journal {self.path}",
            "free some space there, or move it to another disk and give that path, and repeat "
            "the call",
        )

    def _read(self) -> tuple[int, bool]:
        """Load the lines; give the size of what is intact, and whether its newline is missing."""
        check_size(self.path, "journal")
        intact_bytes, lacks_newline = 0, False
        with open(self._file.fileno(), "rb", closefd=False) as file:
            file.seek(0)
            for number, text in enumerate(file, start=1):
                try:
                    entries = json.loads(text) if text.strip() else {}
                except (ValueError, RecursionError):
                    is_ours = bool(self._stored) or _OPENING.startswith(text[: len(_OPENING)])
                    if is_ours and not text.endswith(b"\n"):
                        break  # A crash tore the last line, so nothing has relied on it.
                    entries = None
                if text.strip():
                    self._accept(entries, number)
                intact_bytes += len(text)
                lacks_newline = not text.endswith(b"\n")
        return intact_bytes, lacks_newline

    def _accept(self, entries: Any, number: int) -> None:
        is_intact = isinstance(entries, dict) and entries.pop("crc", None) == _checksum(entries)
        remedy = "delete that line to have its work fetched or done again"
        if not self._stored:
            self._version = pop_heading(entries, self.path, "journal")
            remedy = "give the call a new path, which does all its work again"
        if not is_intact:
            raise ValueError(
                f"line {number} of the journal {self.path} is damaged; restore the file, or "
                f"{remedy}"
            )
        self._stored.append(entries)


def _parsed(entries: dict[str, Any]) -> Line:
    if (kind := entries["kind"]) not in LINES:
        raise ValueError(f"it has a line of the kind {kind!r}, which may need a newer release")
    return parse(LINES[kind], {name: entries[name] for name in entries.keys() - {"kind"}})


def _encoded_line(line: Line) -> bytes:
    return _encoded({"kind": line.kind, **line.model_dump()})


def _encoded(entries: dict[str, Any]) -> bytes:
    return json.dumps({**entries, "crc": _checksum(entries)}, allow_nan=False).encode() + b"\n"


def _checksum(entries: dict[str, Any]) -> int:
    return zlib.crc32(json.dumps(entries, sort_keys=True).encode())
