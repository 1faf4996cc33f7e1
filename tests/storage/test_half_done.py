"""Half-done runs of every release resume, with nothing lost and nothing paid twice."""

import json
import shutil

import pytest

from tests.storage import runs
from tests.storage.stored import STORED

FOLDERS = sorted(STORED.glob("half-done-b92bb08/*"))


@pytest.mark.parametrize("stored", FOLDERS, ids=lambda folder: folder.name)
def test_a_half_done_run_resumes(stored, tmp_path):
    found = runs.resume(getattr(runs, stored.name), shutil.copytree(stored, tmp_path / "run"))
    assert found == json.loads((stored / "expected.json").read_text())
