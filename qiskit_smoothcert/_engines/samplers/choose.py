"""Finds the adapter for a user's sampler or backend."""

import sys
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from types import FunctionType, MethodType, ModuleType
from typing import Any

from qiskit.primitives import BackendSamplerV2, BaseSamplerV2, StatevectorSampler
from qiskit.providers import BackendV2

from ..device.adapter import Adapter
from .aer import AerAdapter, FakeBackendAdapter
from .ibm import RuntimeAdapter
from .reference import BackendSamplerAdapter, StatevectorAdapter
from .wrappers import OpaqueAdapter, SmoothingAdapter, WrapperAdapter

_MAX_WRAPPERS = 4  # Ends the search if samplers hold each other.
_REACH = 3  # How many closures and helper objects deep a paid backend is looked for.
_KNOWN_MAKERS = ("qiskit", "qiskit_aer", "qiskit_ibm_runtime", "qiskit_smoothcert")


def adapt(sampler: Any) -> Adapter:
    """The adapter for a ``BaseSamplerV2`` or a ``BackendV2``; anything else is a TypeError."""
    if isinstance(own := getattr(sampler, "_adapter", None), Adapter):  # A NoisySimulator.
        return own
    if not isinstance(sampler, BaseSamplerV2 | BackendV2):
        found = f"the class {sampler.__name__}" if isinstance(sampler, type) else repr(sampler)
        raise TypeError(
            f"sampler must be a BaseSamplerV2 or a BackendV2, got {found:.80}; for example "
            'StatevectorSampler(), AerSimulator() or service.backend("ibm_fez")'
        )
    _refuse_server_side(sampler)
    adapter = _adapt_directly(sampler)
    if all(map(_is_stock, _find_held(sampler, set()))) and adapter is not None:
        return adapter
    remote = _reaches_service(sampler)
    if adapter is None or (isinstance(adapter, SmoothingAdapter) and _has_own_run(sampler)):
        return OpaqueAdapter(sampler, _adapt_held, remote=remote)
    if isinstance(adapter, SmoothingAdapter):
        return adapter
    if remote and not isinstance(adapter, RuntimeAdapter):
        adapter.capabilities = adapter.capabilities._replace(remote=True)
    elif adapter.capabilities.simulated:  # Other code takes part, and a probe costs nothing.
        adapter.capabilities = adapter.capabilities._replace(trusted=False)
    return adapter


def _adapt_directly(sampler: BaseSamplerV2 | BackendV2) -> Adapter | None:
    if isinstance(sampler, BackendV2):
        return _adapt_backend(sampler)
    if isinstance(smoothing := getattr(sampler, "_smoothing", None), SmoothingAdapter):
        return smoothing
    return _adapt_known(sampler, _MAX_WRAPPERS)


def _is_stock(held: Any) -> bool:
    return type(held).__module__.partition(".")[0] in _KNOWN_MAKERS and not _has_own_run(held)


def _has_own_run(held: Any) -> bool:
    module = getattr(held.run, "__module__", None) or ""
    return "run" in getattr(held, "__dict__", {}) or module.partition(".")[0] not in _KNOWN_MAKERS


def _reaches_service(sampler: BaseSamplerV2 | BackendV2) -> bool:
    """Whether one of IBM's devices can be found in it, which it may then send paid jobs to."""
    paid = _find_class("qiskit_ibm_runtime", "IBMBackend")
    return any(
        isinstance(held, paid) or getattr(getattr(held, "_smoothing", None), "remote", False)
        for held in _find_held(sampler, set(), _REACH)
    )


def _refuse_server_side(sampler: BaseSamplerV2 | BackendV2) -> None:
    """As an unknown sampler, it would pay for jobs that no journal could find again."""
    deprecated = _find_class("qiskit_ibm_runtime.server_side.sampler", "SamplerV2")
    if any(isinstance(each, deprecated) for each in _find_held(sampler, set())):
        raise ValueError(
            "IBM's deprecated qiskit_ibm_runtime.server_side.Sampler is not supported, alone or "
            "inside another sampler; pass qiskit_ibm_runtime.Sampler(backend), or the backend"
        )


def _find_held(value: Any, seen: set[tuple[int, int]], reach: int = 0) -> Iterator[Any]:
    """The value if it is a sampler or a backend, and those in its attributes, however deep.

    It also looks through `reach` levels of other objects, whose contents may change with each job.
    """
    if (id(value), reach) in seen:
        return
    seen.add((id(value), reach))
    if isinstance(value, BaseSamplerV2 | BackendV2):
        yield value
    if isinstance(value, BaseSamplerV2):
        parts = list(getattr(value, "__dict__", {}).values())
    elif isinstance(value, dict):
        parts = list(value.values())
    elif isinstance(value, list | tuple):
        parts = list(value)
    elif isinstance(value, MethodType):
        parts = [value.__self__]
    elif reach:
        parts = _list_contents(value)
        reach -= 1
    else:
        parts = []
    for part in parts:
        yield from _find_held(part, seen, reach)


def _list_contents(value: Any) -> list[Any]:
    """What a function has captured, or the attributes of a helper object."""
    if isinstance(value, partial):
        return [value.func, value.args, value.keywords]
    if isinstance(value, FunctionType):
        captured = []
        for cell in value.__closure__ or ():
            with suppress(ValueError):  # The cell is empty.
                captured.append(cell.cell_contents)
        return captured
    if isinstance(value, type | ModuleType | BackendV2):
        return []
    return list(getattr(value, "__dict__", {}).values())


def _adapt_held(sampler: BaseSamplerV2) -> Iterator[Adapter]:
    """Adapters for the samplers and backends in an unknown sampler, to describe it by."""
    for held in _find_held(sampler, set()):
        adapter = None
        with suppress(ValueError):  # It may never be run as it is.
            adapter = _adapt_directly(held)
        if adapter is not None:
            yield adapter


def _adapt_backend(backend: BackendV2) -> Adapter:
    if isinstance(backend, _find_class("qiskit_ibm_runtime", "IBMBackend")):
        from qiskit_ibm_runtime import Sampler

        return RuntimeAdapter(Sampler(backend), owned=True)
    if isinstance(backend, _find_class("qiskit_aer", "AerSimulator")):
        from qiskit_aer.primitives import SamplerV2

        return AerAdapter(SamplerV2.from_backend(backend))
    simulated = (
        *_find_class("qiskit_ibm_runtime.fake_provider.fake_backend", "FakeBackendV2"),
        *_find_class("qiskit.providers.fake_provider", "GenericBackendV2"),
    )
    if any(type(backend).run is kind.run for kind in simulated):
        return FakeBackendAdapter(backend)
    return BackendSamplerAdapter(BackendSamplerV2(backend=backend))


def _adapt_known(sampler: BaseSamplerV2, depth: int) -> Adapter | None:
    exact = _find_class("qiskit_machine_learning.primitives", "QMLSampler")
    if isinstance(sampler, exact) and sampler.options.default_shots is None:
        raise ValueError(
            "a sampler must take shots, but a QMLSampler without shots, which is the default of "
            "VQC and SamplerQNN, gives exact probabilities; pass QMLSampler(shots=1024), or give "
            "a classifier sampler=None for exact votes from the built-in simulator"
        )
    if isinstance(sampler, StatevectorSampler):
        return StatevectorAdapter(sampler)
    if isinstance(sampler, BackendSamplerV2):
        return BackendSamplerAdapter(sampler)
    if isinstance(sampler, _find_class("qiskit_aer.primitives", "SamplerV2")):
        return AerAdapter(sampler)
    if isinstance(sampler, _find_class("qiskit_ibm_runtime", "Sampler")):
        return RuntimeAdapter(sampler)
    attributes = getattr(sampler, "__dict__", {})
    held = [name for name, value in attributes.items() if isinstance(value, BaseSamplerV2)]
    if depth == 0 or len(held) != 1 or hasattr(sampler, "_smoothing"):
        return None
    inner = _adapt_known(attributes[held[0]], depth - 1)
    return inner and WrapperAdapter(sampler, held[0], inner)


def _find_class(module: str, name: str) -> tuple[Any, ...]:
    """A class without importing it: nothing is its instance unless its module is loaded."""
    return (getattr(sys.modules[module], name),) if module in sys.modules else ()
