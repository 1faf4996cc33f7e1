"""Following many inputs through the looks."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike, NDArray

from .._arrays import Bools, Floats, Ints
from ._judges import cached_judge
from ._settings import Settings
from ._tallies import check_tallies, tally_shape


@dataclass(frozen=True, eq=False)
class Outcome:
    """What the draws prove. Each field has one entry for each input.

    Attributes:
        label: The class with the most votes (or the largest mean score), which the bounds
            are about.
        abstained: Whether the radius is 0.
        radius: The certified radius in units of sigma, always finite.
        p_top_lower: A lower bound on the probability of `label`.
        p_rival_upper: An upper bound on the probability of every other class.
        counts: The votes for each class.
        num_samples: The draws taken.
        status: "certified" if the radius reaches the target (or is positive, without one);
            "refuted" if unlimited draws would not bring the procedure's bound to the target;
            else "undecided".
        tallies: The tallies of each look that the input took.
    """

    label: Ints
    abstained: Bools
    radius: Floats
    p_top_lower: Floats
    p_rival_upper: Floats
    counts: Ints
    num_samples: Ints
    status: NDArray[np.str_]
    tallies: tuple[Ints, ...]


class Tracker:
    """The evidence on several inputs, which take their looks together.

    Attributes:
        active: The indices of the inputs that need the next look, in increasing order.
    """

    def __init__(self, settings: Settings, uniforms: Floats) -> None:
        self._settings = settings
        self._judge = cached_judge(settings)
        self._w = uniforms[:, 0] if uniforms.shape[1] else np.ones(len(uniforms))
        self._totals = np.zeros((len(uniforms), *tally_shape(settings)), dtype=np.int64)
        self._looks_taken = np.zeros(len(uniforms), dtype=np.int64)
        self._history: list[tuple[Ints, Ints]] = []
        self.active: Ints = np.arange(len(uniforms))

    def observe(self, tallies: ArrayLike) -> None:
        """Take the next look, given each active input's tally of the draws since the last."""
        if not len(self.active):
            raise ValueError("every input has stopped, so there is no look left to observe")
        look, looks, active = len(self._history), self._settings.looks, self.active
        draws = looks[look] - (looks[look - 1] if look else 0)
        checked = check_tallies(self._settings, tallies, active, look, draws)
        self._history.append((active, checked))
        self._totals[active] += checked
        self._looks_taken[active] += 1
        if look + 1 == len(looks):
            self.active = active[:0]
        else:
            self.active = active[
                ~self._judge.stops(np.full_like(active, look), self._totals[active])
            ]

    def outcome(self) -> Outcome:
        """Return what the looks so far prove; an input that has had none abstains."""
        size, totals, target = len(self._totals), self._totals, self._settings.target_radius
        top, rival, radius = np.zeros(size), np.ones(size), np.zeros(size)
        refuted = np.zeros(size, dtype=bool)
        seen = np.flatnonzero(self._looks_taken)
        look = self._looks_taken[seen] - 1
        top[seen], rival[seen], radius[seen] = self._judge.verdict(
            look, totals[seen], self._w[seen]
        )
        refuted[seen] = self._judge.refuted(look, totals[seen])
        certified = radius > 0 if target is None else radius >= target
        return Outcome(
            label=self._judge.label(totals),
            abstained=radius == 0,
            radius=radius,
            p_top_lower=top,
            p_rival_upper=rival,
            counts=(totals if totals.ndim == 2 else totals[..., 0]).copy(),
            num_samples=np.array([0, *self._settings.looks])[self._looks_taken],
            status=np.where(certified, "certified", np.where(refuted, "refuted", "undecided")),
            tallies=self._tallies_by_input(),
        )

    def _tallies_by_input(self) -> tuple[Ints, ...]:
        ends = np.cumsum(self._looks_taken)
        starts = ends - self._looks_taken
        rows = np.empty((self._looks_taken.sum(), *self._totals.shape[1:]), dtype=np.int64)
        for look, (inputs, tallies) in enumerate(self._history):
            rows[starts[inputs] + look] = tallies
        return tuple(rows[a:b] for a, b in zip(starts.tolist(), ends.tolist(), strict=True))
