"""A fault of Numba's cache costs a warning and the time to compile."""

import errno
import os
import re
import sys
import types

import numba
import pytest

from qiskit_smoothcert._engines.simulator.kernels.compiling import entry_point

pytestmark = pytest.mark.filterwarnings("error")
ANSWER = 0x1122334455667788


@pytest.fixture
def run(tmp_path, monkeypatch):
    """Calls a kernel as a new process would, and tells whether it came from the cache."""
    (source := tmp_path / "tiny.py").write_text(f"def answer():\n    return {ANSWER}\n")
    module = types.ModuleType("tiny")
    exec(compile(source.read_text(), source, "exec"), vars(module))
    monkeypatch.setitem(sys.modules, "tiny", module)
    monkeypatch.setattr(numba.config, "CACHE_DIR", "")

    def call():
        kernel = entry_point.__wrapped__(module.answer, "plain")
        assert kernel() == ANSWER
        return bool(kernel.stats.cache_hits)

    return call


@pytest.mark.parametrize(
    ("suffix", "damage"),
    [
        ("nbi", lambda data: data[: len(data) // 2]),
        ("nbi", lambda data: b""),
        ("nbc", lambda data: data[: len(data) // 2]),
        ("nbc", lambda data: bytes(len(data))),
        # Still a pickle and still machine code, which would give another answer.
        ("nbc", lambda data: data.replace(ANSWER.to_bytes(8, "little"), bytes(8))),
    ],
)
def test_a_damaged_file_is_replaced(run, tmp_path, suffix, damage):
    assert not run()
    (file,) = tmp_path.rglob(f"*.{suffix}")
    if (damaged := damage(file.read_bytes())) == file.read_bytes():
        pytest.skip("this processor's code holds the constant in pieces")
    file.write_bytes(damaged)
    with pytest.warns(UserWarning, match=f"{re.escape(str(file.parent))} has a damaged"):
        assert not run()
    assert run()


def test_a_full_disk_is_reported_once_and_another_folder_helps(run, tmp_path, monkeypatch):
    def replace(source, target):
        if "__pycache__" in str(target):
            raise OSError(errno.ENOSPC, "No space left on device")
        original(source, target)

    original = os.replace
    monkeypatch.setattr(os, "replace", replace)
    with pytest.warns(UserWarning, match=r"__pycache__ .*No space.*NUMBA_CACHE_DIR"):
        run()
    assert not run()
    monkeypatch.setattr(numba.config, "CACHE_DIR", str(tmp_path / "roomy"))
    assert [run(), run()] == [False, True]
