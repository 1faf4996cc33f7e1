"""What a run's journal says about each chunk's jobs; without a journal, nothing is kept."""

import base64
import io
from typing import Any

from qiskit import qpy

from ..._model.fingerprint import digest
from ..base import Batch
from ..control import Control
from ..sampler.body import Body


class Ledger:
    """A chunk's attempts are numbered from 0, and each has at most one job that counts.

    An attempt is ``submitting`` once it is charged, ``submitted`` once its job is known, and
    ``lost`` once that job can give no result, which starts the next attempt.
    """

    def __init__(self, control: Control) -> None:
        self._journal = control.journal
        self.run_tag = f"smoothcert-{control.run_id}"

    @property
    def durable(self) -> bool:
        return self._journal is not None

    def tag(self, batch: Batch) -> str:
        """Names the chunk's current attempt on the service, and no other draws."""
        draws = digest([batch.name, batch.seed, batch.repeats.tolist()])[:16]
        return f"{self.run_tag}-{draws}-{len(self._records('lost', batch.name))}"

    def find(self, kind: str, chunk: str, tag: str) -> dict[str, Any] | None:
        return next((r for r in self._records(kind, chunk) if r["tag"] == tag), None)

    def note(self, kind: str, chunk: str, tag: str, **fields: Any) -> None:
        if self._journal is not None and self.find(kind, chunk, tag) is None:
            self._journal.append(kind, chunk, tag=tag, **fields)

    def note_loss(self, job_id: str, reason: str) -> None:
        for record in self._records("submitted", None):
            if record["job_id"] == job_id:
                self.note("lost", record["chunk"], record["tag"], job_id=job_id, reason=reason)

    def recorded_body(self) -> Body | None:
        """The circuit that the run began with: a new calibration would compile another."""
        if not (records := self._records("compiled", "circuit")):
            return None
        (circuit,) = qpy.load(io.BytesIO(base64.b64decode(records[0]["qpy"])))
        return Body(circuit, tuple(records[0]["starts"]), tuple(records[0]["ends"]))

    def note_body(self, body: Body) -> None:
        if self._journal is not None and not self._records("compiled", "circuit"):
            qpy.dump(body.circuit, file := io.BytesIO())
            text = base64.b64encode(file.getvalue()).decode()
            self._journal.append(
                "compiled", "circuit", qpy=text, starts=body.starts, ends=body.ends
            )

    def _records(self, kind: str, chunk: str | None) -> list[dict[str, Any]]:
        return [] if self._journal is None else self._journal.records(kind, chunk)
