"""Simulates a wide circuit one connected part at a time, each with its own qubits' noise.

It shares no code with the package. A part's density matrices, one for each row of the PUB, go
through its gates together. The noise is that of Aer's ``NoiseModel.from_backend``, in closed form.
"""

from dataclasses import dataclass
from functools import reduce

import numpy as np
import rustworkx
from qiskit.circuit import Parameter, ParameterExpression
from qiskit.primitives import BitArray, DataBin, PrimitiveResult, SamplerPubResult

_GENERATORS = {
    "rx": np.array([[0, 1], [1, 0]]),
    "rz": np.diag([1, -1]),
    "rzz": np.diag([1, -1, -1, 1]),
}
_ENTRIES_AT_ONCE = 2**16
# From a qubit's entries 00, 01, 10 and 11 to 00, the two parts of 01, and 11.
_TO_REAL = np.array([[2, 0, 0, 0], [0, 1, 1, 0], [0, -1j, 1j, 0], [0, 0, 0, 2]]) / 2


def steps_of(circuit):
    """Each instruction but the barriers, with the numbers of its qubits."""
    number = {qubit: index for index, qubit in enumerate(circuit.qubits)}
    steps = (step for step in circuit.data if step.name != "barrier")
    return [(step, tuple(number[qubit] for qubit in step.qubits)) for step in steps]


def angles(pub):
    """A function that gives a gate's angle in each row, or once if it is fixed."""
    parameters = list(pub.circuit.parameters)
    table = pub.parameter_values.as_array(parameters).reshape(pub.size, len(parameters))
    columns = dict(zip(parameters, table.T, strict=True))

    def of(angle):
        if isinstance(angle, Parameter):
            return columns[angle]
        if not isinstance(angle, ParameterExpression):
            return np.array([angle], dtype=float)
        rows = range(pub.size)
        return np.array(
            [angle.bind_all({p: columns[p][i] for p in angle.parameters}) for i in rows]
        )

    return of


@dataclass
class Part:
    qubits: list
    gates: list
    """Each gate with its qubits and its angles, if it has any."""
    measured: dict
    """The qubit that each classical bit reads."""
    rows: int

    def probabilities(self, target=None):
        """The chance of each outcome in each row. Bit i of an outcome is the i-th of `measured`."""
        size = max(1, _ENTRIES_AT_ONCE >> 2 * len(self.qubits))
        known, terms = {}, []
        for step, on, angle in self.gates:
            key = step.name, on, *(step.params if angle is None else ())
            if key not in known:
                known[key] = _terms(step, _error(target, step, on))
            terms.append(known[key])
        rows = [slice(first, first + size) for first in range(0, self.rows, size)]
        chances = np.concatenate([self._diagonal(some, terms) for some in rows])
        read = [1 + self.qubits.index(qubit) for qubit in self.measured.values()]
        for axis, qubit in zip(read, self.measured.values(), strict=True):
            flip = target["measure"][qubit,].error if target else 0
            chances = (1 - flip) * chances + flip * np.flip(chances, axis)
        chances = np.einsum(chances, range(chances.ndim), [0, *reversed(read)])
        return chances.reshape(self.rows, -1).clip(0)

    def _diagonal(self, rows, terms):
        """Each qubit has an axis of four real numbers. One-qubit gates wait to be fused."""
        count, width = len(range(self.rows)[rows]), len(self.qubits)
        state = np.zeros((count, *[4] * width))
        state[:, *[0] * width] = 1
        waiting = {}

        def apply(channel, qubits):
            axes, front = [1 + self.qubits.index(q) for q in qubits], range(1, 1 + len(qubits))
            moved = np.moveaxis(state, axes, front)
            result = channel @ moved.reshape(count, channel.shape[-1], -1)
            return np.moveaxis(result.reshape(moved.shape), front, axes)

        for (_, on, angle), channel in zip(self.gates, terms, strict=True):
            if angle is not None:
                turn = angle[rows] if angle.size > 1 else angle
                weights = np.stack([np.ones_like(turn), np.cos(turn), np.sin(turn)], axis=1)
                channel = np.tensordot(weights, channel, 1)
            if len(on) == 1:
                waiting[on] = channel @ waiting[on] if on in waiting else channel
                continue
            for qubit in on:
                if (qubit,) in waiting:
                    state = apply(waiting.pop((qubit,)), [qubit])
            state = apply(channel, on[::-1])
        for on, channel in waiting.items():
            state = apply(channel, on)
        return state[:, *[slice(None, None, 3)] * width]


def parts(pub):
    """The groups of qubits that no gate joins, in the order of their lowest qubits."""
    steps, angles_of = steps_of(pub.circuit), angles(pub)
    graph = rustworkx.PyGraph()
    graph.add_nodes_from(range(pub.circuit.num_qubits))
    graph.add_edges_from_no_data([on for _, on in steps if len(on) == 2])
    groups = sorted(map(sorted, rustworkx.connected_components(graph)))
    found = [Part(group, [], {}, pub.size) for group in groups]
    part_of = {qubit: part for part in found for qubit in part.qubits}
    for step, on in steps:
        part = part_of[on[0]]
        if step.is_control_flow() or {*on} & {*part.measured.values()}:
            raise NotImplementedError("only circuits that end in their measurements are split")
        if step.name == "measure":
            part.measured[step.clbits[0]] = on[0]
        else:
            angle = angles_of(step.params[0]) if step.name in _GENERATORS else None
            part.gates.append((step, on, angle))
    return [part for part in found if part.measured]


class SimulatorInParts:
    """A `simulator` for the server, with the noise of `target` if there is one."""

    def __init__(self, target=None):
        self.target = target

    def __call__(self, pubs, seed):
        rng = np.random.default_rng(seed)
        return PrimitiveResult([self._sample(pub, rng) for pub in pubs], {"version": 2})

    def _sample(self, pub, rng):
        bits = dict.fromkeys(pub.circuit.clbits, np.zeros((pub.size, pub.shots), dtype=bool))
        for part in parts(pub):
            edges = part.probabilities(self.target).cumsum(axis=1)[:, None, :-1]
            outcomes = (rng.random((pub.size, pub.shots, 1)) >= edges).sum(axis=2)
            bits |= {bit: outcomes >> i & 1 == 1 for i, bit in enumerate(part.measured)}
        data = {}
        for register in pub.circuit.cregs:
            table = np.stack([bits[bit] for bit in register], axis=-1)
            shaped = table.reshape(*pub.shape, pub.shots, len(register))
            data[register.name] = BitArray.from_bool_array(shaped, "little")
        return SamplerPubResult(DataBin(**data, shape=pub.shape))


def _terms(step, error):
    """The noisy gate as a real matrix; for a rotation, the factors of 1, cos and sin in that."""
    if step.name in _GENERATORS:
        generator, half = _GENERATORS[step.name], np.array([0, np.pi, np.pi / 2])[:, None, None] / 2
        turned = np.cos(half) * np.eye(len(generator)) - 1j * np.sin(half) * generator
        none, whole, quarter = _channels(turned)
        channels = np.array([none + whole, none - whole, 2 * quarter - none - whole]) / 2
    else:
        unitary = np.eye(2) if step.name == "delay" else step.operation.to_matrix()
        channels = _channels(unitary[None])
    basis = reduce(np.kron, [_TO_REAL] * len(step.qubits))
    return (basis @ error @ channels @ np.linalg.inv(basis)).real


def _channels(unitary):
    """Gates as matrices on their qubits' entries 00, 01, 10 and 11, the last qubit first."""
    if unitary.shape[-1] == 2:
        return np.einsum("nac,nbd->nabcd", unitary, unitary.conj()).reshape(-1, 4, 4)
    unitary = unitary.reshape(-1, 2, 2, 2, 2)
    return np.einsum("naceg,nbdfh->nabcdefgh", unitary, unitary.conj()).reshape(-1, 16, 16)


def _error(target, step, on):
    """Relaxation during the gate, after as much depolarizing as makes up its calibrated error."""
    size = 2 ** len(on)
    if target is None:
        return np.eye(size**2)
    if step.name == "delay":
        return _relaxation(target.qubit_properties[on[0]], step.params[0] * target.dt)
    calibrated = target[step.name][on]
    each = [_relaxation(target.qubit_properties[q], calibrated.duration) for q in reversed(on)]
    relaxation = reduce(np.kron, each)
    fidelity = (np.trace(relaxation) / size + 1) / (size + 1)
    missing = min(calibrated.error, size / (size + 1)) - (1 - fidelity)
    share = np.clip(size * missing / (size * fidelity - 1), 0, size**2 / (size**2 - 1))
    identity = reduce(np.kron, [[1, 0, 0, 1]] * len(on))
    depolarizing = (1 - share) * np.eye(size**2) + share * np.outer(identity, identity) / size
    return relaxation @ depolarizing


def _relaxation(qubit, seconds):
    t1 = qubit.t1 or np.inf
    kept, coherent = np.exp(-seconds / t1), np.exp(-seconds / min(qubit.t2 or np.inf, 2 * t1))
    channel = np.diag([1, coherent, coherent, kept])
    channel[0, 3] = 1 - kept
    return channel
