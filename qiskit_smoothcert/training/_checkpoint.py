"""How far a fit has come, and the file that lets it go on from there.

`Fit` reads and writes it. A checkpoint resumes only the fit whose `identity` it records, and every
released version must stay readable.
"""

import json
from dataclasses import asdict, dataclass, field
from itertools import chain
from typing import Any

import numpy as np

from .._circuits.fingerprint import digest
from .._numbers import Floats
from .._storage.files import FilePath, first_difference, read_document, write_document
from ._history import QUANTITIES, History
from ._objectives import CoverageLoss
from ._problem import OptimizerState, TrainingProblem

VERSION = 2
"""Only a fit for a tolerance has it, which a release that knows version 1 would resume without."""
_KIND = "checkpoint"


@dataclass(eq=False)
class FitProgress:
    """The state of a fit with what it has recorded. `records` may run ahead of `state`."""

    state: OptimizerState
    random_start: bool
    """Whether the fit began without theta. The classifier that resumes it may have one."""
    best: OptimizerState | None = None
    """The state with the best validation so far, if early stopping is on."""
    records: list[dict[str, float]] = field(default_factory=list)
    spent: float = 0.0
    starts: list[str] = field(default_factory=list)
    """Hashes of the theta and sigma that the fit began with, and of each pair that it returned."""

    def history(self, problem: TrainingProblem, stopped_by: str) -> History:
        records = self.records[: self.state.iteration]
        names = np.array(problem.runner.model.site_names, dtype=object)
        return History(
            iteration=np.arange(1, len(records) + 1, dtype=np.int64),
            **{key: np.array([row.get(key, np.nan) for row in records]) for key in QUANTITIES},
            inert_sites=tuple(names[problem.space.inert_sites]),
            stopped_by=stopped_by,
            best_iteration=(self.best or self.state).iteration,
        )


def start_hash(theta: Floats | None, sigma: Floats) -> str:
    return digest([None if theta is None else theta + 0.0, sigma + 0.0])


def identity(problem: TrainingProblem) -> dict[str, Any]:
    """All that defines a fit but its start, in plain JSON.

    Defaults are recorded as they were resolved, so a release that retunes one can read it back.
    """
    options, runner, settings = problem.options, problem.runner, problem.options.settings
    described = {
        **runner.identity(),
        # The format has the optimizer's name here for a fit with gradients.
        **({"engine": "gradient"} if problem.work.differentiated else {}),
        "shots": runner.shots,
        "seed": problem.work.seed,
        "optimizer": {"name": type(settings).__name__, **asdict(settings)},
        "iterations": problem.iterations,
        "robustness": options.robustness,
        "objective": options.objective,
        "batch_size": problem.batch_size,
        "frozen": np.flatnonzero(options.frozen_mask(runner.model.weights)).tolist(),
        "patience": options.patience,
        "tolerance": loss.error.tolist()
        if isinstance(loss := problem.work.loss, CoverageLoss)
        else None,
        "training data": None,
        "validation data": None,
        "draws_per_job": runner.draws_per_job,
    }
    for purpose, (inputs, targets) in problem.work.data.items():
        states = chain.from_iterable(state.describe() for state in inputs.states or ())
        parts = chain([inputs.features + 0.0, targets.tolist()], states)
        described[f"{purpose.name.lower()} data"] = digest(parts)
    return dict(json.loads(json.dumps(described)))


def save(path: FilePath, settings: dict[str, Any], progress: FitProgress) -> None:
    def plain(state: OptimizerState) -> dict[str, Any]:
        return {name: np.asarray(value).tolist() for name, value in state._asdict().items()}

    content = {
        "settings": settings,
        "starts": progress.starts,
        "random_start": progress.random_start,
        "state": plain(progress.state),
        "best": None if progress.best is None else plain(progress.best),
        "records": progress.records[: progress.state.iteration],
        "spent": progress.spent,
    }
    version = 1 if settings["tolerance"] is None else VERSION
    write_document(path, _KIND, version, {**content, "checksum": _checksum(content)})


def read(path: FilePath) -> dict[str, Any]:
    """The content of an intact checkpoint."""
    content = read_document(path, _KIND, VERSION)
    del content["format"], content["version"]
    if content.pop("checksum", None) != _checksum(content):
        raise ValueError(
            f"the checkpoint {path} is damaged: its checksum does not match; restore it, or "
            "delete it to start again"
        )
    return content


def resume(
    path: FilePath, content: dict[str, Any], settings: dict[str, Any], start: str
) -> FitProgress:
    """The recorded progress, if it is of this very fit."""
    remedy = "repeat the original call, or give this one a new path"
    if change := first_difference(content["settings"], settings):
        raise ValueError(
            f"the checkpoint {path} belongs to a fit that differs in {change}; {remedy}"
        )
    if start not in content["starts"]:
        raise ValueError(
            f"the checkpoint {path} belongs to a fit that began at another theta or sigma; {remedy}"
        )

    def state(plain: dict[str, Any]) -> OptimizerState:
        arrays = (np.array(plain[name], dtype=np.float64) for name in OptimizerState._fields[1:])
        return OptimizerState(plain["iteration"], *arrays)

    return FitProgress(
        state=state(content["state"]),
        best=None if content["best"] is None else state(content["best"]),
        **{name: content[name] for name in ("random_start", "records", "spent", "starts")},
    )


def _checksum(content: dict[str, Any]) -> str:
    return digest([json.dumps(content, sort_keys=True)])
