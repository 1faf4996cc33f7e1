"""Bounds that are said to hold for a mixture do so, by exact sums over unequal trials."""

from itertools import pairwise, product

import numpy as np
import pytest
from scipy.special import ndtri
from scipy.stats import binom

from qiskit_smoothcert.stats._procedure import Procedure


def chance_of_a_false_radius(procedure, change, before, after):
    """Class 0 has one probability in the draws up to `change`, and another in the rest."""
    false, paths = 0.0, {0: (1.0, [])}
    for start, stop in pairwise([0, *procedure.looks]):
        early = np.clip(change, start, stop) - start
        late = stop - start - early
        steps = np.convolve(
            *(binom.pmf(range(n + 1), n, p) for n, p in [(early, before), (late, after)])
        )
        reached = {}
        for (count, (chance, path)), step in product(paths.items(), range(len(steps))):
            so_far = reached.get(count + step, (0.0,))[0]
            reached[count + step] = (
                so_far + chance * steps[step],
                [*path, [step, stop - start - step]],
            )
        chances, tallies = map(np.array, zip(*reached.values(), strict=True))
        tracker = procedure.start(len(tallies))
        for look in range(tallies.shape[1]):
            tracker.observe(tallies[:, look])
        decision, mean = (
            tracker.decision(),
            np.mean(np.where(np.arange(stop) < change, before, after)),
        )
        claims = procedure.holds_for_a_mixture(decision) | (stop <= change)
        claims[tracker.active] = False
        truth = np.maximum(ndtri(np.where(decision.label == 0, mean, 1 - mean)), 0)
        false += chances[claims & (decision.radius > truth)].sum()
        paths = {key: reached[key] for key in np.array(list(reached))[tracker.active]}
        if not paths:
            break
    return false


@pytest.mark.parametrize(
    "request_", [{}, {"method": "union-bound", "target_radius": 0.5}, {"target_radius": 0.5}]
)
def test_errors_are_at_most_alpha(request_):
    procedure = Procedure.choose(
        num_classes=2, num_samples=100, alpha=0.05, queued=True, **request_
    )
    chances = [0.02, 0.31, 0.5, 0.69, 0.9]
    found = [
        chance_of_a_false_radius(procedure, change, before, after)
        for change, before, after in product([5, 30, 70], chances, chances)
    ]
    assert 1e-4 < max(found) <= 0.05
