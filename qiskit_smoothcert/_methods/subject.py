"""Says what a result is about: the classifier, its inputs, its engine and what they leave out."""

from collections.abc import Iterable
from contextlib import suppress
from functools import cache
from importlib import metadata as installed
from typing import Any, cast

import numpy as np

from .._engines.device.engine import CompiledEngine
from .._engines.device.error_rates import shot_fault
from .._engines.device.target import Device
from .._engines.goal import Goal, recorded_ceilings
from .._engines.select import Runner
from .._execution.task import Task
from .._model.model import Model
from .._model.pubs import InputTable, Pub
from .._model.readout import ObservableReadout
from .._model.tolerance import DEVICE
from .._notes import Note, announce
from .._numbers import Bools, Floats, real_array
from .._storage.schemas import CircuitSummary, Receipt, StoredDevice, Subject
from .._version import __version__
from ..stats._over_rotation import angle_lengths

_UNSMOOTHED = Note(
    "unsmoothed",
    "Where sigma is 0 on every site that can affect the answer, nothing is smoothed, so no error "
    "there is certified; give those sites a positive sigma.",
)


class Description:
    """Describes a PUB before any draw, so that this cannot fail after one is paid for."""

    def __init__(self, task: Task[Any], pub: Pub, *, bare: bool = False) -> None:
        self._task, self._pub, self._bare, self._own = task, pub, bare, task.runner
        self._subject = describe(task.runner, pub, task.notes(), bare=bare)

    def completed(self, receipt: Receipt, notes: Iterable[Note] = ()) -> dict[str, Any]:
        """The entries of the result's `Metadata`. It warns of what the run itself has shown."""
        subject, ran_on = self._subject, self._task.runner
        if ran_on.engine is not self._own.engine:
            subject = describe(ran_on, self._pub, self._task.notes(), bare=self._bare)
        late = announce([*_recalibration_notes(receipt), *notes])
        return {**dict(subject), **dict(receipt), "notes": [*subject.notes, *late]}


def describe(runner: Runner, pub: Pub, engine_notes: Iterable[Note], *, bare: bool) -> Subject:
    """In a statement about the `bare` circuit sigma plays no part, so every site counts."""
    model, info = runner.model, runner.engine.info
    smoothed = np.ones(len(model.sites), dtype=bool)
    notes = [*model.all_notes, *pub.inputs.notes, *engine_notes]
    if bare:
        notes += _bare_notes(runner)
    else:
        smoothed = np.asarray(pub.flat(pub.sigma).all(axis=0))
        notes += unsmoothed_notes(model, pub)
    places, inert = info.device_qubits, _inert_sites(model, pub)
    return Subject(
        shots=runner.shots,
        theta=pub.theta,
        sigma=None if bare else pub.sigma,
        noise_on=model.noise_on,
        weights=[weight.name for weight in model.weights],
        sites=list(model.site_names),
        site_kinds=list(model.site_kinds),
        site_qubits=[[places[q] if places else q for q in site.qubits] for site in model.sites],
        site_gates=model.site_gates.tolist(),
        inert_sites=[name for name, idle in zip(model.site_names, inert, strict=True) if idle],
        uncovered_gates=model.uncovered_gates(smoothed),
        uncovered_physical_gates=None if info.compiled_gates is None else list(info.compiled_gates),
        shared_gates=model.shared_gates,
        scaled_gates=model.scaled_gates,
        prepares_states=pub.inputs.states is not None,
        preparations_have_sites=runner.preparations_have_sites(pub.inputs.states),
        disproportionate_angle=model.disproportionate_angle,
        input_shape=list(pub.inputs.shape),
        input_fingerprint=pub.inputs.fingerprint,
        fingerprint=model.fingerprint,
        engine=info.name,
        engine_settings=runner.engine.settings() or {},
        notes=notes,
        versions=_versions(),
    )


def summarize_circuit(model: Model) -> CircuitSummary:
    given = model.as_written
    return CircuitSummary(
        qubits=len(given.input_qubits),
        gates={name: n for name, n in given.circuit.count_ops().items() if name != "barrier"},
        features=[feature.name for feature in given.features],
        reads_observables=isinstance(given.readout, ObservableReadout),
    )


def describe_goal(goal: Goal, table: InputTable) -> dict[str, Any]:
    """The entries of the metadata for the tolerance, the fault rate and a device's rates."""
    tolerance = None if goal.tolerance is None else goal.tolerance.sizes[0].tolist()
    ceilings, stored = recorded_ceilings(goal, table.states, table.sigma.min(axis=0)), None
    if ceilings is not None or goal.has_device_faults:
        compiled = cast(CompiledEngine, goal.runner.engine).compiled
        device, rate = cast(Device, compiled.adapter.device), None
        if goal.has_device_faults:
            rate = shot_fault(compiled, device, table.states, 1.0).rate
        stored = StoredDevice(
            name=device.name,
            calibration=device.calibration,
            rates=device.rates_hash,
            circuit=compiled.gates_hash,
            ceilings=None if ceilings is None else ceilings.tolist(),
            published_fault_rate=rate,
        )
    return {
        "tolerance": DEVICE if goal.has_device_tolerance else tolerance,
        "fault_rate": goal.fault_rate,
        "device": stored,
    }


def _inert_sites(model: Model, pub: Pub) -> Bools:
    return model.inert_columns(starts_in_zero=pub.inputs.states is None)[model.site_columns]


def unsmoothed_notes(model: Model, pub: Pub) -> list[Note]:
    effective = ~_inert_sites(model, pub)
    sigma = pub.sigma[..., effective] if effective.any() else pub.sigma
    return [] if sigma.any(axis=-1).all() else [_UNSMOOTHED]


def _bare_notes(runner: Runner) -> list[Note]:
    notes, layouts = [], runner.options.copies.layouts
    if runner.engine.info.layouts and len(layouts) > 1:
        text = f"This is about the first copy alone, on the qubits {list(layouts[0])}."
        notes.append(Note("first-copy", text))
    if runner.shots is not None:
        text = f"This is about the most probable class, not the plurality of {runner.shots} shots."
        notes.append(Note("most-probable", text))
    return notes


def _recalibration_notes(receipt: Receipt) -> list[Note]:
    if (count := len(receipt.calibrations)) < 2:
        return []
    text = (
        f"The device was recalibrated during the run, whose jobs ran under {count} calibrations. "
        "Each result is about the mixture of them in which its own draws ran: a device that takes "
        "each draw under a calibration picked at random in those proportions."
    )
    return [Note("recalibrated", text, "for one calibration, use fewer jobs or a Session")]


def checked_angle_lengths(table: InputTable, idle: Bools | bool = False) -> Floats:
    """The length of each input's values at the sites, in units of sigma.

    Noise that would be lost in the rounding of a far larger value is refused.
    """
    model, lengths = table.model, np.empty(len(table))
    # Then one row stands for all, which spares a table of all inputs by all sites.
    is_shared = model.error_model.on_weights and not (
        table.theta.strides[0] or table.sigma.strides[0]
    )
    for rows in [slice(0, 1)] if is_shared else table.slices():
        angles = real_array("the angle at a site", model.site_angles(table.values_of(rows)))
        sigma = table.sigma[rows]
        lost = (sigma > 0) & (np.spacing(np.abs(angles)) > 1e-3 * sigma)
        if lost.any():
            row, site = np.argwhere(lost)[0]
            raise ValueError(
                f"sigma {sigma[row, site]:g} is lost in the rounding of {model.site_names[site]}, "
                f"which is at {angles[row, site]:g} for input {rows.start + row}; raise sigma, or "
                "set it to 0"
            )
        lengths[slice(None) if is_shared else rows] = angle_lengths(angles, sigma, idle)
    # Features are not over-rotated, and their length would tell of X.
    return np.full(len(table), np.inf) if model.error_model.on_features else lengths


@cache
def _versions() -> dict[str, str]:
    versions = {"qiskit_smoothcert": __version__}
    for name in ("qiskit", "qiskit-aer", "qiskit-ibm-runtime", "numpy", "scipy", "numba"):
        with suppress(installed.PackageNotFoundError):
            versions[name] = installed.version(name)
    return versions
