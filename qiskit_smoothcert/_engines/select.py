"""Chooses the engine for a model, and settles what ``shots="auto"`` means on it.

The classifier calls `build_runner` when it is built or copied. Nothing is submitted here.
"""

import logging
from concurrent.futures import Executor
from typing import Any

from .._checks import whole_number
from .._model.model import Model
from .._model.readout import ObservableReadout
from .base import Engine
from .noisy import NoisySimulator, adapter_for, noisy_engine
from .runner import Runner
from .runtime import RuntimeEngine
from .sampler.adapters.aer import AerAdapter
from .sampler.adapters.aer_ideal import IdealAerAdapter
from .sampler.adapters.choose import adapt
from .sampler.adapters.ibm import RuntimeAdapter
from .sampler.compiled_model import CompiledModel
from .sampler.local import SamplerEngine
from .statevector import StatevectorEngine, unsupported_reason

_log = logging.getLogger(__name__)
DEFAULT_SHOTS = 1024
MAX_SHOTS = 10_000_000


def build_runner(
    model: Model,
    *,
    sampler: Any = None,
    shots: int | str | None = "auto",
    pass_manager: Any = None,
    pool: Executor | None = None,
    draws_per_job: int | None = None,
) -> Runner:
    """Check where and how a model is to run; nothing is submitted."""
    if isinstance(shots, str) and shots != "auto":
        raise ValueError(f'shots must be a whole number, None or "auto"; got {shots!r}')
    count = None if shots in (None, "auto") else whole_number("shots", shots, most=MAX_SHOTS)
    if draws_per_job is not None:
        draws_per_job = whole_number("draws_per_job", draws_per_job)
    if pool is not None and not isinstance(pool, Executor):
        raise TypeError(
            f"pool must be a concurrent.futures.Executor, got {type(pool).__name__}; "
            "for Dask, pass client.get_executor()"
        )
    engine: Engine
    if (reason := _why_a_sampler_is_needed(model, sampler, count)) is None:
        engine = StatevectorEngine(model)
    elif isinstance(sampler, NoisySimulator):
        count = DEFAULT_SHOTS if shots == "auto" else count
        adapter = adapter_for(sampler, model)
        compiled = CompiledModel.compile(model, adapter, count or DEFAULT_SHOTS, pass_manager)
        engine = noisy_engine(compiled, exact_votes=count is None)
    elif shots is None:
        raise ValueError(
            f"shots=None asks for exact votes, which only the built-in simulator gives, but "
            f"{reason}; pass shots={DEFAULT_SHOTS}"
        )
    else:
        count = count or DEFAULT_SHOTS
        engine = sampler_engine(model, sampler, count, pass_manager)
    _log.info("Running on %s, since %s", engine.info.name, reason or "no sampler is needed")
    runner = Runner(model, engine, count, pool, draws_per_job, reason if sampler is None else None)
    if runner.remote and pool is not None:
        raise ValueError(
            "a pool cannot be used with an IBM service, whose jobs already run side by side and "
            "whose credentials must stay in this process; pass pool=None"
        )
    return runner


def _why_a_sampler_is_needed(model: Model, sampler: Any, shots: int | None) -> str | None:
    if sampler is not None:
        return "a sampler was given"
    if shots is not None and isinstance(model.readout, ObservableReadout):
        return "observables are to be estimated from shots"

    return unsupported_reason(model)


def sampler_engine(model: Model, sampler: Any, shots: int, pass_manager: Any) -> Engine:
    """Check and compile a model for a sampler, a backend or (None) Aer; nothing is submitted."""
    adapter = None if sampler is None else adapt(sampler)
    if adapter is None or (isinstance(adapter, AerAdapter) and adapter.untuned):
        adapter = IdealAerAdapter(model.template)
    if not adapter.remote:
        return SamplerEngine(CompiledModel.compile(model, adapter, shots, pass_manager))
    if not isinstance(adapter, RuntimeAdapter):
        raise ValueError(
            f"{type(sampler).__name__} wraps a sampler of an IBM service, whose paid jobs could "
            "then not be journalled or resumed; pass that sampler or its backend directly"
        )

    return RuntimeEngine(CompiledModel.compile(model, adapter, shots, pass_manager), adapter)
