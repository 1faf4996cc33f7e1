"""The values of ``noise_on``: for each, which sites a gate has and how they move it.

A new kind of site is one function here and one entry in `ERROR_MODELS`. Engines, training and
certificates see only `Site` and the fields of `ErrorModel`, never the name of an entry.
"""

import math
from collections.abc import Collection
from dataclasses import replace
from typing import Any

from qiskit.circuit import CircuitInstruction
from qiskit.circuit.library import CZGate, RGate, RXGate, RZGate, RZXGate, RZZGate, SXGate

from .._circuits.rewrite import Steps
from .._circuits.vendor import standard_form
from .sites import AMPLITUDE, FEATURE, NOT_GATES, ErrorModel, GateAngle, Offset, Site

_QUARTER = math.pi / 2
_AS_RX = {"sx": _QUARTER, "sxdg": -_QUARTER, "x": math.pi}
_PULSES = {*_AS_RX, "rx", "rzz", "r", "rxx"}
_COUPLERS = {"cz", "cx", "ecr"}
_OTHER_DEVICE_GATES = {*_COUPLERS, "rz", "id"}


def _perturb_angles(
    instruction: CircuitInstruction, angles: list[GateAngle], offset: Offset
) -> Steps | None:
    """Add an offset of its own to each angle of a standard gate."""
    values = instruction.params if instruction.is_standard_gate() else ()
    shifts = [
        offset(Site(angle.label, "angle", value, angle.qubits), angle)
        for value, angle in zip(values, angles, strict=False)
    ]
    return _shift_angles(instruction, shifts)


def _perturb_pulses(
    instruction: CircuitInstruction, angles: list[GateAngle], offset: Offset
) -> Steps | None:
    """Add an offset to each physical rotation, writing a fixed one as an ``rx``.

    The second angle of an ``r`` gate is its axis, which a device sets in software like an ``rz``.
    """
    _require_native(instruction, "pulses", _PULSES | _OTHER_DEVICE_GATES)
    if instruction.name not in _PULSES:
        return None
    if instruction.name in _AS_RX:
        instruction = instruction.replace(
            operation=RXGate(_AS_RX[instruction.name], label=instruction.label)
        )
    site = Site(angles[0].label, "pulse", instruction.params[0], angles[0].qubits)
    if instruction.name == "rzz":
        site = replace(site, limits=(0, _QUARTER))
    return _shift_angles(instruction, [offset(site, angles[0])])


def _shift_angles(instruction: CircuitInstruction, shifts: list[Any]) -> Steps | None:
    if all(shift is None for shift in shifts):
        return None
    values = list(instruction.params)
    for index, shift in enumerate(shifts):
        if shift is not None:
            values[index] = shift + values[index]
    return [
        (
            instruction.operation.base_class(*values, label=instruction.label),
            range(len(instruction.qubits)),
        )
    ]


def _perturb_calibration(
    instruction: CircuitInstruction, angles: list[GateAngle], offset: Offset
) -> Steps | None:
    """Move a drive pulse by its qubit's amplitude, and a two-qubit gate by its coupler's phases."""
    # The only rzz that is left is one of angle 0, which carries a noise model's error.
    _require_native(instruction, "calibration", {*_AS_RX, *_OTHER_DEVICE_GATES, "r", "rzz"})
    if instruction.name == "r":
        return _scaled_pulse(instruction, angles[0], offset)
    if instruction.name in _AS_RX:
        return _drive_pulses(instruction, angles[0], offset)
    return (
        _coupler_pulses(instruction, angles[0], offset) if instruction.name in _COUPLERS else None
    )


def _perturb_own_gates(
    instruction: CircuitInstruction, angles: list[GateAngle], offset: Offset
) -> Steps | None:
    """The errors of `_perturb_calibration`, with each gate running once and as it is."""
    name, gate = instruction.name, angles[0]
    if name in _AS_RX or name in ("rx", "r"):
        return _scaled_pulse(instruction, gate, offset)
    if name not in _COUPLERS and name != "rzz":
        return None
    gates: list[Any] = [(instruction.operation, [0, 1])]
    u = offset(_coupling(gate), gate)
    if u is not None and name == "rzz":
        gates = [(RZZGate(instruction.params[0] + u, label=instruction.label), [0, 1])]
    elif u is not None:
        gates.append((RZZGate(u) if name == "cz" else RZXGate(u), [0, 1]))
    return [*gates, *_phases(gate, offset, 1)]


def _scaled_pulse(instruction: CircuitInstruction, gate: GateAngle, offset: Offset) -> Steps | None:
    """One drive pulse, with its angle multiplied by its qubit's amplitude."""
    if (u := offset(_amplitude(gate), gate)) is None:
        return None
    angle, *axis = instruction.params or [_AS_RX[instruction.name]]
    kind = RGate if axis else RXGate
    return [(kind(angle * u.exp(), *axis, label=instruction.label), [0])]


def _amplitude(gate: GateAngle) -> Site:
    """It is log-normal, so that a factor on the amplitude is a shift of the site."""
    name = f"{AMPLITUDE}:q{gate.numbered[0]}"
    return Site(name, AMPLITUDE, 0.0, gate.qubits, (-math.inf, math.log(2)))


def _coupling(gate: GateAngle) -> Site:
    return Site(f"coupling:{_pair(gate)}", "coupling", 0.0, gate.qubits, (-_QUARTER, _QUARTER))


def _pair(gate: GateAngle) -> str:
    return "q{}-q{}".format(*sorted(gate.numbered))


def _phases(gate: GateAngle, offset: Offset, pulses: int) -> Steps:
    gates = []
    for side, qubits in enumerate([gate.qubits, gate.qubits[::-1]]):
        name = f"phase:{_pair(gate)}:q{gate.numbered[side]}"
        if (u := offset(Site(name, "phase", 0.0, qubits, gates=pulses), gate)) is not None:
            gates.append((RZGate(u), [side]))
    return gates


def _drive_pulses(instruction: CircuitInstruction, gate: GateAngle, offset: Offset) -> Steps | None:
    """An ``x`` is two pulses, since none may turn by more than pi."""
    if (u := offset(_amplitude(gate), gate)) is None:
        return None
    angle = math.copysign(_QUARTER, _AS_RX[instruction.name]) * u.exp()
    return [(RXGate(angle, label=instruction.label), [0])] * (2 if instruction.name == "x" else 1)


def _coupler_pulses(instruction: CircuitInstruction, gate: GateAngle, offset: Offset) -> Steps:
    pulses = 2 if instruction.name == "cz" else 1
    if (u := offset(replace(_coupling(gate), gates=pulses), gate)) is None:
        return [(instruction.operation, [0, 1]), *_phases(gate, offset, 1)]
    gates: Steps = [(instruction.operation, [0, 1]), (RZXGate(u), [0, 1])]
    if instruction.name == "cz":
        gates = cz_as_pulses(u, instruction.label)
    return [*gates, *_phases(gate, offset, pulses)]


def cz_as_pulses(error: Any, label: str | None) -> Steps:
    """A ``cz`` and then ``rzz(error)``. One ``rzz`` would lie at the very end of its range."""
    pulse = RZZGate(math.pi / 4 + error / 2, label=label), [0, 1]
    return [pulse, pulse, (RZGate(-_QUARTER), [0]), (RZGate(-_QUARTER), [1])]


def _without_fractional_gates(instruction: CircuitInstruction) -> Steps | None:
    """Writes ``rx`` and ``rzz``, which a compiler may choose, with ``sx`` and ``cz``."""
    if instruction.name in ("u1", "u2", "u3") and instruction.is_standard_gate():
        return _u_as_pulses(*instruction.params)
    if instruction.name not in ("rx", "rzz") or not instruction.is_standard_gate():
        return None
    last = [len(instruction.qubits) - 1]
    hadamard = [(gate, last) for gate in (RZGate(_QUARTER), SXGate(), RZGate(_QUARTER))]
    rx = [*hadamard, (RZGate(instruction.params[0]), last), *hadamard]
    cz = CZGate(), [0, 1]
    return rx if instruction.name == "rx" else [*hadamard, cz, *rx, cz, *hadamard]


def _u_as_pulses(*angles: Any) -> Steps:
    """``u1``, ``u2`` and ``u3`` as the none, one and two ``sx`` that a device runs for them."""
    gates = [RZGate(angles[-1])]
    if len(angles) == 2:
        gates = [RZGate(angles[1] - _QUARTER), SXGate(), RZGate(angles[0] + _QUARTER)]
    elif len(angles) == 3:
        gates += [SXGate(), RZGate(angles[0] + math.pi), SXGate(), RZGate(angles[1] + math.pi)]
    return [(gate, [0]) for gate in gates]


def _require_native(instruction: CircuitInstruction, noise_on: str, gates: Collection[str]) -> None:
    if any(operation.name in NOT_GATES for operation in standard_form(instruction)):
        return
    if not (instruction.is_standard_gate() and instruction.name in gates):
        raise ValueError(
            f'noise_on="{noise_on}" needs a circuit compiled for a device, but it has the gate '
            f"{instruction.name!r}, which has no site; compile it to rz, sx, x and cz, or to rz, r "
            "and cz for a device that pulses about any axis, or pass "
            "pass_manager=generate_preset_pass_manager(backend=backend)"
        )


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
        ErrorModel(
            "inputs",
            FEATURE,
            physical=False,
            perturb=None,
            caveats=("Only errors in the features are covered, not those of weights or gates.",),
            on_features=True,
        ),
        ErrorModel("angles", "gate angle", physical=False, perturb=_perturb_angles),
        ErrorModel("pulses", "pulse", physical=True, perturb=_perturb_pulses),
        ErrorModel(
            "calibration",
            "calibration site",
            physical=True,
            perturb=_perturb_calibration,
            caveats=(
                "Detuning and ZZ while idle, crosstalk, axis tilt and leakage are not covered.",
                "Neither is an error that differs between the uses of its qubit or coupler.",
            ),
            calibrated=True,
            to_native=_without_fractional_gates,
            perturb_bare=_perturb_own_gates,
            default_sigma=0.08,  # A device takes up to 0.086 on an amplitude.
        ),
    )
}
