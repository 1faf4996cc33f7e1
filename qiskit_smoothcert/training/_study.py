"""The Optuna study that keeps a sweep's trials, and the locks on its storage.

`sweep` opens it. A study that holds another sweep is refused, and so is a second writer of a study
in an SQLite file. Other storages have no lock, so their sweeps leave running trials to each other.
"""

import os
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from .._circuits.fingerprint import digest
from .._execution.execute import warn_of_restart
from .._execution.streams import Seed
from .._storage import migrations
from .._storage.files import check_writable, checked_version, lock_file, reading, writing
from .._storage.identity import Identity
from .._storage.migrations import Unidentifiable
from .._storage.schemas import VERSIONS, SweepHeader, SweepResult, SweepTrial, parse

_SECONDS_TO_OPEN = 60
_REMEDY = "free some space there, or move it to another disk, and repeat the call"
_DAMAGE_REMEDY = "Restore it, or give the sweep another storage or study_name"


class SweepCaller(NamedTuple):
    """The call that would go on with a study."""

    identify: Callable[[int], Identity]
    """Gives its identity under a seed."""
    seed: Seed
    given: list[Any]
    """Its first theta, and its inputs and labels as the user gave them."""
    simulated: bool


@dataclass(frozen=True, eq=False)
class Study:
    """The trials of one sweep by their numbers, which are not Optuna's."""

    optuna: Any
    header: SweepHeader
    trials: int

    @property
    def seed(self) -> int:
        return int(self.header.identity["seed"])

    def results(self) -> dict[int, SweepResult]:
        with reading(f"the study {self.optuna.study_name!r}", _DAMAGE_REMEDY):
            results = [parse(SweepResult, found["result"]) for found in self._recorded("COMPLETE")]
        return {result.number: result for result in results}

    def missing(self) -> list[int]:
        """The trials to do. Those that seem to be running come last: they may have been killed."""
        running, done = {found.get("number") for found in self._recorded("RUNNING")}, self.results()
        return sorted((n for n in range(self.trials) if n not in done), key=running.__contains__)

    def begin(self, number: int, seed: int) -> Any:
        from optuna.samplers import RandomSampler

        # A sampler for each trial: one seeded once would start over when a sweep is resumed.
        self.optuna.sampler = RandomSampler(seed)
        trial = self.optuna.ask()
        trial.set_user_attr("number", number)
        return trial

    def as_begun(self, trial: Any, drawn: SweepTrial) -> SweepTrial:
        """The settings and seed of the first attempt at this trial, whose jobs may be paid for."""
        attempts = (found for state in ("FAIL", "RUNNING") for found in self._recorded(state))
        for found in attempts:
            if found.get("number") == drawn.number and "begun" in found:
                with reading(f"the study {self.optuna.study_name!r}", _DAMAGE_REMEDY):
                    return parse(SweepTrial, found["begun"])
        trial.set_user_attr("begun", drawn.model_dump())
        return drawn

    def complete(self, trial: Any, result: SweepResult) -> None:
        trial.set_user_attr("result", result.model_dump())
        self.optuna.tell(trial, [result.metrics[name] for name in ("accuracy", "volume_root")])

    def fail(self, trial: Any) -> None:
        from optuna.trial import TrialState

        self.optuna.tell(trial, state=TrialState.FAIL)

    def _recorded(self, state: str) -> list[dict[str, Any]]:
        from optuna.trial import TrialState

        found = self.optuna.get_trials(deepcopy=False, states=[TrialState[state]])
        return [trial.user_attrs for trial in found]


def storage_file(storage: Any) -> Path | None:
    """The SQLite file, if the storage is given as a path."""
    if isinstance(storage, os.PathLike) or (isinstance(storage, str) and "://" not in storage):
        return check_writable(storage).resolve()
    return None


@contextmanager
def open_study(storage: Any, name: str, caller: SweepCaller, trials: int) -> Iterator[Study]:
    """The caller's study, locked if it has trials to do."""
    from sqlalchemy.engine import URL

    if not isinstance(name, str):
        # Optuna would make up a new name in each call, and so never resume.
        raise TypeError(f"study_name must be a string, got {name!r}")
    if (file := storage_file(storage)) is not None:
        storage = URL.create("sqlite", database=str(file)).render_as_string()
    elif (file := _sqlite_file(storage)) is None:
        yield _checked_study(storage, name, caller, trials)
        return
    with _explaining(file), ExitStack() as held:
        # Optuna fails if two processes create its tables at once, whatever their studies.
        with _opening(file):
            study = _checked_study(storage, name, caller, trials)
        if study.missing() and not _hold(held, file, f".{digest([name])[:12]}.lock"):
            raise RuntimeError(
                f"another sweep is writing the study {name!r} in {file}; wait for it or stop it, "
                "or give this one another storage or study_name"
            )
        yield study


def _sqlite_file(storage: Any) -> Path | None:
    """The file behind a URL or an ``RDBStorage``, if there is one."""
    from sqlalchemy.engine import make_url

    if not isinstance(given := getattr(storage, "url", storage), str):
        return None
    url = make_url(given)
    if url.get_backend_name() != "sqlite" or "uri" in url.query:
        return None
    database = url.database or ":memory:"
    return None if database == ":memory:" else check_writable(Path(database).resolve())


def _hold(stack: ExitStack, file: Path, suffix: str) -> bool:
    with writing(f"a lock beside the storage {file}", _REMEDY):
        return stack.enter_context(lock_file(Path(f"{file}{suffix}")))


@contextmanager
def _opening(file: Path) -> Iterator[None]:
    deadline = time.monotonic() + _SECONDS_TO_OPEN
    with ExitStack() as held:
        while not _hold(held, file, ".lock"):
            if time.monotonic() > deadline:
                raise RuntimeError(
                    f"another sweep has been opening {file} for {_SECONDS_TO_OPEN} s; stop it, or "
                    "give this one another storage"
                )
            time.sleep(0.05)
        yield


@contextmanager
def _explaining(file: Path) -> Iterator[None]:
    """SQLAlchemy's errors name neither the file nor a remedy, and Optuna's hide the cause."""
    from optuna.exceptions import StorageInternalError
    from sqlalchemy.exc import DatabaseError

    try:
        yield
    except (DatabaseError, StorageInternalError) as error:
        cause = getattr(error, "orig", None) or getattr(error.__cause__, "orig", error)
        raise OSError(
            f"the storage {file} cannot be used: {cause}; check that the path is that of a sweep, "
            f"or if its disk is full, {_REMEDY}"
        ) from error


def _checked_study(storage: Any, name: str, caller: SweepCaller, trials: int) -> Study:
    """Record what defines the sweep, or check it against the record."""
    import optuna

    verbosity = optuna.logging.get_verbosity()
    optuna.logging.set_verbosity(max(verbosity, optuna.logging.WARNING))
    try:
        study = optuna.create_study(
            storage=storage, study_name=name, directions=["maximize"] * 2, load_if_exists=True
        )
    finally:
        optuna.logging.set_verbosity(verbosity)
    recorded = study.user_attrs.get("sweep")
    if recorded is not None:
        try:
            header = _recorded_header(recorded, name, caller)
        except Unidentifiable:
            beside = f"{name}.restarted"
            if beside not in optuna.get_all_study_names(storage):
                warn_of_restart(f"the study {name!r}", repr(beside))
            return _checked_study(storage, beside, caller, trials)
    elif study.trials:
        raise ValueError(
            f"the study {name!r} has trials of something else than a sweep; give this one another "
            "storage or study_name"
        )
    else:
        identity = caller.identify(caller.seed.value).recorded()
        header = SweepHeader(identity=identity, folder_key=digest([name, identity])[:12])
    if (newest := {"version": VERSIONS["sweep"], **header.model_dump()}) != recorded:
        study.set_user_attr("sweep", newest)
    return Study(study, header, trials)


def _recorded_header(recorded: Any, name: str, caller: SweepCaller) -> SweepHeader:
    file = f"the study {name!r}"
    version = checked_version(recorded.get("version"), file, "sweep")
    with reading(file, _DAMAGE_REMEDY):
        seed = caller.seed.resuming(migrations.sweep_identity(recorded, version))
        identity = caller.identify(seed.value)
        content = migrations.upgrade_sweep(
            recorded, version, identity, caller.given, name, caller.simulated
        )
        header = parse(SweepHeader, {key: content[key] for key in content.keys() - {"version"}})
        identity.require(header.identity, file)
    return header
