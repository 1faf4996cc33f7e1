"""Where the noise acts: the sites of each error model, and the gates that they leave out."""

import math
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, TypeAlias

from qiskit import QuantumCircuit
from qiskit.circuit import CircuitInstruction, Parameter, ParameterVector
from qiskit.circuit.library import RXGate

from .._circuits.expressions import Angle, parameters_of

NOISE_MODELS = ("parameters", "angles", "pulses")

_AS_RX = {"sx": math.pi / 2, "sxdg": -math.pi / 2, "x": math.pi}
_PULSES = {*_AS_RX, "rx", "rzz"}
_OTHER_DEVICE_GATES = {"rz", "cx", "cz", "ecr", "id"}
_NOT_GATES = {"barrier", "delay", "measure", "reset", "store", "break_loop", "continue_loop"}

SiteChoice: TypeAlias = Iterable[str | Parameter] | Callable[[str], bool] | None


@dataclass(frozen=True)
class Site:
    """One independent source of angle error."""

    name: str
    parameter: Parameter
    """The template's parameter that the noise is added to: a weight, or an offset that is 0."""
    nominal: Angle
    """The site's value without noise, in terms of features and weights."""


@dataclass
class Placement:
    """A circuit with its noise sites in place."""

    template: QuantumCircuit
    sites: list[Site] = field(default_factory=list)
    gates: dict[str, set[Parameter]] = field(default_factory=dict)
    """The name of each gate angle, or gate without angles, and the parameters that move it."""


def place_sites(
    flat: QuantumCircuit, weights: Sequence[Parameter], noise_on: str, choice: SiteChoice
) -> Placement:
    """Put the chosen sites of an error model into a flattened circuit."""
    survey = _Placer(flat, noise_on, None if choice is None and noise_on != "parameters" else ())
    if noise_on == "parameters":
        sites = {weight.name: Site(weight.name, weight, weight) for weight in weights}
        return replace(survey.placement, sites=[sites[name] for name in _chosen([*sites], choice)])
    if choice is None:
        return survey.placement
    chosen = _chosen(survey.candidates, choice)
    placement = _Placer(flat, noise_on, set(chosen)).placement
    sites = {site.name: site for site in placement.sites}
    return replace(placement, sites=[sites[name] for name in chosen])


def _chosen(names: list[str], choice: Any) -> list[str]:
    """The chosen names; a list keeps its order, which is then that of sigma."""
    if choice is None:
        return names
    if callable(choice):
        chosen = [name for name in names if choice(name)]
    else:
        listed = [choice] if isinstance(choice, str | Parameter) else choice
        chosen = [*dict.fromkeys(s.name if isinstance(s, Parameter) else s for s in listed)]
        if isinstance(choice, set | frozenset) and set(chosen) <= set(names):
            chosen.sort(key=names.index)
    if unknown := sorted(map(repr, set(chosen) - set(names))):
        raise ValueError(
            f"sites lists {unknown[0]}, which is not a noise site; choose among {names[:4]} "
            "and the rest of clf.sites of a classifier built without sites="
        )
    if not chosen:
        raise ValueError(f"sites selects none of the {len(names)} noise sites, such as {names[:4]}")
    return chosen


class _Placer:
    """One pass over a circuit that names every gate and adds an offset to the chosen angles."""

    def __init__(self, flat: QuantumCircuit, noise_on: str, chosen: Collection[str] | None) -> None:
        self.candidates: list[str] = []
        self.placement = Placement(flat)
        self._noise_on, self._chosen = noise_on, chosen
        self._seen: Counter[str] = Counter()
        prefix = "noise"
        while any(parameter.name.startswith(prefix) for parameter in flat.parameters):
            prefix += "_"
        self._offsets = ParameterVector(prefix, 0)
        self.placement.template = self._rebuild(flat, range(flat.num_qubits), looping=False)

    def _rebuild(self, body: QuantumCircuit, wires: Sequence[int], looping: bool) -> QuantumCircuit:
        rebuilt = body.copy_empty_like()
        for step in body.data:
            qubits = [wires[body.find_bit(qubit).index] for qubit in step.qubits]
            operation = step.operation
            if step.is_control_flow():
                loops = looping or step.name in ("for_loop", "while_loop")
                blocks = [self._rebuild(block, qubits, loops) for block in operation.blocks]
                operation = operation.replace_blocks(blocks)
            elif step.name not in _NOT_GATES:
                operation = self._with_sites(step, qubits, looping)
            rebuilt.append(operation, step.qubits, step.clbits)
        return rebuilt

    def _with_sites(self, step: CircuitInstruction, qubits: list[int], looping: bool) -> Any:
        gate = f"{step.name}#{self._seen[step.name]}:" + ",".join(f"q{q}" for q in qubits)
        self._seen[step.name] += 1
        standard, pulses = step.is_standard_gate(), self._noise_on == "pulses"
        if pulses and not (standard and step.name in _PULSES | _OTHER_DEVICE_GATES):
            raise ValueError(
                f'noise_on="pulses" needs a circuit compiled for a device, but it has the gate '
                f"{step.name!r}; transpile it first, or pass "
                "pass_manager=generate_preset_pass_manager(backend=backend)"
            )
        as_rx = pulses and step.name in _AS_RX
        angles = [_AS_RX[step.name]] if as_rx else list(step.params) if standard else []
        if not angles:
            self.placement.gates[gate] = set().union(*map(parameters_of, step.params))
        changed = False
        for index, angle in enumerate(angles):
            name = gate if len(angles) == 1 else f"{gate}:{index}"
            if not pulses or step.name in _PULSES:
                self.candidates.append(name)
                if self._chosen is None or name in self._chosen:
                    angles[index], changed = self._new_offset(name, angle, looping) + angle, True
            self.placement.gates[name] = parameters_of(angles[index])
        if not changed:
            return step.operation
        return (RXGate if as_rx else step.operation.base_class)(*angles, label=step.label)

    def _new_offset(self, name: str, angle: Angle, looping: bool) -> Parameter:
        if looping:
            raise ValueError(
                f"the gate {name} is inside a loop, where one site would stand for several "
                "independent errors; unroll the loop, or leave the gate out with sites="
            )
        self._offsets.resize(len(self._offsets) + 1)
        offset = self._offsets[len(self._offsets) - 1]
        self.placement.sites.append(Site(name, offset, angle))
        return offset
