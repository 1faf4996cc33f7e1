"""What a run's journal says about each chunk's jobs; without one, it is kept in memory."""

from typing import Any

from qiskit import QuantumCircuit

from ..._circuits.fingerprint import digest
from ..._execution.execute import Run
from ..._model.inputs import InputState
from ..._storage.files import circuit_from_qpy, circuit_to_qpy, compressed_text, decompressed
from ..base import Batch
from ..device.compiling import CompiledCircuit, CompiledModel
from ..usage import Attempt


class JobLog:
    """A chunk's attempts are numbered from 0, and each has at most one job that counts.

    An attempt is ``submitting`` once it is charged, ``submitted`` once its job is known,
    ``unread`` if that job finished but its result could not be read, and ``lost`` once it can
    give no result, which starts the next attempt.
    """

    def __init__(self, run: Run) -> None:
        self._in_memory: dict[tuple[str, str], list[dict[str, Any]]] = {}
        self._journal, self._circuit = run.journal, f"{run.part}circuit"
        self.run_tag = f"smoothcert-{run.run_id}"

    @property
    def durable(self) -> bool:
        return self._journal is not None

    def tag(self, batch: Batch) -> str:
        """Names the chunk's current attempt on the service, and no other draws."""
        draws = digest([batch.name, batch.seed, batch.repeats.tolist()])[:16]
        return f"{self.run_tag}-{draws}-{self.attempt(batch.name).number}"

    def attempt(self, chunk: str) -> Attempt:
        return Attempt(chunk, len(self._records("lost", chunk)))

    def attempts(self) -> dict[str, Attempt]:
        """The attempt of each job that was submitted, by the job's id."""
        return {
            record["job_id"]: Attempt(record["chunk"], int(record["tag"].rpartition("-")[2]))
            for record in self._records("submitted", None)
        }

    def find(self, kind: str, chunk: str, tag: str) -> dict[str, Any] | None:
        return next((r for r in self._records(kind, chunk) if r["tag"] == tag), None)

    def note(self, kind: str, chunk: str, tag: str, **fields: Any) -> None:
        if self.find(kind, chunk, tag) is not None:
            return
        if self._journal is not None:
            self._journal.append(kind, chunk, tag=tag, **fields)
        else:
            record = {"chunk": chunk, "tag": tag, **fields}
            self._in_memory.setdefault((kind, chunk), []).append(record)

    def note_job(self, kind: str, job_id: str, reason: str) -> None:
        for record in self._records("submitted", None):
            if record["job_id"] == job_id:
                self.note(kind, record["chunk"], record["tag"], job_id=job_id, reason=reason)

    def resumed(self, compiled: CompiledModel) -> CompiledModel:
        """With the circuits that the run began with: a new calibration would compile others."""
        if not (records := self._records("compiled", self._circuit)):
            return compiled
        record = records[0]
        base = CompiledCircuit(
            _decoded(record["qpy"]), tuple(record["starts"]), tuple(record["ends"])
        )
        return CompiledModel(
            compiled.model,
            compiled.adapter,
            compiled.shots,
            base,
            names=record["columns"],
            prepared=self._recorded_preparation,
            layouts=record.get("layouts", ()),
        )

    def note_circuits(self, compiled: CompiledModel, states: tuple[InputState, ...] | None) -> None:
        if self._journal is None:
            return
        if not self._records("compiled", self._circuit):
            circuit, starts, ends, _ = compiled.base
            fields = {"starts": starts, "ends": ends, "columns": compiled.names}
            fields["layouts"] = compiled.layouts
            self._journal.append("compiled", self._circuit, qpy=_encoded(circuit), **fields)
        for state in states or ():
            if not self._records("prepared", name := digest(state.describe())):
                self._journal.append("prepared", name, qpy=_encoded(compiled.circuits(state).start))

    def _recorded_preparation(self, state: InputState) -> QuantumCircuit | None:
        records = self._records("prepared", digest(state.describe()))
        return _decoded(records[0]["qpy"]) if records else None

    def _records(self, kind: str, chunk: str | None) -> list[dict[str, Any]]:
        if self._journal is not None:
            return self._journal.records(kind, chunk)
        keys = (
            [key for key in self._in_memory if key[0] == kind] if chunk is None else [(kind, chunk)]
        )
        return [record for key in keys for record in self._in_memory.get(key, ())]


def _encoded(circuit: QuantumCircuit) -> str:
    return compressed_text(circuit_to_qpy(circuit))


def _decoded(text: str) -> QuantumCircuit:
    return circuit_from_qpy(decompressed(text))
