"""Finds the adapter for a user's sampler or backend."""

import sys
from collections.abc import Iterator
from contextlib import suppress
from types import MethodType
from typing import Any

from qiskit.primitives import BackendSamplerV2, BaseSamplerV2, StatevectorSampler
from qiskit.providers import BackendV2

from ..device.adapter import Adapter
from .aer import AerAdapter, FakeBackendAdapter
from .ibm import RuntimeAdapter
from .reference import BackendSamplerAdapter, StatevectorAdapter
from .wrappers import OpaqueAdapter, SmoothingAdapter, WrapperAdapter

_MAX_WRAPPERS = 4  # Ends the search if samplers hold each other.


def adapt(sampler: Any) -> Adapter:
    """The adapter for a ``BaseSamplerV2`` or a ``BackendV2``; anything else is a TypeError."""
    if isinstance(own := getattr(sampler, "_adapter", None), Adapter):  # A NoisySimulator.
        return own
    if isinstance(sampler, BackendV2):
        return _adapt_backend(sampler)
    if not isinstance(sampler, BaseSamplerV2):
        found = f"the class {sampler.__name__}" if isinstance(sampler, type) else repr(sampler)
        raise TypeError(
            f"sampler must be a BaseSamplerV2 or a BackendV2, got {found:.80}; for example "
            'StatevectorSampler(), AerSimulator() or service.backend("ibm_fez")'
        )
    if isinstance(smoothing := getattr(sampler, "_smoothing", None), SmoothingAdapter):
        return smoothing
    _refuse_server_side(sampler)
    return _adapt_known(sampler, _MAX_WRAPPERS) or OpaqueAdapter(sampler, _adapt_held)


def _refuse_server_side(sampler: BaseSamplerV2) -> None:
    """As an unknown sampler, it would pay for jobs that no journal could find again."""
    deprecated = _find_class("qiskit_ibm_runtime.server_side.sampler", "SamplerV2")
    if any(isinstance(each, deprecated) for each in _find_held(sampler, set())):
        raise ValueError(
            "IBM's deprecated qiskit_ibm_runtime.server_side.Sampler is not supported, alone or "
            "inside another sampler; pass qiskit_ibm_runtime.Sampler(backend), or the backend"
        )


def _find_held(value: Any, seen: set[int]) -> Iterator[Any]:
    """The value if it is a sampler or a backend, and those in its attributes, however deep."""
    if id(value) in seen:
        return
    seen.add(id(value))
    if isinstance(value, BaseSamplerV2 | BackendV2):
        yield value
    if isinstance(value, BaseSamplerV2):
        parts = list(getattr(value, "__dict__", {}).values())
    elif isinstance(value, dict):
        parts = list(value.values())
    elif isinstance(value, list | tuple):
        parts = list(value)
    else:
        parts = [value.__self__] if isinstance(value, MethodType) else []
    for part in parts:
        yield from _find_held(part, seen)


def _adapt_held(sampler: BaseSamplerV2) -> Iterator[Adapter]:
    """Adapters for the samplers and backends in an unknown sampler, to describe it by."""
    for held in _find_held(sampler, set()):
        adapter = None
        with suppress(ValueError):  # It may never be run as it is.
            adapter = adapt(held)
        if adapter is not None and not isinstance(adapter, OpaqueAdapter):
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
