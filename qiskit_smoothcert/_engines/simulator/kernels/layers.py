"""Runs draws through layers of one-qubit rotations, which give scores but no slopes.

A rotation by a is cos(a) [[1, -tan(a)], [tan(a), 1]], which takes one multiply-add for each real
number once the cosine is left out. A layer's cosines and phases then go in as one diagonal matrix.
"""

from typing import TypeAlias

from ...._numbers import Ints
from ..arrays import LAYER_QUBITS, AngleRows, Array, LoweredReadout, StateProgram, Sweeps
from .compiling import inlined, kernel
from .lanes import (
    Complex,
    Real,
    align_stack,
    bit_count,
    clear,
    get,
    load,
    put,
    smaller,
    splat,
    store,
    switch_at,
)
from .rows import fill_table, take_sines
from .statevector import Extras, RowResults, StateWorkspace, add_expectations, add_outcomes, report

Places: TypeAlias = tuple[int, ...]
Reals: TypeAlias = tuple[Real, ...]

# A layer's coefficients are its diagonal's complex entries, and then its tangents.
_ENTRIES = 1 << LAYER_QUBITS
_TANGENTS = 2 * _ENTRIES

# Each is below the rounding error, and three such tangents cannot overflow.
_MIN_COSINE_IN_SINGLE = 2.0**-26
_MIN_COSINE_IN_DOUBLE = 2.0**-55


def forward_by_layers(
    sweeps: Sweeps,
    program: StateProgram,
    readout: LoweredReadout,
    draws: AngleRows,
    starts: Array,
    work: StateWorkspace,
    results: RowResults,
    extras: Extras,
) -> None:
    """As `forward`. Each tile is loaded in the first sweep and read in the last, while cached."""
    lanes, state = work.table.shape[1], work.states[0]
    tile_size = sweeps.groups.shape[1] * _ENTRIES
    for first in range(0, len(draws.owners), lanes):
        fill_table(draws, first, work.centres, work.table)
        take_sines(program, work.table, work.angles, work.sines, work.by_series)
        _build_coefficients(sweeps, work.sines, work.matrices)
        clear(work.totals)
        for turn in range(len(sweeps.sweeps)):
            for tile in range(sweeps.tiles.shape[1]):
                base = sweeps.tiles[turn, tile]
                if turn == 0:
                    _load(starts, sweeps.sources, draws.owners, first, base, tile_size, state)
                for index in range(sweeps.sweeps[turn].begin, sweeps.sweeps[turn].end):
                    _apply(sweeps, index, work.matrices[index], base, state)
                if turn == len(sweeps.sweeps) - 1:
                    begin, end = sweeps.sums_before[tile], sweeps.sums_before[tile + 1]
                    add_outcomes(readout, begin, end, state, work.totals)
        if extras is not None:
            add_expectations(readout, state, work.totals, work.moments)
        report(work.totals, work.moments, first, results)


@kernel
def _build_coefficients(sweeps: Sweeps, sines: Array, coefficients: Array) -> None:
    least = _MIN_COSINE_IN_SINGLE if sines.itemsize == 4 else _MIN_COSINE_IN_DOUBLE
    for index in range(len(sweeps.layers)):
        layer, own = sweeps.layers[index], coefficients[index]
        for lane in range(sines.shape[2]):
            scale = 1.0
            for qubit in range(LAYER_QUBITS):
                cosine = sines[layer.begin + qubit, 0, lane]
                cosine = least if abs(cosine) < least else cosine
                own[_TANGENTS + qubit, lane] = sines[layer.begin + qubit, 1, lane] / cosine
                scale *= cosine
            own[0, lane] = scale
        scales = load(own, 0)
        for entry in range(_ENTRIES):
            value = scales, splat(own, 0.0)
            for angle in range(layer.begin + LAYER_QUBITS, layer.end):
                cosines, sine = get(sines, angle)
                sign = splat(own, 2 * (entry >> sweeps.turned[angle] & 1) - 1)
                value = _times(value, (cosines, sign * sine))
            put(own, entry, value)


@kernel
def _load(
    starts: Array, sources: Array, owners: Ints, first: int, base: int, size: int, state: Array
) -> None:
    """Fill a run of memory from the inputs' states; qubits that those lack start in 0."""
    for lane in range(smaller(state.shape[2], len(owners) - first)):
        if lane == 0 or owners[first + lane] != owners[first + lane - 1]:
            start = starts[owners[first + lane]]
            for place in range(base, base + size):
                source = 2 * sources[place]
                real = imaginary = splat(state, 0.0)
                if source < len(start):
                    real, imaginary = splat(state, start[source]), splat(state, start[source + 1])
                if lane:
                    real = switch_at(lane, load(state, 2 * place), real)
                    imaginary = switch_at(lane, load(state, 2 * place + 1), imaginary)
                put(state, place, (real, imaginary))


@kernel
def _apply(sweeps: Sweeps, which: int, coefficients: Array, base: int, state: Array) -> None:
    """Take the tile that holds the place `base` through one layer."""
    align_stack()
    layer, groups = sweeps.layers[which], sweeps.groups[which]
    for qubit in range(LAYER_QUBITS):
        base ^= layer.flips[qubit] * (bit_count(base & layer.signs[qubit]) & 1)
    a, b, c = layer.flips[0], layer.flips[1], layer.flips[2]
    if layer.end - layer.begin == LAYER_QUBITS:
        # Without phases the two parts never meet, so the registers hold all that is in use.
        tangents, scale = _tangents(coefficients), load(coefficients, 0)
        for group in range(len(groups)):
            places = _places(base ^ groups[group], a, b, c)
            _store_part(
                state, places, 0, _scaled(_turned_thrice(state, places, 0, tangents), scale)
            )
            _store_part(
                state, places, 1, _scaled(_turned_thrice(state, places, 1, tangents), scale)
            )
        return
    for group in range(len(groups)):
        # Both parts would overflow the registers, so the real ones wait in their own places.
        places, tangents = _places(base ^ groups[group], a, b, c), _tangents(coefficients)
        _store_part(state, places, 0, _turned_thrice(state, places, 0, tangents))
        imaginary = _turned_thrice(state, places, 1, tangents)
        _put_four(state, places[:4], imaginary[:4], coefficients, 0)
        _put_four(state, places[4:], imaginary[4:], coefficients, 4)


@inlined
def _put_four(state: Array, places: Places, imaginary: Reals, diagonal: Array, at: int) -> None:
    """Multiply four amplitudes, whose real parts are in the state, by the diagonal."""
    p, q = load(state, 2 * places[0]), load(state, 2 * places[1])
    r, s = load(state, 2 * places[2]), load(state, 2 * places[3])
    put(state, places[0], _times((p, imaginary[0]), get(diagonal, at)))
    put(state, places[1], _times((q, imaginary[1]), get(diagonal, at + 1)))
    put(state, places[2], _times((r, imaginary[2]), get(diagonal, at + 2)))
    put(state, places[3], _times((s, imaginary[3]), get(diagonal, at + 3)))


@inlined
def _store_part(state: Array, places: Places, part: int, values: Reals) -> None:
    for entry in range(_ENTRIES):
        store(state, 2 * places[entry] + part, values[entry])


@inlined
def _scaled(values: Reals, scale: Real) -> Reals:
    p, q, r, s, t, u, v, w = values
    return scale * p, scale * q, scale * r, scale * s, scale * t, scale * u, scale * v, scale * w


@inlined
def _places(i: int, a: int, b: int, c: int) -> Places:
    return i, i ^ a, i ^ b, i ^ a ^ b, i ^ c, i ^ a ^ c, i ^ b ^ c, i ^ a ^ b ^ c


@inlined
def _tangents(coefficients: Array) -> Reals:
    first, second = load(coefficients, _TANGENTS), load(coefficients, _TANGENTS + 1)
    return first, second, load(coefficients, _TANGENTS + 2)


@inlined
def _turned_thrice(state: Array, places: Places, part: int, tangents: Reals) -> Reals:
    """The real or the imaginary parts of eight amplitudes, without the cosines."""
    first, second, third = tangents
    p, q = _turned(load(state, 2 * places[0] + part), load(state, 2 * places[1] + part), first)
    r, s = _turned(load(state, 2 * places[2] + part), load(state, 2 * places[3] + part), first)
    (p, r), (q, s) = _turned(p, r, second), _turned(q, s, second)
    t, u = _turned(load(state, 2 * places[4] + part), load(state, 2 * places[5] + part), first)
    v, w = _turned(load(state, 2 * places[6] + part), load(state, 2 * places[7] + part), first)
    (t, v), (u, w) = _turned(t, v, second), _turned(u, w, second)
    (p, t), (q, u) = _turned(p, t, third), _turned(q, u, third)
    (r, v), (s, w) = _turned(r, v, third), _turned(s, w, third)
    return p, q, r, s, t, u, v, w


@inlined
def _turned(zero: Real, one: Real, tangent: Real) -> tuple[Real, Real]:
    return zero - tangent * one, one + tangent * zero


@inlined
def _times(a: Complex, b: Complex) -> Complex:
    return a[0] * b[0] - a[1] * b[1], a[0] * b[1] + a[1] * b[0]
