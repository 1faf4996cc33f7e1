import json
import shutil

import pytest
from qiskit import generate_preset_pass_manager

from qiskit_smoothcert import SmoothedClassifier
from qiskit_smoothcert.training import SNES
from tests.classifiers import threshold
from tests.engines.device.support import line
from tests.training.problems import X, Y, graded, outcome


@pytest.fixture
def path(tmp_path):
    return tmp_path / "checkpoint.json"


def interrupt_at(iteration):
    def callback(record):
        if record["iteration"] == iteration:
            raise KeyboardInterrupt

    return callback


@pytest.mark.parametrize("optimizer", ["snes", "gradient"])
@pytest.mark.parametrize("patience", [None, 4])
def test_a_resumed_fit_equals_an_uninterrupted_one(path, optimizer, patience):
    options = {"optimizer": optimizer, "iterations": 30, "batch_size": 3, "patience": patience}
    options["validation"] = X, [0, 0, 0, 1]
    whole = graded(theta=None, shots=8).fit(X, Y, **options)
    for iteration in (1, 3, 5):
        with pytest.raises(KeyboardInterrupt) as caught:
            graded(theta=None, shots=8).fit(
                X, Y, checkpoint=path, callback=interrupt_at(iteration), **options
            )
        assert f"{iteration} iterations are saved" in caught.value.__notes__[0]
    seen = []
    resumed = graded(theta=None, shots=8, seed=None)
    resumed.fit(X, Y, checkpoint=path, callback=seen.append, **options)
    assert seen[0]["iteration"] == 6
    assert outcome(resumed) == outcome(whole)


@pytest.mark.parametrize("optimizer", ["snes", "gradient"])
@pytest.mark.parametrize("start", [{}, {"theta": None}], ids=str)
def test_the_same_classifier_resumes_after_its_callback_stopped_it(path, optimizer, start):
    options = {"optimizer": optimizer, "iterations": 6}
    classifier, whole = graded(**start), outcome(graded(**start).fit(X, Y, **options))
    classifier.fit(X, Y, checkpoint=path, callback=lambda record: True, **options)
    assert outcome(classifier.fit(X, Y, checkpoint=path, **options)) == whole
    again = classifier.fit(X, Y, checkpoint=path, callback=pytest.fail, **options)
    assert outcome(again) == whole


@pytest.mark.filterwarnings("ignore:.*has no QubitProperties")
def test_random_weights_are_still_screened_after_a_budget_that_paid_for_nothing(path):
    options = {"optimizer": SNES(population=4), "iterations": 2}
    classifier, whole = (graded(theta=None, sampler=line(2), shots=8) for _ in range(2))
    with pytest.raises(RuntimeError, match="nothing was submitted"):
        classifier.fit(X, Y, checkpoint=path, budget=0.1, **options)
    assert classifier.theta is None
    classifier.fit(X, Y, checkpoint=path, **options)
    assert outcome(classifier) == outcome(whole.fit(X, Y, **options))


def test_a_long_fit_saves_as_it_goes(path, monkeypatch):
    monkeypatch.setattr("qiskit_smoothcert.training._loop._SECONDS_BETWEEN_SAVES", -1)
    saved = []

    def look(record):
        saved.append(json.loads(path.read_text())["state"]["iteration"])

    graded().fit(X, Y, iterations=3, checkpoint=path, callback=look)
    assert saved == [1, 2, 3]


@pytest.mark.parametrize(
    ("model", "options", "message"),
    [
        ({}, {"X": X + 0.01}, "training data"),
        ({}, {"y": 1 - Y}, "training data"),
        ({}, {"validation": (X, Y)}, "validation data"),
        ({}, {"iterations": 3}, "iterations"),
        ({}, {"optimizer": SNES(population=8)}, r"optimizer > population \(\d+ there, 8 here"),
        ({}, {"robustness": 2}, "robustness"),
        ({}, {"frozen": "a"}, "frozen"),
        ({"seed": 1}, {}, "seed"),
        ({"shots": 8}, {}, "shots"),
        ({"noise_on": "angles"}, {}, "circuit"),
        ({"sigma": 0.2}, {}, "another theta or sigma"),
    ],
)
def test_another_fit_is_refused_and_the_file_kept(path, model, options, message):
    original = {"X": X, "y": Y, "iterations": 2, "checkpoint": path}
    graded().fit(**original)
    before = path.read_bytes()
    with pytest.raises(ValueError, match=message):
        graded(**model).fit(**original | options)
    assert path.read_bytes() == before


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda text: text[:100], "truncated"),
        (lambda text: text.replace('"iteration": 2', '"iteration": 1'), "checksum"),
        (lambda text: text.replace('"version": 3', '"version": 99'), "newer"),
        (lambda text: "{}", "not a checkpoint"),
    ],
)
def test_a_damaged_file_is_refused_and_kept(path, damage, message):
    graded().fit(X, Y, iterations=2, checkpoint=path)
    path.write_text(damaged := damage(path.read_text()))
    with pytest.raises(ValueError, match=message):
        graded().fit(X, Y, iterations=2, checkpoint=path)
    assert path.read_text() == damaged


def test_a_checkpoint_that_can_no_longer_be_written_does_not_cost_the_fit(tmp_path):
    (folder := tmp_path / "unplugged").mkdir()
    with pytest.warns(UserWarning, match="out of date"):
        fitted = graded().fit(
            X,
            Y,
            iterations=1,
            checkpoint=folder / "fit.json",
            callback=lambda _: shutil.rmtree(folder),
        )
    assert outcome(fitted) == outcome(graded().fit(X, Y, iterations=1))


def test_pulses_resume_from_the_saved_classifier_if_compiling_changes(path):
    backend = line(3, ["rz", "sx", "x", "rx", "cz"])

    def compiled_on(qubit):
        manager = generate_preset_pass_manager(1, backend, initial_layout=[qubit])
        return threshold(noise_on="pulses", sampler=backend, shots=4, pass_manager=manager)

    options = {"iterations": 2, "optimizer": SNES(population=4)}
    compiled_on(0).fit(X, Y, checkpoint=path, callback=lambda record: True, **options)
    with pytest.raises(ValueError, match=r"(?s)differs in circuit.*json\.classifier\.json"):
        compiled_on(1).fit(X, Y, checkpoint=path, **options)
    kept = SmoothedClassifier.load(f"{path}.classifier.json", sampler=backend)
    resumed = kept.fit(X, Y, checkpoint=path, **options)
    assert outcome(resumed) == outcome(compiled_on(0).fit(X, Y, **options))
