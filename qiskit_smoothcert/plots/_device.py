"""A map of the qubits and couplers that a circuit uses, coloured by the error that each takes."""

from __future__ import annotations

from typing import TYPE_CHECKING

from .._numbers import whole_number
from .._results import figures
from .._results.certificates import Certificates
from ._certificates import count_inputs

if TYPE_CHECKING:
    from matplotlib.axes import Axes


def device_map(
    certificates: Certificates, *, index: int | None = None, ax: Axes | None = None
) -> Axes:
    """Draw the qubits and couplers in use, coloured by how far each alone may be off.

    A disc is a qubit's drive, a line is a coupler, and a diamond is the phase that the coupler puts
    on the nearer qubit. What has several sites shows the least tolerant, and what has none is grey.

    Args:
        certificates: The certificates, for any ``noise_on`` but ``"parameters"``.
        index: The input to show. By default, the median over all, an abstention counting as 0.
        ax: Where to draw.
    """
    size = count_inputs(certificates)
    rows = slice(None) if index is None else [whole_number("index", index, least=0, most=size - 1)]
    if not figures.has_map(certificates._record):
        raise ValueError(
            "these certificates have no site that lies on a qubit or a coupler; certify with "
            'noise_on="calibration", or draw them with plots.semi_axes'
        )
    return figures.device_map(certificates._record, rows, ax)
