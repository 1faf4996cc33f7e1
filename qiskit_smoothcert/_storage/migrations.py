"""Upgrades files of older versions as they are read. No other module knows that there are any.

An old file left much unsaid, because its release worked it out again on resuming: which draws a
chunk held, where they lay in a job, which coordinates a fit moved. This module keeps frozen copies
of those rules, applies them once, and writes the answers into the upgraded file.

An old file also knows its experiment only by the *outline* of today's identity. Where that cannot
tell the caller's experiment from another, a simulator's run is `Unidentifiable`. Any other may be
paid for, and goes on unless its circuits are in doubt; those that it sent can settle that.
"""

import hashlib
import struct
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cache
from itertools import chain, count, product
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from qiskit import QuantumCircuit
from qiskit.circuit import CircuitInstruction, Parameter, ParameterExpression
from qiskit.quantum_info import Operator, Statevector

from .._circuits.expressions import parameters_of
from .._circuits.fingerprint import describe_circuit, details, digest, outline
from .._circuits.flatten import flattened
from .._circuits.wires import original_qubits, walk
from .._circuits.zero_state import ASSUMES_ZEROS, same_outcomes
from .._model import constant_readout
from .._model.inputs import Inputs, InputState
from .._model.labels import read_labels
from .._model.model import Model
from .._model.pubs import InputTable
from .._model.readout import ObservableReadout
from .._notes import announce
from .._numbers import Floats, Ints
from ..stats._over_rotation import angle_lengths
from ..stats._procedure import Procedure
from .files import Refusal
from .identity import Hashed, Identity, circuit_key, has_user_function, state_key
from .schemas import VERSIONS, Blob, inflate

Json: TypeAlias = dict[str, Any]
Spans: TypeAlias = list[tuple[int, int, int]]

_COMPARISON_TRIALS = 24  # Each has an even chance of showing an angle's other sign.


class FitData(NamedTuple):
    training: tuple[Inputs, Ints]
    validation: tuple[Inputs, Ints] | None
    sigma: Floats
    """That with which the call begins."""


class Caller(NamedTuple):
    """One part of the call that would resume a file."""

    identity: Identity
    data: InputTable | FitData
    simulated: bool


class Unidentifiable(Refusal):
    """The file of a simulator's run may be about this experiment or another."""


def upgrade_classifier(content: Json, version: int) -> Json:
    if version == VERSIONS["classifier"]:
        return content
    for circuit in filter(None, [content["source"], content["compiled"]]):
        circuit["notes"] = _coded_notes(circuit.get("notes", []))
    if device := content.get("copies", {}).get("device"):
        content["engine"] = {"name": device, "device": device}
    return content


def upgrade_model(model: Model, version: int) -> Model:
    """Version 1 has no notes, and may hold a classifier whose answer is fixed."""
    if version > 1 or model.notes:
        return model
    given = model.as_written
    notes = constant_readout.for_any_input(
        given.circuit, given.features, given.weights, given.readout
    )
    return replace(model, notes=announce(notes))


def _coded_notes(texts: Any) -> Any:
    """Only two of the codes steer anything."""
    if not isinstance(texts, list):
        return texts  # The schema refuses it.
    codes = {
        "The circuit was compiled by passes that assume that its qubits start in 0.": (
            ASSUMES_ZEROS.code
        ),
        "No input or weight can affect the readout, so the answer is fixed.": "fixed-answer",
    }
    return [{"code": codes.get(str(text), "uncoded"), "text": text} for text in texts]


def upgrade_certificates(content: Json, version: int) -> Json:
    if version == VERSIONS["certificates"]:
        return content
    metadata, inputs = content["metadata"], content["inputs"]
    metadata["notes"] = _coded_notes(metadata["notes"])
    metadata["fingerprint_is_outline"] = True
    sigma = np.asarray(metadata["sigma"], dtype=float)
    sigma = np.broadcast_to(sigma, (*content["shape"], sigma.shape[-1]))
    sigma = sigma.reshape(-1, sigma.shape[-1])
    angles = np.array([entries.pop("site_angles") for entries in inputs], dtype=float)
    if angles.shape != sigma.shape:
        raise ValueError("its site_angles are not one for each input and site")
    for entries, length in zip(inputs, angle_lengths(angles, sigma).tolist(), strict=True):
        entries["angle_length"] = length if np.isfinite(length) else None
    if version == 1:
        content["metadata"] = _unrecorded_in_version_1(metadata) | metadata
        metadata["notes"].append({"code": "unrecorded", "text": _UNRECORDED})
        for index in np.flatnonzero(~sigma.any(axis=1)):
            inputs[index].update(radius=0.0, abstained=True, status="undecided")
    return content


_UNRECORDED = (
    "These certificates come from a file of format version 1, which does not record gates that "
    "share or scale a weight, the preparation of input states, or the gates that a compiler added. "
    "None of those is covered by itself; verify --model names the first two."
)


def _unrecorded_in_version_1(metadata: Json) -> Json:
    kind = {"parameters": "weight", "angles": "angle", "pulses": "pulse"}.get(metadata["noise_on"])
    unknown = ("qpu_seconds", "reported_qpu_seconds", "started", "finished", "depth")
    return {
        **dict.fromkeys((*unknown, "tolerance", "uncovered_physical_gates")),
        **{name: [] for name in ("shared_gates", "scaled_gates", "calibrations", "layouts")},
        "prepares_states": False,
        "site_kinds": [kind] * len(metadata["sites"]),
        "site_qubits": [[] for _ in metadata["sites"]],
    }


def checkpoint_identity(content: Json, version: int) -> Json:
    """At least the recorded seed, which a call takes over before it is compared."""
    if version == VERSIONS["checkpoint"]:
        return dict(content["identity"])
    return _comparable(content["settings"])


def checkpoint_defaults(content: Json, version: int) -> Json:
    """Old files do not say which options were given, so one at its default counts as left out."""
    if version == VERSIONS["checkpoint"]:
        return dict(content["defaults"])
    settings = content["settings"]
    common = {"mirrored": True, "anneal": True, "max_sigma": 1.0}
    snes = {"name": "SNES", "population": 32, "eta_theta": 2.0, "eta_sigma": 0.04}
    gradient = {"name": "Gradient", "draws": 2, "eta_theta": 0.2, "eta_sigma": 0.03}
    defaults: dict[str, list[Any]] = {
        "optimizer": [snes | common | {"regularizer": "area", "eta_r": None}, gradient | common],
        "iterations": [200, 3000],
        "batch_size": [16],
    }
    if settings["optimizer"]["name"] == "Gradient":
        defaults |= {"iterations": [1500], "batch_size": [32]}
    return {name: settings[name] for name, values in defaults.items() if settings[name] in values}


def upgrade_checkpoint(
    content: Json, version: int, caller: Caller, file: str, *, has_journal: bool
) -> Json:
    """If the fit `has_journal`, its circuits are there, and `upgrade_journal` compares them."""
    if version == VERSIONS["checkpoint"]:
        return content
    assert isinstance(caller.data, FitData)
    _require_same(_outline_of(caller.identity), content["settings"], file)
    if not has_journal:
        _require_unambiguous(caller.identity, file, simulated=caller.simulated)
    upgraded = content | {
        "identity": caller.identity.recorded(),
        "defaults": checkpoint_defaults(content, version),
        "columns": _fit_columns(caller.identity, caller.data).tolist(),
    }
    del upgraded["settings"]
    return upgraded


def sweep_identity(content: Json, version: int) -> Json:
    """At least the recorded seed."""
    return dict(content["identity"] if version == VERSIONS["sweep"] else content)


def upgrade_sweep(
    content: Json,
    version: int,
    identity: Identity,
    given: Sequence[Any],
    study: str,
    simulated: bool,
) -> Json:
    """`given` has the first theta, then the training and the validation inputs and labels."""
    if version == VERSIONS["sweep"]:
        return content
    theta, X, y, validation_X, validation_y = given
    entries = _outline_of(identity).entries
    del entries["training data"], entries["validation data"]
    entries["theta"] = digest(_describe_given(theta))
    entries["inputs"] = digest(_describe_given([X, validation_X]))
    entries["labels"] = digest(read_labels(labels).tolist() for labels in (y, validation_y))
    file = f"the study {study!r}"
    entries["version"] = version
    _require_same(Identity(identity.model, entries), content, file)
    _require_unambiguous(identity, file, simulated=simulated)
    described = {name: value for name, value in content.items() if name not in ("seed", "version")}
    if isinstance(described["frozen"], list):
        described["frozen"] = tuple(described["frozen"])
    folder_key = digest([study, content["seed"], described])[:12]
    return {"identity": identity.recorded(), "folder_key": folder_key}


def _describe_given(given: Any) -> Iterator[object]:
    if isinstance(given, QuantumCircuit):
        yield from outline(describe_circuit(flattened(given), {}))
    elif given is None or np.isscalar(given):
        yield given
    else:
        given = given.data if isinstance(given, Statevector) else given
        given = given.toarray() if hasattr(given, "toarray") else given
        members = list(given.to_numpy() if hasattr(given, "to_numpy") else given)
        if members and np.isscalar(members[0]):
            yield np.round(np.array(members, dtype=complex), 8) + 0j
        else:
            yield from chain.from_iterable(map(_describe_given, members))


def journal_identities(stored: list[Json], version: int) -> list[Json]:
    if not stored:
        return []
    if version == VERSIONS["journal"]:
        return [part["identity"] for part in stored[0]["parts"]]
    return [_comparable(settings) for settings in _parts_of(stored[0])]


def journal_transpilation(stored: list[Json], version: int, model: Model) -> QuantumCircuit | None:
    lines = [line for line in stored[1:] if line["kind"] == "transpiled"]
    if version == VERSIONS["journal"]:
        circuits = {line["name"]: Blob(**line["qpy"]) for line in lines}
        found = circuits.get(circuit_key(model))
    else:
        circuits = {line["chunk"]: _blob(line["qpy"]) for line in lines}
        found = circuits.get(_transpilation_key(model))
    return None if found is None else found.circuit()


def upgrade_journal(
    stored: list[Json], version: int, callers: Sequence[Caller], file: str
) -> list[Json]:
    """The header and the lines in the newest version; `stored` itself if it has that already."""
    if version == VERSIONS["journal"]:
        return stored
    header, *lines = stored
    parts, upgraded = [], list(_account_lines(lines))
    for number, (settings, caller) in enumerate(zip(_parts_of(header), callers, strict=True)):
        _require_same(_outline_of(caller.identity), settings, file)
        prefix = f"{number}:" if "part" in header["settings"] else ""
        old = _OldPart(version, settings, lines, number, prefix, caller)
        upgraded += old.circuit_lines(file)
        part: Json = {"identity": caller.identity.recorded()}
        if isinstance(caller.data, FitData):
            part["columns"] = _fit_columns(caller.identity, caller.data).tolist()
            upgraded += old.fit_lines(caller.data)
        else:
            uniforms = old.uniforms(caller.data)
            part["procedure"] = settings["layout"]["procedure"]
            part["uniforms"] = None if uniforms is None else uniforms.tolist()
            upgraded += old.sampling_lines(caller.data, uniforms)
        parts.append(part)
    return [{"run_id": header["run_id"], "parts": parts}, *upgraded]


def _parts_of(header: Json) -> list[Json]:
    settings = header["settings"]
    return list(settings["part"].values()) if "part" in settings else [settings]


def _require_same(identity: Identity, settings: Json, file: str) -> None:
    """A refusal says how to go on, if these versions meant something else by the same call."""
    if settings.get("engine") == f"{identity.entries.get('engine')}, on Aer":
        # It is the same noise and the same shots, of a circuit that the kernel can now hold.
        settings = settings | {"engine": identity.entries["engine"]}
    try:
        identity.require(_comparable(settings), file)
    except Refusal as refusal:
        readout = identity.model.readout
        if isinstance(readout, ObservableReadout) and readout.has_projectors:
            raise Refusal(
                f"{refusal}. The release that wrote it measured a projector on many qubits as its "
                "Pauli strings; to go on with the same run, pass "
                "SparsePauliOp.from_sparse_observable(observable) in its place"
            ) from None
        if identity.model.turned_qubits or "preparations" in str(refusal):
            refusal.add_note(
                "The release that wrote it had no sites in a change of basis or a preparation, so "
                "its draws are of another classifier; to keep them, finish with that release, or "
                "with a classifier that it saved"
            )
        about_goal = "tolerance" in str(refusal) or "target_radius" in str(refusal)
        if not about_goal or (identity.model.site_gates == 1).all():
            raise
        raise Refusal(
            f"{refusal}. The release that wrote it took a coupling or phase tolerance for both "
            "pulses of a cz together, and it is now for each; to go on with the same run, halve "
            'those, as in tolerance={"amplitude": 0.02, "coupling": 0.01, "phase": 0.01} for 0.02'
        ) from None


def _comparable(settings: Json) -> Json:
    """Old settings in the terms of an identity, without what has no effect on a score."""
    entries = {name: settings[name] for name in settings.keys() - {"layout", "draws_per_job"}}
    entries["engine settings"] = entries["engine settings"] or {}
    if entries["engine"] == "gradient":
        entries["engine"] = "built-in simulator"
    if "population" in entries.get("optimizer", {}):
        entries["optimizer"] = entries["optimizer"] | {"update": "paper"}
    return entries


def _outline_of(identity: Identity) -> Identity:
    entries = {
        name: Hashed(tuple(outline(value.parts))) if isinstance(value, Hashed) else value
        for name, value in identity.entries.items()
        if name != "engine details"
    }
    return Identity(identity.model, entries)


def _require_unambiguous(identity: Identity, file: str, *, simulated: bool) -> None:
    """Starting again is free on a simulator alone, so only there does the engine's doubt count."""
    in_doubt = _has_ambiguous_circuits(identity)
    engine = identity.entries["engine details"]
    # Physical sites bring ordinary expressions into the compiled circuit, which leave no doubt.
    unrecorded = engine and any(detail.kind != "expression" for detail in engine.parts)
    if simulated and (in_doubt or unrecorded):
        raise Unidentifiable(file)
    if in_doubt:
        raise Refusal(
            f"{file} does not record its circuit's matrices or the form of its angles, and so may "
            "be about another one; finish it with the release that began it, or keep this run "
            "elsewhere"
        )


def _has_ambiguous_circuits(identity: Identity) -> bool:
    """Whether other circuits or input states that people really run have the same outline.

    The values of an angle at three points tell ordinary expressions apart, but they show only one
    sign of a product, and neither side of a kink.
    """
    entries = (value for name, value in identity.entries.items() if name != "engine details")
    hashed = (value.parts for value in entries if isinstance(value, Hashed))
    return any(detail.kind != "expression" for detail in details(chain.from_iterable(hashed)))


def _transpilation_key(model: Model) -> str:
    given = model.as_written
    flat, names = given.circuit, [weight.name for weight in given.weights]
    gates = describe_circuit(flat, {weight: i for i, weight in enumerate(given.weights)})
    angles = (angle for instruction, _, _ in walk(flat) for angle in instruction.params)
    texts = [str(angle) for angle in angles if isinstance(angle, ParameterExpression | float)]
    layout = None if flat.layout is None else original_qubits(flat)
    notes = tuple(note.text for note in given.notes)
    return digest(chain([names, texts, notes, layout], outline(gates)))


def _blob(text: str) -> Blob:
    return Blob.of(inflate(text))


def _account_lines(lines: list[Json]) -> Iterator[Json]:
    """The charges and the jobs' fates. A charge of version 1 has neither a number nor a time."""
    charges = Counter[str]()
    for line in lines:
        kind, name = line["kind"], line["chunk"]
        if kind == "charge":
            fields = {"seconds": line["seconds"], "time": line.get("time")}
            fields["attempt"] = line.get("attempt", charges[name])
            charges[name] += 1
        elif kind == "usage":
            fields = {"attempt": line["attempt"], "job": line["job"]}
        elif kind in ("submitted", "missing", "unread", "lost"):
            fields = {"attempt": _attempt_in(line["tag"]), "job_id": line["job_id"], "state": kind}
            kind = "job"
        else:
            continue
        yield {"kind": kind, "name": name, **fields}


def _attempt_in(tag: str) -> int:
    return int(tag.rpartition("-")[2])


class _OldPart:
    """The lines of an old journal that are about one of its models."""

    def __init__(
        self,
        version: int,
        settings: Json,
        lines: list[Json],
        number: int,
        prefix: str,
        caller: Caller,
    ) -> None:
        self._version, self._settings, self._caller = version, settings, caller
        self._number, self._prefix = number, prefix
        self._lines: dict[str, dict[str, Json]] = defaultdict(dict)
        """By kind and chunk, the first such line."""
        self._tags: dict[str, dict[str, None]] = defaultdict(dict)
        for line in lines:
            self._lines[line["kind"]].setdefault(line["chunk"], line)
            if "tag" in line:
                self._tags[line["chunk"]][line["tag"]] = None
        self._compiled = self._lines["compiled"].get(f"{prefix}circuit", {})
        self._copies = len(self._compiled.get("layouts", ())) or 1

    def circuit_lines(self, file: str) -> list[Json]:
        """The circuits that were sent, once they are known to be the caller's."""
        identity, simulated = self._caller.identity, self._caller.simulated
        if simulated and has_user_function(identity.model):
            raise Unidentifiable(file)
        if simulated or (self._lines["done"] and not self._compiled and not self._tags):
            _require_unambiguous(identity, file, simulated=simulated)
        is_ambiguous = _has_ambiguous_circuits(identity)
        lines = []
        if transpiled := self._lines["transpiled"].get(_transpilation_key(identity.model)):
            qpy = _blob(transpiled["qpy"]).model_dump()
            lines.append({"kind": "transpiled", "name": circuit_key(identity.model), "qpy": qpy})
        if not self._compiled:
            return lines
        sent = _blob(self._compiled["qpy"])
        comparisons = [self._is_callers_circuit(sent.circuit())] if is_ambiguous else []
        compilation = {name: self._compiled[name] for name in ("starts", "ends", "columns")}
        compilation |= {"qpy": sent.model_dump(), "bases": None}
        compilation["layouts"] = self._compiled.get("layouts", [])
        lines.append({"kind": "compiled", "name": str(self._number), "compilation": compilation})
        for state in self._states():
            if prepared := self._lines["prepared"].get(digest(outline(state.describe()))):
                gates = _blob(prepared["qpy"])
                if any(details(state.describe())):
                    comparisons.append(self._prepares(gates.circuit(), state))
                qpy = gates.model_dump()
                lines.append({"kind": "prepared", "name": state_key(state), "qpy": qpy})
        if not all(comparisons):
            verdict = "differ from" if False in comparisons else "are too wide to compare with"
            raise Refusal(
                f"{file} belongs to a run whose circuits {verdict} this one's; finish it with the "
                "original call and the release that began it, or keep this one elsewhere"
            )
        return lines

    def _states(self) -> list[InputState]:
        data = self._caller.data
        if isinstance(data, InputTable):
            return list(dict.fromkeys(data.states or ()))
        sets = filter(None, [data.training, data.validation])
        return [state for inputs, _ in sets for state in inputs.states or ()]

    def _is_callers_circuit(self, sent: QuantumCircuit) -> bool | None:
        """Compare with the circuit as the user wrote it, at offsets of 0."""
        model, given = self._caller.identity.model, self._caller.identity.model.as_written
        roles = [*given.features, *given.weights]
        column = {name: index for index, name in enumerate(self._compiled["columns"])}
        sent = sent.assign_parameters(
            {
                parameter: Parameter(f"column{column[parameter.name]}")
                if column[parameter.name] < len(roles)
                else 0.0
                for parameter in sent.parameters
            }
        )
        own = given.circuit.assign_parameters(
            {parameter: Parameter(f"column{i}") for i, parameter in enumerate(roles)}, strict=False
        )
        starts, ends = original_qubits(model.circuit)
        sent_places = (
            [self._compiled["starts"][qubit] for qubit in starts],
            [self._compiled["ends"][qubit] for qubit in ends],
        )
        return same_outcomes(
            own,
            original_qubits(given.circuit),
            sent,
            sent_places,
            measured=not isinstance(model.readout, ObservableReadout),
            from_zeros=not self._states(),
            trials=_COMPARISON_TRIALS,
        )

    def _prepares(self, sent: QuantumCircuit, state: InputState) -> bool | None:
        own = range(state.given.num_qubits)
        qubits = [self._compiled["starts"][q] for q in self._caller.identity.model.input_qubits]
        return same_outcomes(
            state.given,
            (own, own),
            sent,
            (qubits, qubits),
            measured=False,
            from_zeros=True,
            trials=_COMPARISON_TRIALS,
        )

    def uniforms(self, table: InputTable) -> Floats | None:
        if self._settings.get("method") != "randomized-clopper-pearson":
            return None
        streams = (self._stream(_UNIFORMS, *key) for key in self._input_keys(table).tolist())
        return np.array([stream.random(1) for stream in streams])

    def sampling_lines(self, table: InputTable, uniforms: Floats | None) -> Iterator[Json]:
        """Replay the looks, since the inputs of a chunk follow from which had stopped before."""
        saved, purpose = self._settings["layout"]["procedure"], self._settings["purpose"]
        looks, active, tracker = [saved["num_samples"]], np.arange(len(table)), None
        if purpose in ("certification", "prediction"):
            procedure = Procedure.from_dict(saved)
            looks, tracker = list(procedure.looks), procedure.start(len(table), uniforms)
        keys = self._input_keys(table) if self._copies > 1 else None
        for look, (start, stop) in enumerate(zip([0, *looks], looks, strict=False)):
            tallies: dict[int, Any] = defaultdict(int)
            drawn = 0
            for name, spans in self._chunks(look, active, start, stop).items():
                yield from self._chunk_lines(name, look, spans, keys)
                if tracker is not None and (done := self._lines["done"].get(name)):
                    for (index, first, last), tally in zip(spans, done["tallies"], strict=True):
                        tallies[index] += np.array(tally)
                        drawn += last - first
            if tracker is None or not active.size or drawn != active.size * (stop - start):
                return
            tracker.observe(np.array([tallies[index] for index in active.tolist()]))
            active = np.asarray(tracker.active)

    def _chunks(self, look: int, inputs: Ints, start: int, stop: int) -> dict[str, Spans]:
        """Those that the journal names. A name has a hash of its spans, so each cut is tried."""
        layout, is_bare = self._settings["layout"], self._settings["purpose"] == "bare"
        cuts = [
            _cut_by_input(inputs, start, 1 if is_bare else stop, layout["capacity"], full)
            for full in (True, False)
        ]
        if layout.get("copies", 1) > 1 and inputs.size:
            cuts.append(_cut_interleaved(inputs, start, stop, layout["capacity"], layout["copies"]))
        found = {}
        for number, spans in chain.from_iterable(map(enumerate, cuts)):
            named = [(index, 0, stop) for index, _, _ in spans] if is_bare else spans
            name = f"{self._prefix}{look}-{number}-{digest([named])[:12]}"
            if name in self._lines["done"] or name in self._tags:
                found[name] = spans
        return found

    def _chunk_lines(self, name: str, look: int, spans: Spans, keys: Ints | None) -> Iterator[Json]:
        order = {"name": name, "part": self._number, "look": look, "spans": spans}
        if name in self._tags:
            yield {"kind": "order", **order}
            places = None
            if keys is not None:
                inputs = [index for index, _, _ in spans]
                content = keys[inputs].astype("<i8"), [span[1:] for span in spans]
                key = struct.unpack_from("<4I", bytes.fromhex(digest(content)))
                seed = int(self._stream(_SHOTS, *key).integers(2**62))
                repeats = [stop - start for _, start, stop in spans]
                if not self._has_tag(name, seed, repeats):
                    raise ValueError(f"the job of the chunk {name} was sent with other draws")
                is_certificate = self._settings["purpose"] == "certification"
                apart = not (is_certificate and len(keys) < self._copies)
                places = _deal(seed, repeats, self._copies, apart)
            yield from self._submitting_lines(name, places)
        if done := self._lines["done"].get(name):
            summary = done["values" if self._settings["purpose"] == "estimation" else "tallies"]
            yield {"kind": "done", **order, "summary": summary, "job_ids": done["job_ids"]}

    def _submitting_lines(self, name: str, places: Ints | None) -> Iterator[Json]:
        packed = None if places is None else Blob.of_array(places, "<i8").model_dump()
        for tag in self._tags[name]:
            fields = {"attempt": _attempt_in(tag), "tag": tag, "places": packed}
            yield {"kind": "submitting", "name": name, **fields}

    def _has_tag(self, name: str, seed: int, repeats: list[int]) -> bool:
        return all(f"-{digest([name, seed, repeats])[:16]}-" in tag for tag in self._tags[name])

    def fit_lines(self, data: FitData) -> Iterator[Json]:
        rounds: dict[tuple[str, int], list[int]] = defaultdict(list)
        for name in self._tags:
            words = name.split("-")
            rounds[words[0], int(words[1])].append(int(words[2]))
        width = len(_fit_columns(self._caller.identity, data))
        for (purpose, iteration), parts in rounds.items():
            if purpose == "training":
                inputs = self._mini_batch(data.training[1], iteration)
                draws = self._settings["optimizer"]["population"]
                normals = Blob.of_array(self._normals(iteration, width), "<f8").model_dump()
            else:
                assert data.validation is not None
                inputs, draws, normals = np.arange(len(data.validation[1])), 16, None
            name = f"{purpose}-{iteration}"
            seeds = {
                part: int(self._stream(_SHOTS, iteration, part, purpose=purpose).integers(2**62))
                for part in parts
            }
            cut = self._cut_of_round(name, seeds, len(inputs), draws)
            fields = {"inputs": inputs.tolist(), "draws": draws, "normals": normals, "cut": cut}
            yield {"kind": "round", "name": name, **fields}
            for part, seed in seeds.items():
                places = None
                if self._copies > 1:
                    places = _deal(seed, _repeats(cut[part]), self._copies, apart=False)
                yield from self._submitting_lines(f"{name}-{part}", places)

    def _cut_of_round(
        self, name: str, seeds: dict[int, int], inputs: int, draws: int
    ) -> list[list[int]]:
        """The cut followed from that day's calibration, but each job's tag has a hash of it."""

        def piece(part: int, groups: int, slices: int) -> list[int]:
            group, number = divmod(part, slices)
            of_inputs = [inputs * (group + end) // groups for end in (0, 1)]
            return of_inputs + [draws * (number + end) // slices for end in (0, 1)]

        shapes = product(range(1, inputs + 1), range(1, draws + 1))
        for groups, slices in sorted(shapes, key=lambda shape: shape[0] * shape[1]):
            if groups * slices > max(seeds) and all(
                self._has_tag(f"{name}-{part}", seed, _repeats(piece(part, groups, slices)))
                for part, seed in seeds.items()
            ):
                return [piece(part, groups, slices) for part in range(groups * slices)]
        raise ValueError(f"the jobs of the round {name} were sent with other draws")

    def _mini_batch(self, targets: Ints, iteration: int) -> Ints:
        if (size := self._settings["batch_size"]) == len(targets):
            return np.arange(size)
        rng = self._stream(_ORDER, iteration, purpose="training")
        order = np.argsort(targets + rng.random(len(targets)))
        ends = np.cumsum(np.bincount(targets)[targets[order]] ** -0.5)
        marks = (np.arange(size) + rng.random()) / size * ends[-1]
        return np.asarray(order[np.searchsorted(ends, marks)])

    def _normals(self, iteration: int, width: int) -> Floats:
        rng = self._stream(_NOISE, iteration, purpose="training")
        population = self._settings["optimizer"]["population"]
        if not self._settings["optimizer"]["mirrored"]:
            return rng.standard_normal((population, width))
        normals = np.repeat(rng.standard_normal(((population + 1) // 2, width)), 2, axis=0)
        normals[1::2] *= -1
        return normals[:population]

    def _stream(self, *key: int, purpose: str | None = None) -> np.random.Generator:
        purposes = ("certification", "prediction", "training", "validation")
        spawn_key = purposes.index(purpose or self._settings["purpose"]), *key
        sequence = np.random.SeedSequence(self._settings["seed"], spawn_key=spawn_key)
        return np.random.Generator(np.random.SFC64(sequence))

    def _input_keys(self, table: InputTable) -> Ints:
        """Version 1 names an input's streams by its place, and version 2 by what it is."""
        if self._version == 1:
            return table.positions
        given, keys = len(table.model.features) + len(table.model.weights), []
        ranks = Counter[bytes]()
        for index in range(len(table)):
            row = np.append(table.values_of(slice(index, index + 1)), table.sigma[index]) + 0.0
            content = row[:given].tobytes() + row[given:][row[given:] != 0].tobytes()
            if table.states is not None:
                content += _state_hash(table.states[index]).encode()
            hashed = hashlib.blake2b(content, digest_size=16).digest()
            keys.append([*struct.unpack("<4I", hashed), ranks[hashed]])
            ranks[hashed] += 1
        return np.array(keys, dtype=np.int64)


_NOISE, _SHOTS, _UNIFORMS, _ORDER = 0, 2, 3, 3  # The first key of each kind of stream.


def _state_hash(state: InputState) -> str:
    if isinstance(state.given, QuantumCircuit) and state.given.num_qubits > 12:
        return digest(outline(state.describe()))
    sizes = np.abs(state.amplitudes)
    pivot = state.amplitudes[np.argmax(sizes > 0.7 * sizes.max())]
    return digest([np.round(state.amplitudes * abs(pivot) / pivot, 8) + 0j])


def _repeats(piece: list[int]) -> list[int]:
    first_input, last_input, start, stop = piece
    return [stop - start] * (last_input - first_input)


def _cut_by_input(
    inputs: Ints, start: int, stop: int, capacity: list[int], full: bool
) -> Iterator[Spans]:
    max_rows, max_inputs = capacity
    spans: Spans = []
    room = max_rows
    for index in inputs.tolist():
        first = start
        while first < stop:
            taken = min(room if full else max_rows, stop - first)
            if taken > room or room == 0 or len(spans) == max_inputs:
                yield spans
                spans, room = [], max_rows
                continue
            spans.append((index, first, first + taken))
            first, room = first + taken, room - taken
    if spans:
        yield spans


def _cut_interleaved(
    inputs: Ints, start: int, stop: int, capacity: list[int], copies: int
) -> Iterator[Spans]:
    for group in np.array_split(inputs, -(-len(inputs) // min(capacity))):
        step = max(1, capacity[0] // max(len(group), copies))
        for first in range(start, stop, step):
            yield [(index, first, min(first + step, stop)) for index in group.tolist()]


def _deal(seed: int, repeats: list[int], copies: int, apart: bool) -> Ints:
    """Each draw's row, and each draw's copy."""
    raw = np.random.PCG64([seed, 1]).random_raw(sum(repeats))
    copy = (raw % np.uint64(copies)).astype(np.int64)
    if not apart:
        next_row = [count() for _ in range(copies)]
        return np.array([[next(next_row[number]) for number in copy], copy])
    owners = np.repeat(np.arange(len(repeats)), repeats)
    num_rows = max(np.bincount(copy).max(), *repeats)
    grid = [[-1] * copies for _ in range(num_rows)]
    maybe_free = [list(range(num_rows)) for _ in range(copies)]
    for draw, (owner, wanted) in enumerate(zip(owners.tolist(), copy.tolist(), strict=True)):
        row = grid[draw % num_rows]
        if row[wanted] >= 0:
            while grid[spare := maybe_free[wanted].pop()][wanted] >= 0:
                continue
            other, column = grid[spare], wanted
            while column >= 0:
                if (occupant := row[column]) < 0:
                    maybe_free[column].append(spare)
                clash = other.index(occupant) if occupant >= 0 and occupant in other else -1
                row[column], other[column], column = other[column], occupant, clash
        row[wanted] = owner
    filled = np.array(grid)
    rows, columns = np.nonzero(filled >= 0)
    row_of = np.empty_like(copy)
    row_of[np.lexsort((copy, owners))] = rows[np.lexsort((columns, filled[rows, columns]))]
    return np.array([row_of, copy])


def _fit_columns(identity: Identity, data: FitData) -> Ints:
    """Those that an old fit moves: the learned and the smoothed, unless it took them for inert."""
    model = identity.model
    searched = np.zeros(len(model.columns), dtype=bool)
    searched[np.delete(model.weight_columns, identity.entries["frozen"])] = True
    searched[model.site_columns[data.sigma > 0]] = True
    effective = _effective_parameters(model, starts_in_zero=data.training[0].states is None)
    return np.flatnonzero(searched & [parameter in effective for parameter in model.columns])


def _effective_parameters(model: Model, *, starts_in_zero: bool) -> set[Parameter]:
    """Every measurement counts as read here, and so does every instruction but a standard gate."""
    if model.template.has_control_flow_op():
        return set(model.template.parameters)
    steps = [(each, qubits) for each, qubits, _ in walk(model.template) if each.name != "barrier"]
    read, coherent = set[int](), set[int]()
    for operator in model.readout.operators if isinstance(model.readout, ObservableReadout) else ():
        coherent.update(np.flatnonzero(operator.paulis.x.any(axis=0)).tolist())
        read.update(coherent, np.flatnonzero(operator.paulis.z.any(axis=0)).tolist())
    idle: set[tuple[int, int | None]] = set()  # A gate's position with one argument, or all.
    for position, (instruction, qubits) in reversed(list(enumerate(steps))):
        flipped = _flipped_qubits(instruction, qubits)
        if instruction.is_standard_gate():
            if read.isdisjoint(flipped) and coherent.isdisjoint(qubits):
                idle.add((position, None))
                continue
            if instruction.name in ("u", "u3", "u2") and qubits[0] not in coherent:
                idle.add((position, len(instruction.params) - 2))
        read.update(qubits)
        coherent.update(flipped)
    moved: set[int] = set()
    for position, (instruction, qubits) in enumerate(steps if starts_in_zero else ()):
        flipped = _flipped_qubits(instruction, qubits)
        if instruction.is_standard_gate() and moved.isdisjoint(qubits):
            if not flipped:
                idle.add((position, None))
            elif instruction.name in ("u", "u3", "u2"):
                idle.add((position, len(instruction.params) - 1))
        moved.update(flipped)
    return {
        parameter
        for position, (instruction, _) in enumerate(steps)
        for argument, angle in enumerate(instruction.params)
        if idle.isdisjoint([(position, argument), (position, None)])
        for parameter in parameters_of(angle)
    }


def _flipped_qubits(instruction: CircuitInstruction, qubits: list[int]) -> list[int]:
    if not instruction.is_standard_gate():
        return [] if instruction.name in ("measure", "delay") else qubits
    mask = _flip_mask(instruction.operation.base_class, len(instruction.params))
    return [qubit for bit, qubit in enumerate(qubits) if mask >> bit & 1]


@cache
def _flip_mask(gate_class: type, num_angles: int) -> int:
    gate = gate_class(*[0.7, 1.1, 1.9, 2.3][:num_angles])
    rows, columns = np.nonzero(np.abs(Operator(gate).data) > 1e-12)
    return int(np.bitwise_or.reduce(rows ^ columns))
