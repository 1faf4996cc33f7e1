"""A gate that runs as something else than its matrix is named, and no other is."""

import itertools
import warnings

import numpy as np
import pytest
import scipy.linalg
from qiskit import QuantumCircuit
from qiskit.circuit import Gate, Parameter
from qiskit.circuit.library import (
    HamiltonianGate,
    PauliEvolutionGate,
    StatePreparation,
    UnitaryGate,
    evolved_operator_ansatz,
    qaoa_ansatz,
)
from qiskit.quantum_info import SparseObservable, SparsePauliOp, Statevector, random_statevector
from qiskit.synthesis import LieTrotter, MatrixExponential, QDrift, SuzukiTrotter

from qiskit_smoothcert import SmoothedClassifier
from qiskit_smoothcert._circuits.definitions import approximated_gates
from tests.circuits.parts import rotated
from tests.circuits.test_state_preparation import AWKWARD

pytestmark = pytest.mark.filterwarnings(
    "error::UserWarning", "ignore::scipy.sparse.SparseEfficiencyWarning"
)

X_PLUS_Z = SparsePauliOp(["X", "Z"])
FINER = SuzukiTrotter(order=4, reps=4)


def holding(operation):
    circuit = QuantumCircuit(operation.num_qubits)
    circuit.append(operation, circuit.qubits)
    return circuit


def evolution(time=1.7, operator=X_PLUS_Z, **options):
    return holding(PauliEvolutionGate(operator, time, **options))


def test_a_product_formula_is_announced_and_the_note_stays(tmp_path):
    with pytest.warns(UserWarning, match="product formula.*SuzukiTrotter") as caught:
        classifier = SmoothedClassifier(
            evolution(Parameter("t"), synthesis=FINER), theta=[1.7], seed=0
        )
    assert [warning.filename for warning in caught] == [__file__]
    classifier.save(path := tmp_path / "model.json")
    for same in (
        classifier,
        classifier.with_options(noise_on="angles"),
        SmoothedClassifier.load(path),
    ):
        assert "product formula" in str(same.certify(None, num_samples=20))


def test_both_remedies_work():
    exact = Statevector(evolution()).probabilities()
    gate = PauliEvolutionGate(X_PLUS_Z, Parameter("t"), synthesis=FINER)
    with pytest.warns(UserWarning, match="product formula"):
        finer = SmoothedClassifier(holding(gate))
    for classifier in finer, SmoothedClassifier(gate.definition):
        np.testing.assert_allclose(classifier.probabilities(None, [1.7]), [exact], atol=2e-3)


def test_preparations_share_one_warning():
    classifier = SmoothedClassifier(rotated(), theta=[0], seed=0)
    with pytest.warns(UserWarning, match="an input's preparation") as caught:
        result = classifier.certify(
            [evolution(time, synthesis=LieTrotter(reps=2)) for time in (1.7, 0.5)], num_samples=20
        )
    assert [warning.filename for warning in caught] == [__file__]
    assert len(result.metadata["notes"]) == 1
    assert not classifier.certify([QuantumCircuit(1)], num_samples=20).metadata["notes"]


def in_a_loop(body):
    circuit = QuantumCircuit(1)
    circuit.for_loop(range(2), None, body, [0], [])
    return circuit


@pytest.mark.parametrize(
    "build",
    [
        lambda: holding(holding(evolution().to_gate()).to_instruction()),
        lambda: holding(PauliEvolutionGate(X_PLUS_Z, 1.7).control(2, ctrl_state=1)),
        lambda: holding(evolution().to_gate().control(1, annotated=False)),
        lambda: holding(evolution().to_gate().inverse(annotated=True)),
        lambda: in_a_loop(evolution()),
        lambda: evolution(operator=[SparsePauliOp("X"), SparsePauliOp("Z")]),
        lambda: evolution(operator=SparsePauliOp(["ZI", "IZ"]), synthesis=QDrift(seed=0)),
        lambda: evolution(operator=SparsePauliOp(["X" * 31, "Z" * 31])),
        lambda: evolved_operator_ansatz(X_PLUS_Z, flatten=False),
        lambda: qaoa_ansatz(X_PLUS_Z, flatten=False),
    ],
)
def test_an_approximation_is_found_wherever_it_is(build):
    assert [gate.name for gate in approximated_gates(build())] == ["PauliEvolution"]


def test_the_default_formula_is_refused_until_it_is_decomposed():
    behind_a_chosen_one = evolution(Parameter("t"), synthesis=FINER).compose(evolution(0.9))
    with pytest.raises(ValueError, match=r"synthesis=.*decompose\(\)"):
        SmoothedClassifier(behind_a_chosen_one)
    with pytest.raises(ValueError, match="an input's preparation"):
        SmoothedClassifier(rotated(), theta=[0]).probabilities([evolution(0.9)])
    one_step = SmoothedClassifier(evolution(Parameter("t")).decompose())
    assert one_step.probabilities(None, [0.9])[0, 1] == pytest.approx(np.sin(0.9) ** 2, abs=1e-6)


def test_a_custom_matrix_that_is_too_wide_to_compare_is_refused():
    class Wide(Gate):
        def _define(self):
            self.definition = QuantumCircuit(11)

        def __array__(self, dtype=None, copy=None):
            raise AssertionError("it is too large to build")

    with pytest.raises(ValueError, match="too wide to be compared"):
        SmoothedClassifier(rotated(11).compose(Wide("wide", 11, [])), interpret=bool)


@pytest.mark.parametrize(
    "build",
    [
        lambda: evolution(operator=SparsePauliOp(["X" * 30, "Z" * 30]), synthesis=FINER),
        lambda: evolution(synthesis=MatrixExponential()),
        lambda: evolution(operator=SparsePauliOp(["IZ", "ZI", "XX", "YY"])),  # As two groups.
        lambda: holding(PauliEvolutionGate(SparsePauliOp(["XX", "YY"]), 1).control(9)),
        lambda: qaoa_ansatz(SparsePauliOp(["ZZI", "IZZ"]), flatten=False),
    ],
)
def test_an_exact_definition_is_not_named(build):
    assert not approximated_gates(build())


def test_wide_terms_with_projectors_are_judged_as_their_matrices_commute():
    def matrix(label):
        return SparsePauliOp.from_sparse_observable(SparseObservable(label)).to_matrix()

    labels = {a + b: matrix(a + b) for a, b in itertools.product("IXZ01+", "YZ0r")}
    for (a, first), (b, second) in itertools.combinations(labels.items(), 2):
        wide = SparseObservable.from_list([("I" * 9 + a, 1), ("I" * 9 + b, 1)])
        commute = np.allclose(first @ second, second @ first)
        assert commute != bool(approximated_gates(evolution(operator=wide))), (a, b)


def test_a_gate_of_the_user_whose_definition_is_not_its_matrix():
    class Rough(Gate):
        def _define(self):
            self.definition = QuantumCircuit(1)
            self.definition.ry(3.0, 0)

        def __array__(self, dtype=None, copy=None):
            return np.array([[0, -1], [1, 0]], dtype=dtype)

    gate = Rough("rough", 1, [])
    with pytest.raises(ValueError, match=r"'rough'.*UnitaryGate"):
        SmoothedClassifier(rotated().compose(gate))
    mended = SmoothedClassifier(rotated().compose(UnitaryGate(gate.to_matrix())))
    np.testing.assert_allclose(mended.probabilities(None, [0]), [[0, 1]], atol=1e-12)


def controlled(gate, annotated):
    circuit = rotated(5)
    circuit.append(gate.control(1, annotated=annotated), range(5))
    return circuit


@pytest.mark.parametrize("annotated", [False, True])
def test_a_controlled_preparation_is_right_or_refused(annotated):
    for wrong in StatePreparation(AWKWARD), holding(StatePreparation(AWKWARD).inverse()).to_gate():
        with pytest.raises(ValueError, match=r"miss the state.*UnitaryGate"):
            SmoothedClassifier(controlled(wrong, annotated))
    advised = UnitaryGate(np.column_stack([AWKWARD, scipy.linalg.null_space([AWKWARD.conj()])]))
    sound = random_statevector(16, seed=0).data
    for gate, amplitudes in (advised, AWKWARD), (StatePreparation(sound), sound):
        classifier = SmoothedClassifier(controlled(gate, annotated), observables="XXXXI")
        found = classifier.probabilities(None, [np.pi])[0, 1]
        assert found == pytest.approx(np.vdot(amplitudes, amplitudes[::-1]).real, abs=1e-5)


def test_the_advice_for_a_hamiltonian_gate_works():
    H, time = X_PLUS_Z.to_matrix(), Parameter("t")
    with pytest.raises(ValueError, match=r"PauliEvolutionGate\(SparsePauliOp.from_operator\(H\)"):
        SmoothedClassifier(holding(HamiltonianGate(H, time)))
    with warnings.catch_warnings(action="ignore"):
        advised = SmoothedClassifier(
            evolution(time, SparsePauliOp.from_operator(H), synthesis=FINER)
        )
    exact = Statevector(holding(HamiltonianGate(H, 1.7))).probabilities()
    np.testing.assert_allclose(advised.probabilities(None, [1.7]), [exact], atol=2e-3)


def nested(depth):
    circuit = rotated()
    for _ in range(depth):
        gate = Gate("layer", 1, list(circuit.parameters))
        gate.definition, circuit = circuit, QuantumCircuit(1)
        circuit.append(gate, [0], copy=False)
    return circuit


def test_deep_nesting_works_or_is_explained():
    assert SmoothedClassifier(nested(200)).probabilities(None, [np.pi])[0, 1] == pytest.approx(1)
    with pytest.raises(ValueError, match=r"too deep.*compose"):
        SmoothedClassifier(nested(3000))
