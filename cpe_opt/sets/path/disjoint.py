"""The shortest simple path through each edge of an undirected network, for all edges at once.

Such a path is a pair of disjoint paths that join the source and the target to the edge's ends. Suurballe and
Tarjan's method finds every pair in one search like Dijkstra's. It starts from the forest of shortest paths
out of source and target, and cuts its nodes loose in order of the extra cost of a second way to them.
An edge's pair costs the shortest ways to both ends, plus the extra at which those ends were first parted.
"""

from __future__ import annotations

import heapq
import math

import numpy as np

from cpe_opt.sets.path.network import Network
from cpe_solvers.arrays import Vector

# Visits per node. Edges that are not yet parted by then get the extra reached so far, a lower bound.
VISITS = 30


def shortest_through(network: Network, neighbours: list[list[tuple[int, int]]], lengths: Vector) -> Vector:
    """For each arc, the least length of a path that uses its edge in either direction.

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
    network: Network, neighbours: list[list[tuple[int, int]]], length: list[float]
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
