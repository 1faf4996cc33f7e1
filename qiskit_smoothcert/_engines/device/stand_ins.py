"""Says where a model of a device's noise differs because only the device can run an instruction."""

from collections.abc import Iterator

from qiskit import QuantumCircuit

from ..._circuits.delays import has_stretch
from ..._circuits.vendor import standard_form
from ..._circuits.wires import walk
from ..._notes import Note


def stand_in_notes(circuit: QuantumCircuit) -> Iterator[Note]:
    instructions = [instruction for instruction, _, _ in walk(circuit)]
    forms = {each.name: form for each in instructions if (form := standard_form(each))}
    for name, form in sorted(forms.items()):
        standard = " and ".join(operation.name for operation in form)
        yield Note("standard-form", f"The simulator runs {name} as {standard}, with those errors.")
    if any(map(has_stretch, instructions)):
        yield Note(
            "stretch",
            "The simulator takes each stretch as 0, so the idle time that it would fill on a "
            "device brings no relaxation.",
        )
