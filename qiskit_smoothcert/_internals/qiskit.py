"""The private attributes of Qiskit that the package uses, and the one way to write such a one."""

import copy
import inspect
from typing import Any

from qiskit import QuantumCircuit
from qiskit.circuit import CircuitInstruction
from qiskit.circuit.library import StatePreparation


def copy_with(original: Any, **attributes: Any) -> Any:
    """A shallow copy of a sampler or backend with another ``seed``, ``options`` or ``backend``.

    A user's subclass cannot be built again through its constructor, and these attributes have no
    setter. So the private one is written and the public one read back: if a release renamed
    ``_seed``, writing it would do nothing, and a seeded sampler would replay its shots.
    """
    other = copy.copy(original)
    for name, value in attributes.items():
        vars(other)[f"_{name}"] = value
        found = getattr(other, name, value)  # Aer's sampler has no public backend.
        if inspect.ismethod(found):
            found = found()
        if f"_{name}" not in vars(original) or found is not value:
            raise RuntimeError(
                f"a copy of {type(original).__name__} does not take another {name}, so its shots "
                "might repeat; upgrade qiskit_smoothcert, or use an older release of that class"
            )
    return other


def default_options(kind: type) -> dict[str, Any]:
    """The options that a class of backends begins with."""
    return dict(kind._default_options() or {})  # type: ignore[attr-defined]


def append_unchecked(circuit: QuantumCircuit, instruction: CircuitInstruction) -> None:
    """Several times faster than ``append``, for an instruction on the circuit's own bits."""
    circuit._append(instruction)


def is_inverse(preparation: StatePreparation) -> bool:
    """Whether the gate takes its state to zero. Its name can be changed, so that does not tell."""
    return bool(preparation._inverse)
