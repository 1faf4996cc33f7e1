"""What a paid run's journal says about its circuits, and about each chunk's jobs."""

from typing import Literal, TypeAlias

from qiskit import QuantumCircuit

from ..._circuits.fingerprint import digest
from ..._model.inputs import InputState
from ..._numbers import Ints
from ..._storage.identity import state_key
from ..._storage.journal import Journal
from ..._storage.schemas import Blob, CompiledLine, JobLine, PreparedLine, SubmittingLine
from ..base import Batch
from ..device.compiling import CompiledModel
from ..usage import Attempt

JobState: TypeAlias = Literal["submitted", "missing", "unread", "lost"]
Places: TypeAlias = tuple[Ints, Ints] | None
"""With copies, each draw's row and copy."""


class JobLog:
    """A chunk's attempts are numbered from 0, and each has at most one job that counts.

    An attempt is *submitting* once it is charged, ``submitted`` once its job is known, ``unread``
    if that job finished but its result could not be read, and ``lost`` once it can give no result,
    which starts the next attempt. Unless it says otherwise, a method is about the current one.
    """

    def __init__(self, journal: Journal, part: int = 0) -> None:
        self._journal, self._part = journal, str(part)
        self.run_tag = f"smoothcert-{journal.header.run_id}"

    def attempt(self, chunk: str) -> Attempt:
        lost = {
            line.attempt for line in self._journal.lines(JobLine, chunk) if line.state == "lost"
        }
        return Attempt(chunk, len(lost))

    def attempts(self) -> dict[str, Attempt]:
        """The attempt of each job that was submitted, by the job's id."""
        submitted = (line for line in self._journal.lines(JobLine) if line.state == "submitted")
        return {line.job_id: Attempt(line.name, line.attempt) for line in submitted}

    def submission(self, chunk: str) -> SubmittingLine | None:
        number = self.attempt(chunk).number
        lines = self._journal.lines(SubmittingLine, chunk)
        return next((line for line in lines if line.attempt == number), None)

    def places(self, chunk: str) -> Places:
        """Those with which the attempt was sent, if it was."""
        if (line := self.submission(chunk)) is None or line.places is None:
            return None
        rows, copies = line.places.array("<i8").reshape(2, -1)
        return rows, copies

    def submission_of(self, batch: Batch, places: Places) -> SubmittingLine:
        """The recorded line, or else a new one whose tag names these draws on the service."""
        if (recorded := self.submission(batch.name)) is not None:
            return recorded
        number = self.attempt(batch.name).number
        packed = None if places is None else Blob.of_array(places, "<i8")
        draws = digest([batch.name, batch.seed, batch.repeats.tolist(), packed and packed.sha256])
        tag = f"{self.run_tag}-{draws[:16]}-{number}"
        return SubmittingLine(name=batch.name, attempt=number, tag=tag, places=packed)

    def note_submission(self, line: SubmittingLine) -> None:
        if self.submission(line.name) is None:
            self._journal.append(line)

    def job_id(self, chunk: str, state: JobState) -> str | None:
        """That of the attempt's job, if it has been in this state."""
        return self._job_id(self.attempt(chunk), state)

    def _job_id(self, attempt: Attempt, state: JobState) -> str | None:
        for line in self._journal.lines(JobLine, attempt.chunk):
            if (line.attempt, line.state) == (attempt.number, state):
                return line.job_id
        return None

    def note(self, attempt: Attempt, state: JobState, job_id: str, reason: str = "") -> None:
        if self._job_id(attempt, state) is None:
            chunk, number = attempt
            line = JobLine(name=chunk, attempt=number, state=state, job_id=job_id, reason=reason)
            self._journal.append(line)

    def note_job(self, state: JobState, job_id: str, reason: str) -> None:
        """Note the fate of a job of any attempt, unless it is a duplicate, which never counted."""
        if (attempt := self.attempts().get(job_id)) is not None:
            self.note(attempt, state, job_id, reason)

    def resumed(self, compiled: CompiledModel) -> CompiledModel:
        """With the circuits that the run began with: a new calibration would compile others."""
        if (line := self._journal.first(CompiledLine, self._part)) is None:
            return compiled
        return CompiledModel.from_stored(
            compiled.model, compiled.adapter, compiled.shots, line.compilation, self._preparation
        )

    def note_circuits(self, compiled: CompiledModel, states: tuple[InputState, ...] | None) -> None:
        if self._journal.first(CompiledLine, self._part) is None:
            stored = compiled.stored()
            assert stored is not None  # A device's circuit is compiled once for all inputs.
            self._journal.append(CompiledLine(name=self._part, compilation=stored))
        for state in states or ():
            name = state_key(state)
            if self._journal.first(PreparedLine, name) is None:
                gates = Blob.of_circuit(compiled.circuits(state).start)
                self._journal.append(PreparedLine(name=name, qpy=gates))

    def _preparation(self, state: InputState) -> QuantumCircuit | None:
        line = self._journal.first(PreparedLine, state_key(state))
        return None if line is None else line.qpy.circuit()
