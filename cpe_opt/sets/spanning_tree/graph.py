"""What is left of a graph on a face, and its best spanning forest."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from cpe_solvers.arrays import Integers, Mask

# Below this many edges, a Python loop beats NumPy's overhead.
_LOOP_EDGES = 400


@dataclass(frozen=True, slots=True)
class Contraction:
    """A connected graph without loops: the open edges, once the edges fixed in have merged their ends."""

    certain: Mask
    arms: Integers
    ends: Integers  # two rows, with a column for each of `arms`
    nodes: int


def greedy_forest(ends: Integers, nodes: int) -> tuple[Mask, Integers]:
    """The edges that close no cycle with earlier ones, and each node's component, numbered from 0."""
    return (_kruskal if ends.shape[1] < _LOOP_EDGES else _boruvka)(ends, nodes)


def _kruskal(ends: Integers, nodes: int) -> tuple[Mask, Integers]:
    parent = list(range(nodes))
    taken = np.zeros(ends.shape[1], dtype=bool)
    missing = nodes - 1
    for edge, (a, b) in enumerate(zip(*ends.tolist(), strict=True)):
        while a != parent[a]:
            parent[a] = a = parent[parent[a]]
        while b != parent[b]:
            parent[b] = b = parent[parent[b]]
        if a != b:
            parent[a], taken[edge] = b, True
            if not (missing := missing - 1):
                return taken, np.zeros(nodes, dtype=np.int64)
    return taken, _components(np.array(parent))


def _boruvka(ends: Integers, nodes: int) -> tuple[Mask, Integers]:
    taken = np.zeros(ends.shape[1], dtype=bool)
    edges, component = np.arange(len(taken)), np.arange(nodes)
    first, second = ends
    while len(crossing := np.flatnonzero(first != second)):
        edges, first, second = edges[crossing], first[crossing], second[crossing]
        earliest = np.full(nodes, len(edges))
        for end in first, second:
            np.minimum.at(earliest, end, np.arange(len(edges)))
        joining = np.flatnonzero(earliest < len(edges))
        picked = earliest[joining]
        taken[edges[picked]] = True
        own = np.arange(nodes)
        parent = own.copy()
        parent[joining] = first[picked] + second[picked] - joining
        # Of two components that picked each other, the lower becomes the root.
        merged = _components(np.where((parent[parent] == own) & (own < parent), own, parent))
        first, second, component = merged[first], merged[second], merged[component]
        nodes = int(merged.max()) + 1
    return taken, component


def _components(parent: Integers) -> Integers:
    """For each node of a forest, the number of its root."""
    while ((grandparent := parent[parent]) != parent).any():
        parent = grandparent
    return np.take(np.cumsum(parent == np.arange(len(parent))) - 1, parent)
