"""Where a device map draws each qubit. Coupled qubits lie about one unit apart."""

import math

import numpy as np
import rustworkx

from .._numbers import Floats

MAX_IN_A_LINE = 10  # More qubits than this are too small to read in one row.
_HERON_ROW = 16
_HERON_PERIOD = 20  # A row, and the four qubits that join it to the next.
_PASSES = 100


def positions(qubits: list[int], pairs: list[tuple[int, ...]]) -> Floats:
    """As on a Heron chip if the couplers fit one; else chains wind in rows, and others spread."""
    graph = rustworkx.PyGraph()
    node = dict(zip(qubits, graph.add_nodes_from(qubits), strict=True))
    graph.add_edges_from_no_data([(node[a], node[b]) for a, b in pairs])
    if len(qubits) > MAX_IN_A_LINE:
        chip = _on_heron(np.array(qubits))
        if pairs and all(math.dist(chip[a], chip[b]) == 1 for a, b in graph.edge_list()):
            return chip
        if (order := _along_chains(graph)) is not None:
            return _in_rows(len(order))[np.argsort(order)]
    return _by_distances(graph)


def _on_heron(qubits: Floats) -> Floats:
    row, place = np.divmod(qubits, _HERON_PERIOD)
    joins = place >= _HERON_ROW
    column = np.where(joins, 4 * (place - _HERON_ROW) + np.where(row % 2, 1, 3), place)
    return np.column_stack([column, -2 * row - joins]).astype(float)


def _along_chains(graph: rustworkx.PyGraph) -> list[int] | None:
    """The nodes, one chain after another; None if the graph has a branch or a ring."""
    order: dict[int, None] = {}
    for start in graph.node_indices():
        if graph.degree(start) > 2:
            return None
        if graph.degree(start) < 2 and start not in order:
            order[start] = None
            order.update(dict.fromkeys(end for _, end in rustworkx.dfs_edges(graph, start)))
    return list(order) if len(order) == len(graph) else None


def _in_rows(count: int) -> Floats:
    width = math.ceil(math.sqrt(1.5 * count))
    row, place = np.divmod(np.arange(count), width)
    return np.column_stack([np.where(row % 2, width - 1 - place, place), -row]).astype(float)


def _by_distances(graph: rustworkx.PyGraph) -> Floats:
    """Classical scaling of the distances in couplers, refined by stress majorization."""
    count = len(graph)
    if count == 1:
        return np.zeros((1, 2))
    steps = rustworkx.distance_matrix(graph, null_value=np.inf)
    steps = np.minimum(steps, 1 + steps[np.isfinite(steps)].max()) * (1 - np.eye(count))
    centre = np.eye(count) - 1 / count
    sizes, axes = np.linalg.eigh(-centre @ steps**2 @ centre / 2)
    points = axes[:, :-3:-1] * np.sqrt(np.maximum(sizes[:-3:-1], 0))
    # Qubits with the same neighbours would start, and stay, on one spot.
    points += np.random.default_rng(0).normal(0, 0.01, points.shape)
    weights = np.divide(1, steps**2, out=np.zeros_like(steps), where=steps > 0)
    solver = np.linalg.pinv(np.diag(weights.sum(axis=1)) - weights, rcond=1e-10, hermitian=True)
    for _ in range(_PASSES):
        apart = points[:, None] - points
        pull = weights * steps / np.maximum(np.linalg.norm(apart, axis=-1), 1e-9)
        points = solver @ (pull[..., None] * apart).sum(axis=1)
    return np.asarray(points @ np.linalg.eigh(points.T @ points)[1][:, ::-1])
