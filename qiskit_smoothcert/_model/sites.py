"""Noise sites, and the pass that puts them into a circuit.

A `Model` calls `place_sites` once. The pass knows nothing about particular
gates: an error model from `error_models` tells it what to put in each gate's place. With every
offset at 0, the result must compute what the given circuit does.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, TypeAlias

from qiskit import QuantumCircuit
from qiskit.circuit import CircuitInstruction, ControlFlowOp, Parameter, ParameterVector

from .._circuits.expressions import Angle, parameters_of
from .._circuits.rewrite import Steps, rewritten
from .._circuits.wires import original_qubits, walk
from .._internals.qiskit import append_unchecked
from .._notes import Note

NOT_GATES = {"barrier", "delay", "measure", "reset", "store", "break_loop", "continue_loop"}
VIRTUAL_GATE = "rz"
"""A device does it in software, without error."""

AMPLITUDE = "amplitude"
"""The one kind of site whose value is the logarithm of a factor, and not an angle."""
FEATURE = "feature"
"""The one kind of site whose unit is the user's own."""
FEATURE_UNITS = "feature units"
SCALED = "scaled weight"
"""What weights are shown as if some are no angles, such as a in ``ry(a * x)``."""
SIGMAS_INSIDE_LIMITS = 8
"""How far inside its limits a site must lie, since a draw is never clipped."""

SiteChoice: TypeAlias = Iterable[str | Parameter] | Callable[[str], bool] | None


def unit_of(kind: str) -> str:
    """That of sigma, and of a shift, at a site of this kind."""
    return {AMPLITUDE: "log factor", FEATURE: FEATURE_UNITS, SCALED: "weight units"}.get(
        kind, "rad"
    )


def shown_kinds(kinds: Sequence[str], scaled_gates: Sequence[str]) -> list[str]:
    """The kinds by which sizes are labelled. Only weights that are sites give `scaled_gates`."""
    return [SCALED] * len(kinds) if scaled_gates else list(kinds)


class GateAngle(NamedTuple):
    """One angle of one gate in the circuit, or the whole gate if it has at most one."""

    gate: str
    """The gate's name before any site was placed, such as ``"sx"``."""
    number: int
    """How many gates of that name come before it."""
    qubits: tuple[int, ...]
    argument: int | None
    numbered: tuple[int, ...] = ()
    """Its qubits under any layout: the circuit's own come first, then others by first use."""

    @property
    def label(self) -> str:
        """As users and certificate files know it, such as ``"u#0:q1:2"``."""
        label = f"{self.gate}#{self.number}:" + ",".join(f"q{qubit}" for qubit in self.qubits)
        return label if self.argument is None else f"{label}:{self.argument}"


def gate_of(label: str) -> str:
    """The gate's name in a `GateAngle.label`, which is all that a certificate file keeps."""
    return label.rpartition("#")[0]


def physical_gates(circuit: QuantumCircuit) -> Iterator[GateAngle]:
    """The gates that take a pulse."""
    seen: Counter[str] = Counter()
    for instruction, qubits, _ in walk(circuit):
        if (
            instruction.name not in NOT_GATES
            and instruction.name != VIRTUAL_GATE
            and not instruction.is_control_flow()
        ):
            yield GateAngle(instruction.name, seen[instruction.name], tuple(qubits), None)
            seen[instruction.name] += 1


@dataclass(frozen=True)
class Site:
    """One coordinate of an error. Its noise is independent of that at every other site."""

    name: str
    """For users only. Code reads the other fields, and never parses this one."""
    kind: str
    nominal: Angle
    """The site's value without noise, in terms of features and weights."""
    qubits: tuple[int, ...] = ()
    """Where it lies in the template; nowhere, for a weight or a feature."""
    limits: tuple[float, float] = (-math.inf, math.inf)
    """The values that a device with fractional gates can run."""
    parameter: Parameter = None
    """The template's parameter that the noise is added to: the user's, or an offset that is 0."""
    moves: tuple[GateAngle, ...] = ()
    gates: int = 1
    """How many gates run for one use of the site. Their errors add up to its own."""


Offset: TypeAlias = Callable[[Site, GateAngle], Parameter | None]
"""Takes a site, without its `parameter` and `moves`, and a gate angle that it moves. It returns the
site's offset, the same one for the same name, or None if the user left that site out."""

Marking: TypeAlias = Callable[[CircuitInstruction, Steps], Steps]
"""Takes a gate and the steps that replace it, and labels them for a noise model."""


class ErrorModel(NamedTuple):
    """What one value of ``noise_on`` means."""

    name: str
    site_noun: str
    """What verdicts call one of its sites."""
    physical: bool
    """Whether its sites lie in the circuit compiled for a device, which must then run as it is."""
    perturb: Callable[[CircuitInstruction, list[GateAngle], Offset], Steps | None] | None
    """Gives the gates that take one gate's place, or None to keep it. Without this function the
    sites are the weights or the features, and no gate changes."""
    caveats: tuple[str, ...] = ()
    """What every verdict says about the errors that these sites leave out."""
    calibrated: bool = False
    """Whether a site is a quantity of the device, which errs alike in all its uses. Such sites
    keep their names and their meaning under another layout."""
    to_native: Callable[[CircuitInstruction], Steps | None] | None = None
    """Rewrites the gates that `perturb` does not take into ones that it does."""
    perturb_bare: Callable[[CircuitInstruction, list[GateAngle], Offset], Steps | None] | None = (
        None
    )
    """Puts the errors on a gate as it is, if `perturb` runs other gates in order to smooth it."""
    default_sigma: float = 0.1
    on_features: bool = False

    @property
    def bare(self) -> "ErrorModel":
        """The same errors, on the gates that run if nothing is smoothed."""
        if self.perturb_bare is None:
            return self
        return self._replace(perturb=self.perturb_bare, to_native=None)

    @property
    def on_parameters(self) -> bool:
        """Whether the sites are parameters that the circuit has already."""
        return self.perturb is None

    @property
    def on_weights(self) -> bool:
        return self.on_parameters and not self.on_features


class Placement(NamedTuple):
    """A circuit with its noise sites in place."""

    template: QuantumCircuit
    sites: tuple[Site, ...]
    gate_angles: dict[GateAngle, Any]
    """All that the circuit has, with their values, whether or not a site moves them."""
    partly_moved: set[GateAngle]
    """Those that have a site which the user left out."""
    circuit: QuantumCircuit
    """The circuit without its sites."""
    notes: tuple[Note, ...]
    """How that differs from the circuit that was given."""
    numbers: dict[int, int]
    """The number by which each qubit goes in the names of a device's sites."""


def place_sites(
    flat: QuantumCircuit,
    parameters: Sequence[Parameter],
    error_model: ErrorModel,
    chosen: Sequence[str] | None,
) -> Placement:
    """Put all sites of an error model, or the `chosen` ones in their order, into a circuit.

    The `parameters` are the sites, if the error model adds none of its own.
    """
    placer = _Placer(flat, parameters, error_model, None if chosen is None else set(chosen))
    return placer.placement(placer.sites[n] for n in (placer.names if chosen is None else chosen))


def place_again(
    flat: QuantumCircuit,
    error_model: ErrorModel,
    sites: Sequence[Site],
    numbers: Mapping[int, int],
    mark: Marking | None = None,
) -> Placement:
    """Put the sites of an earlier placement, with their offsets and `numbers`, into a circuit."""
    offsets = {site.name: site.parameter for site in sites}
    placer = _Placer(flat, (), error_model, offsets, offsets, numbers, mark)
    return placer.placement(placer.sites.get(s.name, replace(s, gates=1)) for s in sites)


def _rewriting_notes(given: QuantumCircuit, native: QuantumCircuit) -> tuple[Note, ...]:
    before, after = (Counter(gate.gate for gate in physical_gates(c)) for c in (given, native))
    if before == after:
        return ()
    old, new = (
        " and ".join(f"{count} {gate}" for gate, count in gates.items())
        for gates in (before - after, after - before)
    )
    text = (
        f"The circuit's {old} were rewritten as {new}, since the sites lie on those gates. The "
        "result is about that longer circuit."
    )
    return (Note("rewritten", text),)


def choose_sites(
    flat: QuantumCircuit, parameters: Sequence[Parameter], error_model: ErrorModel, choice: Any
) -> tuple[str, ...]:
    """The names that a `SiteChoice` selects; a list keeps its order, which is then sigma's."""
    names = _Placer(flat, parameters, error_model, ()).names
    if callable(choice):
        chosen = [name for name in names if choice(name)]
    else:
        listed = [choice] if isinstance(choice, str | Parameter) else choice
        chosen = [*dict.fromkeys(s.name if isinstance(s, Parameter) else s for s in listed)]
        if isinstance(choice, set | frozenset) and set(chosen) <= set(names):
            chosen.sort(key={name: index for index, name in enumerate(names)}.__getitem__)
    if unknown := sorted(map(repr, set(chosen) - set(names))):
        raise ValueError(
            f"sites lists {unknown[0]}, which is not a noise site; choose among {names[:4]} "
            "and the rest of clf.sites of a classifier built without sites="
        )
    if not chosen:
        raise ValueError(f"sites selects none of the {len(names)} noise sites, such as {names[:4]}")
    return tuple(chosen)


class _Placer:
    """One pass over a circuit that numbers every gate and lets the error model replace it."""

    def __init__(
        self,
        flat: QuantumCircuit,
        parameters: Sequence[Parameter],
        error_model: ErrorModel,
        chosen: Collection[str] | None,
        offsets: Mapping[str, Parameter] | None = None,
        numbers: Mapping[int, int] | None = None,
        mark: Marking | None = None,
    ) -> None:
        own = parameters if error_model.on_parameters else ()
        self.sites = {p.name: Site(p.name, error_model.site_noun, p, parameter=p) for p in own}
        self.gate_angles: dict[GateAngle, Any] = {}
        self.partly_moved: set[GateAngle] = set()
        self.moved_by: dict[Parameter, list[GateAngle]] = defaultdict(list)
        self._candidates = dict(self.sites)
        self._error_model = error_model
        self._chosen = chosen
        self._given = offsets
        self._mark = mark
        self._flat = flat
        self._loops = 0
        self._seen: Counter[str] = Counter()
        if numbers is None:
            numbers = {qubit: number for number, qubit in enumerate(original_qubits(flat)[0])}
        self._numbers = dict(numbers)
        prefix = "noise"
        while any(parameter.name.startswith(prefix) for parameter in flat.parameters):
            prefix += "_"
        self._offsets = ParameterVector(prefix, 0)
        self.circuit = rewritten(flat, self._to_native) if error_model.to_native else flat
        self.template = self._rebuild(self.circuit, range(flat.num_qubits))

    def placement(self, sites: Iterable[Site]) -> Placement:
        """The result, with these sites in this order."""
        placed = tuple(replace(s, moves=tuple(self.moved_by[s.parameter])) for s in sites)
        notes = () if self.circuit is self._flat else _rewriting_notes(self._flat, self.circuit)
        angles, partly_moved = self.gate_angles, self.partly_moved
        return Placement(
            self.template, placed, angles, partly_moved, self.circuit, notes, self._numbers
        )

    @property
    def names(self) -> list[str]:
        """Of all sites, chosen or not. A device's are in an order that no layout changes."""

        def place(name: str) -> tuple[Any, ...]:
            numbers = [self._numbers[qubit] for qubit in self._candidates[name].qubits]
            return self._candidates[name].kind, sorted(numbers), numbers

        if self._error_model.calibrated:
            return sorted(self._candidates, key=place)
        return list(self._candidates)

    def _rebuild(self, body: QuantumCircuit, wires: Sequence[int]) -> QuantumCircuit:
        rebuilt = body.copy_empty_like()
        wire_of = dict(zip(body.qubits, wires, strict=True))
        for instruction in body.data:
            qubits = tuple(wire_of[qubit] for qubit in instruction.qubits)
            if instruction.is_control_flow():
                operation = self._rebuild_blocks(instruction.operation, qubits)
                rebuilt.append(operation, instruction.qubits, instruction.clbits, copy=False)
            elif replacement := self._perturb(instruction, qubits):
                for gate, positions in replacement:
                    on_qubits = [instruction.qubits[position] for position in positions]
                    append_unchecked(rebuilt, CircuitInstruction(gate, on_qubits))
            else:
                append_unchecked(rebuilt, instruction)
        return rebuilt

    def _rebuild_blocks(self, operation: ControlFlowOp, wires: Sequence[int]) -> ControlFlowOp:
        is_loop = operation.name in ("for_loop", "while_loop")
        self._loops += is_loop
        blocks = [self._rebuild(block, wires) for block in operation.blocks]
        self._loops -= is_loop
        return operation.replace_blocks(blocks)

    def _perturb(self, instruction: CircuitInstruction, qubits: tuple[int, ...]) -> Steps | None:
        if instruction.name in NOT_GATES:
            return None
        angles = self._angles_of(instruction, qubits)
        perturb = self._error_model.perturb
        return perturb and self._marked(instruction, perturb(instruction, angles, self._offset))

    def _to_native(self, instruction: CircuitInstruction) -> Steps | None:
        to_native = self._error_model.to_native
        return to_native and self._marked(instruction, to_native(instruction))

    def _marked(self, instruction: CircuitInstruction, steps: Steps | None) -> Steps | None:
        return self._mark(instruction, steps) if steps and self._mark else steps

    def _angles_of(
        self, instruction: CircuitInstruction, qubits: tuple[int, ...]
    ) -> list[GateAngle]:
        several = instruction.is_standard_gate() and len(instruction.params) > 1
        number = self._seen[instruction.name]
        self._seen[instruction.name] += 1
        arguments = range(len(instruction.params)) if several else [None]
        numbered = tuple(self._numbers.setdefault(qubit, len(self._numbers)) for qubit in qubits)
        angles = [GateAngle(instruction.name, number, qubits, a, numbered) for a in arguments]
        uses = 2 if self._loops else 1  # A gate in a loop shares its weights with itself.
        for index, value in enumerate(instruction.params):
            for parameter in parameters_of(value):
                self.moved_by[parameter] += [angles[index if several else 0]] * uses
        self.gate_angles.update(zip(angles, [*instruction.params, None], strict=False))
        return angles

    def _offset(self, site: Site, moved: GateAngle) -> Parameter | None:
        name = site.name
        self._candidates[name] = site
        if self._chosen is not None and name not in self._chosen:
            self.partly_moved.add(moved)
            return None
        if self._loops and not self._error_model.calibrated:
            raise ValueError(
                f"the gate {moved.label} is inside a loop, where one site would stand for several "
                "independent errors; unroll the loop, or leave the gate out with sites="
            )
        if name not in self.sites:
            if len(self.sites) == len(self._offsets):
                self._offsets.resize(2 * len(self.sites) + 1)  # Each resizing copies them all.
            parameter = self._given[name] if self._given else self._offsets[len(self.sites)]
            self.sites[name] = replace(site, parameter=parameter)
        offset = self.sites[name].parameter
        self.moved_by[offset].append(moved)
        return offset
