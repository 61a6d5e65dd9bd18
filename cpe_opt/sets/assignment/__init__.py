"""Bipartite matchings that cover the smaller side."""

from __future__ import annotations

from collections.abc import Hashable
from math import log
from typing import Any

import numpy as np

from cpe_opt.sets.assignment import counting, cycles, listing
from cpe_opt.sets.assignment.bipartite import Bipartite
from cpe_opt.sets.base import DecisionSet, Recipe
from cpe_opt.sets.graphs import Edges, Pair, graph_of, number_nodes, read_edges, refuse_isolated_nodes
from cpe_opt.sets.labels import check_size, read_count
from cpe_opt.sets.search import constraints
from cpe_opt.sets.search.faces import per_face
from cpe_solvers.arrays import IN, OPEN, Face, Mask, Vector, whole_face
from cpe_solvers.errors import Error
from cpe_solvers.family import Margins
from cpe_solvers.linear import LinearDescription

MAX_CELLS = 25_000_000


class Assignment(DecisionSet):
    """Each node of the smaller side gets `capacity` partners, and each node of the other at most one.

    An edge is `(left, right)`, and the two sides have separate names. On a tie, left is the smaller side.

    >>> import cpe_opt as cpe
    >>> hours = {("Ana", "weld"): 1, ("Ana", "paint"): 2, ("Ben", "weld"): 2, ("Ben", "paint"): 9}
    >>> cpe.explore(cpe.Assignment(list(hours)), lambda trial: hours[trial.arm], goal="min", budget=100).best
    (('Ana', 'paint'), ('Ben', 'weld'))
    """

    def __init__(self, edges: Edges, capacity: int = 1) -> None:
        self.edges = read_edges(edges) if (graph := graph_of(edges)) is None else _orient(graph)
        self.arms = tuple(self.edges)
        self.capacity = read_count(capacity, "capacity")
        sides = [number_nodes(side) for side in zip(*self.edges.values(), strict=True)]
        (self._row, rows), (self._column, columns) = sorted(sides, key=lambda side: len(side[1]))
        self._shape = len(rows), len(columns)
        if self.common_size() > len(columns):
            raise Error(
                f"no assignment exists: {len(rows)} nodes with capacity {self.capacity} need "
                f"{self.common_size()} partners, and the other side has {len(columns)}"
            )
        check_size(
            self.common_size() * len(columns), MAX_CELLS, "pairs (smaller side × capacity × larger side)"
        )
        if self.maximize(np.zeros(len(self.arms)), whole_face(len(self.arms))) is None:
            raise Error("no assignment exists: these edges cannot give the whole smaller side its partners")

    def maximize(self, weights: Vector, fixed: Face) -> Mask | None:
        if (graph := self._graph(fixed)) is None or (matched := graph.match(weights[graph.arms])) is None:
            return None
        return graph.complete(matched)

    def margins(self, weights: Vector, fixed: Face) -> Margins | None:
        if (graph := self._graph(fixed)) is None or (matched := graph.match(weights[graph.arms])) is None:
            return None
        return cycles.margins(graph, weights[graph.arms], matched)

    def list_sets(self, fixed: Face, limit: int) -> Mask | None:
        if (log_fewest := self._log_fewest(fixed)) is None:
            return np.empty((0, len(fixed)), dtype=bool)
        if limit < 1 or log_fewest > log(limit + 0.5):
            return None
        graph = self._feasible_graph(self._tighten(fixed))
        if len(graph.arms) - graph.rows - graph.columns > limit:  # the polytope has more dimensions
            return None
        try:
            return listing.list_matchings(graph, limit)
        except listing.DeadEnds:
            return super().list_sets(fixed, limit)

    def common_size(self) -> int:
        return self._shape[0] * self.capacity

    def linear(self) -> LinearDescription:
        rows, columns = self._shape
        high = np.repeat([self.capacity, 1], self._shape)
        low = np.repeat([self.capacity, 1 if self.common_size() == columns else -np.inf], self._shape)
        nodes, width = np.concatenate([self._row, rows + self._column]), len(self.arms)
        degrees = constraints.sums(nodes, np.tile(np.arange(width), 2), width, low, high)
        return constraints.binary(degrees, is_hull=True)

    def _recipe(self) -> Recipe:
        return Recipe("Assignment", {"edges": self.edges, "capacity": self.capacity})

    def _describe(self) -> str:
        capacity = f", capacity {self.capacity}" if self.capacity > 1 else ""
        return f"Assignment({self._shape[0]:,} x {self._shape[1]:,}, {len(self.arms):,} edges{capacity})"

    def _log_set_bound(self, fixed: Face) -> Vector:
        return self._bounds(fixed)[0]

    def _log_neighbour_bound(self, fixed: Face) -> Vector:
        return self._bounds(fixed)[1]

    @per_face
    def _bounds(self, fixed: Face) -> tuple[Vector, Vector]:
        return counting.bounds(self._feasible_graph(fixed))

    @per_face
    def _log_fewest(self, fixed: Face) -> float | None:
        """The log of a lower bound on the face's sets. None if it has none."""
        if (graph := self._graph(fixed)) is None or graph.match(np.zeros(len(graph.arms))) is None:
            return None
        return listing.log_fewest(graph)

    def _feasible_graph(self, fixed: Face) -> Bipartite:
        if (graph := self._graph(fixed)) is None:
            raise ValueError("the face has no set")
        return graph

    @per_face
    def _graph(self, fixed: Face) -> Bipartite | None:
        certain = fixed == IN
        need = self.capacity - np.bincount(self._row[certain], minlength=self._shape[0])
        taken = np.bincount(self._column[certain], minlength=self._shape[1])
        arms = np.flatnonzero((fixed == OPEN) & (need > 0)[self._row] & (taken == 0)[self._column])
        degree = np.bincount(self._row[arms], minlength=len(need))
        if need.min() < 0 or taken.max() > 1 or (degree < need).any():
            return None
        return Bipartite(certain, arms, self._row[arms], self._column[arms], need)


def _orient(graph: Any) -> dict[Hashable, Pair]:
    """A NetworkX graph's edges from left to right. An undirected graph lists them either way round."""
    edges = read_edges(graph)
    refuse_isolated_nodes(graph)
    if graph.is_directed():
        return edges
    on_right = dict(graph.nodes(data="bipartite"))
    if None in on_right.values():
        reached = [next(iter(graph))]
        on_right = {reached[0]: False}
        for node in reached:
            fresh = [other for other in graph[node] if other not in on_right]
            on_right.update(dict.fromkeys(fresh, not on_right[node]))
            reached += fresh
        if len(reached) < len(graph):
            raise Error("the graph's sides are ambiguous: give each node a `bipartite` attribute, 0 or 1")
    oriented: dict[Hashable, Pair] = {}
    for first, second, *key in graph.edges:
        if bool(on_right[first]) == bool(on_right[second]):
            raise Error(f"the graph is not bipartite: {first!r} and {second!r} are on the same side")
        pair = (second, first) if on_right[first] else (first, second)
        oriented[*pair, *key] = pair
    return oriented
