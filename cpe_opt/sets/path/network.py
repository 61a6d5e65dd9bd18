"""The arcs that a path of one face may use."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from cpe_opt.sets import graphs
from cpe_solvers.arrays import IN, OUT, Face, Integers, Mask

# Walks are counted exactly up to this length, while that takes no more than this many products, and while
# floating point holds the numbers exactly. Longer ones are bounded from those.
LONGEST_WALK, MOST_PRODUCTS, LARGEST_COUNT = 32, 500_000, 2.0**50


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
        return replace(self, tail=self.tail[arcs], head=self.head[arcs], arm=self.arm[arcs])

    def renumber(self, nodes: Integers, *, ordered: bool) -> Network:
        """The same with `nodes[i]` named i, and the arcs sorted by their ends."""
        name = np.empty(self.node_count, np.int64)
        name[nodes] = np.arange(len(nodes))
        source, target = name[[self.source, self.target]].tolist()
        tail, head = name[self.tail], name[self.head]
        renamed = Network(len(nodes), source, target, tail, head, self.arm, self.directed, ordered)
        return renamed.keep(np.argsort(tail * len(nodes) + head, kind="stable"))

    @cached_property
    def leaving(self) -> graphs.Lists:
        return graphs.leaving(self.node_count, self.tail, self.head)

    def mask(self, arcs: list[int], arm_count: int) -> Mask:
        chosen = np.zeros(arm_count, bool)
        chosen[self.arm[arcs]] = True
        return chosen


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
    if not len(network.arm) or not np.bincount(network.arm, minlength=len(fixed))[required].all():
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


def _connected(network: Network) -> Network:
    """The arcs on some walk from the source to the target."""
    nodes, tail, head = network.node_count, network.tail, network.head
    reached, reaching = np.zeros((2, nodes), bool)
    reached[graphs.breadth_first(nodes, tail, head, network.source, directed=True)[0]] = True
    reaching[graphs.breadth_first(nodes, head, tail, network.target, directed=True)[0]] = True
    useful = reached[tail] & reaching[head]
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
    tail, head = np.append(network.tail, network.source), np.append(network.head, network.target)
    block = graphs.blocks(network.node_count, tail, head, network.source)
    return network.keep(block[:-1] == block[-1])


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
