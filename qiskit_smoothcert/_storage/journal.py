"""An append-only record of one run, from which repeating the call resumes it.

`Run.open_journal` opens it, and `Journal.begin` checks that it belongs to this very run. A record
is on disk before anything relies on it, and a refused file is left as it is.
"""

import json
import os
import secrets
import zlib
from collections import defaultdict
from collections.abc import Iterator
from contextlib import AbstractContextManager
from typing import Any, BinaryIO

from .._notes import warn
from .files import (
    BLOCK_BYTES,
    FilePath,
    check_header,
    check_writable,
    first_difference,
    try_lock,
    writing,
)

VERSION = 2
_FORMAT = "qiskit_smoothcert.journal"
_OPENING = f'{{"format": "{_FORMAT}"'.encode()


class Journal:
    """JSON lines: a header with the run's settings, then records that each name a chunk.

    The file is locked until `close`, or until the process ends in any way.
    """

    def __init__(self, path: FilePath, *, durable: bool = True) -> None:
        self.path = check_writable(path)
        self.header: dict[str, Any] | None = None
        self._durable = durable
        self._records: dict[str, dict[str, list[dict[str, Any]]]] = defaultdict(dict)
        # Without a buffer, no part of a write that failed can reach the file later.
        with self._writing():
            self._file = self.path.open("a+b", buffering=0)
        try:
            if not try_lock(self._file):
                raise RuntimeError(
                    f"another run is writing the journal {self.path}; wait for it or stop it, or "
                    "give this one a different path"
                )
            with open(self._file.fileno(), "rb", closefd=False) as buffered:
                self._intact, self._unterminated = self._read(buffered)
        except BaseException:
            self._file.close()
            raise

    @property
    def run_id(self) -> str:
        return str((self.header or {})["run_id"])

    @property
    def version(self) -> int:
        """That of the release that began the journal, whose draws a resumed run must repeat."""
        return int(self.header["version"]) if self.header else VERSION

    def begin(self, settings: dict[str, Any]) -> None:
        """Start a new run, or check that the recorded one had the same settings."""
        plain = json.loads(json.dumps(settings))
        if self.header is not None and (change := first_difference(self.header["settings"], plain)):
            raise ValueError(
                f"the journal {self.path} belongs to a run that differs in {change}; repeat the "
                "original call (a transpiler needs seed_transpiler to repeat itself), or give "
                "this one a new path"
            )
        self._extend(b"\n" if self._unterminated else b"")
        if self.header is None:
            self.header = {
                "format": _FORMAT,
                "version": VERSION,
                "run_id": secrets.token_hex(8),
                "settings": settings,
            }
            self._write(self.header)

    def append(self, kind: str, chunk: str, **fields: Any) -> None:
        """Add a record of plain JSON values; it is on disk when this returns."""
        record = {"kind": kind, "chunk": chunk, **fields}
        self._write(record)
        self._records[kind].setdefault(chunk, []).append(record)

    def records(self, kind: str, chunk: str | None = None) -> list[dict[str, Any]]:
        """The records of one kind, for one chunk or all; a chunk's come oldest first."""
        if chunk is not None:
            return list(self._records[kind].get(chunk, ()))
        return [record for records in self._records[kind].values() for record in records]

    def close(self) -> None:
        """Release the file. A failure is only a warning, since the run has its results."""
        try:
            self._file.close()
        except OSError as error:  # A network disk may say only now that it is full.
            warn(
                f"the journal {self.path} may lack its last lines: {error.strerror}; free some "
                "space there before you resume from it"
            )

    def _write(self, record: dict[str, Any]) -> None:
        line = json.dumps({**record, "crc": _checksum(record)}, allow_nan=False)
        self._extend(line.encode() + b"\n")

    def _extend(self, data: bytes) -> None:
        """Write after what is intact, in place of any line that a crash or a full disk tore."""
        with self._writing():
            if self._file.seek(0, os.SEEK_END) != self._intact:
                self._file.truncate(self._intact)
            written = 0
            while written < len(data):
                written += self._file.write(data[written:])
            if self._durable:
                os.fsync(self._file.fileno())
        self._intact += len(data)

    def _writing(self) -> AbstractContextManager[None]:
        return writing(
            f"the journal {self.path}",
            "free some space there, or move it to another disk and give that path, and repeat "
            "the call",
        )

    def _read(self, file: BinaryIO) -> tuple[int, bool]:
        """Load the records; give the size of what is intact, and whether its newline is missing."""
        file.seek(0)
        intact, unterminated = 0, False
        for number, line in enumerate(self._lines(file), start=1):
            try:
                record = json.loads(line) if line.strip() else {}
            except (ValueError, RecursionError):
                ours = self.header is not None or _OPENING.startswith(line[: len(_OPENING)])
                if ours and not line.endswith(b"\n"):
                    break  # A crash tore the last line, so nothing has relied on it.
                record = None
            if line.strip():
                self._accept(record, number)
            intact, unterminated = file.tell(), not line.endswith(b"\n")
        return intact, unterminated

    def _lines(self, file: BinaryIO) -> Iterator[bytes]:
        """The lines, with a stand-in that is no JSON for a long one that cannot be a record."""
        while block := file.readline(BLOCK_BYTES):
            if len(block) == BLOCK_BYTES and self.header is None and _FORMAT.encode() not in block:
                yield b"\0\n"
            blocks, garbled = [block], False
            while len(block) == BLOCK_BYTES and not block.endswith(b"\n"):
                garbled = garbled or b"\0" in block
                block = file.readline(BLOCK_BYTES)
                blocks = [b"\0", block] if garbled else [*blocks, block]
            yield b"".join(blocks)

    def _accept(self, record: Any, number: int) -> None:
        if self.header is None:
            check_header(record, self.path, "journal", VERSION)
        if not isinstance(record, dict) or record.pop("crc", None) != _checksum(record):
            remedy = (
                "give the call a new path, which does all its work again"
                if self.header is None
                else "delete that line to have its work fetched or done again"
            )
            raise ValueError(
                f"line {number} of the journal {self.path} is damaged; restore the file, or "
                f"{remedy}"
            )
        if self.header is None:
            self.header = record
        else:
            self._records[record["kind"]].setdefault(record["chunk"], []).append(record)


def _checksum(record: dict[str, Any]) -> int:
    return zlib.crc32(json.dumps(record, sort_keys=True).encode())
