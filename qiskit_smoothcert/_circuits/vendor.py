"""IBM's own instructions, and the standard ones that do the same.

A model keeps them as they are, so that a device which has them runs them. Everything else runs
their standard form.
"""

import re
from typing import Any

from qiskit import QuantumCircuit
from qiskit.circuit import CircuitInstruction, Gate, Instruction, Measure, Reset
from qiskit.circuit.library import XGate

VENDORS = "IBM's instructions"
"""Stands for all of them among the names that `flattened` is to expand."""

# By class, with the names that IBM's targets use. A target and QPY give plain instructions.
_STANDARD_FORMS = {
    "MidCircuitMeasure": (r"measure_\d+", (Measure(),)),
    "MidCircuitReset": (r"reset_\d+", (Reset(),)),
    "MeasureReset": (r"measure_reset(_\d+)?", (Measure(), Reset())),
    "XSlowGate": ("xslow", (XGate(),)),
}


def standard_form(instruction: CircuitInstruction) -> tuple[Any, ...]:
    """The operations that one of IBM's stands for, in order; none for any other instruction."""
    if not instruction.name.startswith(("measure_", "reset_", "xslow")):
        return ()
    kind = type(operation := instruction.operation)
    if kind.__module__.startswith("qiskit_ibm_runtime.") and kind.__name__ in _STANDARD_FORMS:
        return _STANDARD_FORMS[kind.__name__][1]
    if kind not in (Instruction, Gate) or operation.definition is not None or operation.params:
        return ()
    for pattern, form in _STANDARD_FORMS.values():
        fits = (operation.num_qubits, operation.num_clbits) == (1, form[0].num_clbits)
        if fits and re.fullmatch(pattern, instruction.name):
            return form
    return ()


def standard_definition(instruction: CircuitInstruction) -> QuantumCircuit | None:
    """The `standard_form` as a circuit, if there is one."""
    if not (form := standard_form(instruction)):
        return None
    definition = QuantumCircuit(1, len(instruction.clbits))
    for operation in form:
        definition.append(operation, [0], range(operation.num_clbits))
    return definition


def as_standard(instruction: CircuitInstruction) -> CircuitInstruction:
    """The one standard instruction that does the same, or else the instruction itself."""
    form = standard_form(instruction)
    return instruction.replace(operation=form[0]) if len(form) == 1 else instruction
