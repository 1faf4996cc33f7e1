"""Compiling and caching, each in a process of its own."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from qiskit_smoothcert._engines import simulator

KERNELS = "alone/kernels"
HELPER = "from .compiling import kernel\n@kernel\ndef helper():\n    return {}\n"
CALLER = "from .helper import helper\ndef caller():\n    return helper()\n"
CALL = """
from alone.kernels import caller, compiling
compiled = compiling.entry_point(caller.caller, "plain")
print(compiled(), len(compiled.stats.cache_hits))
"""


def python(*arguments, cwd=None, **variables):
    inherited = {name: value for name, value in os.environ.items() if name != "NUMBA_CACHE_DIR"}
    done = subprocess.run(
        [sys.executable, *arguments],
        cwd=cwd,
        env=inherited | {name: str(value) for name, value in variables.items()},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout.split()


@pytest.fixture
def copy(tmp_path):
    """A copy of the simulator's folder with two tiny kernels, one calling the other's file."""
    source = Path(simulator.__file__).parent
    shutil.copytree(source, tmp_path / "alone", ignore=shutil.ignore_patterns("__pycache__"))
    (tmp_path / "alone/__init__.py").write_text("")
    (tmp_path / KERNELS / "helper.py").write_text(HELPER.format(1))
    (tmp_path / KERNELS / "caller.py").write_text(CALLER)
    return tmp_path


def test_the_cache_is_used_until_an_included_file_changes(copy):
    assert python("-c", CALL, cwd=copy) == ["1", "0"]
    assert python("-c", CALL, cwd=copy) == ["1", "1"]
    (copy / KERNELS / "helper.py").write_text(HELPER.format(22))
    assert python("-c", CALL, cwd=copy) == ["22", "0"]


@pytest.mark.skipif(sys.platform == "win32", reason="the cache's place is not set by HOME")
@pytest.mark.parametrize("writable_home", [True, False])
def test_an_installation_that_cannot_be_written_to(copy, writable_home):
    # A file in a folder's place stops even root, whom permissions do not.
    home = copy / "home"
    (copy / KERNELS / "__pycache__").touch()
    home.mkdir() if writable_home else home.touch()
    assert python("-c", CALL, cwd=copy, HOME=home, XDG_CACHE_HOME=home) == ["1", "0"]
    assert any(copy.rglob("*.nbc")) == writable_home


def test_numba_is_not_imported_before_a_batch_runs():
    script = """
import sys
from qiskit_smoothcert._engines.simulator import StatevectorEngine, unsupported_reason
from qiskit_smoothcert._model.building import build_model
from qiskit_smoothcert.library import qcnn
model = build_model(qcnn(4))
StatevectorEngine(model).capacity(None)
print(unsupported_reason(model), "numba" in sys.modules)
"""
    assert python("-c", script) == ["None", "False"]


def test_the_kernels_are_right_without_this_processors_extensions():
    here = Path(__file__).parent
    tests = [
        f"{here}/test_scores.py::test_every_standard_gate",
        f"{here}/test_scores.py::test_the_qcnn_on_input_states",
        f"{here}/test_scores.py::test_huge_angles",
        f"{here}/test_gradient.py::test_observables_after_a_feature_map",
    ]
    python("-m", "pytest", "-q", "-p", "no:cacheprovider", *tests, NUMBA_CPU_NAME="generic")
