"""What all of the package's files share: versioned JSON, digests, and circuits as text.

A document is written atomically, and names its format and version so that a foreign or newer file
is refused, before much of it is in memory. Stored files rest on the bytes of `digest`, so it must
never change.

Locks on files, which keep a second writer out of a journal or a sweep's storage.

The system holds a lock for an open file, so it ends when that is closed or its process is killed.
"""

import base64
import io
import json
import os
import secrets
import shutil
import sys
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial
from io import FileIO
from pathlib import Path
from typing import Any, BinaryIO, TypeAlias
from weakref import WeakSet

from qiskit import QuantumCircuit, qpy

# Fixed, so that every supported Qiskit reads what any other wrote.
QPY_VERSION = 17

BLOCK_BYTES = 4 << 20
"""The most that is read at once from a file that is not yet known to be one of ours."""
_SEARCHED_BYTES = 256 << 20
_MOST_INFLATED_BYTES = 2 << 30


FilePath: TypeAlias = str | os.PathLike[str]


def check_writable(path: FilePath) -> Path:
    """Refuse a path that could not be written, before the work that it would hold is done."""
    target = Path(path).expanduser()
    if target.is_dir():
        raise IsADirectoryError(f"{target} is a folder; give the path of a file inside it")
    if target.exists() and not target.is_file():
        raise OSError(f"{target} is a device or a pipe; give the path of an ordinary file")
    if not target.parent.is_dir():
        raise FileNotFoundError(f"the folder {target.parent} does not exist; create it first")
    if not os.access(target.parent, os.W_OK):
        raise PermissionError(f"the folder {target.parent} is read-only; choose another")
    return target


@contextmanager
def writing(name: object, remedy: str) -> Iterator[None]:
    """Give an error in writing, which names no file, the file's `name` and a remedy."""
    try:
        yield
    except OSError as error:
        message = f"{name} could not be written: {error.strerror or error}; {remedy}"
        raise (OSError(error.errno, message) if error.errno else OSError(message)) from None


def write_document(path: FilePath, kind: str, version: int, content: dict[str, Any]) -> None:
    document = {"format": f"qiskit_smoothcert.{kind}", "version": version, **content}
    write_text(path, json.dumps(document, allow_nan=False))


def write_text(path: FilePath, text: str) -> None:
    """Write `text` so that a crash leaves the old file or the new one, never a part."""
    target = check_writable(path).resolve()
    draft, replacing = target.with_name(f".{secrets.token_hex(8)}.tmp"), target.exists()
    create = partial(os.open, mode=target.stat().st_mode & 0o600 if replacing else 0o666)
    remedy = "it is as it was, so free some space there or choose another path, and try again"
    with writing(target, remedy):
        try:
            with open(draft, "x", encoding="utf-8", opener=create) as stream:
                if replacing:
                    _copy_access(target, draft)
                stream.write(text + "\n")
                stream.flush()
                os.fsync(stream.fileno())
            draft.replace(target)
        finally:
            draft.unlink(missing_ok=True)


def _copy_access(target: Path, draft: Path) -> None:
    """Give a private draft the target's owner, group and mode, as far as the system allows."""
    old = target.stat()
    if hasattr(os, "chown"):
        with suppress(OSError):
            os.chown(draft, -1, old.st_gid)
            os.chown(draft, old.st_uid, -1)
    with suppress(OSError):
        if draft.stat().st_gid == old.st_gid:
            shutil.copystat(target, draft)  # This includes an access control list.
        else:  # Another group gets what everyone had.
            draft.chmod(old.st_mode & 0o707 | (old.st_mode & 0o007) << 3)


def read_document(path: FilePath, kind: str, newest: int) -> dict[str, Any]:
    """Read a document of this `kind`, refusing a truncated, foreign or newer file."""
    with Path(path).expanduser().open("rb") as file:
        try:
            data = file.read(BLOCK_BYTES)
            if len(data) == BLOCK_BYTES:
                _check_large(file, data, kind)
                data += file.read()
            # Given bytes, json detects UTF-16 and byte order marks, which editors may add.
            document = json.loads(data)
        except (ValueError, RecursionError) as error:
            cause = error if isinstance(error, _Foreign) else f"it is not complete JSON ({error})"
            raise ValueError(
                f"{path} is truncated or is not a {kind} file: {cause}; check the path, restore "
                "the file or save it again"
            ) from None
        except MemoryError:
            raise OSError(
                f"{path} does not fit in memory; check the path, or open it on a larger machine"
            ) from None
    check_header(document, path, kind, newest)
    return dict(document)


class _Foreign(ValueError):
    """Why a large file cannot be a document."""


def _check_large(file: BinaryIO, first: bytes, kind: str) -> None:
    """Look a file over in blocks, and leave it at the end of the `first`, where it was."""

    def plain(start: int, length: int) -> bytes:
        file.seek(start)
        return file.read(length).translate(None, b"\0")  # ASCII in UTF-16 then reads as in UTF-8.

    if not first.lstrip(b"\xef\xbb\xbf\xfe\xff\0 \t\r\n").startswith(b"{"):
        raise _Foreign("it does not begin as a JSON object does")
    if not file.seekable():
        return
    size, name = file.seek(0, os.SEEK_END), f"qiskit_smoothcert.{kind}"
    if not plain(size - BLOCK_BYTES, BLOCK_BYTES).rstrip().endswith(b"}"):
        raise _Foreign(f"its {size:,} bytes do not end as a JSON object does")
    # An editor may have put the entries in another order.
    starts = range(0, size, BLOCK_BYTES)
    near_an_end = (start for start in starts if min(start, size - start) < _SEARCHED_BYTES)
    if not any(name.encode() in plain(start, BLOCK_BYTES + 4 * len(name)) for start in near_an_end):
        raise _Foreign(
            f"the format {name!r} is not named within {_SEARCHED_BYTES >> 20} MB of either end "
            f"of its {size:,} bytes"
        )
    file.seek(len(first))


def first_difference(recorded: dict[str, Any], current: dict[str, Any]) -> str | None:
    """The first of the `current` settings that a file records otherwise, in words."""
    for name, value in current.items():
        if (old := recorded.get(name)) != value:
            inner = None
            if isinstance(old, dict) and isinstance(value, dict):
                inner = first_difference(old, dict.fromkeys(old) | value)
            return (
                f"{name} > {inner}" if inner else f"{name} ({old!r:.70} there, {value!r:.70} here)"
            )
    return None


def check_header(header: object, path: FilePath, kind: str, newest: int) -> None:
    """Refuse a header of another format, or of a version that this release cannot read."""
    expected = f"qiskit_smoothcert.{kind}"
    found = header.get("format") if isinstance(header, dict) else None
    if not isinstance(header, dict) or found != expected:
        raise ValueError(
            f"{path} is not a {kind} file: its format is {found!r:.60}, not {expected!r}; "
            "check the path"
        )
    version = header.get("version")
    if type(version) is not int or version < 1:
        raise ValueError(f"{path} is damaged: its version is {version!r:.60}; restore it")
    if version > newest:
        raise ValueError(
            f"{path} has format version {version}, newer than the {newest} that this release "
            "reads; upgrade qiskit_smoothcert"
        )


def compressed_text(data: bytes) -> str:
    return base64.b64encode(zlib.compress(data)).decode()


def decompressed(text: str) -> bytes:
    """The inverse of `compressed_text`, once the data is known to have a size that makes sense."""
    packed, inflater = base64.b64decode(text), zlib.decompressobj()
    # Only a circuit takes more than a block. One that hardly compresses is as large as its file.
    is_circuit = zlib.decompressobj().decompress(packed, 6) == b"QISKIT"
    size, most = 0, max(_MOST_INFLATED_BYTES, 100 * len(packed)) if is_circuit else BLOCK_BYTES
    step = 1024  # zlib inflates about a thousandfold at most.
    for start in range(0, len(packed), step):
        if (size := size + len(inflater.decompress(packed[start : start + step]))) > most:
            raise ValueError(
                f"a compressed part of {len(packed):,} bytes inflates to more than the limit of "
                f"{most:,}"
            )
    return zlib.decompress(packed)


def circuit_to_qpy(circuit: QuantumCircuit) -> bytes:
    qpy.dump(circuit, file := io.BytesIO(), version=QPY_VERSION)
    return file.getvalue()


def circuit_from_qpy(data: bytes) -> QuantumCircuit:
    (circuit,) = qpy.load(io.BytesIO(data))
    return circuit


_locked: WeakSet[FileIO] = WeakSet()


def try_lock(file: FileIO) -> bool:
    """Lock a file until it is closed, unless someone else has; tell whether that worked."""
    try:
        if sys.platform == "win32":
            import msvcrt

            file.seek(0)
            msvcrt.locking(file.fileno(), msvcrt.LK_NBLCK, 1)
        else:
            import fcntl

            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except (BlockingIOError, PermissionError):
        return False
    _locked.add(file)
    return True


@contextmanager
def lock_file(path: Path) -> Iterator[bool]:
    """Try to hold a file that is there only to be locked, and remove it afterwards."""
    while True:
        with FileIO(path, "a") as file:
            if not try_lock(file):
                break
            if not _is_at(file, path):
                continue  # Its last holder removed it after it was opened here.
            try:
                yield True
            finally:
                with suppress(OSError):  # Windows removes no open file, and it does no harm.
                    path.unlink()
            return
    yield False


def _is_at(file: FileIO, path: Path) -> bool:
    try:
        return os.path.samestat(os.fstat(file.fileno()), path.stat())
    except FileNotFoundError:
        return False


def _close_inherited() -> None:
    """A pool's forked workers would share the locks, and can outlive the run."""
    for file in list(_locked):
        file.close()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_close_inherited)
