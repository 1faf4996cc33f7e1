"""The newest version of each file format; docs/formats.md describes the entries.

A format can grow without a new version, by an entry whose default means what its absence meant.
Unknown entries are refused, so a release never misreads a file that it only half understands.
"""

import base64
import copy
import hashlib
import io
import re
import zlib
from collections.abc import Collection
from datetime import datetime
from typing import Annotated, Any, ClassVar, Literal, Self, TypeAlias, TypeVar

import numpy as np
from pydantic import (
    AfterValidator,
    BaseModel,
    ConfigDict,
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PlainSerializer,
    PlainValidator,
    PositiveInt,
    Strict,
    ValidationError,
)
from qiskit import QuantumCircuit, qpy

from .._circuits.rewrite import with_labels_as_saved
from .._model.sites import shown_kinds
from .._notes import Note
from .._numbers import Floats, real_array

VERSIONS = {"classifier": 3, "certificates": 3, "journal": 3, "checkpoint": 3, "sweep": 2}

MAX_FILE_BYTES = 4 << 30  # For a file, and for each compressed part of it once it is inflated.
QPY_VERSION = 17  # Fixed, so that every supported Qiskit reads what any other wrote.


def _checked_time(time: str) -> str:
    datetime.fromisoformat(time)
    return time


def _array(given: Any) -> Floats:
    return given if isinstance(given, np.ndarray) else real_array("it", given)


def _note(given: Any) -> Note:
    match given:
        case Note():
            return given
        case {"code": str(code), "text": str(text)}:
            return Note(code, text)
    raise ValueError("a note has a code and a text")


Array: TypeAlias = Annotated[Floats, PlainValidator(_array), PlainSerializer(np.ndarray.tolist)]
Time: TypeAlias = Annotated[str, AfterValidator(_checked_time)]
Layouts: TypeAlias = list[list[NonNegativeInt]]
Span: TypeAlias = Annotated[tuple[NonNegativeInt, NonNegativeInt, PositiveInt], Strict(False)]
"""An input, and the start and stop of some of its draws."""
StoredNote: TypeAlias = Annotated[
    Note, PlainValidator(_note), PlainSerializer(lambda n: {"code": n.code, "text": n.text})
]


class Schema(BaseModel):
    model_config = ConfigDict(strict=True, extra="forbid", frozen=True, defer_build=True)

    def replace(self, **changes: Any) -> Self:
        return self.model_copy(update=changes)


AnySchema = TypeVar("AnySchema", bound=Schema)


def parse(schema: type[AnySchema], content: Any) -> AnySchema:
    """Check plain JSON against a schema. The ValueError names the first entry that is wrong."""
    try:
        return schema.model_validate(content)
    except ValidationError as error:
        fault = error.errors()[0]
    # The last parts of a place may name the member of a union that was tried.
    entry = ".".join(part for part in map(str, fault["loc"]) if not re.search(r"[-\[]", part))
    if fault["type"] == "missing":
        raise ValueError(f"it lacks the entry {entry!r}")
    if fault["type"] == "extra_forbidden":
        raise ValueError(f"it has the unknown entry {entry!r}, which may need a newer release")
    raise ValueError(f"its entry {entry!r} is {fault['input']!r:.60} ({fault['msg']})")


class Blob(Schema):
    """Bytes as text."""

    sha256: str
    zlib_base64: str

    @classmethod
    def of(cls, data: bytes) -> Self:
        text = base64.b64encode(zlib.compress(data)).decode()
        return cls(sha256=hashlib.sha256(data).hexdigest(), zlib_base64=text)

    @classmethod
    def of_array(cls, array: Any, dtype: str) -> Self:
        return cls.of(np.asarray(array, dtype).tobytes())

    @classmethod
    def of_circuit(cls, circuit: QuantumCircuit) -> Self:
        stream = io.BytesIO()
        qpy.dump(circuit, stream, version=QPY_VERSION)
        return cls.of(stream.getvalue())

    def data(self) -> bytes:
        data = inflate(self.zlib_base64)
        if hashlib.sha256(data).hexdigest() != self.sha256:
            raise ValueError("a checksum does not match")
        return data

    def array(self, dtype: str) -> Any:
        return np.frombuffer(self.data(), dtype)

    def circuit(self) -> QuantumCircuit:
        (circuit,) = qpy.load(io.BytesIO(self.data()))
        return with_labels_as_saved(circuit)


def inflate(text: str) -> bytes:
    inflater = zlib.decompressobj()
    data = inflater.decompress(base64.b64decode(text), MAX_FILE_BYTES)
    if inflater.unconsumed_tail:
        raise ValueError(f"a compressed part inflates past the limit of {MAX_FILE_BYTES:,} bytes")
    return data


class Document(Schema):
    """A file that is one JSON object."""

    kind: ClassVar[str]


class StoredClasses(Schema):
    dtype: str
    labels: list[Any]
    columns: list[Any] = []


class StoredCompilation(Schema):
    """The circuit that a sampler receives, without a preparation or a change of basis."""

    qpy: Blob
    starts: list[NonNegativeInt]
    ends: list[NonNegativeInt]
    columns: list[str]
    """What the model's columns are called in it."""
    layouts: Layouts
    bases: list[list[str]] | None
    """The Pauli terms that each measurement reads; None leaves the grouping to Qiskit."""
    assumes_zeros: bool = False


class Witness(Schema):
    """What a user's function was given in some draws, and what it answered."""

    outcomes: Blob | None = None
    classes: Blob | None = None
    scores: Blob | None = None
    class_scores: Blob | None = None


# The classifier.


class StoredReadout(Schema):
    """It has observables, a table of classes, or a hash of the classes of fixed probes."""

    observables: list[list[Annotated[tuple[str, float], Strict(False)]]] | None = None
    num_classes: PositiveInt | None = None
    table: Blob | None = None
    probes: str | None = None


class StoredCircuit(Schema):
    qpy: Blob
    readout: StoredReadout
    notes: list[StoredNote]
    composites: list[str] = []


class StoredHead(Schema):
    values: Blob
    rounding: Annotated[float, Field(gt=0, lt=1e-4)]


class StoredCopies(Schema):
    asked: PositiveInt | Literal["auto"]
    device: str | None
    layouts: Layouts
    stays: bool = True
    """Whether a single copy lies where it was compiled on every device that it fits."""


class StoredEngine(Schema):
    """Where a classifier ran, if that is part of what it computes."""

    name: str
    device: str | None
    compilation: StoredCompilation | None = None
    """What the user's pass manager made of the circuit."""
    lost_pass_manager: bool = False
    """Whether it needs a pass manager whose work could not be kept."""


class ClassifierFile(Document):
    kind = "classifier"

    theta: list[float] | None
    sigma: list[NonNegativeFloat]
    classes: StoredClasses | None
    columns: list[str]
    shots: PositiveInt | Literal["auto"] | None
    seed: NonNegativeInt
    seed_given: bool
    input_params: list[str]
    weights: list[str]
    source: StoredCircuit
    compiled: StoredCircuit | None
    noise_on: str
    chosen_sites: list[str] | None
    sites: list[str]
    encodes_amplitudes: bool = False
    sites_in_basis_change: bool = False
    head: StoredHead | None = None
    copies: StoredCopies | None = None
    engine: StoredEngine | None = None
    history: dict[str, Any] | None


# The certificates. Results keep their metadata in these same types.


class Subject(Schema):
    """What a result is about. All of it is known before any draw."""

    shots: PositiveInt | None
    theta: Array
    sigma: Array | None
    """None in a statement about the bare circuit."""
    noise_on: str
    weights: list[str]
    sites: list[str]
    site_kinds: list[str]
    site_qubits: Layouts
    site_gates: list[PositiveInt] | None = None
    """For each site, how many gates may each err by a tolerance; None if it is their total."""
    inert_sites: list[str]
    uncovered_gates: list[str]
    uncovered_physical_gates: list[str] | None
    shared_gates: list[str]
    scaled_gates: list[str]
    prepares_states: bool
    preparations_have_sites: bool = False
    disproportionate_angle: str | None
    input_shape: list[NonNegativeInt]
    input_fingerprint: str
    fingerprint: str
    engine: str
    engine_settings: dict[str, Any]
    notes: list[StoredNote]
    versions: dict[str, str]

    @property
    def shown_kinds(self) -> list[str]:
        return shown_kinds(self.site_kinds, self.scaled_gates)


class Receipt(Schema):
    """What a call cost on a device, and when and where it ran.

    A figure is None unless it is known for every job, since a part would be taken for the whole.
    """

    seed: NonNegativeInt
    job_ids: list[str]
    complete: bool
    qpu_seconds: NonNegativeFloat | None
    reported_qpu_seconds: NonNegativeFloat | None
    started: Time | None
    finished: Time | None
    calibrations: list[Time]
    layouts: Layouts
    depth: NonNegativeInt | None


class Metadata(Subject, Receipt):
    """The typed record behind a result's ``metadata``."""

    alpha: NonNegativeFloat

    def view(self, names: Collection[str] | None = None) -> dict[str, Any]:
        """A dictionary that the user may edit without changing a verdict or a saved file."""
        entries = {name: value for name, value in self if names is None or name in names}
        for name in ("sigma", "counts", "rule"):  # These do not apply to every result.
            if entries.get(name) is None:
                entries.pop(name, None)
        entries["notes"] = [note.text for note in self.notes]
        entries |= {name: e.model_dump() for name, e in entries.items() if isinstance(e, Schema)}
        return copy.deepcopy(entries)


class StoredDevice(Schema):
    """What a certificate has taken from a device's published rates."""

    name: str
    calibration: Time | None
    rates: str
    """A hash of all that it published."""
    circuit: str
    """A hash of the gates that the first copy runs."""
    ceilings: list[list[NonNegativeFloat]] | None
    """For each copy and site, in the units of a tolerance; None if the sites have none."""
    published_fault_rate: NonNegativeFloat | None
    """The rate without room for drift, if the faults stand for all of the device's noise."""


class CircuitSummary(Schema):
    """The circuit as the user gave it, for a reader."""

    qubits: NonNegativeInt
    gates: dict[str, PositiveInt]
    features: list[str]
    reads_observables: bool


class CertificateMetadata(Metadata):
    sigma: Array
    simultaneous_inputs: PositiveInt | None
    tolerance: list[NonNegativeFloat] | Literal["device"] | None
    fault_rate: Annotated[float, Field(ge=0, lt=0.5)] = 0.0
    device: StoredDevice | None = None
    circuit: CircuitSummary | None = None
    engine_details: str | None = None
    """A hash of what `engine_settings` leave out: empty if nothing, and None if not known."""
    method: str
    rule: str
    bound: str
    num_samples: PositiveInt
    target_radius: float | None
    precision: float | None
    draws_by_calibration: list[list[NonNegativeInt]] | None = None
    """If there are several `calibrations`, each input's draws under each."""
    idle_sites: list[str] = []
    """The `inert_sites` that cannot affect the outcome on the engine, and are in no norm."""
    fingerprint_is_outline: bool = False
    """Whether the fingerprint leaves out the circuit's details, such as its matrices."""

    @property
    def has_device_faults(self) -> bool:
        return self.device is not None and self.device.published_fault_rate is not None


class StoredCertificate(Schema):
    label: NonNegativeInt
    abstained: bool
    status: str
    counts: list[int]
    num_samples: NonNegativeInt
    radius: float
    p_top_lower: float
    p_rival_upper: float
    semi_axes: list[float]
    tallies: list[Any]
    uniforms: list[float]
    angle_length: NonNegativeFloat | None
    """The length of the sites' values in units of sigma; None if it is not finite."""


class CertificatesFile(Document):
    kind = "certificates"

    shape: list[PositiveInt]
    classes: StoredClasses
    metadata: CertificateMetadata
    procedure: dict[str, Any]
    inputs: list[StoredCertificate]


# The checkpoint.


class StoredState(Schema):
    iteration: NonNegativeInt
    center: Array
    scale: Array
    moments: Array
    spreads: Array = np.zeros(0)
    """Of each training input's recent losses, if the update picks inputs by them."""


class FitDefaults(Schema):
    """The value of each option that was left to the release that began the fit."""

    optimizer: dict[str, Any] | None = None
    iterations: PositiveInt | None = None
    batch_size: PositiveInt | None = None


class CheckpointFile(Document):
    kind = "checkpoint"

    identity: dict[str, Any]
    defaults: FitDefaults
    columns: list[NonNegativeInt]
    """The model's column for each coordinate of a state."""
    units: Array | None = None
    """For each of the model's columns, the change that counts as a radian; without them, 1."""
    starts: list[str]
    random_start: bool
    state: StoredState
    best: StoredState | None
    records: list[dict[str, float]]
    spent: NonNegativeFloat
    witnesses: list[Witness] = []


# The sweep.


class SweepHeader(Schema):
    identity: dict[str, Any]
    folder_key: str
    """Names the folders in which a paid trial keeps its checkpoint and journal."""


class SweepTrial(Schema):
    number: NonNegativeInt
    settings: dict[str, Any]
    seed: NonNegativeInt


class SweepResult(SweepTrial):
    theta: Array
    sigma: Array
    metrics: dict[str, float]


# The journal.


class JournalPart(Schema):
    """One of the models that a call runs in turn. Only an estimator has several."""

    identity: dict[str, Any]
    procedure: dict[str, Any] | None = None
    uniforms: list[list[float]] | None = None
    columns: list[NonNegativeInt] | None = None
    """Those that a fit moves."""
    streams: str = ""
    """A hash of some draws. It changes if a release changes how they are made."""


class JournalHeader(Schema):
    run_id: str
    parts: list[JournalPart]


class Line(Schema):
    """A line of a journal after its header."""

    kind: ClassVar[str]
    name: str
    """That of the chunk, round, circuit or part that it is about."""


class StreamsLine(Line):
    """From here on, the part's draws come from a key that the journal has never used."""

    kind = "streams"
    streams: str
    key: PositiveInt


class OrderLine(Line):
    """Which draws a chunk holds, written before it can become a job."""

    kind = "order"
    part: NonNegativeInt
    look: NonNegativeInt
    spans: list[Span]


class DoneLine(OrderLine):
    kind = "done"
    summary: list[Any]
    job_ids: list[str]
    witness: Witness | None = None


class RoundLine(Line):
    """The inputs, the draws and the cut of one round of a fit, written before its jobs."""

    kind = "round"
    inputs: list[NonNegativeInt]
    draws: PositiveInt
    normals: Blob | None
    """Those that all inputs share, with a row for each draw. A validation needs none."""
    own_normals: Blob | None = None
    """Or those of each input, in half precision."""
    cut: list[list[NonNegativeInt]]
    """For each chunk, the start and stop of its inputs, and those of its draws."""


class CompiledLine(Line):
    kind = "compiled"
    compilation: StoredCompilation


class PreparedLine(Line):
    """The gates that prepare one input state."""

    kind = "prepared"
    qpy: Blob


class TranspiledLine(Line):
    """An estimator's circuit as it was compiled before its sites were placed."""

    kind = "transpiled"
    qpy: Blob


class ChargeLine(Line):
    kind = "charge"
    attempt: NonNegativeInt
    seconds: NonNegativeFloat
    time: Time | None
    limit: NonNegativeInt | None = None
    """The job's share of the budget, in seconds, at which the service cuts it off."""


class JobReport(Schema):
    """What is known of a job that has ended."""

    completed: bool
    ran: bool = True
    """False for a job that ended in the queue, which costs nothing."""
    seconds: NonNegativeFloat | None = None
    """The usage that the service reported, if it has; in a Session, the wall time."""
    inferred_seconds: NonNegativeFloat | None = None
    """Without `seconds`, the usage that follows from how long the circuits ran."""
    units: NonNegativeFloat | None = None
    """The usage in resource units."""
    final: bool = True
    """False while the service is still working out the usage."""
    started: Time | None = None
    finished: Time | None = None
    calibration: Time | None = None
    """When the calibration that the job ran under was last updated."""


class UsageLine(Line):
    kind = "usage"
    attempt: NonNegativeInt
    job: JobReport


class SubmittingLine(Line):
    """An attempt at a chunk is charged and about to be sent."""

    kind = "submitting"
    attempt: NonNegativeInt
    tag: str
    places: Blob | None
    """With copies, each draw's row and then each draw's copy."""


class JobLine(Line):
    """What has become of an attempt's job."""

    kind = "job"
    attempt: NonNegativeInt
    state: Literal["submitted", "missing", "unread", "lost"]
    job_id: str
    reason: str = ""


LINES: dict[str, type[Line]] = {
    line.kind: line
    for line in (
        StreamsLine, OrderLine, DoneLine, RoundLine, CompiledLine, PreparedLine, TranspiledLine,
        ChargeLine, UsageLine, SubmittingLine, JobLine,
    )
}  # fmt: skip
