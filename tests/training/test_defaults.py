"""What the default training takes from the circuit and the data, and how it spends its draws."""

import json

import numpy as np
import pytest
from qiskit import QuantumCircuit
from qiskit.circuit import Parameter, ParameterVector

from qiskit_smoothcert import SmoothCertWarning, SmoothedClassifier
from qiskit_smoothcert._engines.simulator import StatevectorEngine
from qiskit_smoothcert._model.noise import Noise
from qiskit_smoothcert._model.tolerance import Tolerance
from qiskit_smoothcert.training import SNES
from qiskit_smoothcert.training._objectives import CoverageLoss
from qiskit_smoothcert.training._units import Units
from tests.training.problems import X, Y, graded, outcome, threshold

both = pytest.mark.parametrize("optimizer", ["snes", "gradient"])
a, b, x, z = map(Parameter, "abxz")


def rotated(*angles, **options):
    circuit = QuantumCircuit(1)
    for angle in angles:
        circuit.ry(angle, 0)
    features = [feature for feature in (x, z) if feature in circuit.parameters]
    return SmoothedClassifier(circuit, input_params=features, seed=0, **options)


@pytest.fixture
def batches(monkeypatch):
    seen, score = [], StatevectorEngine.score

    def watched(engine, batch, *more):
        seen.append(batch)
        return score(engine, batch, *more)

    monkeypatch.setattr(StatevectorEngine, "score", watched)
    return seen


@pytest.mark.parametrize(
    ("angles", "sizes", "gains"),
    [
        ([x + z + a, b], [1, 1], [False, False]),
        ([x + z + a / 5, 4 * b, b], [5, 1 / 4], [False, False]),
        ([a * x + z + b], [1 / 5, 1], [True, False]),
        ([a * x + b * z], [1 / 50**0.5, 1 / 200**0.5], [True, True]),
        ([(a * x).arctan(), z + b.log()], [1 / 5, 1], [True, False]),
        ([a * b * x + z], [1 / 50**0.5] * 2, [True, True]),
    ],
)
def test_a_weights_unit_is_what_turns_its_angle_by_a_radian(angles, sizes, gains):
    features = np.array([[1.0, 2], [-7, 14]])  # Their root mean squares are 5 and 10.
    units = Units.measured(rotated(*angles)._model, features)
    assert units.sizes[2:] == pytest.approx(sizes, rel=1e-3)
    assert units.is_gain[2:].tolist() == gains


@both
@pytest.mark.parametrize("noise_on", ["parameters", "angles"])
def test_the_unit_of_a_feature_does_not_matter(optimizer, noise_on):
    options = {"optimizer": optimizer, "iterations": 40}
    small, large = (
        rotated(a * x + b, noise_on=noise_on).fit(X * size, Y, **options) for size in (1e-3, 1e3)
    )
    assert small.theta == pytest.approx(large.theta * [1e6, 1], rel=0.02)
    factors = [1e6, 1] if noise_on == "parameters" else 1
    assert small.sigma == pytest.approx(large.sigma * factors, rel=0.02)
    assert large.probabilities(X * 1e3).argmax(axis=1).tolist() == Y.tolist()


@both
def test_reuploading_learns_a_band_of_a_raw_feature(optimizer):
    gains, offsets, turns = (ParameterVector(name, 3) for name in "gop")
    circuit = QuantumCircuit(1)
    for gain, offset, turn in zip(gains, offsets, turns, strict=True):
        circuit.rz(turn, 0)
        circuit.ry(gain * x + offset, 0)
    raw = np.random.default_rng(3).uniform(-300, 300, (160, 1))
    inside = np.abs(raw[:, 0]) < 150
    classifier = SmoothedClassifier(circuit, input_params=[x], seed=0)
    classifier.fit(raw[:80], inside[:80], optimizer=optimizer, iterations=150)
    assert np.mean(classifier.probabilities(raw[80:]).argmax(axis=1) == inside[80:]) > 0.9


@pytest.mark.parametrize(("update", "directions"), [("auto", 16), ("paper", 4)])
def test_only_the_papers_update_shares_its_draws(batches, update, directions):
    graded().fit(X, Y, optimizer=SNES(population=8, update=update), iterations=1)
    (batch,) = batches
    assert len(batch.offsets) == 32
    assert len(np.unique(np.abs(batch.offsets), axis=0)) == directions


def test_the_draws_go_to_the_inputs_near_the_boundary(batches):
    features = np.tile([-1.4] * 9 + [-0.05] + [1.4] * 9 + [0.05], 2)[:, None]
    classifier = threshold(theta=[np.pi / 2])
    classifier.fit(features, features[:, 0] > 0, frozen=True, batch_size=8, iterations=40)
    picked = np.concatenate([batch.values[:, 0] for batch in batches[20:]])
    assert 0.6 < np.mean(np.abs(picked) < 1) < 0.9  # They are a tenth of the data.


def test_the_estimated_slopes_are_those_of_the_mean_loss(tmp_path):
    """Adam's first moment after one step is a tenth of them; the truth is by quadrature."""
    options = {"iterations": 1, "robustness": 0, "checkpoint": tmp_path / "fit.json"}
    threshold(theta=[1.2], sigma=0.3).fit(X, Y, optimizer=SNES(population=20_000), **options)
    moments = json.loads(options["checkpoint"].read_text())["state"]["moments"]
    nodes, weights = np.polynomial.hermite_e.hermegauss(150)

    def mean_loss(theta, log_sigma):
        leads = np.cos(X + theta + np.exp(log_sigma) * nodes) * (1 - 2 * Y[:, None])
        return np.mean(np.logaddexp(0, -leads / 0.05) @ weights) / weights.sum()

    point = np.array([1.2, np.log(0.3)])
    truth = [(mean_loss(*point + h) - mean_loss(*point - h)) / 0.1 for h in 0.05 * np.eye(2)]
    assert 10 * np.ravel(moments[0]) == pytest.approx(truth, rel=0.08)


def test_a_fit_comes_back_from_noise_that_has_drowned_its_votes():
    options = {"optimizer": SNES(max_sigma=50), "iterations": 300}
    classifier = threshold(theta=[np.pi / 2], sigma=6).fit(X, Y, frozen=True, **options)
    assert classifier.sigma[0] < 0.6


@both
def test_a_fit_at_chance_says_so(optimizer):
    with pytest.warns(SmoothCertWarning, match="no better than naming the commonest class"):
        threshold().fit([[0.3]] * 4, [0, 0, 0, 1], optimizer=optimizer, iterations=30)


@pytest.mark.filterwarnings("error")
def test_a_fit_that_has_learned_is_silent():
    threshold().fit(X, Y, iterations=30)


def test_a_checkpoint_keeps_its_update_and_its_units(tmp_path, monkeypatch):
    def fitted(path, **options):
        return graded(theta=None).fit(X, Y, iterations=6, checkpoint=path, **options)

    paper = {"optimizer": SNES(update="paper")}
    for name, options in {"paper": paper, "gradient": {"optimizer": "gradient"}}.items():
        fitted(tmp_path / name, callback=lambda record: record["iteration"] == 3, **options)
    by_ranks, by_gradients = fitted(None, **paper), fitted(None, optimizer="gradient")
    assert outcome(fitted(tmp_path / "paper")) == outcome(by_ranks) != outcome(fitted(None))
    monkeypatch.setattr(Units, "measured", lambda model, _: Units.plain(model))
    assert outcome(fitted(tmp_path / "gradient", optimizer="gradient")) == outcome(by_gradients)


def test_for_a_tolerance_a_wrong_input_keeps_its_weight_and_a_large_radius_is_not_sought():
    sigma = np.array([0.1])
    plain = CoverageLoss(Tolerance(np.array([[0.2]])), Noise(sigma), None, 0.0)
    cautious = plain.cautious(np.ones(1))

    def loss_at(loss, radius, sigma):
        leads = 0.3 * (radius + np.array([[-1.0, 1.0]]))
        return loss.assess(leads, sigma, 1.0, np.ones(1)).loss

    gains = [loss_at(loss, -1, sigma) - loss_at(loss, 0.5, sigma) for loss in (plain, cautious)]
    assert gains[1] > 3 * gains[0]
    # A radius of 2.8 is needed, which 1,000 draws cannot show however safe the input is.
    assert loss_at(plain, 9, 0.2 / 2.8 * np.ones(1)) < 0.5 < loss_at(cautious, 9, sigma / 1.4)
    # Where a cap on sigma leaves no smaller radius, it is sought after all.
    assert loss_at(plain.cautious(sigma / 1.4), 9, sigma / 1.4) < 0.5


@pytest.mark.parametrize(("angle", "unit"), [(a * x, "weight units"), (a + x, "rad")])
def test_a_weight_that_multiplies_a_feature_is_not_called_radians(angle, unit, tmp_path):
    result = rotated(angle, theta=[0.1]).certify(X, num_samples=100)
    assert f"0.01 {unit} " in str(result.covers_error(0.01))
    assert unit in str(result.metrics([0] * 4))
    result.save_report(tmp_path / "report.html")
    assert ("in radians" in (tmp_path / "report.html").read_text()) == (unit == "rad")
