"""Noise sites, and the pass that puts them into a circuit.

`ModelSpec` calls `place_sites` once for each model. The pass knows nothing about particular
gates: an error model from `error_models` tells it what to put in each gate's place. With every
offset at 0, the result must compute what the given circuit does.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeAlias

from qiskit import QuantumCircuit
from qiskit.circuit import CircuitInstruction, Parameter, ParameterVector

from .._circuits.expressions import Angle, parameters_of
from .._circuits.rewrite import Steps
from .._circuits.wires import walk

NOT_GATES = {"barrier", "delay", "measure", "reset", "store", "break_loop", "continue_loop"}

SiteChoice: TypeAlias = Iterable[str | Parameter] | Callable[[str], bool] | None


class GateAngle(NamedTuple):
    """One angle of one gate in the circuit, or the whole gate if it has at most one."""

    gate: str
    """The gate's name before any site was placed, such as ``"sx"``."""
    number: int
    """How many gates of that name come before it."""
    qubits: tuple[int, ...]
    argument: int | None

    @property
    def label(self) -> str:
        """As users and certificate files know it, such as ``"u#0:q1:2"``."""
        label = f"{self.gate}#{self.number}:" + ",".join(f"q{qubit}" for qubit in self.qubits)
        return label if self.argument is None else f"{label}:{self.argument}"


def gate_of(label: str) -> str:
    """The gate's name in a `GateAngle.label`, which is all that a certificate file keeps."""
    return label.rpartition("#")[0]


def physical_gates(circuit: QuantumCircuit) -> Iterator[GateAngle]:
    """The gates that take a pulse. A device does an ``rz`` in software, without error."""
    seen: Counter[str] = Counter()
    for step, qubits, _ in walk(circuit):
        if step.name not in NOT_GATES and step.name != "rz" and not step.is_control_flow():
            yield GateAngle(step.name, seen[step.name], tuple(qubits), None)
            seen[step.name] += 1


@dataclass(frozen=True)
class Site:
    """One coordinate of an error. Its noise is independent of that at every other site."""

    name: str
    """For users only. Code reads the other fields, and never parses this one."""
    kind: str
    parameter: Parameter
    """The template's parameter that the noise is added to: a weight, or an offset that is 0."""
    nominal: Angle
    """The site's value without noise, in terms of features and weights."""
    moves: tuple[GateAngle, ...]
    unit: str = "rad"

    @property
    def qubits(self) -> tuple[int, ...]:
        return tuple(dict.fromkeys(qubit for angle in self.moves for qubit in angle.qubits))


Offset: TypeAlias = Callable[[str, str, Angle, GateAngle], Parameter | None]
"""Takes a site's name, kind and nominal value, and a gate angle that it moves. It returns the
site's offset, the same one for the same name, or None if the user left that site out."""


class ErrorModel(NamedTuple):
    """What one value of ``noise_on`` means."""

    name: str
    site_noun: str
    """What verdicts call one of its sites."""
    physical: bool
    """Whether its sites lie in the circuit compiled for a device, which must then run as it is."""
    perturb: Callable[[CircuitInstruction, list[GateAngle], Offset], Steps | None] | None
    """Gives the gates that take one gate's place, or None to keep it. Without this function the
    sites are the weights, and no gate changes."""
    caveats: tuple[str, ...] = ()
    """What every verdict says about the errors that these sites leave out."""

    @property
    def on_weights(self) -> bool:
        return self.perturb is None


class Placement(NamedTuple):
    """A circuit with its noise sites in place."""

    template: QuantumCircuit
    sites: tuple[Site, ...]
    gate_angles: dict[GateAngle, Any]
    """All that the circuit has, with their values, whether or not a site moves them."""


def place_sites(
    flat: QuantumCircuit,
    weights: Sequence[Parameter],
    error_model: ErrorModel,
    chosen: Sequence[str] | None,
) -> Placement:
    """Put all sites of an error model, or the `chosen` ones in their order, into a circuit."""
    placer = _Placer(flat, weights, error_model, None if chosen is None else set(chosen))
    sites = (
        Site(name, *placer.sites[name], tuple(placer.moved_by[placer.sites[name][1]]))
        for name in (placer.sites if chosen is None else chosen)
    )
    return Placement(placer.template, tuple(sites), placer.gate_angles)


def choose_sites(
    flat: QuantumCircuit, weights: Sequence[Parameter], error_model: ErrorModel, choice: Any
) -> tuple[str, ...]:
    """The names that a `SiteChoice` selects; a list keeps its order, which is then sigma's."""
    names = list(_Placer(flat, weights, error_model, ()).candidates)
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
        weights: Sequence[Parameter],
        error_model: ErrorModel,
        chosen: Collection[str] | None,
    ) -> None:
        own = weights if error_model.on_weights else ()
        self.sites = {weight.name: ("weight", weight, weight) for weight in own}
        self.candidates = dict.fromkeys(self.sites)
        self.gate_angles: dict[GateAngle, Any] = {}
        self.moved_by: dict[Parameter, list[GateAngle]] = defaultdict(list)
        self._perturb, self._chosen, self._loops = error_model.perturb, chosen, 0
        self._seen: Counter[str] = Counter()
        prefix = "noise"
        while any(parameter.name.startswith(prefix) for parameter in flat.parameters):
            prefix += "_"
        self._offsets = ParameterVector(prefix, 0)
        self.template = self._rebuild(flat, range(flat.num_qubits))

    def _rebuild(self, body: QuantumCircuit, wires: Sequence[int]) -> QuantumCircuit:
        rebuilt = body.copy_empty_like()
        for step in body.data:
            qubits = tuple(wires[body.find_bit(qubit).index] for qubit in step.qubits)
            operation, steps = step.operation, None
            if step.is_control_flow():
                is_loop = step.name in ("for_loop", "while_loop")
                self._loops += is_loop
                blocks = [self._rebuild(block, qubits) for block in operation.blocks]
                self._loops -= is_loop
                operation = operation.replace_blocks(blocks)
            elif step.name not in NOT_GATES:
                angles = self._angles_of(step, qubits)
                steps = self._perturb(step, angles, self._offset) if self._perturb else None
            for gate, positions in steps or [(operation, range(len(qubits)))]:
                rebuilt.append(gate, [step.qubits[i] for i in positions], step.clbits, copy=False)
        return rebuilt

    def _angles_of(self, step: CircuitInstruction, qubits: tuple[int, ...]) -> list[GateAngle]:
        several = step.is_standard_gate() and len(step.params) > 1
        number = self._seen[step.name]
        self._seen[step.name] += 1
        arguments = range(len(step.params)) if several else [None]
        angles = [GateAngle(step.name, number, qubits, argument) for argument in arguments]
        for index, value in enumerate(step.params):
            for parameter in parameters_of(value):
                # A gate in a loop runs more than once, and so shares its weights.
                self.moved_by[parameter] += [angles[index if several else 0]] * (
                    2 if self._loops else 1
                )
        self.gate_angles.update(zip(angles, [*step.params, None], strict=False))
        return angles

    def _offset(self, name: str, kind: str, nominal: Angle, moved: GateAngle) -> Parameter | None:
        self.candidates[name] = None
        if self._chosen is not None and name not in self._chosen:
            return None
        if self._loops:
            raise ValueError(
                f"the gate {moved.label} is inside a loop, where one site would stand for several "
                "independent errors; unroll the loop, or leave the gate out with sites="
            )
        if name not in self.sites:
            if len(self.sites) == len(self._offsets):
                self._offsets.resize(2 * len(self.sites) + 1)  # Each resizing copies them all.
            self.sites[name] = kind, self._offsets[len(self.sites)], nominal
        self.moved_by[offset := self.sites[name][1]].append(moved)
        return offset
