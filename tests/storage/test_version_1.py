"""Stored files of format version 1 open, verify and resume."""

import json
import re
import shutil

import numpy as np
import pytest
from qiskit.circuit import Parameter, QuantumCircuit
from qiskit.primitives import StatevectorSampler
from qiskit_aer import AerSimulator

from qiskit_smoothcert import Certificates, SmoothedClassifier
from qiskit_smoothcert.__main__ import main
from qiskit_smoothcert.training import SNES, sweep
from tests.classifiers import ROWS, at_radius, three_classes, threshold
from tests.engines.runtime.calls import assert_paid_once, certify
from tests.engines.runtime.client import backend_at
from tests.engines.runtime.server import Server
from tests.execution.test_streams import tied
from tests.results.test_certificate_file import REQUESTS
from tests.storage.stored import STORED, recorded_draws
from tests.training.problems import X, Y, graded
from tests.training.test_sweep import QUICK, summary

CALLS = {
    "shots": (lambda: threshold(shots=3, draws_per_job=70), {}),
    "ties": (lambda: tied(draws_per_job=70), {}),
    "sampler": (lambda: threshold(shots=3, draws_per_job=70, sampler=StatevectorSampler()), {}),
    "uniforms": (lambda: threshold(draws_per_job=70), {"method": "randomized-clopper-pearson"}),
}


@pytest.fixture
def path(tmp_path):
    return tmp_path / "file"


@pytest.mark.parametrize("name", ["pulses", "observables"])
def test_a_classifier_opens(name):
    expected = json.loads((STORED / "classifier-v1-expected.json").read_text())[name]
    loaded = SmoothedClassifier.load(STORED / f"classifier-v1-{name}.json")
    assert loaded.fingerprint == expected["fingerprint"]
    assert loaded.classes.tolist() == ["ash", "elm", "oak"]
    assert len(loaded.history.loss) == 2
    np.testing.assert_allclose(loaded.probabilities(ROWS[:2]), expected["probabilities"], atol=1e-6)


@pytest.mark.parametrize("name", REQUESTS)
def test_certificates_open(name):
    path = STORED / f"certificates-v1-{name}.json"
    stated = [entry["radius"] for entry in json.loads(path.read_text())["inputs"]]
    assert max(stated) > 0
    np.testing.assert_allclose(Certificates.load(path).data.radius, stated, rtol=1e-9)


@pytest.mark.parametrize("file", sorted(STORED.glob("certificates-v1-*")), ids=lambda f: f.stem)
def test_certificates_are_tied_to_their_classifier(tmp_path, file):
    for sigma, status in ((0.1, 0), (0.2, 1)):
        three_classes(sigma=sigma).save(model := tmp_path / "model.json")
        assert main(["verify", str(file), "--model", str(model)]) == status


def test_certificates_without_noise_open_and_certify_nothing(tmp_path):
    document = json.loads((STORED / "certificates-v1-fixed.json").read_text())
    document["metadata"]["sigma"] = (0 * np.array(document["metadata"]["sigma"])).tolist()
    for saved in document["inputs"]:
        saved["semi_axes"] = [0.0] * len(saved["semi_axes"])
    assert any(saved["status"] == "certified" for saved in document["inputs"])
    (path := tmp_path / "old.json").write_text(json.dumps(document))
    assert Certificates.load(path).data.abstained.all()


def test_a_checkpoint_resumes(path):
    shutil.copy(STORED / "checkpoint-v1.json", path)
    options, seen = {"iterations": 6, "validation": (X, Y), "patience": 5}, []
    resumed = graded().fit(X, Y, checkpoint=path, callback=seen.append, **options)
    whole = graded().fit(X, Y, optimizer=SNES(update="paper"), **options)
    assert [record["iteration"] for record in seen] == [4, 5, 6]
    assert resumed.theta == pytest.approx(whole.theta, rel=1e-4)
    assert resumed.sigma == pytest.approx(whole.sigma, rel=1e-4)


@pytest.mark.parametrize(
    ("name", "model", "optimizer"),
    [
        ("snes", {}, "snes"),
        ("gradient", {}, "gradient"),
        ("sampler", {"sampler": StatevectorSampler(), "shots": 1}, "snes"),
    ],
)
def test_a_checkpoint_resumes_with_the_defaults_that_it_began_with(path, name, model, optimizer):
    shutil.copy(STORED / f"checkpoint-v1-{name}.json", path)
    seen, many = [], (np.tile(X, (10, 1)), np.tile(Y, 10))
    graded(theta=None, **model).fit(
        *many, optimizer=optimizer, checkpoint=path, callback=lambda r: not seen.append(r)
    )
    assert [record["iteration"] for record in seen] == [3]


def test_a_sweep_gives_its_trials_and_goes_on(tmp_path):
    storage, calls = shutil.copy(STORED / "sweep-v1.db", tmp_path), []
    expected = json.loads((STORED / "sweep-v1-expected.json").read_text())
    options = QUICK | {"storage": storage, "callback": calls.append}
    found = sweep(graded(), X, Y, (X, Y), trials=3, **options)
    assert len(calls) == 4
    stored = [(t["settings"], t["theta"], t["sigma"], t["metrics"]) for t in expected[:2]]
    assert summary(found)[:2] == stored
    assert found.trials[2].seed == expected[2]["seed"]
    assert found.trials[2].settings == pytest.approx(expected[2]["settings"])


@pytest.mark.parametrize(
    "file",
    sorted(STORED.glob("*v1*certificates.json")) + sorted(STORED.glob("certificates-v1*")),
    ids=lambda file: file.stem,
)
def test_the_report_says_what_certificates_lack(file, path):
    inputs = json.loads(file.read_text())["inputs"]
    certified = sum(saved["status"] == "certified" for saved in inputs)
    Certificates.load(file).save_report(path)
    assert f"For {certified} of {len(inputs)} " in re.sub("<.*?>", "", path.read_text())
    assert "format version 1" in path.read_text()


@pytest.mark.parametrize("name", CALLS)
@pytest.mark.parametrize("lines", [1, 3, None])
def test_a_journal_keeps_its_votes_and_takes_only_the_missing_ones(name, lines, path, drawn):
    build, options = CALLS[name]
    stored = (STORED / f"journal-v1-{name}.jsonl").read_text()
    path.write_text("".join(stored.splitlines(keepends=True)[:lines]))
    kept = recorded_draws(path)
    resumed = build().certify(at_radius(1.3, -2, 0.5), num_samples=100, journal=path, **options)
    assert sum(drawn) == 300 - kept
    whole = Certificates.load(STORED / f"journal-v1-{name}-certificates.json")
    inputs = slice(kept // 100)
    np.testing.assert_array_equal(resumed.data.counts[inputs], whole.data.counts[inputs])
    np.testing.assert_allclose(resumed.data.radius[inputs], whole.data.radius[inputs], rtol=1e-9)


def test_a_journal_with_several_looks_is_replayed_without_a_draw(path, drawn):
    shutil.copy(STORED / "journal-v1.jsonl", path)
    classifier = threshold(shots=None, draws_per_job=100)
    options = {"num_samples": 2000, "target_radius": 1, "journal": path}
    result = classifier.certify(at_radius(1.3, -2, 0.5), **options)
    assert result.data.counts.tolist() == [[55, 508], [91, 2], [43, 104]]
    assert not drawn


def test_a_journal_that_began_on_aer_goes_on_there(path):
    circuit = QuantumCircuit(1)
    circuit.initialize([0.6, 0.8])
    circuit.ry(Parameter("t"), 0)
    classifier = SmoothedClassifier(circuit, theta=[-0.25], seed=0)
    shutil.copy(STORED / "journal-v1-initialize.jsonl", path)
    with pytest.raises(ValueError, match=r"sampler=AerSimulator\(\)"):
        classifier.certify(None, num_samples=60, journal=path)
    on_aer = classifier.with_options(sampler=AerSimulator())
    result = on_aer.certify(None, num_samples=60, journal=path)
    assert result.data.counts.tolist() == [[23, 37]]
    assert (result.metadata["engine"], result.metadata["shots"]) == ("aer_simulator", 1024)


@pytest.mark.filterwarnings("ignore:The qiskit version used to generate")
def test_a_paid_journal_finds_its_jobs_and_their_receipt(path):
    stored = (STORED / "journal-v1-runtime.jsonl").read_text()
    with Server() as server:
        backend = backend_at(server.server_port)
        # Its header alone puts the run's three jobs on the server; it ends before the third's id.
        path.write_text(stored.splitlines(keepends=True)[0])
        expected = certify(backend, path).metadata
        tags = dict.fromkeys(re.findall('"tag": "(.*?)"', stored))
        for job, tag in zip(server.jobs, tags, strict=True):
            job.request["tags"][-1] = tag
        path.write_text(stored)
        assert_paid_once(server, result := certify(backend, path))
    assert result.metadata["qpu_seconds"] == pytest.approx(3 * 2.0127711)
    for name in ("reported_qpu_seconds", "started", "finished", "calibrations", "layouts"):
        assert result.metadata[name] == expected[name]
