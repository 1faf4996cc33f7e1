"""The interface through which every sampler gives independent shots.

An `Adapter` declares its `Capabilities`, has `check` refuse what its sampler would run wrongly, and
takes the shots in `run`. A result of the wrong shape is refused, and a sampler of unknown make must
first pass some coin tosses. A simulator's job cannot be interrupted, and Aer's holds the
interpreter's lock, so jobs are kept short.
"""

import math
import threading
import time
from collections.abc import Callable, Collection, Iterator, Sequence
from concurrent.futures import CancelledError
from typing import Any, Literal, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray
from qiskit import QuantumCircuit, transpile
from qiskit.circuit import Parameter
from qiskit.primitives import BaseSamplerV2, BitArray

from ..._circuits.fingerprint import Detail
from ..._circuits.rewrite import as_plain_gate, expand_controlled_rotation, rewritten
from ..._model.model import Model
from ..._notes import Note
from ..._numbers import Floats
from ..base import Pace, unwatched
from .binding import BindableCircuit, MergedRotations
from .gate_noise import GateNoise
from .target import Device
from .workload import NOMINAL_SPEED, JobWork

Registers: TypeAlias = dict[str, NDArray[np.uint8]]
"""Each register's bits as a ``BitArray`` packs them, shape (rows, shots, bytes)."""

AER_ROW_SEED_STEP = 2113
"""Aer seeds shot j of row i with seed + 2113 i + j, so further shots repeat the next row's."""

_MAX_EXECUTIONS_PER_JOB = 2**19  # Bounds the memory of a job's result.
_MAX_VALUES_PER_JOB = 2**21  # Bounds that of its parameter values.
_SECONDS_PER_JOB = 0.6  # How long Ctrl-C may have to wait.
_ROWS_TO_SETUP = 3  # A job's rows take at least so many times as long as starting it.
_PARALLEL_WORK = 2**22  # From about this work in a row, Aer spreads it over the cores.

PROBE_NAME = "replay_probe"
_PROBE_COINS = 8  # With fewer, an honest sampler's rows could be equal by chance.
_PROBE_SHOTS = 256


class Capabilities(NamedTuple):
    """All that a sampler is and takes, whatever the circuit. A wrapper starts from a copy."""

    name: str
    device: Device | None = None
    remote: bool = False
    """Whether its jobs go to IBM's service."""
    simulated: bool = False
    """Whether it is known to be a simulator."""
    notes: tuple[Note, ...] = ()

    basis: Collection[str] | None = None
    """The gates of a simulator that is no device, unless it takes them all."""
    noise: GateNoise | None = None
    opaque: bool = False
    """Whether nothing is known of the circuits that it takes."""
    initializes_wide_states: bool = False
    """Whether it takes amplitudes that are too many to synthesize, whatever `basis` says."""
    twirls: bool = False

    needs_a_parameter: bool = True
    angles: Literal["keep", "tabulate", "merge"] = "keep"
    """Whether parameters, or runs of rotations, may be replaced. A subclass may not expect it."""
    controlled_rotations: Literal["keep", "plain", "expand"] = "keep"

    seeded: bool = False
    """Whether the user's sampler has a seed, and so would replay its shots."""
    trusted: bool = True
    """If not, it must pass a probe before its first job."""
    continues_by: Literal["row seed", "generator"] | None = None
    """How short jobs can give the very shots of one long job. Only then may the clock cut them."""


class JobLimits(NamedTuple):
    """What bounds the jobs of one circuit."""

    max_shots: int | None = None
    """How many shots a row may have before they overlap with another row's."""
    max_rows: int | None = None
    work: JobWork | None = None
    """None keeps jobs whole, since they may queue or be paid for."""
    too_wide: str | None = None
    """The refusal of a circuit that can be planned for, but not simulated with noisy angles."""


class Adapter:
    """Runs a sampler without changing it, one PUB a job: some replay their shots in every PUB.

    A subclass writes `seed_sampler`, and whichever of `check`, `limits`, `settings` and `details`
    it has something to add to. By default those are the answers of the `inner` adapter.
    """

    gives_slopes = False
    """Whether its engine can compute exact scores, which a bare bound takes at small errors."""

    def __init__(self, capabilities: Capabilities, inner: "Adapter | None" = None) -> None:
        self.capabilities = capabilities
        self.inner = inner
        self._probed = False
        self._measured_speed = NOMINAL_SPEED / 3  # Cautious, until a job has been timed.

    @property
    def name(self) -> str:
        return self.capabilities.name

    @property
    def device(self) -> Device | None:
        return self.capabilities.device

    @property
    def remote(self) -> bool:
        return self.capabilities.remote

    @property
    def notes(self) -> tuple[Note, ...]:
        return self.capabilities.notes

    def settings(self) -> dict[str, Any]:
        """What shapes the outcomes, as plain JSON. Stored journals are compared on it."""
        return self.inner.settings() if self.inner else {}

    def details(self, circuits: Sequence[QuantumCircuit]) -> Iterator[Detail]:
        """All else that shapes the outcomes of these circuits; a ValueError if it is unknowable."""
        if self.inner:
            yield from self.inner.details(circuits)

    def runnable(self, circuit: QuantumCircuit) -> QuantumCircuit:
        """The circuit with what only a device can run written as a simulator takes it."""
        return self.inner.runnable(circuit) if self.inner else circuit

    def check(self, bindable: BindableCircuit, shots: int) -> None:
        """Refuse what the sampler cannot run, or would run wrongly."""
        if self.inner:
            self.inner.check(bindable, shots)

    def limits(self, bindable: BindableCircuit, shots: int) -> JobLimits:
        return self.inner.limits(bindable, shots) if self.inner else JobLimits()

    def todays_device(self) -> Device | None:
        """The device, with a service's calibration fetched again."""
        return self.device

    def beyond_its_calibration(self, circuits: Sequence[QuantumCircuit]) -> str | None:
        """What shapes the outcomes besides the device's own errors, if anything does."""
        return "code of its own around the backend"

    def first_detail(self, circuits: Sequence[QuantumCircuit]) -> str | None:
        """Names something that shapes the outcomes and is not in the `settings`."""
        try:
            return next((f"its own {detail.kind}" for detail in self.details(circuits)), None)
        except ValueError:
            return "parts that cannot be described"

    def is_outdated(self) -> bool:
        """Whether the user has changed the sampler's options since they were copied."""
        return self.inner is not None and self.inner.is_outdated()

    def seed_sampler(self, bindable: BindableCircuit, shots: int, seed: int) -> BaseSamplerV2:
        """The sampler for one job: where it takes a seed, a copy that has this one."""
        raise NotImplementedError

    def wait_for(self, job: Any, cancelled: threading.Event | None) -> Any:
        """Called once a job: a second ``result()`` merges the rows of a twirled local job."""
        return job.result()

    def check_bare(self, model: Model) -> None:
        """Refuse if the shots of one row are not independent samples of one noisy circuit."""
        if self.capabilities.twirls:
            raise ValueError(
                "the bare bound needs independent shots, but twirling gives groups of them the "
                "same random gates; set twirling.enable_gates and twirling.enable_measure to False"
            )
        if self.inner:
            self.inner.check_bare(model)

    def check_pulses(self) -> None:
        """Refuse if a circuit with physical sites would not run as it is."""
        if self.capabilities.twirls:
            raise ValueError(
                'noise_on="pulses" and "calibration" certify the circuit\'s own pulses, but '
                'twirling replaces them; turn twirling off, or use noise_on="angles"'
            )

    def prepare(self, circuit: QuantumCircuit, unfolded: Collection[str] = ()) -> BindableCircuit:
        """The circuit in a form whose angles the sampler binds correctly."""
        capabilities = self.capabilities
        plain = capabilities.controlled_rotations == "plain"
        takes_rz = plain or self.device is None or "rz" in self.device.target
        bindable: BindableCircuit
        if capabilities.angles == "merge":
            bindable = MergedRotations(circuit)
        else:
            bindable = BindableCircuit(
                circuit,
                tabulate=capabilities.angles == "tabulate",
                fold=self.device is not None and self.device.limits_rzz,
                unfolded=unfolded,
                ensure_parameter=capabilities.needs_a_parameter and takes_rz,
            )
        if capabilities.controlled_rotations == "keep":
            return bindable
        replace = as_plain_gate if plain else expand_controlled_rotation
        return bindable.with_circuit(rewritten(bindable.circuit, replace))

    def pace(self, bindable: BindableCircuit, shots: int, cores: int) -> Pace:
        """Roughly the time of a row whose angles have noise. It refuses one that is too wide."""
        shares = _split_shots(shots, self.limits(bindable, shots).max_shots)
        limits = self.limits(bindable, shares[0])
        if limits.too_wide is not None:
            raise ValueError(limits.too_wide)
        if (work := limits.work) is None or not work.reliable:
            return Pace(None, f"on {self.name}")
        setup = work.setup / _rows_in_time(work, NOMINAL_SPEED)
        seconds = len(shares) * (work.row + setup) / NOMINAL_SPEED
        if work.row > _PARALLEL_WORK:
            seconds /= math.sqrt(cores)  # Memory, not arithmetic, limits what more cores give.
        return Pace(seconds, f"on {self.name}, where {work.reason}")

    def max_rows(self, bindable: BindableCircuit, shots: int) -> int:
        """How many rows may share one seed."""
        if (given := self.limits(bindable, shots).max_rows) is not None and self.remote:
            return given
        values = max(1, bindable.circuit.num_parameters)
        rows = max(1, min(_MAX_EXECUTIONS_PER_JOB // shots, _MAX_VALUES_PER_JOB // values))
        return min(rows, given or rows)

    def run(
        self,
        bindable: BindableCircuit,
        table: Floats,
        shots: int,
        rng: np.random.Generator,
        cancelled: threading.Event | None = None,
        advance: Callable[[float], None] = unwatched,
    ) -> Iterator[Registers]:
        """The shots of each row of the table, some rows at a time.

        After each job, `advance` is told how many rows' worth of shots it took.
        """
        if not (self.capabilities.trusted or self._probed):
            self._probe(cancelled)
            self._probed = True
        return self._run_table(bindable, table, shots, rng, cancelled, advance)

    def _run_table(
        self,
        bindable: BindableCircuit,
        table: Floats,
        shots: int,
        rng: np.random.Generator,
        cancelled: threading.Event | None,
        advance: Callable[[float], None] = unwatched,
    ) -> Iterator[Registers]:
        max_rows = self.max_rows(bindable, shots)
        shares = _split_shots(shots, self.limits(bindable, shots).max_shots)
        for start in range(0, len(table), max_rows):
            values = bindable.values(table[start : start + max_rows])
            by_share = []
            for share in shares:
                seed = _draw_seed(rng)
                by_job = []
                for rows, registers in self._run_jobs(bindable, values, share, seed, cancelled):
                    by_job.append(registers)
                    advance(rows * share / shots)
                by_share.append(join_registers(by_job, axis=0))
            yield join_registers(by_share, axis=1)

    def _run_jobs(
        self,
        bindable: BindableCircuit,
        values: Floats,
        shots: int,
        seed: int,
        cancelled: threading.Event | None,
    ) -> Iterator[tuple[int, Registers]]:
        """Run the rows of one seed in short jobs, and give each job's number of rows and bits."""
        work = self.limits(bindable, shots).work
        continues_by = self.capabilities.continues_by
        sampler = self.seed_sampler(bindable, shots, seed)
        start = 0
        while start < len(values):
            if cancelled is not None and cancelled.is_set():
                raise CancelledError("the job was cancelled")
            if start and continues_by == "row seed":
                sampler = self.seed_sampler(bindable, shots, seed + AER_ROW_SEED_STEP * start)
            elif start and continues_by is None:
                own_seed = _draw_seed(np.random.default_rng([seed, start]))
                sampler = self.seed_sampler(bindable, shots, own_seed)
            speed = self._measured_speed if continues_by else NOMINAL_SPEED
            rows = values[start:]
            if work is not None:
                rows = rows[: _rows_in_time(work, speed)]
            began = time.monotonic()
            job = sampler.run([(bindable.circuit, rows, shots)], shots=shots)
            result = self.wait_for(job, cancelled)
            if work is not None:
                seconds = max(time.monotonic() - began, 1e-9)
                measured = (work.setup + len(rows) * work.row) / seconds
                self._measured_speed = min(measured, 2 * speed)  # One quick job may be a fluke.
            yield len(rows), checked_registers(result, [(bindable.circuit, len(rows))], shots)[0]
            start += len(rows)

    def _probe(self, cancelled: threading.Event | None) -> None:
        """Run two small jobs, which an honest sampler fails less than once in 10**9 times.

        That holds even if it sorts its shots, so that rows of equal counts look alike.
        """
        # In gates that a sampler for IBM's devices takes too; angle 0 reads 1, and pi reads 0.
        coin = QuantumCircuit(1, name=PROBE_NAME)
        coin.sx(0)
        coin.rz(Parameter("probe"), 0)
        coin.sx(0)
        coin.measure_all()
        if self.device is not None:
            coin = transpile(coin, target=self.device.target, seed_transpiler=0)
        table = np.array([0, math.pi] + [math.pi / 2] * _PROBE_COINS)[:, None]
        # A stream of its own, so that the results do not depend on who probed.
        rng = np.random.default_rng(0)

        def toss() -> NDArray[np.uint8]:
            parts = self._run_table(BindableCircuit(coin), table, _PROBE_SHOTS, rng, cancelled)
            return join_registers(list(parts), axis=0)["meas"]

        if fault := _find_probe_fault(toss(), toss(), self.capabilities.noise is not None):
            raise ValueError(
                f"shots must be independent samples of the circuit, but {self.name} {fault}"
            )


def _find_probe_fault(
    first: NDArray[np.uint8], second: NDArray[np.uint8], noisy: bool
) -> str | None:
    # A noise model may scramble the bits as much as its author likes.
    if not noisy and first[0].mean() - first[1].mean() < 0.25:
        return (
            "returns bits that do not follow the circuit, as a dry run or a backend without "
            "memory=True does; use one that reports each shot"
        )
    if (first[2:] == first[2]).all():
        return "gives every row of a PUB the same random numbers; remove its seed"
    if (first[2:] == second[2:]).all():
        return "replays the same shots in every job; remove its seed or its cache"
    return None


def _draw_seed(rng: np.random.Generator) -> int:
    return int(rng.integers(1, 2**62))


def _split_shots(shots: int, max_shots: int | None) -> list[int]:
    parts = math.ceil(shots / (max_shots or shots))
    return [(shots + part) // parts for part in range(parts)]


def _rows_in_time(work: JobWork, speed: float) -> int:
    """The rows of a short job, but enough of them that starting jobs is not most of the work."""
    return max(1, int(max(_SECONDS_PER_JOB * speed, _ROWS_TO_SETUP * work.setup) / work.row))


def join_registers(parts: list[Registers], axis: int) -> Registers:
    return {name: np.concatenate([part[name] for part in parts], axis) for name in parts[0]}


class UnusableResult(RuntimeError):
    """A job did not return the rows and shots that were asked for."""


def checked_registers(
    result: Any, asked: list[tuple[QuantumCircuit, int]], shots: int
) -> list[Registers]:
    """The bits of each PUB, given its circuit and rows, if they have the shape asked for."""
    if result is None or len(result) != len(asked):
        found = "nothing" if result is None else f"{len(result)} results"
        raise UnusableResult(f"the sampler returned {found} for {len(asked)} PUBs")
    checked = []
    for pub_result, (circuit, rows) in zip(result, asked, strict=True):
        registers = {}
        for register in circuit.cregs:
            bits = dict(pub_result.data.items()).get(register.name)
            if not isinstance(bits, BitArray) or bits.num_bits != register.size:
                raise UnusableResult(
                    f"the sampler returned {bits!r:.80} for the register {register.name!r} of "
                    f"{register.size} bits; it must return classified bits for every register"
                )
            if (bits.shape, bits.num_shots) != ((rows,), shots):
                raise UnusableResult(
                    f"the sampler returned shape {bits.shape} with {bits.num_shots} shots where "
                    f"shape ({rows},) with {shots} was asked for; turn off the options that "
                    "change the number of rows or shots"
                )
            registers[register.name] = bits.array
        checked.append(registers)
    return checked
