"""A disk with little room, under one journal."""

import errno
import io
import os
from contextlib import contextmanager
from pathlib import Path
from types import SimpleNamespace


@contextmanager
def disk_under(path, monkeypatch):
    """As the system does, it writes what fits in ``free`` bytes and then refuses the next write."""
    disk = SimpleNamespace(free=1 << 30, fails_on_close=False)
    full = errno.ENOSPC, "No space left on device"

    class Limited(io.FileIO):
        def write(self, data):
            if not disk.free:
                raise OSError(*full)
            disk.free -= (written := super().write(data[: disk.free]))
            return written

        def close(self):
            failing = disk.fails_on_close and not self.closed
            super().close()
            if failing:
                raise OSError(*full)

    def opened(file, mode="r", *arguments, **keywords):
        if file == path and "a" in mode:
            return Limited(os.fspath(file), mode)
        return original(file, mode, *arguments, **keywords)

    original = Path.open
    with monkeypatch.context() as patch:
        patch.setattr(Path, "open", opened)
        yield disk
