import numpy as np
import pytest
from scipy import stats

from qiskit_smoothcert._model.readout import outcome_readout
from qiskit_smoothcert._model.votes import NOBODY, cast_votes, sample_shots

FOUR = outcome_readout((0, 1), None, None)
THREE_OF_FOUR = outcome_readout((0, 1), [0, 1, 2, None].__getitem__, 3)


def test_ties_go_uniformly_to_the_tied_classes_despite_rounding():
    scores = np.tile([0.3, 0.1, 0.3 + 1e-13, 0.3 - 1e-13], (6000, 1))
    counts = np.bincount(cast_votes(scores, FOUR, np.random.default_rng(0)))
    assert counts[1] == 0
    assert stats.chisquare(counts[[0, 2, 3]]).pvalue > 1e-3


def test_a_draw_with_no_shot_in_any_class_votes_for_nobody():
    scores = np.array([[0, 0, 0], [0, 0.1, 0]])
    assert cast_votes(scores, THREE_OF_FOUR, np.random.default_rng(0)).tolist() == [NOBODY, 1]


def test_shots_outside_every_class_are_not_shared_out():
    shares = sample_shots(np.tile([0.1, 0.2], (4000, 1)), 50, np.random.default_rng(0))
    np.testing.assert_allclose(shares.mean(axis=0), [0.1, 0.2], atol=0.004)
    np.testing.assert_allclose(shares.var(axis=0), [0.09 / 50, 0.16 / 50], rtol=0.1)


def test_scores_that_are_not_finite_cast_no_vote():
    with pytest.raises(RuntimeError, match="not finite"):
        cast_votes(np.array([[np.nan, 1, 0, 0]]), FOUR, np.random.default_rng(0))
