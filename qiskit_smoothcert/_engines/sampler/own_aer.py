"""Aer with options chosen by circuit, where the user has chosen none."""

from collections.abc import Collection
from typing import Any

from qiskit import QuantumCircuit
from qiskit.primitives import BaseSamplerV2

from .adapter import AER_ROW_SEED_STEP, Adapter
from .aer import MAX_STATEVECTOR_QUBITS, check_classical_logic, sampled_at_once, speed_options
from .merged import Merged
from .rewrite import disguise_controlled_rotation, rewritten
from .runnable import Runnable
from .traits import Traits

MAX_BOND_BITS = 10

_ALWAYS_STATEVECTOR_QUBITS = 16
_UNTRUNCATED_QUBITS = 10


class OwnAer(Adapter):
    """An ideal simulator: a state vector, or an untruncated matrix product state."""

    name = "aer_simulator"
    initializes_wide_states = True

    def __init__(self, template: QuantumCircuit) -> None:
        from qiskit_aer import AerSimulator

        # The gates of the second method suit the first too.
        self._narrow = Traits.of(template).qubits <= _ALWAYS_STATEVECTOR_QUBITS
        method = "statevector" if self._narrow else "matrix_product_state"
        self.basis = set(AerSimulator(method=method).configuration().basis_gates)
        if not self._narrow:
            self.basis.discard("initialize")

    def prepare(self, circuit: QuantumCircuit, unfolded: Collection[str] = ()) -> Runnable:
        merged = Merged(circuit)
        return merged.with_circuit(rewritten(merged.circuit, disguise_controlled_rotation))

    def check(self, runnable: Runnable, shots: int) -> None:
        check_classical_logic(runnable)
        traits = runnable.traits
        if traits.qubits > MAX_STATEVECTOR_QUBITS and not self._as_matrix_product(traits):
            raise ValueError(
                f"the circuit acts on {traits.qubits} qubits and may need a bond dimension of "
                f"2**{traits.bond_bits}, but simulation stops at {MAX_STATEVECTOR_QUBITS} qubits "
                f"or a bond dimension of 2**{MAX_BOND_BITS}; pass a device as sampler=, or "
                'sampler=AerSimulator(method="matrix_product_state") to try regardless'
            )

    def _as_matrix_product(self, traits: Traits) -> bool:
        if self._narrow or traits.initializes_jointly:
            return False
        if traits.qubits > MAX_STATEVECTOR_QUBITS:
            return traits.bond_bits <= MAX_BOND_BITS
        # A gate costs about the cube of the bond dimension, and each shot a sweep of the chain.
        return 3 * traits.bond_bits + 11 <= traits.qubits

    def options(self, traits: Traits) -> dict[str, Any]:
        if self._as_matrix_product(traits):
            return {"method": "matrix_product_state"}
        return {"method": "statevector", **speed_options(traits)}

    def most_shots(self, runnable: Runnable) -> int | None:
        at_once = sampled_at_once(runnable) and not self._as_matrix_product(runnable.traits)
        return None if at_once else AER_ROW_SEED_STEP

    def reseeded(self, runnable: Runnable, shots: int, seed: int) -> BaseSamplerV2:
        from qiskit_aer.primitives import SamplerV2

        options = self.options(runnable.traits)
        if runnable.traits.control_flow and runnable.circuit.num_qubits <= _UNTRUNCATED_QUBITS:
            options["enable_truncation"] = False  # Dropping idle qubits can break Aer's jumps.
        return SamplerV2(seed=seed, options={"run_options": options})
