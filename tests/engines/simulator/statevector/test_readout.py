"""Expectations of Pauli sums, and the bounds on their rounding, against `Statevector`."""

import itertools
import math
from unittest import mock

import numpy as np
import pytest
from qiskit import QuantumCircuit
from qiskit.circuit import Parameter, ParameterVector
from qiskit.circuit.library import efficient_su2
from qiskit.quantum_info import SparseObservable, SparsePauliOp, Statevector, random_pauli_list

from qiskit_smoothcert._engines.simulator import StatevectorEngine
from qiskit_smoothcert._engines.simulator.statevector import lowering
from tests.engines.simulator.statevector.oracle import (
    assert_matches_statevector,
    batch_of,
    model_of,
    true_scores,
)
from tests.engines.simulator.statevector.test_gradient import assert_matches_finite_differences


@pytest.fixture(params=["blocks", "layers"])
def form(request):
    fewest = 3 if request.param == "layers" else math.inf
    with mock.patch.multiple(lowering, _MIN_QUBITS_IN_LAYERS=fewest, _MAX_SHARE=math.inf):
        yield request.param


def pauli_sum(width, terms, seed):
    coefficients = np.random.default_rng(seed).normal(size=terms)
    return SparsePauliOp(random_pauli_list(width, terms, seed=seed, phase=False), coefficients)


def in_single_precision(model, batch, form):
    """The results as the kernel gives them, before any draw is done again."""
    lowered, call = StatevectorEngine(model)._prepared(batch)
    assert (lowered.sweeps is not None) == (form == "layers")
    return lowered, call.run(np.float32).results


H, K = pauli_sum(5, 300, 0), pauli_sum(5, 40, 1)
CLASSES = {
    "one sum": H,
    "sums that share strings": [H, K, 0.3 * H - K],
    "a constant and a zero": [K, SparsePauliOp("IIIII", 0.1), SparsePauliOp("IIIII", 0)],
    "beyond the range of single precision": [1e200 * K, 1e200 * H + 1e-200 * K],
}


@pytest.mark.filterwarnings("ignore:in no state")
@pytest.mark.parametrize("name", CLASSES)
def test_scores_of_long_sums(form, name):
    model = model_of(efficient_su2(5, reps=2), observables=CLASSES[name])
    assert_matches_statevector(model, batch_of(model))


@pytest.mark.parametrize("name", ["one sum", "sums that share strings"])
def test_slopes_of_long_sums(name):
    model = model_of(efficient_su2(5, reps=2), observables=CLASSES[name])
    assert_matches_finite_differences(model, batch_of(model))


@pytest.mark.filterwarnings("ignore:in no state")
@pytest.mark.parametrize("label", ["0110100", "+-rl0I1", "XY+r-lZ"])
def test_a_projector_takes_one_pass_over_the_state(form, label):
    circuit = efficient_su2(7, reps=1)
    model = model_of(circuit, observables=SparseObservable.from_label(label))
    batch = batch_of(model)
    lowered, results = in_single_precision(model, batch, form)
    assert len(lowered.readout.paulis) == 1
    projector = SparsePauliOp.from_sparse_observable(SparseObservable.from_label(label))
    states = [Statevector(circuit.assign_parameters(row)) for row in batch.rows()]
    truth = [state.expectation_value(projector).real for state in states]
    np.testing.assert_allclose(results.scores[:, 1], truth, rtol=0, atol=1e-6)
    assert_matches_statevector(model, batch)


def test_long_bundles_that_flip_qubits_and_classes_that_share_no_proportions(form):
    rng = np.random.default_rng(0)
    diagonal = ["".join(letters) for letters in itertools.product("IZ", repeat=4)]
    labels = [first + rest for first in "ZXY" for rest in diagonal] + ["IXIII", "IIYIX"]
    classes = [SparsePauliOp(labels, rng.normal(size=len(labels))) for _ in range(3)]
    model = model_of(efficient_su2(5, reps=2), observables=classes)
    batch = batch_of(model)
    lowered, _ = in_single_precision(model, batch, form)
    assert (len(lowered.readout.operators), len(lowered.readout.paulis)) == (3, 3 * 5)
    assert_matches_statevector(model, batch)
    if form == "blocks":  # Layers give no slopes.
        assert_matches_finite_differences(model, batch)


def test_a_small_class_keeps_its_digits_beside_a_large_one():
    small = SparsePauliOp(["XZ", "ZZ"], [1e-200, -3e-200])
    model = model_of(efficient_su2(2), observables=[SparsePauliOp("XZ", 1e200), small])
    batch = batch_of(model)
    scores = StatevectorEngine(model).score(batch).values
    np.testing.assert_allclose(scores, true_scores(model, batch), rtol=1e-4)


@pytest.mark.parametrize("theta", [0, np.pi, -3 * np.pi, np.pi + 4e-16])
def test_the_series_copes_with_tangents_that_have_no_bound(form, theta):
    model = model_of(efficient_su2(5, reps=2), observables=K)
    batch = batch_of(model, (1,), sigma=0, theta=np.full(len(model.weights), theta))
    lowered, call = StatevectorEngine(model)._prepared(batch)
    scores = call.run(np.float64, by_series=True).results.scores
    bound = lowered.value_error_in_double * model.readout.scale
    np.testing.assert_allclose(scores, true_scores(model, batch), rtol=0, atol=bound)


def test_a_string_that_classes_share_is_computed_once():
    model = model_of(efficient_su2(5), observables=CLASSES["sums that share strings"])
    readout = StatevectorEngine(model).lowered(model.site_columns, has_states=False).readout
    assert len(readout.paulis) == len({*H.paulis.to_labels(), *K.paulis.to_labels()})


def test_the_variance_is_that_of_the_observable_at_scale_one(form):
    circuit = efficient_su2(5, reps=2)
    model = model_of(circuit, observables=K)
    batch, unit = batch_of(model, (20,)), K / model.readout.scale
    states = [Statevector(circuit.assign_parameters(row)) for row in batch.rows()]
    truth = [s.expectation_value(unit @ unit) - s.expectation_value(unit) ** 2 for s in states]
    _, results = in_single_precision(model, batch, form)
    np.testing.assert_allclose(results.variances, np.real(truth), rtol=0, atol=1e-6)


@pytest.mark.parametrize("sigma", [1e-6, 1e-3, 1])
@pytest.mark.parametrize("gates", [["ry"], ["ry", "rz"]])
def test_the_bound_on_a_value_holds_where_errors_pile_up(form, gates, sigma):
    """A small sigma keeps the state near an eigenstate, where the bound is smallest."""
    there, back = (ParameterVector(name, len(gates)) for name in "ab")
    half = QuantumCircuit(3)
    for _ in range(40):
        for gate, angle in zip(gates, there, strict=True):
            getattr(half, gate)(angle, range(3))
        half.cx([0, 1], [1, 2])
    circuit = half.compose(half.inverse().assign_parameters(back))
    model = model_of(circuit, observables=SparsePauliOp(["ZZI", "IZZ", "IIZ"], [1, 2, 3]))
    batch = batch_of(model, (12,), sigma=sigma, theta=np.tile([0.7, 1.9][: len(gates)], 2))
    lowered, results = in_single_precision(model, batch, form)
    errors = np.abs(results.scores - true_scores(model, batch)).max(axis=1) / model.readout.scale
    bounds = lowered.value_error(results.variances)
    assert (errors <= bounds / 4).all()
    assert (bounds <= lowered.error / (2 if sigma == 1 else 10)).all()


def test_the_series_of_sines_is_good_to_the_last_digits_in_double_precision():
    circuit = QuantumCircuit(1)
    circuit.ry(Parameter("t"), 0)
    model = model_of(circuit, observables=["X", "Z"])
    angles = np.random.default_rng(0).uniform(-1, 1, 4000) * np.geomspace(1, 1e8, 4000)
    angles[:17] = np.arange(-8, 9) * np.pi / 2
    batch = batch_of(model, (len(angles),), theta=[0.0])
    batch.offsets[:, 0] = angles
    _, call = StatevectorEngine(model)._prepared(batch)
    scores = call.run(np.float64, by_series=True).results.scores
    np.testing.assert_allclose(scores, np.c_[np.sin(angles), np.cos(angles)], rtol=0, atol=1e-15)


@pytest.mark.parametrize("width", [10, 13])
def test_a_batch_is_sized_by_what_its_draws_cost(width):
    terms = [("ZZ", [q, q + 1], 1) for q in range(width - 1)]
    terms += [("X", [q], 0.5) for q in range(width)]
    model = model_of(efficient_su2(width), observables=SparsePauliOp.from_sparse_list(terms, width))
    engine = StatevectorEngine(model)
    rows, _ = engine.capacity(None)
    assert 0.03 < rows * engine.pace(None, 1).seconds < 0.07
