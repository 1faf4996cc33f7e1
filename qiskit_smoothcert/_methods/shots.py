"""Gives a `SmoothedSampler` its shots from the built-in simulators.

A circuit becomes a model with a class for each pattern of its measured bits, and its shots are
drawn from the engine's scores. With too many patterns, the engine takes the shots qubit by qubit.
What no engine can run goes to Aer, with the same noise.
"""

import threading
from collections.abc import Callable, Collection, Hashable, Iterator
from contextlib import suppress
from dataclasses import replace
from typing import Any, NamedTuple, cast
from weakref import WeakKeyDictionary

import numpy as np
from qiskit import QuantumCircuit

from .._circuits.definitions import composite_names
from .._circuits.fingerprint import snapshot
from .._circuits.flatten import flattened
from .._circuits.wires import written_clbits
from .._engines.base import Batch, LocalEngine, Pace, check_cancelled, unwatched
from .._engines.device.adapter import Adapter, JobLimits, Registers
from .._engines.device.binding import BindableCircuit
from .._engines.device.compiling import CompiledCircuit, CompiledModel, translated, widened
from .._engines.device.measure import with_plain_registers
from .._engines.samplers.choose import adapt
from .._engines.select import Runner, RunOptions
from .._engines.simulator import (
    NoisyEngine,
    NoisySimulator,
    Simulator,
    StatevectorEngine,
    UnsupportedError,
)
from .._model.model import Model
from .._model.readout import OutcomeReadout
from .._numbers import Bools, Floats
from .recent import cached

_MAX_BITS = 16  # Each draw has a score for each pattern.
_CACHED_SCORES = 2**17  # A batch with more would be sampled from main memory.
_MAX_SECONDS_A_SHOT = 1e-3  # Of a wider circuit. Past this, Aer may be faster.
_MIN_ROWS = 16  # Fewer would leave lanes of the kernels empty.


class _Simulation(NamedTuple):
    runner: Runner
    of_source: bool
    """Whether the model takes a bindable's table, and not the values that it makes of that."""


class BuiltInAdapter(Adapter):
    """Stands in for Aer's adapter, wherever an engine gives the same distribution."""

    inner: Adapter

    def __init__(self, simulator: NoisySimulator | None) -> None:
        from qiskit_aer import AerSimulator

        inner = adapt(simulator or AerSimulator())
        self._is_ideal = simulator is None
        name = StatevectorEngine.info.name if self._is_ideal else inner.name
        super().__init__(inner.capabilities._replace(name=name), inner)
        self._prepared: dict[Hashable, BindableCircuit] = {}
        self._simulations: WeakKeyDictionary[BindableCircuit, _Simulation | None]
        self._simulations = WeakKeyDictionary()

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_prepared": {}, "_simulations": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, _simulations=WeakKeyDictionary())

    def runner_for(self, bindable: BindableCircuit) -> Runner | None:
        """That of a circuit which has just been prepared; None unless it gives exact scores."""
        simulation = self._simulation(bindable)
        is_exact = simulation is not None and simulation.runner.shots is None
        return simulation.runner if simulation and is_exact and simulation.of_source else None

    def _simulation(self, bindable: BindableCircuit) -> _Simulation | None:
        """A classifier adds states and bases to what was prepared, so that gets its own engine."""
        if bindable not in self._simulations:
            simulation = None
            folds_rzz = self.device is not None and self.device.limits_rzz
            # An engine would fold an rzz again, with further gates that err.
            if not (folds_rzz and "rzz" in bindable.circuit.count_ops()):
                with suppress(UnsupportedError):
                    simulation = _Simulation(self._build_runner(bindable.circuit), of_source=False)
            self._simulations[bindable] = simulation
        return self._simulations[bindable]

    def prepare(self, circuit: QuantumCircuit, unfolded: Collection[str] = ()) -> BindableCircuit:
        if unfolded:
            return self.inner.prepare(circuit, unfolded)
        if (seen := snapshot(circuit)) is None and self._is_ideal:
            circuit = flattened(circuit)
            seen = snapshot(circuit)
        if seen is None:
            return self._prepare(circuit)
        registers = tuple((register.name, *register) for register in circuit.cregs)
        return cached(self._prepared, (seen, registers), self._prepare, circuit)

    def _prepare(self, circuit: QuantumCircuit) -> BindableCircuit:
        try:
            runner = self._build_runner(circuit)
        except UnsupportedError:
            return self.inner.prepare(translated(circuit, self) if self._is_ideal else circuit)
        bindable = self.inner.prepare(circuit)
        self._simulations[bindable] = _Simulation(runner, of_source=True)
        return bindable

    def _build_runner(self, circuit: QuantumCircuit) -> Runner:
        """The circuit runs as it is, on its own qubits."""
        if not (clbits := written_clbits(flattened(circuit))):
            raise UnsupportedError("it measures nothing")
        if len(clbits) <= _MAX_BITS:
            with suppress(UnsupportedError):
                patterns = np.arange(2 ** len(clbits))
                return self._runner(circuit, OutcomeReadout(clbits, len(patterns), patterns), None)
        runner = self._runner(circuit, OutcomeReadout(clbits, 2, None), 1)
        if (_pace(runner, 1).seconds or 0) > _MAX_SECONDS_A_SHOT:
            raise UnsupportedError("its shots are too slow one by one")
        return runner

    def _runner(
        self, circuit: QuantumCircuit, readout: OutcomeReadout, shots: int | None
    ) -> Runner:
        flat = flattened(circuit)
        model = Model(flat, (), tuple(circuit.parameters), readout)
        engine: LocalEngine
        if self._is_ideal:
            engine = StatevectorEngine(model, shots=shots)
        elif composite_names(circuit):
            raise UnsupportedError("the noise may know one of its composite gates")
        else:
            qubits = tuple(range(flat.num_qubits))
            base = CompiledCircuit(widened(with_plain_registers(flat), self.device), qubits, qubits)
            engine = NoisyEngine(CompiledModel(model, self.inner, 1, base), exact_votes=not shots)
        return Runner(model, RunOptions(), engine, engine, shots)

    def check(self, bindable: BindableCircuit, shots: int) -> None:
        if not self._is_ideal or self._simulation(bindable) is None:
            super().check(bindable, shots)

    def limits(self, bindable: BindableCircuit, shots: int) -> JobLimits:
        return JobLimits() if self._simulation(bindable) else super().limits(bindable, shots)

    def pace(self, bindable: BindableCircuit, shots: int, cores: int) -> Pace:
        if (simulation := self._simulation(bindable)) is None:
            return self.inner.pace(bindable, shots, cores)
        return _pace(simulation.runner, shots)

    def run(
        self,
        bindable: BindableCircuit,
        table: Floats,
        shots: int,
        rng: np.random.Generator,
        cancelled: threading.Event | None = None,
        advance: Callable[[float], None] = unwatched,
    ) -> Iterator[Registers]:
        if (simulation := self._simulation(bindable)) is None:
            yield from self.inner.run(bindable, table, shots, rng, cancelled, advance)
            return

        def count(rows: int) -> None:
            if cancelled is not None:
                check_cancelled(cancelled)
            advance(rows)

        runner, of_source = simulation
        table = table if of_source else bindable.values(table)
        in_cache = max(_MIN_ROWS, _CACHED_SCORES // runner.model.readout.num_classes)
        max_rows = min(runner.capacity(None)[0], in_cache)
        for start in range(0, len(table), max_rows):
            batch = batch_of(table[start : start + max_rows])
            yield registers_of(runner.model, _sample_bits(runner, batch, shots, rng, count))


def _pace(runner: Runner, shots: int) -> Pace:
    pace = cast(Pace, runner.engine.pace(None, 1))
    return pace if runner.shots is None else pace._replace(seconds=shots * (pace.seconds or 0))


def batch_of(rows: Floats) -> Batch:
    """The batch whose draws have these values, all columns varying."""
    count, width = rows.shape
    values, repeats = np.zeros((1, width)), np.array([count])
    return Batch(values, None, repeats, np.arange(width), rows, seed=0, name="")


def _sample_bits(
    runner: Runner,
    batch: Batch,
    shots: int,
    rng: np.random.Generator,
    advance: Callable[[int], None],
) -> Bools:
    """The measured bits of each draw's shots, shape (draws, shots, bits), the lowest first."""
    if runner.shots is not None:
        seeded = replace(batch, seed=int(rng.integers(2**62)))
        packed = cast(Simulator, runner.engine).measure(seeded, shots, advance)
        whole = np.unpackbits(packed[..., ::-1], axis=-1, bitorder="little")
        return whole[..., cast(OutcomeReadout, runner.model.readout).clbits] > 0
    # The chances of all bits, of all but the highest, and so on down to none.
    marginals = [cast(LocalEngine, runner.engine).score(batch, advance).values]
    while half := marginals[-1].shape[1] // 2:
        marginals.append(marginals[-1][:, :half] + marginals[-1][:, half:])
    points = rng.random((len(batch.offsets), shots)) * marginals.pop()
    patterns = np.zeros(points.shape, dtype=np.int64)
    bits = np.empty((*points.shape, len(marginals)), dtype=bool)
    for bit, chances in enumerate(reversed(marginals)):
        with_zero = np.take_along_axis(chances, patterns, axis=1)
        bits[..., bit] = is_one = points >= with_zero
        points -= with_zero * is_one
        patterns += is_one * (1 << bit)
    return bits


def registers_of(model: Model, bits: Bools) -> Registers:
    """Pack the model's measured bits, which are on the last axis, as each register holds them."""
    circuit = model.circuit
    whole = np.zeros((*bits.shape[:-1], circuit.num_clbits), dtype=bool)
    whole[..., cast(OutcomeReadout, model.readout).clbits] = bits
    registers = {}
    for register in circuit.cregs:
        own = whole[..., [circuit.find_bit(clbit).index for clbit in register]]
        registers[register.name] = np.packbits(own, axis=-1, bitorder="little")[..., ::-1]
    return registers
