"""Adapters for the two samplers that come with Qiskit."""

import dataclasses
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from qiskit import QuantumCircuit
from qiskit.circuit import CircuitInstruction, Gate, Reset
from qiskit.primitives import BackendSamplerV2, BaseSamplerV2, StatevectorSampler
from qiskit.providers.basic_provider import BasicSimulator

from ..._circuits.fingerprint import Detail
from ..._circuits.rewrite import Steps, rewritten, steps_of
from ..._circuits.state_preparation import RAW_FEATURES
from ..._internals.aer import KNOWN_SIMULATORS, options_snapshot
from ..._internals.qiskit import copy_with
from ..device.adapter import Adapter, Capabilities, JobLimits
from ..device.binding import BindableCircuit
from ..device.workload import READING_A_GATE, CircuitProfile, JobWork
from .aer import MAX_STATEVECTOR_QUBITS, BackendAdapter
from .details import describe_arguments, describe_subclass
from .simulated import for_simulator

_NUMPY_SLOWDOWN = 8  # Qiskit's simulators run in Python, and label every outcome.


class StatevectorAdapter(Adapter):
    """``StatevectorSampler``, which gives every row the same shots if its seed is an integer."""

    def __init__(self, sampler: StatevectorSampler) -> None:
        self._sampler = sampler
        unchanged = type(sampler) is StatevectorSampler and "run" not in vars(sampler)
        capabilities = Capabilities(
            name=type(sampler).__name__,
            simulated=True,
            needs_a_parameter=False,
            seeded=sampler.seed is not None,
            continues_by="generator" if unchanged else None,
        )
        super().__init__(capabilities)

    def details(self, circuits: Sequence[QuantumCircuit]) -> Iterator[Detail]:
        return describe_arguments(self._sampler, circuits)

    def runnable(self, circuit: QuantumCircuit) -> QuantumCircuit:
        return for_simulator(circuit)

    def check(self, bindable: BindableCircuit, shots: int) -> None:
        if bindable.profile.collapses and CircuitProfile.of(_expand(bindable.circuit)).collapses:
            # It would raise for the others, but runs a reset once for all of a row's shots.
            raise ValueError(
                "StatevectorSampler cannot run mid-circuit measurement, reset or control flow; "
                "use Aer's sampler, or sampler=None"
            )
        if bindable.circuit.num_qubits > MAX_STATEVECTOR_QUBITS:
            raise ValueError(
                f"StatevectorSampler would hold all {bindable.circuit.num_qubits} qubits, and "
                f"the limit is {MAX_STATEVECTOR_QUBITS}; use Aer's sampler, or sampler=None"
            )

    def limits(self, bindable: BindableCircuit, shots: int) -> JobLimits:
        return JobLimits(work=_count_numpy_work(bindable, shots, states=1))

    def seed_sampler(self, bindable: BindableCircuit, shots: int, seed: int) -> BaseSamplerV2:
        return copy_with(self._sampler, seed=np.random.default_rng(seed))


class BackendSamplerAdapter(BackendAdapter):
    """``BackendSamplerV2``, which binds each row itself and passes one seed to ``backend.run``."""

    def __init__(self, sampler: BackendSamplerV2) -> None:
        run_options = sampler.options.run_options or {}
        super().__init__(sampler.backend, run_options)
        if self._options.get("init_qubits") is False or run_options.get("meas_level", 2) != 2:
            raise ValueError(
                "votes need classified bits from qubits that are reset before each shot, got "
                f"init_qubits={self._options.get('init_qubits')} and "
                f"meas_level={run_options.get('meas_level')}; leave both options out"
            )
        # The sampler passes a seed itself, and would pass this one a second time.
        unseeded = {name: value for name, value in run_options.items() if name != "seed_simulator"}
        options = dataclasses.replace(sampler.options, run_options=options_snapshot(unseeded))
        self._sampler = copy_with(sampler, backend=self._backend, options=options)
        self._in_numpy = isinstance(sampler.backend, BasicSimulator)
        self.capabilities = self.capabilities._replace(
            simulated=self._on_aer or self._in_numpy,
            needs_a_parameter=False,
            seeded=self.capabilities.seeded or sampler.options.seed_simulator is not None,
            trusted=type(sampler.backend).run.__module__.startswith(KNOWN_SIMULATORS),
        )

    def details(self, circuits: Sequence[QuantumCircuit]) -> Iterator[Detail]:
        yield from describe_subclass(self._sampler, circuits)
        yield from super().details(circuits)

    def limits(self, bindable: BindableCircuit, shots: int) -> JobLimits:
        limits = super().limits(bindable, shots)
        work = limits.work
        if self._in_numpy:
            work = _count_numpy_work(bindable, shots, shots if bindable.profile.collapses else 1)
        elif work is not None:
            # Each row is a circuit of its own, which Aer must read.
            work = work._replace(row=work.row + READING_A_GATE * bindable.profile.gates)
        # More rows would be split over several runs that share the seed.
        return limits._replace(max_rows=self._backend.max_circuits, work=work)

    def seed_sampler(self, bindable: BindableCircuit, shots: int, seed: int) -> BaseSamplerV2:
        options = self._sampler.options
        run_options = {**options.run_options, **self._choose_method(bindable, shots)}
        changes: dict[str, Any] = {"run_options": run_options}
        if self.capabilities.seeded or "seed_simulator" in self._options:
            changes["seed_simulator"] = seed
        return copy_with(self._sampler, options=dataclasses.replace(options, **changes))


def _count_numpy_work(bindable: BindableCircuit, shots: int, states: int) -> JobWork:
    qubits = bindable.circuit.num_qubits  # Idle ones are held too.
    reason = f"it holds a state vector of {qubits} qubits in NumPy"
    work = bindable.profile.count_work(shots, states, qubits, reason)
    return work._replace(row=_NUMPY_SLOWDOWN * work.row)


def _expand(circuit: QuantumCircuit) -> QuantumCircuit:
    """With composite instructions written out, since only what is inside them can collapse."""

    def open_up(instruction: CircuitInstruction) -> Steps | None:
        if instruction.name == RAW_FEATURES:
            # It has no definition until it is bound, and is then an initialize.
            return [(Reset(), [qubit]) for qubit in range(len(instruction.qubits))]
        if isinstance(instruction.operation, Gate) or instruction.name == "initialize":
            return None
        definition = getattr(instruction.operation, "definition", None)
        return None if definition is None or instruction.clbits else steps_of(_expand(definition))

    return rewritten(circuit, open_up)
