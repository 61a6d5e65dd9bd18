"""The best swap for every edge, given a best spanning tree. Edges are numbered from best to worst."""

from __future__ import annotations

import numpy as np

from cpe_opt.sets.search.swaps import best_swaps
from cpe_solvers.arrays import Integers, Mask

_TABLE_NODES = 64


def find_swaps(ends: Integers, in_tree: Mask) -> tuple[Integers, Integers]:
    """The edges that can be swapped, and each one's partner.

    An edge outside replaces the worst edge on its path in the tree. An edge inside is replaced by the
    best edge whose path passes through it.
    """
    inside, outside = in_tree.nonzero()[0], (~in_tree).nonzero()[0]
    return (_by_table if len(inside) < _TABLE_NODES else _by_lifting)(ends, inside, outside)


def _by_table(ends: Integers, inside: Integers, outside: Integers) -> tuple[Integers, Integers]:
    incidence = np.zeros((len(inside), len(inside) + 1))
    incidence[np.arange(len(inside)), ends[:, inside]] = [[1], [-1]]
    # A tree's incidence matrix without its root has an inverse of 0 and ±1: the paths to the root.
    to_root = np.zeros(incidence.T.shape, dtype=bool)
    to_root[1:] = np.abs(np.linalg.inv(incidence[:, 1:])) > 0.5
    first, second = to_root[ends[:, outside]]
    return best_swaps(outside, inside, first != second)


def _by_lifting(ends: Integers, inside: Integers, outside: Integers) -> tuple[Integers, Integers]:
    """Covers each path with stretches of 2^level edges that run towards the root."""
    parent, upward = _root(ends, inside)
    none = ends.shape[1]
    ancestor, worst, depth = [parent], [upward], (upward >= 0).astype(np.int64)
    while ancestor[-1].any():
        depth += depth[ancestor[-1]]
        worst.append(np.maximum(worst[-1], worst[-1][ancestor[-1]]))
        ancestor.append(ancestor[-1][ancestor[-1]])
    worst_on_path = np.full(len(outside), -1)
    best_cover = np.full((len(ancestor), len(parent)), none)

    def climb(position: Integers, paths: Integers, level: int) -> None:
        nodes = position[paths]
        worst_on_path[paths] = np.maximum(worst_on_path[paths], worst[level][nodes])
        np.minimum.at(best_cover[level], nodes, outside[paths])
        position[paths] = ancestor[level][nodes]

    first, second = ends[:, outside]
    gap = depth[first] - depth[second]
    low, high, gap = np.where(gap > 0, first, second), np.where(gap > 0, second, first), np.abs(gap)
    for level in range(len(ancestor)):
        climb(low, np.flatnonzero(gap & (1 << level) > 0), level)
    for level in reversed(range(len(ancestor) - 1)):
        paths = np.flatnonzero(ancestor[level][low] != ancestor[level][high])
        climb(low, paths, level)
        climb(high, paths, level)
    paths = np.flatnonzero(low != high)
    climb(low, paths, 0)
    climb(high, paths, 0)

    for level in reversed(range(len(ancestor) - 1)):  # each stretch is two of the level below
        np.minimum(best_cover[level], best_cover[level + 1], out=best_cover[level])
        np.minimum.at(best_cover[level], ancestor[level], best_cover[level + 1])
    covered = np.flatnonzero(best_cover[0] < none)
    return np.concatenate([outside, upward[covered]]), np.concatenate([worst_on_path, best_cover[0][covered]])


def _root(ends: Integers, inside: Integers) -> tuple[Integers, Integers]:
    """Each node's parent and the edge to it. Node 0 is its own parent, with edge -1."""
    from scipy.sparse import csr_array
    from scipy.sparse.csgraph import breadth_first_order

    first, second = ends[:, inside]
    tree = csr_array((np.ones(len(inside)), (first, second)), shape=(len(inside) + 1,) * 2)
    parent = np.maximum(breadth_first_order(tree, 0, directed=False)[1], 0).astype(np.int64)
    upward = np.full(len(parent), -1)
    upward[np.where((parent[first] == second) & (first > 0), first, second)] = inside
    return parent, upward
