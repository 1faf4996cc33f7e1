"""A state vector reads a projector by its Pauli strings."""

from qiskit.quantum_info import SparseObservable, SparsePauliOp

from qiskit_smoothcert._model.projectors import ProjectorSum, expanded


def test_a_projector_has_the_strings_that_qiskit_gives_it():
    terms = [("01+-rlXYZI", 0.3), ("0IIIIlXYZI", -1.7), ("IIIIIIIIII", 0.5)]
    theirs = SparsePauliOp.from_sparse_observable(SparseObservable.from_list(terms))
    assert expanded(ProjectorSum.of(terms)).to_list() == theirs.simplify(atol=0, rtol=0).to_list()
