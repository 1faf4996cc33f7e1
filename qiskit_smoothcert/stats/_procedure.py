"""A statistical procedure: chosen before the draws, saved with them, and replayed to verify.

A `Tracker` follows many inputs through its looks. The certifying loop feeds it with tallies, the
additive summaries of draws, and so does the replay of a saved file. A tally that no draws could
have given is refused.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, fields
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from .._numbers import Bools, Floats, Ints, whole_number
from ._sequential import NUM_BETS
from ._settings import Settings
from ._stopping import Anytime, cached_stopping_rule, least_num_samples, schedule_looks

_GRID = 32  # Mean scores are rounded to multiples of 1/32, which keeps their tallies small.
_GIVE_UP_LEVEL = 0.01  # Giving up proves nothing, so its test need not be as strict as alpha.
_SCORE_ROUNDING = 1e-3  # Single-precision probabilities stray from [0, 1] by far less.


class Procedure(Settings):
    """How draws become certificates.

    For each input whose draws are independent and identically distributed, the probability of a
    positive radius with the wrong class, or of a radius larger than the true one, is at most
    `alpha`. So is the probability of refuting a target that the procedure's bound would reach
    with unlimited draws. Both hold wherever the looks are broken off.
    """

    @classmethod
    def choose(
        cls,
        *,
        num_classes: int,
        num_samples: int,
        alpha: float,
        method: str | None = None,
        target_radius: float | None = None,
        precision: float | None = None,
        bound: str | None = None,
        rule: str = "votes",
        exhaustive: bool = True,
        queued: bool = False,
        least_round: int = 1,
        pessimistic: bool = False,
    ) -> Self:
        """Return the procedure for a request to certify; see `Settings` for the arguments.

        If each look waits in a queue, `queued` makes them few. Looks are at least `least_round`
        draws apart, except under the union bound.

        Raises:
            ValueError: If the request is unsound, or even unanimous draws could not meet it.
        """
        if method is None:
            method = _default_method(rule, target_radius, precision, bound)
        if bound is None:
            bound = "binary" if num_classes == 2 or method == "spending" else "multiclass"
        draft = cls._draft(
            method=method,
            alpha=alpha,
            num_classes=num_classes,
            num_samples=num_samples,
            target_radius=target_radius,
            precision=precision,
            predicting=False,
            bound=bound,
            rule=rule,
            exhaustive=bool(exhaustive) and not pessimistic,
            pessimistic=pessimistic,
        )
        procedure = schedule_looks(draft, queued=queued, least_round=least_round)
        if procedure.largest_radius > 0 and procedure.largest_radius >= (draft.target_radius or 0):
            return procedure
        least = least_num_samples(draft, queued=queued)
        goal = "anything" if target_radius is None else f"target_radius={draft.target_radius:g}"
        remedy = f"pass num_samples={least} or more" if least else "lower target_radius"
        raise ValueError(
            f"num_samples={draft.num_samples} cannot certify {goal} at alpha={draft.alpha:g} with "
            f"method={method!r}, even if all draws agree; {remedy}"
        )

    @classmethod
    def for_prediction(
        cls,
        *,
        num_classes: int,
        num_samples: int,
        alpha: float,
        rule: str = "votes",
        exhaustive: bool = True,
        queued: bool = False,
        least_round: int = 1,
    ) -> Self:
        """Return a procedure that stops once one class is shown to beat all the others."""
        draft = cls._draft(
            method="betting",
            alpha=alpha,
            num_classes=num_classes,
            num_samples=num_samples,
            target_radius=None,
            precision=None,
            predicting=True,
            bound="binary" if num_classes == 2 and exhaustive else "multiclass",
            rule=rule,
            exhaustive=bool(exhaustive),
        )
        return schedule_looks(draft, queued=queued, least_round=least_round)

    @classmethod
    def _draft(cls, **request: Any) -> Self:
        """Check a request by making it a procedure with a single look."""
        if request["method"] in ("union-bound", "spending"):
            request["shares"] = (1.0,)
        if request["method"] == "spending":
            request.update(give_up_from=1, give_up_below=0.5, give_up_level=_GIVE_UP_LEVEL)
        if request["rule"] == "mean":
            request.update(grid=_GRID, num_bets=NUM_BETS)
        return cls(looks=(request["num_samples"],), **request)

    def to_dict(self) -> dict[str, Any]:
        """Return the whole definition as JSON types."""
        return {**asdict(self), "looks": list(self.looks), "shares": list(self.shares)}

    @classmethod
    def from_dict(cls, saved: Mapping[str, Any]) -> Self:
        """Rebuild a procedure from `to_dict`, or raise ValueError if it is not a sound one."""
        names = {field.name for field in fields(cls)}
        if not isinstance(saved, Mapping):
            raise ValueError(f"a saved procedure must be a mapping, got {type(saved).__name__}")
        saved = {"pessimistic": False, **saved}
        if odd := names.symmetric_difference(saved):
            raise ValueError(
                f"the saved procedure has missing or unknown entries: {sorted(map(str, odd))}"
            )
        for name in ("looks", "shares"):
            if not isinstance(saved[name], list | tuple):
                raise ValueError(
                    f"the saved procedure is invalid: {name} is {saved[name]!r:.60}, not a list"
                )
        try:
            return cls(
                **{**saved, "looks": tuple(saved["looks"]), "shares": tuple(saved["shares"])}
            )
        except (TypeError, ValueError, OverflowError) as error:
            raise ValueError(f"the saved procedure is invalid: {error}") from error

    @property
    def num_uniforms(self) -> int:
        """How many U(0, 1) numbers each input needs, drawn independently of its votes."""
        return int(self.method == "randomized-clopper-pearson")

    @property
    def largest_radius(self) -> float:
        """The most that these draws could certify."""
        return cached_stopping_rule(self).largest_radius

    @property
    def tally_shape(self) -> tuple[int, ...]:
        """The shape of one input's tally."""
        return _tally_shape(self)

    def tally(self, votes: Ints, scores: Floats, rng: np.random.Generator) -> Ints:
        """Summarize some draws of one input; the summaries of separate draws add up.

        Args:
            votes: Each draw's class, or -1 for nobody.
            scores: Each draw's class probabilities. Only the "mean" rule reads them.
            rng: The source for rounding scores. Only the "mean" rule uses it.
        """
        counts = np.bincount(np.add(votes, 1, dtype=np.int64), minlength=self.num_classes + 1)[1:]
        if self.grid is None:
            return counts
        return np.column_stack([counts, _score_histograms(scores, self.grid, rng)])

    def misses_precision(self, decision: Decision) -> Bools:
        """Which inputs took all their draws, and still have R less exactly than `precision`."""
        missed = np.zeros(len(decision.radius), dtype=bool)
        rule = cached_stopping_rule(self)
        capped = decision.num_samples == self.num_samples
        if self.precision is not None and isinstance(rule, Anytime) and capped.any():
            totals = np.array([decision.tallies[i].sum(axis=0) for i in np.flatnonzero(capped)])
            ceiling = rule.ceiling(np.full(len(totals), len(self.looks) - 1), totals)
            missed[capped] = ceiling - decision.radius[capped] >= self.precision
        return missed

    def holds_for_a_mixture(self, decision: Decision) -> Bools:
        """Which inputs' bounds hold for the mean of their draws' distributions, if those differ."""
        look = np.searchsorted(self.looks, decision.num_samples)
        return cached_stopping_rule(self).holds_for_a_mixture(look, decision.counts)

    def start(self, num_inputs: int, uniforms: ArrayLike | None = None) -> Tracker:
        """Begin to follow some inputs, given `num_uniforms` numbers for each."""
        shape = (whole_number("num_inputs", num_inputs, least=0), self.num_uniforms)
        try:
            numbers = np.array([] if uniforms is None else uniforms, dtype=np.float64)
        except (TypeError, ValueError, OverflowError) as error:
            raise ValueError(f"uniforms must be numbers of shape {shape}: {error}") from error
        if numbers.shape != shape and (numbers.size or 0 not in shape):
            raise ValueError(f"uniforms must have shape {shape}, got {numbers.shape}")
        numbers = numbers.reshape(shape)
        valid = ((numbers >= 0) & (numbers <= 1)).all(axis=1)
        if not valid.all():
            index = valid.argmin()
            raise ValueError(f"input {index}: uniforms must be in [0, 1], got {numbers[index]}")
        return Tracker(self, numbers)

    def replay(self, tallies: Sequence[ArrayLike], uniforms: ArrayLike | None = None) -> Decision:
        """Recompute a decision from each input's tallies, of shape (looks, *tally_shape).

        Raises:
            ValueError: Naming the input, if this procedure could not have gathered its tallies.
        """
        saved = [self._read_tallies(index, rows) for index, rows in enumerate(tallies)]
        lengths = np.array([len(rows) for rows in saved], dtype=np.int64)
        tracker = self.start(len(saved), uniforms)
        for look in range(lengths.max(initial=0)):
            continuing = np.flatnonzero(lengths > look)
            stopped = np.setdiff1d(continuing, tracker.active, assume_unique=True)
            if stopped.size:
                index = stopped[0]
                raise ValueError(
                    f"input {index}: it had stopped at look {look}, but has {lengths[index]} looks"
                )
            tracker.active = continuing
            tracker.observe([saved[index][look] for index in continuing.tolist()])
        return tracker.decision()

    def _read_tallies(self, index: int, rows: ArrayLike) -> Ints:
        rule = f"input {index}: each look's tally must be integers of shape {self.tally_shape}"
        try:
            array = np.asarray(rows)
        except ValueError as error:
            raise ValueError(f"{rule}, got rows of different lengths") from error
        if array.shape[:1] == (0,):
            return np.empty((0, *self.tally_shape), dtype=np.int64)
        if array.shape[1:] != self.tally_shape or array.dtype.kind not in "iu":
            raise ValueError(f"{rule}, got {array.dtype} of shape {array.shape[1:]}")
        return array.astype(np.int64)


def _default_method(
    rule: str, target_radius: float | None, precision: float | None, bound: str | None
) -> str:
    if rule == "mean" or precision is not None:
        return "betting"
    if target_radius is None:
        return "clopper-pearson"
    return "betting" if bound == "multiclass" else "spending"


@dataclass(frozen=True, eq=False)
class Decision:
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
        self._stopping_rule = cached_stopping_rule(settings)
        self._w = uniforms[:, 0] if uniforms.shape[1] else np.ones(len(uniforms))
        self._totals = np.zeros((len(uniforms), *_tally_shape(settings)), dtype=np.int64)
        self._looks_taken = np.zeros(len(uniforms), dtype=np.int64)
        self._history: list[tuple[Ints, Ints]] = []
        self.active: Ints = np.arange(len(uniforms))

    def observe(self, tallies: ArrayLike) -> None:
        """Take the next look, given each active input's tally of the draws since the last."""
        if not len(self.active):
            raise ValueError("every input has stopped, so there is no look left to observe")
        look = len(self._history)
        looks = self._settings.looks
        active = self.active
        draws = looks[look] - (looks[look - 1] if look else 0)
        checked = _check_tallies(self._settings, tallies, active, look, draws)
        self._history.append((active, checked))
        self._totals[active] += checked
        self._looks_taken[active] += 1
        if look + 1 == len(looks):
            self.active = active[:0]
        else:
            stops = self._stopping_rule.stops(np.full_like(active, look), self._totals[active])
            self.active = active[~stops]

    def decision(self) -> Decision:
        """Return what the looks so far prove; an input that has had none abstains."""
        totals = self._totals
        target = self._settings.target_radius
        size = len(totals)
        top = np.zeros(size)
        rival = np.ones(size)
        radius = np.zeros(size)
        refuted = np.zeros(size, dtype=bool)
        seen = np.flatnonzero(self._looks_taken)
        look = self._looks_taken[seen] - 1
        top[seen], rival[seen], radius[seen] = self._stopping_rule.bounds(
            look, totals[seen], self._w[seen]
        )
        refuted[seen] = self._stopping_rule.refuted(look, totals[seen])
        certified = radius > 0 if target is None else radius >= target
        return Decision(
            label=self._stopping_rule.label(totals),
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


def _tally_shape(settings: Settings) -> tuple[int, ...]:
    """Return (classes,) for votes; for mean scores, each class also has a histogram."""
    if settings.grid is None:
        return (settings.num_classes,)
    return (settings.num_classes, settings.grid + 2)


def _score_histograms(scores: Floats, grid: int, rng: np.random.Generator) -> Ints:
    """Round scores (draws, classes) to multiples of ``1 / grid`` and count each class's.

    A score is rounded up with the probability that leaves its mean unchanged, so a bound on the
    mean of the rounded scores is a bound on the mean of the true ones.
    """
    totals = scores.sum(axis=1)
    if not (np.all(scores >= -_SCORE_ROUNDING) and np.all(totals <= 1 + _SCORE_ROUNDING)):
        raise ValueError(
            "rule='mean' needs class probabilities, which are at least 0 and sum to at most 1; "
            f"got scores from {scores.min()} with sums up to {totals.max()}; use rule='votes'"
        )
    scaled = np.clip(scores, 0, 1).astype(np.float64) * grid
    steps = np.minimum((scaled + rng.random(scores.shape)).astype(np.int64), grid)
    classes = scores.shape[1]
    bins = steps + (grid + 1) * np.arange(classes)
    return np.bincount(bins.ravel(), minlength=classes * (grid + 1)).reshape(classes, grid + 1)


def _check_tallies(
    settings: Settings, tallies: ArrayLike, inputs: Ints, look: int, draws: int
) -> Ints:
    """Return a copy of the tallies of `inputs`, if `draws` draws each could have given them."""
    array = np.asarray(tallies)
    shape = (len(inputs), *_tally_shape(settings))
    if array.shape != shape or array.dtype.kind not in "iu":
        raise ValueError(
            f"tallies must be integers of shape {shape}, got {array.dtype} of shape {array.shape}"
        )

    def refuse(wrong: Bools, reason: str) -> None:
        if wrong.any():
            row = int(wrong.reshape(len(inputs), -1).any(axis=1).argmax())
            counts = array[row] if array.ndim == 2 else array[row, :, 0]
            raise ValueError(
                f"input {inputs[row]}: look {look + 1} has {draws} draws, but {reason} "
                f"(its votes are {np.array2string(counts, separator=', ', threshold=16)})"
            )

    refuse(array < 0, "a count is negative")
    refuse(array > draws, "a count is larger than that")
    array = array.astype(np.int64)
    votes = (array if settings.grid is None else array[..., 0]).sum(axis=1)
    refuse(votes > draws, "more votes than that")
    if settings.exhaustive:
        refuse(votes < draws, "fewer votes than that")
    if settings.grid is not None:
        histograms = array[..., 1:]
        refuse(histograms.sum(axis=2) != draws, "a class has another number of scores")
        steps = histograms.sum(axis=1) @ np.arange(settings.grid + 1)
        max_steps = draws * (settings.grid + settings.num_classes)
        refuse(steps > max_steps, "its mean scores sum to more than 1")
    return array
