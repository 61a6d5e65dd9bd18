"""The margins of a matching, as shortest cycles in its residual graph.

The graph has a node for each row, and a last one, the pool, which owns the unmatched columns. An unmatched
edge is an arc from its row to its column's owner: the row takes the column, and the owner must find another.
A matched edge is an arc from the pool to its row, which gives the column up. The cheapest way to change an
edge is the shortest cycle through it.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

from cpe_opt.sets.assignment.bipartite import Bipartite
from cpe_solvers.arrays import Integers, Mask, Vector
from cpe_solvers.family import Margins

# Makes the cheapest arcs between nodes, and a table, by source and target, of the last node before the target
# on the shortest path.
Routes: TypeAlias = Callable[[], tuple[Integers, NDArray[np.signedinteger]]]

# Up to this size Floyd–Warshall is the faster on any graph, and on dense ones beyond it.
_FLOYD_WARSHALL_NODES = 160
_TRACED_CYCLES = 20_000
_BLOCK_CELLS = 2**15


def margins(graph: Bipartite, weights: Vector, matched: Mask) -> Margins:
    """`weights` and `matched` are by edge, and the matching is a best one."""
    pool, nodes = graph.rows, graph.rows + 1
    weights = weights - weights.sum() / max(len(weights), 1)  # all cycles keep their cost, and gain precision
    column, inside = graph.column, matched.nonzero()[0]
    holder = np.full(graph.columns, -1)
    holder[column[inside]] = inside
    displaced = holder[column]  # -1 where the column is free
    is_free = displaced < 0
    tail, head, cost = graph.row.copy(), graph.row[displaced], weights[displaced] - weights
    head[is_free], cost[is_free] = pool, -weights[is_free]
    tail[inside], cost[inside] = pool, weights[inside]

    # Ties make cycles of cost 0, which rounding could turn negative.
    padding = 4e-16 * nodes * np.abs(weights).max(initial=0.0) or 1e-300
    cost += padding
    find_paths = _floyd_warshall if nodes < _FLOYD_WARSHALL_NODES * (1 + len(cost) / nodes / 40) else _johnson
    way_back, routes = find_paths(nodes, tail, head, cost)
    through = cost + way_back
    # A matched edge also leaves with any arc that takes its column.
    by_column = np.full(graph.columns, np.inf)
    np.minimum.at(by_column, column, through)
    cycle_cost = np.where(matched, by_column[column], through)
    loss = np.full(len(graph.certain), np.inf)
    loss[graph.arms] = np.maximum(cycle_cost - nodes * padding, 0.0)

    def differences() -> tuple[Integers, Integers]:
        edges = near = np.isfinite(cycle_cost).nonzero()[0]
        cheapest = (through == by_column[column]).nonzero()[0]
        taker = np.empty(graph.columns, dtype=np.int64)
        taker[column[cheapest]] = cheapest
        first = np.where(matched, taker[column], np.arange(len(matched)))
        if len(edges) > _TRACED_CYCLES:  # far challengers hardly steer sampling, so their first arc will do
            near = edges[np.argsort(np.where(matched, -1.0, cycle_cost)[edges])[:_TRACED_CYCLES]]
        traced, later = _trace(first[near], tail, head, routes)
        owners, arc = np.concatenate([edges, near[traced]]), np.concatenate([first[edges], later])
        displaces = ~(matched | is_free)[arc]
        owners, others = np.concatenate([owners, owners[displaces]]), displaced[arc[displaces]]
        return graph.arms[owners], graph.arms[np.concatenate([arc, others])]

    return Margins(graph.complete(matched), 0.0, loss, differences)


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

    SciPy's version always finds the routes, which most calls do not need. It takes about 1.5 times as long.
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
    """The same for large graphs: Dijkstra's method, on costs that potentials make non-negative."""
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
