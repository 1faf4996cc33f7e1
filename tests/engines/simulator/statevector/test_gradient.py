from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from qiskit import QuantumCircuit
from qiskit.circuit import ParameterVector
from qiskit.circuit.library import real_amplitudes, zz_feature_map
from qiskit.quantum_info import SparsePauliOp, random_statevector, random_unitary

from qiskit_smoothcert._engines.simulator import StatevectorEngine
from qiskit_smoothcert.library import qcnn
from tests.engines.simulator.statevector.circuits import GATES, SEEDED, around, cases
from tests.engines.simulator.statevector.oracle import batch_of, model_of, without_noise


def assert_matches_finite_differences(model, batch):
    engine = StatevectorEngine(model)
    rows = batch.rows()
    weights = np.random.default_rng(1).normal(size=(len(rows), model.readout.num_classes))
    scores, slopes = engine.gradient(batch, lambda _, which: weights[which])

    def loss(table):
        return (engine.score(without_noise(batch, table)).values * weights).sum(axis=1)

    steps = 1e-6 * np.eye(rows.shape[1])[batch.varying]
    expected = np.reshape(
        [(loss(rows + h) - loss(rows - h)) / 2e-6 for h in steps], (-1, len(rows))
    )
    np.testing.assert_array_equal(scores, engine.score(batch).values)
    np.testing.assert_allclose(slopes, expected.T, rtol=1e-4, atol=2e-5 * model.readout.scale)
    return slopes


@pytest.mark.parametrize("name", [name for name, gate in GATES.items() if gate.params])
def test_every_angle_of_every_standard_gate(name):
    model = model_of(around(GATES[name]))
    slopes = assert_matches_finite_differences(model, batch_of(model))
    assert (np.abs(slopes).max(axis=0) > 1e-3).all()


@settings(SEEDED, max_examples=60)
@given(cases())
def test_random_circuits(case):
    assert_matches_finite_differences(*case)


@pytest.mark.parametrize("noise_on", ["parameters", "angles"])
def test_shared_weights_with_input_states(noise_on):
    model = model_of(qcnn(7), noise_on)
    states = [random_statevector(2**7, seed=seed) for seed in range(3)]
    varying = np.union1d(model.weight_columns, model.site_columns[::9])
    batch = batch_of(model, (9, 1, 11), states=states, varying=varying)
    assert np.abs(assert_matches_finite_differences(model, batch)).max() > 0.1


def test_observables_after_a_feature_map():
    features = zz_feature_map(3)
    model = model_of(
        features.compose(real_amplitudes(3)),
        input_params=features.parameters,
        observables=[SparsePauliOp(["XYZ", "IIZ"], [2, -0.5]), "YII", "IIZ"],
    )
    assert_matches_finite_differences(model, batch_of(model, (2, 17)))


def test_gates_before_a_state_preparation_and_a_wide_unitary():
    w = ParameterVector("w", 3)
    circuit = QuantumCircuit(4)
    circuit.ry(w[0] * w[1], 1)
    circuit.prepare_state(random_statevector(8, seed=0), [3, 0, 2])
    circuit.crx(w[1], 1, 3)
    circuit.unitary(random_unitary(8, seed=0), [1, 3, 2])
    circuit.rx(w[2].abs(), 2)
    model = model_of(circuit)
    assert_matches_finite_differences(model, batch_of(model))


@pytest.mark.parametrize("size", [0, 1e-200, 1e200])
def test_slopes_scale_with_a_cotangent_of_any_size(size):
    model = model_of(real_amplitudes(2))
    engine, batch = StatevectorEngine(model), batch_of(model)
    _, unit = engine.gradient(batch, lambda scores, _: scores)
    _, scaled = engine.gradient(batch, lambda scores, _: size * scores)
    np.testing.assert_allclose(scaled, size * unit, rtol=1e-5)


def test_a_batch_that_is_taken_in_pieces():
    model = model_of(qcnn(14))
    states = [random_statevector(2**14, seed=seed) for seed in range(2)]
    batch = batch_of(model, (40, 30), states=states, varying=[16])
    assert_matches_finite_differences(model, batch)


@pytest.mark.parametrize("width", [1, 14])
def test_a_precise_slope_has_all_its_digits_or_is_nan(width):
    """Bare bounds rest on that, whichever kernel runs."""
    circuit, weights = QuantumCircuit(width), ParameterVector("w", width + 1)
    for qubit in range(width):
        circuit.ry(weights[qubit].exp() * 3, qubit)
    circuit.ry(weights[width].sin(), 0)
    model = model_of(circuit, observables="Z" * width)
    batch = replace(batch_of(model, (1,), sigma=0, theta=[-2.0] * (width + 1)), precise=True)
    batch = replace(batch, cotangent=lambda scores, _: np.array([[0.0, 1.0]]))
    (slopes,) = StatevectorEngine(model).score(batch).gradients
    angles = 3 * np.exp(-2) + np.sin(-2) * (np.arange(width) == 0)
    truth = -np.cos(angles).prod() * np.tan(angles) * 3 * np.exp(-2)
    assert np.isnan(slopes[-1])
    assert not (np.abs(slopes[:-1] - truth) > 1e-14).any()
    assert width > 1 or np.isfinite(slopes[0])
