"""Cuts the draws of many inputs into chunks, and keeps a journal's account of them.

A journal lists each chunk's draws, and a resumed run takes just those that no line has. So the way
of cutting is free to change between a run and its resumption, as it does with a device's speed.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from itertools import chain, tee, zip_longest
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from .._circuits.fingerprint import digest
from .._engines.base import Engine, RemoteEngine
from .._numbers import Ints
from .._storage.journal import Journal
from .._storage.schemas import DoneLine, OrderLine, Span, Witness
from .task import Session


class Chunk(NamedTuple):
    """One task or job. It has at most one span of each input."""

    name: str
    spans: list[Span]

    @property
    def inputs(self) -> Ints:
        return np.array([index for index, _, _ in self.spans], dtype=np.int64)

    @property
    def repeats(self) -> Ints:
        return np.array([stop - start for _, start, stop in self.spans], dtype=np.int64)


class Summary(NamedTuple):
    """What is kept of a chunk's scores."""

    values: NDArray[Any]
    witness: Witness | None = None


def cut_by_input(
    inputs: Ints, start: int, stop: int, capacity: tuple[int, int], *, full: bool = True
) -> Iterator[list[Span]]:
    """Pack the draws from `start` up to `stop` of each input, one input after another.

    Unless chunks must be `full`, as paid jobs should, an input is cut alike whatever precedes it.
    """
    max_rows, max_inputs = capacity
    spans: list[Span] = []
    room = max_rows
    for index in inputs.tolist():
        first = start
        while first < stop:
            taken = min(room if full else max_rows, stop - first)
            if taken > room or room == 0 or len(spans) == max_inputs:
                yield spans
                spans, room = [], max_rows
                continue
            spans.append((index, first, first + taken))
            first += taken
            room -= taken
    if spans:
        yield spans


def cut_interleaved(
    inputs: Ints, start: int, stop: int, capacity: tuple[int, int], copies: int
) -> Iterator[list[Span]]:
    """A few draws of many inputs at a time, which fill the rows of copies without sharing one."""
    for group in np.array_split(inputs, -(-len(inputs) // min(capacity))):
        step = max(1, capacity[0] // max(len(group), copies))
        for first in range(start, stop, step):
            yield [(index, first, min(first + step, stop)) for index in group.tolist()]


class Ledger:
    """Sees that each draw of one part counts exactly once: from the journal, or from the engine."""

    def __init__(
        self, journal: Journal | None = None, part: int = 0, engine: Engine | None = None
    ) -> None:
        self._journal, self._part = journal, part
        self._is_paid = isinstance(engine, RemoteEngine)
        self._done: dict[int, dict[str, DoneLine]] = defaultdict(dict)
        self._in_flight: dict[int, dict[str, OrderLine]] = defaultdict(dict)
        self._taken: dict[int, dict[int, list[tuple[int, int]]]] = defaultdict(dict)
        """For each look and input, the draws that are done or in flight."""
        if journal is None:
            return
        for done in journal.lines(DoneLine):
            if done.part == part and done.name not in self._done[done.look]:
                self._done[done.look][done.name] = done
                self._take(done.look, done.spans)
        for order in journal.lines(OrderLine):
            known = (
                order.name in self._done[order.look] or order.name in self._in_flight[order.look]
            )
            is_open = isinstance(engine, RemoteEngine) and engine.has_job(journal, order.name)
            if order.part == part and is_open and not known:
                self._in_flight[order.look][order.name] = order
                self._take(order.look, order.spans)

    def taken(self, look: int, inputs: Ints) -> int:
        """How many draws of these inputs are done or in flight at a look."""
        if not (taken := self._taken[look]):
            return 0
        return sum(stop - start for i in inputs.tolist() for start, stop in taken.get(i, ()))

    def missing(self, look: int, cut: Iterable[list[Span]]) -> Iterator[Chunk]:
        """The chunks of a cut, less the draws that are done or in flight."""
        for spans in cut:
            if not self._taken[look]:
                yield self._chunk(look, spans)
                continue
            gaps = [list(self._gaps(look, span)) for span in spans]
            for at_most_one_each in zip_longest(*gaps):
                yield self._chunk(look, [span for span in at_most_one_each if span is not None])

    def run(
        self, session: Session, look: int, cut: Iterable[list[Span]]
    ) -> Iterator[tuple[Chunk, NDArray[Any]]]:
        """Each chunk of a look with its summary. Those that are paid for come first."""
        for done in self._done[look].values():
            session.job_ids.update(dict.fromkeys(done.job_ids))
            yield self._used(session, Chunk(done.name, done.spans)), np.array(done.summary)
        in_flight = [Chunk(order.name, order.spans) for order in self._in_flight[look].values()]
        to_run, sent = tee(chain(in_flight, self._ordered(look, self.missing(look, cut))))
        for (summary, job_ids), chunk in zip(session.run(to_run), sent, strict=False):
            if self._journal is not None:
                line = DoneLine(
                    **self._heading(look, chunk),
                    summary=summary.values.tolist(),
                    job_ids=list(job_ids),
                    witness=summary.witness,
                )
                self._journal.append(line)
                if chunk.name not in self._in_flight[look]:
                    self._take(look, chunk.spans)
            session.job_ids.update(dict.fromkeys(job_ids))
            yield self._used(session, chunk), summary.values

    def _used(self, session: Session, chunk: Chunk) -> Chunk:
        if self._is_paid:
            session.chunks.append(chunk)
        return chunk

    def _ordered(self, look: int, chunks: Iterable[Chunk]) -> Iterator[Chunk]:
        """A paid chunk's draws are on disk before it can become a job."""
        for chunk in chunks:
            if self._is_paid and self._journal and not self._journal.lines(OrderLine, chunk.name):
                self._journal.append(OrderLine(**self._heading(look, chunk)))
            yield chunk

    def _heading(self, look: int, chunk: Chunk) -> dict[str, Any]:
        return {"name": chunk.name, "part": self._part, "look": look, "spans": chunk.spans}

    def _chunk(self, look: int, spans: list[Span]) -> Chunk:
        """Its name depends on the spans, so that no job is ever credited to other draws."""
        return Chunk(f"{self._part}:{look}-{digest([spans])[:20]}", spans)

    def _take(self, look: int, spans: list[Span]) -> None:
        for index, start, stop in spans:
            ranges = self._taken[look].setdefault(index, [])
            if ranges and ranges[-1][1] == start:
                start = ranges.pop()[0]
            ranges.append((start, stop))

    def _gaps(self, look: int, span: Span) -> Iterator[Span]:
        index, start, stop = span
        for first, last in sorted(self._taken[look].get(index, ())):
            if start < min(first, stop):
                yield index, start, min(first, stop)
            start = max(start, last)
        if start < stop:
            yield index, start, stop
