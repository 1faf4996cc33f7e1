"""Settles what a tolerance and a fault rate ask of one runner, and which engine then votes.

Certifying, training, advice and the estimator all read these two arguments here.
"""

from dataclasses import dataclass, replace
from typing import Any, cast

import numpy as np

from .._model.arguments import read_tolerance
from .._model.faults import Faults
from .._model.inputs import InputState
from .._model.model import Model
from .._model.noise import Noise
from .._model.readout import ObservableReadout
from .._model.tolerance import Tolerance, means_device
from .._numbers import Bools, Floats, real_number
from .device.compiling import CompiledModel
from .device.engine import CompiledEngine
from .device.error_rates import DRIFT_FACTOR, shot_fault, site_ceilings
from .device.measure import BasisMeasurement
from .device.target import Device
from .samplers.idle import idle_sites
from .select import Runner, without_noise
from .simulator import StatevectorEngine
from .simulator.noisy.simulator import NoisyAdapter

MAX_FAULT_RATE = 0.5
States = tuple[InputState, ...] | None


@dataclass(frozen=True, eq=False)
class Goal:
    """The errors and the faults that an answer is to survive."""

    runner: Runner
    """The classifier's own."""
    voter: Runner
    """The one whose scores are voted on."""
    tolerance: Tolerance | None
    faults: Faults | None
    idle: Bools
    """The sites that count in no norm."""

    def noise(self, sigma: Floats) -> Noise:
        return self.runner.model.noise(sigma, self.idle)

    def needed_radius(self, sigma: Floats) -> float:
        """The least R that covers the tolerance, which the goal must have."""
        return float(cast(Tolerance, self.tolerance).radius(self.noise(sigma)))

    def as_begun(self, sigma: Floats, recorded_radius: float | None) -> "Goal":
        """A run whose radius has counted the idle sites goes on counting them."""
        if self.tolerance is None or recorded_radius is None:
            return self
        whole = replace(self, idle=np.zeros_like(self.idle))
        radius, own = whole.needed_radius(sigma), self.needed_radius(sigma)
        return whole if own < radius == recorded_radius else self

    @property
    def has_device_faults(self) -> bool:
        """Whether the votes are noiseless, and the faults stand for all the device's noise."""
        return self.voter is not self.runner

    @property
    def has_device_tolerance(self) -> bool:
        return self.tolerance is not None and self.tolerance.balls is not None

    @property
    def fault_rate(self) -> float:
        return 0.0 if self.faults is None else self.faults.rate


def read_goal(
    runner: Runner,
    states: States,
    sigma: Floats,
    given: Any,
    fault_rate: Any,
    no_faults: str | None = None,
) -> Goal:
    """Check the `given` tolerance and the rate. `no_faults` names anything that takes no rate."""
    model, tolerance = runner.model, None
    idle = idle_sites(model, runner.first_copy, has_states=states is not None)
    idle = idle & ~idle.all()  # Under a fixed answer all sites count, so that sizes stay finite.
    if model.head is not None:
        no_faults = "a head"
    if means_device(given, "tolerance"):
        tolerance = device_tolerance(*_rehearsed(runner, "tolerance"), states, sigma)
        if fault_rate is None and no_faults is None:
            fault_rate = given
    elif given is not None:
        tolerance = Tolerance(read_tolerance(given, model, sigma, idle)[None])
    is_device = means_device(fault_rate, "fault_rate")
    if not is_device:
        rate = 0 if fault_rate is None else fault_rate
        fault_rate = real_number("fault_rate", rate, zero=True, below=MAX_FAULT_RATE)
    if no_faults is not None and fault_rate:
        raise ValueError(
            f"a fault rate needs votes that ruined shots can only move so far, which {no_faults} "
            "does not give; leave fault_rate out"
        )
    voter = runner
    if is_device:
        fault_rate = _device_fault_rate(*_rehearsed(runner, "fault_rate"), states)
        voter = without_noise(runner)
    return Goal(
        runner, voter, tolerance, faults_on(voter, fault_rate) if fault_rate else None, idle
    )


def faults_on(runner: Runner, rate: float) -> Faults:
    readout = runner.model.readout
    if not isinstance(readout, ObservableReadout) or runner.shots is None:
        return Faults(rate, readout, runner.shots)
    if isinstance(engine := runner.engine, CompiledEngine):
        measurements = engine.compiled.measurements
    else:
        measurements = cast(StatevectorEngine, engine).kernel.measurements
    bases = cast(list[BasisMeasurement], measurements)
    terms = tuple(basis.coefficients[basis.supports.any(axis=0)] for basis in bases)
    return Faults(rate, readout, runner.shots, terms)


def _rehearsed(runner: Runner, argument: str) -> tuple[CompiledModel, Device]:
    """A device's own votes hold an unknown error already, to which these would come on top."""
    if isinstance(runner.engine, CompiledEngine):
        compiled = runner.engine.compiled
        if isinstance(compiled.adapter, NoisyAdapter) and compiled.adapter.device is not None:
            return compiled, compiled.adapter.device
    raise ValueError(
        f'{argument}="device" takes its votes from a simulation and its rates from a backend, but '
        f"the classifier runs on {runner.engine.info.name}; certify with "
        "clf.with_options(sampler=NoisySimulator(backend)), and then predict on the device"
    )


def recorded_ceilings(goal: Goal, states: States, sigma: Floats) -> Floats | None:
    """The ceilings for a certificate to keep, also if it was asked for another tolerance."""
    if goal.has_device_tolerance:
        return cast(Tolerance, goal.tolerance).sizes
    try:
        return device_tolerance(*_rehearsed(goal.runner, "tolerance"), states, sigma).sizes
    except ValueError:
        return None


def device_tolerance(
    compiled: CompiledModel, device: Device, states: States, sigma: Floats
) -> Tolerance:
    """The errors that the device's published rates allow at the sites of each copy."""
    model = compiled.model
    matters = _sites_that_matter(model, states)
    for site in np.flatnonzero(matters & (sigma == 0)):
        raise ValueError(
            f"a device may err at {model.site_names[site]}, but no error is covered where sigma is "
            "0; give that site a sigma"
        )
    _require_own_rzz_rates(compiled, device)
    copies = list(site_ceilings(compiled, device))
    for (gate, qubits), size in (copy[site] for copy in copies for site in np.flatnonzero(matters)):
        if size == np.inf:
            raise ValueError(
                f"{device.name} publishes no usable error rate for {gate} on the qubits "
                f"{list(qubits)}, so nothing limits its errors there; use other qubits or another "
                "device, or pass a number as the tolerance"
            )
    sizes = np.where(matters, [[size for _, size in copy] for copy in copies], 0.0)
    return Tolerance.of_device(sizes, model.site_kinds, [site.qubits for site in model.sites])


def _require_own_rzz_rates(compiled: CompiledModel, device: Device) -> None:
    """Those of cz differ from them by factors of up to 40."""
    stand_ins = getattr(compiled.adapter, "stand_ins", ())
    if "rzz" in stand_ins and "rzz" in compiled.base.circuit.count_ops():
        raise ValueError(
            f"{device.name} publishes no usable error rate for rzz, which the circuit runs; get "
            'the backend with use_fractional_gates=True, or pass numbers in place of "device"'
        )


def _sites_that_matter(model: Model, states: States) -> Any:
    """Refuse a model whose sites are not all the errors of the pulses that matter."""
    if not model.error_model.calibrated:
        raise ValueError(
            'the published rates limit the sites of noise_on="calibration", but noise_on is '
            f'"{model.noise_on}"; pass noise_on="calibration", or a number as the tolerance'
        )
    starts_in_zero = states is None
    whole = model
    if model.chosen_sites is not None or model.exact_basis_change:
        whole = replace(model, chosen_sites=None, exact_basis_change=False)
    inert = whole.inert_columns(starts_in_zero=starts_in_zero)[whole.site_columns]
    needed = {site.name for site, is_inert in zip(whole.sites, inert, strict=True) if not is_inert}
    left_out = sorted(needed - set(model.site_names))
    if whole.turned_qubits != model.turned_qubits:
        left_out.append("the change of basis")
    if model.chosen_sites is not None and not starts_in_zero:
        left_out.append("the preparation of the inputs")
    if left_out:
        raise ValueError(
            f"a device may err at {left_out[0]}, which the classifier's sites leave out; build it "
            "without sites=, or pass a number as the tolerance"
        )
    return np.isin(model.site_names, list(needed))


def _device_fault_rate(compiled: CompiledModel, device: Device, states: States) -> float:
    if any(b.circuit.has_control_flow_op() for b in compiled.circuits(None).bindables):
        raise ValueError(
            "the published rates do not say how often a circuit with control flow errs; pass a "
            "number as fault_rate"
        )
    _require_own_rzz_rates(compiled, device)
    fault = shot_fault(compiled, device, states, DRIFT_FACTOR)
    if not fault.rate < MAX_FAULT_RATE:
        raise ValueError(
            f"{device.name}'s rates allow {fault.rate:.0%} of the shots to be ruined, and no vote "
            f"survives half; the largest part is {fault.worst}, whose rate may be missing. Use a "
            "shorter circuit, fewer copies or other qubits, or pass fault_rate=0 to certify under "
            "the simulated noise alone"
        )
    return fault.rate


def require_reachable(goal: Goal, values: Floats, largest_radius: float, draws: int) -> None:
    """Refuse a device's tolerance that no sigma which the device can run would bring in reach."""
    limits = goal.runner.engine.sigma_limits(values)
    if not goal.has_device_tolerance or limits is None:
        return
    if (needed := goal.needed_radius(limits.min(axis=0))) > largest_radius:
        raise ValueError(
            f"even with the largest sigma that its pulses can take, the device's tolerance needs "
            f"R = {needed:.3g}, but {draws:,} draws can show at most {largest_radius:.3g}, which "
            "is about 11 typical couplers; use a smaller circuit, fewer copies or a better device, "
            "or pass a number as the tolerance"
        )
