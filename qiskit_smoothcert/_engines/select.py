"""Chooses the engine for a model, and settles what ``shots="auto"`` means on it.

The classifier calls `build_runner` when it is built or copied. Nothing is submitted here.
"""

import logging
from collections.abc import Callable
from concurrent.futures import Executor
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any, Literal, cast

import numpy as np
from qiskit.transpiler import generate_preset_pass_manager

from .._circuits.expressions import parameters_of
from .._circuits.fingerprint import digest
from .._circuits.state_preparation import MAX_QUBITS as MAX_PREPARED_QUBITS
from .._circuits.wires import walk
from .._model.error_models import ERROR_MODELS
from .._model.inputs import InputState
from .._model.model import ConeCompiler, Model
from .._model.readout import ObservableReadout
from .._numbers import whole_number
from .._storage.identity import EngineDescription
from .._storage.schemas import StoredEngine
from .base import Copies, Engine, Pace, RemoteEngine, thread_count
from .device.adapter import Adapter
from .device.binding import RZZ_LIMIT
from .device.compiling import CompiledModel
from .device.copies import placed
from .device.engine import COPIES_NOTE, CompiledEngine
from .device.placement import TRANSPILER_SEED, best_layout, plain_target
from .device.target import Device
from .runtime import RuntimeEngine
from .samplers.aer import AerAdapter, FakeBackendAdapter, IdealAerAdapter
from .samplers.choose import adapt
from .samplers.engine import SamplerEngine, SplitEngine
from .samplers.ibm import RuntimeAdapter
from .samplers.idle import acts_along_wires
from .samplers.reference import StatevectorAdapter
from .samplers.wrappers import SmoothingAdapter
from .simulator import (
    MAX_QUBITS,
    NoisyEngine,
    NoisySimulator,
    StatevectorEngine,
    TooManyLiveQubitsError,
    UnsupportedError,
    adapter_for,
    modelled,
    noisy_engine,
    unsupported_reason,
)
from .simulator.noisy.simulator import CalibrationAdapter

_log = logging.getLogger(__name__)
DEFAULT_SHOTS = 1024
MAX_SHOTS = 10_000_000
_LEAST_AER_SECONDS = 1e-3  # For a draw. Anything quicker need not be compared with Aer.


@dataclass(frozen=True, eq=False)
class RunOptions:
    """Where and how the user wants a model to run."""

    sampler: Any = None
    shots: int | Literal["auto"] | None = "auto"
    pass_manager: Any = None
    pool: Executor | None = None
    draws_per_job: int | None = None
    copies: Copies = field(default_factory=Copies)
    """Without a device they have no effect, and are kept for later."""
    precision: float | None = None
    """Limits the built-in simulator's rounding of values."""
    saved_engine: StoredEngine | None = None
    """Where a loaded classifier ran, with what its pass manager made of the circuit there."""


@dataclass(frozen=True, eq=False)
class Runner:
    """A model with its engine. A classifier has one, and never changes it."""

    model: Model
    options: RunOptions
    """With the layouts of any copies filled in."""
    engine: Engine
    first_copy: Engine
    """The engine without any further copies of the circuit."""
    shots: int | None
    fallback_reason: str | None = None
    """Why the scores are not exact, if the user chose no sampler."""

    @property
    def single(self) -> "Runner":
        """The runner for the bare circuit, which has no draws to deal out to copies."""
        return replace(self, engine=self.first_copy)

    @property
    def remote(self) -> bool:
        return isinstance(self.engine, RemoteEngine)

    @property
    def billed(self) -> bool:
        """Whether it is a device whose jobs may cost money."""
        return self.engine.info.queued and not self.engine.info.simulated

    @property
    def may_be_built_otherwise(self) -> bool:
        """Physical sites and layouts depend on the calibration, and a head on the machine."""
        return bool(self.model.uncompiled or self.options.copies.layouts or self.model.head)

    @property
    def simulated_shots(self) -> int | None:
        """The shots to sample from the engine's scores, if those have no shot noise yet."""
        return self.shots if self.engine.info.exact else None

    def capacity(self, states: tuple[InputState, ...] | None) -> tuple[int, int]:
        """The most rows, and the most inputs, for one chunk."""
        rows, inputs = self.engine.capacity(states)
        return min(rows, self.options.draws_per_job or rows), inputs

    def pace(self, states: tuple[InputState, ...] | None, *, noisy: bool = True) -> Pace | None:
        """How fast draws are taken, and why; it refuses `noisy` ones that cannot be simulated."""
        try:
            pace = self.engine.pace(states, thread_count())
        except ValueError as refusal:
            if noisy or isinstance(refusal, UnsupportedError):
                raise
            return None  # The bare angles may make a Clifford circuit, which Aer runs at any width.
        if pace is None:
            return None
        reason = pace.reason
        if self.fallback_reason is not None and isinstance(self.engine, CompiledEngine):
            reason += f" (the faster built-in simulator is not used, since {self.fallback_reason})"
        if self.options.pool is not None:
            reason += ", unless the pool has more cores than this machine"
        return pace._replace(reason=reason)

    def describe(self, states: tuple[InputState, ...] | None) -> EngineDescription:
        engine = self.engine
        details = tuple(engine.details(states))
        settings = engine.settings() or {}
        if any(map(engine.has_sites_in, states or ())):
            settings = settings | {"sites in the preparations": True}
        return EngineDescription(engine.info.name, self.shots, settings, details)

    @cached_property
    def details_hash(self) -> str | None:
        """That of all which the engine's settings leave out, if anything; None if unknowable."""
        try:
            parts: list[object] = list(self.engine.details(None))
        except ValueError:
            return None
        if self.remote:
            parts.append(cast(CompiledEngine, self.engine).compiled.gates_hash)
        return digest(parts) if parts else ""

    def preparations_have_sites(self, states: tuple[InputState, ...] | None) -> bool:
        """Whether the sites cover all that prepares these states."""
        all_sites = self.model.chosen_sites is None
        return states is not None and all_sites and all(map(self.engine.has_sites_in, states))

    def moved_to(self, engine: Engine) -> "Runner":
        """The runner with the circuits and layouts of a run that is resumed."""
        copies, layouts = self.options.copies, engine.info.layouts
        if copies.layouts:
            copies = copies._replace(asked=len(layouts), layouts=layouts)
        if self.model.is_bare:  # Its circuit is not saved, so the copies must keep its qubits.
            device = cast(Device, cast(CompiledEngine, engine).compiled.adapter.device)
            copies = Copies("auto", device.name, layouts)
        options = replace(self.options, copies=copies)
        return replace(self, options=options, engine=engine, first_copy=engine)

    def to_stored(self) -> StoredEngine | None:
        """What a saved classifier must say of its engine; nothing if any ideal one will do."""
        if not isinstance(self.first_copy, CompiledEngine) or self.options.sampler is None:
            return None
        compiled, device = self.first_copy.compiled, self.first_copy.compiled.adapter.device
        is_ideal = isinstance(compiled.adapter, IdealAerAdapter | StatevectorAdapter)
        # A bare circuit has no offsets, so a classifier that loaded it would not be smoothed.
        keeps_circuit = compiled.pass_manager_ran and not self.model.is_bare
        if is_ideal and not keeps_circuit:
            return None
        compilation = compiled.stored() if keeps_circuit else None
        if compilation is not None and self.options.copies.asked != 1:
            compilation = compilation.replace(layouts=[])  # The copies have their own entry.
        return StoredEngine(
            name=self.engine.info.name,
            device=None if device is None else device.name,
            compilation=compilation,
            lost_pass_manager=keeps_circuit and compilation is None,
        )


def build_runner(model: Model, options: RunOptions) -> Runner:
    """Check the options, and choose and compile for an engine; nothing is submitted."""
    options = _checked(options)
    sampler, copies = options.sampler, options.copies
    if sampler is None:
        return _default_runner(model, options)
    shots = DEFAULT_SHOTS if options.shots == "auto" else options.shots
    engine_for: Callable[[CompiledModel], Any] = _sampler_engine
    adapter: Adapter
    if isinstance(sampler, NoisySimulator):
        adapter = adapter_for(sampler, model)
        engine_for = partial(noisy_engine, exact_votes=shots is None)
    elif shots is None:
        raise _no_exact_votes("a sampler was given")
    else:
        adapter = _adapter_for_sampler(model, sampler)
    compiled = _compile(model, adapter, shots or DEFAULT_SHOTS, options)
    if (device := compiled.adapter.device) is None or (
        copies.asked == 1 and not model.error_model.calibrated
    ):
        engine = first_copy = engine_for(compiled)
    else:
        copies = placed(copies, compiled, device)
        if copies.layouts not in ((), compiled.layouts):
            compiled = compiled.on(copies.layouts)
        engine, first_copy = _copies_engine(compiled, engine_for)
    if isinstance(engine, RemoteEngine) and options.pool is not None:
        raise ValueError(
            "a pool cannot be used with an IBM service, whose jobs already run side by side and "
            "whose credentials must stay in this process; pass pool=None"
        )
    _log.info("Running on %s, since a sampler was given", engine.info.name)
    return Runner(model, replace(options, copies=copies), engine, first_copy, shots)


def _default_runner(model: Model, options: RunOptions) -> Runner:
    """Exact scores where the built-in simulator has them, and otherwise shots."""
    shots = options.shots if isinstance(options.shots, int) else None
    engine: Engine
    reason: str | None = None
    try:
        if shots is not None and isinstance(model.readout, ObservableReadout):
            raise UnsupportedError("observables are to be estimated from shots")
        engine = StatevectorEngine(model, options.precision)
    except UnsupportedError as refusal:
        if options.shots is None:
            raise _no_exact_votes(str(refusal)) from None
        shots = shots or DEFAULT_SHOTS
        engine, reason = _ideal_shots(model, options, shots, refusal)
    _log.info("Running on %s, since %s", engine.info.name, reason or "no sampler is needed")
    return Runner(model, options, engine, engine, shots, reason)


def _ideal_shots(
    model: Model, options: RunOptions, shots: int, cause: UnsupportedError
) -> tuple[Engine, str]:
    """The cheaper of the built-in simulator and Aer, and why it is needed."""
    own, seconds, reason = None, np.inf, str(cause)
    if not isinstance(cause, TooManyLiveQubitsError):
        try:
            engine = StatevectorEngine(model, shots=shots)
            engine.kernel.require_room_for_states(MAX_QUBITS)
            own, seconds = engine, engine.kernel.seconds(has_states=engine.kernel.expects_states)
        except UnsupportedError as refusal:
            cause = refusal
            reason = reason if str(cause) in reason else f"{reason}, and {cause}"
    if own is not None and seconds < _LEAST_AER_SECONDS:
        return own, reason
    try:
        aer = SamplerEngine(_compile(model, _adapter_for_sampler(model, None), shots, options))
    except ValueError as refusal:
        if own is not None:
            return own, reason
        if not isinstance(cause, TooManyLiveQubitsError):
            raise
        raise ValueError(
            f"the built-in simulator cannot run this circuit, since {reason}; {cause.remedy}. "
            f"For Aer, {refusal}"
        ) from None
    if own is not None and seconds < (cast(Pace, aer.pace(None, 1)).seconds or np.inf):
        return own, reason
    return aer, reason


def _no_exact_votes(reason: str) -> ValueError:
    return ValueError(
        f"shots=None asks for exact votes, which only the built-in simulator gives, but {reason}; "
        f"pass shots={DEFAULT_SHOTS}"
    )


def without_shots(runner: Runner) -> Runner:
    """The first copy with exact votes, which only the built-in simulators give."""
    options = replace(runner.options, shots=None)
    if not isinstance(options.sampler, NoisySimulator):
        return build_runner(runner.model, options)
    engine = noisy_engine(cast(CompiledEngine, runner.first_copy).compiled, exact_votes=True)
    return Runner(runner.model, options, engine, engine, None)


def bare_runner(runner: Runner) -> Runner:
    """The runner for the circuit as it runs without smoothing, on the qubits of its first copy."""
    runner, model = runner.single, runner.model.bare
    if model is runner.model:
        return runner
    engine: Engine
    if not isinstance(runner.engine, CompiledEngine):
        shots = None if runner.engine.info.exact else runner.shots
        engine = StatevectorEngine(model, runner.options.precision, shots)
        return replace(runner, model=model, engine=engine, first_copy=engine)
    own = runner.engine.compiled
    if (device := own.adapter.device) is not None:
        _require_own_gates(model, device, runner.options.pass_manager)
    compiled = CompiledModel.compile(model, own.adapter, own.shots, None)
    if device is not None and compiled.layout != own.layout:
        compiled = compiled.on([own.layout])
    if own.adapter.gives_slopes:
        engine = noisy_engine(compiled, exact_votes=runner.shots is None)
    else:
        engine = _sampler_engine(compiled)
    return replace(runner, model=model, engine=engine, first_copy=engine)


def _require_own_gates(model: Model, device: Device, pass_manager: Any) -> None:
    """Refuse where a device would run other gates than the user's fractional ones."""
    given, running = (set(each.circuit.count_ops()) for each in (model.as_written, model))
    native = given <= {*device.target.operation_names, "barrier"}
    if native and pass_manager is None and (lost := (given - running) & {"rx", "rzz"}):
        raise ValueError(
            f"the circuit's {min(lost)} was compiled into other gates for smoothing, so a bare "
            "bound would not be about it; transpile the circuit for the backend first"
        )
    for instruction, _, _ in walk(model.circuit) if device.limits_rzz else ():
        if instruction.name != "rzz":
            continue
        if parameters_of(angle := instruction.params[0]) or not 0 <= float(angle) <= RZZ_LIMIT:
            raise ValueError(
                f"{device.name} folds rzz({angle}) into its range with further pulses, so the bare "
                "circuit has no bound; compile the circuit to cz"
            )


def _checked(options: RunOptions) -> RunOptions:
    shots, draws_per_job = options.shots, options.draws_per_job
    if isinstance(shots, str) and shots != "auto":
        raise ValueError(f'shots must be a whole number, None or "auto"; got {shots!r}')
    if shots not in (None, "auto"):
        shots = whole_number("shots", shots, most=MAX_SHOTS)
    if draws_per_job is not None:
        draws_per_job = whole_number("draws_per_job", draws_per_job)
    if options.pool is not None and not isinstance(options.pool, Executor):
        raise TypeError(
            f"pool must be a concurrent.futures.Executor, got {type(options.pool).__name__}; "
            "for Dask, pass client.get_executor()"
        )
    return replace(options, shots=shots, draws_per_job=draws_per_job)


def _compile(model: Model, adapter: Adapter, shots: int, options: RunOptions) -> CompiledModel:
    """On the device where it was saved, a loaded classifier keeps its pass manager's work."""
    saved, device = options.saved_engine, adapter.device
    if (
        saved is None
        or options.sampler is None
        or saved.device != (None if device is None else device.name)
        or not (saved.compilation or saved.lost_pass_manager)
    ):
        return CompiledModel.compile(model, adapter, shots, options.pass_manager)
    problem = "the file could not keep its work for these sites"
    if saved.compilation is not None:
        violation = device and device.violation(saved.compilation.qpy.circuit())
        if not violation:
            return CompiledModel.from_stored(model, adapter, shots, saved.compilation)
        problem = f"its work no longer fits: {violation}"
    raise ValueError(
        f"a pass manager compiled the classifier for {saved.name}, and {problem}; pass it, or None "
        "for the preset one, as in load(path).with_options(sampler=..., pass_manager=...)"
    )


def model_of_device(runner: Runner, max_copies: int) -> Runner:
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
        first.kernel.require_room_for_states(MAX_PREPARED_QUBITS)
    except UnsupportedError as reason:
        raise ValueError(
            f"the pilot needs NoisySimulator, which cannot run this circuit, since {reason}; "
            "choose the settings yourself, and price them with plan(X)"
        ) from None
    layouts = placed(Copies("auto"), compiled, device).layouts if max_copies > 1 else ()
    if len(layouts) < 2:  # A single copy stays where it was compiled.
        return Runner(own.model, RunOptions(), first, first, own.shots)
    engines = _copies_engine(compiled.on(layouts[:max_copies]), noisy_engine)
    return Runner(own.model, RunOptions(), *engines, own.shots)


def without_noise(runner: Runner) -> Runner:
    """A `NoisySimulator`'s compiled circuit, run flawlessly. Its copies then do not differ."""
    own = cast(CompiledEngine, runner.first_copy).compiled
    adapter = cast(CalibrationAdapter, own.adapter).without_noise
    compiled = CompiledModel(own.model, adapter, own.shots, own.base, names=own.names)
    try:
        engine = NoisyEngine(compiled, exact_votes=runner.shots is None)
    except UnsupportedError as reason:
        raise ValueError(
            f'fault_rate="device" needs the built-in simulator, but {reason}; pass a number'
        ) from None
    notes = (*engine.info.notes, *([COPIES_NOTE] if runner.engine.info.copies > 1 else []))
    engine.kernel.uses_threads = False
    engine.info = replace(engine.info, queued=False, threaded=True, notes=notes)
    return replace(runner, engine=engine, first_copy=engine)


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
    return sampler is None and unsupported_reason(model) is None


def _adapter_for_sampler(model: Model, sampler: Any) -> Adapter:
    """That for a sampler, a backend or (None) Aer."""
    adapter = None if sampler is None else adapt(sampler)
    if adapter is None or (isinstance(adapter, AerAdapter) and adapter.untuned):
        adapter = IdealAerAdapter(model.template)
    if adapter.remote and not isinstance(adapter, RuntimeAdapter):
        raise ValueError(
            f"{type(sampler).__name__} wraps a sampler of an IBM service, whose paid jobs could "
            "then not be journalled or resumed; pass that sampler or its backend directly"
        )
    if isinstance(adapter, SmoothingAdapter):
        adapter.check_names({parameter.name for parameter in model.columns})
    return adapter


def _sampler_engine(compiled: CompiledModel) -> Engine:
    if isinstance(adapter := compiled.adapter, RuntimeAdapter) and adapter.remote:
        return RuntimeEngine(compiled, adapter)
    return SamplerEngine(compiled)


def _copies_engine(
    compiled: CompiledModel, engine_for: Callable[[CompiledModel], Any]
) -> tuple[Engine, Engine]:
    """The engine for all the layouts, and one for the first alone."""
    adapter = compiled.adapter
    if len(compiled.layouts) == 1:
        return (engine_for(compiled),) * 2
    if adapter.remote:
        return engine_for(compiled), engine_for(compiled.on(compiled.layouts[:1]))
    if not isinstance(adapter, AerAdapter | FakeBackendAdapter | RuntimeAdapter):
        raise ValueError(
            f"copies run on IBM's service, a fake backend or a NoisySimulator, but the sampler for "
            f"{adapter.name} is none of them; pass the backend itself, or copies=1"
        )
    split = SplitEngine(compiled, engine_for)
    return split, split.engines[0]


def compiler_for(model: Model, noise_on: str, sampler: Any) -> Any:
    """A pass manager for the sampler's device, if calibration sites need one that is not given.

    A circuit that has such sites already is kept wherever its gates fit, as sigma was set for them.
    """
    if not ERROR_MODELS[noise_on].calibrated or sampler is None:
        return None
    if (device := (adapter := adapt(sampler)).device) is None:
        return None
    circuit = model.placement.circuit if model.noise_on == noise_on else model.circuit
    target, gates = plain_target(device.target), {step.name for step, _, _ in walk(circuit)}
    if gates <= {*target.operation_names, "barrier"} and (
        best_layout(circuit, set(), target) is not None
    ):
        return None
    preset = generate_preset_pass_manager(
        2, target=target, seed_transpiler=TRANSPILER_SEED, qubits_initially_zero=False
    )
    # A simulator's noise may be meant to bring other qubits to the readout.
    may_cut = acts_along_wires(adapter) or not adapter.capabilities.simulated
    return ConeCompiler(preset) if may_cut else preset
