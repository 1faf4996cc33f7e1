"""A PUB's record: the evidence, and everything that defines its claim.

Its file has the raw counts and the procedure, and reading one recomputes every result from them.
"""

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from .._model.arguments import per_site
from .._model.error_models import ERROR_MODELS
from .._model.labels import Labels, classes_from_json, classes_to_json
from .._model.noise import Noise
from .._model.sites import AMPLITUDE
from .._model.tolerance import Tolerance, means_device
from .._numbers import Bools, Floats, one_of, real_array, whole_number
from .._storage import migrations
from .._storage.files import FilePath, read_document, reading, write_document
from .._storage.schemas import (
    CertificateMetadata,
    CertificatesFile,
    StoredCertificate,
    StoredClasses,
    parse,
)
from ..stats._over_rotation import angle_lengths
from ..stats._procedure import Decision, Procedure

_EXACT = ("label", "abstained", "status", "counts", "num_samples")
_ROUNDED = ("radius", "p_top_lower", "p_rival_upper")
_MAX_FAULTS = 20  # So many are named when a file is refused.


@dataclass(frozen=True, eq=False)
class Record:
    """All that certificates are made of; per-input arrays are flat, in the order of `shape`."""

    shape: tuple[int, ...]
    classes: Labels
    procedure: Procedure
    decision: Decision
    uniforms: Floats
    angle_lengths: Floats
    """Of the values at the sites, in units of sigma, which is all that over-rotation needs."""
    metadata: CertificateMetadata

    @property
    def has_one_classifier(self) -> bool:
        """Whether all inputs were certified with the same theta and sigma."""
        return bool(self.metadata.theta.ndim <= 1 and self.metadata.sigma.ndim <= 1)

    @property
    def sigma(self) -> Floats:
        """Sigma for each input, shape (inputs, sites)."""
        sigma = self.metadata.sigma
        width = sigma.shape[-1]
        return np.broadcast_to(sigma, (*self.shape, width)).reshape(-1, width)

    @property
    def noise(self) -> Noise:
        kinds, gates = self.metadata.site_kinds, self.metadata.site_gates
        return Noise(self.sigma, np.equal(kinds, AMPLITUDE), gates or 1, self.idle)

    @property
    def inert(self) -> Bools:
        """The sites that cannot affect the outcome of the ideal circuit."""
        return np.isin(self.metadata.sites, self.metadata.inert_sites)

    @property
    def idle(self) -> Bools:
        """The sites that cannot affect the outcome on the engine, and count in no norm."""
        return np.isin(self.metadata.sites, self.metadata.idle_sites)

    @property
    def device_tolerance(self) -> Tolerance:
        metadata = self.metadata
        if metadata.device is None or metadata.device.ceilings is None:
            raise ValueError(
                "these certificates have recorded no ceilings from a device's rates; call "
                'certify(X, tolerance="device"), which says what it needs'
            )
        ceilings = metadata.device.ceilings
        return Tolerance.of_device(ceilings, metadata.site_kinds, metadata.site_qubits)

    def covers(self, tolerance: Any) -> Bools:
        """Whether each input covers one tolerance, in any form that users give."""
        noise, sites = self.noise, (self.metadata.sites, self.metadata.site_kinds)
        if means_device(tolerance, "tolerance"):
            error = self.device_tolerance.worst_error(noise)
        else:
            error = noise.worst_error(per_site("tolerance", tolerance, sites, default=0))
        return noise.covers(self.decision.radius, error)

    @property
    def lost_to_recalibration(self) -> Bools:
        """The inputs whose draws ran under several calibrations, and prove nothing of their mix."""
        if (draws := self.metadata.draws_by_calibration) is None:
            return np.zeros(len(self.angle_lengths), dtype=bool)
        # Draws whose calibration the service did not report may have run under any of them.
        is_mixed = np.max(draws, axis=1, initial=0) < self.decision.num_samples
        return np.asarray(is_mixed & ~self.procedure.holds_for_a_mixture(self.decision))

    def settled(self) -> "Record":
        """The record as it is reported, where "certified" holds for the errors that were asked.

        Without noise a radius is about no error at all, and a fixed method knows no tolerance.
        """
        decision, holds = self.decision, self.sigma.any(axis=1) & ~self.lost_to_recalibration
        status = np.where(holds, decision.status, "undecided")
        if (tolerance := self.metadata.tolerance) is not None:
            status[(status == "certified") & ~self.covers(tolerance)] = "undecided"
        radius = np.where(holds, decision.radius, 0.0)
        return replace(
            self, decision=replace(decision, radius=radius, abstained=radius == 0, status=status)
        )


def procedure_metadata(procedure: Procedure) -> dict[str, Any]:
    """The entries of the metadata that repeat the procedure for the reader."""
    names = ("method", "rule", "bound", "num_samples", "target_radius", "precision")
    return {name: getattr(procedure, name) for name in names}


def write_record(record: Record, path: FilePath) -> None:
    decision = record.decision
    columns = {
        **{name: np.asarray(getattr(decision, name)).tolist() for name in _EXACT + _ROUNDED},
        "semi_axes": record.noise.semi_axes(decision.radius).tolist(),
        "tallies": [tallies.tolist() for tallies in decision.tallies],
        "uniforms": record.uniforms.tolist(),
        "angle_length": [x if math.isfinite(x) else None for x in record.angle_lengths.tolist()],
    }
    rows = zip(*columns.values(), strict=True)
    document = CertificatesFile(
        shape=list(record.shape),
        classes=StoredClasses(**classes_to_json(record.classes)),
        metadata=record.metadata,
        procedure=record.procedure.to_dict(),
        inputs=[StoredCertificate(**dict(zip(columns, row, strict=True))) for row in rows],
    )
    write_document(path, document)


def read_record(path: FilePath) -> Record:
    """Read certificates, recomputing every one from its counts."""
    content, version = read_document(path, CertificatesFile.kind)
    with reading(path, "Restore it or certify again"):
        document = parse(CertificatesFile, migrations.upgrade_certificates(content, version))
        record = _recomputed(document).settled()
        faults = [_fault(record, index, stated) for index, stated in enumerate(document.inputs)]
    if found := [fault for fault in faults if fault is not None]:
        if len(found) > _MAX_FAULTS:
            found[_MAX_FAULTS:] = [f"... and {len(found) - _MAX_FAULTS} more"]
        raise ValueError(
            f"{path} has certificates that do not follow from their counts; do not rely on it.\n"
            + "\n".join(found)
        )
    return record


def _recomputed(document: CertificatesFile) -> Record:
    inputs, metadata, shape = document.inputs, document.metadata, tuple(document.shape)
    if math.prod(shape) != len(inputs):
        raise ValueError(f"it has {len(inputs)} inputs but its shape is {shape}")
    procedure = Procedure.from_dict(document.procedure)
    _check_sites(metadata)
    _check_shapes(metadata, shape)
    draws = metadata.draws_by_calibration
    if draws is not None and list(map(len, draws)) != [len(metadata.calibrations)] * len(inputs):
        raise ValueError("its draws_by_calibration are not one for each input and calibration")
    _check_request(metadata, procedure, len(inputs))
    classes = classes_from_json(document.classes.model_dump())
    if len(classes) != procedure.num_classes:
        raise ValueError(f"its classes have {len(classes)} labels, not {procedure.num_classes}")
    uniforms = real_array("uniforms", [stated.uniforms for stated in inputs])
    lengths = np.array([stated.angle_length for stated in inputs], dtype=float)
    try:
        decision = procedure.replay([stated.tallies for stated in inputs], uniforms)
    except ValueError as error:
        raise ValueError(f"its tallies or uniforms are wrong for {error}") from None
    record = Record(shape, classes, procedure, decision, uniforms, lengths, metadata)
    if ERROR_MODELS[metadata.noise_on].on_weights:
        column = {name: index for index, name in enumerate(metadata.weights)}
        at_sites = metadata.theta[..., [column[name] for name in metadata.sites]]
        angles = np.broadcast_to(at_sites, (*shape, len(metadata.sites))).reshape(len(inputs), -1)
        if not same_lengths(lengths, angle_lengths(angles, record.sigma, record.idle)).all():
            raise ValueError("its angle_length is not that of its theta and sigma")
    return record


def same_lengths(stated: Floats, derived: Floats) -> Bools:
    """Compare `angle_lengths`, of which all that are not finite mean the same."""
    neither_is_finite = ~np.isfinite(stated) & ~np.isfinite(derived)
    return np.asarray(neither_is_finite | np.isclose(stated, derived, rtol=1e-9, atol=1e-12))


def _check_sites(metadata: CertificateMetadata) -> None:
    error_model = ERROR_MODELS[one_of("noise_on", metadata.noise_on, ERROR_MODELS)]
    if error_model.on_weights and not set(metadata.sites) <= set(metadata.weights):
        raise ValueError("its sites are not among its weights")
    if not set(metadata.idle_sites) <= set(metadata.inert_sites):
        raise ValueError("its idle_sites are not among its inert_sites")
    if not len(metadata.sites) == len(metadata.site_kinds) == len(metadata.site_qubits):
        raise ValueError("its site_kinds and site_qubits are not one for each site")
    if metadata.site_gates is not None and len(metadata.site_gates) != len(metadata.sites):
        raise ValueError("its site_gates are not one for each site")
    if not (metadata.sigma.ndim and metadata.theta.ndim):
        raise ValueError("its sigma and theta are not both lists")
    sites = metadata.sites, metadata.site_kinds
    per_site("sigma", metadata.sigma, sites, leading_axes=True)
    if isinstance(metadata.tolerance, list):
        per_site("tolerance", metadata.tolerance, sites)
    ceilings = None if metadata.device is None else metadata.device.ceilings
    if ceilings is not None and [*map(len, ceilings)] != [len(sites[0])] * len(metadata.layouts):
        raise ValueError("its ceilings are not one for each copy and site")
    if metadata.layouts and metadata.depth is None:
        raise ValueError("it has layouts but no depth")


def _check_shapes(metadata: CertificateMetadata, shape: tuple[int, ...]) -> None:
    if metadata.theta.shape[-1] != len(metadata.weights):
        raise ValueError("its theta does not have one value for each of its weights")
    leading_axes = {
        "theta": metadata.theta.shape[:-1],
        "sigma": metadata.sigma.shape[:-1],
        "input_shape": tuple(metadata.input_shape),
    }
    for name, axes in leading_axes.items():
        pairs = zip(reversed(axes), reversed(shape), strict=False)
        if len(axes) > len(shape) or any(own not in (1, whole) for own, whole in pairs):
            raise ValueError(f"the axes {axes} of its {name} do not fit its shape {shape}")


def _check_request(metadata: CertificateMetadata, procedure: Procedure, num_inputs: int) -> None:
    for name, used in procedure_metadata(procedure).items():
        if (stated := getattr(metadata, name)) != used:
            raise ValueError(f"it states {name}={stated!r} but was computed with {used!r}")
    if procedure.pessimistic != (metadata.fault_rate > 0):
        raise ValueError(f"it states fault_rate={metadata.fault_rate:g}, but its bounds do not")
    if (
        metadata.device is not None
        and (metadata.device.published_fault_rate or 0) > metadata.fault_rate
    ):
        raise ValueError("its fault_rate is below that of its device")
    alpha = metadata.alpha
    if metadata.simultaneous_inputs is not None:
        alpha /= whole_number("simultaneous_inputs", metadata.simultaneous_inputs, least=num_inputs)
    if not math.isclose(alpha, procedure.alpha, rel_tol=1e-12):
        raise ValueError(f"it states alpha={alpha:g} an input but used {procedure.alpha:g}")


def _fault(record: Record, index: int, stored: StoredCertificate) -> str | None:
    decision = record.decision
    derived = {name: getattr(decision, name)[index] for name in _ROUNDED + _EXACT}
    derived["semi_axes"] = decision.radius[index] * record.sigma[index]
    for name, value in derived.items():
        stated, expected = getattr(stored, name), np.asarray(value).tolist()
        if name in _EXACT or np.shape(stated) != np.shape(expected):
            follows = stated == expected
        else:
            follows = np.allclose(stated, expected, rtol=1e-9, atol=1e-12)
        if not follows:
            return f"input {index}: {name} is {stated!r:.60}, but the counts give {expected!r:.60}"
    return None
