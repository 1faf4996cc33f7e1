from unittest import mock

import numpy as np
import pytest
from hypothesis import given, settings
from qiskit import QuantumCircuit, transpile
from qiskit.circuit import Parameter, ParameterVector
from qiskit.circuit.library import StatePreparation, efficient_su2, real_amplitudes
from qiskit.quantum_info import random_statevector
from qiskit.transpiler import CouplingMap

from qiskit_smoothcert._engines.simulator import StatevectorEngine
from qiskit_smoothcert._engines.simulator.statevector import lowering
from qiskit_smoothcert.library import qcnn
from tests.engines.simulator.statevector.circuits import GATES, SEEDED, around, cases
from tests.engines.simulator.statevector.oracle import (
    assert_matches_statevector,
    batch_of,
    model_of,
    true_scores,
)


@pytest.mark.parametrize("name", GATES)
def test_every_standard_gate(name):
    model = model_of(around(GATES[name]))
    assert_matches_statevector(model, batch_of(model))


@settings(SEEDED, max_examples=150)
@given(cases())
def test_random_circuits(case):
    assert_matches_statevector(*case)


@settings(SEEDED, max_examples=60)
@given(cases(widths=[7, 8]))
def test_random_circuits_in_many_small_tiles(case):
    with mock.patch.multiple(lowering, _TILE_BITS=4, _ADJACENT=1):
        assert_matches_statevector(*case)


@pytest.mark.parametrize("noise_on", ["parameters", "angles"])
def test_the_qcnn_on_input_states(noise_on):
    model = model_of(qcnn(12), noise_on)
    states = [random_statevector(2**12, seed=seed) for seed in range(2)]
    assert_matches_statevector(model, batch_of(model, (2, 1), states=states))


@pytest.mark.parametrize("entanglement", ["reverse_linear", "circular", "full"])
@pytest.mark.parametrize("ansatz", [efficient_su2, real_amplitudes])
def test_states_larger_than_the_cache(ansatz, entanglement):
    circuit = ansatz(14, reps=2, entanglement=entanglement)
    model = model_of(circuit, interpret=lambda outcome: outcome % 3)
    with mock.patch.object(lowering, "_MAX_SHARE", 0):  # By blocks, even where layers are faster.
        assert_matches_statevector(model, batch_of(model, (2,)))


@pytest.mark.parametrize(
    "preparation",
    [
        StatePreparation(random_statevector(8, seed=0)),
        StatePreparation(random_statevector(8, seed=0)).inverse(),
        StatePreparation("r-1"),
        StatePreparation(5, 3),
    ],
)
@pytest.mark.parametrize("states", [None, [random_statevector(16, seed=1)]])
def test_state_preparations(preparation, states):
    circuit = QuantumCircuit(4)
    circuit.append(preparation, [3, 0, 2])
    model = model_of(circuit.compose(efficient_su2(4, reps=1)))
    assert_matches_statevector(model, batch_of(model, states=states))


def test_measurements_in_any_order_and_place():
    w = ParameterVector("w", 3)
    circuit = QuantumCircuit(3, 5)
    circuit.ry(w[0], 0)
    circuit.cx(0, 1)
    circuit.measure([0, 0], [4, 1])
    circuit.barrier()
    circuit.delay(16, 0)
    circuit.ry(w[1], 1)
    circuit.crx(w[2], 1, 2)
    circuit.measure([1, 1, 2], [0, 2, 2])
    model = model_of(circuit)
    assert_matches_statevector(model, batch_of(model))


def test_a_small_circuit_laid_out_on_a_wide_device_with_input_states():
    circuit = efficient_su2(3, reps=1, entanglement="full")
    laid_out = transpile(
        circuit,
        basis_gates=["rz", "sx", "cz"],
        coupling_map=CouplingMap.from_line(156),
        initial_layout=[101, 98, 100],
        optimization_level=1,
        seed_transpiler=0,
    )
    model = model_of(circuit)
    batch = batch_of(model, states=[random_statevector(8, seed=0)])
    scores = StatevectorEngine(model_of(laid_out)).score(batch).values
    np.testing.assert_allclose(scores, true_scores(model, batch), atol=1e-5)


@pytest.mark.parametrize("readout", ["measurement", "observable"])
def test_a_wide_circuit_with_a_small_light_cone(readout):
    w = ParameterVector("w", 100)
    circuit = QuantumCircuit(100, 1)
    for qubit in range(100):
        circuit.ry(w[qubit], qubit)
    circuit.cx(range(0, 100, 2), range(1, 100, 2))
    circuit.cz(range(99), range(1, 100))
    if readout == "measurement":
        circuit.measure(1, 0)
    model = model_of(circuit, observables="I" * 98 + "ZI" if readout == "observable" else None)
    batch = batch_of(model)
    z = np.cos(batch.rows()[:, :2]).prod(axis=1)
    expected = z if readout == "observable" else (1 - z) / 2
    np.testing.assert_allclose(
        StatevectorEngine(model).score(batch).values[:, 1], expected, 0, 1e-6
    )


@pytest.mark.parametrize("theta", [1e6, -1e6, 9.9e6, 1e12, 1e300])
def test_huge_angles(theta):
    circuit = QuantumCircuit(1)
    circuit.ry(Parameter("t"), 0)
    model = model_of(circuit)
    batch = batch_of(model, (40,), theta=[theta])
    scores = StatevectorEngine(model).score(batch).values
    np.testing.assert_allclose(scores[:, 0], np.cos(batch.rows()[:, 0] / 2) ** 2, 0, 1e-6)


def test_expressions_that_print_alike_are_kept_apart():
    a, b, awkward = Parameter("a"), Parameter("b"), Parameter("a*b")
    circuit = QuantumCircuit(3)
    for qubit, angle in enumerate([a * b, awkward, (a - 50).abs() + (b + 50).sign()]):
        circuit.ry(angle, qubit)
    model = model_of(circuit)
    assert_matches_statevector(model, batch_of(model))
