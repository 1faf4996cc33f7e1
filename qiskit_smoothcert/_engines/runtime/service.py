"""The requests that one call makes of IBM's service. None is repeated here."""

from contextlib import suppress
from typing import Any

from qiskit.exceptions import QiskitError

from ..sampler.runtime_sampler import RuntimeAdapter
from .cancelling import CANCEL_DEADLINE
from .patience import is_transient, within


class Service:
    """Submits through the user's sampler as it is, or in a Batch that is opened on first use."""

    def __init__(self, adapter: RuntimeAdapter, shots: int) -> None:
        self._adapter, self._shots = adapter, shots
        self._service = adapter.backend.service
        self._batch: Any = None
        self._enclosing: Any = None

    def tagged(self, tag: str, *, pending: bool | None = None) -> list[Any]:
        """The jobs that have the tag, oldest first."""
        instance = self._adapter.backend._instance
        jobs = self._service.jobs(
            limit=None, job_tags=[tag], instance=instance, pending=pending, descending=False
        )
        return [job for job in jobs if tag in (job.tags or ())]

    def job(self, job_id: str) -> Any:
        """The job, or None if this account does not know it."""
        from qiskit_ibm_runtime.exceptions import RuntimeJobNotFound

        try:
            return self._service.job(job_id)
        except RuntimeJobNotFound:
            return None

    def submit(self, pubs: list[Any], tags: tuple[str, ...]) -> Any:
        used_before = self._batch is not None
        try:
            return self._run(pubs, tags)
        except QiskitError as error:
            if not used_before or is_transient(error):
                raise
        # The job was turned down, and a Batch expires while its rounds wait in the queue.
        self.close()
        return self._run(pubs, tags)

    def close(self) -> None:
        """Jobs that are queued in a closed Batch still run, and an open one costs nothing."""
        batch, self._batch = self._batch, None
        if batch is not None:
            with suppress(QiskitError, OSError):
                within(CANCEL_DEADLINE, batch.close)

    def _run(self, pubs: list[Any], tags: tuple[str, ...]) -> Any:
        sampler = self._adapter.configured(self._shots, tags, self._mode())
        return sampler.run(pubs, shots=self._shots)

    def _mode(self) -> Any:
        from qiskit_ibm_runtime import Batch, Sampler

        if not self._adapter.owned:
            return None
        if self._enclosing is None and self._batch is None:
            # A sampler joins the Session or Batch of an enclosing `with` block.
            self._enclosing = Sampler(self._adapter.backend).mode
            self._batch = None if self._enclosing else Batch(self._adapter.backend)
        return self._enclosing or self._batch
