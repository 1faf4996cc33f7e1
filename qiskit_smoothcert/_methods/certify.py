"""The way from checked PUBs to their certificates, or to their predicted classes.

The classifier builds a `Certification` for ``certify`` and ``run``. Its constructor validates the
arguments, so that no error comes after a draw has been paid for.
"""

import logging
import math
from dataclasses import dataclass, fields, replace
from functools import partial
from itertools import compress
from typing import Any, cast

import numpy as np

from .._circuits.expressions import parameters_of
from .._engines.base import Batch
from .._engines.device.target import SECONDS_PER_JOB
from .._engines.goal import Goal, read_goal, require_reachable
from .._engines.select import Runner
from .._execution.budget import Plan, estimate_seconds, with_headline
from .._execution.chunks import Chunk
from .._execution.execute import Controls, Execution, execute, plan, plan_for
from .._execution.streams import Purpose
from .._model.head import Head
from .._model.labels import Labels
from .._model.model import Model
from .._model.pubs import InputTable, Pub
from .._model.readout import ObservableReadout
from .._notes import Note, announce
from .._numbers import Floats, Ints
from .._results.certificates import Certificates
from .._results.record import Record, procedure_metadata
from .._storage.schemas import CertificateMetadata
from ..stats._procedure import Decision, Procedure
from ..stats._settings import FIXED_METHODS, checked_alpha
from .rehearsal import rehearse
from .sampling import Sampling
from .statistic import Votes
from .subject import (
    Description,
    checked_angle_lengths,
    describe_goal,
    summarize_circuit,
    unsmoothed_notes,
)

_log = logging.getLogger(__name__)

PREDICTION_DRAWS = 1000
PATIENT_DRAWS = 100_000
"""Ten times a default certificate's, so that the vote at its edge is hardly ever lost by chance."""
_REHEARSED_INPUTS = 64  # In a plan, these stand for any more.
_SECONDS_A_FAST_DRAW = 3e-4  # On one core, so an input that stays unclear takes 30 s at most.
_LENGTH_STEPS = 32  # In each doubling of an angle length, as far as certificates tell them apart.


@dataclass(frozen=True, kw_only=True)
class CertifyOptions:
    """The statistical keywords of `SmoothedClassifier.certify`, which has their defaults."""

    num_samples: int
    alpha: float
    method: str | None
    target_radius: float | None
    precision: float | None
    bound: str | None
    rule: str
    simultaneous: bool
    tolerance: Any
    fault_rate: Any

    def goal(self, runner: Runner, table: InputTable) -> Goal:
        stops_otherwise = self.target_radius is not None or self.precision is not None
        if self.tolerance is not None and stops_otherwise:
            raise ValueError(
                "tolerance sets the target radius, so it cannot go with target_radius or "
                "precision; pass only one of the three"
            )
        sigma = table.sigma.min(axis=0)
        no_faults = 'rule="mean"' if self.rule == "mean" else None
        return read_goal(runner, table.states, sigma, self.tolerance, self.fault_rate, no_faults)

    def procedure(self, goal: Goal, table: InputTable) -> Procedure:
        alpha, runner = checked_alpha(self.alpha), goal.voter
        choose = partial(
            Procedure.choose,
            num_samples=self.num_samples,
            alpha=alpha / len(table) if self.simultaneous else alpha,
            method=self.method,
            precision=self.precision,
            bound=self.bound,
            pessimistic=goal.faults is not None,
            **procedure_setting(runner, self.rule),
        )
        info = runner.engine.info
        if info.queued and (self.tolerance is not None or info.copies > 1):
            choose = partial(choose, least_round=_draws_in(2 * SECONDS_PER_JOB, runner, table))
        if (tolerance := goal.tolerance) is None:
            return choose(target_radius=self.target_radius)
        noises = (goal.noise(table.sigma[rows]) for rows in table.slices())
        needed = np.concatenate([tolerance.radius(noise) for noise in noises])
        # A procedure has one target. For several, all draws are taken, and each radius is compared.
        one_target = 0 < needed.min() == needed.max() and self.method not in FIXED_METHODS
        if goal.has_device_tolerance and self.method is None:
            one_target = False  # The draws are free, and tomorrow's rates may need a larger radius.
        if self.method == "spending" and not one_target:
            raise ValueError(
                "method='spending' decides one radius, but the tolerance needs another for each "
                "sigma; leave method out, or certify each sigma in a call of its own"
            )
        best = choose(method=None, bound=None) if one_target else choose()
        if needed.min() > best.largest_radius:
            require_reachable(
                goal, table.values_of(slice(1)), best.largest_radius, best.num_samples
            )
            raise ValueError(
                f"at this sigma the tolerance needs R = {needed.min():.3g}, but "
                f"{best.num_samples} draws can show at most {best.largest_radius:.3g}; train with "
                "fit(tolerance=), raise sigma or num_samples, or lower the tolerance"
            )
        return choose(target_radius=float(needed[0])) if one_target else best

    def sampling(self, goal: Goal, table: InputTable, seed: int) -> Sampling:
        votes = Votes(table.model, self.procedure(goal, table), goal.faults)
        return Sampling(goal.voter, table, votes, Purpose.CERTIFICATION, seed)


def _draws_in(seconds: float, runner: Runner, table: InputTable) -> int:
    """The draws for every input that take so long on a device."""
    a_draw = seconds_a_draw(runner, table) * len(table) / runner.engine.info.copies
    return max(1, math.ceil(seconds / a_draw))


def seconds_a_draw(runner: Runner, table: InputTable) -> float:
    """What one draw adds to a job on a device without copies; infinite if there is no device."""
    some, none = np.arange(min(len(table), 256)), np.empty(0, dtype=np.int64)
    inputs = table.values_of(some), table.states_of(some), np.ones_like(some)
    cost = runner.first_copy.cost(Batch(*inputs, none, np.empty((len(some), 0)), 0, ""))
    return math.inf if cost is None else (cost.seconds - SECONDS_PER_JOB) / len(some)


def default_draws(runner: Runner, table: InputTable, controls: Controls) -> int:
    """The most draws for a prediction: many where they cost next to nothing.

    Its bounds hold wherever it stops, so the cap has no effect on alpha or on a clear input.
    """
    if (recorded := controls.recorded("num_samples")) in (PREDICTION_DRAWS, PATIENT_DRAWS):
        return int(recorded)
    # With a budget, a simulator rehearses what the device would do.
    if not runner.engine.info.fast or controls.budget is not None:
        return PREDICTION_DRAWS
    pace = runner.engine.pace(table.states, 1)
    if pace is None or pace.seconds is None or pace.seconds > _SECONDS_A_FAST_DRAW:
        return PREDICTION_DRAWS
    return PATIENT_DRAWS


def prediction_procedure(
    runner: Runner, num_samples: int, alpha: float, rule: str, table: InputTable | None = None
) -> Procedure:
    """The procedure that stops as soon as the winner is clear.

    Given the inputs, its first job on a device is not so small that it is nearly all overhead.
    """
    setting = procedure_setting(runner, rule)
    if table is not None and runner.engine.info.queued:
        setting["least_round"] = _draws_in(SECONDS_PER_JOB / 2, runner, table)
    return Procedure.for_prediction(num_samples=num_samples, alpha=alpha, **setting)


def procedure_setting(runner: Runner, rule: str) -> dict[str, Any]:
    readout = runner.model.voter
    if isinstance(readout, Head):
        if rule == "mean":
            raise ValueError(
                'rule="mean" averages class probabilities, which the scores of a head need not be; '
                'use rule="votes"'
            )
        readout.check()
    if rule == "mean" and isinstance(readout, ObservableReadout):
        raise ValueError(
            'rule="mean" averages class probabilities, which observables do not give; use '
            'rule="votes"'
        )
    return {
        "num_classes": readout.num_classes,
        "exhaustive": readout.exhaustive,
        "queued": runner.engine.info.queued,
        "rule": rule,
    }


def prediction(runner: Runner, table: InputTable, procedure: Procedure, seed: int) -> Sampling:
    return Sampling(runner, table, Votes(runner.model, procedure), Purpose.PREDICTION, seed)


def predict(
    runner: Runner, table: InputTable, procedure: Procedure, controls: Controls
) -> Decision:
    task = prediction(runner, table, procedure, controls.seed.value)
    decision, receipt, _ = execute(task, controls)
    if receipt.qpu_seconds is not None:
        reported = receipt.reported_qpu_seconds
        _log.info(
            "predict used about %.1f QPU s%s on %s, for %d draws of %d inputs",
            receipt.qpu_seconds,
            "" if reported is None else f" ({reported:.1f} s as the service reported)",
            runner.engine.info.name,
            decision.num_samples.sum(),
            len(table),
        )
    return cast(Decision, decision)


def plan_prediction(task: Sampling) -> Plan:
    """The cost if no input ever becomes clear, under a line with what clear inputs cost."""
    most = plan([task])
    if not task.runner.engine.info.queued:
        return most
    least = estimate_seconds(task.runner.engine, task.rounds()[0])
    clear = f"Inputs that are all clear stop after about {least:,.1f} QPU s"
    if (procedure := cast(Votes, task.statistic).procedure).rule == "votes":
        chances = np.zeros((min(len(task.table), _REHEARSED_INPUTS), procedure.num_classes))
        chances[:, :2] = 0.9, 0.1
        seconds, _ = rehearse(task, chances, np.random.default_rng(0))
        clear += f", or {seconds:,.1f} s if one vote in ten dissents"
    return with_headline(most, f"{clear}. For unclear ones:")


def plan_certification(
    runner: Runner, table: InputTable, options: CertifyOptions, seed: int
) -> Plan:
    """The cost if every input draws up to the cap."""
    goal = options.goal(runner, table)
    task = options.sampling(goal, table, seed)
    return plan_for(goal, task, cast(Votes, task.statistic).procedure.largest_radius)


class Certification:
    """A checked snapshot of what is to be certified, which `perform` carries out on any thread."""

    def __init__(
        self,
        runner: Runner,
        pubs: list[Pub],
        options: CertifyOptions,
        classes: Labels,
        controls: Controls,
    ) -> None:
        table = InputTable.of(runner.model, pubs)
        goal = options.goal(runner, table)
        if goal.tolerance is not None and goal.idle.any():
            goal = goal.as_begun(table.sigma[0], controls.recorded("target_radius"))
        self._goal = goal
        self._task = options.sampling(goal, table, controls.seed.value)
        self._pubs, self._classes = pubs, classes
        self._angle_lengths = checked_angle_lengths(table, goal.idle)
        if _sites_follow_inputs(runner.model):
            self._angle_lengths = _coarsened(self._angle_lengths)
        self._descriptions = [Description(self._task, pub) for pub in pubs]
        announce(note for pub in pubs for note in unsmoothed_notes(runner.model, pub))
        self._level: dict[str, Any] = {
            **describe_goal(goal, table),
            "circuit": summarize_circuit(runner.model),
            "idle_sites": list(compress(runner.model.site_names, goal.idle)),
            "alpha": float(options.alpha),
            "simultaneous_inputs": len(table) if options.simultaneous else None,
        }
        self._execution = Execution([self._task], controls.for_goal(goal))

    def perform(self) -> list[Certificates]:
        ((decision, receipt, calibrated),) = self._execution.perform()
        if self._goal.has_device_faults:  # One engine has stood for all the copies.
            receipt = receipt.replace(layouts=[*map(list, self._goal.runner.engine.info.layouts)])
        draws = _draws_by_calibration(calibrated, receipt.calibrations, decision)
        procedure = cast(Votes, self._task.statistic).procedure
        certificates, first = [], 0
        for pub, description in zip(self._pubs, self._descriptions, strict=True):
            rows = slice(first, first + pub.size)
            first = rows.stop
            own = Decision(**{f.name: getattr(decision, f.name)[rows] for f in fields(decision)})
            metadata = CertificateMetadata(
                **description.completed(receipt, _precision_notes(procedure, own)),
                **self._level,
                engine_details=self._task.runner.details_hash,
                draws_by_calibration=None if draws is None else draws[rows].tolist(),
                **procedure_metadata(procedure),
            )
            record = Record(
                shape=pub.shape,
                classes=self._classes,
                procedure=procedure,
                decision=own,
                uniforms=self._task.uniforms[rows],
                angle_lengths=self._angle_lengths[rows],
                metadata=metadata,
            )
            certificates.append(Certificates(_noting_losses(record).settled()))
        return certificates


def _draws_by_calibration(
    calibrated: list[tuple[Chunk, str]], calibrations: list[str], decision: Decision
) -> Ints | None:
    if len(calibrations) < 2:
        return None
    draws = np.zeros((len(decision.label), len(calibrations)), dtype=np.int64)
    for chunk, calibration in calibrated:
        for index, start, stop in chunk.spans:
            if stop <= decision.num_samples[index]:  # A look that was broken off does not count.
                draws[index, calibrations.index(calibration)] += stop - start
    return draws


def _noting_losses(record: Record) -> Record:
    lost = record.lost_to_recalibration & (record.decision.status != "undecided")
    if not lost.any():
        return record
    text = (
        f"The votes of {lost.sum()} of {lost.size} inputs come from several calibrations, and "
        f"by the method {record.procedure.method!r} they decide nothing about that mixture."
    )
    remedy = 'certify those again, or use method="union-bound", which holds for any mixture'
    notes = [*record.metadata.notes, *announce([Note("undecided-mixture", text, remedy)])]
    return replace(record, metadata=record.metadata.replace(notes=notes))


def _sites_follow_inputs(model: Model) -> bool:
    features = set(model.features)
    return any(parameters_of(site.nominal) & features for site in model.sites)


def _coarsened(lengths: Floats) -> Floats:
    """An exact length could be solved for a feature. A longer one covers less over-rotation."""
    with np.errstate(divide="ignore"):
        steps = np.ceil(_LENGTH_STEPS * np.log2(lengths))
    return np.asarray(np.maximum(np.exp2(steps / _LENGTH_STEPS), lengths))


def _precision_notes(procedure: Procedure, decision: Decision) -> list[Note]:
    missed = procedure.misses_precision(decision)
    if not missed.any():
        return []
    text = (
        f"The precision of {procedure.precision:g} was not reached for {missed.sum()} of "
        f"{missed.size} inputs, whose R is proven but may be further below the true one; raise "
        "num_samples."
    )
    return [Note("precision-missed", text)]
