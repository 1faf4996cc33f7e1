"""Advice for a tolerance and a budget, against the run that follows it."""

import numpy as np
import pytest
from qiskit import QuantumCircuit
from qiskit.circuit import Parameter
from qiskit_ibm_runtime.fake_provider import FakeGuadalupeV2

from qiskit_smoothcert import NoisySimulator, SmoothedClassifier

X = np.pi / 2 + np.linspace(-1.2, 1.2, 24)


def threshold(**options):
    x, circuit = Parameter("x"), QuantumCircuit(1)
    circuit.ry(x + Parameter("w"), 0)
    return SmoothedClassifier(circuit, input_params=[x], theta=[0], seed=0, **options)


@pytest.fixture(scope="module")
def simulator():
    return NoisySimulator(FakeGuadalupeV2())


@pytest.mark.parametrize("budget", [5, 40])
def test_the_run_takes_and_certifies_what_was_promised(simulator, budget):
    classifier = threshold(sampler=simulator, sigma=0.01)
    advice = classifier.advise(X, tolerance=0.1, budget=budget)
    assert advice.options["sigma"] > 0.03  # At 0.01 no number of draws would do.
    advised, options = classifier.with_options(**advice.options), {"tolerance": 0.1}
    options["num_samples"] = advice.num_samples
    assert advised.plan(X, **options).seconds <= budget
    result = advised.certify(X, **options)
    assert result.metadata["qpu_seconds"] == pytest.approx(advice.seconds, rel=0.2)
    share = np.mean(result.data.status == "certified")
    assert share == pytest.approx(advice.certified_share, abs=0.1)
    assert 0.5 < share <= np.mean(abs(X - np.pi / 2) > 0.05)
    assert f"{advice.certified_share:.0%}" in repr(advice)


def test_an_input_whose_label_changes_with_sigma_is_not_counted(simulator):
    """Class 1 holds in a band too narrow for the tolerance, and a wide sigma certifies class 0."""
    x, circuit = Parameter("x"), QuantumCircuit(2)
    circuit.ry(x + Parameter("a"), 0)
    circuit.ry(x + Parameter("b"), 1)
    options = {"input_params": [x], "interpret": lambda b: int(b == 3), "seed": 0}
    classifier = SmoothedClassifier(circuit, theta=[0, 0], sampler=simulator, sigma=0.01, **options)
    inputs = [0.0, 2.2]
    assert classifier.predict(inputs).tolist() == [0, 1]
    wide = classifier.with_options(sigma=2.5, shots=15).certify(inputs, tolerance=0.5)
    assert wide.data.label.tolist() == [0, 0]
    assert (wide.data.status == "certified").all()
    assert classifier.advise(inputs, tolerance=0.5, budget=600).certified_share <= 0.5


def test_a_backend_is_advised_by_its_noise_and_gets_no_more_copies_than_inputs():
    advice = threshold(sampler=FakeGuadalupeV2()).advise(X[:3], tolerance=0.1, budget=10)
    assert advice.options["copies"] <= 3
    assert advice.certified_share > 0.95


def test_rounds_are_worth_their_overhead(simulator):
    classifier = threshold(sampler=simulator, shots=1, copies=4)
    assert classifier.plan(X, tolerance=0.1, num_samples=2000).jobs == 1
    assert classifier.with_options(shots=256).plan(X, tolerance=0.1, num_samples=400).jobs > 3


@pytest.mark.parametrize(
    ("on_device", "options", "kind", "named"),
    [
        (False, {"tolerance": 0.1, "budget": 30}, ValueError, "not a device"),
        (True, {"tolerance": 0.1, "budget": 1}, ValueError, "raise the budget"),
        (True, {"tolerance": 0.1}, TypeError, "tolerance and budget"),
        (True, {"executions": 1000, "budget": 30}, TypeError, "executions alone"),
    ],
)
def test_advice_that_cannot_be_given_is_refused(simulator, on_device, options, kind, named):
    with pytest.raises(kind, match=named):
        threshold(sampler=simulator if on_device else None).advise(X, **options)


def test_advice_allows_for_the_overhead_of_short_jobs(simulator):
    classifier = threshold(sampler=simulator, draws_per_job=100)
    advice = classifier.advise(X, tolerance=0.1, budget=20)
    advised, options = classifier.with_options(**advice.options), {"tolerance": 0.1}
    options["num_samples"] = advice.num_samples
    assert advised.plan(X, **options).seconds <= 20
    spent = advised.certify(X, **options).metadata["qpu_seconds"]
    assert spent == pytest.approx(advice.seconds, rel=0.2)
