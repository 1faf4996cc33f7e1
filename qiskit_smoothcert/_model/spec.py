"""What the user asked for: the circuit, its readout and the choice of noise sites.

The classifier holds one `ModelSpec`, varies it in ``with_options`` and saves it. Everything that
can be wrong with a circuit or a readout is refused here, before an engine is chosen.
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import chain
from typing import Any

import numpy as np
from qiskit import QuantumCircuit
from qiskit.circuit import Parameter, ParameterVector
from qiskit.quantum_info import SparsePauliOp

from .._arrays import Floats
from .._checks import one_of
from .._circuits.amplitude_encoding import without_amplitude_encoding
from .._circuits.expressions import parameters_of, value_at
from .._circuits.flatten import compiled_for_any_state, flattened
from .._circuits.wires import (
    original_qubits,
    walk,
    with_measurements,
    without_final_measurements,
    written_clbits,
)
from .._circuits.zero_state import ASSUMES_ZEROS, assumes_zeros
from . import constant_readout
from .error_models import ERROR_MODELS
from .head import NOTE as HEAD_NOTE
from .head import Head, HeadFunction
from .model import Model
from .notes import Finding, announce, approximations, misordered, warn
from .readout import Interpret, ObservableReadout, Readout, observable_readout, outcome_readout
from .sites import SiteChoice, choose_sites, place_sites


@dataclass(frozen=True, eq=False)
class ModelSpec:
    """A checked copy of the user's choices, from which the `model` follows."""

    circuit: QuantumCircuit
    features: tuple[Parameter, ...]
    weights: tuple[Parameter, ...]
    readout: Readout
    noise_on: str = "parameters"
    chosen_sites: tuple[str, ...] | None = None
    """The names of the sites, if the user chose some."""
    uncompiled: "ModelSpec | None" = None
    """The spec with the user's own circuit, if `circuit` was compiled from that for a device."""
    notes: tuple[str, ...] = ()
    """Where this may not be the classifier that the user meant, for certificates to repeat."""
    encodes_amplitudes: bool = False
    """Whether a row of X, divided by its norm, is the input state."""
    head: Head | None = None

    @classmethod
    def of(
        cls,
        circuit: QuantumCircuit,
        *,
        input_params: Iterable[Any] = (),
        interpret: Interpret | None = None,
        num_classes: int | None = None,
        observables: Any = None,
        head: HeadFunction | None = None,
    ) -> "ModelSpec":
        if not isinstance(circuit, QuantumCircuit):
            raise TypeError(
                f"circuit must be a QuantumCircuit, got {type(circuit).__name__}; read a file "
                "with qiskit.qpy.load(file)[0] or qiskit.qasm3.load(path) first"
            )
        if circuit.num_qubits == 0:
            raise ValueError("the circuit has no qubits; pass the classifier's whole circuit")
        features = _features(circuit, input_params)
        if (rest := without_amplitude_encoding(circuit, features)) is not None:
            circuit, features = rest, ()
        is_feature = set(features)
        weights = tuple(p for p in circuit.parameters if p not in is_feature)
        readout: Readout
        findings: list[Finding] = []
        if observables is None:
            flat = with_measurements(flattened(circuit))
            readout = outcome_readout(written_clbits(flat), interpret, num_classes)
        elif interpret is not None:
            raise ValueError("interpret and observables are two readouts; pass only one of them")
        else:
            flat = without_final_measurements(flattened(circuit))
            _, final_qubits = original_qubits(circuit)
            readout, findings = observable_readout(
                observables, num_classes, flat.num_qubits, final_qubits, for_head=head is not None
            )
        _check_angles(flat)
        findings += approximations(circuit, "the circuit")
        findings += constant_readout.for_any_input(flat, features, weights, readout)
        checked = None if head is None else Head.of(head, readout)
        findings += [] if checked is None else checked.findings
        notes, encodes = announce(findings), rest is not None
        return cls(
            flat, features, weights, readout, notes=notes, encodes_amplitudes=encodes, head=checked
        )

    def with_head(self, head: Head) -> "ModelSpec":
        return replace(
            self, head=head, uncompiled=self.uncompiled and self.uncompiled.with_head(head)
        )

    @classmethod
    def for_values(cls, circuit: QuantumCircuit) -> "ModelSpec":
        """The spec of an Estimator's circuit, which gets its observables from `reading`."""
        flat = without_final_measurements(flattened(circuit))
        _check_angles(flat)
        readout, notes = ObservableReadout((), True), approximations(circuit, "the circuit")
        return cls(flat, (), tuple(circuit.parameters), readout, notes=announce(notes))

    def reading(self, operators: Sequence[SparsePauliOp]) -> "ModelSpec":
        """The spec for the values of these operators, which act on the circuit as it was given."""
        readout = ObservableReadout(tuple(operators), as_values=True)
        if self.uncompiled is None:
            return replace(self, readout=readout)
        uncompiled = replace(self.uncompiled, readout=readout)
        return replace(self, readout=_laid_out(readout, self.circuit), uncompiled=uncompiled)

    def _compiled(self, pass_manager: Any) -> "ModelSpec":
        """The same classifier in a device's gates; a circuit that has a layout is left alone."""
        if self.circuit.layout is not None:
            return self
        flat = flattened(compiled_for_any_state(pass_manager, self.circuit))
        readout = self.readout
        if isinstance(readout, ObservableReadout):
            readout = _laid_out(readout, flat)
        notes, measured = self.notes, not isinstance(readout, ObservableReadout)
        if not self.features and assumes_zeros(pass_manager, self.circuit, flat, measured=measured):
            notes += (ASSUMES_ZEROS,)
        return replace(self, circuit=flat, readout=readout, uncompiled=self, notes=notes)

    def with_sites(
        self, noise_on: str, choice: SiteChoice, pass_manager: Any = None
    ) -> "ModelSpec":
        """The same classifier under an error model, with all its sites or a `choice` of them.

        Physical sites exist only after compiling, so there the pass manager runs first. Without
        one, a circuit that was compiled for such sites before is kept.
        """
        error_model = ERROR_MODELS[one_of("noise_on", noise_on, ERROR_MODELS)]
        spec = self if error_model.physical and pass_manager is None else self.as_written
        if error_model.physical and pass_manager is not None:
            spec = spec._compiled(pass_manager)
        chosen = None
        if choice is not None:
            chosen = choose_sites(spec.circuit, spec.weights, error_model, choice)
        spec = replace(spec, noise_on=noise_on, chosen_sites=chosen)
        if not spec.model.sites:
            remedy = (
                'leave some parameters out of input_params, or pass noise_on="angles"'
                if error_model.on_weights
                else "pass a circuit with rotations"
            )
            raise ValueError(f"the circuit has no {noise_on} to put noise on; {remedy}")
        return spec

    def with_notes(self, notes: Sequence[str]) -> "ModelSpec":
        uncompiled = self.uncompiled and self.uncompiled.with_notes(notes)
        return replace(self, notes=(*self.notes, *notes), uncompiled=uncompiled)

    def varied(self, options: Mapping[str, Any], pass_manager: Any) -> "ModelSpec":
        """The spec with any new ``noise_on``, ``sites`` or ``pass_manager`` among `options`."""
        if (noise_on := options.get("noise_on", self.noise_on)) != self.noise_on:
            return self.as_written.with_sites(noise_on, options.get("sites"), pass_manager)
        recompiling = options.get("pass_manager") if self.model.error_model.physical else None
        if recompiling is None and "sites" not in options:
            return self
        return self.with_sites(noise_on, options.get("sites", self.chosen_sites), recompiling)

    def carried_sigma(self, sigma: Floats, other: "ModelSpec") -> Any:
        """This spec's sigma on the sites of another, where that has a meaning."""
        if (sigma == sigma[0]).all():
            return sigma[0]
        by_name = dict(zip(self.model.site_names, sigma, strict=True))
        names = other.model.site_names
        same_gates = self.circuit is other.circuit or self.model.error_model.calibrated
        if self.noise_on != other.noise_on or not same_gates or not set(names) <= set(by_name):
            raise ValueError(
                f"sigma was set site by site for {len(sigma)} {self.noise_on}, and does not carry "
                f"over to these {len(names)} {other.noise_on}; pass sigma= as well"
            )
        return [by_name[name] for name in names]

    @property
    def as_written(self) -> "ModelSpec":
        return self.uncompiled or self

    @cached_property
    def model(self) -> Model:
        """The model, with the chosen noise sites in place."""
        error_model = ERROR_MODELS[self.noise_on]
        placed = place_sites(self.circuit, self.weights, error_model, self.chosen_sites)
        notes = (*self.notes, *placed.notes, *(() if self.head is None else [HEAD_NOTE]))
        return Model(
            **placed._replace(notes=notes)._asdict(),
            features=self.features,
            weights=self.weights,
            readout=self.readout,
            error_model=error_model,
            input_qubits=original_qubits(self.circuit)[0],
            encodes_amplitudes=self.encodes_amplitudes,
            head=self.head,
        )


def _laid_out(readout: ObservableReadout, compiled: QuantumCircuit) -> ObservableReadout:
    ends, width = list(original_qubits(compiled)[1]), compiled.num_qubits
    return replace(readout, operators=tuple(o.apply_layout(ends, width) for o in readout.operators))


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
    features: dict[str, Parameter] = {}
    for given in chain.from_iterable(p if isinstance(p, ParameterVector) else [p] for p in listed):
        name = given.name if isinstance(given, Parameter) else given
        if not isinstance(name, str) or name not in by_name:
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
