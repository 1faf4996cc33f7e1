"""Takes draws for each input of a table until a statistic has seen enough.

Certificates, predictions, values, bare bounds and plain scores are all a `Sampling`. Its `Draws`
give each draw its angles and summarize its scores, on any thread or worker.
"""

import struct
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from .._circuits.fingerprint import digest
from .._engines.base import Batch, Scores
from .._engines.select import Runner
from .._engines.usage import BudgetSpent
from .._execution.chunks import Chunk, Ledger, Summary, cut_by_input, cut_interleaved
from .._execution.execute import Controls, execute
from .._execution.streams import Purpose, fresh_seed, sampler_seed, stream
from .._execution.task import ResumableTask, Round, Session
from .._model.noise import FillNormal, Noise
from .._model.pubs import InputTable
from .._model.votes import sample_shots
from .._notes import Note
from .._numbers import Floats, Ints
from .._storage.identity import Identity, has_user_function, of_table, witness
from .._storage.journal import Journal
from .._storage.migrations import Caller
from .._storage.schemas import JournalPart, Span, StreamsLine
from .statistic import ClassScores, Statistic, slices

# The first key of each kind of stream.
_NOISE, _VOTES, _SAMPLER, _UNIFORMS, _SHARED, _FAULTS = range(6)


@dataclass(frozen=True, eq=False)
class Draws:
    """An input's draw i depends on the seed, the input's key and i alone."""

    table: InputTable
    statistic: Statistic
    seed: int
    purpose: Purpose
    keys: Ints
    """What names each input's random streams."""
    simulated_shots: int | None
    """The shots to sample from an exact engine's probabilities."""
    fill_normal: FillNormal
    apart: bool
    """Whether an input's draws never share a row of copies, even if places stay empty."""
    witnessed: bool = False
    """Whether a journal needs to know what the user's functions were given."""

    def batch(self, chunk: Chunk) -> Batch:
        outline, smoothed = self._with_faults(self.outline(chunk), chunk), self.table.smoothed
        if not smoothed.size:
            return outline
        offsets = np.empty((outline.repeats.sum(), len(smoothed)))
        for (index, start, _), rows in zip(chunk.spans, slices(outline.repeats), strict=True):
            streams = partial(stream, self.seed, self.purpose, _NOISE, *self.keys[index].tolist())
            noise = Noise(self.table.sigma[index, smoothed])
            out, own = offsets[rows], self.statistic.own_draws
            if own is not None:
                out, rest = np.split(out, [max(0, own - start)])
                shared = partial(stream, self.seed, self.purpose, _SHARED)
                noise.fill(rest, max(0, start - own), shared, self.fill_normal)
            noise.fill(out, start, streams, self.fill_normal)
        return replace(outline, varying=self.table.model.site_columns[smoothed], offsets=offsets)

    def _with_faults(self, batch: Batch, chunk: Chunk) -> Batch:
        """Tell the engine what pessimistic votes need of it."""
        if (faults := self.statistic.faults) is None:
            return batch
        if faults.shots is None:
            return replace(batch, close_leads=faults.close_leads)
        if not faults.bases:
            return batch
        ruined = [faults.ruin(self._stream(_FAULTS, i, a), b - a) for i, a, b in chunk.spans]
        return replace(batch, ruined=np.concatenate(ruined))

    def _stream(self, kind: int, index: int, start: int) -> np.random.Generator:
        return stream(self.seed, self.purpose, kind, *self.keys[index].tolist(), start)

    def outline(self, chunk: Chunk) -> Batch:
        inputs, repeats = chunk.inputs, chunk.repeats
        # The shots' seed follows from which draws of which inputs the chunk holds.
        content = self.keys[inputs].astype("<i8"), [span[1:] for span in chunk.spans]
        key = struct.unpack_from("<4I", bytes.fromhex(digest(content)))
        return Batch(
            values=self.table.values_of(inputs),
            states=self.table.states_of(inputs),
            repeats=repeats,
            varying=np.empty(0, dtype=np.int64),
            offsets=np.empty((repeats.sum(), 0)),
            seed=sampler_seed(self.seed, self.purpose, _SAMPLER, *key) if self.keys.size else 0,
            name=chunk.name,
            bare=isinstance(self.statistic, ClassScores),
            apart=self.apart,
            lists_outcomes=self.witnessed and self.table.model.has_wide_interpret,
            approximate=self.purpose == Purpose.PILOT,
        )

    def reduce(self, chunk: Chunk, answer: Scores) -> Summary:
        """The statistic's summary of each span; a draw counts once, however many shots it had."""
        model, repeats, scores = self.table.model, chunk.repeats, answer.values
        if scores.shape != (repeats.sum(), model.readout.num_classes):
            raise RuntimeError(f"the engine gave scores of shape {scores.shape} for {chunk.name}")
        if self.statistic.takes_one_row:
            seen, values = [scores], self.statistic.summarize_rows(scores)
        else:
            seen, summaries = [], []
            for (index, start, _), rows in zip(chunk.spans, slices(repeats), strict=True):
                rng = self._stream(_VOTES, index, start)
                own = scores[rows]
                if self.simulated_shots is not None:
                    own = sample_shots(own, self.simulated_shots, rng)
                rounding = 0.0 if answer.rounding is None else float(answer.rounding[rows].max())
                if self.statistic.faults is not None:
                    rng = self._stream(_FAULTS, index, start)  # As in the batch, before any bits.
                seen.append(own)
                summaries.append(self.statistic.summarize(own, [len(own)], rng, rounding))
            values = np.concatenate(summaries)
        if not self.witnessed:
            return Summary(values)
        return Summary(values, witness(model, np.concatenate(seen), answer.outcomes))

    def uniforms(self) -> Floats:
        """Each input's numbers for a randomized bound."""
        drawn = np.empty((len(self.table), self.statistic.num_uniforms))
        for row, key in zip(drawn, self.keys.tolist() if drawn.size else (), strict=False):
            stream(self.seed, self.purpose, _UNIFORMS, *key).random(out=row)
        return drawn

    def signature(self) -> str:
        """A hash of the first and the last draw, which changes with the way that draws are made."""
        last = self.statistic.looks[-1] - 1
        probes = (self.batch(Chunk("", [(0, draw, draw + 1)])) for draw in (0, last))
        return digest([self.keys, *(part for p in probes for part in (p.offsets, p.seed))])


class Sampling(ResumableTask[Any]):
    """Its result is the statistic's decision.

    A procedure's guarantee holds because each input's votes are independent and identically
    distributed, and because it sees them only at its own looks, complete and in the order in which
    they were drawn. Nothing about a vote decides whether it is counted.
    """

    work: Draws

    def __init__(
        self, runner: Runner, table: InputTable, statistic: Statistic, purpose: Purpose, seed: int
    ) -> None:
        self.table, self.statistic, self._purpose = table, statistic, purpose
        self.states, self.noisy = table.states, bool(table.smoothed.size)
        self.title = purpose.name.capitalize()
        self.advice = "lower num_samples=, or keep what is done with journal="
        if statistic.takes_one_row:
            self.advice = "pass fewer inputs or shots"
        # A certificate can abstain, but a prediction without a draw would be made up.
        self._needs_every_input = purpose not in (Purpose.CERTIFICATION, Purpose.BARE)
        self._everyone, self._ledger = np.arange(len(table)), Ledger()
        self._has_result = False
        self.rebind(runner, seed)

    def rebind(self, runner: Runner, seed: int) -> None:
        self.runner, self._seed = runner, seed
        self._capacity = runner.capacity(self.states)
        info = runner.engine.info
        # Only a certificate for too few inputs to fill a row lets draws share one, with a note.
        shares_rows = self._purpose == Purpose.CERTIFICATION and len(self.table) < info.copies
        self.work = Draws(
            table=self.table,
            statistic=self.statistic,
            seed=seed,
            purpose=self._purpose,
            keys=self._stream_keys(runner),
            simulated_shots=runner.simulated_shots,
            fill_normal=info.fill_normal,
            apart=info.copies > 1 and not shares_rows,
        )
        self.uniforms = self.work.uniforms()

    def _stream_keys(self, runner: Runner) -> Ints:
        if isinstance(self.statistic, ClassScores) and runner.engine.info.exact:
            return np.empty((len(self.table), 0), np.int64)  # Nothing is drawn.
        return self.statistic.stream_keys(self.table, runner.shots)

    def notes(self) -> tuple[Note, ...]:
        copies = self.runner.engine.info.copies
        if copies == 1 or self.work.apart:
            return super().notes()
        text = (
            f"With {copies} copies and fewer inputs, draws of one input run at the same time, so "
            "it is also assumed that copies never err together."
        )
        return (*super().notes(), Note("shared-rows", text))

    def angles(self) -> Iterator[tuple[Floats, Floats]]:
        for rows in self.table.slices():
            yield self.table.values_of(rows), self.table.sigma[rows]

    def rounds(self) -> list[Round]:
        return [self.round(look, self._everyone) for look in range(len(self.statistic.looks))]

    def round(self, look: int, inputs: Ints) -> Round:
        """The missing draws that some inputs take between the previous look and this one."""
        start, stop = self._bounds(look)
        draws = len(inputs) * (stop - start) - self._ledger.taken(look, inputs)
        return Round(draws, lambda: map(self.work.outline, self.chunks(look, inputs)), 1, look == 0)

    def chunks(self, look: int, inputs: Ints) -> Iterator[Chunk]:
        return self._ledger.missing(look, self._cut(look, inputs))

    def indispensable(self) -> Iterator[Batch]:
        drawn = np.zeros_like(self._everyone)
        for chunk in self.chunks(0, self._everyone):
            yield self.work.outline(chunk)
            drawn[chunk.inputs] += chunk.repeats
            if not self._needs_every_input and drawn.max() == self.statistic.looks[0]:
                return

    def caller(self) -> Caller:
        identity = Identity.of(
            self.table.model,
            self.runner.describe(self.states),
            self._seed,
            purpose=self._purpose.name.lower(),
            **of_table(self.table),
            **self.statistic.request(),
        )
        return Caller(identity, self.table, self.runner.engine.info.simulated)

    def journal_part(self) -> JournalPart:
        return JournalPart(
            identity=self.caller().identity.recorded(),
            procedure=self.statistic.to_stored(),
            uniforms=self.uniforms.tolist() if self.uniforms.size else None,
            streams=self.work.signature(),
        )

    def attach(self, journal: Journal, part: int) -> None:
        recorded = journal.header.parts[part]
        # The looks are read back and not compared, since a release may retune them.
        self.statistic = self.statistic.with_stored(recorded.procedure)
        if recorded.uniforms is not None:
            self.uniforms = np.array(recorded.uniforms)
        self.work = replace(self.work, statistic=self.statistic)
        self.work = replace(
            self.work,
            seed=fresh_seed(self._seed, self._stream_key(journal, part)),
            witnessed=has_user_function(self.table.model),
        )
        self._ledger = Ledger(journal, part, self.runner.engine)

    def _stream_key(self, journal: Journal, part: int) -> int:
        """If draws are now made otherwise, a new one could repeat an old one under the same key."""
        streams, key = journal.header.parts[part].streams, 0
        for line in journal.lines(StreamsLine, str(part)):
            streams, key = line.streams, line.key
        if (signature := self.work.signature()) != streams:
            key += 1
            journal.append(StreamsLine(name=str(part), streams=signature, key=key))
        return key

    def perform(self, session: Session) -> Any:
        looks = self.statistic.looks
        evidence = self.statistic.start(len(self.table), self.uniforms)
        for look in range(len(looks)):
            active, (start, stop) = evidence.active, self._bounds(look)
            if not active.size:
                break
            if look:
                certain = self.round(look, active).draws
                session.progress.expect(certain, certain + active.size * (looks[-1] - stop))
            drawn = np.zeros_like(self._everyone)
            try:
                for chunk, summary in self._ledger.run(session, look, self._cut(look, active)):
                    evidence.add(chunk, summary)
                    drawn[chunk.inputs] += chunk.repeats
            except BudgetSpent as spent:
                # The budget is charged without regard to votes, so whole looks remain valid.
                complete = active[drawn[active] == stop - start]
                enough = len(self.table) if self._needs_every_input else 1
                self._has_result = look > 0 or len(complete) >= enough
                session.shortfall = spent
                return evidence.decision(complete)
            if (drawn[active] != stop - start).any():
                raise RuntimeError("the engine and the journal did not give each draw once")
            evidence.end_look()
        return evidence.decision()

    def consequence_of_shortfall(self) -> str | None:
        return "; to decide the other inputs" if self._has_result else None

    def _bounds(self, look: int) -> tuple[int, int]:
        looks = self.statistic.looks
        return looks[look - 1] if look else 0, looks[look]

    def _cut(self, look: int, inputs: Ints) -> Iterator[list[Span]]:
        info, (start, stop) = self.runner.engine.info, self._bounds(look)
        if self.work.apart:
            return cut_interleaved(inputs, start, stop, self._capacity, info.copies)
        return cut_by_input(inputs, start, stop, self._capacity, full=info.queued or not info.exact)


def class_scores(runner: Runner, table: InputTable, controls: Controls) -> Floats:
    """One row of scores for each input under the table's errors, without noise on the angles."""
    statistic = ClassScores(table.model)
    task = Sampling(
        runner, table.without_noise(), statistic, Purpose.PROBABILITIES, controls.seed.value
    )
    return np.asarray(execute(task, controls).result)
