"""How far a fit has come, and the file that lets it go on from there."""

import json
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from .._circuits.fingerprint import digest
from .._numbers import Floats
from .._storage import migrations
from .._storage.files import Refusal, read_document, reading, write_document
from .._storage.identity import require_witnesses
from .._storage.migrations import Caller
from .._storage.schemas import CheckpointFile, FitDefaults, StoredState, Witness, parse
from ._history import QUANTITIES, History
from ._problem import Begun, OptimizerState, TrainingProblem

_REMEDY = "Restore it, or delete it to start again"


@dataclass(eq=False)
class FitProgress:
    """The state of a fit with what it has recorded. `records` may run ahead of `state`."""

    state: OptimizerState
    random_start: bool
    """Whether the fit began without theta. The classifier that resumes it may have one."""
    starts: list[str]
    """Hashes of the theta and sigma that the fit began with, and of each pair that it returned."""
    defaults: FitDefaults
    best: OptimizerState | None = None
    """The state with the best validation so far, if early stopping is on."""
    records: list[dict[str, float]] = field(default_factory=list)
    spent: float = 0.0
    witnesses: list[Witness] = field(default_factory=list)
    """Those of the latest iteration."""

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


def write_checkpoint(
    path: Path, identity: dict[str, Any], problem: TrainingProblem, progress: FitProgress
) -> None:
    document = CheckpointFile(
        identity=identity,
        defaults=progress.defaults,
        columns=problem.space.columns.tolist(),
        units=problem.space.all_units,
        starts=progress.starts,
        random_start=progress.random_start,
        state=StoredState(**progress.state._asdict()),
        best=None if progress.best is None else StoredState(**progress.best._asdict()),
        records=progress.records[: progress.state.iteration],
        spent=progress.spent,
        witnesses=progress.witnesses,
    )
    write_document(path, document, checksum=_checksum(document.model_dump()))


class Checkpoint:
    """An intact file, which may or may not be of the fit that has named it."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._content, self._version = read_document(path, CheckpointFile.kind)
        with reading(path, _REMEDY):
            if self._content.pop("checksum", None) != _checksum(self._content):
                raise ValueError("its checksum does not match")
            self.identity = migrations.checkpoint_identity(self._content, self._version)
            defaults = migrations.checkpoint_defaults(self._content, self._version)
            self.defaults = parse(FitDefaults, defaults)

    def resume(self, caller: Caller, start: str, *, has_journal: bool) -> tuple[FitProgress, Begun]:
        """The recorded progress and coordinates, if it is of this very fit."""
        name = f"the checkpoint {self.path}"
        with reading(self.path, _REMEDY):
            content = migrations.upgrade_checkpoint(
                self._content, self._version, caller, name, has_journal=has_journal
            )
            saved = parse(CheckpointFile, content)
            caller.identity.require(saved.identity, name)
            if start not in saved.starts:
                raise Refusal(
                    f"{name} belongs to a fit that began at another theta or sigma; repeat the "
                    "original call, or give this one a new path"
                )
            require_witnesses(caller.identity.model, saved.witnesses, name)
            if saved.state.center.shape != (len(saved.columns),):
                raise ValueError("its state does not have one number for each of its columns")
            width = len(caller.identity.model.columns)
            units = np.ones(width) if saved.units is None else saved.units
            if units.shape != (width,) or not (units > 0).all():
                raise ValueError("its units are not one positive number for each parameter")
        progress = FitProgress(
            state=OptimizerState(**dict(saved.state)),
            random_start=saved.random_start,
            starts=saved.starts,
            defaults=saved.defaults,
            best=None if saved.best is None else OptimizerState(**dict(saved.best)),
            records=saved.records,
            spent=saved.spent,
            witnesses=saved.witnesses,
        )
        return progress, Begun(saved.columns, units)


def _checksum(content: dict[str, Any]) -> str:
    return digest([json.dumps(content, sort_keys=True)])
