"""Engines that take their scores from the shots of a sampler or backend."""

from typing import Any

from ..._model.model import Model
from ..base import Engine
from .aer import AerAdapter
from .engine import SamplerEngine
from .own_aer import OwnAer
from .program import Program
from .recognize import adapt
from .runtime_sampler import RuntimeAdapter


def sampler_engine(model: Model, sampler: Any, shots: int, pass_manager: Any) -> Engine:
    """Check and compile a model for a sampler, a backend or (None) Aer; nothing is submitted."""
    adapter = None if sampler is None else adapt(sampler)
    if adapter is None or (isinstance(adapter, AerAdapter) and adapter.untuned):
        adapter = OwnAer(model.template)
    if not adapter.remote:
        return SamplerEngine(Program.compile(model, adapter, shots, pass_manager))
    if not isinstance(adapter, RuntimeAdapter):
        raise ValueError(
            f"{type(sampler).__name__} wraps a sampler of an IBM service, whose paid jobs could "
            "then not be journalled or resumed; pass that sampler or its backend directly"
        )
    from ..runtime import RuntimeEngine

    return RuntimeEngine(Program.compile(model, adapter, shots, pass_manager), adapter)
