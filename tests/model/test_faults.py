"""Pessimistic votes against every way in which ruined shots could fall."""

import itertools
import math

import numpy as np
import pytest
from qiskit.quantum_info import SparsePauliOp, random_density_matrix
from scipy.stats import multinomial

from qiskit_smoothcert._model.faults import Faults
from qiskit_smoothcert._model.readout import ObservableReadout, outcome_readout
from qiskit_smoothcert._model.votes import NOBODY, sample_shots

THREE_AND_NONE = outcome_readout((0, 1), lambda b: b if b < 3 else None, 3)


def compositions(total, parts):
    return [c for c in itertools.product(range(total + 1), repeat=parts) if sum(c) == total]


class Discarding:
    """A generator that discards the given shots of each class."""

    def __init__(self, lost):
        self._lost = iter(lost)

    def hypergeometric(self, *_):
        return np.array([next(self._lost)])


def plurality(counts):
    """The chance of a vote for each of three classes, when ties are drawn by lot."""
    own = np.array(counts[:3])
    return (own == own.max()) / np.sum(own == own.max()) * (own.max() > 0)


def enumerated(chances, shots, rate):
    """The chances of the pessimistic votes, and the least and most that a faulty machine has."""
    faults = Faults(rate, THREE_AND_NONE, shots)
    pessimistic, least, most = np.zeros(4), np.zeros(3), np.zeros(3)
    for cells in compositions(shots, 8):
        kept, lost = np.array(cells[:4]), np.array(cells[4:])
        mass = multinomial.pmf(cells, shots, np.outer([1 - rate, rate], chances).ravel())
        shares, ruined = (kept + lost)[None, :3] / shots, np.array([[lost.sum()]])
        pessimistic[faults.cast_votes(shares, ruined, Discarding(lost))[0]] += mass
        # The machine may spare any of these shots, or give them any outcome.
        votes = [plurality(kept + wild) for wild in compositions(lost.sum(), 4)]
        least += mass * np.min(votes, axis=0)
        most += mass * np.max(votes, axis=0)
    return pessimistic, least, most


@pytest.mark.parametrize(
    ("chances", "shots", "rate"),
    [
        ([0.7, 0.2, 0.05, 0.05], 4, 0.1),
        ([0.4, 0.4, 0.1, 0.1], 4, 0.3),
        ([0.1, 0.1, 0.1, 0.7], 3, 0.2),
        ([0.05, 0.05, 0.85, 0.05], 1, 0.45),
    ],
)
def test_a_faulty_machine_votes_for_a_class_at_least_as_often(chances, shots, rate):
    pessimistic, least, most = enumerated(chances, shots, rate)
    assert pessimistic.sum() == pytest.approx(1)
    assert (pessimistic[:3] <= least + 1e-12).all()
    assert (most <= pessimistic[:3] + pessimistic[NOBODY] + 1e-12).all()
    # Without the spoiled votes, the bound on a rival would be false.
    assert (most > pessimistic[:3] + 1e-3).all()

    rng, faults, draws = np.random.default_rng(0), Faults(rate, THREE_AND_NONE, shots), 100_000
    shares = sample_shots(np.tile(chances[:3], (draws, 1)), shots, rng)
    votes = faults.cast_votes(shares, faults.ruin(rng, draws), rng)
    assert np.bincount(votes % 4, minlength=4) / draws == pytest.approx(pessimistic, abs=0.006)


def test_exact_probabilities_vote_just_where_no_fault_can_turn_them():
    rng, rate = np.random.default_rng(1), 0.15
    chances = rng.dirichlet([1, 1, 1, 0.3], 2000)[:, :3]
    faults = Faults(rate, THREE_AND_NONE, None)
    votes = faults.cast_votes(chances, faults.ruin(rng, 2000), rng)
    winners = ((1 - rate) * chances[:, None] + rate * np.eye(3)).argmax(axis=2)
    unanimous = (winners == winners[:, :1]).all(axis=1)
    assert 0.2 < unanimous.mean() < 0.8
    assert (votes == np.where(unanimous, winners[:, 0], NOBODY)).all()


def test_a_lead_on_the_threshold_is_spoiled():
    faults = Faults(0.2, outcome_readout((0,), None, None), None)
    scores = 0.5 + np.outer([0.25, 0.25 + 1e-8], [0.5, -0.5])
    assert faults.cast_votes(scores, np.zeros((2, 1)), None).tolist() == [NOBODY, 0]


def test_exact_observables_survive_any_bits_in_each_basis():
    terms = ["ZI", "ZZ", "XX", "II"]
    table = np.array([[1.0, 0.3, 0.2, 0.1], [-0.8, 0.2, 0.5, 0.0], [0.1, -0.9, -0.3, -0.2]])
    operators = tuple(SparsePauliOp(terms, row) for row in table)
    states = [random_density_matrix(4, rank=1, seed=seed) for seed in range(150)]
    scores = np.array([[s.expectation_value(o).real for o in operators] for s in states])
    rate, rng = 0.12, np.random.default_rng(0)
    faults = Faults(rate, ObservableReadout(operators), None)
    votes = faults.cast_votes(scores, faults.ruin(rng, len(scores)), rng)
    # Here the three terms' signs are free of each other, so the bound is also tight.
    wild = np.array([[*signs, 1] for signs in itertools.product([1, -1], repeat=3)]) @ table.T
    winners = ((1 - rate) * scores[:, None] + rate * wild).argmax(axis=2)
    unanimous = (winners == winners[:, :1]).all(axis=1)
    assert math.isclose(unanimous.mean(), 0.5, abs_tol=0.35)
    assert (votes == np.where(unanimous, winners[:, 0], NOBODY)).all()
