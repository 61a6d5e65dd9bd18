"""Spanning trees: the best one, its swaps, and counting and listing them."""

from __future__ import annotations

from dataclasses import dataclass, replace
from itertools import chain

import numpy as np

from cpe_opt.sets import graphs
from cpe_opt.sets.base import Recipe, StructuredSet
from cpe_opt.sets.graphs import Edges, graph_of, number_nodes, read_edges, refuse_isolated_nodes
from cpe_opt.sets.search import constraints, counts
from cpe_opt.sets.search.faces import Restriction, best_swaps, swap_margins
from cpe_solvers.arrays import IN, OPEN, Face, Integers, Mask, Vector
from cpe_solvers.errors import Error
from cpe_solvers.family import Margins, Optimum
from cpe_solvers.linear import LinearDescription, Rows

# Below this many edges a Python loop finds a tree faster than NumPy, and below this many nodes a table of
# all paths finds its swaps faster than lifting. SciPy's tree takes 2 to 10 times as long at either end.
_LOOP_EDGES, _TABLE_NODES = 400, 64


class SpanningTree(StructuredSet):
    """Edges that connect all nodes without a cycle. Their direction is ignored.

    >>> import cpe_opt as cpe
    >>> ms = {("a", "b"): 1, ("b", "c"): 5, ("a", "c"): 2}
    >>> cpe.explore(cpe.SpanningTree(list(ms)), lambda trial: ms[trial.arm], goal="min", budget=100).best
    (('a', 'b'), ('a', 'c'))
    """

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

    def list_sets(self, fixed: Face, limit: int) -> Mask | None:
        # Each edge outside a tree gives another tree.
        if isinstance(graph := self._on(fixed), Contraction) and len(graph.arms) - graph.nodes + 2 > limit:
            return None
        return super().list_sets(self._tighten(fixed), limit)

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

    def _restrict(self, fixed: Face) -> Contraction | None:
        certain = fixed == IN
        acyclic, merged = greedy_forest(self._ends[:, certain], self._nodes)
        ends, nodes = merged[self._ends], int(merged.max()) + 1
        arms = np.flatnonzero((fixed == OPEN) & (ends[0] != ends[1]))
        ends = ends.take(arms, axis=1)
        if not acyclic.all() or greedy_forest(ends, nodes)[1].any():
            return None
        return Contraction(certain, arms, ends, nodes)


@dataclass(frozen=True)
class Contraction(Restriction):
    """A connected graph without loops: the open edges, once the edges fixed in have merged their ends."""

    certain: Mask
    arms: Integers
    ends: Integers  # two rows, with a column for each of `arms`
    nodes: int

    def search(self, weights: Vector) -> Optimum:
        return Optimum(self._best_tree(weights)[0])

    def margins(self, weights: Vector) -> Margins:
        chosen, ranked, ends = self._best_tree(weights)
        edges, partners = find_swaps(ends, chosen[ranked])
        return swap_margins(weights, chosen, ranked[edges], ranked[partners])

    def list_sets(self, limit: int) -> Mask | None:
        """Each node but the root picks the edge to its parent. Going farthest first leaves no dead end."""
        if self.nodes > limit:  # with no bridges, each edge inside a tree gives another tree
            return None
        first, second = self.ends
        incident = graphs.incident(self.nodes, first, second)
        trees = self.certain[None].copy()
        top = np.arange(self.nodes, dtype=np.int32)[None]  # where each node's chain of parents ends so far
        for node in graphs.breadth_first(self.nodes, first, second, 0, directed=False)[0][:0:-1]:
            edges, others = np.array(incident[node]).T
            partial, choice = (top[:, others] != node).nonzero()
            if len(partial) > limit:
                return None
            top = np.where(top[partial] == node, top[partial, others[choice], None], top[partial])
            trees = trees[partial]
            trees[np.arange(len(trees)), self.arms[edges[choice]]] = True
        return trees

    def log_set_bound(self) -> Vector:
        """A tree chooses in each biconnected block independently."""
        block = graphs.blocks(self.nodes, self.ends[0], self.ends[1], 0)
        parts = np.split(self.ends[:, np.argsort(block)], np.unique(block, return_counts=True)[1].cumsum(), 1)
        return counts.by_distance(counts.log_product(map(_log_block_bound, parts[:-1])))

    def _best_tree(self, weights: Vector) -> tuple[Mask, Integers, Integers]:
        """The best set; and the arms from best to worst, with their ends."""
        order = np.argsort(-weights[self.arms])
        ranked, ends = self.arms[order], self.ends.take(order, axis=1)
        chosen = self.certain.copy()
        chosen[ranked] = greedy_forest(ends, self.nodes)[0]
        return chosen, ranked, ends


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
    first, second = ends[:, inside]
    parent = np.maximum(graphs.breadth_first(len(inside) + 1, first, second, 0, directed=False)[1], 0)
    upward = np.full(len(parent), -1)
    upward[np.where((parent[first] == second) & (first > 0), first, second)] = inside
    return parent, upward


def _log_block_bound(ends: Integers) -> Vector:
    """By the number of edges swapped, the trees of a block around any one of them."""
    nodes = len(np.unique(ends))
    inside, outside = nodes - 1, ends.shape[1] - nodes + 1
    parallel = -np.sort(-np.unique(np.sort(ends, axis=0), axis=1, return_counts=True)[1])
    # An edge outside swaps with each edge on its path. No tree has longer paths than a line, which has
    # t pairs of nodes at distance nodes − t. The tree's own edges count 1 each, and are taken off.
    t = np.arange(1, min(nodes, int((2 * len(parallel)) ** 0.5) + 2))
    swaps = min(int(parallel @ np.repeat(nodes - t, t)[: len(parallel)]) - inside, inside * outside)
    # A tree that replaces i edges is told by i distinct single swaps (Brualdi's exchange theorem).
    return counts.least(counts.log_swaps(inside, outside), counts.log_binomials(swaps, min(inside, swaps)))
