"""Where to draw the nodes of a graph."""

from __future__ import annotations

from typing import TypeAlias

import numpy as np
from scipy.sparse import csgraph, csr_array

from cpe_solvers.arrays import Integers, Mask, Vector

_PIVOTS = 30
_MOST_REFINED = 200
_REFINEMENTS = 150

_Links: TypeAlias = "csr_array[np.float64, tuple[int, int]]"


def place_nodes(ends: Integers, chosen: Mask, terminals: tuple[int, int] | None) -> Vector:
    """An (x, y) for each node; `ends` has a row per edge. A path's terminals lie left and right.

    Distances on the page follow distances in hops. NetworkX's layout of that kind takes seconds at 900 nodes.
    """
    count = int(ends.max()) + 1
    links = _links(ends, count)
    if links.nnz > 0.7 * count * (count - 1):  # nearly complete: on a circle, no edge passes through a node
        order = np.arange(count)
        if terminals is None:  # in depth-first order, a tree's edges do not cross
            order = np.argsort(csgraph.depth_first_order(_links(ends[chosen], count), 0)[0])
        points = np.exp(2j * np.pi * order / count)
    else:
        points = _project(links, count)
        if count <= _MOST_REFINED:
            points = _refine(points, _hops(links, np.arange(count)))
    if terminals is not None:
        source, target = terminals
        points = points * np.exp(-1j * np.angle(points[target] - points[source]))
    return np.column_stack([points.real, points.imag]).astype(float)


def _links(ends: Integers, count: int) -> _Links:
    both_ways = np.vstack([ends, ends[:, ::-1]])
    return csr_array((np.ones(len(both_ways)), (both_ways[:, 0], both_ways[:, 1])), shape=(count, count))


def _hops(links: _Links, sources: Integers) -> Vector:
    """Nodes out of reach lie just beyond the farthest."""
    hops: Vector = csgraph.dijkstra(links, unweighted=True, indices=sources)
    hops[np.isinf(hops)] = hops[np.isfinite(hops)].max() + 1
    return hops


def _project(links: _Links, count: int) -> np.ndarray:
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
