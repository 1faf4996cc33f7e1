"""A randomized search over the settings of sNES, kept in an Optuna study."""

import json
import os
from collections.abc import Iterator
from dataclasses import asdict, dataclass, replace
from typing import Any, Protocol

import numpy as np
from qiskit import QuantumCircuit
from qiskit.quantum_info import Statevector

from .._arrays import Floats
from .._checks import one_of, whole_number
from .._files import check_writable
from .._model.circuit import flattened
from .._model.fingerprint import describe_circuit, digest
from .._model.labels import read_labels
from .._progress import progress_bar
from .._streams import Purpose, resolve_seed, stream
from ._options import FitOptions
from ._snes import SNES

_LOG_UNIFORM = {
    "eta_theta": (0.02, 1.0),
    "eta_sigma": (1e-3, 0.1),
    "eta_r": (1e-6, 1e-2),
    "first_sigma": (0.01, 0.5),
}
_ROBUSTNESS = ("volume_root", "semi_axis_mean", "smallest_semi_axis", "mean_radius")
_METRICS = ("accuracy", *_ROBUSTNESS, "semi_axis_std")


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
    try:
        import optuna
    except ImportError as error:
        raise ImportError("sweep needs Optuna; install it with pip install optuna") from error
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
    described = {
        "circuit": classifier.fingerprint,
        "theta": digest(_describe(classifier.theta)),
        "smoothed sites": np.flatnonzero(classifier.sigma).tolist(),
        "shots": classifier.shots,
        "inputs": digest(_describe(data[::2])),
        "labels": digest(read_labels(labels).tolist() for labels in data[1::2]),
        "classes": None if classes is None else repr(read_labels(classes, "classes").tolist()),
        "num_samples": num_samples,
        "optimizer": asdict(base),
        **{key: getattr(options, key) for key in ("iterations", "robustness", "objective")},
        **{key: getattr(options, key) for key in ("batch_size", "frozen")},
    }
    if isinstance(storage, os.PathLike) or (isinstance(storage, str) and "://" not in storage):
        storage = f"sqlite:///{check_writable(storage).resolve()}"
    study = optuna.create_study(
        storage=storage, study_name=study_name, directions=["maximize"] * 2, load_if_exists=True
    )
    seed = _begin(study, described, seed)
    complete = study.get_trials(states=[optuna.trial.TrialState.COMPLETE])
    results = {
        trial.user_attrs["result"]["number"]: trial.user_attrs["result"] for trial in complete
    }
    missing = [number for number in range(trials) if number not in results]

    def run_trial(trial: Any) -> tuple[float, float]:
        settings = {
            "population": trial.suggest_int("population", 10, 40, step=2),
            "regularizer": trial.suggest_categorical("regularizer", ["area", "l2"]),
            **{
                key: trial.suggest_float(key, *ends, log=True) for key, ends in _LOG_UNIFORM.items()
            },
        }
        searched = {key: value for key, value in settings.items() if key != "first_sigma"}
        sigma = settings["first_sigma"] * (np.asarray(classifier.sigma) > 0)
        keywords = vars(options) | {"optimizer": replace(base, **searched), "classes": classes}
        model = classifier.with_options(sigma=sigma, seed=own_seed).fit(*data[:2], **keywords)
        found = model.certify(data[2], num_samples=num_samples, progress=False).metrics(data[3])
        results[number] = {
            "number": number,
            "settings": settings,
            "seed": own_seed,
            "theta": np.asarray(model.theta).tolist(),
            "sigma": np.asarray(model.sigma).tolist(),
            "metrics": {name: float(getattr(found, name)) for name in _METRICS},
        }
        trial.set_user_attr("result", results[number])
        return found.accuracy, found.volume_root

    with progress_bar(progress, "Sweep", len(missing), " trials") as bar:
        for number in missing:
            # A sampler for each trial: one seeded once would start over when a sweep is resumed.
            rng = stream(seed, Purpose.SWEEP, number)
            study.sampler = optuna.samplers.RandomSampler(int(rng.integers(2**32)))
            own_seed, trial = resolve_seed(rng), study.ask()
            try:
                values = run_trial(trial)
            except BaseException:
                study.tell(trial, state=optuna.trial.TrialState.FAIL)
                raise
            study.tell(trial, values)
            bar.update()
    return Sweep(tuple(_trial(results[number]) for number in range(trials)))


def _trial(result: dict[str, Any]) -> Trial:
    return Trial(**result | {key: np.array(result[key], float) for key in ("theta", "sigma")})


def _begin(study: Any, described: dict[str, Any], seed: int | None) -> int:
    """Record what defines the sweep, or check it against the record; give the seed."""
    recorded = study.user_attrs.get("sweep")
    if seed is None:
        seed = resolve_seed(None if recorded is None else recorded.get("seed"))
    described = json.loads(json.dumps({"version": 1, **described, "seed": seed}))
    if recorded is None and not study.trials:
        study.set_user_attr("sweep", recorded := described)
    for name, value in described.items():
        if (recorded or {}).get(name) != value:
            raise ValueError(
                f"the study {study.study_name!r} holds a sweep that differs in {name}; repeat the "
                "original call, or give this one another storage or study_name"
            )
    return seed


def _describe(given: Any) -> Iterator[object]:
    """The content of inputs in any form, for a hash."""
    if isinstance(given, QuantumCircuit):
        yield from describe_circuit(flattened(given), {})
    elif given is None or np.isscalar(given):
        yield given
    else:
        given = given.data if isinstance(given, Statevector) else given
        given = given.toarray() if hasattr(given, "toarray") else given
        members = list(given.to_numpy() if hasattr(given, "to_numpy") else given)
        if members and np.isscalar(members[0]):
            yield np.round(np.array(members, dtype=complex), 8) + 0j
        else:
            for member in members:
                yield from _describe(member)
