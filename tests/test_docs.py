"""The examples in the README, the docs and the docstrings run as they are written."""

import doctest
import importlib
import pkgutil
import re
import shlex
import subprocess
import sys
import warnings
from pathlib import Path

import pytest

import qiskit_smoothcert
from qiskit_smoothcert import Certificates
from qiskit_smoothcert.__main__ import main
from tests.classifiers import assert_same

ROOT = Path(__file__).parents[1]
BLOCK = re.compile(
    r"(?:<!-- (needs|warns): ([^\n]*?) ?-->\s*)?^```(python|bash)\n(.*?)^```$", re.S | re.M
)
PAGES = [page for page in sorted(ROOT.glob("docs/*.md")) if "```python" in page.read_text("utf-8")]
COMMAND = "python -m qiskit_smoothcert "


@pytest.fixture(autouse=True)
def empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("MPLBACKEND", "agg")


def users_see(warning, page):
    """Python hides these kinds, unless a deprecation is at the user's own line."""
    if issubclass(warning.category, DeprecationWarning):
        return warning.filename == page.name
    hidden = (PendingDeprecationWarning, ImportWarning, ResourceWarning)
    return not issubclass(warning.category, hidden)


def run_page(page):
    """Run a page's blocks in order; those that need an account or a cluster are only compiled.

    A block may warn only after ``<!-- warns: WORDS -->``, where the page explains that warning.
    """
    namespace = {"__name__": "__main__"}
    for mark, words, language, code in BLOCK.findall(page.read_text("utf-8")):
        if language == "python":
            program = compile(code, page.name, "exec")
            if mark == "needs":
                continue
            with warnings.catch_warnings(record=True, action="always") as caught:
                exec(program, namespace)
            shown = [warning for warning in caught if users_see(warning, page)]
            said = [str(warning.message) for warning in shown]
            assert bool(said) == (mark == "warns"), f"{code}\n{said}"
            assert all(words in message for message in said), said
        elif code.startswith((COMMAND + "verify", COMMAND + "report")):
            assert main(shlex.split(code.removeprefix(COMMAND))) == 0
    return namespace


@pytest.mark.docs
@pytest.mark.parametrize("page", [p for p in PAGES if p.stem != "sites"], ids=lambda p: p.stem)
def test_page(page):
    assert len(run_page(page)) > 2


@pytest.mark.docs
def test_the_readme_example_certifies_most_of_its_test_set():
    example = run_page(ROOT / "README.md")
    assert example["result"].certified_accuracy(example["y_test"], tolerance="device") > 0.7
    assert (example["labels"] == example["result"].data.label[example["verdict"].covered]).all()
    assert Path("report.html").exists()


@pytest.mark.docs
def test_an_imported_vqc_gives_the_same_certificates_in_a_new_process():
    example = run_page(ROOT / "docs" / "sites.md")
    script = """
import json, sys
from qiskit_smoothcert import SmoothedClassifier
X = json.loads(sys.argv[1])
for name in sys.argv[2:]:
    SmoothedClassifier.load(f"{name}.json").certify(X, num_samples=2000).save(f"{name}-again.json")
"""
    names, X = ["parameters", "angles", "pulses"], example["X"][1::5]
    subprocess.run([sys.executable, "-c", script, str(X.tolist()), *names], check=True)
    for name in names:
        first, again = (Certificates.load(f"{name}-{n}.json") for n in ("certificates", "again"))
        assert_same(again, first)
        assert again.metadata["fingerprint"] == first.metadata["fingerprint"]
        assert first.covers_over_rotation(0.01).covered.any()
        assert (first.data.label == example["vqc"].predict(X)).mean() > 0.8


def test_docstring_examples():
    found = pkgutil.walk_packages(qiskit_smoothcert.__path__, "qiskit_smoothcert.")
    names = [module.name for module in found if ".kernels" not in module.name]
    results = [doctest.testmod(importlib.import_module(name)) for name in names]
    assert sum(result.attempted for result in results) > 0
    assert sum(result.failed for result in results) == 0
