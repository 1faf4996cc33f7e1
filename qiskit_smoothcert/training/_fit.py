"""The training loop, with its callback, early stopping, budget and checkpoints.

One iteration of a fit, and one check on validation data.
"""

import tempfile
import time
import warnings
from collections.abc import Callable
from contextlib import ExitStack, closing, suppress
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from .._arrays import Floats, Ints
from .._engines.base import Batch
from .._engines.runner import Runner
from .._model.inputs import Inputs
from .._progress import progress_bar
from .._run.context import BudgetSpent, Control, model_beside, offering_kept_model
from .._run.journal import Journal
from .._streams import Purpose, stream
from . import _checkpoint
from ._checkpoint import Progress
from ._evaluation import NOISE, Measured, Run, Task, assemble
from ._gradient import Descent
from ._history import History
from ._options import FitOptions
from ._problem import Course, Labelled, State
from ._snes import SNES
from ._steps import REWARD

__all__ = ["FitOptions", "Trained", "planned_batches", "train"]

_SECONDS_BETWEEN_SAVES = 5.0

_LEAST_SKILL = 0.05
_USELESS_SIGMA = 0.01


class Trained(NamedTuple):
    theta: Floats
    sigma: Floats
    history: History


def train(
    runner: Runner,
    inputs: Inputs,
    targets: Ints,
    *,
    theta: Floats | None,
    sigma: Floats,
    seed: int,
    seed_given: bool,
    options: FitOptions,
    validation: Labelled | None = None,
    keep_model: Callable[[Path], None] | None = None,
) -> Trained:
    """Learn theta and sigma, going on from the checkpoint if there is one.

    `keep_model` saves a classifier that building it again might not give back.
    """
    path, data = options.checkpoint, _data(inputs, targets, validation)
    saved = _checkpoint.read(path) if path is not None and Path(path).exists() else None
    if saved is not None and not seed_given:
        seed = _checkpoint.recorded_seed(saved)
    course = Course.of(runner, data, theta, sigma, seed, options)
    course.check_start(sigma)
    settings = _checkpoint.identity(course) if path is not None or runner.remote else {}
    start = _checkpoint.start_hash(theta, sigma)
    progress = Progress(course.first_state(), random_start=theta is None, starts=[start])
    if path is not None and saved is not None:
        with offering_kept_model(path):
            progress = _checkpoint.resume(path, saved, settings, start)
        course = replace(course, work=replace(course.work, screens=progress.random_start))

    with ExitStack() as stack:
        journal = None
        if path is not None and runner.remote:
            journal = stack.enter_context(closing(Journal(f"{path}.journal")))
            journal.begin({**settings, "start": progress.starts[0]})
        control = Control(journal=journal, budget=options.budget)
        control.spent = max(control.spent, progress.spent)

        def save() -> bool:
            return path is not None and _checkpoint.try_to_save(path, settings, progress)

        if path is not None:
            if keep_model is not None and saved is None:
                keep_model(model_beside(path))
            _checkpoint.save(path, settings, progress)
        try:
            with course.runner.open(course.work, control) as run:
                stopped_by = _iterate(course, progress, run, control, save)
        except BaseException as error:
            if path is None and runner.remote and progress.state.iteration:
                path = Path(tempfile.mkdtemp(prefix="smoothcert-")) / "checkpoint.json"
                if keep_model is not None:
                    with suppress(OSError, ValueError):  # The checkpoint matters more.
                        keep_model(model_beside(path))
            if save():
                error.add_note(
                    f"{progress.state.iteration} iterations are saved; repeat the call with "
                    f"checkpoint={str(path)!r} to go on from there"
                )
            raise
        kept = progress.best or progress.state
        theta, sigma = course.space.theta(kept.center), course.space.sigma(kept.scale)
        # The caller now holds these, and calling it again must resume as well.
        progress.starts = [*dict.fromkeys([*progress.starts, _checkpoint.start_hash(theta, sigma)])]
        save()
    if stopped_by == "budget":
        _warn_of_budget(course, progress)
    return Trained(theta, sigma, progress.history(course, stopped_by))


def planned_batches(
    runner: Runner, inputs: Inputs, options: FitOptions, validation: Labelled | None = None
) -> list[tuple[Batch, int]]:
    """The batches of one iteration and one check, each with the times that a full fit runs it."""
    model, data = runner.model, _data(inputs, np.zeros(len(inputs), dtype=np.int64), validation)
    theta, sigma = np.full(len(model.weights), 0.5), np.full(len(model.sites), 0.01)
    course = Course.of(runner, data, theta, sigma, 0, options)
    times = {
        Purpose.TRAINING: course.iterations,
        Purpose.VALIDATION: -(-course.iterations // course.check_every),
    }
    return [
        (course.work.batch(task), times[purpose])
        for purpose in data
        for task in course.round(purpose, course.first_state())[1]
    ]


def _data(inputs: Inputs, targets: Ints, validation: Labelled | None) -> dict[Purpose, Labelled]:
    held_out = {} if validation is None else {Purpose.VALIDATION: validation}
    return {Purpose.TRAINING: (inputs, targets), **held_out}


def _iterate(
    course: Course, progress: Progress, run: Run, control: Control, save: Callable[[], bool]
) -> str:
    """Advance `progress` until something stops the fit, and say what did."""
    options, last_save = course.options, time.monotonic()
    with progress_bar(options.progress, "Training", course.iterations, " iterations") as bar:
        bar.update(progress.state.iteration)
        while True:
            try:
                _check_if_due(course, progress, run)
                if stopped_by := _reason_to_stop(course, progress):
                    return stopped_by
                state, record = advance(course, run, progress.state)
                progress.records.append(record)
                progress.state = state
                if course.runner.engine.queued or (
                    time.monotonic() - last_save > _SECONDS_BETWEEN_SAVES
                ):
                    progress.spent, last_save = control.spent, time.monotonic()
                    save()
                _check_if_due(course, progress, run)
            except BudgetSpent:
                return "budget"
            finally:
                progress.spent = control.spent
            bar.set_postfix(loss=f"{record['loss']:.3f}", refresh=False)
            bar.update()
            if options.callback is not None and _callback_stops(course, progress):
                return "callback"


def _check_if_due(course: Course, progress: Progress, run: Run) -> None:
    """Validate the current state, unless that is done; a fit may be interrupted just before."""
    state, records, best = progress.state, progress.records, progress.best
    if not (records and course.is_checked(state.iteration)) or "validation_loss" in records[-1]:
        return
    record = records[-1] | validate(course, run, state)
    if course.options.patience is not None and (
        best is None
        or best.iteration == state.iteration
        or penalized(course, record) < penalized(course, records[best.iteration - 1])
    ):
        progress.best = state
    records[-1] = record


def _reason_to_stop(course: Course, progress: Progress) -> str | None:
    done, patience, best = progress.state.iteration, course.options.patience, progress.best
    if done == course.iterations:
        return "iterations"
    if patience and best and course.is_checked(done) and done - best.iteration >= patience:
        return "patience"
    return None


def _callback_stops(course: Course, progress: Progress) -> bool:
    state, callback = progress.state, course.options.callback
    record = {
        "iteration": state.iteration,
        **progress.records[-1],
        "theta": course.space.theta(state.center),
        "sigma": course.space.sigma(state.scale),
    }
    try:
        return callback is not None and bool(callback(record))
    except StopIteration:
        return True


def _warn_of_budget(course: Course, progress: Progress) -> None:
    again = (
        "fit again" if course.options.checkpoint is None else "repeat the call with a larger one"
    )
    warnings.warn(
        f"the budget of {course.options.budget:g} QPU seconds ran out after "
        f"{progress.state.iteration} of {course.iterations} iterations, so theta and sigma are "
        f"those reached by then; {again} to go on",
        stacklevel=4,
    )


def advance(course: Course, run: Run, state: State) -> tuple[State, dict[str, float]]:
    """Give the state after the next iteration, and that iteration's figures."""
    parts, tasks = course.round(Purpose.TRAINING, state)
    measured = assemble(parts, run(tasks))
    accuracy = float(np.mean(measured.votes == measured.targets[:, None]))
    if course.is_screening(state):
        state = _best_draw(course, state, tasks[-1], measured)
    else:
        skill = _skill(accuracy, measured.targets, course.runner.model.readout.num_classes)
        state = _updated(course, state, measured, skill)
    sigma = state.scale[course.space.smoothed]
    return state, {
        "loss": float(measured.losses.mean()),
        "accuracy": accuracy,
        "sigma_min": float(sigma.min()) if sigma.size else 0.0,
        "sigma_mean": float(np.exp(np.log(sigma).mean())) if sigma.size else 0.0,
        "sigma_max": float(sigma.max(initial=0)),
    }


def _best_draw(course: Course, state: State, last: Task, measured: Measured) -> State:
    best = course.work.draws(last._replace(start=0))[0, measured.losses.mean(axis=0).argmin()]
    center = state.center + last.scale * best * ~course.space.frozen
    return state._replace(iteration=1, center=center)


def _skill(accuracy: float, targets: Ints, num_classes: int) -> float:
    """How far the draws are from guessing the commonest class (0) toward all being right (1).

    The reward for sigma is scaled by it. A constant reward would let sigma drown a weak
    classifier: once the votes are random, more noise costs nothing and still earns the reward.
    """
    commonest = float(np.bincount(targets).max() / len(targets))
    guess = commonest if commonest < 1 else 1 / num_classes
    return max(_LEAST_SKILL, (accuracy - guess) / (1 - guess))


def _updated(course: Course, state: State, measured: Measured, skill: float) -> State:
    space, settings, robustness = course.space, course.options.settings, course.options.robustness
    done, progress = state.iteration, state.iteration / course.iterations
    if not isinstance(settings, SNES):
        descent = Descent(
            settings, state.center, state.scale, space.frozen, robustness * skill, state.moments
        )
        steps_taken = done - course.work.screens
        descent.step(measured.slopes / measured.losses.size, steps_taken, progress)
        return State(done + 1, descent.theta, descent.sigma, descent.moments)
    search = settings.start(
        state.center,
        state.scale,
        frozen=space.frozen,
        regularized=space.smoothed,
        robustness=robustness * (skill if settings.eta_r is None else 1),
    )
    # The tasks drew from this same stream, so these are the points that were scored.
    search.ask(stream(course.work.seed, Purpose.TRAINING, NOISE, done))
    search.tell(-measured.losses.mean(axis=0), progress=progress)
    return State(done + 1, search.theta, np.minimum(search.sigma, space.ceilings), state.moments)


def validate(course: Course, run: Run, state: State) -> dict[str, float]:
    parts, tasks = course.round(Purpose.VALIDATION, state)
    measured = assemble(parts, run(tasks))
    classes = np.arange(course.runner.model.readout.num_classes)
    counts = (measured.votes[:, :, None] == classes).sum(axis=1)
    is_target = classes == measured.targets[:, None]
    wins = counts[is_target] > np.where(is_target, 0, counts).max(axis=1)
    return {
        "validation_loss": float(measured.losses.mean()),
        "validation_accuracy": float(wins.mean()),
    }


def penalized(course: Course, record: dict[str, float]) -> float:
    """What early stopping lowers. The loss alone would always favour a smaller sigma."""
    targets = course.work.data[Purpose.VALIDATION][1]
    skill = _skill(record["validation_accuracy"], targets, course.runner.model.readout.num_classes)
    # Counted from a sigma too small to be of use, so that more skill never lowers the reward.
    growth = np.log(max(1, record["sigma_mean"] / _USELESS_SIGMA))
    return float(record["validation_loss"] - course.options.robustness * skill * REWARD * growth)
