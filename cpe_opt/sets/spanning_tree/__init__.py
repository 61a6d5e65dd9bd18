"""Spanning trees."""

from __future__ import annotations

from dataclasses import replace
from itertools import chain

import numpy as np

from cpe_opt.sets.base import DecisionSet, Recipe
from cpe_opt.sets.edges import Edges, graph_of, number_nodes, read_edges, refuse_isolated_nodes
from cpe_opt.sets.search import constraints
from cpe_opt.sets.search.faces import per_face
from cpe_opt.sets.search.swaps import swap_margins
from cpe_opt.sets.spanning_tree import counting
from cpe_opt.sets.spanning_tree.graph import Contraction, greedy_forest
from cpe_opt.sets.spanning_tree.replacements import find_swaps
from cpe_solvers.arrays import IN, OPEN, Face, Integers, Mask, Vector
from cpe_solvers.errors import Error
from cpe_solvers.family import Margins
from cpe_solvers.linear import LinearDescription, Rows


class SpanningTree(DecisionSet):
    """Edges that connect all nodes without a cycle. Their direction is ignored."""

    is_matroid = True

    def __init__(self, edges: Edges) -> None:
        self.edges = read_edges(edges)
        self.arms = tuple(self.edges)
        if (graph := graph_of(edges)) is not None:
            refuse_isolated_nodes(graph)
        numbers, nodes = number_nodes(chain.from_iterable(self.edges.values()))
        self._ends, self._nodes = numbers.reshape(-1, 2).T.copy(), len(nodes)
        _, component = greedy_forest(self._ends, self._nodes)
        if component.any():
            apart = nodes[np.argmax(component != component[0])]
            raise Error(f"no spanning tree exists: no edges lead from {nodes[0]!r} to {apart!r}")

    def maximize(self, weights: Vector, fixed: Face) -> Mask | None:
        return None if (graph := self._contract(fixed)) is None else _best_tree(graph, weights)[0]

    def margins(self, weights: Vector, fixed: Face) -> Margins | None:
        if (graph := self._contract(fixed)) is None:
            return None
        chosen, ranked, ends = _best_tree(graph, weights)
        edges, partners = find_swaps(ends, chosen[ranked])
        return swap_margins(weights, chosen, ranked[edges], ranked[partners])

    def list_sets(self, fixed: Face, limit: int) -> Mask | None:
        if (graph := self._contract(fixed)) is None:
            return np.empty((0, len(fixed)), dtype=bool)
        # Each edge outside a tree gives another tree; so does each edge inside, once bridges are contracted.
        if len(graph.arms) - graph.nodes + 2 > limit:
            return None
        graph = self._contract(self._tighten(fixed)) or graph
        return None if graph.nodes > limit else counting.list_trees(graph, limit)

    def common_size(self) -> int:
        return self._nodes - 1

    def linear(self) -> LinearDescription:
        """The number of edges, an edge at each node, and cuts against cycles as they are needed."""
        width = len(self.arms)
        proper = np.flatnonzero(self._ends[0] != self._ends[1])
        rows = constraints.sums(
            np.concatenate([np.zeros(width, dtype=np.int64), *(1 + self._ends[:, proper])]),
            np.concatenate([np.arange(width), proper, proper]),
            width,
            [self._nodes - 1] + [min(1, self._nodes - 1)] * self._nodes,
            [self._nodes - 1] + [np.inf] * self._nodes,
        )
        high = (self._ends[0] != self._ends[1]).astype(np.float64)
        return replace(constraints.binary(rows), high=high, lazy_cuts=self._cycle_cuts)

    def _recipe(self) -> Recipe:
        return Recipe("SpanningTree", {"edges": self.edges})

    def _describe(self) -> str:
        return f"SpanningTree({self._nodes:,} nodes, {len(self.arms):,} edges)"

    def _log_set_bound(self, fixed: Face) -> Vector | None:
        return self._bounds(fixed)[0]

    def _log_neighbour_bound(self, fixed: Face) -> Vector | None:
        return self._bounds(fixed)[1]

    @per_face
    def _bounds(self, fixed: Face) -> tuple[Vector | None, Vector | None]:
        return (None, None) if (graph := self._contract(fixed)) is None else counting.bounds(graph)

    def _cycle_cuts(self, point: Vector) -> Rows | None:
        """s nodes hold at most s − 1 edges. Tries the parts that the point's heavier edges connect."""
        crowded: dict[bytes, tuple[Integers, int]] = {}
        for threshold in 0.99, 0.74, 0.49, 0.24, 0.01:
            _, component = greedy_forest(self._ends[:, point > threshold], self._nodes)
            first, second = component[self._ends]
            room = np.bincount(component) - 1
            load = np.bincount(first, point * (first == second), len(room))
            for part in np.flatnonzero(load > room + constraints.VIOLATION):
                edges = np.flatnonzero((first == part) & (second == part))
                crowded[edges.tobytes()] = edges, room[part]
        return constraints.caps(list(crowded.values()), len(point))

    @per_face
    def _contract(self, fixed: Face) -> Contraction | None:
        certain = fixed == IN
        acyclic, merged = greedy_forest(self._ends[:, certain], self._nodes)
        ends, nodes = merged[self._ends], int(merged.max()) + 1
        arms = np.flatnonzero((fixed == OPEN) & (ends[0] != ends[1]))
        ends = ends.take(arms, axis=1)
        if not acyclic.all() or greedy_forest(ends, nodes)[1].any():
            return None
        return Contraction(certain, arms, ends, nodes)


def _best_tree(graph: Contraction, weights: Vector) -> tuple[Mask, Integers, Integers]:
    """The best set; and the graph's arms from best to worst, with their ends."""
    order = np.argsort(-weights[graph.arms])
    ranked, ends = graph.arms[order], graph.ends.take(order, axis=1)
    chosen = graph.certain.copy()
    chosen[ranked] = greedy_forest(ends, graph.nodes)[0]
    return chosen, ranked, ends
