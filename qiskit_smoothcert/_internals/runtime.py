"""The private attributes of IBM's Runtime client that the package uses."""

import copy
from typing import Any


def with_own_options(sampler: Any) -> Any:
    """A copy whose options can be changed without changing the user's sampler."""
    other = copy.copy(sampler)
    other.options = copy.deepcopy(sampler.options)
    return other


def instance_of(backend: Any) -> Any:
    """The account's instance that the backend belongs to, under which its jobs are listed."""
    return backend._instance


def usage_of_instance(backend: Any) -> dict[str, Any]:
    """The usage and limits of the backend's instance. `service.usage()` reads the active one."""
    return dict(backend.service._get_api_client(instance_of(backend)).cloud_usage())
