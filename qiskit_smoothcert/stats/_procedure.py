"""A statistical procedure: chosen before the draws, saved with them, and replayed to verify."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, fields
from typing import Any, Protocol, Self

import numpy as np
from numpy.typing import ArrayLike

from .._numbers import Bools, Floats, Ints, whole_number
from . import _bounded_mean, _schedule, _tracker
from ._settings import Settings
from ._stopping import Anytime, cached_stopping_rule
from ._tracker import Decision, Tracker

__all__ = ["AnyProcedure", "Decision", "Procedure", "Tracker"]

_GRID = 32
_GIVE_UP_LEVEL = 0.01


class AnyProcedure(Protocol):
    """All that drawing and journals need of a procedure, be it about classes or about values."""

    @property
    def looks(self) -> tuple[int, ...]:
        """The numbers of draws at which an input may stop."""

    @property
    def num_samples(self) -> int:
        """The most draws for an input."""

    @property
    def num_uniforms(self) -> int: ...

    def to_dict(self) -> dict[str, Any]: ...

    @classmethod
    def from_dict(cls, saved: Mapping[str, Any]) -> Self: ...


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
    ) -> Self:
        """Return the procedure for a request to certify; see `Settings` for the arguments.

        If each look waits in a queue, `queued` makes them few. Looks are at least `least_round`
        draws apart, except under the union bound.

        Raises:
            ValueError: If the request is unsound, or even unanimous draws could not meet it.
        """
        if method is None:
            if rule == "mean" or precision is not None:
                method = "betting"
            elif target_radius is not None:
                method = "betting" if bound == "multiclass" else "spending"
            else:
                method = "clopper-pearson"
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
            exhaustive=bool(exhaustive),
        )
        procedure = _schedule.scheduled(draft, queued=queued, least_round=least_round)
        if procedure.largest_radius > 0 and procedure.largest_radius >= (draft.target_radius or 0):
            return procedure
        least = _schedule.least_num_samples(draft, queued=queued)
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
        return _schedule.scheduled(draft, queued=queued)

    @classmethod
    def _draft(cls, **request: Any) -> Self:
        """Check a request by making it a procedure with a single look."""
        if request["method"] in ("union-bound", "spending"):
            request["shares"] = (1.0,)
        if request["method"] == "spending":
            request.update(give_up_from=1, give_up_below=0.5, give_up_level=_GIVE_UP_LEVEL)
        if request["rule"] == "mean":
            request.update(grid=_GRID, num_bets=_bounded_mean.NUM_BETS)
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
        if odd := names.symmetric_difference(saved):
            raise ValueError(
                f"the saved procedure has missing or unknown entries: {sorted(map(str, odd))}"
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
        return _tracker.tally_shape(self)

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
        return np.column_stack([counts, _tracker.score_histograms(scores, self.grid, rng)])

    def misses_precision(self, decision: Decision) -> Bools:
        """Which inputs took all their draws, and still have R less exactly than `precision`."""
        missed = np.zeros(len(decision.radius), dtype=bool)
        rule, capped = cached_stopping_rule(self), decision.num_samples == self.num_samples
        if self.precision is not None and isinstance(rule, Anytime) and capped.any():
            totals = np.array([decision.tallies[i].sum(axis=0) for i in np.flatnonzero(capped)])
            ceiling = rule.ceiling(np.full(len(totals), len(self.looks) - 1), totals)
            missed[capped] = ceiling - decision.radius[capped] >= self.precision
        return missed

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
        for index in np.flatnonzero(~((numbers >= 0) & (numbers <= 1)).all(axis=1)):
            raise ValueError(f"input {index}: uniforms must be in [0, 1], got {numbers[index]}")
        return Tracker(self, numbers)

    def replay(self, tallies: Sequence[ArrayLike], uniforms: ArrayLike | None = None) -> Decision:
        """Recompute a decision from each input's tallies, of shape (looks, *tally_shape).

        Raises:
            ValueError: Naming the input, if this procedure could not have gathered its tallies.
        """
        saved = [self._saved_tallies(index, rows) for index, rows in enumerate(tallies)]
        lengths = np.array([len(rows) for rows in saved], dtype=np.int64)
        tracker = self.start(len(saved), uniforms)
        for look in range(lengths.max(initial=0)):
            continuing = np.flatnonzero(lengths > look)
            for index in np.setdiff1d(continuing, tracker.active, assume_unique=True):
                raise ValueError(
                    f"input {index}: it had stopped at look {look}, but has {lengths[index]} looks"
                )
            tracker.active = continuing
            tracker.observe([saved[index][look] for index in continuing.tolist()])
        return tracker.decision()

    def _saved_tallies(self, index: int, rows: ArrayLike) -> Ints:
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
