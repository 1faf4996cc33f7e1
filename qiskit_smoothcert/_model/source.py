"""The user's circuit and readout, checked and copied."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import chain
from typing import Any

import numpy as np
from qiskit import QuantumCircuit
from qiskit.circuit import Parameter, ParameterVector

from .._checks import one_of
from . import circuit as circuits
from .expressions import parameters_of, value_at
from .flattening import compiled_for_any_state, flattened
from .model import Model
from .readout import Interpret, ObservableReadout, Readout, observable_readout, outcome_readout
from .sites import NOISE_MODELS, SiteChoice, place_sites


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
            flat = flattened(circuits.with_measurements(circuit))
            readout = outcome_readout(circuits.written_clbits(flat), interpret, num_classes)
        elif interpret is not None:
            raise ValueError("interpret and observables are two readouts; pass only one of them")
        else:
            flat = circuits.without_final_measurements(flattened(circuit))
            _, final_qubits = circuits.original_qubits(circuit)
            readout = observable_readout(observables, num_classes, flat.num_qubits, final_qubits)
        _check_angles(flat)
        return cls(flat, features, weights, readout)

    def compiled(self, pass_manager: Any) -> "Source":
        """The same classifier in a device's gates; a circuit that has a layout is left alone."""
        if self.circuit.layout is not None:
            return self
        flat = flattened(compiled_for_any_state(pass_manager, self.circuit))
        readout = self.readout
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


def _check_angles(flat: QuantumCircuit) -> None:
    for step, _, _ in circuits.walk(flat):
        if step.name == "for_loop" and step.params[1] in set(flat.parameters):
            raise ValueError(
                f"this Qiskit takes the loop variable {step.params[1]} for a parameter of the "
                "circuit, so it would become a weight; unroll the loop, or upgrade Qiskit"
            )
        for angle in step.params if step.is_standard_gate() else ():
            if not parameters_of(angle) and not np.isfinite(value_at(angle, {})):
                raise ValueError(f"the gate {step.name} has the angle {angle}; make it finite")
