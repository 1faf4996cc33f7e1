"""A readout or an order of weights that the user cannot have meant is announced."""

import json

import numpy as np
import pytest
from qiskit import QuantumCircuit, qasm3, transpile
from qiskit.circuit import Parameter
from qiskit.circuit.library import real_amplitudes, z_feature_map
from qiskit.quantum_info import (
    Operator,
    SparseObservable,
    SparsePauliOp,
    Statevector,
    random_hermitian,
    random_statevector,
)

from qiskit_smoothcert import SmoothedClassifier
from qiskit_smoothcert._model.readout import find_dominated
from tests.circuits.parts import rotated

pytestmark = pytest.mark.filterwarnings("error::UserWarning")


def notes_of(classifier, X):
    return " ".join(classifier.certify(X, num_samples=20).metadata["notes"])


def on_a_line(circuit, layout, width=5):
    links = [[q, q + 1] for q in range(width - 1)]
    options = {"basis_gates": ["rz", "sx", "cx"], "seed_transpiler": 0}
    return transpile(circuit, coupling_map=links, initial_layout=layout, **options)


def test_an_observable_as_wide_as_a_permuted_circuit():
    circuit = rotated(2)
    circuit.swap(0, 1)
    compiled, observable = transpile(circuit, basis_gates=["ry", "cx"]), SparsePauliOp(["ZI"])
    with pytest.warns(UserWarning, match="apply_layout") as caught:
        placed = SmoothedClassifier(compiled, observables=observable.apply_layout(compiled.layout))
    assert [warning.filename for warning in caught] == [__file__]
    assert placed.probabilities(None, [np.pi])[0, 1] == pytest.approx(-1)
    with pytest.warns(UserWarning, match="apply_layout"):
        released = SmoothedClassifier(compiled, observables=observable, theta=[np.pi])
    assert released.probabilities([Statevector.from_label("00")])[0, 1] == pytest.approx(1)
    SmoothedClassifier(compiled, observables="ZZ")  # Both readings agree.


def test_with_spare_qubits_only_a_misplaced_observable_is_announced():
    compiled, observable = on_a_line(real_amplitudes(2), [1, 2]), SparsePauliOp("ZZ")
    for sound in observable, observable.apply_layout(compiled.layout), "ZZZZZ":
        SmoothedClassifier(compiled, observables=sound)
    with pytest.warns(UserWarning, match=r"end on \[1, 2\].*apply_layout"):
        SmoothedClassifier(compiled, observables="IIIZZ")


@pytest.mark.parametrize("noise_on", ["parameters", "angles", "pulses"])
def test_a_readout_on_idle_qubits(noise_on, tmp_path):
    features = z_feature_map(2)
    compiled = on_a_line(features.compose(real_amplitudes(2, reps=1)), [4, 3])
    compiled.rx(0.3, 0)  # A site that does reach the readout.
    options = {"input_params": features.parameters, "theta": np.ones(4), "noise_on": noise_on}
    with pytest.warns(UserWarning, match="apply_layout") as caught:
        classifier = SmoothedClassifier(compiled, observables="IIIZZ", **options)
    assert "no input or weight can affect" in str(caught[-1].message)
    assert "No input or weight" in notes_of(classifier, [[0.1, 0.2]])
    classifier.save(path := tmp_path / "model.json")
    document = json.loads(path.read_text())
    document["version"] = 1
    for circuit in filter(None, [document["source"], document["compiled"]]):
        del circuit["notes"]
    del document["copies"]
    path.write_text(json.dumps(document))
    with pytest.warns(UserWarning, match="no input or weight can affect"):
        assert "No input or weight" in notes_of(SmoothedClassifier.load(path), [[0.1, 0.2]])


def test_an_interpret_that_ignores_the_only_qubit_with_features():
    circuit, x = rotated(2), Parameter("x")
    circuit.ry(x, 1)
    SmoothedClassifier(circuit, input_params=[x], interpret=lambda b: b >> 1)
    with pytest.warns(UserWarning, match="all inputs get the same answer"):
        SmoothedClassifier(circuit, input_params=[x], interpret=lambda b: b & 1)


def test_a_readout_that_only_states_affect():
    classifier = SmoothedClassifier(rotated(2), observables="ZI", theta=[1])
    assert not notes_of(classifier, [Statevector.from_label("10")])
    with pytest.warns(UserWarning, match="from the all-zero state, no weight") as caught:
        assert "no weight" in notes_of(classifier, None)
    assert [warning.filename for warning in caught] == [__file__]


def test_states_that_the_circuit_overwrites():
    circuit = QuantumCircuit(1)
    circuit.initialize([0.6, 0.8])
    circuit.ry(0.3, 0)
    classifier = SmoothedClassifier(circuit, noise_on="angles")
    assert not notes_of(classifier, None)
    with pytest.warns(UserWarning, match="no input can affect"):
        assert "No input" in notes_of(classifier, [[0, 1]])


@pytest.mark.parametrize("projector", [SparseObservable("1"), Operator(np.diag([0, 1]))])
def test_a_projector_needs_a_threshold(projector):
    with pytest.warns(UserWarning, match="class 0.*subtract a threshold"):
        classifier = SmoothedClassifier(rotated(), observables=projector)
    with pytest.raises(ValueError, match=r"no state is classified as class 0.*a threshold"):
        classifier.fit([[1, 0], [0, 1]], [0, 1], iterations=1)
    (operator,) = classifier._model.readout.operators[1:]
    advised = operator - 0.5 * SparsePauliOp("I" * operator.num_qubits)
    mended = SmoothedClassifier(rotated(), observables=advised, theta=[0], seed=0)
    assert mended.predict([[1, 0], [0, 1]]).tolist() == [0, 1]


def pauli_sum(label):
    return SparsePauliOp.from_sparse_observable(SparseObservable(label))


Z, ONE = SparsePauliOp("Z"), SparsePauliOp("I")


@pytest.mark.parametrize(
    ("operators", "losers"),
    [
        ([Z, -Z, 0 * Z], [2]),
        ([Z, -Z, 0.1 * ONE], []),
        ([Z, -Z, SparsePauliOp("X", 0.1) - 0.2 * ONE], [2]),
        ([Z + 2.1 * ONE, -Z], [1]),
        ([Z + 1.9 * ONE, -Z], []),
        ([1e-12 * Z, -1e-12 * Z], []),
        ([pauli_sum("0" * 12), -pauli_sum("0" * 12)], [1]),
        ([SparsePauliOp(["X" * 50, "I" * 50]), SparsePauliOp("I" * 50, 0)], [1]),
        ([pauli_sum(label) for label in ("00", "01", "10", "11")], []),
    ],
)
def test_which_observables_never_win(operators, losers):
    assert find_dominated(operators) == losers


@pytest.mark.parametrize("seed", range(3))
def test_one_observable_loses_a_class_just_when_it_has_one_sign(seed):
    matrix = random_hermitian(8, seed=seed).data
    for shift, losers in (1e-6, [0]), (-1e-6, []):
        shifted = matrix + (shift - np.linalg.eigvalsh(matrix)[0]) * np.eye(8)
        operator = SparsePauliOp.from_operator(shifted, atol=1e-14, rtol=1e-14)
        assert find_dominated([-operator, operator]) == losers
    projector = SparsePauliOp.from_operator(
        random_statevector(8, seed=seed).to_operator(), atol=1e-14, rtol=1e-14
    )
    assert find_dominated([-projector, projector]) == [0]


def test_features_that_a_round_trip_has_sorted_as_text():
    circuit = qasm3.loads(qasm3.dumps(z_feature_map(11, reps=1))).compose(rotated(11))
    as_text = [p.name for p in circuit.parameters if p.name != "t"]
    options = {"interpret": lambda b: b & 1}
    with pytest.warns(UserWarning, match="10_ before .*1_"):
        SmoothedClassifier(circuit, input_params=as_text, **options)
    in_order = sorted(as_text, key=len)
    for deliberate in in_order, in_order[::-1]:
        SmoothedClassifier(circuit, input_params=deliberate, **options)


def test_weights_that_a_round_trip_has_sorted_as_text(tmp_path):
    written, theta = real_amplitudes(2, reps=5), np.linspace(0, 2, 12)
    circuit = qasm3.loads(qasm3.dumps(written))
    names = sorted((p.name for p in circuit.parameters), key=len)
    classifier = SmoothedClassifier(circuit, theta=dict(zip(names, theta, strict=True)), seed=0)
    expected = SmoothedClassifier(written, theta=theta).probabilities(None)
    np.testing.assert_allclose(classifier.probabilities(None), expected)
    for by_position in (
        lambda: SmoothedClassifier(circuit, theta=theta),
        lambda: classifier.with_options(theta=theta),
        lambda: classifier.probabilities(None, theta),
        lambda: classifier.run([(None, theta)], num_samples=20).result(),
    ):
        with pytest.warns(UserWarning, match="11_ before .*1_.*mapping") as caught:
            by_position()
        assert [warning.filename for warning in caught] == [__file__]
    classifier.fit(None, [0], iterations=1).with_options(sigma=0.2).save(tmp_path / "model.json")
    loaded = SmoothedClassifier.load(tmp_path / "model.json")
    loaded.run([(None, loaded.theta)], num_samples=20).result()
