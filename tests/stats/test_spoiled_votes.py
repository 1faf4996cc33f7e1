"""Bounds on pessimistic votes, by exact sums over all that a few draws can give."""

import itertools

import numpy as np
import pytest
from scipy.stats import multinomial

from qiskit_smoothcert.stats._procedure import Procedure

DRAWS, ALPHA = 24, 0.2


def chance_of_a_false_bound(method, chances, *, pessimistic):
    """`chances` are those of three classes, and then that of a spoiled vote."""
    request = {"num_classes": 3, "num_samples": DRAWS, "alpha": ALPHA, "exhaustive": False}
    procedure = Procedure.choose(**request, method=method, pessimistic=pessimistic)
    # One look, so that the counts are the whole path.
    shares = [1.0] if method == "union-bound" else []
    procedure = Procedure.from_dict(procedure.to_dict() | {"looks": [DRAWS], "shares": shares})
    counts = np.array([c for c in itertools.product(range(DRAWS + 1), repeat=3) if sum(c) <= DRAWS])
    masses = multinomial.pmf(np.column_stack([counts, DRAWS - counts.sum(axis=1)]), DRAWS, chances)
    decision = procedure.replay(list(counts[:, None]))
    own = np.array(chances[:3])
    rival = np.array([np.delete(own, label).max() for label in range(3)]) + chances[3]
    too_high = decision.p_top_lower > own[decision.label]
    too_low = decision.p_rival_upper < rival[decision.label]
    return masses[(decision.radius > 0) & (too_high | too_low)].sum(), masses[
        decision.radius > 0
    ].sum()


@pytest.mark.parametrize("method", ["clopper-pearson", "union-bound", "betting"])
@pytest.mark.parametrize("chances", [[0.7, 0.01, 0.01, 0.28], [0.7, 0.1, 0.1, 0.1]])
def test_spoiled_votes_count_for_every_rival(method, chances):
    false, certified = chance_of_a_false_bound(method, chances, pessimistic=True)
    assert false <= ALPHA
    assert certified > 0.05


def test_taking_them_for_votes_for_nobody_would_be_unsound():
    chances = [0.6, 0.005, 0.005, 0.39]
    assert chance_of_a_false_bound("clopper-pearson", chances, pessimistic=False)[0] > 2 * ALPHA
