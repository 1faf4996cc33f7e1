"""What is proven about the circuit without smoothing, and the errors that a search has found.

An error within a tolerance b *turns* the state by at most ``s = rates @ b``, and both of the
`Limits` are inequalities in s. A failed search must never be presented as a proof.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np

from .._model.arguments import broadcast_shape
from .._model.error_models import ERROR_MODELS
from .._model.labels import Labels
from .._numbers import Bools, Floats
from .._storage.schemas import Array, Metadata
from . import table
from .verdict import Verdict, read_tolerances, verdict_on

_INSIDE = 1 - 1e-12
"""Keeps the largest error within the strict inequalities, whatever the order of the sums."""


class BareMetadata(Metadata):
    counts: Array | None = None
    """From a sampler, the shots for each class."""


class SearchMetadata(Metadata):
    smoothed: bool
    max_size: float
    rule: str | None


def turn_to_tie(top: Floats, rival: Floats) -> Floats:
    """The least turn that can make two classes with these probabilities equally probable.

    The square roots of all probabilities make a unit vector, which turns by at most s / 2.
    """
    gap = np.sqrt(np.clip(top, 0, 1)) - np.sqrt(np.clip(rival, 0, 1))
    return np.asarray(2 * np.arcsin(np.maximum(gap, 0) / np.sqrt(2)))


@dataclass(frozen=True, eq=False)
class Limits:
    """An input keeps its class if, against each rival, one of two inequalities holds.

    To first order it is ``s < turns``. To second order, where the engine gives slopes, it is
    ``slopes @ b + curvatures * s**2 / 2 < leads``.
    """

    rates: Floats
    """Shape (inputs, sites)."""
    turns: Floats
    """Shape (inputs, rivals), as have `leads` and `curvatures`."""
    leads: Floats | None = None
    slopes: Floats | None = None
    """Upper bounds on their sizes, shape (inputs, rivals, sites)."""
    curvatures: Floats | None = None

    def multiples(self, tolerance: Floats, order: int | None = None) -> Floats:
        """How many times a tolerance, of shape (..., inputs, sites), fits within the bounds."""
        turn = (self.rates * tolerance).sum(axis=-1, keepdims=True)
        first = _quotient(self.turns, turn)
        if order == 1 or self.leads is None or self.slopes is None or self.curvatures is None:
            return np.asarray(first.min(axis=-1))
        leads, slope = np.maximum(self.leads, 0), (self.slopes @ tolerance[..., None])[..., 0]
        root = np.sqrt(slope**2 + 2 * self.curvatures * turn**2 * leads)
        second = _quotient(2 * leads, slope + root)
        return np.asarray((second if order == 2 else np.maximum(first, second)).min(axis=-1))


def _quotient(room: Floats, used: Floats) -> Floats:
    with np.errstate(divide="ignore", invalid="ignore"):
        return np.where(room > 0, room / used, 0.0)


class BareCertificates:
    """Errors that the circuit survives without smoothing, from :meth:`.certify_bare`.

    For an input that is not abstained, ``label`` keeps the top score under every error within a
    covered tolerance. On a built-in simulator that is certain. On a sampler, the probability that
    it is claimed and false is at most ``metadata["alpha"]``.

    Attributes:
        label: The class with the top score or the most shots, also where it abstains.
        abstained: Whether nothing is proven, as at a tie.
        metadata: All that defines the claim, as for :class:`.Certificates`. From a sampler it also
            has the ``counts`` of shots for each class.
    """

    label: Labels
    abstained: Bools
    metadata: dict[str, Any]

    def __init__(
        self, label: Labels, limits: Limits, shape: tuple[int, ...], metadata: Metadata
    ) -> None:
        self._limits, self._shape, self._metadata = limits, shape, metadata
        self.label = label.reshape(*shape, *label.shape[1:])
        self.abstained = self.largest_error() == 0
        self.metadata = metadata.view()

    def largest_error(self, *, order: int | None = None) -> Floats:
        """For each input, the largest tolerance that is covered on every site at once.

        Args:
            order: 1 for the first-order (Lipschitz) bound alone, or 2 for the second-order one.
                By default, the better of the two.

        Returns:
            The tolerances, in the shape of the inputs; 0 where nothing is proven.

        Raises:
            ValueError: If the second order is asked for and the engine gave no slopes.
        """
        if order not in (None, 1, 2):
            raise ValueError(f"order must be 1, 2 or None, got {order!r}")
        if order == 2 and self._limits.slopes is None:
            raise ValueError(
                f"the second-order bound needs exact slopes, which {self._metadata.engine} does "
                "not give for these sites; leave order out, or use a built-in simulator"
            )
        ones = np.ones(self._limits.rates.shape[1])
        return (_INSIDE * self._limits.multiples(ones, order)).reshape(self._shape)

    def covers_error(self, tolerance: Any) -> Verdict:
        """Whether errors up to a tolerance, of either sign, on all sites at once are covered.

        Args:
            tolerance: In any form that :meth:`.Certificates.covers_error` takes.

        Returns:
            Which inputs are covered, and what the answer leaves out.

        Raises:
            ValueError: If the tolerance does not fit the sites or the inputs.
        """
        metadata, shape = self._metadata, self._shape
        sites, kinds = metadata.sites, metadata.shown_kinds
        sizes = read_tolerances(tolerance, metadata)
        whole = broadcast_shape("tolerance", sizes, shape)
        inputs = np.broadcast_to(np.arange(self.abstained.size).reshape(shape), whole).ravel()
        parts = (part if part is None else part[inputs] for part in vars(self._limits).values())
        flat = np.broadcast_to(sizes, (*whole, len(sites))).reshape(-1, len(sites))
        covered = (Limits(*parts).multiples(flat) > 1).reshape(whole)  # type: ignore[arg-type]
        noun = ERROR_MODELS[metadata.noise_on].site_noun
        where = f"1 {noun}" if len(sites) == 1 else f"{len(sites)} {noun}s at once"
        error = f"Without smoothing, an error of {table.sizes_in_words(sizes, kinds)} on {where}"
        return verdict_on(metadata, error, covered)

    def __repr__(self) -> str:
        metadata, proven = self._metadata, self.largest_error()[~self.abstained]
        level = f"alpha {metadata.alpha:g} for each input" if metadata.alpha else "certain"
        lines = [
            f"Bare circuit: {proven.size} of {self.abstained.size} certified, {level}",
            f"errors on {metadata.noise_on}, {metadata.engine}",
            *(note.text for note in metadata.notes),
        ]
        if proven.size:
            lines.insert(1, f"largest tolerance: {table.spread_in_words(proven, np.floor)}")
        if not metadata.complete:
            lines.append("The budget ran out before all inputs were decided.")
        return "\n".join(map(table.printable, lines))


@dataclass(frozen=True, eq=False, repr=False)
class FoundErrors:
    """For each input, the smallest error found that changes its answer, from :meth:`.find_error`.

    Smaller ones may exist, and one may exist where none was found.

    Attributes:
        found: Whether an error was found, and confirmed by running it.
        error: That error at each site, in the units of ``error=``; all 0 where none was found.
        size: Its largest entry in the units of a tolerance; NaN where none was found.
        label: The answer without an error.
        new_label: The answer under ``error``.
        metadata: What was searched, as for :class:`.Certificates`, with ``smoothed`` and
            ``max_size``.
    """

    found: Bools
    error: Floats
    size: Floats
    label: Labels
    new_label: Labels
    metadata: dict[str, Any]

    def __repr__(self) -> str:
        metadata, count, total = self.metadata, np.count_nonzero(self.found), self.found.size
        subject = "Smoothed classifier" if metadata["smoothed"] else "Bare circuit"
        level = f", alpha {metadata['alpha']:g} for each" if metadata["smoothed"] else ""
        lines = [f"{subject}: an error changes the answer for {count} of {total} inputs{level}"]
        if count:
            lines.append(f"size: {table.spread_in_words(self.size[self.found], np.ceil)}")
        lines.append(f"errors on {metadata['noise_on']}, {metadata['engine']}")
        if count < total:
            lines.append(
                f"For the other {total - count}, none was found up to a size of "
                f"{metadata['max_size']:.3g}. That does not show that there is none."
            )
        return "\n".join(map(table.printable, [*lines, *metadata["notes"]]))
