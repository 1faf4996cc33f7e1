"""A circuit, its readout and its noise sites: all that is fixed while theta and sigma change.

`build_model` makes it, and engines, training and certification all read it.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import compress
from typing import Any, NamedTuple, cast

import numpy as np
from qiskit import QuantumCircuit
from qiskit.circuit import Parameter
from qiskit.quantum_info import SparsePauliOp

from .._circuits.expressions import AngleFunction, constant_slope, is_proportional, parameters_of
from .._circuits.fingerprint import circuit_details, circuit_outline, digest
from .._circuits.flatten import compiled_for_any_state, flattened
from .._circuits.light_cone import only_at, wired_positions
from .._circuits.wires import original_qubits, walk
from .._circuits.zero_state import ASSUMES_ZEROS, assumes_zeros
from .._notes import Note, has_note
from .._numbers import Bools, Floats, Ints, one_of
from .basis import UNCOVERED, letters_of, pulses_into_z, read_in_z
from .error_models import ERROR_MODELS
from .head import HEAD_NOTE, Head, Voter
from .inert import Influences, SeenQubits, find_influences, within_light_cone
from .noise import Noise
from .readout import ObservableReadout, OutcomeReadout, Readout, describe_readout
from .sites import (
    AMPLITUDE,
    SIGMAS_INSIDE_LIMITS,
    VIRTUAL_GATE,
    ErrorModel,
    Marking,
    Placement,
    Site,
    SiteChoice,
    choose_sites,
    place_again,
    place_sites,
)

_CUT = Note(
    "light-cone",
    "What no wire connects to the readout, such as the measurement of an unread qubit, was left "
    "out, and the result is about the circuit without it.",
)


class ConeCompiler(NamedTuple):
    """A pass manager that schedules nothing, and so needs only the readout's light cone."""

    pass_manager: Any


@dataclass(frozen=True, eq=False)
class Model:
    """What engines run. It is never changed after it is built, its circuits included.

    Parameter values travel in tables whose columns are `columns`: the features, then the
    weights, then an offset for each site that is neither.
    """

    circuit: QuantumCircuit
    """Flattened, without sites. It measures unless the readout is by observables."""
    features: tuple[Parameter, ...]
    weights: tuple[Parameter, ...]
    readout: Readout
    noise_on: str = "parameters"
    chosen_sites: tuple[str, ...] | None = None
    """The names of the sites, unless they are all that `noise_on` has."""
    uncompiled: "Model | None" = None
    """The model of the user's own circuit, if `circuit` was compiled from that for a device."""
    notes: tuple[Note, ...] = ()
    """Where this may not be the classifier that the user meant."""
    encodes_amplitudes: bool = False
    """Whether a row of X, divided by its norm, is the input state."""
    head: Head | None = None
    """The user's function of the scores. As it may magnify any rounding error, an exact engine
    must give the scores of such a model in double precision."""
    composites: frozenset[str] = frozenset()
    """The names and labels of the gates that flattening has expanded."""
    exact_basis_change: bool = False
    """Whether a change of basis has no sites, as in a file that was saved that way."""
    origin: "Model | None" = None
    """The model whose sites and columns this one has, if it was derived from one."""
    is_bare: bool = False
    """Whether the sites lie on the gates that run if nothing is smoothed."""

    @cached_property
    def error_model(self) -> ErrorModel:
        error_model = ERROR_MODELS[self.noise_on]
        return error_model.bare if self.is_bare else error_model

    @cached_property
    def placement(self) -> Placement:
        circuit, error_model = self._with_all_pulses, self.error_model
        if (origin := self.origin) is None:
            whole = place_sites(circuit, self._own_sites, error_model, self.chosen_sites)
        else:
            whole = place_again(circuit, error_model, origin.sites, origin.placement.numbers)
        if circuit is self.circuit:
            return whole
        # Each basis adds its own pulses, so the template ends before them.
        own = place_again(self.circuit, error_model, whole.sites, whole.numbers)
        return whole._replace(template=own.template, circuit=own.circuit)

    @property
    def _own_sites(self) -> tuple[Parameter, ...]:
        """The parameters that are the sites, unless the error model adds offsets."""
        return self.features if self.error_model.on_features else self.weights

    @cached_property
    def turned_qubits(self) -> tuple[int, ...]:
        """Those that are read after a drive pulse, if such pulses have their qubit's site."""
        if not self.error_model.calibrated or self.exact_basis_change:
            return ()
        return tuple(sorted(SeenQubits(self.readout).coherent))

    @property
    def _with_all_pulses(self) -> QuantumCircuit:
        if not self.turned_qubits:
            return self.circuit
        letters = dict.fromkeys(self.turned_qubits, "Y")
        return self.circuit.compose(pulses_into_z(letters, self.circuit.num_qubits))

    @property
    def turning_sites(self) -> Bools:
        """The sites that move a pulse of a change of basis."""
        turned = [(qubit,) for qubit in self.turned_qubits]
        return np.array([s.kind == AMPLITUDE and s.qubits in turned for s in self.sites])

    def in_basis(self, labels: Sequence[str]) -> "Model":
        """The model for what the terms of one basis add to the scores, with that basis's pulses."""
        change = pulses_into_z(letters_of(labels), self.circuit.num_qubits)
        readout = read_in_z(cast(ObservableReadout, self.readout), labels)
        circuit = self.circuit.compose(change)
        return replace(self, circuit=circuit, readout=readout, head=None, origin=self)

    @cached_property
    def bare(self) -> "Model":
        """The classifier as it runs without smoothing, which may take fewer gates."""
        if self.error_model.perturb_bare is None:
            return self
        return replace(self, origin=self, is_bare=True)

    def starting_with(self, preparation: QuantumCircuit) -> "Model":
        """The model for one input, which these gates on the template's qubits prepare."""
        return replace(self, circuit=self.circuit.compose(preparation, front=True), origin=self)

    def with_sites_in(
        self,
        preparation: QuantumCircuit,
        places: Sequence[int] | None = None,
        sites: Sequence[Site] | None = None,
        mark: Marking | None = None,
    ) -> QuantumCircuit:
        """Gates that run before or after the circuit, with all the sites or with some.

        The template's qubits lie at these `places` among the preparation's.
        """
        numbers = self.placement.numbers
        if places is not None:
            numbers = {places[qubit]: number for qubit, number in numbers.items()}
        placed = place_again(preparation, self.error_model, self.sites, numbers)
        if placed.partly_moved and self.chosen_sites is None:
            preparation = self._reaching_the_circuit(preparation, places)
            placed = place_again(preparation, self.error_model, self.sites, numbers)
        if placed.partly_moved and self.chosen_sites is None:
            remedy = "move that gate into the circuit"
            if has_note(self.notes, _CUT):
                remedy = "compile the whole circuit with a pass_manager=, " + remedy
            raise ValueError(
                f"an input's preparation runs {min(placed.partly_moved).label}, but the circuit "
                "has no gate of that kind there that reaches the readout, so no site covers its "
                f"error; {remedy}, or pass sites=clf.sites to have it assumed exact"
            )
        self._require_one_kind_of_coupler(self.sites, placed.sites)
        if sites is None and mark is None:
            return placed.template
        sites = self.sites if sites is None else sites
        return place_again(preparation, self.error_model, sites, numbers, mark).template

    def _reaching_the_circuit(
        self, preparation: QuantumCircuit, places: Sequence[int] | None
    ) -> QuantumCircuit:
        """Without the gates that only prepare qubits which the circuit neither uses nor reads."""
        used = SeenQubits(self.readout).read
        for instruction, qubits, _ in walk(self.circuit):
            used.update(() if instruction.name in ("barrier", "delay") else qubits)
        placed = used if places is None else {places[qubit] for qubit in used}
        return only_at(preparation, wired_positions(preparation, placed))

    @property
    def template(self) -> QuantumCircuit:
        """The circuit with the sites' offsets added to its angles. It may lack some `columns`."""
        return self.placement.template

    @property
    def sites(self) -> tuple[Site, ...]:
        return self.placement.sites

    @cached_property
    def input_qubits(self) -> tuple[int, ...]:
        """The template's qubit for each qubit of an input state; the others start in 0."""
        return original_qubits(self.circuit)[0]

    @cached_property
    def num_active_qubits(self) -> int:
        """Those that have a gate; a circuit that was compiled for a device leaves most idle."""
        return len({qubit for angle in self.placement.gate_angles for qubit in angle.qubits})

    @property
    def all_notes(self) -> tuple[Note, ...]:
        """All that a result must say about this model."""
        of_head = () if self.head is None else (HEAD_NOTE,)
        left_out = SeenQubits(self.readout).coherent and not self.turned_qubits
        of_basis = (UNCOVERED,) if self.error_model.physical and left_out else ()
        return (*self.notes, *self.placement.notes, *of_head, *of_basis)

    def with_head(self, head: Head) -> "Model":
        return replace(
            self, head=head, uncompiled=self.uncompiled and self.uncompiled.with_head(head)
        )

    def reading(self, operators: Sequence[SparsePauliOp]) -> "Model":
        """The model for the values of these operators, which act on the circuit as it was given."""
        readout = ObservableReadout(tuple(operators), as_values=True)
        if self.uncompiled is None:
            return replace(self, readout=readout)
        uncompiled = replace(self.uncompiled, readout=readout)
        return replace(self, readout=_apply_layout(readout, self.circuit), uncompiled=uncompiled)

    def _compile(self, pass_manager: Any) -> "Model":
        """The model in a device's gates; a circuit that has a layout is left alone."""
        if self.circuit.layout is not None:
            return self
        circuit, readout = self.circuit, self.readout
        if isinstance(pass_manager, ConeCompiler):
            pass_manager = pass_manager.pass_manager
            circuit, readout = within_light_cone(circuit, readout, takes_states=not self.features)
        flat = flattened(compiled_for_any_state(pass_manager, circuit))
        if isinstance(readout, ObservableReadout):
            readout = _apply_layout(readout, flat)
        notes = self.notes if circuit is self.circuit else (*self.notes, _CUT)
        measured = not isinstance(readout, ObservableReadout)
        if not self.features and assumes_zeros(pass_manager, circuit, flat, measured=measured):
            notes += (ASSUMES_ZEROS,)
        return replace(self, circuit=flat, readout=readout, uncompiled=self, notes=notes)

    def with_sites(self, noise_on: str, choice: SiteChoice, pass_manager: Any = None) -> "Model":
        """The same classifier under an error model, with all its sites or a `choice` of them.

        Physical sites exist only after compiling, so there the pass manager runs first. Without
        one, a circuit that was compiled for such sites before is kept.
        """
        error_model = ERROR_MODELS[one_of("noise_on", noise_on, ERROR_MODELS)]
        if not error_model.physical:
            model = self.as_written
        elif pass_manager is None:
            model = self
        else:
            model = self.as_written._compile(pass_manager)
        model = replace(model, noise_on=noise_on, chosen_sites=None)
        if choice is not None:
            chosen = choose_sites(model._with_all_pulses, model._own_sites, error_model, choice)
            model = replace(model, chosen_sites=chosen)
        if not model.sites and (error_model.on_features or not model.reads_values):
            raise ValueError(
                f"the circuit has no {noise_on} to put noise on; {model._remedy_for_no_sites}"
            )
        return model

    @property
    def _remedy_for_no_sites(self) -> str:
        if self.error_model.on_weights:
            return 'leave some parameters out of input_params, or pass noise_on="angles"'
        if not self.error_model.on_features:
            return "pass a circuit with rotations that reach the readout"
        if self.reads_values:
            return 'list the features in parameters=, with noise_on="parameters"'
        if self.encodes_amplitudes:
            return "amplitudes are a state, so encode the features in gate angles"
        return "list the parameters that take the features in input_params"

    def with_notes(self, notes: Sequence[Note]) -> "Model":
        uncompiled = self.uncompiled and self.uncompiled.with_notes(notes)
        return replace(self, notes=(*self.notes, *notes), uncompiled=uncompiled)

    def varied(self, options: Mapping[str, Any], pass_manager: Any) -> "Model":
        """The model with any new ``noise_on``, ``sites`` or ``pass_manager`` among `options`."""
        if (noise_on := options.get("noise_on", self.noise_on)) != self.noise_on:
            given = replace(self.as_written, exact_basis_change=False)
            return given.with_sites(noise_on, options.get("sites"), pass_manager)
        recompiling = options.get("pass_manager") if self.error_model.physical else None
        if recompiling is None and "sites" not in options:
            return self
        return self.with_sites(noise_on, options.get("sites", self.chosen_sites), recompiling)

    def carried_sigma(self, sigma: Floats, other: "Model") -> Any:
        """This model's sigma on the sites of another, where that has a meaning."""
        if self.error_model.on_features != other.error_model.on_features:
            raise ValueError(
                f"sigma was set for {self.noise_on}, and {other.noise_on} have other units; pass "
                "sigma= as well"
            )
        if (sigma == sigma[0]).all():
            return sigma[0]
        by_name = dict(zip(self.site_names, sigma, strict=True))
        names = other.site_names
        same_gates = self.circuit is other.circuit or self.error_model.calibrated
        if self.noise_on != other.noise_on or not same_gates or not set(names) <= set(by_name):
            raise ValueError(
                f"sigma was set site by site for {len(sigma)} {self.noise_on}, and does not carry "
                f"over to these {len(names)} {other.noise_on}; pass sigma= as well"
            )
        return [by_name[name] for name in names]

    @property
    def as_written(self) -> "Model":
        return self.uncompiled or self

    @property
    def voter(self) -> Voter:
        """What names the classes. The readout's own ``num_classes`` is the number of scores."""
        return self.head or self.readout

    def class_scores(self, scores: Floats) -> Floats:
        """An engine's scores, after any simulated shots, as the scores that a vote is cast by."""
        return scores if self.head is None else self.head(scores)

    @property
    def has_wide_interpret(self) -> bool:
        """Whether outcomes are too many to tabulate, so that the user's function is called."""
        return isinstance(self.readout, OutcomeReadout) and self.readout.interpret is not None

    @property
    def reads_values(self) -> bool:
        """Whether the scores are the result. An engine then reports how far it has rounded them."""
        return isinstance(self.readout, ObservableReadout) and self.readout.as_values

    @cached_property
    def columns(self) -> tuple[Parameter, ...]:
        offsets = () if self.error_model.on_parameters else (s.parameter for s in self.sites)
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

    @property
    def site_table(self) -> tuple[tuple[str, ...], tuple[str, ...]]:
        """The sites' names and kinds, by which users give values for them."""
        return self.site_names, self.site_kinds

    def describe(self) -> Iterator[object]:
        """The roles of the parameters, the gates, the sites, the readout and the head.

        The details are those of the circuit without sites: the template's outline tells the sites.
        """
        yield len(self.features), self.noise_on, self.site_columns.tolist(), self.input_qubits
        yield from circuit_outline(self.template, self.column_of)
        yield from describe_readout(self.readout)
        if self.turned_qubits:
            yield "sites in the change of basis"
        if self.head is not None:
            yield from self.head.describe()
        yield from circuit_details(self.circuit, self.column_of)

    @cached_property
    def fingerprint(self) -> str:
        return self.origin.fingerprint if self.origin else digest(self.describe())

    def values(self, features: Floats, theta: Floats) -> Floats:
        """The noiseless table for rows of features, with one theta for all or one for each."""
        table = np.zeros((len(features), len(self.columns)))
        table[:, : len(self.features)] = features
        table[:, self.weight_columns] = theta
        return table

    def site_angles(self, values: Floats) -> Floats:
        """Each site's value without noise, unreduced, for each row of a noiseless table."""
        if self.error_model.on_parameters:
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
        effective = self.influences(starts_in_zero=starts_in_zero).parameters
        inert = np.array([parameter not in effective for parameter in self.columns], dtype=bool)
        if self.error_model.calibrated:  # Its sites lie in changes of basis and preparations too.
            inert[self.site_columns] &= ~self.turning_sites & starts_in_zero
        return inert

    def influences(self, *, starts_in_zero: bool) -> Influences:
        """The parameters and the qubits of the template that may affect the scores."""
        if starts_in_zero not in self._influences:
            found = find_influences(self.template, self.readout, starts_in_zero=starts_in_zero)
            self._influences[starts_in_zero] = found
        return self._influences[starts_in_zero]

    @cached_property
    def _influences(self) -> dict[bool, Influences]:
        return {}

    def uncovered_gates(self, smoothed: Bools) -> list[str]:
        """The gates, and angles of gates, whose errors the `smoothed` sites do not describe."""
        moved = {angle for site in compress(self.sites, smoothed) for angle in site.moves}
        if self.error_model.on_features:  # An error in a feature is no error of a gate.
            moved.clear()
        if self.error_model.calibrated:
            moved -= self.placement.partly_moved.union(
                *(s.moves for s in compress(self.sites, ~smoothed))
            )
            moved.update(
                angle for angle in self.placement.gate_angles if angle.gate == VIRTUAL_GATE
            )
        return [angle.label for angle in self.placement.gate_angles if angle not in moved]

    def template_with(self, sites: Sequence[Site], mark: Marking | None = None) -> QuantumCircuit:
        """The template with only some of its sites. It equals the whole one if the others are 0."""
        numbers = self.placement.numbers
        return place_again(self.circuit, self.error_model, sites, numbers, mark).template

    @cached_property
    def site_gates(self) -> Ints:
        """For each site, how many gates add their errors up to its own."""
        self._require_one_kind_of_coupler(self.sites)
        return np.array([site.gates for site in self.sites], dtype=np.int64)

    @cached_property
    def coupler_gate(self) -> str | None:
        """The two-qubit gate into which a preparation is translated; None to keep its own."""
        names = {move.gate for site in self.sites for move in site.moves}
        return (
            None if self.is_bare else next((name for name in ("cx", "ecr") if name in names), "cz")
        )

    def _require_one_kind_of_coupler(self, *uses: Sequence[Site]) -> None:
        """One offset cannot be the error of two pulses in one place, and of one in another."""
        if not self.error_model.calibrated or self.is_bare:
            return
        for same_site in zip(*uses, strict=True):
            names = {move.gate for site in same_site for move in site.moves}
            if "cz" in names and len(names) > 1:
                raise ValueError(
                    f"the gates {sorted(names)} share the site {same_site[0].name}, but a coupler "
                    "has one native gate; compile the circuit and its inputs to one of them"
                )

    def noise(self, sigma: Floats, idle: Bools | bool = False) -> Noise:
        return Noise(sigma, np.equal(self.site_kinds, AMPLITUDE), self.site_gates, idle)

    def site_scales(self, features: Floats) -> Floats:
        """What stands for a radian at each site, in a first sigma and in a cap on it.

        For a feature that is its standard deviation in these rows or, if it is constant there,
        the median of the others.
        """
        if not self.error_model.on_features:
            return np.ones(len(self.sites))
        spreads, varies = features.std(axis=0), np.ptp(features, axis=0) > 0
        typical = np.median(spreads[varies]) if varies.any() else 1.0
        return np.where(varies, spreads, typical)[self.site_columns]

    def sigma_limits(self, values: Floats) -> Floats:
        """The largest sigma that a device with fractional gates can run, for each row and site."""
        angles = self.site_angles(values)
        low, high = np.array([site.limits for site in self.sites]).T
        return np.asarray(np.minimum(angles - low, high - angles) / SIGMAS_INSIDE_LIMITS)

    @property
    def shared_gates(self) -> list[str]:
        """The gates whose angle has a weight that is a site of another gate too."""
        shared = {a for site in self._weight_sites if len(site.moves) > 1 for a in site.moves}
        return [angle.label for angle in self.placement.gate_angles if angle in shared]

    @property
    def scaled_gates(self) -> list[str]:
        """The gates whose angle does not move by just the error of a weight in it."""
        scaled = {
            angle
            for site in self._weight_sites
            for angle in site.moves
            if constant_slope(self.placement.gate_angles[angle], site.parameter) not in (1, -1)
        }
        return [angle.label for angle in self.placement.gate_angles if angle in scaled]

    @property
    def _weight_sites(self) -> tuple[Site, ...]:
        return self.sites if self.error_model.on_weights else ()

    @cached_property
    def disproportionate_angle(self) -> str | None:
        """A gate angle that depends on the sites without scaling with them, if there is one."""
        if not self.error_model.on_weights:
            return None
        sites = {site.parameter for site in self.sites}
        for instruction, _, _ in walk(self.template):
            for angle in instruction.params:
                moved = parameters_of(angle) & sites
                if moved and not (instruction.is_standard_gate() and is_proportional(angle, sites)):
                    return f"{instruction.name}({angle})"
        return None


def _apply_layout(readout: ObservableReadout, compiled: QuantumCircuit) -> ObservableReadout:
    ends, width = list(original_qubits(compiled)[1]), compiled.num_qubits
    return replace(readout, operators=tuple(o.apply_layout(ends, width) for o in readout.operators))
