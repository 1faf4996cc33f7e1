"""Bounds on the errors that the circuit survives without smoothing.

The classifier calls `certify_bare`. An exact engine gives the scores and their slopes, and every
rounding is taken to the safe side. A sampler gives one row of shots an input, which the usual
collector counts as votes. `Limits` has the two inequalities, and `rates` what they rest on.
"""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
from qiskit.quantum_info import PauliList, SparsePauliOp

from .._engines.base import Batch, Scores
from .._engines.runner import Runner
from .._execution.execute import Run
from .._execution.progress import Forecast
from .._execution.streams import Purpose, Seed
from .._model.labels import Labels
from .._model.pubs import MAX_BYTES, InputTable, Pub
from .._model.readout import ObservableReadout, Readout
from .._model.sites import AMPLITUDE
from .._model.votes import TIE_TOLERANCE
from .._notes import warn
from .._numbers import Floats, Ints
from .._results.bare import BareCertificates, Limits, turn_to_tie
from .._results.receipt import as_run, no_receipt, recalibration_note
from .._storage.files import FilePath
from ..stats._procedure import Procedure
from ..stats._settings import checked_alpha
from .certify import describe
from .cost import Plan, price
from .draws import Chunk, Draws, bare_scores, check_errors, chunks
from .evidence import EvidenceCollector
from .rates import is_ideal, site_rates, turned_by_rounding
from .trials import Trials, groups, open_trials

_STEP = 1e-3
"""The turn of a central difference. Its truncation and its rounding are about equal there."""
_MOST_DENSE_QUBITS, _MOST_DENSE_CLASSES = 8, 16


def certify_bare(
    runner: Runner,
    pub: Pub,
    classes: Labels,
    run: Run,
    alpha: float,
    journal: FilePath | None,
    progress: bool | None,
) -> BareCertificates:
    """Whatever can be refused is refused before the first shot."""
    _refuse_a_head(runner)
    alpha, table = checked_alpha(alpha), _without_noise(InputTable.of(runner.model, [pub]))
    procedure = None if runner.engine.info.exact else _counting_shots(runner, alpha)
    rates = site_rates(runner, table)
    metadata = describe_bare(runner, pub)
    metadata.update(no_receipt(), job_ids=[], complete=True)
    if procedure is None:
        label, limits = _exact_limits(runner, table, rates, run.seed, progress)
    else:
        forecast = Forecast(runner.pace(table.states, noisy=False), "pass fewer inputs or shots")
        forecast.expect(len(table), len(table))
        seconds = _price(runner, table, procedure).seconds if runner.remote else 0.0
        collector = EvidenceCollector(
            runner, table, procedure, Purpose.BARE, run, journal, draws=_Shots
        )
        run.expect(seconds)  # The collector would price each shot as a row of its own.
        evidence = collector.collect(progress)
        decision, complete = evidence.decision, evidence.budget_spent is None
        turns = turn_to_tie(decision.p_top_lower, decision.p_rival_upper)
        label, limits = decision.label, Limits(rates, turns[:, None])
        metadata.update(alpha=alpha, counts=decision.counts.reshape(*pub.shape, -1))
        metadata.update(collector.receipt, job_ids=evidence.job_ids, complete=complete)
        own, ran_on = [*map(list, runner.engine.info.layouts)], metadata["layouts"]
        metadata["site_qubits"] = as_run(metadata["site_qubits"], own, ran_on)
        for note in filter(None, [recalibration_note(metadata), _moved_note(own, ran_on)]):
            metadata["notes"].append(note)
            warn(note)
    metadata["seed"] = run.seed.value
    return BareCertificates(classes[label], limits, pub.shape, metadata)


def _moved_note(own: list[list[int]], ran_on: list[list[int]]) -> str | None:
    if own == ran_on:
        return None
    return (
        f"The run kept the qubits {ran_on[0]} that it began on, so the bound is about those, and "
        f"not about this classifier's {own[0]}."
    )


def describe_bare(runner: Runner, pub: Pub) -> dict[str, Any]:
    """The metadata of a statement about the bare circuit, which is certain unless it says not."""
    # Sigma plays no part, so no site counts as unsmoothed.
    metadata = describe(runner, replace(pub, sigma=np.ones_like(pub.sigma)))
    del metadata["sigma"]
    metadata["alpha"] = 0.0
    if runner.engine.info.layouts and len(runner.copies.layouts) > 1:
        metadata["notes"].append(
            f"This is about the first copy alone, on the qubits {list(runner.copies.layouts[0])}."
        )
    if runner.shots is not None:
        metadata["notes"].append(
            f"This is about the most probable class, not the plurality of {runner.shots} shots."
        )
    return metadata


def plan_bare(runner: Runner, table: InputTable, options: dict[str, Any]) -> Plan:
    """The cost of `certify_bare` on a device, after the checks that it would make."""
    if unknown := sorted(set(options) - {"alpha", "journal", "budget", "progress"}):
        raise TypeError(f"{unknown[0]!r} is not an option of certify_bare; leave it out")
    _refuse_a_head(runner)
    if runner.shots is None:
        return price(runner, [], None)
    procedure = _counting_shots(runner, checked_alpha(options.get("alpha", 0.001)))
    site_rates(runner, table)
    return _price(runner, _without_noise(table), procedure)


def _price(runner: Runner, table: InputTable, procedure: Procedure) -> Plan:
    shots = _Shots.on(runner, table, procedure, 0, Purpose.BARE)
    wanted = shots.chunks(0, np.arange(len(table)), runner.capacity(table.states))
    return price(runner, ((shots.outline(chunk), 1) for chunk in wanted), None)


def _refuse_a_head(runner: Runner) -> None:
    if runner.model.head is not None:
        raise ValueError(
            "a bound on the bare circuit needs class scores that are linear in the state, but this "
            "classifier has a head; use certify, or write a linear head as observables"
        )


def _without_noise(table: InputTable) -> InputTable:
    return replace(table, sigma=np.broadcast_to(0.0, table.sigma.shape))


class _Shots(Draws):
    """Each shot is a draw that votes for its outcome's class, and an input's shots are one row."""

    def pace(self, runner: Runner) -> None:
        """An engine's pace is that of a row, so `certify_bare` makes the forecast itself."""

    def chunks(self, look: int, inputs: Ints, capacity: tuple[int, int]) -> Iterator[Chunk]:
        for chunk in chunks(look, inputs, 0, 1, capacity):
            yield chunk._replace(
                spans=[(i, 0, self.procedure.num_samples) for i, *_ in chunk.spans]
            )

    def outline(self, chunk: Chunk) -> Batch:
        one_each = chunk._replace(spans=[(index, 0, 1) for index, *_ in chunk.spans])
        return replace(super().outline(one_each), name=chunk.name)

    def batch(self, chunk: Chunk) -> Batch:
        return self.outline(chunk)

    def reduce(self, chunk: Chunk, answer: Scores) -> Ints:
        return np.rint(answer.values * self.procedure.num_samples).astype(np.int64)


def _counting_shots(runner: Runner, alpha: float) -> Procedure:
    readout, shots = runner.model.readout, runner.shots or 0
    if isinstance(readout, ObservableReadout):
        raise ValueError(
            f"on {runner.engine.info.name} the bare bound counts shots by class, which observables "
            "do not give; use clf.with_options(sampler=None) or a NoisySimulator, or certify"
        )
    try:
        return Procedure.choose(
            num_classes=readout.num_classes,
            num_samples=shots,
            alpha=alpha,
            exhaustive=readout.exhaustive,
        )
    except ValueError as error:
        raise ValueError(
            f"the bare bound takes one row of shots an input, and {shots} shots prove nothing at "
            f"alpha={alpha:g} even if all agree; use clf.with_options(shots=4096)"
        ) from error


def _exact_limits(
    runner: Runner, table: InputTable, rates: Floats, seed: Seed, progress: bool | None
) -> tuple[Ints, Limits]:
    """Each input's class, and both bounds against each of its rivals."""
    readout, (size, width) = runner.model.readout, rates.shape
    if size > (most := MAX_BYTES // (32 * width * readout.num_classes)):
        raise ValueError(
            f"the slopes of {size:,} inputs by {width:,} sites do not fit in 2 GB for "
            f"{readout.num_classes} classes; pass at most {most:,} inputs at a time"
        )
    scores = bare_scores(runner, table, seed)
    label, others = scores.argmax(axis=1), np.arange(readout.num_classes - 1)
    rivals = others + (others >= label[:, None])
    top, rival = scores.max(axis=1, keepdims=True), np.take_along_axis(scores, rivals, axis=1)
    rounding = readout.scale * (TIE_TOLERANCE + turned_by_rounding(table, rates))[:, None]
    leads = top - rival - 2 * rounding
    low, high = _ranges(readout, label, rivals, is_ideal(runner))
    if isinstance(readout, ObservableReadout):
        # The lead is the chance of one outcome of a measurement, stretched from low to high.
        span = np.where(high > low, high, low + 1) - low
        now, tied = (np.arcsin(np.sqrt(np.clip((x - low) / span, 0, 1))) for x in (leads, 0))
        turns = np.where(leads > 0, np.where(low > 2 * rounding, np.inf, 2 * (now - tied)), 0)
    else:
        turns = turn_to_tie(top - rounding, rival + rounding)
    if not _moves_every_site(runner, table):
        return label, Limits(rates, turns)
    curvatures, slopes = (high - low) / 2, np.empty((*rivals.shape, width))
    with open_trials(runner, table, seed, "Slopes", 2 * size * width, progress) as trials:
        for inputs in groups(size, 2 * width * readout.num_classes):
            rises = _rises(trials, table, inputs, rates[inputs])
            own = np.take_along_axis(rises, label[inputs, None, None], axis=1)
            theirs = np.take_along_axis(rises, rivals[inputs, :, None], axis=1)
            # By unit of turn the lead's third derivative is at most its curvature too.
            slack = curvatures[inputs] * _STEP**2 / 6 + 2 * rounding[inputs] / _STEP
            slopes[inputs] = (np.abs(own - theirs) + slack[..., None]) * rates[inputs, None]
    return label, Limits(rates, turns, leads, slopes, curvatures)


def _moves_every_site(runner: Runner, table: InputTable) -> bool:
    """A site that the engine cannot move would seem to have no slope."""
    step = _STEP * np.array([1, -1])[:, None, None]
    try:
        for error in np.broadcast_to(step, (2, *table.error.shape)):
            check_errors(runner, replace(table, error=error))
    except ValueError:
        return False
    return True


def _rises(trials: Trials, table: InputTable, inputs: Ints, rates: Floats) -> Floats:
    """Central differences of the scores by unit of turn, with shape (inputs, classes, sites)."""
    width, is_factor = rates.shape[1], np.equal(table.model.site_kinds, AMPLITUDE)
    steps = np.divide(_STEP, rates, out=np.zeros_like(rates), where=rates > 0)

    def errors(places: Ints, numbers: Ints) -> Floats:
        sites, found = numbers // 2, np.zeros((len(places), width))
        shifts = steps[places, sites] * np.where(numbers % 2, -1, 1)
        found[np.arange(len(places)), sites] = np.log1p(shifts, where=is_factor[sites], out=shifts)
        return found

    scores = trials.scores(inputs, 2 * width, errors, precise=True)
    return np.asarray((scores[:, ::2] - scores[:, 1::2]).transpose(0, 2, 1) / (2 * _STEP))


def _ranges(readout: Readout, label: Ints, rivals: Ints, ideal: bool) -> tuple[Floats, Floats]:
    """The least and the most that each input's lead over each rival can be, in any state."""
    if not isinstance(readout, ObservableReadout):
        return np.full(rivals.shape, -1.0), np.ones(rivals.shape)
    operators, ends = readout.operators, np.empty((*rivals.shape, 2))
    # A device measures the terms in several bases, and with noise their sum may leave its spectrum.
    exact = ideal and len(operators) <= _MOST_DENSE_CLASSES
    for own in np.unique(label):
        others = (operator for index, operator in enumerate(operators) if index != own)
        ends[label == own] = [_range(operators[own] - other, exact) for other in others]
    slack = TIE_TOLERANCE * readout.scale
    return ends[..., 0] - slack, ends[..., 1] + slack


def _range(operator: SparsePauliOp, exact: bool) -> tuple[float, float]:
    operator = operator.simplify(atol=0, rtol=0)
    z, x, coefficients = operator.paulis.z, operator.paulis.x, operator.coeffs.real
    support, is_constant = (z | x).any(axis=0), ~(z | x).any(axis=1)
    if exact and 0 < support.sum() <= _MOST_DENSE_QUBITS:
        paulis = PauliList.from_symplectic(z[:, support], x[:, support])
        values = np.linalg.eigvalsh(SparsePauliOp(paulis, coefficients).to_matrix())
        return values[0], values[-1]
    centre, reach = coefficients[is_constant].sum(), np.abs(coefficients[~is_constant]).sum()
    return centre - reach, centre + reach
