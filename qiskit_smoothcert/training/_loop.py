"""The training loop, with its callback, early stopping, budget and checkpoints.

The classifier builds a `Fit`. An iteration depends on the optimizer's state and the seed alone, so
a resumed fit ends where an uninterrupted one would.

Counts the draws that a fit has yet to take, so that a long one says so before it starts.

`Fit` calls it once the checkpoint has been read.
"""

import tempfile
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import numpy as np

from .._engines.base import Batch
from .._engines.runner import Runner
from .._execution.execute import BudgetSpent, Run, resuming
from .._execution.progress import Forecast, IterationCounter
from .._execution.streams import Purpose, stream
from .._model.periods import smallest_equivalent
from .._notes import warn
from .._numbers import Floats, Ints
from . import _checkpoint
from ._checkpoint import FitProgress
from ._evaluation import NOISE, Losses, RunRound, TrainingChunk, assemble
from ._history import History
from ._objectives import CoverageLoss
from ._optimizers import REWARD, SNES, Descent
from ._options import FitOptions
from ._problem import VALIDATION_DRAWS, Labelled, OptimizerState, TrainingProblem

_SECONDS_BETWEEN_SAVES = 5.0

_LEAST_SKILL = 0.05
_USELESS_SIGMA = 0.01


class Fit:
    """One call of ``fit``. The constructor refuses all that can be refused, and writes nothing.

    It goes on from the checkpoint if there is one, and that must be of this very fit.
    """

    def __init__(
        self,
        runner: Runner,
        data: dict[Purpose, Labelled],
        theta: Floats | None,
        sigma: Floats,
        options: FitOptions,
        run: Run,
    ) -> None:
        self._run, self._path = run, (path := options.checkpoint)
        saved = _checkpoint.read(path) if path is not None and Path(path).exists() else None
        run.adopt_seed(saved["settings"] if saved else {})
        problem = TrainingProblem.of(runner, data, theta, sigma, run.seed.value, options)
        problem.check_start()
        self._identity = _checkpoint.identity(problem) if path is not None or runner.remote else {}
        start = _checkpoint.start_hash(theta, sigma)
        progress = FitProgress(problem.first_state(), random_start=theta is None, starts=[start])
        if path is not None and saved is not None:
            with resuming(path, saved["settings"], self._identity):
                progress = _checkpoint.resume(path, saved, self._identity, start)
            problem = replace(problem, work=replace(problem.work, screens=progress.random_start))
        self._problem, self._progress, run.spent_before = problem, progress, progress.spent
        run.still_to_send = lambda: seconds_to_go(self._problem, progress.state)
        self._counter = IterationCounter(forecast_fit(problem, progress.state))

    def perform(self) -> tuple[Floats, Floats, History]:
        """Train, and give theta, sigma and what happened."""
        problem, progress, run, path = self._problem, self._progress, self._run, self._path
        if path is not None and problem.runner.remote:
            identity = {**self._identity, "start": progress.starts[0]}
            run.open_journal(f"{path}.journal", lambda _: identity, durable=True)
            if run.journal is not None and run.journal.version == 1:
                self._problem = problem = problem.cut_as_in_version_1()
        try:
            if path is not None:
                if not Path(path).exists():
                    run.keep_classifier(path)
                _checkpoint.save(path, self._identity, progress)
            stopped_by = self._iterate_or_save()
            kept = progress.best or progress.state
            theta, sigma = problem.space.theta(kept.center), problem.space.sigma(kept.scale)
            if problem.options.tolerance is not None:
                frozen = problem.options.frozen_mask(problem.runner.model.weights)
                theta = np.where(frozen, theta, smallest_equivalent(problem.runner.model, theta))
            # The caller now holds these, and calling it again must resume as well.
            progress.starts = [
                *dict.fromkeys([*progress.starts, _checkpoint.start_hash(theta, sigma)])
            ]
            self._save()
        finally:
            run.close(finished=True)
        if run.shortfall is not None:
            _warn_of_budget(problem, progress, run.shortfall)
        return theta, sigma, progress.history(problem, stopped_by)

    def _iterate_or_save(self) -> str:
        """After an error, iterations that were paid for are saved even without a checkpoint."""
        problem, progress = self._problem, self._progress
        try:
            with problem.runner.open(problem.work, self._run, self._counter.scored) as run_round:
                return _iterate(problem, progress, run_round, self._run, self._save, self._counter)
        except BaseException as error:
            if self._path is None and problem.runner.remote and progress.state.iteration:
                self._path = Path(tempfile.mkdtemp(prefix="smoothcert-")) / "checkpoint.json"
                with suppress(OSError, ValueError):  # The checkpoint matters more.
                    self._run.keep_classifier(self._path)
            if self._save():
                error.add_note(
                    f"{progress.state.iteration} iterations are saved; repeat the call with "
                    f"checkpoint={str(self._path)!r} to go on from there"
                )
            raise

    def _save(self) -> bool:
        """Save, or warn: a full disk must not cost the fit that is in memory."""
        try:
            if self._path is not None:
                _checkpoint.save(self._path, self._identity, self._progress)
        except OSError as error:
            warn(f"the checkpoint {self._path} is out of date: {error}")
            return False
        return self._path is not None


def planned_batches(
    runner: Runner, data: dict[Purpose, Labelled], options: FitOptions
) -> list[tuple[Batch, int]]:
    """The batches of one iteration and one check, each with the times that a full fit runs it."""
    model = runner.model
    theta, sigma = np.full(len(model.weights), 0.5), np.full(len(model.sites), 0.01)
    problem = TrainingProblem.of(runner, data, theta, sigma, 0, options)
    times = {
        Purpose.TRAINING: problem.iterations,
        Purpose.VALIDATION: -(-problem.iterations // problem.check_every),
    }
    return [
        (problem.work.batch(chunk), times[purpose])
        for purpose in data
        for chunk in problem.round(purpose, problem.first_state())[1]
    ]


def _iterate(
    problem: TrainingProblem,
    progress: FitProgress,
    run_round: RunRound,
    run: Run,
    save: Callable[[], bool],
    counter: IterationCounter,
) -> str:
    """Advance `progress` until something stops the fit, and say what did."""
    options, last_save = problem.options, time.monotonic()
    with counter.bar(options.progress, problem.iterations) as bar:
        bar.update(progress.state.iteration)
        while True:
            try:
                _check_if_due(problem, progress, run_round)
                if stopped_by := _reason_to_stop(problem, progress):
                    return stopped_by
                state, record = advance(problem, run_round, progress.state)
                progress.records.append(record)
                progress.state = state
                info = problem.runner.engine.info
                if (info.queued and not info.fast) or (
                    time.monotonic() - last_save > _SECONDS_BETWEEN_SAVES
                ):
                    progress.spent, last_save = run.spent, time.monotonic()
                    save()
                _check_if_due(problem, progress, run_round)
            except BudgetSpent as spent:
                run.shortfall = spent
                return "budget"
            finally:
                progress.spent = run.spent
            bar.set_postfix(loss=f"{record['loss']:.3f}", refresh=False)
            bar.update()
            if options.callback is not None and _callback_stops(problem, progress):
                return "callback"


def _check_if_due(problem: TrainingProblem, progress: FitProgress, run_round: RunRound) -> None:
    """Validate the current state, unless that is done; a fit may be interrupted just before."""
    state, records, best = progress.state, progress.records, progress.best
    if not (records and problem.is_checked(state.iteration)) or "validation_loss" in records[-1]:
        return
    record = records[-1] | validate(problem, run_round, state)
    if problem.options.patience is not None and (
        best is None
        or best.iteration == state.iteration
        or penalized(problem, record) < penalized(problem, records[best.iteration - 1])
    ):
        progress.best = state
    records[-1] = record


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


def _warn_of_budget(problem: TrainingProblem, progress: FitProgress, spent: BudgetSpent) -> None:
    again = "fit again" if problem.options.checkpoint is None else "repeat the call"
    warn(
        f"{spent}. The fit stopped after {progress.state.iteration} of {problem.iterations} "
        f"iterations, so theta and sigma are those reached by then; {again} with {spent.remedy} "
        "to go on"
    )


def advance(
    problem: TrainingProblem, run_round: RunRound, state: OptimizerState
) -> tuple[OptimizerState, dict[str, float]]:
    """Give the state after the next iteration, and that iteration's figures."""
    parts, chunks = problem.round(Purpose.TRAINING, state)
    losses = assemble(parts, run_round(chunks))
    losses, loss, pull = _assessed(problem, state, losses)
    accuracy = float(np.mean(losses.votes == losses.targets[:, None]))
    if problem.is_screening(state):
        state = _best_draw(problem, state, chunks[-1], losses)
    else:
        skill = _skill(accuracy, losses.targets, problem.runner.model.voter.num_classes)
        state = _updated(problem, state, losses, skill, pull)
    sigma = state.scale[problem.space.smoothed]
    return state, {
        "loss": loss,
        "accuracy": accuracy,
        "sigma_min": float(sigma.min()) if sigma.size else 0.0,
        "sigma_mean": float(np.exp(np.log(sigma).mean())) if sigma.size else 0.0,
        "sigma_max": float(sigma.max(initial=0)),
    }


def _assessed(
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


def _best_draw(
    problem: TrainingProblem, state: OptimizerState, last: TrainingChunk, losses: Losses
) -> OptimizerState:
    best = problem.work.normals(last._replace(start=0))[0, losses.losses.mean(axis=0).argmin()]
    center = state.center + last.scale * best * ~problem.space.frozen
    return state._replace(iteration=1, center=center)


def _skill(accuracy: float, targets: Ints, num_classes: int) -> float:
    """How far the draws are from guessing the commonest class (0) toward all being right (1).

    The reward for sigma is scaled by it. A constant reward would let sigma drown a weak
    classifier: once the votes are random, more noise costs nothing and still earns the reward.
    """
    commonest = float(np.bincount(targets).max() / len(targets))
    guess = commonest if commonest < 1 else 1 / num_classes
    return max(_LEAST_SKILL, (accuracy - guess) / (1 - guess))


def _updated(
    problem: TrainingProblem,
    state: OptimizerState,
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
            slopes[1], reward = slopes[1] - robustness * pull, 0.0
        descent = Descent(settings, state.center, state.scale, space.frozen, reward, state.moments)
        steps_taken = done - problem.work.screens
        descent.step(slopes, steps_taken, progress)
        scale = np.minimum(descent.sigma, space.ceilings)
        return OptimizerState(done + 1, descent.theta, scale, descent.moments)
    search = settings.start(
        state.center,
        state.scale,
        frozen=space.frozen,
        regularized=space.smoothed,
        robustness=robustness * (skill if settings.eta_r is None else 1),
    )
    if pull is not None:
        search = replace(search, _pull=pull, _robustness=robustness)
    # The chunks drew from this same stream, so these are the points that were scored.
    search.ask(stream(problem.work.seed, Purpose.TRAINING, NOISE, done))
    search.tell(-losses.losses.mean(axis=0), progress=progress)
    return OptimizerState(
        done + 1, search.theta, np.minimum(search.sigma, space.ceilings), state.moments
    )


def validate(
    problem: TrainingProblem, run_round: RunRound, state: OptimizerState
) -> dict[str, float]:
    parts, chunks = problem.round(Purpose.VALIDATION, state)
    losses = assemble(parts, run_round(chunks))
    classes = np.arange(problem.runner.model.voter.num_classes)
    counts = (losses.votes[:, :, None] == classes).sum(axis=1)
    is_target = classes == losses.targets[:, None]
    wins = counts[is_target] > np.where(is_target, 0, counts).max(axis=1)
    return {
        "validation_loss": _assessed(problem, state, losses)[1],
        "validation_accuracy": float(wins.mean()),
    }


def penalized(problem: TrainingProblem, record: dict[str, float]) -> float:
    """What early stopping lowers. The loss alone would always favour a smaller sigma."""
    if problem.options.tolerance is not None:
        return record["validation_loss"]  # It has the worth of sigma in it already.
    targets = problem.work.data[Purpose.VALIDATION][1]
    skill = _skill(record["validation_accuracy"], targets, problem.runner.model.voter.num_classes)
    # Counted from a sigma too small to be of use, so that more skill never lowers the reward.
    growth = np.log(max(1, record["sigma_mean"] / _USELESS_SIGMA))
    return float(record["validation_loss"] - problem.options.robustness * skill * REWARD * growth)


_ADVICE = "lower iterations= or batch_size=, or keep what is done with checkpoint="
_DRAWS_A_GRADIENT = 3


def forecast_fit(problem: TrainingProblem, state: OptimizerState) -> Forecast:
    """Warn if the iterations after `state` are long, or refuse if the engine cannot run them."""
    data, options = problem.work.data, problem.options
    pace = problem.runner.pace(data[Purpose.TRAINING][0].states)
    if pace and pace.seconds and problem.work.differentiated:
        pace = pace._replace(seconds=pace.seconds * _DRAWS_A_GRADIENT)
    # Not the first iteration, which may try more draws than the others.
    _, chunks = problem.round(Purpose.TRAINING, state._replace(iteration=1))
    each = float(sum(len(chunk.inputs) * (chunk.stop - chunk.start) for chunk in chunks))
    if Purpose.VALIDATION in data:
        each += len(data[Purpose.VALIDATION][0]) * VALIDATION_DRAWS / problem.check_every
    most = round(each * (problem.iterations - state.iteration))
    may_stop = options.patience or options.callback or options.budget
    forecast = Forecast(pace, _ADVICE)
    # Few fits stop very early, so half of the draws count as certain.
    forecast.expect(most // 2 if may_stop else most, most)
    return forecast


def seconds_to_go(problem: TrainingProblem, state: OptimizerState) -> tuple[float, float]:
    """The least and the most estimated QPU seconds of the iterations after `state`."""
    left, most = problem.iterations - state.iteration, 0.0
    for purpose in problem.work.data:
        times = left if purpose == Purpose.TRAINING else -(-left // problem.check_every)
        batches = map(problem.work.batch, problem.round(purpose, state)[1])
        costs = filter(None, map(problem.runner.engine.cost, batches))
        most += times * sum(cost.seconds for cost in costs)
    return 0.0 if problem.options.patience or problem.options.callback else most, most
