"""The two samplers that come with Qiskit."""

import dataclasses
from typing import Any

import numpy as np
from qiskit import QuantumCircuit
from qiskit.circuit import CircuitInstruction, Gate, Reset
from qiskit.primitives import BackendSamplerV2, BaseSamplerV2, StatevectorSampler
from qiskit.providers.basic_provider import BasicSimulator

from ..._circuits.rewrite import Steps, rewritten, steps_of
from ..._circuits.state_preparation import RAW_FEATURES
from ..._internals.aer import backend_snapshot, options_snapshot
from ..._internals.qiskit import copy_with
from ..device.adapter import Adapter
from ..device.binding import BindableCircuit, CircuitProfile
from ..device.workload import Effort, Workload
from .aer import BackendAdapter

_MAX_STATEVECTOR_QUBITS = 28
_KNOWN_BACKENDS = ("qiskit.", "qiskit_aer.", "qiskit_ibm_runtime.fake_provider.")


class StatevectorAdapter(Adapter):
    """``StatevectorSampler``, which gives every row the same shots if its seed is an integer."""

    needs_a_parameter = False

    def __init__(self, sampler: StatevectorSampler) -> None:
        self._sampler = sampler
        self.name = type(sampler).__name__
        self.seeded = sampler.seed is not None
        self.continues_exactly = type(sampler) is StatevectorSampler and "run" not in vars(sampler)

    def check(self, bindable: BindableCircuit, shots: int) -> None:
        if bindable.profile.collapses and CircuitProfile.of(_opened(bindable.circuit)).collapses:
            # It would raise for the others, but runs a reset once for all of a row's shots.
            raise ValueError(
                "StatevectorSampler cannot run mid-circuit measurement, reset or control flow; "
                "use Aer's sampler, or sampler=None"
            )
        if bindable.circuit.num_qubits > _MAX_STATEVECTOR_QUBITS:
            raise ValueError(
                f"StatevectorSampler would hold all {bindable.circuit.num_qubits} qubits, and "
                f"the limit is {_MAX_STATEVECTOR_QUBITS}; use Aer's sampler, or sampler=None"
            )

    def reseeded(self, bindable: BindableCircuit, shots: int, seed: int) -> BaseSamplerV2:
        return copy_with(self._sampler, seed=np.random.default_rng(seed))

    def continued(
        self, first: BaseSamplerV2, bindable: BindableCircuit, shots: int, seed: int, row: int
    ) -> BaseSamplerV2:
        # Its generator goes on from row to row.
        return (
            first
            if self.continues_exactly
            else super().continued(first, bindable, shots, seed, row)
        )

    def effort(self, bindable: BindableCircuit, shots: int) -> Effort:
        return Workload.of(bindable).in_numpy(shots, bindable.circuit.num_qubits, at_once=True)


def _opened(circuit: QuantumCircuit) -> QuantumCircuit:
    """With composite instructions written out, since only what is inside them can collapse."""

    def open_up(step: CircuitInstruction) -> Steps | None:
        if step.name == RAW_FEATURES:
            # It has no definition until it is bound, and is then an initialize.
            return [(Reset(), [qubit]) for qubit in range(len(step.qubits))]
        if isinstance(step.operation, Gate) or step.name == "initialize":
            return None
        definition = getattr(step.operation, "definition", None)
        return None if definition is None or step.clbits else steps_of(_opened(definition))

    return rewritten(circuit, open_up)


class BackendSamplerAdapter(BackendAdapter):
    """``BackendSamplerV2``, which binds each row itself and passes one seed to ``backend.run``."""

    needs_a_parameter = False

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
        self._sampler = copy_with(
            sampler, backend=backend_snapshot(sampler.backend), options=options
        )
        self.seeded |= sampler.options.seed_simulator is not None
        self._takes_seed = self.seeded or "seed_simulator" in self._options
        self.trusted = type(sampler.backend).run.__module__.startswith(_KNOWN_BACKENDS)
        # More rows would be split over several runs that share the seed.
        self.most_rows = sampler.backend.max_circuits

    def reseeded(self, bindable: BindableCircuit, shots: int, seed: int) -> BaseSamplerV2:
        options = self._sampler.options
        changes: dict[str, Any] = {"seed_simulator": seed} if self._takes_seed else {}
        if self.prefers_density_matrix(bindable, shots):
            changes["run_options"] = {**options.run_options, "method": "density_matrix"}
        return copy_with(self._sampler, options=dataclasses.replace(options, **changes))

    def effort(self, bindable: BindableCircuit, shots: int) -> Effort | None:
        work = Workload.of(bindable)
        if isinstance(self._sampler.backend, BasicSimulator):
            at_once = not bindable.profile.collapses
            return work.in_numpy(shots, bindable.circuit.num_qubits, at_once=at_once)
        if (effort := super().effort(bindable, shots)) is None:
            return None
        # Each row is a circuit of its own, which Aer must assemble.
        return effort._replace(row=effort.row + work.assembly)
