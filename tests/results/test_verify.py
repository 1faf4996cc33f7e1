"""``verify --model`` passes that classifier's certificates, and names what differs in others."""

import json
import sys

import numpy as np
import pytest
from qiskit import QuantumCircuit
from qiskit.circuit import Parameter
from qiskit.primitives import StatevectorSampler
from qiskit.quantum_info import Statevector

from qiskit_smoothcert import SmoothedClassifier
from qiskit_smoothcert.__main__ import main
from qiskit_smoothcert._circuits.fingerprint import digest, outline
from tests.classifiers import ROWS, at_radius, rotation, three_classes, threshold
from tests.storage.stored import STORED

FEW = {"num_samples": 30, "alpha": 0.1}


@pytest.fixture
def verify(tmp_path, capsys):
    """Saves both files, edits the certificates, and gives the exit status and the output."""

    def run(certificates, classifier, *more, edit=lambda document: None):
        file, model = tmp_path / "c.json", tmp_path / "model.json"
        certificates.save(file)
        edit(document := json.loads(file.read_text()))
        file.write_text(json.dumps(document))
        if classifier is not None:
            classifier.save(model)
            more = "--model", str(model), *more
        return main(["verify", str(file), *more]), "".join(capsys.readouterr())

    return run


def phase_first(**options):
    """The first gate does nothing to the all-zero state, but matters for other states."""
    circuit = QuantumCircuit(1)
    circuit.rz(Parameter("a"), 0)
    circuit.ry(Parameter("b") ** 2, 0)
    return SmoothedClassifier(circuit, **{"theta": [0.3, 0.4], "seed": 0} | options)


def test_a_sigma_that_was_scaled_with_its_semi_axes_needs_the_model(verify):
    def tenfold(document):
        document["metadata"]["sigma"] = [1.0]
        for entry in document["inputs"]:
            entry["semi_axes"] = [10 * entry["semi_axes"][0]]

    result = threshold().certify(at_radius(2, -3), **FEW)
    status, output = verify(result, None, edit=tenfold)
    assert status == 0
    assert all(word in output.split("on trust")[1] for word in ("sigma", "radians", "--model"))
    status, output = verify(result, threshold(), edit=tenfold)
    assert status == 1
    assert "sigma: in 2 of 2 results; for input 0, t is 1.0 in the certificates, 0.1 in" in output


@pytest.mark.parametrize(
    ("build", "X"),
    [
        (lambda: three_classes(shots=7, sigma=[0, 0.1, 0.2] * 3), ROWS.reshape(2, 3, 3)),
        (lambda: three_classes(noise_on="angles", sites=lambda s: "q0" in s), ROWS),
        (lambda: three_classes(interpret=lambda b: b if b < 3 else None), ROWS),
        (lambda: SmoothedClassifier.load(STORED / "classifier-v1-pulses.json"), ROWS),
        (lambda: SmoothedClassifier.load(STORED / "classifier-v1-observables.json"), ROWS),
        (phase_first, None),
        (phase_first, [Statevector.from_label("+")]),
        (lambda: threshold(noise_on="angles"), at_radius(2)),
    ],
)
def test_a_classifiers_own_certificates_pass(verify, build, X):
    classifier = build()
    status, output = verify(classifier.certify(X, **FEW), classifier)
    assert (status, "--model" in output) == (0, False), output


def test_a_circuit_without_weights_passes(verify):
    circuit = QuantumCircuit(1)
    circuit.ry(0.3, 0)
    classifier = SmoothedClassifier(circuit, noise_on="angles", seed=0)
    assert verify(classifier.certify(None, **FEW), classifier)[0] == 0


@pytest.mark.parametrize(
    ("options", "named"),
    [
        ({"theta": [1e-12]}, ["theta"]),
        ({"theta": None}, ["theta"]),
        ({"shots": 5, "sigma": 0.2}, ["shots", "sigma"]),
        ({"interpret": lambda b: 1 - b}, ["circuit, readout or noise sites"]),
        ({"noise_on": "angles"}, ["circuit, readout or noise sites"]),
    ],
)
def test_another_classifier_is_refused_by_name(verify, options, named):
    status, output = verify(threshold().certify(at_radius(2), **FEW), threshold(**options))
    assert status == 1
    assert [line.split(":")[0].strip() for line in output.splitlines()[1:-1]] == named


def test_other_classes_and_another_number_of_weights(verify):
    first, second = threshold(), threshold()
    first.classes, second.classes = ["cat", "dog"], ["dog", "cat"]
    result = first.certify(at_radius(2), **FEW)
    assert "classes: ['cat', 'dog'] in the certificates, ['dog'," in verify(result, second)[1]
    first.classes, second.classes = ["a", "e\u0301"], ["a", "\xe9"]
    output = verify(first.certify(at_radius(2), **FEW), second)[1]
    assert r"from entry 1 on, ['e\u0301'] in the certificates, ['\xe9'] in" in output
    assert "theta: its length is 1 in the certificates, 9 in" in verify(result, three_classes())[1]


@pytest.mark.parametrize(
    ("noise_on", "name", "change"),
    [
        ("parameters", "inert_sites",
         lambda d: d["metadata"]["inert_sites"].append(d["metadata"]["sites"][1])),
        ("parameters", "uncovered_gates", lambda d: d["metadata"].update(uncovered_gates=[])),
        ("parameters", "disproportionate_angle",
         lambda d: d["metadata"].update(disproportionate_angle=None)),
        ("parameters", "scaled_gates", lambda d: d["metadata"].update(scaled_gates=["rz#0:q0"])),
        ("parameters", "uncovered_physical_gates",
         lambda d: d["metadata"].update(uncovered_physical_gates=[])),
        ("angles", "sites", lambda d: d["metadata"]["sites"].reverse()),
        ("angles", "noise_on", lambda d: d["metadata"].update(noise_on="pulses")),
        ("angles", "site_kinds", lambda d: d["metadata"].update(site_kinds=["amplitude"] * 2)),
        ("angles", "angle_length", lambda d: d["inputs"][0].update(angle_length=0.16)),
    ],
)  # fmt: skip
def test_what_follows_from_the_model_is_checked(verify, noise_on, name, change):
    classifier = phase_first(noise_on=noise_on, sigma=[0, 0.1])
    result = classifier.certify(None, **FEW)
    assert verify(result, None, edit=change)[0] == 0
    status, output = verify(result, classifier, edit=change)
    assert (status, output.splitlines()[1].split(":")[0].strip()) == (1, name)


def test_what_version_1_did_not_record_is_reported(verify):
    def as_version_1(document):
        document["version"], document["inputs"][0]["site_angles"] = 1, [0.3, 0.4]
        del document["inputs"][0]["angle_length"]
        fingerprint = digest(outline(phase_first()._model.describe()))
        document["metadata"] |= {"notes": [], "fingerprint": fingerprint}
        for name in ("shared_gates", "scaled_gates", "prepares_states", "uncovered_physical_gates"):
            del document["metadata"][name]

    result = phase_first().certify([Statevector.from_label("+")], **FEW)
    assert "leave out" not in verify(result, phase_first())[1]
    status, output = verify(result, phase_first(), edit=as_version_1)
    assert status == 0
    assert "has scaled_gates=['ry#0:q0']" in output
    assert "has prepares_states=True" in output


def test_angles_that_depend_on_the_inputs_are_named_as_trusted(verify):
    classifier = three_classes(noise_on="angles")
    output = verify(classifier.certify(ROWS, **FEW), classifier)[1]
    assert "the angles that they give to 6 of the sites" in output


def test_every_theta_and_sigma_of_a_pub_must_be_the_models(verify):
    X = at_radius(2, 3, 4)
    pubs = [(X, np.zeros((2, 1, 1))), (X, [[[0]], [[0.5]]]), (X, None, [[0.1], [0.1], [0.3]])]
    same, thetas, sigmas = threshold().run(pubs, **FEW).result()
    assert verify(same, threshold())[0] == 0
    assert "theta: in 3 of 6 results; for input 3" in verify(thetas, threshold())[1]
    assert "sigma: in 1 of 3 results; for input 2" in verify(sigmas, threshold())[1]


def test_auto_shots_mean_what_they_do_on_the_engine_that_ran(verify):
    def sampled(**options):
        moved = rotation(1.0).with_options(sampler=StatevectorSampler(), **options)
        return moved.certify(None, num_samples=5, alpha=0.1)

    status, output = verify(result := sampled(), rotation(1.0))
    assert (status, "1024 shots a vote" in output) == (0, True)
    assert verify(result, rotation(1.0, shots=None))[0] == 1
    assert verify(sampled(shots=3), rotation(1.0))[0] == 1
    assert verify(rotation(1.0, shots=1024).certify(None, **FEW), rotation(1.0))[0] == 1


def test_a_wide_readout_is_named_on_the_command_line(verify, tmp_path, monkeypatch):
    (tmp_path / "wide.py").write_text("def low(b): return b & 1\ndef high(b): return b >> 20\n")
    monkeypatch.syspath_prepend(tmp_path)
    circuit = QuantumCircuit(21)
    circuit.ry(Parameter("t"), 0)
    classifier = SmoothedClassifier(
        circuit, theta=[3], interpret=lambda b: b % 2, num_classes=2, shots=1, seed=0
    )
    result = classifier.certify(None, num_samples=5, alpha=0.1)
    for wrong in ([], ["--interpret", "wide:high"]):
        status, output = verify(result, classifier, *wrong)
        assert (status, "--interpret MODULE:FUNCTION" in output) == (1, True)
    assert verify(result, classifier, "--interpret", "wide:low")[0] == 0
    del sys.modules["wide"]
