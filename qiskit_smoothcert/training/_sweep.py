"""A randomized search over the settings of sNES, kept in an Optuna study.

A trial depends on the sweep's seed and its own number alone, so repeating the call runs only what
is missing. `_study.py` keeps the trials.
"""

import shutil
import warnings
from collections.abc import Iterator
from dataclasses import asdict, dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from qiskit.utils import LazyImportTester

from .._execution.budget import UNASKED_SECONDS, require_a_budget
from .._execution.execute import plan
from .._execution.progress import progress_bar
from .._execution.streams import Purpose, Seed, stream
from .._model.sites import shown_kinds
from .._model.tolerance import DEVICE
from .._numbers import Floats, one_of, real_number, resolve_seed, whole_number
from .._storage.identity import Hashed
from .._storage.schemas import SweepResult, SweepTrial
from ._loop import AT_CHANCE, Fit, identify_training
from ._optimizers import SNES
from ._options import FitOptions
from ._study import SweepCaller, open_study, storage_file

_ROBUSTNESS = ("volume_root", "semi_axis_mean", "smallest_semi_axis", "mean_radius")
METRICS = ("accuracy", *_ROBUSTNESS, "semi_axis_std")

_SHARED_OPTIONS = ("iterations", "robustness", "objective", "batch_size", "frozen")

_OVERRUN = "a trial ran out of QPU time, and is not recorded; repeat the call with a larger budget"

_POPULATIONS = (10, 40)
_LOG_UNIFORM = {
    "eta_theta": (0.02, 1.0),
    "eta_sigma": (1e-3, 0.1),
    "eta_r": (1e-6, 1e-2),
    "first_sigma": (0.01, 0.5),
}

_HAS_OPTUNA = LazyImportTester("optuna", name="Optuna", install="pip install optuna")


@dataclass(frozen=True, eq=False, kw_only=True)
class Trial:
    """One model of a sweep.

    Attributes:
        number: Its position in the sweep.
        settings: Its ``population``, ``eta_theta``, ``eta_sigma``, ``regularizer``, ``eta_r`` and
            ``first_sigma``.
        seed: The seed that it was trained and validated with.
        theta: Its weights.
        sigma: Its standard deviations.
        metrics: Its ``accuracy``, ``mean_radius``, ``volume_root``, ``semi_axis_mean``,
            ``semi_axis_std`` and ``smallest_semi_axis`` on the validation data.
    """

    number: int
    settings: dict[str, Any]
    seed: int
    theta: Floats
    sigma: Floats
    metrics: dict[str, float]

    def __repr__(self) -> str:
        figures = ", ".join(f"{name}={value:.3g}" for name, value in self.metrics.items())
        return f"Trial({self.number}: {figures})"


@dataclass(frozen=True, eq=False)
class Sweep:
    """What :func:`sweep` found.

    Attributes:
        trials: Every trial, in order.
    """

    trials: tuple[Trial, ...]
    _site_kinds: tuple[str, ...] = field(default=(), repr=False)

    def frontier(self, metric: str = "volume_root") -> list[Trial]:
        """List the trials that no other beats in both accuracy and robustness.

        The figures that chose them flatter them, so report these models on test data.

        Args:
            metric: The measure of robustness: ``"volume_root"``, ``"semi_axis_mean"``,
                ``"smallest_semi_axis"`` or ``"mean_radius"``.

        Returns:
            The trials from the most accurate to the most robust.
        """
        one_of("metric", metric, _ROBUSTNESS)
        kept: list[Trial] = []
        for trial in sorted(
            self.trials, key=lambda t: (-t.metrics["accuracy"], -t.metrics[metric])
        ):
            if not kept or trial.metrics[metric] > kept[-1].metrics[metric]:
                kept.append(trial)
        return kept


def sweep(
    classifier: Any,
    X: Any,
    y: Any,
    validation: tuple[Any, Any],
    *,
    trials: int,
    storage: Any = None,
    study_name: str = "qiskit_smoothcert",
    seed: Any = None,
    num_samples: int = 1000,
    budget: float | None = None,
    progress: bool | None = None,
    **fit_options: Any,
) -> Sweep:
    """Train copies of a classifier with random sNES settings, and certify each on validation data.

    The update and the ranges are those of the method's paper: a population of 10 to 40, either
    regularizer and, uniform in their logarithms, ``eta_theta`` from 0.02 to 1, ``eta_sigma`` from
    0.001 to 0.1, ``eta_r`` from 1e-6 to 0.01 and a first sigma from 0.01 to 0.5.

    Args:
        classifier: The ``SmoothedClassifier``, which is not changed. Every trial starts from its
            theta, or from random weights if it has none, and keeps its sigmas of 0.
        X: The training inputs.
        y: Their labels.
        validation: The inputs and labels on which trials are compared.
        trials: How many trials the sweep has, counting those already in ``storage``.
        storage: The path of an SQLite file, a database URL or an Optuna storage. Repeating the
            call runs only the trials that are missing there. While a sweep runs in an SQLite
            file, a second one with its ``study_name`` is refused.
        study_name: Tells sweeps in one storage apart.
        seed: Decides all trials. With ``None`` it is drawn once, or read from ``storage``.
        num_samples: The draws for each validation certificate.
        budget: The most QPU seconds for the missing trials, which must all fit. A paid sweep that
            may pass 60 s needs one.
        progress: Whether to show a bar; by default only on long work that someone watches.
        **fit_options: Passed to ``fit``, such as ``iterations`` or ``objective``. An
            ``optimizer=SNES(...)`` gives the settings that are not searched.

    Returns:
        All the trials, those that were in ``storage`` included.

    Raises:
        ValueError: If an argument is invalid, or the study holds another sweep.
        RuntimeError: If another sweep is writing the study.
    """
    _HAS_OPTUNA.require_now("sweep")
    trials, num_samples = whole_number("trials", trials), whole_number("num_samples", num_samples)
    if not isinstance(validation, tuple | list) or len(validation) != 2:
        raise TypeError("validation must be a pair of inputs and labels; pass validation=(X, y)")
    given = [list(part) if isinstance(part, Iterator) else part for part in (X, y, *validation)]
    X, y, validation_X, validation_y = given
    if unshared := sorted({"checkpoint", "patience"} & set(fit_options)):
        raise ValueError(
            f"{unshared[0]} belongs to a single fit, not to a sweep; leave it out, and pass "
            "storage= to make the sweep resumable"
        )
    classes = fit_options.pop("classes", None)
    options = FitOptions(**fit_options)
    if not isinstance(base := options.settings, SNES):
        raise ValueError(f'a sweep searches sNES, not {options.optimizer!r}; pass optimizer="snes"')
    base = replace(base, update="paper")
    options = replace(options, optimizer=base)
    # Bad data is found here, before a long trial and before it is recorded.
    data, names, _ = classifier._labelled(X, y, classes, (validation_X, validation_y))
    runner, theta, sigma = classifier._runner, classifier.theta, classifier.sigma
    goal = Fit(runner, data, theta, sigma, options, classifier.seed).goal
    if runner.billed and storage is None:
        raise ValueError(
            "a paid sweep must be able to resume, so that no trial is paid for twice; pass "
            'storage="sweep.db"'
        )
    request = {
        "theta": Hashed((None if theta is None else theta + 0.0,)),
        "smoothed sites": np.flatnonzero(sigma).tolist(),
        "classes": repr(names.tolist()),
        "num_samples": num_samples,
        "optimizer": asdict(base),
        **{key: getattr(options, key) for key in _SHARED_OPTIONS},
    }
    if goal.tolerance is not None:
        request["tolerance"] = (goal.tolerance.sizes * runner.model.site_gates).ravel().tolist()
    if goal.fault_rate:
        request["fault_rate"] = goal.fault_rate
    identify = partial(identify_training, runner, data, request=request)
    caller = SweepCaller(identify, Seed.of(seed), [theta, *given], runner.engine.info.simulated)
    file = storage_file(storage) if runner.billed else None

    def budgets(count: int) -> list[float] | list[None]:
        """Those for the fit and the certificates of each of so many trials."""
        if not count or (budget is None and not runner.billed):
            return [None, None]
        largest = replace(options, optimizer=replace(base, population=_POPULATIONS[-1]))
        training = {Purpose.TRAINING: data[Purpose.TRAINING]}
        fitting = plan([Fit(runner, training, theta, sigma, largest, 0)])
        model = classifier.with_options(theta=np.zeros(len(runner.model.weights)), sigma=0.01)
        certifying = model.plan(validation_X, num_samples=num_samples)
        return _shares(budget, count, [fitting.seconds, certifying.seconds])

    def train_and_certify(begun: SweepTrial, folder: Path | None) -> SweepResult:
        settings = begun.settings
        checkpoint = journal = None
        if folder is not None:
            folder.mkdir(exist_ok=True)
            checkpoint, journal = folder / "fit.json", folder / "certify.journal"
        searched = {key: value for key, value in settings.items() if key != "first_sigma"}
        model = classifier.with_options(
            sigma=settings["first_sigma"] * (sigma > 0), seed=begun.seed
        )
        keywords = vars(options) | {"optimizer": replace(base, **searched)}
        keywords |= {"classes": classes, "checkpoint": checkpoint, "budget": for_fit}
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", AT_CHANCE)  # Random settings are bound to fail often.
            model.fit(X, y, progress=False, **keywords)
        if model.history.stopped_by == "budget":
            raise RuntimeError(_OVERRUN)
        keywords = {"num_samples": num_samples, "journal": journal, "budget": for_certificates}
        fault_rate = DEVICE if goal.has_device_faults else goal.fault_rate
        result = model.certify(validation_X, fault_rate=fault_rate, progress=False, **keywords)
        if not result.metadata["complete"]:
            raise RuntimeError(_OVERRUN)
        found = result.metrics(validation_y)
        return SweepResult(
            **dict(begun),
            theta=model.theta,
            sigma=model.sigma,
            metrics={name: float(getattr(found, name)) for name in METRICS},
        )

    with (
        open_study(storage, study_name, caller, trials) as study,
        progress_bar(progress, "Sweep", len(study.missing()), " trials") as bar,
    ):
        for_fit, for_certificates = budgets(len(study.missing()))
        while missing := study.missing():
            number = missing[0]
            rng = stream(study.seed, Purpose.SWEEP, number)
            # A trial's jobs are paid for, so they are kept until the storage has its result.
            folder = None if file is None else Path(f"{file}.{study.header.folder_key}-{number}")
            trial = study.begin(number, int(rng.integers(2**32)))
            try:
                drawn = SweepTrial(number=number, settings=_suggest(trial), seed=resolve_seed(rng))
                result = train_and_certify(study.as_begun(trial, drawn), folder)
            except BaseException as error:
                if runner.remote:
                    error.add_note(
                        "A sweep takes no checkpoint or journal: it goes on when the call is "
                        "repeated with the same storage"
                    )
                study.fail(trial)
                raise
            study.complete(trial, result)
            if folder is not None:
                shutil.rmtree(folder, ignore_errors=True)
            bar.update()
        results = study.results()
    done = tuple(Trial(**dict(results[number])) for number in range(trials))
    return Sweep(done, tuple(shown_kinds(runner.model.site_kinds, runner.model.scaled_gates)))


def _shares(budget: float | None, trials: int, seconds: list[float]) -> list[float]:
    """Share out a sweep's budget among the steps of its trials, by their estimates."""
    total = trials * sum(seconds)
    plan = f"Its {trials} missing trials may take {total:,.1f} QPU s"
    if budget is None:
        require_a_budget(total, plan)
    limit = UNASKED_SECONDS if budget is None else real_number("budget", budget)
    if total > limit:
        raise RuntimeError(
            f"the budget of {limit:g} QPU seconds cannot pay for the sweep, so nothing was "
            f"submitted. {plan}; raise the budget, or ask for fewer trials or iterations"
        )
    return [limit * step / total for step in seconds]


def _suggest(trial: Any) -> dict[str, Any]:
    return {
        "population": trial.suggest_int("population", *_POPULATIONS, step=2),
        "regularizer": trial.suggest_categorical("regularizer", ["area", "l2"]),
        **{key: trial.suggest_float(key, *ends, log=True) for key, ends in _LOG_UNIFORM.items()},
    }
