import numpy as np
import pytest
from qiskit.quantum_info import Pauli, SparsePauliOp

from qiskit_smoothcert.library import cluster_ground_state, cluster_phase, cluster_phase_dataset


def hamiltonian(n, j1, j2):
    terms = []
    for k in range(n):
        left, right = (k - 1) % n, (k + 1) % n
        terms += [("Z", [k], 1), ("XX", [k, right], j1), ("XZX", [left, k, right], -j2)]
    return SparsePauliOp.from_sparse_list(terms, n).to_matrix().real


@pytest.mark.parametrize("n", [3, 4, 5, 8, 9])
@pytest.mark.parametrize(("j1", "j2"), [(0, 0), (3.5, 0.2), (-2, 1.5), (0.3, -3), (1, 3), (2, 1)])
def test_the_state_is_a_lowest_eigenvector_with_a_definite_parity(n, j1, j2):
    state, matrix = cluster_ground_state(n, j1, j2), hamiltonian(n, j1, j2)
    assert np.allclose(matrix @ state.data, np.linalg.eigvalsh(matrix)[0] * state.data, atol=1e-8)
    assert abs(state.expectation_value(Pauli("Z" * n))) == pytest.approx(1)


def test_degenerate_parities_give_the_even_state():
    assert cluster_ground_state(10, 900, 0).expectation_value(Pauli("Z" * 10)) == pytest.approx(1)


def test_labels_match_the_winding_number_of_the_free_fermion_solution():
    j1, j2 = np.random.default_rng(0).uniform(-4, 4, (2, 500))
    winding = [np.sum(np.abs(np.roots([b, a, 1])) < 1) for a, b in zip(j1, j2, strict=True)]
    assert np.array_equal(np.array([2, 1, 1, 0])[cluster_phase(j1, j2)], winding)


@pytest.mark.parametrize(("j1", "label", "correlation"), [(-3, 1, 1), (3, 2, -1)])
def test_ordered_phases_are_named_by_their_correlations(j1, label, correlation):
    assert cluster_phase(j1, 0) == label
    neighbours = cluster_ground_state(8, j1, 0).expectation_value(Pauli("XX"), [0, 1])
    assert neighbours.real == pytest.approx(correlation, abs=0.05)


def test_labels_broadcast():
    assert type(cluster_phase(0, 0)) is int
    assert cluster_phase([[-3], [0], [3]], [0, 3]).tolist() == [[1, 0], [3, 0], [2, 0]]


def test_a_data_set_is_reproducible_and_matches_its_couplings():
    states, labels, couplings = cluster_phase_dataset(8, 5, seed=1, return_couplings=True)
    assert labels.tolist() == [cluster_phase(*pair) for pair in couplings]
    assert states == [cluster_ground_state(8, *pair) for pair in couplings]
    assert cluster_phase_dataset(8, 3, seed=1)[0] == states[:3]
    assert cluster_phase_dataset(8, 3, seed=2)[0] != states[:3]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: cluster_phase(np.nan, 0), "j1 must be finite"),
        (lambda: cluster_phase(0, "1"), "j2 must be real"),
        (lambda: cluster_ground_state(2, 0, 0), "at least 3"),
        (lambda: cluster_ground_state(40, 0, 0), "at most 20"),
        (lambda: cluster_ground_state(4, [0, 1], 0), "one number"),
        (lambda: cluster_phase_dataset(4, 0), "size must be at least 1"),
        (lambda: cluster_phase_dataset(20, 1000), "4 GiB"),
    ],
)
def test_bad_arguments_are_refused(call, message):
    with pytest.raises((TypeError, ValueError), match=message):
        call()
