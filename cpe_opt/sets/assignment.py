"""Bipartite matchings that cover the smaller side: the best one, its margins, and counts and lists."""

from __future__ import annotations

from collections.abc import Callable, Hashable
from functools import cached_property
from math import lgamma, log
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from cpe_opt.sets.base import Recipe, StructuredSet
from cpe_opt.sets.graphs import (
    Edges,
    Pair,
    adjacency,
    components,
    graph_of,
    number_nodes,
    read_edges,
    refuse_isolated_nodes,
)
from cpe_opt.sets.labels import check_size, read_count
from cpe_opt.sets.search import constraints, counts
from cpe_opt.sets.search.faces import Restriction
from cpe_solvers.arrays import IN, OPEN, Face, Integers, Mask, Vector, whole_face
from cpe_solvers.errors import Error
from cpe_solvers.family import Family, Margins, Optimum
from cpe_solvers.linear import LinearDescription
from cpe_solvers.rounding import common_part

MAX_CELLS = 25_000_000
# Up to this size Floyd–Warshall is the faster on any graph, and on dense ones beyond it.
_FLOYD_WARSHALL_NODES = 160
_PLAIN_COLUMNS, _BLOCK_CELLS = 32, 2**15
# Bounds on work: the challengers that `differences` traces in full, and the steps of a listing.
_TRACED_CYCLES, _STEPS_PER_SLOT = 20_000, 64

# Makes the cheapest arcs between nodes, and a table, by source and target, of the last node before the target
# on the shortest path.
Routes: TypeAlias = Callable[[], tuple[Integers, NDArray[np.signedinteger]]]


class Assignment(StructuredSet):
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

    def list_sets(self, fixed: Face, limit: int) -> Mask | None:
        if isinstance(graph := self._on(fixed), Bipartite) and graph.log_fewest > log(max(limit, 0) + 0.5):
            return None
        try:
            return super().list_sets(self._tighten(fixed), limit)
        except _DeadEnds:
            return Family.list_sets(self, fixed, limit)

    def log_neighbour_counts(self, fixed: Face) -> Vector:
        """A step to a neighbour is one alternating cycle or path, through distinct rows of one part."""
        graph = self._restrict(fixed)
        rows = np.bincount(graph.parts[: graph.rows]).max(initial=0) if graph else 0
        return self.log_set_counts(fixed)[: 2 * rows + 1]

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

    def _restrict(self, fixed: Face) -> Bipartite | None:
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
        import networkx

        if not networkx.is_connected(graph):
            raise Error("the graph's sides are ambiguous: give each node a `bipartite` attribute, 0 or 1")
        steps = networkx.single_source_shortest_path_length(graph, next(iter(graph)))
        on_right = {node: distance % 2 for node, distance in steps.items()}
    oriented: dict[Hashable, Pair] = {}
    for first, second, *key in graph.edges:
        if bool(on_right[first]) == bool(on_right[second]):
            raise Error(f"the graph is not bipartite: {first!r} and {second!r} are on the same side")
        pair = (second, first) if on_right[first] else (first, second)
        oriented[*pair, *key] = pair
    return oriented


class _DeadEnds(Exception):
    """Too many partial matchings led nowhere."""


class Bipartite(Restriction):
    """The edges that can still be chosen. Row r needs `need[r] >= 1` columns; a column serves at most one.

    Edges, rows and columns are numbered afresh. `arms` says which arm each edge is.
    """

    def __init__(
        self, certain: Mask, arms: Integers, row: Integers, column: Integers, need: Integers
    ) -> None:
        self.certain, self.arms = certain, arms
        self.row, rows_left = _renumber(row, len(need))
        self.column, columns_left = _renumber(column, 0)
        self.need = need[rows_left]
        self.rows, self.columns = len(self.need), int(columns_left.sum())
        self.degree = np.bincount(self.row, minlength=self.rows)
        self.slots = np.repeat(np.arange(self.rows), self.need)  # each row, once for each partner
        self.cell = self.row * self.columns + self.column

    @cached_property
    def parallel(self) -> Integers:
        """For each edge, how many edges join its row and column."""
        return np.bincount(self.cell).take(self.cell)

    @cached_property
    def parts(self) -> Integers:
        """The connected part of each row, and then of each column."""
        return components(self.rows + self.columns, self.row, self.rows + self.column)

    @cached_property
    def log_fewest(self) -> float:
        """Ostrand's lower bound: in order of degree, each slot has a choice for each unused column."""
        if self._match(np.zeros(len(self.arms))) is None:
            return -np.inf
        distinct = np.bincount(self.row, 1 / self.parallel).round()
        choices = np.maximum(np.sort(distinct[self.slots]) - np.arange(len(self.slots)), 1)
        orders_within_rows = sum(lgamma(need + 1) for need in self.need.tolist())
        return float(np.log(choices).sum()) - orders_within_rows

    def search(self, weights: Vector) -> Optimum | None:
        matched = self._match(weights[self.arms])
        return None if matched is None else Optimum(self._complete(matched))

    def margins(self, weights: Vector) -> Margins | None:
        """The cheapest way to change an edge is the shortest cycle through it in the residual graph.

        That has a node for each row, and a last one, the pool, which owns the unmatched columns. An
        unmatched edge is an arc from its row to its column's owner: the row takes the column, and the owner
        must find another. A matched edge is an arc from the pool to its row, which gives the column up.
        """
        if (matched := self._match(weights := weights[self.arms])) is None:
            return None
        pool, nodes = self.rows, self.rows + 1
        weights -= common_part(weights)
        column, inside = self.column, matched.nonzero()[0]
        holder = np.full(self.columns, -1)
        holder[column[inside]] = inside
        displaced = holder[column]  # -1 where the column is free
        is_free = displaced < 0
        tail, head, cost = self.row.copy(), self.row[displaced], weights[displaced] - weights
        head[is_free], cost[is_free] = pool, -weights[is_free]
        tail[inside], cost[inside] = pool, weights[inside]

        # Ties make cycles of cost 0, which rounding could turn negative.
        padding = 4e-16 * nodes * np.abs(weights).max(initial=0.0) or 1e-300
        cost += padding
        is_small = nodes < _FLOYD_WARSHALL_NODES * (1 + len(cost) / nodes / 40)
        way_back, routes = (_floyd_warshall if is_small else _johnson)(nodes, tail, head, cost)
        through = cost + way_back
        # A matched edge also leaves with any arc that takes its column.
        by_column = np.full(self.columns, np.inf)
        np.minimum.at(by_column, column, through)
        cycle_cost = np.where(matched, by_column[column], through)
        loss = np.full(len(self.certain), np.inf)
        loss[self.arms] = np.maximum(cycle_cost - nodes * padding, 0.0)

        def differences() -> tuple[Integers, Integers]:
            edges = near = np.isfinite(cycle_cost).nonzero()[0]
            cheapest = (through == by_column[column]).nonzero()[0]
            taker = np.empty(self.columns, dtype=np.int64)
            taker[column[cheapest]] = cheapest
            first = np.where(matched, taker[column], np.arange(len(matched)))
            if len(edges) > _TRACED_CYCLES:  # far challengers hardly steer, so their first arc will do
                near = edges[np.argsort(np.where(matched, -1.0, cycle_cost)[edges])[:_TRACED_CYCLES]]
            traced, later = _trace(first[near], tail, head, routes)
            owners, arc = np.concatenate([edges, near[traced]]), np.concatenate([first[edges], later])
            displaces = ~(matched | is_free)[arc]
            owners, others = np.concatenate([owners, owners[displaces]]), displaced[arc[displaces]]
            return self.arms[owners], self.arms[np.concatenate([arc, others])]

        return Margins(self._complete(matched), 0.0, loss, differences)

    def list_sets(self, limit: int) -> Mask | None:
        """Fills the slots one by one, for a batch of partial matchings at a time."""
        from scipy.sparse.csgraph import reverse_cuthill_mckee

        if self.log_fewest == -np.inf:
            return np.empty((0, len(self.certain)), dtype=bool)
        if len(self.arms) - self.rows - self.columns > limit:  # the polytope has more dimensions
            return None
        # Rows that share columns come close together, so that a dead end shows early.
        links = adjacency(self.rows + self.columns, self.row, self.rows + self.column)
        order = [node for node in reverse_cuthill_mckee(links)[::-1] if node < self.rows] if self.rows else []
        edges_of = np.split(np.argsort(self.row, kind="stable"), np.cumsum(self.degree)[:-1])
        slots = [(edges_of[row], later) for row in order for later in reversed(range(self.need[row]))]
        finished, found, work = [], 0, 0
        stack = [np.empty((1, 0), dtype=np.int64)]
        while stack:
            partial = stack.pop()
            filled = partial.shape[1]
            if filled == len(slots):
                finished.append(partial)
                if (found := found + len(partial)) > limit:
                    return None
                continue
            if (work := work + 1) > _STEPS_PER_SLOT * len(slots):
                raise _DeadEnds
            edges, later = slots[filled]
            edges = edges[: len(edges) - later]  # a row takes its edges in order, and must leave enough
            used = np.zeros((len(partial), self.columns), dtype=bool)
            used[np.arange(len(partial))[:, None], self.column[partial]] = True
            allowed = ~used[:, self.column[edges]]
            if filled and slots[filled - 1][1]:
                allowed &= edges > partial[:, -1:]
            parent, choice = allowed.nonzero()
            longer = np.column_stack([partial[parent], edges[choice]])
            stack += [longer[start : start + limit + 1] for start in range(0, len(longer), limit + 1)]
        sets = np.tile(self.certain, (found, 1))
        np.put_along_axis(sets, self.arms[np.concatenate(finished)], True, axis=1)
        return sets

    def log_set_bound(self) -> Vector:
        """Each connected part chooses independently of the others."""
        of_row, of_column, degree = self.parts[: self.rows], self.parts[self.rows :], np.bincount(self.column)
        has_parallel, bounds = set(of_row[self.row[self.parallel > 1]].tolist()), []
        for name in np.unique(of_row).tolist():
            need, others = self.need[of_row == name], degree[of_column == name] - 1
            slots, spare = int(need.sum()), len(others) - int(need.sum())
            # The new edges are chosen at the rows, or else at the columns, or are a derangement.
            by_rows = counts.log_swap_product(need.tolist(), (self.degree[of_row == name] - need).tolist())
            by_columns = None if spare else counts.log_swap_product([1] * slots, others.tolist())
            deranged = counts.log_binomials(slots, slots) + _log_derangements(slots, spare)
            bounds.append(counts.least(by_rows, by_columns, None if name in has_parallel else deranged))
        return counts.by_distance(counts.log_product(bounds))

    def _match(self, weights: Vector) -> Mask | None:
        """The edges of the best matching, given a weight for each edge."""
        import scipy.optimize

        if len(self.slots) > self.columns:
            return None
        costs = np.full(self.rows * self.columns, np.inf)
        edge_costs = -weights
        np.minimum.at(costs, self.cell, edge_costs)
        table = costs.reshape(self.rows, self.columns)
        if len(self.slots) == self.columns > _PLAIN_COLUMNS:
            # Every column is used, so this only gives the solver a head start.
            table = table - table.min(axis=0)
        if len(self.slots) > self.rows:
            table = table[self.slots]
        try:
            _, columns = scipy.optimize.linear_sum_assignment(table)
        except ValueError as error:
            if "infeasible" in str(error):  # a NaN raises the same class, and must not pass for an empty face
                return None
            raise
        owner = np.full(self.columns, -1)
        owner[columns] = self.slots
        matched: Mask = owner[self.column] == self.row
        if np.count_nonzero(matched) > len(columns):  # keep one best edge out of parallel ones
            best = np.flatnonzero(matched & (edge_costs == costs[self.cell]))
            matched[:] = False
            matched[best[np.unique(self.cell[best], return_index=True)[1]]] = True
        return matched

    def _complete(self, matched: Mask) -> Mask:
        """The whole set that a matching stands for."""
        chosen = self.certain.copy()
        chosen[self.arms] = matched
        return chosen


def _renumber(nodes: Integers, at_least: int) -> tuple[Integers, Mask]:
    present = np.bincount(nodes, minlength=at_least) > 0
    return (np.cumsum(present) - 1)[nodes], present


def _log_derangements(most: int, spare: int) -> Vector:
    """The ways for i rows to share their own columns and `spare` others so that none keeps its own."""
    ways = [1, spare]
    for i in range(2, most + 1):
        ways.append((i - 1 + spare) * ways[-1] + (i - 1) * ways[-2])
    return counts.log_of(ways)


def _trace(first: Integers, tail: Integers, head: Integers, routes: Routes) -> tuple[Integers, Integers]:
    """Pairs (i, arc) for the other arcs on the shortest cycle through the arc `first[i]`."""
    arcs, previous = routes()
    arc_between = np.zeros(previous.shape, dtype=np.int32)
    arc_between[tail[arcs], head[arcs]] = arcs
    cycle, source, at = np.arange(len(first)), head[first], tail[first]
    steps = [(cycle[:0], at[:0], at[:0])]
    for _ in range(len(previous)):
        if not len(going := (at != source).nonzero()[0]):
            break
        cycle, source, after = cycle[going], source[going], at[going]
        at = previous[source, after]
        steps.append((cycle, at, after))
    cycles, starts, ends = map(np.concatenate, zip(*steps, strict=True))
    return cycles, arc_between[starts, ends]


def _floyd_warshall(nodes: int, tail: Integers, head: Integers, cost: Vector) -> tuple[Vector, Routes]:
    """Each arc's distance from head back to tail.

    SciPy's version always finds the routes, which most calls do not need. It takes over twice as long.
    """
    cell, direct = tail * nodes + head, np.full(nodes * nodes, np.inf)
    np.minimum.at(direct, cell, cost)
    direct[:: nodes + 1] = 0.0
    distance = direct.reshape(nodes, nodes).copy()
    for to_node, from_node in zip(distance.T[:, :, None], distance, strict=True):
        np.minimum(distance, to_node + from_node, out=distance)

    def routes() -> tuple[Integers, Integers]:
        direct[:: nodes + 1] = np.inf
        last_arcs, block = direct.reshape(nodes, nodes).T.copy(), _BLOCK_CELLS // nodes**2 + 1
        previous = [
            (distance[s : s + block, None] + last_arcs).argmin(axis=2) for s in range(0, nodes, block)
        ]
        return (cost == direct[cell]).nonzero()[0], np.concatenate(previous)

    return distance[head, tail], routes


def _johnson(nodes: int, tail: Integers, head: Integers, cost: Vector) -> tuple[Vector, Routes]:
    """The same for large graphs: Dijkstra's method, on costs that potentials make non-negative.

    SciPy's version is as quick, but raises an error on a cycle that rounding has made negative.
    """
    from scipy.sparse import csr_array
    from scipy.sparse.csgraph import dijkstra

    order = np.argsort(cost)
    arcs = order[np.unique(tail[order] * nodes + head[order], return_index=True)[1]]  # one for each pair
    start, end, length = tail[arcs], head[arcs], cost[arcs]
    potential = np.zeros(nodes)
    for _ in range(nodes):
        before = potential.copy()
        np.minimum.at(potential, end, before[start] + length)
        if (potential == before).all():
            break
    reduced = np.maximum(length + potential[start] - potential[end], 0.0)
    graph = csr_array((reduced, (start.astype(np.int32), end.astype(np.int32))), shape=(nodes, nodes))
    distance, previous = dijkstra(graph, return_predecessors=True)
    way_back = distance[head, tail] - potential[head] + potential[tail]
    return way_back, lambda: (arcs, previous)
