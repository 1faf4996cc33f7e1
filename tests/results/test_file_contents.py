"""What files keep of the labels, what they reveal of X, and what they say of a wrong entry."""

import json
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from enum import Enum
from fractions import Fraction
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from qiskit import QuantumCircuit
from qiskit.circuit import Parameter

from qiskit_smoothcert import Certificates, SmoothedClassifier
from qiskit_smoothcert.__main__ import main
from qiskit_smoothcert._results import report
from tests.classifiers import at_radius, threshold

X = at_radius(-4, 4)


class Phase(Enum):
    TRIVIAL = "t"
    ORDERED = "o"


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(report, "HAS_MATPLOTLIB", False)


def save_both(classes):
    classifier = threshold()
    classifier.classes = classes
    classifier.save("m.json")
    classifier.certify(X, num_samples=50).save("c.json")


def report_with(labels):
    Path("y.json").write_text(json.dumps(labels))
    return main(["report", "c.json", "--labels", "y.json"])


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    "classes",
    [
        list(Phase),
        [Decimal("0.10"), Decimal("2.5")],
        [date(2024, 2, 29), date(2025, 1, 1)],
        [datetime(2024, 2, 29, 12, tzinfo=UTC), timedelta(days=3)],
        pd.Series([(1, Phase.TRIVIAL), Fraction(1, 3)]),
    ],
    ids=lambda classes: type(classes[0]).__name__,
)
def test_labels_come_back_as_they_were(classes):
    save_both(classes)
    for labels in (
        SmoothedClassifier.load("m.json").predict(X),
        Certificates.load("c.json").data.label,
    ):
        assert list(map(repr, labels)) == list(map(repr, classes))
    assert main(["verify", "c.json", "--model", "m.json"]) == 0
    assert report_with([str(label) for label in classes]) == 0


def test_an_enum_that_is_not_defined_is_asked_for_and_does_not_stop_a_check(tmp_path):
    save_both(list(Phase))
    for file in tmp_path.iterdir():
        file.write_text(file.read_text().replace(__name__, "antigravity"))
    for load, name in (SmoothedClassifier.load, "m.json"), (Certificates.load, "c.json"):
        with pytest.raises(ValueError, match=r"Phase\.TRIVIAL, whose Enum .* not defined"):
            load(name)
    assert main(["verify", "c.json", "--model", "m.json"]) == 0
    assert report_with(["Phase.TRIVIAL", "Phase.TRIVIAL"]) == 0
    assert "Right and certified: 1 of 2" in (tmp_path / "c.html").read_text()


def test_other_objects_are_refused_by_save_and_do_not_stop_a_run(tmp_path):
    classifier = threshold(head=np.exp)
    classifier.classes = [pd.Interval(0, 1), pd.Interval(1, 2)]
    result = classifier.certify(X, num_samples=50, journal="run")
    assert (tmp_path / "run.classifier.json").exists()
    for saved in classifier, result:
        with pytest.raises(ValueError, match=r"Interval.* could not be restored"):
            saved.save("file.json")
    assert not (tmp_path / "file.json").exists()


def test_a_file_does_not_single_out_a_feature():
    circuit, x = QuantumCircuit(1), Parameter("x")
    circuit.ry(x, 0)
    classifier = SmoothedClassifier(circuit, input_params=[x], noise_on="angles", seed=0)

    def revealed(value):
        classifier.certify([[value]], num_samples=20).save("c.json")
        document = json.loads(Path("c.json").read_text())
        return document["inputs"][0]["angle_length"], document["metadata"]["input_fingerprint"]

    (length, short_hash), (other_length, _) = revealed(0.731), revealed(0.732)
    assert 7.32 <= length == other_length < 7.31 * 1.022
    assert len(short_hash) == 2
    many = classifier.certify(np.linspace(0, 1, 40)[:, None], num_samples=20)
    assert len(many.metadata["input_fingerprint"]) == 64


@pytest.mark.parametrize(
    ("part", "entry", "value"),
    [
        ("classes", "dtype", "text"),
        ("classes", "labels", [{"Decimal": "x"}, None]),
        ("classes", "labels", [0.5, 1.5]),
        ("metadata", "theta", [[[0.0]]]),
        ("metadata", "weights", []),
        ("metadata", "input_shape", [7]),
        ("procedure", "looks", 50),
        ("procedure", "num_bets", "many"),
    ],
)
def test_a_wrong_entry_is_named(tmp_path, part, entry, value):
    save_both([0, 1])
    document = json.loads((tmp_path / "c.json").read_text())
    document[part][entry] = value
    (tmp_path / "c.json").write_text(json.dumps(document))
    with pytest.raises(ValueError, match=f"damaged: .*{entry}"):
        Certificates.load("c.json")


@pytest.mark.parametrize("labels", [[0, {"y": 1}], [0, None], [[{}], [{}]], [0], ["0", "1"]])
def test_wrong_labels_are_blamed_on_their_file(capsys, labels):
    save_both([0, 1])
    assert report_with(labels) == 1
    assert "--labels y.json" in capsys.readouterr().err
