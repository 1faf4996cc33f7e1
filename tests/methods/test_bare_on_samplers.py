"""The first-order bound from one row of shots an input."""

import numpy as np
import pytest
from qiskit import QuantumCircuit
from qiskit.circuit import Parameter
from qiskit.primitives import StatevectorSampler
from qiskit.providers.fake_provider import GenericBackendV2
from qiskit_ibm_runtime import Sampler
from scipy.stats import binom

from qiskit_smoothcert import SmoothedClassifier, SmoothedSampler, stats
from tests.classifiers import ROWS, three_classes, threshold
from tests.devices import fractional
from tests.engines.device.support import Wrapper

pytestmark = pytest.mark.filterwarnings("ignore:.*no QubitProperties")

W, V = Parameter("w"), Parameter("v")


def plain_device():
    return GenericBackendV2(2, ["rz", "sx", "x", "cz"], noise_info=False, seed=0)


def unanimous_turn(shots):
    top, _ = stats.top_class_bounds([shots, 0], alpha=0.001)
    return 2 * (np.arcsin(np.sqrt(top)) - np.pi / 4)


def test_the_bound_is_false_at_most_as_often_as_alpha_and_not_far_less():
    clf = threshold(sampler=StatevectorSampler(), shots=200)
    bare = clf.certify_bare(np.full((400, 1), 1.0), alpha=0.2)
    false = (bare.largest_error() > np.pi / 2 - 1) | (bare.label != 0)
    assert binom.ppf(1e-4, 400, 0.1) < false.sum() < binom.isf(1e-4, 400, 0.2)
    assert (bare.metadata["counts"].sum(axis=1) == 200).all()
    assert "alpha 0.2 for each input" in repr(bare)


@pytest.mark.filterwarnings("error:this call will take")
def test_with_many_shots_it_approaches_the_exact_first_order_bound():
    exact = three_classes().certify_bare(ROWS)
    bare = three_classes(sampler=StatevectorSampler(), shots=20_000).certify_bare(ROWS)
    assert (bare.label == exact.label)[~bare.abstained].all()
    shortfall = 9 * (exact.largest_error(order=1) - bare.largest_error())
    assert ((shortfall > 0) & (shortfall < 0.06)).all()
    with pytest.raises(ValueError, match="needs exact slopes"):
        bare.largest_error(order=2)


def test_calibration_sites_are_covered_without_fractional_gates():
    circuit = QuantumCircuit(2)
    circuit.x(0)
    circuit.cz(0, 1)
    clf = SmoothedClassifier(
        circuit,
        interpret=lambda b: b & 1,
        noise_on="calibration",
        sampler=plain_device(),
        shots=500,
    )
    bare, turn = clf.certify_bare(None), unanimous_turn(500)
    # No wire leads from the phase on qubit 1 to the readout.
    assert bare.largest_error() == pytest.approx(turn / (np.pi + 2))
    assert bare.covers_error({"amplitude": 0.99 * turn / np.pi})
    assert not bare.covers_error({"amplitude": 1.01 * turn / np.pi})
    assert "leakage are not covered" in repr(bare.covers_error(0.01))
    with pytest.raises(ValueError, match="fractional gates"):
        clf.probabilities(None, error={"amplitude:q0": 0.1})


def test_the_gates_that_run_count_since_noise_acts_between_them():
    circuit = QuantumCircuit(2)
    circuit.h(0)
    circuit.cp(W, 0, 1)
    circuit.h(0)
    options = {"theta": [0.3], "interpret": lambda b: b & 1, "shots": 500}
    for sampler, rate in [(StatevectorSampler(), 1), (plain_device(), 1.5)]:
        bare = SmoothedClassifier(circuit, sampler=sampler, **options).certify_bare(None)
        assert bare.largest_error() == pytest.approx(unanimous_turn(500) / rate)


def test_a_gate_counts_in_every_round_of_a_loop_and_in_every_branch():
    circuit = QuantumCircuit(1, 1)
    with circuit.for_loop(range(3)), circuit.for_loop(range(2)):
        circuit.ry(W, 0)
    circuit.measure(0, 0)
    with circuit.if_test((0, 0)):
        circuit.ry(2 * W, 0)
    circuit.measure(0, 0)
    bare = SmoothedClassifier(circuit, theta=[0], shots=100).certify_bare(None)
    assert bare.largest_error() == pytest.approx(unanimous_turn(100) / 8)
    with circuit.while_loop((0, 1)):
        circuit.ry(W, 0)
        circuit.measure(0, 0)
    with pytest.raises(ValueError, match="while loop"):
        SmoothedClassifier(circuit, theta=[0]).certify_bare(None)


def test_a_journal_resumes_what_the_budget_left_and_the_plan_is_the_cost(tmp_path):
    clf = threshold(sampler=plain_device(), shots=100, draws_per_job=2)
    X, journal = np.linspace(0, 1, 5)[:, None], tmp_path / "bare.journal"
    plan = clf.plan(X, bare=True)
    assert (plan.jobs, plan.executions) == (3, 500)
    with pytest.raises(RuntimeError, match="cannot pay for a first result"):
        clf.certify_bare(X, budget=1)
    with pytest.warns(UserWarning, match="budget"):
        part = clf.certify_bare(X, journal=journal, budget=plan.seconds - 0.01)
    assert part.abstained.tolist() == [False] * 4 + [True]
    assert "budget ran out" in repr(part)
    whole = clf.certify_bare(X, journal=journal, budget=plan.seconds + 0.01)
    np.testing.assert_array_equal(whole.largest_error(), clf.certify_bare(X).largest_error())
    with pytest.raises(ValueError, match="differs in purpose"):
        clf.certify(X, num_samples=100, journal=journal)
    with pytest.raises(TypeError, match="'num_samples' is not an option of certify_bare"):
        clf.plan(X, bare=True, num_samples=10)


def test_shots_that_are_not_independent_are_refused():
    twirling = Sampler(plain_device(), {"twirling": {"enable_gates": True}})
    grouped = SmoothedSampler(StatevectorSampler(), sigma=0.1, shots_per_draw=2)
    for sampler in (twirling, Wrapper(twirling), grouped):
        clf = threshold(sampler=sampler)
        with pytest.raises(ValueError, match="needs independent shots"):
            clf.certify_bare([[0]])
        with pytest.raises(ValueError, match="needs independent shots"):
            clf.plan([[0]], bare=True)


def test_a_smoothed_sampler_is_taken_unless_its_noise_scales_an_error():
    sampler = SmoothedSampler(StatevectorSampler(), sigma=0.1, shots_per_draw=1)
    assert threshold(sampler=sampler, shots=50).certify_bare([[0]]).largest_error() > 0.3
    circuit = QuantumCircuit(1)
    circuit.ry(W * V, 0)
    clf = SmoothedClassifier(circuit, input_params=[V], theta=[0], sampler=sampler)
    with pytest.raises(ValueError, match="can scale an error"):
        clf.certify_bare([[1]])


def test_what_shots_cannot_bound_is_refused():
    with pytest.raises(ValueError, match="observables do not give"):
        threshold(observables="Z", sampler=StatevectorSampler()).certify_bare([[0]])
    with pytest.raises(ValueError, match=r"5 shots prove nothing.*shots=4096"):
        threshold(sampler=StatevectorSampler(), shots=5).certify_bare([[0]])
    circuit = QuantumCircuit(2)
    circuit.h(0)
    circuit.rzz(W, 0, 1)
    circuit.h(0)
    with pytest.raises(ValueError, match="folds rzz"):
        SmoothedClassifier(circuit, theta=[0], sampler=fractional([(0, 1)])).certify_bare(None)
