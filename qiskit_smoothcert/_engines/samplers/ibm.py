"""The adapter for IBM Runtime's sampler, in local mode or on a service.

It refuses the options under which shots are no independent samples of the circuit, and makes
twirling take exactly the shots that are asked for.
"""

import copy
import math
import threading
from collections.abc import Iterator, Sequence
from concurrent.futures import CancelledError
from operator import attrgetter
from typing import Any

from qiskit import QuantumCircuit
from qiskit.primitives import BaseSamplerV2

from ..._circuits.expressions import parameters_of
from ..._circuits.fingerprint import Detail, digest
from ..._circuits.wires import walk
from ..._internals.aer import backend_snapshot
from ..._internals.qiskit import copy_with
from ..._internals.runtime import with_own_options
from ..._notes import Note, announce
from ..device.adapter import AER_ROW_SEED_STEP, Adapter, Capabilities, JobLimits, UnusableResult
from ..device.binding import BindableCircuit
from ..device.target import Device, device_of
from .aer import BackendAdapter
from .details import describe_layers, describe_options, describe_subclass

_STARTING_LOCAL_MODE = 2**25  # In amplitude updates: the client prepares each job anew.
_ROUNDING = 1e-9  # Delays are floats, which may miss the ends of their range by this share.

# IBM's control instructions: 2 for each pulse, and 1 for each rz and each delay, one of slack too.
_DECOUPLING_INSTRUCTIONS = {"XX": 7, "XpXm": 10, "XY4": 20}
_TWIRLING_INSTRUCTIONS = 7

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
_NO_DETAILS = {
    *(f"{group}.{name}" for group, names in _RECORDED.items() for name in names),
    "experimental",
    "simulator.layer_noise_model",
    # These leave the distribution of the shots alone, or are set anew for every job.
    "default_shots",
    "max_execution_time",
    "environment.job_tags",
    "environment.log_level",
    "environment.max_execution_time",
    "environment.private",
    "execution.scheduler_timing",
    "execution.stretch_values",
    "simulator.angle_decimals",
    "simulator.seed_simulator",
    "simulator.warn_absent",
}


class RuntimeAdapter(Adapter):
    """Holds a copy of the options as they were, and gives each job a sampler of its own."""

    def __init__(self, sampler: BaseSamplerV2, *, owned: bool = False) -> None:
        from qiskit_ibm_runtime import IBMBackend

        self._sampler = with_own_options(sampler)
        self.owned = owned
        """Whether the user gave only a backend, which leaves the execution mode to us."""
        self.backend = sampler.backend()
        self.mode = None if owned else sampler.mode
        self._decouples = bool(self.option("dynamical_decoupling.enable"))
        if isinstance(self.backend, IBMBackend):
            super().__init__(Capabilities(self.backend.name, remote=True))
        else:
            simulator = BackendAdapter(self.backend)
            local = simulator.capabilities._replace(seeded=True, controlled_rotations="plain")
            super().__init__(local, simulator)
            self._sampler = copy_with(self._sampler, backend=backend_snapshot(self.backend))
        self._check_options()
        twirls = bool(
            self.option("twirling.enable_gates") or self.option("twirling.enable_measure")
        )
        device = device_of(self.backend, self.option("execution.rep_delay"))
        if device is not None:
            self._declare_added_gates(device, twirls)
        notes = (*self._list_notes(twirls), *self._check_rep_delay(device))
        self.capabilities = self.capabilities._replace(
            device=device, notes=notes, twirls=twirls, angles="tabulate"
        )

    def option(self, path: str) -> Any:
        """The value of an option such as ``"twirling.group"``."""
        return attrgetter(path)(self._sampler.options)

    def current_device(self) -> Device:
        """The backend as it is now, which differs if the user has refreshed it."""
        return Device(self.backend)

    def todays_device(self) -> Device | None:
        if not self.remote:
            return self.device
        backend = copy.copy(self.backend)  # The client keeps a calibration until it is refreshed.
        backend.refresh()
        return Device(backend)

    def beyond_its_calibration(self, circuits: Sequence[QuantumCircuit]) -> str | None:
        if self.notes:
            return self.notes[0].code.replace("-", " ")
        if self.option("experimental") or self.option("simulator.layer_noise_model"):
            return "experimental options or a noise model of its own"
        local = None if self.inner is None else self.inner.beyond_its_calibration(circuits)
        return self.first_detail(circuits) or local

    @property
    def max_execution_time(self) -> float:
        """The QPU seconds at which a job is cut off. The client still sends the deprecated one."""
        given = self.option("max_execution_time") or self.option("environment.max_execution_time")
        return given or math.inf

    def _declare_added_gates(self, device: Device, twirls: bool) -> None:
        """IBM checks its limits on a job after decoupling and twirling."""
        if self._decouples:
            sequence = self.option("dynamical_decoupling.sequence_type")
            device.added_instructions += _DECOUPLING_INSTRUCTIONS[sequence]
        if twirls:
            device.added_instructions += _TWIRLING_INSTRUCTIONS
            device.randomizations = self._count_randomizations

    def _count_randomizations(self, shots: int) -> int:
        return shots // self._shots_per_randomization(shots)

    def _check_rep_delay(self, device: Device | None) -> tuple[Note, ...]:
        """Shots of different draws follow each other, so a poor reset would couple their votes."""
        if device is None or self.option("execution.rep_delay") is None:
            return ()
        delay = device.rep_delay
        default = device.default_rep_delay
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

    def _check_options(self) -> None:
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

    def _list_notes(self, twirls: bool) -> Iterator[Note]:
        if twirls:
            yield Note(
                "twirling",
                "Twirling adds random gates, which the certificate does not cover, and merges them "
                "with the circuit's: the noise sites are certified in their logical angles.",
            )
        if self._decouples:
            yield Note(
                "decoupling",
                "Dynamical decoupling adds pulses that the certificate does not cover.",
            )

    def settings(self) -> dict[str, Any]:
        recorded: dict[str, Any] = {
            group: {name: self.option(f"{group}.{name}") for name in names}
            for group, names in _RECORDED.items()
        }
        recorded["experimental"] = digest(sorted((self.option("experimental") or {}).items()))
        if self.remote:
            return {**recorded, "calibration_id": self.backend.calibration_id}
        layers = self.option("simulator.layer_noise_model") or ()
        recorded["layer_noise"] = digest(noise.to_sparse_list() for _, noise in layers)
        return {**recorded, **super().settings()}

    def details(self, circuits: Sequence[QuantumCircuit]) -> Iterator[Detail]:
        yield from describe_subclass(self._sampler, circuits)
        options = _list_options(self._sampler.options)
        defaults = _list_options(type(self._sampler.options)())
        yield from describe_options(options, defaults, _NO_DETAILS, circuits)
        if self.remote:
            return
        yield from describe_layers(self.option("simulator.layer_noise_model") or ())
        if self._decouples:
            circuits = [*circuits, _build_decoupling_sample(circuits)]
        yield from super().details(circuits)

    def check(self, bindable: BindableCircuit, shots: int) -> None:
        if self._decouples and bindable.profile.control_flow:
            raise ValueError(
                "Runtime cannot add dynamical decoupling to a circuit with control flow; set "
                "dynamical_decoupling.enable to False"
            )
        if self.option("twirling.enable_gates") and self.option("twirling.group") != "local_pauli":
            for instruction, _, _ in walk(bindable.circuit):
                if instruction.name == "rzz" and not _is_quarter_turn(instruction.params[0]):
                    raise ValueError(
                        "gate twirling takes rzz only at an angle of pi/2, and the compiled "
                        'circuit has others; set twirling.group to "local_pauli", set '
                        "twirling.enable_gates to False, or use a backend without fractional gates"
                    )
        each = self._shots_per_randomization(shots) if self.capabilities.twirls else 0
        super().check(bindable, shots)
        if not self.remote and each > AER_ROW_SEED_STEP:
            raise ValueError(
                f"in local mode, more than {AER_ROW_SEED_STEP} shots a randomization repeat "
                f"random numbers, and there are {each}; lower twirling.shots_per_randomization"
            )

    def _shots_per_randomization(self, shots: int) -> int:
        count = self.option("twirling.num_randomizations")
        each = self.option("twirling.shots_per_randomization")
        return shots_per_randomization(shots, count, each)

    def limits(self, bindable: BindableCircuit, shots: int) -> JobLimits:
        if self.remote:
            rows = None if self.device is None else self.device.most_rows([bindable], shots)
            return JobLimits(max_rows=rows)
        twirls = self.capabilities.twirls
        each = self._shots_per_randomization(shots) if twirls else shots
        limits = super().limits(bindable, each)
        if twirls:
            limits = limits._replace(max_shots=None)  # `check` has limited each randomization's.
        if (work := limits.work) is None:
            return limits
        work = work._replace(
            row=work.row * (shots // each), setup=work.setup + _STARTING_LOCAL_MODE
        )
        return limits._replace(work=work)

    def configured(self, shots: int, tags: tuple[str, ...] = (), mode: Any = None) -> BaseSamplerV2:
        """A copy of the sampler for one job, with more tags, in another mode if one is given."""
        sampler = with_own_options(self._sampler)
        if self.capabilities.twirls:
            sampler.options.twirling.shots_per_randomization = self._shots_per_randomization(shots)
            sampler.options.twirling.num_randomizations = self._count_randomizations(shots)
        if tags:
            theirs = self.option("environment.job_tags") or ()
            sampler.options.environment.job_tags = [*theirs, *tags]
        return sampler if mode is None else type(sampler)(mode, options=sampler.options)

    def seed_sampler(self, bindable: BindableCircuit, shots: int, seed: int) -> BaseSamplerV2:
        sampler = self.configured(shots)
        if not self.remote:
            sampler.options.simulator.seed_simulator = seed
            # Local mode rounds angles, by default to multiples of 1.6e-5.
            sampler.options.simulator.angle_decimals = 14
        return sampler

    def wait_for(self, job: Any, cancelled: threading.Event | None) -> Any:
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


def _list_options(options: Any, prefix: str = "") -> dict[str, Any]:
    """The values in a tree of pydantic models, by their paths."""
    values = {}
    for name, value in options:
        if hasattr(value, "model_dump"):
            values.update(_list_options(value, f"{prefix}{name}."))
        else:
            values[prefix + name] = value
    return values


def _build_decoupling_sample(circuits: Sequence[QuantumCircuit]) -> QuantumCircuit:
    """The kinds of instruction that decoupling adds, since a noise pass may act on those alone."""
    sample = QuantumCircuit(max((circuit.num_qubits for circuit in circuits), default=1))
    sample.delay(1, unit="us")
    sample.x(sample.qubits)
    sample.rz(math.pi, sample.qubits)
    return sample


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
