"""The certificate file: raw counts, the procedure, and results that must follow from them.

``Certificates.save``, ``load`` and the ``verify`` command come here. Reading recomputes every
result, and every released version must stay readable.
"""

import math
from typing import Any

import numpy as np

from .._model.arguments import per_site, read_tolerance
from .._model.error_models import ERROR_MODELS
from .._model.labels import classes_from_json, classes_to_json
from .._numbers import one_of, real_array, real_number, whole_number
from .._storage.files import FilePath, read_document, write_document
from ..stats._procedure import Decision, Procedure
from .receipt import check_receipt, no_receipt
from .record import Record, procedure_metadata

VERSION = 2
_EXACT = ("label", "abstained", "status", "counts", "num_samples")
_ROUNDED = ("radius", "p_top_lower", "p_rival_upper")
_KINDS_IN_VERSION_1 = {"parameters": "weight", "angles": "angle", "pulses": "pulse"}
_DESCRIPTIONS = {
    "engine": str, "noise_on": str, "fingerprint": str, "complete": bool, "shots": int | None,
    "sites": list, "weights": list, "input_shape": list,
    "inert_sites": list, "uncovered_gates": list, "notes": list,
    "disproportionate_angle": str | None, "uncovered_physical_gates": list | None,
    "shared_gates": list, "scaled_gates": list, "prepares_states": bool,
    "site_kinds": list, "site_qubits": list, "tolerance": list | None,
    "layouts": list, "calibrations": list,
}  # fmt: skip


def write_record(record: Record, path: FilePath) -> None:
    """Write one PUB's certificates."""
    decision = record.decision
    columns = {
        **{name: np.asarray(getattr(decision, name)).tolist() for name in _EXACT + _ROUNDED},
        "semi_axes": record.noise.semi_axes(decision.radius).tolist(),
        "tallies": [tallies.tolist() for tallies in decision.tallies],
        "uniforms": record.uniforms.tolist(),
        "site_angles": record.site_angles.tolist(),
    }
    arrays = {name: record.metadata[name].tolist() for name in ("theta", "sigma")}
    content = {
        "shape": record.shape,
        "classes": classes_to_json(record.classes),
        "metadata": {**record.metadata, **arrays},
        "procedure": record.procedure.to_dict(),
        "inputs": [dict(zip(columns, row, strict=True)) for row in zip(*columns.values())],  # noqa: B905
    }
    write_document(path, "certificates", VERSION, content)


def read_record(path: FilePath) -> Record:
    """Read certificates, recomputing every one from its counts."""
    document = read_document(path, "certificates", VERSION)
    try:
        record = _recomputed(document)
        # Version 1 states what the counts give even for an input that nothing smoothed.
        stated = record if document["version"] == 1 else record.settled()
        faults = [
            fault
            for index, saved in enumerate(document["inputs"])
            if (fault := _fault(stated, index, saved))
        ]
    except (KeyError, TypeError, ValueError, IndexError, AttributeError, OverflowError) as error:
        cause = f"it lacks the entry {error}" if isinstance(error, KeyError) else error
        raise ValueError(f"{path} is damaged: {cause}. Restore it or certify again") from None
    if faults:
        more = f"\n... and {len(faults) - 20} more" if len(faults) > 20 else ""
        raise ValueError(
            f"{path} has certificates that do not follow from their counts; do not rely on it.\n"
            + "\n".join(faults[:20])
            + more
        )
    return record.settled()


def _recomputed(document: dict[str, Any]) -> Record:
    inputs, metadata = document["inputs"], dict(document["metadata"])
    shape = tuple(whole_number("shape", length) for length in document["shape"])
    if math.prod(shape) != len(inputs):
        raise ValueError(f"it has {len(inputs)} inputs but its shape is {shape}")
    procedure = Procedure.from_dict(document["procedure"])
    if document["version"] == 1:
        metadata = _unrecorded_in_version_1(metadata) | metadata
    _check_metadata(metadata, procedure, len(inputs))
    classes = classes_from_json(document["classes"])
    if len(classes) != procedure.num_classes:
        raise ValueError(f"it names {len(classes)} of {procedure.num_classes} classes")
    metadata["theta"] = real_array("theta", metadata["theta"])
    metadata["sigma"] = per_site("sigma", metadata["sigma"], metadata["sites"], leading_axes=True)
    if not len(metadata["sites"]) == len(metadata["site_kinds"]) == len(metadata["site_qubits"]):
        raise ValueError("its site_kinds and site_qubits are not one for each site")
    if (tolerance := metadata["tolerance"]) is not None:
        read_tolerance(tolerance, metadata["sites"], metadata["site_kinds"])
    uniforms = real_array("uniforms", [saved["uniforms"] for saved in inputs])
    angles = real_array("site_angles", [saved["site_angles"] for saved in inputs])
    decision: Decision = procedure.replay([saved["tallies"] for saved in inputs], uniforms)
    old = document["version"] == 1
    record = Record(shape, classes, procedure, decision, uniforms, angles, metadata, old)
    if angles.shape != record.sigma.shape:
        raise ValueError("its site_angles are not one for each site")
    if ERROR_MODELS[one_of("noise_on", metadata["noise_on"], ERROR_MODELS)].on_weights:
        at_sites = metadata["theta"][..., [*map(metadata["weights"].index, metadata["sites"])]]
        if (angles.reshape(*shape, -1) != at_sites).any():
            raise ValueError("its site_angles are not its theta")
    return record


def _unrecorded_in_version_1(metadata: dict[str, Any]) -> dict[str, Any]:
    return {
        "uncovered_physical_gates": None,
        "shared_gates": [],
        "scaled_gates": [],
        "prepares_states": False,
        "site_kinds": [_KINDS_IN_VERSION_1.get(metadata["noise_on"])] * len(metadata["sites"]),
        "site_qubits": [[] for _ in metadata["sites"]],
        "tolerance": None,
        **no_receipt(),
    }


def _check_metadata(metadata: dict[str, Any], procedure: Procedure, num_inputs: int) -> None:
    for name, kind in _DESCRIPTIONS.items():
        if not isinstance(metadata[name], kind):
            raise ValueError(f"its metadata has {name}={metadata[name]!r:.60}")
    check_receipt(metadata)
    for name, used in procedure_metadata(procedure).items():
        if metadata[name] != used:
            raise ValueError(f"it states {name}={metadata[name]!r} but was computed with {used!r}")
    alpha, shared_by = real_number("alpha", metadata["alpha"]), metadata["simultaneous_inputs"]
    if shared_by is not None:
        alpha /= whole_number("simultaneous_inputs", shared_by, least=num_inputs)
    if not math.isclose(alpha, procedure.alpha, rel_tol=1e-12):
        raise ValueError(f"it states alpha={alpha:g} an input but used {procedure.alpha:g}")


def _fault(record: Record, index: int, saved: dict[str, Any]) -> str | None:
    decision = record.decision
    derived = {name: getattr(decision, name)[index] for name in _ROUNDED + _EXACT}
    derived["semi_axes"] = decision.radius[index] * record.sigma[index]
    for name, value in derived.items():
        stated = np.asarray(saved.get(name))
        if stated.shape != np.shape(value):
            follows = False
        elif name in _EXACT:
            follows = stated.tolist() == np.asarray(value).tolist()
        else:
            follows = stated.dtype.kind in "fi" and np.allclose(stated, value, 1e-9, 1e-12)
        if not follows:
            return (
                f"input {index}: {name} is {saved.get(name)!r:.60}, but the counts give "
                f"{np.asarray(value).tolist()!r:.60}"
            )
    return None
