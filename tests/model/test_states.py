"""States in tensors and as density matrices, and circuits that set their own."""

import numpy as np
import pytest
from qiskit import QuantumCircuit
from qiskit.circuit import Parameter
from qiskit.quantum_info import DensityMatrix, Operator, Statevector, random_statevector

from qiskit_smoothcert import SmoothedClassifier
from tests.classifiers import assert_same

pytestmark = pytest.mark.filterwarnings("error::UserWarning")

STATES = np.array([random_statevector(4, seed=seed).data for seed in range(4)])
DENSITIES = np.einsum("ki,kj->kij", STATES, STATES.conj())


class Tensor:
    """Like those of PyTorch and PennyLane, its items are tensors and never scalars."""

    def __init__(self, values):
        self.values = np.asarray(values)

    def __array__(self, dtype=None, copy=None):
        return np.asarray(self.values, dtype)

    def __len__(self):
        return len(self.values)

    def __iter__(self):
        return map(Tensor, self.values)

    def __complex__(self):
        return complex(self.values)


def turned():
    """Its outcomes tell a state from its conjugate."""
    circuit = QuantumCircuit(2)
    circuit.rx(Parameter("t"), [0, 1])
    return circuit


FORMS = {
    "square batch": STATES,
    "tensor": Tensor(STATES),
    "tensors": list(Tensor(STATES)),
    "scalar tensors": [list(row) for row in Tensor(STATES)],
    "stack": DENSITIES,
    "single precision": Tensor(DENSITIES.astype(np.complex64)),
    "lists": DENSITIES.tolist(),
    "objects": [DensityMatrix(density) for density in DENSITIES],
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_same_probabilities(form):
    expected = [
        Statevector(s).evolve(turned().assign_parameters([1])).probabilities() for s in STATES
    ]
    found = SmoothedClassifier(turned(), theta=[1]).probabilities(FORMS[form])
    np.testing.assert_allclose(found, expected, atol=1e-6)


def test_a_density_matrix_is_one_input_with_the_draws_of_its_state():
    classifier = SmoothedClassifier(turned(), theta=[1], sigma=1, seed=0)
    assert_same(*(classifier.certify(X, num_samples=50) for X in (DENSITIES[0], STATES[0])))
    assert classifier.probabilities(np.eye(4)).shape == (4, 4)


@pytest.mark.parametrize(
    ("X", "error", "message"),
    [
        ([DENSITIES[0], DENSITIES.mean(axis=0)], ValueError, "input 1 .* mixed state"),
        (DensityMatrix(np.eye(4) / 4), ValueError, "mixed state, with purity 0.25"),
        (3 * DENSITIES, ValueError, "trace 3; divide it by its trace"),
        (3 * STATES, ValueError, "norm 3"),
        (Operator(np.eye(4)), TypeError, "got Operator"),
    ],
)
def test_what_is_no_pure_state_is_named(X, error, message):
    with pytest.raises(error, match=message):
        SmoothedClassifier(turned(), theta=[1]).probabilities(X)


def test_a_purification_stands_for_a_mixed_state():
    circuit, mixed = QuantumCircuit(4, 2).compose(turned(), [0, 1]), DENSITIES.mean(axis=0)
    circuit.measure([0, 1], [0, 1])
    expected = DensityMatrix(mixed).evolve(turned().assign_parameters([1])).probabilities()
    found = SmoothedClassifier(circuit, theta=[1]).probabilities(STATES.ravel() / 2)
    np.testing.assert_allclose(found, [expected], atol=1e-9)


@pytest.mark.parametrize("given", [STATES[0], "r+", 2])
@pytest.mark.parametrize("has_states", [False, True])
def test_initialize_at_the_start_is_exact_and_resets_an_input_state(given, has_states):
    circuit = QuantumCircuit(3)
    circuit.ry(Parameter("t"), 1)
    circuit.initialize(given, [2, 0])
    circuit.cx(1, 0)
    circuit.rxx(0.7, 1, 2)
    state = random_statevector(8, seed=0) if has_states else Statevector.from_label("000")
    classifier = SmoothedClassifier(circuit, theta=[0.4], sigma=1e-3, seed=0)
    assert classifier.shots is None
    expected = (
        DensityMatrix(state).evolve(circuit.assign_parameters([0.4]).decompose()).probabilities()
    )
    X = [state] if has_states else None
    np.testing.assert_allclose(classifier.probabilities(X), [expected], atol=1e-9)
    label = classifier.certify(X, num_samples=20).data.label[0]
    assert expected[label] == pytest.approx(expected.max())
