"""The way to take independent shots from a sampler, which each kind of adapter specializes.

The sampler engine and `SmoothedSampler` call `Adapter.sample`. A result of the wrong shape is
refused, and a sampler of unknown make must first pass the coin tosses of `probe`. A simulator's
job cannot be interrupted, and Aer's holds the interpreter's lock, so jobs are kept short.
"""

import math
import threading
import time
from collections.abc import Callable, Collection, Iterator, Sequence
from concurrent.futures import CancelledError
from typing import Any, Literal, TypeAlias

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
from .binding import BindableCircuit
from .gate_noise import GateNoise
from .target import Device
from .workload import Effort

Registers: TypeAlias = dict[str, NDArray[np.uint8]]
"""Each register's bits as a ``BitArray`` packs them, shape (rows, shots, bytes)."""

AER_ROW_SEED_STEP = 2113
"""Aer seeds shot j of row i with seed + 2113 i + j, so further shots repeat the next row's."""

_EXECUTIONS_PER_JOB = 2**19
_VALUES_PER_JOB = 2**21

_SECONDS_A_JOB = 0.6
_FIRST_SLOWDOWN, _MOST_SLOWDOWN = 3.0, 16.0

_COINS = 8
_SHOTS = 256


class Adapter:
    """Runs a sampler without changing it, one PUB a job: some replay their shots in every PUB."""

    name: str
    device: Device | None = None
    basis: Collection[str] | None = None
    """The gates of a simulator that is no device, unless it takes them all."""
    noise: GateNoise | None = None
    initializes_wide_states = False
    """Whether it takes amplitudes that are too many to synthesize, whatever `basis` says."""
    opaque = False
    """Whether nothing is known of the circuits that it takes."""
    remote = False
    seeded = False
    """Whether the user's sampler has a seed, and so would replay its shots."""
    trusted = True
    """If not, it must pass a probe before its first job."""
    needs_a_parameter = True
    tabulate = False
    """Whether the circuit's parameters may be replaced, which a subclass might not expect."""
    controlled_rotations: Literal["keep", "plain", "expand"] = "keep"
    most_rows: int | None = None
    notes: tuple[Note, ...] = ()
    continues_exactly = False
    """Whether `continued` gives the very shots of one whole job, so that the clock may cut jobs."""
    _slowdown = _FIRST_SLOWDOWN
    """By how much recent jobs have outlasted their estimates."""

    def settings(self) -> dict[str, Any]:
        """What shapes the outcomes, apart from the circuit, as plain JSON."""
        return {}

    def details(self, circuits: Sequence[QuantumCircuit]) -> Iterator[Detail]:
        """All else that shapes the outcomes of these circuits; a ValueError if it is unknowable."""
        return iter(())

    def outdated(self) -> bool:
        """Whether the user has changed the sampler's options since they were copied."""
        return False

    def check(self, bindable: BindableCircuit, shots: int) -> None:
        """Refuse what the sampler cannot run, or would run wrongly."""

    def check_bare(self, model: Model) -> None:
        """Refuse if the shots of one row are not independent samples of one noisy circuit."""

    def for_pulses(self, circuit: QuantumCircuit, pulse_of: dict[str, str]) -> QuantumCircuit:
        """Admit a circuit that must run as it is; `pulse_of` has each site's original gate."""
        return circuit

    def reseeded(self, bindable: BindableCircuit, shots: int, seed: int) -> BaseSamplerV2:
        """The sampler for one job: where it takes a seed, a copy that has this one."""
        raise NotImplementedError

    def continued(
        self, first: BaseSamplerV2, bindable: BindableCircuit, shots: int, seed: int, row: int
    ) -> BaseSamplerV2:
        """The sampler for the rows from `row` on, of a job that `first` began with this seed."""
        return self.reseeded(
            bindable, shots, int(np.random.default_rng([seed, row]).integers(1, 2**62))
        )

    def effort(self, bindable: BindableCircuit, shots: int) -> Effort | None:
        """How long a job takes. None keeps jobs whole, since they may queue or be paid for."""
        return None

    def check_size(self, bindable: BindableCircuit) -> None:
        """Refuse a circuit that can be planned for, but is too wide to simulate with noise."""

    def pace(self, bindable: BindableCircuit, shots: int, cores: int) -> Pace:
        """The time of a row whose angles have noise."""
        self.check_size(bindable)
        shares = self._shares(bindable, shots)
        if (effort := self.effort(bindable, shares[0])) is None or not effort.reliable:
            return Pace(None, f"on {self.name}")
        seconds = len(shares) * (effort.row + effort.job / _rows_in_time(effort, 1))
        # Memory, not arithmetic, limits what more cores give.
        seconds /= math.sqrt(cores) if effort.parallel else 1
        return Pace(seconds, f"on {self.name}, where {effort.reason}")

    def most_shots(self, bindable: BindableCircuit) -> int | None:
        """How many shots a row may have before they overlap with another row's."""
        return None

    def prepare(self, circuit: QuantumCircuit, unfolded: Collection[str] = ()) -> BindableCircuit:
        fold = self.device is not None and self.device.limits_rzz
        takes_rz = self.device is None or "rz" in self.device.target
        needed = self.needs_a_parameter and (takes_rz or self.controlled_rotations == "plain")
        bindable = BindableCircuit(
            circuit, tabulate=self.tabulate, fold=fold, unfolded=unfolded, ensure_parameter=needed
        )
        if self.controlled_rotations == "keep":
            return bindable
        plain = self.controlled_rotations == "plain"
        replace = as_plain_gate if plain else expand_controlled_rotation
        return bindable.with_circuit(rewritten(bindable.circuit, replace))

    def rows_per_job(self, bindable: BindableCircuit, shots: int) -> int:
        values = max(1, bindable.circuit.num_parameters)
        rows = max(1, min(_EXECUTIONS_PER_JOB // shots, _VALUES_PER_JOB // values))
        return min(rows, self.most_rows or rows)

    def sample(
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
        if not self.trusted:
            # A stream of its own, so that the results do not depend on who probed.
            own = np.random.default_rng(0)

            def toss(coin: BindableCircuit, angles: Floats, tosses: int) -> NDArray[np.uint8]:
                parts = self._run(coin, angles, tosses, own, cancelled, unwatched)
                return np.concatenate([part["meas"] for part in parts])

            probe(toss, self.name, self.device)
            self.trusted = True
        return self._run(bindable, table, shots, rng, cancelled, advance)

    def _run(
        self,
        bindable: BindableCircuit,
        table: Floats,
        shots: int,
        rng: np.random.Generator,
        cancelled: threading.Event | None,
        advance: Callable[[float], None],
    ) -> Iterator[Registers]:
        step, shares = self.rows_per_job(bindable, shots), self._shares(bindable, shots)
        for start in range(0, len(table), step):
            values, taken = bindable.values(table[start : start + step]), []
            for share in shares:
                parts, seed = [], int(rng.integers(1, 2**62))
                for rows, registers in self._short_jobs(bindable, values, share, seed, cancelled):
                    parts.append(registers)
                    advance(rows * share / shots)
                taken.append(_joined(parts, axis=0))
            yield _joined(taken, axis=1)

    def _shares(self, bindable: BindableCircuit, shots: int) -> list[int]:
        parts = -(-shots // (self.most_shots(bindable) or shots))
        return [(shots + part) // parts for part in range(parts)]

    def _short_jobs(
        self,
        bindable: BindableCircuit,
        values: Floats,
        shots: int,
        seed: int,
        cancelled: threading.Event | None,
    ) -> Iterator[tuple[int, Registers]]:
        """Run the rows of one seed, and give each job's number of rows and its bits."""
        effort, row = self.effort(bindable, shots), 0
        first = self.reseeded(bindable, shots, seed)
        while row < len(values):
            if cancelled is not None and cancelled.is_set():
                raise CancelledError("the job was cancelled")
            slowdown = self._slowdown if self.continues_exactly else 1
            some = values[row:][: None if effort is None else _rows_in_time(effort, slowdown)]
            sampler = self.continued(first, bindable, shots, seed, row) if row else first
            began = time.monotonic()
            job = sampler.run([(bindable.circuit, some, shots)], shots=shots)
            result = self.result_of(job, cancelled)
            if effort is not None:
                found = (time.monotonic() - began) / (effort.job + len(some) * effort.row)
                self._slowdown = min(max(found, slowdown / 2, 1e-9), _MOST_SLOWDOWN)
            yield len(some), checked_registers(result, [(bindable.circuit, len(some))], shots)[0]
            row += len(some)

    def result_of(self, job: Any, cancelled: threading.Event | None) -> Any:
        """Called once a job: a second ``result()`` merges the rows of a twirled local job."""
        return job.result()


def _joined(parts: list[Registers], axis: int) -> Registers:
    return {name: np.concatenate([part[name] for part in parts], axis) for name in parts[0]}


def _rows_in_time(effort: Effort, slowdown: float) -> int:
    """The rows of a short job, but enough of them that starting jobs is not most of the work."""
    return max(1, int(max(_SECONDS_A_JOB / slowdown, 3 * effort.job) / effort.row))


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


def probe(
    toss: Callable[[BindableCircuit, Floats, int], NDArray[np.uint8]],
    name: str,
    device: Device | None,
) -> None:
    """Run two small jobs, which an honest sampler fails less than once in 10**9 times.

    That holds even if it sorts its shots, so that rows of equal counts look alike.
    """
    # In gates that a sampler for IBM's devices takes too; angle 0 reads 1, and pi reads 0.
    coin = QuantumCircuit(1, name="replay_probe")
    coin.sx(0)
    coin.rz(Parameter("probe"), 0)
    coin.sx(0)
    coin.measure_all()
    if device is not None:
        coin = transpile(coin, target=device.target, seed_transpiler=0)
    table = np.array([0, math.pi] + [math.pi / 2] * _COINS)[:, None]
    first, second = (toss(BindableCircuit(coin), table, _SHOTS) for _ in range(2))
    if first[0].mean() - first[1].mean() < 0.25:
        fault = (
            "returns bits that do not follow the circuit, as a dry run or a backend without "
            "memory=True does; use one that reports each shot"
        )
    elif (first[2:] == first[2]).all():
        fault = "gives every row of a PUB the same random numbers; remove its seed"
    elif (first[2:] == second[2:]).all():
        fault = "replays the same shots in every job; remove its seed or its cache"
    else:
        return
    raise ValueError(f"shots must be independent samples of the circuit, but {name} {fault}")
