"""The private attributes of Aer that the package uses.

Adapters take snapshots of a simulator's options through this module, so that a user who changes
them later cannot mix two noise models in one certificate.
"""

import copy
import sys
from collections.abc import Collection, Mapping
from typing import Any

from qiskit.providers import BackendV2

from .qiskit import copy_with

_SIMULATORS = ("qiskit.", "qiskit_aer.", "qiskit_ibm_runtime.fake_provider.")


def is_aer(backend: BackendV2) -> bool:
    """Nothing is an Aer backend unless Aer is loaded, so this need not load it."""
    aer = sys.modules.get("qiskit_aer.backends.aerbackend")
    return aer is not None and isinstance(backend, aer.AerBackend)


def runs_on_aer(backend: BackendV2) -> bool:
    """Whether it is Aer, or one of the fake and generic backends that hand their jobs to Aer."""
    fakes = ("qiskit.providers.fake_provider.", "qiskit_ibm_runtime.fake_provider.")
    return is_aer(backend) or type(backend).run.__module__.startswith(fakes)


def backend_of(sampler: Any) -> Any:
    return sampler._backend


def has_device_target(simulator: Any) -> bool:
    """Aer makes up a target on demand unless it was built from a device's."""
    return simulator._target is not None


def noisy_gates(model: Any) -> tuple[set[str], dict[str, set[tuple[int, ...]]]]:
    """The gates that have an error on all qubits, and the qubits of the other gates' errors."""
    local = {name: set(errors) for name, errors in model._local_quantum_errors.items()}
    return set(model._default_quantum_errors), local


def gate_error(model: Any, key: str, qubits: tuple[int, ...]) -> Any:
    """The error for a gate's label or name on these qubits, or None; a local one comes first."""
    local = model._local_quantum_errors.get(key, {})
    return local.get(qubits, model._default_quantum_errors.get(key))


def readout_errors(model: Any, qubit: int) -> list[Any]:
    """The qubit's own readout errors, those that it shares with others too, or else the default."""
    own = [error for where, error in model._local_readout_errors.items() if qubit in where]
    default = model._default_readout_error
    return own or ([] if default is None else [default])


def delay_passes(model: Any) -> Any:
    """The pass manager that puts relaxation after each delay, or None."""
    return model._pass_manager()


def num_errors(model: Any) -> int:
    """The errors of gates, resets and measurements, not counting those of the readout."""
    return len(model._default_quantum_errors) + sum(map(len, model._local_quantum_errors.values()))


def noise_on_qubits(model: Any, qubits: Collection[int]) -> Any:
    """A copy without the errors of other qubits: Aer takes seconds a job to read those of 156."""

    def kept(errors: dict[tuple[int, ...], Any]) -> dict[tuple[int, ...], Any]:
        return {where: error for where, error in errors.items() if any(q in qubits for q in where)}

    part = copy.copy(model)
    local = model._local_quantum_errors
    part._local_quantum_errors = {name: kept(errors) for name, errors in local.items()}
    part._local_readout_errors = kept(model._local_readout_errors)
    return part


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
    if not (known or is_aer(backend)):
        return backend
    other: BackendV2 = copy_with(backend, options=copy.copy(backend.options))
    other.options.update_options(**options_snapshot(backend.options))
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
