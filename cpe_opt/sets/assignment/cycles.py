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

from cpe_opt.sets.assignment.market import Market
from cpe_solvers.arrays import Integers, Mask, Vector
from cpe_solvers.family import Margins

# Makes a table, by source and target, of the last node before the target on the shortest path.
Predecessors: TypeAlias = Callable[[], NDArray[np.signedinteger]]

# Up to this size Floyd–Warshall is the faster on any graph, and on dense ones beyond it.
_FLOYD_WARSHALL_NODES = 160
_TRACED_CYCLES = 20_000


def margins(market: Market, weights: Vector, matched: Mask) -> Margins:
    """`weights` and `matched` are by edge, and the matching is a best one."""
    pool, nodes = market.rows, market.rows + 1
    weights = weights - weights.sum() / max(len(weights), 1)  # all cycles keep their cost, and gain precision
    inside = matched.nonzero()[0]
    holder = np.full(market.columns, -1)
    holder[market.column[inside]] = inside
    displaced = holder[market.column]  # -1 where the column is free, which picks what is appended below
    tail = np.where(matched, pool, market.row)
    head = np.append(market.row, pool)[displaced]
    cost = np.append(weights, 0.0)[displaced] - np.where(matched, 0.0, weights)

    # Ties make cycles of cost 0, which rounding could turn negative.
    padding = 4e-16 * nodes * np.abs(weights).max(initial=0.0) or 1e-300
    cost += padding
    find_paths = _floyd_warshall if nodes < _FLOYD_WARSHALL_NODES * (1 + len(cost) / nodes / 40) else _johnson
    way_back, predecessors = find_paths(nodes, tail, head, cost)
    through = cost + way_back
    # A matched edge also leaves with any arc that takes its column.
    by_column = np.full(market.columns, np.inf)
    np.minimum.at(by_column, market.column, through)
    cycle_cost = np.where(matched, by_column[market.column], through)
    loss = np.full(len(market.certain), np.inf)
    loss[market.arms] = np.maximum(cycle_cost - nodes * padding, 0.0)

    def differences() -> tuple[Integers, Integers]:
        edges = np.flatnonzero(np.isfinite(cycle_cost))
        cheapest = np.flatnonzero(through == by_column[market.column])
        taker = np.empty(market.columns, dtype=np.int64)
        taker[market.column[cheapest]] = cheapest
        first = np.where(matched, taker[market.column], np.arange(len(matched)))[edges]
        # Far challengers hardly steer sampling. In a large market, only their first arc is reported.
        near = np.argsort(np.where(matched, -1.0, cycle_cost)[edges])[:_TRACED_CYCLES]
        traced, later = _trace(first[near], nodes, tail, head, cost, predecessors)
        cycle, arc = np.append(np.arange(len(edges)), near[traced]), np.append(first, later)
        displaces = ~matched[arc] & (displaced[arc] >= 0)
        owners = edges[np.concatenate([cycle, cycle[displaces]])]
        return market.arms[owners], market.arms[np.concatenate([arc, displaced[arc[displaces]]])]

    return Margins(market.complete(matched), 0.0, loss, differences)


def _trace(
    first: Integers, nodes: int, tail: Integers, head: Integers, cost: Vector, predecessors: Predecessors
) -> tuple[Integers, Integers]:
    """Pairs (i, arc) for the other arcs on the shortest cycle through the arc `first[i]`."""
    arcs = _cheapest_arcs(nodes, tail, head, cost)
    arc_between = np.zeros((nodes, nodes), dtype=np.int32)
    arc_between[tail[arcs], head[arcs]] = arcs
    cycle, source, at = np.arange(len(first)), head[first], tail[first]
    cycles, steps, previous = [cycle[:0]], [first[:0]], predecessors()
    for _ in range(nodes):
        going = at != source
        if not going.any():
            break
        cycle, source, at = cycle[going], source[going], at[going]
        before = previous[source, at]
        cycles.append(cycle)
        steps.append(arc_between[before, at])
        at = before
    return np.concatenate(cycles), np.concatenate(steps)


def _cheapest_arcs(nodes: int, tail: Integers, head: Integers, cost: Vector) -> Integers:
    """One arc for each pair of nodes that has any."""
    order = np.argsort(cost)
    return order[np.unique(tail[order] * nodes + head[order], return_index=True)[1]]


def _floyd_warshall(nodes: int, tail: Integers, head: Integers, cost: Vector) -> tuple[Vector, Predecessors]:
    """Each arc's distance from head back to tail."""
    direct = np.full(nodes * nodes, np.inf)
    np.minimum.at(direct, tail * nodes + head, cost)
    direct[:: nodes + 1] = np.inf
    distance = direct.reshape(nodes, nodes).copy()
    distance.flat[:: nodes + 1] = 0.0
    for to_node, from_node in zip(distance.T[:, :, None], distance, strict=True):
        np.minimum(distance, to_node + from_node, out=distance)

    def predecessors() -> Integers:
        last_arcs = direct.reshape(nodes, nodes).T.copy()
        return np.array([(from_source + last_arcs).argmin(axis=1) for from_source in distance])

    return distance[head, tail], predecessors


def _johnson(nodes: int, tail: Integers, head: Integers, cost: Vector) -> tuple[Vector, Predecessors]:
    """The same for large graphs: Dijkstra's method, on costs that potentials make non-negative."""
    from scipy.sparse import csr_array
    from scipy.sparse.csgraph import dijkstra

    arcs = _cheapest_arcs(nodes, tail, head, cost)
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
    return way_back, lambda: previous
