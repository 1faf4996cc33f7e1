"""Finds the adapter for a user's sampler or backend."""

import sys
from typing import Any

from qiskit.primitives import BackendSamplerV2, BaseSamplerV2, StatevectorSampler
from qiskit.providers import BackendV2

from ..device.adapter import Adapter
from .aer import AerAdapter, FakeBackendAdapter
from .ibm import RuntimeAdapter
from .reference import BackendSamplerAdapter, StatevectorAdapter
from .smoothing import SmoothingAdapter
from .unknown import OpaqueAdapter, WrapperAdapter

_DEEPEST_WRAPPER = 4


def adapt(sampler: Any) -> Adapter:
    """The adapter for a ``BaseSamplerV2`` or a ``BackendV2``; anything else is a TypeError."""
    if isinstance(own := getattr(sampler, "_adapter", None), Adapter):  # A NoisySimulator.
        return own
    if isinstance(sampler, BackendV2):
        return _for_backend(sampler)
    if not isinstance(sampler, BaseSamplerV2):
        found = f"the class {sampler.__name__}" if isinstance(sampler, type) else repr(sampler)
        raise TypeError(
            f"sampler must be a BaseSamplerV2 or a BackendV2, got {found:.80}; for example "
            'StatevectorSampler(), AerSimulator() or service.backend("ibm_fez")'
        )
    if isinstance(smoothing := getattr(sampler, "_smoothing", None), SmoothingAdapter):
        return smoothing
    return _known(sampler, _DEEPEST_WRAPPER) or OpaqueAdapter(sampler)


def _for_backend(backend: BackendV2) -> Adapter:
    if isinstance(backend, _loaded("qiskit_ibm_runtime", "IBMBackend")):
        from qiskit_ibm_runtime import Sampler

        return RuntimeAdapter(Sampler(backend), owned=True)
    if isinstance(backend, _loaded("qiskit_aer", "AerSimulator")):
        from qiskit_aer.primitives import SamplerV2

        return AerAdapter(SamplerV2.from_backend(backend))
    simulated = (
        *_loaded("qiskit_ibm_runtime.fake_provider.fake_backend", "FakeBackendV2"),
        *_loaded("qiskit.providers.fake_provider", "GenericBackendV2"),
    )
    if any(type(backend).run is kind.run for kind in simulated):
        return FakeBackendAdapter(backend)
    return BackendSamplerAdapter(BackendSamplerV2(backend=backend))


def _known(sampler: BaseSamplerV2, depth: int) -> Adapter | None:
    exact = _loaded("qiskit_machine_learning.primitives", "QMLSampler")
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
    if isinstance(sampler, _loaded("qiskit_aer.primitives", "SamplerV2")):
        return AerAdapter(sampler)
    for module, name in [("", "Sampler"), (".server_side.sampler", "SamplerV2")]:
        if isinstance(sampler, _loaded(f"qiskit_ibm_runtime{module}", name)):
            return RuntimeAdapter(sampler)
    attributes = getattr(sampler, "__dict__", {})
    held = [name for name, value in attributes.items() if isinstance(value, BaseSamplerV2)]
    if depth == 0 or len(held) != 1 or hasattr(sampler, "_smoothing"):
        return None
    inner = _known(attributes[held[0]], depth - 1)
    return inner and WrapperAdapter(sampler, held[0], inner)


def _loaded(module: str, name: str) -> tuple[Any, ...]:
    """A class without importing it: nothing is its instance unless its module is loaded."""
    return (getattr(sys.modules[module], name),) if module in sys.modules else ()
