"""The arcs that a path of one face may use."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from cpe_solvers.arrays import IN, OUT, Face, Integers, Mask


@dataclass(frozen=True)
class Network:
    """Arcs between numbered nodes. An undirected edge is two arcs with the same arm."""

    node_count: int
    source: int
    target: int
    tail: Integers
    head: Integers
    arm: Integers
    directed: bool
    # Every arc leads to a higher node.
    ordered: bool = False

    def keep(self, arcs: Mask | Integers) -> Network:
        tail, head, arm = self.tail[arcs], self.head[arcs], self.arm[arcs]
        return Network(
            self.node_count, self.source, self.target, tail, head, arm, self.directed, self.ordered
        )

    def renumber(self, nodes: Integers, *, ordered: bool) -> Network:
        """The same with `nodes[i]` named i, and the arcs sorted by their ends."""
        name = np.empty(self.node_count, np.int64)
        name[nodes] = np.arange(len(nodes))
        source, target = name[[self.source, self.target]].tolist()
        tail, head = name[self.tail], name[self.head]
        renamed = Network(len(nodes), source, target, tail, head, self.arm, self.directed, ordered)
        return renamed.keep(np.argsort(tail * len(nodes) + head, kind="stable"))

    @cached_property
    def leaving(self) -> list[list[tuple[int, int]]]:
        """For each node, its arcs with their heads."""
        return adjacency(self.node_count, self.tail, self.head)

    def mask(self, arcs: list[int], arm_count: int) -> Mask:
        chosen = np.zeros(arm_count, bool)
        chosen[self.arm[arcs]] = True
        return chosen


def adjacency(node_count: int, tail: Integers, head: Integers) -> list[list[tuple[int, int]]]:
    leaving: list[list[tuple[int, int]]] = [[] for _ in range(node_count)]
    for arc, (start, end) in enumerate(zip(tail.tolist(), head.tolist(), strict=True)):
        leaving[start].append((arc, end))
    return leaving


def restrict(whole: Network, fixed: Face) -> Network | None:
    """Drop arcs that are on no path of the face. None if that shows the face to be empty.

    If the result is `ordered`, its paths are exactly those of the face. With cycles, some useless arcs
    may remain, and a path may still miss an arm that is fixed in.
    """
    required = fixed == IN
    network = _respect_degrees(whole.keep(fixed[whole.arm] != OUT), required)
    if network is None:
        return None
    network = _connected(network) if network.directed else network
    order = _topological_order(network) if network.directed else None
    if order is None:
        network = _in_block(network)
        if network.directed:
            network = _connected(network)
            order = _topological_order(network)
    if not len(network.arm):
        return None
    if order is not None:
        network = network.renumber(order, ordered=True)
        if required.any():
            network = _connected(_through(network, required))
    if not len(network.arm) or not network.mask(list(range(len(network.arm))), len(fixed))[required].all():
        return None
    return network.renumber(np.union1d(network.tail, network.head), ordered=network.ordered)


def _respect_degrees(network: Network, required: Mask) -> Network | None:
    """Drop the other arcs at nodes that the required arms fill up."""
    needed = required[network.arm]
    if network.directed:
        leaving = np.bincount(network.tail[needed], minlength=network.node_count)
        entering = np.bincount(network.head[needed], minlength=network.node_count)
        room = 1
    else:
        ends = np.stack([network.tail, network.head])[:, needed]
        once = np.unique(network.arm[needed], return_index=True)[1]
        taken = np.append(ends[:, once], [network.source, network.target])
        leaving = entering = np.bincount(taken, minlength=network.node_count)
        room = 2
    if max(leaving.max(), entering.max()) > room:
        return None
    return network.keep(needed | ((leaving[network.tail] < room) & (entering[network.head] < room)))


def _reachable(node_count: int, tail: Integers, head: Integers, start: int) -> Mask:
    from scipy.sparse import csr_array
    from scipy.sparse.csgraph import breadth_first_order

    graph = csr_array(
        (np.ones(len(tail)), (tail.astype(np.int32), head.astype(np.int32))), shape=(node_count,) * 2
    )
    reached = np.zeros(node_count, bool)
    reached[breadth_first_order(graph, start, return_predecessors=False)] = True
    return reached


def _connected(network: Network) -> Network:
    """The arcs on some walk from the source to the target."""
    reached = _reachable(network.node_count, network.tail, network.head, network.source)
    reaching = _reachable(network.node_count, network.head, network.tail, network.target)
    useful = reached[network.tail] & reaching[network.head]
    return network if useful.all() else network.keep(useful)


def _topological_order(network: Network) -> Integers | None:
    waiting = np.bincount(network.head, minlength=network.node_count).tolist()
    order = [node for node, count in enumerate(waiting) if not count]
    leaving = network.leaving
    for node in order:
        for _, end in leaving[node]:
            waiting[end] -= 1
            if not waiting[end]:
                order.append(end)
    return np.array(order) if len(order) == network.node_count else None


def _through(network: Network, required: Mask) -> Network:
    """In an ordered network, drop each arc that would pass a required one by."""
    needed = required[network.arm]
    starts = np.bincount(network.tail[needed], minlength=network.node_count)
    spanning = np.cumsum(starts - np.bincount(network.head[needed], minlength=network.node_count))
    spanned = np.append(0, np.cumsum(spanning))
    own = np.where(needed, network.head - network.tail, 0)
    return network.keep(spanned[network.head] - spanned[network.tail] == own)


def _in_block(network: Network) -> Network:
    """The arcs that, directions aside, share a biconnected block with a link from source to target."""
    source, target = network.source, network.target
    neighbours = adjacency(
        network.node_count, np.append(network.tail, network.head), np.append(network.head, network.tail)
    )
    # NetworkX takes two to three times as long, on every face of a run.
    # Hopcroft and Tarjan's search, entered by that link. `block` loses each subtree that hangs on one node.
    depth = {source: 0, target: 1}
    block = [source, target]
    low = dict(depth)
    stack = [(target, iter(neighbours[target]), 1)]
    while stack:
        node, rest, place = stack[-1]
        for _, other in rest:
            if other not in depth:
                depth[other] = low[other] = depth[node] + 1
                stack.append((other, iter(neighbours[other]), len(block)))
                block.append(other)
                break
            if depth[other] < low[node]:
                low[node] = depth[other]
        else:
            stack.pop()
            if stack:
                parent = stack[-1][0]
                low[parent] = min(low[parent], low[node])
                if low[node] >= depth[parent]:
                    del block[place:]
    inside = np.zeros(network.node_count, bool)
    inside[block] = True
    return network.keep(inside[network.tail] & inside[network.head])


def list_paths(network: Network, fixed: Face, limit: int, steps: int) -> Mask | None:
    """The paths of the face by depth-first search. None past `limit` paths or `steps` steps."""
    required = (fixed[network.arm] == IN).tolist()
    leaving, target = network.leaving, network.target
    visited = [False] * network.node_count
    visited[network.source] = True
    paths: list[list[int]] = []
    trail: list[int] = []
    stack = [(network.source, iter(leaving[network.source]), int(np.count_nonzero(fixed == IN)))]
    while stack:
        node, rest, missing = stack[-1]
        for arc, end in rest:
            if end == target:
                if missing == required[arc]:
                    paths.append([*trail, arc])
            elif not visited[end]:
                visited[end] = True
                trail.append(arc)
                stack.append((end, iter(leaving[end]), missing - required[arc]))
                steps -= 1
                break
        else:
            visited[node] = False
            stack.pop()
            del trail[-1:]
        if steps < 0 or len(paths) > limit:
            return None
    sets = np.zeros((len(paths), len(fixed)), bool)
    rows = np.repeat(np.arange(len(paths)), [len(path) for path in paths])
    sets[rows, network.arm[[arc for path in paths for arc in path]]] = True
    return sets
