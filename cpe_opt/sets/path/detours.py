"""Margins of a path, from what each arc off it would cost."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from cpe_opt.sets.path.network import Network
from cpe_solvers.arrays import OPEN, Face, Integers, Vector
from cpe_solvers.family import Margins

# Challengers are traced, closest first, until they hold this many arms in all.
MOST_DIFFERENCES = 30_000


@dataclass(frozen=True)
class Detours:
    """A path and, for every arc, the best known way to include that arc instead."""

    network: Network
    path: list[int]
    # For each arc, a lower bound on what a path that uses it loses against `path`.
    loss: Vector
    # For each node, its arc on a best way from the source, and on a best way to the target.
    before: list[int]
    after: list[int]
    # For each node, a position on the path. The path's own nodes must have their own.
    side: Integers

    def margins(self, fixed: Face, excess: float) -> Margins:
        network = self.network
        chosen = network.mask(self.path, len(fixed))
        others = np.flatnonzero(~chosen[network.arm] & np.isfinite(self.loss))
        others = others[np.argsort(self.loss[others])]

        # The challenger of each arm, as a position in `others`. Every path without the i-th arc has
        # another that leads from a side of at most i to a side above i.
        rank = np.full(len(fixed), len(others))
        np.minimum.at(rank, network.arm[others], np.arange(len(others)))
        starts, ends = self.side[network.tail[others]], self.side[network.head[others]]
        rank[network.arm[self.path]] = _first_covering(starts, ends, len(self.path))
        rank[fixed != OPEN] = len(others)
        loss = np.maximum(np.append(self.loss[others], np.inf)[rank], -excess)
        return Margins(chosen, excess, loss, lambda: self._differences(others, rank))

    def _differences(self, others: Integers, rank: Integers) -> tuple[Integers, Integers]:
        """Each challenger leaves the path, takes its arc, and joins the path again, all by best ways."""
        network, count = self.network, len(rank)
        owners = np.argsort(rank)[: np.count_nonzero(rank < len(others))]
        arcs = others[rank[owners]]
        back = WaysToPath(network, self.path, np.array(self.before), network.tail)
        onward = WaysToPath(network, self.path, np.array(self.after), network.head)
        starts, ends = network.tail[arcs], network.head[arcs]
        left, joined = back.position[starts], onward.position[ends]
        first, skipped = np.minimum(left, joined), np.abs(joined - left)
        sizes = 1 + back.steps[starts] + onward.steps[ends] + skipped
        near = np.flatnonzero(sizes.cumsum() - sizes < MOST_DIFFERENCES)
        passer = near.repeat(skipped[near])
        passed = np.arange(len(passer)) + (first - skipped.cumsum() + skipped)[passer]
        pieces = [(near, arcs[near]), (passer, np.array(self.path)[passed])]
        pieces += back.arcs(starts[near]) + onward.arcs(ends[near])
        place, arc = map(np.concatenate, zip(*pieces, strict=True))
        pairs = np.sort(np.append(owners * (count + 1), owners[place] * count + network.arm[arc]))
        return np.divmod(pairs[np.diff(pairs, prepend=-1) > 0], count)


class WaysToPath:
    """By node: the `position` at which a tree's way from it first touches a path, and its `steps`.

    The tree has an arc for each node, or -1, and `toward` is the end of each arc that is nearer its root.
    """

    def __init__(self, network: Network, path: list[int], tree: Integers, toward: Integers) -> None:
        self._tree, self._toward = tree, toward
        nodes = np.append(network.source, network.head[path])
        anchor, self.steps = np.where(tree < 0, network.source, toward[tree]), np.ones(len(tree), np.int64)
        anchor[nodes], self.steps[nodes] = nodes, 0
        while (further := self.steps[anchor]).any():
            anchor, self.steps = anchor[anchor], self.steps + further
        position = np.zeros(len(tree), np.int64)
        position[nodes] = np.arange(len(nodes))
        self.position: Integers = position[anchor]

    def arcs(self, nodes: Integers) -> list[tuple[Integers, Integers]]:
        """Pairs (i, arc) for the arcs on the way from `nodes[i]`."""
        place, pairs = np.arange(len(nodes)), []
        while len(going := self.steps[nodes].nonzero()[0]):
            place, arcs = place[going], self._tree[nodes[going]]
            nodes = self._toward[arcs]
            pairs.append((place, arcs))
        return pairs


def _first_covering(starts: Integers, ends: Integers, size: int) -> Integers:
    """For each position below `size`, the first interval [start, end) that holds it, or their number."""
    intervals = np.flatnonzero(starts < ends)
    # Each interval is two overlapping ones whose length is a power of two, and those halve level by level.
    levels = np.frexp(ends[intervals] - starts[intervals])[1].astype(np.int64) - 1
    first = np.full((levels.max(initial=0) + 1, size), len(starts))
    np.minimum.at(first, (levels, starts[intervals]), intervals)
    np.minimum.at(first, (levels, ends[intervals] - (1 << levels)), intervals)
    for level in range(len(first) - 1, 0, -1):
        half, wide, narrow = 1 << (level - 1), first[level], first[level - 1]
        np.minimum(narrow, wide, out=narrow)
        np.minimum(narrow[half:], wide[:-half], out=narrow[half:])
    return np.array(first[0])
