"""Adapters for Aer's sampler, and for the fake and generic backends that Aer simulates.

They keep the user's options and noise, and refuse the cases that Aer is known to run wrongly. Where
the user has left the method open, fixed rules choose it from the circuit alone.
"""

import dataclasses
import re
import sys
import threading
from collections.abc import Iterator, Sequence
from functools import cache, cached_property
from typing import Any, cast

from qiskit import QuantumCircuit
from qiskit.circuit import Delay
from qiskit.primitives import BaseSamplerV2
from qiskit.providers import BackendV2, Options
from qiskit.transpiler import Target

from ..._circuits.fingerprint import Detail, digest
from ..._circuits.state_preparation import RAW_FEATURES
from ..._circuits.wires import walk
from ..._internals.aer import (
    backend_of,
    backend_snapshot,
    build_published_noise,
    has_only_local_errors,
    is_aer,
    noise_on_qubits,
    num_errors,
    options_differ,
    options_snapshot,
    passes_may_act,
    relax_alike,
    runs_on_aer,
    will_replace_noise,
)
from ..._internals.qiskit import copy_with
from ..device.adapter import AER_ROW_SEED_STEP, Adapter, Capabilities, JobLimits
from ..device.binding import BindableCircuit
from ..device.gate_noise import GateNoise
from ..device.target import Device, device_of
from ..device.workload import READING_AN_ERROR, CircuitProfile, JobWork
from .details import (
    OPTIONS_IN_SETTINGS,
    describe_backend,
    describe_noise,
    describe_subclass,
    digest_errors,
)
from .simulated import for_simulator

MAX_STATEVECTOR_QUBITS = 28  # 4 GiB of amplitudes.
MAX_BOND_BITS = 10  # Past this, one gate on a matrix product state takes seconds.

_EXACT_METHODS = ("automatic", "statevector", "density_matrix", "matrix_product_state")
_EXACT_TRUNCATION = 1e-16  # Aer's default for a matrix product state.
_ERRORS_A_QUBIT = 6  # In the noise model of a typical device.
_MAX_ERRORS_SENT_WHOLE = 40  # A larger noise model is cut down to the qubits in use.
_GUESSED_BOND_BITS = 5  # The bound on the bond dimension is seldom reached beyond this.
_ALWAYS_STATEVECTOR_QUBITS = 16  # Up to here, a matrix product state gains nothing.
_UNTRUNCATED_QUBITS = 10  # Up to here, Aer can afford to keep idle qubits.

_MAX_DENSITY_MATRIX_QUBITS = 12  # 256 MiB.
_MIN_DENSITY_MATRIX_SHOTS = 4  # Even a tiny density matrix costs as much as some shots.

_MAX_BRANCHED_AMPLITUDES = 2**26  # What a job's branches may hold if each shot has one: 1 GiB.
_MIN_BRANCHED_SHOTS = 16  # Fewer shots in a job have too little to share.
_MIN_BRANCHED_WORK = 2**13  # Below this, tracking a shot's branch costs more than running it.
_BRANCHING = {
    "shot_branching_enable": True,
    "shot_branching_sampling_enable": True,
    # Room for a state a shot. With less, Aer starts the shots of a branch that it cannot hold anew.
    "max_memory_mb": 8192,
}


class BackendAdapter(Adapter):
    """A sampler on a backend which may be Aer underneath; `overrides` beat its options."""

    def __init__(self, backend: BackendV2, overrides: dict[str, Any] | None = None) -> None:
        self._live_options = backend.options
        self._live_overrides = {} if overrides is None else overrides
        self._options = options_snapshot({**self._live_options, **self._live_overrides})
        self._noise = self._options.get("noise_model")
        self._method = self._options.get("method") or "automatic"
        self._on_cpu = self._options.get("device", "CPU") == "CPU"
        self._on_aer = runs_on_aer(backend)
        self._backend = backend_snapshot(backend)
        overridden = "noise_model" in self._live_overrides
        self._replaces_noise = will_replace_noise(backend) and not overridden
        device = device_of(backend)
        self._noisy = self._noise is not None and num_errors(self._noise) > 0
        if self._noise is None and device is not None and self._on_aer and not is_aer(backend):
            self._noisy = device.target.qubit_properties is not None
        noise = None
        if self._noise is not None:
            noise = GateNoise(self._noise, self._simulator_gates(backend, None) or ())
        capabilities = Capabilities(
            name=backend.name,
            device=device,
            simulated=self._on_aer,
            basis=self._simulator_gates(backend, self._noise) if device is None else None,
            noise=noise,
            seeded=self._options.get("seed_simulator") is not None,
        )
        super().__init__(capabilities)

    def _simulator_gates(self, backend: BackendV2, noise: Any) -> set[str] | None:
        if not is_aer(backend):
            return None if backend.target is None else set(backend.operation_names)
        from qiskit_aer import AerSimulator

        # In the noise model's gates, since any other gate would run without noise.
        method = self._options.get("method")
        described = AerSimulator(method=method, noise_model=noise)
        gates = {"unitary", *described.configuration().basis_gates}
        return gates - {"initialize"} if method == "matrix_product_state" else gates

    @property
    def acts_along_wires(self) -> bool:
        """Whether neither its noise nor an approximation lets a gate change other qubits."""
        max_bond = self._options.get("matrix_product_state_max_bond_dimension")
        threshold = self._options.get("matrix_product_state_truncation_threshold") or 0
        if self._method not in _EXACT_METHODS or max_bond or threshold > _EXACT_TRUNCATION:
            return False
        return self._noise is None or has_only_local_errors(self._noise)

    def runnable(self, circuit: QuantumCircuit) -> QuantumCircuit:
        if not self.capabilities.simulated:
            return circuit
        relaxes = self._noise is not None and passes_may_act(self._noise, [Delay(0)])
        if self.device is not None:
            return for_simulator(circuit, relaxes=relaxes or self._noisy, dt=self.device.target.dt)
        noise = self.capabilities.noise
        return for_simulator(circuit, relaxes=relaxes, noisy_names=noise.names if noise else ())

    def is_outdated(self) -> bool:
        return options_differ({**self._live_options, **self._live_overrides}, self._options)

    def settings(self) -> dict[str, Any]:
        options = {name: self._options.get(name) for name in OPTIONS_IN_SETTINGS}
        return {"noise": self._noise_digest, **options}

    @cached_property
    def _noise_digest(self) -> str | None:
        if self._noise is not None:
            return digest_errors(self._noise)
        return None if self.device is None else digest(self.device.describe())

    def details(self, circuits: Sequence[QuantumCircuit]) -> Iterator[Detail]:
        yield from describe_backend(self._backend, self._options, circuits, on_aer=self._on_aer)
        if self._noise is not None:
            yield from self._describe_given_noise(circuits)
        if self._on_aer and self.device is not None and any(map(_waits_in_dt, circuits)):
            yield Detail("dt", self.device.target.dt)

    def beyond_its_calibration(self, circuits: Sequence[QuantumCircuit]) -> str | None:
        return self.first_detail(circuits) if self._noise is None else "a noise model of its own"

    def _describe_given_noise(self, circuits: Sequence[QuantumCircuit]) -> Iterator[Detail]:
        yield from describe_noise(self._noise, circuits)
        if self._replaces_noise and self.device is not None:
            yield Detail("noise of the calibration", digest(self.device.describe()))

    def check(self, bindable: BindableCircuit, shots: int) -> None:
        profile = bindable.profile
        method = self._options.get("method")
        binds_late = self._options.get("runtime_parameter_bind_enable")
        _check_classical_logic(bindable)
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
        if branches and (fault := profile.branching_fault):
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

    def limits(self, bindable: BindableCircuit, shots: int) -> JobLimits:
        profile = bindable.profile
        ideal = self.device is None and self._noise is None
        statevector = self._options.get("method") in ("automatic", "statevector")
        max_shots = None if ideal and statevector and profile.sampled_at_once else AER_ROW_SEED_STEP
        if not self._on_aer:
            return JobLimits(max_shots)
        work = self._count_work(bindable, shots)
        work = work._replace(
            setup=work.setup + READING_AN_ERROR * self._count_errors_read(bindable),
            reliable=work.reliable and self._on_cpu,
        )
        return JobLimits(max_shots, work=work, too_wide=self._refusal_of_width(profile))

    def _choose_method(self, bindable: BindableCircuit, shots: int) -> dict[str, str]:
        """Overrule Aer, which by itself takes a density matrix only for over 2**qubits shots."""
        qubits = bindable.profile.simulated_qubits
        left_open = (
            self._on_aer
            and self._on_cpu
            and self._method == "automatic"
            and not self._options.get("max_memory_mb")
            and self._options.get("enable_truncation") is not False
        )
        if not (left_open and self._noisy and qubits <= _MAX_DENSITY_MATRIX_QUBITS):
            return {}
        if not (_MIN_DENSITY_MATRIX_SHOTS <= shots <= 2**qubits and _fits_density_matrix(bindable)):
            return {}
        by_matrix = _count_density_matrix_work(bindable.profile, shots)
        by_shot = _count_statevector_work(bindable.profile, shots, shots, "noise")
        return {"method": "density_matrix"} if by_matrix.row < by_shot.row else {}

    def _count_work(self, bindable: BindableCircuit, shots: int) -> JobWork:
        profile = bindable.profile
        method = self._choose_method(bindable, shots).get("method", self._method)
        many_shots = shots > 2**profile.simulated_qubits
        if method == "automatic" and self._noisy and many_shots and _fits_density_matrix(bindable):
            method = "density_matrix"  # Aer's own choice.
        if method == "density_matrix":
            return _count_density_matrix_work(profile, shots)
        states = 1 if profile.sampled_at_once and not self._noisy else shots
        if method not in ("automatic", "statevector"):
            bond_bits = min(profile.bond_bits, _GUESSED_BOND_BITS)
            work = profile.count_matrix_product_work(shots, states, bond_bits)
            return work._replace(reliable=False)
        if states > 1 and self._options.get("shot_branching_enable"):
            work = _count_statevector_work(profile, shots, profile.count_branches(shots))
            return work._replace(reliable=not self._noisy)
        return _count_statevector_work(profile, shots, states, "noise" if self._noisy else None)

    def _count_errors_read(self, bindable: BindableCircuit) -> int:
        if self._noise is not None:
            return num_errors(self._noise)
        if self.device is not None and self._noisy:
            return _ERRORS_A_QUBIT * int(self.device.target.num_qubits)
        return 0

    def _refusal_of_width(self, profile: CircuitProfile) -> str | None:
        qubits = profile.simulated_qubits
        if (
            qubits <= MAX_STATEVECTOR_QUBITS
            or self._method not in ("automatic", "statevector")
            or not self._on_cpu
            or self._options.get("max_memory_mb")
            or self._options.get("blocking_enable")
        ):
            return None
        from qiskit_aer import AerSimulator

        max_qubits = AerSimulator(method="statevector").num_qubits
        if qubits <= max_qubits + (self._options.get("precision") == "single"):
            return None
        return self._explain_width(
            f"its {qubits} qubits, where memory holds a state of {max_qubits}"
        )

    def wait_for(self, job: Any, cancelled: threading.Event | None) -> Any:
        try:
            return job.result()
        except Exception as error:
            # Aer has one type for all its errors, and words this one in two ways.
            if self._on_aer and re.search("(Insufficient|more) memory", str(error)):
                qubits = "its qubits, whose state does not fit in memory"
                raise ValueError(self._explain_width(qubits)) from error
            raise

    def _explain_width(self, qubits: str) -> str:
        simulator = (
            "AerSimulator(" if self.device is None else "AerSimulator.from_backend(backend, "
        )
        return (
            f"{self.name} would simulate the circuit on this machine, with all {qubits}; for a "
            f'shallow circuit, pass sampler={simulator}method="matrix_product_state"), or a '
            "classifier's sampler=None to run without noise; a deep one needs a real device"
        )


class AerAdapter(BackendAdapter):
    """Aer's ``SamplerV2`` with all of the user's options, a GPU's included."""

    def __init__(self, sampler: BaseSamplerV2) -> None:
        from qiskit_aer import AerSimulator
        from qiskit_aer.primitives import SamplerV2

        backend = backend_of(sampler)
        super().__init__(backend, sampler.options.run_options)
        run_options = options_snapshot(sampler.options.run_options)
        options = dataclasses.replace(sampler.options, run_options=run_options)
        self._sampler = copy_with(sampler, backend=self._backend, options=options)
        own_sampler = type(sampler) is SamplerV2 and "run" not in vars(sampler)
        own_simulator = own_sampler and type(backend) is AerSimulator
        self.capabilities = self.capabilities._replace(
            angles="tabulate" if own_sampler else "keep",
            controlled_rotations="plain",
            seeded=self.capabilities.seeded or sampler.seed is not None,
            continues_by="row seed" if own_simulator else None,
        )
        defaults = {**AerSimulator().options}
        self.untuned = (
            own_simulator
            and self.device is None
            and all(
                name in ("shots", "seed_simulator") or value == defaults.get(name)
                for name, value in self._options.items()
            )
        )
        """Whether it is Aer as it comes, so that choosing its options overrides nobody."""

    def details(self, circuits: Sequence[QuantumCircuit]) -> Iterator[Detail]:
        yield from describe_subclass(self._sampler, circuits)
        yield from super().details(circuits)

    def seed_sampler(self, bindable: BindableCircuit, shots: int, seed: int) -> BaseSamplerV2:
        run_options = self._sampler.options.run_options
        if self.untuned and (tuning := _choose_speed_options(bindable.profile)):
            # Late binding is sound only with a fixed method.
            run_options = {**tuning, "method": "statevector"}
        run_options = {**run_options, **self._choose_method(bindable, shots)}
        if self._noise is not None and num_errors(self._noise) > _MAX_ERRORS_SENT_WHOLE:
            run_options["noise_model"] = self._noise_in_use(bindable)
        options = dataclasses.replace(self._sampler.options, run_options=run_options)
        return copy_with(self._sampler, seed=seed, options=options)

    def _noise_in_use(self, bindable: BindableCircuit) -> Any:
        return noise_on_qubits(self._noise, bindable.profile.touched)

    def _count_errors_read(self, bindable: BindableCircuit) -> int:
        return 0 if self._noise is None else num_errors(self._noise_in_use(bindable))


class FakeBackendAdapter(BackendAdapter):
    """Models only the qubits in use: Aer takes seconds a job to read the noise of 156.

    A fake backend stores a noise model among its options when it first runs, with other readout
    errors than its target's. That model is ignored, so that the first run changes nothing here.
    """

    def __init__(self, backend: BackendV2) -> None:
        super().__init__(backend)
        self.capabilities = self.capabilities._replace(
            angles="tabulate", controlled_rotations="plain", continues_by="row seed"
        )
        if self._noise is None:  # Then nothing needs the backend, which a pool would be sent.
            self._backend = Calibration(backend.name, backend.target)
        self._simulators: dict[frozenset[int], BackendV2] = {}
        self._users_noise: dict[frozenset[int], Any] = {}

    @cached_property
    def _noise_digest(self) -> str:
        return digest(cast(Device, self.device).describe())

    def _describe_given_noise(self, circuits: Sequence[QuantumCircuit]) -> Iterator[Detail]:
        by_qubits: dict[tuple[int, ...], list[QuantumCircuit]] = {}
        for circuit in circuits:
            qubits = tuple(sorted(CircuitProfile.of(circuit).touched))
            by_qubits.setdefault(qubits, []).append(circuit)
        for qubits in sorted(by_qubits):
            if (model := self._find_users_noise(frozenset(qubits))) is not None:
                yield Detail("noise model", (qubits, digest_errors(model)))
                yield from describe_noise(model, by_qubits[qubits])

    def _find_users_noise(self, qubits: frozenset[int]) -> Any:
        """The model among the options, on these qubits; None if there it is the backend's own."""
        if self._noise is None:
            return None
        if qubits not in self._users_noise:
            given = noise_on_qubits(self._noise, qubits)
            own = build_published_noise(self._backend, qubits) or self._build_noise(qubits)
            same_errors = digest_errors(given) == digest_errors(noise_on_qubits(own, qubits))
            self._users_noise[qubits] = None if same_errors and relax_alike(given, own) else given
        return self._users_noise[qubits]

    def _build_noise(self, qubits: frozenset[int]) -> Any:
        from qiskit_aer.noise import NoiseModel

        target = cast(Device, self.device).part(qubits)
        return NoiseModel.from_backend(Calibration(self.name, target))

    def seed_sampler(self, bindable: BindableCircuit, shots: int, seed: int) -> BaseSamplerV2:
        from qiskit_aer.primitives import SamplerV2

        qubits = bindable.profile.touched
        if qubits not in self._simulators:
            self._simulators[qubits] = self._build_simulator(qubits)
        options = {"run_options": self._choose_method(bindable, shots)}
        return SamplerV2.from_backend(self._simulators[qubits], seed=seed, options=options)

    def _build_simulator(self, qubits: frozenset[int]) -> BackendV2:
        from qiskit_aer import AerSimulator

        options = {name: value for name, value in self._options.items() if value is not None}
        given = self._find_users_noise(qubits)
        options["noise_model"] = self._build_noise(qubits) if given is None else given
        return AerSimulator(**options)

    def _count_errors_read(self, bindable: BindableCircuit) -> int:
        return _ERRORS_A_QUBIT * bindable.profile.qubits if self._noisy else 0


class IdealAerAdapter(Adapter):
    """Aer without noise or options: a state vector, or an untruncated matrix product state."""

    def __init__(self, template: QuantumCircuit) -> None:
        from qiskit_aer import AerSimulator

        # The gates of the second method suit the first too.
        self._narrow = CircuitProfile.of(template).qubits <= _ALWAYS_STATEVECTOR_QUBITS
        method = "statevector" if self._narrow else "matrix_product_state"
        basis = set(AerSimulator(method=method).configuration().basis_gates)
        if not self._narrow:
            basis.discard("initialize")
        capabilities = Capabilities(
            name="aer_simulator",
            simulated=True,
            basis=basis,
            initializes_wide_states=True,
            angles="merge",
            controlled_rotations="plain",
            continues_by="row seed",
        )
        super().__init__(capabilities)

    def runnable(self, circuit: QuantumCircuit) -> QuantumCircuit:
        return for_simulator(circuit)

    def check(self, bindable: BindableCircuit, shots: int) -> None:
        _check_classical_logic(bindable)
        profile = bindable.profile
        if profile.qubits > MAX_STATEVECTOR_QUBITS and not self._uses_matrix_product(profile):
            raise ValueError(
                f"the circuit acts on {profile.qubits} qubits and may need a bond dimension of "
                f"2**{profile.bond_bits}, but simulation stops at {MAX_STATEVECTOR_QUBITS} qubits "
                f"or a bond dimension of 2**{MAX_BOND_BITS}; pass a device as sampler=, or "
                'sampler=AerSimulator(method="matrix_product_state") to try regardless'
            )

    def _uses_matrix_product(self, profile: CircuitProfile) -> bool:
        if self._narrow or profile.initializes_jointly:
            return False
        if profile.qubits > MAX_STATEVECTOR_QUBITS:
            return profile.bond_bits <= MAX_BOND_BITS
        # A gate costs about the cube of the bond dimension, and each shot a sweep of the chain.
        return 3 * profile.bond_bits + 11 <= profile.qubits

    def _can_branch(self, profile: CircuitProfile) -> bool:
        return (
            not (profile.sampled_at_once or self._uses_matrix_product(profile))
            and _MAX_BRANCHED_AMPLITUDES >> profile.qubits >= _MIN_BRANCHED_SHOTS
            and profile.branching_fault is None
            and sys.platform != "darwin"  # Aer's manual calls it unstable there.
        )

    def _uses_branching(self, profile: CircuitProfile, shots: int) -> bool:
        # On fewer than 6 qubits, a gate takes no less time.
        work_of_a_shot = profile.gates * 2 ** max(profile.simulated_qubits, 6)
        shared = 2 * profile.count_branches(shots) < shots
        return self._can_branch(profile) and shared and work_of_a_shot >= _MIN_BRANCHED_WORK

    def limits(self, bindable: BindableCircuit, shots: int) -> JobLimits:
        profile = bindable.profile
        states = 1 if profile.sampled_at_once else shots
        if self._uses_matrix_product(profile):
            work = profile.count_matrix_product_work(shots, states, profile.bond_bits)
            work = work._replace(reliable=profile.bond_bits <= _GUESSED_BOND_BITS)
            return JobLimits(AER_ROW_SEED_STEP, work=work)
        max_shots = None if profile.sampled_at_once else AER_ROW_SEED_STEP
        if self._can_branch(profile):
            max_shots = min(AER_ROW_SEED_STEP, _MAX_BRANCHED_AMPLITUDES >> profile.qubits)
        if self._uses_branching(profile, shots):
            states = profile.count_branches(shots)
        return JobLimits(max_shots, work=_count_statevector_work(profile, shots, states))

    def seed_sampler(self, bindable: BindableCircuit, shots: int, seed: int) -> BaseSamplerV2:
        from qiskit_aer.primitives import SamplerV2

        profile = bindable.profile
        options: dict[str, Any] = {"method": "matrix_product_state"}
        if not self._uses_matrix_product(profile):
            options = {"method": "statevector", **_choose_speed_options(profile)}
        if self._uses_branching(profile, shots):
            options |= _BRANCHING
        if profile.control_flow and bindable.circuit.num_qubits <= _UNTRUNCATED_QUBITS:
            options["enable_truncation"] = False  # Dropping idle qubits can break Aer's jumps.
        return SamplerV2(seed=seed, options={"run_options": options})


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


def _count_statevector_work(
    profile: CircuitProfile, shots: int, states: int, cause: str | None = None
) -> JobWork:
    qubits = profile.simulated_qubits
    reason = f"it holds a state vector of {qubits} qubits"
    if states > 1:
        cause = cause or "a mid-circuit measurement or reset"
        reason = f"{cause} makes it simulate {qubits} qubits up to {states:,} times a draw"
    return profile.count_work(shots, states, qubits, reason)


def _count_density_matrix_work(profile: CircuitProfile, shots: int) -> JobWork:
    qubits = profile.simulated_qubits
    states = shots if profile.measured_midway else 1
    reason = f"it holds a density matrix of {qubits} qubits"
    return profile.count_work(shots, states, 2 * qubits, reason)


def _fits_density_matrix(bindable: BindableCircuit) -> bool:
    """Whether one density matrix gives all of a row's shots."""
    if bindable.profile.measured_midway or bindable.profile.control_flow:
        return False
    return bool(bindable.circuit.count_ops().keys() <= _density_matrix_operations())


@cache
def _density_matrix_operations() -> set[str]:
    from qiskit_aer import AerSimulator

    return {"measure", "barrier", *AerSimulator(method="density_matrix").operation_names}


def _waits_in_dt(circuit: QuantumCircuit) -> bool:
    delays = (
        instruction.operation for instruction, _, _ in walk(circuit) if instruction.name == "delay"
    )
    return any(delay.unit == "dt" for delay in delays)


def _check_classical_logic(bindable: BindableCircuit) -> None:
    """Refuse the dynamic circuits that Aer crashes on, or runs wrongly."""
    if not bindable.profile.control_flow:
        return
    instructions = [
        instruction for instruction, _, _ in walk(bindable.circuit) if instruction.is_control_flow()
    ]
    blocks = [block for instruction in instructions for block in instruction.operation.blocks]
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


def _choose_speed_options(profile: CircuitProfile) -> dict[str, Any]:
    """What was measured to beat Aer's defaults on an ideal state vector; none changes the law."""
    if profile.qubits >= 15 or not profile.sampled_at_once:
        return {}
    options: dict[str, Any] = {"runtime_parameter_bind_enable": True}
    if profile.qubits >= 11 and 4 * profile.repeated_pairs >= profile.gates:
        options |= {"fusion_threshold": 1, "fusion_max_qubit": 2}
    return options
