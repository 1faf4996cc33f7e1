"""The loop that takes draws for each input until the procedure stops it.

`EvidenceCollector` calls `gather`. Every chunk's draws count exactly once, whether they come from
the engine or from a journal.
"""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from itertools import tee
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .._arrays import Floats, Ints
from .._engines.runner import ChunkResult, Runner
from .._forecast import Forecast
from .._progress import DrawCounter, progress_bar
from .._run.context import BudgetSpent, Run
from .draws import Chunk, Draws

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
