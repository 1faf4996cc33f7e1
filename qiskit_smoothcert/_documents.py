"""What all of the package's files share: versioned JSON, digests, and circuits as text.

A document is written atomically, and names its format and version so that a foreign or newer file
is refused. Stored files rest on the bytes of `digest`, so it must never change.
"""

import base64
import hashlib
import io
import json
import os
import secrets
import zlib
from collections.abc import Iterable
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
from qiskit import QuantumCircuit, qpy

# Fixed, so that every supported Qiskit reads what any other wrote.
QPY_VERSION = 17


FilePath: TypeAlias = str | os.PathLike[str]


def check_writable(path: FilePath) -> Path:
    """Refuse a path that could not be written, before the work that it would hold is done."""
    target = Path(path).expanduser()
    if target.is_dir():
        raise IsADirectoryError(f"{target} is a folder; give the path of a file inside it")
    if not target.parent.is_dir():
        raise FileNotFoundError(f"the folder {target.parent} does not exist; create it first")
    if not os.access(target.parent, os.W_OK):
        raise PermissionError(f"the folder {target.parent} is read-only; choose another")
    return target


def write_document(path: FilePath, kind: str, version: int, content: dict[str, Any]) -> None:
    """Write `content` so that a crash leaves the old file or the new one, never a part."""
    target = check_writable(path).resolve()
    document = {"format": f"qiskit_smoothcert.{kind}", "version": version, **content}
    text = json.dumps(document, allow_nan=False)
    draft = target.with_name(f".{secrets.token_hex(8)}.tmp")
    try:
        with draft.open("x", encoding="utf-8") as stream:
            stream.write(text + "\n")
            stream.flush()
            os.fsync(stream.fileno())
        draft.replace(target)
    finally:
        draft.unlink(missing_ok=True)


def read_document(path: FilePath, kind: str, newest: int) -> dict[str, Any]:
    """Read a document of this `kind`, refusing a truncated, foreign or newer file."""
    try:
        # Given bytes, json detects UTF-16 and byte order marks, which editors may add.
        document = json.loads(Path(path).expanduser().read_bytes())
    except (ValueError, RecursionError) as error:
        raise ValueError(
            f"{path} is truncated or is not a {kind} file: it is not complete JSON ({error}); "
            "restore it or save it again"
        ) from None
    check_header(document, path, kind, newest)
    return dict(document)


def first_difference(recorded: dict[str, Any], current: dict[str, Any]) -> str | None:
    """The first of the `current` settings that a file records otherwise, in words."""
    for name, value in current.items():
        if (old := recorded.get(name)) != value:
            inner = None
            if isinstance(old, dict) and isinstance(value, dict):
                inner = first_difference(old, value)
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
            f"{path} is not a {kind} file: its format is {found!r}, not {expected!r}; "
            "check the path"
        )
    version = header.get("version")
    if type(version) is not int or version < 1:
        raise ValueError(f"{path} is damaged: its version is {version!r}; restore it")
    if version > newest:
        raise ValueError(
            f"{path} has format version {version}, newer than the {newest} that this release "
            "reads; upgrade qiskit_smoothcert"
        )


def digest(parts: Iterable[object]) -> str:
    """The SHA-256 of a sequence of arrays and of values with a stable ``repr``."""
    total = hashlib.sha256()
    for part in parts:
        data = part.tobytes() if isinstance(part, np.ndarray) else repr(part).encode()
        total.update(len(data).to_bytes(8, "little") + data)
    return total.hexdigest()


def compressed_text(data: bytes) -> str:
    return base64.b64encode(zlib.compress(data)).decode()


def decompressed(text: str) -> bytes:
    return zlib.decompress(base64.b64decode(text))


def circuit_to_qpy(circuit: QuantumCircuit) -> bytes:
    qpy.dump(circuit, file := io.BytesIO(), version=QPY_VERSION)
    return file.getvalue()


def circuit_from_qpy(data: bytes) -> QuantumCircuit:
    (circuit,) = qpy.load(io.BytesIO(data))
    return circuit
