"""A circuit, its readout and its noise sites: all that is fixed while theta and sigma change."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import chain
from typing import Any

import numpy as np
from qiskit import QuantumCircuit
from qiskit.circuit import Parameter, ParameterVector

from .._arrays import Bools, Floats, Ints
from .._checks import one_of
from . import circuit as circuits
from .expressions import AngleFunction, is_proportional, parameters_of, value_at
from .fingerprint import describe_circuit, describe_readout, digest
from .inert import effective_parameters
from .readout import Interpret, ObservableReadout, Readout, observable_readout, outcome_readout
from .sites import NOISE_MODELS, Site, SiteChoice, place_sites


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
    noise_on: str
    sites: tuple[Site, ...]
    gates: dict[str, set[Parameter]]
    input_qubits: tuple[int, ...]
    """The template's qubit for each qubit of an input state; the others start in 0."""

    @cached_property
    def columns(self) -> tuple[Parameter, ...]:
        offsets = () if self.noise_on == "parameters" else (s.parameter for s in self.sites)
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
    def fingerprint(self) -> str:
        """A hash of the gates, the roles of the parameters, the sites and the readout."""
        roles = len(self.features), self.noise_on, self.site_columns.tolist(), self.input_qubits
        gates = describe_circuit(self.template, self.column_of)
        return digest(chain([roles], gates, describe_readout(self.readout)))

    def values(self, features: Floats, theta: Floats) -> Floats:
        """The noiseless table for rows of features, with one theta for all or one for each."""
        table = np.zeros((len(features), len(self.columns)))
        table[:, : len(self.features)] = features
        table[:, self.weight_columns] = theta
        return table

    def site_angles(self, values: Floats) -> Floats:
        """Each site's value without noise, unreduced, for each row of a noiseless table."""
        if self.noise_on == "parameters":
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
        return (self._inert_from_zero if starts_in_zero else self._inert_from_any_state).copy()

    @cached_property
    def _inert_from_zero(self) -> Bools:
        effective = effective_parameters(self.template, self.readout, starts_in_zero=True)
        return np.array([parameter not in effective for parameter in self.columns], dtype=bool)

    @cached_property
    def _inert_from_any_state(self) -> Bools:
        effective = effective_parameters(self.template, self.readout, starts_in_zero=False)
        return np.array([parameter not in effective for parameter in self.columns], dtype=bool)

    def uncovered_gates(self, smoothed: Bools) -> list[str]:
        """The gates, and angles of gates, that none of the `smoothed` sites moves."""
        noisy = {site.parameter for site, on in zip(self.sites, smoothed, strict=True) if on}
        return [name for name, movers in self.gates.items() if noisy.isdisjoint(movers)]

    @cached_property
    def disproportionate_angle(self) -> str | None:
        """A gate angle that depends on the sites without scaling with them, if there is one."""
        if self.noise_on != "parameters":
            return None
        sites = {site.parameter for site in self.sites}
        for step, _, _ in circuits.walk(self.template):
            for angle in step.params:
                moved = parameters_of(angle) & sites
                if moved and not (step.is_standard_gate() and is_proportional(angle, sites)):
                    return f"{step.name}({angle})"
        return None


@dataclass(frozen=True, eq=False)
class Source:
    """The user's circuit and readout, checked and copied: what models are built from."""

    circuit: QuantumCircuit
    features: tuple[Parameter, ...]
    weights: tuple[Parameter, ...]
    readout: Readout

    @classmethod
    def of(
        cls,
        circuit: QuantumCircuit,
        *,
        input_params: Iterable[Any] = (),
        interpret: Interpret | None = None,
        num_classes: int | None = None,
        observables: Any = None,
    ) -> "Source":
        if not isinstance(circuit, QuantumCircuit):
            raise TypeError(
                f"circuit must be a QuantumCircuit, got {type(circuit).__name__}; read a file "
                "with qiskit.qpy.load(file)[0] or qiskit.qasm3.load(path) first"
            )
        if circuit.num_qubits == 0:
            raise ValueError("the circuit has no qubits; pass the classifier's whole circuit")
        features = _features(circuit, input_params)
        weights = tuple(p for p in circuit.parameters if p not in set(features))
        readout: Readout
        if observables is None:
            flat = circuits.flattened(circuits.with_measurements(circuit))
            readout = outcome_readout(circuits.written_clbits(flat), interpret, num_classes)
        elif interpret is not None:
            raise ValueError("interpret and observables are two readouts; pass only one of them")
        else:
            flat = circuits.without_final_measurements(circuits.flattened(circuit))
            _, final_qubits = circuits.original_qubits(circuit)
            readout = observable_readout(observables, num_classes, flat.num_qubits, final_qubits)
        _check_fixed_angles(flat)
        return cls(flat, features, weights, readout)

    def compiled(self, pass_manager: Any) -> "Source":
        """The same classifier in a device's gates; a circuit that has a layout is left alone."""
        if self.circuit.layout is not None:
            return self
        flat, readout = circuits.flattened(pass_manager.run(self.circuit.copy())), self.readout
        if isinstance(readout, ObservableReadout):
            _, final_qubits = circuits.original_qubits(flat)
            readout = ObservableReadout(
                tuple(
                    o.apply_layout(list(final_qubits), flat.num_qubits) for o in readout.operators
                )
            )
        return replace(self, circuit=flat, readout=readout)

    def model(self, noise_on: str = "parameters", sites: SiteChoice = None) -> Model:
        """The model with the chosen noise sites in place."""
        one_of("noise_on", noise_on, NOISE_MODELS)
        placed = place_sites(self.circuit, self.weights, noise_on, sites)
        input_qubits, _ = circuits.original_qubits(self.circuit)
        return Model(
            placed.template,
            self.features,
            self.weights,
            self.readout,
            noise_on,
            tuple(placed.sites),
            placed.gates,
            input_qubits,
        )


def _features(circuit: QuantumCircuit, input_params: Any) -> tuple[Parameter, ...]:
    """Match by name, so that a circuit read from a file takes the parameters it was built with."""
    if isinstance(input_params, set | frozenset):
        raise TypeError("input_params must be in the order of X's columns, but a set has no order")
    listed: Sequence[Any] = (
        [input_params]
        if isinstance(input_params, Parameter | str)
        else list(() if input_params is None else input_params)
    )
    by_name = {parameter.name: parameter for parameter in circuit.parameters}
    features = []
    for given in chain.from_iterable(p if isinstance(p, ParameterVector) else [p] for p in listed):
        name = given.name if isinstance(given, Parameter) else given
        if not isinstance(name, str) or name not in by_name:
            raise ValueError(
                f"input_params has {name!r}, which is not a parameter of the circuit; choose "
                f"among circuit.parameters, such as {list(by_name)[:4]}"
            )
        if by_name[name] in features:
            raise ValueError(f"input_params has {name!r} twice; list each parameter once")
        features.append(by_name[name])
    return tuple(features)


def _check_fixed_angles(flat: QuantumCircuit) -> None:
    for step, _, _ in circuits.walk(flat):
        for angle in step.params if step.is_standard_gate() else ():
            if not parameters_of(angle) and not np.isfinite(value_at(angle, {})):
                raise ValueError(f"the gate {step.name} has the angle {angle}; make it finite")
