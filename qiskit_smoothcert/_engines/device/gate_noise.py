"""Keeps a noise model's gate errors attached: Aer finds them by a gate's label, or else name."""

from collections import Counter
from collections.abc import Collection
from typing import Any

from qiskit import QuantumCircuit
from qiskit.circuit import CircuitInstruction, Gate
from qiskit.circuit.library import get_standard_gate_name_mapping

from ..._circuits.expressions import parameters_of
from ..._circuits.rewrite import Steps, is_controlled_rotation, rewritten
from ..._circuits.wires import walk
from ..._internals.aer import noisy_gates, pass_targets
from ..._notes import warn


class GateNoise:
    """The gate errors of a noise model, on a simulator that runs the gates `simulated`."""

    def __init__(self, model: Any, simulated: Collection[str]) -> None:
        self._pass_targets = pass_targets(model)
        self._everywhere, self._local = noisy_gates(model)
        self._names = self._everywhere | self._local.keys()
        self._noisy_instructions = set(model.noise_instructions)
        self._simulated = simulated

    def label_pulses(self, circuit: QuantumCircuit, pulse_of: dict[str, str]) -> QuantumCircuit:
        """Give each pulse the error of the gate that it stands for, which `pulse_of` names."""
        noisy = self._noisy_instructions - {"rzz"}

        def label(instruction: CircuitInstruction) -> Steps | None:
            if instruction.name not in ("rx", "rzz") or instruction.label:
                return None
            for parameter in parameters_of(instruction.params[0]):
                if (gate := pulse_of.get(parameter.name)) in noisy:
                    pulse = instruction.operation.base_class(instruction.params[0], label=gate)
                    return [(pulse, range(len(instruction.qubits)))]
            return None

        return rewritten(circuit, label)

    def must_keep(self, instruction: CircuitInstruction) -> bool:
        """Whether a gate outside the model's basis has an error that translating would lose."""
        if instruction.name == "measure" or _key(instruction) not in self._names:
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
            if instruction.label in self._names
        )
        if lost := labels - found:
            raise ValueError(
                f"compiling drops the label {min(lost)!r}, and with it the noise model's error; "
                "transpile the circuit first and label its gates afterwards"
            )
        # A device's model has errors for all of its operations, whether they are used or not.
        ordinary = {*get_standard_gate_name_mapping(), *found}
        unused = sorted(self._names - ordinary)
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

    def check_composites(self, names: Collection[str]) -> None:
        """Refuse an error for one of the names and labels of gates that were expanded."""
        if lost := self._names.intersection(names):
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


def _key(instruction: CircuitInstruction) -> str:
    return str(instruction.label or instruction.name)
