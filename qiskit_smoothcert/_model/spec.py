"""The user's circuit and readout, checked and copied.

A model together with the choices that made it, so that it can be varied and saved.
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import chain
from typing import Any

import numpy as np
from qiskit import QuantumCircuit
from qiskit.circuit import Parameter, ParameterVector

from .._arrays import Floats
from .._checks import one_of
from .._circuits import wires
from .._circuits.expressions import parameters_of, value_at
from .._circuits.flatten import compiled_for_any_state, flattened
from .model import Model
from .readout import Interpret, ObservableReadout, Readout, observable_readout, outcome_readout
from .sites import NOISE_MODELS, SiteChoice, place_sites


@dataclass(frozen=True, eq=False)
class ModelSpec:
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
    ) -> "ModelSpec":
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
            flat = flattened(wires.with_measurements(circuit))
            readout = outcome_readout(wires.written_clbits(flat), interpret, num_classes)
        elif interpret is not None:
            raise ValueError("interpret and observables are two readouts; pass only one of them")
        else:
            flat = wires.without_final_measurements(flattened(circuit))
            _, final_qubits = wires.original_qubits(circuit)
            readout = observable_readout(observables, num_classes, flat.num_qubits, final_qubits)
        _check_angles(flat)
        return cls(flat, features, weights, readout)

    def compiled(self, pass_manager: Any) -> "ModelSpec":
        """The same classifier in a device's gates; a circuit that has a layout is left alone."""
        if self.circuit.layout is not None:
            return self
        flat = flattened(compiled_for_any_state(pass_manager, self.circuit))
        readout = self.readout
        if isinstance(readout, ObservableReadout):
            _, final_qubits = wires.original_qubits(flat)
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
        input_qubits, _ = wires.original_qubits(self.circuit)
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


def _check_angles(flat: QuantumCircuit) -> None:
    for step, _, _ in wires.walk(flat):
        if step.name == "for_loop" and step.params[1] in set(flat.parameters):
            raise ValueError(
                f"this Qiskit takes the loop variable {step.params[1]} for a parameter of the "
                "circuit, so it would become a weight; unroll the loop, or upgrade Qiskit"
            )
        for angle in step.params if step.is_standard_gate() else ():
            if not parameters_of(angle) and not np.isfinite(value_at(angle, {})):
                raise ValueError(f"the gate {step.name} has the angle {angle}; make it finite")


@dataclass(frozen=True, eq=False)
class Design:
    """The user's circuit, the circuit that the sites are placed in, and the model."""

    source: ModelSpec
    placed_in: ModelSpec
    """The source compiled for a device under ``"pulses"``; otherwise the source itself."""
    model: Model
    chosen: tuple[str, ...] | None
    """The names of the sites, if the user chose some."""

    @classmethod
    def of(
        cls, source: ModelSpec, noise_on: str, sites: SiteChoice, compiled: ModelSpec | None = None
    ) -> "Design":
        placed_in = compiled if compiled is not None and noise_on == "pulses" else source
        model = placed_in.model(noise_on, sites)
        if not model.sites:
            remedy = (
                'leave some parameters out of input_params, or pass noise_on="angles"'
                if noise_on == "parameters"
                else "pass a circuit with rotations"
            )
            raise ValueError(f"the circuit has no {noise_on} to put noise on; {remedy}")
        return cls(source, placed_in, model, None if sites is None else model.site_names)

    def varied(self, options: Mapping[str, Any], pass_manager: Any) -> "Design":
        """The design with any new ``noise_on``, ``sites`` or ``pass_manager`` among `options`."""
        noise_on = options.get("noise_on", self.model.noise_on)
        same_noise = noise_on == self.model.noise_on
        compiled = self.placed_in
        if not same_noise or options.get("pass_manager") is not None:
            compiled = compiled_for_pulses(self.source, noise_on, pass_manager) or self.source
        if same_noise and compiled is self.placed_in and "sites" not in options:
            return self
        sites = options.get("sites", self.chosen if same_noise else None)
        return Design.of(self.source, noise_on, sites, compiled)

    def carried_sigma(self, sigma: Floats, other: "Design") -> Any:
        """This design's sigma on the sites of another, where that has a meaning."""
        if (sigma == sigma[0]).all():
            return sigma[0]
        ours, theirs = self.model, other.model
        by_name = dict(zip(ours.site_names, sigma, strict=True))
        same_circuit = ours.noise_on == theirs.noise_on and self.placed_in is other.placed_in
        if not same_circuit or not set(theirs.site_names) <= set(by_name):
            raise ValueError(
                f"sigma was set site by site for {len(sigma)} {ours.noise_on}, and does not carry "
                f"over to these {len(theirs.sites)} {theirs.noise_on}; pass sigma= as well"
            )
        return [by_name[name] for name in theirs.site_names]


def compiled_for_pulses(source: ModelSpec, noise_on: str, pass_manager: Any) -> ModelSpec | None:
    """Pulses exist only after compiling, so there the pass manager runs before sites are placed."""
    if pass_manager is not None and not callable(getattr(pass_manager, "run", None)):
        raise TypeError(
            f"pass_manager must be a PassManager, got {type(pass_manager).__name__}; build one "
            "with qiskit.generate_preset_pass_manager(backend=backend)"
        )
    if pass_manager is None or noise_on != "pulses":
        return None
    return source.compiled(pass_manager)
