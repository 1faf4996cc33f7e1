"""How fast an error at each site can turn the circuit's state.

`bare` calls `site_rates`. A site's *rate* is the sum, over the gate angles that it moves, of the
angle's slope by the site times the spread of the eigenvalues of the angle's generator. Both bare
bounds rest on it, so a rate may be too large but never too small.
"""

from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
from qiskit import QuantumCircuit
from qiskit.circuit import CircuitInstruction, Parameter

from .._circuits.expressions import (
    AngleFunction,
    Tree,
    evaluate,
    linear_form,
    parameters_of,
    read_tree,
)
from .._engines.samplers.idle import idle_sites
from .._engines.select import Runner
from .._engines.simulator import StatevectorEngine, reaching_gates
from .._model.model import Model
from .._model.pubs import InputTable
from .._model.sites import AMPLITUDE
from .._numbers import Floats, real_array

# For each angle of a gate. Most turn one rotation, controlled or not. The axis of r and of
# xx_plus_yy is a rotation about Z before the gate, and its inverse after it.
SPREADS = {
    **dict.fromkeys(("rx", "ry", "rz", "p", "u1", "rxx", "ryy", "rzz", "rzx"), (1,)),
    **dict.fromkeys(("crx", "cry", "crz", "cp", "cu1"), (1,)),
    **dict.fromkeys(("r", "xx_plus_yy", "xx_minus_yy"), (1, 2)),
    **dict.fromkeys(("u", "u3", "cu3"), (1, 1, 1)),
    "u2": (1, 1),
    "cu": (1, 1, 1, 1),
    "global_phase": (0,),
}

_MIN_RATE = 1e-100  # A finite difference divides by it.

_Use = tuple[CircuitInstruction, float]
"""An instruction, and the most times that one execution runs it."""


def is_ideal(runner: Runner) -> bool:
    """Whether nothing but the model's own gates acts on the state."""
    return isinstance(runner.engine, StatevectorEngine)


def site_rates(runner: Runner, table: InputTable) -> Floats:
    """Each input's rates by unit of a tolerance. A circuit that has none is refused."""
    model, ideal = runner.model, is_ideal(runner)
    uses: Iterable[_Use] = _uses(model.template)
    if ideal:
        uses = [(gate.instruction, 1) for gate in reaching_gates(model).gates]
    sums = [_RateTerms(model, uses)]
    # Noise acts between the gates that run, and compiling may turn one rotation into three.
    if (compiled := runner.engine.bare_circuit()) is not None:
        sums.append(_RateTerms(model, _uses(compiled)))
    parts = []
    for rows in table.slices():
        values = table.values_of(rows)
        parts.append(np.max([terms.at(values) for terms in sums], axis=0))
    rates = real_array("the slope of a gate angle by a site", np.concatenate(parts))
    rates += np.pi / 2 * model.turning_sites  # A change of basis is at most one quarter turn.
    for row, state in enumerate(table.states or ()):
        if runner.engine.has_sites_in(state):
            terms = _RateTerms(model, _uses(runner.engine.preparation_with_sites(state)))
            rates[row] += terms.at(table.values_of(slice(row, row + 1)))[0]
    rates[:, idle_sites(model, runner.engine, has_states=table.states is not None)] = 0
    return np.where(rates > 0, np.maximum(rates, _MIN_RATE), 0.0)


def turned_by_rounding(table: InputTable, rates: Floats) -> Floats:
    """For each input, the turn that may be lost where a site is added to a far larger number."""
    model = table.model
    turns = np.empty(len(table))
    sites = {site.parameter for site in model.sites}
    angles = [
        AngleFunction(angle, model.column_of)
        for instruction, _ in _uses(model.template)
        for angle in instruction.params
        if parameters_of(angle) & sites
    ]
    for rows in table.slices():
        values = table.values_of(rows)
        turns[rows] = np.spacing(np.abs(values).max(axis=1)) * rates[rows].sum(axis=1)
        for angle in angles:
            turns[rows] += np.spacing(np.abs(angle(values)))
    return 8 * turns


class _RateTerms:
    """The terms of the rates in one circuit, whose parameters are known by their names."""

    def __init__(self, model: Model, uses: Iterable[_Use]) -> None:
        self._model = model
        self._site_of = {site.parameter.name: index for index, site in enumerate(model.sites)}
        self._column_of = {parameter.name: i for i, parameter in enumerate(model.columns)}
        self._constant = np.zeros(len(model.sites))
        self._varying: list[tuple[int, float, Tree, dict[Parameter, int]]] = []
        for instruction, times in uses:
            for index, angle in enumerate(instruction.params):
                if moved := {p for p in parameters_of(angle) if p.name in self._site_of}:
                    self._add(instruction, angle, moved, _spread(instruction, index, times))

    def at(self, values: Floats) -> Floats:
        rates = np.tile(self._constant, (len(values), 1))
        for site, spread, slope, columns in self._varying:
            point = {parameter: values[:, column] for parameter, column in columns.items()}
            rates[:, site] += spread * np.abs(evaluate(slope, point))
        return rates

    def _add(
        self, instruction: CircuitInstruction, angle: Any, moved: set[Parameter], spread: float
    ) -> None:
        for parameter, slope in self._slopes(instruction, angle, moved).items():
            site, free = self._site_of[parameter.name], parameters_of(slope)
            if isinstance(slope, float):
                self._constant[site] += spread * abs(slope)
            elif all(p.name in self._column_of for p in free):
                columns = {p: self._column_of[p.name] for p in free}
                self._varying.append((site, spread, slope, columns))
            else:
                raise ValueError(
                    f"the slope of {instruction.name}({angle}) follows a loop's variable, so "
                    "a bound on the bare circuit cannot add up its uses; unroll the loop"
                )

    def _slopes(
        self, instruction: CircuitInstruction, angle: Any, moved: set[Parameter]
    ) -> dict[Parameter, Tree]:
        for parameter in moved:
            is_factor = self._model.site_kinds[self._site_of[parameter.name]] == AMPLITUDE
            # The angle is a * exp(u), which is a * (1 + k).
            if is_factor and (nominal := read_tree(angle.assign(parameter, 0.0))) is not None:
                return {parameter: nominal}
        if (form := linear_form(angle, moved)) is None:
            raise ValueError(
                "a bound on the bare circuit needs angles that are linear in the noise sites, "
                f'but it has {instruction.name}({angle}); use clf.with_options(noise_on="angles"), '
                "leave such parameters out with sites=, or use certify, which takes any angle"
            )
        return form.slopes


def _uses(circuit: QuantumCircuit, times: float = 1) -> Iterator[_Use]:
    """Every branch counts as taken, which can only raise a rate."""
    for instruction in circuit.data:
        if not instruction.is_control_flow():
            yield instruction, times
            continue
        rounds = len(instruction.params[0]) if instruction.name == "for_loop" else 1
        for block in instruction.operation.blocks if rounds else ():
            yield from _uses(block, np.inf if instruction.name == "while_loop" else times * rounds)


def _spread(instruction: CircuitInstruction, index: int, times: float) -> float:
    if times == np.inf:
        raise ValueError(
            f"a noise site moves {instruction.name} inside a while loop, where its error can add "
            "up without limit, so the bare circuit has no bound; use a for loop, or certify"
        )
    if not instruction.is_standard_gate() or instruction.name not in SPREADS:
        raise ValueError(
            f"a noise site moves {instruction.name!r}, whose generator is not known, so the bare "
            "circuit has no bound; build it from standard rotations, or leave the site out with "
            "sites="
        )
    return times * SPREADS[instruction.name][index]
