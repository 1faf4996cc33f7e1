"""The two samplers that come with Qiskit."""

import dataclasses

import numpy as np
from qiskit.primitives import BackendSamplerV2, BaseSamplerV2, StatevectorSampler

from ...._internals.aer import backend_snapshot, options_snapshot
from ...._internals.qiskit import copy_with
from ..binding import BindableCircuit
from .aer import BackendAdapter
from .base import Adapter

_MAX_STATEVECTOR_QUBITS = 28
_KNOWN_BACKENDS = ("qiskit.", "qiskit_aer.", "qiskit_ibm_runtime.fake_provider.")


class StatevectorAdapter(Adapter):
    """``StatevectorSampler``, which gives every row the same shots if its seed is an integer."""

    needs_a_parameter = False

    def __init__(self, sampler: StatevectorSampler) -> None:
        self._sampler = sampler
        self.name = type(sampler).__name__
        self.seeded = sampler.seed is not None

    def check(self, bindable: BindableCircuit, shots: int) -> None:
        if bindable.profile.collapses:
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
        seeded = {"seed_simulator": seed} if self._takes_seed else {}
        return copy_with(
            self._sampler, options=dataclasses.replace(self._sampler.options, **seeded)
        )
