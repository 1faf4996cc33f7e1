"""The training loop, with its callback, early stopping and checkpoints.

An iteration depends on the optimizer's state and the seed alone, so a resumed fit ends where an
uninterrupted one would. A paid round's draws are in the journal before its jobs are sent.
"""

import os
import time
from collections.abc import Iterator
from contextlib import closing
from dataclasses import asdict, replace
from functools import cached_property
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np

from .._engines.base import Batch
from .._engines.goal import Goal, read_goal, require_reachable
from .._engines.select import Runner, RunOptions, build_runner
from .._engines.usage import BudgetSpent
from .._execution.execute import Controls, execute, explaining_refusal, restart_beside
from .._execution.streams import Purpose
from .._execution.task import ResumableTask, Round, Session
from .._model.inputs import InputState
from .._model.periods import smallest_equivalent
from .._notes import warn
from .._numbers import Floats
from .._storage.files import check_writable, has_content
from .._storage.identity import Identity, has_user_function, of_labelled
from .._storage.journal import Journal
from .._storage.migrations import Caller, FitData, Unidentifiable
from .._storage.schemas import Blob, FitDefaults, JournalPart, RoundLine
from ._checkpoint import Checkpoint, FitProgress, start_hash, write_checkpoint
from ._evaluation import Piece, TrainingRound, assemble
from ._history import History
from ._objectives import LARGEST_RADIUS
from ._optimizers import REWARD, Gradient
from ._options import FitOptions
from ._problem import Begun, Labelled, TrainingProblem
from ._updates import LEAST_SKILL, Figures, assess, chance_level, next_state, skill

_SECONDS_BETWEEN_SAVES = 5.0
_DRAWS_A_GRADIENT = 3.0  # The time of a draw with its gradient, in plain draws.
AT_CHANCE = "the fit ended no better than naming the commonest class"
_JUDGED_ITERATIONS = 20  # The last ones, whose draws tell whether a fit has learned anything.
_DEFAULT_DRAWS = 10_000  # Those of a certificate, which show the `LARGEST_RADIUS`.
_USELESS_SIGMA = 0.01  # In radians.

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
        if path is not None and runner.remote and has_content(_journal_beside(path)):
            with closing(Journal(_journal_beside(path))) as journal:
                for identity in journal.earlier_identities():
                    options = options.with_update_of(identity)
        task = Fit(runner, data, theta, sigma, options, controls.seed.value)
        return execute(task, controls.for_goal(task.goal)).result
    saved = Checkpoint(path)
    seed = controls.seed.resuming(saved.identity)
    as_begun = options.with_defaults(saved.defaults).with_update_of(saved.identity)
    task = Fit(runner, data, theta, sigma, as_begun, seed.value)
    try:
        with explaining_refusal(path):
            task.resume(saved)
    except Unidentifiable:
        beside = replace(controls, path=restart_beside(path, "checkpoint"))
        return fit(runner, data, theta, sigma, options, beside)
    return execute(task, replace(controls, seed=seed).for_goal(task.goal)).result


def _journal_beside(checkpoint: Path) -> Path:
    return Path(f"{checkpoint}.journal")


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
        self._begun = Begun()
        self._random_start = theta is None
        self.states = _states_of(data)
        self.goal = read_goal(runner, self.states, sigma, options.tolerance, options.fault_rate)
        no_angles = np.zeros((1, len(runner.model.columns)))
        require_reachable(self.goal, no_angles, LARGEST_RADIUS, _DEFAULT_DRAWS)
        runner = self.goal.voter
        if self.goal.has_device_faults and isinstance(options.settings, Gradient):
            runner = build_runner(
                runner.model, RunOptions(shots=runner.shots)
            )  # Just as noiseless.
        self.rebind(runner, seed)
        problem = self._problem
        defaults = FitDefaults(
            optimizer=_described(options) if isinstance(options.optimizer, str) else None,
            iterations=None if options.iterations else problem.iterations,
            batch_size=None if options.batch_size else problem.batch_size,
        )
        starts = [start_hash(theta, sigma)]
        self._progress = FitProgress(problem.first_state(), self._random_start, starts, defaults)
        self.steps = problem.iterations
        self.cost_of_a_draw = _DRAWS_A_GRADIENT if problem.work.differentiated else 1.0

    def rebind(self, runner: Runner, seed: int) -> None:
        given = self._data, self._theta, self._sigma, seed, self._options
        problem = TrainingProblem.of(runner, *given, self._begun, self.goal)
        self.runner, self.work = runner, replace(problem.work, screens=self._random_start)
        self._problem = replace(problem, work=self.work)

    def resume(self, saved: Checkpoint) -> None:
        caller = Caller(self._identity, self._fit_data, self.runner.engine.info.simulated)
        has_journal = self.runner.remote and has_content(self.journal_beside(saved.path))
        start = self._progress.starts[0]
        self._progress, self._begun = saved.resume(caller, start, has_journal=has_journal)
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
        problem, options = self._problem, self._options
        request = {
            "optimizer": _described(options),
            "iterations": problem.iterations,
            "robustness": options.robustness,
            "objective": options.objective,
            "batch_size": problem.batch_size,
            "frozen": np.flatnonzero(options.frozen_mask(self.runner.model.weights)).tolist(),
            "patience": options.patience,
            **identify_goal(self.goal),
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
        return _journal_beside(path)

    def attach(self, journal: Journal, part: int) -> None:
        """A fit that has lost its checkpoint begins as the journal's did, and replays its jobs."""
        if self._begun.columns is None:
            self._begun = Begun(journal.header.parts[part].columns)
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
        if stopped_by in ("iterations", "patience"):
            _warn_if_at_chance(problem, progress.records[: kept.iteration])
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

    def _run(self, session: Session, purpose: Purpose) -> tuple[TrainingRound, Figures]:
        problem, state = self._problem, self._progress.state
        work = problem.round(purpose, state)
        if session.journal is not None:
            work = _as_journalled(work, session.journal)
        losses = assemble(work.cut, [answer for answer, _ in session.run(work.chunks())])
        return work, assess(problem, state, losses, problem.weights(work, state))

    def _advance(self, session: Session) -> None:
        """Take one iteration, and record its figures."""
        problem, progress = self._problem, self._progress
        work, figures = self._run(session, Purpose.TRAINING)
        state = next_state(problem, progress.state, work, figures)
        sigma = state.scale[problem.space.smoothed]
        progress.records.append(
            {
                "loss": figures.loss,
                "accuracy": figures.accuracy,
                "sigma_min": float(sigma.min()) if sigma.size else 0.0,
                "sigma_mean": float(np.exp(np.log(sigma).mean())) if sigma.size else 0.0,
                "sigma_max": float(sigma.max(initial=0)),
            }
        )
        progress.state, progress.witnesses = state, list(figures.losses.witnesses)

    def _validate_if_due(self, session: Session) -> None:
        """Validate the current state, unless that is done; a fit may be interrupted just before."""
        problem, progress = self._problem, self._progress
        state, records, best = progress.state, progress.records, progress.best
        if not (records and problem.is_checked(state.iteration)):
            return
        if "validation_loss" in records[-1]:
            return
        _, figures = self._run(session, Purpose.VALIDATION)
        losses = figures.losses
        classes = np.arange(self.runner.model.voter.num_classes)
        counts = (losses.votes[:, :, None] == classes).sum(axis=1)
        is_target = classes == losses.targets[:, None]
        wins = counts[is_target] > np.where(is_target, 0, counts).max(axis=1)
        record = records[-1] | {
            "validation_loss": figures.loss,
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


def identify_goal(goal: Goal) -> dict[str, Any]:
    """Its entries in an identity: the worst shift of each site, and any fault rate."""
    shifts = None
    if goal.tolerance is not None:
        shifts = (
            goal.runner.model.noise(np.empty(0)).worst_error(goal.tolerance.sizes).ravel().tolist()
        )
    return {"tolerance": shifts, "fault_rate": goal.fault_rate or None}


def _states_of(data: dict[Purpose, Labelled]) -> tuple[InputState, ...] | None:
    return tuple(state for inputs, _ in data.values() for state in inputs.states or ()) or None


def _described(options: FitOptions) -> dict[str, Any]:
    return {"name": type(options.settings).__name__, **asdict(options.settings)}


def _as_journalled(work: TrainingRound, journal: Journal) -> TrainingRound:
    """The round as its jobs were sent. One that the journal lacks is recorded first."""
    if (line := journal.first(RoundLine, work.name)) is None:
        shared = own = None
        if work.normals is not None and work.normals.ndim == 2:
            shared = Blob.of_array(work.normals, "<f8")
        elif work.normals is not None:  # They are many, and a search needs few digits of them.
            own = Blob.of_array(work.normals, "<f2")
        line = RoundLine(
            name=work.name,
            inputs=work.inputs.tolist(),
            draws=work.draws,
            normals=shared,
            own_normals=own,
            cut=[list(piece) for piece in work.cut],
        )
        journal.append(line)
    normals = None
    if line.normals is not None:
        normals = line.normals.array("<f8").reshape(line.draws, -1)
    elif line.own_normals is not None:
        normals = line.own_normals.array("<f2").reshape(len(line.inputs), line.draws, -1)
    return work._replace(
        inputs=np.array(line.inputs, dtype=np.int64),
        draws=line.draws,
        normals=None if normals is None else normals.astype(np.float64),
        cut=[Piece(*piece) for piece in line.cut],
    )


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


def _warn_if_at_chance(problem: TrainingProblem, records: list[dict[str, float]]) -> None:
    targets = problem.work.data[Purpose.TRAINING][1]
    if len(records) < _JUDGED_ITERATIONS or (targets == targets[0]).all():
        return
    accuracy = float(np.mean([record["accuracy"] for record in records[-_JUDGED_ITERATIONS:]]))
    guess = chance_level(targets, problem.importance, problem.runner.model.voter.num_classes)
    if skill(accuracy, guess) <= LEAST_SKILL:
        warn(
            f"{AT_CHANCE}: {accuracy:.0%} of its last draws were right, against {guess:.0%}. "
            "Scale any features that are gate angles to about a radian, or give each a weight, as "
            "in ry(a * x + b); else try a lower robustness or sigma, more iterations, or another "
            "seed or circuit"
        )


def _penalized_loss(problem: TrainingProblem, record: dict[str, float]) -> float:
    """What early stopping lowers. The loss alone would always favour a smaller sigma."""
    if problem.options.tolerance is not None:
        return record["validation_loss"]  # It has the worth of sigma in it already.
    targets = problem.work.data[Purpose.VALIDATION][1]
    guess = chance_level(targets, None, problem.runner.model.voter.num_classes)
    worth = problem.options.robustness * REWARD * skill(record["validation_accuracy"], guess)
    # Counted from a sigma too small to be of use, so that more skill never lowers the reward.
    units = problem.space.units[problem.space.smoothed]
    useless = _USELESS_SIGMA * np.prod(units ** (1 / max(1, len(units))))
    growth = np.log(max(1, record["sigma_mean"] / useless))
    return float(record["validation_loss"] - worth * growth)
