"""Stored files of format version 2 open, verify and resume."""

import json
import shutil

import numpy as np
import pytest
from qiskit.circuit import Parameter, QuantumCircuit

from qiskit_smoothcert import Certificates, NoisySimulator, SmoothedClassifier, SmoothedEstimator
from qiskit_smoothcert._engines.simulator import StatevectorEngine
from qiskit_smoothcert._results.verification import verify
from qiskit_smoothcert.training import SNES
from tests.classifiers import assert_same, at_radius, threshold
from tests.devices import encoded_ansatz, fractional
from tests.storage.stored import STORED

ROWS, X, Y = np.array([[0.2, 0.1], [2.9, 0.3]]), at_radius(-8, -3, 2, 9), [0, 0, 1, 1]
QUESTION = {"tolerance": 0.005, "num_samples": 300}
FIT = {"tolerance": 0.05, "iterations": 6}


def device():
    return NoisySimulator(fractional([(0, 1), (1, 2), (2, 3), (3, 4)], noise_info=True))


def with_copies():
    circuit, readout = encoded_ansatz(2, reps=1)
    options = {"noise_on": "calibration", "sigma": 0.05, "shots": 15, "copies": 2, "seed": 0}
    return SmoothedClassifier(circuit, theta=[0.1] * 4, sampler=device(), **readout, **options)


def swapped(scores):
    return scores[:, ::-1]


def band(journal):
    (circuit := QuantumCircuit(1)).ry(Parameter("t"), 0)
    estimator = SmoothedEstimator(0.1, num_samples=50, seed=0)
    return estimator.run([(circuit, "Z", [1.0])], journal=journal).result()[0].data


@pytest.fixture
def copy_of(tmp_path):
    return lambda name: shutil.copy(STORED / name, tmp_path)


def test_the_files_have_version_2():
    paths = sorted(STORED.glob("*-v2*"))
    assert len(paths) == 6
    for path in paths:
        assert json.JSONDecoder().raw_decode(path.read_text())[0]["version"] == 2


def test_a_classifier_keeps_its_calibration_sites_and_layouts():
    loaded = SmoothedClassifier.load(STORED / "classifier-v2-copies.json", sampler=device())
    stored = Certificates.load(STORED / "certificates-v2.json")
    assert loaded.layouts == stored.metadata["layouts"]
    assert sorted(map(sorted, loaded.layouts)) == [[0, 1], [3, 4]]
    assert loaded.sites == with_copies().sites
    assert loaded.certify(ROWS, **QUESTION).data.label.tolist() == [0, 1]


def test_certificates_verify_and_keep_their_tolerance_and_receipt():
    path = STORED / "certificates-v2.json"
    assert "They have the circuit" in verify(path, STORED / "classifier-v2-copies.json", None)
    stored = Certificates.load(path)
    assert stored.covers_error(0.005).covered.all()
    assert stored.metadata["qpu_seconds"] > 2
    assert len(stored.metadata["tolerance"]) == 5


def test_a_classifier_takes_its_own_head_again():
    path = STORED / "classifier-v2-head.json"
    assert SmoothedClassifier.load(path, head=swapped).predict(X).tolist() == [1, 1, 0, 0]
    with pytest.raises(ValueError, match="head"):
        SmoothedClassifier.load(path, head=lambda scores: scores)


def test_journals_resume_without_a_draw_and_with_the_same_streams(copy_of, monkeypatch):
    votes, values = threshold().certify(X, **QUESTION), band(None)
    monkeypatch.setattr(StatevectorEngine, "score", lambda *_: pytest.fail("a draw was repeated"))
    assert_same(threshold().certify(X, journal=copy_of("journal-v2.jsonl"), **QUESTION), votes)
    resumed = band(copy_of("journal-v2-estimator.jsonl"))
    allowance = {"lower": -1.2e-5, "upper": 1.2e-5}  # The stored draws are in single precision.
    for name in allowance:
        assert resumed[name] == pytest.approx(values[name] + allowance[name], abs=1e-5)
    done = json.loads((STORED / "journal-v2-estimator.jsonl").read_text().splitlines()[-1])
    assert resumed.evs == np.median(done["values"][1:])  # It has no draws but those of the band.


def test_a_fit_for_a_tolerance_resumes(copy_of):
    seen, checkpoint = [], copy_of("checkpoint-v2.json")
    resumed = threshold().fit(X, Y, checkpoint=checkpoint, callback=seen.append, **FIT)
    whole = threshold().fit(X, Y, optimizer=SNES(update="paper"), **FIT)
    assert [record["iteration"] for record in seen] == [4, 5, 6]
    assert resumed.theta == pytest.approx(whole.theta, rel=1e-4)
    assert resumed.sigma == pytest.approx(whole.sigma, rel=1e-4)
