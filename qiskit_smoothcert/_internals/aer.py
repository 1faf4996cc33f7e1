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

KNOWN_SIMULATORS = ("qiskit.", "qiskit_aer.", "qiskit_ibm_runtime.fake_provider.")
"""How the modules of the backends that are known to simulate begin."""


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


def passes_may_act(model: Any, operations: Collection[Any]) -> bool:
    """Whether a custom pass of the model could change a circuit of these operations."""
    from qiskit_aer.noise import LocalNoisePass

    for noise_pass in model._custom_noise_passes:
        if type(noise_pass).run is not LocalNoisePass.run or not noise_pass._ops:
            return True
        if any(isinstance(operation, noise_pass._ops) for operation in operations):
            return True
    return False


def has_only_local_errors(model: Any) -> bool:
    """Whether each error stays on the qubits of its instruction, and each bit is read alone."""
    from qiskit_aer.noise import LocalNoisePass

    if any(type(each).run is not LocalNoisePass.run for each in model._custom_noise_passes):
        return False
    return all(len(qubits) == 1 for qubits in readout_qubits(model))


def pass_targets(model: Any) -> tuple[type, ...]:
    """The classes of instructions that the model's custom passes name."""
    return tuple(kind for each in model._custom_noise_passes for kind in getattr(each, "_ops", ()))


def list_gate_errors(model: Any) -> list[tuple[str, tuple[int, ...], Any]]:
    """Each error after its gate and its qubits, which are none if it is on all of them."""
    errors: list[tuple[str, tuple[int, ...], Any]] = []
    for name, error in model._default_quantum_errors.items():
        errors.append((name, (), error))
    for name, by_qubits in model._local_quantum_errors.items():
        errors.extend((name, qubits, error) for qubits, error in by_qubits.items())
    return errors


def readout_qubits(model: Any) -> list[tuple[int, ...]]:
    """The qubits of each local readout error, in the order in which they were added."""
    return list(model._local_readout_errors)


def build_published_noise(fake: BackendV2, qubits: Collection[int]) -> Any:
    """What one of IBM's fake backends stores as its model on its first run, or else None.

    It has the gate errors of some qubits only, as those of 156 take ten seconds to build.
    """
    if not hasattr(fake, "_get_noise_model_from_backend_v2") or not fake._props_dict:
        return None
    gates = [gate for gate in fake._props_dict["gates"] if set(gate["qubits"]).issubset(qubits)]
    part = copy_with(fake, props_dict={**fake._props_dict, "gates": gates})
    return part._get_noise_model_from_backend_v2()


def relax_alike(model: Any, other: Any) -> bool:
    """Whether the only custom passes of two models relax delays, and at the same rates."""
    from qiskit_aer.noise import RelaxationNoisePass

    def list_rates(noise: Any) -> list[Any]:
        return [
            (each._t1s.tolist(), each._t2s.tolist(), each._p1s.tolist(), each._dt, each._ops)
            for each in noise._custom_noise_passes
        ]

    passes = [*model._custom_noise_passes, *other._custom_noise_passes]
    if any(type(each) is not RelaxationNoisePass for each in passes):
        return False
    return list_rates(model) == list_rates(other)


def will_replace_noise(backend: BackendV2) -> bool:
    """Whether it is a fake backend whose first run, which overwrites `noise_model`, is to come."""
    return any(vars(backend).get(name, False) is None for name in ("sim", "_sim"))


def num_errors(model: Any) -> int:
    """The errors of gates, resets and measurements, not counting those of the readout."""
    return len(model._default_quantum_errors) + sum(map(len, model._local_quantum_errors.values()))


def noise_on_qubits(model: Any, qubits: Collection[int]) -> Any:
    """A copy without the errors of other qubits: Aer takes seconds a job to read those of 156."""

    used = set(qubits)
    part = copy.copy(model)
    part._local_quantum_errors = {
        name: {where: error for where, error in errors.items() if used.issuperset(where)}
        for name, errors in model._local_quantum_errors.items()
    }
    part._local_readout_errors = {
        where: error
        for where, error in model._local_readout_errors.items()
        if not used.isdisjoint(where)
    }
    return part


def options_snapshot(options: Mapping[str, Any]) -> dict[str, Any]:
    copied = dict(options)
    if (noise := copied.get("noise_model")) is not None:
        # The errors are shared: a model replaces them, and copying a device's takes seconds.
        copied["noise_model"] = copy.copy(noise)
        vars(copied["noise_model"]).update(_copy_containers(vars(noise)))
    return copied


def options_differ(options: Mapping[str, Any], snapshot: Mapping[str, Any]) -> bool:
    def contents(given: Mapping[str, Any]) -> dict[str, Any]:
        return {**given, "noise_model": getattr(given.get("noise_model"), "__dict__", None)}

    return contents(options) != contents(snapshot)


def backend_snapshot(backend: BackendV2) -> BackendV2:
    """A copy that may also store a noise model or a run's options, as some simulators do."""
    known = type(backend).__module__.startswith(KNOWN_SIMULATORS)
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


def _copy_containers(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _copy_containers(item) for key, item in value.items()}
    return copy.copy(value) if isinstance(value, set | list) else value
