"""The classifier file, which ``SmoothedClassifier.save`` writes and ``load`` reads.

Circuits are stored as QPY, and a readout as a table or as Pauli terms, and a head as its values on
probes, so the file holds no pickle. docs/formats.md lists the entries. Every released version of
the format must stay readable.
"""

import hashlib
import zlib
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from qiskit.circuit import Parameter
from qiskit.exceptions import QiskitError
from qiskit.quantum_info import SparsePauliOp

from .._circuits.fingerprint import digest
from .._circuits.flatten import flattened
from .._circuits.wires import written_clbits
from .._circuits.zero_state import ASSUMES_ZEROS
from .._engines.base import Copies
from .._execution.streams import Seed
from .._model import constant_readout
from .._model.arguments import per_site, read_theta
from .._model.head import NUM_PROBES, Head, HeadFunction
from .._model.labels import Labels, classes_from_json, classes_to_json, given_classes
from .._model.model import Model
from .._model.readout import (
    MAX_CLASSES,
    NO_CLASS,
    Interpret,
    ObservableReadout,
    OutcomeReadout,
    Readout,
    describe_readout,
    outcome_readout,
)
from .._notes import Note, announce
from .._numbers import Floats, real_number, resolve_seed, whole_number
from ..training import History
from .files import (
    FilePath,
    circuit_from_qpy,
    circuit_to_qpy,
    compressed_text,
    decompressed,
    read_document,
    write_document,
)

VERSION = 2
"""Only a file that needs it has it, so that a release that knows version 1 refuses just those."""


class SavedClassifier(NamedTuple):
    """What the file holds."""

    spec: Model
    theta: Floats | None
    sigma: Floats
    classes: Labels | None
    shots: int | str | None
    seed: Seed
    history: History | None
    columns: list[str]
    """The column names of the data frame that it was fitted on, if it was."""
    copies: Copies


def write(path: FilePath, saved: SavedClassifier) -> None:
    content: dict[str, Any] = {
        "theta": None if saved.theta is None else saved.theta.tolist(),
        "sigma": saved.sigma.tolist(),
        "classes": None if saved.classes is None else classes_to_json(saved.classes),
        "columns": saved.columns,
        "shots": saved.shots,
        "seed": saved.seed.value,
        "seed_given": saved.seed.given,
        **_spec_to_json(saved.spec),
        "history": None if saved.history is None else saved.history.to_dict(),
    }
    if saved.copies.asked != 1:
        content["copies"] = saved.copies._asdict()
    is_new = {"copies", "head"} & {*content} or saved.spec.error_model.calibrated
    write_document(path, "classifier", VERSION if is_new else 1, content)


def read(path: FilePath, interpret: Interpret | None) -> SavedClassifier:
    document = read_document(path, "classifier", VERSION)
    try:
        spec = _spec_from_json(document, interpret)
        # A file from before notes were saved may hold a classifier that deserves this one.
        found = constant_readout.for_any_input(
            spec.as_written.circuit, spec.features, spec.weights, spec.as_written.readout
        )
        if not spec.notes and found:
            spec = replace(spec, notes=announce(found))
        model, theta, classes = spec, document["theta"], document["classes"]
        return SavedClassifier(
            spec,
            None if theta is None else read_theta(theta, model),
            per_site("sigma", document["sigma"], model.site_names),
            None if classes is None else given_classes(classes_from_json(classes), model.voter),
            document["shots"],
            Seed(resolve_seed(document["seed"]), document["seed_given"]),
            None if document["history"] is None else History.from_dict(document["history"]),
            list(document["columns"]),
            _copies_from_json(**document["copies"]) if "copies" in document else Copies(),
        )
    except ReadoutNeeded as error:
        raise ValueError(f"{path}: {error}") from None
    except (KeyError, TypeError, ValueError, AttributeError, zlib.error, QiskitError) as error:
        cause = f"it lacks the entry {error}" if isinstance(error, KeyError) else error
        raise ValueError(f"{path} is damaged: {cause}. Restore it or save it again") from error


def with_head(spec: Model, function: HeadFunction | None, path: FilePath) -> Model:
    """Give a spec that was read its head's function back. Checking certificates needs none."""
    if spec.head is None:
        if function is not None:
            raise ValueError(f"{path} holds a classifier without a head; leave head= out")
        return spec
    if function is None or (head := spec.head.given(function, spec.as_written.readout)) is None:
        raise ValueError(
            f"{path} holds a classifier with a head, which a file cannot keep, and "
            f"{'none was given' if function is None else 'this one gives other values'}; pass "
            "the original function, as in SmoothedClassifier.load(path, head=...)"
        )
    return spec.with_head(head)


class ReadoutNeeded(ValueError):
    """The file is whole, but the `interpret` that it needs is missing or is another."""


def _spec_to_json(spec: Model) -> dict[str, Any]:
    """Describe a spec, having checked that the description gives it back."""
    head = {} if spec.head is None else {"head": _head_to_json(spec.head)}
    try:
        saved = {
            "input_params": [parameter.name for parameter in spec.features],
            "weights": [parameter.name for parameter in spec.weights],
            "source": _circuit_to_json(spec.as_written),
            "compiled": spec.uncompiled and _circuit_to_json(spec),
            "noise_on": spec.noise_on,
            "chosen_sites": spec.chosen_sites,
            "sites": spec.site_names,
            **({"encodes_amplitudes": True} if spec.encodes_amplitudes else {}),
            **head,
        }
        interpret = spec.readout.interpret if isinstance(spec.readout, OutcomeReadout) else None
        if _spec_from_json(saved, interpret).fingerprint != spec.fingerprint:
            raise ValueError("it reads back as another circuit")
    except Exception as error:
        raise ValueError(
            f"QPY cannot hold this circuit ({error}); build it from standard gates, and meanwhile "
            "keep clf.theta and clf.sigma with numpy.savez"
        ) from error
    return saved


def _spec_from_json(saved: dict[str, Any], interpret: Interpret | None) -> Model:
    spec = _circuit_from_json(saved, "source", interpret)
    if saved["compiled"]:
        spec = replace(_circuit_from_json(saved, "compiled", interpret), uncompiled=spec)
    if "head" in saved:
        spec = spec.with_head(_head_from_json(saved["head"], spec.as_written.readout))
    spec = spec.with_sites(saved["noise_on"], saved["chosen_sites"])
    if list(spec.site_names) != list(saved["sites"]):
        raise ValueError("its circuit does not have the noise sites that it lists")
    return spec


def _circuit_to_json(spec: Model) -> dict[str, Any]:
    saved = {
        "qpy": _packed(circuit_to_qpy(spec.circuit)),
        "readout": _readout_to_json(spec.readout),
    }
    return {**saved, "notes": [n.text for n in spec.notes]} if spec.notes else saved


def _circuit_from_json(saved: dict[str, Any], part: str, interpret: Interpret | None) -> Model:
    circuit = circuit_from_qpy(_unpacked(saved[part]["qpy"]))
    present = {parameter.name: parameter for parameter in circuit.parameters}
    if not set(present) <= {*saved["input_params"], *saved["weights"]}:
        raise ValueError("its circuit has parameters that are neither inputs nor weights")
    # A parameter that compiling dropped still has its place in X or theta.
    features, weights = (
        tuple(present[name] if name in present else Parameter(name) for name in saved[role])
        for role in ("input_params", "weights")
    )
    readout = _readout_from_json(saved[part]["readout"], written_clbits(circuit), interpret)
    notes = saved[part].get("notes", [])
    if not isinstance(notes, list) or not all(isinstance(note, str) for note in notes):
        raise ValueError("its notes are not a list of sentences")
    # QPY gives blocks bits of their own.
    spec = Model(
        flattened(circuit),
        features,
        weights,
        readout,
        notes=tuple(
            ASSUMES_ZEROS
            if n == ASSUMES_ZEROS.text
            else Note("fixed-answer" if n.startswith("No input or") else "", n)
            for n in notes
        ),
    )
    return replace(spec, encodes_amplitudes=saved.get("encodes_amplitudes") is True)


def _readout_to_json(readout: Readout) -> dict[str, Any]:
    if isinstance(readout, ObservableReadout):
        terms = [[(label, c.real) for label, c in o.to_list()] for o in readout.operators]
        return {"observables": terms}
    if readout.table is not None:
        table = _packed(readout.table.astype("<i2").tobytes())
        return {"num_classes": readout.num_classes, "table": table}
    return {"num_classes": readout.num_classes, "probes": digest(describe_readout(readout))}


def _readout_from_json(
    saved: dict[str, Any], clbits: tuple[int, ...], interpret: Interpret | None
) -> Readout:
    if "observables" in saved:
        return ObservableReadout(tuple(map(SparsePauliOp.from_list, saved["observables"])))
    count = saved["num_classes"]
    if "table" in saved:
        table = np.frombuffer(_unpacked(saved["table"]), "<i2").astype(np.int64)
        in_range = NO_CLASS <= table.min() <= table.max() < count <= MAX_CLASSES
        if len(table) != 2 ** len(clbits) or not in_range:
            raise ValueError("its readout table does not fit its circuit")
        return OutcomeReadout(clbits, count, table)
    readout = outcome_readout(clbits, interpret or (lambda b: b if b < count else None), count)
    if digest(describe_readout(readout)) != saved["probes"]:
        raise ReadoutNeeded(
            f"a readout of {len(clbits)} bits is too wide to be saved, and "
            f"{'none was given' if interpret is None else 'this one gives other classes'}; pass "
            "the original function, as in SmoothedClassifier.load(path, interpret=...)"
        )
    return readout


def _copies_from_json(asked: Any, device: Any, layouts: Any) -> Copies:
    """Whether the layouts fit is checked when there is a device."""
    qubits = tuple(tuple(whole_number("a qubit", q, least=0) for q in each) for each in layouts)
    asked = asked if asked == "auto" else whole_number("copies", asked)
    if (device is None) != (not qubits) or (qubits and asked not in ("auto", len(qubits))):
        raise ValueError("it does not have a layout for each of its copies")
    return Copies(asked, device, qubits)


def _head_to_json(head: Head) -> dict[str, Any]:
    head.check()
    return {"values": _packed(head.values.astype("<f8").tobytes()), "rounding": head.rounding}


def _head_from_json(saved: dict[str, Any], readout: Readout) -> Head:
    values = np.frombuffer(_unpacked(saved["values"]), "<f8").reshape(NUM_PROBES, -1)
    rounding = real_number("its head's rounding", saved["rounding"], below=1e-4)
    if not (2 <= values.shape[1] <= MAX_CLASSES and np.isfinite(values).all()):
        raise ValueError("its head has no class scores")
    return Head.recorded(values, rounding, readout)


def _packed(data: bytes) -> dict[str, str]:
    return {
        "sha256": hashlib.sha256(data).hexdigest(),
        "zlib_base64": compressed_text(data),
    }


def _unpacked(packed: dict[str, str]) -> bytes:
    data = decompressed(packed["zlib_base64"])
    if hashlib.sha256(data).hexdigest() != packed["sha256"]:
        raise ValueError("a checksum does not match")
    return data
