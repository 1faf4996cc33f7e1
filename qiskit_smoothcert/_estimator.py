"""`SmoothedEstimator`, which certifies expectation values as the classifier certifies classes.

It speaks Qiskit's PUB interface, checks what the user passes and delegates: each PUB becomes models
on the classifier's engines, and `Estimation` does the work.
"""

import math
from collections.abc import Callable, Hashable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from itertools import chain
from typing import Any, TypeVar

from qiskit import QuantumCircuit
from qiskit.circuit import Parameter, ParameterExpression, ParameterVector
from qiskit.primitives import (
    BaseEstimatorV2,
    BasePrimitiveJob,
    EstimatorPubLike,
    PrimitiveResult,
    PubResult,
)
from qiskit.primitives.containers.estimator_pub import EstimatorPub

from ._circuits.fingerprint import describe_circuit, digest, snapshot
from ._circuits.flatten import check_pass_manager, flattened
from ._circuits.wires import original_qubits, walk
from ._engines.runner import Runner
from ._engines.select import MAX_SHOTS, build_runner, compiler_for, runs_exactly
from ._execution.execute import Run
from ._execution.job import Job
from ._execution.streams import Seed
from ._methods.cost import Plan
from ._methods.estimate import Estimation, Part, plan_estimation, recorded_circuits
from ._model.arguments import per_site_or_kind, read_goal
from ._model.building import build_value_model
from ._model.error_models import ERROR_MODELS
from ._model.model import Model
from ._model.pubs import Terms, operator_of, requests_of
from ._numbers import Floats, one_of, real_array, real_number, resolve_seed, whole_number
from ._storage.files import FilePath
from .stats._median import MedianBand

_KEPT = 32
"""So many circuits stay prepared between calls, each with so many choices of observables."""

Kept = TypeVar("Kept")


@dataclass(frozen=True, eq=False)
class _Circuit:
    """A circuit with its sites and noise, and the runners that have been built for it."""

    key: str
    spec: Model
    sigma: Floats
    tolerance: Floats | None
    band: MedianBand
    runners: dict[Hashable, Runner] = field(default_factory=dict)


class SmoothedEstimator(BaseEstimatorV2):  # type: ignore[misc]
    """An estimator whose values come with a band that holds under errors in the gate angles.

    A *draw* evaluates an observable with Gaussian noise on the angles, and the smoothed value is
    the median over draws. The data of each result has four arrays of the PUB's shape:

    - ``evs`` is the median of the draws, and ``stds`` is its standard error.
    - ``lower`` and ``upper`` bound the smoothed value under every error with
      ``||error / sigma|| <= radius``. They also bound the bare value on at least
      ``2 * Phi(radius) - 1`` of the devices whose errors are Gaussian with this sigma.

    Args:
        sigma: The standard deviation of the noise: one number, one for each site, or a mapping by
            parameter, parameter vector, site name or kind of site, the rest being 0.
        radius: The size of the errors to cover, in units of sigma.
        tolerance: In place of ``radius``, the error to cover on all sites at once and in either
            direction. It takes the same forms as ``sigma``.
        parameters: With ``noise_on="parameters"``, the ones to perturb: parameters, parameter
            vectors, or the names of either. ``None`` is all, those that carry data included.
        noise_on: As for :class:`SmoothedClassifier`.
        num_samples: The draws for each value.
        alpha: For each value, the most probability that its band is too narrow.
        sampler: Any ``BaseSamplerV2`` or ``BackendV2``. ``None`` is the built-in simulator, or Aer
            for a circuit that it cannot run.
        shots: The shots of a draw, in each measurement basis; ``None`` gives exact values.
            ``"auto"`` is exact on the built-in simulator, and elsewhere ``1 / precision**2``, or
            1024 without a precision.
        pass_manager: Compiles each circuit for the sampler, in place of a preset one.
        seed: Fixes every draw. If ``None``, one is drawn now and recorded. Other circuits,
            observables or parameter values get other draws, and a repeated call gets the same.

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
        shots: int | str | None = "auto",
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
        self._sigma = _sizes("sigma", sigma)
        self._tolerance = None if tolerance is None else _sizes("tolerance", tolerance)
        self._parameters = None if parameters is None else _names(parameters)
        self._sampler, self._shots, self._pass_manager = sampler, shots, pass_manager
        self._seed = Seed(resolve_seed(seed), given=seed is not None)
        self._circuits: dict[Hashable, _Circuit] = {}
        self._specs: dict[Hashable, tuple[Model, str]] = {}

    @property
    def seed(self) -> int:
        """The seed that was given, or the one that was drawn in its place."""
        return self._seed.value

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
                sampler under ``shots="auto"``. The built-in simulator takes double precision if
                single could round by more than this, so 0 asks for the tightest band.
            journal: A file that records the run. Repeating the call resumes it with the same
                draws, and pays for nothing twice.
            budget: The most estimated QPU seconds. A call that needs more is refused.

        Returns:
            A job that can be cancelled, whose result has one ``PubResult`` for each PUB.
        """
        coerced = [EstimatorPub.coerce(pub, precision) for pub in pubs]
        physical = ERROR_MODELS[self._noise_on].physical
        parts, circuits = self._parts(coerced, recorded_circuits(journal) if physical else {})
        if budget is not None:
            budget = real_number("budget", budget)
            _require(parts, lambda runner: runner.engine.info.queued, "budget counts QPU seconds")
        run = Run(self._seed, budget)
        given = [
            {
                "tolerance": None if circuit.tolerance is None else circuit.tolerance.tolist(),
                "target_precision": pub.precision,
                "circuit_metadata": dict(pub.circuit.metadata),
            }
            for pub, circuit in zip(coerced, circuits, strict=True)
        ]
        compiled = {c.key: c.spec.circuit for c in circuits if c.spec.uncompiled is not None}
        estimation = Estimation(parts, [pub.shape for pub in coerced], compiled, run, journal)

        def work() -> PrimitiveResult:
            found = zip(estimation.perform(), given, strict=True)
            results = [PubResult(data, metadata | more) for (data, metadata), more in found]
            return PrimitiveResult(results, {"version": 2})

        return Job(work, run.cancelled)

    def plan(self, pubs: Iterable[EstimatorPubLike], *, precision: float | None = None) -> Plan:
        """What :meth:`run` would cost. Nothing is submitted."""
        parts, _ = self._parts([EstimatorPub.coerce(pub, precision) for pub in pubs], {})
        _require(parts, lambda runner: runner.shots is not None, "a plan counts QPU seconds")
        return plan_estimation(parts)

    def _parts(
        self, pubs: list[EstimatorPub], recorded: dict[str, QuantumCircuit]
    ) -> tuple[list[Part], list[_Circuit]]:
        """The work by model, and each PUB's circuit. A gradient sends many PUBs of one model."""
        by_id = {id(pub.circuit): pub.circuit for pub in pubs}
        # What is kept between calls may be dropped, but a call's parts must not depend on that.
        by_content: dict[Hashable, _Circuit] = {}
        prepared = {key: self._prepared(each, by_content, recorded) for key, each in by_id.items()}
        circuits, parts = [prepared[id(pub.circuit)] for pub in pubs], dict[Hashable, Part]()
        for index, (pub, circuit) in enumerate(zip(pubs, circuits, strict=True)):
            for request in requests_of(pub):
                asked = request.observables, None if isinstance(self._shots, int) else pub.precision
                if (circuit, asked) not in parts:
                    runner = _kept(circuit.runners, asked, self._runner, circuit.spec, *asked)
                    parts[circuit, asked] = Part(runner, circuit.sigma, circuit.band, asked[1], [])
                parts[circuit, asked].requests.append((index, request))
        return list(parts.values()), circuits

    def _prepared(
        self,
        circuit: QuantumCircuit,
        known: dict[Hashable, _Circuit],
        recorded: dict[str, QuantumCircuit],
    ) -> _Circuit:
        """A circuit is recognized by its content, since the user may change it between calls."""
        seen = snapshot(circuit)
        spec, key = _read(circuit) if seen is None else _kept(self._specs, seen, _read, circuit)
        if key in known:
            return known[key]
        if key in recorded:
            known[key] = self._with_noise(key, _compiled_as(recorded[key], spec))
        else:
            known[key] = _kept(self._circuits, key, self._with_noise, key, spec)
        return known[key]

    def _with_noise(self, key: str, spec: Model) -> _Circuit:
        if ERROR_MODELS[self._noise_on].on_weights and not spec.weights:
            raise ValueError(
                "the circuit has no parameters to put noise on; pass their values in the PUB "
                'instead of binding them, or pass noise_on="angles"'
            )
        chosen = None if self._parameters is None else _chosen(self._parameters, spec)
        compiler = None
        if spec.uncompiled is None:
            compiler = self._pass_manager or compiler_for(spec, self._noise_on, self._sampler)
        spec = spec.with_sites(self._noise_on, chosen, compiler)
        model, band, tolerance = spec, self._band, None
        sigma = _for_sites("sigma", self._sigma, model)
        if self._tolerance is not None:
            tolerance = read_goal(_for_sites("tolerance", self._tolerance, model), model, sigma)
            noise = model.noise(sigma)
            radius = float(noise.length(noise.worst_error(tolerance)))
            goal = f"the tolerance, which is a radius of {radius:.3g} at this sigma,"
            band = MedianBand.of(band.num_samples, band.alpha, radius, goal)
        return _Circuit(key, spec, sigma, tolerance, band)

    def _runner(
        self, spec: Model, observables: tuple[Terms, ...], precision: float | None
    ) -> Runner:
        width = spec.as_written.circuit.num_qubits
        model, shots = spec.reading([operator_of(o, width) for o in observables]), self._shots
        if precision is not None and math.isnan(precision):
            raise ValueError("precision must be a number of at least 0 or None, got nan")
        if shots == "auto" and precision is not None and not runs_exactly(model, self._sampler):
            if not MAX_SHOTS**-0.5 <= precision < math.inf:
                raise ValueError(
                    f"on a sampler, precision must be finite and at least {MAX_SHOTS**-0.5:.2g}, "
                    f"got {precision:g}; raise it, or give the estimator a number of shots"
                )
            shots = math.ceil(round(precision**-2, 6)) or 1
        where = {"sampler": self._sampler, "pass_manager": self._pass_manager}
        return build_runner(model, shots=shots, precision=precision, **where)

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_circuits": {}, "_specs": {}}

    def __deepcopy__(self, memo: dict[int, Any]) -> "SmoothedEstimator":
        return self  # It never changes, and its sampler may hold locks.


def _read(circuit: QuantumCircuit) -> tuple[Model, str]:
    """A circuit's spec, and the key that it shares with all circuits of the same content."""
    spec = build_value_model(circuit)
    flat, names = spec.circuit, [weight.name for weight in spec.weights]
    gates = describe_circuit(flat, {weight: i for i, weight in enumerate(spec.weights)})
    # Those have an angle's values at a few points, where a * b and abs(a * b) agree.
    angles = (a for step, _, _ in walk(flat) for a in step.params)
    texts = [str(a) for a in angles if isinstance(a, ParameterExpression | float)]
    layout = None if flat.layout is None else original_qubits(flat)
    return spec, digest(chain([names, texts, spec.notes, layout], gates))


def _compiled_as(circuit: QuantumCircuit, spec: Model) -> Model:
    """The spec with a circuit from a journal, which has parameters of its own by the same names."""
    present = {parameter.name: parameter for parameter in circuit.parameters}
    weights = tuple(present.get(weight.name, weight) for weight in spec.weights)
    return replace(spec, circuit=flattened(circuit), weights=weights, uncompiled=spec)


def _kept(
    cache: dict[Hashable, Kept], key: Hashable, build: Callable[..., Kept], *args: Any
) -> Kept:
    """Look something up or build it, and forget what was used longest ago."""
    cache[key] = found = cache.pop(key, None) or build(*args)
    for old in list(cache)[:-_KEPT]:
        cache.pop(old, None)
    return found


def _require(parts: list[Part], suits: Callable[[Runner], bool], rule: str) -> None:
    for part in parts:
        if not suits(part.runner):
            raise ValueError(
                f"{rule}, but {part.runner.engine.info.name} is not a device; to rehearse, give "
                "the estimator a fake backend as its sampler"
            )


def _names(given: Any) -> list[str]:
    """The names of parameters, with a vector's elements in its place."""
    if isinstance(given, Parameter | str):
        return [getattr(given, "name", given)]
    if not isinstance(given, Iterable | ParameterVector):
        raise TypeError(f"a parameter must be a Parameter or its name, got {given!r}")
    names = [name for item in given for name in _names(item)]
    return sorted(names) if isinstance(given, set | frozenset) else names


def _matching(name: str, among: Iterable[str]) -> list[str]:
    """The name itself, or those of the elements of a vector that has it."""
    return [other for other in among if name in (other, other.rpartition("[")[0])]


def _chosen(names: list[str], spec: Model) -> list[str]:
    present = [weight.name for weight in spec.weights]
    known = set(present)
    matches = {name: [name] if name in known else _matching(name, present) for name in names}
    for name in (name for name, found in matches.items() if not found):
        raise ValueError(
            f"parameters has {name!r}, but the circuit's are {present[:4]} and so on. An "
            'EstimatorQNN renames them, so there pass parameters="weights", and a gradient that '
            "does not rename them again, such as SPSAEstimatorGradient; or leave parameters out"
        )
    return list(chain.from_iterable(matches.values()))


def _sizes(name: str, given: Any) -> Floats | dict[str, float]:
    """A copy of sigma or a tolerance, checked as far as that is possible without a circuit."""
    if isinstance(given, Mapping) or hasattr(given, "iloc"):
        return {
            site: real_number(f"the {name} of {site}", value, zero=True)
            for key, value in given.items()
            for site in _names(key)
        }
    sizes = real_array(name, given)
    if sizes.ndim > 1 or (sizes < 0).any():
        raise ValueError(
            f"{name} must be a number of at least 0, a flat array of them or a mapping, got "
            f"{given!r:.60}"
        )
    return sizes


def _for_sites(name: str, sizes: Floats | dict[str, float], model: Model) -> Floats:
    sites = model.site_names
    if isinstance(sizes, dict):
        vectors = sizes.keys() - set(sites)
        sizes = {site: sizes[key] for key in vectors for site in _matching(key, sites) or [key]} | {
            site: sizes[site] for site in sizes.keys() - vectors
        }
    elif sizes.shape not in ((), (len(sites),)):
        raise ValueError(
            f"{name} has {len(sizes)} entries but the circuit has {len(sites)} noise sites, such "
            f"as {list(sites[:4])}; pass a number, one for each site, or a mapping"
        )
    return per_site_or_kind(name, sizes, sites, model.site_kinds)
