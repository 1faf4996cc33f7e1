"""Noise in two forms: as a sampler takes it, and as plain tables for the reference simulation."""

from dataclasses import dataclass, field
from functools import cache
from itertools import permutations
from typing import Any

import numpy as np
from qiskit.circuit import Delay
from qiskit.circuit.library import get_standard_gate_name_mapping
from qiskit.providers.fake_provider import GenericBackendV2
from qiskit.transpiler import InstructionProperties, Target
from qiskit_aer.noise import (
    NoiseModel,
    RelaxationNoisePass,
    amplitude_damping_error,
    coherent_unitary_error,
    depolarizing_error,
    pauli_error,
    thermal_relaxation_error,
)
from qiskit_aer.noise.device import basic_device_gate_errors, basic_device_readout_errors

STANDARD = get_standard_gate_name_mapping()
WIDTH = 4
LINKS = [(0, 1), (1, 0), (1, 2), (2, 1), (2, 3), (3, 2)]
DEVICE_GATES = {
    "cz": ("rz", "sx", "x", "cz"),
    "fractional": ("rz", "sx", "x", "cz", "rx", "rzz"),
    "cx": ("rz", "sx", "x", "cx"),
    "ecr": ("rz", "sx", "x", "ecr"),
}
DT, GATE_SECONDS = 1e-9, 2e-7
LIFETIMES = [(1e-6, 1.2e-6), (2e-6, 1e-6), (1.5e-6, 2e-6), (0.8e-6, 0.9e-6)]
"""T1 and T2 of each qubit."""


@dataclass
class Noise:
    """The default is no noise at all."""

    source: Any = None
    """The noise model or the backend."""
    words: list[str] = field(default_factory=list)
    errors: dict[tuple[str, tuple[int, ...] | None], np.ndarray] = field(default_factory=dict)
    """Superoperators by label or name, and by qubits; None stands for all other qubits."""
    readout: dict[int, np.ndarray] = field(default_factory=dict)
    relaxing: set[str] = field(default_factory=set)
    """The names of the operations during which their qubits relax."""
    lifetimes: list[tuple[float, float]] = field(default_factory=lambda: LIFETIMES)
    dt: float = DT


@cache
def relaxation(t1, t2, seconds):
    return thermal_relaxation_error(t1, min(t2, 2 * t1), seconds).to_quantumchannel().data


@cache
def channel(kind, width):
    """An error that is large enough to show in a few thousand shots, with its superoperator."""
    if kind == "depolarizing":
        error = depolarizing_error(0.2, width)
    elif kind == "flip":
        error = pauli_error([("X".rjust(width, "I"), 0.2), ("I" * width, 0.8)])
    elif kind == "turn":
        turn = STANDARD["ry"].base_class(0.5).to_matrix()
        error = coherent_unitary_error(np.kron(turn, np.eye(2 ** (width - 1))))
    else:
        error = amplitude_damping_error(0.25)
        for _ in range(width - 1):
            error = error.tensor(amplitude_damping_error(0.1))
    return error, error.to_quantumchannel().data


def noise_model(rng, kinds, basis, gates, *, calibrated, has_delay):
    """Noise of these kinds on some of the `gates`, which are (name, label, qubits)."""
    noise = Noise(NoiseModel(list(basis)))
    named = sorted({(name, qubits) for name, label, qubits in gates if not label})
    labelled = sorted({(label, qubits) for _, label, qubits in gates if label})
    for kind, found in [("names", named), ("labels", labelled)]:
        if kind in kinds:
            for index in rng.permutation(len(found))[:3]:
                _add_gate_error(rng, noise, *found[index], calibrated)
    if "readout" in kinds:
        for qubit in range(WIDTH):
            up, down = rng.uniform(0.02, 0.2, 2).round(2)
            noise.readout[qubit] = np.array([[1 - up, up], [down, 1 - down]])
            noise.source.add_readout_error(noise.readout[qubit], [qubit])
        noise.words.append("readout errors")
    if "relaxation" in kinds:
        widest = 1 if calibrated else 2
        names = sorted({n for n, qubits in named if n in STANDARD and len(qubits) <= widest})
        # Aer runs no pass on a circuit without a delay.
        on_gates = names and has_delay and rng.random() < (0.15 if calibrated else 0.4)
        _add_relaxation(noise, [str(rng.choice(names))] if on_gates else [])
    return noise


def _add_gate_error(rng, noise, key, qubits, calibrated):
    if any(key == known for known, _ in noise.errors):
        return
    kind = str(rng.choice(["depolarizing", "flip", "turn", "damping"]))
    if len(qubits) > 2:
        kind = "flip"
    elif calibrated and len(qubits) == 2:
        # Nothing says whether a coupler's phases precede its noise; this commutes with them.
        kind = "depolarizing"
    error, superoperator = channel(kind, len(qubits))
    if rng.random() < 0.25:
        noise.source.add_quantum_error(error, key, qubits)
    else:
        noise.source.add_all_qubit_quantum_error(error, key)
        qubits = None
    noise.errors[key, qubits] = superoperator
    noise.words.append(f"{kind} on {key!r} at {qubits or 'all qubits'}")


def _add_relaxation(noise, names):
    durations = Target(num_qubits=WIDTH, dt=DT)
    for gate in map(STANDARD.get, names):
        places = permutations(range(WIDTH), gate.num_qubits)
        durations.add_instruction(gate, {on: InstructionProperties(GATE_SECONDS) for on in places})
    types = [Delay, *(STANDARD[name].base_class for name in names)]
    t1s, t2s = np.transpose(LIFETIMES).tolist()
    # Aer has no public way to give a noise model a pass.
    noise.source._custom_noise_passes.append(
        RelaxationNoisePass(t1s, t2s, dt=DT, op_types=types, target=durations)
    )
    noise.relaxing = {"delay", *names}
    noise.words.append(f"relaxation during {sorted(noise.relaxing)}")


@cache
def device(kind, noisy):
    """A line of qubits. If it is noisy, its qubits and links differ, so a wrong layout shows."""
    links = [list(link) for link in LINKS]
    backend = GenericBackendV2(
        WIDTH, list(DEVICE_GATES[kind]), coupling_map=links, noise_info=noisy, seed=1
    )
    noise = Noise(backend, [f"{'noisy' if noisy else 'noiseless'} {kind} device"])
    if not noisy:
        return noise
    target = backend.target
    rates = {"sx": 0.004, "rx": 0.004, "x": 0.007, "rzz": 0.015, "measure": 0.02}
    for name in {*DEVICE_GATES[kind], "measure"} - {"rz"}:
        for qubits in list(target[name]):
            # Relaxation on two qubits takes Aer long to turn into a channel.
            seconds = 1e-7 if len(qubits) == 1 else 0.0
            properties = InstructionProperties(seconds, rates.get(name, 0.01) * (1 + min(qubits)))
            target.update_instruction_properties(name, qubits, properties)
    for name, qubits, error in basic_device_gate_errors(target=target):
        noise.errors[name, tuple(qubits)] = error.to_quantumchannel().data
    for name, qubits in list(noise.errors):  # The manual's stand-ins for fractional gates.
        if stand_in := {"sx": "rx", "cz": "rzz"}.get(name):
            noise.errors.setdefault((stand_in, qubits), noise.errors[name, qubits])
    for qubits, error in basic_device_readout_errors(target=target):
        noise.readout[qubits[0]] = error.probabilities
    noise.relaxing, noise.dt = {"delay"}, target.dt
    noise.lifetimes = [(each.t1, each.t2) for each in target.qubit_properties]
    return noise
