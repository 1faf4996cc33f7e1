"""The errors that a search found. It must never present a failed search as a proof."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from .._arrays import Bools, Floats
from .._model.labels import Labels
from . import table


@dataclass(frozen=True, eq=False, repr=False)
class FoundErrors:
    """For each input, the smallest error found that changes its answer, from :meth:`.find_error`.

    Smaller ones may exist, and one may exist where none was found.

    Attributes:
        found: Whether an error was found, and confirmed by running it.
        error: That error at each site, as ``error=`` takes it; all 0 where none was found.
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
