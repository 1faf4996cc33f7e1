"""Finds the qubits on which a circuit with calibration sites is easiest to certify.

A layout costs the fault rate that it would need, plus a share of the squared radius that its
ceilings would need with sigma at its caps. Both add up over the qubits and couplers.
"""

import math
from collections import defaultdict
from collections.abc import Collection, Iterator
from functools import cache

import numpy as np
from numpy.typing import NDArray

from ..._model.sites import AMPLITUDE, SIGMAS_INSIDE_LIMITS, Site
from ..._numbers import Floats
from .compiling import CompiledModel, Layout
from .error_rates import DRIFT_FACTOR, Operation, benchmarked_gate, ceiling, exposure, hazard
from .target import Device, longest_path

_SQUARED_RADIUS_IN_FAULTS = 0.05  # One unit of it loses about as many inputs as this fault rate.
_UNKNOWN_COST = 10.0  # That of a missing rate, so that it is taken only if nothing else fits.
_BEAM = 1024  # So many partial layouts are followed, which is all of them for a few qubits.


class LayoutSearch:
    """The cost of each of the circuit's qubits and pairs in every place on the device."""

    def __init__(self, compiled: CompiledModel, device: Device) -> None:
        self._own, self._device = compiled.layout, device
        self._width = device.target.num_qubits
        self._costs: dict[tuple[int, ...], Floats] = defaultdict(float)  # type: ignore[arg-type]
        exposed: dict[Operation, float] = defaultdict(float)
        for bindable in compiled.circuits(None).bindables:
            steps = list(device.timed(bindable.circuit))
            for key, amount in exposure(compiled.model.readout, steps, longest_path(steps)).items():
                exposed[key] = max(exposed[key], amount)
        hazards, squares = cache(self._hazards), cache(self._squared_radii)
        for (name, qubits), amount in exposed.items():
            runs, each = hazards(name, len(qubits))
            cost = np.minimum(amount * each, _UNKNOWN_COST) if amount else 0.0
            self._costs[qubits] += np.where(runs, cost, np.inf)
        for site in compiled.model.sites:
            qubits = tuple(compiled.base.starts[qubit] for qubit in site.qubits)
            if math.isfinite(site.limits[1]) and set(qubits) <= set(self._own):
                self._costs[qubits] += squares(*self._limits(site))

    def _limits(self, site: Site) -> tuple[str, str, int, float]:
        cap = site.limits[1] / SIGMAS_INSIDE_LIMITS
        return site.kind, benchmarked_gate(site, self._device), site.gates, cap

    def _places(self, num_qubits: int) -> Iterator[tuple[int, ...]]:
        if num_qubits == 1:
            return ((qubit,) for qubit in range(self._width))
        return (pair for pair in self._device.couplers if len(pair) == num_qubits)

    def _hazards(self, name: str, num_qubits: int) -> tuple[NDArray[np.bool_], Floats]:
        """Where an operation can run, and its hazard there."""
        device, shape = self._device, [self._width] * num_qubits
        runs, hazards = np.zeros(shape, dtype=bool), np.zeros(shape)
        for qubits in self._places(num_qubits):
            if name not in device.target or device.can_rely_on(name, qubits):
                runs[qubits] = True
                hazards[qubits] = hazard(device, (name, qubits), DRIFT_FACTOR)
        return runs, hazards

    def _squared_radii(self, kind: str, gate: str, gates: int, cap: float) -> Floats:
        num_qubits = 1 if kind == AMPLITUDE else 2
        costs = np.zeros([self._width] * num_qubits)
        for qubits in self._places(num_qubits):
            radius = gates * ceiling(self._device, kind, gate, qubits) / cap
            costs[qubits] = min(_SQUARED_RADIUS_IN_FAULTS * radius**2, _UNKNOWN_COST)
        return costs

    def best(self, free: Collection[int]) -> Layout | None:
        """The cheapest layout that a beam search finds among the `free` qubits, if it finds one."""
        order = self._order()
        layouts, totals = np.zeros((1, 0), dtype=np.int64), np.zeros(1)
        taken = np.where(np.isin(np.arange(self._width), list(free)), 0, np.inf)
        for count, qubit in enumerate(order):
            costs = totals[:, None] + taken + self._costs.get((qubit,), 0.0)
            for index, other in enumerate(order[:count]):
                if (other, qubit) in self._costs:
                    costs += self._costs[other, qubit][layouts[:, index]]
                if (qubit, other) in self._costs:
                    costs += self._costs[qubit, other].T[layouts[:, index]]
            np.put_along_axis(costs, layouts, np.inf, axis=1)
            rows, places = np.nonzero(costs < np.inf)
            if not rows.size:
                return None
            kept = np.argsort(costs[rows, places], kind="stable")[:_BEAM]
            layouts = np.column_stack([layouts[rows[kept]], places[kept]])
            totals = costs[rows[kept], places[kept]]
        place = dict(zip(order, layouts[0].tolist(), strict=True))
        return tuple(place[qubit] for qubit in self._own)

    def _order(self) -> list[int]:
        """The qubits so that each follows a neighbour, unless it has none that came before."""
        neighbours: dict[int, list[int]] = defaultdict(list)
        for qubits in self._costs:
            neighbours[qubits[0]] += qubits[1:]
            neighbours[qubits[-1]] += qubits[:-1]
        order: dict[int, None] = {}
        waiting = sorted(self._own, key=lambda qubit: len(set(neighbours[qubit])))
        while waiting:
            if (qubit := waiting.pop()) not in order:
                order[qubit] = None
                waiting += neighbours[qubit]
        return list(order)
