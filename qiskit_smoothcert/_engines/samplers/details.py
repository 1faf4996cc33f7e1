"""Describes what shapes a sampler's outcomes beyond its settings, for the identity of a run.

Whatever is not known to be harmless is described, in the same way in every process. An ordinary
set-up has no details. A known simulator is refused if it cannot be described, while an object of
another maker is described as far as it can be read.
"""

import dataclasses
import inspect
import json
import re
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from enum import Enum
from types import SimpleNamespace
from typing import Any

import numpy as np
from qiskit import QuantumCircuit
from qiskit.circuit import CircuitInstruction
from qiskit.converters import circuit_to_dag, dag_to_circuit
from qiskit.providers import BackendV2
from qiskit.providers.basic_provider import BasicSimulator
from qiskit.quantum_info import SuperOp

from ..._circuits.fingerprint import Detail, describe_circuit, digest
from ..._circuits.wires import walk
from ..._internals.aer import (
    delay_passes,
    list_gate_errors,
    passes_may_act,
    readout_qubits,
)
from ..._internals.qiskit import default_options

OPTIONS_IN_SETTINGS = (
    "method",
    "precision",
    "matrix_product_state_max_bond_dimension",
    "matrix_product_state_truncation_threshold",
)

# These change the speed, the log or the random numbers, but not the distribution of a shot.
_HARMLESS_OPTIONS = {
    "shots", "memory", "seed_simulator", "executor", "max_parallel_threads",
    "max_parallel_experiments", "max_parallel_shots", "num_threads_per_device", "mps_omp_threads",
    "statevector_parallel_threshold", "extended_stabilizer_parallel_threshold",
    "mps_parallel_threshold", "statevector_sample_measure_opt", "fusion_enable", "fusion_verbose",
    "fusion_max_qubit", "fusion_threshold", "mps_log_data",
}  # fmt: skip
# In another maker's names: a new token or timeout must not cost a journal of paid jobs.
_VARIADIC = (inspect.Parameter.VAR_POSITIONAL, inspect.Parameter.VAR_KEYWORD)
_PLAIN = (int, float, complex, str, tuple, np.generic, np.ndarray)
_BOOKKEEPING = re.compile(
    r"(^|_)(seed|default_shots|token|key|password|secret|credentials?|timeout|poll|retries|verbose"
    r"|log|progress|tags|threads|workers)(_|$)|^shots$",
    re.IGNORECASE,
)
_KNOWN_MODULES = ("qiskit.", "qiskit_aer.", "qiskit_ibm_runtime.", "qiskit_smoothcert.")
_DESCRIBED_BY_NAME = {"kraus", "unitary", "pauli", "reset"}  # With their parameters.


def digest_errors(model: Any) -> str:
    """A hash of a noise model's errors, as Aer's simulator receives them."""
    errors = model.to_dict(serializable=True)["errors"]
    # An error's id is random.
    return digest(sorted(json.dumps({**error, "id": 0}, sort_keys=True) for error in errors))


def describe_noise(model: Any, circuits: Sequence[QuantumCircuit]) -> Iterator[Detail]:
    """What `digest_errors` misses: passes, gates that it only names, and the order of errors."""
    effects = [_describe_passes(model, circuit) for circuit in circuits]
    if any(effects):
        yield Detail("noise passes", digest(effects))
    channels = [
        (name, qubits, _describe_value(SuperOp(error).data, circuits))
        for name, qubits, error in list_gate_errors(model)
        if _has_custom_gate(error)
    ]
    if channels:
        yield Detail("errors with custom gates", digest(sorted(channels)))
    read = [qubit for qubits in readout_qubits(model) for qubit in qubits]
    if len(read) > len(set(read)):
        yield Detail("order of readout errors", tuple(readout_qubits(model)))


def _has_custom_gate(error: Any) -> bool:
    for circuit in getattr(error, "circuits", ()):  # An error of Paulis has no circuits.
        for instruction in circuit.data:
            if not (instruction.is_standard_gate() or instruction.name in _DESCRIBED_BY_NAME):
                return True
    return False


def _describe_passes(model: Any, circuit: QuantumCircuit) -> str | None:
    """A hash of the circuit after the model's passes, or None if they leave it as it is."""
    if (passes := delay_passes(model)) is None:
        return None
    # Aer writes control flow out before it runs the passes, which do not look into blocks.
    inlined = QuantumCircuit(circuit.num_qubits, circuit.num_clbits)
    for instruction, qubits, clbits in walk(circuit):
        if not instruction.is_control_flow() and instruction.name != "store":
            inlined.append(instruction.operation, qubits, clbits)
    if not passes_may_act(model, [instruction.operation for instruction in inlined.data]):
        return None
    # Some samplers bind the angles before the passes run, and others after.
    angles = {parameter: 0.7 + index / 7 for index, parameter in enumerate(inlined.parameters)}
    remedy = "add its errors to the circuit or with add_quantum_error, or keep no file of this run"
    try:
        noisy = passes.run(inlined)
        bound_first = passes.run(inlined.assign_parameters(angles))
        bound_last = noisy.assign_parameters(angles, strict=False)
    except Exception as error:
        raise ValueError(
            "a noise pass must be described to tell this run from others, but it fails on the "
            f"circuit with unbound angles ({error}); {remedy}"
        ) from error
    if _digest_circuit(bound_first) != _digest_circuit(bound_last):
        raise ValueError(
            "a noise pass must be described to tell this run from others, but what it adds is "
            f"random or depends on the values of angles; {remedy}"
        )
    after = _digest_circuit(noisy)
    return None if after == _digest_circuit(inlined) else after


def _digest_circuit(circuit: QuantumCircuit) -> str:
    ordered = dag_to_circuit(circuit_to_dag(circuit))  # Passes reorder independent instructions.
    columns = {parameter: index for index, parameter in enumerate(ordered.parameters)}
    return digest(describe_circuit(ordered, columns))


def describe_layers(layers: Iterable[tuple[CircuitInstruction, Any]]) -> Iterator[Detail]:
    """Where the layer noise of Runtime's local mode acts. Its rates are among the settings."""
    for box, noise in layers:
        annotations = [repr(annotation) for annotation in box.operation.annotations]
        body = _digest_circuit(box.operation.body)
        yield Detail("noisy layer", digest([annotations, body, noise.num_qubits]))


def describe_backend(
    backend: BackendV2,
    options: Mapping[str, Any],
    circuits: Sequence[QuantumCircuit],
    *,
    on_aer: bool,
) -> Iterator[Detail]:
    """The backend's class and its options, apart from the noise model and the settings."""
    described = {*_HARMLESS_OPTIONS, *OPTIONS_IN_SETTINGS, "noise_model"}
    kind = type(backend)
    if on_aer:
        from qiskit_aer import AerSimulator

        # A subclass's own defaults are choices too.
        yield from describe_options(options, default_options(AerSimulator), described, circuits)
    elif isinstance(backend, BasicSimulator):
        yield from describe_options(options, default_options(BasicSimulator), described, circuits)
    else:
        defaults = _describe_readable(default_options(kind), circuits)
        for name, value in _describe_readable(options, circuits).items():
            if name not in described and value != defaults.get(name):
                yield Detail(f"option {name}", value)
    if not kind.run.__module__.startswith(_KNOWN_MODULES):
        if on_aer or isinstance(backend, BasicSimulator):
            yield Detail("class", kind.__qualname__)  # It has the name of its base.
        yield from _describe_constructor(backend, {}, circuits)


def describe_options(
    options: Mapping[str, Any],
    defaults: Mapping[str, Any],
    left_out: Collection[str],
    circuits: Sequence[QuantumCircuit],
) -> Iterator[Detail]:
    """Each option that differs from its default."""
    for name in sorted(options.keys() - set(left_out)):
        try:
            value = _describe_value(options[name], circuits)
        except TypeError as error:
            raise ValueError(
                f"the option {name} must be described to tell this run from others, but {error}; "
                "give it as numbers or text, leave it out, or keep no file of this run"
            ) from None
        if value != _describe_value(defaults.get(name), circuits):
            yield Detail(f"option {name}", value)


def describe_subclass(sampler: Any, circuits: Sequence[QuantumCircuit]) -> Iterator[Detail]:
    """The class and the arguments of a user's subclass, whose adapter has its backend's name."""
    if not type(sampler).__module__.startswith(_KNOWN_MODULES):
        yield Detail("class", type(sampler).__qualname__)
        yield from _describe_constructor(sampler, {}, circuits)


def describe_arguments(sampler: Any, circuits: Sequence[QuantumCircuit]) -> Iterator[Detail]:
    """The options and the arguments of a sampler of another maker."""
    options = _fields_of(getattr(sampler, "options", None)) or {}
    return _describe_constructor(sampler, options, circuits)


def _describe_constructor(
    instance: Any, options: Mapping[str, Any], circuits: Sequence[QuantumCircuit]
) -> Iterator[Detail]:
    """The attributes that are named after arguments. Others may be counters or logs of its jobs.

    If an argument has no such attribute, any number, text or array may be what it has become.
    """
    attributes = getattr(instance, "__dict__", {})
    arguments = dict(options)
    for kind in type(instance).__mro__:
        constructor = vars(kind).get("__init__")
        if kind.__module__.startswith(_KNOWN_MODULES) or not inspect.isfunction(constructor):
            continue
        _, *parameters = inspect.signature(constructor).parameters.values()
        for name in {each.name for each in parameters if each.kind not in _VARIADIC} - {"options"}:
            if name in attributes or f"_{name}" in attributes:
                arguments.setdefault(name, attributes.get(name, attributes.get(f"_{name}")))
            elif not _BOOKKEEPING.search(name):
                arguments |= {k: v for k, v in attributes.items() if isinstance(v, _PLAIN)}
    for name, value in _describe_readable(arguments, circuits).items():
        if value is not None:
            yield Detail(f"argument {name}", value)


def _describe_readable(
    values: Mapping[str, Any], circuits: Sequence[QuantumCircuit]
) -> dict[str, object]:
    """Those of another maker's values that can be described and may shape the outcomes."""
    described: dict[str, object] = {}
    for name in sorted(values, key=str):
        if _BOOKKEEPING.search(str(name)):
            continue
        if (fields := _fields_of(values[name])) is not None:
            described[name] = tuple(_describe_readable(fields, circuits).items()) or None
            continue
        try:
            described[name] = _describe_value(values[name], circuits)
        except TypeError:
            continue
    return described


def _fields_of(value: Any) -> Mapping[str, Any] | None:
    """The contents of a mapping, a dataclass, a namespace or a pydantic model."""
    if isinstance(value, Mapping):
        return value
    if isinstance(value, type):
        return None
    if dataclasses.is_dataclass(value):
        return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    if isinstance(value, SimpleNamespace):
        return vars(value)
    return dict(value) if hasattr(value, "model_dump") else None


def _describe_value(value: Any, circuits: Sequence[QuantumCircuit]) -> object:
    """A value with a stable ``repr``; a TypeError if there is none."""
    if isinstance(value, Enum):
        return value.name
    if isinstance(value, np.generic):
        return value.item()
    if value is None or isinstance(value, int | float | complex | str):
        return value
    if isinstance(value, list | tuple):
        return tuple(_describe_value(item, circuits) for item in value)
    if isinstance(value, set | frozenset):
        return tuple(sorted((_describe_value(item, circuits) for item in value), key=repr))
    if isinstance(value, Mapping):
        return tuple(sorted((_describe_value(item, circuits) for item in value.items()), key=repr))
    if hasattr(value, "noise_instructions"):
        return digest_errors(value), tuple(describe_noise(value, circuits))
    if hasattr(value, "__array__") and (array := np.asarray(value)).dtype.kind in "biufc":
        return digest([array.shape, array.astype(complex)])
    raise TypeError(f"it holds a {type(value).__name__}")
