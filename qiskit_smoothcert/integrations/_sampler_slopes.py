"""The slopes of a `SmoothedSampler`'s probabilities, which are means over its draws."""

import math
import threading
from collections.abc import Callable
from typing import NamedTuple, TypeAlias

import numpy as np
from qiskit import QuantumCircuit
from qiskit.primitives.containers.sampler_pub import SamplerPub

from .._circuits.flatten import flattened
from .._circuits.wires import original_qubits, walk
from .._engines.device.adapter import Registers
from .._engines.samplers.wrappers import SmoothingAdapter
from .._engines.select import Runner
from .._execution.execute import Controls, execute
from .._execution.streams import Seed
from .._methods.shots import BuiltInAdapter, registers_of
from .._methods.slopes import ExactSlopes, ShiftRule
from .._model.noise import Noise
from .._numbers import Floats, Ints
from .._sampler import SmoothedSampler

_MIN_DRAWS = 64  # Each draw takes one term of the shift rule, so a few would make it noisy.

Gradient: TypeAlias = list[dict[int, float]]
"""For each parameter, the slope of each outcome."""


class Asked(NamedTuple):
    """One gradient."""

    circuit: QuantumCircuit
    values: Floats
    columns: Ints
    """The places in ``circuit.parameters`` of the parameters to take the slopes by."""


def sampler_slopes(
    sampler: SmoothedSampler, asked: list[Asked], budget: float | None, cancelled: threading.Event
) -> Callable[[], list[Gradient]]:
    """Check the request, and give the work that answers it."""
    shots, rng = sampler.default_shots, sampler._next_stream()
    shots_a_row = min(sampler._shots_per_draw, math.ceil(shots / _MIN_DRAWS))
    groups: dict[tuple[int, bytes], list[int]] = {}
    for index, (circuit, _, columns) in enumerate(asked):
        groups.setdefault((id(circuit), columns.tobytes()), []).append(index)
    exact, shifted, pubs = [], [], []
    for members in groups.values():
        circuit, _, columns = asked[members[0]]
        noise = Noise(np.array([*sampler._checked_sigma(circuit).values()]))
        centres = np.array([asked[index].values for index in members])
        if (runner := _exact_runner(sampler, circuit)) is not None:
            offsets = noise.draw(rng, shots if noise.sigma.any() else 1, mirrored=True)
            exact.append((members, _exact_slopes(runner, centres, offsets, columns)))
            continue
        rule = ShiftRule(flattened(circuit), circuit.parameters, columns)
        for index, centre in zip(members, centres, strict=True):
            rows, factors = rule.shift(centre + noise.draw(rng, -(-shots // shots_a_row)), rng)
            pubs.append(SamplerPub.coerce((circuit, rows), shots_a_row))
            shifted.append((index, factors / (factors.shape[-1] * shots_a_row)))
    plain = SmoothingAdapter(sampler._inner, 0.0, shots_a_row)  # The rows have their noise.
    sample = sampler._work(pubs, plain, sampler._budget if budget is None else budget, cancelled)

    def work() -> list[Gradient]:
        gradients = {}
        for members, task in exact:
            slopes = execute(task, Controls(Seed.of(0), cancelled=cancelled, progress=None)).result
            model, patterns = task.runner.model, np.arange(slopes.shape[-1])
            bits = (patterns[:, None] >> np.arange(len(patterns).bit_length() - 1) & 1) == 1
            outcomes, places = _outcomes(asked[members[0]].circuit, registers_of(model, bits))
            for index, own in zip(members, slopes, strict=True):
                gradients[index] = [_by_outcome(outcomes, places, row) for row in own]
        for (index, factors), result in zip(shifted, sample(), strict=True):
            registers = {name: bits.array for name, bits in result.data.items()}
            outcomes, places = _outcomes(asked[index].circuit, registers)
            by_column = zip(places, factors[..., None], strict=True)
            gradients[index] = [_by_outcome(outcomes, *each) for each in by_column]
        return [gradients[index] for index in range(len(asked))]

    return work


def _exact_runner(sampler: SmoothedSampler, circuit: QuantumCircuit) -> Runner | None:
    bindable = sampler._prepared(circuit, 1)
    if (
        isinstance(sampler._inner, BuiltInAdapter)
        and len(bindable.parameters) == circuit.num_parameters
    ):
        return sampler._inner.runner_for(bindable)
    return None


def _exact_slopes(runner: Runner, centres: Floats, offsets: Floats, columns: Ints) -> ExactSlopes:
    weights = np.full(len(offsets), 1 / len(offsets))
    return ExactSlopes(runner, len(centres), lambda i: centres[i] + offsets, weights, columns)


def _outcomes(circuit: QuantumCircuit, registers: Registers) -> tuple[list[int], Ints]:
    """The distinct outcomes as a ``SamplerQNN`` reads them, and the place of each among those."""
    read = [register for register in circuit.cregs if register.name == "meas"] or circuit.cregs
    unpacked = [
        np.unpackbits(registers[each.name][..., ::-1], -1, each.size, "little") for each in read
    ]
    bits = np.concatenate(unpacked, axis=-1)
    measured = {(*q, *c) for step, q, c in walk(circuit) if step.name == "measure"}
    in_place = {(qubit, qubit) for qubit in range(circuit.num_qubits)}
    if measured == in_place and bits.shape[-1] == circuit.num_qubits:
        # It may have been measured after transpiling, and then only the original qubits count.
        bits = bits[..., original_qubits(circuit)[1]]
    packed = np.packbits(bits.reshape(-1, bits.shape[-1]), axis=1, bitorder="little")
    distinct, places = np.unique(packed, axis=0, return_inverse=True)
    outcomes = [int.from_bytes(row.tobytes(), "little") for row in distinct]
    return outcomes, places.reshape(bits.shape[:-1])


def _by_outcome(outcomes: list[int], places: Ints, shares: Floats) -> dict[int, float]:
    weights = np.broadcast_to(shares, places.shape).ravel()
    sums = np.bincount(places.ravel(), weights, len(outcomes))
    return dict(zip(outcomes, sums.tolist(), strict=True))
