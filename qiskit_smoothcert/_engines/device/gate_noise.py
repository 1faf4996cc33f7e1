"""Keeps a noise model's gate errors attached: Aer finds them by a gate's label, or else name."""

from collections import Counter
from collections.abc import Collection
from typing import Any

from qiskit import QuantumCircuit
from qiskit.circuit import CircuitInstruction
from qiskit.circuit.library import get_standard_gate_name_mapping

from ..._circuits.wires import walk
from ..._internals.aer import noisy_gates
from ..._notes import warn


class GateNoise:
    """The gate errors of a noise model, on a simulator that runs the gates `simulated`."""

    def __init__(self, model: Any, simulated: Collection[str]) -> None:
        self._everywhere, self._local = noisy_gates(model)
        self._names = self._everywhere | self._local.keys()
        self._simulated = simulated

    def must_keep(self, step: CircuitInstruction) -> bool:
        """Whether a gate outside the model's basis has an error that translating would lose."""
        if step.name == "measure" or _key(step) not in self._names:
            return False
        if step.name not in self._simulated:
            raise ValueError(
                f"the noise model has an error for {_key(step)!r}, but the simulation method "
                f"cannot run {step.name}, and other gates would not get that error; use "
                'method="statevector", or put the error on gates that the method has'
            )
        return True

    def check_compiled(self, given: QuantumCircuit, compiled: QuantumCircuit) -> None:
        """Refuse if noisy labels were lost, and warn of errors that no gate can trigger."""
        found = Counter(_key(step) for step, _, _ in walk(compiled))
        labels = Counter(step.label for step, _, _ in walk(given) if step.label in self._names)
        if lost := labels - found:
            raise ValueError(
                f"compiling drops the label {min(lost)!r}, and with it the noise model's error; "
                "transpile the circuit first and label its gates afterwards"
            )
        # A device's model has errors for all of its operations, whether they are used or not.
        ordinary = {*get_standard_gate_name_mapping(), *found}
        if idle := sorted(
            name for name in self._names - ordinary if not name.startswith(("measure", "reset"))
        ):
            warn(
                f"the noise model has errors for {idle}, which no gate of the compiled circuit "
                "triggers; composite gates are expanded, so put their errors on standard gates"
            )

    def check_links(self, circuit: QuantumCircuit) -> None:
        """Warn of a gate that has errors on other qubits only, as an unrouted one does."""
        for step, qubits, _ in walk(circuit):
            name = _key(step)
            only_local = len(qubits) > 1 and name in self._local and name not in self._everywhere
            if only_local and tuple(qubits) not in self._local[name]:
                warn(
                    f"{name} on the qubits {qubits} runs without error, since the noise model has "
                    "errors for it on other qubits only; to route the circuit as a device would, "
                    "pass sampler=AerSimulator.from_backend(backend)"
                )
                return


def _key(step: CircuitInstruction) -> str:
    return str(step.label or step.name)
