"""A map of the qubits and couplers that a circuit uses, coloured by the error that each takes."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np
import rustworkx

from .._arrays import Floats
from .._checks import whole_number
from .._model.sites import AMPLITUDE
from .._results.certificates import Certificates
from . import _canvas
from ._certificates import count_inputs, per_input

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_NO_SITE = (0.8, 0.8, 0.8, 1.0)
_PHASE_POSITION = 0.3
"""How far along its coupler, from its own qubit, a phase is marked."""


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
    parts = _tolerated(certificates, index)
    ax = _canvas.axes(ax, (6.4, 3.8))
    from matplotlib import cm, colors

    qubits = sorted({qubit for _, own in parts for qubit in own})
    pairs = sorted({tuple(sorted(own)) for _, own in parts if len(own) == 2})
    place = dict(zip(qubits, _positions(qubits, pairs), strict=True))
    scale = cm.ScalarMappable(colors.Normalize(0, max(parts.values()) or 1), "viridis")

    def colour(part: tuple[bool, tuple[int, ...]]) -> tuple[float, ...]:
        return tuple(scale.to_rgba(np.array([parts[part]]))[0]) if part in parts else _NO_SITE

    size = min(1.0, 3 / len(qubits) ** 0.5)
    for pair in pairs:
        ends = np.transpose([place[qubit] for qubit in pair])
        ax.plot(*ends, color=colour((False, pair)), linewidth=7 * size, gid=f"coupler {pair}")
    for is_phase, own in parts:
        if is_phase:
            spot = place[own[0]] + _PHASE_POSITION * (place[own[1]] - place[own[0]])
            ax.plot(*spot, "D", color=colour((True, own)), mec="white", ms=11 * size)
    for qubit in qubits:
        fill = colour((False, (qubit,)))
        ax.plot(*place[qubit], "o", color=fill, mec="black", ms=26 * size, gid=f"qubit {qubit}")
        ink = "black" if sum(fill[:3]) > 1.4 else "white"
        ax.annotate(str(qubit), place[qubit], color=ink, ha="center", va="center", size=10 * size)
    ax.set_aspect("equal", adjustable="datalim")
    ax.margins(0.12)
    ax.set_axis_off()
    drives = AMPLITUDE in certificates.metadata["site_kinds"]
    unit = "a fraction for qubits, else rad" if drives else "rad"
    ax.figure.colorbar(scale, ax=ax, label=f"Error tolerated alone\n({unit})")
    return ax


def _tolerated(
    certificates: Certificates, index: int | None
) -> dict[tuple[bool, tuple[int, ...]], float]:
    """The least tolerance of each part, by whether it is a phase and by its qubits."""
    size, metadata = count_inputs(certificates), certificates.metadata
    rows = slice(None) if index is None else [whole_number("index", index, least=0, most=size - 1)]
    lengths = np.median(per_input(certificates, "semi_axes")[rows], axis=0)
    parts: dict[tuple[bool, tuple[int, ...]], float] = {}
    sites = zip(metadata["site_kinds"], metadata["site_qubits"], lengths, strict=True)
    for kind, qubits, length in sites:
        if len(qubits) in (1, 2):
            part = (True, tuple(qubits)) if kind == "phase" else (False, tuple(sorted(qubits)))
            tolerance = -np.expm1(-length) if kind == AMPLITUDE else length
            parts[part] = min(parts.get(part, np.inf), tolerance)
    if not parts:
        raise ValueError(
            "these certificates have no site that lies on a qubit or a coupler; certify with "
            'noise_on="calibration", or draw them with plots.semi_axes'
        )
    return parts


def _positions(qubits: list[int], pairs: list[tuple[int, ...]]) -> Floats:
    """Points whose distances are near those in couplers, so that a chain is a straight line."""
    graph = rustworkx.PyGraph()
    node = dict(zip(qubits, graph.add_nodes_from(qubits), strict=True))
    graph.add_edges_from_no_data([(node[a], node[b]) for a, b in pairs])
    steps = rustworkx.distance_matrix(graph, null_value=np.inf)
    steps = np.minimum(steps, 1 + steps[np.isfinite(steps)].max()) * (1 - np.eye(len(qubits)))
    angles = np.pi * np.arange(len(qubits)) / len(qubits)
    points = np.column_stack([-np.cos(angles), np.sin(angles)])
    for _ in range(300):  # Stress majorization; each pass lowers the squared misfit.
        apart = points[:, None] - points
        ratio = steps / np.maximum(np.linalg.norm(apart, axis=-1), 1e-9)
        points = (ratio[..., None] * apart).mean(axis=1)
    return np.asarray(points @ np.linalg.eigh(points.T @ points)[1][:, ::-1])
