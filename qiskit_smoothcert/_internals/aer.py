"""A simulator's options as they are now, so that later changes cannot mix two noise models."""

import copy
from collections.abc import Mapping
from typing import Any

from qiskit.providers import BackendV2

_SIMULATORS = ("qiskit.", "qiskit_aer.", "qiskit_ibm_runtime.fake_provider.")


def options_snapshot(options: Mapping[str, Any]) -> dict[str, Any]:
    copied = dict(options)
    if (noise := copied.get("noise_model")) is not None:
        # The errors are shared: a model replaces them, and copying a device's takes seconds.
        copied["noise_model"] = copy.copy(noise)
        vars(copied["noise_model"]).update(_containers_copied(vars(noise)))
    return copied


def differ(options: Mapping[str, Any], snapshot: Mapping[str, Any]) -> bool:
    def contents(given: Mapping[str, Any]) -> dict[str, Any]:
        return {**given, "noise_model": getattr(given.get("noise_model"), "__dict__", None)}

    return contents(options) != contents(snapshot)


def backend_snapshot(backend: BackendV2) -> BackendV2:
    """A copy that may also store a noise model or a run's options, as some simulators do."""
    known = type(backend).__module__.startswith(_SIMULATORS)
    if not (known or hasattr(backend, "available_methods")):
        return backend
    other = copy.copy(backend)
    other._options = copy.copy(backend.options)
    other._options.update_options(**options_snapshot(backend.options))
    for name in ("_options_configuration", "_options_properties"):
        if hasattr(other, name):
            setattr(other, name, dict(getattr(other, name)))
    for name in ("sim", "_sim"):
        if isinstance(getattr(other, name, None), BackendV2):
            setattr(other, name, backend_snapshot(getattr(other, name)))
    return other


def _containers_copied(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _containers_copied(item) for key, item in value.items()}
    return copy.copy(value) if isinstance(value, set | list) else value
