"""The private attributes of IBM's Runtime client that the package uses."""

import copy
from typing import Any

_JOBS_A_PAGE = 20


def with_own_options(sampler: Any) -> Any:
    """A copy whose options can be changed without changing the user's sampler."""
    other = copy.copy(sampler)
    other.options = copy.deepcopy(sampler.options)
    return other


def _client_of(backend: Any) -> Any:
    """That of the account's instance which the backend belongs to."""
    return backend.service._get_api_client(backend._instance)


def usage_of_instance(backend: Any) -> dict[str, Any]:
    """The usage and limits of the backend's instance. `service.usage()` reads the active one."""
    return dict(_client_of(backend).cloud_usage())


def session_details(backend: Any, session_id: str) -> dict[str, Any]:
    """Those of a Batch or Session. `from_id` must be told beforehand which of the two it is."""
    return dict(_client_of(backend).session_details(session_id))


def tagged_jobs(backend: Any, tag: str, pending: bool | None) -> list[Any]:
    """Oldest first. `service.jobs()` never returns if the service miscounts them."""
    service, client = backend.service, _client_of(backend)
    found: dict[str, Any] = {}
    while True:
        known = len(found)
        page = client.jobs_get(
            limit=_JOBS_A_PAGE, skip=known, pending=pending, job_tags=[tag], descending=False
        )
        found.update({job["id"]: job for job in page["jobs"]})
        if len(found) in (known, page["count"]):
            break
    service._active_api_client = client  # As in `service.jobs()`, since each job takes this one.
    return [service._decode_job(job) for job in found.values()]
