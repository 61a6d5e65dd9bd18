"""Shortest walks in a network with cycles, for lengths that are not negative."""

from __future__ import annotations

from copy import copy
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from cpe_opt.sets.path.network import Network
from cpe_solvers.arrays import IN, Face, Integers, Vector

if TYPE_CHECKING:
    from scipy.sparse import csr_array


@dataclass(frozen=True)
class Tree:
    """Shortest walks from one node: their lengths, and each one's last arc or -1."""

    distance: Vector
    last: Integers


class Walks:
    """Dijkstra's method on fixed arcs. They may be parallel, and a length may be zero or infinite."""

    def __init__(self, node_count: int, tail: Integers, head: Integers) -> None:
        from scipy.sparse import csr_array

        self._tail, self._head = tail, head
        pairs, self._pair = np.unique(tail * node_count + head, return_inverse=True)
        starts = np.searchsorted(pairs, np.arange(node_count + 1) * node_count)
        layout = (pairs % node_count).astype(np.int32), starts.astype(np.int32)
        self._graph = csr_array((np.zeros(len(pairs)), *layout), shape=(node_count, node_count))

    def distances(self, lengths: Vector, origins: Integers) -> Vector:
        """One row per origin."""
        from scipy.sparse.csgraph import dijkstra

        return np.asarray(dijkstra(self._weighted(lengths), indices=origins))

    def tree(self, lengths: Vector, origin: int) -> Tree:
        from scipy.sparse.csgraph import dijkstra

        graph = self._weighted(lengths)
        (distance,), (previous,) = dijkstra(graph, indices=[origin], return_predecessors=True)
        arcs = np.flatnonzero((previous[self._head] == self._tail) & (lengths == graph.data[self._pair]))
        last = np.full(len(distance), -1)
        last[self._head[arcs]] = arcs
        return Tree(distance, last)

    def _weighted(self, lengths: Vector) -> csr_array[np.float64, tuple[int, int]]:
        graph = copy(self._graph)  # shares the layout, and skips SciPy's checks of it
        graph.data = np.full(len(graph.data), np.inf)
        np.minimum.at(graph.data, self._pair, lengths)
        return graph


class Roads:
    """What shortest walks on one face need, whatever the weights."""

    def __init__(self, network: Network, fixed: Face) -> None:
        self.network, self.fixed = network, fixed
        self.required = fixed[network.arm] == IN
        # One arc for each edge.
        self.edges = np.unique(network.arm, return_index=True)[1]
        self.forward = Walks(network.node_count, network.tail, network.head)
        self.backward = Walks(network.node_count, network.head, network.tail)

    @cached_property
    def neighbours(self) -> list[list[tuple[int, int]]]:
        """For each node, its edges as (arm, other end), whatever their direction."""
        network = self.network
        neighbours: list[list[tuple[int, int]]] = [[] for _ in range(network.node_count)]
        for arm, start, end in np.stack([network.arm, network.tail, network.head])[:, self.edges].T.tolist():
            neighbours[start].append((arm, end))
            neighbours[end].append((arm, start))
        return neighbours
