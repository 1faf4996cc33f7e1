import json
import threading

import numpy as np
import pytest
from qiskit import QuantumCircuit, transpile
from qiskit.circuit import Parameter
from qiskit.primitives import StatevectorSampler
from qiskit.quantum_info import Statevector

from qiskit_smoothcert import SmoothedClassifier
from tests.classifiers import ROWS, assert_same, at_radius, rotation, three_classes, threshold


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.json"


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"shots": 33, "seed": None},
        {"noise_on": "angles", "sites": lambda name: name.startswith("p#")},
        {"interpret": None, "observables": [{"ZII": 1, "XXI": 0.1}, "IZI", "IIY"]},
    ],
)
def test_a_loaded_classifier_gives_the_same_certificates(path, options):
    classifier = three_classes(**options).fit(ROWS, ["oak", "elm", "ash"] * 2, iterations=2)
    classifier.save(path)
    loaded = SmoothedClassifier.load(path)
    assert_same(*(c.certify(ROWS, num_samples=300) for c in (loaded, classifier)))
    assert (loaded.fingerprint, loaded.sites) == (classifier.fingerprint, classifier.sites)
    assert loaded.history.to_dict() == classifier.history.to_dict()


def test_a_sampler_with_a_lock_and_a_lambda_are_no_obstacle(path):
    sampler = StatevectorSampler()
    sampler.lock, sampler.token = threading.Lock(), "secret-token"
    classifier = threshold(sampler=sampler, interpret=lambda b: 1 - b, sigma=0.05)
    classifier.save(path)
    loaded, X = SmoothedClassifier.load(path), at_radius(-9, 9)
    assert (loaded.theta, loaded.sigma, loaded.shots) == ([0], [0.05], 1024)
    assert loaded.predict(X).tolist() == classifier.predict(X).tolist() == [1, 0]
    assert "secret-token" not in path.read_text()


def test_an_unfitted_exact_classifier_loads_onto_a_sampler(path):
    rotation().save(path)
    loaded = SmoothedClassifier.load(path, sampler=StatevectorSampler())
    assert (loaded.theta, loaded.shots) == (None, 1024)


def test_a_layout_and_a_weight_without_a_gate_are_kept(path):
    circuit = QuantumCircuit(2, global_phase=Parameter("a"))
    circuit.rx(Parameter("t"), 0)
    laid_out = transpile(circuit, coupling_map=[[0, 1], [1, 2]], initial_layout=[2, 0])
    SmoothedClassifier(laid_out, theta=[0, np.pi]).save(path)
    assert SmoothedClassifier.load(path).predict(Statevector.from_label("10")).tolist() == [3]


def test_a_wide_readout_is_passed_again_and_checked(path):
    circuit = QuantumCircuit(30)
    circuit.ry(Parameter("t"), range(30))
    options = {"theta": [3], "num_classes": 2, "shots": 3}
    SmoothedClassifier(circuit, interpret=lambda b: b.bit_count() > 15, **options).save(path)
    for wrong in (None, lambda b: b % 2):
        with pytest.raises(ValueError, match=r"load\(path, interpret="):
            SmoothedClassifier.load(path, interpret=wrong)
    loaded = SmoothedClassifier.load(path, interpret=lambda b: int(b.bit_count() >= 16))
    assert loaded.predict(None, num_samples=3).tolist() == [1]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda d: d.update(version=4), "upgrade"),
        (lambda d: d.update(format="qiskit_smoothcert.certificates"), "not a classifier file"),
        (lambda d: d.update(sigma=[0.1, 0.1]), "damaged: sigma has 2 entries"),
        (lambda d: d.pop("theta"), "lacks the entry 'theta'"),
        (lambda d: d["source"]["qpy"].update(sha256="0"), "checksum"),
        (lambda d: d["source"]["qpy"].update(zlib_base64="AAAA"), "damaged"),
    ],
)
def test_damaged_foreign_and_newer_files_are_refused(path, change, message):
    rotation(1.0).save(path)
    document = json.loads(path.read_text())
    change(document)
    path.write_text(json.dumps(document))
    with pytest.raises(ValueError, match=message):
        SmoothedClassifier.load(path)


def test_exact_votes_do_not_load_onto_a_sampler(path):
    rotation(1.0, shots=None).save(path)
    with pytest.raises(ValueError, match=r"load\(path\)\.with_options\(sampler="):
        SmoothedClassifier.load(path, sampler=StatevectorSampler())


def test_angles_that_the_transpiler_left_unsimplified_keep_their_fingerprint(path):
    w = Parameter("w")
    for first, second in np.random.default_rng(0).uniform(-2, 2, (30, 2)).round(2).tolist():
        circuit = QuantumCircuit(2)
        circuit.cu(0.3, first + w / 2, second, 0, 0, 1)
        clf = SmoothedClassifier(
            transpile(circuit, basis_gates=["rz", "sx", "cx"], optimization_level=0)
        )
        clf.save(path)
        assert SmoothedClassifier.load(path).fingerprint == clf.fingerprint
