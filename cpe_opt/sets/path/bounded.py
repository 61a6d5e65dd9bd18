"""Bounds and a bounded search for the best simple path under one set of weights.

Lengths are minus the weights. A negative length is split into a *raised* length of zero and a *rebate*.
Shortest walks under the raised lengths give bounds, which are exact without rebates or required edges.
"""

from __future__ import annotations

import heapq
import math
from functools import cached_property

import numpy as np

from cpe_opt.sets.path.detours import Detours, WaysToPath
from cpe_opt.sets.path.disjoint import shortest_through
from cpe_opt.sets.path.shortest import Roads, Tree
from cpe_solvers.arrays import IN, OPEN, Integers, Vector

# The search is tried when at most this many negative edges are within reach, and gets this many steps.
MOST_NEGATIVE, SEARCH_STEPS = 12, 300
# How many of the required edges that the shortest walk misses guide the search.
MOST_WATCHED = 6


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
