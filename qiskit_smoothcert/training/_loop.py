"""The training loop, with its callback, early stopping and checkpoints.

An iteration depends on the optimizer's state and the seed alone, so a resumed fit ends where an
uninterrupted one would. A paid round's draws are in the journal before its jobs are sent.
"""

import os
import time
from collections.abc import Iterator
from dataclasses import asdict, replace
from functools import cached_property
from pathlib import Path
from typing import Any, TypeAlias, cast

import numpy as np

from .._engines.base import Batch
from .._engines.select import Runner
from .._engines.usage import BudgetSpent
from .._execution.execute import Controls, execute, explaining_refusal, restart_beside
from .._execution.streams import Purpose
from .._execution.task import ResumableTask, Round, Session
from .._model.inputs import InputState
from .._model.periods import smallest_equivalent
from .._notes import warn
from .._numbers import Floats, Ints
from .._storage.files import check_writable, has_content
from .._storage.identity import Identity, has_user_function, of_labelled
from .._storage.journal import Journal
from .._storage.migrations import Caller, FitData, Unidentifiable
from .._storage.schemas import Blob, FitDefaults, JournalPart, RoundLine
from ._checkpoint import Checkpoint, FitProgress, start_hash, write_checkpoint
from ._evaluation import Losses, Piece, TrainingRound, assemble
from ._history import History
from ._objectives import CoverageLoss
from ._optimizers import REWARD, SNES, AdamDescent
from ._options import FitOptions
from ._problem import Labelled, OptimizerState, TrainingProblem

_SECONDS_BETWEEN_SAVES = 5.0
_DRAWS_A_GRADIENT = 3.0  # The time of a draw with its gradient, in plain draws.
_LEAST_SKILL = 0.05  # So that sigma has some worth from the start.
_USELESS_SIGMA = 0.01

Fitted: TypeAlias = tuple[Floats, Floats, History]
"""Theta, sigma and what happened."""


def fit(
    runner: Runner,
    data: dict[Purpose, Labelled],
    theta: Floats | None,
    sigma: Floats,
    options: FitOptions,
    controls: Controls,
) -> Fitted:
    """Train, going on from the checkpoint if there is one, which must be of this very fit."""
    if not isinstance(controls.path, str | os.PathLike | None):
        raise TypeError(f"checkpoint must be the path of a file, got {controls.path!r}")
    path = None if controls.path is None else check_writable(controls.path)
    if path is None or not has_content(path):
        task = Fit(runner, data, theta, sigma, options, controls.seed.value)
        return execute(task, controls).result
    saved = Checkpoint(path)
    seed = controls.seed.resuming(saved.identity)
    task = Fit(runner, data, theta, sigma, options.with_defaults(saved.defaults), seed.value)
    try:
        with explaining_refusal(path):
            task.resume(saved)
    except Unidentifiable:
        beside = replace(controls, path=restart_beside(path, "checkpoint"))
        return fit(runner, data, theta, sigma, options, beside)
    return execute(task, replace(controls, seed=seed)).result


class Fit(ResumableTask[Fitted]):
    """One call of ``fit``. Its constructor validates the arguments, and writes nothing."""

    title = "Training"
    advice = "lower iterations= or batch_size=, or keep what is done with checkpoint="
    keyword = "checkpoint"
    is_about_its_qubits = False

    def __init__(
        self,
        runner: Runner,
        data: dict[Purpose, Labelled],
        theta: Floats | None,
        sigma: Floats,
        options: FitOptions,
        seed: int,
    ) -> None:
        self._data, self._theta, self._sigma, self._options = data, theta, sigma, options
        self._path: Path | None = None
        self._columns: list[int] | None = None
        self._random_start = theta is None
        self.rebind(runner, seed)
        problem = self._problem
        defaults = FitDefaults(
            optimizer=_described(options) if isinstance(options.optimizer, str) else None,
            iterations=None if options.iterations else problem.iterations,
            batch_size=None if options.batch_size else problem.batch_size,
        )
        starts = [start_hash(theta, sigma)]
        self._progress = FitProgress(problem.first_state(), self._random_start, starts, defaults)
        self.states, self.steps = _states_of(data), problem.iterations
        self.cost_of_a_draw = _DRAWS_A_GRADIENT if problem.work.differentiated else 1.0

    def rebind(self, runner: Runner, seed: int) -> None:
        start = self._theta, self._sigma
        problem = TrainingProblem.of(runner, self._data, *start, seed, self._options, self._columns)
        self.runner, self.work = runner, replace(problem.work, screens=self._random_start)
        self._problem = replace(problem, work=self.work)

    def resume(self, saved: Checkpoint) -> None:
        caller = Caller(self._identity, self._fit_data, self.runner.engine.info.simulated)
        has_journal = self.runner.remote and has_content(self.journal_beside(saved.path))
        start = self._progress.starts[0]
        self._progress, self._columns = saved.resume(caller, start, has_journal=has_journal)
        self._random_start, self.spent_before = self._progress.random_start, self._progress.spent
        self.rebind(self.runner, self._problem.work.seed)

    def angles(self) -> Iterator[tuple[Floats, Floats]]:
        space, start = self._problem.space, self._problem.first_state()
        for inputs, _ in self._data.values():
            values = self.runner.model.values(inputs.features, space.theta(start.center))
            yield values, space.sigma(start.scale)

    def rounds(self) -> list[Round]:
        problem, options, state = self._problem, self._options, self._progress.state
        left = problem.iterations - state.iteration
        times = {Purpose.TRAINING: left, Purpose.VALIDATION: -(-left // problem.check_every)}
        certain = not (options.patience or options.callback)
        # Not the first iteration, which may try more draws than the others.
        typical = (problem.round(purpose, state._replace(iteration=1)) for purpose in self._data)
        return [self._priced(each, times[each.purpose], certain) for each in typical]

    def _priced(self, each: TrainingRound, times: int, certain: bool) -> Round:
        draws = len(each.inputs) * each.draws
        return Round(draws, lambda: map(self.work.outline, each.chunks()), times, certain)

    def indispensable(self) -> Iterator[Batch]:
        return iter(()) if self._progress.state.iteration else self.rounds()[0].outlines()

    def outlook(self) -> tuple[int, int]:
        certain, at_most = super().outlook()
        return max(certain, at_most // 2), at_most  # Few fits stop very early.

    @property
    def _fit_data(self) -> FitData:
        validation = self._data.get(Purpose.VALIDATION)
        return FitData(self._data[Purpose.TRAINING], validation, self._sigma)

    @cached_property
    def _identity(self) -> Identity:
        """All that defines the fit but its start, with the defaults as they were resolved."""
        problem, options, loss = self._problem, self._options, self._problem.work.loss
        request = {
            "optimizer": _described(options),
            "iterations": problem.iterations,
            "robustness": options.robustness,
            "objective": options.objective,
            "batch_size": problem.batch_size,
            "frozen": np.flatnonzero(options.frozen_mask(self.runner.model.weights)).tolist(),
            "patience": options.patience,
            "tolerance": loss.error.tolist() if isinstance(loss, CoverageLoss) else None,
        }
        return identify_training(self.runner, self._data, problem.work.seed, request)

    @cached_property
    def _recorded_identity(self) -> dict[str, Any]:
        return self._identity.recorded() | {"seed": self._problem.work.seed}

    def caller(self) -> Caller:
        entries = self._identity.entries | {
            "seed": self._problem.work.seed,
            "start": self._progress.starts[0],
        }
        simulated = self.runner.engine.info.simulated
        return Caller(Identity(self.runner.model, entries), self._fit_data, simulated)

    def journal_part(self) -> JournalPart:
        return super().journal_part().replace(columns=self._problem.space.columns.tolist())

    def journal_beside(self, path: Path) -> Path:
        return Path(f"{path}.journal")

    def attach(self, journal: Journal, part: int) -> None:
        """A fit that has lost its checkpoint begins as the journal's did, and replays its jobs."""
        if self._columns is None:
            self._columns = journal.header.parts[part].columns
            self.rebind(self.runner, self._problem.work.seed)
            self._progress.state = self._problem.first_state()

    def keep_at(self, path: Path) -> None:
        self._path = path
        self.work = replace(self._problem.work, witnessed=has_user_function(self.runner.model))
        write_checkpoint(path, self._recorded_identity, self._problem, self._progress)

    def perform(self, session: Session) -> Fitted:
        problem, progress, model = self._problem, self._progress, self.runner.model
        try:
            stopped_by = self._iterate(session)
        except BaseException as error:
            if self._save():
                error.add_note(f"{progress.state.iteration} iterations are saved")
            raise
        kept = progress.best or progress.state
        theta, sigma = problem.space.theta(kept.center), problem.space.sigma(kept.scale)
        if self._options.tolerance is not None:
            frozen = self._options.frozen_mask(model.weights)
            theta = np.where(frozen, theta, smallest_equivalent(model, theta))
        # The caller now holds these, and calling it again must resume as well.
        progress.starts = [*dict.fromkeys([*progress.starts, start_hash(theta, sigma)])]
        self._save()
        return theta, sigma, progress.history(problem, stopped_by)

    def consequence_of_shortfall(self) -> str:
        return (
            f". The fit stopped after {self._progress.state.iteration} of {self.steps} iterations, "
            "so theta and sigma are those reached by then; to go on"
        )

    def _save(self) -> bool:
        """Save, or warn: a full disk must not cost the fit that is in memory."""
        if self._path is None:
            return False
        try:
            write_checkpoint(self._path, self._recorded_identity, self._problem, self._progress)
        except OSError as error:
            warn(f"the checkpoint {self._path} is out of date: {error}")
            return False
        return True

    def _iterate(self, session: Session) -> str:
        """Advance until something stops the fit, and say what did."""
        problem, progress, bar = self._problem, self._progress, session.progress.bar
        info, last_save = self.runner.engine.info, time.monotonic()
        saves_always = info.queued and not info.fast
        bar.update(progress.state.iteration)
        while True:
            try:
                self._validate_if_due(session)
                if stopped_by := _reason_to_stop(problem, progress):
                    return stopped_by
                self._advance(session)
                if saves_always or time.monotonic() - last_save > _SECONDS_BETWEEN_SAVES:
                    progress.spent, last_save = session.spent(), time.monotonic()
                    self._save()
                self._validate_if_due(session)
            except BudgetSpent as spent:
                session.shortfall = spent
                return "budget"
            finally:
                progress.spent = session.spent()
            bar.set_postfix(loss=f"{progress.records[-1]['loss']:.3f}", refresh=False)
            bar.update()
            if self._options.callback is not None and _callback_stops(problem, progress):
                return "callback"

    def _run(self, session: Session, purpose: Purpose) -> tuple[TrainingRound, Losses]:
        work = self._problem.round(purpose, self._progress.state)
        if session.journal is not None:
            work = _as_journalled(work, session.journal)
        answers = [losses for losses, _ in session.run(work.chunks())]
        return work, assemble(work.cut, answers)

    def _advance(self, session: Session) -> None:
        """Take one iteration, and record its figures."""
        problem, progress, state = self._problem, self._progress, self._progress.state
        work, losses = self._run(session, Purpose.TRAINING)
        losses, loss, pull = _assess(problem, state, losses)
        accuracy = float(np.mean(losses.votes == losses.targets[:, None]))
        if problem.is_screening(state):
            best = cast(Floats, work.normals)[losses.losses.mean(axis=0).argmin()]
            center = state.center + work.scale * best * ~problem.space.frozen
            state = state._replace(iteration=1, center=center)
        else:
            skill = _skill(accuracy, losses.targets, self.runner.model.voter.num_classes)
            state = _update(problem, state, work, losses, skill, pull)
        sigma = state.scale[problem.space.smoothed]
        progress.records.append(
            {
                "loss": loss,
                "accuracy": accuracy,
                "sigma_min": float(sigma.min()) if sigma.size else 0.0,
                "sigma_mean": float(np.exp(np.log(sigma).mean())) if sigma.size else 0.0,
                "sigma_max": float(sigma.max(initial=0)),
            }
        )
        progress.state, progress.witnesses = state, list(losses.witnesses)

    def _validate_if_due(self, session: Session) -> None:
        """Validate the current state, unless that is done; a fit may be interrupted just before."""
        problem, progress = self._problem, self._progress
        state, records, best = progress.state, progress.records, progress.best
        if not (records and problem.is_checked(state.iteration)):
            return
        if "validation_loss" in records[-1]:
            return
        _, losses = self._run(session, Purpose.VALIDATION)
        classes = np.arange(self.runner.model.voter.num_classes)
        counts = (losses.votes[:, :, None] == classes).sum(axis=1)
        is_target = classes == losses.targets[:, None]
        wins = counts[is_target] > np.where(is_target, 0, counts).max(axis=1)
        record = records[-1] | {
            "validation_loss": _assess(problem, state, losses)[1],
            "validation_accuracy": float(wins.mean()),
        }
        if self._options.patience is not None and (
            best is None
            or best.iteration == state.iteration
            or _penalized_loss(problem, record)
            < _penalized_loss(problem, records[best.iteration - 1])
        ):
            progress.best = state
        records[-1] = record


def identify_training(
    runner: Runner, data: dict[Purpose, Labelled], seed: int, request: dict[str, Any]
) -> Identity:
    """The identity of a fit or a sweep on this data."""
    labelled = {f"{purpose.name.lower()} data": of_labelled(*data[purpose]) for purpose in data}
    engine = runner.describe(_states_of(data))
    return Identity.of(runner.model, engine, seed, **request, **labelled)


def _states_of(data: dict[Purpose, Labelled]) -> tuple[InputState, ...] | None:
    return tuple(state for inputs, _ in data.values() for state in inputs.states or ()) or None


def _described(options: FitOptions) -> dict[str, Any]:
    return {"name": type(options.settings).__name__, **asdict(options.settings)}


def _as_journalled(work: TrainingRound, journal: Journal) -> TrainingRound:
    """The round as its jobs were sent. One that the journal lacks is recorded first."""
    if (line := journal.first(RoundLine, work.name)) is None:
        line = RoundLine(
            name=work.name,
            inputs=work.inputs.tolist(),
            draws=work.draws,
            normals=None if work.normals is None else Blob.of_array(work.normals, "<f8"),
            cut=[list(piece) for piece in work.cut],
        )
        journal.append(line)
    return work._replace(
        inputs=np.array(line.inputs, dtype=np.int64),
        draws=line.draws,
        normals=None if line.normals is None else line.normals.array("<f8").reshape(line.draws, -1),
        cut=[Piece(*piece) for piece in line.cut],
    )


def _update(
    problem: TrainingProblem,
    state: OptimizerState,
    work: TrainingRound,
    losses: Losses,
    skill: float,
    pull: Floats | None,
) -> OptimizerState:
    space, settings = problem.space, problem.options.settings
    robustness = problem.options.robustness
    done, progress = state.iteration, state.iteration / problem.iterations
    if not isinstance(settings, SNES):
        slopes, reward = losses.slopes / losses.losses.size, robustness * skill
        if pull is not None:
            slopes[1] -= robustness * pull
            reward = 0.0
        descent = AdamDescent(
            settings, state.center, state.scale, space.frozen, reward, state.moments
        )
        descent.step(slopes, done - problem.work.screens, progress)
        scale = np.minimum(descent.sigma, space.ceilings)
        return OptimizerState(done + 1, descent.theta, scale, descent.moments)
    search = settings.start(
        state.center,
        state.scale,
        frozen=space.frozen,
        regularized=space.smoothed,
        robustness=robustness * (skill if settings.eta_r is None else 1),
    )
    search = replace(search, _draws=work.normals)  # In place of `ask`: the points that were scored.
    if pull is not None:
        search = replace(search, _pull=pull, _robustness=robustness)
    search.tell(-losses.losses.mean(axis=0), progress=progress)
    scale = np.minimum(search.sigma, space.ceilings)
    return OptimizerState(done + 1, search.theta, scale, state.moments)


def _reason_to_stop(problem: TrainingProblem, progress: FitProgress) -> str | None:
    done, patience, best = progress.state.iteration, problem.options.patience, progress.best
    if done == problem.iterations:
        return "iterations"
    if patience and best and problem.is_checked(done) and done - best.iteration >= patience:
        return "patience"
    return None


def _callback_stops(problem: TrainingProblem, progress: FitProgress) -> bool:
    state, callback = progress.state, problem.options.callback
    record = {
        "iteration": state.iteration,
        **progress.records[-1],
        "theta": problem.space.theta(state.center),
        "sigma": problem.space.sigma(state.scale),
    }
    try:
        return callback is not None and bool(callback(record))
    except StopIteration:
        return True


def _assess(
    problem: TrainingProblem, state: OptimizerState, losses: Losses
) -> tuple[Losses, float, Floats | None]:
    """The losses of the draws, the whole loss, and under a tolerance the pull on each ln scale."""
    if not isinstance(objective := problem.work.loss, CoverageLoss):
        return losses, float(losses.losses.mean()), None
    leads, progress = losses.losses, state.iteration / problem.iterations
    found = objective.assess(leads, problem.space.sigma(state.scale), progress)
    # While screening, each draw is another model and not noise about one.
    ranked = -leads if problem.is_screening(state) else -found.fitness
    slopes = np.tensordot(found.slopes, losses.row_slopes)
    return (
        losses._replace(losses=ranked, slopes=slopes),
        found.loss,
        problem.space.per_coordinate(found.pull),
    )


def _skill(accuracy: float, targets: Ints, num_classes: int) -> float:
    """How far the draws are from guessing the commonest class (0) toward all being right (1).

    The reward for sigma is scaled by it. A constant reward would let sigma drown a weak
    classifier: once the votes are random, more noise costs nothing and still earns the reward.
    """
    commonest = float(np.bincount(targets).max() / len(targets))
    guess = commonest if commonest < 1 else 1 / num_classes
    return max(_LEAST_SKILL, (accuracy - guess) / (1 - guess))


def _penalized_loss(problem: TrainingProblem, record: dict[str, float]) -> float:
    """What early stopping lowers. The loss alone would always favour a smaller sigma."""
    if problem.options.tolerance is not None:
        return record["validation_loss"]  # It has the worth of sigma in it already.
    targets = problem.work.data[Purpose.VALIDATION][1]
    skill = _skill(record["validation_accuracy"], targets, problem.runner.model.voter.num_classes)
    # Counted from a sigma too small to be of use, so that more skill never lowers the reward.
    growth = np.log(max(1, record["sigma_mean"] / _USELESS_SIGMA))
    return float(record["validation_loss"] - problem.options.robustness * skill * REWARD * growth)
