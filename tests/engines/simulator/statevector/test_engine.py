import pickle
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pytest
from qiskit import QuantumCircuit
from qiskit.circuit import Gate, Parameter
from qiskit.circuit.library import efficient_su2, real_amplitudes, zz_feature_map
from qiskit.quantum_info import SparsePauliOp, random_statevector

from qiskit_smoothcert._engines.base import LocalEngine
from qiskit_smoothcert._engines.simulator import StatevectorEngine, normals, unsupported_reason
from qiskit_smoothcert._engines.simulator.normals import fill_normal
from qiskit_smoothcert._model.inputs import InputState
from qiskit_smoothcert._model.votes import TIE_TOLERANCE
from qiskit_smoothcert.library import qcnn
from tests.engines.simulator.statevector.oracle import batch_of, model_of, without_noise


def parity(outcome):
    return outcome.bit_count() % 2


def vqc():
    features = zz_feature_map(4)
    circuit = features.compose(efficient_su2(4))
    return model_of(circuit, input_params=features.parameters, interpret=parity)


def there_and_back(num_qubits):
    """The identity, in a form that rounding does not leave alone."""
    ansatz = efficient_su2(num_qubits, reps=3)
    return ansatz.compose(ansatz.inverse())


@pytest.mark.parametrize("readout", [{}, {"observables": SparsePauliOp("IIIIZ", 1e3)}])
def test_exact_ties_come_out_tied(readout):
    circuit = there_and_back(5)
    circuit.h(0)
    model = model_of(circuit, **readout)
    scores = StatevectorEngine(model).score(batch_of(model, (100,))).values
    assert np.abs(scores[:, 0] - scores[:, 1]).max() < TIE_TOLERANCE * model.readout.scale / 1000


def test_a_lead_too_small_for_single_precision_is_found():
    circuit = there_and_back(5)
    circuit.ry(np.pi / 2 + 1e-9, 0)
    model = model_of(circuit)
    scores = StatevectorEngine(model).score(batch_of(model, (100,))).values
    np.testing.assert_allclose(scores[:, 1] - scores[:, 0], 1e-9, rtol=1e-4)


def test_classes_that_cannot_occur_score_zero():
    model = model_of(there_and_back(2), interpret=[None, 0, 1, 1].__getitem__)
    assert StatevectorEngine(model).score(batch_of(model, (100,))).values.max() < 1e-25


def test_the_error_bound_holds_where_errors_pile_up():
    circuit, angle = QuantumCircuit(3), Parameter("t")
    for _ in range(300):
        circuit.rxx(angle, 0, 1)
        circuit.rxx(angle, 1, 2)
    model = model_of(circuit)
    engine, batch = StatevectorEngine(model), batch_of(model, (500,), sigma=1)
    error = np.abs(engine.score(batch).values - engine.score(without_noise(batch)).values).max()
    assert 1e-6 < error < engine.lowered(batch.varying, has_states=False).error / 10


@pytest.mark.parametrize("kind", ["features", "states"])
def test_a_row_does_not_depend_on_its_lane_or_neighbours(kind):
    repeats = (1, 35, 2, 1, 16, 5)
    model = vqc() if kind == "features" else model_of(qcnn(7))
    states = [random_statevector(2**7, seed=seed) for seed in range(len(repeats))]
    batch = batch_of(model, repeats, states=states if kind == "states" else None)
    batch.offsets[[3, 40], 0] = 1e9
    engine = StatevectorEngine(model)
    together = engine.gradient(batch, lambda scores, _: scores)
    for row, owner in enumerate(np.repeat(range(len(repeats)), repeats)):
        alone = replace(
            batch,
            values=batch.values[[owner]],
            states=batch.states and (batch.states[owner],),
            repeats=np.array([1]),
            offsets=batch.offsets[[row]],
        )
        for whole, own in zip(together, engine.gradient(alone, lambda s, _: s), strict=True):
            np.testing.assert_array_equal(whole[row], own[0])


def test_threads_and_pickled_copies_give_the_same_scores():
    model = vqc()
    batches = [batch_of(model, (500, 7), seed=seed) for seed in range(16)]
    engine = StatevectorEngine(model)
    with ThreadPoolExecutor(4) as threads:
        found = list(threads.map(engine.score, batches))
    pickled = pickle.dumps(engine)
    copy = pickle.loads(pickled)
    assert isinstance(copy, LocalEngine)
    assert len(pickled) < len(pickle.dumps(model)) + 200
    for batch, scores in zip(batches, found, strict=True):
        np.testing.assert_array_equal(copy.score(batch).values, scores.values)


@pytest.mark.parametrize("gate", ["ry", "rz"])
def test_an_angle_outside_its_domain_is_refused_even_if_it_cannot_matter(gate):
    circuit = QuantumCircuit(1)
    getattr(circuit, gate)(Parameter("t").log(), 0)
    model = model_of(circuit)
    with pytest.raises(ValueError, match=r"log\(t\) is not finite"):
        StatevectorEngine(model).score(batch_of(model, (50,), theta=[0.1]))


@pytest.mark.parametrize("theta", [np.nan, np.inf, 1e305])
def test_an_angle_that_is_not_finite_is_refused(theta):
    circuit = QuantumCircuit(1)
    circuit.ry(1e6 * Parameter("t"), 0)
    model = model_of(circuit)
    with pytest.raises(ValueError, match="not finite"):
        StatevectorEngine(model).score(batch_of(model, theta=[theta]))


def test_a_feature_map_is_not_part_of_a_draw():
    model, bare = vqc(), model_of(efficient_su2(4), interpret=parity)
    plan = StatevectorEngine(model).lowered(model.site_columns, has_states=False)
    alone = StatevectorEngine(bare).lowered(bare.site_columns, has_states=True)
    assert plan.multiply_adds == alone.multiply_adds
    assert len(plan.program.angles) == len(alone.program.angles)


def test_qubits_that_do_not_decide_the_class_are_dropped():
    circuit = efficient_su2(20, reps=1, entanglement="pairwise")
    model = model_of(circuit, interpret=lambda outcome: outcome % 2)
    assert StatevectorEngine(model).lowered(model.site_columns, has_states=False).program.size == 4


@pytest.mark.parametrize(
    "circuit", [real_amplitudes(2), real_amplitudes(10), efficient_su2(9, reps=40), qcnn(18)]
)
def test_capacity_is_round_and_bounded_in_memory(circuit):
    model = model_of(circuit)
    states = (InputState(QuantumCircuit(circuit.num_qubits)),)
    rows, inputs = StatevectorEngine(model).capacity(states)
    assert 1 <= inputs <= rows
    assert rows % (1024 if rows > 1024 else 16) == 0
    assert 8 * rows * (len(model.columns) + model.readout.num_classes) <= 16 << 20
    assert 16 * inputs * 2**circuit.num_qubits <= 16 << 20


def with_a(change):
    circuit = QuantumCircuit(2, 2)
    circuit.ry(Parameter("t"), 0)
    change(circuit)
    circuit.measure([0, 1], [0, 1])
    return model_of(circuit)


def branch(circuit):
    with circuit.if_test((0, True)):
        circuit.x(1)


def dense(width):
    circuit = real_amplitudes(width, "full", reps=2)
    return model_of(circuit, observables="X" * width)


@pytest.mark.parametrize(
    ("build", "reason"),
    [
        (lambda: with_a(lambda c: (c.measure(0, 0), c.h(0))), "mid-circuit measurement"),
        (lambda: with_a(lambda c: c.reset(1)), "a reset"),
        (lambda: with_a(lambda c: c.initialize("1", 0)), "an initialize"),
        (lambda: with_a(branch), "control flow"),
        (lambda: with_a(lambda c: c.append(Gate("secret", 1, []), [0])), "'secret'"),
        (lambda: model_of(real_amplitudes(21), interpret=parity, num_classes=2), "21 bits"),
        (lambda: dense(23), "23 qubits can affect the readout, which is over the limit of 22"),
        (lambda: dense(23), "23 live qubits at a time and the limit is 10"),
    ],
)
def test_reasons_for_another_engine(build, reason):
    assert reason in unsupported_reason(build())


def test_the_widest_circuit_is_accepted():
    assert unsupported_reason(dense(22)) is None


def test_input_states_that_are_too_wide_are_refused_before_they_are_computed():
    circuit, state = QuantumCircuit(60, 1), QuantumCircuit(60)
    circuit.ry(Parameter("t"), 0)
    circuit.measure(0, 0)
    state.compose(real_amplitudes(14, "full", reps=2).assign_parameters([1] * 42), inplace=True)
    engine = StatevectorEngine(model_of(circuit))
    with pytest.raises(ValueError, match=r"needs 14 live qubits.*pass a sampler"):
        engine.score(batch_of(model_of(circuit), states=[state]))


@pytest.mark.parametrize("bits", [np.random.SFC64, np.random.PCG64])
def test_gaussian_draws_are_numpys_own(bits):
    ours, theirs = np.random.Generator(bits(7)), np.random.Generator(bits(7))
    for shape in [(1024, 69), (3, 2), (0, 5), (1_000_000,)]:
        fill_normal(ours, out := np.empty(shape))
        np.testing.assert_array_equal(out, theirs.standard_normal(shape))
    assert ours.random() == theirs.random()


def test_the_gaussian_kernel_passes_its_own_check():
    assert normals._checked_kernel() is not None
