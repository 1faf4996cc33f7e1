"""The values of ``noise_on``: for each, which sites a gate has and how they move it.

A new kind of site is one function here and one entry in `ERROR_MODELS`. Engines, training and
certificates see only `Site` and the fields of `ErrorModel`, never the name of an entry.
"""

import math

from qiskit.circuit import CircuitInstruction
from qiskit.circuit.library import RXGate

from .._circuits.rewrite import Steps
from .sites import ErrorModel, GateAngle, Offset

_AS_RX = {"sx": math.pi / 2, "sxdg": -math.pi / 2, "x": math.pi}
_PULSES = {*_AS_RX, "rx", "rzz"}
_OTHER_DEVICE_GATES = {"rz", "cx", "cz", "ecr", "id"}


def _perturb_angles(
    step: CircuitInstruction, angles: list[GateAngle], offset: Offset, kind: str = "angle"
) -> Steps | None:
    """Add an offset of its own to each angle of a standard gate."""
    values, changed = list(step.params) if step.is_standard_gate() else [], False
    for index, (value, angle) in enumerate(zip(values, angles, strict=False)):
        if (shift := offset(angle.label, kind, value, angle)) is not None:
            values[index], changed = shift + value, True
    if not changed:
        return None
    return [(step.operation.base_class(*values, label=step.label), range(len(step.qubits)))]


def _perturb_pulses(
    step: CircuitInstruction, angles: list[GateAngle], offset: Offset
) -> Steps | None:
    """Add an offset to each physical rotation, writing a fixed one as an ``rx``."""
    if not (step.is_standard_gate() and step.name in _PULSES | _OTHER_DEVICE_GATES):
        raise ValueError(
            f'noise_on="pulses" needs a circuit compiled for a device, but it has the gate '
            f"{step.name!r}; transpile it first, or pass "
            "pass_manager=generate_preset_pass_manager(backend=backend)"
        )
    if step.name in _AS_RX:
        step = step.replace(operation=RXGate(_AS_RX[step.name], label=step.label))
    return _perturb_angles(step, angles, offset, "pulse") if step.name in _PULSES else None


ERROR_MODELS = {
    error_model.name: error_model
    for error_model in (
        ErrorModel(
            "parameters",
            "weight",
            physical=False,
            perturb=None,
            caveats=("Only errors in the weights are covered, not those of single gates.",),
        ),
        ErrorModel("angles", "gate angle", physical=False, perturb=_perturb_angles),
        ErrorModel("pulses", "pulse", physical=True, perturb=_perturb_pulses),
    )
}
