"""Bounds on the errors that the circuit survives without smoothing.

The classifier calls `certify_bare`. An exact engine gives the scores and their slopes, and every
rounding is taken to the safe side. A sampler gives one row of shots an input, which count as
votes. `Limits` has the two inequalities, and `rates` what they rest on.
"""

from typing import Any

import numpy as np
from qiskit.quantum_info import PauliList, SparsePauliOp

from .._engines.select import Runner
from .._execution.budget import Plan, require_shots
from .._execution.execute import Controls, execute, free_receipt, plan
from .._execution.streams import Purpose
from .._model.labels import Labels
from .._model.pubs import MAX_BYTES, InputTable, Pub
from .._model.readout import ObservableReadout, Readout
from .._model.sites import AMPLITUDE
from .._model.votes import TIE_TOLERANCE
from .._numbers import Floats, Ints
from .._results.bare import BareCertificates, BareMetadata, Limits, turn_to_tie
from ..stats._procedure import Procedure
from ..stats._settings import checked_alpha
from .rates import is_ideal, site_rates, turned_by_rounding
from .sampling import Sampling, class_scores
from .statistic import ShotCounts
from .subject import Description, describe
from .trials import Trials, check_movable, groups

_STEP = 1e-3
"""The turn of a central difference. Its truncation and its rounding are about equal there."""
_ADJOINT_ROUNDING = 100
"""The most rounding of a lead's slope by unit of turn, as a multiple of that of a score.

The adjoint method takes a state through the circuit three times, a lead has twice a score's scale,
and a gate turns its decomposition by a few times its own turn. That makes less than half of this.
"""
_SITES_A_RIVAL = 16  # With fewer, differences take too little time to compile a kernel for.
_MAX_DENSE_QUBITS = 8  # Up to here, the eigenvalues of a lead are computed and not bounded.
_MAX_DENSE_CLASSES = 16  # Each pair of classes takes one such computation.


def certify_bare(
    runner: Runner, pub: Pub, classes: Labels, alpha: float, controls: Controls
) -> BareCertificates:
    """The arguments are validated before the first shot."""
    _refuse_a_head(runner)
    alpha, table = checked_alpha(alpha), InputTable.of(runner.model, [pub]).without_noise()
    if runner.engine.info.exact:
        rates = site_rates(runner, table)
        # An exact engine costs nothing, so it has no use for the budget or the journal.
        controls = Controls(controls.seed, progress=controls.progress)
        label, limits = _exact_limits(runner, table, rates, controls)
        subject = describe(runner, pub, runner.engine.info.notes, bare=True)
        receipt = free_receipt(controls.seed.value)
        metadata = BareMetadata(**dict(subject), **dict(receipt), alpha=0.0)
        return BareCertificates(classes[label], limits, pub.shape, metadata)
    runner.pace(table.states, noisy=False)  # No other remedy helps a circuit that is too wide.
    task = _shot_counting(runner, table, alpha, controls.seed.value)
    rates, description = site_rates(runner, table), Description(task, pub, bare=True)
    decision, receipt, _ = execute(task, controls)
    limits = Limits(rates, turn_to_tie(decision.p_top_lower, decision.p_rival_upper)[:, None])
    counts = decision.counts.reshape(*pub.shape, -1)
    metadata = BareMetadata(**description.completed(receipt), alpha=alpha, counts=counts)
    return BareCertificates(classes[decision.label], limits, pub.shape, metadata)


def plan_bare(runner: Runner, table: InputTable, alpha: float) -> Plan:
    """The cost of `certify_bare` on a device, after the checks that it would make."""
    _refuse_a_head(runner)
    require_shots(runner)
    task = _shot_counting(runner, table.without_noise(), checked_alpha(alpha), 0)
    site_rates(runner, table)
    return plan([task])


def _refuse_a_head(runner: Runner) -> None:
    if runner.model.head is not None:
        raise ValueError(
            "a bound on the bare circuit needs class scores that are linear in the state, but this "
            "classifier has a head; use certify, or write a linear head as observables"
        )


def _shot_counting(runner: Runner, table: InputTable, alpha: float, seed: int) -> Sampling:
    readout, shots = runner.model.readout, runner.shots or 0
    if isinstance(readout, ObservableReadout):
        raise ValueError(
            f"on {runner.engine.info.name} the bare bound counts shots by class, which observables "
            "do not give; use clf.with_options(sampler=None) or a NoisySimulator, or certify"
        )
    try:
        procedure = Procedure.choose(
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
    return Sampling(runner, table, ShotCounts(runner.model, procedure), Purpose.BARE, seed)


def _exact_limits(
    runner: Runner, table: InputTable, rates: Floats, controls: Controls
) -> tuple[Ints, Limits]:
    """Each input's class, and both bounds against each of its rivals."""
    readout, (size, width) = runner.model.readout, rates.shape
    if size > (limit := MAX_BYTES // (32 * width * readout.num_classes)):
        raise ValueError(
            f"the slopes of {size:,} inputs by {width:,} sites do not fit in 2 GB for "
            f"{readout.num_classes} classes; pass at most {limit:,} inputs at a time"
        )
    scores = class_scores(runner, table, controls)
    label, others = scores.argmax(axis=1), np.arange(readout.num_classes - 1)
    rivals = others + (others >= label[:, None])
    top, rival = scores.max(axis=1, keepdims=True), np.take_along_axis(scores, rivals, axis=1)
    rounding = readout.scale * (TIE_TOLERANCE + turned_by_rounding(table, rates))[:, None]
    leads = top - rival - 2 * rounding
    # Pulses that change the basis err, and so act like noise on the sum of the terms.
    is_one_operator = is_ideal(runner) and not runner.model.turned_qubits
    low, high = _ranges(readout, label, rivals, is_one_operator)
    if isinstance(readout, ObservableReadout):
        # The lead is the chance of one outcome of a measurement, stretched from low to high.
        span = np.where(high > low, high, low + 1) - low
        now, tied = (np.arcsin(np.sqrt(np.clip((x - low) / span, 0, 1))) for x in (leads, 0))
        turns = np.where(leads > 0, np.where(low > 2 * rounding, np.inf, 2 * (now - tied)), 0)
    else:
        turns = turn_to_tie(top - rounding, rival + rounding)
    if not _moves_every_site(runner, table):
        return label, Limits(rates, turns)
    curvatures, slopes = (high - low) / 2, np.zeros((*rivals.shape, width))
    # A site without a rate has no slope. Differences take two runs for each of the others.
    sites = np.flatnonzero(rates.any(axis=0))
    by_adjoint = runner.engine.info.differentiable and len(sites) > _SITES_A_RIVAL * len(others)
    classes = np.eye(readout.num_classes)

    def bound_slopes(trials: Trials[None]) -> None:
        for inputs in groups(size, 2 * width * readout.num_classes):
            own, found = rates[inputs][:, sites], None
            if by_adjoint:
                contrasts = classes[label[inputs, None]] - classes[rivals[inputs]]
                found = _gradients(trials, inputs, contrasts, len(sites))
                slack = _ADJOINT_ROUNDING * rounding[inputs]
            if found is None or not np.isfinite(found).all():
                rises = _rises(trials, table, inputs, own, sites)
                ours = np.take_along_axis(rises, label[inputs, None, None], axis=1)
                found = (ours - np.take_along_axis(rises, rivals[inputs, :, None], axis=1)) * own[
                    :, None
                ]
                # By unit of turn the lead's third derivative is at most its curvature too.
                slack = curvatures[inputs] * _STEP**2 / 6 + 2 * rounding[inputs] / _STEP
            bounds = np.abs(found) + slack[..., None] * own[:, None]
            slopes[np.ix_(inputs, others, sites)] = np.where(own[:, None] > 0, bounds, 0)

    rows = size * (len(others) if by_adjoint else 2 * len(sites))
    if len(sites):
        execute(Trials(runner, table, sites, "Slopes", rows, bound_slopes), controls)
    return label, Limits(rates, turns, leads, slopes, curvatures)


def _moves_every_site(runner: Runner, table: InputTable) -> bool:
    """A site that the engine cannot move would seem to have no slope."""
    try:
        check_movable(runner, table, _STEP)
        check_movable(runner, table, -_STEP)
    except ValueError:
        return False
    return True


def _gradients(trials: Trials[Any], inputs: Ints, contrasts: Floats, width: int) -> Floats:
    """The slopes of each lead in one run and its reverse, with shape (inputs, rivals, sites)."""
    _, slopes = trials.gradients(
        inputs,
        contrasts.shape[1],
        errors=lambda places, _: np.zeros((len(places), width)),
        contrasts=lambda places, numbers: contrasts[places, numbers],
        precise=True,
    )
    return slopes


def _rises(
    trials: Trials[Any], table: InputTable, inputs: Ints, rates: Floats, sites: Ints
) -> Floats:
    """Central differences of the scores by unit of turn, with shape (inputs, classes, sites)."""
    width, is_factor = rates.shape[1], np.equal(table.model.site_kinds, AMPLITUDE)[sites]
    steps = np.divide(_STEP, rates, out=np.zeros_like(rates), where=rates > 0)

    def errors(places: Ints, numbers: Ints) -> Floats:
        moved, found = numbers // 2, np.zeros((len(places), width))
        shifts = steps[places, moved] * np.where(numbers % 2, -1, 1)
        found[np.arange(len(places)), moved] = np.log1p(shifts, where=is_factor[moved], out=shifts)
        return found

    scores = trials.scores(inputs, 2 * width, errors, precise=True)
    return np.asarray((scores[:, ::2] - scores[:, 1::2]).transpose(0, 2, 1) / (2 * _STEP))


def _ranges(readout: Readout, label: Ints, rivals: Ints, ideal: bool) -> tuple[Floats, Floats]:
    """The least and the most that each input's lead over each rival can be, in any state."""
    if not isinstance(readout, ObservableReadout):
        return np.full(rivals.shape, -1.0), np.ones(rivals.shape)
    operators, ends = readout.operators, np.empty((*rivals.shape, 2))
    # A device measures the terms in several bases, and with noise their sum may leave its spectrum.
    exact = ideal and len(operators) <= _MAX_DENSE_CLASSES
    for own in np.unique(label):
        others = (operator for index, operator in enumerate(operators) if index != own)
        ends[label == own] = [_range(operators[own] - other, exact) for other in others]
    slack = TIE_TOLERANCE * readout.scale
    return ends[..., 0] - slack, ends[..., 1] + slack


def _range(operator: SparsePauliOp, exact: bool) -> tuple[float, float]:
    operator = operator.simplify(atol=0, rtol=0)
    z, x, coefficients = operator.paulis.z, operator.paulis.x, operator.coeffs.real
    support, is_constant = (z | x).any(axis=0), ~(z | x).any(axis=1)
    if exact and 0 < support.sum() <= _MAX_DENSE_QUBITS:
        paulis = PauliList.from_symplectic(z[:, support], x[:, support])
        values = np.linalg.eigvalsh(SparsePauliOp(paulis, coefficients).to_matrix())
        return values[0], values[-1]
    centre, reach = coefficients[is_constant].sum(), np.abs(coefficients[~is_constant]).sum()
    return centre - reach, centre + reach
