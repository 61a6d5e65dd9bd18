"""Bounds and a bounded search for the best simple path under one set of weights.

Lengths are minus the weights. A negative length is split into a *raised* length of zero and a *rebate*.
Shortest walks under the raised lengths give bounds, which are exact without rebates or required edges.
"""

from __future__ import annotations

import heapq
import math
from copy import copy
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from cpe_opt.sets import graphs
from cpe_opt.sets.path.detours import Detours, WaysToPath
from cpe_opt.sets.path.network import Network
from cpe_solvers.arrays import IN, OPEN, Face, Integers, Vector

if TYPE_CHECKING:
    from scipy.sparse import csr_array

# The search is tried when at most this many negative edges are within reach, and gets this many steps.
MOST_NEGATIVE, SEARCH_STEPS = 12, 300
# How many of the required edges that the shortest walk misses guide the search.
MOST_WATCHED = 6
# Visits per node in `shortest_through`. Edges that are not parted by then get a lower bound.
VISITS = 30


@dataclass(frozen=True)
class Tree:
    """Shortest walks from one node: their lengths, and each one's last arc or -1."""

    distance: Vector
    last: Integers


class Walks:
    """SciPy's Dijkstra on fixed arcs. They may be parallel, and a length may be zero or infinite."""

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
    def neighbours(self) -> graphs.Lists:
        """For each node, its edges as (arm, other end), whatever their direction."""
        edges = self.network.keep(self.edges)
        return graphs.incident(edges.node_count, edges.tail, edges.head, edges.arm)


class PathSearch:
    """One set of weights on a face with cycles."""

    def __init__(self, roads: Roads, weights: Vector) -> None:
        self.roads, self.network, self.weights = roads, roads.network, weights
        self.arm_lengths = np.where(roads.fixed == OPEN, -weights, 0.0)
        self.lengths = self.arm_lengths[self.network.arm]
        self.raised = np.maximum(self.lengths, 0.0)
        self.to_target = roads.backward.tree(self.raised, self.network.target)

    def length(self, path: list[int]) -> float:
        return float(self.lengths[path].sum())

    def run(self) -> tuple[list[int] | None, float]:
        """The shortest path found, and a proven floor under the length of every path."""
        network, required = self.network, self.roads.required
        if self.to_target.distance[network.source] == math.inf:
            return None, math.inf
        walk = _follow(self.to_target, network.source, network.head)
        unused = self.roads.edges[~network.mask(walk, len(self.weights))[network.arm[self.roads.edges]]]
        missed = unused[required[unused]]
        if not len(missed) and not (self.lengths[unused] < 0).any():
            return walk, self.length(walk)

        path = self._thread() if len(missed) else walk
        ceiling = math.inf if path is None else self.length(path)
        floors = self._per_edge(self._floor(self._walks_through, self._walks_through))
        negative = self.roads.edges[self.lengths[self.roads.edges] < 0]
        negative = negative[floors[network.arm[negative]] < ceiling]
        if len(negative) > MOST_NEGATIVE:
            return path, float(floors.min())
        return self._best_first(path, negative, missed[:MOST_WATCHED])

    def detours(self, path: list[int]) -> Detours:
        network, through = self.network, self._walks_through
        if not network.directed:
            raised = np.maximum(self.arm_lengths, 0.0)
            through = np.maximum(through, shortest_through(network, self.roads.neighbours, raised))
        loss = self._floor(through, through) - self.length(path)

        # A node's side is where the shortest walk to it last touches the path.
        before = self._from_source.last
        side = WaysToPath(network, path, before, network.tail).position
        return Detours(network, path, loss, before.tolist(), self.to_target.last.tolist(), side)

    @cached_property
    def _from_source(self) -> Tree:
        return self.roads.forward.tree(self.raised, self.network.source)

    @cached_property
    def _walks_through(self) -> Vector:
        """For each arc, the least raised length of a walk that uses it."""
        ends = self._from_source.distance[self.network.tail] + self.to_target.distance[self.network.head]
        return ends + self.raised

    def _per_edge(self, values: Vector) -> Vector:
        """For each arm, the least of its arcs' values."""
        least = np.full(len(self.weights), np.inf)
        np.minimum.at(least, self.network.arm, values)
        return least

    def _floor(self, raised: Vector, through: Vector) -> Vector:
        """Lower bounds on true lengths, from bounds on raised lengths and those `through` each arc.

        A path earns a negative edge's rebate only if its raised length is at least that through the edge.
        """
        network, price = self.network, self._per_edge(through)
        raised = np.maximum(raised, price[self.roads.fixed == IN].max(initial=0.0))
        negative = np.flatnonzero((self.arm_lengths < 0) & np.isfinite(price))
        negative = negative[np.argsort(price[negative])]
        entering = np.zeros(network.node_count)  # each node is entered once at most
        np.minimum.at(entering, network.head, self.lengths)
        rebates = np.maximum(np.cumsum(np.append(0.0, self.arm_lengths[negative])), entering.sum())
        dearer = np.minimum.accumulate(np.append(price[negative] + rebates[1:], np.inf)[::-1])[::-1]
        free = np.searchsorted(price[negative], raised, side="right")
        return np.asarray(np.minimum(raised + rebates[free], dearer[free]))

    def _thread(self) -> list[int] | None:
        """Some path through the required edges: greedily, by a shortest walk to the next run of them."""
        network, required = self.network, self.roads.required
        progress = self._from_source.distance - np.nan_to_num(self.to_target.distance, posinf=0.0)
        waiting = required.copy()
        visited = np.zeros(network.node_count, bool)
        path: list[int] = []
        node = network.source
        while node != network.target:
            visited[node] = True
            steps = [arc for arc, _ in network.leaving[node] if waiting[arc]]
            if not steps:
                reserved = np.zeros(network.node_count, bool)
                reserved[network.tail[waiting]] = True
                barred = visited[network.head] | reserved[network.tail]
                tree = self.roads.forward.tree(np.where(barred, np.inf, self.raised), node)
                reserved[network.target] = not waiting.any()
                goals = np.flatnonzero(reserved & (tree.last >= 0))
                if not len(goals):
                    return None
                steps = _follow(tree, int(goals[np.argmin(progress[goals])]), network.tail)[::-1]
            if visited[network.head[steps[0]]]:
                return None
            path += steps
            visited[network.head[steps]] = True
            waiting &= network.arm != network.arm[steps[-1]]
            node = int(network.head[steps[-1]])
        return None if waiting.any() else path

    def _best_first(
        self, best: list[int] | None, negative: Integers, watched: Integers
    ) -> tuple[list[int] | None, float]:
        """Improve on `best` by A* over simple paths. Only the `negative` edges can be on a shorter one."""
        network = self.network
        via = self._via(np.append(negative, watched))
        order = np.argsort(via[: len(negative)], axis=0)
        rebated = np.take_along_axis(via, order, axis=0) + np.cumsum(self.lengths[negative][order], axis=0)
        ahead = np.minimum(rebated.min(axis=0, initial=np.inf), self.to_target.distance).tolist()
        ahead[network.target] = 0.0
        guides = [
            (1 << int(network.tail[arc]) | 1 << int(network.head[arc]), row)
            for arc, row in zip(watched, via[len(negative) :].tolist(), strict=True)
        ]
        useful = network.mask(negative.tolist(), len(self.weights))[network.arm]
        lengths = np.where(useful | (self.lengths >= 0), self.lengths, np.inf).tolist()
        distance, required = self.to_target.distance.tolist(), self.roads.required.tolist()

        ceiling = math.inf if best is None else self.length(best)
        rebate, missing = float(self.lengths[negative].sum()), int(np.count_nonzero(self.roads.fixed == IN))
        queue: list[_Partial] = [(-math.inf, (), network.source, 1 << network.source, 0.0, rebate, missing)]
        for _ in range(SEARCH_STEPS + network.node_count):
            if not queue or queue[0][0] >= ceiling:
                break
            _, trail, node, visited, length, rebate, missing = heapq.heappop(queue)
            steps = [step for step in network.leaving[node] if not visited >> step[1] & 1]
            for arc, end in [step for step in steps if required[step[0]]] or steps:
                total = length + lengths[arc]
                if total + ahead[end] >= ceiling:
                    continue
                if end == network.target:
                    if missing == required[arc]:
                        best, ceiling = [*trail, arc], total
                    continue
                seen, left = visited | 1 << end, rebate - min(lengths[arc], 0.0)
                far = max([distance[end], *(row[end] for ends, row in guides if seen & ends != ends)])
                floor = total + max(ahead[end], far + left)
                if floor < ceiling:
                    heapq.heappush(
                        queue, (floor, (*trail, arc), end, seen, total, left, missing - required[arc])
                    )
        if queue and queue[0][0] < ceiling:
            return best, queue[0][0]
        return best, math.inf if best is None else self.length(best)

    def _via(self, arcs: Integers) -> Vector:
        """For each of these edges and each node, the least raised length to the target by way of the edge."""
        network, rest = self.network, self.to_target.distance
        starts, ends = network.tail[arcs], network.head[arcs]
        if network.directed:
            via = self.roads.backward.distances(self.raised, starts) + rest[ends, None]
        else:
            near = self.roads.backward.distances(self.raised, np.append(starts, ends))
            via = np.minimum(near[: len(arcs)] + rest[ends, None], near[len(arcs) :] + rest[starts, None])
        return via + self.raised[arcs, None]


# A floor under its completions, its arcs, its end, its nodes as bits, its length, the rebates that it has
# not yet used, and how many required edges it lacks.
_Partial = tuple[float, tuple[int, ...], int, int, float, float, int]


def _follow(tree: Tree, node: int, next_node: Integers) -> list[int]:
    """The arcs between a node and the tree's root, from the node on."""
    arcs = []
    while (arc := int(tree.last[node])) >= 0:
        arcs.append(arc)
        node = int(next_node[arc])
    return arcs


def shortest_through(network: Network, neighbours: graphs.Lists, lengths: Vector) -> Vector:
    """For each arc of an undirected network, the least length of a simple path that uses its edge.

    Such a path is a pair of disjoint paths that join the source and the target to the edge's ends. Suurballe
    and Tarjan's method finds every pair in one search like Dijkstra's. It starts from the forest of shortest
    paths out of source and target, and cuts its nodes loose in order of the extra cost of a second way to
    them. An edge's pair costs the shortest ways to both ends, plus the extra at which those were parted.

    `neighbours` holds each node's edges as (arm, other end), and `lengths` >= 0 has an entry per arm.
    """
    length = lengths.tolist()
    distance, children, piece = _forest(network, neighbours, length)
    parted = [math.inf] * len(length)
    extra = [math.inf] * network.node_count
    extra[network.source] = extra[network.target] = -math.inf
    loose = [False] * network.node_count
    queue = [(0.0, network.target)]
    visits = VISITS * network.node_count
    while queue and visits > 0:
        now, root = heapq.heappop(queue)
        if loose[root]:
            continue
        loose[root] = True
        members = [root]
        for node in members:
            piece[node] = root
            members += [child for child in children[node] if not loose[child]]
        visits -= len(members)
        for node in members:
            for arm, other in neighbours[node]:
                if piece[other] != root and parted[arm] == math.inf:
                    parted[arm] = now
                    rise = distance[other] - distance[node]
                    for end, offer in ((node, now + length[arm] + rise), (other, now + length[arm] - rise)):
                        if offer < extra[end]:
                            extra[end] = offer
                            heapq.heappush(queue, (offer, end))
    reached = queue[0][0] if queue else math.inf
    ends = np.array(distance)[network.tail] + np.array(distance)[network.head]
    return np.asarray(ends + lengths[network.arm] + np.minimum(np.array(parted)[network.arm], reached))


def _forest(
    network: Network, neighbours: graphs.Lists, length: list[float]
) -> tuple[list[float], list[list[int]], list[int]]:
    """Each node's distance from the nearer of source and target, its children, and that root."""
    distance = [math.inf] * network.node_count
    parent = [-1] * network.node_count
    root = list(range(network.node_count))
    children: list[list[int]] = [[] for _ in distance]
    distance[network.source] = distance[network.target] = 0.0
    queue = [(0.0, node) for node in sorted((network.source, network.target))]
    while queue:
        here, node = heapq.heappop(queue)
        if here > distance[node]:
            continue
        if parent[node] >= 0:
            children[parent[node]].append(node)
            root[node] = root[parent[node]]
        for arm, other in neighbours[node]:
            if here + length[arm] < distance[other]:
                distance[other], parent[other] = here + length[arm], node
                heapq.heappush(queue, (distance[other], other))
    return distance, children, root
