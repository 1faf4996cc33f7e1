"""Bare bounds and the search on the noisy simulator, which is exact and has no gradients."""

import numpy as np
import pytest
from matplotlib.figure import Figure
from qiskit import QuantumCircuit
from qiskit.circuit import Parameter
from qiskit.quantum_info import SparsePauliOp
from qiskit_aer.noise import NoiseModel, amplitude_damping_error, depolarizing_error

from qiskit_smoothcert import NoisySimulator, SmoothedClassifier, plots
from tests.classifiers import ROWS, at_radius, three_classes, threshold
from tests.devices import fractional
from tests.methods import faulty

X, W = Parameter("x"), Parameter("w")


def simulator(damping=0.0, depolarizing=0.0, lost=0.0, gained=0.0):
    noise = NoiseModel(["rz", "sx", "x", "cz"])
    noise.add_all_qubit_quantum_error(amplitude_damping_error(damping), ["sx", "x"])
    noise.add_all_qubit_quantum_error(depolarizing_error(depolarizing, 2), ["cz"])
    noise.add_all_qubit_readout_error([[1 - gained, gained], [lost, 1 - lost]])
    return NoisySimulator(noise)


@pytest.mark.parametrize(("noise_on", "readout"), [*zip(faulty.NOISE_ON * 2, faulty.READOUTS)])  # noqa: B905
def test_both_bounds_survive_the_search(noise_on, readout):
    _, ideal = faulty.random_case(noise_on, readout, 3)
    clf = ideal.with_options(sampler=simulator(0.05, 0.1, 0.08, 0.02))
    x = np.linspace(-3, 3, 6)[:, None]
    bare, found = clf.certify_bare(x), clf.find_error(x)
    assert bare.metadata["alpha"] == 0
    assert found.found.all()
    assert (found.size > bare.largest_error()).all()
    assert (bare.largest_error(order=2) > 0).all()
    assert (clf.probabilities(x, error=found.error).argmax(axis=1) != bare.label).all()


def test_slopes_are_those_of_the_noisy_scores():
    x = np.array([0.4, 1.0, 2.5])
    bare = threshold(sampler=simulator(lost=0.2, gained=0.1)).certify_bare(x[:, None])
    lead, slope = np.abs(0.1 + 0.7 * np.cos(x)), 0.7 * np.sin(x)
    parabola = np.sqrt(slope**2 + 2 * lead) - slope
    np.testing.assert_allclose(bare.largest_error(order=2), parabola, atol=1e-5)


@pytest.mark.filterwarnings("ignore:no input can affect")
def test_scores_keep_their_precision_where_an_rzz_is_folded():
    circuit = QuantumCircuit(2)
    circuit.ry(W, 0)
    circuit.rzz(X, 0, 1)
    circuit.h(1)
    with pytest.warns(UserWarning, match="no gate or readout errors"):
        sampler = NoisySimulator(fractional([(0, 1)]))
    options = {"input_params": [X], "interpret": lambda b: b & 1, "sampler": sampler}
    clf = SmoothedClassifier(circuit, theta=[0.7], **options)
    assert "folded" in repr(clf.certify_bare([[-2.0]]))
    np.testing.assert_allclose(clf.probabilities([[-2.0]])[0, 0], np.cos(0.35) ** 2, rtol=1e-12)


def test_noise_can_take_observables_beyond_their_spectrum():
    """Readout error is then the whole signal, and Z + X reads 1.9, above the square root of 2."""
    observable = SparsePauliOp(["Z", "X", "I"], [1, 1, -1.3])
    clf = threshold(observables=observable, sampler=simulator(lost=0.9))
    np.testing.assert_allclose(clf.probabilities([[0]]), [[-0.6, 0.6]], atol=1e-9)
    expected = 2 * (np.arcsin(np.sqrt(3.9 / 4)) - np.arcsin(np.sqrt(3.3 / 4)))
    assert clf.certify_bare([[0]]).largest_error(order=1) == pytest.approx(expected)


def test_the_search_does_as_well_without_gradients():
    clf = three_classes()
    without = clf.with_options(sampler=simulator(), shots=None)
    for smoothed, spread in [(False, 0.01), (True, 0.2)]:
        sizes = [each.find_error(ROWS[:3], smoothed).size for each in (clf, without)]
        assert np.isfinite(sizes).sum() >= 4
        np.testing.assert_allclose(*sizes, rtol=spread)


def test_the_search_comes_close_to_a_tight_certificate_and_not_inside():
    clf, inputs = threshold(sampler=simulator(lost=0.05, gained=0.05), shots=None), at_radius(-2, 3)
    ratios = clf.find_error(inputs, True).size / clf.certify(inputs).largest_error()
    assert ((ratios > 1) & (ratios < 1.3)).all()


def test_a_site_that_the_engine_cannot_move_is_not_taken_to_have_no_slope(monkeypatch):
    def refuse(values, sigma):
        if values[:, 1].any():
            raise ValueError("it needs fractional gates")

    clf = threshold(sampler=simulator())
    monkeypatch.setattr(clf._runner.engine, "check_noise", refuse)
    with pytest.raises(ValueError, match="needs exact slopes"):
        clf.certify_bare([[1.0]]).largest_error(order=2)
    with pytest.raises(ValueError, match="fractional gates"):
        clf.find_error([[1.0]])


def test_of_several_copies_the_bare_circuit_is_the_first():
    device = fractional([(0, 1), (1, 2), (2, 3), (3, 4)], noise_info=True)
    clf, x = threshold(sampler=NoisySimulator(device), copies=2, shots=None), [[1.2]]
    bare, found = clf.certify_bare(x), clf.find_error(x)
    assert f"first copy alone, on the qubits {clf.layouts[0]}" in repr(bare)
    top, rival = np.sqrt(clf.probabilities(x)[0])
    assert bare.largest_error(order=1) == pytest.approx(2 * np.arcsin((top - rival) / np.sqrt(2)))
    smoothed = clf.certify(x, num_samples=100), clf.find_error(x, smoothed=True)
    assert smoothed[1].found.all()
    plots.proven_and_found(bare, found, *smoothed, ax=Figure().add_subplot())
