"""A circuit, its readout and its noise sites: all that is fixed while theta and sigma change.

A `ModelSpec` builds it, and engines, training and certification all read it.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from itertools import chain, compress
from typing import Any

import numpy as np
from qiskit import QuantumCircuit
from qiskit.circuit import Parameter

from .._arrays import Bools, Floats, Ints
from .._circuits import wires
from .._circuits.expressions import (
    CALL_OR_POWER,
    AngleFunction,
    is_proportional,
    parameters_of,
    value_at,
)
from .._circuits.fingerprint import describe_circuit
from .._documents import digest
from .head import Head, Voter
from .inert import effective_parameters
from .noise import Noise
from .readout import ObservableReadout, Readout, describe_readout
from .sites import (
    AMPLITUDE,
    SIGMAS_INSIDE_LIMITS,
    VIRTUAL_GATE,
    ErrorModel,
    GateAngle,
    Site,
    place_sites,
)


@dataclass(frozen=True, eq=False)
class Model:
    """What engines run. It is never changed after it is built, its circuits included.

    Parameter values travel in tables whose columns are `columns`: the features, then the
    weights, then an offset for each site that is not a weight.
    """

    template: QuantumCircuit
    """Flattened, with offsets added to its angles. It measures unless the readout is by
    observables, and it may lack some of `columns`."""
    features: tuple[Parameter, ...]
    weights: tuple[Parameter, ...]
    readout: Readout
    error_model: ErrorModel
    sites: tuple[Site, ...]
    gate_angles: dict[GateAngle, Any]
    partly_moved: set[GateAngle]
    circuit: QuantumCircuit
    """The template without its sites."""
    input_qubits: tuple[int, ...]
    """The template's qubit for each qubit of an input state; the others start in 0."""
    notes: tuple[str, ...] = ()
    """How the template differs from the circuit as written, for certificates to repeat."""
    encodes_amplitudes: bool = False
    """Whether a row of X, divided by its norm, is the input state."""
    head: Head | None = None
    """The user's function of the scores. As it may magnify any rounding error, an exact engine
    must give the scores of such a model in double precision."""

    @property
    def voter(self) -> Voter:
        """What names the classes. The readout's own ``num_classes`` is the number of scores."""
        return self.head or self.readout

    def class_scores(self, scores: Floats) -> Floats:
        """An engine's scores, after any simulated shots, as the scores that a vote is cast by."""
        return scores if self.head is None else self.head(scores)

    @property
    def noise_on(self) -> str:
        return self.error_model.name

    @property
    def reads_values(self) -> bool:
        """Whether the scores are the result. An engine then reports how far it has rounded them."""
        return isinstance(self.readout, ObservableReadout) and self.readout.as_values

    @cached_property
    def columns(self) -> tuple[Parameter, ...]:
        offsets = () if self.error_model.on_weights else (s.parameter for s in self.sites)
        return (*self.features, *self.weights, *offsets)

    @cached_property
    def column_of(self) -> dict[Parameter, int]:
        return {parameter: column for column, parameter in enumerate(self.columns)}

    @cached_property
    def weight_columns(self) -> Ints:
        return len(self.features) + np.arange(len(self.weights), dtype=np.int64)

    @cached_property
    def site_columns(self) -> Ints:
        return np.array([self.column_of[site.parameter] for site in self.sites], dtype=np.int64)

    @cached_property
    def site_names(self) -> tuple[str, ...]:
        return tuple(site.name for site in self.sites)

    @cached_property
    def site_kinds(self) -> tuple[str, ...]:
        return tuple(site.kind for site in self.sites)

    @cached_property
    def fingerprint(self) -> str:
        """A hash of the gates, the roles of the parameters, the sites, the readout and the head."""
        roles = len(self.features), self.noise_on, self.site_columns.tolist(), self.input_qubits
        gates = describe_circuit(self.template, self.column_of)
        head = () if self.head is None else self.head.describe()
        return digest(chain([roles], gates, describe_readout(self.readout), head))

    def values(self, features: Floats, theta: Floats) -> Floats:
        """The noiseless table for rows of features, with one theta for all or one for each."""
        table = np.zeros((len(features), len(self.columns)))
        table[:, : len(self.features)] = features
        table[:, self.weight_columns] = theta
        return table

    def site_angles(self, values: Floats) -> Floats:
        """Each site's value without noise, unreduced, for each row of a noiseless table."""
        if self.error_model.on_weights:
            return values[:, self.site_columns]
        angles = np.empty((len(values), len(self.sites)))
        for index, function in enumerate(self._site_functions):
            angles[:, index] = function(values)
        return angles

    @cached_property
    def _site_functions(self) -> list[AngleFunction]:
        return [AngleFunction(site.nominal, self.column_of) for site in self.sites]

    def inert_columns(self, *, starts_in_zero: bool) -> Bools:
        """The columns that provably cannot affect the scores; index it with `site_columns`."""
        if (effective := self._effective.get(starts_in_zero)) is None:
            effective = effective_parameters(self.template, self.readout, starts_in_zero)
            self._effective[starts_in_zero] = effective
        return np.array([parameter not in effective for parameter in self.columns], dtype=bool)

    @cached_property
    def _effective(self) -> dict[bool, set[Parameter]]:
        return {}

    def uncovered_gates(self, smoothed: Bools) -> list[str]:
        """The gates, and angles of gates, whose errors the `smoothed` sites do not describe."""
        moved = {angle for site in compress(self.sites, smoothed) for angle in site.moves}
        if self.error_model.calibrated:
            moved -= self.partly_moved.union(*(s.moves for s in compress(self.sites, ~smoothed)))
            moved.update(angle for angle in self.gate_angles if angle.gate == VIRTUAL_GATE)
        return [angle.label for angle in self.gate_angles if angle not in moved]

    def template_with(self, sites: Iterable[Site]) -> QuantumCircuit:
        """The template with only some of its sites. It equals the whole one if the others are 0."""
        offsets = {site.name: site.parameter for site in sites}
        return place_sites(
            self.circuit, self.weights, self.error_model, [*offsets], offsets
        ).template

    def noise(self, sigma: Floats) -> Noise:
        return Noise(sigma, np.equal(self.site_kinds, AMPLITUDE))

    def sigma_limits(self, values: Floats) -> Floats:
        """The largest sigma that a device with fractional gates can run, for each row and site."""
        angles, (low, high) = self.site_angles(values), np.array([s.limits for s in self.sites]).T
        return np.asarray(np.minimum(angles - low, high - angles) / SIGMAS_INSIDE_LIMITS)

    @property
    def shared_gates(self) -> list[str]:
        """The gates whose angle has a weight that is a site of another gate too."""
        shared = {a for site in self._weight_sites if len(site.moves) > 1 for a in site.moves}
        return [angle.label for angle in self.gate_angles if angle in shared]

    @property
    def scaled_gates(self) -> list[str]:
        """The gates whose angle does not move by just the error of a weight in it."""
        scaled = {
            angle
            for site in self._weight_sites
            for angle in site.moves
            if constant_slope(self.gate_angles[angle], site.parameter) not in (1, -1)
        }
        return [angle.label for angle in self.gate_angles if angle in scaled]

    @property
    def _weight_sites(self) -> tuple[Site, ...]:
        return self.sites if self.error_model.on_weights else ()

    @cached_property
    def disproportionate_angle(self) -> str | None:
        """A gate angle that depends on the sites without scaling with them, if there is one."""
        if not self.error_model.on_weights:
            return None
        sites = {site.parameter for site in self.sites}
        for step, _, _ in wires.walk(self.template):
            for angle in step.params:
                moved = parameters_of(angle) & sites
                if moved and not (step.is_standard_gate() and is_proportional(angle, sites)):
                    return f"{step.name}({angle})"
        return None


def constant_slope(angle: Any, weight: Parameter) -> float | None:
    """The slope of a gate's angle by a weight, if that is shown to be the same everywhere."""
    if weight not in (free := parameters_of(angle)):
        return None
    if isinstance(angle, Parameter):
        return 1.0
    try:
        slope = angle.gradient(weight)
        alone = angle.bind(dict.fromkeys(free - {weight}, 0.3719)).subs({weight: Parameter("w")})
    except (TypeError, RuntimeError, ValueError, ZeroDivisionError):
        return None
    return None if parameters_of(slope) or CALL_OR_POWER.search(str(alone)) else value_at(slope, {})
