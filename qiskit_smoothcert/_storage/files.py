"""Reads and writes files: atomically, within one size limit, and with locks where one is needed.

A file names its format and version, so that a foreign or newer one is refused and left as it is.
"""

import json
import os
import secrets
import shutil
import sys
import tempfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial
from io import FileIO
from pathlib import Path
from typing import Any, TypeAlias
from weakref import WeakSet

from qiskit.exceptions import QiskitError

from . import schemas
from .schemas import VERSIONS, Document

FilePath: TypeAlias = str | os.PathLike[str]

_MARKED_BYTES = 1024  # A file says what it is within so many.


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


@contextmanager
def reading(path: FilePath, remedy: str) -> Iterator[None]:
    """Report content that makes no sense as damage to the file, with a remedy."""
    try:
        yield
    except Refusal:
        raise
    except (
        LookupError, TypeError, ValueError, AttributeError, OverflowError, zlib.error, QiskitError
    ) as error:  # fmt: skip
        cause = f"it lacks the entry {error}" if isinstance(error, KeyError) else error
        raise ValueError(f"{path} is damaged: {cause}. {remedy}") from error


class Refusal(ValueError):
    """A file is whole, but does not go with the call."""


def private_temporary_file(suffix: str) -> Path:
    """A new, empty file that only its owner can read."""
    descriptor, name = tempfile.mkstemp(suffix, "smoothcert-")
    os.close(descriptor)
    return Path(name)


def has_content(path: FilePath) -> bool:
    return Path(path).exists() and Path(path).stat().st_size > 0


def heading(kind: str) -> dict[str, Any]:
    """The entries with which a file of this kind begins."""
    return {"format": f"qiskit_smoothcert.{kind}", "version": VERSIONS[kind]}


def opening(kind: str) -> bytes:
    """The bytes with which this package begins a file of this kind, in any version."""
    return json.dumps(heading(kind)).partition(",")[0].encode()


def check_replaceable(path: FilePath, kind: str, mark: bytes | None = None) -> Path:
    """Refuse to replace a file of another kind. One that is no JSON is known by its `mark`."""
    target = check_writable(path)
    if not has_content(target):
        return target
    with target.open("rb") as file:
        start = file.read(_MARKED_BYTES)
    if mark in start if mark else start.startswith(opening(kind)):
        return target
    with suppress(ValueError):  # An editor may have changed its order or its encoding.
        if mark is None:
            read_document(target, kind)
            return target
    raise FileExistsError(
        f"{target} exists and is not a {kind} file, so it is left as it is; choose another path, "
        "or remove it first"
    )


def write_document(path: FilePath, document: Document, **more: Any) -> None:
    check_replaceable(path, document.kind)
    content = {**heading(document.kind), **document.model_dump(), **more}
    write_text(path, json.dumps(content, allow_nan=False))


def write_text(path: FilePath, text: str) -> None:
    """Write `text` so that a crash leaves the old file or the new one, never a part."""
    data = f"{text}\n".encode()
    target = check_writable(path).resolve()
    if len(data) > schemas.MAX_FILE_BYTES:
        raise ValueError(
            f"{target} would have {len(data):,} bytes, past the limit of "
            f"{schemas.MAX_FILE_BYTES:,}; split the inputs over several calls"
        )
    draft = target.with_name(f".{secrets.token_hex(8)}.tmp")
    exists = target.exists()
    create = partial(os.open, mode=target.stat().st_mode & 0o600 if exists else 0o666)
    remedy = "it is as it was, so free some space there or choose another path, and try again"
    with writing(target, remedy):
        try:
            with open(draft, "xb", opener=create) as stream:
                if exists:
                    _copy_access(target, draft)
                stream.write(data)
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


def read_document(path: FilePath, kind: str) -> tuple[dict[str, Any], int]:
    """The entries of a document of this kind, and its version. Any other file is refused."""
    file = Path(path).expanduser()
    check_size(file, kind)
    try:
        # Given bytes, json detects UTF-16 and byte order marks, which editors may add.
        content = json.loads(file.read_bytes())
    except (ValueError, RecursionError) as error:
        raise ValueError(
            f"{path} is truncated or is not a {kind} file: it is not complete JSON ({error}); "
            "check the path, restore the file or save it again"
        ) from None
    version = pop_heading(content, path, kind)
    return content, version


def check_size(path: Path, kind: str) -> None:
    if (size := path.stat().st_size) > schemas.MAX_FILE_BYTES:
        raise ValueError(
            f"{path} is not a {kind} file: it has {size:,} bytes, and the limit is "
            f"{schemas.MAX_FILE_BYTES:,}; check the path"
        )


def pop_heading(content: Any, path: FilePath, kind: str) -> int:
    """Take the `heading` out of a file's entries, and return a version that this release reads."""
    expected = heading(kind)["format"]
    found = content.pop("format", None) if isinstance(content, dict) else None
    if found != expected:
        raise ValueError(
            f"{path} is not a {kind} file: its format is {found!r:.60}, not {expected!r}; "
            "check the path"
        )
    return checked_version(content.pop("version", None), path, kind)


def checked_version(version: object, name: object, kind: str) -> int:
    if type(version) is not int or version < 1:
        raise ValueError(f"{name} is damaged: its version is {version!r:.60}; restore it")
    if version > VERSIONS[kind]:
        raise ValueError(
            f"{name} has format version {version}, newer than the {VERSIONS[kind]} that this "
            "release reads; upgrade qiskit_smoothcert"
        )
    return version


# The system holds a lock for an open file, so it ends when that is closed or its process is killed.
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
            if not is_at(file, path):
                continue  # Its last holder removed it after it was opened here.
            try:
                yield True
            finally:
                with suppress(OSError):  # Windows removes no open file, and it does no harm.
                    path.unlink()
            return
    yield False


def is_at(file: FileIO, path: Path) -> bool:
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
