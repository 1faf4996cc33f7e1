import json
import re
import subprocess
import sys

import numpy as np
import pytest

from qiskit_smoothcert import Certificates
from qiskit_smoothcert.__main__ import main
from tests.classifiers import ROWS, assert_same, at_radius, three_classes, threshold

REQUESTS = {
    "fixed": {},
    "randomized": {"method": "randomized-clopper-pearson"},
    "spending": {"target_radius": 0.5},
    "union": {"method": "union-bound", "target_radius": 0.5},
    "precision": {"precision": 0.5, "simultaneous": True},
    "mean": {"rule": "mean"},
}


@pytest.fixture
def path(tmp_path):
    threshold().certify(at_radius(2, -1, 0), num_samples=500).save(tmp_path / "c.json")
    return tmp_path / "c.json"


def edit(path, change):
    document = json.loads(path.read_text())
    change(document)
    path.write_text(json.dumps(document))


@pytest.mark.parametrize("name", REQUESTS)
def test_every_method_loads_as_it_was_saved(tmp_path, name):
    pub = (ROWS, np.arange(18.0).reshape(2, 1, 9))
    (result,) = three_classes().run([pub], num_samples=500, **REQUESTS[name]).result()
    result.save(tmp_path / "c.json")
    loaded = Certificates.load(tmp_path / "c.json")
    assert_same(loaded, result)
    np.testing.assert_equal(loaded.metadata, result.metadata)
    assert str(loaded.covers_over_rotation(0.003)) == str(result.covers_over_rotation(0.003))


@pytest.mark.parametrize(
    "classes",
    [
        ["élm", "樫"], [-1, 1], [0.0, 1.0], [False, True], np.eye(2), [b"a", b"\xff"],
        np.array(["a", 1], dtype=object), np.array(["2020", "2021"], dtype="datetime64[Y]"),
    ],
    ids=repr,
)  # fmt: skip
def test_labels_keep_their_type(tmp_path, classes):
    classifier = threshold()
    classifier.classes = classes
    result = classifier.certify(at_radius(-2, 2), num_samples=50)
    result.save(tmp_path / "c.json")
    label = Certificates.load(tmp_path / "c.json").data.label
    assert label.tolist() == np.asarray(classes).tolist()
    assert label.dtype == result.data.label.dtype


def test_verify_passes_an_honest_file_and_says_what_it_does_not_check(path):
    command = [sys.executable, "-m", "qiskit_smoothcert", "verify", str(path)]
    output = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    assert "All 3 results follow from their counts: 2 certified" in output
    assert "not that the votes were honestly taken" in output


@pytest.mark.parametrize(
    ("field", "value"),
    [
        ("radius", 1.2), ("radius", float("nan")), ("radius", "1"), ("radius", None), ("label", 1),
        ("semi_axes", [0.5]), ("p_top_lower", 0.99), ("status", "refuted"), ("counts", [500, 0]),
        ("tallies", [[500, 0]]), ("tallies", [[600, -100]]), ("tallies", [[40, 1]]),
    ],
)  # fmt: skip
def test_verify_names_the_input_that_does_not_follow(path, capsys, field, value):
    edit(path, lambda document: document["inputs"][1].update({field: value}))
    assert main(["verify", str(path)]) == 1
    assert re.search(r"input 1|inputs\.1\.", capsys.readouterr().err)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda d: d["metadata"].update(alpha=1e-9), "states alpha=1e-09"),
        (lambda d: d["metadata"].update(simultaneous_inputs=3), "states alpha"),
        (lambda d: d["metadata"].update(method="betting"), "states method"),
        (lambda d: d["metadata"].update(sigma=[1.0]), "input 0: semi_axes"),
        (lambda d: d["procedure"].update(looks=[100, 500]), "procedure is invalid"),
        (lambda d: d["inputs"][0].update(angle_length=1), "not that of its theta"),
        (lambda d: d["inputs"].pop(), "has 2 inputs"),
        (lambda d: d.pop("procedure"), "lacks the entry 'procedure'"),
        (lambda d: d.update(version=99), "upgrade qiskit_smoothcert"),
        (lambda d: d.update(format="other"), "not a certificates file"),
    ],
)
def test_a_claim_that_was_edited_is_refused(path, change, message):
    edit(path, change)
    with pytest.raises(ValueError, match=message):
        Certificates.load(path)


@pytest.mark.parametrize("content", [b"", b"[1]", b"\x89PNG\x00\xff", b'{"format": "qiskit_smo'])
def test_truncated_and_foreign_files_get_a_clear_error(path, capsys, content):
    path.write_bytes(content)
    assert main(["verify", str(path)]) == 1
    assert "not a certificates file" in capsys.readouterr().err


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_file_that_an_editor_saved_again_still_opens(path, encoding):
    original = Certificates.load(path)
    text = json.dumps(json.loads(path.read_text()), indent=2, sort_keys=True)
    path.write_text(text, encoding=encoding, newline="\r\n")
    assert_same(Certificates.load(path), original)


def test_a_failed_save_leaves_the_old_file(path, monkeypatch):
    before = path.read_bytes()

    def full_disk(_):
        raise OSError("no space left")

    monkeypatch.setattr("os.fsync", full_disk)
    with pytest.raises(OSError, match="no space"):
        threshold().certify(at_radius(1), num_samples=50).save(path)
    assert path.read_bytes() == before
    assert list(path.parent.iterdir()) == [path]
