"""The exact distribution of a procedure's decision, by recursion over its looks."""

import json
from itertools import combinations, pairwise
from pathlib import Path

import numpy as np
from scipy.special import gammaln, ndtri

REFERENCE = json.loads(Path(__file__).with_name("statistics-reference.json").read_text())


def reference(table):
    """Return a table of reference values as one dict a row."""
    columns, rows = REFERENCE[table]["columns"], REFERENCE[table]["rows"]
    return [dict(zip(columns, row, strict=True)) for row in rows]


def compositions(total, parts):
    """Return every way to split `total` into `parts` counts."""
    bars = np.array(list(combinations(range(total + parts - 1), parts - 1)))
    return np.diff(bars, axis=1, prepend=-1, append=total + parts - 1) - 1


def vote_kinds(procedure):
    """Return the tally of each possible draw; a vote for nobody comes last."""
    return np.eye(procedure.num_classes + (not procedure.exhaustive), procedure.num_classes, 0, int)


class Endings:
    """Every state in which a tracker can stop, its decision there, and the paths that reach it.

    A state is how many draws of each kind there have been. Paths to one state are equally likely,
    so they are counted once for all probabilities, and one of them is fed to the tracker.
    """

    def __init__(self, procedure, kinds=None, w=0.5):
        kinds = vote_kinds(procedure) if kinds is None else kinds
        paths, ways, ended = np.zeros((1, 0, len(kinds)), dtype=int), np.ones(1), []
        for start, end in pairwise([0, *procedure.looks]):
            steps = compositions(end - start, len(kinds))
            orders = np.exp(gammaln(end - start + 1) - gammaln(steps + 1).sum(axis=1))
            radix = (end + 1) ** np.arange(len(kinds))
            keys = np.add.outer(paths.sum(axis=1) @ radix, steps @ radix).ravel()
            _, first, inverse = np.unique(keys, return_index=True, return_inverse=True)
            ways = np.bincount(inverse, np.outer(ways, orders).ravel())
            before, step = np.divmod(first, len(steps))
            paths = np.concatenate([paths[before], steps[step, None]], axis=1)

            tracker = procedure.start(len(paths), np.full((len(paths), procedure.num_uniforms), w))
            for draws in paths.swapaxes(0, 1):
                tracker.observe(np.tensordot(draws, kinds, 1))
            decision = tracker.decision()
            check_invariants(procedure, decision)
            stopped = ~np.isin(np.arange(len(paths)), tracker.active)
            columns = [
                decision.label,
                decision.radius,
                decision.p_top_lower,
                decision.p_rival_upper,
            ]
            ended.append([a[stopped] for a in (paths.sum(axis=1), ways, decision.status, *columns)])
            paths, ways = paths[~stopped], ways[~stopped]
            if not len(paths):
                break
        self.counts, self.ways, self.status, self.label, self.radius, self.top, self.rival = map(
            np.concatenate, zip(*ended, strict=True)
        )
        self.num_classes = procedure.num_classes

    def chance(self, p):
        """Return the probability of each ending, when the kinds of draw have probabilities p."""
        chance = np.exp(np.log(self.ways) + self.counts @ np.log(np.maximum(p, 1e-300)))
        assert abs(chance.sum() - 1) < 1e-9
        return chance

    def false_certificate(self, p, means=None):
        """Return the probability of a positive radius that rests on a false bound."""
        means = np.asarray(p if means is None else means)[: self.num_classes]
        rivals = np.array([np.delete(means, c).max() for c in range(len(means))])
        false = (self.top > means[self.label]) | (self.rival < rivals[self.label])
        return self.chance(p)[false & (self.radius > 0)].sum()

    def share(self, p, status):
        return self.chance(p)[self.status == status].sum()


def check_invariants(procedure, decision):
    """Check what every decision promises."""
    radius, positive = decision.radius, decision.radius > 0
    assert np.isfinite(radius).all()
    assert (radius >= 0).all()
    assert (decision.abstained == ~positive).all()
    implied = (ndtri(decision.p_top_lower[positive]) - ndtri(decision.p_rival_upper[positive])) / 2
    assert (radius[positive] <= implied + 1e-9).all()
    assert (radius <= procedure.largest_radius + 1e-9).all()
    reached = positive if procedure.target_radius is None else radius >= procedure.target_radius
    assert ((decision.status == "certified") == reached).all()
    if procedure.rule == "votes":
        assert (decision.label == decision.counts.argmax(axis=1)).all()
