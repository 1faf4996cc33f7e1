"""Certificates from published rates, tried on devices that Aer builds at the edge of the model."""

import json
import logging
import re
import warnings

import numpy as np
import pytest
from qiskit import QuantumCircuit
from qiskit.circuit import Parameter, ParameterVector
from qiskit_aer import AerSimulator
from qiskit_aer.noise import NoiseModel, depolarizing_error, thermal_relaxation_error
from scipy.stats import binom, norm

from qiskit_smoothcert import (
    Certificates,
    NoisySimulator,
    SmoothedClassifier,
    SmoothedEstimator,
    SmoothedSampler,
)
from qiskit_smoothcert.__main__ import main
from tests.classifiers import threshold
from tests.devices import encoded_ansatz, rated_line

SX, RZZ, READOUT, T1, T2 = 2e-3, 4e-3, 0.04, 100e-6, 80e-6
SHOTS, SIGMA = 63, {"amplitude": 0.08, "coupling": 0.19, "phase": 0.19}
X = np.linspace(0.3, 2.8, 26)[:, None]
x = Parameter("x")


def backend(worse=1.0, width=5):
    return rated_line(width, sx=worse * SX, rzz=worse * RZZ, readout=worse * READOUT, t1=T1, t2=T2)


def classifier(sampler, **options):
    circuit = QuantumCircuit(2, 1)
    circuit.sx(0)
    circuit.rz(x, 0)
    circuit.cz(0, 1)
    circuit.sx(0)
    circuit.measure(0, 0)
    options = {"sigma": SIGMA, "shots": SHOTS, "seed": 0, "noise_on": "calibration"} | options
    return SmoothedClassifier(circuit, input_params=[x], sampler=sampler, **options)


@pytest.fixture(scope="module")
def clf():
    return classifier(NoisySimulator(backend()), copies=2)


@pytest.fixture(scope="module")
def result(clf):
    return clf.certify(X, tolerance="device")


def chance_of_a_vote_for_one(feature, error, noise, misread):
    """On a device whose pulses err by (factor, coupling, phase), and that may misread 0 and 1."""
    factor, coupling, phase = error
    draw = ParameterVector("draw", 3)
    circuit = QuantumCircuit(2)
    circuit.rx(draw[0], 0)
    circuit.rz(feature - np.pi / 2, 0)
    for _ in range(2):
        circuit.rzz(draw[1], 0, 1)
        circuit.rz(phase, 0)
    circuit.rz(draw[2], 0)
    circuit.rx(draw[0], 0)
    circuit.save_probabilities([0])
    u = np.random.default_rng(1).normal(0, list(SIGMA.values()), (60, 3))
    u = np.vstack([u, -u]).T
    angles = np.pi / 2 * np.exp(u[0]) * (1 + factor), np.pi / 4 + u[1] / 2 + coupling, u[2]
    simulator = AerSimulator(method="density_matrix", noise_model=noise)
    ran = simulator.run(circuit, parameter_binds=[dict(zip(draw, angles, strict=True))]).result()
    ones = np.array([each.data.probabilities[1] for each in ran.results])
    read = np.clip(ones * (1 - misread[1]) + (1 - ones) * misread[0], 0, 1)
    return binom.sf(SHOTS // 2, SHOTS, read).mean()


def gate_noise(relaxes):
    noise = NoiseModel()
    if relaxes:
        one, two = (thermal_relaxation_error(T1, T2, seconds) for seconds in (3e-8, 7e-8))
        noise.add_all_qubit_quantum_error(one, "rx")
        noise.add_all_qubit_quantum_error(two.expand(two), "rzz")
    else:
        noise.add_all_qubit_quantum_error(depolarizing_error(2 * SX, 1), "rx")
        noise.add_all_qubit_quantum_error(depolarizing_error(4 / 3 * RZZ, 2), "rzz")
    return noise


@pytest.mark.parametrize("label", [0, 1])
def test_no_device_within_the_model_changes_the_weakest_certified_answer(clf, result, label):
    certified = (result.data.status == "certified") & (result.data.label == label)
    assert 0 < certified.sum() < np.sum(result.data.label == label)
    index = np.flatnonzero(certified)[result.data.radius[certified].argmin()]
    found = clf.with_options(sampler=None).find_error(X[[index]]).error[0]
    by_name = dict(zip(clf.sites, found, strict=True))
    direction = np.array([by_name["coupling:q0-q1"], by_name["phase:q0-q1:q0"]])
    on_the_ball = 2 * np.sqrt(-np.log(1 - 1.25 * RZZ)) * direction / np.linalg.norm(direction)
    factor = np.copysign(2 * np.arcsin(np.sqrt(1.5 * SX)) / (np.pi / 2), by_name["amplitude:q0"])
    worst = np.array([factor, *on_the_ball])
    against = np.array([1 - label, label])

    def kept(error, noise, misread):
        chance = chance_of_a_vote_for_one(X[index, 0], error, noise, misread)
        return chance if label else 1 - chance

    noisy = kept(worst, gate_noise(relaxes=False), 1.5 * READOUT * against)
    relaxing = kept(worst, gate_noise(relaxes=True), READOUT * against)
    quiet = kept(worst, None, (0, 0))
    # A draw takes one of two unequal copies at random.
    unequal = (noisy + kept(-worst, None, (0, 0))) / 2
    assert min(noisy, relaxing, quiet, unequal) > 0.5
    assert kept(3 * worst, None, (0, 0)) < 0.5
    assert kept(worst, None, 12 * READOUT * against) < 0.5


def test_the_votes_match_the_closed_form_of_a_noiseless_circuit():
    clf = classifier(NoisySimulator(backend()), shots=None, sigma=SIGMA | {"amplitude": 0})
    result = clf.certify([[1.2]], fault_rate="device", num_samples=40_000)
    rate = result.metadata["fault_rate"]
    # Class 1 leads by the cosine of the feature plus the coupling's and the phase's noise.
    edge, spread = np.arccos(rate / (1 - rate)), 0.19 * np.sqrt(2)
    votes = [norm.sf(np.pi - edge, 1.2, spread), norm.cdf(edge, 1.2, spread)]
    assert result.data.counts[0] / 40_000 == pytest.approx(votes, abs=0.008)
    assert sum(votes) < 0.95


def test_a_coupler_needs_the_radius_of_a_ball(clf):
    tender = clf.with_options(sigma=SIGMA | {"phase:q0-q1:q0": 0.15})
    result = tender.certify(X, tolerance="device", method="spending")
    amplitude = -np.log(1 - 2 * np.arcsin(np.sqrt(1.5 * SX)) / (np.pi / 2)) / 0.08
    coupler = 2 * 2 * np.sqrt(-np.log(1 - 1.25 * RZZ)) / 0.15
    assert result.metadata["target_radius"] == pytest.approx(np.hypot(amplitude, coupler))
    assert (result.covers_error("device").covered == (result.data.status == "certified")).all()


def test_the_verdict_gives_the_ceilings_and_the_model(result):
    text = repr(result.covers_error("device"))
    for words in ("7% on each drive pulse", "0.14 rad", "if the device fits", "1.5 times"):
        assert words in text
    assert result.metadata["qpu_seconds"] is None
    assert len(result.metadata["layouts"]) == 2
    y = (X[:, 0] < np.pi / 2).astype(int)
    covered = np.mean(result.data.status == "certified")
    assert result.certified_accuracy(y, tolerance="device") == covered


def test_verify_replays_the_fault_rate(clf, result, tmp_path, capsys):
    result.save(path := tmp_path / "certificates.json")
    clf.save(model := tmp_path / "model.json")
    assert main(["verify", str(path), "--model", str(model)]) == 0
    assert f"the fault rate is {result.metadata['fault_rate']:g}" in capsys.readouterr().out
    assert (Certificates.load(path).data.status == result.data.status).all()
    content = json.loads(path.read_text())
    content["metadata"]["device"]["ceilings"][1][0] *= 3
    path.write_text(json.dumps(content))
    with pytest.raises(ValueError, match="status is 'certified'"):
        Certificates.load(path)


def test_it_applies_to_every_device_within_the_rates(clf, result):
    certified = result.data.status == "certified"
    assert (result.applies_to(clf.with_options(sampler=backend())).covered == certified).all()
    quieter, worse = (result.applies_to(clf.with_options(sampler=backend(w))) for w in (0.2, 1.45))
    assert worse.covered.sum() < certified.sum() < quieter.covered.sum()
    assert worse.covered.any()


def test_it_says_what_differs(clf, result):
    noisier = AerSimulator.from_backend(backend(), noise_model=gate_noise(relaxes=False))
    for words, options in {
        "allow a fault rate": {"sampler": backend(1.6)},
        "shots": {"shots": 31},
        "sigma": {"sigma": 0.05},
        "layouts": {"copies": 1},
        "this engine is none": {"sampler": None},
        "noise model of its own": {"sampler": noisier},
    }.items():
        verdict = result.applies_to(clf.with_options(**options))
        assert not verdict.covered.any()
        assert words in repr(verdict)


@pytest.mark.parametrize("asked", [{"fault_rate": 0}, {"fault_rate": 0.05}, {"rule": "mean"}])
def test_votes_with_an_engines_noise_apply_to_that_engine_alone(asked):
    clf = classifier(NoisySimulator(backend(0.2, width=2)))
    result = clf.certify([[0.0], [0.2]], tolerance="device", num_samples=2000, **asked)
    assert "not the real device" in repr(result.covers_error("device"))
    assert result.applies_to(clf).covered.any()
    for other in (backend(0.2, 2), *(NoisySimulator(backend(w, 2)) for w in (0.1, 0.21))):
        assert not result.applies_to(clf.with_options(sampler=other)).covered.any()


def test_a_fault_rate_works_on_a_samplers_bits():
    clf = classifier(AerSimulator(), shots=5, sigma=1e-9)
    counts = clf.certify([[1.0]], fault_rate=0.2, num_samples=1500).data.counts[0]
    # A class must have more than half of all shots among those that are not ruined.
    one = np.cos(0.5) ** 2
    assert counts / 1500 == pytest.approx(binom.sf(2, 5, 0.8 * np.array([1 - one, one])), abs=0.04)


def test_a_journal_resumes_under_its_own_fault_rate_only(clf, tmp_path):
    options = {"num_samples": 500, "journal": tmp_path / "run.jsonl"}
    first = clf.certify(X[8:10], fault_rate=0.1, **options)
    assert (clf.certify(X[8:10], fault_rate=0.1, **options).data.counts == first.data.counts).all()
    with pytest.raises(ValueError, match="differs in fault_rate"):
        clf.certify(X[8:10], fault_rate=0.2, **options)


@pytest.mark.parametrize(
    ("options", "asked", "words"),
    [
        ({"sampler": backend()}, {"tolerance": "device"}, r"NoisySimulator\(backend\)"),
        ({"sampler": backend()}, {"fault_rate": "device"}, r"NoisySimulator\(backend\)"),
        ({"noise_on": "pulses", "sigma": 0.05}, {"tolerance": "device"}, 'noise_on="calibration"'),
        ({"sigma": SIGMA | {"phase": 0}}, {"tolerance": "device"}, "sigma is 0"),
        ({"sites": ["amplitude:q0"], "sigma": 0.05}, {"tolerance": "device"}, "leave out"),
        ({}, {"tolerance": "Device"}, "only word"),
        ({}, {"fault_rate": 0.5}, "fault_rate"),
        ({}, {"fault_rate": 0.1, "rule": "mean"}, "leave fault_rate out"),
        ({"head": lambda scores: scores}, {"fault_rate": "device"}, "a head"),
        ({"sampler": NoisySimulator(backend(9))}, {"fault_rate": "device"}, "the measure on"),
    ],
)
def test_what_the_model_cannot_speak_of_is_refused(options, asked, words):
    clf = classifier(**{"sampler": NoisySimulator(backend())} | options)
    with pytest.raises(ValueError, match=words):
        clf.certify(X, **asked)


def test_a_delay_of_unknown_length_has_no_fault_rate():
    circuit = QuantumCircuit(1)
    circuit.x(0)
    circuit.delay(x, 0, "us")
    options = {"noise_on": "calibration", "sampler": NoisySimulator(backend())}
    with pytest.raises(ValueError, match="delay"), warnings.catch_warnings(action="ignore"):
        SmoothedClassifier(circuit, input_params=[x], **options).certify(
            [[300]], tolerance="device"
        )


def test_input_states_are_covered_only_at_the_very_rates_that_were_certified():
    circuit, waiting = QuantumCircuit(1), QuantumCircuit(1)
    circuit.x(0)
    waiting.x(0)
    waiting.delay(5, 0, "us")
    clf = SmoothedClassifier(circuit, noise_on="calibration", sampler=NoisySimulator(backend(0.2)))
    result = clf.certify([waiting], tolerance="device", num_samples=500)
    assert result.metadata["device"]["published_fault_rate"] > 0.04
    assert result.applies_to(clf.with_options(sampler=backend(0.2)))
    assert not result.applies_to(clf.with_options(sampler=backend(0.19)))


def test_a_sampler_that_changes_the_circuit_is_no_device():
    clf = classifier(NoisySimulator(backend()))
    result = clf.certify(X[:1], tolerance="device", num_samples=2000)
    assert result.applies_to(clf.with_options(sampler=backend()))
    verdict = result.applies_to(clf.with_options(sampler=SmoothedSampler(backend(), {"x": 3.0})))
    assert not verdict
    assert "code of its own" in repr(verdict)


def test_a_backend_is_asked_for_the_rates_that_it_has_now(clf, result):
    device = clf.with_options(sampler=(changing := backend()))
    assert result.applies_to(device).covered.any()
    changing._target = backend(5).target
    assert not result.applies_to(device).covered.any()


def test_too_many_couplers_for_any_sigma_are_refused_before_any_work():
    circuit, readout = encoded_ansatz(4, reps=3)
    options = {"noise_on": "calibration", "sampler": NoisySimulator(backend(3))}
    clf = SmoothedClassifier(circuit, **readout, **options, theta=np.zeros(16))
    asked = {"tolerance": "device", "fault_rate": 0}
    with pytest.raises(ValueError, match="even with the largest sigma"):
        clf.certify(np.zeros((2, 4)), **asked)
    with pytest.raises(ValueError, match="even with the largest sigma"):
        clf.fit(np.zeros((2, 4)), [0, 1], **asked)


@pytest.mark.parametrize("optimizer", ["snes", "gradient"])
def test_training_for_the_device_covers_it_and_costs_nothing(optimizer, tmp_path):
    circuit, readout = encoded_ansatz(2, reps=1)
    X, y = [[-1.4, 0.1], [-1.1, -0.2], [1.2, 0.2], [1.5, 0.0]], [0, 0, 1, 1]
    options = {"noise_on": "calibration", "shots": SHOTS, "sigma": 0.03, "seed": 0}
    clf = SmoothedClassifier(circuit, **readout, **options, sampler=NoisySimulator(backend(0.5, 2)))
    asked = {"tolerance": "device", "optimizer": optimizer, "iterations": 150, "budget": 1}
    assert clf.plan_fit(X, **asked).seconds == 0
    clf.fit(X, y, **asked, checkpoint=tmp_path / "fit.json")
    assert clf.certify(X, tolerance="device").certified_accuracy(y, tolerance="device") == 1
    with pytest.raises(ValueError, match="differs in"):
        clf.with_options(sampler=NoisySimulator(backend(0.6, 2))).fit(
            X, y, **asked, checkpoint=tmp_path / "fit.json"
        )


def test_a_fault_rate_in_training_takes_the_ruined_shots_off_each_lead():
    circuit = QuantumCircuit(1)
    circuit.ry(Parameter("w"), 0)
    clf = SmoothedClassifier(circuit, theta=[1.4], sigma=1e-9, seed=0)
    clf.fit(None, [0], fault_rate=0.2, iterations=1, optimizer="gradient")
    lead = 0.8 * np.cos(1.4) - 0.2
    assert clf.history.loss[0] == pytest.approx(np.logaddexp(0, -lead / 0.025), rel=1e-3)


def test_the_estimators_band_is_as_wide_as_the_ceiling_of_its_pulses():
    circuit = QuantumCircuit(1)
    circuit.sx(0)
    simulator = NoisySimulator(rated_line(2, sx=SX, readout=0.0, t1=1e3, t2=1e3))
    options = {"noise_on": "calibration", "shots": None, "num_samples": 20_000, "seed": 0}
    estimator = SmoothedEstimator(0.08, tolerance="device", sampler=simulator, **options)
    (result,) = estimator.run([(circuit, "Z")]).result()
    factor = 1 - 2 * np.arcsin(np.sqrt(1.5 * SX)) / (np.pi / 2)
    edges = (1 - 2 * SX) * np.cos(np.pi / 2 * np.array([1 / factor, factor]))
    assert edges[0] - 0.01 < result.data.lower < edges[0]
    assert edges[1] < result.data.upper < edges[1] + 0.01
    assert "not the real device" in result.metadata["notes"][-1]


def test_advice_and_plans_price_the_predictions(clf):
    X = np.linspace(0.3, 1.5, 10)[:, None]
    assert clf.plan(X, tolerance="device").seconds == 0
    advice = clf.advise(X, tolerance="device", budget=5)
    advised = clf.with_options(**advice.options)
    assert advised.layouts == clf.layouts
    covered = advised.certify(X, tolerance="device").covers_error("device").covered
    assert covered.mean() == pytest.approx(advice.certified_share, abs=0.11)
    assert advice.seconds <= 5
    assert f"clear stop after about {advice.seconds:.1f} QPU s" in repr(
        advised.plan(X, predict=True)
    )


def test_a_plan_prices_predictions_with_one_dissent_in_ten(caplog):
    quiet = NoisySimulator(rated_line(2, sx=1e-9, rzz=1e-9, readout=1e-9, t1=1e3, t2=1e3))
    clf = threshold(sigma=0.5, shots=255, sampler=quiet)
    inputs = np.full((40, 1), np.pi / 2 - norm.ppf(0.9) * np.hypot(0.5, 255**-0.5))
    plan = repr(clf.plan(inputs, predict=True))
    unanimous, likely = map(float, re.search(r"about (\S+) QPU s, or (\S+) s", plan).groups())
    with caplog.at_level(logging.INFO, "qiskit_smoothcert"):
        for seed in range(10):
            clf.with_options(seed=seed).predict(inputs, budget=1000)
    used = np.array(re.findall(r"used about (\S+) QPU s", caplog.text), dtype=float)
    assert used.min() > 1.2 * unanimous
    assert used.mean() == pytest.approx(likely, rel=0.1)


@pytest.mark.parametrize("engine", ["default", "noisy", "copies", "sampler with copies"])
def test_observables_lose_the_ruined_shots_of_each_basis(engine):
    quiet = rated_line(5, sx=1e-9, rzz=1e-9, readout=1e-9, t1=1e3, t2=1e3)
    options = {
        "default": {},
        "noisy": {"sampler": NoisySimulator(quiet)},
        "copies": {"sampler": NoisySimulator(quiet), "copies": 2, "noise_on": "calibration"},
        "sampler with copies": {"sampler": quiet, "copies": 2},
    }[engine]
    circuit = QuantumCircuit(1)
    circuit.ry(Parameter("w"), 0)
    observable, shots, rate, draws = {"Z": 1.0, "X": 0.53, "I": -0.31}, 4, 0.2, 1500
    clf = SmoothedClassifier(
        circuit, observables=observable, theta=[0.6], sigma=1e-6, shots=shots, seed=0, **options
    )
    counts = clf.certify(None, fault_rate=rate, num_samples=draws).data.counts[0]
    # At its worst for class 1, a basis has +1 only in the shots that give it and are not ruined.
    good = np.arange(shots + 1)
    masses = [binom.pmf(good, shots, (1 - rate) * (1 + f(0.6)) / 2) for f in (np.cos, np.sin)]
    means = 2 * good / shots - 1
    expected = np.outer(*masses)[np.add.outer(means, 0.53 * means) > 0.31].sum()
    assert counts[1] / draws == pytest.approx(expected, abs=0.04)
