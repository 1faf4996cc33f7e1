"""What a device accepts, how long it takes, and IBM's limits on one job.

An adapter has a `Device` if its backend has particular qubits and gates, be it real or fake.
"""

import math
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import cached_property
from typing import Any, NamedTuple

from qiskit import QuantumCircuit
from qiskit.circuit import CircuitInstruction
from qiskit.providers import BackendV2
from qiskit.transpiler import CouplingMap, InstructionProperties, Target

from ..._circuits.delays import SECONDS
from ..._circuits.fingerprint import digest
from ..._circuits.wires import walk
from ..._internals.aer import has_device_target, is_aer
from ..usage import timestamp
from .binding import BindableCircuit

MAX_EXECUTIONS = 10_000_000  # IBM's limit on the shots of all of a job's rows.
MAX_SECONDS = 3 * 3600  # IBM's limit on a job's QPU time.
SECONDS_PER_JOB = 2.0  # What a job is charged besides its shots.
USUAL_SECONDS = 180
"""What a job may take unless one row needs more. A job that fails or is cut off is lost whole."""

# IBM counts these for each row, whatever its shots.
_MAX_TWO_QUBIT_GATES = 5_000_000
_MAX_INSTRUCTIONS_A_QUBIT = 26_800_000
_INSTRUCTIONS = {"barrier": 0, "rz": 1, "delay": 1, "sx": 2, "x": 2, "measure": 10, "reset": 17}
_INSTRUCTIONS_OTHERWISE = 5
_INSTRUCTIONS_TO_START = 50

# A job's 300 MB, shared out.
_BYTES_FOR_VALUES = 220_000_000
_BYTES_FOR_CIRCUITS = 80_000_000
_BYTES_PER_VALUE = 11
_BYTES_PER_GATE = 100
_MAX_INPUTS_PER_JOB = 256  # Each input state is compiled before its job can go.

# For a backend that does not publish them.
_REP_DELAY = 250e-6
_DURATION_IF_UNKNOWN = 100e-6
_TWO_QUBIT_ERROR_IF_UNKNOWN = 0.005

_BROKEN_LINK_ERROR = 0.5  # A link with this error or more is routed around.


class TimedStep(NamedTuple):
    """An instruction on a device."""

    name: str
    qubits: tuple[int, ...]
    clbits: list[int]
    seconds: float
    """0 if it is not known."""
    is_timed: bool


class Device:
    """A backend with particular qubits and gates: hardware, or a model of hardware."""

    def __init__(self, backend: BackendV2, rep_delay: float | None = None) -> None:
        self.name: str = backend.name
        self.target: Target = backend.target
        configuration = backend.configuration() if hasattr(backend, "configuration") else None
        default = getattr(configuration, "default_rep_delay", None) or _REP_DELAY
        self.default_rep_delay = float(default)
        self.rep_delay = float(default if rep_delay is None else rep_delay)
        self.rep_delay_range = getattr(configuration, "rep_delay_range", None) or (0, math.inf)
        pairs = getattr(configuration, "coupling_map", None) or ()
        self.couplers = {*map(tuple, pairs), *filter(None, self.target.qargs or ())}
        """The qubits that meet. IBM leaves a coupler that is out of order out of the target."""
        self.calibration: str | None = None
        self.readout_errors: dict[int, tuple[float, float]] = {}
        """The chances to misread a 0 and a 1. The target has only their mean."""
        self.fractional_gates: dict[str, dict[tuple[int, ...], InstructionProperties]] = {}
        """Those that the calibration has, whether or not the target was asked to have them."""
        with suppress(AttributeError, NotImplementedError, TypeError):  # Not every backend has one.
            self._read_calibration(backend.properties())
        self.limits_rzz = {"rzz", "rx", "rz"} <= set(self.target.operation_names)
        """Whether it has IBM's fractional gates, whose rzz takes angles in [0, pi/2] only."""
        self.added_instructions = 0
        """The most that the sampler adds on a qubit at each layer, to decouple or twirl it."""
        self.randomizations: Callable[[int], int] | None = None
        """If the sampler twirls, how many circuits it makes of a row with so many shots."""
        self.has_rx_alone = {"rx", "cz"} <= set(self.target.operation_names) and not self.limits_rzz
        self.unrated_gates = {
            name
            for name in self.target.operation_names
            if not any(self.error_rate(name, qubits) is not None for qubits in self.target[name])
        }
        """Those without a rate on any qubits."""

    def _read_calibration(self, properties: Any) -> None:
        self.calibration = timestamp(properties.last_update_date)
        for qubit, entries in enumerate(properties.qubits):
            values = {entry.name: entry.value for entry in entries}
            if values.keys() >= {"prob_meas1_prep0", "prob_meas0_prep1"}:
                self.readout_errors[qubit] = values["prob_meas1_prep0"], values["prob_meas0_prep1"]
        for gate in properties.gates:
            if gate.gate in ("rx", "rzz") and properties.is_gate_operational(
                gate.gate, gate.qubits
            ):
                found = properties.gate_property(gate.gate, gate.qubits)
                duration, error = (found.get(n, [None])[0] for n in ("gate_length", "gate_error"))
                own = self.fractional_gates.setdefault(gate.gate, {})
                own[tuple(gate.qubits)] = InstructionProperties(duration, error)

    def properties_of(self, name: str, qubits: tuple[int, ...] | None) -> Any:
        return self.target[name].get(qubits) if name in self.target else None

    def error_rate(self, name: str, qubits: tuple[int, ...] | None) -> float | None:
        """The published rate. IBM gives 1 for a benchmark that is stale, which is none."""
        error = getattr(self.properties_of(name, qubits), "error", None)
        return None if error is None or not error < 1 else float(error)

    def coherence_times(self, qubit: int) -> tuple[float, float] | None:
        """T1 and T2, if both are published."""
        known = self.target.qubit_properties or ()
        own = known[qubit] if qubit < len(known) else None
        return (own.t1, own.t2) if own is not None and own.t1 and own.t2 else None

    def can_rely_on(self, name: str, qubits: tuple[int, ...]) -> bool:
        """Whether the gate runs there, and is not one of those whose benchmark is stale."""
        error = getattr(self.properties_of(name, qubits), "error", None)
        is_stale = error is not None and error >= 1 and name not in self.unrated_gates
        return bool(self.target.instruction_supported(name, qubits)) and not is_stale

    def stale_gate(self, circuit: QuantumCircuit) -> str | None:
        """Names a gate of a circuit that the device can run, but whose benchmark is stale."""
        for name, qubits in dict.fromkeys(step[:2] for step in self.timed(circuit)):
            if self.properties_of(name, qubits) is not None and not self.can_rely_on(name, qubits):
                return f"the benchmark of {name} on the qubits {list(qubits)} is stale"
        return None

    def violation(self, circuit: QuantumCircuit) -> str | None:
        """Why the device cannot run the circuit as it is, if it cannot."""
        if circuit.num_qubits > self.target.num_qubits:
            return (
                f"it has {circuit.num_qubits} qubits but {self.name} has {self.target.num_qubits}"
            )
        for instruction, qubits, _ in walk(circuit):
            if instruction.name in ("barrier", "store"):
                continue
            where = None if instruction.is_control_flow() else tuple(qubits)
            if not self.target.instruction_supported(instruction.name, where):
                return f"{self.name} has no {instruction.name} on the qubits {qubits}"
        return None

    def timed(
        self, circuit: QuantumCircuit, places: Mapping[int, int] | None = None
    ) -> Iterator[TimedStep]:
        """Each instruction, those of every branch once, with some qubits in other `places`."""
        for instruction, own, clbits in walk(circuit):
            qubits = [places.get(qubit, qubit) for qubit in own] if places else own
            seconds = getattr(self.properties_of(instruction.name, tuple(qubits)), "duration", None)
            if instruction.name == "delay":
                length, unit = instruction.params[0], instruction.operation.unit
                scale = self.target.dt if unit == "dt" else SECONDS.get(unit)
                seconds = length * scale if scale and isinstance(length, int | float) else None
            is_timed = seconds is not None
            yield TimedStep(instruction.name, tuple(qubits), clbits, seconds or 0.0, is_timed)

    def duration(self, circuit: QuantumCircuit) -> float | None:
        """The longest path in seconds, every branch taken once; None if no time is known."""
        steps = list(self.timed(circuit))
        if all(getattr(self.properties_of(*step[:2]), "duration", None) is None for step in steps):
            return None
        return longest_path(steps)

    def seconds_per_execution(self, circuit: QuantumCircuit) -> float:
        """The delay between shots, the reset that begins each, and the circuit."""
        if (duration := self.duration(circuit)) is None:
            return self.rep_delay + _DURATION_IF_UNKNOWN
        resets = self.target["reset"].values() if "reset" in self.target else ()
        reset = max((getattr(each, "duration", None) or 0 for each in resets), default=0)
        return self.rep_delay + reset + duration

    def most_rows(self, bindables: Sequence[BindableCircuit], shots: int) -> int:
        """How many rows make a job of the usual length at most, if each runs all these circuits."""
        two_qubit_gates = 0
        counts = Counter[int]()
        for bindable in bindables:
            own = Counter[int]()
            for instruction, qubits, _ in walk(bindable.circuit):
                count = _INSTRUCTIONS.get(instruction.name, _INSTRUCTIONS_OTHERWISE)
                two_qubit_gates += len(qubits) == 2 and instruction.name != "barrier"
                own.update(dict.fromkeys(qubits, count))
            extra = _INSTRUCTIONS_TO_START
            if self.added_instructions:
                extra += self.added_instructions * (1 + bindable.circuit.depth(_ends_a_layer))
            counts.update({qubit: extra + n for qubit, n in own.items()})
        circuits = 1 if self.randomizations is None else self.randomizations(shots)
        limit = min(
            (USUAL_SECONDS - SECONDS_PER_JOB) / self._seconds_per_row(bindables, shots),
            _MAX_TWO_QUBIT_GATES / (circuits * max(1, two_qubit_gates)),
            _MAX_INSTRUCTIONS_A_QUBIT / (circuits * max(counts.values(), default=1)),
        )
        return min(self._max_rows_allowed(bindables, shots), max(1, _round_down(limit)))

    def _max_rows_allowed(self, bindables: Sequence[BindableCircuit], shots: int) -> int:
        """How many rows stay within a job's executions, its bytes and its three hours."""
        seconds = self._seconds_per_row(bindables, shots)
        size = _BYTES_PER_VALUE * max(1, sum(each.circuit.num_parameters for each in bindables))
        rows = MAX_EXECUTIONS // (shots * len(bindables))
        other = min((MAX_SECONDS - SECONDS_PER_JOB) / seconds, _BYTES_FOR_VALUES / size)
        if other < rows:
            rows = _round_down(other)
        if rows < 1:
            raise ValueError(
                f"one draw takes {shots * len(bindables):,} executions and {seconds:.0f} s, but "
                f"a job holds {MAX_EXECUTIONS:,} and {MAX_SECONDS} s; lower shots"
            )
        return rows

    def _seconds_per_row(self, bindables: Sequence[BindableCircuit], shots: int) -> float:
        return shots * sum(self.seconds_per_execution(each.circuit) for each in bindables)

    def fidelity(self, circuit: QuantumCircuit) -> float:
        """The chance that no gate errs, by the calibration."""
        chances = []
        for instruction, qubits, _ in walk(circuit):
            error = getattr(self.properties_of(instruction.name, tuple(qubits)), "error", None)
            if instruction.name in self.unrated_gates:
                error = None
            if error is None and len(qubits) > 1 and instruction.is_standard_gate():
                error = _TWO_QUBIT_ERROR_IF_UNKNOWN
            chances.append(1 - (error or 0))
        return float(math.prod(chances))

    def links(self, qubits: Sequence[int]) -> CouplingMap | None:
        """The coupling map, without broken links if the qubits stay connected; None if all meet."""
        if (full := self.target.build_coupling_map()) is None or not full.size():
            return None
        working = CouplingMap()
        for qubit in range(self.target.num_qubits):
            working.add_physical_qubit(qubit)
        for edge in sorted(full.get_edges()):
            gates = self.target.operation_names_for_qargs(edge)
            errors = [getattr(self.target[name].get(edge), "error", None) for name in gates]
            if max((error or 0 for error in errors), default=0) < _BROKEN_LINK_ERROR:
                working.add_edge(*edge)
        distances = working.distance_matrix[qubits[0], list(qubits)]
        return working if all(map(math.isfinite, distances)) else full

    def part(self, qubits: Collection[int]) -> Target:
        """The calibration of some qubits alone."""
        whole = self.target
        part = Target(
            num_qubits=whole.num_qubits, dt=whole.dt, qubit_properties=whole.qubit_properties
        )
        for name in whole.operation_names:
            properties = {
                where: found
                for where, found in whole[name].items()
                if where is not None and all(qubit in qubits for qubit in where)
            }
            if properties:
                part.add_instruction(whole.operation_from_name(name), properties, name=name)
        return part

    @cached_property
    def rates_hash(self) -> str:
        return digest([*self.describe(), sorted(self.readout_errors.items())])

    def describe(self) -> Iterator[object]:
        """The calibration, from which a simulated device takes its noise."""
        for name in sorted(self.target.operation_names):
            for qubits, properties in sorted(
                self.target[name].items(), key=lambda item: item[0] or ()
            ):
                if properties is not None:
                    yield name, qubits, properties.duration, properties.error
        for qubit in self.target.qubit_properties or ():
            yield getattr(qubit, "t1", None), getattr(qubit, "t2", None)


def waits(steps: Iterable[TimedStep]) -> list[float]:
    """How long each step must wait for those before it."""
    clock: dict[int, float] = {}
    found = []
    for step in steps:
        found.append(max((clock.get(qubit, 0.0) for qubit in step.qubits), default=0.0))
        clock.update(dict.fromkeys(step.qubits, found[-1] + step.seconds))
    return found


def longest_path(steps: Sequence[TimedStep]) -> float:
    return max(wait + step.seconds for wait, step in zip(waits(steps), steps, strict=True))


def device_of(backend: BackendV2, rep_delay: float | None = None) -> Device | None:
    """The backend as a device, or None for a simulator that takes any gate on any qubits."""
    if is_aer(backend):
        particular = has_device_target(backend)
    else:
        particular = backend.target is not None and backend.target.qargs is not None
    return Device(backend, rep_delay) if particular else None


def most_circuits(gates: int) -> int:
    """How many inputs fit one job if each sends circuits with this many gates in all."""
    fitting = _BYTES_FOR_CIRCUITS / (_BYTES_PER_GATE * gates)
    return max(1, _round_down(min(fitting, _MAX_INPUTS_PER_JOB)))


def _ends_a_layer(instruction: CircuitInstruction) -> bool:
    return len(instruction.qubits) > 1 or instruction.name in ("barrier", "delay", "measure")


def _round_down(limit: float) -> int:
    """Down to a power of two, so that a new calibration seldom changes how a run is cut up."""
    return 1 << int(limit).bit_length() >> 1
