"""`SmoothedEstimator`, which certifies expectation values as the classifier certifies classes.

It speaks Qiskit's PUB interface, checks what the user passes and delegates: each PUB becomes models
on the classifier's engines, and `Estimation` does the work.
"""

import math
from collections import defaultdict
from collections.abc import Hashable, Iterable
from contextlib import ExitStack, closing
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Literal

import numpy as np
from qiskit import QuantumCircuit
from qiskit.circuit import Parameter, ParameterVector
from qiskit.primitives import (
    BaseEstimatorV2,
    BasePrimitiveJob,
    EstimatorPubLike,
    PrimitiveResult,
    PubResult,
)
from qiskit.primitives.containers.estimator_pub import EstimatorPub

from ._circuits.fingerprint import snapshot
from ._circuits.flatten import check_pass_manager, flattened
from ._engines.goal import read_goal
from ._engines.select import MAX_SHOTS, Runner, RunOptions, build_runner, compiler_for, runs_exactly
from ._execution.budget import Plan
from ._execution.execute import Controls
from ._execution.job import Job
from ._execution.streams import Seed
from ._internals.machine_learning import is_renamed
from ._methods.estimate import Estimation, EstimatorPart, plan_estimation
from ._methods.recent import cached
from ._model.arguments import parameter_names, per_site, read_sizes, read_tolerance, vector_of
from ._model.building import build_value_model
from ._model.error_models import ERROR_MODELS
from ._model.model import Model
from ._model.pubs import Terms, operator_of, requests_of
from ._model.renaming import current_renamings, refuse_gradient, sigma_of_angles
from ._model.tolerance import DEVICE, means_device
from ._notes import Note, announce
from ._numbers import Floats, one_of, whole_number
from ._storage.files import FilePath, has_content
from ._storage.identity import circuit_key
from ._storage.journal import Journal
from .stats._median import MedianBand

_LARGEST_SHIFTED_SIGMA = 0.05
"""A median is no sinusoid of an angle. Up to here, the shift rule errs by about 1% of its size."""

_CEILINGS = Note(
    "ceilings",
    "The band covers every fixed error at the sites whose infidelity, for the pulse that runs, is "
    "at most the published rate. It is about these ceilings under the simulated noise, not the "
    "real device.",
)
_NO_SITES = Note(
    "no-sites",
    "The circuit has no sites, so its band is the plain value and covers no error in its angles.",
    'pass their values in the PUB instead of binding them, or pass noise_on="angles"',
)


@dataclass(frozen=True, eq=False)
class _NoisyCircuit:
    """A circuit with its sites and noise, and the runners that have been built for it."""

    model: Model
    sigma: Floats
    tolerance: Floats | None
    runners: dict[Hashable, Runner] = field(default_factory=dict)


class SmoothedEstimator(BaseEstimatorV2):  # type: ignore[misc]
    """An estimator whose values come with a band that holds under errors in the gate angles.

    A *draw* evaluates an observable with Gaussian noise on the angles, and the smoothed value is
    the median over draws. The data of each result has four arrays of the PUB's shape:

    - ``evs`` estimates the median, and ``stds`` is its standard error. Without shots it is a
      smooth function of the parameter values, which any optimizer can follow.
    - ``lower`` and ``upper`` bound the smoothed value under every error with
      ``||error / sigma|| <= radius``. They also bound the bare value on at least
      ``2 * Phi(radius) - 1`` of the devices whose errors are Gaussian with this sigma. They
      come from other draws than ``evs``, so they also hold where an optimizer has stopped.

    Args:
        sigma: The standard deviation of the noise: one number, one for each site, or a mapping by
            parameter, parameter vector, site name or kind of site, the rest being 0.
        radius: The size of the errors to cover, in units of sigma.
        tolerance: In place of ``radius``, the error to cover on all sites at once and in either
            direction. It takes the same forms as ``sigma``, or ``"device"`` for what the published
            rates of a ``NoisySimulator``'s backend allow, under that simulator's noise.
        parameters: With ``noise_on="parameters"``, the ones to perturb: parameters, parameter
            vectors, or the names of either. ``None`` is all, those that carry data included.
        noise_on: As for :class:`SmoothedClassifier`.
        num_samples: The draws for each band. ``evs`` takes as many again, or a quarter with shots.
        alpha: For each value, the most probability that its band is too narrow.
        sampler: Any ``BaseSamplerV2`` or ``BackendV2``. ``None`` is the built-in simulator, or Aer
            for a circuit that it cannot run.
        shots: The shots of a draw, in each measurement basis; ``None`` gives exact values.
            ``"auto"`` is exact on the built-in simulator, and elsewhere ``1 / precision**2``, or
            1024 without a precision.
        pass_manager: Compiles each circuit for the sampler, in place of a preset one.
        seed: Fixes every draw. If ``None``, one is drawn now and recorded. Other circuits,
            observables or parameter values get other bands, and a repeated call gets the same.

    Example:
        >>> from qiskit.circuit import Parameter, QuantumCircuit
        >>> circuit = QuantumCircuit(1)
        >>> _ = circuit.ry(Parameter("t"), 0)
        >>> data = SmoothedEstimator(0.1, seed=0).run([(circuit, "Z", [1.0])]).result()[0].data
        >>> print(f"{data.evs:.2f} stays between {data.lower:.2f} and {data.upper:.2f}")
        0.54 stays between 0.44 and 0.63
    """

    def __init__(
        self,
        sigma: Any,
        *,
        radius: float = 1.0,
        tolerance: Any = None,
        parameters: Iterable[Parameter | ParameterVector | str] | None = None,
        noise_on: str = "parameters",
        num_samples: int = 2000,
        alpha: float = 0.001,
        sampler: Any = None,
        shots: int | Literal["auto"] | None = "auto",
        pass_manager: Any = None,
        seed: int | None = None,
    ) -> None:
        self._noise_on = one_of("noise_on", noise_on, ERROR_MODELS)
        if tolerance is not None and radius != 1.0:
            raise ValueError(f"tolerance sets the radius, so it cannot go with radius={radius!r}")
        if parameters is not None and not ERROR_MODELS[noise_on].on_weights:
            raise ValueError(
                f"parameters chooses among weights, but noise_on is {noise_on!r}; to choose among "
                "those sites, pass sigma as a mapping by site name or kind"
            )
        check_pass_manager(pass_manager)
        if shots is not None and shots != "auto":
            shots = whole_number('shots, unless it is None or "auto",', shots, most=MAX_SHOTS)
        # A tolerance's radius depends on each circuit's sites, so it is checked with the circuit.
        self._band = MedianBand.of(num_samples, alpha, radius if tolerance is None else 0)
        self._sigma = read_sizes("sigma", sigma)
        self._on_device = means_device(tolerance, "tolerance")
        self._tolerance = None
        if tolerance is not None and not self._on_device:
            self._tolerance = read_sizes("tolerance", tolerance)
        self._parameters = None if parameters is None else parameter_names(parameters, "parameters")
        self._sampler, self._shots, self._pass_manager = sampler, shots, pass_manager
        self._seed = Seed.of(seed)
        self._circuits: dict[Hashable, _NoisyCircuit] = {}
        self._models: dict[Hashable, tuple[Model, Hashable]] = {}

    @property
    def seed(self) -> int:
        """The seed that was given, or the one that was drawn in its place."""
        return self._seed.value

    @property
    def default_precision(self) -> None:
        """None, so that ``shots`` decides for a PUB without a precision."""
        return None

    def run(
        self,
        pubs: Iterable[EstimatorPubLike],
        *,
        precision: float | None = None,
        journal: FilePath | None = None,
        budget: float | None = None,
    ) -> BasePrimitiveJob:
        """Check the PUBs and start estimating them.

        Args:
            pubs: Tuples of a circuit, observables, parameter values and optionally a precision.
                Observables and values broadcast. The observables of a transpiled circuit act on
                its physical qubits, as ``observable.apply_layout(circuit.layout)`` makes them.
            precision: That of each draw, for the PUBs that name none. It sets the shots of a
                sampler under ``shots="auto"``. It lets the built-in simulator save time with single
                precision, if that cannot round by more than this.
            journal: A file that records the run. Repeating the call resumes it with the same
                draws, and pays for nothing twice.
            budget: The most estimated QPU seconds. A call that needs more is refused.

        Returns:
            A job that can be cancelled, whose result has one ``PubResult`` for each PUB.

        Raises:
            ValueError: If a PUB is invalid, the journal is another run's, or the call comes from a
                gradient whose slopes would be wrong.
            RuntimeError: If the budget cannot pay for all draws.
        """
        coerced = [EstimatorPub.coerce(pub, precision) for pub in pubs]
        controls = Controls(self._seed, budget, journal, progress=None)
        parts, circuits = self._parts(coerced, controls)
        unlisted = DEVICE if self._on_device else None
        given = [
            {
                "tolerance": unlisted if circuit.tolerance is None else circuit.tolerance.tolist(),
                "target_precision": pub.precision,
                "circuit_metadata": dict(pub.circuit.metadata),
            }
            for pub, circuit in zip(coerced, circuits, strict=True)
        ]
        estimation = Estimation(parts, [pub.shape for pub in coerced], controls)

        def work() -> PrimitiveResult:
            found = zip(estimation.perform(), given, strict=True)
            results = [PubResult(data, metadata | more) for (data, metadata), more in found]
            return PrimitiveResult(results, {"version": 2})

        return Job(work, controls.cancelled)

    def plan(self, pubs: Iterable[EstimatorPubLike], *, precision: float | None = None) -> Plan:
        """What :meth:`run` would cost. Nothing is submitted.

        Args:
            pubs: As for :meth:`run`.
            precision: As for :meth:`run`.

        Returns:
            The jobs, the executions and the estimated QPU seconds.

        Raises:
            ValueError: If a PUB is invalid, or its values are exact and so cost no QPU time.
        """
        parts, _ = self._parts([EstimatorPub.coerce(pub, precision) for pub in pubs], None)
        return plan_estimation(parts)

    def _parts(
        self, pubs: list[EstimatorPub], controls: Controls | None
    ) -> tuple[list[EstimatorPart], list[_NoisyCircuit]]:
        """The work by model, and each PUB's circuit. A gradient sends many PUBs of one model."""
        by_id = {id(pub.circuit): pub.circuit for pub in pubs}
        # What is kept between calls may be dropped, but a call's parts must not depend on that.
        by_content: dict[Hashable, _NoisyCircuit] = {}
        with ExitStack() as stack:
            earlier, journal = None, controls.path if controls else None
            is_physical = ERROR_MODELS[self._noise_on].physical
            if is_physical and journal is not None and has_content(Path(journal).expanduser()):
                earlier = stack.enter_context(closing(Journal(journal)))
            prepared = {
                key: self._prepare(each, by_content, earlier) for key, each in by_id.items()
            }
        circuits = [prepared[id(pub.circuit)] for pub in pubs]
        parts: dict[Hashable, EstimatorPart] = {}
        for index, (pub, circuit) in enumerate(zip(pubs, circuits, strict=True)):
            for request in requests_of(pub):
                asked = request.observables, None if isinstance(self._shots, int) else pub.precision
                if (circuit, asked) in parts:
                    runner = parts[circuit, asked].runner
                else:
                    runner = cached(circuit.runners, asked, self._runner, circuit.model, *asked)
                own = circuit
                if runner.model.site_names != circuit.model.site_names:
                    # A change of basis has added a site.
                    own = circuits[index] = self._smoothed(runner.model)
                if (circuit, asked) not in parts:
                    parts[circuit, asked] = self._part(runner, own, controls, len(parts))
                parts[circuit, asked].requests.append((index, request))
        return list(parts.values()), circuits

    def _part(
        self, runner: Runner, circuit: _NoisyCircuit, controls: Controls | None, number: int
    ) -> EstimatorPart:
        """What a tolerance needs is known only once the circuit has its observables and qubits."""
        sigma, given = circuit.sigma, DEVICE if self._on_device else circuit.tolerance
        if given is None or not runner.model.sites:
            return EstimatorPart(runner, sigma, self._band, [])
        goal = read_goal(runner, None, sigma, given, fault_rate=0)
        if controls is not None and goal.idle.any():
            goal = goal.as_begun(sigma, controls.recorded("radius", number))
        band = self._band_for(goal.needed_radius(sigma))
        return EstimatorPart(runner, sigma, band, [], (_CEILINGS,) if self._on_device else ())

    def _band_for(self, radius: float) -> MedianBand:
        goal = f"the tolerance, which is a radius of {radius:.3g} at this sigma,"
        return MedianBand.of(self._band.num_samples, self._band.alpha, radius, goal)

    def _prepare(
        self, circuit: QuantumCircuit, known: dict[Hashable, _NoisyCircuit], earlier: Journal | None
    ) -> _NoisyCircuit:
        """A circuit is recognized by its content, since the user may change it between calls."""
        seen = snapshot(circuit)
        model, key = _read(circuit) if seen is None else cached(self._models, seen, _read, circuit)
        if key not in known and is_renamed(circuit):
            known[key] = self._under_gradient(key, model)
        elif key not in known:
            recorded = None if earlier is None else earlier.earlier_transpilation(model)
            if recorded is None:
                known[key] = cached(self._circuits, key, self._with_noise, model)
            else:
                known[key] = self._with_noise(_compiled_as(recorded, model))
        return known[key]

    def _under_gradient(self, key: Hashable, model: Model) -> _NoisyCircuit:
        """A gradient's circuit, with the noise that the user's own circuit has."""

        def sigma_by_name(circuit: QuantumCircuit) -> dict[str, float]:
            own = self._prepare(circuit, {}, None)
            return dict(zip(own.model.site_names, own.sigma, strict=True))

        error_model = ERROR_MODELS[self._noise_on]
        if error_model.physical:
            refuse_gradient(f"changes the gates that have the sites of {self._noise_on!r}")
        model = model.with_sites(self._noise_on, None)
        if error_model.on_weights:
            by_name = sigma_of_angles(sigma_by_name)
            sigma = np.array([by_name.get(name, 0.0) for name in model.site_names])
        else:
            given = [self._prepare(each.circuit, {}, None) for each in current_renamings()]
            sigma = given[0].sigma
            for own in given:
                if _places(own.model) != _places(model) or (own.sigma != sigma).any():
                    refuse_gradient("changes the gates that have the noise")
        if sigma.max() > _LARGEST_SHIFTED_SIGMA:
            refuse_gradient(
                f"its rule fits a median only up to a sigma of {_LARGEST_SHIFTED_SIGMA} on an "
                f"angle, where this one has {sigma.max():.3g}"
            )
        key = key, sigma.tobytes()
        return cached(self._circuits, key, _NoisyCircuit, model, sigma, None)

    def _with_noise(self, model: Model) -> _NoisyCircuit:
        chosen = None
        if self._parameters is not None and model.weights:
            chosen = _chosen(self._parameters, model)
        compiler = None
        if model.uncompiled is None:
            compiler = self._pass_manager or compiler_for(model, self._noise_on, self._sampler)
        return self._smoothed(model.with_sites(self._noise_on, chosen, compiler))

    def _smoothed(self, model: Model) -> _NoisyCircuit:
        if not model.sites:
            if any(instruction.params for instruction in model.circuit.data):
                model = model.with_notes(announce([_NO_SITES]))
            return _NoisyCircuit(model, np.empty(0), None)
        sigma = per_site("sigma", self._sigma, model.site_table, default=0)
        if self._tolerance is None:
            return _NoisyCircuit(model, sigma, None)
        # Which sites are idle is not known yet, so their sigma is checked with each part.
        return _NoisyCircuit(model, sigma, read_tolerance(self._tolerance, model, sigma, idle=True))

    def _runner(
        self, model: Model, observables: tuple[Terms, ...], precision: float | None
    ) -> Runner:
        width = model.as_written.circuit.num_qubits
        model = model.reading([operator_of(terms, width) for terms in observables])
        shots = self._shots
        if precision is not None and math.isnan(precision):
            raise ValueError("precision must be a number of at least 0 or None, got nan")
        if shots == "auto" and precision is not None and not runs_exactly(model, self._sampler):
            if not MAX_SHOTS**-0.5 <= precision < math.inf:
                raise ValueError(
                    f"on a sampler, precision must be finite and at least {MAX_SHOTS**-0.5:.2g}, "
                    f"got {precision:g}; raise it, or give the estimator a number of shots"
                )
            shots = math.ceil(round(precision**-2, 6)) or 1
        options = RunOptions(self._sampler, shots, self._pass_manager, precision=precision)
        return build_runner(model, options)

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_circuits": {}, "_models": {}}

    def __deepcopy__(self, memo: dict[int, Any]) -> "SmoothedEstimator":
        return self  # It never changes, and its sampler may hold locks.


def _read(circuit: QuantumCircuit) -> tuple[Model, Hashable]:
    """A circuit's model, and the key that it shares with all circuits of the same content."""
    model = build_value_model(circuit)
    return model, (circuit_key(model), model.composites)


def _places(model: Model) -> list[tuple[str, tuple[int, ...]]]:
    return [(site.kind, site.qubits) for site in model.sites]


def _compiled_as(circuit: QuantumCircuit, model: Model) -> Model:
    """The model with a journal's circuit, which has parameters of its own by the same names."""
    present = {parameter.name: parameter for parameter in circuit.parameters}
    weights = tuple(present.get(weight.name, weight) for weight in model.weights)
    return replace(model, circuit=flattened(circuit), weights=weights, uncompiled=model)


def _chosen(names: list[str], model: Model) -> list[str]:
    """The weights that have these names, or belong to vectors that have."""
    present = [weight.name for weight in model.weights]
    by_name: dict[str, list[str]] = defaultdict(list)
    for weight in present:
        by_name[vector_of(weight)].append(weight)
    by_name.update({weight: [weight] for weight in present})
    if unknown := [name for name in names if not name or name not in by_name]:
        raise ValueError(
            f"parameters has {unknown[0]!r}, but the circuit's are {present[:4]} and so on. An "
            'EstimatorQNN renames them, so there pass parameters="weights"'
        )
    return [weight for name in names for weight in by_name[name]]
