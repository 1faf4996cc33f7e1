"""What a device's published error rates allow: a ceiling for each site, and a rate of faults.

docs/guarantee.md states the model. A rate that is missing or stale allows anything, so it gives an
infinite ceiling or a certain fault.
"""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple, TypeAlias, cast

import numpy as np

from ..._circuits.light_cone import Action, light_cone, noisy_action
from ..._model.inputs import InputState
from ..._model.readout import OutcomeReadout, Readout
from ..._model.sites import AMPLITUDE, VIRTUAL_GATE, Site
from ..._numbers import Floats
from .compiling import CompiledModel
from .target import Device, TimedStep, longest_path, waits

DRIFT_FACTOR = 1.5
"""The fault rate to certify takes every operation to be so much worse than it is published."""

_MAX_RATE = 0.25  # The formula for a coupler's ceiling holds up to about 0.4.
_EIGENVALUE_ROUNDING = 1e-15
_START = "start"
_IDLE = "idle"
_OPEN_DELAY = "delay of unknown length"

Operation: TypeAlias = tuple[str, tuple[int, ...]]
"""An instruction's name with its qubits; also the start of a qubit, or a second of its idling."""


class Fault(NamedTuple):
    """How likely a shot is to be ruined, and the operation that does most to ruin it."""

    rate: float
    worst: str


def ceiling(device: Device, kind: str, gate: str, qubits: tuple[int, ...]) -> float:
    """The largest error of one pulse whose infidelity is within its published rate."""
    both_ways = (device.error_rate(gate, way) for way in (qubits, qubits[::-1]))
    rate = max((rate for rate in both_ways if rate is not None), default=math.inf)
    if rate > _MAX_RATE:
        return math.inf
    if kind == AMPLITUDE:
        return 2 * math.asin(math.sqrt(1.5 * rate)) / (math.pi / 2)
    return 2 * math.sqrt(-math.log1p(-1.25 * rate))


def rate_at_ceiling(kind: str, size: float) -> float:
    """The inverse of `ceiling`."""
    if kind == AMPLITUDE:
        return math.sin(size * math.pi / 4) ** 2 / 1.5
    return -math.expm1(-(size**2) / 4) / 1.25


def benchmarked_gate(site: Site, device: Device) -> str:
    """The gate whose rate limits the site."""
    if site.kind == AMPLITUDE:
        return "sx" if "sx" in device.target else "rx"
    return "rzz" if site.gates > 1 else site.moves[0].gate


def site_ceilings(
    compiled: CompiledModel, device: Device
) -> Iterator[list[tuple[Operation, float]]]:
    """For each copy, every site's benchmarked gate and its ceiling."""
    for layout in compiled.layouts:
        place = dict(zip(compiled.layout, layout, strict=True))
        found = []
        for site in compiled.model.sites:
            gate = benchmarked_gate(site, device)
            qubits = tuple(place[compiled.base.starts[qubit]] for qubit in site.qubits)
            found.append(((gate, qubits), ceiling(device, site.kind, gate, qubits)))
        yield found


def shot_fault(
    compiled: CompiledModel, device: Device, states: Sequence[InputState] | None, factor: float
) -> Fault:
    """That of the worst copy, basis and input, if each operation errs `factor` times as often."""
    faults = []
    places = [dict(zip(compiled.layout, layout, strict=True)) for layout in compiled.layouts]
    inputs: Sequence[InputState | None] = states or [None]
    for state in dict.fromkeys(inputs):
        for bindable in compiled.circuits(state).bindables:
            copies = [list(device.timed(bindable.circuit, place)) for place in places]
            duration = max(map(longest_path, copies))  # Copies may wait for the slowest.
            for steps in copies:
                exposed = exposure(compiled.model.readout, steps, duration)
                hazards = {key: n * hazard(device, key, factor) for key, n in exposed.items() if n}
                name, qubits = max(hazards, key=hazards.__getitem__)
                rate = -math.expm1(-sum(hazards.values()))
                faults.append(Fault(rate, f"the {name} on the qubits {list(qubits)}"))
    return max(faults)


def exposure(readout: Readout, steps: list[TimedStep], duration: float) -> dict[Operation, float]:
    """How much of each operation can ruin a shot; 0 if it runs, but no wire leads to the answer.

    A qubit idles for as long as any schedule of this `duration` could make it.
    """
    deciding = {clbit for step in steps for clbit in step.clbits}
    if isinstance(readout, OutcomeReadout):
        deciding = set(readout.deciding_clbits)
    actions = []
    for step in steps:
        if step.name == "barrier":
            actions.append(Action((), ()))
        else:
            is_recorded = not deciding.isdisjoint(step.clbits)
            actions.append(noisy_action(step.qubits)._replace(is_recorded=is_recorded))
    reaching = set(light_cone(actions, ()).positions)
    earliest, to_the_end = waits(steps), waits(reversed(steps))[::-1]

    exposed: dict[Operation, float] = defaultdict(float)
    first: dict[int, float] = {}
    last: dict[int, float] = {}
    busy: dict[int, float] = defaultdict(float)
    for position, step in enumerate(steps):
        if step.name == "delay" and not step.is_timed:  # Other qubits may have to wait for it too.
            exposed[_OPEN_DELAY, step.qubits] = 1
        if step.name in ("barrier", "delay"):
            continue
        exposed[step.name, step.qubits] += position in reaching
        for qubit in step.qubits if position in reaching else ():
            first.setdefault(qubit, earliest[position])
            last[qubit] = duration - to_the_end[position]
            busy[qubit] += step.seconds
    for qubit in first:
        idle = last[qubit] - first[qubit] - busy[qubit]
        exposed[_IDLE, (qubit,)] = max(0.0, round(idle, 15))
        # A published readout error already includes that of the qubit's start.
        exposed[_START, (qubit,)] = float(not exposed.get(("measure", (qubit,))))
    return exposed


def hazard(device: Device, operation: Operation, factor: float = 1.0) -> float:
    """Minus the logarithm of the chance that an operation is flawless."""
    name, qubits = operation
    if name == _IDLE:
        if (times := device.coherence_times(qubits[0])) is None or times[1] >= 2 * times[0]:
            return math.inf
        # The limit for short periods, which is the worst way to cut up the idle time.
        return factor / (times[1] * (2 - times[1] / times[0]))
    if name in ("measure", _START):
        if (mean := device.error_rate("measure", qubits)) is None:
            return math.inf
        of_zero, of_one = device.readout_errors.get(qubits[0], (mean, mean))
        chance = of_zero if name == _START else max(of_zero, of_one, mean)
    else:
        chance = gate_fault(device, name, qubits)
    return -math.log1p(-factor * chance) if factor * chance < 1 else math.inf


def gate_fault(device: Device, name: str, qubits: tuple[int, ...]) -> float:
    """The least e for which the gate's error is 1 - e times nothing, plus e times a channel.

    The error is relaxation, after as much depolarizing as the published rate leaves room for.
    """
    properties = device.properties_of(name, qubits)
    rate, seconds = device.error_rate(name, qubits), getattr(properties, "duration", None)
    if name == VIRTUAL_GATE and not (rate or seconds):
        return 0.0
    times = [device.coherence_times(qubit) for qubit in qubits]
    if rate is None or seconds is None or None in times:
        return 1.0
    # The identity lies in the block <i|E(|i><j|)|j> of the Choi matrix, which nothing links to the
    # rest. `mixed` is what relaxation makes of the maximally mixed state.
    block: Floats = np.ones((1, 1))
    mixed: Floats = np.ones(1)
    for t1, t2 in cast(list[tuple[float, float]], times):
        excited, coherent = math.exp(-seconds / t1), math.exp(-seconds / min(t2, 2 * t1))
        block = np.kron(block, np.array([[1, coherent], [coherent, excited]]))
        mixed = np.kron(mixed, np.array([1 - excited / 2, excited / 2]))
    size = len(block)
    fidelity = (block.sum() / size + 1) / (size + 1)
    depolarized = min(1.0, max(0.0, size * (rate + fidelity - 1) / (size * fidelity - 1)))
    block = (1 - depolarized) * block + depolarized * np.diag(mixed)
    values, vectors = np.linalg.eigh(block)
    # Pure damping makes the block singular, and then no share of the gate is flawless.
    values = np.maximum(values - _EIGENVALUE_ROUNDING, _EIGENVALUE_ROUNDING)
    return max(0.0, 1 - 1 / float(np.sum(vectors.sum(axis=0) ** 2 / values)))
