"""Makes a `Model` of the user's circuit and readout.

Everything that can be wrong with either is refused here, before an engine is chosen.
"""

from collections.abc import Iterable
from typing import Any

import numpy as np
from qiskit import QuantumCircuit
from qiskit.circuit import Parameter

from .._circuits.definitions import approximations, composite_names
from .._circuits.expressions import parameters_of, value_at
from .._circuits.flatten import flattened
from .._circuits.state_preparation import without_amplitude_encoding
from .._circuits.wires import (
    original_qubits,
    walk,
    with_measurements,
    without_final_measurements,
    written_clbits,
)
from .._notes import Note, announce, warn
from . import constant_readout
from .arguments import misordered, parameter_names
from .head import Head, HeadFunction
from .model import Model
from .readout import Interpret, ObservableReadout, Readout, observable_readout, outcome_readout


def build_model(
    circuit: QuantumCircuit,
    *,
    input_params: Iterable[Any] = (),
    interpret: Interpret | None = None,
    num_classes: int | None = None,
    observables: Any = None,
    head: HeadFunction | None = None,
) -> Model:
    """Check and copy a classifier's circuit and readout. `Model.with_sites` then adds the noise."""
    if not isinstance(circuit, QuantumCircuit):
        raise TypeError(
            f"circuit must be a QuantumCircuit, got {type(circuit).__name__}; read a file "
            "with qiskit.qpy.load(file)[0] or qiskit.qasm3.load(path) first"
        )
    if circuit.num_qubits == 0:
        raise ValueError("the circuit has no qubits; pass the classifier's whole circuit")
    features = _features(circuit, input_params)
    after_encoding = without_amplitude_encoding(circuit, features)
    if after_encoding is not None:
        circuit, features = after_encoding, ()
    is_feature = set(features)
    weights = tuple(parameter for parameter in circuit.parameters if parameter not in is_feature)

    readout: Readout
    notes: list[Note] = []
    if observables is None:
        flat = with_measurements(flattened(circuit))
        readout = outcome_readout(written_clbits(flat), interpret, num_classes)
    elif interpret is not None:
        raise ValueError("interpret and observables are two readouts; pass only one of them")
    else:
        flat = without_final_measurements(flattened(circuit))
        _, final_qubits = original_qubits(circuit)
        readout, notes = observable_readout(
            observables, num_classes, flat.num_qubits, final_qubits, for_head=head is not None
        )
    _check_angles(flat)
    notes += approximations(circuit, "the circuit")
    notes += constant_readout.for_any_input(flat, features, weights, readout)
    checked_head = None
    if head is not None:
        checked_head = Head.of(head, readout)
        notes += checked_head.notes
    return Model(
        flat,
        features,
        weights,
        readout,
        notes=announce(notes),
        encodes_amplitudes=after_encoding is not None,
        head=checked_head,
        composites=composite_names(circuit),
    )


def build_value_model(circuit: QuantumCircuit) -> Model:
    """The model of an Estimator's circuit, which gets its observables from `Model.reading`."""
    flat = without_final_measurements(flattened(circuit))
    _check_angles(flat)
    notes = announce(approximations(circuit, "the circuit"))
    return Model(
        flat,
        (),
        tuple(circuit.parameters),
        ObservableReadout((), True),
        notes=notes,
        composites=composite_names(circuit),
    )


def _features(circuit: QuantumCircuit, input_params: Any) -> tuple[Parameter, ...]:
    """Match by name, so that a circuit read from a file takes the parameters it was built with."""
    if isinstance(input_params, set | frozenset):
        raise TypeError("input_params must be in the order of X's columns, but a set has no order")
    by_name = {parameter.name: parameter for parameter in circuit.parameters}
    features: dict[str, Parameter] = {}
    for name in parameter_names(() if input_params is None else input_params, "input_params"):
        if name not in by_name:
            raise ValueError(
                f"input_params has {name!r}, which is not a parameter of the circuit; choose "
                f"among circuit.parameters, such as {list(by_name)[:4]}"
            )
        if name in features:
            raise ValueError(f"input_params has {name!r} twice; list each parameter once")
        features[name] = by_name[name]
    if pair := misordered(list(features)):
        warn(
            f"input_params has {pair[0]} before {pair[1]}, as circuit.parameters sorts names as "
            "text, and the columns of X follow that order; list them in the order of the columns"
        )
    return tuple(features.values())


def _check_angles(flat: QuantumCircuit) -> None:
    parameters = set(flat.parameters)
    for step, _, _ in walk(flat):
        if step.name == "for_loop" and step.params[1] in parameters:
            raise ValueError(
                f"this Qiskit takes the loop variable {step.params[1]} for a parameter of the "
                "circuit, so it would become a weight; unroll the loop, or upgrade Qiskit"
            )
        for angle in step.params if step.is_standard_gate() else ():
            if not parameters_of(angle) and not np.isfinite(value_at(angle, {})):
                raise ValueError(f"the gate {step.name} has the angle {angle}; make it finite")
