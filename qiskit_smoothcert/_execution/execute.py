"""Takes every call to its engine, with the checks, budget, journal, progress and receipt of all.

`Execution` refuses what can be refused, and opens the journal, on the caller's thread and before
any work. `plan` makes the same checks, and gives the price instead.
"""

import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, closing, contextmanager
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any, Generic, NamedTuple, TypeVar, cast

import numpy as np

from .._engines.base import Copies, Footprint, LocalEngine, PaidCall, RemoteEngine
from .._engines.goal import Goal
from .._engines.select import Runner, build_runner
from .._engines.usage import PricedJob, Usage
from .._notes import warn
from .._numbers import real_number
from .._storage.files import FilePath, Refusal, has_content, private_temporary_file
from .._storage.journal import Journal
from .._storage.migrations import Unidentifiable
from .._storage.schemas import CompiledLine, DoneLine, Line, Receipt
from . import dispatch
from .budget import Budget, Plan, price, with_headline
from .progress import Forecast, Progress
from .streams import Seed
from .task import ResumableTask, RunRound, Session, Task

Result = TypeVar("Result")


@dataclass(frozen=True, eq=False)
class Controls:
    """How the user steers one call."""

    seed: Seed
    budget: float | None = None
    path: FilePath | None = None
    """The journal or checkpoint."""
    progress: bool | None = False
    save_classifier: Callable[[Path, Runner], None] | None = None
    """Saves the caller's classifier as it is on a runner."""
    cancelled: threading.Event = field(default_factory=threading.Event)
    earlier_jobs: list[PricedJob] | None = None
    """Given by a call that runs several executions on one budget, and keeps their journals itself.
    Each execution adds its jobs."""

    def __post_init__(self) -> None:
        if self.progress is not None and not isinstance(self.progress, bool | np.bool_):
            raise TypeError(f"progress must be True, False or None, got {self.progress!r}")

    def recorded(self, name: str, part: int = 0) -> Any:
        """An entry of a part's identity in the journal that the call resumes, if any."""
        if self.path is None or not has_content(Path(self.path).expanduser()):
            return None
        with closing(Journal(self.path)) as journal:
            identities = journal.earlier_identities()
        return identities[part].get(name) if part < len(identities) else None

    def for_goal(self, goal: Goal) -> "Controls":
        """Noiseless votes are within any budget, and the classifier to keep is the user's own."""
        if not goal.has_device_faults:
            return self
        if self.budget is not None:
            real_number("budget", self.budget)
        save = self.save_classifier
        keep = save and (lambda path, _: save(path, goal.runner))
        return replace(self, budget=None, save_classifier=keep)


class Outcome(NamedTuple, Generic[Result]):
    result: Result
    receipt: Receipt
    """The cost and the times of the whole call, with this task's jobs and layouts."""
    calibrated: list[tuple[Any, str]]
    """Each chunk that the task has used with its job's calibration, where that is known."""


def execute(task: Task[Result], controls: Controls) -> Outcome[Result]:
    """Run a call that has one task, here and now."""
    return Execution([task], controls).perform()[0]


def plan(tasks: Sequence[Task[Any]], largest_radius: float | None = None) -> Plan:
    """What the tasks would cost at most. Nothing is submitted."""
    _check_angles(tasks)
    _check_states(tasks)
    return price(tasks, largest_radius)


def plan_for(goal: Goal, task: Task[Any], largest_radius: float | None = None) -> Plan:
    """The same for a task with a goal, whose votes are free if they are noiseless."""
    if not goal.has_device_faults:
        return plan([task], largest_radius)
    _check_angles([task])
    note = f"The votes are simulated, for a fault rate of {goal.fault_rate:.3g}."
    return with_headline(Plan(0, 0, 0.0, largest_radius), note)


class Execution(Generic[Result]):
    """A call that is ready to run. Its tasks run in turn, and share one journal and budget."""

    def __init__(
        self, tasks: Sequence[Task[Result]], controls: Controls, circuits: Sequence[Line] = ()
    ) -> None:
        """A paid run's journal also keeps the `circuits`, which resuming needs before any task."""
        self._tasks, self._controls, self._seed = tasks, controls, controls.seed
        self._resumable = [task for task in tasks if isinstance(task, ResumableTask)]
        self._journal: Journal | None = None
        self._path = None if controls.path is None else Path(controls.path).expanduser()
        self._is_temporary = False

        _check_angles(tasks)
        self._forecasts = [_forecast(task) for task in tasks]
        self._budget = Budget(controls.budget, tasks, controls.earlier_jobs or ())
        is_resumed = self._path is not None and has_content(self._path)
        if not is_resumed:  # Before any file is made.
            _check_states(tasks)
            self._budget.check_first_result()
            self._budget.check_price()
        is_remote = any(task.runner.remote for task in tasks)
        with self._closing_on_error(note=False):
            # Paid work is kept even if nobody asked for that.
            if self._path is None and any(task.runner.billed for task in self._resumable):
                self._path = private_temporary_file(f".{self._resumable[0].keyword}")
                self._is_temporary = True
            if self._path is not None and tasks:
                self._open_files(self._path, is_remote)
            if is_resumed:  # Only what the journal lacks has a price.
                self._budget.check_first_result()
            if is_remote:
                for line in circuits:
                    self._keep(line)
            for task, forecast in zip(tasks, self._forecasts, strict=True):
                forecast.expect(*task.outlook())

    def perform(self) -> list[Outcome[Result]]:
        """Run the tasks, on any thread. If the budget runs out, warn and give what is complete."""
        results, sessions = [], []
        with self._closing_on_error(note=True):
            for part, task in enumerate(self._tasks):
                with self._session(part) as session:
                    results.append(task.perform(session))
                sessions.append(session)
                if session.shortfall is not None:
                    self._report_shortfall(cast(ResumableTask[Any], task), session)
            footprints = [task.runner.engine.footprint() for task in self._tasks]
            if footprints and not any(task.runner.remote for task in self._tasks):
                self._budget.usage.end_local_jobs(footprints[0] and footprints[0].calibration)
            receipts = list(map(self._receipt, sessions, footprints))
        if self._controls.earlier_jobs is not None:
            self._controls.earlier_jobs[:] = self._budget.usage.jobs()
        self._close(finished=all(receipt.complete for receipt in receipts))
        return list(map(Outcome, results, receipts, map(self._calibrated, sessions)))

    def _open_files(self, path: Path, is_remote: bool) -> None:
        tasks, save = self._resumable, self._controls.save_classifier
        journal_path = tasks[0].journal_beside(path) if is_remote else path
        is_new = not has_content(path) and not has_content(journal_path)
        may_save = save is not None and (is_remote or tasks[0].runner.may_be_built_otherwise)
        if is_new and may_save and has_content(_classifier_beside(path)):
            raise FileExistsError(
                f"{_classifier_beside(path)} belongs to another run, and this one would keep its "
                f"classifier there; move that file, or give another {tasks[0].keyword}="
            )
        if self._is_temporary:
            for file in (journal_path, _classifier_beside(path)):
                file.touch(0o600)
        if is_remote or tasks[0].keyword == "journal":
            try:
                with explaining_refusal(path):
                    self._open_journal(journal_path)
            except Unidentifiable:
                cast(Journal, self._journal).close()
                self._path = restart_beside(path, "journal")
                self._open_files(self._path, is_remote)
                return
        journal = self._journal
        usage = None if journal is None else Usage(journal, self._controls.earlier_jobs or ())
        self._budget.resume(usage, tasks[0].spent_before)
        if journal is not None:  # Until it has circuits or votes, the run takes the present ones.
            is_new = not journal.lines(CompiledLine) and not journal.lines(DoneLine)
        if is_new and save is not None and tasks[0].runner.may_be_built_otherwise:
            save(_classifier_beside(path), tasks[0].runner)
        for task in tasks:
            task.keep_at(path)

    def _open_journal(self, path: Path) -> None:
        tasks = self._resumable
        self._journal = journal = Journal(path, durable=tasks[0].runner.engine.info.queued)
        if earlier := journal.earlier_identities():
            self._seed = self._seed.resuming(earlier[0])
            for task in tasks:
                task.rebind(task.runner, self._seed.value)
            journal.resume([task.caller() for task in tasks])
        else:
            journal.begin([task.journal_part() for task in tasks])
        for part, task in enumerate(tasks):
            if isinstance(engine := task.runner.engine, RemoteEngine):
                self._go_on_as_begun(task, engine.resumed(journal, part))
            task.attach(journal, part)

    def _go_on_as_begun(self, task: ResumableTask[Any], resumed: RemoteEngine) -> None:
        """A run keeps its circuits, and so is refused to a classifier that lies on other qubits."""
        own, save = task.runner.engine, self._controls.save_classifier
        if resumed is own:
            return
        runner, layouts = task.runner.moved_to(resumed), resumed.info.layouts
        if layouts != own.info.layouts and task.is_about_its_qubits and save is not None:
            save(_classifier_beside(cast(Path, self._path)), runner)
            raise Refusal(
                f"the journal {self._path} belongs to a run on the qubits {_listed(layouts)}, but "
                f"this classifier lies on {_listed(own.info.layouts)}; start anew with another "
                "journal, or go on where it began"
            )
        task.rebind(runner, self._seed.value)

    def _keep(self, line: Line) -> None:
        journal = cast(Journal, self._journal)
        if journal.first(type(line), line.name) is None:
            journal.append(line)

    @contextmanager
    def _session(self, part: int) -> Iterator[Session]:
        task, wanted = self._tasks[part], self._controls.progress
        _, draws = task.outlook()
        progress = Progress(self._forecasts[part], wanted, task.title, draws, task.steps)
        with progress.bar, self._dispatch(part, progress) as run_round:
            yield Session(run_round, progress, self._journal, self._budget.spent)

    def _dispatch(self, part: int, progress: Progress) -> AbstractContextManager[RunRound]:
        task, budget, cancelled = self._tasks[part], self._budget, self._controls.cancelled
        engine, pool = task.runner.engine, task.runner.options.pool
        if isinstance(engine, LocalEngine):
            charge = partial(budget.charge, engine)
            return dispatch.locally(engine, task.work, pool, charge, progress, cancelled)
        journal = cast(Journal, self._journal)
        call = PaidCall(journal, part, budget.usage, budget.check, budget.seconds_ahead, cancelled)
        return dispatch.remotely(cast(RemoteEngine, engine), task.work, call, progress)

    def _report_shortfall(self, task: ResumableTask[Any], session: Session) -> None:
        spent = session.shortfall
        assert spent is not None
        advice = f"call again with {spent.remedy}"
        if self._path is not None:
            advice = f"{self._resuming_call()} and {spent.remedy}"
        if (consequence := task.consequence_of_shortfall()) is None:
            raise RuntimeError(f"{spent}; see plan(), then ask for less or {advice}")
        warn(f"{spent}{consequence}, {advice}")

    def _resuming_call(self) -> str:
        if self._controls.earlier_jobs is not None:
            return "repeat the call in this process, with the same estimator"
        return f"repeat the call with {self._resumable[0].keyword}={str(self._path)!r}"

    def _receipt(self, session: Session, footprint: Footprint | None) -> Receipt:
        job_ids, complete = list(session.job_ids), session.shortfall is None
        return _receipt(self._seed.value, self._budget.usage, job_ids, footprint, complete=complete)

    def _calibrated(self, session: Session) -> list[tuple[Any, str]]:
        reports = sorted(self._budget.usage.reports.items())  # The last attempt is the one counted.
        times = {attempt.chunk: report.calibration for attempt, report in reports}
        return [(chunk, time) for chunk in session.chunks if (time := times.get(chunk.name))]

    @contextmanager
    def _closing_on_error(self, *, note: bool) -> Iterator[None]:
        try:
            yield
        except BaseException as error:
            if self._close(finished=False) and note:
                error.add_note(f"Finished work is kept. To go on, {self._resuming_call()}")
            raise

    def _close(self, *, finished: bool) -> bool:
        """Release the journal, and tell whether files remain for the user to resume from."""
        if self._journal is not None:
            self._journal.close()
        if self._path is None or not self._resumable:
            return False
        if not self._is_temporary or (self._budget.usage.estimates and not finished):
            return has_content(self._path)
        journal = self._resumable[0].journal_beside(self._path)
        for file in (self._path, journal, _classifier_beside(self._path)):
            file.unlink(missing_ok=True)
        return False


def free_receipt(seed: int) -> Receipt:
    """That of an answer which an exact simulator has put together from many calls."""
    return _receipt(seed, Usage(), [], None, complete=True)


def _receipt(
    seed: int, usage: Usage, job_ids: list[str], footprint: Footprint | None, *, complete: bool
) -> Receipt:
    reports = [report for _, report in usage.jobs()]
    # A job that failed is paid for, but the results are about those that cast votes.
    voted = [report for report in reports if report.completed or not report.final]
    return Receipt(
        seed=seed,
        job_ids=job_ids,
        complete=complete,
        qpu_seconds=usage.estimated if reports else None,
        reported_qpu_seconds=_of_all(sum, [report.seconds for report in reports]),
        started=_of_all(min, [report.started for report in voted]),
        finished=_of_all(max, [report.finished for report in voted]),
        calibrations=sorted({report.calibration for report in voted if report.calibration}),
        layouts=[] if footprint is None else footprint.layouts,
        depth=None if footprint is None else footprint.depth,
    )


def _check_angles(tasks: Sequence[Task[Any]]) -> None:
    """Refuse noise or errors that the engine cannot inject, and would otherwise ignore."""
    for task in tasks:
        for values, sigma in task.angles():
            task.runner.engine.check_noise(values, sigma)


def _check_states(tasks: Sequence[Task[Any]]) -> None:
    for task in tasks:
        if task.states is not None:
            task.runner.engine.check_states(task.states)


def _forecast(task: Task[Any]) -> Forecast:
    """This also refuses a circuit that is too large to simulate."""
    pace = task.runner.pace(task.states, noisy=task.noisy)
    if pace is not None and pace.seconds:
        pace = pace._replace(seconds=pace.seconds * task.cost_of_a_draw)
    return Forecast(pace, task.advice)


def _of_all(combine: Callable[[list[Any]], Any], values: list[Any]) -> Any:
    return combine(values) if values and None not in values else None


def _listed(layouts: Sequence[Sequence[int]]) -> str:
    return f"{', '.join(str(list(layout)) for layout in layouts):.100}"


def _classifier_beside(path: FilePath) -> Path:
    return Path(f"{path}.classifier.json")


@contextmanager
def explaining_refusal(path: FilePath) -> Iterator[None]:
    """If `path` is refused as another run's, say how to get that run's classifier back."""
    try:
        yield
    except Refusal as refusal:
        if has_content(kept := _classifier_beside(path)):
            refusal.args = (
                f"{refusal}. Building a classifier again can give it other gates or qubits; to "
                "resume with the run's own, repeat the call on "
                f"SmoothedClassifier.load({str(kept)!r}, sampler=...)",
            )
        raise


def where_begun(runner: Runner, controls: Controls, start: Callable[[Runner], Result]) -> Result:
    """Start a call, on the qubits that its circuit was compiled for if its file was begun there.

    A run whose qubits were chosen keeps its classifier beside its file. Without one, nothing else
    leads back to those qubits.
    """
    copies, path, save = runner.options.copies, controls.path, controls.save_classifier
    if copies.asked != 1 or not copies.layouts or save is None or not isinstance(path, str | Path):
        return start(runner)
    path = Path(path).expanduser()
    if not has_content(path) or has_content(_classifier_beside(path)):
        return start(runner)
    unmoved = build_runner(runner.model, replace(runner.options, copies=Copies()))
    there, here = unmoved.engine.info.layouts, runner.engine.info.layouts
    if there == here:
        return start(runner)
    try:
        result = start(unmoved)
    except Refusal:
        return start(runner)
    save(kept := _classifier_beside(f"{path}.resumed"), unmoved)
    warn(
        f"the run in {path} began on the qubits {_listed(there)} and went on there, while this "
        f"classifier lies on {_listed(here)}; the results are about the classifier in {kept}"
    )
    return result


def restart_beside(path: Path, kind: str) -> Path:
    """Where a run is kept whose own file is `Unidentifiable`."""
    beside = Path(f"{path}.restarted")
    if not beside.exists():
        warn_of_restart(f"the {kind} {path}", str(beside))
    return beside


def warn_of_restart(old: str, new: str) -> None:
    warn(
        f"{old} does not record enough to tell its experiment from this one, so it is left as it "
        f"is, and the call starts again in {new}"
    )
