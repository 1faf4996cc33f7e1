"""Draws follow from what an input is, so calls with one seed share none that they should not."""

import numpy as np
import pytest
from qiskit import QuantumCircuit
from qiskit.circuit import Parameter
from qiskit.quantum_info import random_statevector
from qiskit_aer import AerSimulator
from scipy import stats

from qiskit_smoothcert import SmoothedClassifier
from tests.classifiers import assert_same, at_radius, rotation, threshold


def tied(**options):
    """Every vote is a tie, whatever the noise."""
    circuit = QuantumCircuit(1)
    circuit.h(0)
    circuit.rz(Parameter("t") + Parameter("x"), 0)
    return SmoothedClassifier(circuit, input_params=["x"], theta=[0], seed=0, **options)


def test_choosing_sigma_on_one_input_does_not_bias_a_nearby_one():
    sigmas, false, runs = np.linspace(0.1, 0.101, 20), 0, 150
    options = {"num_samples": 100, "alpha": 0.05, "progress": False}
    for seed in range(runs):
        classifier = threshold(seed=seed)
        tried = classifier.run([(at_radius(1), [0], sigmas[:, None])], **options).result()[0]
        best = tried.data.semi_axes[:, 0].argmax()
        again = classifier.run([(at_radius(1.0001), [0], sigmas[:, None])], **options).result()[0]
        false += again.data.semi_axes[best, 0] > 0.10001
    assert stats.binomtest(false, runs, 0.05, alternative="greater").pvalue > 1e-3


@pytest.mark.parametrize(
    "build",
    [
        threshold,
        tied,
        lambda: threshold(sigma=1e-9, shots=1),
        lambda: threshold(sigma=1e-9, shots=1, sampler=AerSimulator()),
    ],
    ids=["noise", "ties", "simulated shots", "sampled shots"],
)
def test_single_inputs_in_a_loop_get_independent_draws(build):
    classifier, inputs = build(), at_radius(*np.arange(30) * 1e-12)
    counts = [classifier.certify([x], num_samples=400).data.counts[0, 0] for x in inputs]
    assert 5 < np.std(counts) < 16, "that of a fair coin is 10"


def test_sampled_probabilities_of_other_inputs_have_other_shots():
    classifier = threshold(shots=400, sampler=AerSimulator())
    found = [classifier.probabilities([x])[0, 0] for x in at_radius(*np.arange(20) * 1e-12)]
    assert np.std(found) > 0.01


@pytest.mark.parametrize("build", [threshold, tied])
@pytest.mark.parametrize("options", [{}, {"shots": 3}, {"shots": 3, "draws_per_job": 70}])
def test_an_input_gets_the_same_votes_in_any_row_and_company(build, options):
    classifier, X = build(**options), at_radius(0.1, -0.3, 0.5, 0.2)
    whole = classifier.certify(X, num_samples=100).data.counts
    part = classifier.certify(X[[3, 1]], num_samples=100).data.counts
    np.testing.assert_array_equal(part, whole[[3, 1]])


def test_states_are_keyed_by_their_amplitudes_without_a_global_phase():
    classifier = rotation(0.3, sigma=1.0)
    first, second = (random_statevector(2, seed=seed) for seed in range(2))
    assert_same(classifier.certify([first]), classifier.certify([np.exp(0.4j) * first.data]))
    both = classifier.certify([second, first]).data.counts
    np.testing.assert_array_equal(both[1], classifier.certify([first]).data.counts[0])
