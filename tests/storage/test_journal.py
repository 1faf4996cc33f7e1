import json
from contextlib import closing

import pytest
from qiskit import generate_preset_pass_manager

from qiskit_smoothcert import SmoothedClassifier
from qiskit_smoothcert._engines.simulator import StatevectorEngine
from qiskit_smoothcert._storage.journal import Journal
from qiskit_smoothcert._storage.schemas import DoneLine, JournalPart
from tests.classifiers import assert_same, at_radius, threshold

X = at_radius(1.3, -2, 0.5)
OPTIONS = {"num_samples": 2000, "target_radius": 1}


def classifier(**options):
    return threshold(**{"shots": 500, "draws_per_job": 100, **options})


@pytest.fixture
def scored(monkeypatch):
    """The names of the batches that are simulated."""
    names, score = [], StatevectorEngine.score
    monkeypatch.setattr(
        StatevectorEngine, "score", lambda e, b, a: names.append(b.name) or score(e, b, a)
    )
    return names


@pytest.fixture
def path(tmp_path):
    return tmp_path / "run.journal"


def test_a_journal_cut_anywhere_resumes_to_the_same_certificates(path, scored):
    whole = classifier().certify(X, journal=path, **OPTIONS)
    assert_same(whole, classifier().certify(X, **OPTIONS))
    content, chunks = path.read_bytes(), len(set(scored))
    ends = [index + 1 for index, byte in enumerate(content) if byte == ord("\n")]
    for cut in [0, 5, ends[0] - 9, ends[0] - 1, ends[3] - 1, ends[3], ends[4] - 20, ends[-1]]:
        path.write_bytes(content[:cut])
        scored.clear()
        assert_same(classifier().certify(X, journal=path, **OPTIONS), whole)
        assert len(scored) == chunks - sum(end - 1 <= cut for end in ends[1:])
        assert len([json.loads(line) for line in path.read_text().splitlines()]) == 1 + chunks


def test_a_chunk_recorded_twice_counts_once(path):
    whole = classifier().certify(X, journal=path, **OPTIONS)
    lines = path.read_text().splitlines(keepends=True)
    path.write_text("".join(lines + lines[1:]))
    assert_same(classifier().certify(X, journal=path, **OPTIONS), whole)


def test_a_drawn_seed_is_read_back(path):
    first = classifier(seed=None).certify(X, journal=path, **OPTIONS)
    path.write_text("".join(path.read_text().splitlines(keepends=True)[:2]))
    second = classifier(seed=None).certify(X, journal=path, **OPTIONS)
    assert_same(second, first)
    assert second.metadata["seed"] == first.metadata["seed"]


@pytest.mark.parametrize(
    ("model", "call", "name"),
    [
        ({"theta": [1e-9]}, {}, "theta"), ({"sigma": 0.2}, {}, "sigma"),
        ({"shots": 7}, {}, "shots"),
        ({"seed": 1}, {}, "seed"), ({"interpret": lambda b: 1 - b}, {}, "circuit"),
        ({}, {"alpha": 0.01}, "alpha"), ({}, {"X": X[::-1]}, "X"),
        ({}, {"num_samples": 3000}, "num_samples"),
    ],
)  # fmt: skip
def test_another_run_is_refused_and_the_journal_is_untouched(path, model, call, name):
    classifier().certify(X, journal=path, **OPTIONS)
    before = path.read_bytes()
    with pytest.raises(ValueError, match=f"differs in {name} "):
        classifier(**model).certify(**{"X": X, "journal": path, **OPTIONS, **call})
    assert path.read_bytes() == before


def test_a_second_writer_is_refused_at_once(path):
    with closing(Journal(path)), pytest.raises(RuntimeError, match="another run is writing"):
        classifier().run([(X,)], journal=path)


@pytest.mark.parametrize("content", ["my notes", "a,b\n1,2\n", '{"format": "other"}\n'])
def test_a_file_that_is_no_journal_is_never_overwritten(path, content):
    path.write_text(content)
    with pytest.raises(ValueError, match="not a journal file"):
        classifier().certify(X, journal=path)
    assert path.read_text() == content


def test_a_changed_count_is_noticed_and_its_line_can_be_deleted(path):
    whole = classifier().certify(X, journal=path, **OPTIONS)
    path.write_text(path.read_text().replace('"summary": [[', '"summary": [[1', 1))
    with pytest.raises(ValueError, match=r"line 2 .* is damaged.*delete that line"):
        classifier().certify(X, journal=path, **OPTIONS)
    header, _, *rest = path.read_text().splitlines(keepends=True)
    path.write_text("".join([header, *rest]))
    assert_same(classifier().certify(X, journal=path, **OPTIONS), whole)


def test_a_damaged_header_is_not_to_be_deleted(path):
    classifier().certify(X, journal=path, **OPTIONS)
    path.write_text(path.read_text().replace('"shots": 500', '"shots": 501', 1))
    with pytest.raises(ValueError, match=r"line 1 .* is damaged.*a new path"):
        classifier().certify(X, journal=path, **OPTIONS)


def test_recorded_votes_are_never_credited_to_another_input(path):
    def run():
        return threshold().certify(at_radius(0, 1.3), journal=path, **OPTIONS).data

    assert run().status.tolist() == ["refuted", "certified"]
    header, *records = map(json.loads, path.read_text().splitlines())
    path.unlink()
    # As if shots that were taken again had stopped the other input first.
    with closing(Journal(path)) as journal:
        journal.begin([JournalPart(**header["parts"][0])])
        for record in records:
            del record["kind"], record["crc"]
            journal.append(DoneLine(**record | {"summary": record["summary"][::-1]}))
    assert run().status.tolist()[0] != "certified"


def test_pulses_resume_from_the_saved_classifier_if_compiling_changes(path):
    def compiled_on(qubit):
        line = {"basis_gates": ["rz", "sx", "cz"], "coupling_map": [[0, 1]]}
        manager = generate_preset_pass_manager(1, initial_layout=[qubit], **line)
        return threshold(noise_on="pulses", pass_manager=manager, seed=None)

    first = compiled_on(0).certify(X, journal=path, **OPTIONS)
    with pytest.raises(ValueError, match=r"(?s)differs in circuit.*run\.journal\.classifier\.json"):
        compiled_on(1).certify(X, journal=path, **OPTIONS)
    kept = SmoothedClassifier.load(f"{path}.classifier.json")
    assert_same(kept.certify(X, journal=path, **OPTIONS), first)
