"""The loop that takes draws for each input until the procedure stops it.

`EvidenceCollector` calls `gather`. Every chunk's draws count exactly once, whether they come from
the engine or from a journal.

Takes one call's draws under its journal and budget.

Certificates, predictions, bare bounds and the estimator each build an `EvidenceCollector`. It says
what a journal must agree with, and whatever can be refused is refused before a draw is paid for.
"""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from itertools import tee
from typing import Any, cast

import numpy as np
from numpy.typing import NDArray

from .._engines.runner import ChunkResult, Runner
from .._execution.execute import BudgetSpent, Run
from .._execution.progress import DrawCounter, Forecast, progress_bar
from .._execution.streams import Purpose
from .._model.pubs import InputTable
from .._notes import warn
from .._numbers import Floats, Ints
from .._results.receipt import receipt
from .._storage.files import FilePath
from .._storage.journal import Journal
from ..stats._procedure import AnyProcedure
from .draws import Chunk, Draws, check_noise

_ADVICE = "lower num_samples=, or keep what is done with journal="


@dataclass(frozen=True, eq=False)
class Evidence:
    """What a call's draws showed."""

    decision: Any
    """What the statistic made of them: a `Decision` for votes, and `Bands` for values."""
    uniforms: Floats
    job_ids: list[str]
    budget_spent: BudgetSpent | None


def new_forecast(runner: Runner, draws: Draws) -> Forecast:
    """The forecast for `gather`. It refuses a circuit that the engine cannot simulate."""
    return Forecast(draws.pace(runner), _ADVICE)


def announce(forecast: Forecast, draws: Draws, capacity: tuple[int, int], run: Run) -> None:
    """Warn in the caller's thread if the first look shows that the call will be long."""
    try:
        _expect(forecast, draws, capacity, run, 0, np.arange(len(draws.table)))
    except Warning:  # The user has made it an error.
        run.close(finished=False)
        raise


def _expect(
    forecast: Forecast, draws: Draws, capacity: tuple[int, int], run: Run, look: int, active: Ints
) -> None:
    start, stop = (0, *draws.procedure.looks)[look : look + 2]
    missing = active.size * (stop - start)
    if run.journal is not None and run.journal.records("done"):
        wanted = draws.chunks(look, active, capacity)
        missing -= sum(int(c.repeats.sum()) for c in wanted if run.journal.records("done", c.name))
    forecast.expect(missing, missing + active.size * (draws.procedure.num_samples - stop))


def gather(
    runner: Runner,
    draws: Draws,
    capacity: tuple[int, int],
    run: Run,
    progress: bool | None,
    forecast: Forecast | None = None,
) -> Evidence:
    """Draw for each input until the procedure stops it.

    The procedure's guarantee holds because each input's votes are independent and identically
    distributed, and because it sees them only at its own looks, complete and in the order in
    which they were drawn. Nothing about a vote decides whether it is counted.
    """
    procedure, num_inputs = draws.procedure, len(draws.table)
    uniforms = draws.uniforms()
    evidence = draws.statistic.start(num_inputs, uniforms)
    job_ids: dict[str, None] = {}
    total = num_inputs * procedure.num_samples
    forecast = forecast or Forecast(None, _ADVICE)
    with (
        progress_bar(progress, draws.purpose.name.capitalize(), total, " draws") as bar,
        runner.open(draws, run, (counter := DrawCounter(bar, forecast)).scored) as run_round,
    ):
        for look, (start, stop) in enumerate(zip((0, *procedure.looks), procedure.looks)):  # noqa: B905
            active = evidence.active
            if not active.size:
                break
            if look:
                _expect(forecast, draws, capacity, run, look, active)
            bar.total = bar.n + active.size * (procedure.num_samples - start)
            drawn = np.zeros(num_inputs, dtype=np.int64)
            try:
                wanted, entry = draws.chunks(look, active, capacity), draws.statistic.entry
                for chunk, done in _recorded_or_run(wanted, entry, run_round, run, counter):
                    inputs, repeats = chunk.inputs, chunk.repeats
                    evidence.add(inputs, repeats, done.result)
                    drawn[inputs] += repeats
                    job_ids.update(dict.fromkeys(done.job_ids))
            except BudgetSpent as spent:
                # The budget is charged without regard to votes, so whole looks remain valid.
                decision = evidence.decision(complete=np.flatnonzero(drawn == stop - start))
                return Evidence(decision, uniforms, [*job_ids], spent)
            if (drawn[active] != stop - start).any():
                raise RuntimeError("the engine ended before it had scored every draw")
            evidence.end_look()
    return Evidence(evidence.decision(), uniforms, [*job_ids], None)


def _recorded_or_run(
    wanted: Iterator[Chunk],
    entry: str,
    run_round: Callable[[Iterable[Chunk]], Iterator[ChunkResult[NDArray[Any]]]],
    run: Run,
    counter: DrawCounter,
) -> Iterator[tuple[Chunk, ChunkResult[NDArray[Any]]]]:
    """Each chunk's summary exactly once: from the journal, or from the engine and into it."""
    journal = run.journal
    if journal is not None:
        missing = []
        for chunk in wanted:
            if records := journal.records("done", chunk.name):
                counter.recorded(int(chunk.repeats.sum()))
                yield chunk, ChunkResult(np.array(records[0][entry]), tuple(records[0]["job_ids"]))
            else:
                missing.append(chunk)
        wanted = iter(missing)
    to_run, sent = tee(wanted)
    for done, chunk in zip(run_round(to_run), sent, strict=False):
        if journal is not None:
            journal.append(
                "done", chunk.name, **{entry: done.result.tolist()}, job_ids=done.job_ids
            )
        counter.finished(int(chunk.repeats.sum()))
        yield chunk, done
        run.check_cancelled()


class EvidenceCollector:
    """Collects the evidence on a table of inputs, for a certificate, a prediction or a value.

    The constructor refuses all that can be refused and opens the journal, before any work. If
    the collector is one `part` of a run, the run's owner opens it and has each part `announce`.
    """

    def __init__(
        self,
        runner: Runner,
        table: InputTable,
        procedure: AnyProcedure,
        purpose: Purpose,
        run: Run,
        journal: FilePath | None = None,
        *,
        part: str = "",
        draws: type[Draws] = Draws,
    ) -> None:
        self._runner, self._run = runner, run
        # A certificate can abstain, but a prediction without a draw would be made up.
        self._needs_every_input = purpose not in (Purpose.CERTIFICATION, Purpose.BARE)
        self._capacity = runner.capacity(table.states)
        check_noise(runner, table)
        self.draws = draws.on(runner, table, procedure, run.seed.value, purpose)
        self._check_budget_suffices()
        self._forecast = new_forecast(runner, self.draws)
        self.receipt: dict[str, Any] = {}
        if part:
            self.draws = replace(self.draws, part=part)
            return
        run.still_to_send = self._still_to_send
        # Paid results are kept even when the user did not think of a journal.
        if journal is not None or runner.remote:
            run.open_journal(journal, self.identity, durable=runner.engine.info.queued)
            self._keep_classifier()
        self.announce()

    def _keep_classifier(self) -> None:
        """Until a journal has circuits or votes, the run takes those of the present classifier."""
        journal = cast(Journal, self._run.journal)
        with self._run.closed_on_error():
            if not (journal.records("compiled") or journal.records("done")):
                self._run.keep_classifier(journal.path)

    def announce(self) -> None:
        announce(self._forecast, self.draws, self._capacity, self._run)

    def _still_to_send(self) -> tuple[float, float]:
        """Every input takes the first look, and any may take them all."""
        seconds = partial(self.draws.seconds, self._runner)
        looks = [
            seconds(look, len(self.draws.table), self._capacity)
            for look in range(len(self.draws.procedure.looks))
        ]
        sent = self._run.usage.estimated
        return looks[0] - sent, sum(looks) - sent

    def _check_budget_suffices(self) -> None:
        """Refuse a budget that would be spent before there is anything to return."""
        if (budget := self._run.budget) is None:
            return
        everyone, stop = np.arange(len(self.draws.table)), self.draws.procedure.looks[0]
        drawn, needed = np.zeros_like(everyone), 0.0
        for chunk in self.draws.chunks(0, everyone, self._capacity):
            cost = self._runner.engine.cost(self.draws.outline(chunk))
            needed += cost.seconds if cost else 0.0
            if needed > budget:
                raise RuntimeError(
                    f"the budget of {budget:g} QPU seconds cannot pay for a first result, "
                    f"which takes at least {needed:.1f} s, so nothing was submitted; see "
                    "clf.plan(), then raise the budget or ask for fewer draws or shots"
                )
            drawn[chunk.inputs] += chunk.repeats
            if (drawn.min() if self._needs_every_input else drawn.max()) == stop:
                return

    def identity(self, recorded: dict[str, Any]) -> dict[str, Any]:
        """All that defines the call, having taken over what a journal has `recorded` of it."""
        runner, run, draws = self._runner, self._run, self.draws
        if run.journal is not None and run.journal.version == 1:
            draws = draws.with_positional_streams()
        # The looks and the chunks' size are read back, not compared: a release may retune them.
        layout = recorded.get("layout") or {
            "procedure": draws.procedure.to_dict(),
            "capacity": self._capacity,
            "copies": draws.copies,
        }
        self._capacity = (layout["capacity"][0], layout["capacity"][1])
        procedure = draws.procedure.from_dict(layout["procedure"])
        copies = layout.get("copies", 1)
        self.draws = replace(draws, procedure=procedure, seed=run.seed.value, copies=copies)
        where = runner.identity()
        return {
            "purpose": draws.purpose.name.lower(),
            "circuit": where["circuit"],
            **draws.table.identity(),
            **{name: getattr(draws.procedure, name) for name in draws.statistic.asked},
            "engine": where["engine"],
            "engine settings": where["engine settings"] or {},
            "shots": runner.shots,
            "draws_per_job": runner.draws_per_job,
            "seed": run.seed.value,
            "layout": layout,
        }

    def collect(self, progress: bool | None, *, last: bool = True) -> Evidence:
        """Gather the evidence; if the budget runs out, warn and give what is complete."""
        run = self._run
        run.part = self.draws.part
        resume = run.journal and f"repeat the call with journal={str(run.journal.path)!r}"
        try:
            footprint = self._runner.engine.footprint(run)
            evidence = gather(
                self._runner, self.draws, self._capacity, run, progress, self._forecast
            )
            if last and not self._runner.remote:
                run.usage.end_local_jobs(footprint.calibration if footprint else None)
            self.receipt = receipt(run.usage, footprint)
            if (spent := evidence.budget_spent) is not None:
                advice = f"{resume} and {spent.remedy}" if resume else "raise the budget"
                drawn = evidence.decision.num_samples
                if not (drawn.all() if self._needs_every_input else drawn.any()):
                    raise RuntimeError(f"{spent}; see plan(), then ask for less or {advice}")
                warn(f"{spent}; to decide the other inputs, {advice}")
        except BaseException as error:
            if run.close(finished=False):
                error.add_note(f"Finished work is kept. To go on, {resume}")
            raise
        if last:
            run.close(finished=spent is None)
        return evidence
