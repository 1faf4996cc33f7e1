"""Keeps a noise model's gate errors attached: Aer finds them by a gate's label, or else name."""

from collections import Counter
from collections.abc import Collection
from typing import Any

from qiskit import QuantumCircuit
from qiskit.circuit import CircuitInstruction, Gate
from qiskit.circuit.library import RZZGate, get_standard_gate_name_mapping

from ..._circuits.definitions import class_name
from ..._circuits.rewrite import Steps, is_controlled_rotation, rewritten
from ..._circuits.wires import walk
from ..._internals.aer import noisy_gates, pass_targets, passes_may_act
from ..._notes import warn

_SILENT = "without error"
"""A label for which no noise model has an error."""


class GateNoise:
    """The gate errors of a noise model, on a simulator that runs the gates `simulated`."""

    def __init__(self, model: Any, simulated: Collection[str]) -> None:
        self._pass_targets = pass_targets(model)
        self._everywhere, self._local = noisy_gates(model)
        self.names = self._everywhere | self._local.keys()
        self._model, self._simulated = model, simulated

    def mark(self, instruction: CircuitInstruction, steps: Steps) -> Steps:
        """The gate's error acts once, and the steps that stand for it have none of their own."""
        changed = [instruction.operation, *(gate for gate, _ in steps)]
        if steps[0][0].name == instruction.name:
            changed = changed[2:]
        if changed and passes_may_act(self._model, changed):
            raise ValueError(
                f"the noise model has a pass that goes by the type of a gate, but the sites run "
                f"{instruction.name} as other gates, for which it would act otherwise; add that "
                'error with add_quantum_error instead, or use noise_on="angles"'
            )
        return with_error_once(instruction, steps, self.names)

    def mark_on_device(self, instruction: CircuitInstruction, steps: Steps) -> Steps:
        """The model of a device has errors for its pulses, which act on each one that runs."""
        pulses = self.names & {"rx", "rzz"}
        if _key(instruction) != instruction.name and _key(instruction) in self.names:
            return self.mark(instruction, steps)
        if any(gate.name in pulses for gate, _ in steps):
            return steps
        return self.mark(instruction, steps)

    def must_keep(self, instruction: CircuitInstruction) -> bool:
        """Whether a gate outside the model's basis has an error that translating would lose."""
        if instruction.name == "measure" or _key(instruction) not in self.names:
            return False
        if instruction.name not in self._simulated:
            raise ValueError(
                f"the noise model has an error for {_key(instruction)!r}, but the simulation "
                f"method cannot run {instruction.name}, and other gates would not get that error; "
                'use method="statevector", or put the error on gates that the method has'
            )
        return True

    def check_compiled(self, given: QuantumCircuit, compiled: QuantumCircuit) -> None:
        """Refuse if noisy labels were lost, and warn of errors that no gate can trigger."""
        self._check_passes(given, compiled)
        found = Counter(_key(instruction) for instruction, _, _ in walk(compiled))
        labels = Counter(
            instruction.label
            for instruction, _, _ in walk(given)
            if instruction.label in self.names
        )
        if lost := labels - found:
            raise ValueError(
                f"compiling drops the label {min(lost)!r}, and with it the noise model's error; "
                "transpile the circuit first and label its gates afterwards"
            )
        # A device's model has errors for all of its operations, whether they are used or not.
        ordinary = {*get_standard_gate_name_mapping(), *found}
        unused = sorted(self.names - ordinary)
        if idle := [name for name in unused if not name.startswith(("measure", "reset"))]:
            warn(
                f"the noise model has errors for {idle}, which no gate of the compiled circuit "
                "triggers; composite gates are expanded, so put their errors on standard gates"
            )

    def _check_passes(self, given: QuantumCircuit, compiled: QuantumCircuit) -> None:
        """A pass knows a gate by its class, which translating or binding for Aer may replace."""
        if not (kinds := tuple(kind for kind in self._pass_targets if issubclass(kind, Gate))):
            return
        named = {step.name for step, _, _ in walk(given) if isinstance(step.operation, kinds)}
        kept = {step.name for step, _, _ in walk(compiled) if not is_controlled_rotation(step)}
        if lost := named - kept:
            raise ValueError(
                f"a noise pass acts on {min(lost)}, but that gate runs in another form, which the "
                "pass would miss; give it its error with add_quantum_error or "
                "add_all_qubit_quantum_error instead"
            )

    def check_translated(self, instructions: Collection[CircuitInstruction]) -> None:
        """Refuse noise on the gates of a preparation that give way to others, which take sites."""
        for instruction in instructions:
            if _key(instruction) in self.names or passes_may_act(
                self._model, [instruction.operation]
            ):
                raise ValueError(
                    f"the noise model has an error for {_key(instruction)!r}, a gate of an input's "
                    "preparation that is translated to take sites, and would run without it; write "
                    'the preparation in the circuit\'s own gates, or use noise_on="angles"'
                )

    def check_composites(self, names: Collection[str]) -> None:
        """Refuse an error for one of the names, labels and classes of gates that were expanded."""
        if lost := {*self.names, *map(class_name, self._pass_targets)}.intersection(names):
            raise ValueError(
                f"the noise model has an error for {min(lost)!r}, a composite gate that is "
                "expanded and would run without it; put the error into the circuit after that "
                "gate, as in circuit.append(error, qubits), and remove it from the model, or use "
                "a UnitaryGate with that label"
            )

    def check_links(self, circuit: QuantumCircuit) -> None:
        """Warn of a gate that has errors on other qubits only, as an unrouted one does."""
        for instruction, qubits, _ in walk(circuit):
            name = _key(instruction)
            only_local = len(qubits) > 1 and name in self._local and name not in self._everywhere
            if only_local and tuple(qubits) not in self._local[name]:
                warn(
                    f"{name} on the qubits {qubits} runs without error, since the noise model has "
                    "errors for it on other qubits only; to route the circuit as a device would, "
                    "pass sampler=AerSimulator.from_backend(backend)"
                )
                return


def with_error_once(
    instruction: CircuitInstruction, steps: Steps, noisy: Collection[str] | None = None
) -> Steps:
    """Label a gate's steps so that they have its error and no other; None takes all as `noisy`."""
    key, width = _key(instruction), len(instruction.qubits)
    steps, carrier = list(steps), None
    if noisy is None or key in noisy:
        if steps[0][0].name == instruction.name:  # The gate itself runs, and then its offsets.
            carrier = 0
        else:
            if len(steps[-1][1]) < width:
                steps.append((RZZGate(0.0), range(width)))
            carrier = len(steps) - 1
    marked = []
    for index, (gate, positions) in enumerate(steps):
        own = gate.label or gate.name
        if index == carrier and own != key:
            gate = gate.base_class(*gate.params, label=key)
        elif index != carrier and (noisy is None or own in noisy):
            gate = gate.base_class(*gate.params, label=_SILENT)
        marked.append((gate, positions))
    return marked


def with_device_error_once(instruction: CircuitInstruction, steps: Steps) -> Steps:
    """The same on a device, whose errors go by a gate's name alone."""
    return with_error_once(instruction.replace(operation=_unlabelled(instruction)), steps)


def without_labels(
    circuit: QuantumCircuit, noise: GateNoise | None, gates: Collection[str]
) -> QuantumCircuit:
    """A device with these `gates` ignores labels, but Aer would run a labelled gate without error.

    A label stays if it stands for an error, or for none.
    """
    kept = {None, _SILENT, *gates, *(noise.names if noise else ())}

    def unlabel(instruction: CircuitInstruction) -> Steps | None:
        if instruction.label in kept or not instruction.is_standard_gate():
            return None
        return [(_unlabelled(instruction), range(len(instruction.qubits)))]

    has_labels = any(instruction.label not in kept for instruction, _, _ in walk(circuit))
    return rewritten(circuit, unlabel) if has_labels else circuit


def _unlabelled(instruction: CircuitInstruction) -> Any:
    return instruction.operation.base_class(*instruction.params)


def _key(instruction: CircuitInstruction) -> str:
    return str(instruction.label or instruction.name)
