"""A randomized search over the settings of sNES."""

import shutil
import warnings
from collections.abc import Iterator
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any, Protocol

import numpy as np

from .._checks import whole_number
from .._engines.runner import Runner
from .._model.fingerprint import digest
from .._model.labels import read_labels
from .._progress import progress_bar
from .._streams import Purpose, resolve_seed, stream
from ._options import FitOptions
from ._snes import SNES
from ._study import describe_inputs, import_optuna, open_study, storage_file
from ._trials import METRICS, Sweep, Trial

_LOG_UNIFORM = {
    "eta_theta": (0.02, 1.0),
    "eta_sigma": (1e-3, 0.1),
    "eta_r": (1e-6, 1e-2),
    "first_sigma": (0.01, 0.5),
}


class _Classifier(Protocol):
    """What a sweep uses of a ``SmoothedClassifier``."""

    @property
    def theta(self) -> Any: ...
    @property
    def sigma(self) -> Any: ...
    @property
    def shots(self) -> int | None: ...
    @property
    def fingerprint(self) -> str: ...
    @property
    def with_options(self) -> Any: ...
    @property
    def _runner(self) -> Runner: ...


def sweep(
    classifier: _Classifier,
    X: Any,
    y: Any,
    validation: tuple[Any, Any],
    *,
    trials: int,
    storage: Any = None,
    study_name: str = "qiskit_smoothcert",
    seed: Any = None,
    num_samples: int = 1000,
    progress: bool | None = None,
    **fit_options: Any,
) -> Sweep:
    """Train copies of a classifier with random sNES settings, and certify each on validation data.

    The ranges are those of the method's paper: a population of 10 to 40, either regularizer
    and, uniform in their logarithms, ``eta_theta`` from 0.02 to 1, ``eta_sigma`` from 0.001 to
    0.1, ``eta_r`` from 1e-6 to 0.01 and a first sigma from 0.01 to 0.5.

    Args:
        classifier: The ``SmoothedClassifier``, which is not changed. Every trial starts from its
            theta, or from random weights if it has none, and keeps its sigmas of 0.
        X: The training inputs.
        y: Their labels.
        validation: The inputs and labels on which trials are compared.
        trials: How many trials the sweep has, counting those already in ``storage``.
        storage: The path of an SQLite file, a database URL or an Optuna storage. Repeating the
            call runs only the trials that are missing there.
        study_name: Tells sweeps in one storage apart.
        seed: Decides all trials. With ``None`` it is drawn once, or read from ``storage``.
        num_samples: The draws for each validation certificate.
        progress: Whether to show a bar; by default only on long work that someone watches.
        **fit_options: Passed to ``fit``, such as ``iterations`` or ``objective``. An
            ``optimizer=SNES(...)`` gives the settings that are not searched.
    """
    optuna = import_optuna()
    trials, num_samples = whole_number("trials", trials), whole_number("num_samples", num_samples)
    seed = None if seed is None else resolve_seed(seed)
    if not isinstance(validation, tuple | list) or len(validation) != 2:
        raise TypeError("validation must be a pair of inputs and labels; pass validation=(X, y)")
    data = [list(part) if isinstance(part, Iterator) else part for part in (X, y, *validation)]
    if unshared := sorted({"checkpoint", "patience", "budget"} & set(fit_options)):
        raise ValueError(
            f"{unshared[0]} belongs to a single fit, not to a sweep; leave it out, and pass "
            "storage= to make the sweep resumable"
        )
    classes = fit_options.pop("classes", None)
    options = FitOptions(**fit_options, progress=False)
    if not isinstance(base := options.settings, SNES):
        raise ValueError(f'a sweep searches sNES, not {options.optimizer!r}; pass optimizer="snes"')
    keywords = vars(options) | {"classes": classes}
    runner, classes = classifier._runner, _rehearsed(classifier, data, keywords).classes
    described = {
        "circuit": classifier.fingerprint,
        "engine": runner.engine.name,
        "engine settings": getattr(runner.engine, "settings", None),
        "theta": digest(describe_inputs(classifier.theta)),
        "smoothed sites": np.flatnonzero(classifier.sigma).tolist(),
        "shots": classifier.shots,
        "inputs": digest(describe_inputs(data[::2])),
        "labels": digest(read_labels(labels).tolist() for labels in data[1::2]),
        "classes": repr(classes.tolist()),
        "num_samples": num_samples,
        "optimizer": asdict(base),
        **{key: getattr(options, key) for key in ("iterations", "robustness", "objective")},
        **{key: getattr(options, key) for key in ("batch_size", "frozen")},
    }
    study, seed = open_study(storage, study_name, described, seed)
    complete = study.get_trials(states=[optuna.trial.TrialState.COMPLETE])
    results = {done.user_attrs["result"]["number"]: done.user_attrs["result"] for done in complete}
    missing = [number for number in range(trials) if number not in results]

    file = storage_file(storage) if runner.remote else None

    def train_and_certify(
        settings: dict[str, Any], own_seed: int, folder: Path | None
    ) -> dict[str, Any]:
        checkpoint = journal = None
        if folder is not None:
            folder.mkdir(exist_ok=True)
            checkpoint, journal = folder / "fit.json", folder / "certify.journal"
        searched = {key: value for key, value in settings.items() if key != "first_sigma"}
        sigma = settings["first_sigma"] * (np.asarray(classifier.sigma) > 0)
        model = classifier.with_options(sigma=sigma, seed=own_seed)
        own = {"optimizer": replace(base, **searched), "checkpoint": checkpoint}
        model.fit(*data[:2], **keywords | own)
        result = model.certify(data[2], num_samples=num_samples, journal=journal, progress=False)
        found = result.metrics(data[3])
        return {
            "settings": settings,
            "seed": own_seed,
            "theta": np.asarray(model.theta).tolist(),
            "sigma": np.asarray(model.sigma).tolist(),
            "metrics": {name: float(getattr(found, name)) for name in METRICS},
        }

    with progress_bar(progress, "Sweep", len(missing), " trials") as bar:
        for number in missing:
            # A sampler for each trial: one seeded once would start over when a sweep is resumed.
            rng = stream(seed, Purpose.SWEEP, number)
            study.sampler = optuna.samplers.RandomSampler(int(rng.integers(2**32)))
            # A trial's jobs are paid for, so they are kept until the storage has its result.
            key = digest([study_name, seed, described])[:12]
            folder = None if file is None else Path(f"{file}.{key}-{number}")
            trial = study.ask()
            try:
                result = train_and_certify(_suggest(trial), resolve_seed(rng), folder)
            except BaseException as error:
                if runner.remote:
                    error.add_note(
                        "A sweep takes no checkpoint or journal: it goes on when the call is "
                        "repeated with the same storage"
                    )
                study.tell(trial, state=optuna.trial.TrialState.FAIL)
                raise
            results[number] = {"number": number, **result}
            trial.set_user_attr("result", results[number])
            study.tell(trial, [result["metrics"][name] for name in ("accuracy", "volume_root")])
            if folder is not None:
                shutil.rmtree(folder, ignore_errors=True)
            bar.update()
    return Sweep(tuple(_trial(results[number]) for number in range(trials)))


def _rehearsed(classifier: _Classifier, data: list[Any], keywords: dict[str, Any]) -> Any:
    """A brief fit, which finds bad inputs before a long trial and before they are recorded."""
    # No job fits into this budget, so a device is asked for nothing.
    budget = 1e-9 if classifier._runner.engine.queued else None
    brief = {"iterations": 1, "callback": None, "validation": data[2:], "budget": budget}
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "the budget of")
        return classifier.with_options().fit(*data[:2], **keywords | brief)


def _suggest(trial: Any) -> dict[str, Any]:
    return {
        "population": trial.suggest_int("population", 10, 40, step=2),
        "regularizer": trial.suggest_categorical("regularizer", ["area", "l2"]),
        **{key: trial.suggest_float(key, *ends, log=True) for key, ends in _LOG_UNIFORM.items()},
    }


def _trial(result: dict[str, Any]) -> Trial:
    arrays: dict[str, Any] = {key: np.array(result[key], float) for key in ("theta", "sigma")}
    return Trial(**result | arrays)
