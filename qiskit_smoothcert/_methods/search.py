"""Looks for the smallest error that changes an answer, which bounds the truth from above.

The classifier calls `find_error`. The descent is a heuristic and proves nothing. An error is
reported only after the calls behind ``probabilities`` or ``predict`` have confirmed it, the latter
with draws that the descent has not seen. Errors here are in the units of a tolerance.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple, TypeAlias

import numpy as np

from .._engines.select import Runner
from .._engines.simulator import unsupported_reason
from .._execution.execute import Controls, execute, free_receipt
from .._execution.streams import Purpose, Seed, stream
from .._model.labels import Labels
from .._model.model import Model
from .._model.noise import Noise
from .._model.pubs import InputTable, Pub
from .._model.readout import ObservableReadout
from .._model.sites import AMPLITUDE
from .._model.votes import TIE_TOLERANCE, sample_shots
from .._notes import Note
from .._numbers import Bools, Floats, Ints, real_number
from .._results.bare import FoundErrors, SearchMetadata
from ..stats._procedure import Procedure
from ..stats._settings import checked_alpha
from .certify import predict, prediction_procedure
from .rates import site_rates
from .sampling import class_scores
from .subject import describe
from .trials import Trials, check_movable, groups


class _Stage(NamedTuple):
    """A descent from several starts, the best of which go on to the next stage."""

    starts: int
    draws: int
    steps: int


_BARE_STAGES = _Stage(32, 1, 24), _Stage(4, 1, 40)
_SMOOTHED_STAGES = _Stage(24, 4, 20), _Stage(4, 32, 12), _Stage(1, 192, 14)
_BARE_CHECKS = 24  # Steps of the bisection that confirms a guess.
_SMOOTHED_CHECKS = 8  # Fewer, since each takes a share of alpha.
_MAX_RIVALS = 3  # The classes that a search aims at.
_LEAST_FACTOR = 1e-3  # Of an amplitude.
_DIFFERENCE = 1e-3  # The step of a finite difference.

_Answer: TypeAlias = Callable[[InputTable], tuple[Ints, Bools]]
"""Runs a table's inputs under its errors, and gives each one's class and whether it is clear."""


class _Sites(NamedTuple):
    """Some of a model's sites, which the last axis of errors runs over."""

    indices: Ints
    is_factor: Bools
    gates: Ints

    @classmethod
    def of(cls, model: Model, indices: Ints) -> "_Sites":
        is_factor = np.equal(model.site_kinds, AMPLITUDE)
        return cls(indices, is_factor[indices], np.asarray(model.site_gates)[indices])

    def possible(self, errors: Floats) -> Floats:
        """An amplitude cannot fall to 0 or below."""
        return np.maximum(errors, np.where(self.is_factor, _LEAST_FACTOR - 1, -np.inf))

    def shifts(self, errors: Floats) -> Floats:
        """The shift of each site, which for an amplitude is the logarithm of its factor."""
        return np.log1p(errors, where=self.is_factor, out=errors * self.gates)


def find_error(
    runner: Runner,
    pub: Pub,
    classes: Labels,
    controls: Controls,
    *,
    smoothed: bool,
    max_size: float | None,
    num_samples: int,
    alpha: float,
    rule: str,
) -> FoundErrors:
    _require_exact(runner)
    table, seed, alpha = InputTable.of(runner.model, [pub]), controls.seed, checked_alpha(alpha)
    max_size = _half_turn(runner, table) if max_size is None else real_number("max_size", max_size)
    check_movable(runner, table, _DIFFERENCE)
    stages: tuple[_Stage, ...] = _BARE_STAGES
    checks, prediction = _BARE_CHECKS, None
    if smoothed:
        stages, checks = _SMOOTHED_STAGES, _SMOOTHED_CHECKS
        # The answer without an error takes one share of alpha, and each check another.
        prediction = prediction_procedure(runner, num_samples, alpha / (checks + 1), rule)
    subject = describe(runner, pub, runner.engine.info.notes, bare=not smoothed)
    answer = _answering(runner, seed, prediction)
    label, clear = answer(table)
    if smoothed and not clear.all():
        text = (
            f"Even without an error, {num_samples} draws give no clear answer for "
            f"{np.count_nonzero(~clear)} of the inputs, so those were not searched."
        )
        subject = subject.replace(notes=[*subject.notes, Note("not-searched", text)])
    metadata = SearchMetadata(
        **dict(subject),
        **dict(free_receipt(seed.value)),
        alpha=alpha if smoothed else 0.0,
        rule=rule if smoothed else None,
        smoothed=smoothed,
        max_size=max_size,
    )

    inputs, guesses = np.flatnonzero(clear | (not smoothed)), np.zeros(table.error.shape)
    scores, rates = class_scores(runner.single, table, Controls(seed)), _rates(runner.single, table)
    # An error at a site without a rate changes nothing, so it is not tried.
    sites = _Sites.of(runner.model, np.flatnonzero(rates.any(axis=0)))
    units, width = 1 / np.maximum(rates.sum(axis=1), 1e-6), len(sites.indices)
    each = [_rows(runner, stage.draws, width or 1) * stage.starts for stage in stages]
    rows = sum(stage.steps * count for stage, count in zip(stages, each, strict=True))
    numbers = max(each) * len(classes) + max(stage.starts * stage.draws for stage in stages) * width

    def descend(trials: Trials[None]) -> None:
        for some in (inputs[places] for places in groups(len(inputs), numbers)):
            descent = _Descent(
                runner, trials, table, sites, some, label[some], prediction, max_size, seed
            )
            try:
                found = descent.perform(scores[some], units[some], stages)
            except ValueError as error:
                error.add_note(f"The search tries errors up to {max_size:.3g}; lower max_size")
                raise
            guesses[np.ix_(some, sites.indices)] = found

    if width:
        search = Trials(runner.single, table, sites.indices, "Search", rows * len(inputs), descend)
        execute(search, controls)
    all_sites = _Sites.of(runner.model, np.arange(len(runner.model.sites)))
    errors, new_label = _confirmed(table, all_sites, guesses, label, answer, checks, max_size)
    flat = {
        "found": new_label != label,
        "error": all_sites.shifts(errors),
        "size": np.where(new_label != label, np.abs(errors).max(axis=1), np.nan),
        "label": classes[label],
        "new_label": classes[new_label],
    }
    shaped = {name: array.reshape(*pub.shape, *array.shape[1:]) for name, array in flat.items()}
    return FoundErrors(**shaped, metadata=metadata.view())


def _require_exact(runner: Runner) -> None:
    if runner.engine.info.exact:
        return
    runner.pace(None, noisy=False)  # No other remedy helps a circuit that is too wide.
    remedy = "search with clf.with_options(sampler=None), and try its finds here with error="
    if (reason := unsupported_reason(runner.model)) is not None:
        remedy = f"that is because {reason}, so change that or use stress_test"
    elif isinstance(runner.model.readout, ObservableReadout):
        remedy = "for observables, use a built-in simulator with shots=None"
    raise ValueError(
        "find_error needs the exact scores of a built-in simulator, but this classifier takes "
        f"shots on {runner.engine.info.name}; {remedy}"
    )


def _rates(runner: Runner, table: InputTable) -> Floats:
    """About how fast each site turns each input's state; 0 only where it cannot."""
    try:
        return site_rates(runner, table)
    except ValueError:  # The search needs no linear angles.
        return np.ones(table.error.shape)


def _half_turn(runner: Runner, table: InputTable) -> float:
    """The error that turns even the slowest site's gates by pi, in that site's unit."""
    if not runner.model.error_model.on_features:
        return np.pi
    try:
        rates = site_rates(runner.single, table)
    except ValueError:  # The features enter in a way that is not linear.
        return float(np.pi * runner.model.site_scales(table.features).max())
    return float(np.pi / rates[rates > 0].min()) if rates.any() else np.pi


def _answering(runner: Runner, seed: Seed, prediction: Procedure | None) -> _Answer:
    head = runner.model.head
    tie = 10 * (TIE_TOLERANCE if head is None else head.rounding) * runner.model.voter.scale

    def answer(table: InputTable) -> tuple[Ints, Bools]:
        if prediction is None:
            scores = class_scores(runner, table, Controls(seed))
            second, first = np.sort(scores, axis=1)[:, -2:].T
            return scores.argmax(axis=1), first - second > tie
        decision = predict(runner, table, prediction, Controls(seed))
        return decision.label, ~decision.abstained

    return answer


def _confirmed(
    table: InputTable,
    sites: _Sites,
    guesses: Floats,
    label: Ints,
    answer: _Answer,
    checks: int,
    max_size: float,
) -> tuple[Floats, Ints]:
    """The least multiple of each guess that was seen to change the class, and the new class."""
    errors, new_label = np.zeros_like(guesses), label.copy()
    inputs = np.flatnonzero(guesses.any(axis=1))
    most = max_size / np.abs(guesses[inputs]).max(axis=1, initial=0)
    low, high, factor = np.zeros(len(inputs)), np.full(len(inputs), np.inf), np.minimum(most, 1)
    for check in range(checks if inputs.size else 0):
        tried = sites.possible(np.clip(factor[:, None] * guesses[inputs], -max_size, max_size))
        now, clear = answer(replace(table.take(inputs), error=sites.shifts(tried)))
        changed = clear & (now != label[inputs])
        errors[inputs[changed]], new_label[inputs[changed]] = tried[changed], now[changed]
        low, high = np.where(changed, low, factor), np.where(changed, factor, high)
        # Strides grow until the change is bracketed, and bisection follows.
        stride = 1 + min(0.04 * 2**check, 3)
        factor = np.where(low == 0, high / stride, (low + high) / 2)
        factor = np.where(high == np.inf, np.minimum(low * stride, most), factor)
    return errors, new_label


def _has_gradients(runner: Runner) -> bool:
    return runner.engine.info.differentiable and runner.model.head is None


def _rows(runner: Runner, draws: int, width: int) -> int:
    """What one step from one start runs. Without gradients, each site is moved in some draws."""
    return draws if _has_gradients(runner) else draws + width * -(-draws // width)


@dataclass(frozen=True, eq=False)
class _Descent:
    """Lowers the answer's lead within a box, which grows until the answer changes and then shrinks.

    Its arrays begin with the axes (inputs, starts). The size of the box and each entry of the
    error have their own stride, which grows while they move one way and halves when they turn.
    """

    runner: Runner
    trials: Trials[None]
    table: InputTable
    sites: _Sites
    inputs: Ints
    label: Ints
    prediction: Procedure | None
    max_size: float
    seed: Seed

    def perform(self, scores: Floats, units: Floats, stages: tuple[_Stage, ...]) -> Floats:
        """Each input's most promising error, given its bare scores and the size of a unit turn."""
        count, width, rows = stages[0].starts, len(self.sites.indices), np.arange(len(scores))
        order = np.argsort(np.where(np.eye(scores.shape[1])[self.label], np.inf, -scores), axis=1)
        num_rivals = min(_MAX_RIVALS, scores.shape[1] - 1)
        rivals = order[:, np.arange(count) % num_rivals]
        # One start for each rival follows the slope, and the others leave from random corners.
        corners = stream(self.seed.value, Purpose.SEARCH).choice([-1.0, 1.0], (count, width))
        corners[:num_rivals] *= 1e-3
        spread = np.geomspace(0.5, 2 * np.sqrt(width), count)
        sizes = np.minimum(units[:, None] * spread, self.max_size)
        errors = sizes[..., None] * corners
        for number, stage in enumerate(stages):
            kept = np.s_[:, : stage.starts]
            errors, merits = self._descend(number, stage, errors[kept], sizes[kept], rivals[kept])
            best = rows[:, None], np.argsort(merits, axis=1, kind="stable")
            errors, rivals = errors[best], rivals[best]
            sizes = np.maximum(np.abs(errors).max(axis=2), 1e-12)
        return np.asarray(errors[:, 0])

    def _descend(
        self, number: int, stage: _Stage, errors: Floats, sizes: Floats, rivals: Ints
    ) -> tuple[Floats, Floats]:
        """Each start's best error, and its merit: its size or, if it changes nothing, more."""
        rng = stream(self.seed.value, Purpose.SEARCH, number)
        noise = np.zeros((1, errors.shape[2]))
        if self.prediction is not None:
            noise = Noise(self.table.sigma[0, self.sites.indices]).draw(
                rng, stage.draws, mirrored=True
            )
        shape, best, merits = errors / sizes[..., None], errors.copy(), np.full(sizes.shape, np.inf)
        strides = np.full(shape.shape, 0.2 if number else 0.7)
        growth = np.full(sizes.shape, 0.05 if number else 0.35)
        moves, grew = np.zeros(shape.shape), np.zeros(sizes.shape)
        for _ in range(stage.steps):
            errors = self.sites.possible(sizes[..., None] * shape)
            scores, slopes = self._run(self.sites.shifts(errors), noise, rivals, rng)
            lead = self._lead(scores, number)
            merit = np.where(lead < 0, np.abs(errors).max(axis=2), self.max_size + 1 + lead)
            better = merit < merits
            best[better], merits[better] = errors[better], merit[better]
            strides, moves = _adapted(strides, moves, -np.sign(slopes), 0.01, 1.0)
            growth, grew = _adapted(growth, grew, np.where(lead < 0, -1.0, 1.0), 0.002, 0.5)
            shape = np.clip(shape + strides * moves, -1, 1)
            sizes = np.minimum(sizes * np.exp(growth * grew), self.max_size)
        return best, merits

    def _run(
        self, shifts: Floats, noise: Floats, rivals: Ints, rng: np.random.Generator
    ) -> tuple[Floats, Floats]:
        """Each draw's scores, and a positive multiple of the slopes of the lead over the rival."""
        (size, starts, width), draws = shifts.shape, len(noise)
        readout, each = self.runner.model.voter, _rows(self.runner, draws, width)
        classes = np.eye(readout.num_classes) / (readout.scale or 1)
        contrasts = classes[self.label][:, None] - classes[rivals]
        draw_of = np.append(np.arange(draws), rng.permutation(each - draws) % draws)

        def errors(places: Ints, numbers: Ints) -> Floats:
            start, row = np.divmod(numbers, each)
            found, moved = shifts[places, start] + noise[draw_of[row]], np.flatnonzero(row >= draws)
            found[moved, (row[moved] - draws) % width] += _DIFFERENCE
            return np.asarray(found)

        if _has_gradients(self.runner):
            scores, slopes = self.trials.gradients(
                self.inputs, starts * each, errors, lambda at, row: contrasts[at, row // each]
            )
        else:
            scores = self.trials.scores(self.inputs, starts * each, errors)
        scores = scores.reshape(size, starts, each, -1)
        leads = (scores @ contrasts[..., None])[..., 0]
        # Votes move with the draws that are near a tie, and a mean with all draws alike.
        by_votes = self.prediction is not None and self.prediction.rule == "votes"
        weights = (1 / (1 + (2 * by_votes * leads) ** 2))[..., None]
        if _has_gradients(self.runner):
            return scores, (weights * slopes.reshape(size, starts, each, width)).sum(axis=2)
        rises = (leads - leads[..., draw_of])[..., None] * weights
        slopes = rises[:, :, draws:].reshape(size, starts, -1, width).sum(axis=2)
        return scores[:, :, :draws], slopes

    def _lead(self, scores: Floats, number: int) -> Floats:
        """By how much the answer still leads all others; below 0, a check should see it change."""
        readout, needed = self.runner.model.voter, 0.0
        if (prediction := self.prediction) is None:
            shares = scores[:, :, 0] / (readout.scale or 1)
        else:
            needed = min(4 / np.sqrt(prediction.num_samples), 0.5)
            if prediction.rule == "mean":
                shares, needed = scores.mean(axis=2), needed / 2
            else:
                if (shots := self.runner.shots) is not None and self.runner.model.head is None:
                    rng = stream(self.seed.value, Purpose.SEARCH, number, 0)
                    scores = sample_shots(scores, shots, rng)
                winners = scores == scores.max(axis=3, keepdims=True)
                shares = (winners / winners.sum(axis=3, keepdims=True)).mean(axis=2)
        is_own = np.eye(readout.num_classes, dtype=bool)[self.label][:, None]
        own = shares.max(axis=2, where=is_own, initial=-np.inf)
        return np.asarray(own - shares.max(axis=2, where=~is_own, initial=-np.inf) + needed)


def _adapted(
    strides: Floats, before: Floats, now: Floats, least: float, most: float
) -> tuple[Floats, Floats]:
    factors = np.where(before * now < 0, 0.5, np.where(before * now > 0, 1.2, 1))
    return np.clip(strides * factors, least, most), now
