"""`SmoothedSampler`, a sampler that runs each shot, or group of shots, at freshly perturbed angles.

This module speaks Qiskit's PUB interface, and `SmoothingAdapter` adds the noise. A result must have
the shape that the wrapped sampler would have given.
"""

import math
import threading
from collections.abc import Callable, Iterable, Mapping
from typing import Any, NamedTuple

import numpy as np
from qiskit.circuit import Parameter, QuantumCircuit
from qiskit.primitives import (
    BasePrimitiveJob,
    BaseSamplerV2,
    BitArray,
    DataBin,
    PrimitiveResult,
    SamplerPubLike,
    SamplerPubResult,
)
from qiskit.primitives.containers.sampler_pub import SamplerPub

from ._engines.base import Pace, thread_count
from ._engines.device.adapter import PROBE_NAME
from ._engines.device.binding import BindableCircuit
from ._engines.device.target import SECONDS_PER_JOB, USUAL_SECONDS
from ._engines.samplers.choose import adapt
from ._engines.samplers.wrappers import SmoothingAdapter
from ._engines.select import DEFAULT_SHOTS
from ._engines.simulator import NoisySimulator
from ._execution.budget import UNASKED_SECONDS
from ._execution.job import Job
from ._execution.progress import Forecast
from ._execution.streams import Purpose, stream
from ._internals.machine_learning import is_renamed
from ._methods.shots import BuiltInAdapter
from ._model.arguments import parameter_names, read_sizes
from ._model.renaming import refuse_gradient, sigma_of_angles
from ._numbers import Floats, real_number, resolve_seed, whole_number

_counting = threading.Lock()


class SmoothedSampler(BaseSamplerV2):  # type: ignore[misc]
    """Wraps a sampler so that Gaussian noise is added to the parameter values of every PUB.

    It goes wherever a sampler does. Its counts average over the noise, which is no certificate:
    for that, use :class:`SmoothedClassifier`. As that class's ``sampler``, it emulates a device
    whose angles err.

    Args:
        sampler: Any ``BaseSamplerV2`` or ``BackendV2``. It is not changed, and the circuits
            must be ones that it takes: they are not transpiled. ``None`` or a
            :class:`NoisySimulator` is the built-in simulator, or Aer for a circuit that it cannot
            run.
        sigma: The noise's standard deviation in radians: one number, or a mapping from
            parameters, parameter vectors or names, in which case other parameters have none.
        parameters: The parameters to perturb, matched by name. ``None`` perturbs them all,
            those that carry data included.
        shots_per_draw: How many consecutive shots share one draw of the noise. A row's last
            group is smaller if the shots are not a multiple of it.
        seed: Makes a sequence of calls reproducible; each call still has draws of its own.
        budget: The most QPU seconds that one call may be estimated at on a paid device; 60 by
            default.

    Example:
        >>> from qiskit.circuit import Parameter, QuantumCircuit
        >>> circuit = QuantumCircuit(1)
        >>> _ = circuit.ry(Parameter("t"), 0)
        >>> circuit.measure_all()
        >>> sampler = SmoothedSampler(None, sigma=0.3, seed=0)
        >>> sampler.run([(circuit, [0.0])], shots=100).result()[0].data.meas.num_shots
        100
    """

    def __init__(
        self,
        sampler: Any,
        sigma: float | Mapping[Any, float],
        *,
        parameters: Iterable[Parameter | str] | None = None,
        shots_per_draw: int = 1,
        seed: int | None = None,
        budget: float | None = None,
    ) -> None:
        self._budget = UNASKED_SECONDS if budget is None else real_number("budget", budget)
        self._shots_per_draw = whole_number("shots_per_draw", shots_per_draw)
        is_built_in = sampler is None or isinstance(sampler, NoisySimulator)
        self._inner = BuiltInAdapter(sampler) if is_built_in else adapt(sampler)
        self._sigma = _sigma_by_name(sigma, parameters)
        self._smoothing = SmoothingAdapter(self._inner, self._sigma, self._shots_per_draw)
        self._seed = None if seed is None else resolve_seed(seed)
        self._calls = 0
        options = getattr(sampler, "options", None)
        defaults = (getattr(holder, "default_shots", None) for holder in (sampler, options))
        self._default_shots = next((n for n in defaults if isinstance(n, int)), DEFAULT_SHOTS)

    @property
    def default_shots(self) -> int:
        """The shots of a PUB that names none: the wrapped sampler's default, or else 1024."""
        return self._default_shots

    @property
    def seed(self) -> int | None:
        """The seed that was given, if any."""
        return self._seed

    def run(self, pubs: Iterable[SamplerPubLike], *, shots: int | None = None) -> BasePrimitiveJob:
        """Check the PUBs and start sampling them.

        Args:
            pubs: Circuits, or tuples of a circuit, parameter values and optionally shots.
            shots: The shots of each PUB that names none.

        Returns:
            A job whose result has, for each PUB, a ``BitArray`` of the PUB's shape and shots
            for each classical register.

        Raises:
            ValueError: If a PUB is invalid, none has a parameter that was chosen for noise, the
                call would pass the budget, or it comes from a gradient that changes the noise.
        """
        shots = self._default_shots if shots is None else shots
        coerced = [SamplerPub.coerce(pub, shots) for pub in pubs]
        circuits = {id(pub.circuit): pub.circuit for pub in coerced}.values()
        smoothing = self._smoothing
        if any(map(is_renamed, circuits)):
            if isinstance(self._inner, SmoothingAdapter):
                refuse_gradient("changes the noise of the SmoothedSampler inside this one")
            sigma = sigma_of_angles(self._checked_sigma)
            smoothing = SmoothingAdapter(self._inner, sigma, self._shots_per_draw)
        # A sampler that wraps this one is probed with a circuit that is not the user's.
        elif own := [circuit for circuit in circuits if circuit.name != PROBE_NAME]:
            smoothing.check_names({p.name for circuit in own for p in circuit.parameters})
        cancelled = threading.Event()
        return Job(self._work(coerced, smoothing, self._budget, cancelled), cancelled)

    def _checked_sigma(self, circuit: QuantumCircuit) -> dict[str, float]:
        """That of each of the circuit's parameters, in their order."""
        names = [parameter.name for parameter in circuit.parameters]
        self._smoothing.check_names(names)
        if isinstance(self._sigma, dict):
            return {name: self._sigma.get(name, 0.0) for name in names}
        return dict.fromkeys(names, self._sigma)

    def _next_stream(self) -> np.random.Generator:
        with _counting:
            call, self._calls = self._calls, self._calls + 1
        return stream(resolve_seed(self._seed), Purpose.SAMPLER, call)

    def _work(
        self,
        pubs: list[SamplerPub],
        smoothing: SmoothingAdapter,
        budget: float,
        cancelled: threading.Event,
    ) -> Callable[[], PrimitiveResult]:
        """Check the PUBs, and give the function that samples them."""
        # PUBs of one circuit share the wrapped sampler's jobs; a SamplerQNN sends one a row.
        groups: dict[tuple[int, int], _Group] = {}
        for position, pub in enumerate(pubs):
            if (key := (id(pub.circuit), pub.shots)) not in groups:
                groups[key] = _Group(self._prepared(pub.circuit, pub.shots), pub.shots, [])
            metadata = {
                "shots": pub.shots,
                "shots_per_draw": self._shots_per_draw,
                "circuit_metadata": dict(pub.circuit.metadata),
            }
            table = _table(pub, groups[key].bindable)
            groups[key].members.append(_Member(position, table, pub.shape, metadata))
        self._check_price(list(groups.values()), budget)
        self._warn_if_long(list(groups.values()))
        rng = self._next_stream()

        def work() -> PrimitiveResult:
            results: dict[int, SamplerPubResult] = {}
            for group in groups.values():
                results |= self._sample(smoothing, group, rng, cancelled)
            return PrimitiveResult([results[i] for i in sorted(results)], metadata={"version": 2})

        return work

    def _check_price(self, groups: list["_Group"], budget: float) -> None:
        if (device := self._inner.device) is None or self._inner.capabilities.simulated:
            return
        seconds = 0.0
        for bindable, shots, members in groups:
            executions = shots * sum(len(member.table) for member in members)
            running = executions * device.seconds_per_execution(bindable.circuit)
            seconds += running + SECONDS_PER_JOB * math.ceil(running / USUAL_SECONDS)
        if seconds > budget:
            raise ValueError(
                f"the call would take about {seconds:,.1f} QPU seconds, past the budget of "
                f"{budget:g}, so nothing was submitted; ask for fewer shots, or give "
                "SmoothedSampler a larger budget="
            )

    def _warn_if_long(self, groups: list["_Group"]) -> None:
        """Also refuses a circuit that is too wide to simulate."""
        draws, seconds, reason = 0, 0.0, ""
        for bindable, shots, members in groups:
            if bindable.parameters:  # Others may be Clifford circuits, which Aer runs at any width.
                size = min(shots, self._shots_per_draw)
                each, reason = self._inner.pace(bindable, size, thread_count())
                count = sum(len(member.table) for member in members) * math.ceil(shots / size)
                draws, seconds = draws + count, seconds + count * (each or 0)
        if seconds:
            advice = "raise shots_per_draw=, or ask for fewer shots"
            Forecast(Pace(seconds / draws, reason), advice).expect(draws, draws)

    def _prepared(self, circuit: QuantumCircuit, shots: int) -> BindableCircuit:
        if not circuit.cregs:
            raise ValueError(
                f"the circuit {circuit.name!r} has no classical register, so there is "
                "nothing to sample; add measurements, for example with measure_all()"
            )
        if (device := self._smoothing.device) and (violation := device.violation(circuit)):
            raise ValueError(
                f"the circuit {circuit.name!r} does not fit the backend: {violation}; "
                "compile it with generate_preset_pass_manager(backend=backend) first"
            )
        bindable = self._smoothing.prepare(self._smoothing.runnable(circuit))
        self._smoothing.check(bindable, shots)
        return bindable

    def _sample(
        self,
        smoothing: SmoothingAdapter,
        group: "_Group",
        rng: np.random.Generator,
        cancelled: threading.Event,
    ) -> dict[int, SamplerPubResult]:
        table = np.concatenate([member.table for member in group.members])
        parts = list(smoothing.run(group.bindable, table, group.shots, rng, cancelled))
        ends = np.cumsum([len(member.table) for member in group.members])
        fields: list[dict[str, BitArray]] = [{} for _ in group.members]
        for register in group.bindable.circuit.cregs:
            empty = np.zeros((0, group.shots, -(-register.size // 8)), dtype=np.uint8)
            packed = np.concatenate([empty, *(part[register.name] for part in parts)])
            for own, member, rows in zip(
                fields, group.members, np.split(packed, ends), strict=False
            ):
                own[register.name] = BitArray(
                    rows.reshape(*member.shape, *packed.shape[1:]), register.size
                )
        return {
            member.position: SamplerPubResult(DataBin(**own, shape=member.shape), member.metadata)
            for own, member in zip(fields, group.members, strict=True)
        }


class _Member(NamedTuple):
    position: int
    table: Floats
    shape: tuple[int, ...]
    metadata: dict[str, Any]


class _Group(NamedTuple):
    bindable: BindableCircuit
    shots: int
    members: list[_Member]


def _table(pub: SamplerPub, bindable: BindableCircuit) -> Floats:
    values = pub.parameter_values.as_array(pub.circuit.parameters)
    table = np.array(values, dtype=float).reshape(pub.size, pub.circuit.num_parameters)
    if not np.isfinite(table).all():
        raise ValueError(
            f"parameter values must be finite, got {table[~np.isfinite(table)][0]}; replace or "
            "remove NaN and infinite values"
        )
    # Expanding a gate may drop a parameter that has no effect.
    column_of = {parameter: column for column, parameter in enumerate(pub.circuit.parameters)}
    return table[:, [column_of[parameter] for parameter in bindable.parameters]]


def _sigma_by_name(sigma: Any, parameters: Any) -> float | dict[str, float]:
    chosen = None if parameters is None else parameter_names(parameters, "parameters")
    sizes = read_sizes("sigma", sigma)
    if not isinstance(sizes, dict):
        if sizes.ndim:
            raise TypeError(
                f"sigma must be one number or a mapping, got {sigma!r:.60}; for one value a "
                "parameter, pass dict(zip(parameters, sigma))"
            )
        return float(sizes) if chosen is None else dict.fromkeys(chosen, float(sizes))
    if missing := [name for name in chosen or () if name not in sizes]:
        raise ValueError(f"parameters has {missing[0]} but sigma does not; give it a sigma")
    return sizes if chosen is None else {name: sizes[name] for name in chosen}
