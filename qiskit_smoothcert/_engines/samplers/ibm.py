"""The adapter for IBM Runtime's sampler, in local mode or on a service.

It refuses the options under which shots are no independent samples of the circuit, and makes
twirling take exactly the shots that are asked for.
"""

import math
import threading
from concurrent.futures import CancelledError
from typing import Any

from qiskit import QuantumCircuit
from qiskit.primitives import BaseSamplerV2

from ..._circuits.expressions import parameters_of
from ..._circuits.fingerprint import digest
from ..._circuits.wires import walk
from ..._internals.aer import backend_snapshot
from ..._internals.qiskit import copy_with
from ..._internals.runtime import with_own_options
from ..._model.model import Model
from ..._notes import Note, announce
from ..device.adapter import AER_ROW_SEED_STEP, Adapter, UnusableResult
from ..device.binding import BindableCircuit
from ..device.target import Device, device_of
from ..device.workload import Effort
from .aer import BackendAdapter

_SECONDS_TO_START = 0.1
_ROUNDING = 1e-9

_RECORDED = {
    "twirling": (
        "enable_gates", "enable_measure", "strategy", "group", "num_randomizations",
        "shots_per_randomization",
    ),
    "dynamical_decoupling": (
        "enable", "sequence_type", "extra_slack_distribution", "scheduling_method",
        "skip_reset_qubits",
    ),
    "execution": ("rep_delay",),
}  # fmt: skip


class RuntimeAdapter(Adapter):
    """Holds a copy of the options as they were, and gives each job a sampler of its own."""

    def __init__(self, sampler: BaseSamplerV2, *, owned: bool = False) -> None:
        from qiskit_ibm_runtime import IBMBackend

        self._sampler = with_own_options(sampler)
        self.owned = owned
        """Whether the user gave only a backend, which leaves the execution mode to us."""
        self.backend, self.mode = sampler.backend(), None if owned else sampler.mode
        self.name = self.backend.name
        self.remote = isinstance(self.backend, IBMBackend)
        self.twirls = any(self.option(f"twirling.enable_{part}") for part in ("gates", "measure"))
        self._decouples = bool(self.option("dynamical_decoupling.enable"))
        self._refuse_options()
        self.device = device_of(self.backend, self.option("execution.rep_delay"))
        self.tabulate = True
        self._simulator = None
        if not self.remote:
            noise = self.option("simulator.noise_model")
            self._simulator = BackendAdapter(self.backend, noise and {"noise_model": noise})
            self.basis, self.noise = self._simulator.basis, self._simulator.noise
            self._sampler = copy_with(self._sampler, backend=backend_snapshot(self.backend))
            self.seeded = True
            if hasattr(self._sampler, "finalize_options"):
                self.controlled_rotations = "plain"
            else:
                # The server-side sampler's local mode is a BackendSamplerV2.
                self.most_rows = self.backend.max_circuits
        self.notes = (*self._notes(), *self._check_rep_delay())

    def option(self, path: str) -> Any:
        """An option's value, or None if it is unset or this version of the sampler lacks it."""
        from qiskit_ibm_runtime.options.utils import UnsetType

        value: Any = self._sampler.options
        for name in path.split("."):
            value = getattr(value, name, None)
        return None if isinstance(value, UnsetType) else value

    def current_device(self) -> Device:
        """The backend as it is now, which differs if the user has refreshed it."""
        return Device(self.backend)

    @property
    def max_execution_time(self) -> float:
        """The QPU seconds at which a job is cut off. The client still sends the deprecated one."""
        given = self.option("max_execution_time") or self.option("environment.max_execution_time")
        return given or math.inf

    def _check_rep_delay(self) -> tuple[Note, ...]:
        """Shots of different draws follow each other, so a poor reset would couple their votes."""
        if (device := self.device) is None or self.option("execution.rep_delay") is None:
            return ()
        delay, default = device.rep_delay, device.default_rep_delay
        shortest, longest = device.rep_delay_range
        if delay <= 0 or not shortest * (1 - _ROUNDING) <= delay <= longest * (1 + _ROUNDING):
            raise ValueError(
                f"execution.rep_delay={delay:g} must leave the qubits time to reset, and lie in "
                f"{self.name}'s range of {shortest:g} to {longest:g} s; leave it out, for the "
                f"default of {default:g} s"
            )
        if delay >= default * (1 - _ROUNDING):
            return ()
        note = Note(
            "short-rep-delay",
            f"A rep_delay of {delay:g} s is below the device's default of {default:g} s. The "
            "certificate assumes that the qubits still reset, so that shots are independent.",
        )
        return announce([note])

    def _refuse_options(self) -> None:
        experimental = self.option("experimental") or {}
        execution = experimental.get("execution", {})
        meas_type = self.option("execution.meas_type") or "classified"
        if self.remote and (self.backend.is_mock or self.name.startswith("mock_")):
            reason = f"{self.name} is a dry-run backend, which returns random bits; use the device"
        elif False in (self.option("execution.init_qubits"), execution.get("init_qubits")):
            reason = "execution.init_qubits=False carries state from shot to shot; set it to True"
        elif meas_type != "classified":
            reason = f'execution.meas_type="{meas_type}" gives no bits; set it to "classified"'
        elif self.remote and self.option("environment.private"):
            reason = (
                "environment.private=True lets a result be read only once, so a dropped "
                "connection would lose it; set it to False"
            )
        elif not self.remote and self.option("simulator.angle_decimals") in range(-99, 5):
            reason = "simulator.angle_decimals below 5 rounds the noise away; leave it out"
        else:
            return
        raise ValueError(f"the Runtime sampler cannot be used as it is: {reason}")

    def _notes(self) -> tuple[Note, ...]:
        twirling = Note(
            "twirling",
            "Twirling adds random gates, which the certificate does not cover, and merges them "
            "with the circuit's: the noise sites are certified in their logical angles.",
        )
        decoupling = Note(
            "decoupling", "Dynamical decoupling adds pulses that the certificate does not cover."
        )
        return (twirling,) * self.twirls + (decoupling,) * self._decouples

    def settings(self) -> dict[str, Any]:
        recorded: dict[str, Any] = {
            group: {name: self.option(f"{group}.{name}") for name in names}
            for group, names in _RECORDED.items()
        }
        recorded["experimental"] = digest(sorted((self.option("experimental") or {}).items()))
        if self._simulator is None:
            return {**recorded, "calibration_id": self.backend.calibration_id}
        layers = self.option("simulator.layer_noise_model") or ()
        recorded["layer_noise"] = digest(noise.to_sparse_list() for _, noise in layers)
        return {**recorded, **self._simulator.settings()}

    def check(self, bindable: BindableCircuit, shots: int) -> None:
        if self._decouples and bindable.profile.control_flow:
            raise ValueError(
                "Runtime cannot add dynamical decoupling to a circuit with control flow; set "
                "dynamical_decoupling.enable to False"
            )
        if self.option("twirling.enable_gates") and self.option("twirling.group") != "local_pauli":
            for step, _, _ in walk(bindable.circuit):
                if step.name == "rzz" and not _is_quarter_turn(step.params[0]):
                    raise ValueError(
                        "gate twirling takes rzz only at an angle of pi/2, and the compiled "
                        'circuit has others; set twirling.group to "local_pauli", set '
                        "twirling.enable_gates to False, or use a backend without fractional gates"
                    )
        each = self._shots_per_randomization(shots) if self.twirls else 0
        if self._simulator is not None:
            self._simulator.check(bindable, shots)
            if each > AER_ROW_SEED_STEP:
                raise ValueError(
                    f"in local mode, more than {AER_ROW_SEED_STEP} shots a randomization repeat "
                    f"random numbers, and there are {each}; lower twirling.shots_per_randomization"
                )

    def check_bare(self, model: Model) -> None:
        if self.twirls:
            raise ValueError(
                "the bare bound needs independent shots, but twirling gives groups of them the "
                "same random gates; set twirling.enable_gates and twirling.enable_measure to False"
            )

    def for_pulses(self, circuit: QuantumCircuit, pulse_of: dict[str, str]) -> QuantumCircuit:
        if self.twirls:
            raise ValueError(
                'noise_on="pulses" and "calibration" certify the circuit\'s own pulses, but '
                'twirling replaces them; turn twirling off, or use noise_on="angles"'
            )
        return circuit if self._simulator is None else self._simulator.for_pulses(circuit, pulse_of)

    def _shots_per_randomization(self, shots: int) -> int:
        count, each = "twirling.num_randomizations", "twirling.shots_per_randomization"
        return shots_per_randomization(shots, self.option(count), self.option(each))

    def rows_per_job(self, bindable: BindableCircuit, shots: int) -> int:
        if not self.remote or self.device is None:
            return super().rows_per_job(bindable, shots)
        return self.device.most_rows([bindable], shots)

    def most_shots(self, bindable: BindableCircuit) -> int | None:
        return None if self.twirls or not self._simulator else self._simulator.most_shots(bindable)

    def effort(self, bindable: BindableCircuit, shots: int) -> Effort | None:
        each = self._shots_per_randomization(shots) if self.twirls else shots
        if self._simulator is None or (effort := self._simulator.effort(bindable, each)) is None:
            return None
        return effort._replace(row=effort.row * (shots // each), job=effort.job + _SECONDS_TO_START)

    def check_size(self, bindable: BindableCircuit) -> None:
        if self._simulator is not None:
            self._simulator.check_size(bindable)

    def configured(self, shots: int, tags: tuple[str, ...] = (), mode: Any = None) -> BaseSamplerV2:
        """A copy of the sampler for one job, with more tags, in another mode if one is given."""
        sampler = with_own_options(self._sampler)
        if self.twirls:
            each = self._shots_per_randomization(shots)
            sampler.options.twirling.shots_per_randomization = each
            sampler.options.twirling.num_randomizations = shots // each
        if tags:
            theirs = self.option("environment.job_tags") or ()
            sampler.options.environment.job_tags = [*theirs, *tags]
        return sampler if mode is None else type(sampler)(mode, options=sampler.options)

    def reseeded(self, bindable: BindableCircuit, shots: int, seed: int) -> BaseSamplerV2:
        sampler = self.configured(shots)
        if not self.remote:
            sampler.options.simulator.seed_simulator = seed
            if self.option("simulator.angle_decimals") is not None:
                # Local mode rounds angles, by default to steps of 1.6e-5.
                sampler.options.simulator.angle_decimals = 14
        return sampler

    def result_of(self, job: Any, cancelled: threading.Event | None) -> Any:
        self.refuse_dry_run(job)
        pause = 0.05
        while self.remote and cancelled is not None and not job.in_final_state():
            if cancelled.wait(pause):
                job.cancel()
                raise CancelledError("the job was cancelled")
            pause = min(1.5 * pause, 10)
        return job.result()

    def refuse_dry_run(self, job: Any) -> None:
        if self.remote and (name := job.backend().name) != self.name:
            raise UnusableResult(
                f"the job went to {name} instead of {self.name}, as a dry run does, whose bits "
                "are random; use a sampler that does not pass dry_run=True"
            )


def _is_quarter_turn(angle: Any) -> bool:
    return not parameters_of(angle) and math.isclose(abs(float(angle)), math.pi / 2, rel_tol=1e-5)


def shots_per_randomization(shots: int, count: int | str | None, each: int | str | None) -> int:
    """A divisor of the shots, given the user's options: Runtime would round 1 shot up to 64."""
    if isinstance(each, int):
        size = each
    elif isinstance(count, int):
        size = -(-shots // count)
    else:
        usual = max(64, math.ceil(shots / 32))
        small = [n for n in range(1, math.isqrt(shots) + 1) if shots % n == 0]
        size = min([*small, *(shots // n for n in small)], key=lambda n: abs(math.log(n / usual)))
    times = count if isinstance(count, int) else -(-shots // size)
    if times * size != shots:
        raise ValueError(
            f"twirling would take {times} randomizations of {size} shots where {shots} shots "
            'are asked for; make their product equal to that, or leave both "auto"'
        )
    return size
