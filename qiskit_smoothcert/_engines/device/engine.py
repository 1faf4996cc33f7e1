"""What the engine for local samplers shares with the remote one.

`CompiledEngine` declares the limits, costs and caveats of a compiled model, which certificates
repeat.
"""

from collections.abc import Iterator
from functools import cached_property
from itertools import compress
from typing import Any

import numpy as np
from qiskit import QuantumCircuit

from ..._circuits.expressions import parameters_of
from ..._circuits.fingerprint import Detail, details, digest, outline
from ..._circuits.wires import walk
from ..._model.basis import UNCOVERED
from ..._model.inputs import InputState
from ..._model.sites import SIGMAS_INSIDE_LIMITS, physical_gates
from ..._notes import Note, warn
from ..._numbers import Bools, Floats
from ..base import Batch, Cost, Engine, EngineInfo, Footprint
from .binding import BindableCircuit
from .compiling import CompiledModel
from .copies import most_draws
from .measure import BasisMeasurement
from .packing import job_cost
from .stand_ins import stand_in_notes
from .target import most_circuits

COPIES_NOTE = Note(
    "copies",
    "Each draw runs on a copy of the circuit that is chosen at random, so predictions must use the "
    "same layouts. It is assumed that no copy's outcome depends on what another one runs.",
)
_MEANINGFUL_FIDELITY = 0.5

_LOCAL_ROWS = 2048
_LOCAL_EXECUTIONS = 2**19
_LOCAL_STATES = 16


class CompiledEngine(Engine):
    """Limits, costs and caveats of a compiled model."""

    _sized: tuple[tuple[BindableCircuit, ...], int] = (), 0
    """The last circuits whose rows in a job were counted, with that number."""

    def __init__(self, compiled: CompiledModel) -> None:
        self.compiled = compiled
        self.info = EngineInfo(
            name=compiled.adapter.name,
            exact=False,
            queued=compiled.adapter.device is not None,
            fast=False,
            threaded=False,  # Samplers use the cores themselves.
            differentiable=False,
            notes=self._notes(),
            simulated=compiled.adapter.capabilities.simulated,
            compiled_gates=self._compiled_gates(),
            device_qubits=None if compiled.adapter.device is None else compiled.base.starts,
            layouts=() if compiled.adapter.device is None else compiled.layouts,
        )
        self.capacity(None)

    def _notes(self) -> tuple[Note, ...]:
        """What the way of running does to the claim, in plain sentences."""
        compiled, notes = self.compiled, []
        if folds := compiled.circuits(None).bindables[0].folds:
            notes.append(
                Note(
                    "folded-angles",
                    f"Angles are folded into the device's range of [0, pi/2] on {folds} of the rzz "
                    "gates: these are certified in their logical angles only, and the gates that "
                    "folding adds are not covered.",
                )
            )
        error_model = compiled.model.error_model
        if compiled.adapter.device is not None and not (
            error_model.physical or error_model.on_parameters
        ):
            notes.append(
                Note(
                    "logical-sites",
                    "The noise sites are the angles of the circuit as it was given, not those of "
                    "the gates that it was compiled into.",
                )
            )
        if error_model.calibrated:
            notes += self._calibration_notes()
        capabilities = compiled.adapter.capabilities
        if capabilities.simulated and (capabilities.device or capabilities.noise):
            notes += stand_in_notes(compiled.model.circuit)
        bases = [r.letters for r in compiled.measurements if isinstance(r, BasisMeasurement)]
        changes_basis = any(set(letters.values()) != {"Z"} for letters in bases)
        if changes_basis and not error_model.physical:  # There the model says it, if it is so.
            notes.append(UNCOVERED)
        if len(compiled.layouts) > 1:
            notes.append(COPIES_NOTE)
        return (*notes, *compiled.adapter.notes)

    def _calibration_notes(self) -> Iterator[Note]:
        model, adapter, base = self.compiled.model, self.compiled.adapter, self.compiled.base
        if adapter.device and not model.is_bare and "rzz" in base.circuit.count_ops():
            yield Note(
                "cz-as-pulses",
                "Where they have sites, an sx runs as one rx pulse, an x as two, and a cz as two "
                "rzz pulses, which doubles its decoherence.",
            )
        if base.displaced:
            own = list(model.input_qubits)
            yield Note(
                "moved", f"The circuit was moved from the qubits {own} to others of the same shape."
            )

    def _compiled_gates(self) -> tuple[str, ...] | None:
        """No site of the circuit as written lies on a gate that compiling has made."""
        model, adapter = self.compiled.model, self.compiled.adapter
        if model.error_model.physical or (
            adapter.device is None and adapter.capabilities.noise is None
        ):
            return None
        ran = list(physical_gates(self.compiled.base.circuit))
        if sorted(g.gate for g in ran) == sorted(g.gate for g in physical_gates(model.template)):
            return None
        return tuple(gate.label for gate in ran)

    def settings(self) -> dict[str, Any]:
        return self._settings

    @cached_property
    def _settings(self) -> dict[str, Any]:
        adapter = self.compiled.adapter
        settings = adapter.settings()
        if self.info.copies > 1:  # A remote engine keeps the layouts in the journal.
            settings["copies"] = "several"
        if not adapter.remote and (self.info.queued or settings.get("noise")):
            settings["compiled_circuit"] = digest(
                outline(self.compiled.describe(self.compiled.base.circuit))
            )
        return settings

    def details(self, states: tuple[InputState, ...] | None) -> Iterator[Detail]:
        compiled = self.compiled
        if compiled.adapter.remote:  # Its journal keeps the compiled circuits instead.
            yield from compiled.adapter.details([compiled.base.circuit])
            return
        if "compiled_circuit" in self.settings():
            yield from details(compiled.describe(compiled.base.circuit))
        elif compiled.pass_manager_ran:  # It may be meant to change what the circuit computes.
            yield Detail("pass manager", digest(compiled.describe(compiled.after_passes)))
        inputs = [compiled.circuits(state) for state in dict.fromkeys(states or [None])]
        circuits = [bindable.circuit for each in inputs for bindable in each.bindables]
        yield from compiled.adapter.details(circuits)

    def capacity(self, states: tuple[InputState, ...] | None) -> tuple[int, int]:
        compiled, device = self.compiled, self.compiled.adapter.device
        if (copies := len(compiled.layouts)) > 1:
            refuse_states(states)
        inputs = [compiled.estimate(state) for state in states or [None]]
        if device is None:
            executions = compiled.shots * len(compiled.measurements)
            # Batches are the steps of progress and cancellation, so wide circuits get short ones.
            qubits = inputs[0].bindables[0].profile.qubits
            rows = min(_LOCAL_ROWS, _LOCAL_EXECUTIONS // executions, max(32, 2**24 >> qubits))
            return max(1, rows), max(1, rows) if states is None else _LOCAL_STATES
        slowest = max(inputs, key=lambda circuits: circuits.seconds)
        sized, rows = self._sized
        if sized is not slowest.bindables:
            rows = device.most_rows(slowest.bindables, compiled.shots)
            self._sized = slowest.bindables, rows
        if states is None:
            return (rows, rows) if copies == 1 else (most_draws(rows, copies),) * 2
        gates = max(sum(len(r.circuit.data) for r in c.bindables) for c in inputs)
        return rows, most_circuits(gates)

    def check_states(self, states: tuple[InputState, ...]) -> None:
        if self.compiled.adapter.device is None:
            return
        inputs = [self.compiled.estimate(state) for state in states]
        if deep := [i for i, c in enumerate(inputs) if c.fidelity < _MEANINGFUL_FIDELITY]:
            message = (
                f"preparing {len(deep)} of the {len(inputs)} input states on {self.info.name} is "
                f"too deep to mean anything: input {deep[0]} has a chance of "
                f"{inputs[deep[0]].fidelity:.1g} of no gate error, so the certificate would "
                "be about a noisy state; pass shallow preparation circuits as X"
            )
            if not self.info.simulated:
                raise ValueError(message)
            warn(message)

    def has_sites_in(self, state: InputState) -> bool:
        return self.compiled.has_sites_in(state)

    def preparation_with_sites(self, state: InputState) -> QuantumCircuit:
        compiled = self.compiled
        return compiled.model.with_sites_in(compiled.preparation(state), compiled.base.starts)

    def cost(self, batch: Batch) -> Cost | None:
        return job_cost(self.compiled, batch) if self.info.queued else None

    def footprint(self) -> Footprint | None:
        return self._footprint

    @cached_property
    def _footprint(self) -> Footprint | None:
        compiled = self.compiled
        if (device := compiled.adapter.device) is None:
            return None
        depth = max(bindable.circuit.depth() for bindable in compiled.circuits(None).bindables)
        return Footprint([*map(list, compiled.layouts)], depth, device.calibration)

    def sigma_limits(self, values: Floats) -> Floats | None:
        """The largest sigma of each site in each row, if the device limits its pulses."""
        model, device = self.compiled.model, self.compiled.adapter.device
        if device is None or not model.error_model.physical:
            return None
        limited = device.limits_rzz or (model.error_model.calibrated and device.has_rx_alone)
        return model.sigma_limits(values) if limited else None

    def check_noise(self, values: Floats, sigma: Floats) -> None:
        """Refuse a site that the device cannot move, or that a draw could push out of its range."""
        model = self.compiled.model
        sigma = np.broadcast_to(sigma, (len(values), len(model.sites)))
        if model.error_model.calibrated:
            self._check_injectable(
                (sigma != 0).any(axis=0) | values[:, model.site_columns].any(axis=0)
            )
        if (limits := self.sigma_limits(values)) is None:
            return
        if not (sigma <= limits).all():
            row, index = np.argwhere(~(sigma <= limits))[0]
            site, given = model.sites[index], sigma[row, index]
            if model.error_model.calibrated:
                raise ValueError(
                    f"a pulse on {self.info.name} must lie {SIGMAS_INSIDE_LIMITS} sigma inside its "
                    f"range, so {site.name} takes a sigma up to {limits[row, index] // 1e-3 / 1e3}"
                    f", got {given:.4g}; lower it, or call fit, which keeps to these limits"
                )
            raise ValueError(
                f"{self.info.name} takes rzz in [0, pi/2] only, so a pulse must lie "
                f"{SIGMAS_INSIDE_LIMITS} sigma inside that range, but {site.name} is at "
                f"{model.site_angles(values)[row, index]:.4g} with sigma {given:.4g} for input "
                f"{row}; compile the circuit to cz, lower that sigma, or leave the gate out with "
                "sites="
            )

    def bare_circuit(self) -> QuantumCircuit | None:
        compiled, adapter, model = self.compiled, self.compiled.adapter, self.compiled.model
        adapter.check_bare(model)
        if model.error_model.physical:
            return None
        circuit = compiled.base.circuit
        if adapter.capabilities.opaque:
            circuit = compiled.circuits(None).bindables[0].circuit
        sites = {site.parameter.name for site in model.sites}
        for step, _, _ in walk(circuit) if adapter.device and adapter.device.limits_rzz else ():
            if step.name == "rzz" and sites & {p.name for p in parameters_of(step.params[0])}:
                raise ValueError(
                    f"{self.info.name} folds rzz({step.params[0]}) into its range, so a small "
                    "error can change which gates run, and the bare circuit has no bound; use "
                    'noise_on="calibration", or a backend without fractional gates'
                )
        return circuit

    def _check_injectable(self, moved: Bools) -> None:
        compiled = self.compiled
        bindables = compiled.circuits(None).bindables
        present = {parameter.name for each in bindables for parameter in each.parameters}
        for site in compress(compiled.model.sites, moved):
            device = compiled.adapter.device
            if device is None or site.parameter.name in present:
                continue
            if device.has_rx_alone:
                raise ValueError(
                    f"noise on {site.name} needs the fractional gate rzz, but {device.name} has rx "
                    "alone; smooth the amplitudes and phases with sites=lambda name: not "
                    'name.startswith("coupling"), or use a device that has rzz'
                )
            raise ValueError(
                f"noise on {site.name} needs the fractional gates rx and rzz "
                f"and a circuit compiled to cz, but {self.info.name} cannot run it; get a "
                "backend with use_fractional_gates=True and leave pass_manager out, or smooth "
                'the phase sites alone with sites=lambda name: name.startswith("phase")'
            )


def refuse_states(states: tuple[InputState, ...] | None) -> None:
    if states is not None:
        raise ValueError(
            "copies share one circuit, but each input state needs a circuit of its own; pass "
            "copies=1, or encode the inputs with parameters and pass rows of features"
        )
