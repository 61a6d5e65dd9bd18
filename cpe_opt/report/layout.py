"""Places for the nodes of a graph, such that distances on the page follow distances in hops."""

from __future__ import annotations

import numpy as np
from scipy.sparse import coo_array, csgraph

from cpe_solvers.arrays import Integers, Vector

_PIVOTS = 30
_MOST_REFINED = 200
_REFINEMENTS = 150


def place_nodes(ends: Integers, count: int, left_and_right: tuple[int, int] | None) -> Vector:
    """An (x, y) for each of `count` nodes; `ends` has a row per edge. Turned so that two nodes lie level."""
    links = coo_array((np.ones(len(ends)), (ends[:, 0], ends[:, 1])), shape=(count, count)).tocsr()
    links = links + links.T
    if links.nnz > 0.7 * count * (count - 1):  # nearly complete: on a circle, no edge passes through a node
        points = np.exp(2j * np.pi * np.arange(count) / count)
    else:
        points = _project(links, count)
        if count <= _MOST_REFINED:
            points = _refine(points, _hops(links, np.arange(count)))
    if left_and_right is not None:
        left, right = left_and_right
        points = points * np.exp(-1j * np.angle(points[right] - points[left]))
    return np.column_stack([points.real, points.imag]).astype(float)


def _hops(links: object, sources: Integers) -> Vector:
    """Nodes out of reach lie just beyond the farthest."""
    hops: Vector = csgraph.dijkstra(links, unweighted=True, indices=sources)  # type: ignore[call-overload]
    return np.minimum(hops, hops[np.isfinite(hops)].max() + 1)


def _project(links: object, count: int) -> np.ndarray:
    """Multidimensional scaling of the distances to a few far-apart nodes. Points are complex numbers."""
    rows = [_hops(links, np.array([0]))[0]]
    nearest = rows[0]
    for _ in range(min(_PIVOTS, count) - 1):
        rows.append(_hops(links, np.array([nearest.argmax()]))[0])
        nearest = np.minimum(nearest, rows[-1])
    squares = np.array(rows).T ** 2
    squares -= squares.mean(axis=0)
    squares -= squares.mean(axis=1, keepdims=True)
    axes, lengths, _ = np.linalg.svd(squares, full_matrices=False)
    points = axes[:, :2] * np.sqrt(lengths[:2]) @ [1, 1j]
    # Nodes with the same neighbours would coincide.
    jitter = np.random.default_rng(0).normal(size=(count, 2)) @ [1, 1j]
    return np.asarray(points * (rows[1].max() / (2 * np.abs(points).max())) + 0.1 * jitter)


def _refine(points: np.ndarray, hops: Vector) -> np.ndarray:
    """Stress majorisation, with weights of 1 / hops²."""
    weights = np.divide(1, hops**2, out=np.zeros_like(hops), where=hops > 0)
    inverse = np.linalg.pinv(np.diag(weights.sum(axis=1)) - weights, hermitian=True)
    for _ in range(_REFINEMENTS):
        apart = points[:, None] - points
        points = inverse @ (weights * hops / np.maximum(np.abs(apart), 1e-9) * apart).sum(axis=1)
    return points
