"""The answer to "is this device error covered?", with what the answer leaves out.

`Certificates` builds it from its metadata. It must name all that is not covered in the circuit that
ran, since a bare "covered" would be read as "safe on my device".
"""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, cast

import numpy as np

from .._engines.device.error_rates import DRIFT_FACTOR
from .._model.arguments import per_site
from .._model.error_models import ERROR_MODELS
from .._model.sites import VIRTUAL_GATE, gate_of
from .._numbers import Bools, Floats
from .._storage.schemas import CertificateMetadata, Metadata, StoredDevice
from .table import printable, sites_by_unit, span_in_words

_MAX_NAMED = 6
_ADDED_PULSES = {
    "basis-change": "the change of basis",
    "folded-angles": "folding an angle",
    "twirling": "twirling",
    "decoupling": "dynamical decoupling",
}
"""By the code of the note that reports them."""
_DRIVE_PULSES = ("sx", "sxdg", "x", "rx", "r")


@dataclass(frozen=True, eq=False, repr=False)
class Verdict:
    """Which inputs are certified against an error. It is true if all of them are.

    Attributes:
        error: The error that was asked about, in words.
        covered: For each input, whether its class is certified to survive the error. False means
            unproven, not that the class changes.
        uncovered_gates: The gates that are assumed to be exact. If the circuit was compiled for a
            device or a noise model, these are its physical gates.
        notes: What else the verdict does not cover, and the certificates' own notes.
    """

    error: str
    covered: Bools
    uncovered_gates: tuple[str, ...]
    notes: tuple[str, ...] = ()

    def __bool__(self) -> bool:
        return bool(self.covered.all())

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Any:
        return np.array(self.covered, dtype=dtype, copy=copy)

    def __repr__(self) -> str:
        answer = f"{self.error}: covered for {self.covered.sum()} of {self.covered.size} inputs"
        if kinds := Counter(map(gate_of, self.uncovered_gates)):
            answer += f" (gates assumed exact: {', '.join(f'{n} {k}' for k, n in kinds.items())})"
        return "\n  ".join(map(printable, [answer, *self.notes]))


def verdict_on(
    metadata: Metadata, error: str, covered: Bools, facts: Sequence[str] = ()
) -> Verdict:
    """The `facts` about this question come before what holds for all."""
    error_model = ERROR_MODELS[metadata.noise_on]
    notes = [*facts, *error_model.caveats]
    if "coupling" in metadata.site_kinds and max(metadata.site_gates or [1]) == 1:
        notes.append("After a cx or ecr, the coupling error is an rzx.")
    if error_model.calibrated or getattr(metadata, "fault_rate", None):
        notes.append(faults_in_words(metadata))
    if gates := metadata.shared_gates:
        notes.append(
            f"These gates share a weight, and may only err together: {first_names(gates)}."
        )
    if gates := metadata.scaled_gates:
        notes.append(f"These gates scale a weight, and its error with it: {first_names(gates)}.")
    if error_model.calibrated and metadata.site_gates is None:
        notes.append(
            "In these certificates, coupling and phase errors are totals for one cz, so each of "
            "its two pulses may err by half."
        )
    if metadata.prepares_states and not metadata.preparations_have_sites:
        notes.append("The preparation of the input states is assumed exact.")
    if (uncovered := metadata.uncovered_physical_gates) is None:
        uncovered = metadata.uncovered_gates
    if error_model.physical:  # A device does this gate in software, without error.
        uncovered = [gate for gate in uncovered if gate_of(gate) != VIRTUAL_GATE]
    return Verdict(
        error, covered, tuple(uncovered), (*notes, *(note.text for note in metadata.notes))
    )


def faults_in_words(metadata: Metadata) -> str:
    """What is covered of decoherence and readout error."""
    if not isinstance(metadata, CertificateMetadata) or not metadata.fault_rate:
        return "A change in decoherence or readout error is not covered."
    rate = f"{math.floor(1e4 * metadata.fault_rate) / 100:g}%"
    claim = f"each shot may be ruined with a chance of up to {rate}, independently of its outcome"
    if metadata.device is None or metadata.device.published_fault_rate is None:
        return f"On top of the engine's own noise, {claim}. Less noise than that is not covered."
    return (
        f"In place of decoherence and readout error, {claim}. The published rates allow "
        f"{metadata.device.published_fault_rate:.2%}, and each is taken {DRIFT_FACTOR:g} times, "
        "as room for drift. Bursts that ruin whole draws are not covered."
    )


def ceilings_in_words(metadata: CertificateMetadata) -> list[str]:
    """What the tolerance "device" means at the rates that the metadata has."""
    device = cast(StoredDevice, metadata.device)
    ceilings, parts = np.array(device.ceilings), []
    pulses = {
        "%": "each drive pulse",
        "rad": "each two-qubit pulse, in coupling and phases together",
    }
    for unit, sites in reversed(sites_by_unit(metadata.site_kinds).items()):
        if (own := ceilings[:, sites][ceilings[:, sites] > 0]).size:
            parts.append(f"{span_in_words(own, unit)} on {pulses[unit]}")
    when = f" of {device.calibration[:10]}" if device.calibration else ""
    lines = [
        "The model has every fixed error at the sites whose infidelity, for the pulse that runs, "
        f"is at most the published rate{when}: up to {', and '.join(parts) or 'nothing'}. The "
        "answer holds if the device fits this model."
    ]
    if device.published_fault_rate is None:
        lines.append("It is about these ceilings under the simulated noise, not the real device.")
    return lines


def require_sites_on_pulses(metadata: Metadata) -> None:
    """Refuse to speak of over-rotation where it would move pulses that no site describes."""
    if not metadata.layouts and metadata.uncovered_physical_gates is None:
        return  # The gates ran as they were written.
    error_model = ERROR_MODELS[metadata.noise_on]
    if not error_model.physical:
        cause = f"the sites are {error_model.site_noun}s"
    elif pulses := list(filter(_is_drive_pulse, metadata.uncovered_gates)):
        cause = f"these have no noise: {first_names(pulses)}"
    elif metadata.prepares_states and not error_model.calibrated:
        cause = "those that prepare the input states have no sites"
    elif added := _ADDED_PULSES.keys() & {note.code for note in metadata.notes}:
        cause = f"those that {_ADDED_PULSES[min(added)]} adds have no sites"
    else:
        return
    raise ValueError(
        f"on {metadata.engine} an over-rotation moves every drive pulse, but {cause}; certify "
        'with noise_on="calibration" and a positive sigma on every amplitude'
    )


def _is_drive_pulse(label: str) -> bool:
    is_axis = gate_of(label) == "r" and label.endswith(":1")  # A device sets it in software.
    return gate_of(label) in _DRIVE_PULSES and not is_axis


def first_names(names: list[str], limit: int = _MAX_NAMED) -> str:
    """The first few of some names, and the number of the rest."""
    more = len(names) - limit
    return "; ".join(names[:limit]) + (f" and {more} more" if more > 0 else "")


def read_tolerances(given: Any, metadata: Metadata) -> Floats:
    """The sizes of errors of either sign, with any leading axes; 0 where a mapping has none."""
    sites = metadata.sites, metadata.site_kinds
    return np.abs(per_site("tolerance", given, sites, default=0, signed=True, leading_axes=True))
