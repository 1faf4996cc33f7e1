"""Chooses the engine for a model, and settles what ``shots="auto"`` means on it.

The classifier calls `build_runner` when it is built or copied. Nothing is submitted here.
"""

import logging
from collections.abc import Callable
from concurrent.futures import Executor
from dataclasses import replace
from functools import partial
from typing import Any, cast

from qiskit.transpiler import generate_preset_pass_manager

from .._circuits.wires import walk
from .._model.error_models import ERROR_MODELS
from .._model.model import Model
from .._model.readout import ObservableReadout
from .._numbers import whole_number
from .base import Copies, Engine
from .device.compiling import CompiledModel
from .device.copies import placed
from .device.engine import CompiledEngine
from .device.placement import TRANSPILER_SEED, best_layout, plain_target
from .device.target import Device
from .runner import Runner
from .runtime import RuntimeEngine
from .samplers.aer import AerAdapter, FakeBackendAdapter
from .samplers.aer_ideal import IdealAerAdapter
from .samplers.choose import adapt
from .samplers.engine import SamplerEngine, SplitEngine
from .samplers.ibm import RuntimeAdapter
from .simulator import (
    NoisyEngine,
    NoisySimulator,
    StatevectorEngine,
    UnsupportedError,
    adapter_for,
    modelled,
    noisy_engine,
    unsupported_reason,
)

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
    copies: Copies = Copies(),  # noqa: B008
    precision: float | None = None,
) -> Runner:
    """Check where and how a model is to run; nothing is submitted.

    Without a device, `copies` have no effect and are kept for later. `precision` limits the
    built-in simulator's rounding of values.
    """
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
    engine_for: Callable[[CompiledModel], Any] = _sampler_engine
    if (reason := _why_a_sampler_is_needed(model, sampler, count)) is None:
        compiled = None
    elif isinstance(sampler, NoisySimulator):
        count = DEFAULT_SHOTS if shots == "auto" else count
        adapter = adapter_for(sampler, model)
        compiled = CompiledModel.compile(model, adapter, count or DEFAULT_SHOTS, pass_manager)
        engine_for = partial(noisy_engine, exact_votes=count is None)
    elif shots is None:
        raise ValueError(
            f"shots=None asks for exact votes, which only the built-in simulator gives, but "
            f"{reason}; pass shots={DEFAULT_SHOTS}"
        )
    else:
        count = count or DEFAULT_SHOTS
        compiled = _compiled_for(model, sampler, count, pass_manager)
    engine: Engine
    first_copy: Engine
    if compiled is None:
        engine = first_copy = StatevectorEngine(model, precision)
    elif copies.asked == 1 or (device := compiled.adapter.device) is None:
        engine = first_copy = engine_for(compiled)
    else:
        copies = placed(copies, compiled, device)
        engine, first_copy = _copies_engine(compiled.on(copies.layouts), engine_for)
    _log.info("Running on %s, since %s", engine.info.name, reason or "no sampler is needed")
    fallback = reason if sampler is None else None
    runner = Runner(model, engine, first_copy, copies, count, pool, draws_per_job, fallback)
    if runner.remote and pool is not None:
        raise ValueError(
            "a pool cannot be used with an IBM service, whose jobs already run side by side and "
            "whose credentials must stay in this process; pass pool=None"
        )
    return runner


def model_of_device(runner: Runner, most_copies: int) -> Runner:
    """The noisy simulator of the runner's device, with its good copies up to a number."""
    engine = runner.first_copy
    if not isinstance(engine, CompiledEngine) or not engine.info.queued:
        raise ValueError(
            f"a budget is in QPU seconds, but {engine.info.name} is not a device that takes shots; "
            "ask clf.with_options(sampler=NoisySimulator(backend), shots=64)"
        )
    own = engine.compiled
    device = cast(Device, own.adapter.device)
    compiled = CompiledModel(own.model, modelled(own.adapter, device), own.shots, own.base)
    try:
        first = NoisyEngine(compiled, exact_votes=False)
        if not first.info.exact:
            raise UnsupportedError("it reads observables")
    except UnsupportedError as reason:
        raise ValueError(
            f"the pilot needs exact probabilities from NoisySimulator, but {reason}; ask "
            "advise(X, executions=...) and plan(X) instead"
        ) from None
    layouts = placed(Copies("auto"), compiled, device).layouts if most_copies > 1 else ()
    if len(layouts) < 2:  # A single copy stays where it was compiled.
        return Runner(own.model, first, first, Copies(), own.shots)
    engines = _copies_engine(compiled.on(layouts[:most_copies]), noisy_engine)
    return Runner(own.model, *engines, Copies(), own.shots)


def for_pricing(runner: Runner, simulator: Runner, shots: int, copies: int) -> Runner:
    """The runner with other shots, on the first layouts of its `model_of_device`. It cannot run."""
    own, laid_out = (cast(CompiledEngine, each.engine).compiled for each in (runner, simulator))
    engine, first_copy = (
        CompiledEngine(CompiledModel(own.model, own.adapter, shots, laid_out.base, layouts=layouts))
        for layouts in (laid_out.layouts[:copies], ())
    )
    return replace(runner, engine=engine, first_copy=first_copy, shots=shots)


def runs_exactly(model: Model, sampler: Any) -> bool:
    """Whether ``shots="auto"`` means no shots at all."""
    return _why_a_sampler_is_needed(model, sampler, None) is None


def _why_a_sampler_is_needed(model: Model, sampler: Any, shots: int | None) -> str | None:
    if sampler is not None:
        return "a sampler was given"
    if shots is not None and isinstance(model.readout, ObservableReadout):
        return "observables are to be estimated from shots"

    return unsupported_reason(model)


def _compiled_for(model: Model, sampler: Any, shots: int, pass_manager: Any) -> CompiledModel:
    """Check and compile a model for a sampler, a backend or (None) Aer."""
    adapter = None if sampler is None else adapt(sampler)
    if adapter is None or (isinstance(adapter, AerAdapter) and adapter.untuned):
        adapter = IdealAerAdapter(model.template)
    if adapter.remote and not isinstance(adapter, RuntimeAdapter):
        raise ValueError(
            f"{type(sampler).__name__} wraps a sampler of an IBM service, whose paid jobs could "
            "then not be journalled or resumed; pass that sampler or its backend directly"
        )
    return CompiledModel.compile(model, adapter, shots, pass_manager)


def _sampler_engine(compiled: CompiledModel) -> Engine:
    if isinstance(adapter := compiled.adapter, RuntimeAdapter) and adapter.remote:
        return RuntimeEngine(compiled, adapter)
    return SamplerEngine(compiled)


def _copies_engine(
    compiled: CompiledModel, engine_for: Callable[[CompiledModel], Any]
) -> tuple[Engine, Engine]:
    """The engine for all the layouts, and one for the first alone."""
    adapter = compiled.adapter
    if len(compiled.layouts) == 1 or adapter.remote:
        return engine_for(compiled), engine_for(compiled.on(compiled.layouts[:1]))
    if not isinstance(adapter, AerAdapter | FakeBackendAdapter | RuntimeAdapter):
        raise ValueError(
            f"copies run on IBM's service, a fake backend or a NoisySimulator, but the sampler for "
            f"{adapter.name} is none of them; pass the backend itself, or copies=1"
        )
    split = SplitEngine(compiled, engine_for)
    return split, split.engines[0]


def compiler_for(spec: Model, noise_on: str, sampler: Any) -> Any:
    """A pass manager for the sampler's device, if calibration sites need one that is not given.

    A circuit that has such sites already is kept wherever its gates fit, as sigma was set for them.
    """
    if not ERROR_MODELS[noise_on].calibrated or sampler is None:
        return None
    if (device := adapt(sampler).device) is None:
        return None
    circuit = spec.placement.circuit if spec.noise_on == noise_on else spec.circuit
    target, gates = plain_target(device.target), {step.name for step, _, _ in walk(circuit)}
    if gates <= {*target.operation_names, "barrier"} and (
        best_layout(circuit, set(), target) is not None
    ):
        return None
    return generate_preset_pass_manager(
        2, target=target, seed_transpiler=TRANSPILER_SEED, qubits_initially_zero=False
    )
