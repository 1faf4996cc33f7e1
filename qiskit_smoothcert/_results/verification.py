"""Whether certificates are about a given classifier, and the report of the ``verify`` command.

The command and `plots.certified_slice` both call `differences`. All that a verdict rests on is
either compared here or named in the report as taken on trust.
"""

import unicodedata
from collections.abc import Iterator
from itertools import compress
from typing import Any

import numpy as np

from .._circuits.expressions import parameters_of, value_at
from .._circuits.fingerprint import details, digest, outline
from .._engines.select import DEFAULT_SHOTS
from .._engines.simulator import StatevectorEngine
from .._model.inputs import read_inputs
from .._model.labels import Labels
from .._model.model import Model
from .._model.readout import Interpret
from .._numbers import Floats, Ints
from .._storage.classifier import ReadoutNeeded, read_classifier
from ..stats._over_rotation import angle_lengths
from .record import Record, read_record, same_lengths
from .table import MEAN_RULE

_CIRCUIT = "circuit, readout or noise sites"


def verify(path: str, model_path: str | None, interpret: Interpret | None) -> str:
    """Check a certificate file, and say what was checked and what was not."""
    record = read_record(path)
    status, metadata = record.decision.status, record.metadata
    lines = [
        f"All {len(status)} results follow from their counts: {np.sum(status == 'certified')} "
        f"certified, by {metadata.method} at alpha {metadata.alpha:g}.",
        *([MEAN_RULE] if metadata.rule == "mean" else []),
    ]
    if metadata.fault_rate:
        lines.append(
            f"Spoiled votes count for every rival; the fault rate is {metadata.fault_rate:g}."
        )
    if model_path is None:
        trusted = (
            "the inputs, the engine, the notes, and which classifier this is about: its circuit, "
            "theta, sigma, shots, classes, inert sites and uncovered gates, and so every figure in "
            "radians. To check the classifier, add --model with its saved file."
        )
    else:
        model = _check_against(record, path, model_path, interpret)
        votes = "exact votes" if metadata.shots is None else f"{metadata.shots} shots a vote"
        lines.append(
            f"They have the circuit, readout, sites, theta, sigma and classes of {model_path}, "
            f"with {votes}."
        )
        lines += [
            f"The file's verdicts leave out that this classifier has {name}={own!r:.200}."
            for name, own in _caveats(record, model).items()
            if own and not getattr(metadata, name)
        ]
        trusted = "; ".join(_taken_on_trust(record, model)) + "."
    lines.append("This checks the arithmetic, not that the votes were honestly taken.")
    return "\n".join([*lines, f"Also taken on trust: {trusted}"])


def _taken_on_trust(record: Record, model: Model) -> Iterator[str]:
    varying = len(model.sites) - len(_fixed_sites(model))
    angles = f" and the angles that they give to {varying} of the sites" if varying else ""
    yield f"the inputs{angles}"
    compiled = "" if _is_simulated(record) else ", and what was compiled for it"
    yield f"the engine, {record.metadata.engine}{compiled}"
    if record.metadata.idle_sites and not _is_simulated(record):
        yield "that its noise does not reach the readout from the idle sites"
    if record.metadata.fault_rate:
        yield "the fault rate at which the votes were cast"
    if record.metadata.circuit is not None:
        yield "the report's summary of the circuit"
    if record.metadata.device is not None:
        yield "the device's published rates"
    if record.metadata.fingerprint_is_outline and any(details(model.describe())):
        yield "the circuit's matrices and the form of its angles, which the file does not record"
    yield "the notes"


def differences(
    record: Record,
    model: Model,
    theta: Floats | None,
    sigma: Floats,
    shots: int | str | None,
    classes: Labels,
    rows: Ints | slice = slice(None),
) -> Iterator[tuple[str, str]]:
    """What makes some `rows` of certificates those of another classifier: its name, and how."""
    claim = record.metadata
    fingerprint = model.fingerprint
    if claim.fingerprint_is_outline:
        fingerprint = digest(outline(model.describe()))
    if claim.fingerprint != fingerprint:
        yield _CIRCUIT, in_both(claim.fingerprint[:12], fingerprint[:12])
    if claim.shots != shots:
        yield "shots", in_both(claim.shots, shots)
    if not np.array_equal(record.classes, classes):
        yield "classes", in_both(record.classes.tolist(), classes.tolist())
    weights = [weight.name for weight in model.weights]
    for name, own, names in (("theta", theta, weights), ("sigma", sigma, model.site_names)):
        stated = getattr(claim, name)
        if own is None:
            yield name, "the classifier has none; save it after fitting"
        elif stated.shape[-1:] != own.shape:
            yield name, f"its length is {in_both(stated.shape[-1], len(own))}"
        else:
            flat = np.broadcast_to(stated, (*record.shape, len(own)))
            claimed = flat.reshape(len(record.angle_lengths), len(own))[rows]
            yield from _unequal(name, names, claimed, own, claimed != own)


def _check_against(
    record: Record, path: str, model_path: str, interpret: Interpret | None
) -> Model:
    # Not `SmoothedClassifier.load`, which would choose an engine and compile for it.
    try:
        saved = read_classifier(model_path, interpret)
    except ReadoutNeeded as error:
        raise ValueError(f"{error}, or here with --interpret MODULE:FUNCTION") from None
    model, shots = saved.model, saved.shots
    if shots == "auto":
        shots = None if _is_simulated(record) else DEFAULT_SHOTS
    classes = np.arange(model.voter.num_classes) if saved.classes is None else saved.classes
    found = dict(differences(record, model, saved.theta, saved.sigma, shots, classes))
    ran_on, own = record.metadata.layouts, [] if saved.copies is None else saved.copies.layouts
    # Unless its sites are a device's, a single layout is chosen anew for each calibration.
    if ran_on and ran_on != own and (len(ran_on) > 1 or saved.copies is not None):
        found["layouts"] = in_both(ran_on, own)
    if not found and saved.theta is not None:
        found = dict(_misdescribed(record, model, saved.theta, saved.sigma))
    if found:
        raise ValueError(
            f"{path} and the classifier in {model_path} differ in their\n"
            + "".join(f"  {name}: {how}\n" for name, how in found.items())
            + "Do not rely on it for this classifier. Pass the one that was certified, saved "
            "after any fit or with_options, or certify again."
        )
    return model


def _misdescribed(
    record: Record, model: Model, theta: Floats, sigma: Floats
) -> Iterator[tuple[str, str]]:
    """What certificates of this very classifier say of it, although it is not so."""
    claim, names = record.metadata, model.site_names
    follows: dict[str, Any] = {
        "noise_on": model.noise_on,
        "weights": [weight.name for weight in model.weights],
        "sites": list(names),
        "site_kinds": list(model.site_kinds),
        "uncovered_gates": model.uncovered_gates(sigma > 0),
    }
    # A caveat that the file does not mention passes, and `verify` says that it is left out.
    follows |= {name: own for name, own in _caveats(record, model).items() if getattr(claim, name)}
    if claim.site_gates is not None:
        follows["site_gates"] = model.site_gates.tolist()
    if _is_simulated(record):
        follows["uncovered_physical_gates"] = None
    for name, own in follows.items():
        if getattr(claim, name) != own:
            yield name, in_both(getattr(claim, name), own)
    is_inert = model.inert_columns(starts_in_zero=not _has_states(record, model))
    inert = list(compress(names, is_inert[model.site_columns]))
    # A file that knows only a circuit's outline also rests on a coarser search for inert sites.
    names_fewer = claim.fingerprint_is_outline and set(claim.inert_sites) <= set(inert)
    if claim.inert_sites != inert and not names_fewer:
        yield "inert_sites", in_both(claim.inert_sites, inert)
    # Qiskit may print an angle otherwise once it was saved, and naming one only refuses more.
    if model.disproportionate_angle and not claim.disproportionate_angle:
        yield "disproportionate_angle", in_both(None, model.disproportionate_angle)
    exhaustive = model.voter.exhaustive and not claim.fault_rate
    if record.procedure.exhaustive != exhaustive:
        yield "exhaustive", in_both(record.procedure.exhaustive, exhaustive)
    fixed, point = _fixed_sites(model), dict(zip(model.weights, theta.tolist(), strict=True))
    angles = np.array([value_at(model.sites[site].nominal, point) for site in fixed])
    least, stated = angle_lengths(angles, sigma[fixed], record.idle[fixed]), record.angle_lengths
    wrong = ~same_lengths(stated, least)
    if len(fixed) < len(names):  # The angles that follow from X can only add to it.
        wrong &= stated < least
    if wrong.any():
        yield "angle_length", in_both(float(stated[wrong.argmax()]), float(least))


def _caveats(record: Record, model: Model) -> dict[str, Any]:
    return {
        "shared_gates": model.shared_gates,
        "scaled_gates": model.scaled_gates,
        "prepares_states": _has_states(record, model),
    }


def _has_states(record: Record, model: Model) -> bool:
    stated = record.metadata.input_fingerprint
    return not model.features and stated != read_inputs(None, model).fingerprint


def _is_simulated(record: Record) -> bool:
    return record.metadata.engine == StatevectorEngine.info.name


def _fixed_sites(model: Model) -> list[int]:
    """The sites whose angles do not depend on X."""
    features = set(model.features)
    return [i for i, site in enumerate(model.sites) if not parameters_of(site.nominal) & features]


def _unequal(
    name: str, columns: Any, claimed: Floats, own: Floats, wrong: Any
) -> Iterator[tuple[str, str]]:
    if wrong.any():
        row, column = np.unravel_index(wrong.argmax(), wrong.shape)
        values = in_both(float(claimed[row, column]), float(own[column]))
        share = f"{wrong.any(axis=1).sum()} of {len(wrong)} results"
        yield name, f"in {share}; for input {row}, {columns[column]} is {values}"


def in_both(claimed: Any, own: Any) -> str:
    if isinstance(claimed, list) and isinstance(own, list):
        pairs = enumerate(zip(claimed, own, strict=False))
        same = next((i for i, (a, b) in pairs if a != b), min(len(claimed), len(own)))
        if same:
            return f"from entry {same} on, {in_both(claimed[same:], own[same:])}"
    look_alike = len({unicodedata.normalize("NFKC", repr(each)) for each in (claimed, own)}) == 1
    show = ascii if look_alike else repr
    return f"{show(claimed):.70} in the certificates, {show(own):.70} in the classifier"
