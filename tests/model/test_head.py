"""A classical head after the circuit, against closed forms."""

import numpy as np
import pytest
from qiskit import QuantumCircuit
from qiskit.circuit import Parameter
from qiskit_aer import AerSimulator
from qiskit_aer.noise import NoiseModel
from scipy.stats import binom, norm
from sklearn.tree import DecisionTreeClassifier

from qiskit_smoothcert import NoisySimulator, SmoothedClassifier
from qiskit_smoothcert.__main__ import main
from tests.classifiers import assert_same
from tests.devices import fractional

X = np.array([[0.6], [1.5], [2.4]])


def thirds(scores):
    """Three classes from one expectation: above 0.5, between, and below -0.5."""
    z = scores[:, 0]
    return np.column_stack([z - 0.5, 0 * z, -z - 0.5])


def classifier(head=thirds, **options):
    x, w = Parameter("x"), Parameter("w")
    circuit = QuantumCircuit(1)
    circuit.ry(x + w, 0)
    defaults = {"observables": "Z", "theta": [0.0], "sigma": 0.25, "seed": 0}
    return SmoothedClassifier(circuit, input_params=[x], head=head, **defaults | options)


def test_the_votes_and_radii_are_those_of_the_closed_form():
    clf = classifier()
    result = clf.certify(X, num_samples=20_000)
    below = norm.cdf((np.pi * np.array([-1, 1, 2, 4]) / 3 - X) / 0.25)
    assert result.data.counts / 20_000 == pytest.approx(np.diff(below), abs=0.01)
    distance = np.abs(X - np.pi * np.array([1, 2]) / 3).min(axis=1)
    assert (result.data.radius * 0.25 <= (distance[0], np.pi / 6, distance[2])).all()
    assert (result.data.radius * 0.25 >= 0.9 * distance).all()
    assert clf.predict(X).tolist() == clf.classes.tolist() == [0, 1, 2]
    assert clf.probabilities(X) == pytest.approx(thirds(np.cos(X)))
    assert any("head" in note for note in result.metadata["notes"])


def three_quarters(shares):
    return np.column_stack([shares[:, 0] >= 0.75, shares[:, 0] < 0.75])


@pytest.mark.parametrize("sampler", [None, AerSimulator(), NoisySimulator(NoiseModel())])
def test_a_head_sees_each_draws_shots_on_every_engine(sampler):
    options = {"observables": None, "sampler": sampler, "shots": 4, "sigma": 1e-6}
    result = classifier(three_quarters, **options).certify(X[1], num_samples=1000)
    assert result.data.counts[0, 0] / 1000 == pytest.approx(
        binom.sf(2, 4, np.cos(0.75) ** 2), abs=0.05
    )


def at_zero(head):
    """Z is exactly 0 in every draw, but no simulator computes it so."""
    circuit, (a, b) = QuantumCircuit(2), map(Parameter, "ab")
    circuit.h(0)
    circuit.cx(0, 1)
    circuit.ry(a, 0)
    circuit.rxx(b, 0, 1)
    clf = SmoothedClassifier(circuit, observables=["IZ", "ZI"], theta=[0.4, 0.9], head=head, seed=0)
    return clf.certify(None, num_samples=2000).data.counts[0]


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_rounding_settles_no_vote(dtype):
    assert at_zero(lambda s: np.column_stack([s[:, 0] < 0, s[:, 0] >= 0])).tolist() == [0, 2000]
    assert at_zero(lambda s: np.tanh(1e9 * s).astype(dtype)) == pytest.approx(1000, abs=90)
    off = np.array([1, 1 + 2 * np.finfo(dtype).eps], dtype)
    assert at_zero(lambda s: (s.astype(dtype) + 5) * off) == pytest.approx(1000, abs=90)


@pytest.mark.parametrize("options", [{}, {"tolerance": 0.1}, {"tolerance": 0.1, "shots": 50}])
def test_snes_trains_through_a_head(options):
    rows, labels = np.array([[-0.2], [0.1], [0.8], [1.1], [1.8], [2.1]]), list("aabbcc")
    options, outcomes = dict(options), {}
    if shots := options.pop("shots", None):
        outcomes = {"observables": None, "shots": shots, "head": lambda p: thirds(2 * p - 1)}
    clf = classifier(sigma=0.1, **outcomes).fit(rows, labels, iterations=80, **options)
    assert clf.theta == pytest.approx([np.pi / 2 - 0.95], abs=0.2)
    assert clf.certify(rows, tolerance=0.1).certified_accuracy(labels, tolerance=0.1) == 1


def test_a_stress_test_and_advice_count_the_heads_classes():
    clf = classifier(lambda p: thirds(2 * p - 1), observables=None)
    assert clf.stress_test(X, [0, 1, 2], 0.01, trials=2).smoothed.tolist() == [1, 1]
    assert clf.advise(X, executions=30_000).shots > 2  # One shot can never give the middle class.


def test_what_cannot_work_with_a_head_is_refused():
    clf = classifier(three_quarters, observables=None)
    with pytest.raises(ValueError, match="which a head does not give"):
        clf.fit(X, [0, 1, 1], optimizer="gradient")
    with pytest.raises(ValueError, match="readout is by a head"):
        clf.fit(X, [0, 1, 1], objective="paper")
    with pytest.raises(ValueError, match="scores of a head"):
        clf.certify(X, rule="mean")
    with pytest.raises(ValueError, match="a head that returns one column for each label"):
        clf.fit(X, list("abc"))


@pytest.mark.parametrize(
    ("head", "message"),
    [
        (lambda s: (s[:, 0] > 0).astype(int), r"shape \(256, classes\).*predict_proba"),
        (lambda s: s, "2 to 1024 classes"),
        (lambda s: thirds(s) * 1j, "real class scores"),
        (lambda s: np.where(s > 0.9, np.nan, thirds(s)), "finite class scores"),
        (lambda s: thirds(s).astype(np.float16), "single or double precision"),
        (lambda s: thirds(s - s.mean()), "in any batch"),
        (lambda s: thirds(s) * np.random.default_rng().integers(2, size=s.shape), "dropout"),
    ],
)
def test_a_bad_head_is_refused_at_once(head, message):
    with pytest.raises(ValueError, match=message):
        classifier(head)


def test_a_model_in_place_of_its_method_and_a_constant_head_are_named():
    with pytest.raises(TypeError, match=r"head=model\.predict_proba"):
        classifier(DecisionTreeClassifier())
    with pytest.warns(UserWarning, match="ranks the classes alike"):
        classifier(lambda s: s + np.array([0.0, 1.0]))


def test_a_head_that_is_trained_again_is_noticed(tmp_path):
    tree = DecisionTreeClassifier().fit([[-1], [1]], [0, 1])
    clf = classifier(tree.predict_proba)
    tree.fit([[-1], [1]], [1, 0])
    for call in (clf.certify, clf.probabilities, lambda X: clf.fit(X, [0, 1, 1])):
        with pytest.raises(ValueError, match="probes have changed"):
            call(X)
    with pytest.raises(ValueError, match="probes have changed"):
        clf.save(tmp_path / "clf.json")


def other(scores):
    return thirds(scores + 1e-6)


def test_a_journal_does_not_mix_heads(tmp_path):
    first = classifier().certify(X, num_samples=100, journal=tmp_path / "j")
    again = classifier(lambda s: thirds(s)).certify(X, num_samples=100, journal=tmp_path / "j")
    assert_same(again, first)
    with pytest.raises(ValueError, match="differs in circuit"):
        classifier(other).certify(X, num_samples=100, journal=tmp_path / "j")


def test_a_journal_resumes_on_a_machine_where_the_head_rounds_differently(tmp_path):
    def here(scores):
        return thirds(scores).astype(np.float32)

    def elsewhere(scores):
        return np.nextafter(here(scores), np.float32(2))

    call = {"num_samples": 100, "journal": tmp_path / "j"}
    first = classifier(here).certify(X, **call)
    with pytest.raises(ValueError, match=r"(?s)differs in circuit.*load\(.*j\.classifier\.json"):
        classifier(elsewhere).certify(X, **call)
    kept = SmoothedClassifier.load(tmp_path / "j.classifier.json", head=elsewhere)
    assert_same(kept.certify(X, **call), first)


@pytest.mark.parametrize("noise_on", ["parameters", "calibration"])
def test_a_file_takes_its_head_again(tmp_path, noise_on):
    path, where = tmp_path / "clf.json", {"sampler": fractional([(0, 1)]), "sigma": 0.05}
    clf = classifier(noise_on=noise_on, shots=8, **where)
    clf.classes = ["high", "middle", "low"]
    clf.save(path)
    loaded = SmoothedClassifier.load(path, sampler=None, head=lambda s: thirds(s) * (1 + 1e-12))
    assert loaded.fingerprint == clf.fingerprint
    assert loaded.with_options(noise_on="angles").predict(X).tolist() == ["high", "middle", "low"]
    with pytest.raises(ValueError, match="none was given"):
        SmoothedClassifier.load(path)
    with pytest.raises(ValueError, match="this one gives other values"):
        SmoothedClassifier.load(path, head=other)


def test_a_file_without_a_head_takes_none(tmp_path):
    classifier(None).save(path := tmp_path / "clf.json")
    with pytest.raises(ValueError, match="without a head"):
        SmoothedClassifier.load(path, head=thirds)


def test_verify_ties_certificates_to_their_head(tmp_path):
    certificates, model = str(tmp_path / "c.json"), str(tmp_path / "m.json")
    classifier().certify(X, num_samples=100).save(certificates)
    for head, status in ((thirds, 0), (other, 1)):
        classifier(head).save(model)
        assert main(["verify", certificates, "--model", model]) == status
