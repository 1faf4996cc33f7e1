"""Circuits of ``cx`` and one-qubit gates, which wide states run as layers of rotations."""

import math
from dataclasses import replace
from functools import reduce
from unittest import mock

import numpy as np
import pytest
from hypothesis import assume, given, settings
from qiskit import QuantumCircuit
from qiskit.circuit import ParameterVector
from qiskit.circuit.library import efficient_su2, real_amplitudes, zz_feature_map
from qiskit.quantum_info import SparsePauliOp, Statevector, random_statevector

from qiskit_smoothcert._engines.simulator import StatevectorEngine
from qiskit_smoothcert._engines.simulator.statevector import layers, lowering
from qiskit_smoothcert._model.votes import TIE_TOLERANCE
from tests.engines.simulator.statevector.circuits import GATES, SEEDED, cases
from tests.engines.simulator.statevector.oracle import (
    assert_matches_statevector,
    batch_of,
    model_of,
    true_scores,
    without_noise,
)

ONE_QUBIT = [name for name, gate in GATES.items() if gate.num_qubits == 1]


@pytest.fixture
def always():
    """Layers wherever they are possible, in tiles so small that a few qubits need many sweeps."""
    with (
        mock.patch.multiple(lowering, _MIN_QUBITS_IN_LAYERS=3, _MAX_SHARE=math.inf),
        mock.patch.multiple(layers, _TILE_BITS=4, _ADJACENT_BITS=1, _LOOKAHEAD=12),
    ):
        yield


def lowered(model, batch):
    return StatevectorEngine(model).lowered(batch.varying, has_states=batch.states is not None)


def assert_layers_match_statevector(model, batch):
    assert lowered(model, batch).in_layers is not None
    assert_matches_statevector(model, batch)


def scores_by_layers(model, batch):
    assert lowered(model, batch).in_layers is not None
    return StatevectorEngine(model).score(batch).values


def random_states(width, count=1):
    return [random_statevector(2**width, seed=seed) for seed in range(count)]


def thirds(outcome):
    return outcome % 3


@settings(SEEDED, max_examples=50)
@given(case=cases([3, 4, 5, 7], gates=[*ONE_QUBIT, *["cx", "swap"] * 10], widest_matrix=1))
def test_random_circuits(always, case):
    assume(lowered(*case).in_layers is not None)
    assert_matches_statevector(*case)


@pytest.mark.parametrize("name", ONE_QUBIT)
def test_every_one_qubit_gate(always, name):
    ansatz, gate = efficient_su2(3, reps=1, entanglement="circular"), GATES[name]
    circuit = ansatz.copy()
    circuit.append(gate.base_class(*ParameterVector("angle", len(gate.params))), [1])
    model = model_of(circuit.compose(ansatz))
    assert_layers_match_statevector(model, batch_of(model, (2,), states=random_states(3)))


@pytest.mark.parametrize(
    ("ansatz", "entanglement", "readout"),
    [
        (efficient_su2, "reverse_linear", {"interpret": thirds}),
        (efficient_su2, "sca", {"interpret": lambda outcome: [0, None, 1][outcome % 3]}),
        (real_amplitudes, "full", {"observables": ["XYZI" * 3 + "YX", "ZI" * 7]}),
    ],
)
def test_states_of_several_tiles(ansatz, entanglement, readout):
    model = model_of(ansatz(14, reps=2, entanglement=entanglement), **readout)
    # Random states would hide a fault, since all of them have nearly the same scores.
    factors = [random_statevector(4, seed=seed) for seed in range(14)]
    states = [reduce(Statevector.tensor, own) for own in (factors[:7], factors[7:])]
    batch = batch_of(model, (2, 1), states=states)
    assert len(lowered(model, batch).in_layers.sweeps.sweeps) > 1
    assert_matches_statevector(model, batch)


@pytest.mark.parametrize("noise_on", ["parameters", "angles"])
def test_after_a_feature_map_on_some_of_the_qubits(always, noise_on):
    features, circuit = zz_feature_map(4), QuantumCircuit(6)
    circuit.compose(features, [5, 0, 2, 3], inplace=True)
    circuit.compose(efficient_su2(6, reps=2), inplace=True)
    model = model_of(circuit, noise_on, input_params=features.parameters, interpret=thirds)
    assert_layers_match_statevector(model, batch_of(model, (2, 1, 2)))


@pytest.mark.parametrize("theta", [0, np.pi, -np.pi, 3 * np.pi, np.pi + 3e-8, np.pi - 1e-6])
def test_angles_whose_tangent_has_no_bound(always, theta):
    model = model_of(efficient_su2(5, reps=4))
    weights = np.full(len(model.weights), theta)
    batch = batch_of(model, (1,), states=random_states(5), sigma=0, theta=weights)
    assert_layers_match_statevector(model, batch)


@pytest.mark.parametrize("huge", [9.9e6, 1e15, 1e300])
def test_a_huge_angle_does_not_swallow_the_others(always, huge):
    model = model_of(efficient_su2(3, ["ry", "rz", "rz", "rx"], reps=1))
    weights = np.random.default_rng(0).uniform(-3, 3, len(model.weights))
    weights[[0, 4, 11]] = huge
    batch = batch_of(model, states=random_states(3), theta=weights)
    assert_layers_match_statevector(model, batch)


@pytest.mark.parametrize("column", [0, 3])
def test_an_angle_that_is_not_finite_is_refused(always, column):
    ansatz = efficient_su2(3, reps=1)
    weight = ansatz.parameters[column]
    model = model_of(ansatz.assign_parameters({weight: 1e6 * weight}))
    with pytest.raises(ValueError, match="not finite"):
        scores_by_layers(model, batch_of(model, theta=1e305 * np.eye(12)[column]))


@pytest.mark.parametrize("lead", [0, 1e-9])
@pytest.mark.parametrize("readout", [{}, {"observables": SparsePauliOp("IIIIZ", 1e3)}])
def test_rounding_settles_no_vote(always, readout, lead):
    ansatz = efficient_su2(5, reps=3)
    circuit = ansatz.compose(ansatz.inverse())
    circuit.ry(np.pi / 2 + lead, 0)
    model = model_of(circuit, **readout)
    batch = batch_of(model, (100,))
    expected = true_scores(model, replace(batch, repeats=[1], offsets=batch.offsets[:1]))
    error = np.abs(scores_by_layers(model, batch) - expected).max()
    assert error < TIE_TOLERANCE * model.readout.scale / 1000


def test_the_error_bound_holds_where_errors_pile_up(always):
    circuit, (turn, phase) = QuantumCircuit(3), ParameterVector("w", 2)
    for _ in range(200):
        circuit.ry(turn, range(3))
        circuit.rz(phase, range(3))
        circuit.cx([0, 1], [1, 2])
    model = model_of(circuit)
    batch = batch_of(model, (500,), sigma=1)
    exact = scores_by_layers(model, without_noise(batch))
    error = np.abs(scores_by_layers(model, batch) - exact).max()
    assert 1e-6 < error < lowered(model, batch).in_layers.error / 10


def test_a_row_does_not_depend_on_its_lane_or_neighbours(always):
    model, repeats = model_of(efficient_su2(6, reps=2), interpret=thirds), (1, 19, 2, 1, 14)
    batch = batch_of(model, repeats, states=random_states(6, len(repeats)))
    batch.offsets[[3, 21], 0] = 1e9
    engine, together = StatevectorEngine(model), scores_by_layers(model, batch)
    for row, owner in enumerate(np.repeat(range(len(repeats)), repeats)):
        alone = replace(
            batch,
            values=batch.values[[owner]],
            states=(batch.states[owner],),
            repeats=np.array([1]),
            offsets=batch.offsets[[row]],
        )
        np.testing.assert_array_equal(engine.score(alone).values[0], together[row])


def test_slopes_of_a_circuit_that_is_scored_by_layers():
    model = model_of(efficient_su2(10, reps=2), interpret=thirds)
    batch = batch_of(model, (2,), states=random_states(10), varying=[3, 14, 45])
    scores, slopes = StatevectorEngine(model).gradient(batch, lambda *_: np.eye(3)[[0, 0]])
    np.testing.assert_allclose(scores, scores_by_layers(model, batch), rtol=0, atol=1e-6)
    for column, shift in enumerate(np.pi / 2 * np.eye(3)):
        above, below = (replace(batch, offsets=batch.offsets + s) for s in (shift, -shift))
        expected = (true_scores(model, above) - true_scores(model, below))[:, 0] / 2
        np.testing.assert_allclose(slopes[:, column], expected, rtol=0, atol=1e-6)


@pytest.mark.parametrize(
    "add",
    [
        lambda circuit: circuit.cz(0, 1),
        lambda circuit: circuit.iswap(0, 1),
        lambda circuit: circuit.ccx(0, 1, 2),
        lambda circuit: circuit.crx(circuit.parameters[0], 0, 1),
        lambda circuit: circuit.unitary(np.diag([1, 1 + 1e-6]), 0),
    ],
)
def test_other_gates_are_not_mistaken_for_these(always, add):
    ansatz = efficient_su2(3, reps=1)
    circuit = ansatz.copy()
    add(circuit)
    model = model_of(circuit.compose(ansatz))
    assert lowered(model, batch_of(model)).in_layers is None


def test_layers_are_chosen_where_they_save_work():
    model = model_of(efficient_su2(16, reps=2), interpret=lambda outcome: outcome.bit_count() % 2)
    engine = StatevectorEngine(model)
    assert engine.lowered(model.site_columns, has_states=False).in_layers is None
    sweeps = engine.lowered(model.site_columns, has_states=True).in_layers.sweeps
    assert (len(sweeps.sweeps), len(sweeps.layers)) == (2, 3 * 16 // 3)
