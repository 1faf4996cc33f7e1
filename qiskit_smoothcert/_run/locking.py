"""Locks on files, which keep a second writer out of a journal or a sweep's storage.

The system holds a lock for an open file, so it ends when that is closed or its process is killed.
"""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from io import FileIO
from pathlib import Path
from weakref import WeakSet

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
