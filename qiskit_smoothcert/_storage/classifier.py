"""The classifier file, which ``SmoothedClassifier.save`` writes and ``load`` reads.

Circuits are stored as QPY, a readout as a table or as Pauli terms, and a head as its values on
probes, so the file holds no pickle.
"""

from dataclasses import replace
from typing import Any, Literal, NamedTuple

import numpy as np
from qiskit.circuit import Parameter

from .._circuits.fingerprint import digest
from .._circuits.flatten import flattened
from .._circuits.wires import written_clbits
from .._model.arguments import per_site, read_theta
from .._model.head import NUM_PROBES, Head, HeadFunction
from .._model.labels import Labels, classes_from_json, classes_to_json, given_classes
from .._model.model import Model
from .._model.projectors import from_terms, of_one_kind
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
from .._numbers import Floats, resolve_seed
from . import migrations
from .files import FilePath, Refusal, read_document, reading, write_document
from .schemas import (
    Blob,
    ClassifierFile,
    StoredCircuit,
    StoredClasses,
    StoredCopies,
    StoredEngine,
    StoredHead,
    StoredReadout,
    parse,
)

REMEDY = "Restore it or save it again"


class SavedClassifier(NamedTuple):
    """What the file holds."""

    model: Model
    theta: Floats | None
    sigma: Floats
    classes: Labels | None
    columns: list[str]
    """The column names of the data frame that it was fitted on, if it was."""
    shots: int | Literal["auto"] | None
    seed: int
    seed_given: bool
    copies: StoredCopies | None
    engine: StoredEngine | None
    history: dict[str, Any] | None


class ReadoutNeeded(Refusal):
    """The `interpret` that the file needs is missing, or is another."""


def write_classifier(path: FilePath, saved: SavedClassifier) -> None:
    """Write the file, having checked that it gives the model back."""
    model, classes = saved.model, None
    if saved.classes is not None:
        classes = StoredClasses(**classes_to_json(saved.classes))
    head = None if model.head is None else _stored_head(model.head)
    interpret = model.readout.interpret if isinstance(model.readout, OutcomeReadout) else None
    try:
        document = ClassifierFile(
            theta=None if saved.theta is None else saved.theta.tolist(),
            sigma=saved.sigma.tolist(),
            classes=classes,
            columns=saved.columns,
            shots=saved.shots,
            seed=saved.seed,
            seed_given=saved.seed_given,
            input_params=[parameter.name for parameter in model.features],
            weights=[parameter.name for parameter in model.weights],
            source=_stored_circuit(model.as_written),
            compiled=None if model.uncompiled is None else _stored_circuit(model),
            noise_on=model.noise_on,
            chosen_sites=None if model.chosen_sites is None else list(model.chosen_sites),
            sites=list(model.site_names),
            encodes_amplitudes=model.encodes_amplitudes,
            sites_in_basis_change=not model.exact_basis_change,
            head=head,
            copies=saved.copies,
            engine=saved.engine,
            history=saved.history,
        )
        if _model_of(document, interpret, path).fingerprint != model.fingerprint:
            raise ValueError("it reads back as another circuit")
    except Exception as error:
        raise ValueError(
            f"QPY cannot hold this circuit ({error}); build it from standard gates, and meanwhile "
            "keep clf.theta and clf.sigma with numpy.savez"
        ) from error
    write_document(path, document)


def read_classifier(path: FilePath, interpret: Interpret | None) -> SavedClassifier:
    """A head comes back without its function; see `with_head`."""
    content, version = read_document(path, ClassifierFile.kind)
    with reading(path, REMEDY):
        document = parse(ClassifierFile, migrations.upgrade_classifier(content, version))
        model = migrations.upgrade_model(_model_of(document, interpret, path), version)
        classes = None
        if document.classes is not None:
            classes = given_classes(classes_from_json(document.classes.model_dump()), model.voter)
        if document.copies is not None:
            _check_copies(document.copies)
        return SavedClassifier(
            model=model,
            theta=None if document.theta is None else read_theta(document.theta, model),
            sigma=per_site("sigma", document.sigma, model.site_table),
            classes=classes,
            columns=document.columns,
            shots=document.shots,
            seed=resolve_seed(document.seed),
            seed_given=document.seed_given,
            copies=document.copies,
            engine=document.engine,
            history=document.history,
        )


def with_head(model: Model, function: HeadFunction | None, path: FilePath) -> Model:
    """Give a model that was read its head's function back. Checking certificates needs none."""
    if model.head is None:
        if function is not None:
            raise ValueError(f"{path} holds a classifier without a head; leave head= out")
        return model
    head = None if function is None else model.head.given(function, model.as_written.readout)
    if head is None:
        raise ValueError(
            f"{path} holds a classifier with a head, which a file cannot keep, and "
            f"{'none was given' if function is None else 'this one gives other values'}; pass "
            "the original function, as in SmoothedClassifier.load(path, head=...)"
        )
    return model.with_head(head)


def _model_of(document: ClassifierFile, interpret: Interpret | None, path: FilePath) -> Model:
    model = _model_without_sites(document, document.source, interpret, path)
    if document.compiled is not None:
        compiled = _model_without_sites(document, document.compiled, interpret, path)
        model = replace(compiled, uncompiled=model)
    model = replace(model, exact_basis_change=not document.sites_in_basis_change)
    if document.head is not None:
        model = model.with_head(_head_of(document.head, model.as_written.readout))
    placed = model.with_sites(document.noise_on, document.chosen_sites)
    if list(placed.site_names) == document.sites:
        return placed
    # A release may place further sites, but sigma was set for these.
    return model.with_sites(document.noise_on, document.sites)


def _stored_circuit(model: Model) -> StoredCircuit:
    return StoredCircuit(
        qpy=Blob.of_circuit(model.circuit),
        readout=_stored_readout(model.readout),
        notes=list(model.notes),
        composites=sorted(model.composites),
    )


def _model_without_sites(
    document: ClassifierFile, stored: StoredCircuit, interpret: Interpret | None, path: FilePath
) -> Model:
    circuit = stored.qpy.circuit()
    present = {parameter.name: parameter for parameter in circuit.parameters}
    if not present.keys() <= {*document.input_params, *document.weights}:
        raise ValueError("its circuit has parameters that are neither inputs nor weights")

    def parameters(names: list[str]) -> tuple[Parameter, ...]:
        # One that compiling dropped still has its place in X or theta.
        return tuple(present[name] if name in present else Parameter(name) for name in names)

    return Model(
        flattened(circuit),  # QPY gives blocks bits of their own.
        parameters(document.input_params),
        parameters(document.weights),
        _readout_of(stored.readout, written_clbits(circuit), interpret, path),
        notes=tuple(stored.notes),
        composites=frozenset(stored.composites),
        encodes_amplitudes=document.encodes_amplitudes,
    )


def _stored_readout(readout: Readout) -> StoredReadout:
    if isinstance(readout, ObservableReadout):
        terms = [
            [(label, coefficient.real) for label, coefficient in operator.to_list()]
            for operator in readout.operators
        ]
        return StoredReadout(observables=terms)
    if readout.table is None:
        probes = digest(describe_readout(readout))
        return StoredReadout(num_classes=readout.num_classes, probes=probes)
    return StoredReadout(num_classes=readout.num_classes, table=Blob.of_array(readout.table, "<i2"))


def _readout_of(
    stored: StoredReadout, clbits: tuple[int, ...], interpret: Interpret | None, path: FilePath
) -> Readout:
    if stored.observables is not None:
        return ObservableReadout(of_one_kind([*map(from_terms, stored.observables)]))
    if (count := stored.num_classes) is None:
        raise ValueError("its readout has neither observables nor num_classes")
    if stored.table is not None:
        table = stored.table.array("<i2").astype(np.int64)
        in_range = NO_CLASS <= table.min() <= table.max() < count <= MAX_CLASSES
        if len(table) != 2 ** len(clbits) or not in_range:
            raise ValueError("its readout table does not fit its circuit")
        return OutcomeReadout(clbits, count, table)
    readout = outcome_readout(clbits, interpret or (lambda b: b if b < count else None), count)
    if digest(describe_readout(readout)) != stored.probes:
        raise ReadoutNeeded(
            f"{path}: a readout of {len(clbits)} bits is too wide to be saved, and "
            f"{'none was given' if interpret is None else 'this one gives other classes'}; pass "
            "the original function, as in SmoothedClassifier.load(path, interpret=...)"
        )
    return readout


def _check_copies(copies: StoredCopies) -> None:
    """Whether the layouts fit is checked when there is a device."""
    if copies.device is None and not copies.layouts:
        return
    if (
        copies.device is None
        or not copies.layouts
        or copies.asked not in ("auto", len(copies.layouts))
    ):
        raise ValueError("it does not have a layout for each of its copies")


def _stored_head(head: Head) -> StoredHead:
    head.check()
    return StoredHead(values=Blob.of_array(head.values, "<f8"), rounding=head.rounding)


def _head_of(stored: StoredHead, readout: Readout) -> Head:
    values = stored.values.array("<f8").reshape(NUM_PROBES, -1)
    if not (2 <= values.shape[1] <= MAX_CLASSES and np.isfinite(values).all()):
        raise ValueError("its head has no class scores")
    return Head.recorded(values, stored.rounding, readout)
