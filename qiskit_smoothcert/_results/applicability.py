"""Whether certificates are about a classifier on its engine as that is now, for ``applies_to``."""

from collections.abc import Iterator
from typing import cast

import numpy as np

from .._engines.device.compiling import CompiledModel
from .._engines.device.engine import CompiledEngine
from .._engines.device.error_rates import shot_fault
from .._engines.device.target import Device
from .._engines.goal import device_tolerance
from .._engines.samplers.choose import adapt
from .._engines.select import Runner
from .._engines.simulator.noisy.simulator import NoisyAdapter
from .._model.labels import Labels
from .._model.tolerance import DEVICE
from .._numbers import Bools, Floats
from .._storage.identity import first_difference
from .._storage.schemas import StoredDevice
from .record import Record
from .table import MEAN_RULE
from .verdict import Verdict, ceilings_in_words, verdict_on
from .verification import differences, in_both


def applies_to(
    record: Record, runner: Runner, theta: Floats | None, sigma: Floats, classes: Labels
) -> Verdict:
    claim, engine = record.metadata, runner.engine
    own = _own_rows(record, theta, sigma)
    rows = np.flatnonzero(own) if own.any() else slice(None)
    found = list(differences(record, runner.model, theta, sigma, runner.shots, classes, rows))
    if claim.layouts != (layouts := [list(layout) for layout in engine.info.layouts]):
        found.append(("the layouts", in_both(claim.layouts, layouts)))
    covered = own & (record.decision.status == "certified")
    subject = f"The classifier on {engine.info.name}"
    facts: list[str] = []
    compiled = engine.compiled if isinstance(engine, CompiledEngine) else None
    sampler = runner.options.sampler
    if compiled is not None and isinstance(compiled.adapter, NoisyAdapter):
        device = compiled.adapter.device  # With the fractional gates that the model was given.
    else:
        device = None if sampler is None else adapt(sampler).todays_device()
    if not claim.has_device_faults:
        found += _engine_differences(record, runner, device)
    elif compiled is None or device is None:
        found.append(("the engine", "the certificates are about devices, and this engine is none"))
    elif not found:
        found += _run_differences(record, compiled, device)
        if not found:
            try:
                within, facts = _within_todays_rates(record, compiled, device, sigma)
                covered = own & within
            except ValueError as reason:
                found.append(("the rates", str(reason)))
    if claim.rule == "mean":
        facts.append(MEAN_RULE)
    if not own.all() and own.any():
        facts.append(f"{np.count_nonzero(~own)} of the results are for another theta or sigma.")
    facts += [f"This classifier differs in {name}: {how}." for name, how in found]
    covered = (covered & (not found)).reshape(record.shape)
    return verdict_on(claim, subject, covered, facts)


def _own_rows(record: Record, theta: Floats | None, sigma: Floats) -> Bools:
    """The results that are for this theta and sigma."""
    same = np.ones(record.shape, dtype=bool)
    for stated, own in ((record.metadata.theta, theta), (record.metadata.sigma, sigma)):
        same &= own is not None and stated.shape[-1:] == own.shape and (stated == own).all(axis=-1)
    return same.ravel()


def _engine_differences(
    record: Record, runner: Runner, device: Device | None
) -> Iterator[tuple[str, str]]:
    """Votes that held an engine's own noise say nothing about any other noise, nor about less."""
    claim, engine = record.metadata, runner.engine
    if claim.engine != engine.info.name:
        yield "the engine", in_both(claim.engine, engine.info.name)
    elif change := first_difference(claim.engine_settings, engine.settings() or {}):
        yield "the engine's settings", change
    elif (details := runner.details_hash) is None:
        yield "the engine", "it has parts that cannot be described, so they may have changed"
    elif claim.engine_details != details and (claim.engine_details or details):
        how = "changed" if claim.engine_details else "were not recorded"
        yield "the engine", f"its compiled circuit or further options {how}"
    elif not engine.info.simulated:
        today = None if device is None else device.calibration
        if today is None or claim.calibrations != [today]:
            yield "the calibration", in_both(claim.calibrations, [today])


def _run_differences(
    record: Record, compiled: CompiledModel, device: Device
) -> Iterator[tuple[str, str]]:
    """What would make the device run other operations than those whose faults were counted."""
    claim = cast(StoredDevice, record.metadata.device)
    if claim.circuit != compiled.gates_hash:
        lacking = " or ".join(name for name in ("rx", "rzz") if name not in device.target)
        how = (
            f"{device.name} has no {lacking}; get a real backend with use_fractional_gates=True, "
            "and wrap a snapshot in NoisySimulator"
        )
        yield "the compiled circuit", how if lacking else "it has other gates"
    if extra := compiled.adapter.beyond_its_calibration([compiled.base.circuit]):
        yield "the sampler", f"it has {extra}, which the published rates do not describe"
    if record.metadata.prepares_states and device.rates_hash != claim.rates:
        yield "the rates", "the input states are not known here, so certify them again at today's"


def _within_todays_rates(
    record: Record, compiled: CompiledModel, device: Device, sigma: Floats
) -> tuple[Bools, list[str]]:
    """Which inputs cover today's ceilings, and today's figures in words."""
    claim, radius = record.metadata, record.decision.radius
    stored, fault = cast(StoredDevice, claim.device), shot_fault(compiled, device, None, 1.0)
    if claim.prepares_states:  # The rates are still those under which the preparations counted.
        fault = fault._replace(rate=cast(float, stored.published_fault_rate))
    if not fault.rate <= claim.fault_rate:
        raise ValueError(
            f"today's allow a fault rate of {fault.rate:.3g}, most of it from {fault.worst}, but "
            f"{claim.fault_rate:.3g} was certified; certify again"
        )
    when = f" of {device.calibration[:10]}" if device.calibration else ""
    today = f"Its rates{when} allow a fault rate of {fault.rate:.3g}"
    if compiled.adapter.capabilities.simulated and claim.tolerance != DEVICE:
        return record.decision.status == "certified", [
            f"{today}, and it has no errors at the sites."
        ]
    # Any states count as ones for which every site matters.
    states = () if claim.prepares_states else None
    tolerance = device_tolerance(compiled, device, states, sigma)
    noise = compiled.model.noise(sigma)
    needed = f"{today}, and errors that need R = {tolerance.radius(noise):.3g}."
    stored = stored.replace(ceilings=tolerance.sizes.tolist(), calibration=device.calibration)
    model = ceilings_in_words(claim.replace(device=stored))
    return noise.covers(radius, tolerance.worst_error(noise)), [needed, *model]
