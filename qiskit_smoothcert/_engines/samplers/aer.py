"""Adapters for Aer's sampler, and for the fake and generic backends that Aer simulates.

They keep the user's options and noise, and refuse the cases that Aer is known to run wrongly.
"""

import dataclasses
import json
import re
import threading
from functools import cache, cached_property
from typing import Any

from qiskit import QuantumCircuit
from qiskit.circuit import CircuitInstruction
from qiskit.primitives import BaseSamplerV2
from qiskit.providers import BackendV2, Options
from qiskit.transpiler import Target

from ..._circuits.expressions import parameters_of
from ..._circuits.fingerprint import digest
from ..._circuits.rewrite import Steps, rewritten
from ..._circuits.state_preparation import RAW_FEATURES
from ..._circuits.wires import walk
from ..._internals.aer import (
    backend_of,
    backend_snapshot,
    differ,
    is_aer,
    noise_on_qubits,
    num_errors,
    options_snapshot,
    runs_on_aer,
)
from ..._internals.qiskit import copy_with
from ..device.adapter import AER_ROW_SEED_STEP, Adapter
from ..device.binding import BindableCircuit, CircuitProfile
from ..device.gate_noise import GateNoise
from ..device.target import Device, device_of
from ..device.workload import Effort, Workload

MAX_STATEVECTOR_QUBITS = 28

_SECONDS_AN_ERROR = 3e-3
"""Aer reads the whole noise model in every job."""
_ERRORS_A_QUBIT = 6
_FEW_ERRORS = 40
_MOST_DENSITY_MATRIX_QUBITS = 12
_GUESSED_BOND_BITS = 5

_OPTIONS_THAT_SHAPE_OUTCOMES = (
    "method",
    "precision",
    "matrix_product_state_max_bond_dimension",
    "matrix_product_state_truncation_threshold",
)


class BackendAdapter(Adapter):
    """A sampler on a backend which may be Aer underneath; `overrides` beat its options."""

    def __init__(self, backend: BackendV2, overrides: dict[str, Any] | None = None) -> None:
        self._live = backend.options, {} if overrides is None else overrides
        self._options = options_snapshot({**backend.options, **self._live[1]})
        self._noise = self._options.get("noise_model")
        self.name = backend.name
        self.device = device_of(backend)
        self._on_aer = runs_on_aer(backend)
        self._method = self._options.get("method") or "automatic"
        self._noisy = self._noise is not None and num_errors(self._noise) > 0
        if self._noise is None and self.device is not None and self._on_aer and not is_aer(backend):
            self._noisy = self.device.target.qubit_properties is not None
        self.seeded = self._options.get("seed_simulator") is not None
        if self.device is None:
            self.basis = self._simulator_gates(backend, self._noise)
        if self._noise is not None:
            self.noise = GateNoise(self._noise, self._simulator_gates(backend, None) or ())

    def _simulator_gates(self, backend: BackendV2, noise: Any) -> set[str] | None:
        if not is_aer(backend):
            return None if backend.target is None else set(backend.operation_names)
        from qiskit_aer import AerSimulator

        # In the noise model's gates, since any other gate would run without noise.
        method = self._options.get("method")
        described = AerSimulator(method=method, noise_model=noise)
        gates = {"unitary", *described.configuration().basis_gates}
        return gates - {"initialize"} if method == "matrix_product_state" else gates

    def outdated(self) -> bool:
        return differ({**self._live[0], **self._live[1]}, self._options)

    def settings(self) -> dict[str, Any]:
        options = {name: self._options.get(name) for name in _OPTIONS_THAT_SHAPE_OUTCOMES}
        return {"noise": self._noise_digest, **options}

    @cached_property
    def _noise_digest(self) -> str | None:
        if self._noise is not None:
            errors = self._noise.to_dict(serializable=True)["errors"]
            # An error's id is random.
            return digest(sorted(json.dumps({**e, "id": 0}, sort_keys=True) for e in errors))
        return None if self.device is None else digest(self.device.describe())

    def check(self, bindable: BindableCircuit, shots: int) -> None:
        profile, method = bindable.profile, self._options.get("method")
        binds_late = self._options.get("runtime_parameter_bind_enable")
        check_classical_logic(bindable)
        if binds_late and profile.control_flow:
            raise ValueError(
                "Aer crashes on control flow when runtime_parameter_bind_enable is True; turn "
                "that option off"
            )
        if binds_late and method in ("automatic", "stabilizer", "extended_stabilizer"):
            raise ValueError(
                f'with runtime_parameter_bind_enable=True and method="{method}", Aer rounds every '
                "row's angles if the first row is a Clifford circuit; set "
                'method="statevector", or turn that option off'
            )
        branches = self._options.get("shot_branching_enable")
        if branches and (fault := Workload.of(bindable).branching_fault):
            raise ValueError(f"with shot_branching_enable=True, Aer {fault}; turn that option off")
        if self._on_aer and RAW_FEATURES in bindable.circuit.count_ops():
            raise ValueError(
                "Aer cannot run raw_feature_vector, which has no gates until its amplitudes are "
                "known; use StatevectorSampler()"
            )
        if profile.initializes_jointly and self._may_be_matrix_product(profile):
            raise ValueError(
                f'with method="{method}", Aer may run these {profile.qubits} qubits as a matrix '
                "product state, where it gets initialize on several qubits wrong; prepare the "
                'state with gates, or set method="statevector" (a classifier also takes '
                '"matrix_product_state", and then writes the gates itself)'
            )

    def _may_be_matrix_product(self, profile: CircuitProfile) -> bool:
        if (method := self._options.get("method")) != "automatic":
            return bool(method == "matrix_product_state")
        # Aer falls back to it when a state vector does not fit in memory.
        limit = self._options.get("max_memory_mb") or 0
        return profile.qubits > MAX_STATEVECTOR_QUBITS or 0 < limit <= 2 ** (profile.qubits - 16)

    def for_pulses(self, circuit: QuantumCircuit, pulse_of: dict[str, str]) -> QuantumCircuit:
        if self.device is not None or self._noise is None:
            return circuit
        noisy = set(self._noise.noise_instructions)

        def label(step: CircuitInstruction) -> Steps | None:
            # Aer attaches noise by label, so a pulse keeps that of the gate that it stands for.
            if step.name not in ("rx", "rzz") or step.label:
                return None
            for parameter in parameters_of(step.params[0]):
                if (gate := pulse_of.get(parameter.name)) in noisy - {"rzz"}:
                    pulse = step.operation.base_class(step.params[0], label=gate)
                    return [(pulse, range(len(step.qubits)))]
            return None

        return rewritten(circuit, label)

    def most_shots(self, bindable: BindableCircuit) -> int | None:
        ideal = self.device is None and self._noise is None
        statevector = self._options.get("method") in ("automatic", "statevector")
        return None if ideal and statevector and sampled_at_once(bindable) else AER_ROW_SEED_STEP

    def prefers_density_matrix(self, bindable: BindableCircuit, shots: int) -> bool:
        """Whether to overrule Aer, which by itself takes one only for more than 2**qubits shots."""
        if not (self._on_aer and self._noisy and self._method == "automatic"):
            return False
        work = Workload.of(bindable)
        return (
            shots <= 2**work.qubits <= 2**_MOST_DENSITY_MATRIX_QUBITS
            and self._options.get("device", "CPU") == "CPU"
            and not self._options.get("max_memory_mb")
            and self._options.get("enable_truncation") is not False
            and _fits_density_matrix(bindable)
            and work.density_matrix(shots).row < work.shot_by_shot(shots, noisy=True).row
        )

    def effort(self, bindable: BindableCircuit, shots: int) -> Effort | None:
        if not self._on_aer:
            return None
        work, method = Workload.of(bindable), self._method
        at_once = not self._noisy and sampled_at_once(bindable)
        chosen = method == "automatic" and self._noisy and shots > 2**work.qubits
        if (
            method == "density_matrix"
            or (chosen and _fits_density_matrix(bindable))
            or self.prefers_density_matrix(bindable, shots)
        ):
            effort = work.density_matrix(shots)
        elif method not in ("automatic", "statevector"):
            bond_bits = min(bindable.profile.bond_bits, _GUESSED_BOND_BITS)
            effort = work.matrix_product(shots, bond_bits, at_once=at_once)._replace(reliable=False)
        elif at_once:
            effort = work.state_vector(shots)
        elif self._options.get("shot_branching_enable"):
            effort = work.branching(shots)._replace(reliable=not self._noisy)
        else:
            effort = work.shot_by_shot(shots, noisy=self._noisy)
        return effort._replace(
            job=effort.job + _SECONDS_AN_ERROR * self._errors_read(bindable),
            reliable=effort.reliable and self._options.get("device", "CPU") == "CPU",
        )

    def _errors_read(self, bindable: BindableCircuit) -> int:
        if self._noise is not None:
            return num_errors(self._noise)
        return _ERRORS_A_QUBIT * self.device.target.num_qubits if self.device and self._noisy else 0

    def check_size(self, bindable: BindableCircuit) -> None:
        work, options = Workload.of(bindable), self._options
        if (
            not self._on_aer
            or work.qubits <= MAX_STATEVECTOR_QUBITS
            or self._method not in ("automatic", "statevector")
            or options.get("max_memory_mb")
            or options.get("device", "CPU") != "CPU"
            or options.get("blocking_enable")
        ):
            return
        from qiskit_aer import AerSimulator

        most = AerSimulator(method="statevector").num_qubits
        if work.qubits > most + (options.get("precision") == "single"):
            raise self._too_wide(f"its {work.qubits} qubits, where memory holds a state of {most}")

    def result_of(self, job: Any, cancelled: threading.Event | None) -> Any:
        try:
            return job.result()
        except Exception as error:
            # Aer has one type for all its errors, and words this one in two ways.
            if self._on_aer and re.search("(Insufficient|more) memory", str(error)):
                raise self._too_wide("its qubits, whose state does not fit in memory") from error
            raise

    def _too_wide(self, qubits: str) -> ValueError:
        simulator = (
            "AerSimulator(" if self.device is None else "AerSimulator.from_backend(backend, "
        )
        return ValueError(
            f"{self.name} would simulate the circuit on this machine, with all {qubits}; for a "
            f'shallow circuit, pass sampler={simulator}method="matrix_product_state"), or a '
            "classifier's sampler=None to run without noise; a deep one needs a real device"
        )


def _fits_density_matrix(bindable: BindableCircuit) -> bool:
    """Whether one density matrix gives all of a row's shots."""
    work = Workload.of(bindable)
    once = not (work.measured_midway or bindable.profile.control_flow)
    return once and bindable.circuit.count_ops().keys() <= _density_matrix_operations()


@cache
def _density_matrix_operations() -> set[str]:
    from qiskit_aer import AerSimulator

    return {"measure", "barrier", *AerSimulator(method="density_matrix").operation_names}


def _used_qubits(bindable: BindableCircuit) -> frozenset[int]:
    steps = walk(bindable.circuit)
    return frozenset(q for step, qubits, _ in steps if step.name != "barrier" for q in qubits)


class SeededByRow(Adapter):
    """For Aer's own sampler, whose row i has the job's seed plus i steps."""

    continues_exactly = True

    def continued(
        self, first: BaseSamplerV2, bindable: BindableCircuit, shots: int, seed: int, row: int
    ) -> BaseSamplerV2:
        if not self.continues_exactly:
            return super().continued(first, bindable, shots, seed, row)
        sampler: BaseSamplerV2 = copy_with(first, seed=seed + AER_ROW_SEED_STEP * row)
        return sampler


def check_classical_logic(bindable: BindableCircuit) -> None:
    """Refuse the dynamic circuits that Aer crashes on, or runs wrongly."""
    if not bindable.profile.control_flow:
        return
    steps = [step for step, _, _ in walk(bindable.circuit) if step.is_control_flow()]
    blocks = [block for step in steps for block in step.operation.blocks]
    if any(circuit.num_vars for circuit in (bindable.circuit, *blocks)):
        raise ValueError(
            "Aer can crash the process on a classical variable, as from add_var; keep the value "
            "in a ClassicalRegister instead"
        )
    if any(block.data and not block.qubits for block in blocks):
        raise ValueError(
            "Aer runs a block that acts on no qubit whatever its condition, and the compiled "
            "circuit has one; compute those bits in interpret, or store them outside the block"
        )


def sampled_at_once(bindable: BindableCircuit) -> bool:
    """Whether Aer, without noise, takes all of a row's shots from one final state."""
    return not (bindable.profile.collapses or bindable.profile.partly_initialized)


def speed_options(profile: CircuitProfile) -> dict[str, Any]:
    """What was measured to beat Aer's defaults on an ideal state vector; none changes the law."""
    if profile.qubits >= 15 or profile.collapses or profile.partly_initialized:
        return {}
    options: dict[str, Any] = {"runtime_parameter_bind_enable": True}
    if profile.qubits >= 11 and 4 * profile.repeated_pairs >= profile.gates:
        options |= {"fusion_threshold": 1, "fusion_max_qubit": 2}
    return options


class AerAdapter(BackendAdapter, SeededByRow):
    """Aer's ``SamplerV2`` with all of the user's options, a GPU's included."""

    controlled_rotations = "plain"

    def __init__(self, sampler: BaseSamplerV2) -> None:
        from qiskit_aer import AerSimulator
        from qiskit_aer.primitives import SamplerV2

        super().__init__(backend := backend_of(sampler), sampler.options.run_options)
        run_options = options_snapshot(sampler.options.run_options)
        options = dataclasses.replace(sampler.options, run_options=run_options)
        self._sampler = copy_with(sampler, backend=backend_snapshot(backend), options=options)
        self.seeded |= sampler.seed is not None
        self.tabulate = type(sampler) is SamplerV2 and "run" not in vars(sampler)
        self.continues_exactly = self.tabulate and type(backend) is AerSimulator
        defaults = dict(AerSimulator().options.items())
        self.untuned = (
            self.tabulate
            and type(backend) is AerSimulator
            and self.device is None
            and all(
                name in ("shots", "seed_simulator") or value == defaults.get(name)
                for name, value in self._options.items()
            )
        )
        """Whether it is Aer as it comes, so that choosing its options overrides nobody."""

    def reseeded(self, bindable: BindableCircuit, shots: int, seed: int) -> BaseSamplerV2:
        options = self._sampler.options
        if self.untuned and (tuning := speed_options(bindable.profile)):
            tuning["method"] = "statevector"  # Late binding is sound only with a fixed method.
            options = dataclasses.replace(options, run_options=tuning)
        changes: dict[str, Any] = {}
        if self.prefers_density_matrix(bindable, shots):
            changes["method"] = "density_matrix"
        if self._noise is not None and num_errors(self._noise) > _FEW_ERRORS:
            changes["noise_model"] = self._noise_in_use(bindable)
        options = dataclasses.replace(options, run_options={**options.run_options, **changes})
        return copy_with(self._sampler, seed=seed, options=options)

    def _noise_in_use(self, bindable: BindableCircuit) -> Any:
        return noise_on_qubits(self._noise, _used_qubits(bindable))

    def _errors_read(self, bindable: BindableCircuit) -> int:
        return 0 if self._noise is None else num_errors(self._noise_in_use(bindable))


class FakeBackendAdapter(BackendAdapter, SeededByRow):
    """Models only the qubits in use: Aer takes seconds a job to read the noise of 156."""

    controlled_rotations = "plain"
    tabulate = True
    device: Device

    def __init__(self, backend: BackendV2) -> None:
        super().__init__(backend)
        self._simulators: dict[frozenset[int], BackendV2] = {}

    def settings(self) -> dict[str, Any]:
        # A backend's first run stores its noise model among its options, which changes nothing.
        return {**super().settings(), "noise": digest(self.device.describe())}

    def reseeded(self, bindable: BindableCircuit, shots: int, seed: int) -> BaseSamplerV2:
        from qiskit_aer import AerSimulator
        from qiskit_aer.noise import NoiseModel
        from qiskit_aer.primitives import SamplerV2

        if (used := _used_qubits(bindable)) not in self._simulators:
            options = {name: value for name, value in self._options.items() if value is not None}
            if self._noise is None:
                calibration = Calibration(self.name, self.device.part(used))
                options["noise_model"] = NoiseModel.from_backend(calibration)
            else:
                options["noise_model"] = noise_on_qubits(self._noise, used)
            self._simulators[used] = AerSimulator(**options)
        method = (
            {"method": "density_matrix"} if self.prefers_density_matrix(bindable, shots) else {}
        )
        return SamplerV2.from_backend(
            self._simulators[used], seed=seed, options={"run_options": method}
        )

    def _errors_read(self, bindable: BindableCircuit) -> int:
        return _ERRORS_A_QUBIT * bindable.profile.qubits * self._noisy


class Calibration(BackendV2):  # type: ignore[misc]
    """A target in the form that Aer builds a noise model from."""

    max_circuits = None

    def __init__(self, name: str, target: Target) -> None:
        super().__init__(name=name)
        self._target = target

    def __repr__(self) -> str:
        return str(self.name)

    @property
    def target(self) -> Target:
        return self._target

    @classmethod
    def _default_options(cls) -> Options:
        return Options()

    def run(self, run_input: Any, **options: Any) -> Any:
        raise TypeError("a calibration runs nothing")
